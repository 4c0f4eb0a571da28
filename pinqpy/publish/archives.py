"""The form of a release's file: a ZIP archive of a JSON header and Arrow streams, with a checksum on each."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from io import BytesIO
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import pyarrow as pa

from pinqpy.errors import DataError, QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.storage.arrow import from_bytes, to_bytes
from pinqpy.storage.files import File, check_version, read_bytes

_DAMAGE = (BadZipFile, EOFError, OSError, RuntimeError, pa.ArrowException, QueryError)
_NONSENSE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def pack(kind: str, version: int, header: Mapping[str, Any], tables: Mapping[str, pa.Table]) -> bytes:
    members = {"header.json": json.dumps({"format": f"pinqpy {kind}", "version": version, **header}, indent=1).encode()}
    members |= {f"{name}.arrows": to_bytes(table) for name, table in tables.items()}
    with ZipFile(content := BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(ZipInfo(name), member)  # with no time, since how long a release took is not public
    return content.getvalue()


def findings_of(answer: Answer) -> dict[str, Any]:
    """What any release's header says of it."""
    return {
        "cost": asdict(answer.whole_cost),
        "notes": answer.notes,
        "reason": answer.reason,
        "max_rows": answer.max_rows,
    }


@contextmanager
def opened(path: File, kind: str, version: int) -> Iterator[tuple[dict[str, Any], ZipFile]]:
    """The header and the archive. Whatever fails in reading them is reported as damage."""
    content = read_bytes(path)
    try:
        with ZipFile(BytesIO(content)) as archive:
            if any(member.compress_type != ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")  # and could be of any size
            header = json.loads(archive.read("header.json"))
            if header["format"] != f"pinqpy {kind}":
                raise ValueError("it has another format")
            check_version(path, header["version"], version)
            yield header, archive
    except _DAMAGE + _NONSENSE as error:
        raise DataError(f"{path} is damaged, or is not a saved {kind} ({error}). Get a fresh copy.") from None


def table_in(archive: ZipFile, name: str) -> pa.Table:
    table = from_bytes(archive.read(f"{name}.arrows"))
    table.validate(full=True)
    return table
