import runpy
from pathlib import Path

import pyarrow.csv
import pytest


def test_the_yearbook_has_twenty_tables_with_one_total(tmp_path, monkeypatch, seeded):
    monkeypatch.setattr("sys.argv", ["yearbook.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/yearbook.py"), run_name="__main__")
    counts = [pyarrow.csv.read_csv(path)["people"].to_pylist() for path in tmp_path.glob("*.csv")]
    [total] = set(map(sum, counts))
    assert len(counts) == 20 and total == pytest.approx(32_561, abs=20) and min(map(min, counts)) >= 0
