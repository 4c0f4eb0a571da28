import json
import shlex
import tomllib
from pathlib import Path

import pytest


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def settings(name="people.toml"):
    return tomllib.loads(Path(name).read_text("utf-8"))


def test_the_draft_has_names_and_types_and_nothing_from_the_rows(pinqpy):
    pinqpy("init", "people.csv", "--epsilon", "4", "--delta", "1e-6", "--unit", "id")
    columns = {"id": {"type": "integer"}, "age": {"type": "integer"}, "city": {"type": "text"}}
    reading = {"delimiter": ",", "skip": 0, "header": True, "rule": False, "multiline": False}
    reading |= {"decimal": ".", "thousands": False, "encoding": "utf-8", "nulls": []}
    assert settings() == {
        "version": 2,
        "ledger": "people.ledger",
        "reuse": True,
        "data_version": "1",
        "budget": {"epsilon": 4, "delta": 1e-6},
        "tables": {"people": {"file": "people.csv", "unit": "id", **reading, "columns": columns}},
    }
    assert not any(value in files()["people.toml"] for value in (b"Oslo", b"31", b"59"))


@pytest.mark.parametrize(
    ("file", "argument", "dataset", "table"),
    [
        ("2024 Q1 (it's).CSV", "2024 Q1 (it's).CSV", "2024 Q1 (it's).toml", "t_2024_q1_it_s"),
        ("a/order.csv", "a/order.csv", "a/order.toml", "order"),
        ("sales/1.csv", "sales", "sales.toml", "sales"),
        ("sales/1.csv", "sales/*.csv", "sales.toml", "sales"),
    ],
)
def test_the_suggested_query_works(pinqpy, noise_off, file, argument, dataset, table):
    Path(file).parent.mkdir(exist_ok=True)
    Path("people.csv").rename(file)
    suggestion = pinqpy("init", argument, "-e", "1").out.splitlines()[-1]
    assert list(settings(dataset)["tables"]) == [table]
    assert json.loads(pinqpy(*shlex.split(suggestion)[1:], "--format", "json").out)["rows"] == [{"n": 4}]


@pytest.mark.parametrize("gone", [None, "people.toml", "people.ledger"])
def test_nothing_is_overwritten(pinqpy, gone):
    pinqpy("init", "people.csv", "-e", "1")
    if gone:
        Path(gone).unlink()
    before = files()
    assert "never overwrites" in pinqpy("init", "people.csv", "-e", "9", status=1).err
    assert files() == before


def test_only_init_starts_a_ledger(pinqpy):
    pinqpy("init", "people.csv", "-e", "1")
    assert "never overwrites" in pinqpy("init", "people.toml", status=1).err
    Path("people.ledger").unlink()
    for command in (["budget"], ["history"], ["shell"], ["query", "SELECT COUNT(*) FROM people", "-e", "1"]):
        assert "is missing" in pinqpy(command[0], "people.toml", *command[1:], status=1).err
    pinqpy("init", "people.toml")
    assert Path("people.ledger").exists()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ([], 2, "--epsilon"),
        (["-e", "nan"], 1, "finite"),
        (["-e", "1", "--zcdp"], 1, "delta"),
        (["-e", "1", "--unit", "idd"], 1, "Did you mean 'id'"),
        (["-e", "1", "--set", "skipp=1"], 1, "Did you mean 'skip'"),
        (["-e", "1", "--set", "skip"], 2, "NAME=VALUE"),
        (["-e", "1", "--output", "nowhere/x.toml"], 1, "nowhere"),
    ],
)
def test_a_failure_leaves_nothing(pinqpy, options, status, message):
    assert message in pinqpy("init", "people.csv", *options, status=status).err
    assert list(files()) == ["people.csv"]


def test_an_ambiguous_file_takes_settings(pinqpy):
    Path("people.csv").write_text("zip;pay;day\n01067;1.234;01/02/2024\n")
    assert "--set" in pinqpy("init", "people.csv", "-e", "1", status=1).err
    options = ["--set", "decimal=,", "--set", "date_formats=%d/%m/%Y", "--set", "columns.pay.bounds=[0, 9]"]
    assert "warning: Column 'zip'" in pinqpy("init", "people.csv", "-e", "1", *options).err
    assert settings()["tables"]["people"]["columns"]["pay"] == {"type": "integer", "bounds": [0, 9]}
    assert pinqpy("shell", "people.toml").err == ""


def test_the_unit_can_change_until_the_first_query(pinqpy):
    pinqpy("init", "people.csv", "-e", "1")
    drafted = Path("people.toml").read_text()
    Path("people.toml").write_text(drafted.replace('#   unit = "customer_id"', 'unit = "id"'))
    pinqpy("shell", "people.toml")
    Path("people.toml").write_text(drafted)
    assert "same unit" in pinqpy("shell", "people.toml", status=1).err


def test_a_key_that_few_json_rows_have_is_not_drafted_but_can_be_added(pinqpy):
    rows = [{"age": 30 + i, "died": None} for i in range(5)] + [{"Ann Lee": 1, "Bo Ek": "x", "died": True, "own": 2}]
    Path("events.jsonl").write_text("\n".join(map(json.dumps, rows)))
    said = pinqpy("init", "events.jsonl", "-e", "1", "--set", "columns.own.type=integer").err
    assert "'Ann Lee' is left out" in said and "'Bo Ek'" in said
    assert set(settings("events.toml")["tables"]["events"]["columns"]) == {"age", "died", "own"}
    draft = Path("events.toml").read_text()
    assert "Ann" not in draft
    Path("events.toml").write_text(f'{draft}"Ann Lee" = {{}}\n')
    pinqpy("query", "events.toml", 'SELECT COUNT("Ann Lee") FROM events', "-e", "0.1")


def test_a_rare_unit_is_drafted_and_nothing_but_rare_keys_is_an_error(pinqpy):
    Path("events.jsonl").write_text('{"id": 1}\n{"Ann": 1}\n{"Bo": 1}\n')
    assert "Most rows lack each" in pinqpy("init", "events.jsonl", "-e", "1", status=1).err
    pinqpy("init", "events.jsonl", "-e", "1", "--unit", "id", "--set", "missing_unit=drop")
    assert list(settings("events.toml")["tables"]["events"]["columns"]) == ["id"]
