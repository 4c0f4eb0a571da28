"""Joins. The smaller side is held in memory, and the other streams past it. Sizes decide nothing but the time taken."""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.buffers import both
from pinqpy.engine.operators import memory
from pinqpy.engine.operators.blocks import Rows, each_slice, gather, in_blocks, pick, stream_of
from pinqpy.engine.operators.digits import digits_of
from pinqpy.engine.operators.matches import Matches
from pinqpy.engine.operators.ordering import first_rows
from pinqpy.engine.operators.reading import Inputs, hidden, is_unit, own, person, read
from pinqpy.engine.operators.store import Store, most_rows
from pinqpy.engine.pipeline import widen
from pinqpy.engine.slices import PERSON, Slice, Stream, Task, fold, in_parallel
from pinqpy.expressions.bind import bind_condition
from pinqpy.expressions.evaluate import passes
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import columns_of
from pinqpy.expressions.types import INT
from pinqpy.expressions.types.arrays import Mask, taken, wrap
from pinqpy.plan import limits
from pinqpy.plan.tables import Join, Kind

_SMALL = 2**12
"""Rows."""


def join(plan: Join, columns: set[str], inputs: Inputs) -> Stream:
    """Integers may come out as narrow as they are stored."""
    same_person = plan.left.kind is plan.right.kind is Kind.PEOPLE
    pairs = [  # people's codes say whether their units are equal
        (ours, theirs)
        for ours, theirs in zip(plan.left_keys, plan.right_keys, strict=True)
        if not (same_person and is_unit(ours, plan.left) and is_unit(theirs, plan.right))
    ]
    left_keys, right_keys = (hidden("key", (pair[side] for pair in pairs)) for side in (0, 1))
    keys = [*left_keys, *([PERSON] if same_person else [])]
    needed = {*columns, *keys, *(() if plan.condition is None else columns_of(plan.condition))}
    left, right = (
        read(inputs, side, own_keys, needed & {*side.schema.names, *person(side)}, narrow=True)
        for side, own_keys in ((plan.left, left_keys), (plan.right, right_keys))
    )
    pairing = _Pairing(plan, columns, keys, left, right, inputs.is_served)
    if plan.pairs_people and (crowded := pairing.crowded_keys()).any():
        names = plan.right.schema.names
        table = gather(read(inputs, plan.right, own(names) | right_keys, [PERSON]))
        # Code 0 is for the rows whose key is not held.
        codes = pairing.matches.index.find_all(table.select(keys)) + 1
        quotas = np.where(np.append(False, crowded), limits.MAX_MATCHES, len(table))
        kept = first_rows(codes, quotas, inputs.shuffle.criteria(table.select([*names, PERSON])))
        pairing = _Pairing(plan, columns, keys, left, stream_of(table, kept), inputs.is_served)
    return each_slice(pairing.stream(), widen) if plan.how == "left" else pairing.stream()  # as its nulls are wide


def _holds_left(plan: Join, left: list[Task], right: list[Task]) -> bool:
    if plan.matches is not None:  # the public side, so that the rows that are counted are the rows that are joined
        return plan.left.kind is Kind.PUBLIC
    # A sample of the left side runs all the joins before this one, so a small right side is held without one.
    # Holding the left side of an outer join costs a pass of its own, to find the rows that have no match.
    # Holding people's rows beside a public table takes them out of their order, which later steps gain by.
    handicap = 4 if (plan.left.kind, plan.right.kind) == (Kind.PEOPLE, Kind.PUBLIC) else 2 if plan.how == "left" else 1
    return (size := _estimate(right)) > _SMALL and _estimate(left) * handicap < size


