"""Under a dataset file, no row changes the schema or how another row is read."""

import json
import sqlite3
import sys
import tomllib
import warnings
import zipfile
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from pyarrow import feather

from pinqpy import Database, DataError, DataWarning, PrivateTable
from pinqpy.cli.main import run
from pinqpy.engine.slices import collect
from pinqpy.io.inputs import to_table
from tests.io.opened import rows as rows_of

BARE = 'version = 1\nledger = "t.ledger"\nbudget.epsilon = 9\n[tables.t]\nfile = "{}"\n'


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows():
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        database = Database.open("t.toml")
    source = database._curator.catalog.engine.sources["t"]
    table = collect(source.stream(set(source.schema.names), set()))
    return repr(database["t"].schema), sorted(map(repr, table.select(source.schema.names).to_pylist()))


def start(how, file):
    """A dataset file from init, which has not been used, or one that says nothing and has been."""
    if how == "init":
        assert run(["init", file, "--epsilon", "9", "--output", "t.toml"]) == 0
    else:
        Path("t.toml").write_text(BARE.format(file))
        assert run(["init", "t.toml"]) == 0
        rows()


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


# A file, its neighbour's extra row, and the error; or None if the row is read and the others are as before.
NEIGHBOURS = {
    "decimal comma": ("t.tsv", "a\tb\n3.125\t0.5\n4.250\t1.5\n", "3,5\t2.5\n", "'3,5'"),
    "thousands": ("t.csv", "a;b\n1;2\n", "1,234;2\n", "'1,234'.*thousands"),
    "fraction": ("t.csv", "a,b\n1,2\n", "1.5,2\n", "not all integers"),
    "leading zero": ("t.csv", "a,b\n1,2\n", "007,2\n", None),
    "month first": ("t.csv", "a,b\n13/01/2024,2\n01/02/2024,2\n", "01/13/2024,2\n", "'01/13/2024'"),
    "time of day": ("t.csv", "a,b\n2024-01-02,2\n", "2024-01-02 03:04,2\n", "no date"),
    "delimiter": ("t.csv", "a;x,b\nq,2\n", "q;r,2\n", None),
    "unnamed column": ("t.csv", "a,b,\n1,2,\n", "3,4,note\n", "new column"),
    "stray quote": ("t.csv", "a,b\n1,x\n", '2,"y\n3,z\n4,5"\n', "spans lines"),
    "totals": ("t.csv", "a,b\nx,1\n", "Total,1\n", "footer"),
    "new field": ("t.jsonl", lines({"a": 1}), lines({"hiv": True, "a": 2}), "new column"),
    "order of fields": ("t.jsonl", lines({"a": 1, "b": 2}), lines({"b": 2}), None),
    "float in a list": ("t.jsonl", lines({"a": [1]}), lines({"a": [1.5]}), "not 'list of integer'"),
    "number among text": ("t.jsonl", lines({"a": " Ayr "}, {"a": ""}), lines({"a": 5}), None),
    "text among numbers": ("t.jsonl", lines({"a": 3.125}), lines({"a": "3,5"}), "not 'float'"),
    "text among times": ("t.jsonl", lines({"a": "10:00:00"}), lines({"a": "noon"}), "not 'time'"),
    "text among UUIDs": ("t.jsonl", lines({"a": ["550E8400-E29B-41D4-A716-446655440000"]}), lines({"a": ["x"]}), None),
    "only empty lists": ("t.jsonl", lines({"a": []}), lines({"a": [1]}), None),
    "only nulls": ("t.jsonl", lines({"a": 1, "b": None}), lines({"a": 1, "b": 2}), "not 'null'"),
}


