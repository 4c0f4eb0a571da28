"""What one more person really takes of a batch's cost, with all that it publishes compared."""

import numpy as np
import pyarrow as pa
import pytest

from harness.replay import replay
from pinqpy import PrivateTable
from pinqpy.mechanisms import subtotals

pytestmark = [pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")]

STEPS = np.arange(3_000)
ROWS = pa.table({"u": STEPS // 3, "a": STEPS % 4, "b": STEPS % 3, "x": STEPS % 7 - 3.0})
IN_ONE_CELL = pa.table({"u": [-1] * 32, "a": [9] * 32, "b": [1] * 32, "x": [-512.0] * 32})
"""A hidden one."""
SPREAD = pa.table({"u": [-1] * 40, "a": [0, 1, 3, 9] * 10, "b": [1, 2] * 20, "x": [500.0, 500.0, -500.0, -9.0] * 10})
AVERAGES = "AVG(least(greatest(x, -3), 3)), AVG(least(greatest(x, -1), 0))"
GROUPINGS = ["a", "a // 2", "b", "ROLLUP(a, b)"]


@pytest.mark.parametrize("cost", [{"epsilon": 2}, {"rho": 0.5}], ids=["epsilon", "rho"])
@pytest.mark.parametrize(
    "column, limit",
    [("COUNT(*)", {}), ("COUNT(*)", {"max_rows": 3}), ("SUM(x)", {}), ("SUM(x)", {"max_total": 9})],
)
def test_a_newcomer_takes_all_of_the_cost_and_no_more(cost, column, limit):
    def ask(table):
        queries = {f"{i}": f"SELECT {column} AS n FROM t GROUP BY {by}" for i, by in enumerate(GROUPINGS)}
        tables = table.batch(queries, **cost, **limit)
        return tables.cost, tables.methods, [(own.intervals().to_pylist(), own.reason) for own in tables.values()]

    opening = {"unit": "u", "keys": {"a": range(4), "b": range(3)}} | cost
    neighbours = (pa.concat_tables([ROWS, *more]) for more in ([], [IN_ONE_CELL], [SPREAD]))
    (charged, *_), losses = replay(ask, *(PrivateTable(rows, **opening) for rows in neighbours))
    for loss in losses:
        loss.check(charged)
    assert losses[0].spent(charged) > 0.95


@pytest.mark.parametrize(
    "column, limit",
    [("COUNT(*)", {}), ("SUM(x)", {}), ("SUM(x)", {"max_total": 9}), (f"COUNT(*), {AVERAGES}", {"max_rows": 3})],
)
def test_a_newcomer_to_the_finest_cells_of_a_rollup_takes_all_of_rho_and_no_more(column, limit):
    def ask(table):
        release = table.sql(f"SELECT {column} AS n FROM t GROUP BY ROLLUP (a // 2, a, b)", rho=0.5, **limit)
        return release.cost, release.notes, release.intervals().to_pylist()

    neighbours = (pa.concat_tables([ROWS, *more]) for more in ([], [IN_ONE_CELL], [SPREAD]))
    tables = (PrivateTable(rows, unit="u", keys={"a": range(4), "b": range(3)}, rho=0.5) for rows in neighbours)
    (charged, notes, _), losses = replay(ask, *tables)
    assert any("Euclidean" in note for note in notes)
    for loss in losses:
        loss.check(charged)
    assert losses[0].spent(charged) > 0.95 and losses[1].spent(charged) > 0.7


@pytest.mark.parametrize("rows", [1, 1_023, 5_000])
def test_subtotals_past_64_bits_are_exact_and_are_added_up_in_64_bits(rows, monkeypatch):
    """A row weighs 2**53 here. Python's integers would let one row make each table several times slower."""
    kinds, added = set(), subtotals._added
    monkeypatch.setattr(subtotals, "_added", lambda *args: kinds.add(args[-1].dtype) or added(*args))
    by = {name: f"SELECT {name}, SUM(v) AS s FROM t GROUP BY 1" for name in "ab"}

    def ask(table):
        tables = table.batch(by, rho=1e6)
        return tables.cost, sum(tables["a"]["s"].to_pylist())

    opening = {"rho": 1e6, "keys": dict.fromkeys("ab", range(40)), "bounds": {"v": (0, 2**53)}}
    neighbours = ({"a": [0] * n, "b": np.arange(n) % 40, "v": [2**53] * n} for n in (rows, rows + 1))
    (charged, total), [loss] = replay(ask, *(PrivateTable(own, **opening) for own in neighbours))
    loss.check(charged)
    assert total / 2**53 == pytest.approx(rows, abs=0.1) and kinds == {np.dtype(np.int64)}
