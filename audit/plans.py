"""Runs plans at the edges of rounding and folding in every way that they can run, and replays them on neighbours.

    python -m audit.plans [--cases N] [--first N] [--seed S]

A plan must give the same rows optimised and as written, and from memory and from Parquet, however often it is asked.
A case opens its tables once for all its plans, so whatever the engine keeps between queries has its effect.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from audit.runs import Run
from audit.search import search
from harness import edges
from harness.rows import rows_of
from pinqpy import Database, PrivateTable, QueryError

PLANS = 25
"""In a case."""


def opened(data, public, has_unit):
    with mock.patch("secrets.randbits", return_value=7):  # a cut's salt is drawn once, whatever the data
        database = Database(epsilon=1)
    database.add_private("t", data, **({"unit": "u"} if has_unit else {"rows_per_unit": 1}))
    database.add_public("p", public)
    return database


def case(_, random, tally):
    numbers, has_unit = edges.decimals(random), random.random() < 0.25
    crowd, public = edges.rows(random, numbers, range(12)), edges.rows(random, numbers, range(12))
    kinds = zip([numbers, [edges.EXTREME], [-edges.EXTREME]], random.sample(edges.KEYS, 3), strict=True)
    newcomers = [edges.rows(random, cells, [99], [key]) for cells, key in kinds]
    tables = [pa.Table.from_pylist(crowd + extra, edges.SCHEMA) for extra in ([], *newcomers)]
    side = pa.Table.from_pylist(public, edges.SCHEMA)
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.parquet") for number in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            pq.write_table(table, path, row_group_size=random.choice([4, 100]))
        memory, files = ([opened(one, side, has_unit) for one in stored] for stored in (tables, paths))
        for _ in range(PLANS):
            plan = edges.Plans(random, numbers, has_unit).plan()
            for kind, seen in check(plan, has_unit, memory[0], files, tally):
                data = f"t = {crowd}\nnewcomers = {newcomers}\np = {public}\nunit: {has_unit}"
                yield kind, f"{plan}\n{seen}\n{data}"


def check(plan, has_unit, memory, files, tally):
    try:
        table = edges.run(plan, memory)
    except QueryError:
        tally["plans refused, and not counted"] += 1
        return
    rows = rows_of(table)
    tally.update({"plans": 1, "plans with rows": bool(rows)})
    if rows != (written := rows_of(table, optimised=False)):
        yield "the optimiser changes the rows", f"{rows.total()} rows, and {written.total()} as written"

    def on(database):
        return PrivateTable._of(database._curator, table._plan, "t")

    def ask(database, _):
        on(database).noisy_count(epsilon=1, **({"max_rows": 2} if has_unit else {}))
        return []

    read = [rows_of(on(database)) for database in files]  # so that the replay is a second reading
    first = Run(("epsilon", ask), files[0], None)
    for neighbour in files[1:]:
        try:
            lost = first.share_lost(Run(("epsilon", ask), neighbour, None, first.calls))
            tally.update({"pairs": 1, "pairs that lost something": lost > 0})
        except AssertionError as error:
            yield f"a loss above the charge, {'with' if '.join(' in plan else 'without'} a join", error
    for found in read[0], rows_of(on(files[0])):
        if found != rows:
            yield "files give other rows than memory", f"{found.total()} rows, and {rows.total()} in memory"


if __name__ == "__main__":
    search(case, 100, __doc__)