@pytest.mark.parametrize("how", ["init", "kept"])
@pytest.mark.parametrize(("file", "text", "row", "error"), NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_one_more_row_is_an_error_or_changes_nothing_else(how, file, text, row, error):
    Path(file).write_text(text)
    start(how, file)
    fresh = Path("t.ledger").read_bytes()
    schema, before = rows()
    Path("t.ledger").write_bytes(fresh)  # so that the draft alone must settle it
    Path(file).write_text(row + text if file == "t.jsonl" else text + row)
    if error and (how, error) != ("init", "new column"):
        with pytest.raises(DataError, match=error):
            rows()
    else:
        now, after = rows()
        assert now == schema and len(after) == len(before) + 1 and set(before) <= set(after)


@pytest.mark.parametrize("how", ["init", "kept"])
@pytest.mark.parametrize(
    ("file", "text", "without"),
    [
        ("t.tsv", "a\tb\n3.125\t1\n3,500\t1\n3,5\t1\n3,25\t1\n", "a\tb\n3.125\t1\n"),
        ("t.csv", "a,b,\n1,2,\n3,4,note\n", "a,b,\n1,2,\n"),
        ("t.csv", "a,b\n1,2\n-,-\n", "a,b\n-,-\n"),
        ("t.csv", "a,b\n01/02/2024,1\n01/13/2024,1\n", "a,b\n01/02/2024,1\n"),
        ("t.jsonl", lines({"a": 1}, {"a": 1.5, "b": [1], "c": "x"}), lines({"a": 1})),
        ("t.jsonl", lines({"a": [1]}, {"a": []}), lines({"a": []})),
    ],
)
def test_the_rows_that_remain_are_read_as_before(how, file, text, without):
    Path(file).write_text(text)
    start(how, file)
    fresh = Path("t.ledger").read_bytes()
    schema, before = rows()
    Path("t.ledger").write_bytes(fresh)
    Path(file).write_text(without)
    now, after = rows()
    assert now == schema and len(after) == 1 and after[0] in before


@pytest.mark.parametrize("how", ["init", "kept"])
@pytest.mark.parametrize(
    ("first", "second", "error"),
    [
        ([1], [1.5], "cannot have the type"),
        ([[1]], [[1.5]], "was list<item: int64>"),
        (pa.array([0.1], pa.float32()), [0.1], "was float32"),
    ],
)
def test_another_parquet_file_cannot_change_a_type(how, first, second, error):
    Path("t").mkdir()
    pq.write_table(pa.table({"a": first}), "t/1.parquet")
    start(how, "t")
    rows()
    pq.write_table(pa.table({"a": second}), "t/2.parquet")
    with pytest.raises(DataError, match=error):
        rows()


def test_a_new_revision_is_judged_afresh():
    Path("t.csv").write_text("a\n1\n")
    start("kept", "t.csv")
    Path("t.csv").write_text("a,b\n1.5,2\n")
    with pytest.raises(DataError, match="revision = 2"):
        rows()
    Path("t.toml").write_text(BARE.format("t.csv") + "revision = 2")
    assert rows()[1] == ["{'a': 1.5, 'b': 2}"]


def test_stating_nulls_makes_numbers_of_a_column_that_was_taken_for_text():
    Path("t.csv").write_text("a,b\n1,x\n2,x\n3,x\n--,x\n--,x\n")
    Path("t.toml").write_text(BARE.format("t.csv") + "header = true\n")
    assert run(["init", "t.toml"]) == 0 and "'a': string" in rows()[0]
    Path("t.toml").write_text(Path("t.toml").read_text() + 'nulls = ["--"]')
    assert rows()[0] == rows()[0] == "'a': int64\n'b': string"
    Path("t.csv").write_text("a,b\n1,2\n")
    assert rows()[1] == ["{'a': 1, 'b': '2'}"]


def test_the_dataset_file_overrules_what_was_kept():
    Path("t.csv").write_text("a,b\n1.234,2\n")
    start("kept", "t.csv")
    Path("t.toml").write_text(BARE.format("t.csv") + 'decimal = ","\nthousands = true\ncolumns.b.type = "text"')
    assert rows()[1] == ["{'a': 1234.0, 'b': '2'}"]


@pytest.mark.parametrize("how", ["init", "kept"])
def test_files_with_different_layouts_keep_their_own(how):
    Path("t").mkdir()
    Path("t/1.csv").write_text("a,b\n1,2\n")
    Path("t/2.csv").write_text("Title\nb;a\n4;3\n")
    start(how, "t")
    assert rows()[1] == rows()[1] == ["{'a': 1, 'b': 2}", "{'a': 3, 'b': 4}"]


def test_init_writes_every_setting_that_it_judged():
    Path("t.csv").write_text("Report\npay;day\n1.200,5;14.03.1990\n")
    start("init", "t.csv")
    table = tomllib.loads(Path("t.toml").read_text())["tables"]["t"]
    assert "%d.%m.%Y" in table.pop("date_formats")
    assert table == {
        **{"file": "t.csv", "delimiter": ";", "skip": 1, "header": True, "rule": False, "multiline": False},
        **{"decimal": ",", "thousands": True, "encoding": "utf-8", "nulls": []},
        "columns": {"pay": {"type": "float"}, "day": {"type": "date"}},
    }


@pytest.mark.parametrize("text", ["Ann Lee,HIV\nBo Chen,flu\n", "Ann Lee,n/a\nBo Chen,1\n", "Ann Lee,\nBo Chen,1\n"])
def test_a_person_does_not_become_the_header_without_the_curators_word(text, noise_off, capsys):
    Path("t.csv").write_text(text)
    with pytest.raises(DataError, match="'header': False"):
        PrivateTable("t.csv", epsilon=1)
    assert run(["init", "t.csv", "-e", "1"]) == 1 and "--set" in capsys.readouterr().err
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        table = PrivateTable("t.csv", epsilon=1, read={"header": False})
    assert table.schema.names == ["column1", "column2"] and table.noisy_count(epsilon=1) == 2


@pytest.mark.parametrize("word", [{"read": {"header": True}}, {"unit": "name"}, {"keys": {"town": ["Ayr"]}}])
def test_a_setting_or_a_named_column_confirms_a_header(word):
    Path("t.csv").write_text("name,town\nAnn,Ayr\n")
    assert PrivateTable("t.csv", epsilon=1, **word).schema.names == ["name", "town"]


def test_a_used_dataset_file_of_version_1_opens_without_the_questions():
    Path("t.csv").write_text("patient,town\nAnn,Ayr\nAnn,Ely\n")
    Path("t.toml").write_text(BARE.format("t.csv"))
    assert run(["init", "t.toml"]) == 0
    Database(epsilon=9, ledger="t.ledger").add_private("t", {"x": [1]})  # which is all that its first use recorded
    with pytest.warns(DataWarning, match="'patient' repeat.*new ledger"):
        assert Database.open("t.toml")["t"].schema.names == ["patient", "town"]


@pytest.mark.parametrize("step", ["os.fsync", "os.link", "pinqpy.cli.init._create_ledger"])
def test_ctrl_c_in_init_leaves_no_file(step, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    Path("t.csv").write_text("a\n1\n")
    monkeypatch.setattr(step, interrupt)
    assert run(["init", "t.csv", "-e", "1"]) == 130
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("stored", "added"),
    [(Decimal("0.35"), pa.array([0.5])), ([Decimal("0.35")], pa.array([[0.5]], pa.list_(pa.float32())))],
)
@pytest.mark.parametrize(("suffix", "write"), [("parquet", pq.write_table), ("arrow", feather.write_feather)])
def test_a_file_of_floats_does_not_change_the_decimals_beside_it(stored, added, suffix, write):
    Path("t").mkdir()
    write(pa.table({"x": [stored]}), f"t/a.{suffix}")
    start("bare", "t")
    schema, before = rows()
    write(pa.table({"x": added}), f"t/b.{suffix}")
    assert rows() == (schema, [*before, repr({"x": added[0].as_py()})])


@pytest.mark.parametrize(("suffix", "write"), [("parquet", pq.write_table), ("arrow", feather.write_feather)])
@pytest.mark.parametrize(
    ("folder", "usual", "added"),
    [
        ("01234", None, pa.array([7])),
        ("01234", None, pa.nulls(1)),
        ("0.1", pa.array([0.25]), pa.array([0.5], pa.float32())),
    ],
)
def test_a_file_that_holds_a_column_does_not_change_what_folders_say_of_it(folder, usual, added, suffix, write):
    Path(f"t/x={folder}").mkdir(parents=True)
    write(pa.table({"n": [1]}), f"t/x={folder}/a.{suffix}")
    if usual:
        write(pa.table({"n": [2], "x": usual}), f"t/b.{suffix}")
    start("bare", "t")
    schema, before = rows()
    write(pa.table({"n": [3], "x": added}), f"t/a.{suffix}")
    after = rows()
    assert (after[0], after[1][:-1]) == (schema, before)


@pytest.mark.parametrize(("suffix", "write"), [("parquet", pq.write_table), ("arrow", feather.write_feather)])
def test_a_file_of_half_floats_does_not_round_what_folders_say(suffix, write):
    Path("t/x=0.1").mkdir(parents=True)
    write(pa.table({"n": [1]}), f"t/x=0.1/a.{suffix}")
    start("init", "t")
    write(pa.table({"n": [2], "x": pa.array([0.5]).cast(pa.float16())}), f"t/b.{suffix}")
    with pytest.raises(DataError, match="would round"):
        rows()


@pytest.mark.parametrize("cell", [Decimal, lambda text: [Decimal(text)]])
def test_a_file_of_narrower_decimals_does_not_round_the_others(cell):
    Path("t").mkdir()
    feather.write_feather(pa.table({"x": [cell("0.350")]}), "t/a.arrow")
    start("bare", "t")
    schema, before = rows()
    feather.write_feather(pa.table({"x": [cell("0.35")]}), "t/b.arrow")
    assert rows() == (schema, before * 2)


@pytest.mark.parametrize(("file", "write"), [("t.parquet", pq.write_table), ("t.arrow", feather.write_feather)])
def test_decimals_that_are_declared_floats_are_the_nearest_floats(file, write):
    write(pa.table({"x": [Decimal("0.35")]}), file)
    table = PrivateTable(file, epsilon=1e6, read={"columns": {"x": {"type": "float"}}})
    assert table.where("x = 0.35").noisy_count(epsilon=1e6) == 1


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (pa.array([1], pa.int8()), pa.array([300])),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
        (pa.DictionaryArray.from_arrays([0], ["low"], ordered=True), pa.array(["high"])),
    ],
)
def test_no_file_changes_a_width_a_unit_of_time_or_an_order(usual, odd):
    Path("t").mkdir()
    pq.write_table(pa.table({"x": usual}), "t/a.parquet")
    start("init", "t")
    rows()
    pq.write_table(pa.table({"x": odd}), "t/b.parquet")
    with pytest.raises(DataError, match="is now"):
        rows()


