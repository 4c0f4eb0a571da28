"""A query that goes on after the noise: a public plan over the answers of aggregates."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Column, Expr, columns_of, post_order
from pinqpy.expressions.types import INT
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import COUNTS
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.text import question
from pinqpy.plan.values import Values
from pinqpy.plan.windows import Window

PRIVATE_ROWS = "This would return private rows. Ask for aggregates of them, such as COUNT(*), or for DISTINCT keys."


def answer_of(aggregate: Aggregate) -> t.Scan:
    """The public table that `aggregate` releases. Noise breaks what was known of the exact values, so none is kept."""
    counts = {name for name, agg in aggregate.aggregates if agg.function in COUNTS}
    fields = (
        Field(f.name, INT, False) if f.name in counts else Field(f.name, f.type, single=f.single)
        for f in aggregate.schema
    )
    return t.Scan(aggregate.digest.hex(), Schema(tuple(fields)), t.Kind.PUBLIC)


class Report(Query):
    """`plan` reads public tables and the `answer_of` each aggregate. So may the source of another aggregate.

    Unlike other tables, those that hold answers keep the order of their rows, and a limit sorts them first.
    """

    plan: t.Plan
    aggregates: tuple[Aggregate, ...]
    singles: tuple[t.Plan, ...] = ()
    """Public tables that are used as values, and so must have at most one row."""

    def __post_init__(self) -> None:
        if self.plan.kind is not t.Kind.PUBLIC:
            raise QueryError(PRIVATE_ROWS)
        _ = self.noisy, self.asked
        super().__post_init__()

    @property
    def cells(self) -> int:
        return sum(aggregate.cells for aggregate in self.aggregates)

    @cached_property
    def answers(self) -> dict[t.Plan, Aggregate]:
        return {answer_of(aggregate): aggregate for aggregate in self.aggregates}

    @cached_property
    def noisy(self) -> dict[t.Plan, Set[str]]:
        """Each public step that comes after some noise, inputs first, with the columns whose values depend on it.

        So that its order is kept, the end of a plan that has no noise is among them too.
        """
        found: dict[t.Plan, Set[str]] = {}
        for step in all_steps(self.plan, self.answers):
            if step in self.answers:
                found[step] = {name for name, _ in self.answers[step].aggregates}
            elif step.kind is t.Kind.PUBLIC and any(source in found for source in step.inputs):
                found[step] = _noisy_columns(step, [found.get(source, set()) for source in step.inputs])
        ending = [self.plan]
        while not found and (
            isinstance(step := ending[-1], t.Project) or (isinstance(step, t.Skip) and not step.count)
        ):
            ending += step.inputs
        return found or dict.fromkeys(ending[-2::-1], frozenset[str]())

    @cached_property
    def public(self) -> tuple[t.Plan, ...]:
        """The inputs that no noise reaches."""
        inputs = [self.plan, *(source for step in self.noisy for source in step.inputs)]
        return tuple(dict.fromkeys(source for source in inputs if source not in self.noisy))

    @cached_property
    def parameters(self) -> dict[t.Plan, Values]:
        """The noisy tables that meet private rows, each with what stands in for it until it is known."""
        found = {}
        for step in all_steps(self.plan, self.answers):
            for source in () if step.kind is t.Kind.PUBLIC else filter(self.noisy.__contains__, step.inputs):
                if isinstance(step, t.Join) and step.kind is t.Kind.ROWS:
                    _check_matches(step, source, self.answers)
                nulls = tuple((field.name, pa.nulls(1, field.type)) for field in source.schema)
                single = tuple(field.name for field in source.schema if field.single)
                found[source] = Values(nulls, source.digest.hex(), single)
        return found

    @cached_property
    def asked(self) -> dict[Aggregate, Aggregate]:
        """Each aggregate as it is analysed and priced: with no noisy value in its plan."""
        return {own: replace(own, source=replaced(own.source, self.parameters)) for own in self.aggregates}

    @property
    def sources(self) -> tuple[t.Plan, ...]:
        # The public ones too, so that the curator checks that they are public.
        return (*dict.fromkeys(aggregate.source for aggregate in self.asked.values()), *self.public, *self.singles)


def all_steps(plan: t.Plan, answers: Mapping[t.Plan, Aggregate]) -> list[t.Plan]:
    """As `walk`, but also through each answer to the rows that it is about."""
    return post_order(plan, lambda step: (answers[step].source,) if step in answers else step.inputs)


def replaced(plan: t.Plan, steps: Mapping[Any, t.Plan]) -> t.Plan:
    return t.fold(plan, lambda step, inputs: steps.get(step) or step.over(inputs)) if steps else plan


def is_unique(plan: t.Plan, keys: Iterable[Expr], answers: Mapping[t.Plan, Aggregate]) -> bool:
    """Whether the plan shows that no two rows share `keys`. With no keys, whether it has at most one row."""
    known = set(keys)
    if answer := answers.get(plan):
        listed = ((key.name, answer.schema[key.name].keys) for key in answer.keys)
        return all(Column(name) in known or (own is not None and len(own) == 1) for name, own in listed)
    match plan:
        case Values(columns=[(_, values), *_]):
            return len(values) <= 1
        case t.Group() if known.issuperset(map(Column, plan.keys)):
            return True
        case t.Take() if plan.count <= 1 and known.issuperset(plan.per):
            return True
        case t.Distinct() | t.SetOperation() if known.issuperset(map(Column, plan.schema.names)):
            return True
        case t.Project():
            known = {value for name, value in plan.outputs if Column(name) in known}
        case t.Group():
            known = set()
        case t.Join(how="inner" | "left") if not is_unique(plan.right, plan.right_keys, answers):
            return False
        case t.Filter() | t.Limit() | t.Distinct() | t.Join() | Window():
            pass
        case _:
            return False
    return is_unique(plan.inputs[0], known, answers)


def _check_matches(join: t.Join, noisy: t.Plan, answers: Mapping[t.Plan, Aggregate]) -> None:
    """A join of rows is priced before `noisy` is known, for one match a row."""
    if noisy == join.right and join.how in ("semi", "anti"):
        return
    if not is_unique(noisy, join.right_keys if noisy == join.right else join.left_keys, answers):
        raise QueryError(
            "A private row could match many rows of a noisy answer here. Join it on all the keys of its groups, or "
            "use IN (SELECT …)."
        )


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
    return "; ".join(map(question, report.aggregates)) or "public rows"
