"""What the noisy counts tell of a model's quality. A *distance* is the share of rows that would have to change cell."""

from collections.abc import Sequence
from math import pi, sqrt

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Floats
from pinqpy.expressions.types import FLOAT
from pinqpy.publish.synthesis.cells import Binning
from pinqpy.publish.synthesis.fitting import Fit
from pinqpy.publish.synthesis.query import Wanted
from pinqpy.publish.synthesis.survey import Surveyed
from pinqpy.strategy.jobs import Findings
from pinqpy.strategy.unbounded import percent

POOR = 0.1
"""The distance from which a column comes with a warning."""


def of_rows(rows: float, std: float, max_rows: int | None, lost: float, findings: Findings) -> None:
    """`rows` are those that max_rows left, and `lost` those that it seems to have taken, if it was found."""
    if rows < 10 * std:
        findings.reasons.append("There are too few rows for this cost: the model is mostly noise. Spend more.")
    if max_rows:
        findings.notes.append("Rows stand for rows, not people, and nothing links those of one person.")
    if findings.max_rows:
        findings.notes.append(
            f"Chose max_rows = {max_rows:,}, which took {percent(lost / (lost + max(rows, 1)))} of the rows. The "
            "number of rows allows for it. Their values do not: people with more rows than that have too little weight."
        )
    elif max_rows:
        findings.notes.append(f"In values and in number, no person counts for more than max_rows = {max_rows:,}.")


def of_columns(
    asked: Sequence[Wanted], columns: Sequence[Surveyed], binnings: Sequence[Binning], fit: Fit, findings: Findings
) -> None:
    noisy, alone, ranges, discrete = [], [], [], []
    linked = {position for subset in fit.observed if len(subset) > 1 for position in subset}
    for position, (wanted, column, binning) in enumerate(zip(asked, columns, binnings, strict=True)):
        cells, counts, name = binning.cells, column.counts, repr(binning.cells.name)
        if not cells.valued:
            if wanted.search:
                remedy = "Give its bins, or leave it out"
                findings.reasons.append(f"No value of {name} is common enough to be found, so it is null. {remedy}.")
            continue
        if not cells.ordered and column.live[-2]:
            share = min(counts.values[-2] / fit.rows, 1)
            some = f"about {share:.0%}" if share >= 0.01 else "under 1%"
            told = f"In {some} of rows, {name} has a value that is not among its keys, and is drawn as null."
            (findings.reasons if share > POOR else findings.notes).append(told)
        if sqrt(2 / pi) * counts.std * column.live.sum() / 2 > POOR * fit.rows:
            noisy.append(name)
        if column.is_discrete:
            discrete.append(f"{column.live[:-1].sum():,} of {name}")
        elif wanted.search and cells.ordered and column.live[:-1].any():
            [live] = np.nonzero(column.live[:-1])
            ends = cells.values.take([live[0], live[-1] + 1])
            if ends.type == FLOAT:
                low, high = (f"{end:.7g}" for end in ends.to_pylist())
            else:
                low, high = (end.removesuffix(" 00:00:00.000000") for end in ends.cast(pa.string()).to_pylist())
            ranges.append(f"{name} in [{low}, {high})")
        if position not in linked and len(columns) > 1:
            alone.append(name)
    if noisy:
        findings.reasons.append(
            f"The cost is too small for {', '.join(noisy)}: noise misplaces over {POOR:.0%} of the rows. "
            "Spend more, or use fewer columns or bins."
        )
    if ranges:
        findings.notes.append(
            f"Found ranges, which leave out tails too thin to tell from noise: {', '.join(ranges)}. Values that many "
            "share are exact, and rarer ones are spread between edges. To keep rare codes, list their keys."
        )
    if discrete:
        findings.notes.append(
            f"Found values, beside which there are too few to tell from noise: {', '.join(discrete)}."
        )
    if alone:
        findings.notes.append(f"Drawn with no tie to any other column: {', '.join(alone)}.")


def measured(columns: Sequence[Surveyed], binnings: Sequence[Binning], fit: Fit) -> pa.Table:
    """A row for each marginal. A single column's is by cell, and the others are by bin."""
    rows = []
    for subset, (shares, precision) in fit.observed.items():
        compared = fit.marginals[subset], shares, precision**-0.5
        if len(subset) == 1:
            compared = _by_cell(columns[subset[0]], binnings[subset[0]], fit, subset[0])
        noise, gap, bound = _distances(*compared)
        names = [binnings[position].cells.name for position in subset]
        rows.append({"columns": names, "cells": compared[0].size, "noise": noise, "gap": gap, "bound": bound})
    return pa.Table.from_pylist(rows)


def _by_cell(column: Surveyed, binning: Binning, fit: Fit, position: int) -> tuple[Floats, Floats, Floats]:
    model, counts = fit.marginals[position,][binning.bins] * binning.shares, column.counts
    return model, counts.values / fit.rows, np.full(len(model), counts.std / fit.rows)


def _distances(model: Floats, noisy: Floats, std: Floats) -> tuple[float, float, float]:
    """From the noisy shares to the true ones, on average; from the model to the noisy ones; and their sum, with two
    standard deviations to spare, which by the triangle inequality bounds that from the model to the true ones."""
    noise, gap = sqrt(2 / pi) * std.sum() / 2, np.abs(model - noisy).sum() / 2
    spread = sqrt((std**2).sum() / 2) / 2  # of Laplace noise; that of Gaussian noise is less
    return min(float(noise), 1), min(float(gap), 1), min(float(gap + noise + 2 * spread), 1)
