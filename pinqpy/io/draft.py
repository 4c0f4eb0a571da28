"""A first dataset file, with comments for the curator who completes it."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from pinqpy.io.files import type_name

TEMPLATE = """\
# A pinqpy dataset file. Paths are relative to it.
version = {version}

# The record of what was spent. Protect it and back it up as you do the data.
ledger = {ledger}

# For all queries together, ever. The ledger holds the same total, and refuses another.
[budget]
{budget}

[tables.{name}]
{person}{table}

# Analysts see all of this. Bounds and keys make answers more accurate. Take them from what
# is public, such as a form or a codebook, and never from the data:
#   age = {{ type = "integer", bounds = [0, 110] }}
#   smoker = {{ type = "text", keys = ["no", "yes"], null_key = true }}
[tables.{name}.columns]
{columns}
"""
ONE_ROW = """\
# Each row counts as one person. If a person can have more, name their column before the first query:
#   unit = "customer_id"
"""


def draft(settings: Mapping[str, Any], schema: pa.Schema) -> str:
    """The text of `settings`, which have one table, with its columns' names and types. It is given no row to copy."""
    ((name, table),) = settings["tables"].items()
    columns = {column.name: {"type": type} if (type := type_name(column.type)) else {} for column in schema}
    for column, known in table.get("columns", {}).items():
        columns[column] |= known
    return TEMPLATE.format(
        version=settings["version"],
        ledger=_value(settings["ledger"]),
        budget=_pairs(settings["budget"], "\n"),
        name=_key(name),
        person="" if {"unit", "rows_per_unit"} & table.keys() else ONE_ROW,
        table=_pairs({key: value for key, value in table.items() if key != "columns"}, "\n"),
        columns=_pairs(columns, "\n"),
    )


def _pairs(settings: Mapping[str, Any], separator: str) -> str:
    return separator.join(f"{_key(key)} = {_value(value)}" for key, value in settings.items())


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    match value:
        case str():
            return '"' + "".join(map(_escape, value)) + '"'
        case bool():
            return str(value).lower()
        case list():
            return f"[{', '.join(map(_value, value))}]"
        case dict():
            return f"{{ {_pairs(value, ', ')} }}" if value else "{}"
    return str(value)


def _escape(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    return character if character.isprintable() else "\\t" if character == "\t" else f"\\U{ord(character):08X}"
