"""The commands, and how a run ends."""

import re
import sys
from typing import Annotated

import typer

from pinqpy.cli.budget import budget, history, raise_total
from pinqpy.cli.histogram import histogram
from pinqpy.cli.init import init
from pinqpy.cli.query import explain, query
from pinqpy.cli.release import release, report
from pinqpy.cli.serve import overruns, reopen, serve
from pinqpy.cli.shell import shell
from pinqpy.cli.synthesize import synthesize
from pinqpy.cli.terminal import complain, notes_of, say
from pinqpy.cli.token import token
from pinqpy.errors import PinqError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    init, query, explain, histogram, synthesize, release, budget, history, report, raise_total, shell, serve, reopen,
    overruns,
):  # fmt: skip
    app.command()(command)
app.add_typer(token)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"pinqpy {version('pinqpy')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print it.")] = False,
) -> None:
    """Differentially private answers to SQL. Start with: pinqpy init FILE --epsilon 4"""


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    # SQL that starts with a comment would pass for an option.
    arguments = [f" {word}" if re.match(r"--(\s|[^=]*\n)", word) else word for word in arguments]
    try:
        try:
            app(arguments, prog_name="pinqpy")
        finally:
            sys.stdout.flush()
    except SystemExit as end:
        return int(end.code or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except (PinqError, OSError, MemoryError) as error:
        complain(error)
        return 1
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        say(
            f"error: {error!r}. This is a fault in pinqpy. Set PYTHONDEVMODE=1 to see where it arose.", *notes_of(error)
        )
        return 1
    return 0