def test_no_row_gives_a_column_a_zone():
    Path("t.csv").write_text("n,at\n1,2024-01-02T03:04:05+02:00\n2,\n")
    start("init", "t.csv")
    rows()
    Path("t.csv").write_text("n,at\n2,\n")
    with pytest.raises(DataError, match="is now"):
        rows()


def test_no_file_changes_how_another_files_values_are_spelt():
    Path("t").mkdir()
    feather.write_feather(pa.table({"x": pa.array([0], pa.timestamp("ms"))}), "t/a.arrow")
    assert run(["init", "t", "-e", "9", "--set", "columns.x.type=text"]) == 0
    _, before = rows()
    feather.write_feather(pa.table({"x": pa.array([1], pa.timestamp("us"))}), "t/b.arrow")
    assert {*before} < {*rows()[1]}


def test_a_day_and_its_midnight_are_one_text_in_a_workbook(noise_off):
    with xlsxwriter.Workbook("numbers.xlsx") as book:
        book.add_worksheet().write_column(0, 0, [1, 2])
    with zipfile.ZipFile("numbers.xlsx") as book, zipfile.ZipFile("t.xlsx", "w") as dated:
        for name in book.namelist():
            part = book.read(name).replace(b"><v>1<", b' t="d"><v>2024-01-01<')
            dated.writestr(name, part.replace(b"><v>2<", b' t="d"><v>2024-01-01T00:00:00<'))
    as_text = PrivateTable("t.xlsx", read={"header": False, "columns": {"column1": {"type": "text"}}}, epsilon=1)
    assert as_text.where("column1 = '2024-01-01'").noisy_count(epsilon=1) == 2


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("table", [None, "a.csv"])
def test_no_member_of_an_archive_hides_another_of_its_name(table):
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("a.csv", "x\n1\n2\n")
        archive.writestr("a.csv", "x\n3\n")
    with pytest.raises(DataError, match=r"several files named 'a\.csv'"):
        PrivateTable("t.zip", table=table, epsilon=1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"age": 1}\n{"Age": 2}', "'[Aa]ge' is also there in another case.*Spell it in one way"),
        ('{"o": {"a": 1, "A": 2}}', "'[Aa]' is also there in another case.*Spell it in one way"),
        ('{"o": {"a": 1}, "o.a": 2}', "two columns are named 'o.a', since.*Rename"),
    ],
)
def test_json_keys_that_collide_are_refused_with_a_remedy(tmp_path, text, cause):
    (file := tmp_path / "t.jsonl").write_text(text)
    with pytest.raises(DataError, match=cause):
        rows_of(file)


