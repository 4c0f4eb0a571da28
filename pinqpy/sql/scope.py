"""What the names in a query mean. Letter case matters only between names that differ in nothing else."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column, Expr
from pinqpy.sql.text import in_main, only


@dataclass(frozen=True, eq=False)
class Entry:
    table: str
    """In lower case. Empty for a column of no table."""
    name: str
    value: Expr
    hidden: bool = False
    """Whether it takes the table's name to reach it, as it does for each side's copy of a USING column."""


class Scope:
    """The columns of a FROM clause, and behind them those of the query around it."""

    def __init__(self, entries: Sequence[Entry], outer: "Scope | None" = None, fields: Iterable[Field] = ()) -> None:
        self.entries = entries
        self.fields = {field.name: field for field in fields}
        self._outer = outer
        self._by_name: dict[str, list[Entry]] = {}
        for entry in entries:
            self._by_name.setdefault(entry.name.lower(), []).append(entry)

    @staticmethod
    def of(schema: Schema, table: str = "") -> "Scope":
        return Scope([Entry(table, name, Column(name)) for name in schema.names], fields=schema)

    def find(self, name: str, table: str = "") -> Entry | None:
        found = _of_table(self._by_name.get(name.lower(), ()), table)
        if len({entry.table for entry in found}) == 1:
            found = [entry for entry in found if entry.name == name] or found
        if len(found) > 1:
            choices = " or ".join(f"{entry.table}.{entry.name}".lstrip(".") for entry in found[:5])
            raise QueryError(f"The name {name!r} is ambiguous. Say which you mean: {choices}.")
        if not found and self._outer:
            return self._outer.find(name, table)
        return found[0] if found else None

    def get(self, name: str, table: str = "") -> Entry:
        if entry := self.find(name, table):
            return entry
        around = Scope([*self.entries, *self._outer.entries]) if self._outer else self
        names = [entry.name for entry in around.columns(table)]
        raise QueryError(f"There is no column {name!r}. {did_you_mean(name, names)}")

    def columns(self, table: str = "") -> list[Entry]:
        """What `*` or `table.*` stands for."""
        found = _of_table(self.entries, table)
        if table and not found:
            tables = (entry.table for entry in self.entries if entry.table)
            raise QueryError(f"There is no table {table!r} in this part of the query. {did_you_mean(table, tables)}")
        return found


def _of_table(entries: Iterable[Entry], table: str) -> list[Entry]:
    return [entry for entry in entries if (entry.table == table.lower() if table else not entry.hidden)]


def name_of(node: exp.Expr) -> tuple[str, str]:
    """A column's name, and its table's if it has one."""
    only(node, "this", "table", *in_main(node))
    return node.name, node.text("table")


def unused(name: str, taken: Container[str], number: int = 0) -> str:
    """`name`, numbered as DuckDB numbers a repeated column if it is taken. The search starts above `number`."""
    candidate = name
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
