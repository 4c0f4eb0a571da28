import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from pinqpy import Database, DataError, DataWarning, PrivateTable, Via


def test_a_unit_with_a_collation_is_refused(spark):
    if spark.version < "4":
        pytest.skip("Collations came with Spark 4.")
    frame = spark.sql("SELECT who COLLATE UTF8_LCASE AS who FROM VALUES ('ann'), ('Ann'), ('ANN') AS t(who)")
    with pytest.raises(DataError, match="collation UTF8_LCASE"):
        PrivateTable(frame, epsilon=1, unit="who")


def test_one_value_in_two_texts_is_refused_across_partitions(frame_of):
    with pytest.raises(DataError, match="are one value"):
        PrivateTable(frame_of({"who": ["7", "7.0", "8"]}), epsilon=1, unit="who")
    database = Database(epsilon=1)
    database.add_private("orders", frame_of({"who": ["7.0", "8"], "id": ["a", "b"]}), unit="who")
    lines = database.add_private("lines", frame_of({"id": ["a", "a"]}), unit=Via("id", "orders", "id"))
    assert list(lines.schema.names) == ["id"]


def test_opening_looks_at_every_partition(frame_of):
    frame = frame_of({"patient_id": [7, 8, 9, 7], "town": ["Ayr", "Ayr", "Ayr", "Ely"]})
    with pytest.warns(DataWarning, match="Ely"), pytest.raises(DataError, match="'patient_id' repeat"):
        PrivateTable(frame, epsilon=1, keys={"town": ["Ayr"]})


@pytest.mark.parametrize("room", [2**29, -1], ids=["in memory", "in a file"])
def test_a_spooled_public_table_joins_a_frame(frame_of, tmp_path, monkeypatch, room):
    monkeypatch.setattr("pinqpy.engine.streamed.spool.MEMORY_BYTES", room)
    pq.write_table(pa.table({"k": [1, 2, 3]}), tmp_path / "p.parquet")
    database = Database(epsilon=1e6)
    rows = database.add_private("t", frame_of({"k": [1, 2, 2, 3, 4]}))
    listed = database.add_public("p", ds.dataset(tmp_path).filter(ds.field("k") > 1))
    assert rows.join(listed, on="k").noisy_count(epsilon=1e6) == 3
