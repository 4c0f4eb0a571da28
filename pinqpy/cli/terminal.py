"""Opening a dataset, and all that goes to standard error: errors, warnings and signs of life."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pinqpy import Database
from pinqpy.errors import DataWarning
from pinqpy.io.dataset import load
from pinqpy.waiting import elapsed, printable

_IN_COMMANDS = {
    r"\b(keys|bounds)=": 'In the dataset file, they go by the type: { type = "text", keys = ["a"] }, bounds = [0, 9].',
    r"open .* with (delta|rho)=": r"A ledger's budget is fixed. For a new one, run pinqpy init with --\1.",
    r"pinqpy\.raise_total": "For a dataset file, the command is: pinqpy raise-total DATASET",
    r"\bperiods=": 'In the dataset file, they go in [budget]: periods = { length = "month", since = 2024-01-01 }',
    r"\bmissing_unit=": "That is a setting of the table in the dataset file, or for init: --set missing_unit=drop",
    r"\bmax_(rows|matches)=": r"The option is --max-\1, or .max_\1 in the shell.",
    r"\bparams=": "The option is --param NAME=VALUE.",
    r"\b(epsilon|within)=": r"The option is --\1, or .\1 in the shell.",
}
"""The library's messages speak Python."""


def say(*texts: str) -> None:
    print(printable(" ".join(texts)), file=sys.stderr)


def notes_of(error: BaseException) -> list[str]:
    """Such as that a charge stands."""
    return list(getattr(error, "__notes__", ()))


def complain(error: BaseException) -> None:
    say(f"error: {str(error) or type(error).__name__}", *notes_of(error))
    message = str(error).partition("\nAt line")[0]  # what follows is the user's own SQL
    for python, advice in _IN_COMMANDS.items():
        if found := re.search(python, message):
            say(found.expand(advice))


@contextmanager
def opening() -> Iterator[None]:
    """Show the progress of reading files, and then what the curator should know about them."""
    log = logging.getLogger("pinqpy.opening")
    log.setLevel(logging.INFO)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", DataWarning)
        try:
            with elapsed("Opening") as ticker:
                log.addHandler(ticker)
                yield
        finally:
            log.handlers.clear()
            for doubt in doubts:
                say(f"warning: {doubt.message}")


def open_database(dataset: Path) -> Database:
    with opening():
        return Database.open(dataset)


def open_ledger(dataset: Path) -> Database:
    """The database with none of its tables, so that no data is read."""
    return Database(**load(dataset).terms())
