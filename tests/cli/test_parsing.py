from pathlib import Path
from typing import Annotated

import pytest

from pinqpy.cli import options as o
from pinqpy.cli.main import COMMANDS
from pinqpy.cli.parsing import Argument, Option, call


def parsed(*words):
    seen = {}

    def command(
        file: o.DatasetFile,
        more: Annotated[list[str] | None, Argument(help="")] = None,
        epsilon: o.Epsilon = None,
        params: o.Params = None,
        format: o.Output = o.Format.TABLE,
        intervals: o.Intervals = False,
        most_rows: Annotated[int, Option(min=1, max=9, help="")] = 3,
    ):
        seen.update(file=file, more=more, epsilon=epsilon, params=params, format=format, on=intervals, rows=most_rows)

    call(command, "name", list(words))
    return seen


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["f"], {"file": Path("f"), "epsilon": None, "params": None, "format": "table", "on": False, "rows": 3}),
        (["-e", "-1e-6", "f", "a", "--intervals", "b"], {"epsilon": -1e-6, "more": ["a", "b"], "on": True}),
        (["f", "-e2", "--most-rows=9", "--format", "CSV"], {"epsilon": 2, "rows": 9, "format": o.Format.CSV}),
        (["f", "--param", "-x > 0", "--param", "a=b", "--param", ""], {"params": ["-x > 0", "a=b", ""]}),
        (["f", "-", "-- a=b", "--c\nd", "--", "-e"], {"more": ["-", "-- a=b", "--c\nd", "-e"], "epsilon": None}),
    ],
)
def test_options_may_stand_anywhere_and_take_any_value(words, expected):
    assert parsed(*words).items() >= expected.items()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required: DATASET"),
        (["f", "--epsilo", "1"], "Did you mean '--epsilon'"),
        (["f", "-e"], "-e needs a value"),
        (["f", "--param", "--"], "--param needs a value"),
        (["f", "--param=--"], "--param needs a value"),
        (["f", "-e", "x"], "'x' is not a number"),
        (["f", "--most-rows", "1.5"], "not a whole number"),
        (["f", "--most-rows", "0"], "at least 1"),
        (["f", "--most-rows", "10"], "at most 9"),
        (["f", "--format", "jsn"], "Did you mean 'json'"),
    ],
)
def test_wrong_arguments_are_named_and_end_with_status_2(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parsed(*words)
    assert message in capsys.readouterr().err


def test_every_command_is_listed_and_has_help(pinqpy):
    listing = pinqpy("--help").out
    for name in COMMANDS:
        assert f"  {name} " in listing
        assert f"pinqpy {name} [OPTIONS] " in pinqpy(*name.split(), "--help").out
    assert "token revoke" in pinqpy("token", status=2).err
    assert "Did you mean 'query'" in pinqpy("quer", status=2).err
