"""Which marginal tables to measure, and each one's share of a cost, for the least error after least squares.

The search reads only the shapes of the tables. Any shares that add up to 1 are private.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations

import numpy as np

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Floats
from pinqpy.estimate.marginals import Axes, cells_of, subsets

MAX_WORK = 5_000_000
"""Tables times residuals."""
_UNIONS, _UNION_CELLS = 100, 20_000
_STARTS, _STEPS = 24, 30


def as_fractions(shares: Sequence[float]) -> list[Fraction]:
    """Positive, in about these proportions, and adding up to exactly 1."""
    total = sum(shares)
    parts = [max(round(share / total * 10**5), 1) for share in shares]
    return [Fraction(part, sum(parts)) for part in parts]


def unions(tables: Sequence[Axes], sizes: Sequence[int]) -> list[Axes]:
    """Small tables of which several of these are margins. Laplace noise on one can beat dividing ε among them."""
    growth: dict[Axes, float] = {}
    smallest = sorted(tables, key=lambda table: cells_of(table, sizes))[:150]
    for parts in [*combinations(smallest, 2), *combinations(smallest[:20], 3), tuple(tables)]:
        union = tuple(sorted({axis for part in parts for axis in part}))
        if (cells := cells_of(union, sizes)) <= _UNION_CELLS and union not in parts:
            growth[union] = min(growth.get(union, cells), cells / max(cells_of(part, sizes) for part in parts))
    return sorted(growth.keys() - set(tables), key=lambda union: (growth[union], union))[:_UNIONS]


def check_size(tables: int, residuals: int) -> None:
    if tables * residuals > MAX_WORK:
        raise QueryError(
            f"This batch has too many wide tables to plan: {tables:,} kinds of answer with {residuals:,} margins, and "
            f"the limit on their product is {MAX_WORK:,}. Divide it into smaller batches."
        )


def best_shares(
    wanted: Sequence[tuple[Mapping[Axes, float], float]], candidates: Sequence[Axes], sizes: Sequence[int], pure: bool
) -> tuple[dict[Axes, Fraction], float]:
    """`wanted` has each answer's `exposure` and weight.

    Also gives the weighted sum of their standard deviations, in units of the noise that the whole cost gives one table.
    """
    places = {residual: i for i, residual in enumerate(dict.fromkeys(s for own, _ in wanted for s in own))}
    check_size(len(wanted), len(places))
    exposed, informs = np.zeros((len(wanted), len(places))), np.zeros((len(candidates), len(places)))
    for row, (own, _) in zip(exposed, wanted, strict=True):
        row[[places[residual] for residual in own]] = list(own.values())
    for row, table in zip(informs, candidates, strict=True):
        row[[places[residual] for residual in subsets(table) if residual in places]] = 1 / cells_of(table, sizes)
    weights = np.array([weight for _, weight in wanted])
    shares = _Search(exposed, weights, informs, 2 if pure else 1).best()
    # A table with next to no share is not worth a pass over the rows, unless nothing else measures some residual.
    kept, measuring = np.ones(len(shares), bool), np.count_nonzero(informs, axis=0)
    for i in np.argsort(shares):
        if shares[i] < 0.05 / len(shares) and measuring[informs[i] > 0].min() > 1:
            kept[i], measuring = False, measuring - (informs[i] > 0)
    search = _Search(exposed, weights, informs[kept], 2 if pure else 1)
    shares = search.improved(shares[kept], _STEPS)
    tables = [table for table, stays in zip(candidates, kept, strict=True) if stays]
    return dict(zip(tables, as_fractions(shares.tolist()), strict=True)), float(search.error(shares))


@dataclass(frozen=True)
class _Search:
    """Each line of `shares` is a separate start."""

    exposed: Floats
    weights: Floats
    informs: Floats
    """The precision that each candidate gives each residual, at the whole cost."""
    power: int
    """A measurement's precision is its share to this power."""

    def error(self, shares: Floats) -> Floats:
        return np.asarray(np.sqrt(1 / (shares**self.power @ self.informs) @ self.exposed.T) @ self.weights)

    def improved(self, shares: Floats, steps: int) -> Floats:
        """Each step minimises an upper bound that touches the error at the present shares, so it never does worse."""
        for _ in range(steps):
            own = shares**self.power
            variances = 1 / (own @ self.informs)
            slopes = (self.weights / np.sqrt(variances @ self.exposed.T)) @ self.exposed
            shares = ((slopes * variances**2) @ self.informs.T * own**2) ** (1 / (self.power + 1))
            shares = np.maximum(shares / shares.sum(axis=-1, keepdims=True), 1e-12)
        return shares

    def best(self) -> Floats:
        size = len(self.informs)
        best = self.improved(np.full(size, 1 / size), 10 * _STEPS)
        if self.power == 1 or size == 1:
            return best
        # Under ε there are local minima. The seed is fixed so that `explain_batch` tells what `batch` will do.
        random = np.random.default_rng(0)
        for attempt in range(min(12, 500_000 // (self.informs.size + self.exposed.size))):
            fresh = random.random((_STARTS, size)) ** random.choice([1, 10, 100], (_STARTS, 1)) + 1e-9
            starts = fresh / fresh.sum(axis=1, keepdims=True) + best * (random.random(fresh.shape) > 0.2) * (
                attempt > 1
            )
            ends = np.vstack([best, self.improved(starts, _STEPS)])
            best = ends[self.error(ends).argmin()]
        return self.improved(best, 3 * _STEPS)
