"""What the HTTP API takes and gives, and the sizes past which it refuses."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from pinqpy.errors import PinqError
from pinqpy.estimate.answers import Amount

MAX_BODY = 16 * 2**20
"""Bytes in a request."""
MAX_REPLY = 256 * 2**20
"""Bytes in a reply, in a stored answer, and in a history that is read."""
MAX_CELLS = 2_000_000
"""Groups with public keys times columns, or the bins of a dense histogram."""
MAX_OWN_REQUESTS = 32
MAX_REQUESTS = 256
"""At once, from one analyst and from all."""
MAX_ANALYSTS = 64
"""Who have their two workers at once."""
MAX_CAPS = 100
MAX_PARTS = 1_000
"""Allocations in a request, and parts inside one another. The ledger is locked for a time like their product."""
CHECK_SECONDS = 10.0
"""For all that a request does before its charge, and for the whole of one that costs nothing."""
SEND_SECONDS = 60.0
"""For a client to send the whole of a request."""
WAIT_SECONDS = 20.0
"""Before "not yet", for a client that will ask again. Proxies tend to give up after 30 or 60."""
MAX_KEY = 200
"""Characters in an idempotency key."""
HISTORY_SHOWN = 100
"""Queries in a page of `GET /history`, and rows of each."""

JSON, ARROW, BYTES = "application/json", "application/vnd.apache.arrow.stream", "application/octet-stream"

Constant = bool | int | float | str | None


class SqlRequest(BaseModel):
    """Give one of epsilon, rho and within."""

    model_config = ConfigDict(strict=True, extra="forbid")

    sql: str = Field(description="One SELECT of aggregates.")
    epsilon: float | None = Field(None, description="The ε to spend.")
    delta: float | None = Field(None, description="The δ to spend, where keys are not public.")
    rho: float | None = Field(None, description="The ρ to spend, from a zCDP budget.")
    within: float | None = Field(None, description="Spend the least that gives this margin at 95%.")
    max_rows: int | None = Field(None, description="The rows of a person that count in full.")
    max_total: float | None = Field(None, description="The most that one person adds to a sum.")
    max_matches: int | None = Field(None, description="The rows that a row may match in a join of private tables.")
    bounds: dict[str, list[int | float]] | None = Field(None, description="[low, high] by column.")
    params: dict[str, Constant] | list[Constant] | None = Field(None, description="The values of $name, or of ?.")
    dialect: str | None = Field(None, description="The SQL dialect, if not DuckDB's.")


class HistoryPage(BaseModel):
    before: int | None = Field(None, ge=1, description="Only the queries with a lower `number`.")
    rows: int = Field(HISTORY_SHOWN, ge=0, le=HISTORY_SHOWN, description="The most rows to give of each answer.")


class HistoryEntry(BaseModel):
    number: int = Field(description="As in `GET /history`.")


@dataclass(frozen=True)
class SqlAnswer:
    """`intervals` has, for each noisy column, each row's 95% interval as [low, high].

    `reason` warns that the answer is missing or may be far from the truth. `notes` has what the query chose for itself,
    and the reason too.
    """

    columns: list[str]
    rows: list[dict[str, Any]]
    intervals: dict[str, list[tuple[Any, Any]]]
    cost: Amount
    remaining: Amount
    notes: list[str]
    reason: str | None


@dataclass(frozen=True)
class Column:
    """`keys` has the first 100 at most."""

    name: str
    type: str
    bounds: list[Any] | None
    keys: list[Any] | None


@dataclass(frozen=True)
class Table:
    name: str
    protects: Literal["public", "rows", "people"]
    columns: list[Column]


@dataclass(frozen=True)
class Past:
    """`number` counts your queries from 1, and `time` is that of the charge.

    `rows` and `intervals` have the first of the answer's `length` rows. `rows` is null if there was no answer.
    """

    number: int
    time: datetime
    query: str
    cost: Amount
    length: int | None = None
    columns: list[str] = field(default_factory=list)
    rows: list[dict[str, Any]] | None = None
    intervals: dict[str, list[tuple[Any, Any]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reason: str | None = None


@dataclass(frozen=True)
class Problem:
    """`error` is the kind, and `detail` has the cause and the remedy. The amounts come with BudgetExceeded."""

    error: str
    detail: str
    asked: Amount | None = None
    remaining: Amount | None = None


@dataclass(frozen=True)
class Request:
    operation: str
    body: bytes = b""
    accepts: str = JSON


@dataclass(frozen=True)
class Reply:
    body: bytes
    media_type: str = JSON
    status: int = 200
    note: str = ""
    """What became known after the body was written. It goes in the header Pinq-Note."""

    @classmethod
    def of(cls, status: int, problem: Problem) -> Self:
        return cls(json.dumps(asdict(problem)).encode(), JSON, status)


class Refused(PinqError):
    """A refusal of the server's own. It depends on no private row."""

    def __init__(self, status: int, error: str, detail: str) -> None:
        super().__init__(detail)
        self.reply = Reply.of(status, Problem(error, detail))
