"""An .xlsx file's XML, as calamine reads it rightly. It reads only the first piece of a value, and trims each run of a
text in several styles."""

import io
import re
import zipfile
from pathlib import Path
from typing import IO

from pinqpy.errors import DataError

_HAS_MARKUP = re.compile(rb"v(?<=[<:]v)(?:>|\s[^>]*(?<!/)>)[^<]*+<(?!/)")  # it starts with a letter for speed
_TO_VALUE = rb"[^<>]*>(?:[^<]|<(?!/?(?:[^\s:>]+:)?[cv][\s>]))*+<(?:[^\s:>]+:)?v(?:\s[^>]*)?(?<!/)>"
"""From within a cell's tag, and not from within a formula, which can have "s" too."""
_HAS_REFERENCE = re.compile(rb"""[<:]c(?=[\s>])(?![^>]*\st\s*=\s*["']str["'])%b[^<&]*&""" % _TO_VALUE)
"""In a value other than a formula's text, as in 1&#50; for 12."""
_HAS_ODD_INDEX = re.compile(rb"""t(?<=\st)\s*=\s*["']s["'](?!><v>\d{1,9}<)%b(?!(?:\s*0*\d{1,9}\s*)?<)""" % _TO_VALUE)
"""The number of a shared text, such as +1, that calamine would take for 0."""
_LOOSE_TEXT = re.compile(
    rb"""<(?:!\[CDATA\[.*?]]>|!--.*?-->|((?:[^\s:>/]++:)?t)(?:\s(?:[^>"']|"[^"]*"|'[^']*')*+)?(?<!/)>"""
    rb"(?![^\s&<][^<]*+(?<![\s;])</))",
    re.DOTALL,
)
"""What only looks like tags; or else the tag of a text, unless that is one piece with plain characters at both ends.
calamine ignores an outer element's word to keep spaces."""


def plain(file: Path) -> Path | IO[bytes]:
    if file.suffix.lower() == ".xls" or not zipfile.is_zipfile(file):  # calamine says what is wrong with it
        return file
    with zipfile.ZipFile(file) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    if any(map(_has_pieces, parts.values())):
        raise DataError(
            "a cell's value has CDATA, a comment or other markup in it, and cannot be read. Save it again from a "
            "spreadsheet."
        )
    if (kept := {name: _keeping_spaces(part) for name, part in parts.items()}) == parts:
        return file
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as own:
        for name, part in kept.items():
            own.writestr(name, part)
    copy.seek(0)
    return copy


def _keeping_spaces(part: bytes) -> bytes:
    if b"<t" not in part and b":t" not in part:  # only for speed
        return part
    return _LOOSE_TEXT.sub(lambda found: b'<%b xml:space="preserve">' % found[1] if found[1] else found[0], part)


def _has_pieces(part: bytes) -> bool:
    """Whether it is a sheet with a value that is not one run of plain characters.

    To parse it and write it again would be slow for all files, and for only these would let one cell decide.
    """
    if b"sheetData" not in part:
        return False
    return bool(
        _HAS_MARKUP.search(part) or _HAS_ODD_INDEX.search(part) or (b"&" in part and _HAS_REFERENCE.search(part))
    )
