from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import ks_2samp

from harness.replay import Loss, recording, replay
from pinqpy import PrivateTable
from pinqpy.engine.catalog import LocalEngine
from pinqpy.engine.execution import Execution
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column
from pinqpy.mechanisms.quantiles import rejection
from pinqpy.mechanisms.quantiles.release import Tier, noisy_quantiles
from pinqpy.mechanisms.quantiles.scale import Scale
from pinqpy.plan.tables import Kind, Scan
from pinqpy.plan.totals import Groups
from pinqpy.privacy.catalog import Catalog
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.gate import Gate
from pinqpy.privacy.purse import Purse
from pinqpy.strategy.quantiles import QuantilePlan
from pinqpy.strategy.ranges import Range

pytestmark = pytest.mark.usefixtures("seeded")

DECILES = [i / 10 for i in range(1, 10)]
ONE = Cost(epsilon=1)
choose = rejection.choose


@contextmanager
def bounded(data, cost, groups=None, max_rows=None):
    """By g if there are `groups`, and with `max_rows` for each person u."""
    catalog = LocalEngine()
    columns = Schema(tuple(Field(field.name, field.type) for field in catalog.open("t", pa.table(data))))
    if max_rows:
        catalog.set_unit("t", "u")
    source = Scan("t", columns, Kind.PEOPLE if max_rows else Kind.ROWS)
    by = Groups() if groups is None else Groups((Column("g"),), (pa.array(np.arange(groups)),))
    gate = Gate(Catalog(catalog, {"t": source}))
    with gate.execute(prepared := gate.prepare([source]), Purse(prepared.account, cost)) as access:
        yield access.table(source).grouped(by, max_rows)


def ask(data, bounds, fractions=(0.5,), cost=ONE, groups=None, max_rows=None):
    with bounded(data, cost, groups, max_rows) as table:
        values = Range(Column("x"), not pa.types.is_floating(table.source.schema["x"].type), *bounds)
        return QuantilePlan(values, fractions, table.bound, cost).release(table)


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
        assert ks_2samp(one.radii, other.radii, method="asymp").pvalue > 0.001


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


def test_weights_past_int64_stay_exact(monkeypatch):
    monkeypatch.setattr("pinqpy.mechanisms.quantiles.release.PERSON_STEPS", 2**40)
    (median,) = ask({"x": np.arange(5001), "u": np.arange(5001)}, (0, 9999), cost=Cost(epsilon=99), max_rows=1)
    [low], [high] = median.interval(0.95)
    assert 2480 < low <= median.values[0] == 2500 <= high < 2520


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
    assert (
        np.mean(np.abs(errors) <= QuantilePlan(Range(Column("x"), False, *bounds), [0.5], 1, ONE).describe()[1]) >= 0.95
    )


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
        assert np.mean((lows <= truth) & (truth <= highs)) >= 0.98
        assert [set(ends) for ends in estimate.interval(0.999)] == [{0}, {60}]


def smooth(rng, shape):
    return rng.lognormal(3, 0.7, shape).clip(max=200)


def held(estimate, truth):
    lows, highs = estimate.interval(0.95)
    return (lows <= truth) & (truth <= highs)


@pytest.mark.parametrize("cost", [ONE, Cost(rho=0.125)])
@pytest.mark.parametrize("bounds", [(0, 200), (None, None)])
def test_on_smooth_data_intervals_hold_and_are_within_five_times_the_error(bounds, cost):
    table = smooth(np.random.default_rng(8), (1000, 1500))
    [median], truth = ask_rows(table, bounds, cost=cost), np.median(table, axis=1)
    lows, highs = median.interval(0.95)
    assert held(median, truth).mean() >= 0.95
    assert np.median(highs - lows) / 2 < 5 * np.abs(median.values - truth).mean()


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: (x * 6).round() / 6,
        lambda x: (x * 2).round() / 2,
        lambda x: x.astype(int),
        lambda x: x * (x > np.median(x)),
        lambda x: x + 3 * (x > np.median(x, axis=1, keepdims=True)),
        lambda x: x + 100 * (x > np.median(x, axis=1, keepdims=True)),
    ],
    ids=["small ties", "large ties", "whole", "an atom", "a gap", "two clusters"],
)
def test_ties_atoms_and_gaps_are_not_narrowed_past_their_quantiles(shape):
    table = shape(smooth(np.random.default_rng(9), (300, 2000)))
    assert held(ask_rows(table, (0, 300))[0], np.median(table, axis=1)).mean() >= 0.9


def test_a_median_of_few_whole_numbers_beats_the_exponential_mechanism(monkeypatch):
    table = np.random.default_rng(10).normal(50, 15, (5000, 100)).clip(0, 100).astype(int)

    def error():
        answers = ask_rows(table, (0, 100))[0].values[:, None]
        return np.mean((np.clip(50, (table < answers).sum(axis=1), (table <= answers).sum(axis=1)) - 50) ** 2) ** 0.5

    listed = error()
    monkeypatch.setattr("pinqpy.mechanisms.quantiles.release._FEW_CELLS", 0)
    assert listed < 0.8 * error()


