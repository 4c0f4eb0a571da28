"""Noisy marginals, and the private choice of one that a public model gets wrong.

A *marginal* is the weight of the rows in each combination of the bins of some columns. A row is in one of its cells, so
it has the sensitivity Δ of a count. With a privacy unit, a row has the same weight in every marginal.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.rows import Rows
from pinqpy.engine.sums import Sums, added
from pinqpy.engine.totals import Kernel, keeper, kernel
from pinqpy.engine.weights import Weights
from pinqpy.integers import Ints, add, magnitude, widen
from pinqpy.mechanisms.histograms.release import PERSON_STEPS
from pinqpy.mechanisms.selection import choose
from pinqpy.mechanisms.trees.features import Feature
from pinqpy.plan.limits import whole
from pinqpy.plan.totals import Groups, Measure, Tally
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable, Totals

Subset = tuple[int, ...]
"""Positions among the features."""


class Candidate(NamedTuple):
    """A marginal whose score is weight · (Σ |exact − expected| − allowance). All but `exact` is public."""

    subset: Subset
    expected: Ints
    allowance: int
    weight: int


class Marginals:
    """`bins` has, for each feature, the bin of each of its cells. By default each cell is a bin."""

    def __init__(self, table: BoundedTable, features: Sequence[Feature], bins: Sequence[Ints] | None = None) -> None:
        self._table, self._features = table.grouped(Groups(), table.max_rows), tuple(features)
        bins = bins or [np.arange(feature.width) for feature in features]
        self._bins = tuple(pa.array(np.asarray(own).astype(np.uint16)) for own in bins)
        self._known: dict[Subset, Totals[Ints]] = {}

    def measure(self, asked: Sequence[tuple[Subset, Cost]]) -> list[Measurement]:
        names = [", ".join(self._features[i].column.name for i in subset) for subset, _ in asked]
        found = zip(self._totals([subset for subset, _ in asked]), asked, names, strict=True)
        return [door.add_noise(totals, cost, f"rows by {name}") for totals, (_, cost), name in found]

    def worst(self, candidates: Sequence[Candidate], cost: Cost) -> Measurement:
        """The position of a candidate with a high score.

        By the triangle inequality one person moves a sum of absolute differences by at most Δ, up or down. So with w
        the largest weight, the changes of all scores lie in an interval of length 2·w·Δ.
        """
        weights = [whole(candidate.weight, "A marginal's weight") for candidate in candidates]
        marginals, scores = self._totals([candidate.subset for candidate in candidates]), []
        door.pay(self._table, cost)
        for candidate, totals, weight in zip(candidates, marginals, weights, strict=True):
            exact, expected = door.exact(totals), np.asarray(candidate.expected).astype(np.int64)
            if expected.shape != exact.shape:
                raise PermissionError("A marginal needs one expected count for each cell.")
            gaps = add(exact, -expected)
            distance = int(np.abs(widen(gaps, magnitude(gaps) * gaps.size)).sum())
            scores.append(weight * (distance - int(candidate.allowance)))
        position = choose(cost, np.array(scores, object), 2 * max(weights) * marginals[0].sensitivity)
        return door.publish(self._table, Measurement(f"worst of {len(scores):,} marginals", cost, np.array([position])))

    def _totals(self, subsets: Sequence[Subset]) -> list[Totals[Ints]]:
        """One pass for all that are new. The engine lays them end to end, and only the pieces are ever released."""
        if new := tuple(subset for subset in dict.fromkeys(subsets) if subset not in self._known):
            measure = MarginalCounts(self._features, self._bins, new, PERSON_STEPS if self._table.weighted else 1)
            together, layout = self._table.totals(measure), _Layout(measure)
            for subset, start, size in zip(new, layout.starts, layout.sizes, strict=False):
                self._known[subset] = door.arranged(together, partial(np.take, indices=np.arange(start, start + size)))
        return [self._known[subset] for subset in subsets]


class MarginalCounts(Measure):
    """The marginals of some `subsets` of the features, end to end. A row adds its weight to each."""

    features: tuple[Feature, ...]
    bins: tuple[pa.Array, ...]
    subsets: tuple[Subset, ...]
    steps: int


class _Binned:
    """A slice, in a byte or two a value."""

    def __init__(self, measure: MarginalCounts, rows: Rows) -> None:
        self.weight, self.bins = rows.weight(measure.steps), []
        for feature, listed in zip(measure.features, measure.bins, strict=True):
            bins = listed.to_numpy()
            cells = rows.mapped(feature.column, feature.cells)
            self.bins.append(bins.astype(np.min_scalar_type(bins.max())).take(cells, mode="clip"))


class _Layout:
    def __init__(self, measure: MarginalCounts) -> None:
        self._measure, self._widths = measure, [int(bins.to_numpy().max()) + 1 for bins in measure.bins]
        self.sizes = [prod(self._widths[i] for i in subset) for subset in measure.subsets]
        self.starts = [0, *accumulate(self.sizes)]

    def cells(self, rows: _Binned, subset: Subset) -> Any:
        cells = rows.bins[subset[0]].astype(np.min_scalar_type(prod(self._widths[i] for i in subset)))
        for i in subset[1:]:
            cells *= self._widths[i]
            cells += rows.bins[i]
        return cells

    def add_together(self, rows: Rows, sums: Sums) -> None:
        binned = _Binned(self._measure, rows)
        for subset, start in zip(self._measure.subsets, self.starts, strict=False):
            sums.add(self.cells(binned, subset) + np.int64(start), binned.weight, self._measure.steps)

    def add_apart(self, sums: list[Sums], rows: Any) -> None:
        for subset, own in zip(self._measure.subsets, sums, strict=True):
            own.add(self.cells(rows, subset), rows.weight, self._measure.steps)


@kernel.register
def _(measure: MarginalCounts, tally: Tally) -> Kernel:
    layout = _Layout(measure)
    return Kernel(layout.starts[-1], layout.add_together)


class _Kept:
    """Gives what the kernel gives, from rows that are binned once for all the rounds."""

    def __init__(self) -> None:
        self._subject: object = None
        self._slices: list[_Binned] = []

    def totals(self, measure: MarginalCounts, tally: Tally, fold: Callable[..., Any], weights: Weights | None) -> Ints:
        subject = tally.source, tally.groups, tally.max_rows, measure.features, measure.bins, measure.steps
        if subject != self._subject:
            self._subject, self._slices = None, []
            self._slices = list(chain(*fold(list, lambda kept, rows: kept.append(_Binned(measure, rows)), weights)))
        self._subject, layout = subject, _Layout(measure)
        tasks: list[Any] = [partial(iter, [rows]) for rows in self._slices]
        threads = slices.fold(tasks, lambda: [Sums(size) for size in layout.sizes], layout.add_apart)
        return np.concatenate([added([sums.totals() for sums in own]) for own in zip(*threads, strict=True)])


keeper.register(MarginalCounts, lambda _: _Kept())
