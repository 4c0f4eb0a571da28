"""`pinqpy serve` and `pinqpy token`, as a curator runs them."""

import csv
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pinqpy import Database
from pinqpy.cli.main import run
from pinqpy.server.overruns import ALLOWED, Overruns
from pinqpy.server.reopening import Reopenings, State
from tests.served import head, send

COUNT = {"sql": "SELECT SUM(age * 1000) AS n FROM people", "epsilon": 0.01, "bounds": {"age": [0, 99]}}
UNSCHEDULED = """
import runpy, pinqpy.server.schedule, tests.served
pinqpy.server.schedule.Schedule = tests.served.Unscheduled  # quick here, and patient on a crowded machine
runpy.run_module("pinqpy", run_name="__main__")
"""
STUCK = """
import time
from pinqpy.server.openings import Openings
first = Openings.open
Openings.open = lambda self, beside_readers: time.sleep(600) if beside_readers else first(self, beside_readers)
"""


@pytest.fixture
def token(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "people.csv").write_text("age,city\n31,Oslo\n47,Lima\n")
    assert run(["init", "people.csv", "--epsilon", "4"]) == 0 and capsys.readouterr()
    dataset = tmp_path / "people.toml"
    draft = dataset.read_text("utf-8").replace("#   ceilings =", "ceilings =")
    dataset.write_text(draft.replace("reuse = true", "").replace('data_version = "1"', ""), "utf-8")  # each one pays
    assert run(["token", "add", "people.toml", "ann", "--epsilon", "3"]) == 0
    return capsys.readouterr().out.strip()


