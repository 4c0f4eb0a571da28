"""Comparisons, logic, nulls, choices between values, and casts."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.expressions.functions import spans
from pinqpy.expressions.functions.table import VALUES, Function, Term, constant_term, define, resolves
from pinqpy.expressions.tree import MAX_SIZE
from pinqpy.expressions.types import matching
from pinqpy.expressions.types.arrays import (
    Value,
    canonical,
    chosen,
    numbers,
    only,
    present,
    sizes,
    taken,
    truth,
    where_valid,
    wrap,
)
from pinqpy.expressions.types.casts import ALWAYS_CAST, can_convert, convert
from pinqpy.expressions.types.constants import as_array, as_keys, cast_all, exactly, parse_interval, plain_day
from pinqpy.expressions.types.kinds import (
    BINARY,
    BOOL,
    DATE,
    DAY,
    DURATION,
    FLOAT,
    INT,
    INTERVAL,
    LIMITS,
    MAX_TEXT,
    NULL,
    STRING,
    TIMESTAMP,
    common_type,
    type_name,
    type_named,
)

_FEW = 16
"""Up to this many values, comparing with each is quicker than a search."""


def unify(terms: Sequence[Term], lists: bool = False) -> pa.DataType | None:
    """The type that holds all of `terms`. Text constants follow the others."""
    types = [term.type for term in terms if not term.is_text and term.type != NULL]
    if not types:
        return STRING if any(term.is_text for term in terms) else INT
    type = reduce(lambda a, b: None if a is None else common_type(a, b), types)
    if type is None and all(own in (BOOL, INT, FLOAT) for own in types):
        return FLOAT if FLOAT in types else INT
    return None if type is None or type in (INTERVAL, VALUES) or (pa.types.is_list(type) and not lists) else type


def _compared_as(a: Term, b: Term) -> pa.DataType | None:
    """A constant takes the other side's type if that changes no answer, so that no row needs a cast."""
    for fixed, other in (a, b), (b, a):
        if fixed.is_constant and fixed.value is not None:
            if other.type == INT and fixed.type == FLOAT and abs(fixed.value) < 2**53 and fixed.value % 1 == 0:
                return INT
            if other.type == DATE and fixed.type == TIMESTAMP:
                return TIMESTAMP if fixed.scalar.value % DAY else DATE
            if other.type == DATE and fixed.is_text:
                day = plain_day(fixed.value, DATE) or exactly(pa.repeat(fixed.scalar, 1), DATE)[0].is_valid  # type: ignore[index]
                return DATE if day else TIMESTAMP
    return unify((a, b))


def _comparison(name: str, by_arrow: Callable[..., Value], by_numpy: Callable[..., Any]) -> None:
    def kernel(a: Value, b: Value) -> Value:
        return wrap(by_numpy(numbers(a), numbers(b)), BOOL, where_valid(None, a, b))

    def mask(a: Value, b: Value) -> Any:
        # Beside Python's own integers, numpy compares a narrow column as it is, and exactly.
        sides = (numbers(side).item() if isinstance(side, pa.Scalar) else numbers(side) for side in (a, b))
        return where_valid(by_numpy(*sides), a, b)

    @cache
    def function(type: pa.DataType) -> Function:
        if type != FLOAT and type not in LIMITS:
            return Function((type, type), BOOL, by_arrow)
        # Every comparison with NaN is false, as a filter needs, but for !=.
        return Function((type, type), BOOL, kernel, mask=None if (name, type) == ("ne", FLOAT) else mask)

    resolves(name, 2)(lambda a, b: None if (type := _compared_as(a, b)) is None else function(type))


_comparison("eq", pc.equal, operator.eq)
_comparison("ne", pc.not_equal, operator.ne)
_comparison("lt", pc.less, operator.lt)
_comparison("le", pc.less_equal, operator.le)
_comparison("gt", pc.greater, operator.gt)
_comparison("ge", pc.greater_equal, operator.ge)


def _junction(kernel: Callable[..., Value], by_numpy: Callable[..., Any], *terms: Term) -> Function | None:
    if any(term.type not in (BOOL, NULL) for term in terms):
        return None
    return Function(
        [BOOL] * len(terms),
        BOOL,
        lambda *args: reduce(kernel, args),
        nulls="any",
        mask=lambda *args: reduce(by_numpy, map(truth, args)),
    )


resolves("and", 1, MAX_SIZE)(partial(_junction, pc.and_kleene, operator.and_))
resolves("or", 1, MAX_SIZE)(partial(_junction, pc.or_kleene, operator.or_))
define("not", [BOOL], BOOL, pc.invert)


@resolves("is_null", 1)
def _is_null(value: Term) -> Function | None:
    return None if value.type == VALUES else Function([value.type], BOOL, pc.is_null, nulls="never")


