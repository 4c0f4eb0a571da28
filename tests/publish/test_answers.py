"""What a histogram's answers mean, and how good they are."""

from datetime import date, datetime, timedelta
from itertools import pairwise
from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.shops import cdnow
from pinqpy import PrivateTable, QueryError, lit
from pinqpy.expressions.types import FLOAT, INT
from pinqpy.mechanisms.histograms.axes import Even
from pinqpy.publish import Histogram, even, release_histogram
from pinqpy.publish.grids import Levels
from pinqpy.publish.slices import Slices
from pinqpy.publish.synthetic import without_negatives

pytestmark = pytest.mark.usefixtures("seeded")

METHODS = ["flat", "tree", "filter", "sample", "partition"]


def exact(data, bins, method="flat", **options):
    """At a cost that leaves no noise."""
    more = {"max_rows": options.pop("max_rows")} if "max_rows" in options else {}
    return release_histogram(PrivateTable(data, epsilon=1e12, **options), bins, method=method, epsilon=1e12, **more)


@pytest.mark.parametrize("method", METHODS)
def test_counts_and_marginals_are_numpys(method, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", 500)
    monkeypatch.setattr("pinqpy.engine.slices.THREADS", 3)
    random = np.random.default_rng(0)
    x, y, k = (v.repeat(20) for v in (random.integers(-9, 310, 200), random.random(200), random.choice([*"abc"], 200)))
    bins = {"x": range(301), "k": ["c", "a"], "y": [0, 0.1, 0.5, 0.9]}
    released = exact({"x": x, "y": y, "k": k}, bins, method)
    inside = (x >= 0) & (x < 300) & (k != "b") & (y < 0.9)
    assert released.count() == inside.sum() == round(sum(released.to_arrow()["count"].to_pylist()))
    assert released.count({"x": (30, 240)}, k="a") == (inside & (x >= 30) & (x < 240) & (k == "a")).sum()
    assert released.count(y=(0.1, None), k=["a", "c"]) == (inside & (y >= 0.1)).sum()
    assert released.count(x=int(x[inside][0])) == (inside & (x == x[inside][0])).sum()
    marginal = released.marginal("y", "k", x=[0, 100, 300]).to_arrow().to_pydict()
    truth, _ = np.histogramdd((y[inside], k[inside] == "a", x[inside]), (bins["y"], [0, 1, 2], [0, 100, 300]))
    assert marginal["count"] == truth.ravel().tolist()
    assert [marginal[name][:3] for name in "ykx"] == [[0, 0, 0], ["c", "c", "a"], [0, 100, 0]]
    for fraction in (0, 0.31, 0.77, 1):
        assert released.quantile("x", fraction) == np.quantile(x[inside], fraction, method="inverted_cdf")
    among = x[inside & (k == "c") & (x >= 100)]
    assert released.quantile("x", 0.4, k="c", x=(100, None)) == np.quantile(among, 0.4, method="inverted_cdf")


def test_nulls_and_values_outside_are_in_no_cell():
    data = {"x": [0.0, -0.0, 0.3, 0.99, 1.0, -0.1, None, nan, inf, -inf, 0.5], "k": ["a"] * 10 + [None]}
    assert exact(data, {"x": even(0, 1, 10)}).marginal("x")["count"].to_pylist() == [2, 0, 0, 1, 0, 1, 0, 0, 0, 1]
    assert exact(data, {"x": 2}, bounds={"x": (0, 1)}).marginal("x")["count"].to_pylist() == [3, 3]
    assert exact(data, {"k": ["a"]}).count() == 10
    assert exact(data, {"k": ["a", None]}).count(k=None) == 1
    assert exact({"x": pa.array([], INT)}, {"x": range(5)}, "partition").count() == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_range_off_the_edges_takes_a_share_and_its_interval_allows_any(method):
    released = exact({"x": [0] * 40 + [10] * 80 + [29] * 20}, {"x": range(0, 31, 10)}, method)
    assert (released.count(x=(5, 25)), released.count(x=(5, 25)).interval()) == (110, (80, 140))
    assert (released.count(x=(12, 14)), released.count(x=(12, 14)).interval()) == (16, (0, 80))
    assert released.count(x=(-inf, 1e9)).interval() == (140, 140)
    assert released.count(x=(15, 15)).interval() == released.count(x=(50, 60)).interval() == (0, 0)
    assert (released.quantile("x", 0.5), released.quantile("x", 0.5).interval()) == (13, (10, 19))


def test_dates_times_and_numbers_as_keys():
    days = [date(2024, 1, 1) + timedelta(i) for i in range(100)]
    data = {
        "day": days,
        "at": [datetime(2024, 1, 1, i % 24) for i in range(100)],
        "code": [7, 3] * 50,
        "ok": [True] * 100,
    }
    bins = {"day": None, "at": even("2024-01-01", "2024-01-02", 24), "code": {7, 3}, "ok": None}
    released = exact(data, bins, bounds={"day": (days[0], days[-1])})
    assert released.count(day=("2024-02-01", date(2024, 3, 1)), ok=True) == 29
    assert released.count(at=(None, datetime(2024, 1, 1, 2)), code=7) == 5
    assert released.quantile("day", 0.5) == days[49]
    assert released.marginal(day=["2024-01-01", "2024-02-01", "2025-01-01"])["count"].to_pylist() == [31, 69]
    rows = released.synthetic()
    assert rows.schema == pa.table(data).schema and rows.num_rows == 100


def test_a_person_is_weighed_by_their_rows_in_the_bins():
    data = {"u": [1] * 8 + [2], "x": [0, 0, 0, 1, 9, 9, None, 0, 1], "k": [*"aaaaaaaba"]}
    for method in METHODS[:4]:
        cells = exact(data, {"x": range(3), "k": ["a"]}, method, unit="u", max_rows=2).to_arrow()
        assert cells["count"].to_pylist() == pytest.approx([1.5, 1.5])


def test_a_found_max_rows_leaves_counts_and_intervals_that_are_for_all_the_rows():
    orders = cdnow()
    table = PrivateTable(orders[["customer_id", "number_of_cds"]], unit="customer_id", epsilon=1e6)
    exact_count, errors, held = (orders.number_of_cds < 6).sum(), [], 0
    for _ in range(40):
        count = release_histogram(table, {"number_of_cds": range(200)}, epsilon=0.2).count(number_of_cds=(0, 6))
        errors.append(count / exact_count - 1)
        held += count.interval()[0] <= exact_count <= count.interval()[1]
    assert held >= 36 and abs(np.mean(errors)) < 0.02  # the bounded data has about 4% fewer


def test_max_rows_is_found():
    table = PrivateTable({"u": np.arange(60_000) // 6, "x": np.arange(60_000) % 500}, unit="u", epsilon=1)
    released = release_histogram(table, {"x": range(501)}, epsilon=1)
    assert 6 <= released.max_rows <= 16 and "max_rows" in repr(released) and abs(released.count() - 60_000) < 600


@settings(max_examples=150)
@given(st.integers(-(2**62), 2**61), st.integers(1, 2**61), st.integers(1, 2**31), st.integers(-30, 3), st.booleans())
def test_even_bins_hold_their_edges(low, span, size, power, whole):
    try:
        axis = (
            Even("x", INT, low, low + span, size)
            if whole
            else Even("x", FLOAT, low * 10.0**power, (low + span) * 10.0**power, size)
        )
    except QueryError:
        return
    bins = np.unique(np.linspace(0, size - 1, 50).astype(np.int64))
    ends = axis.edge(bins + 1)
    assert (axis.locate(axis.edge(bins)) == bins).all()
    assert (axis.locate(ends - 1 if whole else np.nextafter(ends, -inf)) == bins).all()


@pytest.mark.parametrize("size, widths", [(1, (1,)), (23, (1, 3, 9)), (16, (1, 2, 4, 8)), (50, (1, 7))])
def test_a_tree_is_least_squares_and_knows_its_variance(size, widths):
    nodes = np.vstack([np.arange(size) // width == np.arange(-(-size // width))[:, None] for width in widths]) * 1.0
    levels, noisy = Levels(size, widths), np.random.default_rng(0).normal(size=len(nodes))
    assert levels.solve(noisy) == pytest.approx(np.linalg.lstsq(nodes, noisy)[0])
    starts, stops = np.triu_indices(size + 1)
    ranges = (starts[:, None] <= np.arange(size)) & (np.arange(size) < stops[:, None])
    variances = ((ranges @ np.linalg.pinv(nodes)) ** 2).sum(axis=1)
    assert levels.variance(Slices(starts * 1.0, stops * 1.0)) == pytest.approx(variances, abs=1e-9)


def test_a_tree_has_half_the_error_of_flat_noise():
    table, squares = PrivateTable({"x": [0]}, epsilon=2), {}
    ranges = Slices(*np.array(np.triu_indices(1025, 1), float))
    for method in ("flat", "auto"):
        released = release_histogram(table, {"x": range(1025)}, method=method, epsilon=1)
        [levels], noise = released._model._levels, released._answer.design.noise.noise
        squares[released.method] = levels.variance(ranges).mean() * noise.std**2
    assert 0.45**2 < squares["tree"] / squares["flat"] < 0.5**2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cost", [{"epsilon": 0.5}, {"rho": 0.1}], ids=str)
def test_intervals_cover_the_truth(method, cost):
    random, runs = np.random.default_rng(1), 60
    x, y = (random.normal([60, 20], [25, 4], (20_000, 2)).clip(0, [199.5, 39.5])).T
    table = PrivateTable({"x": x, "y": y}, **{name: amount * runs for name, amount in cost.items()})
    edges, hits, errors = {"x": [0, 30, 31, 64, 90.5, 200], "y": [0, 16, 17, 40]}, [], []
    truth = np.histogram2d(x, y, list(edges.values()))[0]
    for run in range(runs):
        more = {"spurious": 300} if method == "sample" else {}
        released = release_histogram(table, {"x": range(201), "y": range(41)}, method=method, **cost, **more)
        found = released.marginal(edges).intervals(0.9)
        values, lows, highs = (found[f"count{end}"].to_numpy().reshape(truth.shape) for end in ("", "_low", "_high"))
        hits.append((lows <= truth) & (truth <= highs))
        errors.append((values - truth)[:3])
        if run < 5:
            low, high = released.quantile("x", 0.3).interval()
            assert low <= np.quantile(x, 0.3) <= high
    assert np.mean(hits, axis=0).min() >= 0.8 and np.mean(hits) >= 0.9
    if method in ("flat", "tree"):
        assert np.mean(hits, axis=0)[:3].mean() < 0.97  # and are not much wider than they must be
    if method in ("flat", "tree", "sample"):
        assert (abs(np.mean(errors, axis=0)) < 4 * np.std(errors, axis=0) / runs**0.5).all()


def test_a_partition_beats_flat_grids_on_clusters():
    random = np.random.default_rng(0)
    centres, spreads = random.random((12, 2)), np.geomspace(0.001, 0.03, 12)[:, None]
    x, y = random.normal(centres, spreads, (5000, 12, 2)).reshape(-1, 2).T
    table, boxes = PrivateTable({"x": x, "y": y}, epsilon=100), (random.random((150, 2, 1)) * 0.8 + [0, 0.2]).tolist()
    truth = np.array([((a <= x) & (x < b) & (c <= y) & (y < d)).sum() for (a, b), (c, d) in boxes])

    def error(bins, method):
        released = release_histogram(table, dict.fromkeys("xy", even(0, 1, bins)), method=method, epsilon=1)
        return np.linalg.norm([released.count(x=across, y=up) for across, up in boxes] - truth)

    assert error(10**6, "auto") < min(error(bins, "flat") for bins in (32, 64, 128, 256, 512))


@pytest.mark.parametrize(
    "bins, method",
    [
        ({"x": range(100), "k": ["a"]}, "flat"),
        ({"x": range(5000)}, "tree"),
        ({"x": range(10**9)}, "partition"),
        ({"x": range(1000), "y": range(1000)}, "partition"),
        ({"x": set(range(2000)), "y": set(range(2000))}, "filter"),
    ],
)
def test_auto_picks_by_the_bins_alone(bins, method):
    for rows in (1, 5000):
        table = PrivateTable({"x": range(rows), "y": range(rows), "k": ["a"] * rows}, epsilon=1)
        assert release_histogram(table, bins, epsilon=1).method == method


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cost", [{"epsilon": 1e-30}, {"rho": 1e-30}, {"epsilon": 1e30}, {"rho": 1e30}], ids=str)
def test_extreme_costs_still_answer(method, cost):
    table = PrivateTable({"u": [1, 2], "x": [1, 2]}, unit="u", **cost)
    released = release_histogram(table, {"x": range(200)}, method=method, max_rows=10**9, **cost)
    low, high = released.count().interval()
    assert low <= released.count() <= high


@pytest.mark.parametrize("method", METHODS)
def test_synthetic_rows_follow_the_counts(method):
    released = exact(
        {"x": [0.5] * 100 + [2.5] * 300, "k": ["a"] * 100 + ["b"] * 300}, {"x": range(5), "k": [*"ab"]}, method
    )
    x, k = (column.to_numpy() for column in released.synthetic(20_000).columns)
    assert ((k == "a") == (x < 1)).all() and set(x // 1) == {0, 2} and len(set(x)) > 19_000
    assert abs((k == "a").mean() - 0.25) < 0.02  # six standard deviations: a false alarm once in a billion


def test_negative_counts_invent_no_rows():
    assert without_negatives(np.array([10.0, 1, -2, 1, -2])).tolist() == [8, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "bins, options, words",
    [
        ({"agee": range(5)}, {}, "Did you mean 'age'"),
        ({"age": None}, {}, "no public bounds"),
        ({"city": None}, {}, "needs public keys"),
        ({"city": ["a", "a"]}, {}, "twice"),
        ({"age": [3, 1]}, {}, "rising order"),
        ({"age": range(1)}, {}, "number of edges"),
        ({"age": range(9, 0, -1)}, {}, "rising order"),
        ({"age": [0, inf]}, {}, "clip"),
        ({"age": even(0, 5, 10)}, {}, "narrower"),
        ({"age": even(5, 0, 2)}, {}, "edges that rise"),
        ({"age": even(0, 5, 0)}, {}, "number of bins"),
        ({"age": range(10**15)}, {}, "number of bins"),
        ({"age": range(10**12), "pay": range(10**12)}, {}, "limit is 1e"),
        ({"age": range(10**8)}, {"method": "flat"}, "partition"),
        ({"age": range(5)}, {"method": "tre"}, "Did you mean 'tree'"),
        ({"age": range(5)}, {"spurious": 5}, "filter"),
        ({"age": range(5)}, {"max_rows": 5}, "unit"),
        ({"age": range(5)}, {"within": 5}, "no one margin"),
        ({}, {}, "number of columns"),
        (range(5), {}, "is a dict"),
    ],
)
def test_bad_requests_cost_nothing(bins, options, words):
    table = PrivateTable({"age": [1], "pay": [1.0], "city": ["a"]}, epsilon=1)
    with pytest.raises(QueryError, match=words):
        release_histogram(table, bins, epsilon=1, **options)
    assert table.budget.spent.epsilon == 0


def test_bad_questions_are_named():
    released = exact({"x": [0.5], "k": ["Oslo"], "n": [1]}, {"x": range(10**9), "k": ["Oslo"], "n": {1, 2}}, "filter")
    for ask, words in [
        (lambda: released.count(y=(0, 1)), "no column 'y'"),
        (lambda: released.count(x=3), "a range"),
        (lambda: released.count(x=(3, 1)), "reversed"),
        (lambda: released.count(x=(1, 2, 3)), "pair"),
        (lambda: released.count(x=(nan, 2)), "finite"),
        (lambda: released.count(k="oslo"), "Did you mean 'Oslo'"),
        (lambda: released.count(n=(1, 2)), "no ranges"),
        (lambda: released.marginal(), "Name"),
        (lambda: released.marginal("x"), "wider bins"),
        (lambda: released.marginal(k=["Oslo"]), "ordered"),
        (lambda: released.quantile("k", 0.5), "no order"),
        (lambda: released.quantile("x", 50), "from 0 to 1"),
        (lambda: released.quantile("x", 0.5, x=(2e9, 3e9)), "outside its bins"),
        (lambda: released.quantile("x", 0.5, x=(7, 7)), "is empty"),
        (lambda: released.marginal(["k", "n"]), "no column"),
        (lambda: exact({"n": [1]}, {"n": [0, 0.25, 0.5, 1]}), "an integer in each"),
        (lambda: released.synthetic(-1), "whole number"),
        (lambda: released.plot("x", "x"), "two different"),
    ]:
        with pytest.raises(QueryError, match=words):
            ask()


def test_a_colour_bar_names_no_count_beyond_its_top():
    bar = exact({"x": [0] * 2100, "y": [0] * 2100}, {"x": range(300), "y": range(300)}).plot().axes[1]
    heights = bar.transLimits.transform([(0, bar.yaxis.get_transform().transform(tick)) for tick in bar.get_yticks()])
    assert [tick <= 2100 for tick in bar.get_yticks()] == (heights[:, 1] <= 1).tolist()


@pytest.mark.parametrize("columns", [["x"], ["k"], ["k", "x"], ["day", "x"], ["k", "n"], ["n"]], ids=str)
def test_plots_show_the_counts(columns):
    data = {"x": [5] * 90, "k": ["$\\oops$"] * 90, "day": [date(2024, 3, 1)] * 90, "n": [1] * 90}
    bins = {
        "x": range(1025),
        "k": ["$\\oops$", "b"],
        "day": even("2024-01-01", "2025-01-01", 366),
        "n": set(range(256)),
    }
    chart = exact(data, bins, "partition").plot(*columns)
    assert chart._repr_png_()
    panel = chart.axes[0]
    if len(chart.axes) > 1:
        assert panel.collections[0].get_array().sum() == 90
    elif panel.patches:
        assert panel.patches[1].get_data().values.sum() == 90
    else:
        assert panel.lines[0].get_xdata().tolist() == [90, 0]


@pytest.mark.parametrize("declared", [False, True])
def test_keys_match_32_bit_floats(declared, tmp_path):
    data, keys = {"x": np.float32([0.1, 0.1, 0.7])}, {0.1, 0.7}
    released = exact(data, "x", keys={"x": keys}) if declared else exact(data, {"x": keys})
    released.save(tmp_path / "h")
    for histogram in released, Histogram.load(tmp_path / "h"):
        assert (histogram.count(x=0.1), histogram.count(x=[0.7, np.float32(0.1)])) == (2, 3)


@pytest.mark.parametrize("bins", [[k / 10 for k in range(-10, 11)], even(-1, 1, 20), even(-1, 1, 2 * 10**10)], ids=str)
def test_edges_part_32_bit_floats_as_where_does(bins):
    edges = [k / 10 for k in range(-10, 11)]
    x = np.concatenate([np.nextafter(np.float32(edges), np.float32(to)) for to in (-inf, edges, inf)])
    released = exact({"x": x}, {"x": bins}, "filter")
    expected = [((x >= np.float32(low)) & (x < np.float32(high))).sum() for low, high in pairwise(edges)]
    assert released.marginal(x=edges)["count"].to_pylist() == expected == [3] * 20


def test_no_32_bit_float_overflows_its_bins():
    assert exact({"x": np.float32([0])}, {"x": 4}, bounds={"x": (0, 1e-280)}).count() == 1
    assert exact({"x": np.float32([np.finfo("f4").max, -inf, inf])}, {"x": even(-1e300, 1e300, 4)}).count() == 1


def test_a_column_whose_keys_a_filter_rules_out_has_an_empty_histogram(noise_off):
    table = PrivateTable({"k": [1, 2]}, epsilon=1).with_columns(k=lit(None).cast(int)).where("k = 0")
    assert release_histogram(table, {"k": None}, epsilon=1).count() == 0
