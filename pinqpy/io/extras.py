"""The optional libraries that some sources need."""

from importlib import import_module
from typing import Any

from pinqpy.errors import DataError


def library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise DataError(f"it needs {module.partition('.')[0]}. Run: pip install 'pinqpy[{extra}]'") from None
