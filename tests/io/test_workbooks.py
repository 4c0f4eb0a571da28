import struct
import sys
import zipfile
from datetime import date, datetime, time
from functools import partial
from pathlib import Path

import pytest
import xlsxwriter

from pinqpy import Database, DataError, DataWarning, PrivateTable
from pinqpy.cli.main import run
from pinqpy.io.dataset import load as load_dataset
from pinqpy.io.files import ReadOptions, read
from pinqpy.io.records import XLS

pytestmark = pytest.mark.usefixtures("here")


def save(corner=(0, 0), **sheets):
    with xlsxwriter.Workbook("t.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(corner[0] + i, corner[1], row)
            if name == "hidden":
                sheet.hide()


def load(*rows, corner=(0, 0), **options):
    save(corner, only=rows)
    return read("t.xlsx", ReadOptions(**options)).to_pydict()


@pytest.mark.parametrize("corner", [(0, 0), (3, 4)])
def test_cells_keep_their_values_wherever_the_table_starts(corner):
    columns = {
        "id": [12345678901234, -2],
        "pay": [0.1234567890123456, 1e-9],
        "born": [date(1990, 3, 14), None],
        "seen": [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5)],
        "ok": [True, False],
        "name": ["Zoë", None],
    }
    assert load(list(columns), *zip(*columns.values(), strict=True), corner=corner) == columns


