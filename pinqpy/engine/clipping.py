"""The totals of a `Clipping`. Floats propose what a person adds, and a test on integers bounds it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes
from pinqpy.engine.contributions import Cells, Floats
from pinqpy.engine.sums import Sums
from pinqpy.plan.totals import FIXED_POINT, OCTAVES, RUNGS, Clipping

_ROUNDING = 2.0**-28
"""More than the relative error of a float length of up to 2**24 terms."""

# For the first 12 bits of a float, its sign and its exponent: the rung below it, and the rung above if there is one.
_SIDES, _POWERS = np.arange(4096) // 2048 * RUNGS, np.arange(4096) % 2048 - 1023 + OCTAVES + 1
_BELOW = np.where(_POWERS > 0, _SIDES + np.minimum(_POWERS, RUNGS - 1), 0)
_ABOVE = _BELOW + ((_POWERS > 0) & (_POWERS < RUNGS - 1))


def add_clipped(request: Clipping, sums: Sums, cells: Cells) -> None:
    contribution, bound, keep = request.contribution, request.bound, request.keep
    used = [(factor, cells.totals[i]) for i, factor in enumerate(contribution.factors) if factor]
    values = _combined(used)
    if contribution.per is not None:
        rows = cells.by_person(cells.totals[contribution.per])
        means = cells.by_person(values) / rows
        return _climb(sums, 0, means if rows.all() else means[rows != 0])
    if not bound and cells.starts is None:
        return _climb(sums, 0, cells.by_person(values))
    sizes, norms, nets = cells.sizes(contribution, values, request.euclidean)
    if not bound:
        return _climb_sides(sums, 0, norms, np.full(len(norms), FIXED_POINT), nets, sizes)

    beyond = (norms > bound).nonzero()[0]
    stays = keep + (1 - keep) * (2 - norms[beyond] / bound).clip(0, 1)
    kept = stays * bound / norms[beyond]
    (heavy, at), unit = cells.of(beyond), FIXED_POINT / bound * (1 - 4 * _ROUNDING * request.euclidean)
    if request.weighs_rows:
        # A person with n ≤ bound rows adds n · ⌊unit⌋ ≤ FIXED_POINT · (1 + 2**−53), an integer, so FIXED_POINT at most.
        counts = norms[beyond].astype(np.int64)
        weights = np.minimum((unit * kept).astype(np.int64), FIXED_POINT // counts)
        whole = np.multiply(values, int(min(unit, FIXED_POINT)), dtype=np.int64, casting="unsafe")
        whole[at], spare = values[at] * heavy.by_cell(weights), FIXED_POINT - counts * weights
    else:
        terms = values * unit
        terms[at] *= heavy.by_cell(kept)
        whole, left = _within_weight(cells, terms, request.euclidean)
        spare = left[beyond].astype(np.int64)
    sums.add(cells.groups, whole, FIXED_POINT)
    if keep < 1:
        places = (1 - kept) * sizes[beyond] * (1 - keep) / np.maximum(1 - stays, 1 / FIXED_POINT) + keep * bound
        _climb_sides(sums, request.first_rung, places, spare, nets[beyond], sizes[beyond])


def _combined(used: list[tuple[float, NDArray[Any]]]) -> NDArray[Any]:
    """The sum of totals, each times its factor. It is of floats, unless it is just one of them."""
    (factor, first), *others = used
    if factor == 1 and not others:
        return first
    values: Floats = np.multiply(first, factor, dtype=np.float64)
    for factor, own in others:
        values += own if factor == 1 else np.multiply(own, factor, dtype=np.float64)
    return values


def _within_weight(cells: Cells, terms: Floats, euclidean: bool) -> tuple[Codes, Floats]:
    """Whole terms, and each person's spare weight: a whole number, at most FIXED_POINT less the norm of their terms.

    Floats add whole numbers exactly below 2**53, and a sum that has passed that stays above it. Integers are quicker,
    where all are too small to overflow. Whoever is over their weight adds nothing, whatever the reason.
    """
    if not euclidean and terms.min(initial=0) >= -FIXED_POINT and terms.max(initial=0) <= FIXED_POINT:
        whole = terms.astype(np.int64)
        if (left := FIXED_POINT - cells.whole_sums(np.abs(whole))).min(initial=0) >= 0:
            return whole, left.astype(np.float64)
    used = cells.norms(np.trunc(terms, out=terms), euclidean)
    spare = FIXED_POINT - (np.ceil(used * (1 + _ROUNDING)) if euclidean else used)
    if not spare.min(initial=0) >= 0:
        terms, spare = np.where(cells.by_cell(spare >= 0), terms, 0), np.where(spare >= 0, spare, 0)
    return terms.astype(np.int64), spare


def _climb_sides(sums: Sums, first_rung: int, places: Floats, weights: Codes, nets: Floats, sizes: Floats) -> None:
    """Split each weight between the sides, as the person's totals are split."""
    if nets is sizes:
        return _climb(sums, first_rung, places, weights)
    below = (weights * np.where(sizes > 0, (1 - nets / sizes) / 2, 0)).astype(np.int64).clip(0, weights)
    _climb(sums, first_rung, places, weights - below)
    _climb(sums, first_rung, -places, below)


def _climb(sums: Sums, first_rung: int, places: Floats, weights: Codes | None = None) -> None:
    """Split each weight, by default a whole one, between two rungs. The upper gets the share that the 32 bits after
    the float's exponent spell, which is under 1. So the parts add no more than the weight to either norm."""
    bits = places.view(np.uint64)
    kinds, raised = (bits >> np.uint64(52)).view(np.int64), (bits >> np.uint64(20)) & np.uint64(2**32 - 1)
    standing, rising = np.zeros((2, 4096), np.int64)  # with room for 2**31 people at once
    if weights is None:
        standing = np.bincount(kinds, minlength=4096) * FIXED_POINT
    else:
        raised = (raised * weights.view(np.uint64)) >> np.uint64(32)
        np.add.at(standing, kinds, weights)
    np.add.at(rising, kinds, raised.view(np.int64))
    used, largest = standing.nonzero()[0], FIXED_POINT * len(places)
    sums.add(first_rung + _BELOW[used], standing[used] - rising[used], largest)
    sums.add(first_rung + _ABOVE[used], rising[used], largest)
