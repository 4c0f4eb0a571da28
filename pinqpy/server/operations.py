"""From a request's body to its reply's. All of this runs in an analyst's workers, under a time limit."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import signature
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from pinqpy import learn, publish, validity  # noqa: F401 (for their queries and jobs)
from pinqpy.api.codec import Codec, RequestCodec, check
from pinqpy.api.database import Database
from pinqpy.api.release import Release
from pinqpy.curator.local import LocalCurator
from pinqpy.curator.protocol import Curator, Record, RequestedBudget
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.estimate.answers import Amount, Answer, Estimate, as_arrow
from pinqpy.expressions.types import type_name
from pinqpy.expressions.types.copies import by_value
from pinqpy.plan.queries import Query
from pinqpy.plan.tables import Allocation, Part, Plan, fold
from pinqpy.server import messages as m
from pinqpy.storage.arrow import to_bytes
from pinqpy.wire.documents import hints

Model = TypeVar("Model", bound=BaseModel)


def _check_caps(arguments: Iterable[object]) -> None:
    """Every analyst waits for the ledger while it visits the caps and parts that a request counts against."""
    caps: set[Plan] = set()

    def depth(step: Plan, inputs: list[int]) -> int:
        if isinstance(step, Allocation):
            caps.add(step)
        return max(inputs, default=0) + isinstance(step, Part)

    plans = [plan for value in arguments for plan in (value.sources if isinstance(value, Query) else [value])]
    parts = max((fold(plan, depth) for plan in plans if isinstance(plan, Plan)), default=0)
    if len(caps) > m.MAX_CAPS or parts > m.MAX_PARTS:
        raise QueryError(
            f"This request has {len(caps):,} allocations and {parts:,} parts inside one another, and the server's "
            f"limits are {m.MAX_CAPS:,} and {m.MAX_PARTS:,}. Start again from the table that they came from."
        )


@dataclass(frozen=True)
class Operations:
    curator: LocalCurator
    requests: RequestCodec
    replies: Codec
    remaining: Callable[[], Amount | None] = lambda: None
    """As it was right after the charge, if any."""

    def run(self, request: m.Request) -> m.Reply:
        match request.operation:
            case "sql":
                return self._sql(request)
            case "explain":
                return _json(self.curator.explain(*self._compile(request.body)))
            case "schema":
                return _json(self._schema())
            case "budget":
                return _json(self.curator.balance(None))
            case "periods":
                return _json(self.curator.by_period(None))
            case "history":
                return _json(self._history(_parse(m.HistoryPage, request.body)))
            case "history/{number}":
                return _json(self._recall(_parse(m.HistoryEntry, request.body).number))
        method = request.operation.removeprefix("gate/")
        arguments = self.requests.loads(request.body)
        try:
            signature(getattr(Curator, method)).bind(self.curator, **arguments)
        except TypeError:
            raise QueryError(f"Send the arguments of {method} by name, as pinqpy.connect does.") from None
        check(arguments, hints(getattr(Curator, method)), method)
        _check_caps(arguments.values())
        return m.Reply(self.replies.dumps(getattr(self.curator, method)(**arguments)), m.BYTES)

    def _compile(self, body: bytes) -> tuple[Query, RequestedBudget, str]:
        options = _parse(m.SqlRequest, body, 'Send {"sql": "...", "epsilon": 0.1}.').model_dump(exclude_none=True)
        text = options.pop("sql")
        return *Database._of(self.curator)._compile(text, **options), text

    def _sql(self, request: m.Request) -> m.Reply:
        answer = self.curator.answer(*self._compile(request.body))
        remaining = self.remaining() or self.curator.balance(None).remaining
        if request.accepts != m.ARROW:
            return _json(m.SqlAnswer(**_shown(answer), cost=answer.cost, remaining=remaining))
        facts = {"cost": answer.cost, "remaining": remaining, "notes": Release(answer).notes}
        metadata = {name: to_json(fact) for name, fact in facts.items()}
        return m.Reply(to_bytes(by_value(answer.to_arrow()).replace_schema_metadata(metadata)), m.ARROW)

    def _schema(self) -> list[m.Table]:
        def column(field: Any) -> m.Column:
            keys = None if field.keys is None else field.keys[:100].to_pylist()
            return m.Column(field.name, type_name(field.type), field.bounds and list(field.bounds), keys)

        return [m.Table(name, t.kind.value, list(map(column, t.schema))) for name, t in self.curator.tables().items()]

    def _history(self, page: m.HistoryPage) -> list[m.Past]:
        earlier = list(enumerate(self.curator.history(None), 1))[: page.before and page.before - 1]
        return [_past(number, record, page.rows) for number, record in earlier[-m.HISTORY_SHOWN :]]

    def _recall(self, number: int) -> m.Past:
        records = self.curator.history(None)
        if not 1 <= number <= len(records):
            raise m.Refused(404, "NoSuchQuery", f"There is no query with that number. You have asked {len(records):,}.")
        return _past(number, records[number - 1])


def _parse(model: type[Model], body: bytes, remedy: str = "/docs has the parameters.") -> Model:
    try:
        return model.model_validate_json(body.removeprefix(BOM_UTF8))
    except ValidationError as error:
        fault = error.errors()[0]
        name = fault["loc"][0] if fault["loc"] else "The body"
        hint = did_you_mean(name, model.model_fields) if fault["type"] == "extra_forbidden" else remedy
        raise QueryError(f"{name:.80}: {fault['msg']}. {hint}") from None


def _past(number: int, record: Record, rows: int | None = None) -> m.Past:
    answer = record.result
    shown = {} if answer is None else {"length": len(Release(answer)), **_shown(answer, rows)}
    return m.Past(number, record.time, record.query, record.cost, **shown)


def _shown(answer: Answer, rows: int | None = None) -> dict[str, Any]:
    """What a new answer and one from the history have in common."""
    return {
        "columns": list(answer.columns),
        "rows": answer.to_arrow()[:rows].to_pylist(),
        "intervals": {
            name: list(zip(*(as_arrow(ends[:rows]).to_pylist() for ends in column.interval(0.95)), strict=True))
            for name, column in answer.columns.items()
            if isinstance(column, Estimate)
        },
        "notes": list(Release(answer).notes),
        "reason": answer.reason,
    }


def _json(value: object) -> m.Reply:
    return m.Reply(to_json(value, inf_nan_mode="strings", bytes_mode="hex"))
