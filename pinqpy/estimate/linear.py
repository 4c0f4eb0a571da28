"""Weighted sums of noisy answers, as sparse matrices over the sources of their errors. All of it is post-processing.

Sums, differences, running totals and subtotals are all a `Linear`. Weights of the same measured cell add up before its
variance is taken, so noise that cancels leaves no trace in the interval.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.estimate.answers import Estimate, Exact, Floats, Interval, Taken, most_clipped
from pinqpy.estimate.derived import each_of
from pinqpy.estimate.estimates import Count, Survivors, Total, whole_numbers
from pinqpy.estimate.matrices import Matrix, Rows
from pinqpy.estimate.noise import NoiseModel, margin_factor
from pinqpy.estimate.rows import Rearranged, Stacked
from pinqpy.estimate.unbounded import Recentred, Restored, Whole, widened

MAX_ENTRIES = 100_000
"""A matrix is multiplied out if that gives no more entries than this, or than its factors have."""


@dataclass(frozen=True, eq=False)
class Allowance:
    """What an estimate's interval has beyond its independent noise, as for clipping. Its rows may all err one way."""

    estimate: Estimate
    noise: NoiseModel
    whole: "Allowance | None" = None
    """For the sum of all its rows, where more is known of that: clipped people may be in any group, but not in all."""

    def distances(self, confidence: float) -> list[Floats]:
        margin = self.noise.margin(confidence) + self.noise.grain
        return [np.sqrt(np.maximum(far**2 - margin**2, 0)) for far in distances(self.estimate, confidence)]

    def of_sums(self, matrix: Matrix, size: int, confidence: float) -> Floats:
        """A weighted sum is also c times the whole, plus the sum with weights less by c. Take the best of a few c."""
        ends, rows = np.array(self.distances(confidence)), matrix.rows
        best = matrix.worst_case(ends, size)
        if self.whole is None or not len(rows) or not np.isfinite(ends).all():
            return best
        listed = replace(matrix, weights=np.ones(len(rows))).worst_case(ends, size)
        others = np.maximum(ends.sum(axis=1, keepdims=True) - listed, 0)
        for way in 1, -1:  # each row's last weight, then its first
            common = np.zeros(size)
            common[rows[::way]] = matrix.weights[::way]
            outside = self.whole.distances(confidence) + others[::-1]
            outside = abs(common) * np.where(common > 0, outside, outside[::-1])
            best = np.minimum(
                best, outside + replace(matrix, weights=matrix.weights - common[rows]).worst_case(ends, size)
            )
        return best


@dataclass(frozen=True, eq=False)
class Term:
    source: NoiseModel | Allowance | Estimate
    """Draws, one a cell and independent of all others; or an estimate of which only the intervals are known."""
    matrix: Matrix


class _Errors(NamedTuple):
    """By row. The last two are distances below the values, then above them."""

    variance: Floats
    grain: Floats
    allowed: Floats
    unknown: Floats


@dataclass(frozen=True, eq=False)
class Linear(Estimate):
    terms: tuple[Term, ...]
    kept: float = 1.0
    """The share of some rows that these are, if they were chosen for their noisy values. See `Taken`."""

    @classmethod
    def of(cls, values: NDArray[Any], terms: Iterable[Term], kept: float = 1.0) -> Self:
        by_source: dict[int, list[Term]] = {}
        for term in terms:
            by_source.setdefault(id(term.source), []).append(term)
        merged = (Term(same[0].source, Matrix.sum([term.matrix for term in same])) for same in by_source.values())
        return cls(values, tuple(merged), kept)

    @cached_property
    def clipped(self) -> float | None:
        sources = (term.source for term in self.terms)
        return most_clipped(source.estimate if isinstance(source, Allowance) else source for source in sources)

    def interval(self, confidence: float) -> Interval:
        each = each_of(1 - (1 - confidence) * self.kept, int(self.claims().max(initial=1)))
        ends = self.around(self.values, self.errors(each), each)
        whole = self.values.dtype.kind == "i" and np.isfinite(ends).all()
        return (whole_numbers(ends[0]), whole_numbers(ends[1])) if whole else ends

    def claims(self) -> Floats:
        """How many intervals must hold at once for each row's to: one for all its noise, and one for each other."""
        others, noisy = np.zeros(len(self.values)), np.zeros(len(self.values), bool)
        for term in self.terms:
            if isinstance(term.source, Estimate):
                others += np.bincount(term.matrix.rows, minlength=len(others))
            else:
                noisy[term.matrix.rows] = True
        return others + noisy

    def errors(self, confidence: float) -> _Errors:
        size = len(self.values)
        errors = _Errors(np.zeros(size), np.zeros(size), np.zeros((2, size)), np.zeros((2, size)))
        for term in self.terms:
            source, matrix = term.source, term.matrix
            if isinstance(source, NoiseModel):
                errors.variance[:] += np.bincount(matrix.rows, (matrix.weights * source.std) ** 2, size)
                np.maximum.at(errors.grain, matrix.rows, abs(matrix.weights) * source.grain)
            elif isinstance(source, Allowance):
                errors.allowed[:] += source.of_sums(matrix, size, confidence)
            else:
                errors.unknown[:] += matrix.worst_case(np.array(distances(source, confidence)), size)
        return errors

    def around(self, values: NDArray[Any], errors: _Errors, confidence: float) -> Interval:
        laws = (term.source.noise for term in self.terms if isinstance(term.source, NoiseModel))
        stds = max((margin_factor(noise, confidence) for noise in laws), default=0.0)
        margin = stds * np.sqrt(errors.variance) + errors.grain / 2  # draws come in whole steps
        down, up = widened(margin, errors.allowed) + errors.unknown
        return values - down, values + up


