"""Each mechanism on its worst neighbours, as a function of (whether the newcomer is present, trials, cost).

Where it can, one query asks about many identical groups, each with a newcomer of its own: a trial for each group.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa

from pinqpy import PrivateTable, agg, col, public
from pinqpy.learn import DecisionTree
from pinqpy.mechanisms import bounding, panprivate
from pinqpy.mechanisms.quantiles.intervals import Intervals
from pinqpy.mechanisms.quantiles.splitting import SHARE_BITS, Places
from pinqpy.mechanisms.sparse_vector import SparseVector
from pinqpy.privacy.cost import Cost
from pinqpy.publish import release_histogram, synthesize
from pinqpy.stream import RunningHistogram, RunningSum
from pinqpy.validity import ReusableHoldout

EPSILON, RHO = {"epsilon": 1}, {"rho": 0.125}
MANY, SOME, FEW = 200_000, 20_000, 3_000


@dataclass(frozen=True)
class Subject:
    name: str
    claim: dict
    """Its first amount is the one that is estimated."""
    trials: int
    run: Callable


def opened(crowd, newcomer, present, cost, groups=1, **options):
    """Each group `g` has a person `u` for each value `x` of `crowd`, and perhaps one with all those of `newcomer`."""
    values = np.array([*crowd, *newcomer])[: None if present else len(crowd)]
    g, people = np.arange(groups).repeat(len(values)), np.minimum(np.arange(len(values)), len(crowd))
    data = {"g": g, "x": np.tile(values, groups), "u": g * (len(crowd) + 1) + np.tile(people, groups)}
    return PrivateTable(data, **{name: 0.5 if name == "delta" else 10**6 for name in cost}, **options)


def spread_out(table, trials, column="count"):
    """The column's value for each group, or 0 for one that has no row."""
    values = np.zeros(trials)
    values[table["g"].to_numpy()] = table[column].to_numpy()
    return values


def grouped(crowd, newcomer, *aggregates, max_rows=None, **options):
    def run(present, trials, cost):
        table = opened(crowd, newcomer, present, cost, trials, **options).group_by("g", keys=range(trials))
        named = {f"a{i}": one for i, one in enumerate(aggregates)}
        return np.column_stack(table.noisy_aggregate(named, max_rows=max_rows, **cost).to_arrow().columns[1:])

    return run


def regrouped(present, trials, cost):
    """The newcomer moves a group from one size to the next."""
    sizes = opened([0], [0], present, cost, trials).group_by("g").aggregate(n=agg.count())
    counts = sizes.group_by("g", "n", keys={"g": range(trials), "n": [1, 2]}).noisy_count(**cost)
    return counts.to_arrow()["count"].to_numpy().reshape(trials, 2)


def spread(present, trials, cost):
    """The newcomer has three rows in one group and four in another: a length of 5, weighted to 2."""
    table = opened([0], [0] * 3 + [1] * 4, present, cost, trials, unit="u")
    counts = table.group_by("g", "x", keys={"g": range(trials), "x": [0, 1]}).noisy_count(max_rows=2, **cost)
    return counts.to_arrow()["count"].to_numpy().reshape(trials, 2)


def clipped_totals(present, trials, cost):
    """The newcomer has 30 in one group and −40 in another, and is clipped to 2."""
    table = opened([0], [30, -40], present, cost, trials, unit="u").with_columns(up=col("x") > 0)
    sums = table.group_by("g", "up", keys={"g": range(trials), "up": [False, True]}).noisy_sum("x", max_total=2, **cost)
    return sums.to_arrow()["sum"].to_numpy().reshape(trials, 2)


def unbounded_sum(table, cost):
    return np.nan_to_num(table.noisy_sum("x", **cost))


def selected_keys(crowd, present, trials, cost, **options):
    """Whether each key shows. With no crowd, only δ allows it."""
    table = opened([0] * crowd, [0], present, cost, trials, **options)
    keys = table.group_by("g").noisy_keys(**cost, max_rows=1 if options else None).to_arrow()
    return np.isin(np.arange(trials), keys["g"].to_numpy())