def test_formulas_that_show_nothing_make_no_row():
    with xlsxwriter.Workbook("own.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["n", 1])
        sheet.write_formula(2, 0, '=IF(B3="","",B3)', None, "none")
    with zipfile.ZipFile("own.xlsx") as own, zipfile.ZipFile("t.xlsx", "w") as copy:
        for name in own.namelist():
            copy.writestr(name, own.read(name).replace(b"<v>none</v>", b"<v></v>"))
    assert read("t.xlsx", ReadOptions(header=True)).to_pydict() == {"n": [1]}


def test_a_sheet_as_people_type_it():
    rows = [
        ["Staff"],
        [],
        ["id", " town ", 2022, "at"],
        [1, " Ayr", "5", time(9)],
        [],
        ["2", 7, 6, None],
        ["Total", None, 11],
    ]
    with pytest.warns(DataWarning, match="title"), pytest.raises(DataError, match="'footer': 1"):
        load(*rows, corner=(0, 1), header=True)
    expected = {"id": [1, 2], "town": ["Ayr", "7"], "2022": [5, 6], "at": ["09:00:00", None]}
    assert load(*rows, corner=(0, 1), skip=2, footer=1, header=True) == expected


def test_no_cell_of_text_changes_a_number():
    rows = [["x"], [3.125], ["3,5"], ["4,25"]]
    with pytest.raises(DataError, match="'3,5'"):
        load(*rows, types={"x": "float"})
    assert load(*rows, decimal=",") == {"x": [3.125, 3.5, 4.25]}
    assert load(["x"], [3], [2.5], types={"x": "text"}) == {"x": ["3", "2.5"]}


def test_numbers_that_are_typed_as_text_are_judged_once_and_apart_from_the_others():
    assert load(["x", "y"], [3.125, "1,234.5"]) == {"x": [3.125], "y": [1234.5]}
    with pytest.raises(DataError, match="decimal mark or thousands"):
        load(["x", "y"], [3.5, "1,234"])
    save(only=[["x", "y"], [3.125, "1.234,5"]])
    assert run(["init", "t.xlsx", "-e", "1"]) == 0
    save(only=[["x", "y"], ["3.125", 3.125], [None, "1.234,5"]])
    assert load_dataset("t.toml").tables[0].source.read_public().to_pydict() == {
        "x": [3.125, None],
        "y": [3.125, 1234.5],
    }


def test_table_is_the_sheet_and_init_records_it():
    save(staff=[["n"], [1]], hidden=[["m"], [2]])
    assert run(["init", "t.xlsx", "-e", "1"]) == 0
    save(notes=[["k"], [3]], staff=[["n"], [1]])
    assert Database.open("t.toml")["t"].schema.names == ["n"]
    with pytest.raises(DataError, match=r"sheets 'notes', 'staff'.*table='notes'"):
        PrivateTable("t.xlsx", epsilon=1)
    with pytest.raises(DataError, match="Did you mean 'staff'"):
        PrivateTable("t.xlsx", table="Staf", epsilon=1)
    assert PrivateTable("t.xlsx", table="notes", epsilon=1).schema.names == ["k"]
    save(staff=[["n"], [1], [1.5]])
    with pytest.raises(DataError, match="not all integers"):
        Database.open("t.toml")


def test_what_cannot_be_read_says_why(monkeypatch):
    with pytest.raises(DataError, match="empty"):
        load()
    Path("t.xlsx").write_text("a,b\n1,2\n")
    with pytest.raises(DataError, match=r"no \.xlsx workbook"):
        read("t.xlsx")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(DataError, match=r"pinqpy\[excel\]"):
        read("t.xlsx")


def test_no_break_spaces_are_spaces():
    rows = [["home\u00a0town", "seen"], ["New\u00a0York\u00a0", "31\u00a0Jan\u00a02024 3:04\u202fPM"]]
    assert load(*rows) == {"home town": ["New York"], "seen": [datetime(2024, 1, 31, 15, 4)]}


@pytest.mark.parametrize(("name", "cells"), [("Date of birth", [21000, 33001]), ("x", [45123, 45124.5, 44001])])
def test_numbers_that_may_be_dates_are_named_until_their_type_is_stated(name, cells, recwarn):
    rows = [[name], *([cell] for cell in cells)]
    with pytest.warns(DataWarning, match=f"'{cells[0]}'.*serial number for a date"):
        load(*rows)
    assert load(*rows, types={name: "float"}) == {name: cells}
    load(["day", "pay"], [1, 40000], [31, 45500], [2, 50000])
    assert not recwarn


def test_a_number_that_excel_may_have_cut_to_15_digits_names_nobody(noise_off):
    save(only=[["id"], [999999999999999], ["999999999999999"]])
    assert PrivateTable("t.xlsx", unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1
    save(only=[["id"], [4111111111111110], ["4111111111111111"]])
    with pytest.raises(DataError, match="up to 15 digits"):
        PrivateTable("t.xlsx", unit="id", epsilon=1)


@pytest.mark.parametrize("runs", [("Ann ", "Lee"), ("Ann", " Lee"), ("Ann", " ", "Lee")])
def test_a_name_in_several_styles_keeps_its_spaces(runs, noise_off):
    with xlsxwriter.Workbook("own.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["id", "Ann Lee"])
        sheet.write_rich_string(2, 0, runs[0], book.add_format({"bold": True}), *runs[1:])
    with zipfile.ZipFile("own.xlsx") as own, zipfile.ZipFile("t.xlsx", "w") as copy:
        for name in own.namelist():  # XML lets the outermost element say it for all
            keep = b' xml:space="preserve"'
            copy.writestr(name, own.read(name).replace(keep, b"").replace(b"<sst", b"<sst" + keep))
    assert PrivateTable("t.xlsx", unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("a b", '<r><t>a</t></r><r><t xmlns:q="q"> b</t></r>'),
        ("a b", "<r><t>a</t></r><r><t><![CDATA[ b]]></t></r>"),
        ("a b", "<r><t>a</t></r><r><!-- bold --><t> b</t></r>"),
        ("a b", "<t>a </t><r><t>b</t></r>"),
        ("<r><t> b", "<t><![CDATA[<r><t> b]]></t>"),
    ],
)
def test_a_text_is_one_person_however_its_runs_are_written(text, runs, noise_off):
    save(only=[["id"], [f"x{text}"], ["runs"]])
    with zipfile.ZipFile(Path("t.xlsx").rename("own.xlsx")) as own, zipfile.ZipFile("t.xlsx", "w") as copy:
        for name in own.namelist():
            copy.writestr(name, own.read(name).replace(b"<t>runs</t>", runs.replace("<t>", "<t>x", 1).encode()))
    assert PrivateTable("t.xlsx", unit="id", epsilon=1).noisy_count(epsilon=1, max_rows=1) == 1


@pytest.mark.parametrize("runs", ["", "<r><t> a</t></r>"])
@pytest.mark.parametrize("name", ["t.ods", "t.xlsx", "t.xls", "T.XLSX", "T.XLS"])
def test_an_opendocument_file_is_refused_under_any_name(name, runs):
    row = '<table:table-row><table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    with zipfile.ZipFile(name, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("object.xml", runs)
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="S">{row}</table:table>')
    with pytest.raises(DataError, match="Save it"):
        read(name)


@pytest.mark.parametrize("name", ["T.XLS", "T.XLSX", "T.XLSM"])
def test_a_name_in_capitals_takes_no_workbook_past_the_checks_of_its_format(name):
    save(sheet=[["note"], ["a😀b"]])
    old, new = Path(__file__).with_name("data") / "whole.xls", Path("t.xlsx")
    own, other = (file.read_bytes() for file in ((old, new) if name == "T.XLS" else (new, old)))
    Path(name).write_bytes(own)
    assert read(name, ReadOptions(header=True)).to_pylist() == [{"note": "a😀b"}]
    Path(name).write_bytes(other)
    with pytest.raises(DataError, match="another format"):
        read(name, ReadOptions(header=True))


def record(kind, content=b""):
    return struct.pack("<2H", kind, len(content)) + content


def records(version, *cells, gap=b""):
    start = partial(struct.pack, "<2H12x", version)
    name = b"\1\0S" if version == 0x600 else b"\1S"
    sheet = record(0x85, struct.pack("<I2x", 34 + len(name) + len(gap)) + name)
    return b"".join([record(0x809, start(5)), sheet, record(10), gap, record(0x809, start(16)), *cells, record(10)])


def save_xls(version, *cells, gap=b"", name="Workbook", embedded=b""):
    """A compound file with a sector each for its table, its directory, its small table and its small streams."""
    book = records(version, *cells, gap=gap)
    head = struct.pack("<16x5H10x2I4x5I", 62, 3, 0xFFFE, 9, 6, 1, 1, 4096, 2, 1, 2**32 - 2, 0) + bytes(4)
    entries = [("Root Entry", 5, -1, 1, 3, 512), (name, 2, 2 if embedded else -1, -1, 0, len(book))]
    entries += [("MBD00000001", 1, -1, 3, 0, 0), ("Workbook", 2, -1, -1, 4, len(embedded))] * bool(embedded)
    directory = b"".join(
        struct.pack("<64sH2B3i36x2I4x", own.encode("utf-16-le"), 2 * len(own) + 2, kind, 1, -1, *places)
        for own, kind, *places in entries
    )
    links = struct.pack("<4i", -3, -2, -2, -2), struct.pack("<8i", 1, 2, 3, -2, 5, 6, 7, -2)
    first, table, small = (own.ljust(512, b"\xff") for own in (XLS + head, *links))
    streams = book.ljust(256, b"\0") + embedded.ljust(256, b"\0")
    Path("t.xls").write_bytes(first + table + directory.ljust(512, b"\0") + small + streams)


@pytest.mark.parametrize("kind", [0xD6, 0x204, 0x207])
def test_no_text_of_an_xls_file_is_read_in_part(kind):
    formula = record(6, bytes(12) + b"\xff\xff" + bytes(6) + b"\3\0\x1e\1\0")
    before, place = (formula, b"") if kind == 0x207 else (b"", bytes(6))
    save_xls(0x600, before, record(kind, place + b"\6\0\0annlee"))
    assert read("t.xls", ReadOptions(header=False)).to_pylist() == [{"column1": "annlee"}]
    save_xls(0x600, before, record(kind, place + b"\6\0\0ann"), record(0x3C, b"\0lee"))
    with pytest.raises(DataError, match="a long text"):
        read("t.xls", ReadOptions(header=False))


def test_no_gap_before_a_sheet_hides_its_records():
    save_xls(0x600, record(0x204, bytes(6) + b"\6\0\0ann"), record(0x3C, b"\0lee"), gap=bytes(2))
    with pytest.raises(DataError, match="damaged"):
        read("t.xls", ReadOptions(header=False))


@pytest.mark.parametrize("name", ["Workbook", "WORKBOOK", "Book"])
def test_an_embedded_workbook_is_neither_read_nor_held_against_the_file(name):
    other = records(0x600, record(0x204, bytes(6) + b"\6\0\0bob"), record(0x3C, b"\0lee"))
    save_xls(0x600, record(0x204, bytes(6) + b"\3\0\0ann"), name=name, embedded=other)
    assert read("t.xls", ReadOptions(header=False)).to_pylist() == [{"column1": "ann"}]


@pytest.mark.parametrize("own", [{}, {"name": "Book"}, {"name": "Book", "embedded": records(0x600)}])
def test_no_encoding_is_guessed_for_a_workbook_from_before_excel_97(own):
    save_xls(0x500, record(0x204, bytes(6) + b"\3\0" + "Аня".encode("cp1251")), **own)
    with pytest.raises(DataError, match="before Excel 97"):
        read("t.xls", ReadOptions(header=False))
