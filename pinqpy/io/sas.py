"""The pages of a .sas7bdat file, where ReadStat would let a row's own bytes decide how other rows are read.

It looks at a row to learn the layout in two places:

1. In a compressed file, a row that did not shrink passes for a part of the header if it starts as one does. The rows
   then fall short of their stated number, which is an error, unless it passed for the part that states that number.
2. Stat/Transfer may or may not put four bytes before a page's rows. The first row passes for those if it starts blank.
"""

import re
import struct
from pathlib import Path

from pinqpy.errors import DataError

_ROW_SIZE = b"\xf7" * 4
_KIND, _DATA, _MIXED, _UNREAD = 0x0F00, 0x0100, 0x0200, 0x9000
"""In the type of a page."""
_SKIPPED, _COMPRESSED = 1, 4
"""In the flags of a page's part."""


def check_pages(file: Path) -> None:
    """Of a file that ReadStat has read, so that its sizes and places are in range."""
    with file.open("rb") as stream:
        head = stream.read(256)
        word, shift, order = 8 if head[32] == 0x33 else 4, 4 * (head[35] == 0x33), "<" if head[37] else ">"
        number = "Q" if word == 8 else "I"
        start, size, count = struct.unpack_from(f"{order}II{number}", head, 196 + shift)
        may_lack_padding = re.match(rb"[89]\.0000.0", head[212 + shift + word :])  # as Stat/Transfer writes
        pointers, sizes = struct.Struct(f"{order}2{number}B{word - 1}x"), 0
        stream.seek(start)
        for _ in range(count):
            page = stream.read(size)
            kind, _, parts = struct.unpack_from(f"{order}3H", page, 4 * word)
            if kind & _KIND == _DATA or kind & _UNREAD:
                continue
            end = 4 * word + 8 + parts * pointers.size
            if _ROW_SIZE in page:  # only for speed
                for at, length, flags in pointers.iter_unpack(page[4 * word + 8 : end]):
                    sizes += bool(length) and not flags & (_SKIPPED | _COMPRESSED) and _ROW_SIZE in page[at : at + word]
            if may_lack_padding and kind & _KIND == _MIXED and end % 8 and page[end : end + 4] in (bytes(4), b"    "):
                raise DataError("nothing shows where its rows start. Save it again from SAS, or as an .xpt file.")
    if sizes > 1:
        raise DataError("one of its rows would be taken for its header. Save it again with COMPRESS=NO.")
