import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from pinqpy import PrivateTable, col
from pinqpy.errors import DataError, DataWarning
from pinqpy.io.cells import connect
from pinqpy.io.files import ReadOptions, read
from tests.engine.opened import opened

CLEAN = 'id,name,pay,born\n1,Zoë,1200.5,1990-03-14\n2,"Li, Wei",-3,1973-11-02\n3,,,\n'
ROWS = {
    "id": [1, 2, 3],
    "name": ["Zoë", "Li, Wei", None],
    "pay": [1200.5, -3.0, None],
    "born": [date(1990, 3, 14), date(1973, 11, 2), None],
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="x.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name, ReadOptions(**options)).to_pydict()

    return load


def column(*cells, delimiter=","):
    return f"n{delimiter}x\n" + "".join(f'{i}{delimiter}"{cell}"\n' for i, cell in enumerate(cells))


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n") + ",,,\n",
    "no last line end": CLEAN[:-1],
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "rule under the header": CLEAN.replace("born\n", "born\n--,--,,-\n"),
    "spaces": 'id, name, pay, born \n1, Zoë , 1200.5, 1990-03-14\n2, "Li, Wei", -3, 1973-11-02\n3, , , \n',
    "decomposed accents": CLEAN.replace("ë", "e\u0308"),
    "tabs": "id\tname\tpay\tborn\n1\tZoë\t1.2005e3\t14 Mar 1990\n2\tLi, Wei\t−3\t2 Nov 1973\n3\t\t\t\n",
    "German": "sep=;\nid;name;pay;born\n1;Zoë;1.200,5;14.03.1990\n2;Li, Wei;-3;02.11.1973\n3;;;\n",
    "French": "id;name;pay;born\n1;Zoë;1\u202f200,5;14/03/1990\n2;Li, Wei;-3;02/11/1973\n3;;;\n",
    "American": 'id,name,pay,born\n1,Zoë,"1,200.5",3/14/1990\n2,"Li, Wei",-3,11/2/1973\n"3","","",""\n',
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(load, content):
    assert load(content) == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", "+3"], [1, -2, 3]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["0", "0.5", "inf"], [0.0, 0.5, float("inf")]),
        (["9007199254740993"], [2**53 + 1]),
        (["TRUE", "false", ""], [True, False, None]),
        (["0x10", "0x1F"], ["0x10", "0x1F"]),
        (["#1", "'a", "b'"], ["#1", "'a", "b'"]),
        (["01/01/2024", "02/02/2024"], [date(2024, 1, 1), date(2024, 2, 2)]),
        (["2024-01-02", "2024-01-02T03:04:05"], [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5)]),
        (["2024-01-02 03:04:05.123456000"], [datetime(2024, 1, 2, 3, 4, 5, 123456)]),
        (["2024-01-02 03:04:05 UTC"], [datetime(2024, 1, 2, 3, 4, 5)]),
        (["1/13/2024 3:04 PM"], [datetime(2024, 1, 13, 15, 4)]),
        (["2024-01-02T03:00:00+02:00"], [datetime(2024, 1, 2, 1, tzinfo=UTC)]),
    ],
)
def test_types(load, cells, values):
    found = load(column(*cells))["x"]
    assert found == values
    assert list(map(type, found)) == list(map(type, values))


def test_the_last_row_counts_toward_the_type(load):
    assert load(column(*["1"] * 30_000, "2.5"))["x"][-1] == 2.5
    assert load(column(*["01/02/2024"] * 30_000, "01/13/2024"))["x"][0] == date(2024, 1, 2)
    with pytest.raises(DataError, match="'oops' in data row 30001"):
        load(column(*["1"] * 30_000, "oops"))


def test_another_column_settles_the_decimal_mark(load):
    assert load("a;b\n1.234;0,5\n")["a"] == [1234]
    assert load("a;b\n1.234;0.5\n")["a"] == [1.234]


def test_a_single_column(load):
    assert load('a\n1\n""\n\n2\n\n') == {"a": [1, None, 2]}


