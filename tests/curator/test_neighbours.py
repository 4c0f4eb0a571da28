"""Apart from noisy answers, nothing differs between neighbours: no error, no type and no byte."""

from datetime import date, datetime, time, timedelta

import pyarrow as pa
import pytest

from pinqpy import PrivateTable, QueryError, agg, col, lit, when
from pinqpy.storage.arrow import to_bytes

pytestmark = pytest.mark.usefixtures("seeded")

VALUES = [7, 1.5, "a", b"a", True, date(2020, 1, 1), datetime(2020, 1, 1), time(1), timedelta(1), None]
ONE = {"epsilon": 1}
QUESTIONS = {
    "keys": lambda t: t.group_by("v").noisy_count(**ONE),
    "distinct count": lambda t: t.noisy_aggregate(n=agg.count_distinct("v"), **ONE),
    "least": lambda t: t.group_by("u").aggregate(v=agg.min("v")).group_by("v").noisy_count(**ONE),
    "take": lambda t: t.take(1, order_by="v").group_by("v").noisy_count(**ONE),
    "join": lambda t: t.join(t, on="v", how="full", max_matches=1).distinct().group_by("v").noisy_count(**ONE),
    "except": lambda t: t.except_(t.where(col("u") == 0)).group_by("v").noisy_count(**ONE),
}


@pytest.mark.parametrize("name", QUESTIONS)
@pytest.mark.parametrize("column", [*(pa.array([v, None]) for v in VALUES), pa.array(["a", None]).dictionary_encode()])
def test_no_rows_nulls_and_values_give_the_same_types(column, name):
    table = PrivateTable({"u": [0, 1], "v": column}, epsilon=10, delta=1e-9)
    answers = [QUESTIONS[name](table.where(col("u").is_in(rows))) for rows in ([2], [1], [0], [0, 1])]
    assert len({answer.to_arrow().schema for answer in answers}) == 1


def test_an_interval_of_months_is_refused_before_it_can_meet_a_row():
    table, month = PrivateTable({"x": [1]}, epsilon=1), lit(pa.MonthDayNano([1, 0, 0]))
    for use in (
        lambda: table.with_columns(v=month),
        lambda: table.group_by(v=month).noisy_count(**ONE),
        lambda: table.take(1, order_by=month),
        lambda: table.group_by("x").aggregate(v=agg.max(month)),
    ):
        with pytest.raises(QueryError, match="interval of months"):
            use()
    assert not table.budget.history()
    assert table.where("DATE '2020-01-31' + '1 month'::INTERVAL > DATE '2020-02-01'").stability == 1


def test_the_type_of_a_key_does_not_tell_how_much_text_was_hidden(monkeypatch):
    monkeypatch.setattr("pinqpy.engine.operators.store.MAX_BYTES", 500)
    monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", 50)
    for rare in "", "long" * 200:
        table = PrivateTable({"k": ["common"] * 200 + [rare]}, epsilon=1, delta=1e-9)
        assert table.group_by("k").noisy_keys(**ONE)["k"] == pa.chunked_array([["common"]])


@pytest.mark.parametrize("unit", [None, "u"])
@pytest.mark.parametrize("key", [col("x").null_if(col("x")), col("x") * 2**62, when(col("x") < 0).then(col("x") > 5)])
def test_a_released_key_holds_no_byte_of_a_hidden_value(key, unit):
    def released(hidden):
        table = PrivateTable({"u": range(500), "x": [hidden] * 499 + [-1]}, epsilon=1, delta=1e-9, unit=unit)
        keys = table.group_by(k=key).noisy_keys(**ONE).to_arrow()
        assert keys["k"].to_pylist() == [None]
        return to_bytes(keys)

    assert released(3) == released(0x1234567)
