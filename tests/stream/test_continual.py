"""The mechanisms' privacy, error and intervals. The cells of a state serve as independent runs."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

from pinqpy.mechanisms.continual import Toeplitz, Tree, continual
from pinqpy.privacy.cost import Cost
from pinqpy.stream import RunningCount, RunningHistogram, RunningSum

pytestmark = pytest.mark.usefixtures("seeded")
BOTH = pytest.mark.parametrize("cost", [{"rho": 0.5}, {"epsilon": 1}], ids=["rho", "epsilon"])


def run(mechanism, amounts):
    """The noisy totals, a row for each step, times the mechanism's scale."""
    state, totals = np.zeros((mechanism.rows, amounts.shape[1]), np.int64), []
    for step, row in enumerate(amounts, 1):
        state, total = mechanism.advance(state, step, row)
        totals.append(total)
    return np.array(totals)


def weights_of_draws(mechanism, steps, monkeypatch):
    """Column j is what draw j adds to each total."""
    cells = 2 * steps + 2 * mechanism.rows
    unused = [np.eye(cells, dtype=np.int64).ravel() * mechanism.scale * 1000]

    def draw(size):
        draws, unused[0] = unused[0][:size], unused[0][size:]
        return draws

    monkeypatch.setattr(mechanism, "_draw", draw)
    return run(mechanism, np.zeros((steps, cells), np.int64)) / (mechanism.scale * 1000)


def encode(mechanism, inputs, divide):
    lives, divisors = mechanism._lives.ravel().tolist(), mechanism._divisors.ravel().tolist()
    buffers = [0] * len(lives)
    for value in inputs:
        yield value + sum(map(divide, buffers, divisors))
        buffers = [b - divide(b, life) + value for b, life in zip(buffers, lives, strict=True)]


def encoding(mechanism, amounts):
    """What the noise is added to, as anyone can work it out from the published totals."""
    totals = run(mechanism, amounts[:, None]).ravel()
    return np.array(list(encode(mechanism, np.diff(totals, prepend=0).tolist(), int.__floordiv__)), object)


def test_the_totals_are_a_function_of_the_noisy_encoding(monkeypatch):
    mechanism, rng = Toeplitz(Cost(rho=1), 1, 60), np.random.default_rng(0)
    amounts, draws = rng.integers(0, 99, 60), rng.integers(-(10**7), 10**7, 60)
    monkeypatch.setattr(mechanism, "_draw", lambda size, rows=iter(draws[:, None]): next(rows))  # noqa: B008
    exact = encode(mechanism, (amounts * mechanism.scale).tolist(), int.__floordiv__)
    assert (encoding(mechanism, amounts) - list(exact)).tolist() == draws.tolist()


@pytest.mark.parametrize("steps", [1, 2, 13, 200])
@pytest.mark.parametrize("events", [1, 5])
def test_a_person_moves_the_rounded_encoding_no_further_than_the_noise_allows(noise_off, steps, events):
    mechanism, rng = Toeplitz(Cost(rho=0.5), events, steps), np.random.default_rng(steps)
    others = rng.integers(0, 1000, steps)
    people = [np.zeros(events, int), np.arange(events) % steps, *rng.integers(0, steps, (3, events))]
    shifts = [
        encoding(mechanism, others + np.bincount(p, minlength=steps)) - encoding(mechanism, others) for p in people
    ]
    worst = max(shift @ shift for shift in shifts) / (2 * mechanism.noise.variance)
    assert 0.4 < worst <= Fraction(1, 2)


def test_the_stretch_includes_the_rounding():
    steps = 100
    mechanism, rng = Toeplitz(Cost(rho=1), 1, steps), np.random.default_rng(1)
    slips = []
    for inputs in rng.integers(0, 10**6, (6, steps)).tolist():
        rounded, exact = encode(mechanism, inputs, int.__floordiv__), encode(mechanism, inputs, Fraction)
        slips += [float(a - b) for a, b in zip(rounded, exact, strict=True)]
    unrounded = np.linalg.norm(list(encode(mechanism, [mechanism.scale] + [0] * 20_000, lambda a, b: a / b)))
    assert unrounded + np.ptp(slips) * steps**0.5 < mechanism.stretch < unrounded * 1.001


@pytest.mark.parametrize("person", [{}, {"rows_per_unit": 3}, {"unit": "id", "max_rows": 3}])
def test_the_published_totals_lose_no_more_than_rho(person):
    rho, steps, events = 0.001, 12, 3 if person else 1
    stream = RunningHistogram("key", keys=range(20_000), steps=steps, rho=rho, **person)
    precision = np.linalg.inv(np.cov([stream.step([])["count"].to_numpy() for _ in range(steps)]))
    worst = max(shift @ precision @ shift / 2 for shift in events * np.triu(np.ones((steps, steps))))
    assert 0.85 * rho < worst < 1.03 * rho


