import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import ks_2samp

from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.execution import Execution
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column
from pinqpy.mechanisms.quantiles import rejection
from pinqpy.plan.tables import Kind, Scan
from pinqpy.plan.totals import Groups
from pinqpy.privacy.catalog import Catalog
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.gate import Gate
from pinqpy.privacy.purse import Purse
from pinqpy.strategy.quantiles import describe_quantiles, release_quantiles

pytestmark = pytest.mark.usefixtures("seeded")

DECILES = [i / 10 for i in range(1, 10)]
ONE = Cost(epsilon=1)
choose = rejection.choose


def ask(data, bounds, fractions=(0.5,), cost=ONE, groups=None, max_rows=None):
    """Quantiles of x, by g if there are `groups`, and with `max_rows` for each person u."""
    catalog = LocalEngine()
    columns = Schema(tuple(Field(field.name, field.type) for field in catalog.open("t", pa.table(data))))
    if max_rows:
        catalog.set_unit("t", "u")
    source = Scan("t", columns, Kind.PEOPLE if max_rows else Kind.ROWS)
    by = Groups() if groups is None else Groups((Column("g"),), (pa.array(np.arange(groups)),))
    gate = Gate(Catalog(catalog, {"t": source}))
    with gate.execute(prepared := gate.prepare([source]), Purse(prepared.account, cost)) as access:
        return release_quantiles(access.table(source).grouped(by, max_rows), Column("x"), bounds, fractions, cost)


def ask_rows(table, bounds, fractions=(0.5,), cost=ONE):
    """With each row of `table` as a group."""
    data = {"x": table.ravel(), "g": np.arange(len(table)).repeat(table.shape[1])}
    return ask(data, bounds, fractions, cost, len(table))


def rank_errors(table, estimates, fractions):
    ranks = np.array([(table < estimate.values[:, None]).sum(axis=1) for estimate in estimates])
    return ranks - np.array(fractions)[:, None] * table.shape[1]


def cramp(monkeypatch):
    """So little room that every way to zoom and to batch is taken."""
    for name, value in ("line._PARTS", 64), ("release._ROOM", 40), ("release._BATCHES", 10**6):
        monkeypatch.setattr(f"pinqpy.mechanisms.quantiles.{name}", value)


COLUMNS = {
    "floats": (lambda rng, n: rng.integers(-900, 900, n) / 100, (-5, 1e9)),
    "tied floats": (lambda rng, n: rng.choice([0.1, 40.0, 40.0, 1e9, np.inf, np.nan], n), (0, 100)),
    "far from zero": (lambda rng, n: 1e9 + rng.integers(0, 400, n) / 4, (1e9, 1e9 + 100)),
    "negative": (lambda rng, n: -rng.integers(0, 300, n), (-200, -3)),
    "wide integers": (lambda rng, n: rng.integers(-50, 50, n), (-(10**30), 10**30)),
    "fractional bounds": (lambda rng, n: rng.integers(0, 9, n), (0.5, 7.5)),
    "booleans": (lambda rng, n: rng.random(n) < 0.6, (0, 1)),
}


@pytest.mark.usefixtures("noise_off")
@pytest.mark.parametrize("cramped", [False, True])
@pytest.mark.parametrize("column", COLUMNS)
def test_without_noise_the_answers_are_true_quantiles(column, cramped, monkeypatch):
    if cramped:
        cramp(monkeypatch)
    rng, (make, bounds), fractions = np.random.default_rng(1), COLUMNS[column], [0, 0.1, 1 / 3, 0.5, 0.9, 1]
    x, g, null = make(rng, 900), rng.integers(0, 4, 900), rng.random(900) < 0.1
    estimates = ask({"x": pa.array(x, mask=null), "g": g}, bounds, fractions, groups=3)
    for group in range(3):
        values = np.sort(x[(g == group) & ~null & (x == x)].astype(float).clip(*map(float, bounds)))
        for fraction, estimate in zip(fractions, estimates, strict=True):
            ranks = np.clip([np.ceil(fraction * len(values) - 1e-9) - 1, fraction * len(values)], 0, len(values) - 1)
            low, high = values[ranks.astype(int)]
            assert low <= estimate.values[group] <= high


