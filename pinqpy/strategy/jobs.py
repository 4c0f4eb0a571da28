"""A job is a checked query. Making one reads no private row, and running one raises no error of the data's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer, Columns
from pinqpy.expressions.tree import Expr
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.tables import Plan
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.strategy.sessions import Session


@dataclass(frozen=True)
class Margin:
    """Half the width of an answer's 95% interval, or NaN where that depends on bounds that nobody knows yet."""

    name: str
    size: float
    given: str = ""
    """What the size assumes, such as "in a group of 1,000 rows". Empty when it holds for any data."""


@dataclass(frozen=True)
class Step:
    """One mechanism of a job, and its share of the cost."""

    purpose: str
    cost: Amount
    mechanism: str
    margins: tuple[Margin, ...] = ()


@dataclass(frozen=True)
class Sought:
    """A bound that a job searches for."""

    table: BoundedTable
    values: tuple[Expr | None, ...]
    what: object
    by_group: bool
    """Whether it depends on how the table's rows fall into groups."""


class Searches:
    """What earlier queries found in the same rows. This one remembers nothing."""

    def recall(self, sought: Sought) -> Any:
        return None

    def keep(self, sought: Sought, found: Any) -> None:
        pass

    def keep_keys(self, found: Answer) -> None:
        pass


@dataclass(frozen=True)
class Context:
    settle: Callable[[Plan], tuple[Plan, int]]
    """The plan that will run in place of this one, and its stability. The charge covers all that are settled."""
    keep: Callable[[Session], str]
    """Keeps a session, once it is paid for, for this holder alone. Returns its name."""
    list_keys: Callable[[Aggregate], Aggregate]
    """The same query, with the keys listed that it takes from public tables."""
    count_rows: Callable[[Plan], int]
    """Of a public plan."""
    reuses: bool = False
    """Whether each aggregate's answer is kept, to be given again."""
    plans_again: bool = True
    """Whether a job may make a new plan of its work from noisy answers. A server's slot is fixed before those exist."""
    searches: Searches = field(default_factory=Searches)


@dataclass
class Findings:
    """What a job chose on its way, all of it noisy."""

    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    max_rows: int | None = None
    bounds: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    searches: Searches = field(default_factory=Searches)

    def answer(self, columns: Columns) -> Answer:
        return Answer(columns, tuple(self.notes), " ".join(self.reasons) or None, self.max_rows, self.bounds)


class Job(ABC):
    needs_delta: str | None = None
    """What the job needs δ for, if it does, with the remedy for a budget that has none."""
    is_free = False
    """Whether it reads only public tables. Its purse is then empty."""
    is_reusable = True
    """Whether its answer is all that it gives."""

    @abstractmethod
    def run(self, access: Access, cost: Cost) -> Answer:
        """Divide `cost`, which has been paid, among mechanisms, and make an answer of their measurements."""

    def finish(self, public: Access, measured: Answer) -> Answer:
        """The query's answer, from what `run` gave. A server does this after the slot, so it needs no price."""
        return measured

    @abstractmethod
    def explain(self, cost: Cost) -> list[Step]: ...

    def parts(self, cost: Cost) -> Mapping[Aggregate, Cost]:
        """If its answer follows from those of some aggregates and from public tables, each one's share of `cost`."""
        return {}

    def assemble(self, public: Access, answers: Mapping[Aggregate, Answer]) -> Answer:
        """From an answer to each of its `parts`."""
        [answer] = answers.values()
        return answer


@singledispatch
def prepare(query: Query, context: Context) -> Job:
    """Check a query. Each kind of query registers its job here."""
    raise QueryError(f"{type(query).__name__} is not a query that this curator answers.")