@contextmanager
def serving(token, prelude=""):
    dataset = str(Path("people.toml").resolve())
    command = [sys.executable, "-c", prelude + UNSCHEDULED, "serve", dataset, "--port", "0", "--pace", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as process:
        try:
            url, headers = process.stderr.readline().split()[-1], {"Authorization": f"Bearer {token}"}
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:

                def post(key, body=COUNT, **headers):
                    return client.post("sql", json=body, headers={"Idempotency-Key": str(key), **headers})

                yield process, post
        finally:
            process.kill()


def test_kill_9_under_load_loses_no_charge_and_no_answer(token):
    answers = {}

    def ask(key):
        with suppress(httpx.TransportError):
            answers[key] = post(key).raise_for_status().content

    with serving(token) as (process, post), ThreadPoolExecutor(4) as pool:
        asked = [pool.submit(ask, key) for key in range(10)]
        while len(answers) < 4 and not all(future.done() for future in asked):
            time.sleep(0.005)
        process.kill()
    assert 4 <= len(answers) <= Database.open("people.toml").budget.spent.epsilon * 100 + 1e-6
    with serving(token) as (_, post):
        again = [post(key) for key in range(10)]
        assert all(again[key].content == answer for key, answer in answers.items())
        assert sum(reply.status_code != 200 for reply in again) <= 1  # the one that was under way
        assert Database.open("people.toml").budget.spent.epsilon == 0.1
        assert run(["token", "revoke", "people.toml", "ann"]) == 0 and post(0).status_code == 401


def test_sigterm_drops_half_sent_requests_and_finishes_what_nobody_waits_for(token):
    with serving(token) as (process, post):
        url = str(post("first").url.join("/"))
        with send(url, head(url, token)[:30]), send(url, head(url, token) + "{"):
            assert 202 in {post(key, Prefer="respond-async, wait=0").status_code for key in range(10)}
            process.terminate()
            assert process.wait(30) == -signal.SIGTERM and not process.stderr.read()
    assert [record.answer is not None for record in Database.open("people.toml").budget.history()] == [True] * 11


def test_new_files_enter_when_the_curator_says_so_and_complaints_reach_only_them(tmp_path, monkeypatch, capsys):
    def arrive(name, rows, age=1):
        pq.write_table(pa.table({"age": [age] * rows}), Path("people", f"{name}.parquet"))

    def thousands(key):
        body = {"sql": "SELECT COUNT(*) AS n FROM people", "epsilon": 0.1}
        return round(post(key, body).json()["rows"][0]["n"] / 1000)

    monkeypatch.chdir(tmp_path)
    Path("people").mkdir()
    arrive("first", 1000)
    assert run(["init", "people", "--epsilon", "4"]) == 0 and capsys.readouterr()
    Path("people.toml").write_text(Path("people.toml").read_text("utf-8").replace('data_version = "1"', ""), "utf-8")
    assert run(["token", "add", "people.toml", "ann", "--epsilon", "3"]) == 0
    with serving(capsys.readouterr().out.strip()) as (_, post):
        assert thousands("a") == 1
        arrive("second", 2000)
        assert thousands("b") == 1
        assert run(["reopen", "people.toml"]) == 0 and thousands("c") == 3
        arrive("third", 4000, "old")
        assert run(["reopen", "people.toml"]) == 1 and "age" in capsys.readouterr().err
        # The server meets the same fault if the file arrives between the command's opening and its own.
        requests = Reopenings(Database(ledger="people.ledger")._curator.ledger)
        number = requests.ask()
        while requests.state(number) < State.FAILED:
            time.sleep(0.05)
        assert requests.state(number) is State.FAILED and thousands("d") == 3


def test_reopening_waits_for_a_slow_server_and_not_for_one_that_dies(token, capsys, monkeypatch):
    monkeypatch.setattr("pinqpy.cli.serve.PATIENCE", 3)
    requests = Reopenings(Database(ledger="people.ledger")._curator.ledger)
    with ThreadPoolExecutor() as pool, serving(token, STUCK) as (process, _):
        waiting = pool.submit(run, ["reopen", "people.toml"])
        while not requests.latest() or requests.state(1) is State.ASKED:
            time.sleep(0.05)
        with pytest.raises(TimeoutError):
            waiting.result(4)
        process.kill()
        assert waiting.result(60) == 1 and "went silent" in capsys.readouterr().err


def test_reopening_with_no_server_says_so(token, capsys, monkeypatch):
    monkeypatch.setattr("pinqpy.cli.serve.PATIENCE", 0)
    assert run(["reopen", "people.toml"]) == 1 and "pinqpy serve people.toml" in capsys.readouterr().err


def test_tokens_are_listed_and_bad_commands_refused(token, capsys, monkeypatch):
    monkeypatch.setattr("pinqpy.cli.serve.open_database", None)  # so that no server starts, whatever the guard does
    for command, status, words in [
        ("token add people.toml bob --epsilon 2", 0, "caps add up"),
        ("token add people.toml ann --epsilon 1", 1, "has a token already"),
        ("token add people.toml cy --epsilon 5", 1, "whole budget"),
        ("token revoke people.toml anne", 1, "Did you mean 'ann'"),
        ("token list people.toml --format csv", 0, '"ann","active",3,0,3\n'),
        ("serve people.toml --host data.invalid", 1, "in the clear"),
        ("serve people.toml --schedule 0,0", 1, "must be above 0"),
        ("serve people.toml --time-limit soon", 2, "number of seconds"),
    ]:
        assert run(command.split()) == status and words in "".join(capsys.readouterr()), command


def test_data_above_a_ceiling_starts_no_server(token, capsys, monkeypatch):
    monkeypatch.setattr("pinqpy.cli.serve.listen", None)
    dataset = Path("people.toml")
    dataset.write_text(dataset.read_text("utf-8").replace("rows = 100_000", "rows = 1"), "utf-8")
    assert run(["serve", "people.toml"]) == 1 and "over 1 rows" in capsys.readouterr().err


def test_the_curator_sees_overruns_and_clears_them(token, capsys):
    overruns = Overruns(Database.open("people.toml")._curator.ledger)
    for _ in range(ALLOWED):
        overruns.add("ann", 0.25)
    assert run(["overruns", "people.toml", "--format", "csv"]) == 0
    listed, advice = capsys.readouterr()
    assert listed.count('"ann",0.25,false') == ALLOWED and "--clear" in advice and overruns.stop_reading()
    assert run(["overruns", "people.toml", "--clear"]) == 0
    assert not overruns.stop_reading() and len(overruns.all()) == ALLOWED


def test_the_curators_history_has_the_analysts_queries(token, serve, capsys):
    database = Database.open("people.toml")
    database["people"].noisy_count(epsilon=0.5)
    ann = serve(database._curator).client(token)
    [row] = ann.post("sql", json=COUNT).json()["rows"]
    assert run(["history", "people.toml", "--format", "csv"]) == 0
    own, theirs = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (own["analyst"], theirs["analyst"], theirs["query"]) == ("", "ann", COUNT["sql"])
    assert run(["history", "people.toml", "2", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == [row]
    assert [past["query"] for past in ann.get("history").json()] == [COUNT["sql"]]