@pytest.mark.parametrize("size", [1e-4, 1, -1e12])
def test_with_no_bounds_300_skewed_values_get_their_median(size):
    table = size * np.random.default_rng(11).lognormal(0, 2, (300, 300))
    [median] = ask_rows(table, (None, None))
    assert held(median, np.median(table, axis=1)).mean() >= 0.95
    assert np.abs(rank_errors(table, [median], [0.5])).mean() < 3


def test_values_past_the_widest_scale_get_an_endless_interval():
    [median] = ask({"x": np.linspace(1e20, 2e20, 5000)}, (None, None))
    assert median.interval(0.95)[1][0] == np.inf


@pytest.mark.parametrize(("rows", "fraction"), [(6, 0.5), (2000, 0.999)])
def test_with_no_bounds_too_few_rows_beyond_a_quantile_give_null_and_a_remedy(rows, fraction):
    data = {"x": smooth(np.random.default_rng(12), 200 * rows), "g": np.arange(200).repeat(rows)}
    table = PrivateTable(data, epsilon=1, rows_per_unit=1, keys={"g": range(200)})
    released = table.sql(f"SELECT g, quantile_cont(x, {fraction}) AS q FROM t GROUP BY g", epsilon=1)
    assert released.to_arrow()["q"].null_count >= 196
    assert "give bounds" in released.reason


@pytest.mark.parametrize("epsilon", [1, 0.1])
def test_with_no_max_rows_intervals_allow_for_weighting_down_people_whose_values_differ(epsilon):
    rng = np.random.default_rng(13)
    sizes = np.ceil(rng.lognormal(1, 1, 4000)).astype(int)
    people = np.arange(4000).repeat(sizes)
    values = smooth(rng, len(people)) * sizes[people] ** 0.5
    table = PrivateTable({"x": values, "u": people}, epsilon=40, unit="u")
    lows, highs = np.array([table.noisy_median("x", epsilon=epsilon).interval() for _ in range(40)]).T
    assert np.mean((lows <= np.median(values)) & (np.median(values) <= highs)) >= 0.9
    assert epsilon < 1 or np.median(highs / lows) < 1.5


@pytest.mark.parametrize(("people", "answered"), [(2500, True), (20, False)])
def test_with_no_max_rows_a_median_at_a_tenth_of_epsilon_needs_a_few_thousand_people(people, answered):
    rng = np.random.default_rng(14)
    owners = np.arange(people).repeat(rng.integers(20, 100, people))
    table = PrivateTable({"x": smooth(rng, len(owners)), "u": owners}, epsilon=1, unit="u")
    medians = [table.noisy_median("x", epsilon=0.1) for _ in range(10)]
    assert (
        sum(bool(17 < median < 24) if answered else bool(np.isnan(median) and median.reason) for median in medians) >= 9
    )


@pytest.mark.parametrize(
    "change",
    [
        {"fractions": [Fraction(2)]},
        {"fractions": [Fraction(1, 2), Fraction(1, 4)]},
        {"tiers": [Tier(0, Fraction(-1))]},
        {"tiers": [Tier(0, Fraction(2, 3), Fraction(1, 2))]},
        {"scale": Scale(1.0, 0.0, False)},
        {"count_cost": ONE},
    ],
)
def test_the_mechanism_refuses_what_its_proof_does_not_cover(change):
    half = Cost(epsilon=0.5)
    terms = {"scale": Scale(0.0, 1.0, False), "fractions": [Fraction(1, 2)], "tiers": [Tier(0)], "count_cost": half}
    with bounded({"x": [0.5]}, ONE) as table, pytest.raises(PermissionError):
        noisy_quantiles(table, Column("x"), cost=half, **terms | change)


@pytest.mark.parametrize("cost", [Cost(epsilon=1), Cost(rho=0.5)])
@pytest.mark.parametrize("kind", [float, int])
def test_a_count_an_answer_a_radius_and_fills_together_are_calibrated_to_the_cost_and_lose_no_more(kind, cost):
    values, quarter = np.delete(np.arange(400).astype(kind) // 2, np.s_[150:250]), Fraction(1, 4)
    scale, tiers = Scale(kind(0), kind(200), kind is int), [Tier(0, quarter, quarter, 2)]

    def run(extra):
        data = {"x": np.append(values, extra).astype(kind), "u": np.append(np.arange(300), [300] * len(extra))}
        with bounded(data, cost, max_rows=2) as table:
            terms = [Fraction(1, 2)], tiers, cost * quarter, cost * (1 - quarter)
            return noisy_quantiles(table, Column("x"), scale, *terms)[1].values.tolist()

    _, losses = replay(run, [], *([x, x] for x in range(40, 160, 6)))
    assert 0.5 < max(loss.spent(cost) for loss in losses) <= 1 + 1e-9
    with recording() as calls:
        run([])
    (count, (_, answer), (_, radius), fills), person = (call.mechanism for call in calls), 2 * 2**16
    worst = Loss(ranges=[2 * (person << 20) / answer, (person << 20) / radius])  # an answer's ranks are doubled
    worst.add(count, [person])
    worst.add(fills, [person << 20])
    assert 0.999 < worst.spent(cost) <= 1 + 1e-9
