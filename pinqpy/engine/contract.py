"""All that the rest of pinqpy may ask of an engine, and all that the guarantee assumes of one.

1. **It runs the plan that it is given**, step for step, with the meaning that `plan.tables` states. It rewrites
   nothing and falls back on nothing, so the stability that was worked out on a plan is that of the rows it counts.
2. **It enforces the bounds that a plan or a request states** on the rows as they pass: a join's `matches`, a limit's
   `count`, a person's `max_rows`, `max_keys` and `max_parts`, and each clamp and norm in `plan.totals`.
3. **No row decides about another**, except as a step of the plan says. Sizes, samples, order, chunks and threads may
   decide how long a request takes, and never its result. Steps on a table of people compare rows of one person only.
4. **A plan always gives the same rows**, in every request and every execution of one engine. Where a step must choose
   among rows, it goes by a hash of their values under a salt that is drawn once for the engine, and then by the values.
5. **Totals are exact integers**, of any size.
6. **No row can make a request fail**, and no error shows a row. If a table changes after it was opened, the execution
   ends with an error in fixed words, and nothing that it worked out may be used.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.expressions.tree import Expr
from pinqpy.plan.tables import Plan
from pinqpy.plan.totals import Activity, Clipping, KeyCounts, Tally

T = TypeVar("T")


class CountedKeys(Protocol):
    """The keys that occur. They are as private as their totals, so they stay with the engine until they are chosen."""

    @property
    def totals(self) -> NDArray[np.int64]:
        """One for each key, in an order that may depend on the data."""

    def take(self, positions: NDArray[Any]) -> list[pa.Array]:
        """The keys at these positions of `totals`: an array for each expression of the request, in its logical type."""


class Execution(Protocol):
    """The requests of one query, which `plan.totals` defines. Every result but `collect`'s is exact and private."""

    def expect(self, plan: Plan, values: Iterable[Expr]) -> None:
        """Say what all the requests on `plan` will read, so that its joins run once. It changes no result."""

    def totals(self, tally: Tally) -> list[NDArray[Any]]:
        """An array for each measure: int64, or Python's integers where that may not hold them."""

    def activity(self, request: Activity) -> NDArray[np.int64]:
        """For each of the request's sizes, the number of people who have more rows."""

    def clipped(self, request: Clipping) -> NDArray[Any]:
        """Integers, as for `totals`."""

    def key_counts(self, request: KeyCounts) -> CountedKeys: ...

    def collect(self, plan: Plan) -> pa.Table:
        """The rows of a public plan, in any order. Any other plan is refused."""


class Engine(Protocol):
    """Where the tables of one database are kept. Opening is the curator's act, so its errors may speak of the data."""

    def open(self, name: str, data: Any, unit: str | None = None) -> pa.Schema:
        """Fix the rows of `data` as the table `name`, and give its logical types. `unit` names its privacy unit.

        `data` is an Arrow table, a pyarrow dataset of files, or the engine's own kind of table.
        """

    def set_unit(self, name: str, column: str, via: tuple[str, str] | None, drop_missing: bool) -> None:
        """Mark each row with its person: the value of `column`, or the person of the row that it refers to in `via`."""

    def note_days(self, name: str, time: str) -> None:
        """Say which column `During` will test, so that files with no row in its periods need not be read."""

    def rows(self, name: str) -> int:
        """The exact number of rows, for opening alone."""

    def in_files(self, name: str) -> bool:
        """Whether each pass over the table decodes it anew, for opening alone."""

    def survey(self, name: str, column: str, look: Callable[[pa.Array], T]) -> list[T]:
        """What `look` finds in each slice of a column, for opening alone."""

    def survey_people(self, look: Callable[[pa.Array], T]) -> list[T]:
        """The same for the units of all tables, which are text, with few repeats. Texts of no row may be among them."""

    def drop(self, name: str) -> None:
        """Undo an opening that failed."""

    def check(self, names: Iterable[str]) -> None:
        """Raise a `QueryError` if one of these tables has changed since it was opened. It reads no row."""

    def execution(self) -> AbstractContextManager[Execution]:
        """For one query. What it remembers between requests is gone afterwards."""
