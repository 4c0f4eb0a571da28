from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from pinqpy.api.expr import coalesce, col, expr, greatest, lit, to_expr, when
from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.types import canonical, logical

COLUMNS = {
    "n": pa.array([-7, 2, None]),
    "s": pa.DictionaryArray.from_arrays(pa.array([0, 1, 0], pa.uint64()), [" Ab", "c-d"]),
    "d": pa.array([date(2024, 2, 29), date(2023, 12, 31), None]),
}
SCHEMA = Schema(tuple(Field(name, logical(column.type)) for name, column in COLUMNS.items()))
n, s, d = map(col, COLUMNS)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1 - n * 2, [15, -3, None]),
        (np.int64(14) / n, [-2, 7, None]),
        (n // 2, [-4, 1, None]),
        (n % 2, [1, 0, None]),
        (2 ** abs(-n), [128, 4, None]),
        (round(n / 4), [-2, 1, None]),
        (n.log(2), [None, 1, None]),
        ((n > 0) + 1, [1, 2, None]),
        (~(n > 0) | (s == "c-d"), [True, True, None]),
        (n.is_in({2, None}), [False, True, True]),
        (n.is_in([]), [False, False, None]),
        (n.between(-7, 1), [True, False, None]),
        (n.clip(low=0), [0, 2, None]),
        (n.clip(high=0), [-7, 0, None]),
        (greatest(n, 0), [0, 2, 0]),
        (coalesce(n.null_if(2), 0.5), [-7, 0.5, 0.5]),
        (n.bin([-np.inf, 0, 2]), [-np.inf, None, None]),
        (n.cast(pa.large_string()), ["-7", "2", None]),
        (when(n < 0).then("s").when(n > 0).then(s), ["s", "c-d", None]),
        (s.strip().upper().substring(2) + "!", ["B!", "-D!", "B!"]),
        (s.split_part("-", 2).length(), [0, 1, 0]),
        (s.matches("^c") & s.contains("-"), [False, True, False]),
        (d.day_of_week(), [4, 7, None]),
        ((d + timedelta(days=1)).date_part("month"), [3, 1, None]),
        (d.date_diff("year", np.datetime64("2025-01-01")), [1, 2, None]),
        (lit(None), [None] * 3),
    ],
    ids=str,
)
def test_values(value, expected):
    assert canonical(evaluate(bind(value.node, SCHEMA), COLUMNS, 3)).to_pylist() == expected


def test_every_way_of_writing_gives_one_expression():
    expected = (n >= 40).node
    assert to_expr(lambda row: row.n >= 40, SCHEMA) == to_expr(lambda row: row["n"] >= 40, SCHEMA) == expected
    assert to_expr("n >= 40", SCHEMA, text="sql") == expr("n >= 40").node == expected
    assert to_expr("n", SCHEMA) == n.node


def test_an_expression_prints_as_sql():
    value = when(~col("a b").is_null() & (s == "it's")).then((n + 1) * 2).otherwise(d.cast(str).length())
    assert repr(value) == (
        """CASE WHEN (NOT ("a b" IS NULL)) AND (s = 'it''s') THEN (n + 1) * 2 ELSE length(CAST(d AS VARCHAR)) END"""
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda row: 1 < row.n < 5, r"Use & \| ~"),
        (lambda row: row.n > 1 and row.n < 5, r"Use & \| ~"),
        (lambda row: row.n is None, "plain bool"),
        (lambda row: row.n == None, "is_null"),  # noqa: E711
        (lambda row: "a" in row.s, "contains"),
        (lambda row: float(row.n), "cast"),
        (lambda row: row.nn, "Did you mean 'n'"),
        (lambda row: when(row.n > 1), "then"),
        (lambda row: row.n + object(), "cannot be a constant"),
        (lambda row: row.s.is_in("ab"), "list of values"),
        (lambda row: row.d > datetime(2020, 1, 1, tzinfo=UTC), "time zone"),
        (lambda row: row.s == "\ud800", "Unicode"),
        ("n + 1", "no column"),
        (5, "lit"),
    ],
)
def test_mistakes(value, message):
    with pytest.raises(QueryError, match=message):
        to_expr(value, SCHEMA)
