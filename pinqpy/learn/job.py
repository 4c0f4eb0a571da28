"""The query for a decision tree, and its job: the depth, and each level's share of the cost."""

from fractions import Fraction
from math import log, sqrt

import pyarrow as pa

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.expressions.tree import Column
from pinqpy.mechanisms.selection import describe_choice
from pinqpy.mechanisms.trees.criteria import CRITERIA
from pinqpy.mechanisms.trees.features import Candidates, Feature
from pinqpy.mechanisms.trees.growth import GrowingTree
from pinqpy.plan.limits import whole
from pinqpy.plan.queries import TableQuery
from pinqpy.plan.tables import Kind, check_keys
from pinqpy.plan.text import question
from pinqpy.plan.totals import FIXED_POINT, Groups
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare

SPLITTERS = ("select", "counts")

MAX_DEPTH = 12
MAX_FEATURES = 1_000
MAX_CLASSES = 1_000
MAX_CANDIDATES = 250_000
"""Tests that a node chooses among."""
MAX_TOTALS = 10_000_000
"""Totals in one level: its nodes, times the classes, times the cells of all features."""

DEPTH_SHARE = Fraction(1, 32)
DEEPEST = 8
"""The most levels that the curator chooses by itself, unless the classes need more."""
_CLEARANCE = 1.25
_LEAST_LEAF = 5


class FitTree(TableQuery):
    """A tree that predicts `target`, from the rows where it is one of `classes`.

    The answer has a row for each node: a `split`, or for a leaf its noisy `counts` by class and their `noise`, as a
    standard deviation.
    """

    target: Column
    classes: pa.Array
    features: tuple[Feature, ...]
    depth: int | None
    """None leaves it to the curator, who pays for a noisy number of rows."""
    criterion: str
    splitter: str

    def __post_init__(self) -> None:
        for name, given, known in ("criterion", self.criterion, CRITERIA), ("splitter", self.splitter, SPLITTERS):
            if given not in known:
                raise QueryError(f"There is no {name} {given!r}. {did_you_mean(given, known)}")
        whole(len(self.classes), f"The number of classes of {self.target.name!r}", 2, MAX_CLASSES)
        whole(len(self.features), "The number of features", most=MAX_FEATURES)
        tests = sum(len(feature.values) * (2 if feature.ordered else 1) + 1 for feature in self.features)
        whole(tests, "The number of candidate splits, about one for each key and two for each cut,", 1, MAX_CANDIDATES)
        for column, values in (self.target, self.classes), *((f.column, f.values) for f in self.features):
            check_keys(values, self.source.schema[column.name])
        if whole(1 if self.depth is None else self.depth, "max_depth", most=MAX_DEPTH) > self.deepest:
            raise QueryError(
                f"A level of this tree needs over {MAX_TOTALS:,} totals, one for each node, class, and cut or key. "
                f"Use fewer features or classes{f', or max_depth={self.deepest}' if self.deepest else ''}."
            )
        super().__post_init__()

    @property
    def deepest(self) -> int:
        """The greatest depth that keeps within MAX_TOTALS."""
        return (MAX_TOTALS // (len(self.classes) * sum(feature.width for feature in self.features))).bit_length()


@question.register
def _(query: FitTree) -> str:
    return f"decision tree for {query.target}, from {', '.join(str(feature.column) for feature in query.features)}"


class TreeJob(Job):
    def __init__(self, query: FitTree, context: Context) -> None:
        self._query, self._criterion = query, CRITERIA[query.criterion]
        # A tree compares shares, not totals. So it needs no search for max_rows: 1 has the most weight for its noise.
        max_rows = (query.max_rows or 1) if query.source.kind is Kind.PEOPLE else None
        self._bounding = Bounding.of(query.source, max_rows, context)
        self._candidates = Candidates(query.features)

    def run(self, access: Access, cost: Cost) -> Answer:
        query, findings = self._query, Findings()
        access.expect(self._bounding.source, [query.target, *(feature.column for feature in query.features)])
        table = self._bounding.table(access, Groups((query.target,), (query.classes,)), cost, findings)
        tree = GrowingTree(table, query.features, query.criterion)
        if query.depth:
            depth, for_leaves = query.depth, Fraction(1, query.depth + 1)
        else:
            rows, cost = tree.count(cost * DEPTH_SHARE), cost * (1 - DEPTH_SHARE)
            depth, for_leaves = self._shape(max(int(rows.values[0]), 0) / rows.steps, cost, findings)
        split = tree.split_by_selection if query.splitter == "select" else tree.split_by_counts
        for _ in range(depth):
            split(cost * ((1 - for_leaves) / depth))
        leaves, splits = tree.leaves(cost * for_leaves), tree.splits
        counts, std = (leaves.values.astype(float) / leaves.steps).tolist(), leaves.law.std / leaves.steps
        return findings.answer({
            "split": pa.array(splits + [None] * len(counts), pa.int64()),
            "counts": pa.array([None] * len(splits) + counts, pa.list_(pa.float64())),
            "noise": pa.array([None] * len(splits) + [std] * len(counts), pa.float64()),
        })  # fmt: skip

    def _shape(self, rows: float, cost: Cost, findings: Findings) -> tuple[int, Fraction]:
        """The depth, and the leaves' share of `cost`, for a noisy number of rows.

        A choice among k splits falls short of the best by about ln k times the noise of a score, and what a split can
        gain grows with its rows. So an average leaf must have _CLEARANCE times that, a ratio set on synthetic data.
        """
        classes, criterion = len(self._query.classes), self._criterion

        def noise(share: Fraction) -> float:
            return calibrate(cost * share, self._bounding.bound * FIXED_POINT).std / FIXED_POINT

        def serves(depth: int) -> bool:
            shortfall = noise(Fraction(1, depth + 1)) * criterion.slope / criterion.parts * log(len(self._candidates))
            return bool(rows / 2**depth >= max(_CLEARANCE * shortfall, _LEAST_LEAF))

        least = (classes - 1).bit_length()  # a leaf for each class
        depth = min(max([least, *filter(serves, range(1, DEEPEST + 1))]), self._query.deepest)
        findings.notes.append(f"Chose max_depth = {depth}, by a noisy count of {rows:,.0f} rows.")
        if not serves(1):
            findings.reasons.append("Too few rows to find good splits at this cost. Use more rows, or spend more.")
        # Splits are of no use above leaves that drown in noise, so those get more than a level's share.
        shares = [Fraction(1, depth + 1), Fraction(1, 2), Fraction(3, 4), Fraction(7, 8)]
        return depth, next((s for s in shares if rows / 2**depth >= 2 * sqrt(classes) * noise(s)), shares[-1])

    def explain(self, cost: Cost) -> list[Step]:
        choice = describe_choice(cost) if self._query.splitter == "select" else str(calibrate(cost, 1))
        mechanism = f"{choice} for each level's splits, and {calibrate(cost, 1)} for the leaves"
        if self._query.depth:
            return [Step("grow the tree", Amount.of(cost), mechanism)]
        counting = Step("find max_depth", Amount.of(cost * DEPTH_SHARE), f"{calibrate(cost, 1)} on a count")
        return [counting, Step("grow the tree", Amount.of(cost * (1 - DEPTH_SHARE)), mechanism)]


prepare.register(FitTree, TreeJob)
