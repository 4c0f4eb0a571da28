"""One person is never read as two, whatever the source."""

import sqlite3
import struct
import zipfile
from contextlib import closing
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from pyarrow import csv, feather

from pinqpy import Database, DataError, PrivateTable, QueryError, Via, create_ledger
from pinqpy.engine import slices
from tests.io.opened import rows

pytestmark = pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")

UUID = "550e8400-e29b-41d4-a716-446655440abc"
TWINS = [
    ("7", "7.0"),
    ("7.0", "7.00"),
    ("-70", "-70.000"),
    ("0", "-0"),
    ("0", "-0.0"),
    ("1e+16", "10000000000000000"),
    ("1e16", "10000000000000000"),
    ("-1e100", "-1e+100"),
    ("1.0E7", "10000000"),
    ("1.2345678901234568e+18", "1234567890123456789"),
    (f"{2**53}.0", f"{2**53 + 1}"),
    (f"{10**30}.00", f"{10**30}"),
    ("[7]", "[ 7.0 ]"),
    ('{"a": 1, "b": "é"}', '{"b":"\\u00e9","a":1}'),
    ("ann lee", "ann lee "),
    ("ann lee", "\tann lee"),
    ("ann lee", "ann\u00a0lee"),
    ("zoë", "zoe\u0308"),
    (" 7.0", "7e+0 "),
    ("ann", "\ufeffann"),
    (UUID, UUID.upper()),
    (UUID.upper(), UUID.title()),
]
STRANGERS = [
    ["1.1", "1.10", "1.100"],
    ["7", "007", "+7"],
    ["100000", "10e004", "1e0005", "1000e2", "1e5", "0e1234", "0e5678", "0", "1e999", "2e999", "1e10", "1E10"],
    ["Ann", "ann", "ANN"],
    [UUID.upper(), UUID.replace("5", "6"), "a" * 36, "A" * 36],
    [f"{2**60}", f"{2**60 + 1}", f"{2**60 + 2}.00", f" {2**60 + 3}"],
    ["[7]", "[8]", "[7", "{7}", '["7"]', "7", '["\\ud800"]', "[" * 5000],
    ["", "-", ".", "0E-1", "0E-2", "10", "1.0"],
]
AS_TEXT = {"columns": {"id": {"type": "text"}}}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch, noise_off):
    monkeypatch.chdir(tmp_path)


def people(*tables, read=None):
    database = Database(epsilon=1)
    first, *others = (database.add_private(f"t{i}", own, unit="id", read=read) for i, own in enumerate(tables))
    for other in others:
        first = first.concat(other)
    return first.noisy_count(epsilon=1, max_rows=1)


def version_1(*folders, kind="text"):
    """The people in some tables, each a folder with a Parquet file for each array of units."""
    create_ledger("t.ledger", epsilon=1)
    text = 'version = 1\nledger = "t.ledger"\nbudget.epsilon = 1\n'
    for i, files in enumerate(folders):
        Path(f"t{i}").mkdir()
        for j, units in enumerate(files):
            pq.write_table(pa.table({"id": units}), f"t{i}/{j}.parquet")
        text += f'[tables.t{i}]\nfile = "t{i}"\nunit = "id"\ncolumns.id.type = "{kind}"\n'
    Path("t.toml").write_text(text)
    return Database.open("t.toml")["t0"].noisy_count(epsilon=1, max_rows=1)


def json_lines(name, *units):
    Path(name).write_text("".join(f'{{"id": {unit}}}\n' for unit in units))
    return name


@pytest.mark.parametrize(("one", "other"), TWINS)
def test_one_value_in_two_texts_is_refused_in_one_table_and_between_two(one, other):
    assert people({"id": [one, "x", one]}, {"id": [one]}) == people({"id": [other, "x"]}) == 2
    pq.write_table(pa.table({"id": [other, "x"]}), "t.parquet")
    for tables in ([{"id": [one, "x", other]}], [{"id": [one]}, "t.parquet"], ["t.parquet", {"id": [one]}]):
        with pytest.raises(DataError, match=r"t0\.id.*are one value"):
            people(*tables)


@pytest.mark.parametrize("units", STRANGERS)
def test_texts_that_may_be_different_names_are_different_people(units):
    assert people({"id": units}) == len(units)


def test_twins_are_found_in_different_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 16)
    units = [f"{i}.0" for i in range(200)]
    assert people({"id": units}) == 200
    with pytest.raises(DataError, match=r"'3' and '3\.0'"):
        people({"id": [*units, "3"]})


def test_a_text_that_no_row_has_is_nobodys_twin():
    assert people({"id": pa.DictionaryArray.from_arrays([0] * 9, ["7", "7.0"])}) == 1
    database = Database(epsilon=1)
    database.add_private("a", {"id": ["7"]}, unit="id")
    with pytest.raises(DataError, match="are one value"):
        database.add_private("b", {"id": ["7.0"]}, unit="id")
    assert database.add_private("b", {"id": ["7", "8"]}, unit="id").noisy_count(epsilon=1, max_rows=1) == 2


@pytest.mark.parametrize(("targets", "keys"), [(["7", "7.0"], ["7"]), (["7", "8"], ["8", "7.0", None])])
def test_a_key_in_two_spellings_is_refused(targets, keys):
    database = Database(epsilon=1)
    database.add_private("orders", {"who": [1, 2], "id": targets}, unit="who")
    with pytest.raises(DataError, match=r"orders\.id and lines\.key, '7' and '7\.0'"):
        database.add_private("lines", {"key": keys}, unit=Via("key", "orders", "id"), missing_unit="drop")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("7.0", "7"),
        ("-0.0", "0"),
        ("1e16", f"{10**16}"),
        ("1e21", f"{10**21}"),
        (f"{2**53 + 1}.0", f"{2**53 + 1}"),
        ("[7]", "[7.0]"),
        ('{"a": 1, "b": 2}', '{"b": 2, "a": 1}'),
    ],
)
def test_json_that_spells_one_value_in_two_ways_is_refused_under_every_version(one, other):
    a, b = json_lines("a.jsonl", one, '"x"'), json_lines("b.jsonl", other, '"x"')
    assert people(a, a, read=AS_TEXT) == 2
    for tables in ([a, b], [json_lines("t.jsonl", one, other, '"x"')]):
        with pytest.raises(DataError, match="are one value"):
            people(*tables, read=AS_TEXT)
    create_ledger("t.ledger", epsilon=1)
    table = '[tables.t]\nfile = "t.jsonl"\nunit = "id"\ncolumns.id.type = "text"'
    Path("t.toml").write_text(f'version = 1\nledger = "t.ledger"\nbudget.epsilon = 1\n{table}')
    with pytest.raises(DataError, match="are one value"):
        Database.open("t.toml")


