"""A job is a checked query. Making one reads no private row, and running one raises no error of the data's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch

from pinqpy.curator.sessions import Session
from pinqpy.engine.execution import Execution
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.plan.queries import Query
from pinqpy.plan.tables import Plan
from pinqpy.privacy.cost import Cost


@dataclass(frozen=True)
class Margin:
    """Half the width of an answer's 95% interval."""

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
class Context:
    stability: Callable[[Plan], int]
    keep: Callable[[Session], str]
    """Keeps a session, once it is paid for, for this holder alone. Returns its name."""


class Job(ABC):
    needs_delta: str | None = None
    """What the job needs δ for, if it does, with the remedy for a budget that has none."""

    @abstractmethod
    def run(self, execution: Execution, cost: Cost) -> Answer:
        """Answer with a privacy loss of at most `cost`, which has been paid.

        In a table of rows with stability c, a change of j rows must lose at most j/c of the cost: the ledger's rule
        for partitions rests on that.
        """

    @abstractmethod
    def explain(self, cost: Cost) -> list[Step]: ...


@singledispatch
def prepare(query: Query, context: Context) -> Job:
    """Check a query. Each kind of query registers its job here."""
    raise QueryError(f"{type(query).__name__} is not a query that this curator answers.")
