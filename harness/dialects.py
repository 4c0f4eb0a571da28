"""A small table of awkward values, and pinqpy's answers about it in another dialect."""

import json
from datetime import date, datetime
from decimal import Decimal
from math import isclose, isfinite
from pathlib import Path

import pyarrow as pa

from pinqpy import Database

RECORDS = Path(__file__).parent.parent / "tests" / "sql" / "dialects"
_DAYS = ["2024-02-29", "2023-01-01", "2021-01-31", "1999-12-31", "2024-12-30", "2000-03-05", "1969-07-20", None]
_TIMES = ["23:59:59.5", "00:00:00", "12:30:15.25", "06:00:01", "18:45:00", "00:00:00.001", "20:17:40"]
TABLE = pa.table({
    "id": range(8),
    "i": pa.array([7, -7, 0, 25, -15, 2024, None, 1], pa.int32()),
    "j": pa.array([2, 2, 3, -4, None, 5, 0, 1], pa.int32()),
    "x": [2.5, -2.5, 0.0004, 1.005, -0.5, None, 1234.5678, 0.0],
    "y": [0.5, 2.0, None, -1.5, 3.5, 1.0, 0.25, 2.675],
    "s": ["abc", " a_b% ", "", None, "Éa\\b", "a\nb\n", "12", "1.5"],
    "z": ["b", None, "a,b,,c", "x", "", "\u00a0ab\t", " -3 ", "bab"],
    "b": [True, False, None, True, False, True, None, False],
    "d": [day and date.fromisoformat(day) for day in _DAYS],
    "m": [None, *(datetime.fromisoformat(f"{day} {time}") for day, time in zip(_DAYS, _TIMES, strict=False))],
})  # fmt: skip


def database():
    db = Database(epsilon=1e9)
    db.add_public("p", TABLE)
    db.add_private("t", TABLE, rows_per_unit=1)
    return db


def of_rows(expressions):
    return f"SELECT id, {', '.join(f'{text} AS c{i}' for i, text in enumerate(expressions))} FROM p"


def ours(db, dialect, query):
    """The exact rows of a query of `p`, by their first column."""
    answer = db.sql(query, dialect=dialect, epsilon=1)
    return plain(zip(*(column.to_pylist() for column in answer.to_arrow().columns), strict=True))


def plain(rows):
    """Sorted by the first column, with values that JSON has. NaN and infinities are {}."""

    def value(cell):
        if isinstance(cell, float | Decimal):
            return float(f"{float(cell):.12g}") if isfinite(cell) else {}
        return cell if isinstance(cell, bool | int | str | None) else str(cell)

    return sorted(([*map(value, row)] for row in rows), key=lambda row: str(row[0]))


def agree(mine, theirs):
    """`theirs` is {} where the other system raised an error for the row, or went through NaN or an infinity."""
    if isinstance(mine, list):
        return len(mine) == len(theirs) and all(map(agree, mine, theirs))
    if type(mine) in (int, float) and type(theirs) in (int, float):
        return isclose(mine, theirs, rel_tol=1e-9, abs_tol=1e-9)
    return theirs == {} or (mine == theirs and type(mine) is type(theirs))


def recorded(dialect):
    return [json.loads(line) for line in (RECORDS / f"{dialect}.jsonl").read_text("utf-8").splitlines()]
