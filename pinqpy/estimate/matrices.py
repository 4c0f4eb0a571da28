"""A sparse matrix of weights, with a row for each answer and a column for each measured cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.estimate.answers import Floats

Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Matrix:
    """Its entries, in the order of their rows."""

    rows: Rows
    cells: Rows
    weights: Floats

    @classmethod
    def of_ranges(cls, starts: Rows, ends: Rows) -> Self:
        """Ones, in each row from its start up to its end."""
        rows = np.repeat(np.arange(len(starts)), lengths := ends - starts)
        return cls(rows, np.arange(len(rows)) + (starts - lengths.cumsum() + lengths)[rows], np.ones(len(rows)))

    @classmethod
    def sum(cls, parts: Sequence["Matrix"]) -> Self:
        """With one entry for each place, and none of 0."""
        rows, cells, weights = (np.concatenate([vars(part)[name] for part in parts]) for name in cls.__match_args__)
        width = int(cells.max(initial=0)) + 1
        if np.any(np.diff(places := rows * width + cells) <= 0):
            places, where = np.unique(places, return_inverse=True)
            (rows, cells), weights = np.divmod(places, width), np.bincount(where, weights)
        return cls(rows[weights != 0], cells[weights != 0], weights[weights != 0])

    def scaled(self, by_row: Any) -> Self:
        return replace(self, weights=self.weights * (by_row[self.rows] if np.ndim(by_row) else by_row))

    def worst_case(self, ends: Floats, size: int) -> Floats:
        """How far each of `size` rows can lie below and above its value, if each cell can by its two `ends`."""
        below, above = np.where(self.weights > 0, ends[:, self.cells], ends[::-1, self.cells])
        with np.errstate(invalid="ignore"):
            parts = (np.where(self.weights, abs(self.weights) * far, 0) for far in (below, above))
            return np.array([np.bincount(self.rows, part, size) for part in parts], float)

    def span(self, starts: Rows, ends: Rows) -> tuple[Rows, Rows]:
        """Where the entries of these ranges of rows lie."""
        return self.rows.searchsorted(starts), self.rows.searchsorted(ends)

    def added(self, starts: Rows, ends: Rows) -> "Matrix":
        """A row for the sum of each range of rows."""
        found = Matrix.of_ranges(*self.span(starts, ends))
        return Matrix(found.rows, self.cells[found.cells], self.weights[found.cells])
