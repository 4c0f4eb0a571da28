"""The totals of a `Clipping`. Floats propose what a person adds, and `_within_weight` and `_climb` bound it."""

import numpy as np

from pinqpy.engine.buffers import Codes
from pinqpy.engine.contributions import Cells, Floats
from pinqpy.engine.sums import Sums
from pinqpy.plan.totals import FIXED_POINT, OCTAVES, RUNGS, Clipping

_ROUNDING = 2.0**-28
"""More than the relative error of a float length of up to 2**24 terms."""


def add_clipped(request: Clipping, sums: Sums, cells: Cells) -> None:
    contribution, bound, keep, first_rung = request.contribution, request.bound, request.keep, request.first_rung
    used = [(factor, own) for factor, own in zip(contribution.factors, cells.totals, strict=True) if factor]
    first, *others = (own if factor == 1 else own * factor for factor, own in used)
    values = sum(others, first)
    if contribution.per is not None:
        sizes = cells.by_person(cells.totals[contribution.per])
        values = (cells.by_person(values) / sizes)[sizes > 0]
        cells = Cells(None, [values])
    sizes = cells.norms(values, False)
    norms = cells.norms(values, True) if request.euclidean else sizes
    nets = cells.by_person(values) if values.min(initial=0) < 0 else None
    if not bound:
        return _climb(sums, first_rung, np.full(len(norms), FIXED_POINT), norms, _positive(nets, sizes))

    beyond = (norms > bound).nonzero()[0]
    stays = keep + (1 - keep) * (2 - norms[beyond] / bound).clip(0, 1)
    kept = stays * bound / norms[beyond]
    scales = np.full(len(norms), FIXED_POINT / bound * (1 - 4 * _ROUNDING * request.euclidean))
    scales[beyond] *= kept
    terms, spare = _within_weight(cells, values * cells.by_cell(scales), request.euclidean)
    sums.add(cells.groups, terms, FIXED_POINT)
    if keep < 1:
        places = (1 - kept) * sizes[beyond] * (1 - keep) / np.maximum(1 - stays, 1 / FIXED_POINT) + keep * bound
        positive = _positive(None if nets is None else nets[beyond], sizes[beyond])
        _climb(sums, first_rung, spare[beyond].astype(np.int64), places, positive)


def _within_weight(cells: Cells, terms: Floats, euclidean: bool) -> tuple[Codes, Floats]:
    """Whole terms, and each person's spare weight: a whole number, at most FIXED_POINT less the norm of their terms.

    Floats add whole numbers exactly below 2**53, and a sum that has passed that stays above it. Whoever is over their
    weight adds nothing, whatever the reason.
    """
    terms = np.trunc(terms)
    used = cells.norms(terms, euclidean)
    spare = FIXED_POINT - (np.ceil(used * (1 + _ROUNDING)) if euclidean else used)
    if not (fits := spare >= 0).all():
        terms, spare = np.where(cells.by_cell(fits), terms, 0), np.where(fits, spare, 0)
    return terms.astype(np.int64), spare


def _positive(nets: Floats | None, sizes: Floats) -> Floats | None:
    """The share of each person's totals that is above zero, or None for all."""
    return None if nets is None else np.where(sizes > 0, (1 + nets / sizes) / 2, 1)


def _climb(sums: Sums, first_rung: int, weights: Codes, places: Floats, positive: Floats | None) -> None:
    """Split each weight between the sides, and then between two rungs. The parts add up to it, and none is negative,
    so by the triangle inequality they add no more than that to either norm."""
    fractions, exponents = np.frexp(np.fmin(places, 2.0**OCTAVES))
    lower = (exponents + OCTAVES) * (places >= 2.0**-OCTAVES)
    upward = (2 * fractions - 1) * (lower > 0)
    above = weights if positive is None else _part(weights, positive)
    for side, own in enumerate([above] if positive is None else [above, weights - above]):
        raised, rungs = _part(own, upward), lower + (first_rung + side * RUNGS)
        sums.add(rungs, own - raised, FIXED_POINT)
        sums.add(rungs + (raised > 0), raised, FIXED_POINT)


def _part(weights: Codes, shares: Floats) -> Codes:
    return np.minimum(np.maximum((weights * shares).astype(np.int64), 0), weights)
