"""From the forms that users may pass to the one form that plans take."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from pinqpy.api.agg import Aggregation
from pinqpy.api.expr import to_expr
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Expr, columns_of
from pinqpy.expressions.types.constants import as_array, constant
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Key
from pinqpy.plan.tables import Order, field_of

_OPTIONS = ("epsilon", "delta", "rho", "within", "max_rows", "max_total")


def outputs(schema: Schema, positional: Iterable[object], named: Mapping[str, object]) -> list[tuple[str, Expr]]:
    """Named expressions. One given without a name takes that of its column, if it has just one."""
    found: list[tuple[str, Expr]] = []
    for item in (*positional, named):
        if isinstance(item, Mapping):
            found += [(name, to_expr(value, schema)) for name, value in item.items()]
        elif isinstance(item, list | tuple):
            found += outputs(schema, item, {})
        else:
            value = to_expr(item, schema)
            names = columns_of(value)
            found.append((next(iter(names)) if len(names) == 1 else str(value), value))
    if len(dict(found)) < len(found):
        [(twice, _)] = Counter(name for name, _ in found).most_common(1)
        raise QueryError(f"Two columns would be named {twice!r}. Name them, as in first=..., second=...")
    return found


def aggregates(schema: Schema, positional: object, named: Mapping[str, object]) -> tuple[tuple[str, Agg], ...]:
    if not isinstance(positional, Mapping | None):
        raise QueryError("Give each aggregate a name, as in n=agg.count(), or pass one dict from names to aggregates.")
    found = []
    for name, aggregation in (*(positional or {}).items(), *named.items()):
        if not isinstance(aggregation, Aggregation):
            raise QueryError(
                f"{name}= is neither an aggregate, such as agg.count(), nor an option. {did_you_mean(name, _OPTIONS)}"
            )
        found.append((name, aggregation.resolve(schema)))
    return tuple(found)


def ordering(schema: Schema, order_by: object, descending: bool | Iterable[bool]) -> list[Order]:
    values = list(order_by) if isinstance(order_by, list | tuple) else [order_by]
    directions = list(descending) if isinstance(descending, Iterable) else [descending] * len(values)
    if len(directions) != len(values) or any(constant(down)[0] not in (True, False) for down in directions):
        raise QueryError("descending= is True, False, or a list with one of those for each item of order_by.")
    return [Order(to_expr(value, schema), bool(down)) for value, down in zip(values, directions, strict=True)]


def group_keys(schema: Schema, by: list[tuple[str, Expr]], keys: Any) -> tuple[tuple[Key, ...], bool]:
    """The keys of `group_by`, and whether they are crossed.

    `keys` lists the values of the one key, or has such lists by name; or it lists whole groups, as tuples or a table.
    """
    names = [name for name, _ in by]
    fields = {name: field_of(name, value, schema) for name, value in by}
    if hasattr(keys, "columns"):  # a table or a release
        keys = _table_of(keys)
    elif not isinstance(keys, Mapping | None) and len(by) != 1:
        rows = list(keys) if isinstance(keys, Iterable) else []
        if not rows or any(not isinstance(row, tuple | list) or len(row) != len(by) for row in rows):
            raise QueryError(f"With {len(by)} key columns, keys= is a dict of lists by name, or a list of tuples.")
        columns = zip(names, zip(*rows, strict=True), strict=True)
        keys = pa.table({name: _column_of_keys(name, list(values)) for name, values in columns})
    if isinstance(keys, pa.Table):
        listed = _whole_groups(keys, fields)
        return tuple(Key(name, value, listed[name]) for name, value in by), False
    lists = keys or {} if isinstance(keys, Mapping | None) else {names[0]: keys}
    for name in lists:
        if name not in fields:
            raise QueryError(f"keys= names {name!r}, which is not a key of this group_by. {did_you_mean(name, names)}")
    listed = {name: fields[name].as_keys(values) for name, values in lists.items()}
    return tuple(Key(name, value, listed.get(name)) for name, value in by), True


def _column_of_keys(name: str, values: object) -> pa.Array:
    return as_array(values, f"keys= lists whole groups, and its column {name!r}")


def _table_of(keys: Any) -> pa.Table:
    try:
        return pa.table(keys)
    except (pa.ArrowException, OverflowError) as error:
        raise QueryError(f"keys= lists whole groups, and needs one type in each column: {error.args[0]}.") from None


def _whole_groups(table: pa.Table, fields: dict[str, Field]) -> dict[str, pa.Array]:
    if missing := [name for name in fields if name not in table.column_names]:
        raise QueryError(
            f"The table of keys has no column {missing[0]!r}. {did_you_mean(missing[0], table.column_names)}"
        )
    listed = {}
    for name, field in fields.items():
        column = _column_of_keys(name, table[name])
        codes = column.dictionary_encode("encode")
        values = field.as_keys(codes.dictionary) if len(column) else pa.array([], field.type)
        listed[name] = values.take(codes.indices)
    if pa.table(listed).group_by(list(listed)).aggregate([]).num_rows < table.num_rows:
        raise QueryError("keys= lists a group twice. List each once.")
    return listed
