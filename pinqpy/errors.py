"""The errors that users see. Each message names the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from pinqpy.spelling import legible


class PinqError(Exception):
    """The base of every error that pinqpy raises."""

    def __str__(self) -> str:
        return legible(super().__str__())


class QueryError(PinqError):
    """A request breaks a rule. It depends on the request alone, never on a private row."""


class DataError(PinqError):
    """The data, a dataset file or a ledger cannot be used as it is."""


class BudgetExceeded(PinqError):
    """The budget cannot pay for a query. Nothing was charged."""

    def __init__(self, message: str, asked: Any = None, remaining: Any = None) -> None:
        super().__init__(message)
        self.asked = asked
        self.remaining = remaining


class ServerError(PinqError):
    """A server cannot be started or reached, refuses a token or a size, or did not finish a query."""


class DataWarning(UserWarning):
    """Something that the curator should know about the data, said at opening only."""


@contextmanager
def after_charge(cost: object) -> Iterator[None]:
    """Whatever is raised inside says that the charge stands."""
    try:
        yield
    except BaseException as error:
        stands = f"The charge of {cost} stands."
        if isinstance(error, PinqError):
            error.args = (f"{error.args[0]} {stands}", *error.args[1:])
        else:
            error.add_note(stands)
        raise


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """A sentence with the nearest of `choices`, or else the first few of them."""
    known = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(str(name).lower(), known, n=1):
        return f"Did you mean {known[close[0]]!r}?"
    return f"Choose from: {', '.join(list(known.values())[:20]) or '(none)'}{', …' if len(known) > 20 else '.'}"
