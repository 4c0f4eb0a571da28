"""Reads the events that a producer hands over. Every complaint comes before anything changes."""

from collections.abc import Mapping, Sized
from hashlib import sha256
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.api.public import public_columns, public_table
from pinqpy.cached import cached_property
from pinqpy.engine.operators.index import Index
from pinqpy.errors import DataError, QueryError
from pinqpy.expressions.types import BINARY, BOOL, FLOAT, INT, NULL, STRING, as_keys, canonical, conform, logical
from pinqpy.expressions.types.arrays import decoded, numbers, truth
from pinqpy.expressions.types.constants import as_array, exactly
from pinqpy.plan.limits import whole

MAX_EVENTS = 10**15  # stated as one number
_SINGLE = pa.float32()


def column_name(name: object, option: str) -> str | None:
    if not isinstance(name, str | None):
        raise QueryError(f"{option}= is the name of one column, not {name!r}.")
    return name


def stated(events: object) -> int:
    """A number of events. A whole float serves, as data frames make those."""
    is_whole = isinstance(events, float | np.floating) and events.is_integer()
    return whole(int(events) if is_whole else events, "A number of events", 0, MAX_EVENTS)  # type: ignore[call-overload]


def size(batch: Any) -> int:
    """The events in a number, a list or a table."""
    if isinstance(batch, Number) or getattr(batch, "shape", None) == ():
        return stated(batch)
    if isinstance(batch, Sized) and not isinstance(batch, str | bytes | Mapping):
        return len(batch)
    return 0 if isinstance(batch, Mapping) and not batch else int(public_table(_tabular(batch)).num_rows)


def columns(batch: Any, **names: str | None) -> list[pa.Array]:
    """The column that each option names. A lone option takes a plain list too, and if None a table of one column."""
    batch = list(batch) if isinstance(batch, set | frozenset) else batch
    if isinstance(batch, list | tuple | dict) and not batch:
        return [pa.nulls(0) for _ in names]
    if isinstance(batch, list | tuple) and isinstance(batch[0], Mapping):
        if not all(isinstance(row, Mapping) for row in batch):
            raise DataError("This batch mixes rows with other values. Make each a dict from column to value.")
        batch = {name: [row.get(name) for row in batch] for name in dict.fromkeys(chain.from_iterable(batch))}
    elif _is_list(batch):
        if len(names) > 1:
            raise DataError(f"With unit=, a batch is a table with the columns {list(names.values())}, not a list.")
        batch = {next(iter(names.values())) or "events": batch}
    if wanted := [name for name in names.values() if name is not None]:
        table = public_columns(_tabular(batch), wanted)
    else:
        table, [option] = public_table(_tabular(batch)), names
        if len(wanted := table.column_names) > 1:
            raise DataError(f"This batch has several columns. Give just one, or make the stream with {option}=.")
    return [_logical(table[name]) if len(table) else pa.nulls(0) for name in wanted]


def _logical(column: pa.ChunkedArray) -> pa.Array:
    """32-bit floats keep their width, which bears on the keys that they match and the ids that they tell apart."""
    array = canonical(decoded(conform(column, logical(column.type))))
    return array.cast(_SINGLE) if column.type == _SINGLE else array


def _is_list(batch: Any) -> bool:
    return isinstance(batch, list | tuple | range | pa.Array | pa.ChunkedArray) or len(getattr(batch, "shape", ())) == 1


def _tabular(batch: Any) -> Any:
    if batch is None or isinstance(batch, str | bytes | Number | list | tuple):
        raise DataError(f"A batch is a table or a list of values, one for each event, not this {type(batch).__name__}.")
    return batch


def named(ids: pa.Array) -> pa.Array:
    if ids.null_count:
        raise DataError("Some events have no person. Fill in their ids, or leave them out of the batch.")
    return ids


def people(ids: pa.Array) -> pa.Array:
    """Ids as bytes. 17, 17.0 and "17" are one person, so a batch in another format cannot give anybody a second cap."""
    if named(ids).type in (FLOAT, _SINGLE):
        # A larger float has lost digits, and may no longer be the id that it was in another batch.
        limit, wide = 2**53 if ids.type == FLOAT else 2**24, ids.cast(FLOAT)
        integers: pa.Array = exactly(wide, INT)
        ids = ids if integers.null_count or np.abs(numbers(wide)).max(initial=0) >= limit else integers
    if ids.type not in (INT, STRING, BINARY, NULL):
        raise DataError(f"A person's id is a whole number, text or bytes, not {ids.type}. Read the column as text.")
    return ids if ids.type == BINARY else ids.cast(STRING).view(BINARY)


def floats(values: pa.Array) -> pa.Array:
    if values.type not in (INT, FLOAT, _SINGLE, BOOL, NULL):
        raise DataError(f"A sum needs numbers, not {values.type}. Cast the column.")
    return values.cast(FLOAT, safe=False)


class Keys:
    """A public list of values."""

    def __init__(self, values: Any, what: str, most: int) -> None:
        given = as_array(values, what)
        if len(given) > most:
            raise QueryError(f"{what} has {len(given):,} values, and the limit is {most:,}. Use fewer.")
        self.values, self._what = as_keys(given, given.type, what), what
        if given.type == NULL:
            raise QueryError(f"{what} needs a value other than None.")
        self._index = Index(pa.table([self.values], ["key"]))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _rounded(self) -> "Keys":
        return Keys(self.values.cast(_SINGLE), self._what, len(self))

    def digest(self) -> str:
        return sha256(ascii(self.values.to_pylist()).encode()).hexdigest()[:16]

    def positions(self, values: pa.Array) -> NDArray[np.integer]:
        """Each value's place in the list, or −1."""
        kind = self.values.type
        if values.type == _SINGLE:
            return (self._rounded if kind == FLOAT else self).positions(values.cast(FLOAT))
        alike = exactly(values, kind)
        if alike is None:
            raise DataError(f"{self._what} holds {kind}, and this batch {values.type}. Cast the column.")
        codes = self._index.find([canonical(alike)], len(values))
        if alike.null_count > values.null_count:  # what did not convert is not the key None
            codes[truth(pc.and_(alike.is_null(), values.is_valid()))] = -1
        return np.where(codes < 0, -1, self._index.rows.take(codes))
