"""Each person's totals by group. They are functions of the multiset of that person's rows, to the last bit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import (
    DENSE,
    Codes,
    counted,
    lengths_of,
    narrowed,
    rows_of_runs,
    spread,
    starts_of,
    sums_from,
)
from pinqpy.engine.owners import Owners, ascend, order_of, sort
from pinqpy.engine.rows import Rows
from pinqpy.engine.shares import in_fewer
from pinqpy.expressions.types.arrays import chosen, taken
from pinqpy.plan.totals import OCTAVES, Contribution, Summand

Floats = NDArray[np.float64]
Fold = Callable[[Callable[[], Any], Callable[[Any, Rows], None]], list[Any]]
"""One pass over the rows, from a start and a step, to the state of each thread."""

Terms = NDArray[Any] | None
"""A summand on some rows: floats, or for a count booleans, or None where all are 1."""

_MOST_PARTS = 512
_LARGEST = 2.0**OCTAVES


@dataclass(frozen=True)
class Cells:
    """The totals of some people: a cell for each group that a person has rows in, by person and then by group.

    For a request that `weighs_rows`, a person may have several cells in a group, in any order.
    """

    groups: NDArray[Any] | None
    """None if all are the first."""
    totals: dict[int, NDArray[Any]]
    """By the position of the summand: floats, or for counts perhaps unsigned integers of any width."""
    starts: Codes | None = None
    lengths: Codes | None = None
    """Each person's first cell, and their number of cells. None if each has just one."""
    of_people: dict[int, Floats] = field(default_factory=dict, init=False)
    """Each person's sum of one of `totals`, by its id."""
    _last: dict[object, tuple[Floats, Floats, Floats]] = field(default_factory=dict, init=False)

    @classmethod
    def of_rows(cls, contribution: Contribution, rows: Rows) -> Self:
        """With just the totals that are needed."""
        needed = [i for i, factor in enumerate(contribution.factors) if factor or i == contribution.per]
        terms = {i: _terms(contribution.summands[i], rows) for i in needed}
        ones = np.broadcast_to(1.0, len(rows))
        return cls(rows.groups, {i: ones if own is None else own.astype(float, copy=False) for i, own in terms.items()})

    def by_person(self, values: NDArray[Any]) -> Floats:
        """That of one of `totals` is worked out once."""
        if self.starts is None:
            return values.astype(np.float64, copy=False)
        if (found := self.of_people.get(id(values))) is None:
            counts = values.dtype.kind == "u"
            found = (
                sums_from(values, self.starts).astype(np.float64) if counts else np.add.reduceat(values, self.starts)
            )
            if any(values is own for own in self.totals.values()):
                self.of_people[id(values)] = found
        return found

    def whole_sums(self, terms: Codes) -> Codes:
        """Each person's."""
        return terms if self.starts is None else sums_from(terms, self.starts)

    def by_cell(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.lengths is None else spread(values, self.lengths)

    def norms(self, values: Floats, euclidean: bool) -> Floats:
        if euclidean and self.starts is not None:
            return np.sqrt(self.by_person(np.square(values, dtype=np.float64)))
        return self.by_person(values if values.min(initial=0) >= 0 else np.abs(values))

    def sizes(self, contribution: Contribution, values: Floats, euclidean: bool) -> tuple[Floats, Floats, Floats]:
        """Each person's sum of absolute values, their norm and their sum. The next round often asks for the same."""
        if (key := (contribution, euclidean)) not in self._last:
            nets = self.by_person(values)
            sizes = nets if values.min(initial=0) >= 0 else self.norms(values, False)
            self._last.clear()
            self._last[key] = sizes, self.norms(values, True) if euclidean else sizes, nets
        return self._last[key]

    def of(self, people: Codes) -> tuple["Cells", Codes]:
        """Some people's cells, with no totals, and their positions."""
        if self.starts is None or self.lengths is None:
            return Cells(None, {}), people
        lengths = self.lengths[people]
        return Cells(None, {}, lengths.cumsum() - lengths, lengths), rows_of_runs(self.starts[people], lengths)

    def weighted(self, counts: NDArray[Any], max_rows: int | None, euclidean: bool) -> Self:
        """`counts` has each cell's rows."""
        if max_rows is None:
            return self
        weights = self.by_cell(np.minimum(max_rows / np.ceil(self.norms(counts, euclidean)), 1))
        return replace(self, totals={i: own * weights for i, own in self.totals.items()})


def coalesced(parts: list[Cells]) -> list[Cells]:
    """The same people in fewer parts."""
    return in_fewer(parts, [len(part.totals[0]) for part in parts], _concatenated)


def _concatenated(parts: list[Cells]) -> Cells:
    """Each part's own rows chose its form, so any mixture must join: an error would tell of them."""

    def joined(arrays: list[NDArray[Any] | None], default: np.generic) -> NDArray[Any] | None:
        if all(own is None for own in arrays):
            return None
        sized = zip(arrays, (len(part.totals[0]) for part in parts), strict=True)
        return np.concatenate([np.full(size, default) if own is None else own for own, size in sized])

    groups = joined([part.groups for part in parts], np.uint8(0))
    lengths = joined([part.lengths for part in parts], np.int64(1))
    totals = {i: np.concatenate([part.totals[i] for part in parts]) for i in parts[0].totals}
    return Cells(groups, totals, None if lengths is None else lengths.cumsum() - lengths, lengths)


def add_up_one_group(fold: Fold, summands: Sequence[Summand], people: int, max_rows: int | None) -> list[Cells]:
    """With a cell for each person there is nothing to sort. One pass finds each person's grid, and one adds up.

    The first keeps each person's nulls or largest exponent, and their rows. A join can take those past 32 bits.
    """
    kinds = [np.int16 if summand.power else np.int64 for summand in (*summands, Summand())]

    def survey(state: list[NDArray[Any]], rows: Rows) -> None:
        np.add.at(state[-1], own := rows.people(), 1)
        for line, summand in zip(state, summands, strict=False):
            if (terms := _terms(summand, rows)) is not None and summand.power:
                np.maximum.at(line, own, _exponents(terms))
            elif terms is not None:
                np.add.at(line, own[~terms], 1)

    def add(state: Codes, rows: Rows) -> None:
        own = rows.people()
        for line, (i, shift) in zip(state, shifts.items(), strict=True):
            terms = _values(summands[i], rows) * _powers(shift.take(own, mode="clip"))
            np.add.at(line, own, terms.astype(np.int64))

    lines = list(zip(*fold(lambda: [np.zeros(people, kind) for kind in kinds], survey), strict=True))
    counts = reduce(np.add, lines[-1]).astype(np.float64)
    shifts = {i: _shifts(reduce(np.maximum, lines[i]), counts) for i, own in enumerate(summands) if own.power}
    totals = {i: counts - reduce(np.add, lines[i]) for i in range(len(summands)) if i not in shifts}
    if shifts:
        sums = reduce(np.add, fold(partial(np.zeros, (len(shifts), people), np.int64), add))
        totals |= {i: line / _powers(shift) for line, (i, shift) in zip(sums, shifts.items(), strict=True)}
    present = counts.nonzero()[0]
    parts = np.split(present, range(slices.SLICE_ROWS, len(present), slices.SLICE_ROWS))
    return [
        Cells(None, {i: own[at] for i, own in totals.items()}).weighted(counts[at], max_rows, False) for at in parts
    ]


@dataclass(frozen=True)
class Run:
    """Some rows in the order of their people."""

    codes: NDArray[Any]
    """person · groups + group"""
    terms: list[Terms]


class Adder:
    """Sorts each slice by person, and then merges the slices, for a range of people at a time."""

    def __init__(self, summands: Sequence[Summand], groups: int, people: int) -> None:
        self._summands, self._groups, self._people = summands, groups, people
        self._type = np.min_scalar_type((people + 1) * groups) if people * groups < 2**31 else np.int64

    def add(self, people: range, runs: list[Run], rows: Rows) -> None:
        """Keep the rows of these people."""
        own, terms = rows.people(), [_terms(summand, rows) for summand in self._summands]
        codes = (own if rows.groups is None else own * self._groups + rows.groups).astype(self._type)
        if len(people) < self._people:
            mine = ((people.start <= own) & (own < people.stop)).nonzero()[0]
            own, codes, terms = own[mine], codes[mine], _taken(terms, mine)
        run = Run(codes, terms) if ascend(own) else _sorted(Run(codes, terms), own)
        runs.append(replace(run, codes=run.codes.astype(self._type, copy=False)))

    def add_up(self, max_rows: int | None, euclidean: bool, loose: bool, rows: Rows) -> Cells | None:
        """For rows that are all that their people have. `loose` allows each row a cell, if the summands are counts."""
        if all(summand == Summand() for summand in self._summands) and (counts := _passing(rows)) is not None:
            cells = Cells(None, dict.fromkeys(range(len(self._summands)), counts))
            return cells.weighted(counts, max_rows, euclidean) if len(counts) else None
        if not len(people := rows.stored_people()):
            return None
        if loose and rows.groups is not None and ascend(people):
            starts, ones = starts_of(people).copy(), np.ones(len(people), np.uint8)
            known = (_terms(summand, rows) for summand in self._summands)
            totals = {i: ones if own is None else own.view(np.uint8) for i, own in enumerate(known)}
            return Cells(narrowed(rows.groups), totals, starts, lengths_of(starts, len(people)))
        span = (int(people.max()) - int(first := people.min()) + 1) * self._groups
        codes, size = (people - first).astype(np.int32 if span < 2**31 else np.int64), None
        if rows.groups is not None and self._groups > 1:
            size = span if span <= DENSE * len(codes) and ascend(people) else None
            codes *= self._groups
            codes += rows.groups.astype(codes.dtype, copy=False)
        run = Run(codes, [_terms(summand, rows) for summand in self._summands])
        return self._cells(run if size else _sorted(run, people), max_rows, euclidean, size)

    def finish(self, people: range, states: list[list[Run]], max_rows: int | None, euclidean: bool) -> list[Cells]:
        runs = list(chain.from_iterable(states))
        parts = min(sum(len(run.codes) for run in runs) // slices.SLICE_ROWS + 1, _MOST_PARTS)
        firsts = [(people.start + len(people) * part // parts) * self._groups for part in range(parts + 1)]
        cuts = [list(pairwise(run.codes.searchsorted(np.array(firsts, self._type)).tolist())) for run in runs]

        def add_up(part: int) -> Cells | None:
            pieces = [(run, slice(*own[part])) for run, own in zip(runs, cuts, strict=True)]
            codes = np.concatenate([run.codes[span] for run, span in pieces]) - firsts[part]
            terms = [_joined([(run.terms[i], span) for run, span in pieces]) for i in range(len(self._summands))]
            return self._cells(_sorted(Run(codes, terms), codes), max_rows, euclidean) if len(codes) else None

        return list(filter(None, slices.in_parallel(add_up, range(parts))))

    def _cells(self, rows: Run, max_rows: int | None, euclidean: bool, size: int | None = None) -> Cells:
        """The codes ascend, unless they index a table of `size` cells. Then only their people must."""
        owners = Owners.of(rows.codes // self._groups if self._groups > 1 else rows.codes)
        cells, of_cells, counts = Cells(None, {}), None, owners.sizes
        sums: Callable[[NDArray[Any]], Codes] = partial(sums_from, starts=owners.starts)
        if self._groups > 1:
            if size:
                codes, counts = counted(rows.codes, size)
                sums = partial(_scattered_sums, rows.codes, size, codes)
            else:
                firsts = starts_of(rows.codes)
                codes, counts = taken(rows.codes, firsts), lengths_of(firsts, len(rows.codes))
                sums = partial(sums_from, starts=firsts)
            of_cells = Owners.of(codes // self._groups)
            cells = Cells((codes - of_cells.places * self._groups).astype(np.min_scalar_type(self._groups)), {})
            if len(of_cells.people) < len(codes):
                cells = replace(cells, starts=of_cells.starts, lengths=of_cells.sizes)
        counts = narrowed(counts)
        for i, terms in enumerate(rows.terms):
            if terms is None or terms.dtype == np.bool_:
                cells.totals[i] = counts if terms is None else narrowed(sums(terms))
            else:
                largest = np.maximum.reduceat(np.abs(terms).view(np.int64), owners.starts)  # bits compare quicker
                scales = _powers(_shifts(_exponents(largest), owners.sizes))
                scaled = owners.by_row(scales) * terms
                cells.totals[i] = sums(scaled.astype(np.int64)) / (of_cells.by_row(scales) if of_cells else scales)
        if any(own is counts for own in cells.totals.values()):
            cells.of_people[id(counts)] = owners.sizes.astype(np.float64)
        return cells.weighted(counts, max_rows, euclidean)


def _passing(rows: Rows) -> NDArray[Any] | None:
    """The number of rows of each person who has any, if a filter's marks can be counted where they lie."""
    if (found := rows.unfiltered()) is None or not ascend(people := found[0]):
        return None
    counts = narrowed(sums_from(found[1], starts_of(people)))
    return counts.compress(counts > 0)


def _terms(summand: Summand, rows: Rows) -> Terms:
    if summand.power:
        return _values(summand, rows)
    return None if summand.value is None else rows.known(summand.value)


def _values(summand: Summand, rows: Rows) -> Floats:
    if summand.value is None:
        return np.ones(len(rows))
    values, known = rows.values(summand.value)
    low, high = (min(max(end, -_LARGEST), _LARGEST) for end in (summand.low, summand.high))
    terms: Floats = values.astype(np.float64, copy=False).clip(low, high)
    terms = terms if known is None else chosen(known, terms)
    return terms if summand.power == 1 else terms * terms


def _exponents(values: NDArray[Any]) -> NDArray[np.int16]:
    """As floats store them: each value is less than 2**(exponent − 1022) in size."""
    return (values.view(np.int64) >> 52).astype(np.int16) & np.int16(2047)


def _shifts(exponents: NDArray[np.int16], rows: NDArray[Any]) -> NDArray[np.int16]:
    """For each person, the finest grid on which their sum must fit in 62 bits. Integers add up alike in any order."""
    return np.asarray(np.minimum(62 + 1022 - exponents - np.frexp(rows)[1], 1000), np.int16)


def _powers(shifts: NDArray[np.int16]) -> Floats:
    """Of two, and quicker than ldexp."""
    return ((shifts + np.int16(1023)).astype(np.int64) << 52).view(np.float64)


def _scattered_sums(codes: Codes, size: int, used: Codes, terms: Codes) -> Codes:
    cells = np.zeros(size, np.int64)
    np.add.at(cells, codes, terms.astype(np.int64, copy=False))
    return taken(cells, used)


def _sorted(rows: Run, people: NDArray[Any]) -> Run:
    """It may write to the codes."""
    if ascend(rows.codes):
        return rows
    codes = rows.codes.astype(np.int32 if rows.codes.max() < 2**31 else np.int64, copy=False)
    if all(own is None for own in rows.terms):
        sort(codes, people)
        return Run(codes, rows.terms)
    return Run(taken(codes, order := order_of(codes, people)), _taken(rows.terms, order))


def _taken(terms: list[Terms], rows: NDArray[Any]) -> list[Terms]:
    return [None if own is None else taken(own, rows) for own in terms]


def _joined(pieces: list[tuple[Terms, slice]]) -> Terms:
    if all(terms is None for terms, _ in pieces):
        return None
    return np.concatenate([np.ones(at.stop - at.start, bool) if terms is None else terms[at] for terms, at in pieces])
