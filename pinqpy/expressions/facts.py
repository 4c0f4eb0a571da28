"""What a plan shows about values without reading any: whether they can be null, their range, and their keys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.expressions.functions.logic import caster
from pinqpy.expressions.functions.spans import Ends, Span, hull
from pinqpy.expressions.functions.table import Function, Term
from pinqpy.expressions.schema import Field
from pinqpy.expressions.types import (
    BOOL,
    DATE,
    DURATION,
    FLOAT,
    INT,
    INTERVAL,
    NULL,
    TIME,
    TIMESTAMP,
    canonical,
    common_type,
    matching,
    type_name,
)
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.kinds import LIMITS

MAX_RANGE_KEYS = {INT: 1_000, DATE: 4_000}
"""The most integers or days in a range that implies keys."""
MAX_COMBINATIONS = 10_000
"""The most combinations of several arguments' keys that a function is run on."""

UNKNOWN = (-math.inf, math.inf)
_EMPTY = (math.inf, -math.inf)
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Facts:
    """A `Field` without a name, and with its ranges as numbers. `bounds` lie within `enforced`."""

    type: pa.DataType
    nullable: bool = True
    bounds: Ends = UNKNOWN
    enforced: Ends = UNKNOWN
    keys: pa.Array | None = None
    implied: bool = False

    @staticmethod
    def of(field: Field) -> "Facts":
        bounds, enforced = (_ends(pair) for pair in (field.bounds, field.enforced))
        return Facts(field.type, field.nullable, bounds, enforced, field.keys, field.implied and field.keys is not None)

    def onto(self, field: Field) -> Field:
        item = getattr(self.type, "value_type", self.type)  # a list's bounds and keys are those of its items
        bounds, enforced = (_pair(ends, item) for ends in (self.bounds, self.enforced))
        known = dict[str, Any](nullable=self.nullable, bounds=bounds, enforced=enforced, implied=self.implied)
        if self.keys is field.keys and all(getattr(field, name) == value for name, value in known.items()):
            return field  # a new one would hash all the keys again
        return replace(field, keys=self.keys, **known)

    def completed(self) -> "Facts":
        """With the keys that its type or its enforced range implies, and null an implied key just if it can occur."""
        keys, (low, high) = self.keys, self.enforced
        if keys is None and self.type == BOOL:
            return Facts(BOOL, self.nullable, (0, 1), (0, 1), _truths(self.nullable), True)
        if keys is None and 0 <= high - low < MAX_RANGE_KEYS.get(self.type, 0):
            keys = wrap(np.arange(high - low + 1) + low, self.type)
        elif keys is None or not self.implied or bool(keys.null_count) == self.nullable:
            return self
        keys = pa.concat_arrays([keys.drop_null(), pa.nulls(int(self.nullable), self.type)])
        return replace(self, keys=keys, implied=True)


@cache
def _truths(nullable: bool) -> pa.Array:
    """Not made on import, since Arrow's first array imports pandas."""
    return pa.array([False, True, None][: 2 + nullable], BOOL)


def number(value: Any) -> Any:
    """A value on the scale of its range, or None if it has none."""
    if isinstance(value, datetime):
        value = value - _EPOCH
    elif isinstance(value, date):
        return (value - _EPOCH.date()).days
    elif isinstance(value, time):
        value = datetime.combine(_EPOCH, value) - _EPOCH
    if isinstance(value, timedelta):
        return value // timedelta.resolution
    return value + 0 if isinstance(value, int | float) else None


def _ends(pair: tuple[Any, Any] | None) -> Ends:
    if not pair:
        return UNKNOWN
    low, high = map(number, pair)
    return -math.inf if low is None else low, math.inf if high is None else high


def _pair(ends: Ends, type: pa.DataType) -> tuple[Any, Any] | None:
    def value(end: Any) -> Any:
        if math.isinf(end):
            return None
        return pa.scalar(end, type).as_py() if type in (DATE, TIMESTAMP, TIME, DURATION) else end

    return None if math.isinf(ends[0]) and math.isinf(ends[1]) else (value(ends[0]), value(ends[1]))


def _tidy(ends: Ends, type: pa.DataType) -> Ends:
    """Python numbers of the right kind. An end that is not a number, or lies beyond its type, is not known."""
    low, high = LIMITS.get(type, UNKNOWN)
    a, b = (end.item() if isinstance(end, np.generic | np.ndarray) else end for end in ends)
    if a > b:
        return _EMPTY
    down, up = (float, float) if type == FLOAT else (math.floor, math.ceil)
    return (
        down(a) if math.isfinite(a) and low <= a <= high else -math.inf,
        up(b) if math.isfinite(b) and low <= b <= high else math.inf,
    )


def in_order(keys: pa.Array) -> pa.Array:
    """Distinct, ascending, null last."""
    if len(keys) == 1:
        return canonical(keys)
    if keys.type == INT and not keys.null_count and ((values := numbers(keys))[1:] > values[:-1]).all():
        return keys
    return matching.distinct(canonical(keys)).sort()


def some_of(keys: pa.Array, keep: pa.Array) -> pa.Array:
    """The keys to keep, but never none, so that a query that no row passes still has an answer."""
    kept = keys.filter(keep)
    return kept if len(kept) else keys


