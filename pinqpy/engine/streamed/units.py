"""Finds the people of a table in files, in memory that follows their number."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.codebook import is_text
from pinqpy.engine.operators.blocks import each_slice
from pinqpy.engine.operators.partials import pre_aggregate
from pinqpy.engine.operators.unique import unique
from pinqpy.engine.people import Owner, People, owners
from pinqpy.engine.slices import Slice, Stream, fold
from pinqpy.engine.streamed.held import Held
from pinqpy.engine.streamed.source import FileSource
from pinqpy.expressions.types import INT, STRING, canonical

_SPAN = 2**25
"""So many codes take little memory, however few of them are in use."""


def mark(source: FileSource, column: str, people: People, owner: Owner | None) -> int:
    """Give each row its person, by `owner` or else as the value of `column`. Returns the number of rows with none."""
    missing, kind = None, source.schema.field(column).type
    if owner is None and kind == INT and source.can_hold and not people.count:
        if people.are_first_and_sparse(pa.chunked_array([ids := source.whole(column)])):
            order, _, person = people.enrol_first(ids)
            source.set_owner(column, _once_needed(people), Held(order, person))
            return 0
        del ids
    if owner is None:
        people.expect(kind)
        owner, missing = (people.admit, None) if is_text(kind) else _enrol(people, source.stream({column}), kind)
    source.set_owner(column, owner)
    if missing is None:  # this pass also admits everyone, so that no query meets a new person
        missing = source.rows - sum(map(sum, fold(source.stream(set()), list, _note_length)))
    if missing and kind == STRING:  # text that is not UTF-8 is read as null, and its people must not be dropped unseen
        source.inspect_unit()
    return missing


def _once_needed(people: People) -> Owner:
    """Finds those who are known now. Queries on held columns never ask, so the table for it is made late."""
    codes = pa.array(np.arange(people.count))
    find = cache(lambda: owners(pa.chunked_array([people.values(codes)]), pa.chunked_array([codes]), INT))
    return lambda units: find()(units)


def _enrol(people: People, units: Stream, kind: pa.DataType) -> tuple[Owner, int | None]:
    """How to find the person of a number or a date, and how many rows have none, if that is known already."""
    if kind == INT:
        seen = [part for state in fold(units, list, _survey) for part in state]
        rows, nulls = sum(part[0] for part in seen), sum(part[1] for part in seen)
        low, high = _ends(pa.concat_arrays([part[2] for part in seen])).to_pylist()
        if low is not None and people.spans(low, high, min(rows, _SPAN)):
            return people.offsets, nulls
    distinct = pre_aggregate(each_slice(units, _canonical), unique).column(0)
    distinct, complete = distinct.drop_null(), not distinct.null_count
    if kind == INT and low is not None and people.spans(low, high, 4 * len(distinct)):
        return people.offsets, nulls
    return owners(distinct, people.enrol(distinct, kind), kind), 0 if complete else None


def _note_length(lengths: list[int], rows: Slice) -> None:
    lengths.append(rows.length)


def _canonical(rows: Slice) -> list[Slice]:
    return [Slice({name: canonical(column) for name, column in rows.columns.items()}, rows.length)]


def _survey(seen: list[tuple[int, int, pa.Array]], rows: Slice) -> None:
    seen += [(len(column), column.null_count, _ends(column)) for column in rows.columns.values()]


def _ends(units: pa.Array) -> pa.Array:
    return pa.array(pc.min_max(units).values(), INT)