@pytest.mark.parametrize(("first", "others", "count"), [("5\n", '""\n""\n7\n', 3), ("5,1\n", " , \n,\t\n7,1\n", 1)])
def test_without_a_header_the_first_row_does_not_decide_which_others_are_blank(first, others, count):
    for hint in ("", "sep=,\n"):
        Path("with.csv").write_text(hint + first + others)
        Path("without.csv").write_text(hint + others)
        more, fewer = (rows_of(name, header=False) for name in ("with.csv", "without.csv"))
        assert (more[1:], len(fewer)) == (fewer, count)


def test_a_json_row_with_a_folders_key_does_not_take_the_value_from_the_others():
    Path("t/year=2024").mkdir(parents=True)
    Path("t/year=2024/a.jsonl").write_text(lines({"x": 1}))
    Path("t.toml").write_text(BARE.format("t").replace("version = 1", "version = 2"))
    assert run(["init", "t.toml"]) == 0
    before = rows()
    Path("t/year=2024/a.jsonl").write_text(lines({"x": 1}, {"x": 2, "year": 2024}))
    with pytest.raises(DataError, match="only some rows have 'year'"):
        rows()
    Path("t/year=2024/a.jsonl").write_text(lines({"x": 1}))
    Path("t/year=2024/b.jsonl").write_text(lines({"x": 2, "year": 2024}))
    for _ in range(2):  # the ledger has now kept what the key holds
        assert rows() == (before[0], [*before[1], repr({"x": 2, "year": 2024})])


def test_a_json_row_with_a_dotted_key_does_not_hide_the_others_fields():
    read = {"columns": {"a.b": {"json": "text"}}}
    Path("t.jsonl").write_text(lines({"a": 5, "a.b": "x"}, {"a": "five", "a.b": "y"}))
    assert [row["a.b"] for row in rows_of("t.jsonl", **read)] == ["x", "y"]
    Path("t.jsonl").write_text(lines({"a": 5, "a.b": "x"}, {"a": {"b": "y"}}))
    with pytest.raises(DataError, match="'a' has values that are not objects"):
        rows_of("t.jsonl", **read)


def test_the_first_row_does_not_decide_whether_the_next_is_a_rule():
    Path("t.csv").write_text("a,b\n--,--\nx,y\n-,-\n")
    assert len(rows_of("t.csv", rule=True)) == 2
    Path("t.csv").write_text("a,b\nx,y\n-,-\n")
    with pytest.raises(DataError, match="data row 2 is all dashes"):
        rows_of("t.csv", rule=True)


@pytest.mark.parametrize("second", ["\ufeffx,y\n", '\ufeff\ufeff"x",y\n', "\ufeff \n"])
def test_without_a_header_a_row_is_read_alike_as_the_first_line_and_below_it(second):
    Path("with.csv").write_text(f"a,b\n{second}z,w\n", "utf-8")
    Path("without.csv").write_text(f"{second}z,w\n", "utf-8")
    assert rows_of("with.csv", header=False)[1:] == rows_of("without.csv", header=False)


def test_version_1_counts_a_row_of_spaces():
    Path("t.csv").write_text("a,b\n1,2\n , \n,\n")
    start("kept", "t.csv")
    assert rows()[1] == [repr({"a": 1, "b": 2}), repr({"a": None, "b": None})]


def test_version_1_takes_nothing_from_the_folders_of_json_files():
    Path("t/year=2024").mkdir(parents=True)
    Path("t/year=2024/a.jsonl").write_text(lines({"x": 1}, {"x": 2, "year": 2023}))
    start("kept", "t")
    assert rows()[1] == [repr({"x": 1, "year": None}), repr({"x": 2, "year": 2023})]


def test_no_cell_of_an_xls_file_costs_another_a_character():
    """Both were written by xlwt. The second has one more row, so long that a record ends inside the emoji."""
    folder = Path(__file__).with_name("data")
    assert rows_of(folder / "whole.xls", header=True) == [{"note": "a😀b"}]
    with pytest.raises(DataError, match="emoji"):
        rows_of(folder / "cut.xls", header=True)


def test_no_folder_respells_a_persons_bytes():
    table = pa.table({"id": [b"a\xff"], "x": [1]})
    pq.write_to_dataset(table, "t", partition_cols=["id"])
    pq.write_table(table, "t/other.parquet")
    assert rows_of("t", columns=["x"]) == [{"x": 1}] * 2
    with pytest.raises(DataError, match="not UTF-8"):
        PrivateTable("t", unit="id", epsilon=1)


def test_the_first_time_of_a_list_does_not_set_the_clock_of_the_others():
    noon = [datetime.fromisoformat(f"2024-01-01T12:00{offset}") for offset in ("+01:00", "+01:00", "+09:00")]
    assert to_table({"at": noon[:2]})["at"].to_pylist() == noon[:2]
    with pytest.raises(DataError, match="several zones"):
        PrivateTable({"at": noon}, epsilon=1)


