"""Each person's totals by group. They are functions of the multiset of that person's rows, to the last bit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import Codes
from pinqpy.engine.operators.index import rows_by_code
from pinqpy.engine.rows import Rows
from pinqpy.plan.totals import OCTAVES, Contribution, Summand

Floats = NDArray[np.float64]
Fold = Callable[[Callable[[], Any], Callable[[Any, Rows], None]], list[Any]]
"""One pass over the rows, from a start and a step, to the state of each thread."""

_MOST_PARTS = 512
_LARGEST = 2.0**OCTAVES


@dataclass(frozen=True)
class Cells:
    """The totals of some people: a cell for each group that a person has rows in, by person and then by group."""

    groups: NDArray[Any] | None
    totals: dict[int, Floats]
    """By the position of the summand."""
    starts: Codes | None = None
    lengths: Codes | None = None
    """Each person's first cell, and their number of cells. None if each has just one."""
    _last: dict[object, tuple[Floats, Floats, Floats]] = field(default_factory=dict, init=False)

    @classmethod
    def of_rows(cls, contribution: Contribution, rows: Rows) -> Self:
        """With just the totals that are needed."""
        needed = [i for i, factor in enumerate(contribution.factors) if factor or i == contribution.per]
        terms = {i: _terms(contribution.summands[i], rows) for i in needed}
        ones = np.broadcast_to(1.0, len(rows))
        return cls(rows.groups, {i: ones if own is None else own for i, own in terms.items()})

    def by_person(self, values: Floats) -> Floats:
        return values if self.starts is None else np.add.reduceat(values, self.starts)

    def by_cell(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.lengths is None else values.repeat(self.lengths)

    def norms(self, values: Floats, euclidean: bool) -> Floats:
        if euclidean and self.starts is not None:
            return np.sqrt(self.by_person(values * values))
        return self.by_person(values if values.min(initial=0) >= 0 else np.abs(values))

    def sizes(self, contribution: Contribution, values: Floats, euclidean: bool) -> tuple[Floats, Floats, Floats]:
        """Each person's sum of absolute values, their norm and their sum. The next round often asks for the same."""
        if (key := (contribution, euclidean)) not in self._last:
            nets = self.by_person(values)
            sizes = nets if values.min(initial=0) >= 0 else self.norms(values, False)
            self._last.clear()
            self._last[key] = sizes, self.norms(values, True) if euclidean else sizes, nets
        return self._last[key]

    def scale(self, values: Floats, people: Codes, factors: Floats) -> None:
        """Multiply these people's `values` in place."""
        if self.starts is not None and self.lengths is not None:
            lengths = self.lengths[people]
            people = (self.starts[people] - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum())
            factors = factors.repeat(lengths)
        values[people] *= factors

    def weighted(self, counts: Floats, max_rows: int | None, euclidean: bool) -> Self:
        """`counts` has each cell's rows."""
        if max_rows is None:
            return self
        weights = self.by_cell(np.minimum(max_rows / np.ceil(self.norms(counts, euclidean)), 1))
        return replace(self, totals={i: own * weights for i, own in self.totals.items()})


def add_up_one_group(fold: Fold, summands: Sequence[Summand], people: int, max_rows: int | None) -> list[Cells]:
    """With a cell for each person there is nothing to sort. One pass finds each person's grid, and one adds up.

    The first keeps each person's nulls or largest exponent, and their rows, in narrow types that stay in the cache.
    """
    kinds = [np.int16 if summand.power else np.uint32 for summand in (*summands, Summand())]

    def survey(state: list[NDArray[Any]], rows: Rows) -> None:
        np.add.at(state[-1], own := rows.people(), np.uint32(1))
        for line, summand in zip(state, summands, strict=False):
            if (terms := _terms(summand, rows)) is not None and summand.power:
                np.maximum.at(line, own, _exponents(terms))
            elif terms is not None:
                np.add.at(line, own[terms == 0], np.uint32(1))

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
    """Some rows in the order of their people. A summand that is 1 on all of them has None for its terms."""

    codes: NDArray[Any]
    """person · groups + group"""
    terms: list[Floats | None]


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
        runs.append(_sorted(Run(codes, terms), own))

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

    def _cells(self, rows: Run, max_rows: int | None, euclidean: bool) -> Cells:
        firsts = _starts(rows.codes)
        counts, codes = _lengths(firsts, len(rows.codes)).astype(np.float64), rows.codes.take(firsts, mode="clip")
        people = codes // self._groups
        starts = _starts(people)
        lengths = _lengths(starts, len(codes))
        totals = {i: counts if own is None else _sums(own, firsts, starts, lengths) for i, own in enumerate(rows.terms)}
        groups = (codes - people * self._groups).astype(np.min_scalar_type(self._groups))
        cells = Cells(groups, totals, starts, lengths) if len(starts) < len(codes) else Cells(groups, totals)
        return cells.weighted(counts, max_rows, euclidean)


def _terms(summand: Summand, rows: Rows) -> Floats | None:
    """None where all are 1."""
    if summand.power:
        return _values(summand, rows)
    known = None if summand.value is None else rows.known(summand.value)
    return None if known is None else known.astype(np.float64)


def _values(summand: Summand, rows: Rows) -> Floats:
    if summand.value is None:
        return np.ones(len(rows))
    values, known = rows.values(summand.value)
    terms = values.astype(np.float64, copy=False).clip(*np.clip([summand.low, summand.high], -_LARGEST, _LARGEST))
    terms = terms if known is None else np.where(known, terms, 0)
    return terms if summand.power == 1 else terms * terms


def _exponents(values: Floats) -> NDArray[np.int16]:
    """As floats store them: each value is less than 2**(exponent − 1022) in size."""
    return (values.view(np.int64) >> 52).astype(np.int16) & np.int16(2047)


def _shifts(exponents: NDArray[np.int16], rows: NDArray[Any]) -> NDArray[np.int16]:
    """For each person, the finest grid on which their sum must fit in 62 bits. Integers add up alike in any order."""
    return np.asarray(np.minimum(62 + 1022 - exponents - np.frexp(rows)[1], 1000), np.int16)


def _powers(shifts: NDArray[np.int16]) -> Floats:
    """Of two, and quicker than ldexp."""
    return ((shifts + np.int16(1023)).astype(np.int64) << 52).view(np.float64)


def _sums(terms: Floats, firsts: Codes, starts: Codes, lengths: Codes) -> Floats:
    """Of each cell, where cells begin at the rows `firsts` and people at the cells `starts`.

    The running sum may wrap around, and its differences are still right.
    """
    people = firsts.take(starts)
    rows = _lengths(people, len(terms))
    scales = _powers(_shifts(np.maximum.reduceat(_exponents(terms), people), rows))
    running = (terms * scales.repeat(rows)).astype(np.int64).cumsum()
    before = running.take(firsts - 1, mode="clip")
    before[0] = 0
    totals: Floats = _lengths(before, running[-1]) / scales.repeat(lengths)
    return totals


def _sorted(rows: Run, by: NDArray[Any]) -> Run:
    if all(own is None for own in rows.terms):
        return Run(np.sort(rows.codes), rows.terms)
    order = rows_by_code(by)
    return Run(rows.codes.take(order, mode="clip"), _taken(rows.terms, order))


def _taken(terms: list[Floats | None], rows: NDArray[Any]) -> list[Floats | None]:
    return [None if own is None else own.take(rows, mode="clip") for own in terms]


def _joined(pieces: list[tuple[Floats | None, slice]]) -> Floats | None:
    if all(terms is None for terms, _ in pieces):
        return None
    return np.concatenate([np.ones(span.stop - span.start) if terms is None else terms[span] for terms, span in pieces])


def _starts(codes: NDArray[Any]) -> Codes:
    """Where each stretch of equal codes begins."""
    return np.concatenate([[True], codes[1:] != codes[:-1]]).nonzero()[0]


def _lengths(starts: Codes, end: int) -> Codes:
    lengths = np.empty_like(starts)
    np.subtract(starts[1:], starts[:-1], out=lengths[:-1])
    np.subtract(end, starts[-1:], out=lengths[-1:])
    return lengths
