import json
import shutil
import struct
import tomllib
import uuid
import zlib
from datetime import datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, FloatType, LongType
from pyroaring import BitMap

from pinqpy import Database, PrivateTable, Via
from pinqpy.errors import DataError
from tests.io.opened import command, rows

PEOPLE = pa.table({"id": [0, 1, 2, 3], "the city": ["New York", "a=b", None, "New York"]})


def ids(data):
    return sorted(row["id"] for row in rows(data))


def test_a_delta_table_has_the_rows_of_one_version(tmp_path, noise_off):
    write_deltalake(folder := tmp_path / "my people", PEOPLE, partition_by=["the city"])
    DeltaTable(folder).delete("id = 0")
    DeltaTable(folder).update({"id": "id + 10"}, predicate="id = 1")
    found = {row["id"]: row["the city"] for row in rows(folder)}
    assert found == {11: "a=b", 2: None, 3: "New York"}
    assert ids(DeltaTable(folder, version=0)) == [0, 1, 2, 3]
    assert list(rows(folder, columns=["the city", "id"])[0]) == ["the city", "id"]
    command("init", folder, "--epsilon", "1", "--unit", "id")
    people = Database.open(tmp_path / "my people.toml")["my_people"]
    DeltaTable(folder).delete()
    assert people.noisy_count(epsilon=1) == 3
    assert PrivateTable(folder, epsilon=1).noisy_count(epsilon=1) == 0


def test_nulls_apply_to_a_delta_tables_text(tmp_path):
    write_deltalake(tmp_path, PEOPLE, partition_by=["the city"])
    assert {row["id"] for row in rows(tmp_path, nulls=["a=b"]) if row["the city"] is None} == {1, 2}


def test_bytes_that_partition_a_delta_table_are_refused(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [b"a"], "x": [1]}), partition_by=["id"])
    with pytest.raises(DataError, match="partitioned by the bytes of 'id'"):
        PrivateTable(tmp_path, unit="id", epsilon=1)
    assert rows(tmp_path, columns=["x"]) == [{"x": 1}]


def test_deltas_deletion_vectors_are_honoured(tmp_path):
    write_deltalake(tmp_path, PEOPLE)
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    [add] = [action["add"] for action in actions if "add" in action]
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([1, 3]).serialize()
    file = tmp_path / f"deletion_vector_{uuid.UUID(int=0)}.bin"
    file.write_bytes(struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap), "cardinality": 2}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert ids(tmp_path) == [0, 2]
    file.unlink()
    with pytest.raises(DataError, match="Cannot read"):
        ids(tmp_path)


def test_a_delta_table_that_has_lost_a_file_is_an_error(tmp_path):
    write_deltalake(tmp_path, PEOPLE)
    write_deltalake(tmp_path, PEOPLE, mode="append")
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(DataError, match="Cannot read"):
        ids(tmp_path)


@pytest.fixture
def iceberg(tmp_path):
    with SqlCatalog("test", uri="sqlite:///:memory:", warehouse=str(tmp_path)) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.people", PEOPLE.schema, location=str(tmp_path / "people"))
        table.append(PEOPLE)
        yield table


def commit_deletes(table, file, deletes, content, monkeypatch, **more):
    """PyIceberg writes no delete files, so its writer of manifests is made to."""
    pq.write_table(deletes, file)
    sizes = {"record_count": len(deletes), "file_size_in_bytes": file.stat().st_size}
    entry = DataFile.from_args(
        content=content, file_path=str(file), file_format=FileFormat.PARQUET, partition=Record(), **sizes, **more
    )
    entry.spec_id = 0
    monkeypatch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(entry)


