import math
import statistics
from collections import Counter, defaultdict
from fractions import Fraction

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Column
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.build import columns, select
from pinqpy.plan.tables import Distinct, Except, Group, Intersect
from tests.engine.operators.harness import COLUMNS, SCALARS, Engine, key_names, rows_of, slice_sizes, tables

X = Column("x")
NUMERIC = {
    "sum(x)": Agg("sum", X),
    "avg(x)": Agg("average", X),
    "var_samp(x)": Agg("variance", X),
    "stddev_samp(x)": Agg("stddev", X),
    "var_pop(x)": Agg("var_pop", X),
    "stddev_pop(x)": Agg("stddev_pop", X),
    "median(x)": Agg("quantile", X, fraction=0.5),
    "quantile_cont(x, 0.9)": Agg("quantile", X, fraction=0.9),
    "quantile_cont(x, 1.0)": Agg("quantile", X, fraction=1.0),
}
some_columns = st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=3, unique=True)


def by_key(keys, values, aggregates, slice_rows=2**17):
    engine = Engine(slice_rows)
    plan = Group(engine.open(pa.table({"k": keys, "x": values})), ("k",), tuple(aggregates.items()))
    return {row[0]: row[1:] for row in rows_of(engine.table(plan))}


def answer(agg, values, kind=None):
    return by_key([0] * len(values), pa.array(values, kind), {"answer": agg})[0][0]


@settings(max_examples=80)
@given(tables(), key_names, st.sampled_from(SCALARS), st.booleans(), slice_sizes)
def test_counts_and_extremes_of_any_type_by_any_keys(table, keys, value, people, slice_rows):
    groups = defaultdict(list, {} if keys or people else {((), None): []})
    for *key, who, x in rows_of(table, [*keys, "who", value]):
        groups[tuple(key), who if people else None].append(x)
    expected = Counter()
    for (key, _), values in groups.items():
        known = [x for x in values if x is not None]
        expected[
            *key, len(values), len(known), len(set(known)), min(known, default=None), max(known, default=None)
        ] += 1
    engine = Engine(slice_rows)
    aggregates = [Agg("count"), *(Agg(name, Column(value)) for name in ("count", "count_distinct", "min", "max"))]
    plan = Group(engine.open(table, "who" if people else None), tuple(keys), tuple((str(a), a) for a in aggregates))
    assert engine.rows(plan) == expected
    assert len(engine.table(plan, [])) == expected.total()


@pytest.mark.parametrize("whole", [True, False])
def test_numeric_aggregates_agree_with_duckdb(whole):
    rng = np.random.default_rng(0)
    values = rng.integers(-50, 50, 3000) if whole else rng.normal(0, 1, 3000) * 10.0 ** rng.integers(-3, 6, 3000)
    data = pa.table({"k": rng.zipf(1.3, 3000), "x": pa.array(values, mask=rng.random(3000) < 0.2)})
    expected = duckdb.from_arrow(data).aggregate(f"k, {', '.join(NUMERIC)}").fetchall()
    found = by_key(data["k"], data["x"], NUMERIC, 500)
    assert len(found) == len(expected)
    for key, *answers in expected:
        assert list(found[key]) == [x if x is None else pytest.approx(x, rel=1e-9, abs=1e-9) for x in answers]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 2), st.floats()), min_size=1, max_size=14), st.randoms(), slice_sizes)
def test_a_group_depends_on_its_own_multiset_alone(rows, random, slice_rows):
    key = rows[0][0]
    own = [x for k, x in rows if k == key]
    random.shuffle(own)
    together = by_key(*map(list, zip(*rows, strict=True)), NUMERIC, slice_rows)
    assert repr(together[key]) == repr(by_key([key] * len(own), own, NUMERIC)[key])