def histogram(method, crowd, present, trials, cost):
    """With no crowd a cell is empty, which the sparse methods treat apart."""
    sparse = {"spurious": trials // 5} if method != "flat" else {}
    table = opened([0] * crowd, [0], present, cost, trials)
    return spread_out(
        release_histogram(table, {"g": range(trials + 1)}, method=method, **sparse, **cost).to_arrow(), trials
    )


def tree_of_counts(present, trials, cost):
    table, bins = opened([], [0], present, cost, trials), {"g": set(range(trials)), "x": range(401)}
    released = release_histogram(table, bins, method="tree", **cost)
    return (
        released.marginal("g", x=[0, 1, 2, 4, 8, 16, 20, 32, 40, 400])
        .to_arrow()["count"]
        .to_numpy()
        .reshape(trials, -1)
    )


def running(present, trials, cost):
    """The newcomer's event is in the first step. Each key is a stream of its own."""
    stream = RunningHistogram(keys=list(range(trials)), steps=40, **cost)
    batches = [np.arange(trials * present), *[[]] * 39]
    return np.column_stack([stream.step(batch).to_arrow()["count"] for batch in batches])


def running_capped(present, trials, cost):
    """The newcomer has three events in each step, of which the first two count."""
    stream = RunningHistogram("g", keys=list(range(trials)), steps=3, unit="u", max_rows=2, **cost)
    batch = dict.fromkeys("gu", np.arange(trials * present).repeat(3))
    return np.column_stack([stream.step(batch).to_arrow()["count"] for _ in range(3)])


def running_sum(present, trials, cost):
    return [RunningSum(bounds=(-7.5, 2), steps=1, **cost).step([-1e9] * present) for _ in range(trials)]


def quartiles(present, trials, cost):
    """How many of them lie above the crowd, and so far from the newcomer."""
    table = opened([0.5], [0.0], present, cost, trials).group_by("g", keys=range(trials))
    released = table.noisy_quantiles("x", [0.25, 0.5, 0.75], (0, 1), **cost).to_arrow()
    return (np.column_stack(released.columns[1:]) > 0.5).sum(axis=1)


@dataclass
class ThreeCells:
    """A line whose rows lie in a cell at its middle, and in one close by on each side."""

    weights: np.ndarray
    end, starts = 2**61, 2**60 + np.array([-(2**32), 0, 2**32])

    def total(self, groups):
        return np.full_like(groups, self.weights.sum() << SHARE_BITS)

    def locate(self, groups, points, settle):
        points = (points + 0 * groups)[..., None]
        before, own = (points > self.starts) @ self.weights << SHARE_BITS, (points == self.starts) @ self.weights
        return Places(before, own, 0 * own, own >= 0)


def interval(part, present, trials, cost):
    """Of a median. The newcomer joins the middle cell, which makes narrow radii likelier and wide ones less so."""
    intervals = Intervals([Fraction(1, 2)], 1, 1, Cost(**cost))
    groups, middle = np.arange(trials), np.full((1, trials), 2**60)
    if part == "fill":
        return intervals.fills(ThreeCells(np.array([0, present, 0])), groups, middle, middle, 1, Cost(**cost))[1, 0]
    crowd = 2 * (intervals.clearance >> SHARE_BITS) - 1  # just too few for the narrowest radius
    return intervals.radii(ThreeCells(np.array([2, crowd + present, 2])), groups, middle)[0] < 2**32


def repeated(crowd, newcomer, ask, **options):
    def run(present, trials, cost):
        table = opened(crowd, newcomer, present, cost, **options)
        return [ask(table, cost) for _ in range(trials)]

    return run


def select(table, cost):
    return table.noisy_select([0, 1], lambda value: col("x") == value, **cost)


def holdout(present, trials, cost):
    """Each trial is a round of one holdout, which pays `cost` for each overfit. A sure overfit ends any that goes on.

    The newcomer widens three gaps and narrows the next. So without them that one is likelier to be the first overfit,
    and its answer to be high.
    """
    scores = [*[col("x") == 1] * 3, -col("x"), col("u") >= 0]
    overfits = len(scores) * trials
    table, total = opened([0] * 99 + [-1], [1], present, cost), {name: cost[name] * overfits for name in cost}
    checker = ReusableHoldout(table, public({"x": [0], "u": [-1]}), overfits=overfits, threshold=1e-9, **total)
    halves = (checker.averages(scores * (trials // 2), (-1, 1)) for _ in range(2))  # a step takes only so many
    answers = [(one.overfit, one * checker.rows) for half in halves for one in half]
    overfit, gap = np.array(answers).reshape(trials, len(scores), 2).T
    return (overfit.argmax(axis=0) == 3) * (1 + (gap[3] >= 1))


def bounds(present, trials, cost):
    """Whether any are found, for a crowd that is just too small."""
    table = opened([3.0] * int(19 / cost["epsilon"]), [3.0], present, cost)
    return [table.noisy_bounds("x", **cost)[1] > 0 for _ in range(trials)]


def boxes(table, cost):
    """Whether the whole domain stays one box, and seems empty."""
    leaves = release_histogram(table, {"x": range(17)}, method="partition", **cost).to_arrow()
    return len(leaves) == 1 and leaves["count"][0].as_py() <= 0


def tree(table, cost):
    """Whether the split does not set the newcomer apart, and their leaf seems to have nobody of their class."""
    columns = {"y": col("x") > 0, "telling": col("x") > 0, "idle": col("x") < 0}
    model = DecisionTree(max_depth=1, criterion="max", **cost).fit(table.select(**columns), "y")._model
    leaf = model.leaves(pa.table({"telling": [True], "idle": [False]}))[0] - 1  # node 0 is the root
    return model.candidates.feature[model.splits[0]] == 1 and model.counts[leaf, 1] <= 0


def synthetic(present, trials, cost):
    """All that a model of one column is fitted to, as the ledger keeps it. The replay covers the later rounds."""
    table = opened([0] * 99, [0], present, cost).select(x=col("x") > 0)
    for _ in range(trials):
        synthesize(table, **cost)
    return [np.concatenate([own.values for own in record.measurements]) for record in table.budget.history()]


# The rest have no public call of their own, or one that is too slow for enough trials, or show a secret state.


def max_rows(present, trials, cost):
    """The newcomer is above all but the largest sizes."""
    people = np.zeros(len(bounding.SIZES), np.int64)
    people[:-30] = 28 // cost["epsilon"] + present
    return [bounding.choose_max_rows(Cost.of(**cost), people, 0, 1) >= bounding.SIZES[-30] for _ in range(trials)]


def sparse_vector(changes, present, trials, cost):
    """Whether the last value is the hit. It has less noise if the newcomer lowers none."""
    values, vector = 1000 * np.array(changes) * present, partial(SparseVector, monotone=min(changes) >= 0)
    return [vector(Cost.of(**cost), 1000).hits(values)[0] == [3] for _ in range(trials)]


def marks(present, trials, cost):
    marked = panprivate.Marks(Cost.of(**cost), Cost.of(**cost))
    marked.mark(state := marked.start(trials), np.arange(trials * present))
    return state


def tally(present, trials, cost):
    """The event comes before a look at the state."""
    counter = panprivate.Tally(Cost.of(**cost), Cost.of(**cost), 1)
    return [counter.add(counter.start(), present)[0] for _ in range(trials)]


def estimates(present, trials, cost):
    """The state is fixed, so only an estimate's own noise hides the newcomer's bit."""
    marked = panprivate.Marks(Cost.of(**cost), Cost.of(**cost))
    return [marked.release(np.array([present])) for _ in range(trials)]


def each(name, trials, run, claims=(EPSILON, RHO)):
    return [Subject(name, claim, trials, run) for claim in claims]


DELTA, COMMON = {"delta": 0.005, "epsilon": 1}, {"delta": 1e-4}
SUM = agg.sum("x", (0, 10))
SUBJECTS = [
    *each("count", MANY, grouped([0], [0], agg.count())),
    *each("count, three rows a person", MANY, grouped([0], [0] * 3, agg.count(), rows_per_unit=3), [RHO]),
    *each("count, five rows weighted to two", MANY, grouped([0], [0] * 5, agg.count(), unit="u", max_rows=2)),
    *each("count, spread over groups", MANY, spread, [RHO]),
    *each("count of inner groups", MANY, regrouped, [EPSILON]),
    *each("distinct count", MANY, grouped([0], [1, 2, 3], agg.count_distinct("x"), unit="u", max_rows=2), [EPSILON]),
    *each("sum", MANY, grouped([0.5], [-1e9], agg.sum("x", (-7.5, 2)))),
    *each("sum with max_total", MANY, clipped_totals),
    *each("sum with no bounds", 3 * FEW, repeated([4] * 60, [1, 3], unbounded_sum, unit="u"), [EPSILON]),
    *each("sum and its share", MANY, grouped([0.5], [99], SUM, SUM.where(col("x") > 1)), [EPSILON]),
    *each("average", MANY, grouped([1] * 20, [99], agg.average("x", (0, 10))), [EPSILON]),
    *each(
        "variance", MANY, grouped([0, 2] * 15, [99], agg.variance("x", (0, 10)), agg.average("x", (0, 10))), [EPSILON]
    ),
    *each("median", MANY, grouped([0.9], [0.0], agg.median("x", (0, 1))), [EPSILON]),
    *each("median", MANY, grouped([0.6], [0.0], agg.median("x", (0, 1))), [RHO]),
    *each("median of whole numbers", MANY, grouped([2], [0], agg.median("x", (0, 3))), [EPSILON]),
    *each("a median's radius", MANY, partial(interval, "radius"), [EPSILON]),
    *each("a median's fill", MANY, partial(interval, "fill"), [EPSILON]),
    *each("quartiles", 5 * SOME, quartiles, [EPSILON]),
    *each("keys of rows, a new one", MANY, partial(selected_keys, 0), [DELTA]),
    *each("keys of rows, a common one", MANY, partial(selected_keys, 7), [EPSILON | COMMON]),
    *each("keys of people, a new one", MANY, partial(selected_keys, 0, unit="u"), [DELTA]),
    *each("keys of people, a common one", MANY, partial(selected_keys, 7, unit="u"), [EPSILON | COMMON, RHO | COMMON]),
    *each("select", FEW, repeated([0, 1], [0], select), [EPSILON, {"rho": 0.5}]),
    *each("sparse vector", 3 * SOME, partial(sparse_vector, [1, 1, 1, -1]), [EPSILON]),
    *each("sparse vector, rising values", 2 * SOME, partial(sparse_vector, [1, 1, 1, 0]), [EPSILON]),
    *each("reusable holdout, each overfit", 10 * FEW, holdout, [{"epsilon": 2}]),
    *each("bounds", FEW, bounds, [EPSILON]),
    *each("max_rows", SOME, max_rows, [EPSILON]),
    *each("histogram, flat", MANY, partial(histogram, "flat", 1), [EPSILON]),
    *each("histogram, tree", SOME, tree_of_counts),
    *each("histogram, filter", MANY, partial(histogram, "filter", 0), [EPSILON]),
    *each("histogram, sample", MANY, partial(histogram, "sample", 0), [EPSILON]),
    *each("histogram, partition", 3 * FEW, repeated([], [0], boxes), [{"epsilon": 2}]),
    *each("decision tree", FEW, repeated([0] * 5, [1], tree), [{"epsilon": 2}]),
    *each("synthetic table", FEW, synthetic, [EPSILON]),
    *each("running totals", 5 * SOME, running),
    *each("running totals, nine events cut to two", 5 * SOME, running_capped, [EPSILON]),
    *each("running sum", FEW, running_sum, [EPSILON]),
    *each("pan-private estimate", SOME, estimates, [EPSILON]),
    *each("pan-private bits", MANY, marks, [EPSILON]),
    *each("pan-private count", SOME, tally, [EPSILON]),
]