@dataclass(frozen=True, eq=False)
class RangeSums(Estimate):
    """Sums of ranges of rows that overlap too much to be multiplied out, as those of a long running total do."""

    source: Linear
    starts: Rows
    ends: Rows
    scale: Floats

    @cached_property
    def clipped(self) -> float | None:
        return self.source.clipped

    def interval(self, confidence: float) -> Interval:
        def added(parts: Floats) -> Floats:
            endless, finite = (
                np.insert(x, 0, 0, -1).cumsum(-1) for x in (np.isinf(parts), np.nan_to_num(parts, posinf=0))
            )
            sums = np.maximum(finite[..., self.ends] - finite[..., self.starts], 0)
            return np.where(endless[..., self.ends] > endless[..., self.starts], np.inf, sums)

        source, scale = self.source, self.scale
        known = all(not isinstance(term.source, Estimate) for term in source.terms)
        each = each_of(confidence, 1 if known else int(added(source.claims()).max(initial=1)))
        variance, grain, allowed, unknown = source.errors(each)
        # Where rows share draws, their standard deviations at worst add up.
        apart = all(len(np.unique(term.matrix.cells)) == len(term.matrix.cells) for term in source.terms)
        variance = added(variance) if apart else added(np.sqrt(variance)) ** 2
        errors = _Errors(
            variance * scale**2, grain.max(initial=0) * scale, added(allowed) * scale, added(unknown) * scale
        )
        return source.around(self.values, errors, each)


@dataclass(frozen=True, eq=False)
class Ratio(Estimate):
    """One weighted sum over another, such as a share of a total or the average of a subtotal."""

    top: Linear
    bottom: Linear

    @cached_property
    def clipped(self) -> float | None:
        return most_clipped([self.top, self.bottom])

    def interval(self, confidence: float) -> Interval:
        # Our ratio r misses by the error of top − r·bottom, over the true bottom. Allowing for the least that the
        # latter may be gives an interval around Fieller's.
        ratios, size = np.nan_to_num(self.values, posinf=0, neginf=0), self.bottom.values.astype(float)
        signs = np.where(size < 0, -1, 1)
        error = combined(np.zeros(len(size)), [(self.top, signs), (self.bottom, -signs * ratios)])
        least = abs(size) - np.where(size > 0, *distances(replace(self.bottom, values=size), confidence))
        with np.errstate(all="ignore"):
            down, up = (np.where(least > 0, far / least, np.inf) for far in distances(error, confidence))
            return self.values - down, self.values + up


def distances(estimate: Estimate, confidence: float) -> list[Floats]:
    """From each value down to its interval's end, and up to the other. They are 0 for no value."""
    values, (lows, highs) = estimate.values, estimate.shared_interval(confidence)
    return [np.nan_to_num(np.array(far, float), posinf=np.inf) for far in (values - lows, highs - values)]


def combined(values: NDArray[Any], parts: Iterable[tuple[Estimate, Any]]) -> Linear:
    """Row by row, the sum of each part times its weights, and of something exact."""
    linear = [(as_linear(part), weights) for part, weights in parts]
    terms = (Term(term.source, term.matrix.scaled(weights)) for part, weights in linear for term in part.terms)
    return Linear.of(values, terms, min((part.kept for part, _ in linear), default=1.0))


