"""What a person is in a private table, and what is public about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pinqpy.errors import QueryError
from pinqpy.plan.limits import whole
from pinqpy.storage.units import PrivacyUnit


@dataclass(frozen=True)
class Via:
    """A row belongs to the person of the row of `table` whose `target` equals this row's `column`."""

    column: str
    table: str
    target: str


@dataclass(frozen=True)
class Declaration:
    """What the curator says of a private table."""

    unit: str | Via | None = None
    rows_per_unit: int | None = None
    """If neither this nor `unit` is stated, a row is a person, unless the data casts doubt on that."""
    missing_unit: str = "error"
    bounds: Mapping[str, Any] | None = None
    keys: Mapping[str, Any] | None = None
    one_person: Sequence[str] = ()
    """Columns such as an order or a session, each of whose values has one owner. Privacy does not rest on that."""
    time: str | None = None
    """The column of dates or timestamps that puts each row in a period."""

    def __post_init__(self) -> None:
        owned = self.one_person or ()
        vars(self)["one_person"] = tuple(owned) if isinstance(owned, list | tuple) else (owned,)
        if owned and self.unit is None:
            raise QueryError("one_person= needs unit=, which says whose each value is. Give both.")
        if not isinstance(self.unit, str | Via | None):
            raise QueryError(f"unit is the name of one column, or a Via, not {self.unit!r}.")
        if self.most_rows > 1 and self.unit is not None:
            raise QueryError("Give unit= or rows_per_unit=, not both. With a unit, max_rows= bounds each query.")
        if self.missing_unit not in ("error", "drop"):
            raise QueryError(f"missing_unit is 'error' or 'drop', not {self.missing_unit!r}.")
        if not all(isinstance(known, Mapping | None) for known in (self.bounds, self.keys)):
            raise QueryError(
                "bounds= and keys= go by column, as in bounds={'age': (0, 100)}, keys={'sex': ['F', 'M']}."
            )

    @property
    def most_rows(self) -> int:
        return 1 if self.rows_per_unit is None else whole(self.rows_per_unit, "rows_per_unit")

    @property
    def named(self) -> list[object]:
        """The columns that it names."""
        unit = getattr(self.unit, "column", self.unit)
        return [unit, *(self.bounds or ()), *(self.keys or ()), *self.one_person, self.time]

    @property
    def privacy_unit(self) -> PrivacyUnit:
        if isinstance(self.unit, Via):
            return PrivacyUnit(column=self.unit.column, table=self.unit.table, target=self.unit.target)
        return PrivacyUnit(self.most_rows, self.unit)
