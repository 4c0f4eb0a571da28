"""Runs a query on two neighbours, and adds up the privacy that it really lost between them.

The second run is shown the first one's noisy values, so both take the same path. Each call of a mechanism then has one
noise and two inputs, and its loss follows from those alone: nothing here trusts a sensitivity. It all happens at
`privacy.seam`. A draw that goes round that is not repeated, so the two runs' answers differ and the replay fails.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from inspect import unwrap
from unittest import mock

import numpy as np

from harness import shifts
from pinqpy.mechanisms import selection
from pinqpy.mechanisms.continual import Continual
from pinqpy.mechanisms.histograms.privtree import PrivTree
from pinqpy.mechanisms.histograms.sparse_cells import Sifter
from pinqpy.mechanisms.partition_selection import KeyThreshold
from pinqpy.mechanisms.quantiles import rejection
from pinqpy.mechanisms.sparse_vector import SparseVector
from pinqpy.privacy import seam
from pinqpy.privacy.conversion import epsilon_of
from pinqpy.privacy.noise import Laplace, Noise

SLACK = 1 + 1e-9  # costs are shown as floats


class KeyMissing(AssertionError):
    """The script shows a key that this table lacks, as it may if the two differ by several people."""


@dataclass
class Call:
    mechanism: object
    totals: object
    output: object


@dataclass
class Trials:
    """One call of a sparse vector: the noise on its values, and on each threshold that it drew."""

    noise: Laplace
    thresholds: list
    hits: list
    left: int


@dataclass
class Step:
    """One step of a stream."""

    number: int
    noise: Noise
    mechanism: Continual = field(compare=False)


@dataclass
class Loss:
    pure: list = field(default_factory=list)  # the ε of each step that is pure
    ranges: list = field(default_factory=list)  # the ε of each exponential mechanism
    rounds: list = field(default_factory=list)  # the ε of each round of a sparse vector
    rho: Fraction = Fraction(0)
    delta: float = 0.0

    def spent(self, cost):
        """As a share of `cost`: its ρ if it has one, else its ε."""
        if cost.rho:
            squares = sum(self.pure) ** 2 + sum(one**2 for one in self.rounds) + sum(one**2 for one in self.ranges) / 4
            return float(squares / 2 + self.rho) / cost.rho
        converted = epsilon_of(self.rho, Fraction(cost.delta) - Fraction(self.delta)) if self.rho else 0
        converted += sum(self.ranges)
        if self.rho and self.ranges:  # these may compose with the Gaussian noise, in ρ
            together = self.rho + sum(one**2 for one in self.ranges) / 8
            converted = min(converted, epsilon_of(together, Fraction(cost.delta) - Fraction(self.delta)))
        return float(sum(self.pure + self.rounds) + converted) / cost.epsilon

    def check(self, cost):
        assert self.delta <= cost.delta * SLACK, (self, cost)
        assert self.spent(cost) <= SLACK + 1e-5 * bool(self.rho and not cost.rho), (self, cost)

    def add(self, noise, changes):
        changes = [int(change) for change in changes if change]
        if isinstance(noise, Laplace):
            self.pure.append(sum(map(abs, changes)) / noise.scale)
        else:
            self.rho += sum(change**2 for change in changes) / (2 * noise.variance)


@contextmanager
def recording(script=None):
    """Yields the list of mechanisms' calls. With the `script` of an earlier run, each gives what it gave then."""
    with mock.patch.object(seam, "run", recorder := Recorder(script)):
        yield recorder.calls


