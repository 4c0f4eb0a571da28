"""What fails after the charge does not take the answer with it."""

import errno
from unittest.mock import Mock

import pytest

from pinqpy import DataError
from pinqpy.privacy.ledger import Ledger

QUERY = ["query", "people.toml", "SELECT COUNT(*) AS n FROM people", "--epsilon", "0.5"]
HISTOGRAM = ["histogram", "people.toml", "city=Oslo,Lima", "--epsilon", "0.5", "--output", "cities.histogram"]
FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture(autouse=True)
def dataset(pinqpy):
    pinqpy("init", "people.csv", "--epsilon", "1", "--set", "rows_per_unit=2")


@pytest.mark.parametrize("command", [QUERY, HISTOGRAM])
def test_a_plot_that_cannot_be_saved_leaves_the_answer(pinqpy, monkeypatch, command):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", Mock(side_effect=FULL))
    ended = pinqpy(*command, "--plot", "plot.png", status=1)
    assert "±" in ended.out and "No space" in ended.err and "The charge of ε = 0.5 stands" in ended.err


def test_a_histogram_that_can_be_saved_nowhere_is_printed(pinqpy, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("pinqpy.publish.Histogram.save", Mock(side_effect=DataError("Cannot write.")))
    ended = pinqpy(*HISTOGRAM, status=1)
    assert '"Lima",' in ended.out and "were printed" in ended.err and "stands" in ended.err


def test_a_ledger_that_goes_after_the_charge_leaves_the_answer(pinqpy, monkeypatch, tmp_path):
    record = Ledger.record
    monkeypatch.setattr(Ledger, "record", lambda *args: (tmp_path / "people.ledger").unlink() or record(*args))
    ended = pinqpy(*QUERY, status=1)
    assert "±" in ended.out and "not recorded" in ended.out and "is missing" in ended.err and "stands" in ended.err
