"""Every function of expressions on the values that slow kernels down, with the time that the server's model allows.

A query can repeat one function until nothing else in its slot counts. So each must fit its own price.
"""

from collections.abc import Iterator
from datetime import timedelta
from time import process_time

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.functions.table import FUNCTIONS
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of
from pinqpy.expressions.types.arrays import sizes
from pinqpy.expressions.types.kinds import DATE, DURATION, LIMITS, STRING, TIME, TIMESTAMP
from pinqpy.server.ceilings import Size
from pinqpy.server.work.expressions import RATES, work_of
from pinqpy.server.work.units import SLICE_ROWS

TEXT_BYTES = 2**22
"""In each column of text or lists."""
NANOSECONDS = 4e6
"""A call that is allowed more gets fewer rows."""


def _values(seed):
    """By name. A tenth of each are null, at random, so that no branch is predicted."""
    random = np.random.default_rng(seed)
    signs, fractions = random.choice([-1, 1], SLICE_ROWS), random.random(SLICE_ROWS)

    def between(type):
        return pa.array(random.integers(*LIMITS[type], SLICE_ROWS).astype(f"i{type.byte_width}")).view(type)

    def texts(letters, length, start="", end=""):
        rows = min(TEXT_BYTES // len((letters[0] * length + start + end or ".").encode()), SLICE_ROWS)
        return [start + "".join(row) + end for row in random.choice(list(letters), (rows // 32, length)).tolist()] * 32

    values = {
        "overflowing": random.integers(2**62, 2**63, SLICE_ROWS) * signs,
        "least": np.full(SLICE_ROWS, -(2**63)),
        "small": random.integers(-1, 29, SLICE_ROWS),
        "huge": fractions * signs * 1e300,
        "denormal": fractions * signs * 1e-310,
        "any float": random.integers(2**64, size=SLICE_ROWS, dtype=np.uint64).view(float),
        "near one": fractions * signs * 2,
        "truth": fractions < 0.5,
        **{str(type): between(type) for type in (DATE, TIMESTAMP, TIME, DURATION)},
        "empty": texts("a", 0),
        "letter": texts("a,1", 1),
        "one letter": texts("a", 1_000),
        "two letters": texts("ab", 1_000),
        "mixed widths": texts("aɐéȺ€𐐀", 500),
        "spaces": texts(" ", 1_000, "2024-1-1"),
        "digits": texts("0123456789", 19),
        "halfway": texts("0", 1, "2.4703282292062327208828439643", "e-324"),
        "long number": texts("0123456789", 800, "1.00000000000000011102230246251565404236316680908203125"),
        "time": texts("12", 1, "2024-1-1 1:1:"),
        "numbers": (random.random((2_000, 100)) * 1e-300).tolist(),
        "whole numbers": random.integers(2**62, size=(2_000, 100)).tolist(),
        "words": [list(text) for text in texts("a1", 100)[:2_000]],
    }
    arrays = {name: own if isinstance(own, pa.Array) else pa.array(own) for name, own in values.items()}
    return {
        name: own.take(pa.array(np.arange(len(own)), mask=random.random(len(own)) < 0.1))
        for name, own in arrays.items()
    }


_TEXTS = ["a", "aa", "a" * 12 + "b", "%aa%aa%", "a%", "_a%", "(a|b)*", r"\pL+€", "(?i)é."]
_TEXTS += [r"(\pL?){9}", r"([^a]?){400}", r"\pL.....\b", r"(?i)[\x00-\x{10ffff}]" * 3]
_UNITS = ["week", "month", "hour", "isoyear"]
_TYPES = ["bigint", "double", "boolean", "varchar", "date", "timestamp", "time", "blob"]
_SETTINGS = [
    *((own,) for own in [3, -3, 0.7, timedelta(1), "%Y-%m-%d", "%V" * 50]),
    *((tuple(own),) for own in [range(60), range(-(2**63), 2**63, 2**54)]),
]
_TEXT_SETTINGS = [
    *((own,) for own in [*_TEXTS, 400, tuple("abcdefghijk")]),
    *[("a", ""), ("a", "bb"), ("a", -1), ("(a|b)*", 1), (-400, 300), (900, "€"), ("", "x", "g"), ("(.)", r"\1", "g")],
    ("a" * 12 + r"\%", "\\"),
]


def _arguments(column: str, type: pa.DataType) -> Iterator[tuple[Expr, ...]]:
    """Of which most suit only a few functions."""
    x, y = Column(column), Column(f"{column}'")
    yield from [(x,), (x, y), (x, y, x), (x, Column("small")), (Literal(0.7), x), (Literal("month"), x, y)]
    yield from [(x, Call("to_months", (Literal(1),))), (Column("truth"), x, y)]
    yield from ((x, *map(Literal, settings)) for settings in _SETTINGS + _TEXT_SETTINGS * (type == STRING))
    yield from ((Literal(unit), x) for unit in _UNITS if pa.types.is_temporal(type))
    # A long value that survives many choices.
    yield (*[Column("never"), Literal(None)] * 100, x)
    yield from ((x, *[Literal(rival)] * 100) for rival in ("", "\U0010ffff") if column == "two letters")


def _calls(types: dict[str, pa.DataType]) -> Iterator[Call]:
    """Under one of the names that have the same kernels and the same price."""
    names = {(*(resolver for _, resolver in forms), RATES.get(name)): name for name, forms in FUNCTIONS.items()}
    usual = [args for column, type in types.items() for args in _arguments(column, type)]
    casts = [(Column(column), Literal(type + suffix)) for column in types for type in _TYPES for suffix in ("", "[]")]
    for name in names.values():
        suited = {len(args) for args in usual if any(len(args) in counts for counts, _ in FUNCTIONS[name])}
        yield from (Call(name, args) for args in (casts if "cast" in name else usual) if len(args) in suited)


def shares() -> Iterator[tuple[Call, float]]:
    """For each call, its CPU time over the model's."""
    values = _values(0)
    columns = values | {f"{name}'": own for name, own in _values(1).items()}
    columns["never"] = pa.array(np.zeros(SLICE_ROWS, bool))
    schema = Schema(tuple(Field(name, own.type) for name, own in columns.items()))
    seen, lengths = set(), {name: sizes(own) for name, own in columns.items()}
    for call in _calls({name: own.type for name, own in values.items()}):
        try:
            *before, last = bind(call, schema).steps
        except QueryError:
            continue
        # Casts have calls of their own, and one constant of a type is as slow as another unless the kernel holds it.
        kind = (
            last.name,
            last.settings,
            *(arg.name or (arg.type, len(last.args) > 3 and arg.value) for arg in last.args),
        )
        if last.function and not any(term.function for term in before) and kind not in seen:
            seen.add(kind)
            yield call, _share(call, schema, {name: columns[name] for name in columns_of(call)}, lengths)


def _share(call, schema, columns, lengths):
    def allowed(rows):
        known = {name: Size(lengths[name][:rows].max(), lengths[name][:rows].sum()) for name in columns}
        return work_of(call, schema, rows, rows < SLICE_ROWS, known)[0].nanoseconds

    def taken():
        start = process_time()
        evaluate(bind(call, schema), {name: own[:rows] for name, own in columns.items()}, rows)
        return (process_time() - start) * 1e9

    rows = min(map(len, columns.values()))
    most = max(NANOSECONDS, 3 * allowed(1))
    rows = min(rows, max(int(rows * most / allowed(rows)), 2))
    share = taken() / allowed(rows)
    return share if share < 1 else min(taken(), taken()) / allowed(rows)  # others share the caches
