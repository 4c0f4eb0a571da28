"""Tells whether files are still those that were opened, without reading them."""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from pinqpy.errors import DataError

TICK = 0.011
"""Seconds in which a file system's clock is sure to move on, unless it counts whole seconds."""


class Snapshot:
    def __init__(self, filesystem: Any, listing: Callable[[], Iterable[str]]) -> None:
        """`listing` names the files that the table has now. With a new one, answers would pass for being about it."""
        self._filesystem, self._listing = filesystem, listing
        self._stamps = self._take(listing())
        # A second write within one tick of the first would leave the same times. So nothing is read until it is over.
        newest = max((stamp[0] for stamp in self._stamps.values()), default=0)
        tick = TICK if newest % 10**9 else 2
        if 0 < (left := tick - (time.time_ns() - newest) / 1e9) <= 2 * tick:
            time.sleep(left)

    @property
    def bytes(self) -> int:
        return sum(stamp[1] for stamp in self._stamps.values())

    def holds(self) -> bool:
        try:
            return self._take(self._listing()) == self._stamps
        except (DataError, OSError, pa.ArrowException):
            return False

    def _take(self, names: Iterable[str]) -> dict[str, tuple[int, ...]]:
        """Each file's time of change, its size, and whatever else tells it from another."""
        paths = list(names)
        if self._filesystem.type_name != "local":
            return {file.path: (file.mtime_ns or 0, file.size or 0) for file in self._filesystem.get_file_info(paths)}
        # A program can set a file's mtime back, but not its ctime.
        files = zip(paths, map(os.stat, paths), strict=True)
        return {path: (file.st_ctime_ns, file.st_size, file.st_mtime_ns, file.st_ino) for path, file in files}
