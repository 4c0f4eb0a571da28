"""OpenDP's error on the batches of `benchmarks.batches`, with the cost split evenly. Run it with OpenDP's interpreter:

benchmarks/install_peers.sh opendp
benchmarks/.cache/peers/opendp/bin/python -m benchmarks.batches_peer [--runs N]
"""

import argparse
from collections.abc import Iterator
from itertools import product

import numpy as np
import opendp.prelude as dp
import polars as pl

from benchmarks.batch_workloads import COSTS, ROWS, SIZES, WORKLOADS, Table, mean_error, skewed
from benchmarks.harness import print_table


def released(rows: pl.LazyFrame, tables: list[Table], runs: int, **cost: float) -> Iterator[list[np.ndarray]]:
    """Each table's runs. Its scale of noise is slow to find, so that is done once."""
    public = [dp.polars.Margin(max_length=20 * ROWS)]
    context = dp.Context.compositor(
        rows, dp.unit_of(contributions=1), dp.loss_of(**cost), split_evenly_over=len(tables), margins=public
    )
    for by in tables:
        keys = pl.LazyFrame(list(product(*(range(SIZES[name]) for name in by))), schema=by, orient="row")
        query = context.query().group_by(*by).agg(dp.len()).with_keys(keys) if by else context.query().select(dp.len())
        measurement = query.resolve()
        answers = (measurement(rows).collect() for _ in range(runs))
        yield [(counts.sort(by) if by else counts)["len"].to_numpy() for counts in answers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs, data = parser.parse_args().runs, skewed(SIZES, ROWS)
    dp.enable_features("contrib")
    rows = pl.from_arrow(data).lazy()

    def errors() -> Iterator[list[str]]:
        smallest_first = sorted(WORKLOADS.items(), key=lambda pair: len(pair[1]))
        for (name, tables), (currency, amount) in product(smallest_first, reversed(COSTS)):
            found = zip(*released(rows, tables, runs, **{currency: amount}), strict=True)
            yield [f"{currency} = {amount}", name, mean_error(data, tables, found)]

    print_table(["cost", "tables", "OpenDP"], errors())


if __name__ == "__main__":
    main()
