"""What a quantile's rounds keep of the rows gives what each round gives alone."""

import numpy as np
import pyarrow as pa
import pytest

from pinqpy.expressions.tree import Column
from pinqpy.mechanisms.quantiles.scale import Scale
from pinqpy.mechanisms.quantiles.totals import Occupied, Parts
from pinqpy.plan.totals import Groups, Tally, WeightedCount
from tests.engine.opened import opened, tiny_slices


@pytest.mark.parametrize("unit", [None, "who"])
@pytest.mark.parametrize("seed", range(4))
def test_later_rounds_find_all_the_rows_of_their_blocks_whatever_came_before(unit, seed):
    random = np.random.default_rng(seed)
    x = pa.array(random.integers(256, size=900), mask=random.random(900) < 0.1)
    table = pa.table({"who": random.zipf(1.5, 900), "g": random.integers(4, size=900), "x": x})
    groups, value = Groups((Column("g"),), (pa.array([2, 0, 1]),)), (Column("x"), Scale(0, 255, True), 64)
    zooms = [Parts(*value, None, 8, 6)]
    for bits in random.choice([7, 6, 6, 4, 4, 2, 2], 20).tolist():
        blocks = pa.array(np.unique(random.integers(3 << 8 - bits, size=random.integers(1, 9))))
        zooms.append(random.choice([Parts(*value, blocks, bits, bits - 2), Occupied(*value, blocks, bits)]))
    with tiny_slices(200):
        catalog, scan = opened(table, unit)
        with catalog.execution() as execution:
            for zoom in zooms:
                kept, alone = (
                    execution.totals(Tally(scan, groups, measures, unit and 3))[0].tolist()
                    for measures in [(zoom,), (zoom, WeightedCount(None, 1))]
                )
                assert kept == alone