@pytest.mark.parametrize("version", [1, 2])
def test_a_listed_column_is_not_left_out_until_one_row_makes_it_usable(version):
    Path("t.jsonl").write_text(lines({"n": 1, "visits": [{"day": 1}]}))  # beside one row's text, all would be text
    Path("t.toml").write_text(BARE.format("t.jsonl").replace("= 1", f"= {version}") + "columns = {n = {}, visits = {}}")
    assert run(["init", "t.toml"]) == 0
    with pytest.raises(DataError, match="no column 'visits' of a type that can be used"):
        rows()


def test_init_lists_no_column_that_cannot_be_used():
    Path("t.jsonl").write_text(lines({"n": 1, "visits": [{"day": 1}]}))
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        start("init", "t.jsonl")
    assert rows()[1] == ["{'n': 1}"]


def test_a_file_whose_footer_names_a_path_changes_no_other_files_fields():
    Path("t").mkdir()
    pq.write_table(pa.table({"home": [{"town": "Ayr"}]}), "t/b.parquet")
    start("bare", "t")
    schema, before = rows()
    content = Path("t/b.parquet").read_bytes()
    (footer := pq.read_metadata("t/b.parquet")).set_file_path("a.parquet")
    footer.write_metadata_file("footer")
    pages = content[: -8 - int.from_bytes(content[-8:-4], "little")]
    Path("t/a.parquet").write_bytes(pages + Path("footer").read_bytes()[4:])
    assert rows() == (schema, before * 2)


def test_a_file_of_floats_in_an_extension_type_does_not_round_the_folders():
    Path("t/dose=0.1").mkdir(parents=True)
    pq.write_table(pa.table({"n": [1]}), "t/dose=0.1/a.parquet")
    start("init", "t")
    rows()
    doses = pa.ExtensionArray.from_storage(pa.opaque(pa.float32(), "dose", "maker"), pa.array([1], "float32"))
    pq.write_table(pa.table({"n": [2], "dose": doses}), "t/b.parquet")
    with pytest.raises(DataError, match="round the folders"):
        rows()


@pytest.mark.parametrize("wide", [pa.large_string(), pa.string_view()])
def test_a_files_kind_of_text_does_not_change_how_the_others_numbers_are_spelt(wide):
    Path("t").mkdir()
    pq.write_table(pa.table({"n": [-0.0]}), "t/a.parquet")
    Path("t.toml").write_text(BARE.format("t") + 'columns.n.type = "text"')
    assert run(["init", "t.toml"]) == 0
    schema, before = rows()
    pq.write_table(pa.table({"n": pa.array(["x"], wide)}), "t/b.parquet")
    assert rows() == (schema, [*before, "{'n': 'x'}"])


def test_integers_that_are_stated_as_timestamps_are_microseconds_beside_any_file():
    Path("t").mkdir()
    pq.write_table(pa.table({"at": [10**6]}), "t/a.parquet")
    pq.write_table(pa.table({"at": pa.array([10**9], "timestamp[ns]")}), "t/b.parquet")
    assert rows_of("t", columns={"at": {"type": "timestamp"}}) == [{"at": datetime(1970, 1, 1, 0, 0, 1)}] * 2


@pytest.mark.parametrize("encoding", ["iso2022_jp", "iso-2022-kr", "hz", "utf-7", "unicode_escape"])
def test_an_encoding_in_which_one_row_can_shift_the_others_is_refused(encoding):
    Path("t.csv").write_bytes(b"a,b\nx,1\n")
    Path("t.toml").write_text(BARE.format("t.csv") + 'encoding = "shift_jis"')
    assert run(["init", "t.toml"]) == 0
    assert rows()[1] == ["{'a': 'x', 'b': 1}"]
    Path("t.toml").write_text(BARE.format("t.csv") + f'encoding = "{encoding}"')
    with pytest.raises(DataError, match="one row could change"):
        rows()


def test_the_width_of_the_first_row_does_not_decide_which_others_are_blank():
    settings = 'header = false\ndelimiter = ","\ncolumns.column1.type = "text"'
    Path("t.toml").write_text(BARE.format("t.csv").replace("= 1", "= 2") + settings)
    Path("t.csv").write_text('a,\n"",\n"",\n')
    assert run(["init", "t.toml"]) == 0
    schema, before = rows()
    Path("t.csv").write_text('x\na,\n"",\n"",\n')
    assert rows() == (schema, sorted([*before, "{'column1': 'x'}"]))


def test_a_large_file_whose_cells_look_like_rows_is_read_whole():
    note = "7,x\n" * 200 + "7,"
    Path("t.csv").write_text("a,b\n" + f'1,"{note}"\n' * 22_000)
    assert rows_of("t.csv", delimiter=",") == [{"a": 1, "b": note}] * 22_000


@pytest.mark.parametrize("settings", [{}, {"multiline": True}])
@pytest.mark.parametrize("after", [0, 3, 700_000])
def test_a_quote_that_is_never_closed_takes_no_rows_with_it(tmp_path, settings, after):
    (file := tmp_path / "t.csv").write_text('n,note\n1,"a\nb"\n2,"c\n' + "3,d\n" * after)
    with pytest.raises(DataError, match="quote"):
        rows_of(file, **settings)