@pytest.mark.parametrize(("suffix", "write"), [("parquet", pq.write_table), ("arrow", feather.write_feather)])
@pytest.mark.parametrize("other", [15551234567.0, Decimal("15551234567.00")])
def test_files_of_two_types_do_not_spell_one_person_in_two_ways(other, suffix, write, noise_off):
    def people(kind):
        table = PrivateTable("t", unit="id", read={"columns": {"id": {"type": kind}}}, epsilon=9)
        return table.noisy_count(epsilon=9, max_rows=1)

    Path("t").mkdir()
    write(pa.table({"id": [15551234567]}), f"t/a.{suffix}")
    write(pa.table({"id": ["15551234567"]}), f"t/b.{suffix}")
    assert people("text") == 1
    write(pa.table({"id": [other]}), f"t/c.{suffix}")
    with pytest.raises(DataError, match="one person could be"):
        people("text")
    assert people("integer") == 1


@pytest.mark.parametrize(("file", "write"), [("t.parquet", pq.write_table), ("t.arrow", feather.write_feather)])
@pytest.mark.parametrize(
    ("units", "kind"),
    [
        (pa.array([0.0, -0.0]), "text"),
        (pa.array([0.0, -0.0]).dictionary_encode(), "text"),
        (pa.array([0], pa.date32()), "text"),
        (pa.array([1000], pa.timestamp("ms")), "integer"),  # in another file's microseconds, another number
        (pa.array([0], pa.timestamp("us", "America/Lima")), "date"),  # in another file's zone, another day
    ],
)
def test_a_unit_is_not_converted_where_the_result_depends_on_how_it_is_stored(file, write, units, kind):
    write(pa.table({"id": units}), file)
    with pytest.raises(DataError, match="one person could be"):
        PrivateTable(file, unit="id", read={"columns": {"id": {"type": kind}}}, epsilon=1)


@pytest.mark.parametrize("own", [{}, {"type": "text"}])
@pytest.mark.parametrize(("number", "shown"), [(700, "yyyy-mm-dd"), (700, "[h]:mm:ss"), (0.5, "hh:mm"), (1.1, "0.00")])
def test_a_workbook_names_people_by_whole_numbers_or_text(number, shown, own):
    def sheet(*cells):
        with xlsxwriter.Workbook("t.xlsx") as book:
            sheet = book.add_worksheet()
            for row, (cell, format) in enumerate([("id", "General"), *cells]):
                sheet.write(row, 0, cell, book.add_format({"num_format": format}))
        return people("t.xlsx", read={"header": True, "columns": {"id": own}})

    assert sheet((700, "General"), (700, "0.00"), ("700", "@")) == 1
    for others in ([], [(700, "General")]):
        with pytest.raises(DataError, match="only by whole numbers or text"):
            sheet(*others, (number, shown))


def test_a_number_that_no_duration_holds_is_refused_with_a_remedy():
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", 15551234567], book.add_format({"num_format": "[h]:mm"}))
    with pytest.raises(DataError, match="Format it as a plain number"):
        people("t.xlsx")


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ([[7.0, 0.0], [7.0, -0.0]], 2),
        ([[7.0, 0.0, 1e16], [7, 0, 8]], 4),
        ([pa.array([7, 1.5], "float32"), [7.0, 1.5]], 2),
        ([[Decimal("7.00"), Decimal("1.50")], [8], [Decimal("2.5")]], 4),
        ([pa.array([2.0**30, 2.0**30 + 128], "float32"), [7]], 3),
        ([pa.nulls(0), [7.0]], 1),
        ([["1.1", "1.10"]], 2),
        ([[datetime(2024, 1, 2)]] * 2, 1),
        ([pa.array([1, 2, 2], pa.timestamp("ms")), pa.array([1, 2, 1001], pa.timestamp("us"))], 5),
        ([pa.array([1], pa.timestamp("us")), pa.array([1001, 1002], pa.timestamp("ns"))], 3),
        ([[date(2024, 1, 2)], [datetime(2024, 1, 2, 3)]], 2),
    ],
)
def test_version_1_reads_any_unit_as_text_while_each_person_has_one_spelling(files, count):
    assert version_1(files) == count


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("one", "other", "kind"),
    [
        ([15551234567], [15551234567.0], "text"),
        ([123456792], pa.array([123456792.0], "float32"), "text"),
        ([7], [Decimal("7.00")], "text"),
        ([0], pa.array([0], pa.decimal128(20, 10)), "text"),
        ([1.5], [Decimal("1.50")], "text"),
        ([Decimal("1.5")], [Decimal("1.50")], "text"),
        (pa.array([1], pa.timestamp("ms")), pa.array([1000], pa.timestamp("us")), "text"),
        (pa.array([1], pa.timestamp("ms")), pa.array([1000], pa.timestamp("us")), "integer"),
        (pa.array([1], pa.time32("ms")), pa.array([10**6], pa.time64("ns")), "text"),
        ([date(2024, 1, 2)], [datetime(2024, 1, 2)], "text"),
        (pa.array([0], pa.timestamp("us", "UTC")), pa.array([0], pa.timestamp("us", "America/Lima")), "date"),
        ([True], pa.array([1], pa.int8()).cast(pa.bool8()), "text"),
    ],
)
def test_version_1_is_refused_where_a_conversion_would_split_a_person(one, other, kind, apart):
    with pytest.raises(DataError, match="one person could be"):
        version_1(*([[one], [other]] if apart else [[one, other]]), kind=kind)


def test_version_1_opens_a_time_in_two_precisions_that_is_read_alike():
    assert version_1([pa.array([1], pa.timestamp("ms")), pa.array([1000], pa.timestamp("us"))], kind="date") == 1


@pytest.mark.parametrize(("suffix", "write"), [("parquet", pq.write_table), ("arrow", feather.write_feather)])
@pytest.mark.parametrize("own", [{}, {"type": "integer"}])
@pytest.mark.parametrize(("width", "bits"), [("float32", 24), ("float64", 53)])
def test_a_file_that_has_rounded_a_unit_is_refused_whatever_type_the_table_gets(suffix, write, own, width, bits):
    def people_with(unit):
        write(pa.table({"id": [unit]}), f"t/a.{suffix}")
        write(pa.table({"id": pa.array([float(unit)], width)}), f"t/b.{suffix}")
        return people("t", read={"columns": {"id": own}})

    Path("t").mkdir()
    assert people_with(1 - 2**bits) == 1
    with pytest.raises(DataError, match=r"rounded numbers|not in range"):
        people_with(-1 - 2**bits)


