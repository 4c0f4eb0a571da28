"""Windows over a person's rows give what DuckDB gives, and never reach another person's."""

import warnings

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from harness.rows import rows_of
from pinqpy import PrivateTable, QueryError, agg, col, window
from pinqpy.engine.operators.ranks import sorted_rows
from pinqpy.expressions.tree import Column
from pinqpy.plan.windows import Window
from pinqpy.sql import compile_sql


def purchases(rows=400, seed=0):
    random = np.random.default_rng(seed)

    def gaps(values):
        return pa.array(values, mask=random.random(rows) < 0.15)

    return pa.table({
        "u": random.integers(0, 25, rows),
        "id": random.permutation(rows),
        "day": gaps(np.datetime64("2020-01-01") + random.integers(0, 40, rows).astype("m8[D]")),
        "n": gaps(random.integers(-5, 6, rows)),
        "x": gaps(random.integers(-40, 40, rows) / 4),
        "s": gaps(random.choice(["a", "bb", "c", "ä"], rows)),
    })  # fmt: skip


def exact_rows(table, select):
    """The private rows of a SELECT."""
    query = compile_sql(f"SELECT COUNT(*) FROM ({select})", {"t": table._plan})
    return rows_of(table._then(query.sources[0]))


def duckdb_rows(t, select):
    return rows_of(PrivateTable(duckdb.sql(select).to_arrow_table(), epsilon=1, rows_per_unit=1))


TOTAL = "PARTITION BY u ORDER BY day, id"
TIED = "PARTITION BY u ORDER BY day DESC NULLS FIRST"
CALLS = [
    *(f"{call} OVER ({TOTAL})" for call in ("row_number()", "ntile(3)", "ntile(40)", "lag(s)", "lead(x, 2)")),
    *(f"{call} OVER ({TOTAL})" for call in ("lag(n, 1, 99)", "lag(n, -1)", "lag(n IGNORE NULLS)", "lag(day)")),
    *(f"{call} OVER ({TOTAL})" for call in ("first_value(s)", "last_value(x IGNORE NULLS)", "nth_value(n, 3)")),
    *(f"{call} OVER ({TIED})" for call in ("rank()", "dense_rank()", "percent_rank()", "cume_dist()", "max(s)")),
    *(f"{call} OVER (PARTITION BY u, s)" for call in ("count(DISTINCT n)", "median(x)", "min(day)", "count(*)")),
    "sum(x) FILTER (WHERE n > 0) OVER (PARTITION BY u ORDER BY s, n)",
    "sum(x) OVER (PARTITION BY u ORDER BY day RANGE BETWEEN INTERVAL 7 DAY PRECEDING AND CURRENT ROW)",
    *(
        f"count(*) OVER (PARTITION BY u ORDER BY {order} RANGE BETWEEN INTERVAL 36 HOUR PRECEDING AND {end})"
        for order in ("day", "day DESC")
        for end in ("INTERVAL 60 HOUR FOLLOWING", "INTERVAL 1 HOUR PRECEDING")
    ),
    "sum(x) OVER (w ROWS 2 PRECEDING)",
]
FRAMES = [
    f"{TOTAL} ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    f"{TOTAL} ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
    f"{TOTAL} ROWS BETWEEN 5 PRECEDING AND 3 PRECEDING",
    f"{TIED} GROUPS BETWEEN 1 PRECEDING AND 2 FOLLOWING",
    "PARTITION BY u ORDER BY n RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    "PARTITION BY u ORDER BY x DESC RANGE BETWEEN 2.5 PRECEDING AND UNBOUNDED FOLLOWING",
    TIED,
]
CALLS += [
    f"{call} OVER ({frame})" for call in ("count(s)", "sum(x)", "avg(n)", "min(x)", "max(day)") for frame in FRAMES
]
CALLS += [f"CAST(sum(n) OVER ({frame}) AS BIGINT)" for frame in FRAMES]


