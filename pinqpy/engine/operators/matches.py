"""Pairs rows that have equal keys."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.engine.buffers import both, is_integral
from pinqpy.engine.operators.blocks import Rows
from pinqpy.engine.operators.index import Index, count_codes, rows_by_code
from pinqpy.engine.operators.store import batches
from pinqpy.engine.slices import Slice
from pinqpy.expressions.types.arrays import Mask, present, taken


class Matches:
    """The keys of the side that is held in memory."""

    def __init__(self, keys: pa.Table, most: int | None, usable: Mask | None) -> None:
        """A key matches nothing if more than `most` rows have it, or if none of them is `usable`."""
        self.names, self.index = keys.column_names, Index(keys)
        self.unique = len(self.index) == len(keys)
        self.counts = np.ones(len(keys), np.int64) if self.unique else count_codes(self.index.codes, len(self.index))
        allowed = None if most is None or self.counts.max(initial=0) <= most else self.counts <= most
        if usable is not None:
            allowed = both(allowed, count_codes(self.index.codes.compress(usable), len(self.index)) > 0)
        self._allowed = allowed

    def find(self, rows: Slice) -> tuple[Rows, Rows]:
        """The rows of the slice that have a match, in order, and their keys' codes. Null matches nothing."""
        keys, mask = [rows.columns[name] for name in self.names], rows.mask
        for key in keys:
            mask = both(mask, present(key))
        if mask is None or all(is_integral(key.type) for key in keys):  # looking is then as quick as leaving out
            hits, codes = self.index.search(keys, rows.length, mask)
        else:
            at = np.flatnonzero(mask)
            hits, codes = self.index.search([key.take(at) for key in keys], len(at), None)
            hits = at.take(hits)
        if self._allowed is None:
            return hits, codes
        allowed = np.flatnonzero(taken(self._allowed, codes))
        return taken(hits, allowed), taken(codes, allowed)

    def pairs(self, rows: Slice, most: int) -> Iterator[tuple[Rows, Rows]]:
        """Rows of the slice and held rows that match them, in at least one batch, of `most` pairs or fewer."""
        hits, codes = self.find(rows)
        if self.unique or not len(hits):
            yield from ((hits[part], self.index.rows_of(codes[part])) for part in batches(len(hits), most))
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
