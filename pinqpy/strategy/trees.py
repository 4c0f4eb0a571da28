"""Grows a decision tree, a level at a time.

The levels and the leaves compose in sequence, and their shares add up to the cost. Within a level each row is in one
node, by tests that are public by then. If neighbours differ by a share sᵢ of a person's reach in node i, it loses
sᵢ of the level's ε, or sᵢ² of its ρ, and Σsᵢ ≤ 1: all nodes together cost as much as one, and j of c rows lose at most
j/c. With a unit, a row's mass follows from its person's rows in the whole table, and is the same at every level.
"""

from fractions import Fraction
from math import log, sqrt

import numpy as np
import pyarrow as pa

from pinqpy.curator.reader import Reader
from pinqpy.engine.execution import Execution
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.mechanisms.splits import CRITERIA
from pinqpy.plan.tables import Kind
from pinqpy.plan.totals import FIXED_POINT, Groups, WeightedCount
from pinqpy.plan.trees import Candidates, FitTree, LeafCells
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import Ints, magnitude, widen
from pinqpy.privacy.mechanisms import calibrate, choose, describe, describe_choice
from pinqpy.strategy.jobs import Context, Job, Step, prepare
from pinqpy.strategy.subject import Findings, Subject

DEPTH_SHARE = Fraction(1, 32)
DEEPEST = 8
"""The most levels that the curator chooses by itself, unless the classes need more."""
_CLEARANCE = 1.25
_LEAST_LEAF = 5


