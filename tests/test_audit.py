"""The audit still fits the code, and a seeded slice of each of its searches finds nothing."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


def audit(command):
    arguments = [sys.executable, "-m", *f"audit.{command}".split()]
    result = subprocess.run(arguments, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_every_planted_fault_still_applies():
    assert len(audit("faults --list").splitlines()) > 100


@pytest.mark.parametrize(
    "command, counted",
    [
        ("replay --engine memory --pairs 120 --seed 1", "pairs that lost something"),
        ("replay --engine parquet --pairs 120 --seed 1", "pairs that lost something"),
        ("plans --cases 2", "pairs that lost something"),
        ("texts --cases 12", "pairs that both opened"),
        ("cells --cases 8", "pairs"),
        ("writes --cases 13", "pairs"),
    ],
)
def test_a_slice_of_the_audit_finds_nothing(command, counted):
    assert re.search(rf"^ *[1-9][\d,]*  {counted}$", audit(command), re.MULTILINE)
