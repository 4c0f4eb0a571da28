"""What a plan knows of values: bounds, keys and nulls, through expressions and filters."""

import operator
import pickle
from dataclasses import replace
from datetime import date, timedelta
from functools import reduce

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pinqpy.api.expr import Expression, coalesce, col, greatest, least, lit, when
from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind, bind_condition, merge, narrow, value_range, with_nulls
from pinqpy.expressions.evaluate import evaluate, passes
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import MAX_DEPTH, MAX_SIZE, Call, columns_of, conjoin, conjuncts, substitute
from pinqpy.expressions.types import DATE, FLOAT, INT, NULL, STRING, TIMESTAMP, canonical
from pinqpy.expressions.types.casts import convert
from pinqpy.expressions.types.constants import plain_day

SCHEMA = Schema(
    (
        Field("age", INT, bounds=(17, 90), origin="age", identifies=True),
        Field("n", INT),
        Field("x", FLOAT),
        Field("sex", STRING, keys=pa.array(["M", "F"])),
        Field("city", STRING),
        Field("d", DATE),
        Field("t", TIMESTAMP),
        Field("tags", pa.list_(STRING), keys=pa.array(["a"])),
    )
)
age, n, x, sex, city, d, t, tags = map(col, SCHEMA.names)
ALWAYS = lit(True)


def field(value, condition=ALWAYS):
    return bind(value.node, narrow(SCHEMA, bind_condition(condition.node, SCHEMA))).field


