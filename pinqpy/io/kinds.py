"""Which module reads a source."""

import os
import re
from importlib import import_module
from typing import Any

from pinqpy.io.options import ReadOptions, Settings

KINDS: dict[str, str] = {}
"""A pattern for a location, and the module of this room whose `judge` reads it. `files` reads all others."""


def judge(location: str | os.PathLike[str], options: ReadOptions) -> tuple[Any, Settings]:
    """The data, and the settings that were judged from its rows because `options` leave them open."""
    kinds = (kind for pattern, kind in KINDS.items() if re.search(pattern, os.fspath(location), re.IGNORECASE))
    return import_module(f"pinqpy.io.{next(kinds, 'files')}").judge(location, options)  # type: ignore[no-any-return]
