"""The privacy unit of each table, as a ledger keeps it. Costs add only while they are about the same people."""

import json
import re
from ast import literal_eval
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from pinqpy.errors import DataError


@dataclass(frozen=True)
class PrivacyUnit:
    """Up to so many `rows`, or else all rows with one value of `column`, which may refer to `target` in `table`."""

    rows: int = 1
    column: str | None = None
    table: str | None = None
    target: str | None = None

    def __str__(self) -> str:
        if self.column is None:
            return "1 row" if self.rows == 1 else f"up to {self.rows:,} rows"
        return f"column {self.column!r}" + ("" if self.table is None else f" via {self.table!r}.{self.target!r}")


def check_agreement(units: Mapping[str, PrivacyUnit], table: str, unit: PrivacyUnit) -> None:
    """A table keeps its unit, and either every table has a column that names the person, or none has."""
    for other, known in units.items():
        if (other == table and known != unit) or (known.column is None) != (unit.column is None):
            raise DataError(
                f"This budget protects {known} as a person in table {other!r}, so it cannot protect {unit} "
                f"in table {table!r}. Declare the same unit as before."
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