@pytest.mark.parametrize("above", ["", "02/01/2024 10:00+05:00\n"])
def test_no_offset_moves_the_times_of_other_rows(above):
    Path("t.csv").write_text(f"at\n{above}02/01/2024 09:00\n2024-01-03\n")
    read = rows_of("t.csv", columns={"at": {"type": "timestamp"}}, date_formats=["%d/%m/%Y %H:%M%z", "%d/%m/%Y %H:%M"])
    assert [str(row["at"]) for row in read[-2:]] == ["2024-01-02 09:00:00", "2024-01-03 00:00:00"]


def test_a_ragged_row_where_a_second_thread_starts_drops_no_other_rows():
    row = "p" * 997 + ",p\n"  # DuckDB gives each thread 8,000,000 bytes
    Path("t.csv").write_text("a,b\n" + row * 8000 + "x\n" + row * 3)
    with pytest.raises(DataError, match="line 8002 has fewer cells"):
        rows_of("t.csv", header=True)


@pytest.mark.parametrize(
    ("delimiter", "placed"),
    [("§", {31_999_998: '"ann" §x\n'}), (",", {32_000_000: "\n,\n", 40_000_000: ' ",", \nann,x\n'})],
)
def test_no_row_is_read_otherwise_where_duckdb_would_start_a_buffer_or_a_thread(delimiter, placed):
    """The first would keep a quote. In the second, a row that is added would make up for one that is dropped."""
    end, body = f"{delimiter}p\n".encode(), b"\n"  # DuckDB sees the header as a blank line
    for place, text in placed.items():
        count, rest = divmod(place - len(body) - len(end) - 1, 100_000)
        body += (b"p" * (100_000 - len(end)) + end) * count + b"p" * (rest + 1) + end + text.encode()

    def read(content):
        Path("t.csv").write_bytes(f"a{delimiter}b".encode() + content)
        return [row for row in rows_of("t.csv", delimiter=delimiter, header=True) if row["b"] != "p"]

    assert read(body) == read("".join(["\n", *placed.values()]).encode())


@pytest.mark.parametrize("text", ["a,b\nsep=,\n", "a,b\n\ufeffsep=,\n", '"Ann\nsep=;\nLee",1\n'])
def test_without_a_header_excels_hint_is_refused_below_the_first_line(text):
    Path("t.csv").write_text(text, "utf-8")
    with pytest.raises(DataError, match=r"has the line 'sep=.' below"):
        rows_of("t.csv", header=False)


@pytest.mark.parametrize("nest", [lambda row: row, lambda row: {"in": row}])
def test_no_json_key_is_cut_at_a_zero_to_pass_for_a_column_until_one_row_has_that(nest):
    Path("t.jsonl").write_text(lines(*[nest({"a\0b": 1})] * 3))
    with pytest.raises(DataError, match="zero character"):
        rows_of("t.jsonl")
    Path("t.jsonl").write_text(lines(*[nest({"a\0b": 1}) | {"c": 2}] * 3))
    assert rows_of("t.jsonl", columns=["c"]) == [{"c": 2}] * 3