def test_one_row_changes_one_of_100_000_float_sums():
    rng = np.random.default_rng(1)
    keys, values = rng.integers(0, 100_000, 500_000), rng.lognormal(0, 8, 500_000)
    order = rng.permutation(np.delete(np.arange(500_000), values.argmax()))
    total = {"total": Agg("sum", X)}
    before, after = by_key(keys, values, total), by_key(keys[order], values[order], total, 70_000)
    assert [key for key in before if before[key] != after.get(key)] == [keys[values.argmax()]]


@settings(max_examples=50)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=9))
def test_a_float_sum_is_nearly_exact(values):
    exact, error = sum(map(Fraction, values)), Fraction(max(map(abs, values))) * len(values) / 2**62
    assert abs(Fraction(answer(Agg("sum", X), values)) - exact) <= error + abs(exact) / 2**52


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        ("sum", [2**63 - 1, 1], None),
        ("sum", [-(2**63), -1], None),
        ("sum", [2**63 - 1, 2**63 - 1, -(2**63)], 2**63 - 2),
        ("sum", [True, True, None, False], 2),
        ("sum", [math.inf, 1.0], math.inf),
        ("sum", [math.inf, -math.inf], None),
        ("sum", [1.7e308, 1.7e308], None),
        ("sum", [1.7e308, 1.7e308, -1.7e308], 1.7e308),
        ("sum", [5e-324, 5e-324, math.nan], 1e-323),
        ("average", [1.7e308, 1.7e308], 1.7e308),
        ("average", [2**62, 2**62], 2.0**62),
        ("variance", [0.1] * 7, 0.0),
        ("variance", [1.0], None),
        ("variance", [math.inf, 1.0], None),
        ("variance", [1e15 + 1, 1e15 + 2, 1e15 + 4], pytest.approx(statistics.variance([1, 2, 4]))),
        ("stddev_pop", [1e308, -1e308], 1e308),
    ],
)
def test_extreme_values(function, values, expected):
    assert answer(Agg(function, X), values) == expected


def test_lists_can_be_counted_but_have_no_least():
    lists = [[1], [1], [], None, [None]]
    assert answer(Agg("count_distinct", X), lists) == 3
    with pytest.raises(QueryError, match="select_many"):
        answer(Agg("min", X), lists)


def test_bounds_clamp_first():
    assert answer(Agg("sum", X, (0, 10)), [-5, 3, 99, None]) == 13
    assert answer(Agg("sum", X, (-1e30, 2.5)), [-5, 3]) == -3
    assert answer(Agg("average", X, (0, 2.5)), [-5, 3]) == 1.25
    assert answer(Agg("quantile", X, (0, 1), 0.5), [-math.inf, math.inf, math.nan]) == 0.5


def test_both_zeros_are_one_key_printed_one_way():
    assert repr(by_key([-0.0, 0.0, -0.0], [-0.0] * 3, {"n": Agg("count"), "m": Agg("min", X)})) == "{0.0: (3, 0.0)}"


@settings(max_examples=70)
@given(st.data(), some_columns, st.booleans(), slice_sizes)
def test_distinct_and_set_operations(data, names, people, slice_rows):
    engine, sides, sets = Engine(slice_rows), [], []
    for _ in range(2):
        table = data.draw(tables(sorted({"who", *names})))
        sides.append(select(engine.open(table, "who" if people else None), columns(names)))
        sets.append(set(rows_of(table, [*names, "who"] if people else names)))
    for plan, expected in [
        (Distinct(sides[0]), sets[0]),
        (Intersect(*sides), sets[0] & sets[1]),
        (Except(*sides), sets[0] - sets[1]),
    ]:
        assert engine.rows(plan) == Counter(row[: len(names)] for row in expected)


@pytest.mark.parametrize("changed", [0, 5_999])
def test_a_key_that_follows_the_person_in_all_rows_but_one_still_splits_them(changed):
    who = np.random.default_rng(0).integers(50, size=6_000)
    key, engine = who * 7 + (np.arange(6_000) == changed), Engine()
    plan = Group(engine.open(pa.table({"who": who, "key": key}), "who"), ("key",), (("n", Agg("count")),))
    assert engine.rows(plan) == Counter(Counter(key.tolist()).items())
