"""The two kinds of SQLite file: how each is recognised, and what to say when it fails."""

import os
from dataclasses import dataclass, field
from threading import RLock


@dataclass(frozen=True)
class Format:
    name: str
    application_id: int
    version: int
    """Of new files. Every earlier version can be read."""
    mode: int
    """The permissions of a new file, which SQLite gives its journal too."""
    if_missing: str
    if_damaged: str
    if_copied: str
    """The refusal to duplicate one that has no file."""
    lock: "RLock" = field(default_factory=RLock)
    """Held during each transaction."""

    @property
    def stamp(self) -> str:
        return f"PRAGMA application_id = {self.application_id}; PRAGMA user_version = {self.version};"


LEDGER = Format(
    "ledger",
    0x50494E51,  # "PINQ"
    version=3,
    mode=0o644,
    if_missing="Check the path, or put the file back: a new ledger would forget what has been spent. ledger= creates "
    "no file. If this data was never queried, start its budget once, with pinqpy.create_ledger(path, epsilon=...).",
    if_damaged="Restore it: a new ledger would forget what has been spent.",
    if_copied="A budget kept in memory cannot be {how}, since each copy could spend all of it. "
    'To share one budget, make a file with create_ledger, and open the data with ledger="name.ledger".',
)

STATE = Format(
    "state",
    0x50494E53,  # "PINS"
    version=1,  # raise it when a mechanism's parameters change, too: they give a state its meaning
    mode=0o600,
    if_missing="Check the path.",
    if_damaged="Start a new stream, with a new budget. "
    "Do not restore an older copy, which would publish again with other noise.",
    if_copied="This stream cannot be {how}, since each copy could spend its whole budget. "
    'Make it with state="name.stream" in each process, to share it through a file.',
)

# A fork waits for the locks, so a child never inherits a transaction or a file lock. It takes them in the reverse of
# this order, as does a stream that pays.
if hasattr(os, "register_at_fork"):
    for _lock in LEDGER.lock, STATE.lock:
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