def test_an_iceberg_table_has_the_rows_of_one_version(iceberg, tmp_path):
    first = iceberg.metadata_location
    iceberg.delete("id = 0")
    iceberg.update_schema().rename_column("the city", "city").commit()
    assert ids(tmp_path / "people") == ids(iceberg) == [1, 2, 3]
    assert rows(tmp_path / "people", columns=["city"]) == [{"city": "a=b"}, {"city": None}, {"city": "New York"}]
    assert ids(first) == [0, 1, 2, 3]
    shutil.copy(first, iceberg.metadata_location.replace(".metadata.json", "-rival.metadata.json"))
    with pytest.raises(DataError, match="only its catalog knows"):
        ids(tmp_path / "people")


def test_icebergs_position_deletes_are_honoured(iceberg, tmp_path, monkeypatch):
    [task] = iceberg.scan().plan_files()
    deletes = pa.table({"file_path": [task.file.file_path] * 2, "pos": [1, 3]})
    commit_deletes(iceberg, tmp_path / "d.parquet", deletes, DataFileContent.POSITION_DELETES, monkeypatch)
    assert ids(tmp_path / "people") == [0, 2]


def test_icebergs_equality_deletes_are_refused(iceberg, tmp_path, monkeypatch):
    content = DataFileContent.EQUALITY_DELETES
    commit_deletes(iceberg, tmp_path / "d.parquet", pa.table({"id": [1]}), content, monkeypatch, equality_ids=[1])
    with pytest.raises(DataError, match=r"equality deletes.*rewrite_data_files"):
        ids(tmp_path / "people")


@pytest.mark.parametrize("kind", ["delta", "iceberg", "t.duckdb"])
def test_a_structs_fields_are_columns_and_a_draft_follows_the_changes(kind, tmp_path):
    people, place = pa.table({"home": [{"zip": 7, "at": {"town": "Ayr"}}, None], "n": [1, 2]}), tmp_path / kind
    if kind == "delta":
        write_deltalake(place, people)
    elif kind == "iceberg":
        with SqlCatalog("own", uri="sqlite:///:memory:", warehouse=str(tmp_path)) as catalog:
            catalog.create_namespace("shop")
            catalog.create_table("shop.t", people.schema, location=str(place)).append(people)
    else:
        with duckdb.connect(place) as db:
            db.from_arrow(people).create("t")
    read = {"table": "t"} if place.is_file() else {}
    assert rows(place, columns=["n", "home.at.town"], **read) == [
        {"n": 1, "home.at.town": "Ayr"},
        {"n": 2, "home.at.town": None},
    ]
    command("init", place, "--epsilon", "1", "--output", drafted := tmp_path / "drafted.toml")
    [table] = Database.open(drafted).tables.values()
    assert table.schema.names == ["home.zip", "home.at.town", "n"]
    assert "data_version" not in tomllib.loads(drafted.read_text())  # else old answers would stand for new rows


def test_a_delta_unit_with_a_collation_is_refused(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1, 2], "of": [{"email": "a@x"}, {"email": "A@x"}]}))
    (log,) = (tmp_path / "_delta_log").glob("*.json")
    actions = list(map(json.loads, log.read_text().splitlines()))
    (table,) = (action["metaData"] for action in actions if "metaData" in action)
    schema = json.loads(table["schemaString"])
    schema["fields"][1]["type"]["fields"][0]["metadata"] = {"__COLLATIONS": {"email": "spark.UTF8_LCASE"}}
    table["schemaString"] = json.dumps(schema)
    (protocol,) = (action["protocol"] for action in actions if "protocol" in action)
    protocol.update(minWriterVersion=7, writerFeatures=["collations", "domainMetadata"])
    log.write_text("\n".join(map(json.dumps, actions)))
    PrivateTable(tmp_path, unit="n", epsilon=1)
    with pytest.raises(DataError, match="has a collation"):
        PrivateTable(tmp_path, unit="of.email", epsilon=1)


ROUNDED = pa.array([123456789.0]).cast(pa.float32())


