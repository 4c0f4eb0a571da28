"""Several noisy tables from one pass over the rows.

Each table adds up the exact totals of some public groups, and every group goes to one of its cells. By the triangle
inequality, a person moves those cells by no more in sum than they move the groups. Each table pays for its own noise.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pinqpy.integers import Ints, add, magnitude, multiply
from pinqpy.mechanisms.moments import Moments
from pinqpy.plan.totals import Contribution
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable

_LIMB = 31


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
    limbs = door.arranged([totals], _in_limbs)  # never released: each table joins them again
    sums = (partial(_added, np.array(own.cells, np.intp).reshape(len(table.groups)), int(own.size)) for own in asked)
    return [
        door.add_noise(door.arranged([limbs], added), own.cost, own.name)
        for own, added in zip(asked, sums, strict=True)
    ]


def _in_limbs(lines: Ints) -> Ints:
    """Digits in base 2**_LIMB, highest first, whose sums along a line fit in int64.

    One row can take a total past that. In Python's integers, each table would then take longer than a slot allows.
    """
    limbs = []
    while magnitude(lines) * lines.shape[1] >= 2**63:
        limbs.append(lines & (2**_LIMB - 1))
        lines = lines >> _LIMB
    return np.array([lines, *reversed(limbs)], np.int64)


def _added(cells: Ints, size: int, limbs: Ints) -> Ints:
    sums = np.zeros((*limbs.shape[:2], size), np.int64)
    for limb, line in np.ndindex(limbs.shape[:2]):
        np.add.at(sums[limb, line], cells, limbs[limb, line])
    return reduce(lambda high, low: add(multiply(high, 2**_LIMB), low), sums)
