"""Rows on disk, in a file that has no name: no other program finds it, and it ends with the process."""

import mmap
import tempfile
from collections.abc import Callable
from typing import IO

import pyarrow as pa

from pinqpy.errors import DataError


def mapped(write: Callable[[IO[bytes]], object]) -> pa.Buffer:
    """What `write` puts in the file, read-only."""
    try:
        with tempfile.TemporaryFile() as file:
            write(file)
            file.flush()
            return pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise DataError(
            f"its rows cannot be kept in {tempfile.gettempdir()} ({error}). Set TMPDIR elsewhere."
        ) from None
