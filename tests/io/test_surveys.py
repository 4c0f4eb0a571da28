from datetime import date, datetime
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest

from pinqpy import Database, DataError, PrivateTable, QueryError, Via
from pinqpy.cli.main import run
from pinqpy.io.files import ReadOptions, read
from tests.io.opened import rows

pytestmark = pytest.mark.usefixtures("here")
WRITERS = {"t.dta": pyreadstat.write_dta, "t.sav": pyreadstat.write_sav, "t.xpt": pyreadstat.write_xport}
CODEBOOK = {"public_codebook": True}
CHOSEN = Path(__file__).parent / "data/chosen.sas7bdat"
"""Four compressed rows, from ReadStat's writer. The second one's numbers spell a header that states two rows."""


def survey(file, health, age=30.0):
    """A refusal is 9 in SPSS, and .a in Stata."""
    refused = "a" if file == "t.dta" else 9
    frame = pd.DataFrame({"health": [refused if code == 9 else code for code in health], "age": age})
    labels = {"health": {1: "poor", 2: "fair", 3: "good", refused: "refused"}, "age": {refused: "refused"}}
    missing = {"missing_user_values" if file == "t.dta" else "missing_ranges": {name: [refused] for name in labels}}
    WRITERS[file](frame, file, variable_value_labels=labels, **missing)


@pytest.mark.parametrize("file", WRITERS)
def test_values_and_types_come_back_whatever_the_rows(file):
    columns = {
        "PAY": [0.5, None],
        "TOWN": ["Ayr", None],
        "BORN": [date(1950, 3, 14), None],
        "SEEN": [datetime(2024, 1, 2, 3, 4, 5), None],
    }
    WRITERS[file](pd.DataFrame(columns), file)
    table = read(file)
    assert table.to_pydict() == columns
    formats = getattr(pyreadstat, WRITERS[file].__name__.replace("write", "read"))(file)[1].original_variable_types
    gaps = pd.DataFrame({"PAY": [1.0], "TOWN": "", "BORN": float("nan"), "SEEN": float("nan")})
    WRITERS[file](gaps, file, variable_format={name: formats[name] for name in ("BORN", "SEEN")})
    assert read(file).schema == table.schema


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("last", [[], ["z"]])
def test_no_row_decides_whether_the_blank_rows_of_a_transport_file_are_read(version, last):
    frame = pd.DataFrame({"A": ["x", "", *[""] * 100, *last], "B": ["", "y", *[""] * 100, *last]})
    pyreadstat.write_xport(frame, "t.xpt", file_format_version=version)
    assert [row["A"] for row in rows("t.xpt", columns=["A"])] == ["x", None, *last]


@pytest.mark.parametrize("last", [[], [2.0]])
@pytest.mark.parametrize("listed", ["A", "B"])
def test_no_row_decides_whether_numbers_of_blank_bytes_are_read(listed, last):
    numbers = [1.0, 3.687825414344431e-40, *[3.687825414344431e-40] * 100, *last]
    pyreadstat.write_xport(pd.DataFrame({"A": ["", "x", *[""] * (100 + len(last))], "B": numbers}), "t.xpt")
    assert len(rows("t.xpt", columns=[listed])) == 2 + len(last)


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_of_several_data_sets_is_refused(version):
    pyreadstat.write_xport(pd.DataFrame({"A": [1.0]}), file := Path("t.xpt"), file_format_version=version)
    file.write_bytes(file.read_bytes() + file.read_bytes()[240:])  # all but the library's own header
    with pytest.raises(DataError, match="several data sets"):
        read(file)


def test_statas_months_and_quarters_are_their_first_days():
    frame = pd.DataFrame({"month": [770.0, 1e30], "quarter": [-1.0, 0]})
    pyreadstat.write_dta(frame, "t.dta", variable_format={"month": "%tm", "quarter": "%tq"})
    expected = {"month": [date(2024, 3, 1), None], "quarter": [date(1959, 10, 1), date(1960, 1, 1)]}
    assert read("t.dta").to_pydict() == expected


