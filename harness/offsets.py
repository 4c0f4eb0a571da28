"""Measures every array that the engine makes, against a room of 128 KiB that stands for Arrow's 2 GiB."""

import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from pinqpy.expressions.types.kinds import MAX_TEXT

ROWS = 8
"""In a slice."""
ROOM = 4 * ROWS * MAX_TEXT
LIMITS = {"SLICE_ROWS": ROWS, "MAX_BYTES": ROOM // 2, "SLICE_BYTES": ROOM // 64, "THREADS": 1}
WATCHED = "pinqpy.engine", "pinqpy.expressions", "pyarrow"
HOLDERS = pa.Array, pa.ChunkedArray, pa.Table
SPARED = {"_codes", "encode"}, {"_quietly"}
"""Stacks that have a way out if Arrow has no room: text goes without a dictionary, and a file's batch is read again."""


def extent(array):
    """The greatest 32-bit offset that it needs."""
    if isinstance(array, pa.ChunkedArray | pa.Table):
        return max(map(extent, array.chunks if isinstance(array, pa.ChunkedArray) else array.columns), default=0)
    if not len(array):
        return 0
    if isinstance(array, pa.DictionaryArray):
        return extent(array.dictionary)
    if array.type in (pa.string(), pa.binary()) or pa.types.is_list(array.type):
        low, high = np.frombuffer(array.buffers()[1], np.int32)[[array.offset, array.offset + len(array)]].tolist()
        return max(high - low, extent(array.values[low:high]) if pa.types.is_list(array.type) else 0)
    return 0


@contextmanager
def measured():
    """Yields a list that gets the stack of each array that is too large."""
    found = []

    def look(frame, event, result):
        if event != "return" or not frame.f_globals.get("__name__", "").startswith(WATCHED):
            return
        if any(extent(one) >= ROOM for one in (result, *frame.f_locals.values()) if isinstance(one, HOLDERS)):
            names = [one.name for one in traceback.extract_stack(frame) if "pinqpy" in Path(one.filename).parts]
            if not any(spared <= {*names} for spared in SPARED):
                found.append(names)

    sys.setprofile(look)
    try:
        yield found
    finally:
        sys.setprofile(None)
