"""What a node of the ledger has spent in each period, kept so that a charge to a long range rewrites three rows.

Periods go in blocks. One row has the peak of each block. A block's own row has its periods as of the last charge to
only some of them. Later charges went to all, and so each has since gained what the peak has gained.
"""

from collections.abc import Iterable
from functools import cache, partial
from hashlib import blake2b
from itertools import groupby

from pinqpy.storage.ledger import LedgerStore

BLOCK = 64


class Timeline:
    """For use inside one transaction. Periods are numbered from −1, and each has a loss and a δ."""

    def __init__(self, store: LedgerStore, node: bytes, periods: Iterable[int]) -> None:
        self._store, self._key = store, partial(_key, node)
        self._row = cache(lambda block: store.series(_key(node, block)))
        by_block = groupby(sorted(periods), lambda period: (period + 1) // BLOCK)
        self._places = {block: [(period + 1) % BLOCK for period in own] for block, own in by_block}
        self._peaks = [_padded(peaks, max(self._places, default=0) + 1) for peaks in self._row(None)]

    def peak(self, dimension: int) -> int:
        """The most that any period has spent."""
        return max(self._peaks[dimension])

    def fullest(self, dimension: int) -> int:
        """The most that one of `periods` has spent."""

        def of(block: int, places: list[int]) -> int:
            if len(places) == BLOCK:
                return self._peaks[dimension][block]
            return max(map(self._block(block, dimension).__getitem__, places))

        return max((of(*item) for item in self._places.items()), default=0)

    def each(self, dimension: int) -> list[int]:
        """What each of `periods` has spent, in order."""
        blocks = ((self._block(block, dimension), places) for block, places in self._places.items())
        return [spent[place] for spent, places in blocks for place in places]

    def add(self, amounts: list[int]) -> None:
        """To each of `periods`, once."""
        for block, places in self._places.items():
            if len(places) == BLOCK:
                for peaks, amount in zip(self._peaks, amounts, strict=True):
                    peaks[block] += amount
                continue
            series = [self._block(block, dimension) for dimension in range(len(amounts))]
            for peaks, spent, amount in zip(self._peaks, series, amounts, strict=True):
                for place in places:
                    spent[place] += amount
                peaks[block] = max(spent)
            self._store.save_series(self._key(block), series)
        self._store.save_series(self._key(None), self._peaks)

    def _block(self, block: int, dimension: int) -> list[int]:
        earlier = _padded(self._row(block)[dimension], BLOCK)
        gain = self._peaks[dimension][block] - max(earlier)
        return [spent + gain for spent in earlier]


def _padded(amounts: list[int], length: int) -> list[int]:
    return amounts + [0] * (length - len(amounts))


def _key(node: bytes, block: int | None) -> bytes:
    return blake2b(ascii((node, block)).encode(), digest_size=16, person=b"timeline").digest()
