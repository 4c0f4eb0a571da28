"""Finding, privately, how many rows a person may have."""

from math import log

import numpy as np

from pinqpy.integers import Ints
from pinqpy.mechanisms.selection import choose
from pinqpy.privacy import door
from pinqpy.privacy.conversion import loss_range
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable

SIZES = (0, *sorted({round(2 ** (quarter / 4)) for quarter in range(81)}))
"""The candidates for max_rows. 0 stands for too few people to tell."""


def find_max_rows(table: BoundedTable, cost: Cost, tolerated: int, leeway: int) -> Measurement:
    above = door.exact(table.activity(SIZES))
    door.pay(table, cost)
    size = choose_max_rows(cost, above, tolerated, leeway)
    return door.publish(table, Measurement("max_rows", cost, np.array([size])))


def choose_max_rows(cost: Cost, above: Ints, tolerated: int, leeway: int) -> int:
    """A small one of SIZES that not many more than `tolerated` people exceed; `above` counts them for each.

    `leeway` times as many may, but never over half of all people, past which the noise would gain little. A new person
    adds 0 or 1 to each count, to half of the first, and so to any maximum or minimum of these and constants: the scores
    move one way, by 1 at most.
    """
    # Sizes that few enough people exceed all score alike, and a public prior alone holds the choice down. It falls at
    # least as C⁻³, so that the noise, whose variance grows as C², has a finite one. Where many people may exceed the
    # size, their scores can bear a steeper prior; a still steeper one would outweigh a table of a few hundred people.
    slope = 3 + min(tolerated * float(loss_range(cost)), 4)
    tolerated = min(leeway * tolerated, int(above[0]) // 2)
    return SIZES[choose(cost, -np.maximum(above, tolerated), 1, [slope * log(size) if size else -3 for size in SIZES])]