# A file, what is said of it, the setting that this names, and a column as it is then read.
REFUSED = [
    (column("01/02/2024"), "day or the month.*%d/%m/%Y", {"date_formats": ["%d/%m/%Y"]}, [date(2024, 2, 1)]),
    (column("13/2/24"), "date_formats", {"date_formats": ["%d/%m/%y"]}, [date(2024, 2, 13)]),
    (column("2024-02-01", "2024-02-30", "2024-03-01"), "'2024-02-30' in data row 2", None, None),
    (column("13/01/2024", "14/01/2024", "01/15/2024"), "'01/15/2024'", None, None),
    (column("1,234"), "decimal", {"decimal": "."}, [1234]),
    (column("1.234", delimiter=";"), "decimal", {"decimal": ","}, [1234]),
    ('n,x\n"1,2",1.234\n', "decimal mark or thousands", None, None),
    (column("1.5", "2.5", "3,5"), "'3,5'", None, None),
    (column("1", "2", "nil"), "'nil' in data row 3.*nulls", {"nulls": ["nil"]}, [1, 2, None]),
    (column("1", "2", "3+"), "'type': 'text'", {"types": {"x": "text"}}, ["1", "2", "3+"]),
    ("x,2024\na,2\n", "'header': True", {"header": True}, ["a"]),
    ("Sales,,Costs,\nx,b,c,d\n1,2,3,4\n", "skip", {"skip": 1}, [1]),
    ("n,x\na,1\nb,2\nTotal,3\n", "'footer': 1", {"footer": 1}, [1, 2]),
    ("n,x\na,1\nTotal,3\n", "'footer': 0", {"footer": 0}, [1, 3]),
    ("n,x\na,b\nn,x\nc,d\n", "repeat of the header", None, None),
    ("n,x\n1,Zoë\n".encode("cp1252"), "encoding", {"encoding": "cp1252"}, ["Zoë"]),
    ("n,x\n1,Zoë\n".encode("utf-16"), "encoding", {"encoding": "utf-16"}, ["Zoë"]),
    (column(*"a" * 9000).encode() + b"1,\xe9\n", "encoding", None, None),
    ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "line 3 has fewer cells", None, None),
    ("\na,b\n1,2,3\n4,5,6\n", "line 3 has more cells", None, None),
    ('a,b\n1,"x\n3,4\n', "quote on line 2", None, None),
    ("", "empty", None, None),
]


@pytest.mark.parametrize(("content", "message", "setting", "values"), REFUSED, ids=[case[1] for case in REFUSED])
def test_what_is_ambiguous_or_broken_is_refused(load, content, message, setting, values):
    with pytest.raises(DataError, match=message):
        load(content)
    if setting:
        assert load(content, **setting)["x"] == values


@pytest.mark.parametrize(
    ("content", "message", "values", "setting"),
    [
        (column("1", "n/a"), "'n/a' in data row 2, which is read as missing", [1, None], {"types": {"x": "integer"}}),
        (column("DE", "NA"), "keeps 'NA'", ["DE", "NA"], {"types": {"x": "text"}}),
        (column("10115", "01067"), "leading zero", ["10115", "01067"], {"types": {"x": "text"}}),
        (column("1" * 20), "too many digits", ["1" * 20], {"types": {"x": "text"}}),
        (column(*"123ab"), "'a' in data row 4", list("123ab"), {"types": {"x": "text"}}),
        (column("$5"), "symbol", ["$5"], {"types": {"x": "text"}}),
        (column("1,5"), "decimal comma", [1.5], {"decimal": ","}),
        ("Report,\n,\nn,x\n1,2\n", "title, above line 3.*'skip': 2", [2], {"skip": 2}),
    ],
)
def test_what_is_doubtful_is_said_until_it_is_confirmed(load, content, message, values, setting):
    with pytest.warns(DataWarning, match=message):
        assert load(content)["x"] == values
    assert load(content, **setting)["x"] == values


