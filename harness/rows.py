"""The exact rows of a private table, read from inside. The product has no way to them."""

from collections import Counter

import numpy as np

from pinqpy.optimize import optimize


def rows_of(table, optimised=True):
    catalog = table._curator.catalog
    plan = catalog.restrict(optimize(table._plan, catalog.repeats)) if optimised else table._plan
    with catalog.engine.execution() as execution:
        rows = execution.table(plan).to_pylist()
    return Counter(tuple(map(_hashable, row.values())) for row in rows)


def totals_by_key(counted):
    keys = [key.to_pylist() for key in counted.take(np.arange(len(counted.totals)))]
    found = {tuple(key[row] for key in keys): total for row, total in enumerate(counted.totals.tolist())}
    assert len(found) == len(counted.totals)
    return found


def _hashable(value):
    return repr(value) if isinstance(value, list | dict) else None if value != value else value
