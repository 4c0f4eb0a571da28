"""An analyst's requests take turns across all the servers on a ledger, as they do on one.

So what an analyst has kept cannot change between a query's planning, its charge, its reading and its keeping. Reuse
rests on that. A turn ends when its reply leaves, so waiting for one tells of no row.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path

from pinqpy.errors import DataError
from pinqpy.privacy.ledger import Ledger


@contextmanager
def turn(ledger: Ledger, analyst: str) -> Iterator[None]:
    """A lock on an empty file, which the system frees if the server is killed."""
    folder = Path(f"{ledger.store.path}-turns")
    with ExitStack() as held:
        try:
            folder.mkdir(0o700, exist_ok=True)
            file = os.open(folder / sha256(analyst.encode()).hexdigest(), os.O_RDWR | os.O_CREAT, 0o600)
            held.callback(os.close, file)
            fcntl.flock(file, fcntl.LOCK_EX)
            held.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would not free it while a fork has a copy
        except OSError as error:
            raise DataError(f"Cannot use {folder}: {error.strerror}. Keep the ledger in a writable folder.") from error
        yield
