"""Stata, SPSS and SAS files to columns, through ReadStat. Types come from a file's header, and never from its rows."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError
from pinqpy.io.extras import library
from pinqpy.io.options import ReadOptions, Settings
from pinqpy.io.parts import Parts
from pinqpy.io.sas import check_pages
from pinqpy.io.units import check_exact

READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
STORED = {"double": pa.float64(), "float": pa.float32(), "string": pa.string()}
"""The others are integers."""
_SAS_DATES = r"(YYMM|MMYY|YYQR?|DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|MONYY|YYMON|W(EEK|ORD)DAT[EX]|JULIAN|(E|B|IS)8601DA"
_SAS = [
    (r"(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|(E|B|IS)8601D[TNZX]|NLDATM[A-Z]*)[\d.]*", "1960", "s", "us"),
    (rf"(DATE|{_SAS_DATES}|NLDATE[A-Z]*)[\d.]*", "1960", "D", "D"),
]
_SPSS = [
    (r"(DATETIME|YMDHMS)[\d.]*", "1582-10-14", "s", "us"),
    (r"([AEJS]?DATE|QYR|MOYR|WKYR)\d*", "1582-10-14", "s", "D"),
]
_STATA = [
    (r"%-?t[cC].*", "1960", "ms", "us"),
    (r"%-?t?d.*", "1960", "D", "D"),
    *((f"%-?t{letter}.*", "1960", unit, "D") for letter, unit in (("m", "M"), ("q", "3M"), ("h", "6M"))),
]
MOMENTS = {"dta": _STATA, "sav": _SPSS, "sas7bdat": _SAS, "xport": _SAS}
"""The display formats that make a number a time: from when it counts, in what unit, and the result's unit."""

Decode = Callable[[str], str]


def read(parts: Parts) -> tuple[pa.Table, Settings]:
    """The rows. Nothing is judged from them."""
    first: dict[str, list[str] | None] = {}
    named: defaultdict[str, set[str | None]] = defaultdict(set)

    def rows(file: Path, options: ReadOptions) -> tuple[pa.Table, Settings]:
        table = _rows(file, options, named)
        for name in filter(options.wants, table.column_names):
            labels = table[name].chunk(0).dictionary.to_pylist() if pa.types.is_dictionary(table[name].type) else None
            if first.setdefault(name, labels) != labels:  # they are keys, which would show that this file is there
                raise DataError(
                    f"the labels of {name!r} differ from those in an earlier file. Give every file the same labels, "
                    f"or to keep the codes, {options.say(name, labels=False)}."
                )
        return table, {}

    return parts.read(rows)


def _rows(file: Path, options: ReadOptions, named: defaultdict[str, set[str | None]]) -> pa.Table:
    """For each column that is not ASCII, it adds to `named` its own encoding, if a stated one overrules that."""
    readstat, format = library("pyreadstat", "survey"), READERS[file.suffix.lower()]
    reader = getattr(readstat, f"read_{format}")
    if format == "xport":
        _check_records(file.read_bytes())
    try:
        given, decode = _decoding(partial(reader, metadataonly=True), file, options)
        header = reader(file, metadataonly=True, **given, **({"user_missing": True} if format == "sav" else {}))[1]
        names = [own for own in header.column_names if options.wants(decode(own))] or header.column_names
        # The values that the header declares missing come as None.
        read = partial(reader, file, disable_datetime_conversion=True, **given)
        values = _without_blanks(read, names, header) if format == "xport" else read(usecols=names)[0]
        labels = _labels(readstat, file, header, decode, options) if options.public_codebook else {}
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeError) as error:
        encoded = isinstance(error, UnicodeError) or "encoding" in str(error)
        remedy = f"To name its encoding, {options.say(encoding='cp1252')}." if encoded else "Save it again."
        raise DataError(f"it is no {file.suffix} file that can be read ({error}). {remedy}") from None
    if format == "sas7bdat":
        check_pages(file)
    columns, unlabelled = {}, []
    own_encoding = cache(partial(_named_encoding, readstat, reader, file))
    may_misread = options.unit and (options.encoding or decode is _old_stata)
    for own in names:
        name, kind = decode(own), STORED.get(header.readstat_variable_types[own], pa.int64())
        column = pa.array(values.pop(own), kind, from_pandas=True)
        if kind == pa.string() and header.variable_storage_width[own]:  # a strL is in UTF-8
            if may_misread and len(cells := column.filter(pc.invert(pc.string_is_ascii(column))).unique()):
                if options.encoding:
                    named[name].add(own_encoding())
                _check_one_reading(name, cells.to_pylist(), decode, named[name], options)
            column = column if decode is str else _decoded(name, column, decode, options)
        is_parsed = kind == pa.string() and options.types.get(name, "text") != "text"
        if is_parsed and column.null_count and name != options.unit:
            # Its key would keep a value, and 0 would lead to the person of 00.
            fault = f"has text that its file declares missing, and is read as {options.types[name]}"
            options.doubt(name, fault, "Leave its `type` out, or leave those cells empty.")
        column = options.nulled(column)
        if name == options.unit and MOMENTS[format] is _SAS and column.type == pa.float64():
            width = header.variable_storage_width[own]  # under LENGTH, SAS drops the last bytes of a float
            check_exact(name, column, 2 ** (8 * width - 11), f"in {width} bytes")
        if column.type == pa.string():
            column = pc.if_else(pc.equal(column, ""), None, column)  # how all three store missing text
        elif moment := next(
            (m for m in MOMENTS[format] if re.fullmatch(m[0], header.original_variable_types[own] or "")), None
        ):
            options.doubt(name, "is a number that is shown as a time", "Format it as a plain number.")
            column = _moments(column, *moment[1:])
        wants_text = options.types.get(name, "text") == "text" and options.of_column(name, "labels") is not False
        codes = options.nulled(pa.array(sorted(labels.get(own, ())))).drop_null().to_pylist()
        if codes and wants_text and not pa.types.is_temporal(column.type):
            column, stored = _labelled(column, {code: labels[own][code] for code in codes}), column
            options.doubt(name, "has labels in place of its codes", f"To keep them, {options.say(name, labels=False)}.")
            unlabelled += [name] * (column.null_count > stored.null_count)
        columns[name] = column
    if unlabelled:
        raise DataError(
            f"some values of {str(unlabelled)[1:-1]} have no label. Label them, or to keep the codes, "
            f"{options.say(*unlabelled, labels=False)}."
        )
    return options.cast(pa.table(columns))


