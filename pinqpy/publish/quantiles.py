"""Quantiles from counts of ranges, by bisection, so that any number of bins will do."""

from collections.abc import Callable, Mapping
from numbers import Real

import numpy as np

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Floats, Interval
from pinqpy.mechanisms.histograms.axes import Ordered
from pinqpy.publish.derived import Derived
from pinqpy.publish.scaled import Model
from pinqpy.publish.slices import Slices, value_at


def find(model: Model, slices: Mapping[str, Slices], axis: Ordered, fraction: float) -> Derived:
    if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 <= fraction <= 1:
        raise QueryError(f"A quantile's fraction lies from 0 to 1, such as 0.5, not {fraction!r}.")
    for name in (name for name, part in slices.items() if not part.bins().any()):
        raise QueryError(f"The range of {name!r} is empty, or lies outside its bins, so it has no quantile. Widen it.")
    start, stop = slices[axis.name].starts.item(), slices[axis.name].stops.item()
    first = min(int(start), len(axis) - 1)
    last = max(int(np.ceil(stop)), first + 1)

    def sides(cut: int) -> list[list[Slices]]:
        middle = min(max(cut, start), stop)
        return [
            list({**slices, axis.name: Slices.between(ends)}.values()) for ends in ([start, middle], [middle, stop])
        ]

    def excess(below: Floats, above: Floats) -> float:
        """Rises with the cut, and passes 0 at the quantile."""
        return round(float((1 - fraction) * below.item() - fraction * above.item()), 6)  # so that a tie is one

    def estimated(cut: int) -> float:
        return excess(*map(model.estimate, sides(cut)))

    def crossing(measure: Callable[[int], float]) -> int:
        """A bin at whose lower edge `measure` is short of 0, and at whose upper edge it isn't, or else an outer bin."""
        low, high = first, last
        while high - low > 1:
            middle = (low + high) // 2
            found = measure(middle)
            low, high = (middle, high) if found < 0 or found == fraction == 0 else (low, middle)
        return low

    found = crossing(estimated)
    before, after = estimated(found), estimated(found + 1)
    within = np.clip(-before / (after - before), 0, 1) if after > before else 0.5
    near, far = max(start - found, 0), min(stop - found, 1)
    value = value_at(axis, np.array([found]), np.array([near + within * (far - near)]))

    def ends(confidence: float) -> Interval:
        def extreme(cut: int, end: int) -> float:
            below, above = (model.interval(side, 1 - (1 - confidence) / 2) for side in sides(cut))
            return excess(below[end], above[1 - end])

        bins = np.array([crossing(lambda cut: extreme(cut, 1)), crossing(lambda cut: extreme(cut, 0))])
        low, high = value_at(axis, bins, np.array([0.0, 1.0]))
        return np.minimum(low, value), np.maximum(high, value)

    return Derived(value, ends)
