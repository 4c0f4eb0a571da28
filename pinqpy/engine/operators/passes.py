"""Groups of more rows than memory holds. One pass finds the keys, and each reduction of an aggregate is one more.

The reductions are those of a table in memory, and give the same in any order, so the answers agree to the last bit.
"""

from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.engine.operators.aggregates import Terms, Values, aggregate, answer, prepared
from pinqpy.engine.operators.blocks import Rows, each_slice, gather
from pinqpy.engine.operators.index import Index, number
from pinqpy.engine.operators.partials import pre_aggregate
from pinqpy.engine.operators.unique import unique
from pinqpy.engine.slices import Slice, Stream, fold, whole
from pinqpy.expressions.types.arrays import decoded, numbers
from pinqpy.plan.aggregates import EXTREMES, Agg


class Grouping:
    def __init__(self, keys: Stream) -> None:
        """`keys` has the columns to group by, and may have none."""
        table = pre_aggregate(keys, unique)
        self._index = Index(table)
        self.keys = self._index.pick(table)
        self.size = len(self.keys) if table.num_columns else 1

    def aggregate(self, agg: Agg, rows: Stream, value: str | None) -> pa.ChunkedArray:
        """`rows` has the keys, and the column `value` if `agg` reads one."""
        pairs = each_slice(rows, partial(self._pairs, value))
        if agg.function == "count_distinct":
            table = pre_aggregate(pairs, unique)
        elif agg.function in EXTREMES:
            table = pre_aggregate(pairs, partial(_extremes, agg), ["group"])
        elif agg.function == "quantile":  # it needs them all
            table = gather(pairs)
        else:
            return answer(agg, _Passing(agg, pairs, self.size))
        return aggregate(agg, table["value"], numbers(whole(table["group"])), self.size)

    def _pairs(self, value: str | None, rows: Slice) -> Iterator[Slice]:
        rows = rows.compact()
        groups = pa.array(self._index.find([rows.columns[name] for name in self.keys.column_names], rows.length))
        yield Slice({"group": groups, "value": groups if value is None else decoded(rows.columns[value])}, rows.length)


def _extremes(agg: Agg, pairs: pa.Table) -> pa.Table:
    index = number(groups := pairs.select(["group"]))
    return index.pick(groups).append_column("value", aggregate(agg, pairs["value"], index.codes, len(index)))


class _Passing(Values):
    """Values that are read anew for each reduction."""

    def __init__(self, agg: Agg, pairs: Stream, size: int) -> None:
        self._agg, self._pairs, self.size = agg, pairs, size
        self.type = self._prepared(next(pairs[0]()).columns)[0].type

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = self._fold(np.add, 0, 1, lambda values, groups: [1])[0]
        return counts

    def reduce(self, ufunc: np.ufunc, identity: Any, count: int, terms: Terms) -> NDArray[Any]:
        return self._fold(ufunc, identity, count, lambda values, groups: terms(values.to_numpy(), groups))

    def _fold(self, ufunc: np.ufunc, identity: Any, count: int, terms: Any) -> NDArray[Any]:
        def add(results: NDArray[Any], rows: Slice) -> None:
            values, groups = self._prepared(rows.columns)
            for result, term in zip(results, terms(values, groups), strict=True):
                ufunc.at(result, groups, term)

        results = fold(self._pairs, partial(np.full, (count, self.size), identity), add)
        return reduce(lambda a, b: ufunc(a, b, out=a), results)

    def _prepared(self, pairs: Mapping[str, pa.Array]) -> tuple[pa.ChunkedArray, Rows]:
        return prepared(self._agg, pa.chunked_array([pairs["value"]]), numbers(pairs["group"]))
