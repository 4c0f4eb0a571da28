"""Measures some marginal tables of a cube, and answers all of its aggregates from one fit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache
from math import hypot, inf, nan, prod
from statistics import harmonic_mean
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.estimate.answers import Amount, Columns, Estimate, Exact, Floats
from pinqpy.estimate.estimates import Average, Cells, Total
from pinqpy.estimate.marginals import Axes, Fit, Reconciled, cells_of, exposure, without_padding
from pinqpy.estimate.noise import NoiseModel, margin_factor
from pinqpy.estimate.regained import Regained
from pinqpy.estimate.rounding import Rounding
from pinqpy.estimate.unbounded import Restored, SharedTail
from pinqpy.expressions.tree import Call, Literal
from pinqpy.mechanisms.moments import Moments, noisy_moments
from pinqpy.mechanisms.subtotals import Clipped, Subtotals, noisy_subtotals
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.queries import Aggregate, Key, check_cells, check_groups
from pinqpy.plan.totals import FIXED_POINT, Contribution, Groups, Summand
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Noise, calibrate
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.strategy.blocks import COUNT
from pinqpy.strategy.bounding import NO_MAX_ROWS, Bounding
from pinqpy.strategy.cube import MAX_AXES, Cube, View, short_name
from pinqpy.strategy.found_bounds import IN_LENGTH, LENGTHS, SEARCHES, Bound, find_rows, find_rung, rows_of_people
from pinqpy.strategy.jobs import Context, Findings, Margin, Step
from pinqpy.strategy.moments import MomentsPlan
from pinqpy.strategy.ranges import Range
from pinqpy.strategy.shares import best_shares, check_size, unions
from pinqpy.strategy.totals import Measuring, tolerated_above

_FALSE_ALARM = 1e-3
"""The chance that a cube seems to have rows outside its keys when it has none."""
_EXAMPLE = 1_000  # rows in the group whose average `margins` describes
_GROUPS_A_PASS = 2**16
_SURELY, _PERHAPS = 1.5, 6
"""Under ρ, one table by all the keys can bound a person in Euclidean length, which is often far below their total.
It is measured alone if that has at most `_SURELY` times the noise of the best tables: at the same bound, or else at the
bounds that are found. Beyond `_PERHAPS` times, the search for a bound on lengths is not worth its share."""

_Measured = list[tuple[Axes, float, Floats]]
"""Each table, with the precision of its cells and their noisy values."""


class _Pass(NamedTuple):
    """Tables that are measured from the same exact totals, each with its share of the cost."""

    keys: Axes
    value: Axes
    """The axis of the value that is summed, if any."""
    shares: dict[Axes, Fraction]


class Marginals(ABC):
    """A subclass says what the cells hold, and how a person is bounded."""

    _bound_name: str
    _stated: float | None
    reweighs = False
    """Whether it may take a stated max_rows as a bound on length. No other cube could weight people alike then."""

    def __init__(self, weights: Mapping[Aggregate, float], whole: bool, context: Context) -> None:
        self._cube = cube = Cube(list(weights))
        self._first = next(iter(weights))
        self._bounding = Bounding.of(cube.source, self._first.max_rows, context)
        self._sizes = [axis.size for axis in cube.axes]
        self._wanted: dict[tuple[Axes, tuple[float, ...]], float] = {}
        for query, views in cube.views.items():
            for view in views.values():
                levels = self._levels(view)
                direction = view.axes, tuple(level / hypot(*levels) for level in levels) if any(levels) else ()
                self._wanted[direction] = self._wanted.get(direction, 0) + weights[query] / len(views)
        self._tables = list(dict.fromkeys(axes for axes, _ in self._wanted))
        check_groups(max(map(cube.groups, self._tables)))
        check_cells(sum(cells_of(axes, self._sizes) for axes in self._tables))
        check_size(len(self._wanted), len({s for axes in self._tables for s in exposure(axes, self._sizes)}))
        self.residuals = sum(2 ** len(axes) for axes in self._tables)
        self._counts = [axes for axes in self._tables if not self._values(axes)]
        self._rounding = Rounding.of(self._counts, [axis.name for axis in cube.axes], self._sizes) if whole else None
        self._keys = tuple(number for number, axis in enumerate(cube.axes) if not axis.range)
        self.design = cache(self._design)

    @abstractmethod
    def _search(self, table: BoundedTable, cost: Cost, findings: Findings) -> Bound | None: ...

    @abstractmethod
    def _measuring(self, table: BoundedTable) -> Measuring: ...

    @abstractmethod
    def _totals(self, table: BoundedTable, own: _Pass, bound: float) -> tuple[BoundedTable, Moments | Clipped]:
        """What to ask the engine for. The table's groups begin with those of the pass."""

    @abstractmethod
    def _noise(self, own: _Pass, cost: Cost, bound: float) -> tuple[Noise, float]:
        """And what one step of it stands for."""

    @abstractmethod
    def _estimate(self, view: View, table: Floats, fit: Fit, noise: Noise, bound: Bound, scale: float) -> Estimate:
        """`table` is the fit's by the view's axes, and `scale` makes up for what the bound took."""

    @abstractmethod
    def _name(self, by: str) -> str: ...

    @abstractmethod
    def _asked(self, own: _Pass) -> Agg: ...

    def _values(self, axes: Axes) -> Axes:
        return tuple(axis for axis in axes if self._cube.axes[axis].range)

    def _levels(self, view: View) -> tuple[float, ...]:
        """The weights of the cells of its value: those that make a sum, or whose noise bounds an average's."""
        if view.range is None:
            return ()
        ends = (float(view.range.low), float(view.range.high)) if view.function == "sum" else (0.5**0.5, -(0.5**0.5))
        return (*ends, 0.0)[: self._sizes[view.axes[-1]]]

    @cached_property
    def _filled(self) -> list[int]:
        """Hidden cells are expected to be empty. But a lone key must still be told from the other rows."""
        return [axis.size - (axis.hidden and axis.size > 2) for axis in self._cube.axes]

    @cached_property
    def _exposed(self) -> list[tuple[dict[Axes, float], float]]:
        return [(exposure(axes, self._filled, levels), weight) for (axes, levels), weight in self._wanted.items()]

    def _design(self, pure: bool) -> tuple[list[_Pass], float]:
        """What to measure under ε or else ρ, and the error that it gives."""
        wider = unions(self._tables, [axis.groups for axis in self._cube.axes]) if pure else []
        wider = [axes for axes in wider if len(self._values(axes)) <= 1 and len(axes) <= MAX_AXES]
        shares, error = best_shares(self._exposed, self._tables + wider, self._filled, pure)
        passes: list[_Pass] = []
        while shares:  # each pass starts with the largest table that is left, and takes in those that widen it least
            value = self._values(first := max(shares, key=self._cube.groups))
            keys, own = set(first).difference(value), dict[Axes, Fraction]()
            while widths := {
                axes: self._cube.groups(keys.union(axes).difference(value))
                for axes in shares
                if self._values(axes) == value
            }:
                if (least := min(widths.values())) > max(_GROUPS_A_PASS, self._cube.groups(keys)):
                    break
                keys |= set(min(widths, key=widths.__getitem__)).difference(value)
                own |= {
                    axes: shares.pop(axes) for axes in widths if widths[axes] == least and {*axes} <= {*keys, *value}
                }
            passes.append(_Pass(tuple(sorted(keys)), value, own))
        return passes, error

    @cached_property
    def _finest(self) -> tuple[list[_Pass], float]:
        """As `design` under ρ, if every table is added up from those by all the keys."""
        tables = list(dict.fromkeys((*self._keys, *self._values(axes)) for axes in self._tables))
        shares, error = best_shares(self._exposed, tables, self._filled, False)
        return [_Pass(self._keys, self._values(axes), {axes: own}) for axes, own in shares.items()], error

    def _penalty(self, cost: Cost) -> float:
        """How many times more noise that has than the best tables, at the same bound. It is ∞ unless it can gain."""
        fits = len(self._keys) < MAX_AXES and 1 < self._cube.groups(self._keys) <= MAX_GROUPS // 3
        if not (fits and cost.rho and self._bounding.weighted and (self._bounding.searches or self.reweighs)):
            return inf
        penalty = self._finest[1] / self.design(False)[1]
        return inf if self._stated and penalty > _SURELY else penalty

    def _passes(self, cost: Cost, euclidean: bool) -> list[_Pass]:
        return (self._finest if euclidean else self.design(not cost.rho))[0]

    def passes(self, cost: Cost) -> tuple[list[Aggregate], int]:
        """For forecasts of time: queries that read the rows as this does, and the cells of all tables."""
        penalty, queries = self._penalty(cost), []
        passes = self._passes(cost, penalty <= _SURELY) + self._passes(cost, True) * (_SURELY < penalty <= _PERHAPS)
        for own in passes:
            keys = tuple(Key(str(i), self._cube.axes[i].value, self._cube.axes[i].keys) for i in own.keys)
            queries.append(
                replace(self._first, source=self._cube.source, keys=keys, aggregates=(("n", self._asked(own)),))
            )
        tables = [*self._tables, *(axes for own in passes for axes in own.shares)]
        cells = sum(cells_of(axes, self._sizes) for axes in (*tables, *getattr(self._rounding, "margins", ())))
        return queries, cells + sum(self._cube.groups(own.keys) for own in passes)

    def _measurements(self, cost: Cost, bound: Bound) -> Iterator[tuple[Axes, Cost, Noise, float]]:
        """Each table, with its cost, its noise, and the standard deviation of that."""
        for own in self._passes(cost, bound.euclidean):
            for axes, share in own.shares.items():
                noise, step = self._noise(own, part := cost * ((1 - sum(bound.searches)) * share), bound.size)
                yield axes, part, noise, max(noise.std, 1e-6) * step

    def _expected(self, cost: Cost) -> Bound:
        searches = SEARCHES[:1] + (LENGTHS,) * ((penalty := self._penalty(cost)) <= _PERHAPS)
        return Bound(self._stated or 1, () if self._stated else searches, euclidean=penalty <= _SURELY)

    def _by(self, axes: Axes) -> str:
        return self._name(" by " * bool(axes) + ", ".join(self._cube.axes[axis].name for axis in axes))

    def steps(self, cost: Cost, found: Bound | None = None) -> list[Step]:
        bound, name = found or self._expected(cost), self._bound_name
        steps = bound.steps(name, cost)
        times = " times what is found" * (not found and not self._stated)
        for axes, own, noise, std in self._measurements(cost, bound):
            cells = cells_of(axes, self._sizes)
            mechanism = f"{noise}, standard deviation {std:,.3g}{times}, on {cells:,} cell{'s' * (cells > 1)}"
            steps.append(Step(self._by(axes), Amount.of(own), mechanism))
        return steps

    def margins(self, cost: Cost) -> dict[Aggregate, list[Margin]]:
        fit, bound = Fit(self._sizes), self._expected(cost)
        for axes, _, noise, std in self._measurements(cost, bound):  # noqa: B007 (the noise is of one kind)
            fit.add(axes, std**-2)

        def margin(name: str, view: View) -> Margin:
            table = np.full(
                self._sizes[view.axes[-1]] if view.range else (), _EXAMPLE / 2 * (view.function == "average")
            )
            one = replace(view, at=(), passes=np.array(True))
            lows, highs = self._estimate(one, table, fit, noise, bound, 1).interval(0.95)
            given = [f"with {_EXAMPLE:,} rows"] * (view.function == "average")
            given += [f"times {self._bound_name}, once found"] * (not self._stated)
            return Margin(name, float(highs[0] - lows[0]) / 2, ", ".join(given))

        return {q: [margin(name, views[agg]) for name, agg in q.aggregates] for q, views in self._cube.views.items()}

    def _tolerated(self, cost: Cost) -> float:
        # What is taken away falls hardest on the tables with few cells, so the bound is chosen for a harmonic mean.
        cells = (cells_of(axes[: len(axes) - len(self._values(axes))], self._sizes) for axes, _ in self._wanted)
        tables = sum(len(own.shares) for own in self.design(not cost.rho)[0])
        groups = harmonic_mean(cells, self._wanted.values())
        return tolerated_above(cost * Fraction(1, tables), groups, self._bounding.stability)

    def _tolerated_lengths(self, cost: Cost) -> float:
        """A higher bound adds noise to every table, and each table's cells share what it saves."""
        tables = ((cells_of(axes, self._filled), weight) for (axes, _), weight in self._wanted.items())
        return self._finest[1] / sum(weight / tolerated_above(cost, cells, 1) for cells, weight in tables)

    def _groups(self, axes: Axes) -> Groups:
        by = [self._cube.axes[axis] for axis in axes]
        others = tuple(number for number, axis in enumerate(by) if axis.hidden)
        return Groups(tuple(axis.value for axis in by), tuple(axis.keys for axis in by), others=others)

    def _measure_the_best(self, table: BoundedTable, cost: Cost, bound: Bound) -> tuple[Bound, _Measured]:
        """The finest tables, as one grouped query would, or else those of the `design`."""
        if (penalty := self._penalty(cost)) > _PERHAPS:
            return bound, self._measure(table, cost, bound)
        finest, lengths = table.grouped(self._groups(self._keys), self._bounding.max_rows, True), bound
        if not self._stated:
            lengths = bound.on_lengths(self._measuring(finest), cost, self._tolerated_lengths)
        if penalty * min(lengths.size / bound.size, 1) > _SURELY:
            return (bound := replace(bound, searches=lengths.searches)), self._measure(table, cost, bound)
        measured = []
        for own, (axes, part, _, std) in zip(self._finest[0], self._measurements(cost, lengths), strict=True):
            lines = [self._cube.arranged(own.keys, line) for line in self._lines(finest, own, lengths.size, part)]
            measured.append((axes, std**-2, np.stack(lines, -1) if own.value else lines[0]))
        return lengths if self._stated else lengths.leaving(float(measured[0][2].sum())), measured

    def _lines(self, table: BoundedTable, own: _Pass, bound: float, cost: Cost) -> Floats:
        """A `euclidean` table's noisy totals by group: a line for each cell of the value, or one line."""
        return np.atleast_2d(self._measuring(table).clipped(bound, cost).values)

    def _measure(self, table: BoundedTable, cost: Cost, bound: Bound) -> _Measured:
        planned, measured = {axes: (own, std) for axes, own, _, std in self._measurements(cost, bound)}, []
        for own in self.design(not cost.rho)[0]:
            grouped, what = self._totals(table.grouped(self._groups(own.keys)), own, bound.size)
            shape, asked = grouped.groups.shape, []
            keys = dict(zip(own.keys, np.indices(shape, sparse=True), strict=False))
            for axes in own.shares:
                cells = np.broadcast_to(self._cube.cells(listed := axes[: len(axes) - len(own.value)], keys), shape)
                asked.append(Subtotals(self._by(axes), cells, cells_of(listed, self._sizes), planned[axes][0]))
            step = self._noise(own, cost, bound.size)[1]
            for axes, noisy in zip(own.shares, noisy_subtotals(grouped, what, asked), strict=True):
                values = noisy.values.astype(float).T.reshape([self._sizes[axis] for axis in axes])
                measured.append((axes, planned[axes][1] ** -2, values * step))
        return measured

    def run(self, access: Access, cost: Cost, findings: Findings) -> tuple[dict[Aggregate, Columns], list[Step]]:
        table = access.table(self._bounding.source)
        if not (bound := self._expected(cost) if self._stated else self._search(table, cost, findings)):
            searches = self.steps(cost, Bound(1, SEARCHES))[: len(SEARCHES)]
            return {query: _columns(query, {}) for query in self._cube.views}, searches
        bound, measured = self._measure_the_best(table, cost, bound)
        noise, unbiased, scale = next(self._measurements(cost, bound))[2], _fitted(self._sizes, measured), 1.0
        if bound.tails:  # one factor for all tables, so that they still agree
            # The total of many small shares may be mostly noise, and one of both signs may be near 0.
            total, (above, below) = float(unbiased.table(())), bound.lost
            scale += (above - below) * total / max(total**2, bound.kept**2 / 4, bound.size**2)
            bound = replace(bound, kept=max(abs(total), bound.kept / (1 if below and above else 2), bound.size))
            findings.max_rows = int(bound.size) if isinstance(self, Rows) else None
            findings.notes.append(bound.note(self._bound_name, self._name("")))
        elif bound.euclidean:
            findings.notes.append(f"{self._bound_name} bounds {IN_LENGTH}, as in one grouped query under ρ.")
        shown = self._shown(measured, self._in_use(unbiased, noise, findings), scale)
        tables = {axes: unbiased.table(axes) for axes in self._tables}

        def column(view: View) -> Estimate:
            values = self._estimate(view, shown[view.axes], unbiased, noise, Bound(bound.size), 1).values
            return Reconciled(values, self._estimate(view, tables[view.axes], unbiased, noise, bound, scale))

        return {
            query: _columns(query, {agg: column(view) for agg, view in views.items()})
            for query, views in self._cube.views.items()
        }, self.steps(cost, bound)

    def _shown(self, measured: _Measured, sizes: list[int], scale: float) -> dict[Axes, Any]:
        """The tables whose cells add up: with no rows in padding, or in the hidden cells that `sizes` leave out."""
        masks = cache(lambda axes: self._cube.unpadded(axes, sizes))

        def possible(axes: Axes) -> Any:
            return prod(mask for _, mask in masks(axes))

        fit = Fit(sizes)
        for axes, precision, values in measured:
            fit.add(axes, precision, values[tuple(slice(sizes[axis]) for axis in axes)] * (possible(axes) * scale))
        counts = self._rounding.tables(fit, self._counts, possible) if self._rounding else {}
        return {t: without_padding(counts[t] if t in counts else fit.table(t), masks(t)) for t in self._tables}

    def _in_use(self, fit: Fit, noise: Noise, findings: Findings) -> list[int]:
        """The sizes of the axes, without the hidden cells that seem empty. Then the rows shown add up to the totals."""
        hidden = [number for number, axis in enumerate(self._cube.axes) if axis.hidden]
        sizes, far = list(self._sizes), margin_factor(noise, 1 - _FALSE_ALARM / max(len(hidden), 1))
        for number in sorted(hidden, key=self._cube.chain):
            axis, rest = self._cube.axes[number], fit.table((number,))[-1]
            if abs(rest) > far * fit.std((number,)) + 0.5 * isinstance(self, Rows):
                findings.notes.append(
                    f"Outside the keys of {axis.name}, the {self._name('')} come{'s' * (not isinstance(self, Rows))} "
                    f"to about {rest:,.0f}. Tables by {axis.name} leave that out, and the others count it."
                )
            elif self._cube.can_spare(number, sizes):
                sizes[number] -= 1
        return sizes


