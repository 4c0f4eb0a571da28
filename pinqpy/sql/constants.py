"""Values that the text spells out or that come as parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Expr, Literal, columns_of
from pinqpy.expressions.types.constants import constant
from pinqpy.sql.text import Refusal

Params = Sequence[Any] | Mapping[str, Any] | None
_NO_COLUMNS = Schema(())


def bind_parameters(tree: exp.Expr, params: Params) -> None:
    """Put each value beside its placeholder. No value is ever read as SQL."""
    if isinstance(params, Mapping):
        values = {str(name).lower(): value for name, value in params.items()}
    elif isinstance(params, Sequence) and not isinstance(params, str | bytes):
        values = {str(number): value for number, value in enumerate(params, 1)}
    else:
        raise QueryError(f"params must be a list or a dict, not {type(params).__name__}. Write [value] for one value.")
    spare = dict(values)
    for node in tree.find_all(exp.Placeholder):
        if (name := node.name.lower()) in values:
            node.meta["value"] = values[name]
            spare.pop(name, None)
    if spare:
        raise QueryError(f"The query has no place for the parameter ${next(iter(spare))}. Remove it from params.")


def parameter(node: exp.Expr) -> Any:
    if "value" not in node.meta:
        raise Refusal(node, f"The parameter ${node.name} has no value. Give it in params=.")
    return node.meta["value"]


def literal(value: object) -> Literal:
    return Literal(constant(value)[0])


def number(text: str) -> Literal:
    try:
        return literal(int(text) if text.isdigit() else float(text))
    except ValueError:
        remedy = "Write it like 1200 or 1.2e3, with a space before a + or - that follows it."  # sqlglot takes that in
        raise QueryError(f"{text[:40]} is not a number that can be read. {remedy}") from None


def value_of(expr: Expr, what: str) -> Any:
    """The one value of an expression that reads no column."""
    if isinstance(expr, Literal):
        return expr.value
    if columns_of(expr):
        raise QueryError(f"{what} must be a constant. Write the value, or pass it as a parameter.")
    return bind(expr, _NO_COLUMNS).steps[-1].value