@pytest.mark.parametrize(
    ("one", "other", "read"),
    [
        ("1234567890123456789", "1234567890123456789::double", {"columns": {"id": {"type": "integer"}}}),
        (f"'{'a' * 32}'::uuid", f"upper('{'a' * 32}'::uuid::text)", None),
        (f"'{'a' * 32}'::uuid", f"'{'a' * 32}'", None),
    ],
)
def test_units_of_two_types_that_duckdb_takes_for_one_person_are_refused(one, other, read):
    with duckdb.connect("t.duckdb") as db:
        db.execute(f"CREATE TABLE a AS SELECT {one} AS id; CREATE TABLE b AS SELECT {other} AS id")
        assert db.execute("SELECT count(*) FROM a JOIN b ON a.id = b.id").fetchone() == (1,)
    database = Database(epsilon=1)
    database.add_private("a", "t.duckdb", table="a", unit="id", read=read)
    database.add_private("again", "t.duckdb", table="a", unit="id", read=read)
    with pytest.raises(DataError, match="in two ways"):
        database.add_private("b", "t.duckdb", table="b", unit="id", read=read)


def test_a_workbooks_footer_names_nobody():
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", 1, 2, 1.5, None, "The mean is above."])
    assert people("t.xlsx", read={"footer": 2}) == 2
    with pytest.raises(DataError, match="only by whole numbers or text"):
        people("t.xlsx", read={"footer": 1})


def test_numpys_bytes_are_not_cut_at_a_zero():
    assert people({"id": np.array([b"a\0b", b"a\0c"])}, {"id": [b"a\0b"]}) == 2


@pytest.mark.parametrize("unit", ["1 Elm St\r\nAyr", "1 Elm St\rAyr", "1 Elm St\n \nAyr"])
def test_a_unit_whose_line_breaks_a_csv_file_tidies_is_not_another_person_in_a_frame(unit):
    Path("t.csv").write_bytes(f'id,n\n"{unit}",1\n'.encode())
    with pytest.raises(DataError, match="are one value"):
        people("t.csv", {"id": [unit], "n": [1]})


@pytest.mark.parametrize("in_file", [False, True])
def test_a_unit_inside_a_struct_is_checked_like_any_other(in_file):
    def count(zone):
        table = pa.table({"who": pa.StructArray.from_arrays([pa.array([0, 0], pa.timestamp("us", zone))], ["at"])})
        pq.write_table(table, "t.parquet")
        opened = PrivateTable(ds.dataset("t.parquet") if in_file else table, unit="who.at", epsilon=1)
        return opened.noisy_count(epsilon=1, max_rows=1)

    assert count("UTC") == 1
    with pytest.raises(DataError, match="rounded as it is read"):  # in another table's zone, it would be another person
        count("Asia/Tokyo")


def test_a_key_is_in_the_zone_of_its_target():
    def hours(zone):
        return pa.table({"id": [1, 2], "at": pa.array([0, 3600], pa.timestamp("s", zone))})

    database, via = Database(epsilon=1), Via("at", "parent", "at")
    database.add_private("parent", hours("UTC"), unit="id")
    with pytest.raises(DataError, match="zone Europe/Berlin, and its target is in UTC"):
        database.add_private("child", hours("Europe/Berlin")[:1], unit=via)
    assert database.add_private("child", hours("Etc/UTC"), unit=via).noisy_count(epsilon=1, max_rows=1) == 2


def test_a_formulas_value_that_would_be_read_in_part_is_refused():
    with xlsxwriter.Workbook("whole.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", "ann"])
        book.worksheets()[0].write_formula(2, 0, "=A2", value="ann")
    with zipfile.ZipFile("whole.xlsx") as book, zipfile.ZipFile("t.xlsx", "w") as copy:
        for name in book.namelist():
            copy.writestr(name, book.read(name).replace(b"<v>ann</v>", b"<v>an<![CDATA[n]]></v>"))
    assert people("whole.xlsx") == 1
    with pytest.raises(DataError, match="CDATA"):
        people("t.xlsx")


@pytest.mark.parametrize("own", [{}, {"type": "integer"}])
def test_a_unit_that_sas_has_cut_to_fewer_bytes_is_refused(own):
    def people_with(unit):
        pyreadstat.write_xport(pd.DataFrame({"id": [float(unit)]}), "a.xpt", file_format_version=5)
        head, mark, rows = Path("a.xpt").read_bytes().rpartition(b"HEADER RECORD*******OBS")
        head = head.replace(struct.pack(">4h", 1, 0, 8, 1), struct.pack(">4h", 1, 0, 4, 1))  # LENGTH id 4
        Path("b.xpt").write_bytes(head + mark + rows[:-80] + rows[-80:-76].ljust(80))
        return people("a.xpt", "b.xpt", read={"columns": {"id": own}})

    assert people_with(2**21 - 1) == 1
    with pytest.raises(DataError, match="in 4 bytes, and has rounded numbers"):
        people_with(2**24 + 1)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(("width", "bits"), [("float32", 24), ("float64", 53)])
def test_version_1_is_refused_where_a_rounded_float_meets_another_type(width, bits, apart):
    whole, rounded = [2**bits + 1], pa.array([float(2**bits + 1)], width)
    with pytest.raises(DataError, match="rounded numbers"):
        version_1(*([[rounded], [whole]] if apart else [[whole, rounded]]), kind="integer")


def test_version_1_opens_large_floats_that_all_its_files_round_alike():
    assert version_1([pa.array([2.0**30], "float32")], [pa.array([2.0**30], "float32")], kind="integer") == 1


def wrapped(values):
    return pa.ExtensionArray.from_storage(pa.opaque(values.type, "id", "maker"), values)


@pytest.mark.parametrize("encoded", [pa.array, pc.dictionary_encode, pc.run_end_encode, wrapped])
@pytest.mark.parametrize(("width", "bits"), [("float16", 11), ("float32", 24)])
def test_a_rounded_unit_is_refused_in_any_encoding(encoded, width, bits):
    def people_with(unit):
        return people({"id": encoded(pa.array([unit], width))}, {"id": [unit]})

    assert people_with(2.0**bits - 1) == 1
    with pytest.raises(DataError, match="rounded numbers"):
        people_with(2.0**bits + 1)


@pytest.mark.parametrize("encoded", [pc.dictionary_encode, pc.run_end_encode, wrapped])
def test_a_units_zone_and_a_files_width_are_seen_in_any_encoding(encoded):
    with pytest.raises(DataError, match="rounded as it is read"):
        people({"id": encoded(pa.array([0], pa.timestamp("us", "Asia/Tokyo")))})
    feather.write_feather(pa.table({"id": encoded(pa.array([2.0**24 + 1], "float32"))}), "t.arrow")
    with pytest.raises(DataError, match="rounded numbers"):
        people("t.arrow", read={"columns": {"id": {"type": "integer"}}})


