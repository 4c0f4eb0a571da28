"""The records of an .xls file, where calamine would read one text in two ways.

It reads only the first record of a text that is not a shared one, such as a formula's. And in a file from before
Excel 97, it may guess the encoding.
"""

import struct
from pathlib import Path

from pinqpy.errors import DataError
from pinqpy.io.extras import library

XLS = bytes.fromhex("d0cf11e0a1b11ae1")
"""How such a file starts."""
_EXCEL_97 = b"\0\6"
"""The version in a workbook's first record."""
_CONTINUE, _TEXTS = 0x3C, (0xD6, 0x204, 0x207)


def check_records(file: Path) -> None:
    """Of each stream of that name, since a workbook that is embedded has its own."""
    with library("olefile", "excel").OleFileIO(str(file)) as storage:
        books = [storage.openstream(name).read() for name in storage.listdir() if name[-1].lower() == "workbook"]
    if {book[4:6] for book in books} != {_EXCEL_97}:
        raise DataError("it is in a format from before Excel 97, whose text can be misread. Save it as .xlsx.")
    for book in books:
        at = last = 0
        while at + 4 <= len(book):
            kind, size = struct.unpack_from("<2H", book, at)
            if kind == _CONTINUE and last in _TEXTS:
                raise DataError("a long text, such as a formula's, cannot be read in this format. Save it as .xlsx.")
            at, last = at + 4 + size, kind
