"""Which pieces a query need not read, since none of their rows can pass its filters.

A wrong skip would let one row decide about many, so it rests on nothing that a plan or a footer claims: only on a
file's folder, and on the least and greatest values that were seen in a piece, as queries see them. And a piece is
skipped by its values only once it has been read intact. Otherwise whether a damaged page stops a query would tell of
the greatest value in its piece.
"""

from collections.abc import Sequence, Set
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.streamed.pieces import Piece
from pinqpy.expressions.bind import Bound
from pinqpy.expressions.evaluate import passes
from pinqpy.expressions.functions.table import Term
from pinqpy.expressions.types import DATE, FLOAT, INT, STRING, TIMESTAMP, conform
from pinqpy.expressions.types.arrays import Mask, decoded, numbers, truth, without_nan

_ORDERED = (INT, FLOAT, DATE, TIMESTAMP, STRING)
_WIDENINGS = ((INT, FLOAT), (DATE, TIMESTAMP))
"""Casts that keep order."""


def in_folders(pieces: list[Piece], condition: Bound) -> list[Piece]:
    """Without the pieces whose path alone fails the condition."""
    judged = [piece for piece in pieces if condition.columns <= piece.folder.keys()]
    if not judged:
        return pieces
    values = {
        name: conform(pa.concat_arrays([piece.folder[name] for piece in judged]), field.type)
        for name, field in condition.inputs.items()
    }
    return _without(pieces, judged, passes(condition, values, len(judged)))


def in_range(pieces: list[Piece], condition: Bound, read: Set[str]) -> list[Piece]:
    """Without the pieces whose values are all too small or too large. The query would have `read` those columns."""
    names = compared(condition)
    judged = [piece for piece in pieces if read <= piece.intact and names <= piece.ends.keys()]
    if not judged or not names:
        return pieces
    ends = {name: pa.concat_arrays([piece.ends[name] for piece in judged]) for name in names}
    possible: dict[Term, Mask] = {}
    for term in condition.steps:
        if term.function and term.name in ("and", "or"):
            parts = (possible[arg] for arg in term.args)
            possible[term] = reduce(np.logical_and if term.name == "and" else np.logical_or, parts)
        elif column := _column_of(term):
            possible[term] = _possible(term, ends[column.name])
        else:
            possible[term] = np.ones(len(judged), np.bool_)
    return _without(pieces, judged, possible[condition.steps[-1]])


def compared(condition: Bound) -> set[str]:
    """The columns whose ends could rule a piece out."""
    return {column.name for term in condition.steps if (column := _column_of(term))}


def ends_of(values: pa.Array) -> pa.Array:
    """Two values between which all lie that are not null or NaN. Two nulls if there is none."""
    values = values.dictionary if isinstance(values, pa.DictionaryArray) else values
    if values.type in (INT, FLOAT) and len(values) and not values.null_count:  # numpy is several times as quick
        low, high = (stored := numbers(values)).min(), stored.max()
        if low <= high:
            return pa.array([low, high], values.type)
    return pa.array(pc.min_max(without_nan(decoded(values))).values(), values.type)


def _column_of(term: Term) -> Term | None:
    """The column that `term` compares with constants, if that is what it does."""
    if not term.function or term.name not in ("eq", "lt", "le", "gt", "ge", "in"):
        return None
    value, *others = (arg for arg in term.args if not arg.is_constant)
    if value.function and value.name == "cast" and (value.args[0].type, value.type) in _WIDENINGS:
        value = value.args[0]
    return value if value.is_column and value.type in _ORDERED and not others else None


def _possible(term: Term, ends: pa.Array) -> Mask:
    """Whether a comparison may hold for a value between each low and high, which alternate in `ends`."""
    value = next(arg for arg in term.args if not arg.is_constant)
    ends = value.function(ends) if value.function else ends
    if term.name not in ("eq", "in") and term.function:  # it is monotone, so it holds at an end if anywhere
        holds = truth(term.function(*(ends if arg is value else arg.scalar for arg in term.args)))
        return np.asarray(holds[::2] | holds[1::2])
    members = getattr(term.function, "members", None)
    if members is None:
        members = pa.repeat(next(arg for arg in term.args if arg.is_constant).scalar, 1)
    least, most = ends_of(members)
    return np.asarray(truth(pc.less_equal(ends, most))[::2] & truth(pc.greater_equal(ends, least))[1::2])


def _without(pieces: list[Piece], judged: Sequence[Piece], possible: Mask) -> list[Piece]:
    ruled_out = {piece for piece, may in zip(judged, possible, strict=True) if not may}
    return [piece for piece in pieces if piece not in ruled_out]
