"""Window functions. Each partition's results follow from the multiset of its own rows, to the last bit.

Partitions are dealt into shares, which are sorted and worked on by themselves. A result goes back to its row's place,
so the other columns are never moved.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.engine.operators.aggregates import aggregate, frame_totals, prepared
from pinqpy.engine.operators.blocks import Rows, in_shares, pick, stream_of, table_of
from pinqpy.engine.operators.index import number
from pinqpy.engine.operators.ordering import Criterion, Shuffle, stated
from pinqpy.engine.operators.ranks import Ordinals, ordinals, sorted_rows
from pinqpy.engine.operators.reading import Inputs, hidden, is_unit, own, person, read
from pinqpy.engine.operators.store import Store
from pinqpy.engine.shares import on_tables
from pinqpy.engine.slices import Stream, whole
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types.arrays import Mask, chosen, taken, truth
from pinqpy.plan.aggregates import EXTREMES, Agg
from pinqpy.plan.windows import Frame, Framed, Nth, Window, WindowCall

Spans = tuple[Rows, Rows]
"""For each row in sorted order, the first place of its frame and the one after its last."""


def window(plan: Window, columns: set[str], inputs: Inputs) -> Stream:
    calls = {name: call for name, call in plan.calls if name in columns}
    schema = plan.source.schema  # the unit adds nothing to the hidden person, unless an outer join left nulls in it
    per = hidden("key", (key for key in plan.per if not is_unit(key, plan.source) or bind(key, schema).field.nullable))
    orders = hidden("order", (order.value for order in plan.order_by))
    values = hidden("value", dict.fromkeys(value for call in calls.values() for value in call.reads))
    # Ties fall by all the columns, whichever are asked for, so that every request finds the same rows.
    whole_rows = [*schema.names, *person(plan)] if any(map(_tells_ties_apart, calls.values())) else []
    copied = own(name for name in schema.names if name in whole_rows or name in columns)
    rows = read(inputs, plan.source, copied | per | orders | values, person(plan), per)
    ties = partial(_ties, inputs.shuffle, whole_rows)
    return on_tables(rows, person(plan), partial(_windowed, plan, columns, list(per), list(orders), values, ties))


def _ties(shuffle: Shuffle, names: list[str], table: pa.Table) -> list[Criterion]:
    return shuffle.criteria(table.select(names)) if names else []


def _windowed(
    plan: Window,
    columns: set[str],
    per: list[str],
    orders: list[str],
    values: dict[str, Expr],
    ties: Callable[[pa.Table], list[Criterion]],
    table: pa.Table,
) -> Stream:
    """`table` has whole partitions."""
    calls = {name: call for name, call in plan.calls if name in columns}
    framed = {name: call for name, call in calls.items() if not isinstance(call, Framed) or call.frame.ends}
    named = {value: table.select([name]) for name, value in values.items()}
    partitions = number(table.select([*per, *person(plan)]))

    result = {name: table[name] for name in columns - calls.keys()}
    for name, call in calls.items():
        if isinstance(call, Framed) and name not in framed:
            column = None if call.agg.value is None else named[call.agg.value].column(0)
            totals = aggregate(call.agg, column, partitions.codes, len(partitions))
            result[name] = Store(totals).take_all(partitions.codes)
    found = {name: _Results(len(table)) for name in framed}

    def work(rows: Rows, _: slice) -> None:
        keys = [criterion(rows) for criterion in stated(table.select(orders), plan.order_by)]
        share = _Share(rows, partitions.codes.take(rows).astype(np.uint64), keys)
        share.break_ties(ties(table))
        for name, call in framed.items():
            spans = share.spans(call.frame, lambda end: _ranks(plan, table.select(orders), named[end], share))
            found[name].put(share.rows, *_evaluate(call, share, spans, named))

    if framed:  # on no rows too, or a fault that lies in the plan would tell whether there are any
        in_shares(pa.chunked_array([partitions.codes]), len(partitions), work)
    for name, call in framed.items():
        picked = _picked(call)
        column = found[name].column(pa.int64() if picked else plan.schema[name].type)
        result[name] = Store(named[picked].column(0)).take_all(column) if picked else column
    return stream_of(table_of(result, len(table)))


def _picked(call: WindowCall) -> Expr | None:
    """The value, if the result is that of some row."""
    picks = isinstance(call, Nth) or (isinstance(call, Framed) and call.agg.function in EXTREMES)
    return call.argument if picks else None


def _tells_ties_apart(call: WindowCall) -> bool:
    return isinstance(call, Nth) or (call.frame.unit == "rows" and bool(call.frame.ends))


class _Results:
    """A number or null for each row, in 64 bits. Threads fill in rows of their own."""

    def __init__(self, length: int) -> None:
        self._bits, self._missing = np.zeros(length, np.int64), np.zeros(length, np.bool_)

    def put(self, rows: Rows, values: NDArray[Any], missing: Mask | None) -> None:
        self._bits[rows] = values.view(np.int64)
        if missing is not None:
            self._missing[rows] = missing

    def column(self, kind: pa.DataType) -> pa.Array:
        return pa.array(self._bits, mask=self._missing if self._missing.any() else None).view(kind)


class _Share:
    """The rows of some partitions, sorted by partition and then in the stated order."""

    def __init__(self, rows: Rows, partitions: Ordinals, keys: Sequence[Ordinals]) -> None:
        self._ascending, self._order = rows, sorted_rows([partitions, *keys])
        self.rows, self.places = rows.take(self._order), np.arange(len(rows))
        self._opens_partition = _changes(partitions.take(self._order))
        self._opens_group = self._opens_partition.copy()
        for key in keys:
            self._opens_group |= _changes(key.take(self._order))

    def break_ties(self, criteria: Sequence[Criterion]) -> None:
        """A criterion sees only the rows that are still tied."""
        opens = self._opens_group.copy()
        for criterion in criteria:
            if not len(tied := np.flatnonzero(~(opens & np.append(opens[1:], [True])))):
                return
            places, ranks = self._order.take(tied), np.zeros(len(opens), np.uint64)
            ranks[places] = 1
            ascending = np.flatnonzero(ranks > 0)
            ranks[ascending] = criterion(self._ascending.take(ascending))
            own = ranks.take(places)
            order = sorted_rows([opens.take(tied).cumsum().view(np.uint64), own])
            moved = tied.take(order)
            self._order[tied], self.rows[tied] = self._order.take(moved), self.rows.take(moved)
            opens[tied] |= _changes(own.take(order))

    @cached_property
    def partitions(self) -> Rows:
        return np.asarray(self._opens_partition.cumsum() - 1)

    @cached_property
    def groups(self) -> Rows:
        """Of ties."""
        return np.asarray(self._opens_group.cumsum() - 1)

    @cached_property
    def edges(self) -> Spans:
        starts = np.flatnonzero(np.append(self._opens_partition, [True]))
        return taken(starts, self.partitions), taken(starts[1:], self.partitions)

    def column(self, whole: pa.Table) -> pa.Table:
        """These rows of a table, as they are there."""
        return pick(whole, self._ascending)

    def sorted(self, values: NDArray[Any]) -> NDArray[Any]:
        """From values of a `column`."""
        return values.take(self._order)

    def spans(self, frame: Frame, ranks: Callable[[Expr], tuple[Rows, Rows, Mask]]) -> Spans:
        first, stop = self.edges

        def place(end: int | Expr, after: bool) -> Rows:
            if isinstance(end, int) and frame.unit == "rows":
                return (self.places + (end + after)).clip(first, stop)
            starts = np.flatnonzero(np.append(self._opens_group, [True]))
            ties = starts.take(self.groups + (after + (end if isinstance(end, int) else 0)), mode="clip")
            if isinstance(end, int):
                return ties.clip(first, stop)
            own, sought, known = ranks(end)  # a row with no value or no end has its ties for a range
            return np.where(known, own.searchsorted(sought, "right" if after else "left"), ties)

        start = first if frame.start is None else place(frame.start, False)
        return start, np.maximum(stop if frame.end is None else place(frame.end, True), start)


def _changes(values: NDArray[Any]) -> Mask:
    return np.append([True], values[1:] != values[:-1])[: len(values)]


def _known(column: pa.Table) -> Mask:
    return np.asarray(truth(whole(column.column(0).is_valid())))


def _ranks(plan: Window, values: pa.Table, ends: pa.Table, share: _Share) -> tuple[Rows, Rows, Mask]:
    """The rows' values and a frame's ends on one rising scale of partitions and values, and where an end is known."""
    [order], length = plan.order_by, len(share.rows)
    both = pa.concat_tables(pa.table([share.column(side).column(0)], ["value"]) for side in (values, ends))
    ranks, known = np.unique(ordinals(both), return_inverse=True)[1], _known(both)
    ranks = 2 * length - ranks if order.descending else ranks + 1
    ranks[~known] = 0 if order.nulls_first else 3 * length
    own, sought = (share.sorted(half) + share.partitions * (3 * length + 1) for half in np.split(ranks, 2))
    return own, sought, share.sorted(known[:length] & known[length:])


def _evaluate(
    call: WindowCall, share: _Share, spans: Spans, values: dict[Expr, pa.Table]
) -> tuple[NDArray[Any], Mask | None]:
    """A number for each row in sorted order, and where it is null. A result that is a row's value is that row."""
    start, stop = spans
    if isinstance(call, Nth):
        candidates = share.places
        if call.skips_nulls:
            known = share.sorted(_known(share.column(values[call.value])))
            before, candidates = np.append([0], known.cumsum()), np.append(np.flatnonzero(known), [0])
            start, stop = before.take(start), before.take(stop)
        at = start + (call.position - 1) if call.position > 0 else stop + call.position
        return share.rows.take(candidates.take(at, mode="clip")).astype(np.int64), (at < start) | (at >= stop)
    if not isinstance(call, Framed):
        return share.groups - share.groups.take(share.edges[0]) + 1, None
    if call.agg.value is None:
        return stop - start, None
    return _aggregate(call.agg, share.column(values[call.agg.value]), share, spans)


