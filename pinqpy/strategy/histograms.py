"""A histogram, in one pass and for one charge.

Each row's mass is in one cell at most, so a person moves all cells together by at most Δ = reach · steps, and a change
of j of a table's c rows by j/c of that. Every mechanism here is calibrated to Δ, and their shares add up to the cost.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import isqrt, prod
from typing import Any, cast

import numpy as np
import pyarrow as pa

from pinqpy.engine.execution import Execution
from pinqpy.estimate.answers import Amount, Answer, Floats
from pinqpy.expressions.tree import Column, conjoin
from pinqpy.mechanisms.privtree import PrivTree
from pinqpy.mechanisms.sparse_cells import HighPass, ThresholdSample
from pinqpy.plan.axes import Categories, Ordered
from pinqpy.plan.histograms import DENSE, SPARSE, CellCounts, PublishHistogram
from pinqpy.plan.totals import Groups
from pinqpy.privacy.conversion import pure_epsilon
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.integers import Ints
from pinqpy.privacy.mechanisms import calibrate
from pinqpy.privacy.noise import Gaussian, Laplace, Noise, margin_factor
from pinqpy.strategy import layouts
from pinqpy.strategy.jobs import Context, Job, Step, prepare
from pinqpy.strategy.subject import Findings, Subject

PERSON_STEPS = 2**24
"""The mass of a whole row in a table of people. int64 holds that of 500 billion."""
SHAPE_SHARE = Fraction(1, 2)
"""Of a partition's cost, for its boxes."""
TOTAL_SHARE = Fraction(1, 20)
"""Of a filter's cost, for the total that says how much it hides."""
SAMPLED = 1_000_000
"""Empty cells in a sample, unless the query says."""


@dataclass(frozen=True)
class Blur:
    """The noise in some counts, in plain numbers. It speaks in rows, of `steps` steps each."""

    gaussian: bool
    parameter: float
    steps: int

    @classmethod
    def of(cls, noise: Noise, steps: int) -> "Blur":
        if isinstance(noise, Gaussian):
            return cls(True, float(noise.variance), steps)
        return cls(False, float(cast(Laplace, noise).scale), steps)

    @property
    def _noise(self) -> Noise:
        return (Gaussian if self.gaussian else Laplace)(Fraction(self.parameter))

    def margin(self, draws: Any, confidence: float) -> Floats:
        """For weighted sums with the variance of so many draws. Small noise is lumpy, so one draw's own is a floor."""
        noise = self._noise
        smooth = margin_factor(noise, confidence) * noise.std * np.sqrt(draws)
        return np.asarray(
            np.maximum(smooth, float(noise.margin(confidence)) * np.sqrt(np.minimum(draws, 1))) / self.steps
        )

    def cutoff(self, probability: float) -> float:
        """What one draw reaches with at most this probability."""
        return self._noise.cutoff(Fraction(probability)) / self.steps


@dataclass(frozen=True)
class Design:
    """What it takes to read a histogram's noisy counts."""

    method: str
    blur: Blur
    levels: tuple[tuple[int, ...], ...] = ()
    """Of the dense methods: for each axis, the bins in a node of each level."""
    threshold: float = 0.0
    total: float = 0.0
    total_blur: Blur | None = None
    """Of a filter: the noisy count of all cells, shown or not, and its noise."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HistogramAnswer(Answer):
    """Its column `count` is in rows. The dense methods have one for each combination of the axes' nodes, the narrowest
    first. The others have `first` too, the number of each box's first cell, and a partition has `last`."""

    design: Design