@pytest.mark.parametrize("twelve", [b"1<!-- -->2", b"1<?x?>2", b"1&#50;", b"&#x31;2"])
def test_a_number_that_would_be_read_in_part_is_refused(twelve):
    with xlsxwriter.Workbook("whole.xlsx") as book:
        (sheet := book.add_worksheet()).write_column(0, 0, ["id", 12, 12])
        sheet.write_formula(2, 0, "=A2", value=12)
        sheet.write_formula(3, 0, '=A1&"x"', value="R&D")
    with zipfile.ZipFile("whole.xlsx") as book, zipfile.ZipFile("t.xlsx", "w") as copy:
        for name in book.namelist():
            copy.writestr(name, (b"<v>%s</v>" % twelve).join(book.read(name).rsplit(b"<v>12</v>", 1)))
    assert people("whole.xlsx", read={"columns": {"id": {"type": "text"}}}) == 2
    with pytest.raises(DataError, match="other markup"):
        people("t.xlsx")


@pytest.mark.parametrize("index", [b"+1", b" ", b"%d" % (2**64 + 1)])
def test_a_shared_text_that_would_be_taken_for_the_first_is_refused(index):
    with xlsxwriter.Workbook("whole.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", "ann", "ann"])
    with zipfile.ZipFile("whole.xlsx") as book, zipfile.ZipFile("t.xlsx", "w") as copy:
        for name in book.namelist():
            copy.writestr(name, book.read(name).replace(b"<v>1</v>", b"<v>%b</v>" % index, 1))
    assert people("whole.xlsx") == 1
    with pytest.raises(DataError, match="other markup"):
        people("t.xlsx", read={"header": True})


def test_numpys_text_is_not_cut_at_a_zero():
    assert people({"id": np.array(["a\0b"])}, {"id": ["a\0b"]}) == 1


def test_two_tables_may_not_read_one_unit_with_two_decimal_marks():
    Path("a.csv").write_text("id;pay\n1.000;2,5\n7;3,5\n")
    Path("b.csv").write_text("id,pay\n1.000,2\n7,3\n")
    with pytest.raises(DataError, match="same `decimal`"):
        people("a.csv", "b.csv", read={"columns": {"id": {"type": "integer"}}})
    assert people("a.csv", "b.csv", read={"columns": {"id": {"type": "integer", "decimal": ","}}}) == 2


@pytest.mark.parametrize("other", ["b.parquet", "b.arrow", "b.sav", "b"])
@pytest.mark.parametrize("order", [1, -1])
def test_text_that_arrow_casts_has_a_decimal_point(other, order):
    table, floats = pa.table({"id": ["1.000"], "pay": [1.5]}), {"columns": {"id": {"type": "float"}}}
    Path("b/id=1.000").mkdir(parents=True)
    pq.write_table(pa.table({"pay": [1.5]}), "b/id=1.000/t.parquet")
    pq.write_table(table, "b.parquet")
    feather.write_feather(table, "b.arrow")
    pyreadstat.write_sav(table.to_pandas(), "b.sav")
    Path("a.csv").write_text("id;pay\n1.000;2.5\n")
    assert people(*["a.csv", other][::order], read=floats) == 1
    Path("a.csv").write_text("id;pay\n1.000;2,5\n")
    with pytest.raises(DataError, match="same `decimal`"):
        people(*["a.csv", other][::order], read=floats)


def test_sqlite_does_not_choose_a_decimal_mark():
    with closing(sqlite3.connect("t.db")) as db:
        db.executescript("""
            CREATE TABLE whole (id); INSERT INTO whole VALUES ('7.0'), (7), (7.0);
            CREATE TABLE doubtful (id); INSERT INTO doubtful VALUES ('1.000')""")
    given = {"unit": "id", "epsilon": 1, "read": {"columns": {"id": {"type": "integer"}}}}
    assert PrivateTable("t.db", table="whole", **given).noisy_count(epsilon=1, max_rows=1) == 1
    with pytest.raises(DataError, match="no integer"):
        PrivateTable("t.db", table="doubtful", **given)


@pytest.mark.parametrize(
    ("shared", "first", "second"),
    [("1.000", "7;2,5", "7;2.5"), ("1 000.000", "7;2,5", "7;2.5"), ("01/02/2024", "13/02/2024;2", "02/13/2024;2")],
)
@pytest.mark.parametrize(("parent", "child"), [("id", "id"), ("person", Via("id", "a", "id"))])
def test_no_guess_reads_a_unit_or_a_key_in_two_ways(shared, first, second, parent, child):
    read = {"columns": {"id": {"type": "date" if "/" in shared else "integer"}}}
    for name, row in (("a", first), ("b", second)):
        Path(f"{name}.csv").write_text(f"person;id;pay\n1;{shared};1\n2;{row}\n")
    database = Database(epsilon=1)
    database.add_private("a", "a.csv", unit=parent, read=read)
    with pytest.raises(QueryError, match="already a table"):
        database.add_private("a", "b.csv", unit=parent, read=read)
    with pytest.raises(DataError, match="read in two ways"):
        database.add_private("b", "b.csv", unit=child, missing_unit="drop", read=read)
    assert database.add_private("b", "a.csv", unit=child, read=read).noisy_count(epsilon=1, max_rows=1) == 2


def test_a_units_date_in_iso_8601_is_no_other_day():
    Path("t.csv").write_text("id,pay\n2024-01-02,1\n")
    with pytest.raises(DataError, match="ISO 8601"):
        people("t.csv", read={"date_formats": ["%Y-%d-%m"]})
    database = Database(epsilon=1)
    database.add_private("a", "t.csv", unit="pay", read={"date_formats": ["%Y-%d-%m"]})
    with pytest.raises(DataError, match="ISO 8601"):
        database.add_private("b", "t.csv", unit=Via("id", "a", "id"), missing_unit="drop")


def test_a_number_that_stata_shows_as_a_time_is_no_unit():
    pyreadstat.write_dta(pd.DataFrame({"id": [700]}), "t.dta", variable_format={"id": "%tm"})
    with pytest.raises(DataError, match="shown as a time"):
        people("t.dta")


def test_a_name_is_one_person_in_old_and_new_stata_files():
    frame = pd.DataFrame({"id": ["José"]})
    pyreadstat.write_dta(frame, "utf8.dta", version=13)
    pyreadstat.write_dta(frame, "new.dta", version=14)
    frame.to_stata("latin.dta", version=114, write_index=False)
    frame.to_stata("long.dta", version=117, convert_strl=["id"], write_index=False)
    assert people("new.dta", "latin.dta", "long.dta") == 1
    assert people("utf8.dta", "new.dta", "long.dta", read={"encoding": "utf-8"}) == 1
    assert people("latin.dta", "long.dta", read={"encoding": "cp1252"}) == 1
    with pytest.raises(DataError, match="is in UTF-8"):
        people("latin.dta", "new.dta", read={"encoding": "cp1252"})


@pytest.mark.parametrize("unit", ["JosÃ©", "a\x80"])
def test_no_guess_reads_the_unit_of_an_old_stata_file(unit):
    for version in (114, 118):
        pd.DataFrame({"id": [unit]}).to_stata(f"{version}.dta", version=version, write_index=False)
    with pytest.raises(DataError, match="names no encoding"):
        people("*.dta")


