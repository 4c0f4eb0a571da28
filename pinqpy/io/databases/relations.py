"""The tables of a first dataset file: who the people are, and how foreign keys lead to them. It reads no row."""

from collections.abc import Sequence
from typing import Any

from pinqpy.errors import DataError, did_you_mean
from pinqpy.io.databases.connection import Connection, Relation


def related(
    database: Connection, unit: str | None, chosen: Sequence[str], public: Sequence[str]
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """The settings of each table by its label, with that of the people first; and why each other table is left out."""
    shared = list(map(database.find, public))
    tables = list(map(database.find, chosen)) or [own for own in database.relations() if own.is_table]
    tables = [own for own in dict.fromkeys(tables) if own not in shared]
    if not tables:
        raise DataError("it has no private table that can be read. For a view, add --table NAME.")
    by_name = {(own.schema, own.name): own for own in tables}
    links = {
        own: [(key, by_name[key.parent]) for key in database.foreign_keys(own) if by_name.get(key.parent, own) != own]
        for own in tables
    }
    if unit is None and len(tables) > 1:
        parents = dict.fromkeys(parent.label for own in tables for _, parent in links[own])
        raise DataError(
            "it has several tables, so say who the people are: --unit TABLE, or --unit TABLE.COLUMN where they are "
            f"not its primary key. Choose from: {', '.join(parents or (own.label for own in tables))}."
        )
    people, column = (tables[0], None) if unit is None else _people(database, tables, unit)
    units: dict[Relation, Any] = {people: column}
    reached = {people}
    while more := {own for own in tables if any(parent in reached for _, parent in links[own])} - reached:
        reached |= more
    ways = {
        own: [
            {"column": key.column, "table": to.label, "target": key.target} for key, to in links[own] if to in reached
        ]
        for own in tables
    }
    # A row with two ways to a person, such as a sender and a receiver, may be about both. The curator must choose.
    while ready := [
        own
        for own in tables
        if own not in units and len(ways[own]) == 1 and ways[own][0]["table"] in {known.label for known in units}
    ]:
        units |= {own: ways[own][0] for own in ready}
    settings = {own.label: {"unit": way} if way else {} for own, way in units.items()}
    left_out = {own.label: _why(ways[own], people.label) for own in tables if own not in units}
    return settings | {own.label: {"public": True} for own in shared}, left_out


def _people(database: Connection, tables: list[Relation], unit: str) -> tuple[Relation, str]:
    labels = {own.label: own for own in tables}
    if len(tables) == 1 and unit in database.columns(tables[0]):
        return tables[0], unit
    if unit in labels:
        if len(key := database.primary_key(labels[unit])) != 1:
            raise DataError(f"{unit!r} has no primary key of one column. Name the column: --unit {unit}.COLUMN")
        return labels[unit], key[0]
    columns = {f"{own.label}.{name}": (own, name) for own in tables for name in database.columns(own)}
    if unit not in columns:
        raise DataError(f"--unit takes TABLE or TABLE.COLUMN, not {unit!r}. {did_you_mean(unit, [*labels, *columns])}")
    return columns[unit]


def _why(ways: list[dict[str, str]], people: str) -> str:
    if not ways:
        return f"No foreign key of one column leads to {people!r}. Give it a unit, or make it public."
    if len(ways) == 1:
        return f"Its way to {people!r} is through {ways[0]['table']!r}, which is left out."
    return f"{' and '.join(repr(way['column']) for way in ways)} each lead to {people!r}. Make one of them its unit."
