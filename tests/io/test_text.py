"""Headers, stray text, archives and JSON; and that each message's remedy works where it is given."""

import ast
import json
import re
import shlex
import warnings
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pinqpy import Database, DataError, DataWarning, PrivateTable, public
from pinqpy.cli.main import run
from pinqpy.io.files import ReadOptions, read

pytestmark = pytest.mark.usefixtures("here")


def load(text, name="t.csv", **options):
    Path(name).write_text(text)
    return read(name, ReadOptions(**options)).to_pydict()


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("id,2022\n1,5\n", ["id", "2022"]),
        ("country,2021,2022\nPeru,1.5,2.5\n", ["country", "2021", "2022"]),
        ("country,2022\n" + "Peru,1.5\n" * 20, ["country", "2022"]),
        ("a,b,a,a_1,a\n1,2,3,4,5\n", ["a", "b", "a_2", "a_1", "a_3"]),
        ("id,age,1\n1,39,5\n", ["id", "age", "1"]),
    ],
)
def test_a_header_with_years_or_repeated_names_opens(text, names):
    Path("t.csv").write_text(text)
    assert PrivateTable("t.csv", epsilon=1).schema.names == names


@pytest.mark.parametrize(
    "text",
    [
        "Ann,2021,2022\nBo,1990,2020\n",
        "Ann,2000\nBo,3500\n",
        "Ann,2000\n" + "Bo,35\n" * 30 + "Cy,410\n",
        "39,refusal\n50,12\n",
        "0.25,0.5,0.75\n1,2,3\n",
        "7,,\n3,1,2\n4,5,6\n",
    ],
)
def test_a_first_line_that_could_be_either_is_asked_about(text):
    with pytest.raises(DataError, match="is it the header"):
        load(text)


def test_a_first_line_of_measurements_is_a_row():
    with pytest.warns(DataWarning, match="line 1 for a row"):
        assert load("3,1,2\n4,5,6\n") == {"column1": [3, 4], "column2": [1, 5], "column3": [2, 6]}


@pytest.mark.parametrize("stray", ["--", "..", "*", "#DIV/0!", "n.a.", "Unknown"])
def test_a_mark_for_no_value_is_null_and_changes_no_other_row(stray):
    with pytest.warns(DataWarning, match="read as missing"):
        assert load(f"a;b\n1;x\n2;x\n{stray};x\n")["a"] == [1, 2, None]
    assert load(f"a;b\n{stray};x\n", types={"a": "date"})["a"] == [None]


def test_serial_numbers_and_a_lone_header_are_named_as_the_cause():
    with pytest.raises(DataError, match=r"'45123'.*serial number"):
        load("n,day\n1,45123\n", types={"day": "date"})
    Path("t.csv").write_text("age,pay\n")
    with pytest.raises(DataError, match="a header and no rows"):
        PrivateTable("t.csv", epsilon=1, bounds={"age": (0, 99)})


def test_json_text_is_the_same_key_as_in_csv():
    towns = [" Leeds ", "", "Zoe\u0308"]
    in_csv = load("n,town\n" + "".join(f"1,{town}\n" for town in towns))
    assert load(lines(*({"n": 1, "town": town} for town in towns)), "t.jsonl") == in_csv
    assert in_csv["town"] == ["Leeds", None, "Zoë"]


@pytest.mark.parametrize("bad", ['{"a": 3,, }', '{"a": 3', "oops"])
def test_a_bad_json_line_is_named(bad):
    with pytest.raises(DataError, match="line 4 is not JSON"):
        load(f'{{"a": 1}}\n\n{{"a": 2}}\n{bad}\n{{"a": 5}}\n', "t.jsonl")


def test_an_objects_fields_are_columns_unless_they_could_be_somebodys_data():
    rows = [{"home": {"town": "Ayr", "at": {"x": 1.5}}, "friends": {name: 1}} for name in ("Ann", "Bo", "Cy")]
    with pytest.warns(DataWarning, match="most rows lack"):
        assert load(lines(*rows), "t.jsonl") == {"home.town": ["Ayr"] * 3, "home.at.x": [1.5] * 3}
    with pytest.warns(DataWarning, match="most rows lack"):
        found = load(lines(*rows), "t.jsonl", columns={"friends.Bo": {}})
    assert found["friends.Bo"] == [None, 1, None]


@pytest.mark.parametrize(("row", "error"), [({"a": 5}, "not objects"), ({"a": {"b": 1.5}}, "not 'integer'")])
def test_one_row_cannot_change_the_fields_of_the_others(row, error):
    Path("t.jsonl").write_text(lines({"a": {"b": 1}}))
    assert run(["init", "t.jsonl", "-e", "1"]) == 0
    Path("t.jsonl").write_text(lines({"a": {"b": 1}}, row))
    with pytest.raises(DataError, match=error):
        Database.open("t.toml")