def test_one_stated_encoding_does_not_serve_files_that_name_two():
    for page in (1250, 852):
        pyreadstat.write_sav(pd.DataFrame({"id": ["@@@"]}), file := Path(f"{page}.sav"))
        content = file.read_bytes().replace((65001).to_bytes(4, "little"), page.to_bytes(4, "little"))
        content = content.replace(b"\5\0\0\0UTF-8", struct.pack("<i", len(name := b"CP%d" % page)) + name)
        file.write_bytes(content.replace(b"@@@", "Ján".encode(f"cp{page}")))
    assert people("*.sav") == people("852.sav", read={"encoding": "cp852"}) == 1
    with pytest.raises(DataError, match="name the encodings"):
        people("*.sav", read={"encoding": "cp852"})


def test_numpys_times_keep_the_length_of_their_steps():
    tens = np.array([1], "M8[10s]")
    assert people({"id": tens}, {"id": np.array([10], "M8[s]")}) == 1
    with pytest.raises(DataError, match="steps such as"):
        people({"id": list(tens)})


@pytest.mark.parametrize(("narrow", "unit"), [(np.float32, 2.0**24 + 1), (np.float16, 2049.0)])
def test_no_wider_float_in_a_list_hides_that_a_unit_was_rounded(narrow, unit):
    assert people({"id": [narrow(7), 7.0, unit]}) == 2
    with pytest.raises(DataError, match="may be rounded"):
        people({"id": [narrow(unit), unit]})


@pytest.mark.parametrize("nest", [lambda own: own, lambda own: {"a": own}, lambda own: [own]])
@pytest.mark.parametrize(
    "values", [[np.float16(2049), 2049], [np.float16(7.5), 7], [np.longdouble(7.5), 7], [np.uint64(2**64 - 1), 7.0]]
)
def test_no_number_of_numpy_is_changed_to_fit_its_list(values, nest):
    assert people({"id": [np.float16(7), 7, 8], "x": [*map(nest, [np.int8(7), None, 7.5])]}) == 2
    with pytest.raises(DataError, match=r"may be rounded|another number"):
        people({"id": [1, 2], "x": [*map(nest, values)]})


@pytest.mark.parametrize(("version", "read"), [(117, {}), (118, {"encoding": "latin1"})])
def test_no_encoding_gives_a_key_to_another_person(version, read):
    keys = ["é"]
    for _ in range(2):
        keys.append(keys[-1].encode().decode("latin1"))
    frame = pd.DataFrame({"key": keys[1:] if version == 117 else keys[:2], "plain": ["a", "b"], "id": [1, 2]})
    frame.to_stata("t.dta", version=version, write_index=False)
    (database := Database(epsilon=1)).add_private("a", "t.dta", unit="id", read=read)
    with pytest.raises(DataError, match=r"target a\.key .* read in two ways"):
        database.add_private("b", {"key": [keys[1]]}, unit=Via("key", "a", "key"))
    database.add_private("b", {"key": ["a"]}, unit=Via("key", "a", "plain"))


def test_no_label_gives_a_key_to_another_person():
    frame = pd.DataFrame({"key": ["a", "b"], "id": [1, 2]})
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels={"key": {"a": "b", "b": "a"}})
    database, read = Database(epsilon=1), {"public_codebook": True}
    database.add_private("a", "t.sav", unit="id", read=read)
    with pytest.raises(DataError, match="labels in place of its codes"):
        database.add_private("b", "t.sav", unit=Via("key", "a", "key"), read=read)
    database.add_private("c", "t.sav", unit="id", read=read | {"columns": {"key": {"labels": False}}})
    database.add_private("b", "t.sav", unit=Via("key", "c", "key"), read=read)


def test_a_formula_with_an_s_in_quotes_is_no_shared_text():
    with xlsxwriter.Workbook("t.xlsx") as book:
        (sheet := book.add_worksheet()).write_column(0, 0, ["id", "ann"])
        sheet.write_formula(2, 0, '="bo"&"s"', None, "bos")
    assert people("t.xlsx") == 2


@pytest.mark.parametrize("pair", [("7", "'\"7\"'::JSON"), ("7", "7::BIT"), ("'7'::BLOB", r"'\x37'")])
def test_duckdb_units_that_do_not_compare_as_their_texts_have_one_type(pair):
    with duckdb.connect("t.duckdb") as db:
        db.execute("CREATE TABLE a AS SELECT {} AS id; CREATE TABLE b AS SELECT {} AS id".format(*pair))
        assert db.execute("SELECT count(*) FROM a JOIN b USING (id)").fetchall() == [(1,)]
    database = Database(epsilon=1)
    database.add_private("a", "t.duckdb", table="a", unit="id", read=AS_TEXT)
    with pytest.raises(DataError, match="both one type"):
        database.add_private("b", "t.duckdb", table="b", unit="id", read=AS_TEXT)


@pytest.mark.parametrize("kind", [pa.uuid(), pa.opaque(pa.binary(16), "wide", "maker")])
def test_the_inner_bytes_of_a_unit_are_not_its_text(kind):
    units = pa.ExtensionArray.from_storage(kind, pa.array([b"\7".ljust(16, b"\0")], pa.binary(16)))
    feather.write_feather(pa.table({"id": units}), "t.arrow")
    assert people("t.arrow") == 1
    with pytest.raises(DataError, match="keep the type"):
        people("t.arrow", read=AS_TEXT)


def test_the_inner_bytes_of_duckdbs_numbers_name_nobody():
    with duckdb.connect(config={"arrow_lossless_conversion": True}) as db:
        fives = [db.sql(f"SELECT 5::{kind} AS id, 1 AS n").to_arrow_table() for kind in ("HUGEINT", "BIGNUM")]
    with pytest.raises(QueryError, match="'id'"):
        people(*fives)


