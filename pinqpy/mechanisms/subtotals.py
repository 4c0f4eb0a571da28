"""Several noisy tables from one pass over the rows.

Each table adds up the exact totals of some public groups, and every group goes to one of its cells. By the triangle
inequality, a person moves those cells by no more in sum than they move the groups. Each table pays for its own noise.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pinqpy.integers import Ints, magnitude, narrow, widen
from pinqpy.mechanisms.moments import Moments
from pinqpy.plan.totals import Contribution
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable


class Clipped(NamedTuple):
    """People's totals by group, as in `clipping`, with all of the bound kept."""

    contribution: Contribution
    bound: float


class Subtotals(NamedTuple):
    name: str
    cells: Ints
    """The cell of each group."""
    size: int
    cost: Cost


def noisy_subtotals(table: BoundedTable, what: Moments | Clipped, asked: Sequence[Subtotals]) -> list[Measurement]:
    """For each, a line of noisy totals for each cell of the `Moments`, or one line."""
    if table.euclidean:
        raise PermissionError("Adding groups up can lengthen a person's totals.")
    if type(what) is Moments:
        totals = door.arranged(table.totals(*what.measures()), what.cells)
    elif type(what) is Clipped:
        totals = door.arranged([table.clipped(what.contribution, what.bound, 1.0)], np.atleast_2d)
    else:
        raise PermissionError("These cells have no proof.")
    added = (partial(_added, np.array(own.cells, np.intp).reshape(len(table.groups)), int(own.size)) for own in asked)
    return [
        door.add_noise(door.arranged([totals], add), own.cost, own.name) for own, add in zip(asked, added, strict=True)
    ]


def _added(cells: Ints, size: int, lines: Ints) -> Ints:
    lines = widen(lines, magnitude(lines) * len(cells))
    sums = np.zeros((len(lines), size), lines.dtype)
    for line, own in zip(lines, sums, strict=True):
        np.add.at(own, cells, line)
    return narrow(sums)
