"""A batch lays out its cubes in the slot, once it has selected their keys. So each is taken at its worst."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from pinqpy.expressions.tree import Expr, columns_of
from pinqpy.expressions.types import arrays
from pinqpy.plan.queries import Aggregate
from pinqpy.server.ceilings import Size, has_length
from pinqpy.server.work.shapes import Shape
from pinqpy.server.work.units import CALL, Work
from pinqpy.strategy.batch import SELECTED_CELLS
from pinqpy.strategy.cube import MAX_NESTING
from pinqpy.strategy.joint import unfiltered
from pinqpy.strategy.nesting import most_trials


def placing(queries: Sequence[Aggregate]) -> list[Expr]:
    """The values that decide a row's cell: keys, filters, and the conditions of counts."""
    values: list[Expr] = []
    for query in queries:
        values += [key.value for key in query.keys] + unfiltered(query.source)[1]
        values += [agg.value for _, agg in query.aggregates if agg.function == "count" and agg.value is not None]
    return list(dict.fromkeys(values))


def reading(queries: Sequence[Aggregate], shape: Shape, passes: Mapping[Aggregate, int]) -> Work:
    """Any pass may have the keys of any table. It tests the filters of all, to keep a row and again to place it."""
    each, work = shape.each + shape.evaluate(placing(queries))[0] * 2, shape.once
    for query in queries:
        sizes = shape.evaluate(key.value for key in query.keys)[1]
        work += (each + shape.hashing([*sizes, Size()], SELECTED_CELLS)) * passes[query]
    return work


def laying_out(queries: Sequence[Aggregate], shape: Shape, longest: int) -> Work:
    """Values of the same column are compared in pairs, on keys and on trials. `longest` is of the request's texts."""
    values, listed = placing(queries), Counter[str]()
    readers: dict[str, list[Expr]] = {}
    for value in values:
        for name in columns_of(value):
            readers.setdefault(name, []).append(value)
    for key, keys in dict(own for query in queries for own in zip(query.keys, query.key_lists, strict=True)).items():
        listed.update(dict.fromkeys(columns_of(key.value), len(keys or ())))
    trials = {name: listed[name] + most_trials(shape.schema[name], own) for name, own in readers.items()}
    tests = Counter(test for query in queries for test in unfiltered(query.source)[1])
    work = Work(3_000 * len(values) * (tests.total() + sum(len(query.aggregates) for query in queries)))
    for value in values:
        names = columns_of(value)
        partners = min(sum(len(readers[name]) - 1 for name in names), MAX_NESTING)
        rows = max((trials[name] for name in names), default=0)
        widths = {name: max(longest, _longest(shape.schema[name].keys)) for name in names}
        columns = {
            name: Size(most, most * rows) if has_length(shape.schema[name].type) else Size()
            for name, most in widths.items()
        }
        # Selected keys are among the rows. Each table with a filter also tries it on the keys that it shows.
        for own in replace(shape, rows=min(shape.rows, SELECTED_CELLS)), Shape(shape.schema, rows, columns):
            evaluating, sizes = own.evaluate([value])
            finding = (own.hashing(sizes) + Work(5 * CALL)) * min(MAX_NESTING / len(values), 1)
            work += (evaluating + finding) * partners + evaluating * (tests[value] * bool(partners))
    return work


def _longest(keys: pa.Array | None) -> int:
    return int(arrays.sizes(keys).max(initial=0)) if keys is not None and has_length(keys.type) else 0