def _check_records(content: bytes) -> None:
    """An .xpt file states no number of rows. It is made of records of 80 bytes."""
    if len(content) % 80:
        raise DataError("it is cut short, or is no .xpt file. Save it again.")
    if content.count(b"HEADER RECORD*******MEMB") > 1:  # the rest would pass for rows
        raise DataError("it holds several data sets. Save each in a file of its own.")


def _without_blanks(read: Callable[..., Any], names: list[str], header: Any) -> dict[str, list[Any]]:
    """These columns of an .xpt file, without the rows whose bytes are all spaces.

    At the end, those pass for padding. Were the others kept, one more person would bring all those to light.
    """
    kinds, widths = header.readstat_variable_types, header.variable_storage_width
    # Spaces are also a number, about 3.7e-40: a byte for 16 to the power -32, and the rest for a fraction.
    blanks = {
        own: "" if kind == "string" else int.from_bytes(b" " * (widths[own] - 1)) * 256.0 ** (-15 - widths[own])
        for own, kind in kinds.items()
    }
    if number := next((own for own in (*names, *kinds) if kinds[own] != "string"), None):  # only for speed
        values = read(usecols=[*{*names, number}])[0]
        if blanks[number] not in values[number]:
            return dict(values)
    values = read()[0]
    blank = tuple(map(blanks.get, values))
    is_filled = [row != blank for row in zip(*values.values(), strict=True)]
    return {name: list(compress(values[name], is_filled)) for name in names}


def _decoding(read_header: Callable[..., Any], file: Path, options: ReadOptions) -> tuple[dict[str, Any], Decode]:
    """What ReadStat is given, and what makes text of each string that it then returns.

    It passes all strings through one converter, which can keep back a cell's last letter for the next cell, as in
    Hebrew and Vietnamese. So it converts only UTF-8, EUC-TW, which Python lacks, and Latin-1, which stands for the
    bytes of any other encoding.
    """
    given: dict[str, Any] = {"output_format": "dict"}
    if not options.encoding and file.suffix.lower() == ".dta" and not _is_new_stata(file):
        return given | {"encoding": "latin1"}, _old_stata
    stated = options.encoding or read_header(file, **given)[1].file_encoding or "utf-8"
    if stated == "EUC-TW":
        return given, str
    try:
        codec = codecs.lookup(re.sub("(?i)^windows-", "cp", stated).replace("BIG-5", "big5"))
    except LookupError:
        raise UnicodeError(f"the encoding {stated} is unknown") from None
    if codec.name == "utf-8":
        return given | ({"encoding": "utf-8"} if options.encoding else {}), str
    # A column's width can cut the last character, which is then left out.
    return given | {"encoding": "latin1"}, lambda text: codec.incrementaldecoder().decode(text.encode("latin1"))


