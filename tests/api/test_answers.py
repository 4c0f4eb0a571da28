"""Answers through the public API: exact with the noise off, and sound at the edges with it on."""

import datetime as dt
import json
import math
import random
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pinqpy import DataError, DataWarning, PrivateTable, QueryError, agg, col, public, when

ONE = {"epsilon": 1}


def private(data, **options):
    return PrivateTable(data, **{"epsilon": 1e6, "delta": 0.5, **options})


def rows(release):
    return [tuple(row.values()) for row in release.to_arrow().to_pylist()]


def approx(expected):
    return [pytest.approx(row, rel=1e-6, abs=1e-6) for row in expected]


@pytest.mark.parametrize("unit", [None, "fnlwgt"])
def test_every_aggregate_equals_duckdbs(adult, noise_off, unit):
    older = (
        private(adult, unit=unit).where(lambda row: row.age >= 30).with_columns(rate=col("age") / col("education_num"))
    )
    release = older.group_by("sex", "workclass").noisy_aggregate(
        n=agg.count(),
        known=agg.count("occupation"),
        rich=agg.count().where(col("income") == ">50K"),
        jobs=agg.count_distinct("occupation"),
        net=agg.sum(col("capital_gain") - col("capital_loss")),
        hours=agg.average("hours_per_week", (1, 99)),
        variance=agg.variance("rate"),
        stddev=agg.stddev("age", (17, 90)),
        **ONE,
    )
    expected = duckdb.sql("""
        SELECT sex, workclass, count(*), count(occupation), count_if(income = '>50K')::BIGINT,
            count(DISTINCT occupation), sum(capital_gain - capital_loss)::DOUBLE, avg(hours_per_week),
            coalesce(var_samp(age / education_num), 0), coalesce(stddev(age), 0)
        FROM adult WHERE age >= 30 GROUP BY ALL ORDER BY ALL
    """).fetchall()
    assert [row[:6] for row in rows(release)] == [row[:6] for row in expected]
    assert [row[6:] for row in rows(release)] == [pytest.approx(row[6:], rel=1e-5, abs=5e-3) for row in expected]


