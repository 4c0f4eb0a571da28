"""The tables that the targets ask about, and a way to change any text."""

import re
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path

import pyarrow as pa

from pinqpy import Database, PinqError, Via

SEEDS = Path(__file__).parent.parent / "seeds"
BUDGET = {"rho": 10**9, "delta": 0.5}
ROWS = pa.table({
    "u": [0, 0, 1, 2, 3, 3, 4, 5],
    "k": [0, 1, None, 2, 0, 0, 1, 1],
    "n": [1, 2**63 - 1, -(2**63), None, 0, 5, 5, -5],
    "x": [0.5, -0.0, float("inf"), float("nan"), None, 1e308, 7.5, 7.5],
    "s": ["a", "", None, "é%", "12", "2024-01-31", "a", "a"],
    "d": [date(2024, 1, 31), None, date.min, date.max, *[date(1969, 12, 31)] * 4],
    "b": [True, False, None, True] * 2,
    "items": [[1, None], None, [], [2, 2, 2]] * 2,
})  # fmt: skip
NUMBERS = [0, 1, -1, 2, 63, 10**9, 2**63 - 1, 2**63, -(2**63), 10**40, 0.5, -0.0, 1e-320, 1e308]


def opened(people):
    database = Database(**BUDGET)
    database.add_private("t", ROWS, unit="u" if people else None, bounds={"x": (0, 10)}, keys={"k": [0, 1, 2, None]})
    database.add_private("p", {"id": range(6), "age": [30, None, 41, 52, 8, 99]}, unit="id" if people else None)
    database.add_private("other", ROWS[2:], unit=Via("u", "p", "id") if people else None)
    database.add_public("labels", {"k": [0, 0, 1, None], "w": [1.0, 2.0, 3.0, None], "label": ["a", "b", "a", ""]})
    return database


@contextmanager
def paying(database):
    """Its curator, with a new ledger, which a refusal must leave untouched."""
    curator = replace(Database(**BUDGET)._curator, catalog=database._curator.catalog)
    try:
        yield curator
    except PinqError as error:
        if curator.history(None):
            raise RuntimeError("a charge without an answer") from error
        raise


def splice(data, other, random, words):
    """Replace a few tokens of `data`: with others of their kind, with a piece of it or of `other`, or with nothing."""
    own, theirs = (
        re.findall(r"""'[^'\n]*'|"[^"\n]*"|[\w.]+|\s+|.""", x.decode("latin-1")) or [""] for x in (data, other)
    )
    at, source = random.randrange(len(own)), random.choice([own, theirs])
    if random.random() < 0.6:
        at = random.choice([i for i, token in enumerate(own) if token[:1].isalnum() or token[:1] in "'\""] or [at])
        alike = [word for word in (*own, *theirs, *words) if _shape(word) == _shape(own[at])]
        own[at] = random.choice(alike if random.random() < 0.7 else words)
    else:
        start = random.randrange(len(source))
        own[at : at + random.choice([0, 1, 1, 2, 5])] = source[start : start + random.randrange(12)]
    return "".join(own).encode("latin-1")


def _shape(token):
    first = token[:1]
    return first.isupper(), first.islower() and len(token) > 2, first.isalpha(), first.isdigit() or first == "-"