@pytest.mark.parametrize("file", ["t.dta", "t.sav"])
def test_labels_are_keys_only_when_the_codebook_is_public(file, noise_off):
    survey(file, [1, 3, 3, 9])
    assert read(file)["health"].to_pylist() == [1, 3, 3, None]
    assert PrivateTable(file, epsilon=1).schema["health"].keys is None
    table = PrivateTable(file, epsilon=1, read=CODEBOOK)
    counts = table.sql("SELECT health, COUNT(*) AS n FROM t GROUP BY 1", epsilon=1).to_arrow().to_pydict()
    assert dict(zip(counts["health"], counts["n"], strict=True)) == {"poor": 1, "fair": 0, "good": 2, None: 1}
    assert table.schema["age"].type == "double"
    with pytest.raises(QueryError, match="ordered categories"):
        table.where("health >= 'fair'")


def test_a_code_with_no_label_stops_the_opening_and_never_becomes_a_key():
    survey("t.sav", [1])
    assert run(["init", "t.sav", "-e", "1", "--set", "public_codebook=true"]) == 0
    assert Database.open("t.toml")["t"].schema["health"].keys.to_pylist() == ["poor", "fair", "good", None]
    survey("t.sav", [1, 7])
    with pytest.raises(DataError, match=r"'health' have no label.*labels = false"):
        Database.open("t.toml")
    codes = PrivateTable("t.sav", epsilon=1, read=CODEBOOK | {"columns": {"health": {"labels": False}}})
    assert codes.schema["health"].keys is None


def test_another_formats_categories_are_no_codebook():
    pd.DataFrame({"name": pd.Categorical(["Ann"])}).to_feather("t.feather")
    with pytest.raises(DataError, match="have a codebook"):
        PrivateTable("t.feather", epsilon=1, read=CODEBOOK)
    assert PrivateTable("t.feather", epsilon=1).schema["name"].keys is None


@pytest.mark.parametrize("file", WRITERS)
def test_a_file_that_is_cut_short_is_no_shorter_table(file):
    WRITERS[file](pd.DataFrame({"age": [30.0] * 500}), file)
    Path(file).write_bytes(Path(file).read_bytes()[:-2048])
    with pytest.raises(DataError, match="Save it again"):
        read(file)


def test_a_code_in_nulls_is_missing_and_no_key():
    frame = pd.DataFrame({"health": [1.0, -99], "age": [-99.0, 30]})
    labels = {"health": {1: "poor", -99: "refused"}, "age": {-99: "refused"}}
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels)
    settings = CODEBOOK | {"nulls": ["-99"]}
    assert rows("t.sav", **settings) == [{"health": "poor", "age": None}, {"health": None, "age": 30}]
    assert PrivateTable("t.sav", epsilon=1, read=settings).schema["health"].keys.to_pylist() == ["poor", None]


def test_no_file_changes_how_another_files_values_are_spelt():
    Path("t").mkdir()
    pd.DataFrame({"x": [0.1]}, dtype="float32").to_stata("t/a.dta", write_index=False)
    pd.DataFrame({"x": [0.5]}).to_stata("t/b.dta", write_index=False)
    assert rows("t", columns={"x": {"type": "text"}}) == [{"x": "0.1"}, {"x": "0.5"}]


@pytest.mark.parametrize("labels", [{"g": {1: "x", 2: "rare"}}, {"g": {1: "y"}}, {}])
def test_one_files_labels_add_no_keys(labels):
    pyreadstat.write_dta(pd.DataFrame({"g": [1]}), "a.dta", variable_value_labels={"g": {1: "x"}})
    pyreadstat.write_dta(pd.DataFrame({"g": [1]}), "b.dta", variable_value_labels=labels)
    with pytest.raises(DataError, match="labels of 'g' differ"):
        PrivateTable("*.dta", epsilon=1, read=CODEBOOK)
    assert rows("*.dta", **CODEBOOK, columns={"g": {"labels": False}}) == [{"g": 1}] * 2


