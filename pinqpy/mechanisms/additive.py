"""Laplace or Gaussian noise on totals as the engine gives them."""

from collections.abc import Sequence

from pinqpy.plan.totals import Measure, Octaves, PowerSum, WeightedCount
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable


def noisy_totals(table: BoundedTable, asked: Sequence[tuple[Measure, Cost]]) -> list[Measurement]:
    """One pass serves them all. Each has public cells, and a row adds to one cell of its own group.

    `Octaves` pools the groups, so there the Euclidean length of a person's weights by group bounds nothing.
    """
    for measure, _ in asked:
        if type(measure) not in (WeightedCount, PowerSum, *[Octaves] * (not table.euclidean)):
            raise PermissionError(f"Noise alone does not hide {type(measure).__name__}.")
    totals = table.totals(*(measure for measure, _ in asked))
    return [door.add_noise(own, cost, str(measure)) for own, (measure, cost) in zip(totals, asked, strict=True)]