class Rows(Marginals):
    """Cells hold the weights of rows, which give counts, and the sums and averages of bounded values."""

    _bound_name = "max_rows"

    def __init__(self, weights: Mapping[Aggregate, float], whole: bool, context: Context, reweighs: bool) -> None:
        super().__init__(weights, whole, context)
        self.reweighs = reweighs
        self._stated = None if self._bounding.searches else self._bounding.bound

    def _name(self, by: str) -> str:
        return f"rows{by}"

    def _measuring(self, table: BoundedTable) -> Measuring:
        return rows_of_people(table)

    def _lines(self, table: BoundedTable, own: _Pass, bound: float, cost: Cost) -> Floats:
        if not self._stated:
            return super()._lines(table, own, bound, cost)
        [noisy] = noisy_moments(table, [(cells := self._moments(own), cost)])
        return np.asarray(noisy.values.astype(float) / cells.steps)

    def _moments(self, own: _Pass) -> Moments:
        for axis in map(self._cube.axes.__getitem__, own.value):
            aggs = Agg("average", axis.value), COUNT
            return cast(Moments, MomentsPlan(axis.value, axis.size > 2, aggs, axis.range, weighted=True).cells)
        return Moments(None, FIXED_POINT if self._bounding.weighted else 1)

    def _asked(self, own: _Pass) -> Agg:
        cells = self._moments(own)
        return Agg("average", cells.value, (cells.grid.low, cells.grid.high)) if cells.grid else COUNT

    def _totals(self, table: BoundedTable, own: _Pass, bound: float) -> tuple[BoundedTable, Moments]:
        return table.grouped(table.groups, int(bound) if table.weighted else None), self._moments(own)

    def _noise(self, own: _Pass, cost: Cost, bound: float) -> tuple[Noise, float]:
        steps = self._moments(own).steps
        return calibrate(cost, int(bound) * steps), 1 / steps

    def _search(self, table: BoundedTable, cost: Cost, findings: Findings) -> Bound | None:
        if not (bound := find_rows(table, cost, self._tolerated)):
            findings.reasons.append(NO_MAX_ROWS)
        return bound

    def _estimate(self, view: View, table: Floats, fit: Fit, noise: Noise, bound: Bound, scale: float) -> Estimate:
        masses = _masses(view, table if scale == 1 else table * scale)
        std = fit.std(view.axes, levels := self._levels(view)) * scale
        if view.range and view.function == "sum":
            return Total(np.array(levels) @ masses, NoiseModel(noise, std, view.range.integral))
        if view.range:  # counts inform only the sum of the cells, so no mix has more noise than their difference
            ends = float(view.range.low), float(view.range.high)
            return Average.of(Cells(masses[:2], NoiseModel(noise, std, 0)), *ends)
        counts = Total(masses[0], NoiseModel(noise, std, 1))
        for tail in filter(None, bound.tails):  # where max_rows is found, a cube has only counts
            everyone = bound.kept + bound.lost[0]
            shares = ((np.maximum(masses[0], 0) + 0.4 * std) / everyone).clip(max=1)
            return Regained(counts.values, counts, noise, tail, bound.lost[0] / everyone, shares)
        return counts


