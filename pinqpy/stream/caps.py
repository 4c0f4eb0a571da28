"""Holds each person to their first `max_rows` events, over the whole of a stream."""

from itertools import repeat

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.engine.operators.index import rows_by_code
from pinqpy.expressions.types.arrays import numbers
from pinqpy.storage.arrow import from_bytes, to_bytes
from pinqpy.storage.stream import StreamStore


class Caps:
    """Whether an event is kept depends on its own person's earlier events alone, so nobody changes another's.

    Ids are compared whole: two people with one hash would share a cap, and so would change each other's events.
    """

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._used: dict[bytes, int] = {}
        self._read = 0

    def catch_up(self, store: StreamStore, records: int) -> None:
        """Only committed records get into memory, so a step that fails uses up nobody's cap."""
        for number in range(self._read + 1, records + 1):
            changed = from_bytes(store.get("people", number))
            self._used.update(zip(changed["id"].to_pylist(), changed["used"].to_numpy().tolist(), strict=True))
            self._read = number

    def admit(self, ids: pa.Array) -> tuple[NDArray[np.bool_], bytes]:
        """Which events to keep, and the record of what that uses, which is empty if it is nothing."""
        encoded = ids.dictionary_encode()
        codes, distinct = numbers(encoded.indices), encoded.dictionary
        used = np.fromiter(map(self._used.get, distinct.to_pylist(), repeat(0)), np.int64, len(distinct))
        counts = np.bincount(codes, minlength=len(distinct))
        taken = np.minimum(counts, self._max_rows - used)
        kept = np.empty(len(ids), np.bool_)
        kept[rows_by_code(codes)] = np.arange(len(ids)) < np.repeat(counts.cumsum() - counts + taken, counts)
        changed = pa.table({"id": distinct, "used": used + taken}).filter(taken > 0)
        return kept, to_bytes(changed) if len(changed) else b""