def test_a_zip_archive_opens_as_the_csv_file_in_it():
    with zipfile.ZipFile("t.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in {"d/a.csv": "n\n1\n", "README.txt": "Hello", "__MACOSX/d/._a.csv": "\0"}.items():
            archive.writestr(name, text)
    assert read("t.csv.zip").to_pydict() == {"n": [1]}
    assert run(["init", "t.csv.zip", "-e", "1"]) == 0
    with zipfile.ZipFile("t.csv.zip", "a") as archive:
        archive.writestr("b.csv", "m\n2\n")
    assert Database.open("t.toml")["t"].schema.names == ["n"]
    with pytest.raises(DataError, match=r"pass table='d/a.csv'"):
        read("t.csv.zip")
    assert PrivateTable("t.csv.zip", table="b.csv", epsilon=1).schema.names == ["m"]
    with pytest.raises(DataError, match="just one table"):
        load("n\n1\n", table="b.csv")
    Path("t.csv.zip").write_bytes(Path("t.csv.zip").read_bytes()[:-30])
    with pytest.raises(DataError, match="damaged"):
        read("t.csv.zip")


def test_a_public_file_takes_settings_too(noise_off):
    Path("t.csv").write_bytes("n,town\n1,Zoë\n".encode("cp1252"))
    joined = PrivateTable({"n": [1, 2]}, epsilon=1).join(public("t.csv", read={"encoding": "cp1252"}), on="n")
    assert joined.where("town = 'Zoë'").noisy_count(epsilon=1) == 1


DOUBTFUL = {
    "encoding": "n,x\n1,Zoë\n".encode("cp1252"),
    "header": b"name,town\nAnn,Ayr\n",
    "nulls": b"n,x\n1,1\n2,2\n3,it's\n",
    "decimal": b'n,x\n1,"1,234"\n',
    "dates": b"n,x\n1,01/02/2024 10:00\n",
    "footer": b"n,x\na,1\nTotal,1\n",
    "symbol": b"n,pay a.m\n1,$5\n",
    "no rows": b"n,x\n",
}


@pytest.mark.parametrize("content", DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_remedy_works_as_it_is_written_in_python_and_for_init(content, capsys):
    Path("t.csv").write_bytes(content)
    with warnings.catch_warnings(action="error"), pytest.raises((DataError, DataWarning)) as raised:
        PrivateTable("t.csv", epsilon=1)
    PrivateTable("t.csv", epsilon=1, read=ast.literal_eval(re.search(r"read=(\{.*?\})[. ]", str(raised.value))[1]))
    run(["init", "t.csv", "-e", "1", "--output", "first.toml"])
    options = re.search(r"add (--set .*?)(\. |\.\n| \(| or the like)", capsys.readouterr().err)[1]
    assert run(["init", "t.csv", "-e", "1", *shlex.split(options)]) == 0
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ["encoding", "header", "nulls", "decimal", "dates", "footer"])
def test_a_remedy_works_as_it_is_written_in_a_dataset_file(name):
    Path("t.csv").write_bytes(DOUBTFUL[name])
    Path("t.toml").write_text(bare := 'version = 2\nledger = "l"\nbudget.epsilon = 1\n[tables.t]\nfile = "t.csv"\n')
    assert run(["init", "t.toml"]) == 0
    with pytest.raises(DataError) as raised:
        Database.open("t.toml")
    Path("t.toml").write_text(bare + re.search("set (.*?) in the dataset file", str(raised.value))[1])
    assert len(Database.open("t.toml")["t"].schema) == 2


def test_nulls_apply_in_every_format_or_are_refused():
    table = pa.table({"n": [-99, 1], "s": pa.array(["NA", "x"]).dictionary_encode()})
    Path("t.jsonl").write_text(lines(*table.to_pylist()))
    with pa.ipc.new_file("t.arrow", table.schema) as writer:
        writer.write(table)
    pq.write_table(table, "t.parquet")
    options = ReadOptions(nulls=["-99", "NA"])
    for name in ("t.jsonl", "t.arrow"):
        assert read(name, options).to_pydict() == {"n": [None, 1], "s": [None, "x"]}
    with pytest.raises(DataError, match="Leave out `nulls`"):
        read("t.parquet", options)


def test_an_arrow_stream_that_is_cut_between_batches_is_no_shorter_table():
    batch = pa.record_batch({"x": [0]})
    with pa.OSFile("t.arrows", "wb") as file:
        pa.ipc.new_stream(file, batch.schema).write_batch(batch)
    with pytest.raises(DataError, match="cut short"):
        read("t.arrows")


def test_no_break_spaces_are_spaces_except_under_version_1():
    text = "home\u00a0town,n\nNew\u00a0York,1\u00a0000\nNew York,2\n"
    assert load(text) == {"home town": ["New York"] * 2, "n": [1000, 2]}
    assert load(text, is_version_1=True)["home\u00a0town"] == ["New\u00a0York", "New York"]


def test_a_greek_question_mark_is_no_delimiter(tmp_path):
    (file := tmp_path / "t.csv").write_text("asked;n\nti\u037e;1\nzoe\u0308;2\n", encoding="utf-8")
    assert read(file).to_pydict() == {"asked": ["ti;", "zo\u00eb"], "n": [1, 2]}


@pytest.mark.parametrize("footer", ["(2 rows)\n", "\n(2 rows affected)\n\n", '"Source: a, b"', "Total,3\nby Ann\n"])
def test_a_footer_may_have_fewer_cells_than_a_row(footer):
    count = len([*filter(None, footer.splitlines())])
    assert load(f"n,x,y\na,1,5\nb,2,6\n{footer}", footer=count) == {"n": ["a", "b"], "x": [1, 2], "y": [5, 6]}
    with pytest.raises(DataError, match="line 3 has fewer cells"):
        load(f"n,x,y\na,1,5\nb,2\n{footer}", footer=count)