@resolves("is_distinct_from", 2)
def _is_distinct_from(left: Term, right: Term) -> Function | None:
    def kernel(a: Value, b: Value) -> Value:
        return pc.coalesce(pc.not_equal(a, b), pc.xor(pc.is_null(a), pc.is_null(b)))

    type = _compared_as(left, right)
    return None if type is None else Function([type, type], BOOL, kernel, nulls="never")


@resolves("in", 2)
def _in(value: Term, options: Term) -> Function | None:
    """As in SQL, a null among the options makes every false null."""
    if options.type != VALUES or unify([value]) is None:
        return None
    given = as_array(options.value, "The list of IN")
    type = given.type if value.type == NULL and given.type != NULL else unify([value])
    # An option such as 1.5 for integers matches nothing, but one of another kind is a mistake.
    members = exactly(given, type) if common_type(type, given.type) else cast_all(given, type, "The list of IN")
    members = matching.distinct(canonical(members).drop_null())
    lookup = matching.KeyList(members)

    is_few = type in LIMITS and 0 < len(members) <= _FEW

    def among(array: pa.Array) -> Any:
        if is_few:
            stored = numbers(array)
            return reduce(operator.or_, (stored == member for member in numbers(members).tolist()))
        return truth(lookup.positions(canonical(array)).is_valid())

    def kernel(array: pa.Array) -> pa.Array:
        return wrap(found := among(array), BOOL, where_valid(found if given.null_count else None, array))

    nulls: Any = "partial" if given.null_count else "strict"
    mask = (lambda array: where_valid(among(array), array)) if is_few else None
    return Function([type, None], BOOL, kernel, nulls=nulls, mask=mask, members=members)


