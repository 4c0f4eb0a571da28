"""Exact aggregates. A group's answer is a function of the multiset of its own values, to the last bit."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.engine import slices
from pinqpy.engine.buffers import Codes, run_sums
from pinqpy.engine.operators.blocks import Rows, in_blocks, pick
from pinqpy.engine.operators.index import count_codes, number
from pinqpy.engine.operators.ranks import nth_smallest, ordinals
from pinqpy.engine.operators.store import Store
from pinqpy.expressions.types import BOOL, FLOAT, INT
from pinqpy.expressions.types.arrays import taken
from pinqpy.plan.aggregates import COUNTS, EXTREMES, Agg

Floats = NDArray[np.float64]

Terms = Callable[[NDArray[Any], Rows], Sequence[NDArray[Any]]]
"""What some values add to their groups."""

_BITS = 62
_ENDS = {INT: (-(2**63), 2**63 - 1), FLOAT: (-math.inf, math.inf)}


def aggregate(
    agg: Agg, column: pa.ChunkedArray | None, groups: Rows, size: int, lengths: Codes | None = None
) -> pa.ChunkedArray:
    """`agg` for each of `size` groups, given each row's canonical value and group. Groups in order have `lengths`."""
    if column is None:
        return pa.chunked_array([count_codes(groups, size) if lengths is None else lengths])
    return answer(agg, Values(*prepared(agg, column, groups), size, None if column.null_count else lengths))


def prepared(agg: Agg, column: pa.ChunkedArray, groups: Rows) -> tuple[pa.ChunkedArray, Rows]:
    """The values that count, as `agg` takes them, and their groups."""
    if column.null_count:
        known = pick(pa.table([column, groups], ["value", "group"]), np.flatnonzero(column.is_valid().to_numpy()))
        column, groups = known["value"], known["group"].to_numpy()
    if agg.function != "sum" and agg.function not in (*COUNTS, *EXTREMES):
        column = column.cast(FLOAT, safe=False)
    elif agg.function == "sum" and column.type == BOOL:
        column = column.cast(INT)
    if agg.bounds is not None and agg.function not in COUNTS:
        column = _clamp(column, *agg.bounds)
    return column, groups


def answer(agg: Agg, values: "Values") -> pa.ChunkedArray:
    if agg.function in COUNTS:
        return pa.chunked_array([values.counts if agg.function == "count" else values.distinct_counts()])
    if agg.function in EXTREMES:
        return values.extreme(greatest=agg.function == "max")
    with np.errstate(all="ignore"):
        if agg.function == "sum" and values.type == INT:
            return pa.chunked_array([values.integer_sum()])
        answers = values.quantile(agg.fraction or 0) if agg.function == "quantile" else values.moment(agg.function)
        return pa.chunked_array([pa.array(answers + 0.0, mask=np.isnan(answers))])


def _clamp(column: pa.ChunkedArray, low: Any, high: Any) -> pa.ChunkedArray:
    for end, limit, inward in ((low, pc.max_element_wise, math.ceil), (high, pc.min_element_wise, math.floor)):
        if end is not None and column.type == INT:
            column = limit(column, inward(min(max(end, -(2**63)), 2**63 - 1)))
        elif end is not None:
            column = limit(column, float(end) + 0.0 if column.type == FLOAT else pa.scalar(end).cast(column.type))
    return column


