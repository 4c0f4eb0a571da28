"""Integer sums that are exact at any size, and so the same in any order."""

from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

from pinqpy.engine.buffers import Codes
from pinqpy.integers import Ints, add, multiply

Totals = Ints

_LIMB = 32
_BACKLOG = 2**19
_COPIES = 4
_REPEATS = 64
_ROOM = 2**63 - 1


class Sums:
    """One thread's totals for `size` cells."""

    def __init__(self, size: int) -> None:
        self._low, self._high = _Limb(size), _Limb(size)

    def add(self, cells: Codes | None, terms: Codes | int, largest: int) -> None:
        """Add each term, at most `largest` in magnitude, to its cell. With no cells, all go to the first."""
        # One limb serves while it has room for a hundred million such terms.
        if largest * max(_count(cells, terms), 2**27) > _ROOM:
            self._high.add(cells, terms >> _LIMB, (largest >> _LIMB) + 1)
            terms, largest = terms & (2**_LIMB - 1), 2**_LIMB
        self._low.add(cells, terms, largest)

    def totals(self) -> Totals:
        low = self._low.totals()
        return added([low, multiply(self._high.totals(), 2**_LIMB)]) if self._high.used else low


class Repeated(Sums):
    """Adds each term to `sums` so many `times`."""

    LARGEST = 2**40
    """A term of up to this size can be multiplied by the rows of a slice."""

    def __init__(self, sums: Sums, times: Codes) -> None:
        self._sums, self._times = sums, times

    def add(self, cells: Codes | None, terms: Codes | int, largest: int) -> None:
        self._sums.add(cells, terms * self._times, largest * int(self._times.max()))


class _Limb:
    """int64 cells, emptied into unbounded ones before they could overflow."""

    def __init__(self, size: int) -> None:
        self.used = False
        self._cells = np.zeros(size, np.int64)
        self._room = _ROOM
        self._emptied: list[Totals] = []

    def add(self, cells: Codes | None, terms: Codes | int, largest: int) -> None:
        most = largest * _count(cells, terms)
        if most > self._room:
            self._emptied = [self.totals()]
            self._cells, self._room = np.zeros_like(self._cells), _ROOM
        self._room -= most
        self.used = True
        if cells is None:
            self._cells[0] += terms if isinstance(terms, int) else terms.sum()
        elif max(len(self._cells), _REPEATS) * _REPEATS < len(cells) and _has_runs(cells[:257]):
            # An addition waits for the last one to its cell. So where a few cells get most rows, each has copies.
            copies = np.zeros((_COPIES, len(self._cells)), np.int64)
            np.add.at(
                copies.ravel(), cells + _turns(len(self._cells), (len(cells) - 1).bit_length())[: len(cells)], terms
            )
            self._cells += copies.sum(0)
        else:
            np.add.at(self._cells, cells, terms)

    def totals(self) -> Totals:
        return added([self._cells, *self._emptied])


def _has_runs(cells: Codes) -> bool:
    return bool(4 * np.count_nonzero(cells[1:] == cells[:-1]) > len(cells))


@lru_cache(4)
def _turns(size: int, bits: int) -> Codes:
    """Where each row's copy of the cells starts."""
    return np.tile(np.arange(_COPIES) * size, 2**bits // _COPIES + 1)


def _count(cells: Codes | None, terms: Codes | int) -> int:
    return int(np.size(terms) if cells is None else len(cells))


def added(parts: Sequence[Totals]) -> Totals:
    return reduce(add, parts)


class SparseSums(Sums):
    """Totals for the cells that occur. Rows wait in a backlog, which is never much longer than the result."""

    def __init__(self, size: int) -> None:
        self._tables, self._waiting = [np.zeros((2, size), np.int64)], 0

    def add(self, cells: Codes | None, terms: Codes | int, largest: int) -> None:
        self._tables.append(np.array(np.broadcast_arrays(np.asarray(cells), terms)))
        self._waiting += self._tables[-1].shape[1]
        if self._waiting > _BACKLOG + self._tables[0].shape[1]:
            self._tables, self._waiting = [merged(self._tables)], 0

    def totals(self) -> Totals:
        return np.hstack(self._tables)


def merged(tables: Sequence[Totals]) -> Totals:
    """The sum of sparse totals, each a row of cells and a row of weights. A row must weigh too little to overflow."""
    keys, weight = np.hstack(tables)
    if weight.min(initial=1) == weight.max(initial=1):  # sorting is several times faster with nothing to carry along
        keys.sort()
    else:
        order = keys.argsort()
        keys, weight = keys[order], weight[order]
    firsts = np.diff(keys, prepend=-1).nonzero()[0]
    return np.array([keys[firsts], np.add.reduceat(weight, firsts)])
