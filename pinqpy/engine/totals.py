"""The measures of a tally, all in one pass. A new measure registers its `kernel`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes
from pinqpy.engine.grids import Placer
from pinqpy.engine.lanes import Lanes
from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import Sums, Totals, added
from pinqpy.engine.weights import Weights
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types.hashing import hash_rows
from pinqpy.plan.totals import OCTAVES, Checksums, Coverage, Measure, Octaves, PowerSum, Tally, WeightedCount


@dataclass(frozen=True)
class Kernel:
    size: int
    """The number of cells: for a measure with k of them a group, k · len(groups)."""
    add: Callable[[Rows, Sums], None]
    sums: Callable[[int], Sums] = Sums
    merge: Callable[[Sequence[Totals]], Totals] = added


@singledispatch
def kernel(measure: Measure, tally: Tally) -> Kernel:
    raise TypeError(f"{type(measure).__name__} has no kernel.")


class Keeper(Protocol):
    """Gives what a measure's kernel gives, from what it kept of the rows in the query's earlier rounds."""

    def totals(self, measure: Any, tally: Tally, fold: Callable[..., list[Any]], weights: Weights | None) -> Totals: ...


@singledispatch
def keeper(measure: Measure) -> Keeper | None:
    """A new one, for measures that gain by it."""
    return None


def expressions(value: object) -> Iterator[Expr]:
    """The expressions in the fields of a measure, which say what columns it reads."""
    if isinstance(value, Expr):
        yield value
    elif isinstance(value, tuple | Node):
        for item in value if isinstance(value, tuple) else (getattr(value, name) for name in value.__match_args__):
            yield from expressions(item)


class Tallier:
    """Adds slices to a thread's sums, and merges the threads' sums."""

    def __init__(self, tally: Tally) -> None:
        self._measures = tally.measures
        # Counts come last, to find their values worked out already.
        measures = sorted(tally.measures, key=lambda measure: isinstance(measure, WeightedCount))
        self._kernels = {measure: kernel(measure, tally) for measure in measures}
        self._lanes = _lanes(measures, tally)
        self.is_light = not tally.groups.by and sum(len(own.measures) for own in self._lanes) == len(self._kernels)
        """Whether it takes only a few quick passes over the numbers of a slice."""

    def start(self) -> dict[Measure, Sums]:
        return {measure: part.sums(part.size) for measure, part in self._kernels.items()}

    def add(self, state: dict[Measure, Sums], rows: Rows) -> None:
        left = dict(state)
        for lanes in filter(lambda lanes: lanes.suit(rows), self._lanes):
            for own, totals in zip(lanes.measures, lanes.totals(rows), strict=True):
                left.pop(own).add_totals(totals, own.steps * rows.extent)
        for measure, sums in left.items():
            self._kernels[measure].add(rows, sums)

    def finish(self, states: list[dict[Measure, Sums]]) -> list[Totals]:
        totals = {own: part.merge([state[own].totals() for state in states]) for own, part in self._kernels.items()}
        return [totals[measure].copy() for measure in self._measures]


def _lanes(measures: Sequence[Measure], tally: Tally) -> list[Lanes]:
    """Those of each value, in a table of rows. Counts of rows go with the first."""
    by_value: dict[Expr | None, list[WeightedCount | PowerSum]] = {}
    for measure in dict.fromkeys(measures) if tally.max_rows is None else ():
        if isinstance(measure, WeightedCount | PowerSum):
            by_value.setdefault(measure.value, []).append(measure)
    if len(by_value) > 1 and (of_rows := by_value.pop(None, None)):
        next(iter(by_value.values())).extend(of_rows)
    return [Lanes(own, len(tally.groups) + (not tally.groups.rest)) for own in by_value.values()]


@kernel.register
def _(measure: WeightedCount, tally: Tally) -> Kernel:
    def add(rows: Rows, sums: Sums) -> None:
        weight, most = rows.weight(measure.steps), measure.steps
        if measure.value is not None and (known := rows.known(measure.value)) is not None:
            weight = weight * known
        elif rows.groups is None and isinstance(weight, int):
            weight = most = weight * len(rows)
        sums.add(rows.groups, weight, most)

    return Kernel(len(tally.groups), add)


@kernel.register
def _(measure: Coverage, tally: Tally) -> Kernel:
    def add(rows: Rows, sums: Sums) -> None:
        outside = np.asarray(rows.groups) == len(tally.groups) - 1
        sums.add(outside.astype(np.int64), rows.weight(measure.steps), measure.steps)

    return Kernel(2, add)


@kernel.register
def _(measure: PowerSum, tally: Tally) -> Kernel:
    placer, steps = Placer(measure.grid), measure.grid.steps

    def add(rows: Rows, sums: Sums) -> None:
        values, known = rows.values(measure.value)
        terms = placer.terms(values, rows.weight(steps), measure.power)
        if known is not None:
            terms *= known
        sums.add(rows.groups, terms, steps)

    return Kernel(len(tally.groups), add)


@kernel.register
def _(measure: Octaves, tally: Tally) -> Kernel:
    def add(rows: Rows, sums: Sums) -> None:
        values, known = rows.values(measure.value)
        weight = rows.weight(measure.steps)
        if values.dtype.kind == "i":
            values = _as_floats_in_same_octave(values)
        # Less one, the bits of 2**k < |x| ≤ 2**(k + 1) begin with x's sign and k's exponent. Zero's would borrow.
        bits = values.astype(np.float64, copy=False).view(np.uint64) - np.uint64(1)
        bits >>= np.uint64(52)
        cells = _OCTAVE_OF.take(bits.view(np.int64), mode="clip")
        sums.add(cells, weight if known is None else weight * known, measure.steps)

    return Kernel(4 * OCTAVES + 1, add)


@kernel.register
def _(measure: Checksums, tally: Tally) -> Kernel:
    def hashed(columns: Sequence[pa.Array]) -> Codes:
        return (hash_rows(columns, len(columns[0]), 1) >> np.uint64(34)).view(np.int64)

    def add(rows: Rows, sums: Sums) -> None:
        groups = np.zeros(len(rows), np.int64) if rows.groups is None else rows.groups.astype(np.int64)
        hashes = [rows.mapped(value, lambda column: hashed([column])) for value in measure.values]
        for line, own in enumerate([*hashes, hashed(list(map(pa.array, hashes)))]):
            sums.add(groups + line * len(tally.groups), own, 2**30)

    return Kernel((len(measure.values) + 1) * len(tally.groups), add)


def _octave_cells() -> Codes:
    """The cell for each sign and exponent. Each sign's last, to which only a zero less one and NaNs come, is zero's."""
    distance = np.clip(np.arange(2047) - 1023 + OCTAVES + 1, 1, 2 * OCTAVES)
    return np.concatenate([2 * OCTAVES + distance, [2 * OCTAVES], 2 * OCTAVES - distance, [2 * OCTAVES]])


_OCTAVE_OF = _octave_cells()


def _as_floats_in_same_octave(values: Codes) -> NDArray[Any]:
    """Rounding to nearest could take 2**60 + 1 down to a power of two, so low bits are gathered into one that stays."""
    if values.max(initial=0) <= 2**53 and values.min(initial=0) >= -(2**53):
        return values
    sizes = np.abs(values).view(np.uint64)
    sticky = np.where((sizes > 2**53) & (sizes & np.uint64(2047) != 0), sizes | np.uint64(2048), sizes)
    return np.copysign(sticky, values)