@pytest.mark.parametrize("content", ["39,Male\n50,Female\n", "Male,No\nFemale,Yes\nMale,No\n"])
def test_a_first_row_is_not_lost_to_a_header_that_is_not_there(load, content):
    with pytest.raises(DataError, match="'header': False"):
        load(content)
    assert load(content, header=False)["column2"] == [line.split(",")[1] for line in content.split()]


def test_declared_types(load):
    def typed(type, *cells, **options):
        return load(column(*cells), types={"n": "integer", "x": type}, **options)["x"]

    assert typed("integer", "007", "12.0") == [7, 12]
    assert typed("float", "$1,200.50", "-$3") == [1200.5, -3]
    assert typed("date", "20240131", date_formats=["%Y%m%d"]) == [date(2024, 1, 31)]
    for type in ("integer", "float", "boolean", "date", "timestamp"):
        assert typed(type, "") == [None]
        assert typed(type) == []
    for type, cell in [("integer", "1.5"), ("date", "2024-01-02 03:04"), ("boolean", "maybe"), ("float", "x")]:
        with pytest.raises(DataError, match="column 'x'"):
            typed(type, cell)
    with pytest.raises(DataError, match="Did you mean 'pay'"):
        load(CLEAN, types={"pays": "float"})


def test_names_of_files_and_columns_stay_text(load):
    assert load('"a\'); DROP --","""b""",\n1,2,3\n', "it's [1] *.CSV") == {
        "a'); DROP --": [1],
        '"b"': [2],
        "column3": [3],
    }


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "lz4"])
def test_compressed(tmp_path, suffix):
    with pa.output_stream(path := str(tmp_path / f"x.csv.{suffix}")) as stream:
        stream.write(CLEAN.encode())
    assert read(path).to_pydict() == ROWS


def test_json_lines(load):
    def lines(*rows):
        return "\n".join(json.dumps(row, default=str) for row in rows)

    assert load(lines(*pa.table(ROWS).to_pylist()), "x.jsonl") == ROWS
    with pytest.warns(DataWarning, match="numbers are in quotes"):
        late = load(lines(*[{"zip": "10115"}] * 30_000, {"zip": "10117", "tags": [1]}), "x.jsonl")
    assert (late["zip"][-1], late["tags"][-2:]) == ("10117", [None, [1]])
    with pytest.warns(DataWarning, match="'n/a'"):
        assert load(lines({"x": 1}, {"x": "n/a"}, {"x": None}), "x.jsonl") == {"x": [1, None, None]}
    with pytest.raises(DataError, match="day or the month"):
        load(lines({"x": "01-02-2024"}), "x.jsonl")
    for broken in ('{"x": 1}\n{"x": ', "", "1\n2\n"):
        with pytest.raises(DataError, match=r"x\.jsonl"):
            load(broken, "x.jsonl")


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow(tmp_path, writer):
    with writer(tmp_path / "x.arrow", pa.table(ROWS).schema) as stream:
        stream.write_table(pa.table(ROWS))
    assert read(tmp_path / "x.arrow").to_pydict() == ROWS


def test_hive_folders(tmp_path):
    table = pa.table({"x": [1, 2], "zip": ["01067", "10115"], "year": [2023, None]})
    pq.write_to_dataset(table, tmp_path / "[t]", ["zip", "year"])
    (tmp_path / "[t]" / "_SUCCESS").touch()
    for path in ("[t]", "[t]/**/*.parquet"):
        dataset = read(tmp_path / path)
        assert isinstance(dataset, ds.Dataset)
        assert dataset.to_table() == table


def test_parquet_files_keep_all_their_columns_and_take_declared_types(tmp_path):
    pq.write_table(pa.table({"a": pa.array([1], pa.int32())}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"a": [2**40], "b": ["x"]}), tmp_path / "2.parquet")
    assert read(tmp_path).to_table().to_pydict() == {"a": [1, 2**40], "b": [None, "x"]}
    assert read(tmp_path, ReadOptions({"a": "float"})).to_table()["a"].type == pa.float64()
    with pytest.raises(DataError, match="'b' cannot have the type int"):
        opened(read(tmp_path, ReadOptions({"b": "integer"})))