def keys_within(keys: pa.Array, ends: Ends) -> pa.Array:
    """Null is kept."""
    if keys.type != FLOAT and keys.type not in LIMITS:
        return keys
    inside = (numbers(keys) >= ends[0]) & (numbers(keys) <= ends[1])
    return keys if inside.all() else some_of(keys, pc.or_(wrap(inside, BOOL), keys.is_null()))


def of_constant(term: Term) -> Facts:
    point = number(term.value)
    ends = _EMPTY if term.value is None else UNKNOWN if point is None else (point, point)
    keys = None if term.type == INTERVAL or pa.types.is_list(term.type) else canonical(pa.repeat(term.scalar, 1))
    return Facts(term.type, term.value is None, ends, ends, keys, keys is not None)


def _span(function: Function, spans: Sequence[Span]) -> Ends:
    if function.span is None:
        return (0, 1) if function.result == BOOL else UNKNOWN
    with np.errstate(all="ignore"):
        return function.span(*spans)


def apply(function: Function, args: Sequence[Facts]) -> Facts:
    """What is known of a function's result."""
    type = function.result
    bounds = enforced = _tidy(_span(function, [Span(*arg.bounds, arg.nullable) for arg in args]), type)
    if any(arg.bounds != arg.enforced for arg in args):
        enforced = _tidy(_span(function, [Span(*arg.enforced, arg.nullable) for arg in args]), type)
    nullable = _nullable(function, args, enforced)
    keys, implied = function.keys, function.keys is not None
    if keys is None and type != BOOL:
        keys, implied = _keys(function, args)
        if keys is not None and implied and not function.chooses:
            nullable = bool(keys.null_count)
        elif keys is not None:
            keys = keys_within(keys if nullable else keys.drop_null(), enforced)
    return Facts(type, nullable, bounds, enforced, keys, implied).completed()


def _nullable(function: Function, args: Sequence[Facts], enforced: Ends) -> bool:
    nullable = [arg.nullable for arg in (function.chooses or list)(args)]
    match function.nulls:
        case "never":
            return False
        case "all":
            return all(nullable)
        case "overflow":
            ends = [*enforced, *(end for arg in args for end in arg.enforced)]
            return any(nullable) or any(map(math.isinf, ends))
        case "partial" | "maybe":
            return True
    return any(nullable)


def _keys(function: Function, args: Sequence[Facts]) -> tuple[pa.Array | None, bool]:
    """The results for the arguments' keys, and whether no row can have another."""
    args = (function.chooses or list)(args)
    lists = [arg.keys for arg in args if arg.keys is not None and not pa.types.is_list(arg.type)]
    if len(lists) < len(args) or pa.types.is_list(function.result):
        return None, False
    implied = all(arg.implied for arg in args)
    if function.chooses:
        return in_order(pa.concat_arrays(lists)), implied
    sizes = [len(keys) for keys in lists]
    count = math.prod(sizes)
    if not 0 < count <= max(MAX_COMBINATIONS, *sizes):
        return None, False
    steps = np.cumprod([1, *sizes])
    results = function(
        *(keys.take(np.arange(count) // step % len(keys)) for keys, step in zip(lists, steps, strict=False))
    )
    return in_order(results), implied


def ranges_of(steps: Sequence[Term], ranges: Mapping[str, Ends]) -> Ends:
    known: dict[Term, Span] = {}
    for term in steps:
        if term.function:
            known[term] = Span(*_span(term.function, [known[arg] for arg in term.args]))
        elif term.is_constant:
            known[term] = Span(*of_constant(term).bounds, term.value is None)
        else:
            low, high = ranges.get(term.name, UNKNOWN)
            known[term] = Span(np.asarray(low, float), np.asarray(high, float))
    return known[steps[-1]][:2]


def either(a: Facts, b: Facts) -> Facts:
    """What holds of a value that comes from `a` or from `b`, which have one type."""
    keys = None
    if a.keys is not None and b.keys is not None:
        keys = a.keys if a.keys.equals(b.keys) else in_order(pa.concat_arrays([a.keys, b.keys]))
    bounds, enforced = hull(Span(*a.bounds), Span(*b.bounds)), hull(Span(*a.enforced), Span(*b.enforced))
    return Facts(a.type, a.nullable or b.nullable, bounds, enforced, keys, a.implied and b.implied)


def merge(a: Field, b: Field) -> Field:
    """The column that holds the rows of both, under the name of `a`."""
    type = common_type(a.type, b.type)
    if type is None:
        kinds = f"{type_name(a.type)} in one table and {type_name(b.type)} in the other"
        raise QueryError(f"The column {a.name!r} is {kinds}. Cast one of them.")

    def cast(field: Field) -> Facts:
        if field.type == NULL:
            return of_constant(Term(type, is_constant=True))
        facts = Facts.of(field).completed()
        return facts if field.type == type else apply(caster(field.type, type), [facts])

    same = a.origin == b.origin and a.type == b.type
    shared = Field(a.name, type, origin=a.origin if same else None, identifies=same and a.identifies and b.identifies)
    valued = [field for field in (a, b) if not field.padding] or [a]
    single = all(field.single for field in valued)
    stored = valued[0].stored if valued[0].stored == valued[-1].stored else ""
    shared = replace(shared, single=single, ranked=a.ranked or b.ranked, stored=stored, padding=valued[0].padding)
    return either(cast(a), cast(b)).completed().onto(shared)


def with_nulls(field: Field) -> Field:
    """The column on the outer side of a join. Null joins implied keys; listed keys stay as they were listed."""
    return replace(Facts.of(field), nullable=True).completed().onto(field)
