"""Saved histograms, and the command that makes them."""

import json
import runpy
from datetime import date
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest

from pinqpy import Database, DataError, PrivateTable
from pinqpy.publish import Histogram, even, release_histogram
from tests.cli.conftest import pinqpy  # noqa: F401 (a fixture)

pytestmark = pytest.mark.usefixtures("seeded")


def released(method):
    data = {"u": range(900), "x": [0.25] * 900, "k": ["é"] * 900, "day": [date(2024, 1, 2)] * 900}
    bins = {"x": even(0, 1, 130), "k": ["é", None], "day": ["2024-01-01", "2024-02-01"]}
    return release_histogram(PrivateTable(data, unit="u", rho=1), bins, method=method, rho=1)


@pytest.mark.parametrize("method", ["flat", "tree", "filter", "sample", "partition"])
def test_a_loaded_histogram_answers_alike(method, tmp_path):
    (first := released(method)).save(tmp_path / "h")
    second = Histogram.load(tmp_path / "h")
    assert repr(second) == repr(first) and second.to_bytes() == first.to_bytes()
    assert second.marginal("x", "k", "day").intervals() == first.marginal("x", "k", "day").intervals()


def test_a_path_can_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (first := released("flat")).save("~/h")
    assert Histogram.load("~/h").to_bytes() == (tmp_path / "h").read_bytes() == first.to_bytes()


def test_saving_replaces_nothing(tmp_path):
    (tmp_path / "h").write_text("paid for")
    for path, words in [(tmp_path / "h", "exists"), (tmp_path / "no/h", "Cannot write")]:
        with pytest.raises(DataError, match=words):
            released("flat").save(path)
    assert (tmp_path / "h").read_text() == "paid for"


def test_damage_is_an_error_or_harmless(tmp_path):
    content, path = released("filter").to_bytes(), tmp_path / "h"
    flipped = (content[:i] + bytes([content[i] ^ 0x11]) + content[i + 1 :] for i in range(0, len(content), 3))
    for damaged in (*flipped, *(content[:i] for i in range(0, len(content), 97))):
        path.write_bytes(damaged)
        try:
            assert Histogram.load(path).to_bytes() == content
        except DataError as error:
            assert "damaged" in str(error)
    with pytest.raises(DataError, match="Cannot read"):
        Histogram.load(tmp_path / "missing")


@pytest.mark.parametrize(
    "method, edit, words",
    [
        ("flat", lambda header: header.update(version=3), "version 3"),
        ("flat", lambda header: header["axes"][0].update(size=10**12), "do not fit"),
        (
            "flat",
            lambda header: header["axes"][0].update(size=10**12) or header["design"].update(levels=[]),
            "do not fit",
        ),
        ("tree", lambda header: header["design"]["blur"].update(parameter=-1), "no scale"),
        ("partition", lambda header: header["axes"][0].update(size=2), "damaged"),
        ("partition", lambda header: header["design"].update(method="other"), "damaged"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(method, edit, words, tmp_path):
    with ZipFile(BytesIO(released(method).to_bytes())) as source, ZipFile(tmp_path / "h", "w") as edited:
        edit(header := json.loads(source.read("header.json")))
        for name in source.namelist():
            edited.writestr(name, json.dumps(header) if name == "header.json" else source.read(name))
    with pytest.raises(DataError, match=words):
        Histogram.load(tmp_path / "h")


@pytest.fixture
def histogram(pinqpy):  # noqa: F811
    pinqpy("init", "people.csv", "--epsilon", "2000")
    return lambda *arguments, **more: pinqpy("histogram", "people.toml", *arguments, "-e", "1000", **more)


def spent():
    return Database.open("people.toml").budget.spent.epsilon


def test_the_command_saves_a_release(histogram):
    out = histogram("age=30..60/3", 'city=Oslo, "Lima, Peru"', "id=1,2,9", "-o", "a", "--plot", "a.png").out
    assert "flat method" in out and "remaining ε = 1000" in out and Path("a.png").stat().st_size
    assert Histogram.load("a").marginal("age", "city")["count"].to_pylist() == [1, 0, 1, 0, 1, 0]
    histogram("age = 0..100", "--where", "city = 'Oslo'", "--method", "tree", "-o", "b")
    assert Histogram.load("b").shape == {"age": 100} and Histogram.load("b").count(age=31) == 1


@pytest.mark.parametrize(
    "arguments, status, words",
    [
        (["age=0..9", "-o", "people.csv"], 1, "exists"),
        (["age=0..9", "-o", "no/h"], 1, "Cannot write"),
        (["age=0..9", "-o", "h.png", "--plot", "h.png"], 2, "would replace"),
        (["age=0..9", "-o", "h", "--plot", "no/h.png"], 2, "Cannot write"),
        (["age=0..9/x", "-o", "h"], 2, "LOW..HIGH/N"),
        (["age=9..0", "-o", "h"], 1, "edges that rise"),
        (["age=0,x", "-o", "h"], 1, "'x' is not"),
        (["age=0..9", "age=1..5", "-o", "h"], 2, "twice"),
        (["city", "-o", "h"], 1, "public keys"),
    ],
)
def test_the_command_refuses_before_the_charge(histogram, arguments, status, words):
    assert words in histogram(*arguments, status=status).err
    assert spent() == 0 and not list(Path().glob("h*")) and Path("people.csv").read_text().startswith("id,")


def test_a_release_survives_an_output_that_is_taken_meanwhile(histogram, monkeypatch, tmp_path):
    def slowly(*arguments, **options):
        Path("h").write_text("another's")
        return release_histogram(*arguments, **options)

    monkeypatch.setattr("pinqpy.cli.histogram.release_histogram", slowly)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    message = histogram("age=0..100", "-o", "h", status=1).err
    [spare] = tmp_path.glob("pinqpy-*/*")
    assert str(spare) in message and Histogram.load(spare).count() == 4 and Path("h").read_text() == "another's"


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(examples)
    runpy.run_path(str(examples / "histogram.py"), run_name="__main__")
    assert "partition method" in capsys.readouterr().out and len(list(tmp_path.glob("*.png"))) == 2
