"""Pairs rows that have equal keys."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from pinqpy.engine.buffers import both
from pinqpy.engine.operators.blocks import Rows
from pinqpy.engine.operators.index import Index, count_codes, rows_by_code
from pinqpy.engine.operators.store import batches
from pinqpy.engine.slices import Slice
from pinqpy.expressions.types.arrays import Mask, present


class Matches:
    """The keys of the side that is held in memory."""

    def __init__(self, keys: pa.Table, most: int | None, usable: Mask | None) -> None:
        """A key matches nothing if more than `most` rows have it, or if none of them is `usable`."""
        self.names, self.index = keys.column_names, Index(keys)
        self.counts = count_codes(self.index.codes, len(self.index))
        self.unique = len(self.index) == len(keys)
        allowed = None if most is None or self.counts.max(initial=0) <= most else self.counts <= most
        if usable is not None:
            allowed = both(allowed, count_codes(self.index.codes.compress(usable), len(self.index)) > 0)
        self._allowed = None if allowed is None else np.append(allowed, False)  # the last is for the code −1

    def find(self, rows: Slice) -> tuple[Rows, Rows]:
        """The rows of the slice that have a match, in order, and their keys' codes. Null matches nothing."""
        keys, mask = [rows.columns[name] for name in self.names], rows.mask
        for key in keys:
            mask = both(mask, present(key))
        at = None if mask is None else np.flatnonzero(mask)
        if at is not None:
            keys = list(Slice(dict(zip(self.names, keys, strict=True)), rows.length).take(at).columns.values())
        codes = self.index.find(keys, rows.length if at is None else len(at))
        hits = np.flatnonzero(codes >= 0 if self._allowed is None else self._allowed.take(codes))
        return hits if at is None else at.take(hits), codes.take(hits)

    def pairs(self, rows: Slice, most: int) -> Iterator[tuple[Rows, Rows]]:
        """Rows of the slice and held rows that match them, in at least one batch, of `most` pairs or fewer."""
        hits, codes = self.find(rows)
        if self.unique or not len(hits):
            yield from ((hits[part], self.index.rows.take(codes[part])) for part in batches(len(hits), most))
            return
        order, ends = self._by_key
        counts = self.counts.take(codes)
        stops = np.cumsum(counts)
        shifts = ends.take(codes) - stops
        for start in range(0, stops[-1], most):
            stop = min(start + most, stops[-1])
            span = slice(stops.searchsorted(start, "right"), stops.searchsorted(stop) + 1)
            repeats = np.diff(np.minimum(stops[span], stop), prepend=start)
            yield hits[span].repeat(repeats), order.take(shifts[span].repeat(repeats) + np.arange(start, stop))

    @cached_property
    def _by_key(self) -> tuple[Rows, Rows]:
        """The held rows in the order of their codes, and where each code's rows end."""
        return rows_by_code(self.index.codes), np.cumsum(self.counts)