@pytest.mark.parametrize("call", CALLS)
def test_a_window_equals_duckdb(call, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", 16)  # several shares
    select, t = f"SELECT u, id, {call} AS v FROM t WINDOW w AS ({TOTAL})", purchases()
    assert exact_rows(PrivateTable(t, epsilon=1, unit="u"), select) == duckdb_rows(t, select)


def test_qualify_and_windows_over_a_persons_groups_equal_duckdb():
    t = purchases()
    for select in (
        "SELECT u, s FROM t QUALIFY row_number() OVER (PARTITION BY u ORDER BY id) <= 2",
        "SELECT u, s, sum(x) / sum(sum(x)) OVER (PARTITION BY u) AS share FROM t WHERE x > 0 GROUP BY u, s",
        "SELECT u, s, rank() OVER (PARTITION BY u ORDER BY count(*)) AS r FROM t GROUP BY ALL QUALIFY r = 1",
    ):
        twin = select.replace("BY ALL", "BY u, s")
        assert exact_rows(PrivateTable(t, epsilon=1, unit="u"), select) == duckdb_rows(t, twin)


def test_a_persons_results_depend_on_no_order_of_rows_and_on_nobody_else():
    rows = purchases().drop_columns("id")
    giant = pa.Table.from_pylist([{"u": -1, "x": x} for x in (1e300, float("inf"), 1e-300)], rows.schema)
    rows = rows.set_column(3, "x", pa.compute.divide(rows["x"], 7.0))
    select = (
        "SELECT *, lag(x) OVER w AS a, sum(x) OVER (w ROWS 1 PRECEDING) AS b FROM t "
        "WHERE u >= 0 OR x > 0 WINDOW w AS (PARTITION BY u ORDER BY s)"
    )
    shuffled = pa.concat_tables([giant, rows.take(np.random.default_rng(1).permutation(len(rows)))])
    one, other = (PrivateTable(data, epsilon=1, unit="u") for data in (rows, shuffled))
    vars(other._curator.catalog.engine)["salt"] = one._curator.catalog.engine.salt
    ours, theirs = exact_rows(one, select), exact_rows(other, select)
    assert not ours - theirs and sum((theirs - ours).values()) == 3


@pytest.mark.parametrize("per", [(), (Column("shared"),)])
def test_the_engine_keeps_a_window_within_a_person_whatever_it_is_partitioned_by(per):
    table = PrivateTable({"u": [1, 1, 2], "shared": [0, 0, 0]}, epsilon=1, unit="u")
    plan = Window(table._plan, per, (), (("n", window.row_number()),))
    assert rows_of(table._then(plan)) == {(1, 0, 1): 1, (1, 0, 2): 1, (2, 0, 1): 1}


@pytest.mark.parametrize(
    "person, call, message",
    [
        ({"unit": "u"}, "row_number() OVER (PARTITION BY s)", "within a person"),
        ({"rows_per_unit": 1}, "row_number() OVER (PARTITION BY u)", "no unit"),
        ({"unit": "u"}, "stddev(x) OVER (PARTITION BY u ORDER BY id)", "whole partition"),
        ({"unit": "u"}, "sum(x) OVER (PARTITION BY u ORDER BY s RANGE BETWEEN CURRENT ROW AND 'a' FOLLOWING)", "times"),
        ({"unit": "u"}, "lag(x) OVER other", "no window 'other'"),
        ({"unit": "u"}, "lags(x) OVER (PARTITION BY u)", "Did you mean 'lag'"),
        ({"unit": "u"}, "lag(lag(x) OVER (PARTITION BY u)) OVER (PARTITION BY u)", "in a subquery"),
    ],
)
def test_a_window_that_cannot_be_answered_is_refused_for_free(person, call, message):
    table = PrivateTable(purchases(), epsilon=1, **person)
    with pytest.raises(QueryError, match=message):
        table.sql(f"SELECT COUNT(v) FROM (SELECT {call} AS v FROM t)", epsilon=1)
    assert not table.budget.history()


def test_python_makes_the_same_windows():
    table = PrivateTable(purchases(), epsilon=1, unit="u")
    made = table.group_by("u").window(
        order_by=["day", "id"], rows=(-2, 0), k=window.row_number(), before=window.lag("day"), recent=agg.sum("x")
    )
    select = "SELECT *, row_number() OVER w, lag(day) OVER w, sum(x) OVER (w ROWS 2 PRECEDING) FROM t WINDOW w AS ({})"
    assert rows_of(made) == exact_rows(table, select.format(TOTAL))
    assert made.where(col("k") <= 3).schema["k"].keys.to_pylist() == [1, 2, 3]


def test_rows_sort_by_any_number_of_bits():
    random = np.random.default_rng(2)
    keys = [random.integers(0, 3, 999), random.integers(0, 2**63, 5).take(random.integers(0, 5, 999))]
    keys = [key.astype(np.uint64) for key in (*keys, random.integers(0, 2**63, 999) >> random.integers(0, 64, 999))]
    assert np.array_equal(sorted_rows(keys), np.lexsort(keys[::-1]))


def test_no_warning_tells_of_an_empty_frame_or_of_both_infinities():
    table = PrivateTable({"u": [1, 1, 1], "x": [-np.inf, np.inf, np.inf]}, unit="u", epsilon=9)
    frame = "PARTITION BY u ORDER BY x ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table.sql(f"SELECT COUNT(a) FROM (SELECT AVG(x) OVER ({frame}) AS a FROM t)", epsilon=1, max_rows=2)
    assert not caught


@pytest.mark.parametrize("call", CALLS)
def test_a_window_of_no_rows_has_none(call):
    select = f"SELECT {call} AS v FROM t WHERE id < 0 WINDOW w AS ({TOTAL})"
    assert not exact_rows(PrivateTable(purchases(), epsilon=1, unit="u"), select)


@pytest.mark.parametrize("who", [1, 2])
def test_a_fault_in_a_window_shows_with_no_rows_too(who, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.operators.windows._evaluate", lambda *_: 1 / 0)
    table = PrivateTable({"u": [1]}, epsilon=1, unit="u").where(col("u") == who)
    with pytest.raises(ZeroDivisionError):
        rows_of(table.group_by("u").window(n=window.row_number()))


@pytest.mark.parametrize("bounds", [(np.nan, 1), ("a", "b"), (0, 10**400), (None, "b"), (3, 1), (1,), 5], ids=type)
@pytest.mark.parametrize("step", ["window", "aggregate"])
def test_bad_bounds_of_an_exact_aggregate_are_refused_as_it_is_named(step, bounds):
    people = PrivateTable(purchases(), epsilon=1, unit="u").group_by("u")
    with pytest.raises(QueryError):
        getattr(people, step)(v=agg.sum("x", bounds=bounds))


@pytest.mark.parametrize("bounds", [(0, None), (0, np.inf), (0, 9)])
def test_an_exact_aggregate_may_leave_a_bound_open(bounds):
    people = PrivateTable({"u": [1, 1], "x": [-4, 3]}, epsilon=1, unit="u").group_by("u")
    assert rows_of(people.window(order_by="x", v=agg.sum("x", bounds=bounds))) == {(1, -4, 0): 1, (1, 3, 3): 1}
