"""Edges for an ordered column that was given none: a wide start, and round cuts."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise
from math import floor, log10
from typing import Any

import numpy as np

from pinqpy.expressions.schema import Field
from pinqpy.expressions.types import DATE, FLOAT, INT, TIMESTAMP
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.constants import MICROSECONDS_IN
from pinqpy.expressions.types.kinds import DAY, INT_MAX, LIMITS
from pinqpy.publish.synthesis.cells import ColumnCells, Mask

_CLOCK = [MICROSECONDS_IN[unit] for unit in ("day", "hour", "minute", "second")] + [1]


def with_edges(field: Field | ColumnCells, kind: Any, edges: Iterable[Any]) -> ColumnCells:
    stored = np.array(list(edges), np.float64 if kind == FLOAT else np.int64)
    if field.single:
        stored = stored.clip(-3e38, 3e38).astype(np.float32).astype(np.float64)
    if kind != FLOAT:
        stored = stored.clip(*LIMITS[kind])
    decimals = field.decimals if isinstance(field, ColumnCells) else None
    return ColumnCells(field.name, wrap(np.unique(stored), kind), True, field.single, decimals, field.stored)


def after(value: Any, single: bool) -> Any:
    """The next value that the column can hold."""
    if isinstance(value, int):
        return min(value + 1, INT_MAX)
    floats = np.float32 if single else np.float64
    return float(np.nextafter(floats(value), floats(np.inf)))


def hold_one_value(cells: ColumnCells) -> Mask:
    lows, highs = cells.units[:-1], cells.units[1:]
    if cells.values.type == FLOAT and cells.decimals is None:
        floats = np.float32 if cells.single else np.float64
        return np.asarray(np.nextafter(lows.astype(floats), floats(np.inf)) >= highs)
    return np.asarray(lows + 1 >= highs)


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
    finest = Fraction(1, 10 ** (300 if cells.decimals is None else cells.decimals) if kind == FLOAT else 1)
    clock = _CLOCK if cells.decimals is None else _CLOCK[:1]
    for ends, count, single in zip(
        pairwise(numbers(cells.values).tolist()), pieces, hold_one_value(cells), strict=True
    ):
        if count < 2 or single:
            continue
        low, high = (Fraction(str(np.float32(end) if cells.single else end)) for end in ends)
        least = (high - low) / int(count)
        unit = 1 if kind in (INT, FLOAT, DATE) else next((unit for unit in clock if unit <= 2 * least), clock[-1])
        least = max(least / unit, finest)
        decade = Fraction(10) ** floor(log10(least))
        step = unit * next(decade * digit for digit in (1, 2, 5, 10, 20) if decade * digit * 1.3 >= least)
        multiples, (above, below) = range(low // step + 1, -(-high // step)), step.as_integer_ratio()
        cuts += [i * above / below if kind == FLOAT else i * above for i in multiples]
    return with_cuts(cells, cuts)
