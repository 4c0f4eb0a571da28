"""A workbook's XML, as calamine reads it rightly. It drops CDATA, and takes all text in an .ods cell for its value."""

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


def plain(file: Path) -> Path | IO[bytes]:
    """The workbook. In an .ods file, a cell is left with the text of its own paragraphs, written in one way."""
    if file.suffix.lower() in (".xls", ".xlsb") or not zipfile.is_zipfile(file):  # calamine says what is wrong with it
        return file
    with zipfile.ZipFile(file) as book:
        if "content.xml" not in book.namelist():
            parts = (book.read(name) for name in book.namelist() if name.lower().endswith(".xml"))
            if any(b"<![CDATA[" in own and re.search(rb"[<:]v(\s[^>]*)?>[^<]*<!\[CDATA", own) for own in parts):
                raise DataError("a cell's value is in CDATA, which cannot be read. Save it again from a spreadsheet.")
            return file
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as own:
            for name in {"mimetype", "META-INF/manifest.xml"} & {*book.namelist()}:
                own.writestr(name, book.read(name))
            own.writestr("content.xml", _cells_only(book.read("content.xml")))
    copy.seek(0)
    return copy


def _cells_only(xml: bytes) -> str:
    pieces: list[str] = []
    skipped = paragraphs = 0  # how deep in each the parser is

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal skipped, paragraphs
        if skipped or not _KEPT.fullmatch(name):
            skipped += 1
            return
        name = "text:p" if name == "text:h" else name
        paragraphs += name == "text:p"
        pieces.append(f"<{name}{''.join(f' {key}={quoteattr(value)}' for key, value in attributes.items())}>")

    def end(name: str) -> None:
        nonlocal skipped, paragraphs
        if skipped:
            skipped -= 1
            return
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
