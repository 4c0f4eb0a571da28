"""One estimate from two of the same totals, and a coarser table from the cells of a finer one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Answer, Estimate
from pinqpy.estimate.estimates import Average, Cells, Count, Spread, Total, whole_numbers
from pinqpy.estimate.linear import Linear, Term, as_linear
from pinqpy.estimate.matrices import Matrix
from pinqpy.estimate.noise import NoiseModel
from pinqpy.reuse.shelf import Layout

_MOST_DRAWS = 32
"""That an error keeps apart, which matters only to sums across columns. So an answer does not grow with its history."""


def pooled(old: Answer, new: Answer) -> Answer:
    """By inverse variance. Gaussian noise has a variance of Δ²/2ρ, so two answers are as good as one for both costs."""
    columns = {name: _pooled(old.columns[name], own) for name, own in new.columns.items() if isinstance(own, Estimate)}
    return replace(new, columns=new.columns | columns)


def _pooled(old: Estimate, new: Estimate) -> Estimate:
    match old, new:
        case ((Total() | Count()) as first, (Total() | Count()) as second):
            shares, error = NoiseModel.pooled([first.error, second.error])
            values = shares @ np.stack([first.values, second.values]).astype(float)  # a count is rounded when shown
            return Total(values, error if len(error.parts) <= _MOST_DRAWS else replace(error, parts=()))
        case Average() as first, Average() as second:
            return Average.of(_cells(first.cells, second.cells), second.low, second.high)
        case Spread() as first, Spread() as second:
            return Spread.of(_cells(first.cells, second.cells), second.span, second.sample, second.root)
    return new


def _cells(old: Cells, new: Cells) -> Cells:
    shares, error = NoiseModel.pooled([old.error, new.error])
    return Cells(shares[0] * old.weights + shares[1] * new.weights, replace(error, parts=()))


def places(
    layout: Layout, cells: Sequence[pa.Array], keys: Sequence[bytes], groups: Sequence[pa.Array], weighted: bool
) -> np.ndarray | None:
    """For each of the `cells`, which of `groups` it adds to, or −1. None if they do not add up to those groups."""
    if not set(keys) <= set(layout.keys):
        return None
    dropped = [complete for key, complete in zip(layout.keys, layout.complete, strict=True) if key not in keys]
    if dropped and not (layout.adds_up and (all(dropped) or (layout.rest and not keys))):
        return None
    if not keys:
        return np.zeros(len(cells[0]) + layout.rest if cells else 1, np.intp)
    wanted = {row: at for at, row in enumerate(zip(*(own.to_pylist() for own in groups), strict=True))}
    rows = zip(*(cells[layout.keys.index(key)].to_pylist() for key in keys), strict=True)
    found = np.array([wanted.get(row, -1) for row in rows], np.intp)
    # A person's weight depends on their rows in all the groups.
    if len(np.unique(found[found >= 0])) < len(groups[0]) or (weighted and (found < 0).any()):
        return None
    return np.append(found, [-1] * layout.rest).astype(np.intp)


def added_up(cells: Estimate, at: np.ndarray, whole: bool) -> Estimate:
    def regrouped(term: Term) -> Term:
        own = term.matrix
        used = at[own.rows] >= 0
        return Term(term.source, Matrix(at[own.rows][used], own.cells[used], own.weights[used]))

    values = np.bincount(at[at >= 0], cells.values[at >= 0].astype(float))
    return Linear.of(whole_numbers(values) if whole else values, map(regrouped, as_linear(cells).terms))