@pytest.mark.parametrize("steps", [1, 5, 40, 150])
def test_the_trees_draws_can_hide_any_event(steps, monkeypatch):
    tree = Tree(Cost(0.5), 3, steps)
    weights = weights_of_draws(tree, steps, monkeypatch)
    weights = weights[:, weights.any(axis=0)]
    for shift in np.triu(np.ones((steps, steps)))[:: 1 + steps // 20]:
        least = linprog(np.ones(2 * weights.shape[1]), A_eq=np.hstack([weights, -weights]), b_eq=shift)
        assert least.success
        assert 3 * least.fun / tree.noise.scale <= 0.5 + 1e-9


def test_the_trees_draws_are_as_wide_as_epsilon_needs():
    stream = RunningHistogram(keys=range(20_000), steps=1024, epsilon=0.5, rows_per_unit=2)
    one_node = stream.step([])["count"].to_numpy()
    assert np.abs(one_node).mean() == pytest.approx(3 * 2 / 0.5, rel=0.03)  # levels · events / ε


@BOTH
def test_counts_and_sums_have_the_noise_of_their_largest_event(cost):
    cost = {name: amount / 100 for name, amount in cost.items()}

    def noise(stream):
        """Of the difference between consecutive totals."""
        return np.diff([float(stream.step([])) for _ in range(500)]).std()

    histogram = RunningHistogram(keys=range(100), steps=500, **cost)
    expected = np.diff([histogram.step([])["count"].to_numpy() for _ in range(500)], axis=0).std()
    assert noise(RunningCount(steps=500, **cost)) == pytest.approx(expected, rel=0.25)
    assert noise(RunningSum(bounds=(-70, 20), steps=500, **cost)) == pytest.approx(70 * expected, rel=0.25)


@BOTH
@pytest.mark.parametrize("steps", [1, 3, 70])
def test_the_stated_spread_is_that_of_the_draws(cost, steps, monkeypatch):
    mechanism = continual(Cost.of(**cost), 1, steps)
    weights = np.pad(weights_of_draws(mechanism, steps, monkeypatch), ((1, 0), (0, 0)))
    for step in range(1, steps + 1):
        stated = [mechanism.spread(before, step) for before in range(step)]
        assert stated == pytest.approx(np.linalg.norm(weights[step] - weights[:step], axis=1), rel=1e-4)


@BOTH
def test_the_error_is_under_half_the_binary_trees(cost):
    steps, runs, rng = 1024, 300, np.random.default_rng(0)
    mechanism = continual(Cost.of(**cost), 1, steps)
    ours = np.rint(run(mechanism, np.zeros((steps, runs), np.int64)) / mechanism.scale)
    levels, numbers = 10, np.arange(1, steps)  # the last step would need one more level
    theirs = np.zeros((steps - 1, runs))
    for level in range(levels):
        shape = (steps >> level, runs)
        nodes = rng.normal(0, levels**0.5, shape) if "rho" in cost else rng.laplace(0, levels, shape)
        theirs += nodes[numbers >> level] * (numbers >> level & 1)[:, None]
    assert np.sqrt((ours**2).mean() / (theirs**2).mean()) < 0.5


@BOTH
def test_intervals_cover_totals_and_windows(cost):
    cost = {name: amount / 20 for name, amount in cost.items()}
    stream = RunningHistogram(keys=range(4000), steps=100, **cost)
    for _ in range(100):
        stream.step(np.arange(8000) // 2)
    for at, width in [(1, 1), (37, 37), (100, 100), (100, 1), (64, 7), (99, 50)]:
        for confidence in (0.8, 0.95):
            ends = stream.window(width, at=at).intervals(confidence)
            covered = (ends["count_low"].to_numpy() <= 2 * width) & (2 * width <= ends["count_high"].to_numpy())
            assert confidence - 0.015 < covered.mean() < confidence + (1 - confidence) * 0.6


@BOTH
def test_intervals_cover_sums(cost):
    stream = RunningSum(bounds=(-10, 2.5), steps=400, **cost)
    for _ in range(400):
        stream.step([1.25, -4, 9])
    ends = np.array([stream.window(1, at=at).interval(0.9) for at in range(1, 401)])
    assert 0.86 < ((ends[:, 0] <= -0.25) & (ends[:, 1] >= -0.25)).mean() < 0.97


@BOTH
def test_totals_stay_exact_beyond_int64(noise_off, cost):
    mechanism = continual(Cost.of(**cost), 1, 2**30)
    amounts = np.array([[2**61, 1]] * 9)
    assert run(mechanism, amounts).tolist() == (amounts.astype(object).cumsum(axis=0) * mechanism.scale).tolist()


@BOTH
def test_the_state_grows_as_the_logarithm_of_the_steps(cost):
    assert all(continual(Cost.of(**cost), 1, 2**bits).rows <= 12 * (bits + 1) for bits in range(31))


def test_a_forked_process_draws_its_own_noise(monkeypatch):
    mechanism = Toeplitz(Cost(rho=1), 1, 8)
    mechanism._draw(1)
    parents = mechanism._pool[:5].tolist()
    monkeypatch.setattr("os.getpid", lambda: -1)
    assert not set(mechanism._draw(5).tolist()) & set(parents)
