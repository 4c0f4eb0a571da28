"""Integer sums that are exact at any size, and so the same in any order."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine.buffers import Codes
from pinqpy.integers import Ints, add, multiply, summable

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

    def add_totals(self, totals: Codes, largest: int) -> None:
        """Add one to each cell, as far as both go. They are at most `largest` in magnitude."""
        table = self._low.with_room(largest)
        table[: len(totals)] += totals[: len(table)]

    def totals(self) -> Totals:
        low = self._low.totals()
        return added([low, multiply(self._high.totals(), 2**_LIMB)]) if self._high.used else low


class _Limb:
    """int64 cells, emptied into unbounded ones before they could overflow."""

    def __init__(self, size: int) -> None:
        self.used = False
        self._cells = np.zeros(size, np.int64)
        self._room = _ROOM
        self._emptied: list[Totals] = []

    def add(self, cells: Codes | None, terms: Codes | int, largest: int) -> None:
        table = self.with_room(largest * _count(cells, terms))
        if cells is None:
            table[0] += terms if isinstance(terms, int) else terms.sum()
        elif isinstance(terms, int) and 16 * len(table) <= len(cells):
            table += histogram(cells, len(table)) * terms
        elif _is_skewed(cells, len(table)):
            table += _scattered(cells, len(table), terms, _COPIES).sum(axis=0)
        else:
            np.add.at(table, cells.astype(np.int64, copy=False), terms)

    def with_room(self, most: int) -> Codes:
        """The cells, to each of which so much may be added."""
        if most > self._room:
            self._emptied = [self.totals()]
            self._cells, self._room = np.zeros_like(self._cells), _ROOM
        self._room -= most
        self.used = True
        return self._cells

    def totals(self) -> Totals:
        return added([self._cells, *self._emptied])


def histogram(cells: NDArray[Any], size: int) -> Codes:
    """How often each cell occurs. Unlike `np.add.at`, most of `np.bincount` lets other threads run."""
    if cells.itemsize == 1 and size <= 256 and size * 256 * _COPIES <= len(cells):  # two rows at a time
        even = len(cells) & ~1
        pairs = histogram(np.ascontiguousarray(cells[:even]).view(np.uint16), size * 256).reshape(size, 256)[:, :size]
        return np.asarray(pairs.sum(axis=0) + pairs.sum(axis=1) + np.bincount(cells[even:], minlength=size))
    if not _is_skewed(cells, size):
        return np.bincount(cells.astype(np.int64, copy=False), minlength=size)
    counts: Codes = np.bincount(_in_turn(cells, size, _COPIES), minlength=_COPIES * size).reshape(-1, size).sum(axis=0)
    return counts


def counts_and_sums(cells: NDArray[Any], size: int, terms: NDArray[Any], largest: int) -> tuple[Codes, Codes]:
    """Of each cell. It takes over the `terms`, at most `largest` in magnitude, whose sums must fit in int64.

    One scatter finds both, if a word has room for a count above a sum. The fewer rows a copy of the cells gets, the
    more room it has.
    """
    terms, copies = terms.astype(np.int64, copy=False), _COPIES if _is_skewed(cells, size) else 1
    while (shift := ((rows := -(-len(cells) // copies)) * largest).bit_length() + 1) + rows.bit_length() > 63:
        if (copies := copies + max(copies // 4, 1)) * size * _COPIES > len(cells):
            return histogram(cells, size), _scattered(cells, size, terms, 1)[0]
    terms += 1 << shift
    words = _scattered(cells, size, terms, copies)
    counts = words + (1 << shift - 1) >> shift  # a sum is under half of a count's unit, on either side of zero
    return counts.sum(axis=0), (words - (counts << shift)).sum(axis=0)


def _scattered(cells: NDArray[Any], size: int, terms: Codes | int, copies: int) -> Codes:
    """The sums of the terms, by copy and cell."""
    table = np.zeros((copies, size), np.int64)
    np.add.at(table.ravel(), _in_turn(cells, size, copies), terms)
    return table


def _in_turn(cells: NDArray[Any], size: int, copies: int) -> Codes:
    """Gives the rows to so many copies of the cells in turn."""
    cells = cells + _turns(size, copies, (len(cells) - 1).bit_length())[: len(cells)] if copies > 1 else cells
    return cells.astype(np.int64, copy=False)


def _is_skewed(cells: NDArray[Any], size: int) -> bool:
    """An addition waits for the last one to its cell. So where a few cells get most rows, copies of them pay."""
    if max(size, _REPEATS) * _REPEATS >= len(cells):
        return False
    return bool(4 * np.count_nonzero((head := cells[:257])[1:] == head[:-1]) > len(head))


@lru_cache(4)
def _turns(size: int, copies: int, bits: int) -> NDArray[Any]:
    """Where each row's copy of the cells starts."""
    return np.tile((np.arange(copies) * size).astype(np.min_scalar_type(copies * size)), 2**bits // copies + 1)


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
    """The sum of sparse totals, each a row of cells and a row of weights, in a dtype that holds all of those."""
    keys, weight = np.hstack(tables)
    if weight.min(initial=1) == weight.max(initial=1):  # sorting is several times faster with nothing to carry along
        keys.sort()
    else:
        order = keys.argsort()
        keys, weight = keys[order], summable(weight[order])
    firsts = np.diff(keys, prepend=-1).nonzero()[0]
    return np.array([keys[firsts], np.add.reduceat(weight, firsts)])
