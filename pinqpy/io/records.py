"""The records of an .xls file, where calamine would read one text in two ways.

It reads only the first record of a text that is not a shared one, such as a formula's. And in a file from before
Excel 97, it may guess the encoding.
"""

import struct
from functools import partial

from pinqpy.errors import DataError

XLS = bytes.fromhex("d0cf11e0a1b11ae1")
"""How such a file starts."""
_EXCEL_97 = b"\0\6"
"""The version in a workbook's first record."""
_CONTINUE, _TEXTS = 0x3C, (0xD6, 0x204, 0x207)
_LAST_SECTOR = 0xFFFFFFFA


def check_records(content: bytes) -> None:
    try:
        books = _workbooks(content)
    except (struct.error, IndexError):
        raise DataError("it is damaged. Save it again.") from None
    if {book[4:6] for book in books} != {_EXCEL_97}:
        raise DataError("it is in a format from before Excel 97, whose text can be misread. Save it as .xlsx.")
    for book in books:
        at = last = 0
        while at + 4 <= len(book):
            kind, size = struct.unpack_from("<2H", book, at)
            if kind == _CONTINUE and last in _TEXTS:
                raise DataError("a long text, such as a formula's, cannot be read in this format. Save it as .xlsx.")
            at, last = at + 4 + size, kind


def _workbooks(content: bytes) -> list[bytes]:
    """The streams of that name in a compound file. One that is embedded has its own."""
    shift, _, _, directory, least, small_table, _, more = struct.unpack_from("<2H10x2I4x4I", content, 30)
    size = 1 << shift
    body, places, seen = content[size:], _numbers(content[76:512]), set()
    while more < _LAST_SECTOR and more not in seen:  # the places of a large file's table do not fit in its header
        seen.add(more)
        *others, more = _numbers(body[more * size : (more + 1) * size]) or [_LAST_SECTOR]
        places += others
    table = _numbers(b"".join(body[place * size : (place + 1) * size] for place in places))
    large = partial(_chain, body, size, table)
    entries = list(struct.iter_unpack("<64s52x2I4x", large(directory)))
    small = partial(_chain, large(entries[0][1]), 64, _numbers(large(small_table)))
    return [
        (small if length < least else large)(start)[:length]
        for name, start, length in entries
        if name.lower().startswith("workbook\0".encode("utf-16-le"))
    ]


def _chain(body: bytes, size: int, table: list[int], place: int) -> bytes:
    """The sectors from `place` on. The table gives each one's next."""
    sectors = {}
    while place < len(table) and place not in sectors:
        sectors[place] = body[place * size : (place + 1) * size]
        place = table[place]
    return b"".join(sectors.values())


def _numbers(content: bytes) -> list[int]:
    return list(struct.unpack_from(f"<{len(content) // 4}I", content))