class TreeJob(Job):
    def __init__(self, query: FitTree, context: Context) -> None:
        self._query, self._criterion = query, CRITERIA[query.criterion]
        # A tree compares shares, not totals. So it needs no search for max_rows: 1 has the most mass for its noise.
        max_rows = (query.max_rows or 1) if query.source.kind is Kind.PEOPLE else None
        self._subject = Subject.of(query.source, max_rows, context)
        self._steps = FIXED_POINT if self._subject.weighted else 1
        self._candidates = Candidates(query.features)
        # Before the data speaks, each feature is as likely as any other, however many tests it has.
        self._handicaps = np.log(np.bincount(self._candidates.feature))[self._candidates.feature].tolist()

    def run(self, execution: Execution, cost: Cost) -> Answer:
        query, findings = self._query, Findings()
        execution.expect(self._subject.source, [query.target, *(feature.column for feature in query.features)])
        groups = Groups((query.target,), (query.classes,))
        reader = self._subject.read(execution, groups, cost, findings)
        if query.depth:
            depth, for_leaves = query.depth, Fraction(1, query.depth + 1)
        else:
            rows, cost = self._count(reader, cost * DEPTH_SHARE), cost * (1 - DEPTH_SHARE)
            depth, for_leaves = self._shape(rows, cost, findings)
        each = cost * ((1 - for_leaves) / depth)

        splits: list[int] = []
        nodes = self._totals(reader, splits, [0])
        for level in range(1, depth + 1):
            chosen = self._choose_splits(nodes, each, reader.reach * self._steps)
            splits += chosen
            leaves = np.array([self._candidates.sides(n)[:, :, s].T for n, s in zip(nodes, chosen, strict=True)])
            if level < depth:
                nodes = self._children(reader, splits, nodes, leaves.sum(axis=2).argmin(axis=1))
        leaves = leaves.reshape(-1, len(groups))
        noise = calibrate(cost * for_leaves, reader.reach * self._steps)
        counts = noise.add_to(leaves).astype(float) / self._steps
        return findings.answer({
            "split": pa.array(splits + [None] * len(leaves), pa.int64()),
            "counts": pa.array([None] * len(splits) + counts.tolist(), pa.list_(pa.float64())),
            "noise": pa.array([None] * len(splits) + [noise.std / self._steps] * len(leaves), pa.float64()),
        })  # fmt: skip

    def _totals(self, reader: Reader, splits: list[int], leaves: list[int]) -> Ints:
        """By leaf, class and cell."""
        [totals] = reader.totals(
            LeafCells(self._query.features, pa.array(splits, pa.int64()), pa.array(leaves, pa.int64()), self._steps)
        )
        return _summable(totals.reshape(len(leaves), len(reader.groups), -1))

    def _children(self, reader: Reader, splits: list[int], parents: Ints, lighter: Ints) -> Ints:
        """Only the lighter child of each parent is read, and the other has the rest. Either way they are the same."""
        pairs = np.arange(len(parents))
        read = self._totals(reader, splits, (len(splits) + 2 * pairs + lighter).tolist())
        children = np.repeat(parents - read, 2, axis=0)
        children[2 * pairs + lighter] = read
        return children

    def _choose_splits(self, nodes: Ints, cost: Cost, reach: int) -> list[int]:
        """A candidate for each node, from its totals by class and cell."""
        sides, criterion = self._candidates.sides, self._criterion
        if self._query.splitter == "select":
            scores = (criterion.scores(sides(node), self._steps) for node in nodes)
            return [choose(cost, own, reach * criterion.slope, self._handicaps) for own in scores]
        # A row is in one cell of each feature, so the features share the cost. The rest reads noisy counts alone.
        noisy = _summable(calibrate(cost * Fraction(1, len(self._query.features)), reach).add_to(nodes))
        return [int(self._noisy_gains(np.maximum(sides(node), 0)).argmax()) for node in noisy]

    def _noisy_gains(self, sides: Ints) -> Ints:
        """Each feature's noisy counts add up to other totals, so each split is held against its own."""
        unsplit = self._criterion.impurity(sides.sum(axis=1), self._steps)
        return np.asarray(self._criterion.scores(sides, self._steps) + unsplit)

    def _count(self, reader: Reader, cost: Cost) -> float:
        [masses] = reader.totals(WeightedCount(None, self._steps))
        [noisy] = calibrate(cost, reader.reach * self._steps).add_to(np.array([sum(masses.tolist())], object))
        return max(int(noisy), 0) / self._steps

    def _shape(self, rows: float, cost: Cost, findings: Findings) -> tuple[int, Fraction]:
        """The depth, and the leaves' share of `cost`, for a noisy number of rows.

        A choice among k splits falls short of the best by about ln k times the noise of a score, and what a split can
        gain grows with its rows. So an average leaf must have _CLEARANCE times that, a ratio set on synthetic data.
        """
        classes, criterion = len(self._query.classes), self._criterion

        def blur(share: Fraction) -> float:
            return calibrate(cost * share, self._subject.reach * FIXED_POINT).std / FIXED_POINT

        def serves(depth: int) -> bool:
            shortfall = blur(Fraction(1, depth + 1)) * criterion.slope / criterion.parts * log(len(self._candidates))
            return bool(rows / 2**depth >= max(_CLEARANCE * shortfall, _LEAST_LEAF))

        least = (classes - 1).bit_length()  # a leaf for each class
        depth = min(max([least, *filter(serves, range(1, DEEPEST + 1))]), self._query.deepest)
        findings.notes.append(f"Chose max_depth = {depth}, by a noisy count of {rows:,.0f} rows.")
        if not serves(1):
            findings.reasons.append("Too few rows to find good splits at this cost. Use more rows, or spend more.")
        # Splits are of no use above leaves that drown in noise, so those get more than a level's share.
        shares = [Fraction(1, depth + 1), Fraction(1, 2), Fraction(3, 4), Fraction(7, 8)]
        return depth, next((s for s in shares if rows / 2**depth >= 2 * sqrt(classes) * blur(s)), shares[-1])

    def explain(self, cost: Cost) -> list[Step]:
        choice = describe_choice(cost) if self._query.splitter == "select" else describe(calibrate(cost, 1))
        mechanism = f"{choice} for each level's splits, and {describe(calibrate(cost, 1))} for the leaves"
        if self._query.depth:
            return [Step("grow the tree", Amount.of(cost), mechanism)]
        counting = Step("find max_depth", Amount.of(cost * DEPTH_SHARE), f"{describe(calibrate(cost, 1))} on a count")
        return [counting, Step("grow the tree", Amount.of(cost * (1 - DEPTH_SHARE)), mechanism)]


def _summable(totals: Ints) -> Ints:
    """In a type that holds any sum within one node."""
    return widen(totals, 4 * magnitude(totals) * totals[0].size)


prepare.register(FitTree, TreeJob)
