"""What is known of the rows that pass a filter, or that take a branch of a CASE."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa

from pinqpy.expressions.facts import UNKNOWN, Facts, apply, either, in_order, keys_within, number, of_constant, some_of
from pinqpy.expressions.functions.spans import Ends
from pinqpy.expressions.functions.table import Term
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import post_order
from pinqpy.expressions.types import BOOL, DATE, FLOAT, INT, TIMESTAMP, matching
from pinqpy.expressions.types.arrays import numbers
from pinqpy.expressions.types.kinds import DAY, LIMITS

Lessons = dict[Term, Facts]
"""What a condition shows by itself of some terms. Its `bounds` are not used, and its keys are implied."""

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


def infer(steps: Sequence[Term], fields: Mapping[str, Field], given: Mapping[Term, Facts]) -> Facts:
    """What is known of the last of `steps`. Those that are `given` are not looked into."""
    known = dict(given)
    true: dict[Term, Lessons] = {}
    for term in post_order(steps[-1], lambda term: () if term in given else term.args) if given else steps:
        if term in given:
            continue
        if not term.function:
            known[term] = of_constant(term) if term.is_constant else Facts.of(fields[term.name]).completed()
            continue
        args = [known[arg] for arg in term.args]
        for i in range(1, len(args), 2) if term.name == "case" else ():
            if not (branch := term.args[i]).is_constant:
                true = true or _if_true(steps)
                if lesson := true[term.args[i - 1]].get(branch):
                    args[i] = _taught(args[i], lesson)
        known[term] = apply(term.function, args)
    return known[steps[-1]]


def narrowed(schema: Schema, steps: Sequence[Term]) -> Schema:
    """`schema`, for the rows where the last of `steps` is true."""
    lessons = {term.name: facts for term, facts in _if_true(steps)[steps[-1]].items() if term.is_column}
    return Schema(tuple(_taught(Facts.of(f), lessons[f.name]).onto(f) if f.name in lessons else f for f in schema))


def _if_true(steps: Sequence[Term]) -> dict[Term, Lessons]:
    present: dict[Term, Lessons] = {}  # what follows if a term is not null,
    true: dict[Term, Lessons] = {}  # if it is true,
    false: dict[Term, Lessons] = {}  # and if it is false
    for term in steps:
        args, function = term.args, term.function
        if function is None:
            present[term] = {} if term.is_constant else {term: Facts(term.type, nullable=False)}
        else:
            present[term] = _all([present[arg] for arg in args]) if function.is_strict else {}
        if term.type != BOOL:
            continue
        yes = no = present[term]
        match term.name if function else None:
            case "and":
                yes, no = _all([true[arg] for arg in args]), _any([false[arg] for arg in args])
            case "or":
                yes, no = _any([true[arg] for arg in args]), _all([false[arg] for arg in args])
            case "not":
                yes, no = false[args[0]], true[args[0]]
            case "is_null":
                no = present[args[0]]
            case "in" if function:
                yes = {args[0]: _one_of(function.members)}
            case name if name in _MIRRORED:
                yes, no = yes | _compared(term.name, *args), no | _compared(_NEGATED[term.name], *args)
        true[term], false[term] = yes, no
    return true


def _one_of(keys: pa.Array) -> Facts:
    keys = in_order(keys)
    ordered = len(keys) and (keys.type == FLOAT or keys.type in LIMITS)
    ends = (numbers(keys)[0].item(), numbers(keys)[-1].item()) if ordered else UNKNOWN
    return Facts(keys.type, False, enforced=ends, keys=keys, implied=True)


def _compared(name: str, value: Term, limit: Term) -> Lessons:
    if value.is_constant:
        name, value, limit = _MIRRORED[name], limit, value
    if not limit.is_constant or limit.value is None or name == "ne":
        return {}
    if name == "eq":
        return {value: _one_of(pa.repeat(limit.scalar, 1))}
    point = number(limit.value)
    if value.name in ("cast", "try_cast") and value.args and point is not None:
        widened = value.args[0].type, value.type
        if widened == (DATE, TIMESTAMP):
            value, point = value.args[0], point // DAY + (0.5 if point % DAY else 0)
        elif widened == (INT, FLOAT) and abs(point) < 2**53:
            value = value.args[0]
    if point is None or math.isinf(point):
        return {}
    low = high = point
    if value.type != FLOAT:
        low = math.floor(point) + 1 if name == "gt" else math.ceil(point)
        high = math.ceil(point) - 1 if name == "lt" else math.floor(point)
        first, last = LIMITS.get(value.type, (0, 1))
        low, high = min(low, last), max(high, first)
    ends = -math.inf if name in ("lt", "le") else low, math.inf if name in ("gt", "ge") else high
    return {value: Facts(value.type, False, enforced=ends)}


def _overlap(a: Ends, b: Ends) -> Ends:
    """The common part of two ranges. If there is none, no row is left and either will do, so it is `b`."""
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else b


def _both(a: Facts, b: Facts) -> Facts:
    keys = a.keys if b.keys is None else b.keys
    if a.keys is not None and b.keys is not None:
        keys = some_of(a.keys, matching.positions(a.keys, b.keys).is_valid())
    return Facts(a.type, False, enforced=_overlap(a.enforced, b.enforced), keys=keys, implied=keys is not None)


def _all(parts: Sequence[Lessons]) -> Lessons:
    result: Lessons = {}
    for part in parts:
        for term, facts in part.items():
            result[term] = _both(result[term], facts) if result.get(term, facts) is not facts else facts
    return result


def _any(parts: Sequence[Lessons]) -> Lessons:
    shared = [term for term in parts[0] if all(term in part for part in parts)]
    return {term: reduce(either, (part[term] for part in parts)) for term in shared}


def _taught(known: Facts, lesson: Facts) -> Facts:
    """Keys that were only listed stay as they are, unless the filter names its own."""
    facts = _both(known if known.implied else replace(known, keys=None), lesson)
    keys = None if facts.keys is None else keys_within(facts.keys, facts.enforced)
    if keys is None or not len(keys):
        keys, facts = known.keys, replace(facts, implied=known.implied)
    return replace(facts, keys=keys, bounds=_overlap(known.bounds, facts.enforced)).completed()
