"""Files that appear whole or not at all, and never replace another."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from pinqpy.errors import DataError

File = str | os.PathLike[str]

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL)  # FAT, exFAT and some network drives


@contextmanager
def drafted(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """An empty file to fill, which then gets the name `path`. Raises FileExistsError if that name is taken.

    A kill leaves the whole file under its name or none, and perhaps the draft.
    """
    draft = path.with_name(f".{uuid4().hex}.draft")
    try:
        draft.touch(mode, exist_ok=False)
        yield draft
        try:
            os.link(draft, path)  # unlike a rename, it never replaces a file
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            path.touch(mode, exist_ok=False)  # claims the name, which is empty only until the next line
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_new(path: File, content: bytes) -> None:
    """Write the whole file or none. It replaces no file."""
    path = Path(os.path.expanduser(path))
    try:
        if os.path.lexists(path):
            raise FileExistsError
        with drafted(path) as draft, draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except FileExistsError:
        raise DataError(f"{path} exists, and may hold a release that was paid for. Choose another name.") from None
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot write {path}: {getattr(error, 'strerror', error)}. Choose another place.") from None


def read_bytes(path: File) -> bytes:
    try:
        return Path(os.path.expanduser(path)).read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def check_version(path: File, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise DataError(f"{path} has format version {found!r}, and this pinqpy reads up to {known}. Upgrade pinqpy.")
