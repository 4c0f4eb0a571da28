"""From an expression and a schema to a checked, typed program. Whatever can fail, fails here, before any charge.

Binding runs kernels, on constants and on keys, and a server times that before the charge. A job may later wrap the
expression in further calls, as often as it has rounds. So those results stay with the parts, and are not made again.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import zip_longest
from math import inf
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import attributes, cached_property
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.facts import Facts, merge, ranges_of, with_nulls
from pinqpy.expressions.functions import FUNCTIONS
from pinqpy.expressions.functions.logic import caster
from pinqpy.expressions.functions.table import VALUES, Function, Term, constant_term
from pinqpy.expressions.narrowing import infer, narrowed
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import OPERATORS, Call, Column, Expr, Literal, columns_of, fold, post_order
from pinqpy.expressions.types import BOOL, FLOAT, INT, INTERVAL, NULL, STRING, type_name
from pinqpy.expressions.types.arrays import without_nan
from pinqpy.expressions.types.constants import constant, exactly, plain_day

__all__ = ["Bound", "bind", "bind_condition", "cast_to", "merge", "narrow", "value_range", "with_nulls"]

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "in", "is_distinct_from", "nullif", "bin")
_BY_ORDER = ("lt", "le", "gt", "ge", "least", "greatest")
_DECIMAL_OPERATIONS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


@dataclass(frozen=True, eq=False)
class Bound:
    """An expression that can run on any rows of its schema."""

    steps: list[Term]
    """Each distinct part once, after its arguments. The last is the result."""
    inputs: dict[str, Field]
    inferred: tuple[tuple[Term, Facts], ...] = ()
    """Of the parts that had been bound by themselves."""

    @property
    def type(self) -> pa.DataType:
        return self.steps[-1].type

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(self.inputs)

    @cached_property
    def field(self) -> Field:
        """What is known of the result. Only a plain column keeps its name and origin."""
        result = self.steps[-1]
        if result.type == INTERVAL:  # no operator can compare these, and it would fail only on meeting a row
            raise QueryError("An interval of months cannot be a column or a key. Add it to a date, or use a number.")
        field = self.inputs[result.name] if result.is_column else Field("", self.type, padding=self._is_padding(result))
        return self.facts.onto(field)

    @cached_property
    def facts(self) -> Facts:
        return infer(self.steps, self.inputs, dict(self.inferred))

    def _is_padding(self, term: Term) -> bool:
        term = term.args[0] if term.function and term.name == "cast" else term
        is_null = term.type == NULL or (term.is_constant and term.value is None)
        return is_null or (term.is_column and self.inputs[term.name].padding)

    def conjuncts(self, most: int) -> list["Bound"]:
        """The first `most` conditions that it joins with AND, made of its own terms."""

        def joined(term: Term) -> tuple[Term, ...]:
            return term.args if term.function and term.name == "and" else ()

        terms = [term for term in post_order(self.steps[-1], joined) if not joined(term)]
        return [_program(term, self.inputs) for term in terms[:most]]

    @cached_property
    def last_use(self) -> dict[Term, Term]:
        """For each step, the last one that needs it."""
        return {arg: term for term in self.steps for arg in term.args}

    @cached_property
    def only_tested(self) -> frozenset[Term]:
        """In a filter, the steps for which false and null come to the same: those under ANDs and ORs alone."""
        exact: set[Term] = set()
        for term in reversed(self.steps):
            if term in exact or term.name not in ("and", "or"):
                exact.update(term.args)
        return frozenset(self.steps) - exact


def bind(expr: Expr, schema: Schema) -> Bound:
    if isinstance(expr, Column):  # as most are
        return Bound([Term(schema[expr.name].type, expr.name)], {expr.name: schema[expr.name]})
    if not isinstance(expr, Call):
        return _bind(expr, schema)
    if not (bound := _last_bound(expr, schema)):
        bound = _bind(expr, schema)
        vars(expr)["bound"] = [schema[name] for name in columns_of(expr)], bound
    return bound


def _last_bound(expr: Call, schema: Schema) -> Bound | None:
    """Each stage of a query binds its expressions again, mostly to the very columns of the last time."""
    read, bound = vars(expr).get("bound", ((), None))
    return bound if all(field.name in schema and schema[field.name] is field for field in read) else None


def _bind(expr: Expr, schema: Schema) -> Bound:
    casts: dict[tuple[Term, pa.DataType], Term] = {}
    inferred: list[tuple[Term, Facts]] = []
    columnless: set[Expr] = set()

    def coerce(term: Term, type: pa.DataType) -> Term:
        if term.type == type:
            return term
        if (term, type) not in casts:
            casts[term, type] = _coerce(term, type)
        return casts[term, type]

    def visit(part: Expr, args: list[Term]) -> Term:
        if isinstance(part, Column):
            return Term(schema[part.name].type, part.name)
        if isinstance(part, Literal):
            return constant_term(*((part.value, VALUES) if type(part.value) is tuple else constant(part.value)))
        if not isinstance(part, Call):
            raise QueryError(f"{part} cannot be used inside an expression on rows.")
        if all(isinstance(arg, Literal) or arg in columnless for arg in part.args):
            columnless.add(part)
            if "constant" not in vars(part):
                vars(part)["constant"] = call(part, args)
            return cast(Term, vars(part)["constant"])
        term = call(part, args)
        if "bound" in vars(part) and (last := _last_bound(part, schema)) and "facts" in attributes(last):
            inferred.append((term, last.facts))
        return term

    def call(part: Call, args: list[Term]) -> Term:
        if part.function in _COMPARISONS and any(arg.is_column and schema[arg.name].single for arg in args):
            args = [constant_term(_single(arg.value), arg.type) if arg.is_constant else arg for arg in args]
        for arg in args if part.function in _BY_ORDER else ():
            for source in post_order(arg, _choices):
                if source.is_column:
                    schema[source.name].check_order()
        found = _resolve(part, args)
        if isinstance(found, Term):
            return found
        typed = [coerce(arg, param) for arg, param in zip(args, found.params, strict=False) if param is not None]
        held = tuple(arg.value for arg, param in zip_longest(args, found.params) if arg and param is None)
        return _call(part.function, found, typed, held)

    result = fold(expr, visit)
    if result.type == VALUES:
        raise QueryError(f"The list {expr} is not a value for each row. Use it with is_in or bin.")
    bound = _program(result, schema)
    return replace(bound, inferred=tuple(inferred)) if inferred else bound


def _program(result: Term, fields: Schema | Mapping[str, Field]) -> Bound:
    steps = post_order(result, lambda term: term.args)
    return Bound(steps, {term.name: fields[term.name] for term in steps if term.is_column})


def _choices(term: Term) -> Sequence[Term]:
    """The arguments, if it is text that is one of them."""
    return term.args if term.type == STRING and term.function and term.function.chooses else ()


def _single(value: Any) -> Any:
    """A constant as a column of 32-bit floats would hold it. DuckDB, pandas and Polars compare with that too."""
    if type(value) is tuple:
        return tuple(map(_single, value))
    return float(np.float32(value)) if isinstance(value, float) and abs(value) < 3e38 else value


def _resolve(call: Call, args: Sequence[Term]) -> Function | Term:
    if call.function not in FUNCTIONS:
        raise QueryError(f"There is no function {call.function!r}. {did_you_mean(call.function, FUNCTIONS)}")
    forms = [resolver for counts, resolver in FUNCTIONS[call.function] if len(args) in counts]
    for resolver in forms:
        if found := resolver(*args):
            return found
    name = OPERATORS.get(call.function, call.function)
    if not forms:
        raise QueryError(f"{name} does not take {len(args)} argument{'s' * (len(args) != 1)}, in {str(call)[:200]}.")
    types = ", ".join("a list" if arg.type == VALUES else type_name(arg.type) for arg in args[:9])
    remedy = "Put each comparison in brackets" if call.function in ("and", "or") else "Cast to a type that it takes"
    raise QueryError(f"{name} does not take ({types}), in {str(call)[:200]}. {remedy}.")


def _coerce(term: Term, type: pa.DataType) -> Term:
    if term.type == NULL or (term.is_constant and term.value is None):
        return constant_term(None, type)
    if term.is_constant and (term.type, type) == (INT, FLOAT):
        return constant_term(float(term.value), FLOAT)
    if term.is_text and (day := plain_day(term.value, type)):
        return constant_term(day, type)
    if term.is_text:
        read = exactly(pa.array([term.value], STRING), type)
        if read is None or read.null_count:
            raise QueryError(f"The text {term.value!r} stands where a {type_name(type)} is needed, and is not one.")
        return constant_term(read[0].as_py(), type)
    return _call("cast", caster(term.type, type), [term])


def _call(name: str, function: Function, args: Sequence[Term], settings: tuple[Any, ...] = ()) -> Term:
    """The call, or its value if that is the same for every row."""
    if function.is_strict and any(arg.is_constant and arg.value is None for arg in args):
        return constant_term(None, function.result)
    if not all(arg.is_constant for arg in args):
        return Term(function.result, name, function, tuple(args), settings=settings)
    value = without_nan(function(*(pa.repeat(arg.scalar, 1) for arg in args)))[0].as_py()
    if name in _DECIMAL_OPERATIONS and function.result == FLOAT and value is not None and abs(value) < 1e300:
        # SQL reads 0.06 + 0.01 as decimals, and so gets 0.07. Floats would give 0.06999999999999999.
        value = float(_DECIMAL_OPERATIONS[name](*(Fraction(repr(float(arg.value))) for arg in args)))
    return constant_term(value, function.result)


def bind_condition(condition: Expr, schema: Schema) -> Bound:
    bound = bind(condition, schema)
    if bound.type not in (BOOL, NULL):
        found = f"{str(condition)[:200]} is {type_name(bound.type)}"
        raise QueryError(f"A condition must be true or false, and {found}. Compare it with something.")
    return bound


def narrow(schema: Schema, condition: Bound) -> Schema:
    """The schema of the rows that pass `condition`."""
    return narrowed(schema, condition.steps) if condition.type == BOOL else schema


def cast_to(expr: Expr, type: pa.DataType) -> Expr:
    return Call("cast", (expr, Literal(type_name(type))))


def value_range(bound: Bound, ranges: Mapping[str, tuple[Any, Any]]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each row, limits on the result while each column lies within its (lows, highs). Unknown is infinite."""
    low, high, *_ = np.broadcast_arrays(*ranges_of(bound.steps, ranges), *(lows for lows, _ in ranges.values()))
    return np.where(low <= high, low, -inf), np.where(low <= high, high, inf)
