"""Runs a bound expression on a slice of conformed rows. It keeps no state, so threads can share an expression.

A column of integers may have fewer than 64 bits. A filter compares it as it is, and all else sees it widened.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.expressions.bind import Bound
from pinqpy.expressions.functions.table import Function, Term
from pinqpy.expressions.pieces import pieces
from pinqpy.expressions.types import BOOL
from pinqpy.expressions.types.arrays import Mask, Value, bare, entries_of, numbers, taken, truth, values_at, widened

_FEW = 4


@dataclass
class _Coded:
    """A value for each entry of a column's dictionary, and the entry of each row."""

    entries: pa.Array
    codes: pa.Array


def evaluate(bound: Bound, columns: Mapping[str, pa.Array], length: int) -> pa.Array:
    """The value for each row. A plain column is returned as it is. A float result may hold NaN, which means null."""
    if len(bound.steps) == 1 and bound.inputs:
        return widened(columns[bound.steps[0].name])
    if bound.steps[-1].is_constant:
        return pa.repeat(bound.steps[-1].scalar, length or 1)[:length]  # Arrow fails to repeat a list 0 times
    parts = [bare(_rows(_run(bound, piece, masks=()))) for piece, _ in pieces(bound, columns, length)]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def passes(bound: Bound, columns: Mapping[str, pa.Array], length: int) -> Mask:
    """Where a condition is true, as a new array."""
    if bound.type != BOOL:  # the constant NULL
        return np.zeros(length, bool)
    parts: list[Mask] = []
    for piece, rows in pieces(bound, columns, length):
        mask = _truth(_run(bound, piece, masks=bound.only_tested))
        parts.append(mask if mask.ndim else np.full(rows, mask))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _run(bound: Bound, columns: Mapping[str, pa.Array], masks: Container[Term]) -> Any:
    values: dict[Term, Any] = {}
    last_use = bound.last_use
    for term in bound.steps:
        if term.function is None:
            values[term] = term.scalar if term.is_constant else _read(columns[term.name])
            continue
        values[term] = _apply(term.function, [values[arg] for arg in term.args], term in masks)
        for arg in term.args:
            if last_use[arg] is term:
                values.pop(arg, None)
    return values[bound.steps[-1]]


def _read(column: pa.Array) -> pa.Array | _Coded:
    if not isinstance(column, pa.DictionaryArray):
        return column
    entries, codes = column.dictionary, column.indices
    if len(entries) >= len(codes):
        return entries.take(codes)
    if codes.null_count:  # null gets an entry, as a function may have a value for it
        entries, codes = pa.concat_arrays([pa.nulls(1, entries.type), entries]), pa.array(entries_of(column))
    return _Coded(entries, codes)


def _apply(function: Function, args: list[Any], as_mask: bool) -> Any:
    coded = [arg for arg in args if isinstance(arg, _Coded)]
    if coded and all(isinstance(arg, pa.Scalar) or getattr(arg, "codes", None) is coded[0].codes for arg in args):
        return _Coded(function(*(arg.entries if isinstance(arg, _Coded) else arg for arg in args)), coded[0].codes)
    if as_mask and function.mask:
        return function.mask(*map(_truth if function.params[0] == BOOL else _rows, args))
    return function(*(widened(arg) if isinstance(arg, pa.Array) else arg for arg in map(_rows, args)))


def _rows(value: Any) -> Value:
    return values_at(value.entries, value.codes) if isinstance(value, _Coded) else value


def _truth(value: Any) -> Any:
    if not isinstance(value, _Coded):
        return truth(value)
    entries, codes = truth(value.entries), numbers(value.codes)
    for side in True, False:  # a comparison with a code takes a tenth of the time of a look at a table
        if 0 < len(few := np.flatnonzero(entries == side)) <= _FEW:
            found = reduce(or_, (codes == code for code in few.tolist()))
            return found if side else ~found
    return taken(entries, codes)
