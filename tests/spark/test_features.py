"""Periods, subtotals and synthesis stage by stage, with every total checked against the local engine's."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness import generated
from harness.spark import MARKS, mirrored, rehearse
from pinqpy import Database
from pinqpy.publish import synthesize
from tests.spark.test_both_engines import RECORDS

pytestmark = [*MARKS, pytest.mark.usefixtures("seeded"), pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")]


@pytest.fixture(scope="module")
def dated(frame_of):
    records = [row | {"day": generated.DAYS[i * 3 % 10]} for i, row in enumerate(RECORDS)]
    with mirrored(frame_of, widths=(1, 3, 2)):
        return [rehearse(generated.open_dated(records, {"epsilon": 1e9, "delta": 0.5}, unit)) for unit in (0, 1)]


@pytest.fixture(scope="module")
def narrow(frame_of):
    """Integers at the ends of their types, and rows outside the keys."""
    random, database = np.random.default_rng(0), Database(rho=1e9, delta=0.5)
    rows = {
        "u": random.integers(-(2**15), 2**15, 300, np.int16).repeat(5),
        "a": pa.array(random.choice([-128, 0, 1, 127], 1500), pa.int8(), mask=random.random(1500) < 0.1),
        "b": random.integers(0, 4, 1500, np.int16),
        "x": random.choice([-(2**31), 5, 2**31 - 1], 1500).astype(np.int32),
    }
    with mirrored(frame_of, widths=(3,)):
        database.add_private("t", rows, unit="u", keys={"a": [-128, 0, 127], "b": range(3)})
    return rehearse(database)["t"]


@pytest.mark.parametrize("unit, people", [(False, False), (True, False), (True, True)], ids=["rows", "cut", "people"])
@settings(max_examples=generated.EXAMPLES // 25)
@given(data=st.data())
def test_plans_over_periods_have_the_same_totals(dated, data, unit, people):
    table = data.draw(generated.plans(people, 2, dated=True))(dated[unit])
    assume(table.budget.by_period().num_rows)
    table.group_by("k", keys=[0, 1, None]).noisy_sum("n", epsilon=500)


@pytest.mark.parametrize("cost", [{"epsilon": 50}, {"rho": 50}], ids=["epsilon", "rho"])
@pytest.mark.parametrize(
    "column, limit",
    [("COUNT(*)", {}), ("COUNT(*)", {"max_rows": 2}), ("SUM(x)", {}), ("SUM(a * a)", {"max_total": 9})],
)
def test_subtotals_with_hidden_cells_have_the_same_totals(narrow, cost, column, limit):
    release = narrow.sql(f"SELECT a, b, {column} AS n FROM t GROUP BY ROLLUP (a, b)", **cost, **limit)
    assert release.to_arrow()["n"].null_count == 0


def test_synthesis_has_the_same_totals_and_keeps_narrow_types(narrow):
    rows = synthesize(narrow, ["a", "b", "x"], rho=50).sample(50)
    assert rows.schema.types == [pa.int8(), pa.int16(), pa.int32()]
