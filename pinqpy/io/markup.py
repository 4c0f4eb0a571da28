"""A workbook's XML, as calamine reads it rightly. It reads only the first piece of a value in an .xlsx file, and
trims each run of a text in several styles. In an .ods cell it takes all text for the value, and the end of a table for
that of the sheet."""

import io
import re
import zipfile
from pathlib import Path
from typing import IO
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from pinqpy.errors import DataError

_KEPT = re.compile(r"(office|style|table|text):(?!(annotation|note|ruby-text)$).*")
"""The elements that make up sheets and their cells. Shapes, comments and reading aids are not among them."""
_CELLS = ("table:table-cell", "table:covered-table-cell")
_HAS_MARKUP = re.compile(rb"v(?<=[<:]v)(?:>|\s[^>]*(?<!/)>)[^<]*+<(?!/)")  # it starts with a letter for speed
_TO_VALUE = rb"[^<>]*>(?:[^<]|<(?!/?(?:[^\s:>]+:)?[cv][\s>]))*+<(?:[^\s:>]+:)?v(?:\s[^>]*)?(?<!/)>"
"""From within a cell's tag, and not from within a formula, which can have "s" too."""
_HAS_REFERENCE = re.compile(rb"""[<:]c(?=[\s>])(?![^>]*\st\s*=\s*["']str["'])%b[^<&]*&""" % _TO_VALUE)
"""In a value other than a formula's text, as in 1&#50; for 12."""
_HAS_ODD_INDEX = re.compile(rb"""t(?<=\st)\s*=\s*["']s["'](?!><v>\d{1,9}<)%b(?!(?:\s*0*\d{1,9}\s*)?<)""" % _TO_VALUE)
"""The number of a shared text, such as +1, that calamine would take for 0."""
_LOOSE_RUN = re.compile(rb"r\s*/?>\s*<(?:[^\s:>/]+:)?t(?=\s*>(?:[\s&]|[^<]*[\s;]<))")
"""The start of a run's text that may have a space at an end. calamine ignores an outer element's word to keep it."""


def plain(file: Path) -> Path | IO[bytes]:
    """The workbook. In an .ods file, a cell is left with the text of its own paragraphs, written in one way."""
    if file.suffix.lower() == ".xls" or not zipfile.is_zipfile(file):  # calamine says what is wrong with it
        return file
    with zipfile.ZipFile(file) as book:
        if "content.xml" not in book.namelist():
            parts = {name: book.read(name) for name in book.namelist()}
            if any(map(_has_pieces, parts.values())):
                raise DataError(
                    "a cell's value has CDATA, a comment or other markup in it, and cannot be read. Save it again from "
                    "a spreadsheet."
                )
            if not any(map(_LOOSE_RUN.search, parts.values())):
                return file
            parts = {name: _LOOSE_RUN.sub(rb'\g<0> xml:space="preserve"', part) for name, part in parts.items()}
        else:
            parts = {name: book.read(name) for name in {"mimetype", "META-INF/manifest.xml"} & {*book.namelist()}}
            parts["content.xml"] = _cells_only(book.read("content.xml")).encode()
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as own:
        for name, part in parts.items():
            own.writestr(name, part)
    copy.seek(0)
    return copy


def _has_pieces(part: bytes) -> bool:
    """Whether it is a sheet with a value that is not one run of plain characters.

    To write it again, as an .ods file is, would be slow for all files, and for only these would let one cell decide.
    """
    if b"sheetData" not in part:
        return False
    return bool(
        _HAS_MARKUP.search(part) or _HAS_ODD_INDEX.search(part) or (b"&" in part and _HAS_REFERENCE.search(part))
    )


def _cells_only(xml: bytes) -> str:
    pieces: list[str] = []
    skipped = paragraphs = cells = 0  # how deep in each the parser is

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal skipped, paragraphs, cells
        # Only text is left in a cell, so nothing there can start or end a cell, a row or a sheet.
        if skipped or not _KEPT.fullmatch(name) or (cells and not name.startswith("text:")):
            skipped += 1
            return
        cells += name in _CELLS
        name = "text:p" if name == "text:h" else name
        paragraphs += name == "text:p"
        pieces.append(f"<{name}{''.join(f' {key}={quoteattr(value)}' for key, value in attributes.items())}>")

    def end(name: str) -> None:
        nonlocal skipped, paragraphs, cells
        if skipped:
            skipped -= 1
            return
        cells -= name in _CELLS
        name = "text:p" if name == "text:h" else name
        paragraphs -= name == "text:p"
        pieces.append(f"</{name}>")

    def text(characters: str) -> None:
        if paragraphs and not skipped:
            pieces.append(escape(characters, {"\r": "&#13;"}))

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text
    try:
        parser.Parse(xml, True)
    except expat.ExpatError as error:
        raise DataError(f"it is damaged, or has a password ({error}). Save it again, without one.") from None
    return "".join(pieces)