def retyped(folder, old, new):
    """A Delta table whose schema was replaced along with one partition."""
    write_deltalake(folder, pa.table({"id": old, "n": [1], "part": ["a %20é/"]}), partition_by=["part"])
    rest = {"mode": "overwrite", "schema_mode": "overwrite", "predicate": "part = 'b'", "partition_by": ["part"]}
    write_deltalake(folder, pa.table({"id": new, "n": [2], "part": ["b"]}), **rest)


@pytest.mark.parametrize(
    ("old", "new"),
    [(ROUNDED, [123456789.0]), (ROUNDED, [123456789]), ([1.1], ["1.10"]), ([datetime(2024, 1, 2)], ["2024-01-02"])],
)
def test_a_delta_file_in_another_type_than_its_table_names_nobody(old, new, tmp_path):
    retyped(tmp_path, old, new)
    with pytest.raises(DataError, match=r"unit 'id' is .* in one of its files"):
        PrivateTable(tmp_path, unit="id", epsilon=1)
    database = Database(epsilon=1)
    database.add_private("a", tmp_path, unit="n")
    with pytest.raises(DataError, match=r"target a\.id is .* in one of its files"):
        database.add_private("b", {"id": new}, unit=Via("id", "a", "id"))


@pytest.mark.parametrize(
    ("old", "new"), [(pa.array([7], pa.int8()), [7]), ([Decimal(7)], pa.array([Decimal(7)], pa.decimal128(9)))]
)
def test_a_narrower_delta_file_keeps_its_people(old, new, tmp_path, noise_off):
    retyped(tmp_path, old, new)
    assert PrivateTable(tmp_path, unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_shallow_clone_can_have_a_unit(scheme, tmp_path, noise_off):
    write_deltalake(clone := tmp_path / "clone", PEOPLE)
    [file], log = clone.glob("*.parquet"), clone / f"_delta_log/{0:020}.json"
    (origin := tmp_path / "the origin").mkdir()
    address = file.rename(origin / file.name).as_uri().replace("file://", scheme)
    log.write_text(log.read_text().replace(file.name, address))
    assert PrivateTable(clone, unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 4


def test_a_delta_files_type_is_seen_under_a_column_mapping(tmp_path):
    write_deltalake(tmp_path, pa.table({"old": pa.StructArray.from_arrays([ROUNDED], ["x"])}))
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    [table] = [action["metaData"] for action in actions if "metaData" in action]

    def struct_of(name, physical, number, kind):
        marks = {"delta.columnMapping.physicalName": physical, "delta.columnMapping.id": number}
        return {"type": "struct", "fields": [{"name": name, "type": kind, "nullable": True, "metadata": marks}]}

    table["schemaString"] = json.dumps(struct_of("who", "old", 1, struct_of("id", "x", 2, "double")))
    table["configuration"] = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"}
    commit = [{"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": table}]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    with pytest.raises(DataError, match=r"unit 'who\.id' is double in the table and float in one"):
        PrivateTable(tmp_path, unit="who.id", epsilon=1)


@pytest.mark.parametrize("is_added", [False, True])
def test_no_promotion_in_iceberg_hides_that_a_unit_was_rounded(is_added, tmp_path, noise_off):
    old = pa.table({"x": ROUNDED, "n": pa.array([7], pa.int32())})
    pq.write_table(old, file := tmp_path / "old.parquet")
    with SqlCatalog("own", uri="sqlite:///:memory:", warehouse=str(tmp_path)) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.t", old.schema)
        table.add_files([str(file)]) if is_added else table.append(old)
        table.update_schema().update_column("x", DoubleType()).update_column("n", LongType()).commit()
        table.update_schema().rename_column("x", "id").commit()
        table.append(pa.table({"id": [123456789.0], "n": [7]}))
        with pytest.raises(DataError, match="unit 'id' is double in the table and float in one"):
            PrivateTable(table, unit="id", epsilon=1)
        assert PrivateTable(table, unit="n", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1


def test_no_delta_partition_hides_that_a_unit_was_rounded(tmp_path, noise_off):
    def table(number):
        folder, keys = tmp_path / str(number), ["part", "id"]
        old = pa.table({"id": pa.array([number]).cast(pa.float32()), "n": [1], "part": ["a"]})
        write_deltalake(folder, old, partition_by=keys)
        rest = {"mode": "overwrite", "schema_mode": "overwrite", "predicate": "part = 'b'", "partition_by": keys}
        write_deltalake(folder, pa.table({"id": [number], "n": [2], "part": ["b"]}), **rest)
        return folder

    assert PrivateTable(table(16777215.0), unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1
    with pytest.raises(DataError, match="unit 'id' has floats of 16,777,216 or more in its partitions"):
        PrivateTable(table(123456789.0), unit="id", epsilon=1)


def test_no_iceberg_partition_hides_that_a_unit_was_rounded(tmp_path, noise_off):
    pq.write_table(pa.table({"n": [1]}), file := tmp_path / "old.parquet")
    with SqlCatalog("own", uri="sqlite:///:memory:", warehouse=str(tmp_path)) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.t", pa.schema({"id": pa.float32(), "n": pa.int64()}))
        table.update_spec().add_identity("id").commit()
        sizes = {"record_count": 1, "file_size_in_bytes": file.stat().st_size}
        place = {"file_path": str(file), "file_format": FileFormat.PARQUET, "partition": Record(123456789.0)}
        old = DataFile.from_args(content=DataFileContent.DATA, **place, **sizes)
        old.spec_id = table.spec().spec_id
        with table.transaction() as change:
            change.set_properties({"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()})
            with change.update_snapshot().fast_append() as snapshot:
                snapshot.append_data_file(old)
        table.update_schema().update_column("id", DoubleType()).commit()
        table.append(pa.table({"id": [123456789.0], "n": [2]}))
        with pytest.raises(DataError, match="unit 'id' has floats of 16,777,216 or more in its partitions"):
            PrivateTable(table, unit="id", epsilon=1)
        table.delete("n = 1")
        assert PrivateTable(table, unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1


def test_a_delta_table_can_have_uuids(tmp_path, noise_off):
    ids = pa.array([b"a" * 16, b"a" * 16, b"b" * 16], pa.uuid())
    columns = {"id": ids, "of": pa.StructArray.from_arrays([ids], ["id"]), "n": [1, 2, 3], "part": [*"xyy"]}
    write_deltalake(tmp_path, pa.table(columns), partition_by=["part"])
    for unit, listed, people in [("id", None, 2), ("of.id", None, 2), ("n", ["n"], 3), ("part", ["id", "part"], 2)]:
        table = PrivateTable(tmp_path, unit=unit, read=listed and {"columns": listed}, epsilon=1)
        assert table.noisy_count(epsilon=1, max_rows=1) == people
    with pytest.raises(DataError, match=r"unit 'id' is stored as extension<arrow\.uuid> and read as text"):
        PrivateTable(tmp_path, unit="id", read={"columns": {"id": {"type": "text"}}}, epsilon=1)


@pytest.mark.parametrize("unit", [7.0, 123456789.0])
def test_no_iceberg_default_hides_that_a_unit_was_rounded(tmp_path, unit, noise_off):
    with SqlCatalog("own", uri="sqlite:///:memory:", warehouse=str(tmp_path)) as catalog:
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.t", pa.schema({"n": pa.int64()}))
        table.append(pa.table({"n": [1]}))
        rounded = pa.scalar(unit, pa.float32()).as_py()  # as Iceberg's Java library keeps it
        table.update_schema().add_column("id", FloatType(), default_value=rounded).commit()
        table.update_schema().update_column("id", DoubleType()).commit()
        table.append(pa.table({"n": [2], "id": [unit]}))
        if rounded == unit:
            assert PrivateTable(table, unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1
        else:
            with pytest.raises(DataError, match="unit 'id' has floats of 16,777,216 or more"):
                PrivateTable(table, unit="id", epsilon=1)