class Values:
    """Values that are not null, by group."""

    def __init__(self, column: pa.ChunkedArray, groups: Rows, size: int, lengths: Codes | None = None) -> None:
        self.table, self.groups, self.size = pa.table([column], ["value"]), groups, size
        self.type, self._lengths = column.type, lengths

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return count_codes(self.groups, self.size) if self._lengths is None else self._lengths

    @cached_property
    def _blocks(self) -> list[tuple[NDArray[Any], Rows]]:
        return in_blocks(self.table, lambda block, rows: (block[0].to_numpy(), self.groups[rows]))

    def reduce(self, ufunc: np.ufunc, identity: Any, count: int, terms: Terms) -> NDArray[Any]:
        """For each of `count` kinds of term, `ufunc` over each group's. It must give the same in any order."""

        def run(thread: int) -> NDArray[Any]:
            results = np.full((count, self.size), identity)
            for values, groups in blocks[thread::threads]:
                for result, term in zip(results, terms(values, groups), strict=True):
                    ufunc.at(result, groups, term)
            return results

        blocks = self._blocks
        if self._lengths is not None and len(blocks) == 1 and ufunc is np.add and isinstance(identity, int):
            return np.array([run_sums(term, self._lengths) for term in terms(*blocks[0])])
        threads = max(min(slices.THREADS, len(blocks), len(self.groups) // (2 * self.size + 1)), 1)
        return reduce(lambda a, b: ufunc(a, b, out=a), slices.in_parallel(run, range(threads)))

    def distinct_counts(self) -> NDArray[np.int64]:
        return count_codes(self.groups.take(number(self.table.add_column(0, "", [self.groups])).rows), self.size)

    def integer_sum(self) -> pa.Array:
        high, low = _carry(*self.reduce(np.add, 0, 2, lambda values, _: _halves(values)))
        return pa.array(high << 32 | low, mask=(high != high.astype(np.int32)) | (self.counts == 0))

    def moment(self, function: str) -> Floats:
        """A sum, an average or a spread. It is NaN where it has no value, or overflows.

        Each term is cut to 62 bits below the largest in its own group, and integers add up alike in any order.
        """
        peaks = self.reduce(np.maximum, -1.0, 1, lambda values, _: [np.abs(values)])[0]
        finite = np.isfinite(peaks)
        exponent = np.frexp(np.where(finite, peaks, 0))[1]
        shifts = _BITS - exponent
        total = _fraction(*self.reduce(np.add, 0, 2, lambda values, at: _fixed(_shifted(values, shifts, at))))
        total[peaks < 0] = np.nan
        if not finite.all():
            infinities = self.reduce(np.add, 0.0, 1, lambda values, _: [np.where(np.isinf(values), values, 0)])[0]
            total = np.where(finite, total, infinities)
        if function in ("sum", "average"):
            return _scale(total if function == "sum" else total / self.counts, exponent)
        squares, scale = self._squares(_scale(total / self.counts, exponent))
        variance = np.where(finite, squares, np.nan) / (self.counts - (not function.endswith("_pop")))
        variance[self.counts <= (not function.endswith("_pop"))] = np.nan
        return _scale(np.sqrt(variance), scale) if "stddev" in function else _scale(variance, 2 * scale)

    def _squares(self, mean: Floats) -> tuple[Floats, NDArray[np.int32]]:
        """The sum of squared deviations, as a multiple of 4**exponent, and that exponent."""
        half_mean = mean / 2  # the difference of halves cannot overflow
        peaks = self.reduce(np.maximum, 0.0, 1, lambda values, at: [np.abs(values / 2 - half_mean.take(at))])[0]
        exponent = np.frexp(np.where(np.isfinite(peaks), peaks, 0))[1]
        shifts = _BITS // 2 - exponent

        def terms(values: Floats, at: Rows) -> list[NDArray[np.int64]]:
            deviations = _shifted(values / 2 - half_mean.take(at), shifts, at)
            return [deviations.astype(np.int64), *_fixed(deviations**2)]

        drift, high, low = self.reduce(np.add, 0, 3, terms)
        # Taking off the square of the deviations' sum makes up for the rounding of the mean.
        return np.maximum(_fraction(high, low) - (drift / 2 ** (_BITS // 2)) ** 2 / self.counts, 0), exponent + 1

    def quantile(self, fraction: float) -> Floats:
        places = np.maximum(self.counts - 1, 0) * fraction
        below, above = np.floor(places), np.ceil(places)
        ranks = ordinals(self.table)
        low, high = (self._nth(ranks, place.astype(np.int64)).to_numpy() for place in (below, above))
        between = np.clip(low * (above - places) + high * (places - below), low, high)
        return np.asarray(np.where(low == high, low, between))

    def extreme(self, greatest: bool) -> pa.ChunkedArray:
        if ends := _ENDS.get(self.type):
            ufunc, identity = (np.maximum, ends[0]) if greatest else (np.minimum, ends[1])
            found = self.reduce(ufunc, identity, 1, lambda values, _: [values])[0]
            return pa.chunked_array([pa.array(found, mask=self.counts == 0)])
        ranks = ordinals(self.table)
        return self._nth(~ranks if greatest else ranks, np.zeros(self.size, np.int64))

    def _nth(self, ranks: NDArray[np.uint64], places: NDArray[np.int64]) -> pa.ChunkedArray:
        """The value at each group's place, or null."""
        found = np.flatnonzero(ranks == nth_smallest(ranks, self.groups, places).take(self.groups))
        rows = np.full(self.size, -1)
        rows[self.groups.take(found)] = np.arange(len(found))
        return Store(pick(self.table, found).column(0)).take_all(pa.array(rows, mask=rows < 0))


@np.errstate(all="ignore")  # a warning would tell of an empty frame, or of both infinities
def frame_totals(
    values: NDArray[Any], partitions: Rows, start: Rows, stop: Rows, average: bool
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The sum or average of each range of `values`, which lies within one of the rising `partitions`; and the nulls.

    Floats are cut as in `Values.moment`, below the largest of their partition, so that no other bears on the rounding.
    """

    def totals(terms: NDArray[Any]) -> NDArray[np.int64]:
        running = np.zeros(len(terms) + 1, np.int64)  # it may wrap round, and differences are exact all the same
        np.cumsum(terms, out=running[1:])
        return running.take(stop) - running.take(start)

    if values.dtype.kind == "i":
        high, low = _carry(*map(totals, _halves(values)))
        return high << 32 | low, (high != high.astype(np.int32)) | (start == stop)
    finite, peaks = np.isfinite(values), np.zeros(partitions.max(initial=0) + 1)
    np.maximum.at(peaks, partitions, np.abs(cut := np.where(finite, values, 0)))
    exponents = np.frexp(peaks)[1].take(partitions)
    total = _fraction(*map(totals, _fixed(np.ldexp(cut, _BITS - exponents))))
    total = _scale(total / (stop - start) if average else total, np.pad(exponents, (0, 1)).take(start))
    for infinity in () if finite.all() else (math.inf, -math.inf):
        total += np.where(totals(values == infinity), infinity, 0)
    return total + 0.0, np.isnan(total) | (start == stop)


def _scale(fraction: Floats, exponent: NDArray[np.int32]) -> Floats:
    scaled = np.ldexp(fraction, exponent)
    return np.where(np.isinf(scaled) & np.isfinite(fraction), np.nan, scaled)


def _shifted(values: Floats, shifts: NDArray[np.int32], groups: Rows) -> Floats:
    """Each times two to the power of its group's shift. Where those powers are floats, a product is far quicker."""
    if len(shifts) < len(values) and np.abs(shifts).max() < 1023:
        return np.asarray(values * taken(np.ldexp(1.0, shifts), groups))
    return np.ldexp(values, shifts.take(groups))


def _fixed(terms: Floats) -> list[NDArray[np.int64]]:
    return _halves(terms.astype(np.int64))


def _halves(terms: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Of these, 2**32 add up without overflow, taking the lower ones as unsigned."""
    return [terms >> 32, terms & (2**32 - 1)]


def _carry(high: NDArray[np.int64], low: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return high + (low.view(np.uint64) >> 32).view(np.int64), low & (2**32 - 1)


def _fraction(high: NDArray[np.int64], low: NDArray[np.int64]) -> Floats:
    high, low = _carry(high, low)
    return (high * 2.0**32 + low) / 2.0**_BITS
