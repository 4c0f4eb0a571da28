"""Each person's totals by group. They are functions of the multiset of that person's rows, to the last bit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine import slices
from pinqpy.engine.buffers import Codes
from pinqpy.engine.operators.index import rows_by_code
from pinqpy.engine.rows import Rows
from pinqpy.plan.totals import OCTAVES, Summand

Floats = NDArray[np.float64]

_MOST_PARTS = 512
_LARGEST = 2.0**OCTAVES


@dataclass(frozen=True)
class Cells:
    """The totals of some people: a cell for each group that a person has rows in, by person and then by group."""

    groups: NDArray[Any] | None
    totals: list[Floats]
    """For each summand."""
    starts: Codes | None = None
    lengths: Codes | None = None
    """Each person's first cell, and their number of cells. None if each has just one."""

    @classmethod
    def of_rows(cls, summands: Sequence[Summand], rows: Rows) -> Self:
        terms = (_terms(summand, rows) for summand in summands)
        return cls(rows.groups, [np.ones(len(rows)) if own is None else own for own in terms])

    def by_person(self, values: Floats) -> Floats:
        return values if self.starts is None else np.add.reduceat(values, self.starts)

    def by_cell(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.lengths is None else values.repeat(self.lengths)

    def norms(self, values: Floats, euclidean: bool) -> Floats:
        if euclidean and self.starts is not None:
            return np.sqrt(self.by_person(values * values))
        return self.by_person(np.abs(values))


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
        totals = [counts if own is None else _sums(own, firsts, starts, lengths) for own in rows.terms]
        groups = (codes - people * self._groups).astype(np.min_scalar_type(self._groups))
        cells = Cells(groups, totals, starts, lengths) if len(starts) < len(codes) else Cells(groups, totals)
        if max_rows is None:
            return cells
        weights = cells.by_cell(np.minimum(max_rows / np.ceil(cells.norms(counts, euclidean)), 1))
        return replace(cells, totals=[own * weights for own in totals])


def _terms(summand: Summand, rows: Rows) -> Floats | None:
    if summand.value is None:
        return None
    if not summand.power:
        known = rows.known(summand.value)
        return None if known is None else known.astype(np.float64)
    values, known = rows.values(summand.value)
    terms = values.astype(np.float64, copy=False).clip(*np.clip([summand.low, summand.high], -_LARGEST, _LARGEST))
    terms = terms if known is None else np.where(known, terms, 0)
    return terms if summand.power == 1 else terms * terms


def _sums(terms: Floats, firsts: Codes, starts: Codes, lengths: Codes) -> Floats:
    """Of each cell, where cells begin at the rows `firsts` and people at the cells `starts`.

    A person's terms are cut to the finest grid on which their sum must fit in 62 bits, and integers add up alike in
    any order. The running sum may wrap around, and its differences are still right.
    """
    people = firsts.take(starts)
    rows = _lengths(people, len(terms))
    shifts = 62 - np.frexp(np.maximum.reduceat(np.abs(terms), people))[1] - np.frexp(rows)[1]
    scales = np.ldexp(1.0, np.minimum(shifts, 1000))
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