class Recorder:
    """Stands in for `seam.run`. Each law has a method here, which notes all that its loss follows from."""

    def __init__(self, script):
        self.script, self.calls = script, []
        rules = {
            Noise.add_to: self.add_noise,
            selection.permute_and_flip: self.choose,
            selection.exponential: self.choose,
            rejection.choose: self.choose_among_many,
            KeyThreshold.apply: self.select_keys,
            PrivTree.splits: self.split_boxes,
            Sifter.release: self.sift_every_cell,
            SparseVector.hits: self.find_hits,
            **{kind.advance: self.take_step for kind in Continual.__subclasses__()},
        }
        self.rules = {unwrap(law): rule for law, rule in rules.items()}

    def __call__(self, law, *arguments):
        assert law in self.rules, f"the replay has no rule for the loss of {law.__qualname__}"
        return self.rules[law](law, *arguments)

    def play(self, mechanism, totals, draw):
        if self.script is None:
            output = draw()
        else:
            assert len(self.calls) < len(self.script), "the neighbours call different numbers of mechanisms"
            earlier = self.script[len(self.calls)]
            assert earlier.mechanism == mechanism, "the neighbours get different noise"
            output = earlier.output
        self.calls.append(Call(mechanism, totals, output))
        return output

    def noise_within(self, rule):
        """For a law that adds noise and shows only a part of the result."""
        return mock.patch.dict(self.rules, {unwrap(Noise.add_to): rule})

    def add_noise(self, law, noise, totals):
        return self.play(noise, totals, lambda: law(noise, totals))

    def choose(self, law, penalties, denominator):
        return self.play((law.__name__, denominator), penalties, lambda: law(penalties, denominator))

    def choose_among_many(self, law, choices):
        """Too many candidates to list, so the loss is taken over a sample: the chosen one, and some evenly spaced."""
        mechanism = "exponential", choices.denominator * choices.tick / rejection.SLOPE
        chosen = self.play(mechanism, None, lambda: law(choices))
        step, owners = (choices.last - choices.first) // 16, np.arange(len(chosen))
        sample = [chosen, choices.last, *(choices.first + i * step for i in range(16))]
        penalties = choices.penalties(np.tile(owners, len(sample)), np.concatenate(sample))
        self.calls[-1].totals = penalties.reshape(len(sample), -1).T
        return chosen

    def select_keys(self, _, threshold, counted):
        """Shows the keys that both neighbours must have, as a lucky draw might, so that later rounds have some."""
        columns = counted.take(np.arange(len(counted.totals)))
        keys = list(zip(*(column.to_pylist() for column in columns), strict=True))
        found = dict(zip(keys, counted.totals.tolist(), strict=True))
        shown = self.play(threshold, found, lambda: {key: n for key, n in found.items() if n > threshold.vote})
        if not shown.keys() <= found.keys():
            raise KeyMissing("one person alone gave a key more than the sensitivity")
        passed = np.array([i for i, key in enumerate(keys) if key in shown], np.intp)
        return passed, np.array([shown[keys[i]] + threshold.threshold for i in passed], np.int64)

    def split_boxes(self, law, tree, mass, depth):
        """Splits all that is not empty, as a lucky draw might. Only that outcome shows, and not the noisy masses."""
        tested = []
        with self.noise_within(lambda _, noise, totals: tested.append((noise, totals)) or totals):
            law(tree, mass, depth)
        return self.play(tree, *tested, lambda: mass > 0)

    def sift_every_cell(self, _, sifter, cells, totals, size):
        """A sifter's output has the law of noise on all cells, as publish/test_sparse.py finds. So that is its loss."""
        everywhere = np.zeros(size, totals.dtype)
        everywhere[cells] = totals
        noisy = sifter.noise.add_to(everywhere)
        return (kept := (noisy >= sifter.threshold).nonzero()[0]), noisy[kept]

    def find_hits(self, law, vector, values):
        """Only the hits show, so the loss is not that of the noisy values. The draws of this call become one entry."""
        drawn, played = [], None if self.script is None else iter(self.script[len(self.calls)].output)

        def draw(add_to, noise, totals):
            drawn.append(Call(noise, totals, add_to(noise, totals) if played is None else next(played)))
            return drawn[-1].output

        with self.noise_within(draw):
            found = law(vector, values)
        tested, *thresholds = drawn
        assert not any(one.totals.any() for one in thresholds), "a threshold is more than noise"
        trials = Trials(tested.mechanism, [one.mechanism for one in thresholds], *found)
        self.play(trials, tested.totals, lambda: [one.output for one in drawn])
        return found

    def take_step(self, law, mechanism, state, step, amounts):
        state, total = law(mechanism, state, step, amounts)
        return state, self.play(Step(step, mechanism.noise, mechanism), amounts, lambda: total)