@pytest.mark.usefixtures("noise_off")
def test_a_person_weighs_at_most_max_rows():
    data = {"x": [100.0] * 1000 + [1.0, 2.0, 3.0, 4.0, 5.0], "u": [0] * 1000 + [1, 2, 3, 4, 5]}
    assert [ask(data, (0, 100), max_rows=rows)[0].values[0] for rows in (2, 4, 6)] == [4, 5, 100]


def test_order_and_slicing_change_no_total(monkeypatch):
    rng, totals, seen = np.random.default_rng(2), Execution.totals, []
    table = pa.table({"x": rng.normal(0, 9, 300).round(), "g": rng.integers(0, 3, 300), "u": rng.integers(0, 40, 300)})
    monkeypatch.setattr(Execution, "totals", lambda *request: seen.append(totals(*request)) or seen[-1])
    ask(table, (-50, 50), groups=3, max_rows=3)
    for name, value in ("slices.SLICE_ROWS", 3), ("slices.THREADS", 3), ("sums._BACKLOG", 5):
        monkeypatch.setattr(f"pinqpy.engine.{name}", value)
    ask(table.take(rng.permutation(300)), (-50, 50), groups=3, max_rows=3)
    assert len(seen) == 4
    assert all(np.array_equal(one, other) for one, other in zip(seen[:2], seen[2:], strict=True))