def test_sparks_timestamps_do_not_wrap_around(tmp_path, noise_off):
    never = datetime(9999, 12, 31)
    pq.write_table(pa.table({"end": [never]}), path := tmp_path / "x.parquet", use_deprecated_int96_timestamps=True)
    assert PrivateTable(path, epsilon=1).where(col("end") == never).noisy_count(epsilon=1) == 1


def test_several_text_files_are_judged_together(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,01/02/2024\n")
    (tmp_path / "2.csv").write_text("b;a\n13/02/2024;2.5\n")
    assert read(tmp_path).to_pydict() == {"a": [1.0, 2.5], "b": [date(2024, 2, 1), date(2024, 2, 13)]}
    (tmp_path / "3.csv").write_text("a,c\n1,2\n")
    with pytest.raises(DataError, match=r"in 3\.csv, the columns differ"):
        read(tmp_path / "*.csv")


@pytest.mark.parametrize(
    ("name", "message"), [("no.csv", "no such file"), ("x.docx", "format is unknown"), ("x.parquet", "Parquet")]
)
def test_what_is_no_data_file(tmp_path, name, message):
    for junk in ("x.docx", "x.parquet"):
        (tmp_path / junk).write_text("junk, and no more")
    with pytest.raises(DataError, match=message):
        read(tmp_path / name)


def test_adult_survives_csv(tmp_path, adult):
    pyarrow.csv.write_csv(adult, tmp_path / "adult.csv")
    assert read(tmp_path / "adult.csv") == adult


def test_parquet_needs_no_duckdb(tmp_path):
    pq.write_table(pa.table(ROWS), path := tmp_path / "x.parquet")
    code = "import sys; sys.modules.update(duckdb=None); from pinqpy.io.files import read; "
    code += "print(read(sys.argv[1]).count_rows())"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "3"


def test_long_ids_keep_every_digit(load):
    ids = [89014103211118510720, 89014103211118510721]  # above 2**64, where DuckDB reads JSON's numbers as floats
    assert load("".join(f'{{"x": {n}}}\n' for n in ids), "x.jsonl", types={"x": "text"})["x"] == list(map(str, ids))
    with pytest.warns(DataWarning, match="too many digits"):
        assert load(f'{{"x": {2**63}}}', "x.jsonl")["x"] == [str(2**63)]
    assert load(column(2**53 - 1, "1e+05"), types={"x": "integer"})["x"] == [2**53 - 1, 100_000]
    with pytest.raises(DataError, match="data row 1 may be rounded"):
        load(column(2**53 + 1, "3.0"), types={"x": "integer"})


@pytest.mark.parametrize("text", ["550E8400-E29B-41D4-A716-446655440000", "epoch"])
def test_duckdb_does_not_rewrite_text_in_json(load, text):
    assert load(json.dumps({"x": text, "a'\" b": [1]}), "x.jsonl") == {"x": [text], "a'\" b": [[1]]}


def test_an_offset_leads_to_utc_whatever_the_machines_zone(tmp_path):
    (path := tmp_path / "x.csv").write_text(column("13/02/2024 10:00+02"))
    code = "import sys; from pinqpy.io.files import *; "
    code += "print(read(sys.argv[1], ReadOptions(date_formats=['%d/%m/%Y %H:%M%z']))['x'][0].as_py())"
    shown = subprocess.check_output(
        [sys.executable, "-c", code, path], text=True, env=os.environ | {"TZ": "Asia/Tokyo"}
    )
    assert shown.strip() == "2024-02-13 08:00:00+00:00"


def test_an_address_is_no_path_and_duckdb_loads_no_extension(tmp_path):
    pq.write_table(pa.table(ROWS), path := tmp_path / "x.parquet")
    with pytest.raises(DataError, match="no such file"):
        read(path.as_uri())
    with connect() as db:
        settings = dict(db.sql("SELECT name, value FROM duckdb_settings()").fetchall())
    assert settings["autoload_known_extensions"] == settings["autoinstall_known_extensions"] == "false"
    assert not settings["temp_directory"]
