"""The privacy unit of each table, as a ledger keeps it. Costs add only for the same people, in the same periods."""

import json
import re
from ast import literal_eval
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from pinqpy.errors import DataError


@dataclass(frozen=True)
class PrivacyUnit:
    """Up to so many `rows`, or else all rows with one value of `column`, which may refer to `target` in `table`."""

    rows: int = 1
    column: str | None = None
    table: str | None = None
    target: str | None = None
    periods: str | None = None
    """The length, first day and zone of the budget's periods, with spaces between."""
    time: str | None = None
    """The column that puts a row in a period."""

    def __str__(self) -> str:
        if self.column is None:
            return "1 row" if self.rows == 1 else f"up to {self.rows:,} rows"
        return f"column {self.column!r}" + ("" if self.table is None else f" via {self.table!r}.{self.target!r}")


def check_agreement(units: Mapping[str, PrivacyUnit], table: str, unit: PrivacyUnit) -> None:
    """A table keeps its unit, and either every table has a column that names the person, or none has.

    Once there are periods, they stay, and so does each table's time column. What was spent before counts in them all.
    """
    check_periods(units, unit.periods)
    for other, known in units.items():
        if other == table and known.periods and known.time != unit.time:
            was, now = (f"time={own!r}" if own else "no time column" for own in (known.time, unit.time))
            raise DataError(
                f"This budget has {was} for table {table!r}. With {now}, its rows could leave the periods that "
                "are spent. Declare the same as before."
            )
        person = replace(known, periods=unit.periods, time=unit.time)
        if (other == table and person != unit) or (known.column is None) != (unit.column is None):
            raise DataError(
                f"This budget protects {known} as a person in table {other!r}, so it cannot protect {unit} "
                f"in table {table!r}. Declare the same unit as before."
            )


def check_periods(units: Mapping[str, PrivacyUnit], periods: str | None) -> None:
    for kept in {unit.periods for unit in units.values()} - {None, periods}:
        raise DataError(
            "This budget is for each {} since {}, in {}. Other periods would forget what these have spent. "
            "Declare the same periods as before.".format(*str(kept).split())
        )


def encode_units(units: Mapping[str, PrivacyUnit]) -> str:
    return json.dumps({table: asdict(unit) for table, unit in units.items()})


def decode_units(stored: str) -> dict[str, PrivacyUnit]:
    return {
        table: _from_version_1(unit) if isinstance(unit, str) else PrivacyUnit(**unit)
        for table, unit in json.loads(stored).items()
    }


def _from_version_1(phrase: str) -> PrivacyUnit:
    """Version 1 of the ledger kept a unit as a phrase, with each name as Python's repr quotes it."""
    if rows := re.fullmatch(r"(?:up to )?(\d+) rows?", phrase):
        return PrivacyUnit(int(rows[1]))
    names = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", phrase)
    return PrivacyUnit(1, *map(literal_eval, names))
