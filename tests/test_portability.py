"""What differs between machines and versions of Python."""

import ast
import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from pinqpy import BudgetExceeded, PrivateTable, agg

ROOT = Path(__file__).parent.parent


def printed(encoding, *things):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as output:
        print(*things, sep="\n", flush=True)
        return output.buffer.getvalue().decode(encoding)


@pytest.fixture
def people():
    data = {"city": ["Zoë", "北京"] * 500, "age": [30, 40] * 500}
    return PrivateTable(data, epsilon=10, delta=1e-6, keys={"city": ["Zoë", "北京"]}, bounds={"age": (0, 99)})


def test_the_demo_runs_to_its_end_in_cp1252_with_no_warning():
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-W", "error", ROOT / "examples/census.py"]
    result = subprocess.run(command, env=environment, capture_output=True, encoding="cp1252")
    assert (result.returncode, result.stderr) == (0, "")
    assert "± 30" in result.stdout and "Refused: this query asks for epsilon = 0.5" in result.stdout


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_answers_costs_and_errors_print_in_any_encoding(people, encoding):
    release = people.group_by("city").noisy_aggregate(n=agg.count(), epsilon=1)
    with pytest.raises(BudgetExceeded) as refusal:
        people.noisy_count(epsilon=11)
    explanation = people.explain(n=agg.count(), epsilon=1)
    numbers = people.noisy_count(epsilon=1), people.noisy_quantiles("age", [0.25, 0.75], epsilon=1)
    with_costs = release, release.cost, people.budget, explanation, refusal.value, people.budget.history()[0].cost
    assert printed(encoding, *numbers).count("\n") >= 2
    for thing in with_costs:
        assert ("ε = " if encoding == "cp437" else "epsilon = ") in printed(encoding, thing)


def test_a_table_keeps_the_letters_that_the_output_has_and_stays_aligned(people):
    release = people.group_by("city").noisy_aggregate(n=agg.count(), epsilon=1)
    *lines, _ = printed("cp1252", release).splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["Zoë", r"\u5317\u4eac"]
    assert len(set(map(len, lines))) == 1
    assert "北京" in printed("utf-8", release) and "cost ε = 1" in printed("utf-8", release)


def test_no_bare_number_is_appended_to_an_array():
    """numpy 2.6 warns of one beside a narrow array, and later versions will narrow the result. `[0]` keeps it wide."""
    bare = [
        f"{file.relative_to(ROOT)}:{call.lineno}"
        for file in (ROOT / "pinqpy").rglob("*.py")
        for call in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "append" and len(call.args) == 2
        if any(re.fullmatch(r"-?[\d.]+", ast.unparse(argument)) for argument in call.args)
    ]
    assert not bare