LEFT = {"k": [1, 1, 2, 3, None, None], "x": [10, 10, 20, 30, 40, 50]}
RIGHT = {"k": [1, 2, 2, 4, None], "x": [10, 21, 22, 44, 40]}
TRANSFORMS = {
    "SELECT DISTINCT * FROM a": (lambda a, b: a.distinct(), 1),
    "FROM a UNION ALL FROM b": (lambda a, b: a.concat(b.select("x", "k")), 2),
    "FROM a UNION FROM b": (lambda a, b: a.union(b), 2),
    "FROM a INTERSECT FROM b": (lambda a, b: a.intersect(b), 2),
    "FROM a EXCEPT FROM b": (lambda a, b: a.except_(b), 2),
    "FROM a ORDER BY x DESC LIMIT 2": (lambda a, b: a.take(2, "x", descending=True), 2),
    "FROM a ORDER BY k, x OFFSET 3": (lambda a, b: a.skip(3, ["k", "x"]), 1),
    "SELECT k, sum(x) x FROM a GROUP BY k": (lambda a, b: a.group_by("k").aggregate(x=agg.sum("x")), 2),
    "SELECT x // 20 k, max(k) x FROM a GROUP BY 1": (
        lambda a, b: a.group_by(k=col("x") // 20).aggregate(x=agg.max("k")),
        2,
    ),
    "SELECT k, b.x FROM a JOIN b USING (k)": (
        lambda a, b: a.join(b, "k", max_matches=(2, 3)).select("k", x="x_right"),
        10,
    ),
    "SELECT k, b.x FROM a LEFT JOIN b USING (k)": (
        lambda a, b: a.join(public(RIGHT), "k", "left").select("k", x="x_right"),
        2,
    ),
    "SELECT k, a.x FROM a RIGHT JOIN b USING (k)": (lambda a, b: a.join(public(RIGHT), "k", "right"), 4),
    "SELECT k, a.x FROM a FULL JOIN b USING (k)": (lambda a, b: a.join(public(RIGHT), "k", "full"), 4),
    "FROM a SEMI JOIN b USING (k)": (lambda a, b: a.join(public(RIGHT), "k", "semi"), 1),
    "FROM a ANTI JOIN b ON a.x = b.x": (lambda a, b: a.join(public(RIGHT), {"x": "x"}, "anti"), 1),
}


@pytest.mark.parametrize("sql", TRANSFORMS)
def test_each_transformation_means_what_sql_does_at_its_stability(sql, noise_off):
    a, b = pa.table(LEFT), pa.table(RIGHT)
    sides = private(pa.concat_tables([a.append_column("a", [[True] * 6]), b.append_column("a", [[False] * 5])]))
    transform, stability = TRANSFORMS[sql]
    result = transform(sides.where("a").select("k", "x"), sides.where(~col("a")).select("k", "x"))
    grid = result.group_by("k", "x", keys={"k": [*range(5), None], "x": [*range(100), None]}).noisy_count(**ONE)
    expected = duckdb.sql(f"SELECT k::BIGINT, x::BIGINT, count(*) FROM ({sql}) GROUP BY ALL ORDER BY ALL").fetchall()
    assert [row for row in rows(grid) if row[2]] == expected
    assert result.stability == stability


def test_select_many_keeps_the_first_items(noise_off):
    tags = private({"tags": [["a", "b", "c"], None, [], ["b"]]}, keys={"tags": ["a", "b", "c"]})
    items = tags.select_many("tags", max_rows=2)
    assert rows(items.group_by("tags").noisy_count(**ONE)) == [("a", 1), ("b", 2), ("c", 0)] and items.stability == 2


def test_a_row_that_matches_many_is_paid_for_or_refused():
    t = private({"k": [1] * 1000})
    assert t.join(public({"k": [1] * 1000 + [None] * 5000}), "k").stability == 1000
    assert t.join(public({"k": [2**53, 2**53 + 1]}), [(col("k") * 1.0, "k")]).stability == 2  # equal once cast
    assert t.join(public({"k": pa.array([], pa.int64())}), "k", how="left").stability == 1
    assert t.join(t.group_by("k").aggregate(n=agg.count()), "k", max_matches=(3, 1)).stability == 2 + 4 * 3
    with pytest.raises(QueryError, match="max_matches"):
        t.join(t, "k")


@pytest.mark.parametrize("wrap", [dict, pa.table, pd.DataFrame, pl.DataFrame, lambda d: pa.table(d).to_reader(1)])
def test_each_kind_of_input(wrap, noise_off):
    data = {"s": ["a", "b", None, "a"], "x": [1.5, None, 2.0, 4.0]}
    release = private(wrap(data)).group_by("s", keys=["a", None]).noisy_sum("x", (0, 4), **ONE)
    assert rows(release) == [("a", 5.5), (None, 2.0)]


@pytest.mark.parametrize(
    "kind, values",
    [
        *((kind, ["a", "b"]) for kind in (pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string()))),
        *((kind, [1, 2]) for kind in (pa.int8(), pa.uint64(), pa.float32())),
        (pa.bool_(), [False, True]),
        (pa.decimal128(9, 2), [Decimal("0.07"), Decimal("1.10")]),
        (pa.date64(), [dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        (pa.timestamp("ns"), [dt.datetime(2020, 1, 1, 5), dt.datetime(2020, 1, 1, 6)]),
    ],
    ids=str,
)
def test_each_type_serves_as_a_key_however_it_is_chunked(kind, values, noise_off):
    first, second = values
    whole = pa.array([second, first, second, None, second], kind)
    t = private(pa.table({"k": pa.chunked_array([whole[1:3], whole[:0], whole[3:]])}))
    listed, selected = (t.group_by("k", keys=keys).noisy_count(**ONE) for keys in ([*values, None], None))
    assert listed["count"].to_pylist() == [1, 2, 1] and rows(listed) == rows(selected)
    assert [part.noisy_count(**ONE) for part in t.partition("k", values).values()] == [1, 2]


@pytest.mark.parametrize("wrap", [dict, lambda columns: pd.DataFrame(columns, copy=False)])
def test_a_table_is_a_snapshot(wrap, noise_off):
    values = np.array([1, 2, 3])
    t = private(wrap({"x": values}))
    values[:] = 9
    assert t.noisy_sum("x", (0, 9), **ONE) == 6


def test_order_and_chunking_change_nothing(noise_off):
    generator = random.Random(1)
    data = pa.table({"k": [generator.choice("abc") for _ in range(999)], "x": [generator.random() for _ in range(999)]})
    shuffled = pa.Table.from_batches(data.take(generator.sample(range(999), 999)).to_batches(7))
    named = {"s": agg.sum("x", (0, 1)), "v": agg.variance("x", (0, 1))}
    assert len({tuple(rows(private(t).group_by("k").noisy_aggregate(named, **ONE))) for t in (data, shuffled)}) == 1


def test_large_integers_neither_wrap_nor_round(noise_off):
    assert private({"x": np.full(9, 2**31 - 1, np.int32)}).noisy_sum("x", (0, 2**31), **ONE) == 9 * (2**31 - 1)
    assert private({"x": [2**40 + 1] * 3}).noisy_sum("x", (0, 2**45), **ONE) == 3 * (2**40 + 1)
    huge = private({"x": [2**62, 2**62 + 2**20] * 5000})
    for bounds in ((0, 2**63 - 1), (2**62, 2**62 + 2**20), (-(2**63), 2**63 - 1)):
        assert huge.noisy_average("x", bounds, **ONE) == pytest.approx(2**62 + 2**19, rel=1e-14)


def test_values_that_are_not_numbers(noise_off):
    t = private({"x": [1.0, math.nan, None, math.inf, -math.inf]})
    assert t.noisy_sum("x", (-2, 4), **ONE) == 1 + 4 - 2
    assert t.noisy_sum(col("x").fill_null(0.5), (-2, 4), **ONE) == 1 + 4 - 2 + 1
    assert t.noisy_average("x", (-2, 6), **ONE) == pytest.approx(5 / 3)


def test_a_row_that_fails_is_null(noise_off):
    t = private({"age": [37, 38, 39], "text": ["1", "x", "3"]})
    assert t.noisy_sum(1 / (col("age") - 37), (0, 1), **ONE) == 1.5
    assert t.noisy_sum(col("text").cast(int), (0, 9), **ONE) == 4


def test_zero_has_one_key(noise_off):
    release = private({"x": [-0.0, 0.0, -0.0]}).group_by("x").noisy_count(**ONE)
    assert repr(rows(release)) == "[(0.0, 3)]"


def test_keys_that_are_equal_once_cast_are_refused():
    t = private({"day": [dt.date(2020, 1, 1)]})
    with pytest.raises(QueryError):
        t.partition("day", keys=["2020-01-01", "2020-1-1"])
    parts = t.partition("day", keys=["2020-01-01"])
    assert (
        list(parts) == [dt.date(2020, 1, 1)] and "2020-01-01" in parts and "2020-01-02" not in parts and 3 not in parts
    )


def test_keys_that_the_query_implies(noise_off):
    t = private({"x": [1, 5, 9], "k": ["a", "b", "c"]}, delta=None)
    assert rows(t.group_by(col("x") > 3).noisy_count(**ONE)) == [(False, 1), (True, 2), (None, 0)]
    assert rows(t.group_by(size=when(col("x") > 3).then("L").otherwise("S")).noisy_count(**ONE)) == [("L", 2), ("S", 1)]
    assert rows(t.where(col("k").is_in(["a", "z"])).group_by("k").noisy_count(**ONE)) == [("a", 1), ("z", 0)]
    names = t.join(public({"k": ["a", "b", "d"], "name": ["A", "B", "D"]}), "k")
    assert rows(names.group_by("name").noisy_count(**ONE)) == [("A", 1), ("B", 1), ("D", 0)]


def test_selected_keys_serve_as_keys(seeded):
    t = private({"a": [1] * 99 + [2] * 99 + [3], "b": ["x"] * 99 + [None] * 99 + ["y"]}, epsilon=10, delta=1e-5)
    keys = t.group_by("a", "b").noisy_keys(**ONE)
    assert rows(keys) == [(1, "x"), (2, None)]
    for listed in (keys, rows(keys), keys.to_pandas()):
        counts = t.group_by("a", "b", keys=listed).noisy_count(**ONE)
        assert [row[:2] for row in rows(counts)] == rows(keys) and counts.cost.delta == 0
    nothing = t.where("a >= 3").group_by("a").noisy_aggregate(n=agg.count(), m=agg.median("a"), **ONE)
    assert rows(nothing) == [] and len(t.group_by("a", keys=nothing).noisy_count(**ONE).intervals()) == 0
    assert rows(t.group_by("a", "b", keys={"a": [2, 3]}).noisy_keys(**ONE)) == [(2, None)]


def test_of_public_keys_alone_those_that_occur_are_shown(seeded):
    t = private({"rows": [1] * 50 + [2] * 50}, keys={"rows": range(100)}, delta=None)
    assert rows(t.where(col("rows") % 2 == 0).group_by("rows").noisy_keys(**ONE)) == [(2,)]


def test_a_share_and_its_total_cost_as_one(noise_off):
    t, total = private({"x": [1, 2, 4, None], "k": [True, False, None, True]}), agg.sum("x", (0, 4))
    release = t.noisy_aggregate(some=total.where("k"), all=total, **ONE)
    assert (
        rows(release) == [(1, 7)]
        and release.intervals()["some_high"][0].as_py() == t.noisy_sum("x", (0, 4), **ONE).interval()[1] - 6
    )


def test_no_rows_still_give_answers_within_bounds(seeded):
    nobody = private({"x": [5]}, bounds={"x": (10, 20)}).where(col("x") != 5)
    for _ in range(50):
        [(n, average, median, variance)] = rows(
            nobody.noisy_aggregate(n=agg.count(), a=agg.average("x"), m=agg.median("x"), v=agg.variance("x"), **ONE)
        )
        assert abs(n) < 60 and 10 <= average <= 20 and 10 <= median <= 20 and 0 <= variance <= 25


def test_noisy_sums_lie_on_a_public_grid(seeded):
    for values in ([0.1], [0.1, 1e-20], [0.1, math.pi / 10]):
        t = private({"x": values})
        assert all((t.noisy_sum("x", (0, 1), **ONE) * 2**32).is_integer() for _ in range(20))


def test_bounds_are_never_read_off_the_data(seeded):
    t = private({"x": [123456.0] * 3})
    total = t.noisy_sum("x", **ONE)
    assert math.isnan(total) and "Too few people" in total.reason and "Too few people" in str(total)
    assert all(map(math.isnan, t.noisy_bounds("x", **ONE)))
    release = t.noisy_aggregate(n=agg.count(), s=agg.sum("x"), m=agg.median("x"), **ONE)
    assert rows(release)[0][1:] == (None, None) and abs(rows(release)[0][0]) < 50 and "null" in str(release)


def test_selecting_and_ranking(adult, seeded):
    t = private(adult)
    assert (
        t.noisy_select(["Sales", "?", "Prof-specialty"], lambda job: col("occupation") == job, epsilon=5)
        == "Prof-specialty"
    )
    assert t.noisy_select([-1, 1], lambda sign: sign * col("age"), bounds=(-90, 90), **ONE) == 1
    top = t.group_by("education").noisy_top(3, epsilon=0.1)
    assert top["education"].to_pylist() == ["HS-grad", "Some-college", "Bachelors"]
    assert t.group_by("sex").noisy_top(1, by=agg.average("age", (17, 90)), **ONE)["sex"].to_pylist() == ["Male"]
    deciles = t.noisy_quantiles("age", [0.9, 0.1], bounds=(17, 90), **ONE)
    assert deciles == [58, 22] and deciles.cost.epsilon == 1


def test_a_single_answer_is_a_number(adult, seeded):
    t = private(adult)
    count, average = t.noisy_count(epsilon=0.1), t.noisy_average("age", (17, 90), epsilon=0.1)
    assert isinstance(count, int) and isinstance(average, float) and json.loads(json.dumps([count])) == [count]
    assert str(count) == repr(count) == f"{count}" == f"{count:,} ± 30 (95%)"
    assert count.interval() == (count - 30, count + 30) and count.interval(0.5)[1] < count + 30
    assert average.interval()[0] < average < average.interval()[1]
    with pytest.raises(QueryError, match="between 0 and 1"):
        count.interval(95)


def test_a_release_converts_and_prints_its_keys_as_text(seeded):
    keys = ["<b>x</b>", "\x1b[2J", "$a^$"]
    release = private({"k": keys}).group_by("k", keys=keys).noisy_count(**ONE)
    assert pa.table(release) == release.to_arrow() and pl.DataFrame(release).height == len(release.to_pandas()) == 3
    assert release.intervals().column_names == ["k", "count", "count_low", "count_high"]
    assert "\x1b" not in str(release) and "± 3" in str(release)
    assert "<b>" not in release._repr_html_() and "&lt;b&gt;" in release._repr_html_()
    assert release.plot()._repr_png_().startswith(b"\x89PNG")


def test_explanations_and_budgets_show_in_a_notebook():
    t = private({"<i>": [1]}, bounds={"<i>": (0, 9)})
    explanation = t.take(5, "<i>").explain({"epsilon": agg.count(), "a": agg.average("<i>")}, epsilon=0.1)
    assert explanation.stability == 2 and "<i>" not in explanation._repr_html_()
    [counts] = [panel for panel in explanation.plot().axes if panel.get_title() == "epsilon"]
    margins = counts.lines[0].get_ydata()
    assert margins[0] / margins[-1] == pytest.approx(100, rel=0.05)
    assert "0% spent" in t.budget._repr_html_()


def test_opening_complains_and_queries_do_not():
    with pytest.warns(DataWarning, match="Female"):
        t = private({"sex": ["Female"]}, keys={"sex": ["female"]})
    assert len(t.group_by("sex").noisy_count(**ONE)) == 1
    with pytest.raises(DataError, match="missing_unit"):
        private({"u": [1, None]}, unit="u")
    with pytest.raises(QueryError, match="Did you mean 'age'"):
        private({"age": [1]}, bounds={"agee": (0, 1)})


def test_nothing_printed_depends_on_the_data():
    small, large = (private({"x": values}).where(col("x") > 0) for values in ([1], [None, *range(99)]))
    assert repr(small) == repr(large) and small.schema == large.schema
    assert repr(small.explain(s=agg.sum("x"), **ONE)) == repr(large.explain(s=agg.sum("x"), **ONE))


def test_long_plans_run_and_endless_ones_are_refused(noise_off):
    t = long = private({"x": [0, 1]})
    for _ in range(1500):
        long = long.with_columns(x=col("x") + 1).where(col("x") > 0)
    assert long.noisy_sum("x", (0, 2000), **ONE) == 3001
    with pytest.raises(QueryError, match="10,000 steps"):
        for _ in range(60):
            t = t.concat(t)
    with pytest.raises(QueryError, match="groups"):
        t.group_by(a="x", b="x", c="x", d="x", keys=dict.fromkeys("abcd", range(100_000))).noisy_count(**ONE)


def test_the_ends_of_an_interval_take_no_name_of_another_column():
    release = PrivateTable({"x": [1]}, epsilon=1).noisy_aggregate(n=agg.count(), n_low=agg.count("x"), epsilon=1)
    assert release.intervals().column_names == ["n", "n_low_", "n_high", "n_low", "n_low_low", "n_low_high"]