def test_no_time_of_day_loses_its_offset(noise_off):
    utc, ahead = map(time.fromisoformat, ("01:00+00:00", "02:00+01:00"))
    assert PrivateTable({"id": [utc, utc]}, unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1
    with pytest.raises(DataError, match="with an offset"):
        PrivateTable({"id": [utc, ahead]}, unit="id", epsilon=1)


@pytest.mark.parametrize("values", [[date(2020, 1, 1), datetime(2020, 1, 2, 5)], [np.float32(2**24 + 1), 0.5]])
def test_categories_are_checked_like_a_list(values):
    column = pd.Categorical.from_codes([0, 1], pd.Index(values, dtype=object))
    with pytest.raises(DataError, match="values of one type"):
        PrivateTable(pd.DataFrame({"id": column}), epsilon=1)


@pytest.mark.parametrize(("file", "write"), [("t.parquet", pq.write_table), ("t.arrow", feather.write_feather)])
def test_bytes_can_be_read_as_floats_in_a_table_with_a_unit(file, write, noise_off):
    write(pa.table({"id": [b"7", b"7.0", b"8"]}), file)
    table = PrivateTable(file, unit="id", read={"columns": {"id": {"type": "float"}}}, epsilon=1)
    assert table.noisy_count(epsilon=1, max_rows=1) == 2


def test_a_narrow_nan_among_wider_numbers_is_a_gap():
    assert people({"id": [1, 2], "x": [np.float32("nan"), 1.5]}) == 2


def test_no_format_of_time_gives_a_key_to_another_person():
    with xlsxwriter.Workbook("t.xlsx") as book:
        (sheet := book.add_worksheet()).write_column(0, 0, ["id", 1, 2])
        sheet.write_column(0, 1, ["key", 1, 86_400], book.add_format({"num_format": "[h]:mm:ss"}))
    frame = pd.DataFrame({"id": [1, 2], "key": [315_619_200_001.0, 1000.0]})  # the first is 1000 µs after 1970
    pyreadstat.write_dta(frame, "t.dta", variable_format={"key": "%tc"})
    for file, key in (("t.xlsx", 86_400), ("t.dta", 1000)):
        database = Database(epsilon=1)
        database.add_private("a", file, unit="id", read={"columns": {"key": {"type": "integer"}}})
        with pytest.raises(DataError, match=r"target a\.key .* read in two ways"):
            database.add_private("b", {"key": [key]}, unit=Via("key", "a", "key"))


def test_a_key_whose_offset_was_taken_off_meets_no_local_clock():
    with closing(sqlite3.connect("t.db")) as db:
        db.executescript("CREATE TABLE t (at timestamp); INSERT INTO t VALUES ('1970-01-01 02:00:00+01:00')")
    database = Database(epsilon=1)
    for name, zone in (("local", "Europe/Berlin"), ("utc", "UTC")):
        database.add_private(name, {"id": [1, 2], "at": pa.array([0, 3600], pa.timestamp("s", zone))}, unit="id")
    with pytest.raises(DataError, match="zone UTC, and its target is in Europe/Berlin"):
        database.add_private("b", "t.db", table="t", unit=Via("at", "local", "at"))
    database.add_private("b", "t.db", table="t", unit=Via("at", "utc", "at"))


def test_version_1_counts_a_key_and_its_target_in_one_precision():
    create_ledger("t.ledger", epsilon=1)
    Path("t.toml").write_text(
        'version = 1\nledger = "t.ledger"\nbudget.epsilon = 1\n'
        'tables.a = { file = "a.parquet", unit = "id", columns.at.type = "integer" }\n'
        '[tables.b]\nfile = "b.parquet"\ncolumns.at.type = "integer"\n'
        'unit = { column = "at", table = "a", target = "at" }\n'
    )
    pq.write_table(pa.table({"id": [1, 2], "at": pa.array([1, 1000], pa.timestamp("ms"))}), "a.parquet")
    pq.write_table(pa.table({"at": pa.array([1], pa.timestamp("ms"))}), "b.parquet")
    assert Database.open("t.toml")["b"].noisy_count(epsilon=1, max_rows=1) == 1
    pq.write_table(pa.table({"at": pa.array([1000], pa.timestamp("us"))}), "b.parquet")
    with pytest.raises(DataError, match="its target in another type"):
        Database.open("t.toml")


def encoded_people(*tables):
    """Each is a unit, its file's encoding, and the one that is stated."""
    database = Database(epsilon=1)
    for i, (unit, written, stated) in enumerate(tables):
        Path(f"{i}.csv").write_text(f"id\n{unit}\nann\n", written)
        database.add_private(f"t{i}", f"{i}.csv", unit="id", read={"encoding": stated} if stated else None)
    return database["t0"].concat(database["t1"]).noisy_count(epsilon=1, max_rows=1)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("unit", "written", "right", "wrong"),
    [
        ("José", "utf-8", None, "cp1252"),
        ("Nicolà", "utf-8", None, "latin1"),  # its last byte becomes a space, which is trimmed
        ("zoe\u0308", "utf-8", None, "cp1252"),
        ("Dvořák", "cp1250", "cp1250", "cp1252"),
        ("王伟", "utf-8", None, "gbk"),
        ("Рои\u0306", "utf-8", None, "latin1"),  # the first reading is composed, and the second loses a byte
        ("a~b", "utf-8", None, "shift_jis_2004"),
    ],
)
def test_a_wrong_encoding_splits_no_person_between_tables(unit, written, right, wrong, step):
    with pytest.raises(DataError, match="same bytes in two encodings"):
        encoded_people(*[(unit, written, right), (unit, written, wrong)][::step])


@pytest.mark.parametrize("other", ["utf-8", "utf-8-sig", "utf-16", "latin1", "cp850", "cp1250", "gb18030"])
def test_tables_in_two_right_encodings_share_their_people(other):
    assert encoded_people(("José", "cp1252", "cp1252"), ("José", other, other)) == 2


@pytest.mark.parametrize("file", ["t.duckdb", "t.parquet"])
def test_the_encoding_of_a_variant_gives_no_columns(file):
    with duckdb.connect("t.duckdb", config={"storage_compatibility_version": "latest"}) as db:
        db.execute("CREATE TABLE t AS SELECT unnest([7::VARIANT, 7.0::VARIANT, 7.00::VARIANT]) AS id, {'x': 1} AS s")
        db.execute("COPY t TO 't.parquet'")
    table = "t" if file == "t.duckdb" else None
    assert rows(file, **({"table": table} if table else {})) == [{"s.x": 1}] * 3
    with pytest.raises(QueryError, match=r"no column 'id\.value'"):
        PrivateTable(file, table=table, unit="id.value", missing_unit="drop", epsilon=1)


def test_no_integer_names_a_person_as_a_count_from_1970():
    Path("t.csv").write_text("id\n20240102\n")
    feather.write_feather(pa.table({"id": [20240102]}), "t.arrow")
    read = {"columns": {"id": {"type": "timestamp"}}, "date_formats": ["%Y%m%d"]}
    assert people("t.csv", "t.csv", read=read) == 1
    with pytest.raises(DataError, match="int64 and read as timestamp"):
        people("t.csv", "t.arrow", read=read)
    with pytest.raises(DataError, match="int64 and read as timestamp"):
        version_1([[20240102]], kind="timestamp")


