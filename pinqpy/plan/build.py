"""Plans as both front ends mean them: the casts, renames and cuts around each step, and the refusals.

Nothing here is trusted. A plan built any other way is as private, since its steps never mix people by themselves; it
would only answer another question than its author meant.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from secrets import token_hex

import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind, cast_to
from pinqpy.expressions.schema import UNIT, Field, Schema
from pinqpy.expressions.tree import Column, Expr, Literal
from pinqpy.expressions.types import common_type, type_name
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.pairs import Paired
from pinqpy.plan.tables import (
    MIXES_PEOPLE,
    Concat,
    Distinct,
    Except,
    Group,
    Intersect,
    Join,
    Kind,
    Order,
    Partition,
    Plan,
    Project,
    Skip,
    Take,
)
from pinqpy.plan.windows import Window, WindowCall

Named = Iterable[tuple[str, Expr]]

_BUNDLE = 4


@lru_cache(2**14)  # each step lists all of its columns again, and a node costs a digest
def _column(name: str) -> tuple[str, Expr]:
    return name, Column(name)


def columns(names: Iterable[str]) -> tuple[tuple[str, Expr], ...]:
    return tuple(map(_column, names))


def select(source: Plan, outputs: Named) -> Plan:
    outputs = tuple(outputs)
    return source if outputs == columns(source.schema.names) else Project(source, outputs)


def with_columns(source: Plan, outputs: Mapping[str, Expr]) -> Plan:
    return Project(source, tuple(outputs.items()), extends=True) if outputs else source


def distinct(source: Plan) -> Plan:
    _keep_people_apart(source, map(Column, source.schema.names), "Taking distinct rows")
    return Distinct(source)


def group(source: Plan, keys: Named, aggregates: Iterable[tuple[str, Agg]], partial: bool = False) -> Plan:
    """With `partial`, keys need not name the person. Each person then has a row for their own part of a group."""
    keys, aggregates = tuple(keys), tuple(aggregates)
    if any(isinstance(agg, Paired) for _, agg in aggregates):
        return _group_pairs(source, keys, aggregates, partial)
    if not partial:
        _keep_people_apart(source, (value for _, value in keys), "Grouping")
    if keys == columns(name for name, _ in keys):
        return Group(source, tuple(name for name, _ in keys), aggregates)
    # Computed keys take spare names at first, so that they hide no column from the aggregates.
    spare = {spare_name(f"key {i}", source.schema): key for i, key in enumerate(keys)}
    keyed = with_columns(source, {name: value for name, (_, value) in spare.items()})
    renamed = ((name, Column(temporary)) for temporary, (name, _) in spare.items())
    return select(Group(keyed, tuple(spare), aggregates), (*renamed, *columns(name for name, _ in aggregates)))


def _group_pairs(source: Plan, keys: Named, aggregates: Sequence[tuple[str, Agg]], partial: bool) -> Plan:
    """Those of two values are formulas of plain ones."""
    names, plain = [name for name, _ in keys], dict[Agg, str]()

    def column_of(agg: Agg) -> Expr:
        return Column(plain.setdefault(agg, spare_name(f"moment {len(plain)}", names)))

    outputs = list(columns(names))
    for name, agg in aggregates:
        agg.field(name, source.schema)
        outputs.append((name, agg.exactly(column_of) if isinstance(agg, Paired) else column_of(agg)))
    return select(group(source, keys, ((name, agg) for agg, name in plain.items()), partial), outputs)


def take(source: Plan, count: int, order_by: Iterable[Order] = (), per: Sequence[Expr] = ()) -> Plan:
    """The first `count` rows, of each key of `per` if given: `DISTINCT ON` takes one."""
    _keep_people_apart(source, per, "Taking the first rows")
    return Take(source, count, tuple(order_by), tuple(per))


def skip(source: Plan, count: int, order_by: Iterable[Order] = ()) -> Plan:
    _keep_people_apart(source, (), "Skipping the first rows")
    return Skip(source, count, tuple(order_by))


def window(
    source: Plan, per: Sequence[Expr], order_by: Iterable[Order], calls: Iterable[tuple[str, WindowCall]]
) -> Plan:
    if source.kind is Kind.PEOPLE and not any(bind(key, source.schema).field.identifies for key in per):
        raise QueryError(
            "A window over private rows must stay within a person. Partition it by the unit too. "
            "Or aggregate first: a window over noisy answers is free."
        )
    return Window(source, tuple(per), tuple(order_by), tuple(calls))


def concat(*sources: Plan) -> Plan:
    """All rows of all sources, whose columns pair up by position."""
    aligned = _align(sources)
    parts = [part for plan in aligned for part in (plan.sources if isinstance(plan, Concat) else [plan])]
    if len(sources) == 2:  # perhaps a link of a chain, which can grow at either end
        parts = _bundled(parts, 1 if sources[0].steps >= sources[1].steps else -1)
    return Concat(tuple(parts))


def _bundled(parts: list[Plan], direction: int) -> list[Plan]:
    """The newest parts in bundles, as a counter carries, so that a chain of n is only about log n wide and deep."""
    parts = parts[::direction]
    while len(parts) > _BUNDLE and parts[-_BUNDLE].steps <= 2 * parts[-1].steps:
        parts[-_BUNDLE:] = [Concat(tuple(parts[-_BUNDLE:][::direction]))]
    return parts[::direction]


def union(left: Plan, right: Plan) -> Plan:
    # distinct(distinct(a) + b) is distinct(a + b), and chains stay flat.
    return distinct(concat(*(side.source if isinstance(side, Distinct) else side for side in (left, right))))


def intersect(left: Plan, right: Plan) -> Plan:
    return Intersect(*_align_sets(left, right))


def except_(left: Plan, right: Plan) -> Plan:
    return Except(*_align_sets(left, right))


def join(
    left: Plan,
    right: Plan,
    on: Sequence[tuple[Expr, Expr]],
    how: str = "inner",
    condition: Expr | None = None,
    max_matches: tuple[int, int] | None = None,
) -> Plan:
    """Join sides that share no column name. `max_matches` cuts each private side to so many rows a key."""
    pairs = [(bind(a, left.schema).field, bind(b, right.schema).field) for a, b in on]
    if left.kind is right.kind is Kind.PEOPLE and not any(_same_person(a, b) for a, b in pairs):
        raise QueryError(
            "This join pairs different people's rows, as it is on neither the unit nor a Via key. "
            f"If each value of its key has one owner, declare it in one_person= for both tables. Or: {MIXES_PEOPLE}"
        )
    types = [_common(a.type, b.type) for a, b in pairs]
    left_keys = tuple(_as(key, left.schema, kind) for (key, _), kind in zip(on, types, strict=True))
    right_keys = tuple(_as(key, right.schema, kind) for (_, key), kind in zip(on, types, strict=True))
    if max_matches is not None:
        left, right = _cut(left, max_matches[0], left_keys), _cut(right, max_matches[1], right_keys)
    both = columns(left.schema.names + right.schema.names)
    if how == "right":
        return select(Join(right, left, right_keys, left_keys, "left", condition), both)
    if how == "full":
        unmatched = Join(right, left, right_keys, left_keys, "anti", condition)
        padded = select(unmatched, [(name, Literal(None) if name in left.schema else value) for name, value in both])
        return concat(Join(left, right, left_keys, right_keys, "left", condition), padded)
    return Join(left, right, left_keys, right_keys, how, condition)


def partition(source: Plan, key: Expr, keys: pa.Array, max_parts: int | None) -> Partition:
    return Partition(source, key, keys, max_parts, token_hex(16))


def _cut(side: Plan, count: int, keys: tuple[Expr, ...]) -> Plan:
    return side if side.kind is Kind.PUBLIC else Take(side, count, per=keys)


def _same_person(a: Field, b: Field) -> bool:
    """Whether equal values are one person's: copies of one key, or two columns of one person that are not units."""
    if a.origin == b.origin:
        return a.identifies or b.identifies
    return a.identifies and b.identifies and UNIT not in (a.origin, b.origin)


