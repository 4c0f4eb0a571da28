"""The audit still fits the code, and a seeded slice of each of its searches finds nothing."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def audit(command):
    arguments = [sys.executable, "-m", *f"audit.{command}".split()]
    result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_every_planted_fault_still_applies():
    assert len(audit("faults --list").splitlines()) > 100


@pytest.mark.parametrize(
    "command, counted",
    [
        ("replay --engine memory --pairs 120 --seed 1", "pairs that lost something"),
        ("replay --engine parquet --pairs 120 --seed 1", "pairs that lost something"),
        ("replay --engine served --pairs 60 --seed 1", "pairs that lost something"),
        ("paths --rounds 2", "pairs that lost something"),
        ("plans --cases 2", "pairs that lost something"),
        ("texts --cases 12", "pairs that both opened"),
        ("sources --cases 12", "pairs that both opened"),
        ("cells --cases 8", "pairs"),
        ("arguments --cases 100", "calls that were charged"),
        ("offsets --cases 2", "pairs"),
        ("writes --cases 13", "pairs"),
    ],
)
def test_a_slice_of_the_audit_finds_nothing(command, counted):
    assert re.search(rf"^ *[1-9][\d,]*  {counted}$", audit(command), re.MULTILINE)


@pytest.mark.parametrize("folder, apart", [("tests", {"audit"}), ("audit", {"tests"}), ("harness", {"audit", "tests"})])
def test_the_tests_and_the_audit_share_only_the_harness(folder, apart):
    nodes = [node for file in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {name.partition(".")[0] for name in names}
    assert "harness" in packages and not packages & apart


def test_no_fault_outside_the_trusted_code_loses_more_than_was_charged():
    assert audit("fence --analyses 1").count("| no |") >= 19


def test_such_a_fault_does_once_its_check_is_taken_out():
    assert audit("fence --unguarded twice whole").count("| yes |") == 2
