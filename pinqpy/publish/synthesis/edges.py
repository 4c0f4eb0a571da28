"""Edges for an ordered column that was given none: a wide start, and round cuts where noisy counts show rows."""

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from math import floor, log10
from typing import Any

import numpy as np

from pinqpy.estimate.answers import Floats
from pinqpy.expressions.schema import Field
from pinqpy.expressions.types import DATE, FLOAT, INT, TIMESTAMP
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.constants import MICROSECONDS_IN
from pinqpy.expressions.types.kinds import DAY, INT_MAX, LIMITS
from pinqpy.publish.synthesis.cells import ColumnCells

_PIECES = 48
"""About how many cells the rows are spread over, where noise allows."""
_CLOCK = [MICROSECONDS_IN[unit] for unit in ("day", "hour", "minute", "second")]


def with_edges(field: Field | ColumnCells, kind: Any, edges: Iterable[Any]) -> ColumnCells:
    stored = np.array(list(edges), np.float64 if kind == FLOAT else np.int64)
    if field.single:
        stored = stored.clip(-3e38, 3e38).astype(np.float32).astype(np.float64)
    return ColumnCells(field.name, wrap(np.unique(stored), kind), True, field.single)


def after(value: Any, single: bool) -> Any:
    """The next value that the column can hold."""
    if isinstance(value, int):
        return min(value + 1, INT_MAX)
    floats = np.float32 if single else np.float64
    return float(np.nextafter(floats(value), floats(np.inf)))


def ladder(field: Field) -> ColumnCells:
    """Cells that span nearly all of a type: by year, or by 1, 2 and 5 times each power of ten."""
    edges: list[Any]
    if field.type in (DATE, TIMESTAMP):
        years = np.array([1, *range(1000, 1900, 100), *range(1900, 2100, 2), *range(2100, 10_001, 1975)]) - 1970
        edges = (years.astype("M8[Y]").astype("M8[D]").astype(np.int64) * (1 if field.type == DATE else DAY)).tolist()
    else:
        powers, (least, most) = (
            range(-12, 31) if field.type == FLOAT else range(19),
            LIMITS.get(field.type, (-1e31, 1e31)),
        )
        rungs = [digit * Fraction(10) ** power for power in powers for digit in (1, 2, 5)]
        number = float if field.type == FLOAT else int
        edges = [number(edge) for edge in (least, *(-rung for rung in rungs), 0, *rungs, most) if least <= edge <= most]
        edges.append(after(number(0), field.single))
    return with_edges(field, field.type, edges)


def with_cuts(cells: ColumnCells, cuts: Iterable[Any]) -> ColumnCells:
    """Those beyond the ends are left out."""
    edges = numbers(cells.values).tolist()
    return with_edges(cells, cells.values.type, edges + [cut for cut in cuts if edges[0] < cut < edges[-1]])


def with_points(cells: ColumnCells, values: Iterable[Any]) -> ColumnCells:
    """Each of these values gets a cell of its own."""
    return with_cuts(cells, (cut for value in values for cut in (value, after(value, cells.single))))


def divided(cells: ColumnCells, pieces: Iterable[float]) -> ColumnCells:
    """Each cell in at most about so many pieces, at the multiples of a round step."""
    kind, cuts = cells.values.type, list[Any]()
    for ends, count in zip(pairwise(numbers(cells.values).tolist()), pieces, strict=True):
        if count < 2 or after(ends[0], cells.single) >= ends[1]:
            continue
        low, high = (Fraction(f"{end:.7g}" if cells.single else str(end)) for end in ends)
        least = (high - low) / int(count)
        unit = 1 if kind in (INT, FLOAT, DATE) else next((unit for unit in _CLOCK if unit <= 2 * least), 1)
        least = max(least / unit, Fraction(1, 10**300) if kind == FLOAT else Fraction(1))
        decade = Fraction(10) ** floor(log10(least))
        step = unit * next(decade * digit for digit in (1, 2, 5, 10, 20) if decade * digit * 1.3 >= least)
        cuts += [(float if kind == FLOAT else int)(i * step) for i in range(low // step + 1, -(-high // step))]
    return with_cuts(cells, cuts)


def refined(cells: ColumnCells, counts: Floats, noise: float, clear: float, toll: float) -> ColumnCells:
    """Without the outer cells that seem empty, and with the heavy ones divided. `counts` are noisy, by cell."""
    start, stop = occupied(counts, clear, toll)
    kept = counts[start:stop]
    pieces = np.where(kept > clear, kept / max(kept.sum() / _PIECES, 2 * noise), 0)
    for end in 0, -1:  # the rows of an outer cell may all lie near its inner edge
        pieces[end] = max(pieces[end], min(kept[end] / clear, 6))
    return divided(replace(cells, values=cells.values[start : stop + 1]), np.minimum(pieces, _PIECES))


def occupied(counts: Floats, clear: float, toll: float) -> tuple[int, int]:
    """The cells from the first to the last over `clear`, and as far beyond as they average more than `toll`."""
    [sure] = np.nonzero(counts >= min(clear, counts.max()))
    first, last = int(sure[0]), int(sure[-1])
    before, beyond = (
        np.append([0], side - toll).cumsum().argmax() for side in (counts[:first][::-1], counts[last + 1 :])
    )
    return first - int(before), last + 1 + int(beyond)
