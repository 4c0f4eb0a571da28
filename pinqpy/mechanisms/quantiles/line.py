"""How rows lie along a scale: known coarsely at first, and exactly wherever a mechanism looks.

How much is fetched, and in how many rounds, depends on the data. It changes no place that the mechanism settles, and so
no probability.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pinqpy.expressions.tree import Expr
from pinqpy.integers import Ints, magnitude, narrow, widen
from pinqpy.mechanisms.quantiles.scale import LENGTH_BITS, Floats, Scale
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS, Places
from pinqpy.mechanisms.quantiles.totals import Occupied, Parts
from pinqpy.privacy import door
from pinqpy.privacy.entropy import Coins
from pinqpy.privacy.totals import BoundedTable

LINE_GROUPS = 2 ** (63 - LENGTH_BITS)
"""The groups of one line, which lie end to end in an int64."""

_PARTS = 2**18  # in one round
_FIRST_BITS = 12  # a group's first parts: more would slow small tables, fewer would add a round to large ones


class Blocks(NamedTuple):
    """The runs of 2**bits keys that have any weight, in order of their first keys."""

    keys: Ints
    bits: Ints
    weight: Ints
    rows: Ints

    def take(self, at: Ints | slice) -> "Blocks":
        return Blocks(*(column[at] for column in self))


@dataclass(frozen=True)
class Survey:
    """Rounds of totals on one value."""

    table: BoundedTable
    value: Expr
    scale: Scale
    steps: int

    def overview(self) -> Blocks:
        groups, bits = np.arange(len(self.table.groups)), self.scale.bits
        return self._parts(groups, None, bits, max(_finer(bits, len(groups)), bits - _FIRST_BITS))

    def zoom(self, blocks: Blocks, room: int) -> Blocks:
        """What is inside blocks of one size: their cells, if these are sure to number at most `room`, or else parts."""
        bits = int(blocks.bits[0])
        numbers = blocks.keys >> bits
        if (finer := _finer(bits, len(numbers))) == 0 or np.minimum(blocks.rows, 1 << bits).sum() > room:
            return self._parts(numbers, pa.array(numbers), bits, finer)
        keys, weight = door.exact(
            *self.table.totals(Occupied(self.value, self.scale, self.steps, pa.array(numbers), bits))
        )
        keys = keys.astype(np.int64, copy=False)
        return Blocks(keys, np.zeros_like(keys), weight, np.zeros_like(keys))  # rows matter only where there is a zoom

    def _parts(self, numbers: Ints, listed: pa.Array | None, bits: int, finer: int) -> Blocks:
        totals = door.exact(*self.table.totals(Parts(self.value, self.scale, self.steps, listed, bits, finer)))
        totals = narrow(totals).reshape(-1, len(numbers) << bits - finer)
        at = (totals[0] > 0).nonzero()[0]
        keys = numbers[at >> bits - finer] << bits | (at << finer) % (1 << bits)
        return Blocks(keys, np.full_like(keys, finer), totals[0][at], totals[-1][at])


def _finer(bits: int, blocks: int) -> int:
    return max(0, bits - max(1, (_PARTS // max(blocks, 1)).bit_length() - 1))


class ZoomedLine:
    """A `Line` for a range of groups, which it numbers from 0. A point is a length along the scale, in fine steps."""

    def __init__(self, survey: Survey, overview: Blocks, groups: range, room: int) -> None:
        self._survey, self._groups, self._room = survey, groups, room
        self.end = survey.scale.length << SHARE_BITS
        first, last = overview.keys.searchsorted([group << survey.scale.bits for group in (groups.start, groups.stop)])
        blocks = overview.take(slice(first, last))
        self._lay_out(blocks, *self._spans(blocks))

    def _spans(self, blocks: Blocks) -> tuple[Ints, Ints]:
        """Where each block starts on the line, and its length."""
        scale = self._survey.scale
        groups, cells = (blocks.keys >> scale.bits) - self._groups.start, blocks.keys & (1 << scale.bits) - 1
        starts = scale.starts(cells)
        return groups << LENGTH_BITS | starts, scale.starts(np.minimum(cells + (1 << blocks.bits), scale.size)) - starts

    def _lay_out(self, blocks: Blocks, starts: Ints, lengths: Ints) -> None:
        """Position i + 1 of each array is for block i. An empty block leads, so that every point follows one."""
        self._blocks, self._starts, self._lengths = blocks, np.append([-1], starts), np.append([1], lengths)
        self._settled = np.append(True, blocks.bits == 0)
        self._through = np.append([0], blocks.weight).cumsum()
        self._firsts = self._through[(starts >> LENGTH_BITS).searchsorted(np.arange(len(self._groups) + 1))]
        self._most = magnitude(np.diff(self._firsts)) << SHARE_BITS + 2
        self._weight = widen(np.append([0], blocks.weight), self._most)

    def total(self, groups: Ints) -> Ints:
        return widen(self._firsts[groups + 1] - self._firsts[groups], self._most) << SHARE_BITS

    def locate(self, groups: Ints, points: Ints, settle: bool) -> Places:
        lengths = groups << LENGTH_BITS | points >> SHARE_BITS
        if settle:
            self._open(lambda: self._unsettled(lengths))
        at, offsets, inside = self._find(lengths)
        weight = self._weight[at] * inside
        before = widen(self._through[at] - self._firsts[groups], self._most) - weight << SHARE_BITS
        share = (offsets * inside << SHARE_BITS | points & (1 << SHARE_BITS) - 1) // self._lengths[at]
        return Places(before, weight, share, self._settled[at] | ~inside)

    def _find(self, lengths: Ints) -> tuple[Ints, Ints, Coins]:
        at = self._starts.searchsorted(lengths, side="right") - 1
        offsets = lengths - self._starts[at]
        return at, offsets, offsets < self._lengths[at]

    def _unsettled(self, lengths: Ints) -> Ints:
        at, _, inside = self._find(lengths)
        return np.unique(at[inside & ~self._settled[at]] - 1)

    def guess(self, groups: Ints, ranks: Ints) -> Ints:
        ranks = np.clip(ranks, 0, self.total(groups))
        at = self._through.searchsorted(self._firsts[groups] + narrow(-(-ranks >> SHARE_BITS)))
        before = widen(self._through[at] - self._firsts[groups], self._most) - self._weight[at] << SHARE_BITS
        share = narrow(-((before - ranks) // np.maximum(self._weight[at], 1)))
        starts = self._starts[at] & (1 << LENGTH_BITS) - 1
        return np.where(ranks > 0, (starts << SHARE_BITS) + share * self._lengths[at], 0)

    def focus(self, fractions: Floats, radii: Floats, grain: float) -> None:
        """Fetch ahead, within each group's radius in rank of each fraction, until no block outweighs `grain`."""
        firsts, lasts = self._firsts[:-1, None], self._firsts[1:, None]
        centres = firsts + (lasts - firsts) * fractions
        lows, highs = ((centres + sign * radii[:, None]).clip(firsts, lasts).astype(np.int64) for sign in (-1, 1))

        def wanted() -> Ints:
            size = len(self._through) + 1
            opens, closes = self._through.searchsorted(lows.ravel(), "right"), self._through.searchsorted(highs.ravel())
            near = (np.bincount(opens, minlength=size) - np.bincount(closes + 1, minlength=size)).cumsum()[1:-1] > 0
            blocks = self._blocks
            near &= blocks.bits > 0
            # Light blocks can wait until a point falls in them, unless all can be settled in this round.
            return (near if blocks.rows[near].sum() <= self._room else near & (blocks.weight > grain)).nonzero()[0]

        self._open(wanted)

    def _open(self, wanted: Callable[[], Ints]) -> None:
        while (at := wanted()).size:
            bits = self._blocks.bits[at]
            at = at[bits == bits.max()]
            inner = self._survey.zoom(self._blocks.take(at), self._room)
            old, new = (*self._blocks, self._starts[1:], self._lengths[1:]), (*inner, *self._spans(inner))
            keys = np.concatenate([np.delete(self._blocks.keys, at), inner.keys])
            rows = np.delete(np.arange(len(old[0]) + len(inner.keys)), at)[keys.argsort(kind="stable")]  # a merge
            *blocks, starts, lengths = (np.concatenate(pair).take(rows) for pair in zip(old, new, strict=True))
            self._lay_out(Blocks(*blocks), starts, lengths)
