"""The sizes past which a request is refused. Each is checked on the plan alone, or on noisy output."""

from math import inf
from numbers import Real

from pinqpy.errors import QueryError
from pinqpy.expressions.types.constants import plain

MAX_STEPS = 10_000
"""Steps in a plan, counting a table once for each time that it is used."""
MAX_NESTING = 64
"""Steps inside one another that need all of their input or have several: groups, joins, cuts, set operations."""
MAX_GROUPS = 10_000_000
"""Groups in an answer."""
MAX_ANSWER_CELLS = 50_000_000
"""Groups times columns, over all of a query's aggregates."""
CELL_BYTES = 32
"""So much text among an answer's keys counts as one more cell. So no column outgrows Arrow's 32-bit offsets."""
MAX_SCORES = 100_000
"""Scores in one request."""
MAX_ROWS = 1_000_000_000
"""`max_rows`, `rows_per_unit`, and a table's stability."""
MAX_MATCHES = 10_000
"""Rows that one row is paired with, in a join of a person's rows with their other rows."""


def whole(value: object, what: str, least: int = 1, most: int = MAX_ROWS) -> int:
    """`value` as an int, if it is a whole number in range."""
    if type(number := plain(value)) is not int or not least <= number <= most:
        raise QueryError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")
    return number


def real(value: object, what: str, above: float = -inf, below: float = inf) -> float:
    """`value` as a float, if it is a finite number in range."""
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, Real) or not max(above, -1e308) < value < min(below, 1e308):  # type: ignore[operator]
        limits = " and".join(f" {word} {end:g}" for word, end in (("above", above), ("below", below)) if abs(end) < inf)
        raise QueryError(f"{what} must be a finite number{limits}, not {value!r}.")
    return float(value)
