"""The inputs of operators: a plan's columns, with the canonical values of expressions beside them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from pinqpy.engine.codebook import is_text
from pinqpy.engine.operators.blocks import each_slice
from pinqpy.engine.operators.ordering import Shuffle
from pinqpy.engine.people import People
from pinqpy.engine.pipeline import Test
from pinqpy.engine.slices import PERSON, Slice, Stream
from pinqpy.expressions.bind import bind
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.schema import UNIT
from pinqpy.expressions.tree import Column, Expr, columns_of
from pinqpy.expressions.types import canonical
from pinqpy.plan.tables import Kind, Plan


class Inputs(Protocol):
    """What an operator asks of the execution that runs it."""

    people: People
    shuffle: Shuffle

    def stream(
        self, plan: Plan, columns: Iterable[str], coded: Iterable[str], held: bool, where: Test | None, narrow: bool
    ) -> Stream: ...

    def is_large(self, plan: Plan) -> bool: ...

    @property
    def is_served(self) -> bool: ...


def hidden(label: str, values: Iterable[Expr]) -> dict[str, Expr]:
    """Names that no column has."""
    return {f"\0{label} {position}": value for position, value in enumerate(values)}


def own(names: Iterable[str]) -> dict[str, Expr]:
    return {name: Column(name) for name in names}


def person(plan: Plan) -> list[str]:
    """What every comparison of rows must take in besides its own keys."""
    return [PERSON] if plan.kind is Kind.PEOPLE else []


def is_unit(key: Expr, plan: Plan) -> bool:
    return isinstance(key, Column) and plan.schema[key.name].origin == UNIT and plan.schema[key.name].identifies


def read(
    inputs: Inputs,
    plan: Plan,
    values: Mapping[str, Expr],
    columns: Iterable[str],
    keys: Iterable[str] = (),
    where: Test | None = None,
    narrow: bool = False,
) -> Stream:
    """`columns` as they are, and `values`. Those named in `keys` are dictionary-encoded, if the source has them so."""
    columns = list(columns)
    bound = {name: bind(value, plan.schema) for name, value in values.items()}
    copied = {name: value.name for name, value in values.items() if narrow and isinstance(value, Column)}
    coded = [key.name for name in keys if isinstance(key := values.get(name), Column) and is_text(bound[name].type)]

    def compute(rows: Slice) -> Iterator[Slice]:
        computed = {
            name: canonical(rows.columns[copied[name]] if name in copied else evaluate(own, rows.columns, rows.length))
            for name, own in bound.items()
        }
        yield Slice({name: rows.columns[name] for name in columns} | computed, rows.length, rows.mask)

    needed = set(columns).union(*map(columns_of, values.values()))
    return each_slice(inputs.stream(plan, needed, coded, held=True, where=where, narrow=narrow), compute)