@pytest.mark.parametrize(("pattern", "usual"), [("*.csv", "ann.csv"), ("*/t.csv", "ann/t.csv"), ("[ab].csv", "a.csv")])
def test_no_file_that_is_named_like_the_glob_hides_the_others(pattern, usual):
    def write(name):
        Path("d [1]", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d [1]", name).write_text("x\n1\n")

    write(usual)
    start("bare", f"d [1]/{pattern}")
    write(pattern)
    with pytest.raises(DataError, match="exists, and is also a glob"):
        rows()


def test_a_file_of_wrapped_text_does_not_make_a_folders_text_null():
    Path("d/k=NULL").mkdir(parents=True)
    Path("d/k=b").mkdir()
    for folder in ("k=NULL", "k=b"):
        feather.write_feather(pa.table({"x": [1]}), f"d/{folder}/t.arrow")
    start("bare", "d")
    before = rows()[1]
    feather.write_feather(pa.table({"x": [2], "k": pa.array(["1"], pa.json_())}), "d/z.arrow")
    assert rows()[1][:2] == before


def test_a_name_can_start_with_a_tilde_that_is_nobodys_home():
    Path("~draft.csv").write_text("x\n1\n")
    start("bare", "~draft.csv")
    assert rows()[1] == ["{'x': 1}"]
    assert rows_of("~draft.csv") == [{"x": 1}]


def test_no_row_of_dashes_shields_the_next_from_being_the_rule():
    Path("t.csv").write_text("u,x\n-,-\n--,--\nbob,q\n")
    with pytest.raises(DataError, match="two rows of dashes"):
        rows_of("t.csv", header=True, rule=True)
    assert len(rows_of("t.csv", header=True, rule=False)) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_folder_whose_name_is_not_utf8_gets_a_clear_error():
    (folder := Path("t/id=a\udcff")).mkdir(parents=True)
    (folder / "a.csv").write_text("x\n1\n")
    with pytest.raises(DataError, match="not in UTF-8"):
        PrivateTable("t", unit="id", epsilon=1)


def settle(file, settings):
    Path("t.toml").write_text(BARE.format(file).replace("version = 1", "version = 2") + settings)
    assert run(["init", "t.toml"]) == 0
    return rows()[1]


def save(name, text):
    if name.endswith(".csv"):
        Path(name).write_text(text)
        return
    with xlsxwriter.Workbook(name, {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for i, line in enumerate(text.splitlines()):
            sheet.write_row(i, 0, line.split(","))


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    ("settings", "first", "later", "lacking", "twice"),
    [
        ("footer = 1", "u,x\nann,1\nTotal,1", "u,x\nbob,2\nTotal,2", "u,x\nann,1\nbob,2", "u,x\nTotal,1\nTotal,2"),
        ("footer = 1", "u,x\nann,1\n,1", "u,x\nbob,2\n,2.5", "u,x\nann,1\nbob,2", "u,x\n,1\n,2"),
        (
            "footer = 1",
            "u,x\nAll,1\nAll in May,1",
            "u,x\nbo,2\nAll in June,2",
            "u,x\nbo,1\nAll,2",
            "u,x\nAll b,1\nAll c,2",
        ),
        (
            "footer = 1",
            "u,x\nMay Li,1\nMay sum,1",
            "u,x\nbo,2\nJune sum,2",
            "u,x\nbo,1\nMay Li,2",
            "u,x\nJuly sum,1\n6 sum,2",
        ),
        ("footer = 1", "u,x\nann,1\nMon 1-Jan,", "u,x\nbo,2\nThu 1-Feb,", "u,x\nann,1\nbo,2", "u,x\nMAY,\nFri 1-Mar,"),
        (
            "footer = 1",
            "u,x\nGrand Rapids,1\nGrand Total,1",
            "u,x\nbo,2\nTotal,2",
            "u,x\nbo,1\nGrand Rapids,2",
            "u,x\nGrand Total,1\nTotal,2",
        ),
        ("skip = 1\nheader = false", "May sales\nann,1", "June sales\nbob,2", "ann,1\nbob,2", None),
        ("skip = 1\nheader = false", "As of May\nann,1", "As of June\nbob,2", "ann,1\nbob,2", "As a,1\nAs b,2"),
        ("skip = 1\nheader = false", "\nann,1", "\nbob,2", "ann,1\nbob,2", None),
    ],
)
def test_no_person_takes_the_place_of_a_title_or_a_footer(name, settings, first, later, lacking, twice):
    save(name, first)
    assert len(settle(name, f"rows_per_unit = 1\n{settings}\n")) == 1
    save(name, later)
    assert len(rows()[1]) == 1
    save(name, lacking)
    with pytest.raises(DataError, match="used to start like"):
        rows()
    if twice:
        save(name, twice)
        with pytest.raises(DataError, match="data row 1 starts like"):
            rows()


def test_a_quote_after_a_month_makes_no_title_of_a_row():
    Path("t.csv").write_text('May,",a"\nann,1\n')
    settle("t.csv", "rows_per_unit = 1\nskip = 1\nheader = false\n")
    Path("t.csv").write_text('May,  ",a"\nann,1\n')
    with pytest.raises(DataError, match="spaces before a quote"):
        rows()


def test_a_version_1_file_still_opens_with_a_footer_of_bare_numbers():
    Path("t.csv").write_text("u,x\n1,1\n2,2\n3,3\n")
    Path("t.toml").write_text(BARE.format("t.csv") + "rows_per_unit = 1\nfooter = 1\n")
    assert run(["init", "t.toml"]) == 0
    assert len(rows()[1]) == len(rows()[1]) == 2


@pytest.mark.parametrize(
    ("type", "value"), [("text", "a"), ("integer", 3), ("float", 1.234), ("boolean", True), ("date", date(2024, 1, 31))]
)
def test_a_json_field_with_a_stated_type_may_get_its_first_value_later(type, value):
    Path("t.jsonl").write_text('{"n": null}\n')
    assert len(settle("t.jsonl", f'rows_per_unit = 1\ncolumns.n.type = "{type}"\n')) == 1
    Path("t.jsonl").write_text(json.dumps({"n": value}, default=str))
    assert rows()[1] == [repr({"n": value})]


def test_files_may_differ_in_their_footers_and_a_draft_leaves_them_to_the_ledger():
    Path("d").mkdir()
    Path("d/a.csv").write_text("u,x\nann,1\nTotal,1\n")
    Path("d/b.csv").write_text("u,x\nbob,2\nSumme,2\n")
    assert run(["init", "d", "--epsilon", "9", "--output", "t.toml", "--set", "footer=1"]) == 0
    assert Database.open("t.toml")["d"].schema == Database.open("t.toml")["d"].schema
    Path("d/c.csv").write_text("u,x\ncy,3\n")
    with pytest.raises(DataError, match=r"in c\.csv.*'cy'.*revision = 2"):
        Database.open("t.toml")


def test_a_missing_value_below_the_rule_is_no_second_rule():
    Path("t.csv").write_text('x\n--\n""\n1\n')
    assert rows_of("t.csv", header=True, rule=True) == [{"x": None}, {"x": 1}]


def test_a_json_list_keeps_the_digits_of_numbers_past_64_bits_with_a_sign():
    Path("t.jsonl").write_text(lines({"a": [2**64 - 1, -1]}))
    assert settle("t.jsonl", "") == rows()[1] == [repr({"a": [str(2**64 - 1), "-1"]})]


def test_no_json_escape_takes_the_accent_after_it():
    Path("t.jsonl").write_text('{"e\u0301": "x\\n\u0303 \\u00ca\u0301 \\\\n\u0303"}\n', encoding="utf-8")
    assert rows_of("t.jsonl") == [{"é": "x\n\u0303 \u1ebe \\ñ"}]


def test_a_volumes_own_closed_folder_is_passed_over(monkeypatch):
    Path("d/lost+found").mkdir(parents=True)
    Path("d/a.csv").write_text("x\n1\n")
    monkeypatch.setattr("os.access", lambda path, _: Path(path).name != "lost+found")
    assert rows_of("d") == rows_of("d/**/*.csv") == [{"x": 1}]


def test_a_database_can_have_a_name_with_a_tilde():
    with closing(sqlite3.connect("~draft.db")) as db:
        db.executescript("CREATE TABLE t (x INTEGER); INSERT INTO t VALUES (1)")
    assert rows_of("~draft.db", table="t") == [{"x": 1}]


def test_a_lakehouse_table_can_have_a_name_with_a_tilde():
    pytest.importorskip("deltalake").write_deltalake(Path("~draft").absolute(), pa.table({"x": [1]}))
    assert rows_of("~draft") == [{"x": 1}]


@pytest.mark.parametrize("other", ["", '{"u": "ann"}\n'])
def test_a_json_number_too_large_for_a_float_is_no_unit(other):
    Path("t.jsonl").write_text('{"u": 1e400}\n{"u": 10e399}\n' + other)
    with pytest.raises(DataError, match="large exponent"):
        PrivateTable("t.jsonl", unit="u", read={"columns": {"u": {"type": "text"}}}, epsilon=1)


def test_json_infinity_names_a_person_in_one_spelling_only():
    read = {"columns": {"u": {"type": "text"}}}
    Path("t.jsonl").write_text('{"u": Infinity}\n{"u": NaN}\n{"u": "inf"}\n')
    assert PrivateTable("t.jsonl", unit="u", read=read, epsilon=1).schema
    Path("t.jsonl").write_text('{"u": Infinity}\n{"u": inf}\n')
    with pytest.raises(DataError, match="several spellings"):
        PrivateTable("t.jsonl", unit="u", read=read, epsilon=1)


@pytest.mark.parametrize("first", ["d/a.parquet", "d/x=1.5/a.csv"])
def test_a_setting_that_is_first_needed_later_waits_for_the_curator(first):
    Path(first).parent.mkdir(parents=True)
    if first.endswith(".csv"):
        Path(first).write_text("y\n1\n")
    else:
        pq.write_table(pa.table({"y": [1], "x": [1.5]}), first)
    settle("d", "rows_per_unit = 1\n")
    Path(first).unlink()
    Path("d/a.csv").write_text('x,y\n1.234,1\n"3,5",2\n')
    with pytest.raises(DataError, match=r"did not before.*revision = 2"):
        rows()
    Path("t.toml").write_text(Path("t.toml").read_text() + 'decimal = ","\n')
    assert rows()[1] == rows()[1] == [repr({"y": 1, "x": 1234.0}), repr({"y": 2, "x": 3.5})]


def pack(name, *members):
    with zipfile.ZipFile(name, "w") as archive:
        for member in members:
            archive.writestr(member, "x,y\n1,2\n")


def test_a_new_archive_has_its_own_member_and_no_other_can_hide_it():
    Path("d").mkdir()
    pack("d/1.zip", "1.csv")
    pack("d/2.zip", "2.csv", "README.txt")
    settle("d", "rows_per_unit = 1\n")
    pack("d/3.zip", "3.txt")
    assert len(rows()[1]) == 3
    pack("d/3.zip", "3.txt", "ann.csv")
    with pytest.raises(DataError, match="To choose one"):
        rows()


def test_files_that_differ_in_layout_cannot_change_their_format():
    Path("d").mkdir()
    save("d/a.csv", "x,y\n1,2\n")
    save("d/b.csv", "x;y\n1;2\n")
    settle("d", "rows_per_unit = 1\n")
    Path("d/a.csv").unlink()
    Path("d/b.csv").unlink()
    save("d/a.xlsx", "x,y\n1,2\n")
    with pytest.raises(DataError, match="format is not that"):
        rows()


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_no_person_takes_the_place_of_the_header(name):
    save(name, "smoker,y\nsmoker,1\nno,2")
    assert len(settle(name, "rows_per_unit = 1\nheader = true\ncolumns.smoker = {}\n")) == 2
    save(name, "smoker,1\n2,smoker\nyes,no")
    with pytest.raises(DataError, match="pass for the header"):
        rows()


@pytest.mark.parametrize("row", ["Report\u00a0b,2", '  " Report",2'])
def test_a_line_that_is_read_as_a_row_is_no_title(row):
    save("t.csv", "Report\nann,1\n")
    settle("t.csv", "rows_per_unit = 1\nskip = 1\nheader = false\n")
    Path("t.csv").write_text(f"{row}\nbob,3\n", encoding="utf-8")
    with pytest.raises(DataError, match="`skip`"):
        rows()


def test_a_footer_may_have_its_word_in_a_column_with_no_name():
    save("t.csv", ",x,y\n0,1,2\n1,2,2\nTotal,3,4\n")
    assert len(settle("t.csv", "rows_per_unit = 1\nfooter = 1\n")) == len(rows()[1]) == 2


def test_rows_may_spell_the_names_from_the_start_and_the_header_then_stays():
    save("t.csv", "0,1\n1,0\n0,0\n")
    assert run(["init", "t.csv", "--epsilon", "9", "--output", "t.toml", "--set", "header=true"]) == 0
    assert rows() == rows()
    save("t.csv", "1,0\n0,0\n")
    with pytest.raises(DataError, match="header must stay"):
        rows()


def test_no_person_passes_for_a_header_that_hides_a_folders_value():
    Path("d/y=k").mkdir(parents=True)
    save("d/y=k/a.csv", "s,z\na,b\n")
    settle("d", "rows_per_unit = 1\nheader = true\ncolumns.s = {}\ncolumns.y = {}\n")
    save("d/y=k/a.csv", "s,y\ns,q\na,b\n")
    with pytest.raises(DataError, match="pass for the header"):
        rows()