def _keep_people_apart(source: Plan, keys: Iterable[Expr], doing: str) -> None:
    if source.kind is Kind.PEOPLE and not any(bind(key, source.schema).field.identifies for key in keys):
        raise QueryError(
            f"{doing} without the unit among the keys would mix people. Add the unit, or declare a key that has one "
            f"owner in one_person=. Or: {MIXES_PEOPLE}"
        )


def _align(sources: Sequence[Plan]) -> list[Plan]:
    """The sources with the first one's names and each column's common type."""
    names = sources[0].schema.names
    if any(len(plan.schema) != len(names) for plan in sources):
        widths = " and ".join(str(len(plan.schema)) for plan in sources)
        raise QueryError(f"These tables have {widths} columns. Select the same columns from each.")
    types = [reduce(_common, (plan.schema.fields[i].type for plan in sources)) for i in range(len(names))]
    return [
        select(
            plan, zip(names, map(_as, map(Column, plan.schema.names), [plan.schema] * len(names), types), strict=True)
        )
        for plan in sources
    ]


def _align_sets(left: Plan, right: Plan) -> list[Plan]:
    sides = _align((left, right))
    _keep_people_apart(Concat(tuple(sides)), map(Column, left.schema.names), "Comparing whole rows")
    return sides


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if (kind := common_type(a, b)) is None:
        raise QueryError(f"A {type_name(a)} column cannot be paired with a {type_name(b)} one. Cast one of them.")
    return kind


def _as(value: Expr, schema: Schema, kind: pa.DataType) -> Expr:
    return value if bind(value, schema).field.type == kind else cast_to(value, kind)


def spare_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "'"
    return name
