import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

COUNT = "SELECT COUNT(*) AS n FROM people"
BY_CITY = "SELECT city, COUNT(*) AS n FROM people WHERE city IN ('Lima', 'Oslo') GROUP BY 1"


@pytest.fixture
def query(pinqpy):
    pinqpy("init", "people.csv", "-e", "1")
    return lambda sql, *options, **how: pinqpy("query", "people.toml", sql, *options, **how)


def spent(pinqpy):
    return json.loads(pinqpy("budget", "people.toml", "--format", "json").out)["spent"]["epsilon"]


def process(*arguments, **how):
    return subprocess.run([sys.executable, "-m", "pinqpy", *arguments], **{"capture_output": True, **how})


def test_formats(query, noise_off):
    table = query(BY_CITY, "-e", "0.1")
    assert ("Oslo  3 ± 30" in table.out, "remaining ε = 0.9" in table.out, table.err) == (True, True, "")
    assert query(BY_CITY, "-e", "0.1", "--format", "csv").out == '"city","n"\n"Lima",1\n"Oslo",3\n'
    document = json.loads(query("-", "-e", "0.1", "--format", "json", "--intervals", stdin=COUNT).out)
    assert document["rows"] == [{"n": 4, "n_low": -26, "n_high": 34}]
    assert (document["cost"]["epsilon"], document["remaining"]["epsilon"]) == (0.1, 0.8)  # one was reused


def test_max_total_bounds_a_sum_whose_margin_is_otherwise_unknown(pinqpy, noise_off):
    pinqpy("init", "people.csv", "-e", "9", "--unit", "id")
    ask = "people.toml", "SELECT SUM(age) FROM people", "-e", "1"
    assert "unknown" in pinqpy("explain", *ask).out
    assert "142 ± 120" in pinqpy("query", *ask, "--max-total", "40").out


def test_parameters_and_within(query, noise_off):
    options = ["--param", "age=40", "--param", "city=Oslo", "--within", "30"]
    assert "2 ± 30" in query(f"{COUNT} WHERE age > $age AND city = $city", *options).out


@pytest.mark.parametrize(
    ("sql", "options", "status", "message"),
    [
        (COUNT, [], 2, "--epsilon"),
        (COUNT, ["-e", "2"], 1, "1 of 1 remains"),
        (COUNT, ["-e", "-1"], 1, "negative"),
        ("SELECT * FROM people", ["-e", "1"], 1, "error: "),
        ("SELECT COUNT(agee) FROM people", ["-e", "1"], 1, "Did you mean 'age'"),
        (f"{COUNT} GROUP BY city", ["-e", "1"], 1, "In the dataset file"),
        (COUNT, ["-e", "1", "--format", "xml"], 2, "xml"),
        (COUNT, ["-e", "1", "--plot", "people.ledger"], 2, ".png"),
        (COUNT, ["-e", "1", "--plot", "nowhere/x.png"], 2, "Cannot write"),
        ("SELECT DISTINCT age > 40 FROM people", ["-e", "1", "--plot", "x.png"], 2, "keys alone"),
        ("SELECT COUNT(*) > 2 AS many, 1 AS one FROM people", ["-e", "1", "--plot", "x.png"], 2, "nothing to plot"),
        ("SELECT age > 40 FROM people GROUP BY 1 ORDER BY COUNT(*)", ["-e", "1", "--plot", "x.png"], 2, "keys alone"),
        (f"{COUNT} GROUP BY city", ["-e", "1"], 1, "pinqpy init with --delta"),
        (f"{COUNT} WHERE age > $age", ["-e", "1"], 1, "--param NAME=VALUE"),
        (f"{COUNT} a JOIN people b USING (id)", ["-e", "1"], 1, "--max-matches"),
        (COUNT, ["-e", "2", "--plot", "x.png"], 1, "remains"),
    ],
)
def test_a_refusal_costs_nothing(pinqpy, query, sql, options, status, message):
    result = query(sql, *options, status=status)
    assert (message in result.err, result.out, spent(pinqpy)) == (True, "", 0)
    assert not Path("x.png").exists()


