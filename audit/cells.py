"""Gives every function one person whose cells are all extreme. No query may fail for that person's sake.

    python -m audit.cells [--cases N] [--first N] [--seed S]

A case is one function, with mixtures of columns and constants that it takes. The person's cells are small enough to
hold, but the product of two of them, over all their rows, is too large for an Arrow array.
"""

from datetime import date, datetime
from functools import cache
from itertools import product

import pyarrow as pa

from audit.search import search
from pinqpy import PrivateTable, QueryError, col, lit
from pinqpy.api.expr import Expression
from pinqpy.expressions.bind import bind
from pinqpy.expressions.functions import FUNCTIONS
from pinqpy.expressions.tree import Call

ROWS, LONG = 160, 4000
CELLS = {
    "text": ("a", "a" * LONG),
    "texts": (["a"], ["a"] * LONG),
    "whole": (1, 2**63 - 1),
    "wholes": ([1], [-(2**63)] * LONG),
    "real": (0.5, -1e308),
    "flag": (True, None),
    "day": (date(2024, 1, 1), date.max),
    "moment": (datetime(2024, 1, 1), datetime.min),
}
"""An ordinary value and an extreme one, by column."""
ARGUMENTS = [*map(col, CELLS), *map(lit, ["a", "day", 2])]
FORMS = 12
"""The most that are tried of one function."""


@cache
def neighbours():
    def opened(rows):
        columns = {name: pa.array([usual] + [extreme] * rows) for name, (usual, extreme) in CELLS.items()}
        return PrivateTable(columns, rows_per_unit=ROWS, epsilon=1e9)

    return opened(0), opened(ROWS)


def forms(name):
    schema = neighbours()[0].schema
    for size in {size for sizes, _ in FUNCTIONS[name] for size in sizes[:3] if size <= 3}:
        for arguments in product(ARGUMENTS, repeat=size):
            call = Call(name, tuple(one.node for one in arguments))
            try:
                if bind(call, schema).columns:
                    yield Expression(call)
            except QueryError:
                continue


def case(number, random, tally):
    found = list(forms(sorted(FUNCTIONS)[number % len(FUNCTIONS)]))
    for form in random.sample(found, min(len(found), FORMS)):
        tally["pairs"] += 1
        without, with_them = (outcome(table, form) for table in neighbours())
        if without != with_them:
            yield "a query fails only with one person", f"{form}: {without}, and with them {with_them}"


def outcome(table, form):
    try:
        table.where(form.is_null()).noisy_count(epsilon=1)
    except Exception as error:
        return repr(error)
    return "an answer"


if __name__ == "__main__":
    search(case, len(FUNCTIONS), __doc__)