def _aggregate(agg: Agg, column: pa.Table, share: _Share, spans: Spans) -> tuple[NDArray[Any], Mask | None]:
    # Only the rows that have a value count, so frames are measured among those.
    known = share.sorted(_known(column))
    (start, stop), places = spans, share.places
    if not known.all():
        before, places = np.append([0], known.cumsum()), np.flatnonzero(known)
        start, stop = before.take(start), before.take(stop)
    if agg.function == "count":
        return stop - start, None
    present = share.sorted(share.places).take(places)
    if agg.function in EXTREMES:
        best = _extremes(ordinals(column).take(present), start, stop, agg.function == "max")
        return share.rows.take(np.append(places, [0]).take(best)).astype(np.int64), start == stop
    values, partitions = prepared(agg, column.column(0).take(present), share.partitions.take(places))
    return frame_totals(values.to_numpy(), partitions, start, stop, agg.function == "average")


def _extremes(values: Ordinals, start: Rows, stop: Rows, greatest: bool) -> Rows:
    """The place of the best value of each frame. Two runs of a length 2**k, which overlap, cover a frame."""
    values, places = ~values if greatest else values, np.arange(len(values))  # the best of the run from each place
    sizes, best, length = stop - start, np.zeros_like(start), 1
    while (fits := sizes >= length).any():
        at = np.flatnonzero(fits & (sizes < 2 * length))
        first, last = taken(start, at), taken(stop, at) - length
        best[at] = places.take(chosen(values.take(last) < values.take(first), last, first))
        places = chosen(values[length:] < values[:-length], places[length:], places[:-length])
        values, length = np.minimum(values[length:], values[:-length]), 2 * length
    return best
