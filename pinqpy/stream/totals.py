"""Running counts, sums and histograms: what each takes from a batch, and what it publishes."""

from collections.abc import Mapping
from numbers import Number
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.api.numbers import NoisyFloat, NoisyInt, number
from pinqpy.api.release import Release
from pinqpy.engine.grids import Placer
from pinqpy.errors import DataError, QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.expressions.types import FLOAT, as_bounds
from pinqpy.expressions.types.arrays import numbers, truth
from pinqpy.integers import Ints, widen
from pinqpy.plan.totals import FIXED_POINT, Grid
from pinqpy.stream import batches
from pinqpy.stream.running import Events, Options, Running

MAX_KEYS = 100_000


class RunningCount(Running[NoisyInt]):
    """A step takes a number of events, or a table or list of them. With a unit, a list holds their people."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._column = {}
        super().__init__({}, options)

    def _amounts_in(self, batch: Any) -> Ints:
        return np.array([batches.size(batch)], np.int64)

    def _events(self, values: pa.Array) -> tuple[NDArray[np.bool_], Events]:
        return (every := np.ones(len(values), np.bool_)), every

    def _add_up(self, events: Events) -> Ints:
        return np.array([len(events)], np.int64)

    def _publish(self, total: Ints, before: int, step: int) -> NoisyInt:
        count: NoisyInt = number(Answer({"count": self._counts(total, before, step)}, cost=self.cost), "count")
        return count


class RunningSum(Running[NoisyFloat]):
    """A step takes a table with `column`, a list of values, or one event's value. Each is clamped to `bounds`."""

    _grid = FIXED_POINT

    def __init__(self, column: str | None = None, *, bounds: tuple[float, float], **options: Unpack[Options]) -> None:
        self._column = {"column": batches.column_name(column, "column")}
        low, high = map(float, as_bounds(bounds, FLOAT, "The bounds"))
        self._span = max(high, low, key=abs) or 1.0
        self._placer = Placer(Grid(low, high, 0, self._span, FIXED_POINT))
        super().__init__({"bounds": [low, high]}, options)

    def _amounts_in(self, batch: Any) -> Ints:
        return super()._amounts_in([batch] if isinstance(batch, Number) else batch)

    def _events(self, values: pa.Array) -> tuple[NDArray[np.bool_], Events]:
        values = batches.floats(values)
        with np.errstate(over="ignore"):  # infinity is clamped like any number
            return truth(values.is_valid()), self._placer.terms(numbers(values.drop_null()) * 1.0, FIXED_POINT, 1)

    def _add_up(self, events: Events) -> Ints:
        return np.asarray(widen(events, len(events) * FIXED_POINT).sum(keepdims=True))

    def _publish(self, total: Ints, before: int, step: int) -> NoisyFloat:
        estimate = self._estimate(total, before, step, self._span / FIXED_POINT)
        result: NoisyFloat = number(Answer({"sum": estimate}, cost=self.cost), "sum")
        return result


class RunningHistogram(Running[Release]):
    """A step takes a table with `column`, a list of keys, or a dict from key to count. Other keys count nowhere."""

    def __init__(self, column: str | None = None, *, keys: Any, **options: Unpack[Options]) -> None:
        self._column = {"column": batches.column_name(column, "column")}
        if column == "count":
            raise QueryError("The answers are in a column named 'count'. Give the keys' column another name.")
        self._keys = batches.Keys(keys, "keys=", MAX_KEYS)
        self._cells = len(self._keys)
        super().__init__({"list of keys": self._keys.digest()}, options)

    def _amounts_in(self, batch: Any) -> Ints:
        if _may_hold_counts(batch, self._column["column"]):
            raise DataError(
                "This Series may hold a count for each key in its index, or a key for each event. "
                "Pass its to_dict() if it holds counts, and its to_numpy() if it holds keys."
            )
        if not isinstance(batch, Mapping) or not all(isinstance(count, Number) for count in batch.values()):
            return super()._amounts_in(batch)
        counted, positions = self._events(*batches.columns(list(batch), **self._column))
        amounts = np.zeros(self._cells, np.int64)
        np.add.at(amounts, positions, np.fromiter(map(batches.stated, batch.values()), np.int64)[counted])
        return amounts

    def _events(self, values: pa.Array) -> tuple[NDArray[np.bool_], Events]:
        positions = self._keys.positions(values)
        return (listed := positions >= 0), positions[listed]

    def _add_up(self, events: Events) -> Ints:
        return np.bincount(events, minlength=self._cells)

    def _publish(self, total: Ints, before: int, step: int) -> Release:
        columns = {self._column["column"] or "key": self._keys.values, "count": self._counts(total, before, step)}
        return Release(Answer(columns, cost=self.cost))


def _may_hold_counts(batch: Any, column: str | None) -> bool:
    """Whether it is a pandas Series of numbers by key, as `groupby` and `value_counts` make, and no plain column."""
    if not hasattr(batch, "index") or getattr(batch, "ndim", None) != 1 or batch.dtype.kind not in "iuf":
        return False
    name, index = batch.name, batch.index
    if index.dtype.kind == "M" or (column is not None and name == column != index.name):
        return False
    return name == "count" or any(index.names) or (name is None and type(index).__name__ != "RangeIndex")