def _log_chance(split, noise, totals):
    return np.log(noise.tail(np.where(split, 1 - totals, totals))).sum()


def _rounds(tests):
    """The ε of each round of one sparse vector, from each call's `Trials` and the changes in its values."""
    thresholds, rounds = [noise for call, _ in tests for noise in call.thresholds], [[]]
    for call, changes in tests:
        tested = len(changes) if call.left else max(call.hits, default=-1) + 1
        for position, change in enumerate(changes[:tested]):
            rounds[-1].append((int(change), call.noise if position in call.hits else None))
            rounds += [[]] * (position in call.hits)
    rounds = list(filter(None, rounds))
    assert len(rounds) == len(thresholds), "a round has no threshold of its own"
    return [max(_round(*pair, 1), _round(*pair, -1)) for pair in zip(rounds, thresholds, strict=True)]


def _round(values, threshold, sign):
    """Raise the threshold until the misses still miss, and then the hit's draw until it still hits."""
    raised = max([0, *(sign * change for change, hit in values if not hit)])
    change, hit = values[-1]
    return raised / threshold.scale + (max(raised - sign * change, 0) / hit.scale if hit else 0)


def _add_stream(loss, steps):
    """From each `Step` of one stream, with its amounts on both neighbours."""
    taken, ours, theirs = zip(*steps, strict=True)
    mechanism, noise = taken[0].mechanism, taken[0].noise
    assert [(step.number, step.noise) for step in taken] == [(i + 1, noise) for i in range(len(taken))], (
        "a step was published twice, or with other noise"
    )
    if isinstance(noise, Laplace):
        loss.pure.append(shifts.least_in_all(mechanism, ours, theirs) / noise.scale)
    else:
        loss.add(noise, shifts.step_by_step(mechanism, ours, theirs))


def loss_between(first, second):
    """The calls may be those of one sparse vector and one stream at most."""
    assert len(first) == len(second), "the neighbours call different numbers of mechanisms"
    loss, levels, tests, steps = Loss(), [], [], []
    for one, other in zip(first, second, strict=True):
        mechanism, a, b = one.mechanism, one.totals, other.totals
        if isinstance(mechanism, KeyThreshold):
            loss.add(mechanism.noise, [a[key] - b[key] for key in a.keys() & b.keys()])
            alone = [float(mechanism.threshold - (a | b)[key]) for key in a.keys() ^ b.keys()]
            loss.delta += float(mechanism.noise.tail(alone).sum())
            continue
        if isinstance(mechanism, PrivTree):
            levels.append(_log_chance(one.output, *a) - _log_chance(one.output, *b))
            continue
        assert a.shape == b.shape, "the neighbours' totals have different shapes"
        changes = a.astype(object) - b.astype(object)
        if isinstance(mechanism, Noise):
            loss.add(mechanism, changes.ravel())
        elif isinstance(mechanism, Trials):
            tests.append((mechanism, changes))
        elif isinstance(mechanism, Step):
            steps.append((mechanism, a, b))
        else:
            name, denominator = mechanism
            spreads = [Fraction(int(row.max() - row.min())) / denominator for row in np.atleast_2d(changes)]
            (loss.ranges if name == "exponential" else loss.pure).extend(spreads)
    loss.rounds = _rounds(tests)
    if steps:
        _add_stream(loss, steps)
    if levels:
        loss.pure.append(abs(sum(levels)))
    return loss


def replay(ask, table, *neighbours):
    """The answer to `ask(table)`, and the loss between that table and each neighbour."""
    with recording() as script:
        answer = ask(table)
    losses = []
    for neighbour in neighbours:
        with recording(script) as calls:
            twin = ask(neighbour)
        assert repr(twin) == repr(answer), "the same noisy values gave different answers"
        losses.append(loss_between(script, calls))
    return answer, losses
