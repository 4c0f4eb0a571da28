"""A first dataset file, with comments for the curator who completes it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pinqpy.io.options import BY_COLUMN, Settings, overlaid

TEMPLATE = """\
# A pinqpy dataset file. Paths are relative to it.
version = {version}

# The record of what was spent. Protect it and back it up as you do the data.
ledger = {ledger}

# A question that was paid for is answered again for free. When the rows change, state a new version.
reuse = true
{versioned}data_version = "1"{closing}

# For all queries together, {ever}. The ledger holds the same total, and refuses another.
[budget]
{budget}
{tables}{left_out}"""
TABLE = """
[tables.{name}]
{person}{table}{footer}
{advice}[tables.{name}.columns]
{columns}
"""
ADVICE = """
# A server times its replies by public ceilings on the data. Lower ones than its defaults make it quicker.
# State round numbers that analysts may know, and never an exact count:
#   ceilings = { rows = 100_000, cell_bytes = 64 }

# The table has only these columns, and analysts see them. Bounds and keys make answers more accurate.
# Take them from what is public, such as a form or a codebook, and never from the data:
#   age = { type = "integer", bounds = [0, 110] }
#   smoker = { type = "text", keys = ["no", "yes"], null_key = true }
"""
LEFT_OUT = """
# Left out. {why}
# [tables.{name}]
# {table}
"""
ONE_ROW = """\
# Each row counts as one person. If a person can have more, name their column before the first query:
#   unit = "customer_id"
"""
LIVE = "# This data changes in place, so each opening starts afresh. If it stands still, say so:\n#   "
CLOSING = """
# New rows may still join a period until so many days after its end. From then on, its answers are kept.
closed_after = 3"""
NO_FOOTER = "\n# With no footer = N, every row is data, and a last row of totals is an error."


def draft(
    settings: Mapping[str, Any],
    found: Mapping[str, tuple[Iterable[str], Settings]],
    left_out: Mapping[str, tuple[Settings, str]],
    is_live: bool = False,
) -> str:
    """The text of `settings`, with the columns that were `found` in each table and how they are read.

    Tables that are `left_out` are comments, each with the reason. It is given no row.
    """
    tables, periods = settings["tables"].items(), "periods" in settings["budget"]
    return TEMPLATE.format(
        version=settings["version"],
        ledger=_value(settings["ledger"]),
        versioned=LIVE * (not periods and is_live),
        closing=CLOSING * periods,
        ever="in each period" if periods else "ever",
        budget=_pairs(settings["budget"], "\n"),
        tables="".join(_table(name, own, *found[name], not place) for place, (name, own) in enumerate(tables)),
        left_out="".join(
            LEFT_OUT.format(why=why, name=_key(name), table=_pairs(own, "\n# "))
            for name, (own, why) in left_out.items()
        ),
    )


def _table(name: str, stated: Settings, names: Iterable[str], judged: Settings, is_first: bool) -> str:
    # What no setting can say is left to the ledger.
    unsaid = ("layouts", "margins", "pinned")
    table = stated | {key: own for key, own in overlaid(judged, stated).items() if key not in unsaid}
    columns = {column: table["columns"].get(column, {}) for column in names}
    for key in BY_COLUMN[:-1]:  # said once, if the columns that it may bear on agree
        kinds = ("date", "timestamp") if key == "date_formats" else ("integer", "float")
        own = [known for known in columns.values() if known.get("type") in kinds and known.get("json") not in kinds]
        if own and key not in table and all(key in known and known[key] == own[0][key] for known in own):
            for known in own:
                table[key] = known.pop(key)
    if "multiline" in table or any("json" in known for known in columns.values()):
        table = table | {"encoding": "utf-8", "nulls": []} | table
    return TABLE.format(
        name=_key(name),
        advice=ADVICE if is_first else "\n",
        person="" if {"unit", "rows_per_unit", "public"} & table.keys() else ONE_ROW,
        table=_pairs({key: value for key, value in table.items() if key != "columns"}, "\n"),
        footer=NO_FOOTER * ("multiline" in table and "footer" not in table),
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
