"""Made-up rows. They are drawn from noisy counts alone, so an ordinary generator will do."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Floats
from pinqpy.expressions.types.arrays import wrap
from pinqpy.mechanisms.histograms.axes import Axis, Ordered
from pinqpy.publish.boxes import Boxes
from pinqpy.publish.grids import Grid
from pinqpy.publish.job import Design
from pinqpy.publish.slices import value_at

MAX_ROWS = 20_000_000
_MOST_MISPLACED = 0.1


def check(model: Grid | Boxes, axes: Sequence[Axis], design: Design) -> None:
    """Refuse where noise, hidden cells, or boxes that span several keys would decide many of the rows."""
    weights = without_negatives(model.counts)
    if not (total := weights.sum()):
        return
    noise = max(design.noise.noise.std * design.noise.grain, design.threshold * (design.method == "sample"))
    doubtful = np.minimum(weights, noise)
    if design.method == "partition":
        for axis, starts, stops in zip(axes, *model.boxes(), strict=True):
            if not isinstance(axis, Ordered):
                doubtful = np.where(stops - starts > 1, weights, doubtful)
    hidden = max(design.total - total, 0)
    if (share := (doubtful.sum() + hidden) / (total + hidden)) > _MOST_MISPLACED:
        raise QueryError(
            f"Noise, or cells that this histogram hides or pools, would decide about {share:.0%} of the rows. "
            "Use pinqpy.publish.synthesize, which is made for many columns, or release fewer and wider bins."
        )


def draw(model: Grid | Boxes, axes: Sequence[Axis], rows: int) -> pa.Table:
    random, weights = np.random.default_rng(), without_negatives(model.counts)
    if rows and not weights.any():
        raise QueryError("This histogram counts no rows, so there are none to imitate. Use wider bins, or spend more.")
    picked = random.choice(len(weights), rows, p=weights / weights.sum()) if rows else np.zeros(0, np.int64)
    columns = {}
    for axis, starts, stops in zip(axes, *model.boxes(picked), strict=True):
        bins = random.integers(starts, stops)
        if isinstance(axis, Ordered):
            columns[axis.name] = wrap(value_at(axis, bins, random.random(rows)), axis.kind)
        else:
            columns[axis.name] = axis.labels(bins)
    return pa.table(columns)


def without_negatives(counts: Floats) -> Floats:
    """The nearest counts with the same total and none below 0. Only raising the negative ones would invent rows."""
    if counts.sum() <= 0:
        return np.zeros_like(counts)
    falling = np.sort(counts)[::-1]
    lowered = (falling.cumsum() - counts.sum()) / np.arange(1, len(counts) + 1)
    return np.asarray(np.maximum(counts - lowered.max(), 0))
