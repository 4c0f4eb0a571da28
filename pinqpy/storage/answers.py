"""The answers that are kept for reuse, in the ledger's database. Each lookup is one probe of an index.

A cap limits what its holder learns only if they get no entry of another's for free. So every lookup names the holder,
and an entry's seal covers its holder and its name.
"""

import json
from collections.abc import Iterable
from secrets import token_bytes
from sqlite3 import Blob, Connection
from typing import Any, NamedTuple
from zlib import crc32

from pinqpy.storage.sqlite import Damage

COMMON = "*"
"""The holder of what any analyst may be given in place of a new answer. No analyst can have this name."""
LATEST = 32
"""The entries of a topic that are looked at."""

_EXISTS = "SELECT 1 FROM reusable WHERE holder = ? AND name = ?"
_SCHEMA = (
    "TABLE IF NOT EXISTS {}.reusable (holder TEXT, name BLOB, topic BLOB, version TEXT, seal INTEGER, content BLOB)",
    "UNIQUE INDEX IF NOT EXISTS {}.reusable_by_name ON reusable (holder, name)",
    "INDEX IF NOT EXISTS {}.reusable_by_topic ON reusable (holder, topic) WHERE topic NOT NULL",
    "INDEX IF NOT EXISTS {}.reusable_by_version ON reusable (version) WHERE version NOT NULL",
    "TABLE IF NOT EXISTS checksums (version TEXT, name TEXT, checksums TEXT, PRIMARY KEY (version, name))",
)


class Entry(NamedTuple):
    name: bytes
    topic: bytes | None
    version: str | None
    """Of the data. None if it is of use in one opening alone."""
    content: bytes
    common: bool = False


def create(db: Connection) -> None:
    """A ledger in memory keeps them in its temporary file."""
    schema = db.execute("SELECT schema FROM pragma_table_list WHERE name = 'answers'").fetchone()[0]
    for statement in _SCHEMA:
        db.execute(f"CREATE {statement.format(schema)}")


def keep(holder: str, entries: Iterable[Entry], db: Connection) -> None:
    """The first common entry of a name stays, so nobody can draw for their colleagues until they like it.

    A later one is written all the same, under a name that nobody asks for. A reply waits for this, so skipping it would
    show that a colleague had asked.
    """
    for name, topic, version, content, common in entries:
        owner = COMMON if common else holder
        if common and content and db.execute(_EXISTS, (COMMON, name)).fetchall():
            name = token_bytes(len(name))
        row = owner, name, topic, version, _seal(owner, name, content), content
        db.execute("REPLACE INTO reusable VALUES (?, ?, ?, ?, ?, ?)", row)


def named(holder: str, name: bytes, db: Connection) -> list[bytes]:
    return _contents(db, holder, "name = ?", name)


def latest(holder: str, topic: bytes, db: Connection) -> list[bytes]:
    return _contents(db, holder, f"topic = ? ORDER BY rowid DESC LIMIT {LATEST}", topic)


def opened(holder: str, name: bytes, db: Connection) -> tuple[int, Blob]:
    """An entry's seal, and its content as yet unread. The time of this does not show its size."""
    rows = db.execute("SELECT rowid, seal FROM reusable WHERE holder = ? AND name = ?", (holder, name)).fetchall()
    if not rows:
        raise Damage("a kept answer is missing")
    [(row, seal)] = rows
    return seal, db.blobopen("reusable", "content", row, readonly=True)


def is_sound(holder: str, name: bytes, content: object, seal: int) -> bool:
    return isinstance(content, bytes) and seal == _seal(holder, name, content)


def is_unseen(holder: str, name: bytes, db: Connection) -> bool:
    """Whether there is a common entry of this name, and the holder has none.

    It reads the index alone, so its time does not show the size of a colleague's answer.
    """
    found = db.execute("SELECT holder FROM reusable WHERE holder IN (?, ?) AND name = ?", (COMMON, holder, name))
    return found.fetchall() == [(COMMON,)]


def any_under(version: str, db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM reusable WHERE version = ? LIMIT 1", [version]).fetchall())


def checksums(version: str, table: str, db: Connection) -> dict[str, Any]:
    rows = db.execute("SELECT checksums FROM checksums WHERE version = ? AND name = ?", (version, table)).fetchall()
    return json.loads(rows[0][0]) if rows else {}


def keep_checksums(version: str, table: str, found: dict[str, Any], db: Connection) -> None:
    db.execute("REPLACE INTO checksums VALUES (?, ?, ?)", (version, table, json.dumps(found)))


def _contents(db: Connection, holder: str, test: str, value: bytes) -> list[bytes]:
    """A damaged entry is as if nobody had asked."""
    rows = db.execute(f"SELECT name, content, seal FROM reusable WHERE holder = ? AND {test}", (holder, value))
    return [content for name, content, seal in rows if is_sound(holder, name, content, seal)]


def _seal(holder: str, name: bytes, content: bytes) -> int:
    return crc32(content, crc32(ascii((holder, name)).encode()))