def test_what_was_fetched_ahead_changes_no_probability(monkeypatch):
    table, cost = np.tile(np.random.default_rng(3).lognormal(3, 1, 120).round(), (2000, 1)), Cost(rho=0.5)
    ahead = ask_rows(table, (0, 500), [0.4, 0.5], cost)
    monkeypatch.setattr("pinqpy.mechanisms.quantiles.line.ZoomedLine.focus", lambda *window: None)
    for one, other in zip(ahead, ask_rows(table, (0, 500), [0.4, 0.5], cost), strict=True):
        assert ks_2samp(one.values, other.values, method="asymp").pvalue > 0.001
        assert ks_2samp(one.highs, other.highs, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("cramped", [False, True])
def test_envelopes_cover_all_candidates_and_stay_below_their_penalties(cramped, monkeypatch):
    rng, checked = np.random.default_rng(4), []

    def check(choices):
        starts, floors = choices.envelope(np.arange(len(choices.first)))
        stops = starts + (1 << choices.bits)
        assert np.array_equal(np.sort(starts)[:, 1:], np.sort(stops)[:, :-1])
        assert ((starts.min(axis=1) <= choices.first) & (choices.last < stops.max(axis=1))).all()
        for points in starts, stops - 1:
            at = ((choices.first[:, None] <= points) & (points <= choices.last[:, None])).nonzero()
            assert (floors[at].astype(object) * choices.denominator <= choices.penalties(at[0], points[at])).all()
        checked.append(choices)
        return choose(choices)

    if cramped:
        cramp(monkeypatch)
    monkeypatch.setattr(rejection, "choose", check)
    data = {"x": rng.normal(9, 9, 3000).round(1), "g": rng.integers(0, 2, 3000), "u": rng.integers(0, 900, 3000)}
    ask(data, (-50, 50), [1 / 3, 0.9], Cost(epsilon=9), groups=3, max_rows=2)
    assert len(checked) >= 3


@pytest.mark.parametrize("cost", [Cost(epsilon=1e-30), ONE, Cost(epsilon=1e30), Cost(rho=1e-30), Cost(rho=1e30)])
@pytest.mark.parametrize("bounds", [(-3.5, 8), (2, 2), (-1.7e308, 1.7e308), (0, 5e-324)])
def test_any_cost_and_empty_groups_give_ordered_answers_within_bounds(cost, bounds):
    estimates = ask({"x": [1.0, None, 7.0], "g": [0, 1, 0]}, bounds, [0, 0.3, 1], cost, groups=3)
    values = np.array([estimate.values for estimate in estimates])
    assert (values[:-1] <= values[1:]).all()
    for estimate in estimates:
        lows, highs = estimate.interval(0.9)
        assert ((bounds[0] <= lows) & (lows <= estimate.values) & (estimate.values <= highs)).all()
        assert (highs <= bounds[1]).all()


def test_masses_past_int64_stay_exact(monkeypatch):
    monkeypatch.setattr("pinqpy.mechanisms.quantiles.release.PERSON_STEPS", 2**40)
    (median,) = ask({"x": np.arange(5001), "u": np.arange(5001)}, (0, 9999), cost=Cost(epsilon=99), max_rows=1)
    assert median.lows[0] < median.values[0] == 2500 < median.highs[0] < 2520


def test_no_groups_give_no_values():
    assert ask({"x": [1.0], "g": [0]}, (0, 1), groups=0)[0].values.size == 0


@pytest.mark.parametrize(
    ("centre", "bounds"), [(50, (0, 100)), (50, (0, 1e9)), (1e9 + 50, (1e9, 1e9 + 100)), (-50, (-1e9, 1e9))]
)
def test_a_median_of_fifty_people_is_as_good_within_any_bounds(centre, bounds):
    table = np.random.default_rng(5).normal(centre, 10, (20_000, 50))
    errors = rank_errors(table, ask_rows(table, bounds), [0.5])
    # The textbook mechanism, with all of ε and bounds of centre ± 50.
    distances = np.abs(np.arange(51) - 25)
    weights = np.diff(np.sort(table), prepend=centre - 50, append=centre + 50) * np.exp(-distances)
    assert np.sqrt(np.mean(errors**2)) < 1.05 * np.sqrt(np.mean(weights @ distances**2 / weights.sum(axis=1)))
    assert np.mean(np.abs(errors) <= describe_quantiles([0.5], 1, ONE)[1]) >= 0.95


def test_nine_deciles_have_under_half_the_error_of_nine_separate_ones():
    table = np.random.default_rng(6).normal(50, 10, (200, 1000))
    separate = np.mean([2 * 9 * max(q, 1 - q) for q in DECILES])
    assert np.abs(rank_errors(table, ask_rows(table, (0, 100), DECILES), DECILES)).mean() < separate / 2


@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize("column", ["age", "hours_per_week", "capital_gain"])
def test_deciles_of_heavy_ties_are_the_tied_values(column, kind, adult):
    x = adult[column].to_numpy().astype(kind)
    for q, estimate in zip(DECILES, ask({"x": x}, (0, 99_999), DECILES, Cost(epsilon=3)), strict=True):
        low, high = np.quantile(x, [q - 0.002, q + 0.002], method="inverted_cdf")
        assert low <= estimate.values[0] <= high


@pytest.mark.parametrize("rows", [1, 5, 300, 2000])
@pytest.mark.parametrize("digits", [0, 9])
def test_intervals_hold_the_true_quantiles(rows, digits):
    table = np.random.default_rng(7).lognormal(3, 1, (min(10**6 // rows, 5000), rows)).round(digits)
    for q, estimate in zip([0.5, 0.9], ask_rows(table, (0, 60), [0.5, 0.9], Cost(rho=0.5)), strict=True):
        truth = np.quantile(table.clip(0, 60), q, axis=1)
        lows, highs = estimate.interval(0.99)
        assert np.mean((lows <= truth) & (truth <= highs)) >= 0.99
        assert [set(ends) for ends in estimate.interval(0.999)] == [{0}, {60}]


def test_intervals_are_narrow_on_a_large_group():
    table = np.random.default_rng(8).normal(50, 10, (20, 20_000))
    lows, highs = ask_rows(table, (0, 1e9))[0].interval(0.95)
    assert np.median(((lows[:, None] <= table) & (table <= highs[:, None])).mean(axis=1)) < 0.05