class HistogramJob(Job):
    def __init__(self, query: PublishHistogram, context: Context) -> None:
        self._query, self._axes, self._shape = query, query.axes, [len(axis) for axis in query.axes]
        self._subject = Subject.of(query.source, query.max_rows, context)
        self._steps = PERSON_STEPS if self._subject.weighted else 1
        self._method = layouts.pick_method(query.axes) if query.method == "auto" else query.method

    def run(self, execution: Execution, cost: Cost) -> Answer:
        findings, method = Findings(), self._method
        keyed = [axis for axis in self._axes if isinstance(axis, Categories)]
        ordered = [axis for axis in self._axes if isinstance(axis, Ordered)]
        groups = Groups(
            (*(Column(axis.name) for axis in keyed), conjoin(axis.holds() for axis in ordered)),
            (*(axis.keys for axis in keyed), pa.array([True])),
        )
        # A range has the noise of many cells, which calls for a lower max_rows than one count would.
        reader = self._subject.read(execution, groups, cost, findings, min(isqrt(prod(map(len, ordered))), 16))
        values = tuple(Column(axis.name) for axis in self._axes)
        (totals,) = reader.totals(CellCounts(self._axes, values, self._steps, method not in DENSE))
        release = self._dense if method in DENSE else self._sparse if method in SPARSE else self._partition
        design, places, noisy = release(totals, self._subject.left_of(cost), int(reader.reach) * self._steps)
        columns = {name: pa.array(place) for name, place in places.items()} | {"count": pa.array(self._rows(noisy))}
        return HistogramAnswer(**vars(findings.answer(columns)), design=design)

    def _rows(self, noisy: Ints) -> Floats:
        return noisy.astype(np.float64) / self._steps

    def _dense(self, totals: Ints, cost: Cost, sensitivity: int) -> tuple[Design, dict[str, Ints], Ints]:
        """Each combination of the axes' levels is a histogram of its own, and gets an equal share."""
        levels = layouts.tree_levels(self._axes, cost) if self._method == "tree" else ((1,),) * len(self._axes)
        nodes = totals.reshape(self._shape)
        for axis, (size, widths) in enumerate(zip(self._shape, levels, strict=True)):
            nodes = np.concatenate([np.add.reduceat(nodes, np.arange(0, size, width), axis) for width in widths], axis)
        noise = calibrate(cost * Fraction(1, prod(map(len, levels))), sensitivity)
        return Design(self._method, Blur.of(noise, self._steps), levels), {}, noise.add_to(nodes.ravel())

    def _sparse(self, totals: Ints, cost: Cost, sensitivity: int) -> tuple[Design, dict[str, Ints], Ints]:
        (cells, mass), size, filters = totals, prod(self._shape), self._method == "filter"
        noise = Laplace(sensitivity / pure_epsilon(cost * (1 - TOTAL_SHARE) if filters else cost))
        share = Fraction(int(self._query.spurious or (1 if filters else SAMPLED)), size)
        sifter = (HighPass if filters else ThresholdSample).showing(share, noise)
        shown, noisy = sifter.release(cells, mass, size)
        design = Design(self._method, Blur.of(noise, self._steps), threshold=sifter.threshold / self._steps)
        if filters:
            other = calibrate(cost * TOTAL_SHARE, sensitivity)
            total = self._rows(other.add_to(mass.sum(keepdims=True))).item()
            design = replace(design, total=total, total_blur=Blur.of(other, self._steps))
        return design, {"first": shown}, noisy

    def _partition(self, totals: Ints, cost: Cost, sensitivity: int) -> tuple[Design, dict[str, Ints], Ints]:
        tree = PrivTree.of(pure_epsilon(cost * SHAPE_SHARE), sensitivity)
        places = np.unravel_index(totals[0], self._shape)
        leaves = tree.grow(places, totals[1], self._shape, layouts.halvings(self._axes))
        noise = calibrate(cost * (1 - SHAPE_SHARE), sensitivity)
        first, last = (np.ravel_multi_index(tuple(ends), self._shape) for ends in (leaves.starts, leaves.stops - 1))
        return (
            Design(self._method, Blur.of(noise, self._steps)),
            {"first": first, "last": last},
            noise.add_to(leaves.mass),
        )

    def explain(self, cost: Cost) -> list[Step]:
        step = Step("histogram", Amount.of(self._subject.left_of(cost)), f"the {self._method} method")
        return [*self._subject.explain(cost), step]


prepare.register(PublishHistogram, HistogramJob)
