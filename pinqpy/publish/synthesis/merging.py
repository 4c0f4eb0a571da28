"""From a column's noisy counts to the bins of a model. Few bins keep marginals small, and so above their noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pinqpy.estimate.answers import Floats
from pinqpy.publish.synthesis.cells import Binning, ColumnCells, Mask
from pinqpy.publish.synthesis.edges import hold_one_value
from pinqpy.publish.synthetic import without_negatives

MOST_KEYS = 100
"""With a bin of their own."""
_RUNS = 48
"""About how many bins an ordered column has, where noise allows."""
MOST_RUNS = 3 * _RUNS // 2 + 2
"""Two runs in a row hold 4/3 of a full one or more, and null has a bin."""


def merged(
    cells: ColumnCells, counts: Floats, live: Mask, least: float, clear: float, apart: Sequence[Mask]
) -> Binning:
    """Keys under `least` share a bin, and so do neighbours in an ordered column until they reach it.

    Only `live` cells get rows. No bin has cells on both sides of one of `apart`. A count over `clear` is no mere noise.
    """
    counts, valued = np.where(live, counts, 0), cells.valued
    sides = np.unique(np.array([live, *apart]), axis=1, return_inverse=True)[1].ravel()
    labels = np.arange(cells.width)
    if cells.ordered:
        counts[:valued] = _without_false_peaks(cells, counts[:valued], live, clear)
        labels[:valued] = _runs(counts[:valued], max(least, counts.sum() / _RUNS))
    else:
        labels[(counts < least) | ((-counts).argsort(kind="stable").argsort() >= MOST_KEYS)] = -1
    bins, shares = np.zeros(cells.width, np.int64), np.zeros(cells.width)
    bins[live] = np.unique((labels * cells.width + sides)[live], return_inverse=True)[1]
    bins[~live] = bins[np.where(live, counts, -np.inf).argmax()]
    for position in range(bins.max() + 1):
        members = live & (bins == position)
        weights = without_negatives(counts[members])
        shares[members] = weights / weights.sum() if weights.any() else 1 / members.sum()
    return Binning(cells, bins, shares)


def _without_false_peaks(cells: ColumnCells, counts: Floats, live: Mask, clear: float) -> Floats:
    """A cell of one value that does not stand out shares its rows with the wider cell beside it, by their widths."""
    edges, counts, points = cells.units.tolist(), counts.copy(), hold_one_value(cells)
    for i in np.flatnonzero(points).tolist():
        beside = i + 1 if i + 1 < len(counts) else max(i - 1, 0)
        if not points[beside] and live[i] and live[beside]:
            own, other = (edges[j + 1] - edges[j] for j in (i, beside))
            both = counts[i] + counts[beside]
            if counts[i] - (even := both * (own / (own + other))) < clear:
                counts[i], counts[beside] = even, both - even
    return counts


def _runs(counts: Floats, least: float) -> NDArray[np.int64]:
    """A run ends when it has `least`, or a good part of that and a cell that needs no company comes next."""
    runs, run, held, left = np.zeros(len(counts), np.int64), 0, 0.0, counts.sum()
    for position, count in enumerate(counts):
        if (held >= least or (count >= least and held >= least / 3)) and left >= least / 3:
            run, held = run + 1, 0.0
        runs[position], held, left = run, held + count, left - count
    return runs
