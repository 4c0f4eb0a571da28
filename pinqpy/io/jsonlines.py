"""JSON Lines, or one array of objects, to columns, through DuckDB's reader."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import is_normalized, normalize

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.intake import flattened
from pinqpy.errors import DataError
from pinqpy.io.cells import composed, connect, typed
from pinqpy.io.options import JSON_TYPES, ReadOptions, Settings, overlaid, type_name
from pinqpy.io.parts import Parts, decompressed, without_rare
from pinqpy.io.text import BATCH_ROWS, SPACES_ONLY, copied, decoded

JUDGING: dict[str, Any] = {
    "records": "true",
    "sample_size": -1,
    "map_inference_threshold": -1,
    "field_appearance_threshold": 0.0,
    "date_format": "%Y\1",  # no text matches it, so dates are judged as those of a CSV file are
    "timestamp_format": "%Y\1",
}
KEYS = "SELECT key, count(*) FROM (SELECT unnest(json_keys(json)) AS key FROM read_json_objects(?)) GROUP BY key"

Keys = tuple[str, ...]
"""Those that lead to a field, through the objects around it."""


def read(parts: Parts) -> tuple[pa.Table, Settings]:
    """The rows, and what was judged."""
    options = parts.options
    parts = replace(parts, is_hive=not options.is_version_1)  # there, a row that lacks a folder's key has null
    stated = {name: own["json"] for name, own in options.columns.items() if "json" in own}
    fields: dict[str, Keys] = {}
    mixed: set[str] = set()
    rows_with: Counter[str] = Counter()

    def rows(file: Path, options: ReadOptions) -> tuple[pa.Table, Settings]:
        with (
            decoded(decompressed(file), options) as stream,
            copied(stream.readline().removeprefix("\ufeff"), stream, _tidied) as path,
        ):
            found = _judged_types(db, path)
            own = {name: (name,) for name in stated} | {".".join(keys): keys for keys in found}
            types = found | {
                own[name]: _stated_type(db, path, own[name], holds, found, options) for name, holds in stated.items()
            }
            for keys, type in types.items():
                # JSON is DuckDB's type for a mixture, as of numbers and "n/a". The others would lose digits.
                name = ".".join(keys)
                inexact = type == "DOUBLE" and name not in stated and options.types.get(name, "float") != "float"
                if type in ("JSON", "HUGEINT") or inexact:
                    types[keys] = "VARCHAR"
                else:  # it lowers the first, reads "epoch" as the next two, and the last may not fit in 64 bits
                    types[keys] = re.sub(r"^(UUID|DATE|TIMESTAMP|HUGEINT)(?=$|\[)", "VARCHAR", type)
                if type.startswith("JSON") or type == "HUGEINT" or inexact:
                    mixed.add(name)
            fields.update(own)
            if options.place == "init":
                rows_with.update(dict(db.execute(KEYS, [path]).fetchall()))
            wanted = {keys: type for keys, type in types.items() if options.wants(".".join(keys))}
            printed = [keys for keys in wanted if wanted[keys] == "VARCHAR" and found.get(keys) in ("DOUBLE", "JSON")]
            _note_fractions(db, path, printed, options)
            return _left_to_folders(_select(db, path, wanted or types), parts.named(file)), {}

    with connect() as db:
        table, _ = parts.read(rows)
    # A draft also leaves out the rare keys at the top. One that most rows have, if only with null, is nobody's data.
    rare = [name for name in fields if options.place == "init" and 2 * rows_with[name] <= len(table)]
    table = without_rare(table, [*rare, *(name for name, keys in fields.items() if len(keys) > 1)], options)
    for place, field in enumerate(table.schema):
        if field.type == pa.null() and field.name in options.types.keys() - stated.keys():  # its values may come later
            table = table.set_column(place, field.name, pa.nulls(len(table), pa.string()))
            mixed.add(field.name)
    holds = {field.name: _holds(field.type, field.name in mixed) for field in table.schema if field.name in fields}
    table = pa.table(list(map(composed, table.columns)), table.column_names)  # an accent may be escaped
    table, columns = typed(table, options, quoted=fields.keys() - mixed)
    judged = {name: {"json": kind} for name, kind in holds.items() if kind and name not in stated}
    return table, overlaid({"columns": judged}, {"columns": columns})


def _note_fractions(db: duckdb.DuckDBPyConnection, path: str, printed: list[Keys], options: ReadOptions) -> None:
    """These fields may have numbers, and are read as text. As JSON, only their texts are in quotes."""
    if minded := {keys: "JSON" for keys in printed if options.minds_fractions(".".join(keys))}:
        table = _select(db, path, minded)
        for name, cells in zip(table.column_names, table.columns, strict=True):
            # DuckDB prints each float in one way, but leaves a number too large for one as its row spells it.
            powers = cells.filter(pc.match_substring_regex(cells, r"^-?[\d.]+[eE]")).cast(pa.float64())
            fractions = pc.match_substring_regex(cells, r"^-?\d+(\.\d*[1-9]0*$|[\d.]*[eE]-)")
            if pc.any(fractions).as_py() or pc.any(pc.is_inf(powers)).as_py():
                options.note_fraction(name)
            # It leaves these as they are spelt too. They are not JSON, and only Python's spellings are let through.
            words = cells.filter(pc.match_substring_regex(cells, "^-?[iInN]")).unique().to_pylist()
            for word in sorted({*words} - {"null", "NaN", "Infinity", "-Infinity"})[:1]:
                options.doubt(name, f"has the number {word}, which has several spellings", "Put it in quotes.")


def _tidied(lines: str) -> str:
    lines = SPACES_ONLY.sub("\n", "\n" + lines)[1:]
    if is_normalized("NFC", lines):
        return lines
    # The letter that ends an escape must not take the accent after it.
    return re.sub(r"(\\u\w{4}|\\.)|[^\\]+", lambda part: part[1] or normalize("NFC", part[0]), lines)


def _left_to_folders(table: pa.Table, keys: Collection[str]) -> pa.Table:
    """A file holds a folder's key only if every row does. Else one row with it would make it null in all the others."""
    lacked = [key for key in keys if key in table.column_names and table[key].null_count]
    for key in lacked:
        if table[key].null_count < len(table):
            raise DataError(
                f"only some rows have {key!r}, which a folder {key}=... gives too. Put it in all rows or in none, or "
                "rename the folders."
            )
    return table.drop_columns(lacked)


