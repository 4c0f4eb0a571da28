"""The second stage: choose a marginal that the model gets wrong, measure it, and fit again.

This is the loop of AIM (McKenna, Mullins, Sheldon and Miklau 2022), with the number of rounds fixed in advance.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations
from math import comb, log2, pi, prod, sqrt
from typing import NamedTuple

import numpy as np

from pinqpy.mechanisms.histograms.release import PERSON_STEPS
from pinqpy.mechanisms.marginals import Candidate, Marginals, Subset
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import BoundedTable
from pinqpy.publish.synthesis.fitting import Fit
from pinqpy.publish.synthesis.network import cells_of
from pinqpy.publish.synthesis.search import Counts
from pinqpy.waiting import show_step

CHOICE_SHARE = Fraction(1, 10)
CELLS = 25_000
"""Of the model, for each column."""
WORK = 5
"""The cells that a step of the fit goes through, for each that the model may have. Past that it takes fewer steps."""
CANDIDATES, CANDIDATE_CELLS = 500, 2_000_000
"""In a round."""
_TRUST = 0.5
"""The share of a measurement's noise that is expected to stay in the model. The fit removes the rest."""
DRAWN = 8_000, 50_000
"""The least and most rows that stand for the model when candidates are scored."""


def count_rounds(columns: int, rows: float, cost: Cost, bound: int) -> int:
    """More where the rows stand higher above the noise, and never more than there is to learn."""
    signal = rows / max(calibrate(cost, bound).std, 1e-3)
    each = min(max((0.5 if cost.rho else 0.25) * log2(max(signal, 1) / 160), 0.5), 3)
    return min(max(round(columns * each), 1), comb(columns, 2) + comb(columns, 3))


class Pace(NamedTuple):
    rounds: int
    signal: float
    """The rows, in standard deviations of a marginal's noise."""

    @property
    def steps(self) -> int:
        """Each step of a fit reaches smaller cells, and to stop before those that are mostly noise is better."""
        return round(min(max(self.signal / 30, 25), 400))

    @property
    def steps_a_round(self) -> int:
        return round(sqrt(2.5 * self.steps))

    @property
    def last_steps(self) -> int:
        return self.steps + 200 // self.rounds if self.rounds else 100

    @property
    def widest(self) -> float:
        """The allowance of a marginal with more cells is over any error that it can have."""
        return 2 * self.signal / (sqrt(2 / pi) * _TRUST)


class Rounds:
    def __init__(self, table: BoundedTable, marginals: Marginals, fit: Fit, target: int | None) -> None:
        self._table, self._marginals, self._fit, self._target = table, marginals, fit, target
        self._steps = PERSON_STEPS if table.weighted else 1
        # No secret hangs on these draws, and with a fixed seed the model is a function of the measurements.
        self._random = np.random.default_rng(0)

    def run(self, named: Sequence[Subset], rounds: int, each: Cost) -> None:
        """Each named marginal costs twice `each`."""
        fit = self._fit
        self._measure(named, each * 2)
        room = fit.structure.cells + CELLS * len(fit.structure.sizes)
        noise = calibrate(each * (1 - CHOICE_SHARE), self._table.bound * self._steps).std / self._steps if rounds else 1
        pace = Pace(rounds, fit.rows / max(noise, 1))
        for done in range(rounds):
            show_step(f"marginal {done + 1} of {rounds}")
            fit.improve(pace.steps_a_round, WORK * room)
            candidates = list(self._candidates(self._subsets(room - fit.structure.cells, pace.widest), noise))
            [chosen] = self._marginals.worst(candidates, each * CHOICE_SHARE).values
            self._measure([candidates[chosen].subset], each * (1 - CHOICE_SHARE))
        show_step("the last fit")
        fit.improve(pace.last_steps, WORK * room)

    def _measure(self, subsets: Sequence[Subset], cost: Cost) -> None:
        for subset, noisy in zip(subsets, self._marginals.measure([(own, cost) for own in subsets]), strict=True):
            counts = Counts.of(noisy)
            self._fit.observe(subset, counts.values, counts.std**2)

    def _subsets(self, room: int, widest: float) -> list[Subset]:
        """Single columns, pairs, and the triples in which one column is already linked to both others."""
        structure, columns = self._fit.structure, range(len(self._fit.structure.sizes))
        varied = [column for column in columns if structure.sizes[column] > 1]
        found: set[Subset] = {*combinations(varied, 2)}
        for column in varied:
            linked = {other for subset in self._fit.observed if column in subset for other in subset} - {column}
            found.update(tuple(sorted((column, *others))) for others in combinations(linked, 2))
        cells = {subset: prod(structure.shape(subset)) for subset in sorted(found)}
        fitting = [own for own in cells if cells[own] <= widest and structure.growth(own) <= max(room, 0)]
        fitting = [fitting[i] for i in self._random.permutation(len(fitting))[:CANDIDATES]]
        kept = np.cumsum([cells[subset] for subset in fitting]).searchsorted(CANDIDATE_CELLS, "right")
        return [*combinations(columns, 1), *fitting[:kept]]

    def _candidates(self, subsets: Sequence[Subset], noise: float) -> Iterator[Candidate]:
        """Each is allowed the error that a measurement would have, and that of drawing fewer rows than there are."""
        fit, sizes = self._fit, self._fit.structure.sizes
        drawn = int(np.clip(fit.rows, *DRAWN))
        bins, scale = fit.network.draw(drawn, self._random), fit.rows / drawn
        for subset in subsets:
            cells = prod(sizes[column] for column in subset)
            expected = np.bincount(cells_of(bins, sizes, subset), minlength=cells) * scale
            allowance = sqrt(2 / pi) * np.sqrt((_TRUST * noise) ** 2 + expected * max(scale - 1, 0)).sum()
            weight = 2 if self._target is None else 2 + (self._target in subset)
            counts = np.minimum(expected * self._steps, 2.0**62).round().astype(np.int64)
            yield Candidate(subset, counts, round(allowance * self._steps), weight)
