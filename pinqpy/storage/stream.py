"""A stream's records: numbered blobs, each with a checksum."""

import json
from collections.abc import Mapping
from typing import Any, Literal
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from pinqpy.storage.files import File
from pinqpy.storage.formats import STATE
from pinqpy.storage.sqlite import Damage, Store

Table = Literal["terms", "state", "people", "totals"]


class StreamStore(Store):
    """Call its methods inside `transact`."""

    format = STATE

    def __init__(self, path: File | None, create: bool = True) -> None:
        super().__init__(path, self._create_tables if create else None)

    def get(self, table: Table, number: int = 0) -> bytes:
        for data, seal in self.select(f"data, seal FROM {table} WHERE number = ?", number):
            if isinstance(data, bytes) and crc32(data, number) == seal:
                return data
        raise Damage(f"a record of its {table} is missing, or does not match its checksum")

    def put(self, table: Table, data: bytes, number: int = 0) -> None:
        """Record 0 can be replaced. The others are written once."""
        verb = "INSERT" if number else "REPLACE"
        self.db.execute(f"{verb} INTO {table} VALUES (?, ?, ?)", (number, data, crc32(data, number)))

    def terms(self) -> dict[str, Any]:
        """Empty in a new store."""
        return dict(json.loads(self.get("terms")))

    def set_terms(self, terms: Mapping[str, Any]) -> None:
        self.put("terms", json.dumps(terms).encode())

    def _create_tables(self, public: str) -> None:
        self.db.executescript(f"BEGIN; {STATE.stamp}")
        for table in "terms", "state", "people", f"{public}.totals":
            self.db.execute(f"CREATE TABLE {table} (number INTEGER PRIMARY KEY, data BLOB, seal INTEGER)")
        self.set_terms({})
        self.db.commit()


def pack(integers: NDArray[Any]) -> bytes:
    if integers.dtype == object:
        return json.dumps(integers.ravel().tolist()).encode()
    return b"8" + integers.astype("<i8", copy=False).tobytes()


def unpack(data: bytes) -> NDArray[Any]:
    return np.frombuffer(data[1:], "<i8") if data.startswith(b"8") else np.array(json.loads(data), object)
