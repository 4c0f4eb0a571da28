"""A query that goes on after the noise: a public plan over the answers of aggregates."""

from collections.abc import Set
from functools import cached_property

from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Expr, columns_of
from pinqpy.expressions.types import INT
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import COUNTS
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.text import question
from pinqpy.plan.windows import Window

PRIVATE_ROWS = "This would return private rows. Ask for aggregates of them, such as COUNT(*), or for DISTINCT keys."


def answer_of(aggregate: Aggregate) -> t.Scan:
    """The public table that `aggregate` releases. Noise breaks what was known of the exact values, so none is kept."""
    counts = {name for name, agg in aggregate.aggregates if agg.function in COUNTS}
    fields = (Field(f.name, INT, False) if f.name in counts else Field(f.name, f.type) for f in aggregate.schema)
    return t.Scan(aggregate.digest.hex(), Schema(tuple(fields)), t.Kind.PUBLIC)


class Report(Query):
    """`plan` reads public tables and the `answer_of` each aggregate.

    Unlike other tables, those that hold answers keep the order of their rows, and a cut sorts them first.
    """

    plan: t.Plan
    aggregates: tuple[Aggregate, ...]

    def __post_init__(self) -> None:
        if self.plan.kind is not t.Kind.PUBLIC:
            raise QueryError(PRIVATE_ROWS)
        if not self.aggregates:
            raise QueryError("This query reads no private table, so it needs no noise. Ask a private table.")
        super().__post_init__()

    @property
    def cells(self) -> int:
        return sum(aggregate.cells for aggregate in self.aggregates)

    @cached_property
    def answers(self) -> dict[t.Plan, Aggregate]:
        return {answer_of(aggregate): aggregate for aggregate in self.aggregates}

    @cached_property
    def noisy(self) -> dict[t.Plan, Set[str]]:
        """Each step that comes after some noise, inputs first, with the columns whose values depend on it."""
        found: dict[t.Plan, Set[str]] = {}
        for step in t.walk(self.plan):
            if step in self.answers:
                found[step] = {name for name, _ in self.answers[step].aggregates}
            elif any(source in found for source in step.inputs):
                found[step] = _noisy_columns(step, [found.get(source, set()) for source in step.inputs])
        return found

    @cached_property
    def public(self) -> tuple[t.Plan, ...]:
        """The inputs that no noise reaches."""
        inputs = (source for step in self.noisy for source in step.inputs)
        return tuple(dict.fromkeys(source for source in inputs if source not in self.noisy))

    @property
    def sources(self) -> tuple[t.Plan, ...]:
        # The public ones too, so that the curator checks that they are public.
        return (*dict.fromkeys(aggregate.source for aggregate in self.aggregates), *self.public)


def _noisy_columns(step: t.Plan, inputs: list[Set[str]]) -> Set[str]:
    noisy = set().union(*inputs)
    match step:
        case t.Project():
            return {name for name, value in step.outputs if columns_of(value) & noisy}
        case t.Group():
            values = {name: [agg.value] for name, agg in step.aggregates}
            return noisy.intersection(step.keys) | _reading(values, noisy)
        case Window():
            keys = [*step.per, *(order.value for order in step.order_by)]
            return noisy | _reading({name: [*call.reads, *keys] for name, call in step.calls}, noisy)
        case t.Filter() | t.Join() | t.Concat() | t.Limit() | t.Distinct() | t.SetOperation():
            return noisy.intersection(step.schema.names)
    raise QueryError(f"{type(step).__name__.upper()} cannot follow the noise. Apply it to the rows.")


def _reading(values: dict[str, list[Expr | None]], noisy: Set[str]) -> set[str]:
    return {name for name, own in values.items() if any(value and columns_of(value) & noisy for value in own)}


@question.register
def _question(report: Report) -> str:
    return "; ".join(map(question, report.aggregates))
