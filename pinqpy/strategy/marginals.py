"""Measures some marginal tables of a cube, and answers all of its aggregates from one fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import hypot, inf, nan
from statistics import harmonic_mean
from typing import cast

import numpy as np

from pinqpy.estimate.answers import Amount, Columns, Estimate, Exact, Floats
from pinqpy.estimate.estimates import Average, Cells, Total
from pinqpy.estimate.ladders import LEVELS, ONE, Tail
from pinqpy.estimate.marginals import Axes, Fit, Reconciled, cells_of, exposure
from pinqpy.estimate.noise import NoiseModel, margin_factor
from pinqpy.estimate.regained import Regained
from pinqpy.estimate.rounding import Rounding
from pinqpy.mechanisms.moments import Moments, noisy_moments
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate, Key, check_cells, check_groups
from pinqpy.plan.totals import FIXED_POINT, Contribution, Groups, Summand
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Noise, calibrate
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.strategy.blocks import COUNT
from pinqpy.strategy.bounding import MAX_ROWS_SHARE, NO_MAX_ROWS, Bounding, tolerated_people
from pinqpy.strategy.cube import MAX_AXES, Cube, View
from pinqpy.strategy.jobs import Context, Findings, Margin, Step
from pinqpy.strategy.moments import MomentsPlan
from pinqpy.strategy.shares import best_shares, check_size, unions
from pinqpy.strategy.totals import Measuring
from pinqpy.strategy.unbounded import percent

_FALSE_ALARM = 1e-3
"""The chance that a cube seems to have rows outside its keys when it has none."""
_EXAMPLE = 1_000  # rows in the group whose average `margins` describes


@dataclass(frozen=True)
class Marginal:
    """One measurement."""

    axes: Axes
    groups: Groups
    cells: Moments
    share: Fraction


class Marginals:
    def __init__(self, weights: Mapping[Aggregate, float], whole: bool, context: Context) -> None:
        self._cube = cube = Cube(list(weights))
        self._max_rows = next(iter(weights)).max_rows
        self._bounding = Bounding.of(cube.source, self._max_rows, context)
        self._sizes = [len(axis.keys) for axis in cube.axes]
        self._wanted: dict[tuple[Axes, tuple[float, ...]], float] = {}
        for query, views in cube.views.items():
            for view in views.values():
                levels = self._levels(view)
                direction = view.axes, tuple(level / hypot(*levels) for level in levels) if any(levels) else ()
                self._wanted[direction] = self._wanted.get(direction, 0) + weights[query] / len(views)
        self._tables = list(dict.fromkeys(axes for axes, _ in self._wanted))
        check_groups(max(cells_of(axes, self._sizes) for axes in self._tables))
        check_cells(sum(cells_of(axes, self._sizes) for axes in self._tables))
        check_size(len(self._wanted), len({s for axes in self._tables for s in exposure(axes, self._sizes)}))
        self.residuals = sum(2 ** len(axes) for axes in self._tables)
        self._counts = [axes for axes in self._tables if not self._ranges(axes)]
        self._rounding = Rounding.of(self._counts, [axis.name for axis in cube.axes]) if whole else None
        self.design = cache(self._design)

    def _ranges(self, axes: Axes) -> int:
        return sum(self._cube.axes[axis].range is not None for axis in axes)

    def _levels(self, view: View) -> tuple[float, ...]:
        """The weights of the cells of its value: those that make a sum, or whose noise bounds an average's."""
        if view.range is None:
            return ()
        ends = (float(view.range.low), float(view.range.high)) if view.function == "sum" else (0.5**0.5, -(0.5**0.5))
        return (*ends, 0.0)[: self._sizes[view.axes[-1]]]

    def _design(self, pure: bool) -> tuple[list[Marginal], float]:
        """What to measure under ε or else ρ, and the error that it gives. Hidden cells are expected to be empty."""
        # But a lone key must still be told from the other rows.
        sizes = [size - (axis.hidden and size > 2) for size, axis in zip(self._sizes, self._cube.axes, strict=True)]
        wanted = [(exposure(axes, sizes, levels), weight) for (axes, levels), weight in self._wanted.items()]
        wider = unions(self._tables, self._sizes) if pure else []
        wider = [axes for axes in wider if self._ranges(axes) <= 1 and len(axes) <= MAX_AXES]
        shares, error = best_shares(wanted, self._tables + wider, sizes, pure)
        return [self._marginal(axes, share) for axes, share in shares.items()], error

    def _marginal(self, axes: Axes, share: Fraction) -> Marginal:
        by = [self._cube.axes[axis] for axis in axes]
        cells = Moments(None, FIXED_POINT if self._bounding.weighted else 1)
        if by and by[-1].range:
            last = by.pop()
            aggs = Agg("average", last.value), COUNT
            cells = cast(Moments, MomentsPlan(last.value, len(last.keys) > 2, aggs, last.range, weighted=True).cells)
        return Marginal(axes, Groups(tuple(a.value for a in by), tuple(a.keys for a in by)), cells, share)

    def passes(self, cost: Cost) -> tuple[list[Aggregate], int]:
        """For forecasts of time: queries that read the rows as this does, and the cells of all tables."""
        marginals, queries = self.design(not cost.rho)[0], []
        for own in marginals:
            groups, grid = own.groups, own.cells.grid
            keys = tuple(Key(str(i), *pair) for i, pair in enumerate(zip(groups.by, groups.keys, strict=True)))
            agg = Agg("average", own.cells.value, (grid.low, grid.high)) if grid else COUNT
            queries.append(Aggregate(self._cube.source, self._max_rows, keys, (("answer", agg),)))
        return queries, sum(cells_of(axes, self._sizes) for axes in (*self._tables, *(own.axes for own in marginals)))

    def _noise(self, cost: Cost, max_rows: int | None) -> Iterator[tuple[Marginal, Cost, Noise]]:
        for marginal in self.design(not cost.rho)[0]:
            own = self._bounding.left_of(cost) * marginal.share
            yield marginal, own, calibrate(own, (max_rows or self._bounding.bound) * marginal.cells.steps)

    def steps(self, cost: Cost, max_rows: int | None = None) -> list[Step]:
        """`max_rows` is the one that was found, once there is one."""
        search = "noise on counts of people by their number of rows; margins grow with max_rows"
        steps = [Step("find max_rows", Amount.of(cost * MAX_ROWS_SHARE), search)] * self._bounding.searches
        unknown = self._bounding.searches and not max_rows
        for marginal, own, noise in self._noise(cost, max_rows):
            by = ", ".join(self._cube.axes[axis].name for axis in marginal.axes)
            std, cells = noise.std / marginal.cells.steps, cells_of(marginal.axes, self._sizes)
            mechanism = f"{noise}, standard deviation {std:,.3g}{' · max_rows' * unknown}, on {cells:,} cell"
            steps.append(Step(f"rows{by and f' by {by}'}", Amount.of(own), mechanism + "s" * (cells > 1)))
        return steps

    def margins(self, cost: Cost) -> dict[Aggregate, list[Margin]]:
        fit = Fit(self._sizes)
        for marginal, _, noise in self._noise(cost, None):
            fit.add(marginal.axes, _precision(noise, marginal))

        def margin(name: str, view: View) -> Margin:
            masses = np.full((self._sizes[view.axes[-1]] if view.range else 1, 1), _EXAMPLE / 2)
            lows, highs = self._estimate(view, masses * (view.function == "average"), fit, noise).interval(0.95)
            given = [f"with {_EXAMPLE:,} rows"] * (view.function == "average")
            given += ["times the max_rows that is found"] * self._bounding.searches
            return Margin(name, float(highs[0] - lows[0]) / 2, ", ".join(given))

        return {q: [margin(name, views[agg]) for name, agg in q.aggregates] for q, views in self._cube.views.items()}

    def _search(self, table: BoundedTable, cost: Cost, findings: Findings) -> tuple[Tail | None, float]:
        """Find max_rows. Gives the rows that it takes away, and roughly how many it keeps."""
        rows = Measuring(table, Contribution((Summand(None),), (1.0,), None), (True, False))
        if not (ladder := rows.ladder(cost * MAX_ROWS_SHARE).located(counts=True)):
            findings.reasons.append(NO_MAX_ROWS)
            return None, 0
        # What is weighted away falls hardest on the tables with few cells, so max_rows is chosen for a harmonic mean.
        cells = (cells_of(axes[: len(axes) - self._ranges(axes)], self._sizes) for axes, _ in self._wanted)
        noise = calibrate(self._bounding.left_of(cost) * Fraction(1, len(self.design(not cost.rho)[0])), 1)
        tolerated = tolerated_people(noise, round(harmonic_mean(cells, self._wanted.values())))
        rung = min(max(ladder.rung_exceeded_by(tolerated), ONE), ONE + 20)
        findings.max_rows = bound = int(LEVELS[rung])
        return ladder.tail(0, rung, bound), float(ladder.seen()[0] @ np.minimum(LEVELS, bound))

    def run(self, access: Access, cost: Cost, findings: Findings) -> dict[Aggregate, Columns]:
        table = access.table(self._bounding.source)
        tail, kept = self._search(table, cost, findings) if self._bounding.searches else (None, 0)
        max_rows = findings.max_rows or self._bounding.max_rows
        if findings.reasons:
            return {query: _columns(query, {}) for query in self._cube.views}
        measured = []
        for marginal, own, noise in self._noise(cost, findings.max_rows):
            [noisy] = noisy_moments(table.grouped(marginal.groups, max_rows), [(marginal.cells, own)])
            rows = noisy.values.astype(float).T.reshape([self._sizes[axis] for axis in marginal.axes])
            measured.append((marginal.axes, _precision(noise, marginal), rows / noisy.steps))
        if tail:  # one factor for all tables, so that they still agree
            # The total of many small shares may be mostly noise.
            kept, lost = max(float(_fitted(self._sizes, measured).table(())), kept / 2, 1), max(tail.at(0.5), 0)
            scale, everyone = 1 + lost / kept, kept + lost
            measured = [(axes, precision / scale**2, rows * scale) for axes, precision, rows in measured]
            findings.notes.append(
                f"Chose max_rows = {max_rows:,}, which took {percent(lost / everyone)} of the rows. Answers and "
                "intervals allow for it, assuming that people too few to see follow the trend of the rest, and that "
                "the rows taken are like the others."
            )
        unbiased = _fitted(self._sizes, measured)
        shown = (
            _fitted(sizes, measured) if (sizes := self._in_use(unbiased, noise, findings)) != self._sizes else unbiased
        )
        counts = self._rounding.tables(shown, self._counts) if self._rounding else {}
        tables = {
            axes: (unbiased.table(axes), counts[axes] if axes in counts else shown.table(axes)) for axes in self._tables
        }

        def column(view: View) -> Estimate:
            lines = self._sizes[view.axes[-1]] if view.range else 1
            passes = view.passes[..., None] if view.range else view.passes
            parts = [np.reshape(np.where(passes, own[view.at], 0), (-1, lines)).T for own in tables[view.axes]]
            sure, adjusted = (self._estimate(view, masses, unbiased, noise) for masses in parts)
            if tail:
                shares = ((np.maximum(parts[0], 0) + 0.4 * unbiased.std(view.axes)) / everyone).clip(max=1)
                sure = Regained(sure.values, sure, noise, tail, shares, *self._slopes(view, parts[0], sure.values))
            return Reconciled(adjusted.values, sure)

        return {
            query: _columns(query, {agg: column(view) for agg, view in views.items()})
            for query, views in self._cube.views.items()
        }

    def _estimate(self, view: View, masses: Floats, fit: Fit, noise: Noise) -> Estimate:
        """`masses` has a line for each cell of the value, or one for a count."""
        std = fit.std(view.axes, levels := self._levels(view))
        if view.range is None:
            return Total(masses[0], NoiseModel(noise, std, 1))
        if view.function == "sum":
            return Total(np.array(levels) @ masses, NoiseModel(noise, std, view.range.integral))
        # Counts inform only the sum of the cells. So no mix of them has more noise than their difference has.
        return Average.of(Cells(masses[:2], NoiseModel(noise, std, 0)), float(view.range.low), float(view.range.high))

    def _slopes(self, view: View, masses: Floats, values: Floats) -> tuple[Floats, tuple[float, float]]:
        """What a row in each line of `masses` adds to the answers, and the ends of those."""
        if view.range is None or view.function == "sum":
            return np.array(self._levels(view) or [1.0])[:, None], (-inf, inf)
        ends, slopes = (float(view.range.low), float(view.range.high)), np.zeros(masses.shape)
        slopes[:2] = (np.array(ends)[:, None] - values) / np.maximum(masses[:2].sum(axis=0), 1)
        return slopes, ends

    def _in_use(self, fit: Fit, noise: Noise, findings: Findings) -> list[int]:
        """The sizes of the axes, without the hidden cells that seem empty. Then the rows shown add up to the totals."""
        hidden = [(number, axis) for number, axis in enumerate(self._cube.axes) if axis.hidden]
        sizes, far = list(self._sizes), margin_factor(noise, 1 - _FALSE_ALARM / max(len(hidden), 1))
        for number, axis in hidden:
            if (rows := fit.table((number,))[-1]) > far * fit.std((number,)) + 0.5:
                findings.notes.append(
                    f"About {rows:,.0f} rows are outside the keys of {axis.name}. Tables by {axis.name} leave them "
                    "out, and the others count them."
                )
            else:
                sizes[number] -= 1
        return sizes


def _precision(noise: Noise, marginal: Marginal) -> float:
    return max(noise.std / marginal.cells.steps, 1e-6) ** -2


def _fitted(sizes: list[int], measured: list[tuple[Axes, float, Floats]]) -> Fit:
    fit = Fit(sizes)
    for axes, precision, rows in measured:
        fit.add(axes, precision, rows[tuple(slice(sizes[axis]) for axis in axes)])
    return fit


def _columns(query: Aggregate, estimates: Mapping[Agg, Estimate]) -> Columns:
    groups = Groups(tuple(key.value for key in query.keys), tuple(query.schema[key.name].keys for key in query.keys))
    keys: Columns = dict(zip(query.schema.names, groups.columns(), strict=False))
    return keys | {name: estimates.get(agg) or Exact(np.full(len(groups), nan)) for name, agg in query.aggregates}
