"""The Euclidean length of each person's numbers of rows by group."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from pinqpy.engine.buffers import Codes
from pinqpy.engine.rows import Rows

_PART = 2**16


class Lengths:
    """Keeps a code for each row's person and group, in the narrowest type, and counts equal ones by sorting."""

    def __init__(self, people: int, groups: int) -> None:
        self._people, self._groups = people, groups
        self._type = np.min_scalar_type(max(people, 1) * groups)

    def add(self, state: list[Codes], rows: Rows) -> None:
        codes = rows.people().astype(np.int64) * self._groups + (0 if rows.groups is None else rows.groups)
        state.append(codes.astype(self._type))

    def finish(self, states: list[list[Codes]]) -> Codes:
        """Rounded up."""
        codes = np.concatenate([np.zeros(0, self._type), *chain.from_iterable(states)])
        codes.sort()
        parts = np.split(codes, codes.searchsorted(codes[::_PART]))  # never between equal codes
        return rounded_up(self._people, (self._cells(part) for part in parts if len(part)))

    def _cells(self, codes: Codes) -> tuple[Codes, Codes]:
        lasts = np.append((codes[1:] != codes[:-1]).nonzero()[0], len(codes) - 1)
        return codes[lasts] // self._groups, np.diff(lasts, prepend=-1)


def rounded_up(people: int, cells: Iterable[tuple[Codes, Codes]]) -> Codes:
    """Each person's length, from the person and the number of rows of each cell, in order.

    A join can give one person so many rows that their square passes int64, so squares are floats. Below 2**52 their
    sum and the ceiling of its root are exact. Beyond, the root of up to 2**26 of them errs by less than it is raised.
    """
    squares = np.zeros(people)
    for owners, rows in cells:
        np.add.at(squares, owners, np.square(rows, dtype=np.float64))
    squares[squares >= 2**52] *= 1 + 2**-25
    return np.ceil(np.sqrt(squares)).astype(np.int64)