@pytest.mark.parametrize(
    ("value", "condition", "bounds"),
    [
        (100 - 2 * age, ALWAYS, (-80, 66)),
        (age / 2, age >= 40, (20, 45)),
        (abs(age - 20) ** 2, ALWAYS, (0, 4900)),
        (1 / (age - 37), ALWAYS, None),
        (age // 10, ALWAYS, (1, 9)),
        (n % 7, ALWAYS, (0, 6)),
        (greatest(least(x, 10), 0), ALWAYS, (0, 10)),
        (least(n, age), ALWAYS, None),  # age may be null
        (age.fill_null(0), ALWAYS, (0, 90)),
        (when(x > 0).then(age), ALWAYS, (17, 90)),
        (x.clip(0, 4).sqrt(), ALWAYS, (0, 2)),
        (n, (n > 2.5) & ~(n >= 9), (3, 8)),
        (x, x.between(0, 1) | (x == 5), (0, 5)),
        (x, (x > 0) | (n > 0), None),
        (x, lit(3) > x, (None, 3)),
        (age, age > 200, (201, None)),
        (d, d < "2020-01-01 00:00:01", (None, date(2020, 1, 1))),
        (d - date(2020, 1, 1), d.between("2020-01-03", "2020-01-09"), (2, 8)),
    ],
    ids=str,
)
def test_bounds_follow(value, condition, bounds):
    assert field(value, condition).bounds == bounds


@pytest.mark.parametrize(
    ("value", "condition", "keys"),
    [
        (age, ALWAYS, None),  # declared bounds may be untrue
        (age, age >= 80, None),
        (age // 10, ALWAYS, None),
        (age, age.between(20, 22), [20, 21, 22]),
        (n, n.between(0, 10**6), None),
        (age > 40, ALWAYS, [False, True, None]),
        (age > 40, age < 99, [False, True]),
        (age.is_null(), ALWAYS, [False, True]),
        (age.clip(1, 2) * 10, ALWAYS, [10, 20, None]),
        (x.bin([0, 5, 9]), x > 0, [0, 5, None]),
        (when(x > 0).then("up").otherwise("down"), ALWAYS, ["down", "up"]),
        (when(x > 0).then("up"), ALWAYS, ["up", None]),
        (least(n, 1), n.between(0, 5), [0, 1]),
        (sex, sex != "M", ["M", "F"]),
        (sex, sex == "F", ["F"]),
        (sex.lower(), ALWAYS, ["f", "m"]),
        (sex.fill_null("?"), ALWAYS, ["?", "F", "M"]),
        (city, city.is_in(["b", "a"]) | (city == "c"), ["a", "b", "c"]),
        (city, city.is_in(["b", "a"]) & city.is_in(["b", "c"]), ["b"]),
        (city, ~city.is_in(["a"]), None),
        (city + sex, city == "a", ["aF", "aM"]),
        (city.cast(int), city.is_in(["1", "x"]), [1, None]),
        (tags.length(), ALWAYS, None),
        (d.quarter(), ALWAYS, [1, 2, 3, 4, None]),
        (d.year(), (d >= "1995-01-01") & (d < lit(date(1996, 12, 31)) + timedelta(1)), [1995, 1996]),
        (t.year(), t.between("1901-01-01", "1930-01-01"), list(range(1901, 1931))),
        (
            t.date_trunc("month").cast("date"),
            t.between("2020-01-05", "2020-02-05"),
            [date(2020, 1, 1), date(2020, 2, 1)],
        ),
    ],
    ids=str,
)
def test_keys_follow(value, condition, keys):
    found = field(value, condition).keys
    assert (found and found.to_pylist()) == keys


def test_only_a_plain_column_keeps_its_origin():
    assert field(age) == SCHEMA["age"]
    assert (field(age + 0).origin, field(age + 0).identifies) == (None, False)


def test_merging_and_outer_joins():
    small = replace(field(n, n.between(1, 2)), name="n")
    both = merge(small, field(lit(0.5)))
    assert (both.name, both.type, both.bounds, both.keys.to_pylist()) == ("n", FLOAT, (0.5, 2), [0.5, 1, 2])
    assert merge(small, SCHEMA["n"]) == SCHEMA["n"]
    assert merge(small, Field("n", NULL)).keys.to_pylist() == with_nulls(small).keys.to_pylist() == [1, 2, None]
    assert merge(SCHEMA["sex"], SCHEMA["sex"]) == with_nulls(SCHEMA["sex"]) == SCHEMA["sex"]
    with pytest.raises(QueryError, match="bigint in one table and varchar"):
        merge(small, SCHEMA["sex"])


def test_a_condition_must_be_boolean():
    with pytest.raises(QueryError, match="true or false"):
        bind_condition(age.node, SCHEMA)


def test_constants_are_folded_as_decimals():
    condition = x.between(lit(0.06) - 0.01, lit(0.06) + 0.01)
    assert passes(bind(condition.node, SCHEMA), {"x": pa.array([0.05, 0.07, 0.071])}, 3).tolist() == [True, True, False]


def call(name, *args):
    return Expression(Call(name, tuple(arg.node for arg in args)))


CONSTANTS = st.sampled_from([0, 1, -1, 2, 3, -7, 0.5, -2.5, 2**62, None]).map(lit)
COMPARISONS = st.sampled_from(["eq", "ne", "lt", "le", "gt", "ge"])
UNARY = "negate abs sign floor ceil round trunc sqrt exp ln sin"
BINARY = "add subtract multiply divide int_divide modulo floor_divide floor_modulo power least greatest coalesce nullif"
NUMBERS = st.recursive(
    st.sampled_from([n, x]) | CONSTANTS,
    lambda inner: st.one_of(
        st.builds(call, st.sampled_from(UNARY.split()), inner),
        st.builds(call, st.sampled_from(BINARY.split()), inner, inner),
        st.builds(lambda a, b, c: when(a < b).then(b).otherwise(c), inner, inner, inner),
        inner.map(lambda value: value.cast(int)),
        inner.map(lambda value: value.clip(-2, 3)),
    ),
    max_leaves=5,
)
CONDITIONS = st.recursive(
    st.builds(call, COMPARISONS, st.sampled_from([n, x]), CONSTANTS)
    | st.sampled_from(
        [n.is_null(), x.is_in([0.5, 2]), n.between(-3, 4) & x.between(-2.5, 2), n.between(1, 3) & (x > 0)]
    ),
    lambda inner: st.builds(call, st.sampled_from(["and", "or"]), inner, inner) | inner.map(operator.invert),
    max_leaves=3,
)
PAIRS = [(a, b) for a in [*range(-8, 6), 2**62, None] for b in [-np.inf, -2.5, -0.0, 0.25, 0.5, 2, 1e300, np.nan, None]]
ROWS = pa.table([pa.array([a for a, _ in PAIRS]), pa.array([b for _, b in PAIRS])], ["n", "x"]).to_batches()[0]


@settings(max_examples=600)
@given(NUMBERS, CONDITIONS)
def test_no_row_falls_outside_what_is_enforced(value, condition):
    rows = ROWS.filter(pa.array(passes(bind(condition.node, SCHEMA), ROWS, len(ROWS))))
    bound = bind(value.node, narrow(SCHEMA, bind_condition(condition.node, SCHEMA)))
    results, known = canonical(evaluate(bound, rows, len(rows))).to_pylist(), bound.field
    assert known.nullable or None not in results
    if known.keys is not None:
        assert known.implied and set(results) <= set(known.keys.to_pylist())
        assert known.nullable == (None in known.keys.to_pylist())
    low, high = known.enforced or (None, None)
    for result in set(results) - {None}:
        slack = 1e-15 * abs(result) if known.type == FLOAT and np.isfinite(result) else 0
        assert (low is None or low <= result + slack) and (high is None or result - slack <= high)


def test_ranges_of_many_rows_at_once():
    ranges = {"n": (np.array([2, 2]), np.array([4, 4])), "x": (np.array([1, -1]), np.array([2, 1]))}
    lows, highs = value_range(bind((100 * n / x).node, SCHEMA), ranges)
    assert (lows.tolist(), highs.tolist()) == ([100, -np.inf], [400, np.inf])
    lows, highs = value_range(bind(coalesce(abs(x) - 1, 0).node, SCHEMA), ranges)
    assert (lows.tolist(), highs.tolist()) == ([0, -1], [1, 0])


def test_long_sums_and_ors_work():
    total = sum(n * k for k in range(500))
    assert evaluate(bind(total.node, SCHEMA), {"n": pa.array([1])}, 1).to_pylist() == [sum(range(500))]
    condition = reduce(operator.or_, (n == k for k in range(500)))
    assert field(n, condition).keys.to_pylist() == list(range(500))
    assert passes(bind(condition.node, SCHEMA), {"n": pa.array([499, 500])}, 2).tolist() == [True, False]
    assert str(condition).count("OR") == 499


def test_a_shared_branch_is_worked_out_once():
    doubled = reduce(lambda value, _: value + value, range(60), n).node
    bound = bind(substitute(doubled, {"n": age.node}), SCHEMA)
    assert len(bound.steps) == 61
    assert evaluate(bound, {"age": pa.array([1, 8])}, 2).to_pylist() == [2**60, None]
    assert columns_of(doubled) == {"n"} and len(repr(doubled)) < 11_000


def test_limits():
    with pytest.raises(QueryError, match="deep"):
        sum([n] * (MAX_DEPTH + 1))
    with pytest.raises(QueryError, match="parts"):
        bind(coalesce(*range(MAX_SIZE)).node, SCHEMA)


def test_conjuncts():
    a, b, c = n > 1, (x > 1) | (x < 0), sex == "F"
    assert conjuncts((a & (b & c) & a).node) == [a.node, b.node, c.node]
    assert conjuncts(conjoin([a.node, b.node])) == [a.node, b.node]
    assert conjoin([]) == ALWAYS.node


def test_an_expression_is_bound_anew_when_a_column_that_it_reads_differs():
    doubled, folded = (col("n") * 2).node, (col("n") + lit(None)).node
    assert bind(doubled, SCHEMA) is bind(doubled, Schema(SCHEMA.fields[1:]))
    assert bind(doubled, Schema((Field("n", INT, bounds=(1, 2)),))).field.bounds == (2, 4)
    assert bind(doubled, Schema((Field("n", FLOAT),))).type == FLOAT
    assert bind(folded, SCHEMA).type == INT
    with pytest.raises(QueryError, match="no column 'n'"):
        bind(folded, Schema(()))
    assert pickle.loads(pickle.dumps(doubled)) == doubled


@given(st.from_regex(r"[0-2]\d{3}-[01]\d-[0-3]\d", fullmatch=True), st.sampled_from([DATE, TIMESTAMP]))
@example("0000-01-01", DATE)
@example("2023-02-29", TIMESTAMP)
@example("2024-02-29", DATE)
def test_a_constant_day_is_read_as_a_column_of_text_would_be(text, kind):
    assert plain_day(text, kind) == convert(pa.array([text]), kind)[0].as_py()
