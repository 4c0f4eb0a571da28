"""Combinations that cannot occur, as cells of a model that get no rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.types import matching
from pinqpy.mechanisms.marginals import Subset
from pinqpy.publish.synthesis.cells import Among, Binning, ColumnCells, Mask
from pinqpy.publish.synthesis.fitting import Fit
from pinqpy.publish.synthesis.query import Synthesize, Wanted, cut_for

NO_ROW = "The impossible combinations leave no row that can occur"


def forbidden(query: Synthesize, binnings: Sequence[Binning]) -> dict[Subset, Mask]:
    def holds(part: Among, position: int) -> Mask:
        own = binnings[position]
        return np.bincount(own.bins, own.shares * part.holds(own.cells)) > 0

    return _cells(query, holds)


def check(query: Synthesize) -> None:
    """Refuse what is wrong whatever the rows are."""
    for position, column in enumerate(query.columns):
        if not column.search and (stray := strays(column.cells, query.parts(position))):
            raise QueryError(stray[0])
    if query.impossible:
        kinds = [_kinds(column, query.parts(position)) for position, column in enumerate(query.columns)]
        cells = _cells(query, lambda part, position: kinds[position][query.parts(position).index(part)])
        fit = Fit([own.shape[1] for own in kinds], [False] * len(kinds), 1, cells)
        if fit.is_impossible():
            raise QueryError(f"{NO_ROW}, nulls aside. Each forbids the rows that meet all its conditions.")


def strays(cells: ColumnCells, parts: Sequence[Among]) -> list[str]:
    """A misspelt key forbids nothing, and the rows that it was meant for would be published."""
    if cells.ordered:
        return []
    keys = dict.fromkeys(cells.values.to_pylist())
    named = (value for part in parts if not part.ranged for value in part.values.drop_null().to_pylist())
    return [
        f"An impossible combination has {value!r}, which is no key of {cells.name!r}, so it forbids nothing. "
        + did_you_mean(str(value), list(map(str, keys)))
        for value in [value for value in dict.fromkeys(named) if value not in keys][:3]
    ]


def _cells(query: Synthesize, holds: Callable[[Among, int], Mask]) -> dict[Subset, Mask]:
    found: dict[Subset, Mask] = {}
    for rule in query.impossible:
        subset = query.subset(rule)
        found[subset] = found.get(subset, False) | reduce(np.logical_and.outer, map(holds, rule, subset))
    return found


def _kinds(column: Wanted, parts: Sequence[Among]) -> Mask:
    """By part, and by kind of value that the parts can tell apart: whether the one holds the other."""
    cells = cut_for(column.cells, parts)
    if column.search == "keys" and parts:
        cells = replace(cells, values=matching.distinct(pa.concat_arrays([part.values for part in parts]).drop_null()))
    holds = np.array([part.holds(cells) for part in parts], bool).reshape(len(parts), cells.width)
    kinds = [holds[:, : cells.valued], holds[:, -1:] if column.null or not cells.valued else holds[:, :0]]
    unnamed = np.zeros((len(parts), int(column.search == "keys")), bool)
    return np.unique(np.hstack([*kinds, unnamed]), axis=1) if parts else np.zeros((0, 1), bool)