def test_a_plot_without_matplotlib_costs_nothing(pinqpy, query, monkeypatch):
    monkeypatch.delitem(sys.modules, "pinqpy.api.plots", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    assert "matplotlib" in query(COUNT, "-e", "1", "--plot", "x.png", status=1).err
    assert spent(pinqpy) == 0


def test_sql_can_start_with_a_comment(query, noise_off):
    assert query(f"-- how many\n{COUNT}", "-e", "1", "--format", "csv").out.split() == ['"n"', "4"]


def test_plots_and_explain(pinqpy, query):
    assert "± 30" in pinqpy("explain", "people.toml", COUNT, "-e", "0.1", "--plot", "margins.svg").out
    assert spent(pinqpy) == 0
    query(BY_CITY, "-e", "0.1", "--plot", "cities.svg")
    assert "Oslo" in Path("cities.svg").read_text()
    assert "95% margin" in Path("margins.svg").read_text()
    query("SELECT COUNT(*) > 2 AS many, COUNT(*) / 2 AS half FROM people", "-e", "0.1", "--plot", "half.svg")
    assert "half" in Path("half.svg").read_text()


def test_history_gives_answers_again_without_the_data(pinqpy, query):
    paid = query(BY_CITY, "-e", "0.25", "--format", "csv").out
    Path("people.csv").unlink()
    assert pinqpy("history", "people.toml", "1", "--format", "csv").out == paid
    assert BY_CITY in pinqpy("history", "people.toml").out
    (record,) = json.loads(pinqpy("history", "people.toml", "--format", "json").out)
    assert (record["query"], record["cost"]["epsilon"], len(record["rows"])) == (BY_CITY, 0.25, 2)
    assert "no query number 0" in pinqpy("history", "people.toml", "0", status=1).err
    assert spent(pinqpy) == 0.25


@pytest.mark.parametrize("options", [[], ["--format", "csv", "--intervals"], ["--format", "json", "--intervals"]])
def test_history_prints_an_answer_as_it_was_first_printed(pinqpy, query, options):
    first = query("SELECT SUM(age * age) AS n FROM people", "-e", "0.5", *options)
    assert "Too few people" in first.out + first.err
    assert pinqpy("history", "people.toml", "1", *options) == first


def test_budget_and_explain_say_what_a_person_is(pinqpy, query):
    assert "A person is one row." in pinqpy("budget", "people.toml").out
    assert json.loads(pinqpy("budget", "people.toml", "--format", "json").out)["privacy_unit"] == "one row"
    assert "A person is one row." in pinqpy("explain", "people.toml", "SELECT COUNT(*) FROM people", "-e", "1").out


def test_a_zcdp_budget(pinqpy):
    pinqpy("init", "people.csv", "-e", "4", "--delta", "1e-6", "--zcdp")
    assert "cost ρ = 0.01;" in pinqpy("query", "people.toml", COUNT, "--rho", "0.01").out
    assert "guarantees ε = 4, δ = 1e-06" in pinqpy("budget", "people.toml").out


def test_keys_and_names_stay_text(pinqpy, noise_off):
    formulas, others = ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " =1"], ["-5", "a=b", "[red]x", "\x1b[2J\x9b"]
    pq.write_table(pa.table({"key": formulas + others, "x": [-1] * 10}), "t.parquet")
    pinqpy("init", "t.parquet", "-e", "9", "--delta", "0.1", "--set", "columns.x.bounds=[-1, 0]")
    ask = ["query", "t.toml", 'SELECT key, SUM(x) AS "=\x1b" FROM t GROUP BY 1', "-e", "1"]
    header, *rows = csv.reader(io.StringIO(pinqpy(*ask, "--format", "csv").out))
    assert header == ["key", "'=\x1b"]
    assert {key: float(x) for key, x in rows} == dict.fromkeys([*("'" + key for key in formulas), *others], -1)
    assert {row["key"] for row in json.loads(pinqpy(*ask, "--format", "json").out)["rows"]} == {*formulas, *others}
    shown = pinqpy(*ask).out
    assert "[red]x" in shown
    shown += pinqpy("history", "t.toml").out + pinqpy("history", "t.toml", "1").out
    shown += pinqpy("query", "t.toml", "SELECT \x1b[2J", "-e", "1", status=1).err
    assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize(("fault", "status", "lines"), [(KeyboardInterrupt, 130, 0), (ZeroDivisionError, 1, 1)])
def test_ctrl_c_is_quiet_and_a_fault_takes_one_line(query, monkeypatch, fault, status, lines):
    def interrupt(*_, **__):
        raise fault

    monkeypatch.setattr("pinqpy.Database.sql", interrupt)
    assert len(query(COUNT, "-e", "1", status=status).err.strip().splitlines()) == lines


@pytest.mark.parametrize("module", ["numpy", "sqlglot"])
def test_ctrl_c_during_the_imports_is_quiet(pinqpy, query, module):
    program = f"""if True:
        import runpy, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)  # as on a terminal
        sys.addaudithook(lambda event, of: event == "import" and of[0] == "{module}" and signal.raise_signal(2))
        runpy.run_module("pinqpy", run_name="__main__")"""
    result = subprocess.run([sys.executable, "-c", program, "query", "people.toml", COUNT, "-e1"], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr.strip(), spent(pinqpy)) == (130, b"", b"", 0)


def test_another_process_spends_the_same_budget_in_ascii_and_without_pandas(pinqpy, query):
    environment = {**os.environ, "PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    result = process("query", "people.toml", COUNT, "-e", "0.5", env=environment, check=True)
    assert b"+/- 6" in result.stdout
    assert b"pyarrow.lib" in result.stderr
    assert b"pandas.core" not in result.stderr
    assert spent(pinqpy) == 0.5


def test_a_broken_pipe_is_quiet_and_loses_no_answer(pinqpy, query):
    reader, writer = os.pipe()
    os.close(reader)
    ask = ["query", "people.toml", COUNT, "-e", "1"]
    result = process(*ask, capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")
    assert "n" in json.loads(pinqpy("history", "people.toml", "1", "--format", "json").out)["rows"][0]


def test_version(pinqpy):
    assert pinqpy("--version").out.startswith("pinqpy 0.")