class Sums(Marginals):
    """Cells hold the sums of one value. Each person's are scaled down until their absolute values add up to a bound."""

    def __init__(self, weights: Mapping[Aggregate, float], summed: Range, context: Context) -> None:
        super().__init__(weights, False, context)
        self._summed, (low, high), self._value = summed, summed.ends, short_name(str(summed.value))
        self._stated, self._bound_name = self._first.max_total, f"max_total for {self._value}"
        self._contribution = Contribution((Summand(summed.as_float, 1, low, high),), (1.0,))
        self._sides = high > 0, low < 0

    def _name(self, by: str) -> str:
        return f"sum of {self._value}{by}"

    def _asked(self, own: _Pass) -> Agg:
        return Agg("sum", self._summed.value)

    def _measuring(self, table: BoundedTable) -> Measuring:
        return Measuring(table, self._contribution, self._sides)

    def _totals(self, table: BoundedTable, own: _Pass | None, bound: float) -> tuple[BoundedTable, Clipped]:
        groups = table.groups
        if table.weighted and all(self._sides):  # or a person's values would cancel in some tables and not in others
            sign = Call("coalesce", (Call("lt", (self._summed.as_float, Literal(0.0))), Literal(False)))
            groups = replace(groups, by=(*groups.by, sign), keys=(*groups.keys, pa.array([False, True])))
        return table.grouped(groups, self._bounding.max_rows), Clipped(self._contribution, bound)

    def _noise(self, own: _Pass, cost: Cost, bound: float) -> tuple[Noise, float]:
        return calibrate(cost, self._bounding.stability * FIXED_POINT), bound / FIXED_POINT

    def _search(self, table: BoundedTable, cost: Cost, findings: Findings) -> Bound | None:
        measuring = self._measuring(self._totals(table, None, 0)[0])
        if found := find_rung(measuring, cost, self._tolerated):
            return Bound.at(*found)
        findings.reasons.append(
            f"Too few people to find the scale of {self._summed.value} at this cost. Give bounds, or spend more."
        )
        return None

    def _estimate(self, view: View, table: Floats, fit: Fit, noise: Noise, bound: Bound, scale: float) -> Estimate:
        std, tails = fit.std(view.axes), []
        for side, tail in enumerate(bound.tails):
            if tail:  # shared out as for one query's groups
                sizes = np.maximum(table * (-1) ** side, 0) + 0.2 * abs(table) + 0.4 * std
                tails.append(SharedTail(tail, _masses(view, sizes / sizes.sum())[0], bool(side)))
        sums = _masses(view, table)[0]
        return Restored.of(sums, noise, std, tails, bound.kept) if tails else Total(sums, NoiseModel(noise, std, 0))


def _masses(view: View, table: Floats) -> Floats:
    """The view's cells: a line for each cell of its value, or one line."""
    passes = view.passes[..., None] if view.range else view.passes
    return np.reshape(np.where(passes, table[view.at], 0), (view.passes.size, -1)).T


def _fitted(sizes: list[int], measured: _Measured) -> Fit:
    fit = Fit(sizes)
    for own in measured:
        fit.add(*own)
    return fit


def _columns(query: Aggregate, estimates: Mapping[Agg, Estimate]) -> Columns:
    groups = Groups(tuple(key.value for key in query.keys), query.key_lists)
    keys: Columns = dict(zip(query.schema.names, groups.columns(), strict=False))
    return keys | {name: estimates.get(agg) or Exact(np.full(len(groups), nan)) for name, agg in query.aggregates}
