"""Rows in the order of their people: whose each is, and how to sort each person's own."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.engine.buffers import DENSE, Codes, lengths_of, rows_of_runs, spread, starts_of
from pinqpy.expressions.types.arrays import taken

_BLOCK_BITS = 8
"""So few words are sorted in the processor's registers, three times as quickly as a slice of them."""


@dataclass(frozen=True)
class Owners:
    """The people of some rows. A person's *place* is their code, less one that is no greater than any here."""

    places: NDArray[Any]
    """Of each row's person. They ascend."""
    people: Codes
    """The distinct places."""
    starts: Codes
    sizes: Codes
    """The first row of each of `people`, and their number of rows."""

    @classmethod
    def of(cls, places: NDArray[Any]) -> Self:
        starts = starts_of(places).copy()
        return cls(places, places.take(starts, mode="clip").astype(np.int64), starts, lengths_of(starts, len(places)))

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each person's value, for each of their rows."""
        if not len(self.people) or self.people[-1] > DENSE * len(self.places):
            return spread(values, self.sizes)
        table = np.empty(self.people[-1] + 1, values.dtype)
        table[self.people] = values
        return taken(table, self.places)


def ascend(values: NDArray[Any]) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def sort(codes: NDArray[Any], people: NDArray[Any]) -> None:
    """In place. Each row's code is greater than those of all lesser `people`."""
    if ascend(codes):
        return
    if (late := _across_blocks(people)) is None:
        codes.sort()
    else:
        _sort_blocks(codes)
        codes[late] = np.sort(codes.take(late))


def order_of(codes: NDArray[Any], people: NDArray[Any]) -> NDArray[Any]:
    """The positions of such codes in ascending order."""
    if (most := int(codes.max())) >> 63 - _BLOCK_BITS or (late := _across_blocks(people)) is None:
        return _order(codes)
    rows, low = np.arange(len(codes), dtype=np.int32), 2**_BLOCK_BITS - 1
    words = np.left_shift(codes, _BLOCK_BITS, dtype=np.int64 if most >> 31 - _BLOCK_BITS else np.int32)
    words |= rows & low
    _sort_blocks(words)
    rows &= ~low
    rows |= words & low
    rows[late] = late.take(_order(codes.take(late)))
    return rows


def _across_blocks(people: NDArray[Any]) -> Codes | None:
    """The rows that a sort of each block leaves in doubt: all of those people who are in two. None if they are most."""
    if not ascend(people) or len(people) >= 2**31:
        return None
    block = 2**_BLOCK_BITS
    firsts = people[block::block]
    split = firsts.compress(firsts == people[block - 1 : -1 : block])
    split = split.take(starts_of(split))
    lengths = people.searchsorted(split, "right") - (starts := people.searchsorted(split))
    return None if 2 * lengths.sum() > len(people) else rows_of_runs(starts, lengths)


def _sort_blocks(words: NDArray[Any]) -> None:
    end = len(words) >> _BLOCK_BITS << _BLOCK_BITS
    words[:end].reshape(-1, 2**_BLOCK_BITS).sort()
    words[end:].sort()


def _order(codes: NDArray[Any]) -> Codes:
    if int(codes.max(initial=0)) >> 63 - (bits := len(codes).bit_length()):
        return codes.argsort()
    words: Codes = np.left_shift(codes, bits, dtype=np.int64)  # sorting words is far quicker than argsort
    words |= np.arange(len(codes))
    words.sort()
    words &= (1 << bits) - 1
    return words