def _judged_types(db: duckdb.DuckDBPyConnection, path: str) -> dict[Keys, str]:
    def leaves(fields: Iterable[tuple[str, Any]], above: Keys) -> Iterator[tuple[Keys, str]]:
        for key, type in fields:
            yield from leaves(type.children, (*above, key)) if type.id == "struct" else [((*above, key), str(type))]

    try:
        found = db.read_json(path, **JUDGING)
    except duckdb.Error as error:
        if "non-record JSON" in str(error):
            raise DataError('it is empty, or its lines are not objects such as {"age": 39}, or a key is "".') from None
        if key := re.search(r"""keys ('.*?') and .* differ only in case|Duplicate name (".*") in struct""", str(error)):
            raise DataError(
                f"the key {(key[1] or key[2])[1:-1]!r} is also there in another case, and keys that differ only in "
                "case cannot be told apart. Spell it in one way, or give one of them another name."
            ) from None
        _find_fault(path)
        raise
    return dict(leaves(zip(found.columns, found.types, strict=True), ()))


def _find_fault(path: str) -> None:
    """DuckDB counts values and not lines, and names a later one than that at fault."""
    with open(path, encoding="utf-8") as copy:
        copy.seek(0)
        text, end = copy.read(), 0
    decoder, filled = json.JSONDecoder(), re.compile(r"\S")
    while start := filled.search(text, end):
        try:
            end = decoder.raw_decode(text, start.start())[1]
        except json.JSONDecodeError as error:
            begun = text.count("\n", 0, start.start()) + 1
            line = error.lineno if text.startswith(("[", "{\n"), start.start()) else begun
            raise DataError(f"line {line} is not JSON ({error.msg}). Mend or remove it.") from None
        except RecursionError:
            return


def _select(db: duckdb.DuckDBPyConnection, path: str, types: dict[Keys, str]) -> pa.Table:
    def nested(types: dict[Keys, str]) -> dict[str, str]:
        inner: dict[str, dict[Keys, str]] = {}
        for keys, type in types.items():
            inner.setdefault(keys[0], {})[keys[1:]] = type
        return {key: own.get(()) or str(db.struct_type(nested(own))) for key, own in inner.items()}

    # On its way to Arrow, the name would end there, and could then be another key's.
    if cut := next((name for name in map(".".join, types) if "\0" in name), None):
        raise DataError(f"the key {cut!r} has a zero character. Rename it, or list the other columns.")
    return flattened(db.read_json(path, records="true", columns=nested(types)).to_arrow_table(BATCH_ROWS))


def _stated_type(
    db: duckdb.DuckDBPyConnection, path: str, keys: Keys, holds: str, found: dict[Keys, str], options: ReadOptions
) -> str:
    """DuckDB's type for a field that is said to hold `holds`. It would round 1.5 to fit, so that is refused here."""
    name, item, lists = ".".join(keys), JSON_TYPES[holds.replace("list of ", "")], "[]" * holds.count("list of ")
    for other, type in found.items():
        # One row's number in place of an object would hide the fields of all, even if it has this name as a key too.
        is_above = name.startswith(f"{'.'.join(other)}.") and type != '"NULL"'
        if is_above and (keys not in found or _any_value(db, path, other, '^{"')):
            raise DataError(f"{'.'.join(other)!r} has values that are not objects with fields. Mend them.")
    if keys not in found:
        if any(".".join(other).startswith(f"{name}.") for other in found):
            raise DataError(f"column {name!r} has objects, which are not {holds!r}. Mend them.")
    elif item not in ("VARCHAR", "JSON"):
        fits = found[keys] in (item + lists, item.replace("DOUBLE", "BIGINT") + lists)
        if not fits and _any_value(db, path, keys, r"[^][, nul]"):  # more than nulls and empty lists
            remedy = options.say(name, json="mixed")
            raise DataError(f"column {name!r} has values that are not {holds!r}. Mend them, or {remedy}.")
    return item + lists


def _any_value(db: duckdb.DuckDBPyConnection, path: str, keys: Keys, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(_select(db, path, {keys: "JSON"})[0], pattern)).as_py())


def _holds(type: pa.DataType, mixed: bool) -> str | None:
    """The setting `json` that gives this type, if there is one."""
    if pa.types.is_list(type):
        return (item := _holds(type.value_type, mixed)) and f"list of {item}"
    name = "mixed" if mixed else {pa.time64("us"): "time", pa.null(): "null"}.get(type, type_name(type))
    return name if name in JSON_TYPES else None