def _estimate(tasks: list[Task]) -> float:
    """The number of rows, judged by two tasks. Each is replaced by its slices if they fit, and so runs once."""

    def sample(position: int) -> float:
        kept, count, room = list[Slice](), 0.0, memory.ROOM // 4
        for rows in tasks[position]():
            count += 1 + rows.length / 1000 + rows.count  # a slice that a filter empties still counts for a little
            room -= memory.bytes_of(rows)
            kept += [rows] * (room >= 0)
        if room >= 0:
            tasks[position] = partial(iter, kept)
        return count

    counts = in_parallel(sample, range(len(tasks))[len(tasks) // 2 :][:2])
    return len(tasks) * sum(counts) / len(counts)


def _merged(tasks: list[Task]) -> Stream:
    """In full slices, if they seem to have few rows each. Most of the work on a short slice is Python's."""
    is_thin = len(tasks) > 2 and 4 * _estimate(tasks) < len(tasks) * slices.SLICE_ROWS
    return memory.remembered(tasks) if is_thin else tasks


def _sought(table: pa.Table, keys: list[str], passing: Stream) -> pa.Table:
    """Without the rows that have an integer among their keys that no passing row has there. Whole keys stay or go."""
    digits = [digit for digit in digits_of(table.select(keys)) if digit.base <= 8 * len(table)]
    marks = [(digit, np.zeros(digit.base, np.bool_)) for digit in digits]

    def mark(_: object, rows: Slice) -> None:
        for digit, seen in marks:
            seen[digit.of(rows.columns[keys[digit.column]])] = True

    def test(block: list[pa.Array], _: slice) -> Mask:
        return reduce(np.logical_and, (taken(seen, digit.places(block[digit.column])) for digit, seen in marks))

    if not marks:
        return table
    fold(passing, list, mark)
    return pick(table, np.flatnonzero(np.concatenate(in_blocks(table.select(keys), test))))


class _Pairing:
    def __init__(
        self, plan: Join, columns: set[str], keys: list[str], left: Stream, right: Stream, served: bool
    ) -> None:
        """A server's slot allows one pass to choose the side to hold, and none to merge or thin."""
        self._plan, self._columns = plan, columns
        self.needs_pairs = plan.how in ("inner", "left") or plan.condition is not None
        self._condition, self._tested = None, set()
        if plan.condition is not None:
            self._condition = bind_condition(plan.condition, Schema(plan.left.schema.fields + plan.right.schema.fields))
            self._tested = set(columns_of(plan.condition))
        left, right = list(left), list(right)
        self._holds_left = _holds_left(plan, left, right)
        passing = right if self._holds_left else left
        self._passing = _merged(passing) if plan.matches is None and not served else passing
        self._table = gather(left if self._holds_left else right)
        # Keys of several columns are slow to index, so a public side that is held for being public is first thinned.
        is_public = (plan.left.kind, plan.right.kind) == (Kind.PEOPLE, Kind.PUBLIC) and not self._holds_left
        may_thin = is_public and not served and len(keys) > 1
        if may_thin and len(self._table) > _SMALL and _estimate(left) < len(self._table):
            self._passing = memory.remembered(self._passing)
            self._table = _sought(self._table, keys, self._passing)
        self.matches = Matches(self._table.select(keys), plan.matches, self._usable())
        self._held = {
            name: Store(self._table[name], coded=True)
            for name in (columns | self._tested) & {*self._table.column_names}
        }

    def _usable(self) -> Mask | None:
        """The held rows that pass a condition on their side alone. Each pair with another would fail it by itself."""
        if (condition := self._condition) is None or not self._tested <= {*self._table.column_names}:
            return None
        tested = self._table.select(names := sorted(self._tested))

        def test(block: list[pa.Array], rows: slice) -> Mask:
            return passes(condition, dict(zip(names, block, strict=True)), rows.stop - rows.start)

        return np.concatenate(in_blocks(tested, test))

    def crowded_keys(self) -> Mask:
        """The keys that have more than MAX_MATCHES rows on both sides.

        The right side of each keeps that many. So every row of one side or the other has at most MAX_MATCHES
        matches, and a join has at most that many times its inputs' rows. A key includes the person, so nobody's rows
        bear on which of another's are kept.
        """
        crowded = self.matches.counts > limits.MAX_MATCHES
        if crowded.any():
            counts = fold(
                self._passing,
                partial(np.zeros, len(crowded), np.int64),
                lambda counts, rows: np.add.at(counts, self.matches.find(rows)[1], 1),
            )
            crowded &= sum(counts) > limits.MAX_MATCHES
        return crowded

    def stream(self) -> Stream:
        how = self._plan.how
        if how == "inner":
            return each_slice(self._passing, self._inner)
        if not self._holds_left:
            return each_slice(self._passing, self._outer if how == "left" else self._existence)
        rows, matched = self._table.select(sorted(self._columns & set(self._held))), self._held_matched()
        if how == "left":  # the rows with no match come first, so that a step that needs whole people gives up early
            return [*each_slice(stream_of(rows, ~matched), self._padded), *each_slice(self._passing, self._inner)]
        return stream_of(rows, matched == (how == "semi"))

    def _most(self, rows: Slice) -> int:
        """The most pairs in a slice, so that long values still fit in its arrays."""
        most = [2 * slices.SLICE_ROWS, *(column.most_rows for column in self._held.values())]
        return min(most if self.matches.unique else [slices.SLICE_ROWS, *most, *map(most_rows, rows.columns.values())])

    def _pairs(self, rows: Slice) -> Iterator[tuple[Rows, Rows]]:
        for passing, held in self.matches.pairs(rows, self._most(rows)):
            if self._condition is not None:
                pairs = self._combine(self._tested, rows, passing, held)
                passed = np.flatnonzero(passes(self._condition, pairs.columns, pairs.length))
                passing, held = passing.take(passed), held.take(passed)
            yield passing, held

    def _combine(self, names: set[str], rows: Slice, passing: Rows | None, held: Rows | pa.Array) -> Slice:
        """With no `passing`, each of `rows` in turn. A null among `held` gives nulls."""
        near = Slice({name: rows.columns[name] for name in names if name in rows.columns}, rows.length)
        far = {name: self._held[name].take(held) for name in names if name not in rows.columns}
        if passing is not None and (len(passing) != rows.length or not self.matches.unique):
            near = near.take(passing)
        return Slice(near.columns | far, len(held))

    def _inner(self, rows: Slice) -> Iterator[Slice]:
        for passing, held in self._pairs(rows):
            yield self._combine(self._columns, rows, passing, held)

    def _outer(self, rows: Slice) -> Iterator[Slice]:
        """Rows with no match go with the last pairs if they fit. Or each join of a chain would double the slices."""
        unmatched = np.ones(rows.length, np.bool_) if rows.mask is None else rows.mask.copy()
        batches = self._pairs(rows)
        passing, held = next(batches)
        unmatched[passing] = False
        for following in batches:
            yield self._combine(self._columns, rows, passing, held)
            passing, held = following
            unmatched[passing] = False
        alone = np.flatnonzero(unmatched)
        if len(passing) + len(alone) > self._most(rows):
            yield self._combine(self._columns, rows, passing, held)
            yield from self._padded(self._left_part(rows, unmatched))
        elif self.matches.unique and len(passing) + len(alone) == rows.length:  # the left rows stay where they are
            places = np.zeros(rows.length, np.int64)
            places[passing] = held
            yield self._combine(self._columns, rows, None, wrap(places, INT, ~unmatched))
        else:
            padded = pa.concat_arrays([pa.array(held, INT), pa.nulls(len(alone), INT)])
            yield self._combine(self._columns, rows, np.append(passing, alone), padded)

    def _existence(self, rows: Slice) -> Iterator[Slice]:
        matched = np.zeros(rows.length, np.bool_)
        for passing, _ in self._pairs(rows) if self.needs_pairs else [self.matches.find(rows)]:
            matched[passing] = True
        yield self._left_part(rows, matched == (self._plan.how == "semi"))

    def _left_part(self, rows: Slice, mask: Mask) -> Slice:
        columns = {name: column for name, column in rows.columns.items() if name in self._columns}
        return Slice(columns, rows.length, both(rows.mask, mask))

    def _padded(self, rows: Slice) -> Iterator[Slice]:
        rows = rows.compact()
        missing = (field for field in self._plan.right.schema if field.name in self._columns)
        yield Slice(rows.columns | {field.name: pa.nulls(rows.length, field.type) for field in missing}, rows.length)

    def _held_matched(self) -> Mask:
        """Threads share the marks, which only ever turn true."""
        matched = np.zeros(len(self._table), np.bool_)

        def mark(_: object, rows: Slice) -> None:
            for _, held in self._pairs(rows) if self.needs_pairs else [self.matches.find(rows)]:
                matched[held] = True

        fold(self._passing, list, mark)
        return matched if self.needs_pairs else matched.take(self.matches.index.codes)