@pytest.mark.parametrize(
    ("target", "kind", "key"),
    [(20240102, "timestamp", datetime(2024, 1, 2)), (1.1, "text", "1.1"), (datetime(2024, 1, 2), "integer", 1)],
)
def test_a_target_gets_only_the_types_that_a_unit_can(target, kind, key):
    pq.write_table(pa.table({"id": [1], "key": [target]}), "t.parquet")
    database = Database(epsilon=1)
    database.add_private("a", "t.parquet", unit="id", read={"columns": {"id": {}, "key": {"type": kind}}})
    with pytest.raises(DataError, match=rf"target a\.key is stored as .* and read as {kind}"):
        database.add_private("b", {"key": [key]}, unit=Via("key", "a", "key"), missing_unit="drop")


@pytest.mark.parametrize("file", ["t.jsonl", "t.db"])
@pytest.mark.parametrize("other", ["2", '"x"'])
def test_a_fraction_that_is_read_as_text_leads_to_no_person(file, other):
    Path("t.jsonl").write_text(f'{{"id": 1, "key": 1.10, "name": "1.10"}}\n{{"id": 2, "key": {other}, "name": 7.0}}\n')
    with closing(sqlite3.connect("t.db")) as db, db:
        db.execute("CREATE TABLE t (id int, key numeric, name)")
        db.execute("INSERT INTO t VALUES (1, 1.10, '1.10'), (2, ?, 7.0)", [other])
    read = {"columns": {"id": {}, "key": {"type": "text"}, "name": {"type": "text"}}}
    given = {"read": read, "table": "t" if file == "t.db" else None}
    with pytest.raises(DataError, match="unit 'key' has a number with a fraction"):
        PrivateTable(file, unit="key", epsilon=1, **given)
    database = Database(epsilon=1)
    database.add_private("a", file, unit="id", **given)
    database.add_private("b", {"name": ["1.10"]}, unit=Via("name", "a", "name"))
    with pytest.raises(DataError, match=r"target a\.key has a number with a fraction"):
        database.add_private("c", {"key": ["1.1"]}, unit=Via("key", "a", "key"))


def test_the_point_of_a_json_number_groups_no_thousands():
    read = {"decimal": ",", "columns": {"x": {"type": "integer"}}}
    Path("t.jsonl").write_text('{"x": "1.234"}\n{"x": 5}\n')
    assert rows("t.jsonl", **read) == [{"x": 1234}, {"x": 5}]
    Path("t.jsonl").write_text('{"x": 1.234}\n')
    with pytest.raises(DataError, match="not all integers"):
        rows("t.jsonl", **read)


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("2024-01-02T10:00:00Z", "%Y-%d-%mT%H:%M:%SZ"),
        ("2024-01-02 10:00:00+01", "%Y-%m-%d %H:%M:%S+01"),
        ("2024-01-02 10", "%Y-%m-%d %M"),
    ],
)
def test_no_format_makes_another_time_of_any_form_of_iso_8601(text, format):
    Path("t.csv").write_text(f"n,id\n1,{text}\n")
    read = {"columns": {"n": {}, "id": {"type": "timestamp"}}, "date_formats": [format]}
    with pytest.raises(DataError, match="in ISO 8601"):
        people("t.csv", read=read)
    database = Database(epsilon=1)
    database.add_private("a", "t.csv", unit="n", read=read)
    with pytest.raises(DataError, match=r"target a\.id has date_formats"):
        database.add_private("b", {"id": [datetime(2024, 1, 2, 10)]}, unit=Via("id", "a", "id"))


def test_a_format_that_agrees_with_iso_8601_can_read_a_unit():
    Path("t.csv").write_text("id\n2024-01-02T10:00:00+01:00\n2024-01-02T09:00:00Z\n")
    formats = ["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%dT%H:%M:%SZ"]
    assert people("t.csv", read={"columns": {"id": {"type": "timestamp"}}, "date_formats": formats}) == 1


@pytest.mark.parametrize("file", ["b.csv", "b.parquet", "b.db"])
def test_a_key_that_is_null_in_its_target_leads_to_no_other_spelling(file):
    Path("a.csv").write_text("id,key\n1,00\n2,0\n2,5\n")
    Path("b.csv").write_text("key\n0\n5\n")
    pq.write_table(pa.table({"key": ["0", "5"]}), "b.parquet")
    with closing(sqlite3.connect("b.db")) as db:
        db.executescript("CREATE TABLE b (key); INSERT INTO b VALUES ('0'), ('5')")
    database, columns = Database(epsilon=1), {"key": {"type": "integer"}}
    database.add_private("a", "a.csv", unit="id", read={"nulls": ["0"], "columns": {"id": {}, **columns}})
    given = {"table": "b" if file == "b.db" else None, "unit": Via("key", "a", "key"), "missing_unit": "drop"}
    with pytest.raises(DataError, match="key '0' is among the `nulls` of 'a'"):
        database.add_private("b", file, read={"columns": columns}, **given)
    if file != "b.parquet":
        Path("a.csv").write_text("id,key\n1,7\n2,0\n2,5\n")
        database = Database(epsilon=1)
        database.add_private("a", "a.csv", unit="id", read={"nulls": ["0"]})
        lines = database.add_private("b", file, read={"nulls": ["0"], "columns": columns}, **given)
        assert lines.noisy_count(epsilon=1, max_rows=1) == 1


@pytest.mark.parametrize("by_dataset", [False, True])
@pytest.mark.parametrize("keys", ["dataset", "b.jsonl", "b"])
def test_no_target_holds_a_value_that_its_nulls_spell(by_dataset, keys):
    Path("a.csv").write_text("id,key\n1,00\n2,0\n2,5\n")
    Path("b.csv").write_text("key\n0\n5\n")
    Path("b.jsonl").write_text('{"key": 0}\n{"key": 5}\n')
    ds.write_dataset(
        pa.table({"key": [0, 5], "n": [1, 1]}), "b", format="csv", partitioning=["key"], partitioning_flavor="hive"
    )
    database, format = Database(epsilon=1), ds.CsvFileFormat(convert_options=csv.ConvertOptions(null_values=["0"]))
    if by_dataset:
        database.add_private("a", ds.dataset("a.csv", format=format), unit="id")
    else:
        database.add_private("a", "a.csv", unit="id", read={"nulls": ["0"], "columns": {"key": {"type": "integer"}}})
    data, read = (ds.dataset("b.csv", format="csv"), None) if keys == "dataset" else (keys, {"nulls": ["0"]})
    with pytest.raises(DataError, match=r"a\.key has the value 0"):
        database.add_private("b", data, read=read, unit=Via("key", "a", "key"), missing_unit="drop")


def test_no_key_groups_digits_with_the_mark_of_its_targets_fractions():
    Path("a.csv").write_text("id;key\n1;1.500\n2;1500\n")
    Path("b.csv").write_text("key;n\n1.500;1\n")
    database, read = Database(epsilon=1), {"decimal": ",", "columns": {"key": {"type": "float"}}}
    database.add_private("a", "a.csv", unit="id", read={"decimal": "."})
    with pytest.raises(DataError, match=r"'1\.500' is read with the decimal mark ','"):
        database.add_private("b", "b.csv", read=read, unit=Via("key", "a", "key"))


