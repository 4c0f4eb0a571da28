"""Expressions as front ends write them: untyped trees that `plan.bind` checks against a schema.

Nothing that walks an expression recurses, and a shared branch is visited once.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from typing import Any, TypeVar

from pinqpy.errors import QueryError
from pinqpy.expressions.node import Node

MAX_DEPTH = 2_000
MAX_SIZE = 20_000
"""The most distinct parts of one expression."""
_MAX_PRINTED = 10_000

T = TypeVar("T")
N = TypeVar("N", bound=Node)
H = TypeVar("H", bound=Hashable)


class Expr(Node):
    """A value for each row."""

    def __str__(self) -> str:
        return _unwrapped(self, fold(self, _text))


class Column(Expr):
    name: str


class Literal(Expr):
    value: Any


class Call(Expr):
    """A function of `plan.functions`, by name."""

    function: str
    args: tuple[Expr, ...]

    def __post_init__(self) -> None:
        depth = vars(self)["depth"] = 1 + max([getattr(arg, "depth", 0) for arg in self.args], default=0)
        if depth > MAX_DEPTH:
            raise QueryError(f"An expression is nested over {MAX_DEPTH:,} deep. Name a part of it with with_columns.")
        super().__post_init__()

    def __repr__(self) -> str:
        return f"<Call {self}>"

    def __getstate__(self) -> dict[str, Any]:
        """Without the kernels that `bind` has left here."""
        return {name: value for name, value in vars(self).items() if name not in ("bound", "constant")}


def post_order(root: H, children: Callable[[H], Sequence[H]]) -> list[H]:
    """Each distinct node under `root` once, left to right, after its children."""
    order, seen, stack = [], {root}, [(root, iter(children(root)))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child))))
                break
        else:
            order.append(stack.pop()[0])
    return order


def fold_nodes(nodes: Sequence[N], children: Callable[[N], Sequence[N]], visit: Callable[[N, list[T]], T]) -> T:
    """`visit(node, the results of its children)` for `nodes` in post-order. Gives the last one's result."""
    results: dict[bytes, T] = {}
    for node in nodes:
        results[node.digest] = visit(node, [results[child.digest] for child in children(node)])
    return results[nodes[-1].digest]


def _args(expr: Expr) -> tuple[Expr, ...]:
    return expr.args if isinstance(expr, Call) else ()


def _parts(expr: Expr) -> list[Expr]:
    parts = post_order(expr, _args)
    if len(parts) > MAX_SIZE:
        raise QueryError(f"An expression has over {MAX_SIZE:,} parts. Use is_in, bin or a public table for long lists.")
    return parts


def fold(expr: Expr, visit: Callable[[Expr, list[T]], T]) -> T:
    return fold_nodes(_parts(expr), _args, visit)


def columns_of(expr: Expr) -> frozenset[str]:
    if isinstance(expr, Column):
        return frozenset([expr.name])
    if "columns" not in (known := vars(expr)):
        known["columns"] = frozenset(part.name for part in _parts(expr) if isinstance(part, Column))
    return frozenset(known["columns"])


def columns_in(values: Iterable[Expr]) -> frozenset[str]:
    return frozenset[str]().union(*map(columns_of, values))


def substitute(expr: Expr, mapping: Mapping[str, Expr]) -> Expr:
    """`expr` with the columns named in `mapping` replaced, all at once."""

    def visit(part: Expr, args: list[Expr]) -> Expr:
        if isinstance(part, Column):
            return mapping.get(part.name, part)
        return Call(part.function, tuple(args)) if isinstance(part, Call) and tuple(args) != part.args else part

    return fold(expr, visit)


def conjuncts(expr: Expr) -> list[Expr]:
    """The distinct conditions that `expr` joins with AND."""

    def joined(part: Expr) -> tuple[Expr, ...]:
        return part.args if isinstance(part, Call) and part.function == "and" else ()

    return [part for part in post_order(expr, joined) if not joined(part)]


def branches_of(condition: Expr) -> list[list[Expr]]:
    """A condition as an OR of ANDs."""

    def joined(part: Expr) -> tuple[Expr, ...]:
        return part.args if isinstance(part, Call) and part.function == "or" else ()

    return [conjuncts(part) for part in post_order(condition, joined) if not joined(part)]


def conjoin(exprs: Iterable[Expr]) -> Expr:
    """The AND of `exprs`, which is true when there are none."""
    args = tuple(exprs) or (Literal(True),)
    return args[0] if len(args) == 1 else Call("and", args)


OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "int_divide": "//", "modulo": "%"},
    **{"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "is_distinct_from": "IS DISTINCT FROM"},
    **{"and": "AND", "or": "OR", "in": "IN", "like": "LIKE", "ilike": "ILIKE"},
}


def _text(expr: Expr, args: list[str]) -> str:
    """SQL-like text, in which each operator has brackets around it."""
    if isinstance(expr, Column):
        return expr.name if expr.name.isidentifier() else _quoted(expr.name, '"')
    if not isinstance(expr, Call):
        return _literal_text(expr.value) if isinstance(expr, Literal) else repr(expr)
    bare = [_unwrapped(arg, text) for arg, text in zip(expr.args, args, strict=True)]
    match expr.function, args:
        case name, [_, _, *_] if name in OPERATORS:
            text = f"({f' {OPERATORS[name]} '.join(args)})"
        case "not", [value]:
            text = f"(NOT {value})"
        case "negate", [value]:
            text = f"(- {value})"
        case "is_null", [value]:
            text = f"({value} IS NULL)"
        case "cast", [_, target]:
            text = f"CAST({bare[0]} AS {target[1:-1].upper()})"
        case "case", [_, _, _, *_]:
            branches = " ".join(f"WHEN {when} THEN {then}" for when, then in zip(bare[::2], bare[1::2], strict=False))
            text = f"CASE {branches} ELSE {bare[-1]} END"
        case name, _:
            text = f"{name}({', '.join(bare)})"
    # Written out, a shared branch can double the text at every level.
    return text if len(text) <= _MAX_PRINTED else f"{text[:_MAX_PRINTED]}…)"


def _unwrapped(expr: Expr, text: str) -> str:
    return text[1:-1] if isinstance(expr, Call) and text.startswith("(") else text


def _literal_text(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value).upper()
    if isinstance(value, str):
        return _quoted(value, "'")
    if type(value) is tuple:
        return f"({', '.join(map(_literal_text, value))})"
    for kind, name in (datetime, "TIMESTAMP"), (date, "DATE"), (time, "TIME"):
        if isinstance(value, kind):
            return f"{name} '{value}'"
    return str(value)


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, quote * 2) + quote