@resolves("case", 3, MAX_SIZE)
def _case(*terms: Term) -> Function | None:
    def kernel(*args: Value) -> Value:
        result = args[-1]
        for condition, value in zip(args[-3::-2], args[-2::-2], strict=True):
            result = _if_else(condition, value, result)
        return result

    type = unify([*terms[1::2], terms[-1]], lists=True)
    if type is None or len(terms) % 2 == 0 or any(term.type not in (BOOL, NULL) for term in terms[:-1:2]):
        return None
    params = [BOOL, type] * (len(terms) // 2) + [type]
    return Function(params, type, kernel, lambda *s: spans.hull(*_branches(s)), "branch", True, chooses=_branches)


def _if_else(condition: Value, value: Value, other: Value) -> Value:
    if value.type not in (INT, FLOAT) or isinstance(condition, pa.Scalar):
        return pc.if_else(pc.fill_null(condition, False), value, other)
    holds = truth(condition)
    if isinstance(other, pa.Scalar) and not other.is_valid and not isinstance(value, pa.Scalar):
        return wrap(numbers(value), value.type, where_valid(holds, value))
    if all(isinstance(side, pa.Scalar) and side.is_valid for side in (value, other)):
        return wrap(taken(np.array([numbers(other), numbers(value)]), holds.view(np.int8)), value.type)
    first, second = (
        np.bool_(side.is_valid) if isinstance(side, pa.Scalar) else present(side) for side in (value, other)
    )
    valid = (holds if first is None else holds & first) | (~holds if second is None else ~holds & second)
    return wrap(chosen(holds, numbers(value), numbers(other)), value.type, None if valid.all() else valid)


def _branches(args: Sequence[Any]) -> Sequence[Any]:
    return [*args[1::2], args[-1]]


def _choice(kernel: Callable[..., Value], span: Callable[..., spans.Ends], *terms: Term) -> Function | None:
    type = unify(terms)
    return None if type is None else Function([type] * len(terms), type, kernel, span, "all", chooses=list)


def _extreme(beats: Callable[..., Value], *args: Value) -> Value:
    return reduce(lambda a, b: pc.coalesce(pc.if_else(beats(b, a), b, a), a, b), args)


resolves("coalesce ifnull", 1, MAX_SIZE)(partial(_choice, pc.coalesce, spans.hull))
resolves("least", 1, MAX_SIZE)(partial(_choice, partial(_extreme, pc.less), spans.least))
resolves("greatest", 1, MAX_SIZE)(partial(_choice, partial(_extreme, pc.greater), spans.greatest))


@resolves("nullif", 2)
def _nullif(value: Term, other: Term) -> Function | None:
    def kernel(a: Value, b: Value) -> Value:
        return only(pc.fill_null(pc.not_equal(a, b), True), a)

    type = _compared_as(value, other)
    return None if type is None else Function([type, type], type, kernel, lambda a, _: spans.same(a), "maybe")


@resolves("clip", 3)
def _clip(value: Term, low: Term, high: Term) -> Function | None:
    """Unlike `least` and `greatest`, it leaves null as null."""

    def kernel(*args: Value) -> Value:
        x, floor, ceiling = map(numbers, args)
        return wrap(np.clip(x, floor, ceiling), type, where_valid(None, *args))

    type = unify([value, low, high])
    if type is None or (type != FLOAT and type not in LIMITS):
        return None
    if {low.type, high.type} <= {INT, FLOAT} and None not in (low.value, high.value) and low.value > high.value:
        raise QueryError(f"clip({low.value}, {high.value}) is reversed. Give the low end first.")
    return Function([type] * 3, type, kernel, spans.clip, takes_nan=True)


@resolves("bin", 2)
def _bin(value: Term, given: Term) -> Function | None:
    """The edge e[i] with e[i] <= value < e[i + 1], or null if there is none."""
    if given.type != VALUES or (value.type != FLOAT and value.type not in LIMITS):
        return None
    edges = as_array(given.value, "The edges of bin")
    type = common_type(value.type, edges.type) or value.type
    whole = edges.type == INT and type == FLOAT  # the bins of floats keep the names that they were given
    cuts = as_keys(edges, type, "The edges of bin")
    ends = numbers(cuts)
    if len(cuts) < 2 or cuts.null_count or (ends[1:] <= ends[:-1]).any():
        raise QueryError("bin needs two or more edges, in rising order and without nulls, as in bin([0, 18, 65, 120]).")
    labels = (edges if whole else cuts)[:-1]
    names = numbers(labels)

    def kernel(array: pa.Array) -> pa.Array:
        x = numbers(array)
        if len(ends) <= 4 * _FEW:
            index = sum(((x >= end).view(np.uint8) for end in ends[1:-1]), np.zeros(len(x), np.uint8))
        else:
            index = np.searchsorted(ends[1:-1], x, side="right")
        return wrap(names.take(index), labels.type, where_valid((x >= ends[0]) & (x < ends[-1]), array))

    span = spans.fixed(names[0].item(), names[-1].item())
    return Function([type, None], labels.type, kernel, span, "partial", takes_nan=True, keys=labels)


_CAST_SPANS: dict[tuple[pa.DataType, pa.DataType], Callable[..., spans.Ends]] = {
    **dict.fromkeys([(BOOL, INT), (BOOL, FLOAT), (INT, FLOAT)], spans.same),
    (FLOAT, INT): spans.rising(np.rint),
    (DATE, TIMESTAMP): lambda span: (span.low * DAY, span.high * DAY),
    (TIMESTAMP, DATE): lambda span: (span.low // DAY, span.high // DAY),
}


@cache
def caster(source: pa.DataType, target: pa.DataType) -> Function:
    if not can_convert(source, target):
        raise QueryError(f"There is no cast from {type_name(source)} to {type_name(target)}.")
    pair = source, target
    nulls: Any = "strict" if pair in ALWAYS_CAST else "overflow" if pair == (FLOAT, INT) else "partial"
    kernel = _capped_lists if type_name(target).startswith("varchar[") else convert
    return Function([source, None], target, lambda array: kernel(array, target), _CAST_SPANS.get(pair), nulls, True)


def _capped_lists(lists: pa.Array, target: pa.DataType) -> pa.Array:
    """Items grow as they become text, and a list can have any number."""
    texts = convert(lists, target)
    return only(wrap(sizes(texts) <= MAX_TEXT, BOOL), texts)


@resolves("cast try_cast", 2)
def _cast(value: Term, name: Term) -> Function | Term | None:
    target = type_named(name.setting(STRING, "The type of a cast"))
    if value.type == target or (value.type, target) == (DURATION, INTERVAL):
        return value
    if value.is_text and value.value is not None:
        if day := plain_day(value.value, target):
            return constant_term(day, target)
        if target in (INTERVAL, DURATION):
            return constant_term(*parse_interval(value.value))
        if target == BINARY:
            return constant_term(exactly(pa.array([value.value]), BINARY)[0].as_py(), BINARY)  # type: ignore[index]
    return None if value.type == VALUES else caster(value.type, target)


@resolves("len length array_length list_length", 1)
def _list_length(items: Term) -> Function | None:
    if not pa.types.is_list(items.type):
        return None
    return Function([items.type], INT, lambda lists: pc.list_value_length(lists).cast(INT), spans.fixed(0, np.inf))


@resolves("list_contains array_contains list_has contains", 2)
def _list_contains(items: Term, item: Term) -> Function | None:
    def kernel(lists: pa.Array, wanted: Value) -> pa.Array:
        rows = np.repeat(np.arange(len(lists)), numbers(pc.list_value_length(lists).fill_null(0)))
        found, sought = lists.flatten(), wanted
        if isinstance(sought, pa.Array):
            if sought.type in (STRING, BINARY):  # a copy for each item would take the product of their sizes
                coded = matching.encoded(sought)
                found, sought = matching.positions(found, coded.dictionary), coded.indices
            sought = sought.take(rows)
        equal = pc.equal(found, sought)
        return wrap(np.bincount(rows[truth(equal)], minlength=len(lists)) > 0, BOOL, where_valid(None, lists, wanted))

    type = unify([Term(items.type.value_type), item]) if pa.types.is_list(items.type) else None
    return None if type is None or items.is_constant else Function([pa.list_(type), type], BOOL, kernel)