def range_sums(
    values: NDArray[Any], source: Estimate, starts: Rows, ends: Rows, scale: Floats, chosen: bool
) -> Estimate:
    """`scale` times the sum of each range of rows. Rows are `chosen` if noise had a say in which range they are in."""
    linear = as_linear(source)
    if chosen or linear.kept < 1:  # the lucky ones' noise is not centred on 0
        linear = _by_intervals(source)
    if (terms := _added(linear, starts, ends)) is None:
        return RangeSums(values, linear, starts, ends, scale)
    return Linear.of(values, (Term(term.source, term.matrix.scaled(scale)) for term in terms))


def _added(linear: Linear, starts: Rows, ends: Rows) -> list[Term] | None:
    """The terms of the sums of some ranges of rows, unless they would be too large."""
    spans = (term.matrix.span(starts, ends) for term in linear.terms)
    before = sum(len(term.matrix.rows) + len(starts) for term in linear.terms)
    if sum(int((last - first).sum()) for first, last in spans) > max(MAX_ENTRIES, before):
        return None
    return [Term(term.source, term.matrix.added(starts, ends)) for term in linear.terms]


def as_linear(estimate: Estimate) -> Linear:
    """The same object each time, since the sources of error are told apart by their identity."""
    if isinstance(estimate, Linear):
        return estimate
    if "_linear" not in vars(estimate):
        vars(estimate)["_linear"] = _expand(estimate)
    linear: Linear = vars(estimate)["_linear"]
    return linear


def _own(estimate: Estimate) -> Matrix:
    """The identity, but for the rows that have no value."""
    rows = np.flatnonzero(estimate.values == estimate.values)
    return Matrix(rows, rows, np.ones(len(rows)))


def _by_intervals(estimate: Estimate) -> Linear:
    return Linear(estimate.values, (Term(estimate, _own(estimate)),))


def _with_allowance(estimate: Estimate, noise: NoiseModel, whole: Allowance | None = None) -> Linear:
    return Linear(estimate.values, (Term(noise, own := _own(estimate)), Term(Allowance(estimate, noise, whole), own)))


_expand = singledispatch(_by_intervals)


@_expand.register
def _(exact: Exact) -> Linear:
    return Linear(exact.values, ())


@_expand.register
def _(total: Total | Count) -> Linear:
    own = _own(total)
    return Linear(total.values, tuple(Term(draws, own.scaled(weight)) for draws, weight in total.error.sources))


@_expand.register
def _(counts: Survivors) -> Linear:
    return _with_allowance(counts, NoiseModel.of(counts.noise, [1]))


@_expand.register
def _(restored: Restored) -> Linear:
    tails = tuple(replace(own, shares=np.ones(1)) for own in restored.tails)
    whole = Allowance(replace(restored, values=np.zeros(1), std=0, tails=tails), NoiseModel(restored.noise, 0, 0))
    return _with_allowance(restored, NoiseModel(restored.noise, restored.std, 0), whole)


@_expand.register
def _(count: Whole) -> Linear:
    exact = as_linear(count.parts[0])
    laws = (term.source.noise for term in exact.terms if isinstance(term.source, NoiseModel))
    rounding = [Term(NoiseModel(noise, 12**-0.5, 1), _own(count)) for noise in laws][:1]
    return replace(exact, values=count.values, terms=(*exact.terms, *rounding))


@_expand.register
def _(total: Recentred) -> Linear:
    return combined(total.values, [(total.count, total.centre), (total.deviations, 1)])


@_expand.register
def _(taken: Taken) -> Linear:
    source = as_linear(taken.source)
    if (terms := _added(source, taken.rows, taken.rows + 1)) is None:
        return _by_intervals(taken)
    kept = 1 if isinstance(taken, Rearranged) else taken.kept
    return Linear(taken.values, tuple(terms), source.kept * kept)


@_expand.register
def _(stacked: Stacked) -> Linear:
    def terms() -> Iterator[Term]:
        start = 0
        for part in parts:
            yield from (Term(term.source, replace(term.matrix, rows=term.matrix.rows + start)) for term in part.terms)
            start += len(part.values)

    parts = list(map(as_linear, stacked.parts))
    return Linear.of(stacked.values, terms(), min(part.kept for part in parts))