def _is_new_stata(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(31).endswith((b"<release>118", b"<release>119"))


def _old_stata(text: str) -> str:
    """Before Stata 14, a file names no encoding. Stata wrote cp1252, and other programs write UTF-8."""
    try:
        return text.encode("latin1").decode()
    except UnicodeError:
        return text.encode("latin1").decode("cp1252")


def _named_encoding(readstat: Any, reader: Callable[..., Any], file: Path) -> str | None:
    if file.suffix.lower() == ".dta":
        return "UTF-8" if _is_new_stata(file) else None
    try:
        return reader(file, metadataonly=True, output_format="dict")[1].file_encoding or None
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeError):
        return "one that cannot be read"


def _check_one_reading(
    name: str, cells: list[str], decode: Decode, named: set[str | None], options: ReadOptions
) -> None:
    """These cells are not ASCII. No guess may decide whom they name, nor may one setting that serves unlike files."""
    fault, remedy = "", "Save all files in one encoding, and state that."
    if len(names := sorted(filter(None, named))) > 1:
        fault = f"is in files that name the encodings {' and '.join(names)}"
    elif decode is _old_stata:
        # Stata wrote cp1252, pandas writes Latin-1, and others write UTF-8. Those agree on all other cells, or fail.
        if cell := next((own for own in cells if _utf8(own) or re.search("[\x80-\x9f]", own)), None):
            fault = f"has {cell.encode('latin1')!r}, in a file that names no encoding"
            remedy = f'To name it, {options.say(encoding="utf-8")}, or "cp1252" for a file from Stata itself.'
    elif options.encoding and decode is not str:
        texts = list(map(_utf8, cells))
        if None not in texts and any(texts):
            fault = f"is in UTF-8, and not in {options.encoding}"
    if fault:
        options.doubt(name, fault, remedy)


def _utf8(cell: str) -> bool | None:
    """Whether its bytes show UTF-8, and None if they rule it out. A column's width can cut the last character."""
    with suppress(UnicodeError):
        return not codecs.utf_8_decode(cell.encode("latin1"))[0].isascii()
    return None


def _decoded(name: str, column: pa.Array, decode: Decode, options: ReadOptions) -> pa.Array:
    """Each cell by itself."""
    distinct = column.dictionary_encode()
    try:
        read = list(map(decode, distinct.dictionary.to_pylist()))
    except UnicodeError as error:
        remedy = options.say(encoding="cp1251")
        raise DataError(f"{name!r} cannot be decoded ({error}). To name its encoding, {remedy} or the like.") from None
    return pa.array(read, pa.string()).take(distinct.indices)


def _labels(readstat: Any, file: Path, header: Any, decode: Decode, options: ReadOptions) -> dict[str, dict[Any, str]]:
    """By column, the labels of the values that are not missing. SAS keeps them in a catalog beside the data."""
    sets = header.value_labels
    if file.suffix.lower() == ".sas7bdat":
        catalogs = filter(Path.is_file, (file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat")))
        if not (catalog := next(catalogs, None)):
            raise DataError(
                f"its labels are in a catalog. Put that beside it, as {file.stem}.sas7bcat or formats.sas7bcat."
            )
        given, decode = _decoding(readstat.read_sas7bcat, catalog, options)
        sets = readstat.read_sas7bcat(catalog, **given)[1].value_labels
    labels = {}
    for name, label_set in header.variable_to_label.items():
        is_text, missing = header.readstat_variable_types[name] == "string", header.missing_ranges.get(name, ())
        labels[name] = {
            decode(code) if is_text else code: decode(label)
            for code, label in sets.get(label_set, sets.get(re.sub(r"\d*\.?\d*$", "", label_set), {})).items()
            # The missing values .a to .z are labelled under their letters.
            if isinstance(code, str) == is_text
            and code == code
            and not any(own["lo"] <= code <= own["hi"] for own in missing)
        }
    return labels


def _labelled(column: pa.Array, labels: dict[Any, str]) -> pa.DictionaryArray:
    """Its dictionary is the codebook's, whatever the rows hold."""
    codes = sorted(labels)
    known = pa.array([labels[code] for code in codes]).dictionary_encode()
    plain = column if column.type == pa.string() else column.cast(pa.float64())
    indices = known.indices.take(pc.index_in(plain, pa.array(codes, plain.type)))
    return pa.DictionaryArray.from_arrays(indices, known.dictionary, ordered=True)


def _moments(column: pa.Array, epoch: str, unit: str, result: str) -> pa.Array:
    """A count that no calendar has a place for is null."""
    counts = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if unit in ("s", "ms"):
        counts, unit = np.round(counts * (1000 if unit == "s" else 1)), "ms"
    valid = np.abs(counts) < (1e15 if unit == "ms" else 1e5 if "M" in unit else 1e7)
    moments = np.datetime64(epoch) + np.floor(np.where(valid, counts, 0)).astype(np.int64).astype(f"m8[{unit}]")
    return pa.array(moments.astype(f"M8[{result}]"), mask=~valid)
