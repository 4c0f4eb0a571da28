"""Answers the curator's requests for totals, in the rounds of one query."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.buffers import Codes, lengths_of
from pinqpy.engine.clipping import add_clipped
from pinqpy.engine.contributions import Adder, Cells, add_up_one_group, coalesced
from pinqpy.engine.groups import GroupCoder, PooledCoder
from pinqpy.engine.lengths import Lengths
from pinqpy.engine.operators.keys import HeldKeys, key_counts
from pinqpy.engine.operators.memory import remembered
from pinqpy.engine.operators.pairs import Grouped, Pairs
from pinqpy.engine.people import People
from pinqpy.engine.rows import Rows
from pinqpy.engine.shares import by_person, fold_parts
from pinqpy.engine.slices import PERSON, Slice, Stream
from pinqpy.engine.sources import Source
from pinqpy.engine.streamed.source import FileSource
from pinqpy.engine.streams import Streams
from pinqpy.engine.sums import Sums, Totals, added
from pinqpy.engine.totals import Keeper, Tallier, expressions, keeper
from pinqpy.engine.weights import Sizes, Weights
from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Expr
from pinqpy.plan.tables import Filter, Kind, Plan, Scan, walk
from pinqpy.plan.totals import (
    Activity,
    Clipping,
    Coverage,
    Groups,
    KeyCounts,
    Summand,
    Tally,
    WeightedCount,
)

T = TypeVar("T")

HELD_ROWS = 2**26
"""Files with more rows are added up by person in several passes, each for a range of people."""


class Execution(Streams):
    """Later rounds also reuse the codes of groups, and people's numbers of rows."""

    def __init__(self, sources: Mapping[str, Source], people: People, salt: int) -> None:
        super().__init__(sources, people, salt)
        self._clippings: Counter[Plan] = Counter()
        self._held: dict[tuple[Plan, frozenset[str]], Stream] = {}
        self._coders: dict[Groups, GroupCoder] = {}
        self._sizes: dict[tuple[Plan, Groups, bool], Sizes] = {}
        self._totals: dict[object, list[Cells]] = {}
        self._keepers: dict[object, Keeper | None] = {}
        self._pairs: dict[object, list[Pairs]] = {}
        self._grouped: dict[tuple[Plan, Groups], list[Grouped]] = {}

    def close(self) -> None:
        super().close()
        self._held.clear()
        for memory in self._coders, self._sizes, self._totals, self._keepers, self._pairs, self._grouped:
            memory.clear()

    def totals(self, tally: Tally) -> list[Totals]:
        if (tally.max_rows is None) == (tally.source.kind is Kind.PEOPLE):
            raise ValueError("A tally has max_rows exactly when its source is a table of people.")
        if tally.max_rows is not None and (counted := self._from_pairs(tally, tally.max_rows)) is not None:
            return [counted]
        weights = None if tally.max_rows is None else Weights(self._sizes_of(tally), tally.max_rows)
        values, [first, *others] = expressions(tally.measures), tally.measures
        kept = self._keepers.setdefault(keeper.dispatch(type(first)), keeper(first))
        if kept and not others and not self.is_large(tally.source):
            return [kept.totals(first, tally, partial(self._fold, tally.source, tally.groups, values), weights)]
        tallier = Tallier(tally)
        stream, rows_of = self._read(tally.source, tally.groups, values, weights, tallier.is_light)
        return tallier.finish(slices.fold(stream, tallier.start, lambda state, rows: tallier.add(state, rows_of(rows))))

    def activity(self, request: Activity) -> Codes:
        return self._sizes_of(request).people_above(request.sizes)

    def clipped(self, request: Clipping) -> Totals:
        add, start = partial(add_clipped, request), partial(Sums, request.size)
        summands = request.contribution.summands
        if request.source.kind is Kind.PEOPLE:
            states = [sums for cells in self._totals_of_people(request) for sums in fold_parts(cells, start, add)]
        else:
            self._clippings[request.source] += 1
            states = self._fold(
                request.source,
                request.groups,
                expressions(summands),
                start,
                lambda sums, rows: add(sums, Cells.of_rows(request.contribution, rows)),
            )
        return added([sums.totals() for sums in states])

    def key_counts(self, request: KeyCounts) -> HeldKeys:
        return key_counts(request, self, self._pairs)

    def collect(self, plan: Plan) -> pa.Table:
        if plan.kind is not Kind.PUBLIC:
            raise QueryError("Only the rows of a public table can be collected. Ask for a noisy aggregate.")
        return self.table(plan)

    def _sizes_of(self, request: Tally | Activity) -> Sizes:
        """Each person's rows in all the groups."""
        plan, groups, euclidean = key = request.source, request.groups, request.euclidean
        if key not in self._sizes:
            if euclidean:
                lengths = Lengths(self.people.count, len(groups))
                counts = lengths.finish(self._fold(plan, groups, (), list, lengths.add))
            elif shares := self._pairs_in(plan, groups):
                counts = _no_rows(self.people.count)
                slices.in_parallel(lambda own: counts.put(own.pairs.people, own.rows_of_people), shares)
            else:
                start = partial(_no_rows, self.people.count)
                counts, *others = self._fold(plan, groups, (), start, _count_rows)
                for other in others:
                    counts += other
            self._sizes[key] = Sizes(counts)
        return self._sizes[key]

    def _totals_of_people(self, request: Clipping) -> Iterator[list[Cells]]:
        """For one range of people after another. They are kept for later rounds, unless they are too many."""
        plan, groups, summands = request.source, request.groups, request.contribution.summands
        weighting = request.max_rows, request.euclidean and request.max_rows is not None
        loose = request.weighs_rows and not any(summand.power for summand in summands)
        key: object = plan, groups, summands, weighting, loose
        fold = partial(self._fold, plan, groups, tuple(expressions(summands)))
        shares = self._pairs_in(plan, groups) if loose and summands == (Summand(),) else []
        if shares and key not in self._totals:
            self._totals[key] = coalesced(list(filter(None, slices.in_parallel(_counted, shares))))
        adder = Adder(summands, len(groups), self.people.count)
        if key not in self._totals and not self.is_large(plan):
            stream, rows_of = self._read(plan, groups, expressions(summands))
            if (found := by_person(stream, lambda rows: adder.add_up(*weighting, loose, rows_of(rows)))) is not None:
                self._totals[key] = coalesced(list(filter(None, found)))
        if key not in self._totals and len(groups) == 1:
            self._totals[key] = add_up_one_group(fold, summands, self.people.count, request.max_rows)
        if key in self._totals:
            yield self._totals[key]
            return
        sources = (self.sources[step.name] for step in walk(plan) if isinstance(step, Scan))
        passes = sum(source.rows for source in sources if isinstance(source, FileSource)) // HELD_ROWS + 1
        count, size, kept = self.people.count, 0, list[Cells]()
        for number in range(passes):
            people = range(count * number // passes, count * (number + 1) // passes)
            cells = adder.finish(people, fold(list, partial(adder.add, people)), *weighting)
            yield cells
            size += sum(len(part.totals[0]) for part in cells)
            kept = kept + cells if size <= HELD_ROWS else []
        if size <= HELD_ROWS:
            self._totals[key] = kept

    def _pairs_in(self, plan: Plan, groups: Groups) -> list[Grouped]:
        """If the search for keys left them: the pairs of person and key, with their `groups`."""
        if (plan, groups) not in self._grouped:
            if groups.others or not len(groups) or not (shares := self._pairs.get((plan, groups.by))):
                return []
            coder = self._coder(groups)
            self._grouped[plan, groups] = slices.in_parallel(lambda pairs: pairs.in_groups(coder), shares)
        return self._grouped[plan, groups]

    def _from_pairs(self, tally: Tally, max_rows: int) -> Totals | None:
        """A count, if the pairs can give it. Each adds the weight of all its rows at once, or else each person does."""
        match tally.measures:
            case [WeightedCount(None, steps) | Coverage(steps) as measure] if steps * max_rows < 2**62:
                most, covers = steps * max_rows, isinstance(measure, Coverage)
            case _:
                return None
        groups = replace(tally.groups, rest=False) if covers else tally.groups
        if tally.euclidean or not (shares := self._pairs_in(tally.source, groups)):
            return None

        def weights_of(rows: Codes) -> Codes:
            return (sizes := Sizes(rows.copy())).weights(steps, max_rows).take(sizes.classes)

        def count(sums: Sums, share: Grouped) -> None:
            terms = share.pairs.owners.by_row(weights_of(share.rows_of_people))
            sums.add(share.groups.astype(np.int64), terms * share.rows, most)

        def cover(sums: Sums, share: Grouped) -> None:
            weights = weights_of(everywhere := share.pairs.rows_of_people)
            for cell, rows in enumerate([share.rows_of_people, everywhere - share.rows_of_people]):
                sums.add(np.full(len(rows), cell), weights * rows, most)

        states = fold_parts(shares, partial(Sums, 2 if covers else len(groups)), cover if covers else count)
        return added([sums.totals() for sums in states])

    def _coder(self, groups: Groups) -> GroupCoder:
        if groups not in self._coders:
            self._coders[groups] = (PooledCoder if groups.pooled else GroupCoder)(groups)
        return self._coders[groups]

    def _fold(
        self,
        plan: Plan,
        groups: Groups,
        values: Iterable[Expr],
        start: Callable[[], T],
        add: Callable[[T, Rows], None],
        weights: Weights | None = None,
    ) -> list[T]:
        """One pass over the rows of `plan` that are in `groups`, for a job that reads `values`."""
        stream, rows_of = self._read(plan, groups, values, weights)
        return slices.fold(stream, start, lambda state, rows: add(state, rows_of(rows)))

    def _read(
        self, plan: Plan, groups: Groups, values: Iterable[Expr], weights: Weights | None = None, light: bool = False
    ) -> tuple[Stream, Callable[[Slice], Rows]]:
        bound = {value: bind(value, plan.schema) for value in {*groups.by, *values}}
        keys = {name for key in groups.by for name in bound[key].columns}
        columns = {name for value in bound.values() for name in value.columns}
        coder = self._coder(groups)
        asked = plan, frozenset(columns | {PERSON} if plan.kind is Kind.PEOPLE else columns)
        light = light and all(pa.types.is_primitive(value.type) for value in bound.values())
        stream = self._held.get(asked) or (light and self.long_slices(*asked)) or self.stream(*asked, keys, narrow=True)
        # A sum or an average is clipped once or twice. Whatever goes on has rounds enough to repay a copy of the rows.
        if isinstance(plan, Filter) and self._clippings[plan] > 2 and asked not in self._held and not self.is_served:
            self._held.clear()
            stream = self._held[asked] = remembered(stream)
        return stream, lambda rows: Rows(rows, bound, groups.by, coder, weights)


def _counted(share: Grouped) -> Cells | None:
    """A person with no rows in the groups is left out. Their cells, which hold 0, go to a neighbour."""
    if not len(present := np.flatnonzero(share.rows_of_people > 0)):
        return None
    starts = share.pairs.owners.starts.take(present)
    starts[0] = 0
    cells = Cells(share.groups, {0: share.rows}, starts, lengths_of(starts, len(share.rows)))
    cells.of_people[id(share.rows)] = share.rows_of_people.take(present).astype(np.float64)
    return cells


def _no_rows(people: int) -> Codes:
    return np.zeros(people, np.int64)


def _count_rows(counts: Codes, rows: Rows) -> None:
    np.add.at(counts, rows.people(), 1)