@pytest.mark.parametrize("files", ["a.dta", "*.dta"])
def test_a_person_is_a_code_whatever_its_labels(files, noise_off):
    for file, labels in {"a.dta": {7: "Ann", 8: "Ann"}, "b.dta": {7: "Ann Lee", 8: "Bo"}}.items():
        pyreadstat.write_dta(pd.DataFrame({"id": [7, 8]}), file, variable_value_labels={"id": labels})
    assert PrivateTable(files, epsilon=1, unit="id", read=CODEBOOK).noisy_count(epsilon=1, max_rows=1) == 2


@pytest.mark.parametrize(("page", "words"), [(1255, ["שם", "דן", "רות"]), (1258, ["Ho", "An", "Chi"])])
@pytest.mark.parametrize("is_stated", [False, True])
def test_no_cell_gives_its_last_letter_to_the_next_row(page, words, is_stated):
    pyreadstat.write_sav(pd.DataFrame({"name": ["@@", "@@@"]}), "t.sav", variable_value_labels={"name": {"@@": "~~"}})
    content = Path("t.sav").read_bytes().replace((65001).to_bytes(4, "little"), page.to_bytes(4, "little"))
    content = content.replace(b"\5\0\0\0UTF-8", b"\6\0\0\0CP%d" % page)
    for mark, word in zip((b"@@@", b"@@", b"~~"), words[::-1], strict=True):
        content = content.replace(mark, word.encode(f"cp{page}"))
    Path("t.sav").write_bytes(content)
    stated = {"encoding": f"cp{page}"} if is_stated else {}
    assert read("t.sav", ReadOptions(**stated))["name"].to_pylist() == words[1:]
    Path("t.sav").write_bytes(content.replace(words[2].encode(f"cp{page}"), b"   "))
    assert read("t.sav", ReadOptions(**stated, **CODEBOOK))["name"].to_pylist() == [words[0], None]


def test_an_old_stata_files_cells_are_utf8_where_they_can_be():
    pyreadstat.write_dta(pd.DataFrame({"name": ["José"]}), "a.dta", version=13)
    pd.DataFrame({"name": ["José"]}).to_stata("b.dta", version=114, write_index=False)
    assert rows("*.dta") == [{"name": "José"}] * 2


def plain_sas():
    content = bytearray(CHOSEN.read_bytes())
    content[62770] = 0  # the second row's first byte
    return content


def test_no_row_of_a_sas_file_says_how_many_there_are():
    Path("t.sas7bdat").write_bytes(plain_sas())
    assert len(read("t.sas7bdat")) == 4
    with pytest.raises(DataError, match="taken for its header"):
        read(CHOSEN)


def test_no_first_row_of_a_sas_file_says_where_the_others_start():
    content = plain_sas()
    content[1024 + 17] = 2  # its page may have plain rows too
    Path("t.sas7bdat").write_bytes(content)
    assert len(read("t.sas7bdat")) == 4
    content[216:224] = b"9.0000M0"
    Path("t.sas7bdat").write_bytes(content)
    with pytest.raises(DataError, match="where its rows start"):
        read("t.sas7bdat")


def test_a_sas_file_in_an_encoding_that_python_lacks_is_read():
    content = plain_sas()
    content[70] = 119  # EUC-TW
    Path("t.sas7bdat").write_bytes(content)
    assert len(read("t.sas7bdat")) == 4


def test_a_target_that_its_file_declares_missing_gives_its_key_to_nobody_else(noise_off):
    def with_target(missing):
        people = pd.DataFrame({"id": [1, 2, 3], "key": [missing, "00", "5"]})
        pyreadstat.write_sav(people, "a.sav", missing_ranges={"key": ["0"]})
        database = Database(epsilon=1)
        database.add_private("a", "a.sav", unit="id", read={"columns": {"id": {}, "key": {"type": "integer"}}})
        return database.add_private("b", {"key": [0]}, unit=Via("key", "a", "key"))

    assert with_target("").noisy_count(epsilon=1, max_rows=1) == 1
    with pytest.raises(DataError, match=r"target a\.key has text that its file declares missing"):
        with_target("0")
