"""Correlations, covariances and regressions of one pair of values, in rounds that they all share.

The rounds are a count, each value's average, and the averages of products of the distances from those. Each clips
people's totals as any other average does.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from math import nan

import numpy as np

from pinqpy.estimate.answers import Amount, Estimate
from pinqpy.estimate.pairs import MIRRORED, Axis, OfPair
from pinqpy.estimate.unbounded import Whole
from pinqpy.expressions.bind import cast_to
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Expr, Literal, columns_of
from pinqpy.expressions.types import FLOAT
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.pairs import FORMULAS, Paired, are_present, clamped, complete
from pinqpy.plan.tables import Filter
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import BoundedTable
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Findings, Margin, Step
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.unbounded import Averages, centre_and_unit

_WEIGHTS = {"n": 1, "y": 3, "x": 3, "yy": 8, "xx": 8, "xy": 10}
"""Of the rounds' costs. Errors in the first three mostly cancel."""
_STEEPEST = 1e6
_ORIGIN = Fraction(1, 8)
"""Of an average's cost, to find about where its values lie. Years and times are far from 0, next to their spread."""


def sort_pairs(aggs: Iterable[Paired], schema: Schema, bounding: Bounding) -> list["Pair"]:
    alike: dict[frozenset[Expr], list[Paired]] = {}
    for agg in aggs:
        alike.setdefault(frozenset(agg.reads), []).append(agg)
    return [
        Pair(tuple(own), schema, None if bounding.weighted else Filter(bounding.source, are_present(*own[0].reads)))
        for own in alike.values()
    ]


@dataclass(frozen=True)
class Pair:
    """Its y and x are those of its first aggregate. The others may have them either way round."""

    aggs: tuple[Paired, ...]
    schema: Schema
    rows: Filter | None
    """Those that have both values, which spares each round the others. A person's weight depends on all their rows, so
    a table of people keeps them, with null for both."""

    def __post_init__(self) -> None:
        self._ranges(self._products(dict.fromkeys("yx", Axis(1, 1, 2)), 1))  # refuses what is too large, for free

    def run(self, table: BoundedTable, cost: Cost, findings: Findings) -> dict[Agg, Estimate]:
        own, table = Findings(), replace(table, source=self.rows or table.source)
        parts, axes, tilt = self._measure(table, self._divide(cost, table), own)
        findings.max_rows = max(findings.max_rows or 0, own.max_rows or 0) or None
        estimates: dict[Agg, Estimate] = {}
        for agg in self.aggs:
            if agg.function == "regr_count":
                estimates[agg] = Whole.of(parts["n"])
            elif parts.keys() >= self._reads(agg):
                measured, mirrored = (tuple(parts.values()), tuple(parts)), agg.value != self.aggs[0].value
                estimates[agg] = OfPair(np.zeros(0), *measured, axes, tilt, agg.function, mirrored).solved()
        if unknown := [str(agg) for agg in self.aggs if agg not in estimates or np.isnan(estimates[agg].values).any()]:
            findings.reasons.append(
                f"Too few people, or too little spread in their values, for {', '.join(unknown)} at this cost"
                f"{' in some groups' * (len(table.groups) > 1)}. Spend more, or ask for less at once."
            )
        return estimates

    def _reads(self, agg: Paired) -> set[str]:
        names = columns_of(FORMULAS[agg.function])
        return {name if agg.value == self.aggs[0].value else MIRRORED[name] for name in names}

    def _divide(self, cost: Cost, table: BoundedTable) -> dict[str, Cost]:
        read = set().union(*map(self._reads, self.aggs))
        weights = {n: own * (1 + (n in read & {*"nyx"})) for n, own in _WEIGHTS.items() if any(n in r for r in read)}
        weights["n"] = weights.get("n", 1) * (5 if table.weighted and not table.max_rows else 1)  # it finds a bound
        return {name: cost * Fraction(weight, sum(weights.values())) for name, weight in weights.items()}

    def _measure(
        self, table: BoundedTable, costs: Mapping[str, Cost], findings: Findings
    ) -> tuple[dict[str, Estimate], dict[str, Axis], float]:
        """The rounds that found an answer, and what `OfPair` must know of them."""

        def averages(values: Mapping[str, Expr]) -> Averages:
            return Averages(table, self._ranges(values), findings)

        raw = averages(self._distances(dict.fromkeys("yx", Axis(0))))
        count, sure = raw.count(costs["n"])
        origins = raw.roughly({name: cost * _ORIGIN for name, cost in costs.items()}) if sure else {}
        axes = {name: Axis(origin) for name, origin in origins.items()}
        means = averages(self._distances(axes)).of(count, {name: cost * (1 - _ORIGIN) for name, cost in costs.items()})
        axes = {name: Axis(origins[name], *centre_and_unit(mean, count)) for name, mean in means.items()}
        first = {name: value for name, value in self._products(axes).items() if name != "yy"}
        found, tilt = averages(first).of(count, costs), 0.0
        if len(found) == 2 and (squares := centre_and_unit(found["xx"], count)[0]) > 0:
            # What x explains of y is known by now. The rest is smaller, and so is its error.
            tilt = float(np.clip(centre_and_unit(found["xy"], count)[0] / squares, -_STEEPEST, _STEEPEST))
        last = averages({"yy": self._products(axes, tilt)["yy"]}).of(count, costs) if "y" in axes else {}
        return {"n": count, **means, **found, **last}, axes, tilt if last else 0.0

    def _ranges(self, values: Mapping[str, Expr]) -> dict[str, Range]:
        return {name: Range.of(value, self.schema) for name, value in values.items()}

    def _distances(self, axes: Mapping[str, Axis]) -> dict[str, Expr]:
        """Of the values, which are clamped to the bounds that they are known to have."""
        values = [clamped(value, Range.of(value, self.schema).ends) for value in self.aggs[0].reads]
        values = [cast_to(value, FLOAT) for value in values] if self.rows else complete(*values)
        return {name: _along(axes[name], value) for name, value in zip("yx", values, strict=True) if name in axes}

    def _products(self, axes: Mapping[str, Axis], tilt: float = 0) -> dict[str, Expr]:
        far = self._distances(axes)
        products: dict[str, Expr] = {"xy": Call("multiply", (far["x"], far["y"]))} if len(far) == 2 else {}
        if tilt:
            far["y"] = Call("subtract", (far["y"], Call("multiply", (far["x"], Literal(tilt)))))
        return products | {name * 2: Call("power", (value, Literal(2))) for name, value in far.items()}

    def explain(self, cost: Cost, names: Iterable[str]) -> Step:
        given = "depends on the data: on the number of people, and on how far out their values lie"
        mechanism = "noise on people's clipped totals: a count, then averages, then averages of products"
        margins = tuple(Margin(name, nan, given) for name in names)
        return Step(", ".join(map(str, self.aggs)), Amount.of(cost), mechanism, margins)


def _along(axis: Axis, value: Expr) -> Expr:
    moved = Call("subtract", (value, Literal(middle))) if (middle := axis.origin + axis.centre) else value
    return moved if axis.unit == 1 else Call("divide", (moved, Literal(axis.unit)))