def test_no_key_is_tidied_into_a_text_that_is_null_in_its_target():
    feather.write_feather(pa.table({"id": [1, 2], "key": ["x ", "x"]}), "a.arrow")
    Path("b.csv").write_text("key\nx \n")
    database = Database(epsilon=1)
    database.add_private("a", "a.arrow", unit="id", read={"nulls": ["x "]})
    with pytest.raises(DataError, match="among the `nulls`"):
        database.add_private("b", "b.csv", unit=Via("key", "a", "key"))


def dataset_of(format, *units):
    """As pyarrow makes it, with the first file's types."""
    write = pq.write_table if format == "parquet" else feather.write_feather
    for i, own in enumerate(units):
        write(pa.table({"id": own, "n": [i]}), f"{i}.{format}")
    return ds.dataset([f"{i}.{format}" for i in range(len(units))], format=format)


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize("first", [123456789.0, 123456789])
def test_no_dataset_hides_that_a_file_has_rounded_its_unit(format, first):
    with pytest.raises(DataError, match="unit 'id' is stored as float, and has rounded"):
        PrivateTable(dataset_of(format, [first], pa.array([123456789.0], pa.float32())), unit="id", epsilon=1)
    mixed = dataset_of(format, [type(first)(7)], pa.array([7.0], pa.float32()), [7], [7.0])
    for data in (mixed, mixed.filter(ds.field("n") >= 0), ds.dataset([mixed, ds.dataset(mixed.to_table())])):
        assert PrivateTable(data, unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1


def test_no_dataset_prints_a_fraction_that_leads_to_a_person():
    data, database = dataset_of("parquet", ["1.10"], [1.1]), Database(epsilon=1)
    with pytest.raises(DataError, match="unit 'id' is string in the dataset and double in one"):
        PrivateTable(data, unit="id", epsilon=1)
    database.add_private("a", data, unit="n")
    with pytest.raises(DataError, match=r"target a\.id is string in the dataset"):
        database.add_private("b", {"id": ["1.1"]}, unit=Via("id", "a", "id"))


def partitioned(folder, kind, unit):
    """One person, in a folder's name that is read as `kind`, and in a file."""
    Path(f"{folder}/id={folder}").mkdir(parents=True)
    pq.write_table(pa.table({"n": [1]}), f"{folder}/id={folder}/a.parquet")
    pq.write_table(rest := pa.table({"n": [2], "id": [unit]}), f"{folder}/b.parquet")
    return ds.dataset(folder, rest.schema, partitioning=ds.partitioning(pa.schema({"id": kind}), flavor="hive"))


@pytest.mark.parametrize(
    ("folder", "kind", "unit"), [("123456789", pa.float32(), 123456789.0), ("007", pa.int32(), "007")]
)
def test_no_partitioning_makes_another_person_of_a_folders_name(folder, kind, unit):
    data = partitioned(folder, kind, unit)
    for own in (data, ds.dataset([data, data])):
        with pytest.raises(DataError, match=r"unit 'id' .* partition"):
            PrivateTable(own, unit="id", epsilon=1)


@pytest.mark.parametrize(("kind", "unit"), [(pa.int8(), 7), (pa.int8(), 7.0), (pa.float32(), 7.0), (pa.string(), "7")])
def test_a_partitioning_can_give_a_unit(kind, unit):
    assert PrivateTable(partitioned("7", kind, unit), unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1


@pytest.mark.parametrize("unit", ["Ann\n\u00a0Lee", "[7,\u00a08]", '[ "\\n\u0303"]'])
def test_what_a_reader_tidies_hides_no_other_spelling(unit):
    with open("a.csv", "w", encoding="utf-8", newline="") as file:
        file.write('id,n\n"{}",1\n'.format(unit.replace('"', '""')))
    database = Database(epsilon=1)
    database.add_private("a", "a.csv", unit="id")
    with pytest.raises(DataError, match="are one value"):
        database.add_private("b", {"id": [unit]}, unit="id")


@pytest.mark.parametrize(
    ("unit", "read", "options"),
    [
        ("1.000", {"decimal": ",", "columns": {"u": {"type": "float"}}}, {}),
        ("01/02/2024 10:00", {"date_formats": ["%d/%m/%Y %H:%M"]}, {"timestamp_parsers": ["%m/%d/%Y %H:%M"]}),
    ],
)
def test_no_csv_dataset_parses_a_unit_otherwise_than_another_table(tmp_path, unit, read, options):
    (file := tmp_path / "t.csv").write_text(f"u,n\n{unit},1\n")
    dataset = ds.dataset(file, format=ds.CsvFileFormat(convert_options=csv.ConvertOptions(**options)))
    database = Database(epsilon=1)
    database.add_private("a", file, unit="u", read=read)
    with pytest.raises(DataError, match="own options for CSV"):
        database.add_private("b", dataset, unit="u")
    assert PrivateTable(dataset, unit="n", epsilon=1).schema.names == ["u", "n"]


@pytest.mark.parametrize(
    ("plain", "legacy", "late"),
    [
        (date(1500, 1, 1), date(1500, 1, 10), date(1583, 1, 1)),
        (datetime(1879, 12, 31, 23, 50, 39), datetime(1879, 12, 31, 23), datetime(1901, 1, 1)),
    ],
)
def test_a_time_that_spark_stores_in_two_calendars_names_nobody(plain, legacy, late, noise_off):
    """The first two are what it writes for one value in its two modes, in Paris."""
    for name, time_ in {"a": plain, "b": legacy, "late": late}.items():
        pq.write_table(pa.table({"id": [time_]}), f"{name}.parquet")
    assert people("late.parquet", "late.parquet") == 1
    with pytest.raises(DataError, match="another calendar"):
        people("?.parquet")
    with pytest.raises(DataError, match="another calendar"):
        version_1([[plain], [legacy]])


@pytest.mark.parametrize("number", [np.int64(5), np.True_, Decimal(5)])
@pytest.mark.parametrize("first", [date(2020, 1, 1), time(1)])
def test_no_number_passes_for_a_time(first, number, noise_off):
    assert people({"id": [1], "at": [pa.scalar(first)]}) == 1
    with pytest.raises(DataError, match="numbers among"):
        people({"id": [first, number]})


def test_an_infinite_time_in_nanoseconds_is_null_with_a_zone_too():
    with duckdb.connect("t.duckdb") as db:
        db.execute("CREATE TABLE t (a TIMESTAMPTZ_NS, b TIMESTAMPTZ_NS[])")
        db.execute("INSERT INTO t VALUES ('infinity', ['-infinity', '2020-01-01 00:00:00+00'])")
    assert rows("t.duckdb", table="t") == [{"a": None, "b": [None, datetime(2020, 1, 1)]}]
