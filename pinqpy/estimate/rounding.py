"""Marginal tables of whole counts, none negative, that agree wherever they overlap. All of it is post-processing.

Clipping cells at zero would add to every total. So first comes the nearest fit that is both consistent and
non-negative, with the grand total held. Then each table is rounded to the whole margins that earlier ones have fixed.
Margins that overlap in a cycle need be those of no table of whole numbers, so there a wider table is rounded instead.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Floats
from pinqpy.estimate.marginals import Axes, Fit, cells_of

Counts = NDArray[np.int64]

_MOST = 2**40  # sums of floats stay exact to well under a row
FITS, _SCALINGS = 60, 20
_MAX_ADDED, _MAX_CELLS = 30, 2_000_000
"""Of the wider tables, in all."""


@dataclass(frozen=True)
class Rounding:
    margins: dict[Axes, list[Axes]]
    """The tables in the order of their rounding, each with the margins that are fixed by then."""
    widest: list[Axes]
    """Those that were asked for, and are no margin of another."""

    @classmethod
    def of(cls, tables: Iterable[Axes], names: Sequence[str], sizes: Sequence[int]) -> Self:
        margins: dict[Axes, list[Axes]] = {}
        waiting, added = list(widest := _widest(tables)), []
        while waiting:
            for table in waiting:
                shared = (tuple(axis for axis in table if axis in earlier) for earlier in margins)
                if chain := _chained(_widest([(), *shared, *((axis,) for axis in table)])):
                    margins[table] = chain
                    waiting.remove(table)
                    break
            else:
                unions = (tuple(sorted({*waiting[0], *own})) for own in margins if len({*own} & {*waiting[0]}) > 1)
                added.append(union := min(unions, key=lambda own: cells_of(own, sizes)))
                if len(added) > _MAX_ADDED or sum(cells_of(own, sizes) for own in added) > _MAX_CELLS:
                    raise QueryError(
                        f"whole=True cannot round the table by {', '.join(names[axis] for axis in waiting[0])}: too "
                        "many tables overlap with it in cycles. Drop some of the tables by three or more columns, or "
                        "leave whole= out."
                    )
                margins, waiting = {}, _widest([union, *margins, *waiting])
        return cls(margins, widest)

    def tables(self, fit: Fit, wanted: Iterable[Axes], possible: Callable[[Axes], Any]) -> dict[Axes, Counts]:
        """Rows are kept to the `possible` cells of each table, but for a stray one here and there."""
        total = int(np.rint(fit.table(()).clip(0, _MOST)))
        done: dict[Axes, Counts] = {(): np.array(total)}

        def margin(axes: Axes) -> Counts:
            if axes not in done:
                wider = next(table for table in done if set(axes) <= set(table))
                done[axes] = _summed(done[wider], wider, axes)
            return done[axes]

        fitted = _non_negative(fit, {table: possible(table) for table in self.widest}, total)
        for table in self.margins:
            near = fitted[table] if table in fitted else _joined(table, fitted, fit.sizes)
            near = near + min(1e-3, 1 / near.size)  # any cell may have to take a row
            for axis in (axis for axis in table if not any(axis in earlier for earlier in done)):
                running = _summed(near, table, (axis,)).cumsum()
                done[axis,] = np.diff(np.rint(running / running[-1] * total), prepend=0).astype(np.int64)
            axes, *others = self.margins[table]
            counts = margin(axes)
            for other in others:
                shared = [axis for axis in axes if axis in other]
                left, right = ([axis for axis in side if axis not in shared] for side in (axes, other))
                order, both = [*shared, *left, *right], tuple(sorted({*axes, *other}))
                joined = _with_sums(
                    _arranged(_summed(near, table, both), both, fit.sizes, shared, left, right),
                    _arranged(counts, axes, fit.sizes, shared, left),
                    _arranged(margin(other), other, fit.sizes, shared, right),
                )
                axes, counts = both, joined.reshape([fit.sizes[axis] for axis in order]).transpose(np.argsort(order))
            done[table] = counts
        return {axes: margin(axes) for axes in wanted}


def _widest(tables: Iterable[Axes]) -> list[Axes]:
    """Those that are no margin of another, widest first."""
    found: list[Axes] = []
    for table in sorted(set(tables), key=lambda table: (-len(table), table)):
        if not any(map(set(table).issubset, found)):
            found.append(table)
    return found


def _chained(margins: list[Axes]) -> list[Axes] | None:
    """In an order where each meets all earlier ones inside one of them, so that they can be joined one at a time."""
    chain: list[Axes] = []
    seen: set[int] = set()
    while margins:
        margins.remove(following := max(margins, key=lambda axes: len(seen.intersection(axes))))
        if chain and not any(map(seen.intersection(following).issubset, chain)):
            return None
        chain.append(following)
        seen.update(following)
    return chain


def _non_negative(fit: Fit, possible: dict[Axes, Any], total: int) -> dict[Axes, Floats]:
    """By the alternating direction method of multipliers: clip, then fit again with a pull toward what was clipped."""
    pulls = {table: 2 / fit.std(table) ** 2 for table in possible}
    shifted = {table: fit.table(table) for table in possible}
    clipped = {table: np.maximum(values, 0) * possible[table] for table, values in shifted.items()}
    for _ in range(FITS * any((clipped[table] != shifted[table]).any() for table in possible)):
        pulled = Fit(fit.sizes, dict(fit.precisions), dict(fit.sums))
        for table in possible:
            shifted[table] -= clipped[table]  # the dual
            pulled.add(table, pulls[table], clipped[table] - shifted[table])
        pulled.sums[()] = total * pulled.precisions[()]
        for table in possible:
            shifted[table] += pulled.table(table)
            clipped[table] = np.maximum(shifted[table], 0) * possible[table]
    return clipped


def _joined(axes: Axes, tables: dict[Axes, Floats], sizes: Sequence[int]) -> Floats:
    """A table with nearly the margins that `tables` give it, by iterative proportional fitting."""
    margins = {tuple(axis for axis in own if axis in axes): own for own in tables}
    wanted = {part: _summed(tables[margins[part]], margins[part], part) for part in _widest(margins)}
    joined = np.ones([sizes[axis] for axis in axes])
    for part, values in [*wanted.items()] * _SCALINGS:
        factors = (values + 1e-3) / np.maximum(_summed(joined, axes, part), 1e-200)
        joined *= factors.reshape([sizes[axis] if axis in part else 1 for axis in axes])
    return joined


def _summed(values: NDArray[Any], axes: Axes, kept: Axes) -> NDArray[Any]:
    return np.asarray(values.sum(axis=tuple(i for i, axis in enumerate(axes) if axis not in kept)))


def _arranged(values: NDArray[Any], axes: Axes, sizes: Sequence[int], *parts: list[int]) -> NDArray[Any]:
    """With one dimension for each of `parts`."""
    order = [axes.index(axis) for part in parts for axis in part]
    return values.transpose(order).reshape([cells_of(tuple(part), sizes) for part in parts])


def _with_sums(near: Floats, rows: Counts, columns: Counts) -> Counts:
    """For each of a stack of positive matrices, a whole one near it with these sums of its rows and columns."""
    if rows.shape[1] > columns.shape[1]:
        return _with_sums(near.swapaxes(1, 2), columns, rows).swapaxes(1, 2)
    for _ in range(_SCALINGS):
        near = near * (rows / np.maximum(near.sum(axis=2), 1e-200))[:, :, None]
        near *= (columns / np.maximum(near.sum(axis=1), 1e-200))[:, None]
    near *= np.minimum(rows / np.maximum(near.sum(axis=2), 1e-200), 1)[:, :, None]  # now no sum is too large
    counts = near.astype(np.int64)
    rows, columns = rows - counts.sum(axis=2), columns - counts.sum(axis=1)
    owed = np.zeros(columns.shape)
    for row in range(rows.shape[1]):
        # What a row lacks goes to the columns with room, first to those that rounding has taken most from so far.
        lacking = rows[:, row, None]
        owed += near[:, row] - counts[:, row]
        while lacking.any():
            order = np.argsort(-owed, axis=1)
            each = np.maximum(lacking // np.maximum(np.count_nonzero(columns, axis=1, keepdims=True), 1), 1)
            room = np.minimum(np.take_along_axis(columns, order, 1), each)
            given = np.empty_like(room)
            np.put_along_axis(given, order, (lacking - room.cumsum(axis=1) + room).clip(0, room), 1)
            counts[:, row] += given
            columns, owed, lacking = columns - given, owed - given, lacking - given.sum(axis=1, keepdims=True)
    return counts
