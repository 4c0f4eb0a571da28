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
_END, _CONTINUE, _SHEET, _TEXTS = 0x0A, 0x3C, 0x85, (0xD6, 0x204, 0x207)


def check_records(file: Path) -> None:
    """Of the stream that calamine has read. A workbook that is embedded has its own, further down."""
    with library("olefile", "excel").OleFileIO(str(file)) as storage:
        book = storage.openstream("Workbook" if storage.exists("Workbook") else "Book").read()
    if book[4:6] != _EXCEL_97:
        raise DataError("it is in a format from before Excel 97, whose text can be misread. Save it as .xlsx.")
    at, last, is_head, sheets = 0, 0, True, set()
    while at + 4 <= len(book):
        kind, size = struct.unpack_from("<2H", book, at)
        if kind == _CONTINUE and last in _TEXTS:
            raise DataError("a long text, such as a formula's, cannot be read in this format. Save it as .xlsx.")
        if is_head and kind == _SHEET:
            sheets.add(int.from_bytes(book[at + 4 : at + 8], "little"))
        sheets.discard(at)
        at, last, is_head = at + 4 + size, kind, is_head and kind != _END
    if sheets:  # calamine reads on from where each is said to start, so it has seen other records than these
        raise DataError("it is damaged: a sheet does not start where the one before it ends. Save it again.")
