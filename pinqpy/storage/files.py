"""The files of releases that were paid for: trees and histograms."""

import os
from pathlib import Path

from pinqpy.errors import DataError

File = str | os.PathLike[str]


def write_new(path: File, content: bytes) -> None:
    """It replaces no file, and leaves none behind if it fails."""
    path = os.path.expanduser(path)
    try:
        file = open(path, "xb")  # noqa: SIM115 (only a file that this call made may be removed)
        try:
            with file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            os.unlink(path)
            raise
    except FileExistsError:
        raise DataError(f"{path} exists, and may hold a release that was paid for. Choose another name.") from None
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def read_bytes(path: File) -> bytes:
    try:
        return Path(os.path.expanduser(path)).read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def check_version(path: File, found: object, known: int) -> None:
    if found != known:
        raise DataError(f"{path} has format version {found!r}, and this pinqpy reads {known}. Upgrade pinqpy.")
