"""A fitted tree. All of it is public, and all that is done with it is free."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.cached import cached_property
from pinqpy.errors import DataError, QueryError
from pinqpy.expressions.types import FLOAT, INT, conform, logical
from pinqpy.expressions.types.arrays import decoded, without_nan
from pinqpy.expressions.types.constants import cast_all
from pinqpy.mechanisms.histograms.axes import Positions
from pinqpy.mechanisms.trees.features import Candidates, Feature, Router

_BATCH_ROWS = 2**16
_EVIDENT = 2
"""Standard deviations."""


@dataclass(frozen=True, eq=False)
class Model:
    target: Feature
    """Its values are the classes."""
    features: tuple[Feature, ...]
    splits: Positions
    counts: NDArray[np.float64]
    """Noisy, by leaf and class."""
    noise: float
    """The standard deviation of each count."""
    notes: tuple[str, ...]

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.features)

    @cached_property
    def levels(self) -> list[NDArray[np.float64]]:
        """From the root down, the counts by node and class."""
        levels = [self.counts]
        while len(levels[0]) > 1:
            levels.insert(0, levels[0][::2] + levels[0][1::2])
        return levels

    def _noise_of(self, level: NDArray[np.float64]) -> float:
        """The standard deviation of a node's total."""
        return float(self.noise * np.sqrt(self.counts.size / len(level)))

    @cached_property
    def evident(self) -> NDArray[np.bool_]:
        """For each node, whether its rows or a descendant's stand out from the noise."""
        found = [np.zeros(2 * len(self.counts), np.bool_)]
        for level in reversed(self.levels):
            found.insert(0, (level.sum(axis=1) > _EVIDENT * self._noise_of(level)) | found[0][::2] | found[0][1::2])
        return np.concatenate(found[:-1])

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """By node and class. Where a node's counts are small beside their noise, its parent's shares prevail."""
        shares = [np.ones((1, len(self.target.values))) / len(self.target.values)]
        for level in self.levels:
            parents = shares[-1].repeat(len(level) // len(shares[-1]), axis=0)
            evident = self.evident[len(level) - 1 : 2 * len(level) - 1, None]
            blend = np.maximum(level, 0) * evident + parents * (self._noise_of(level) + 1e-6)
            shares.append(blend / blend.sum(axis=1, keepdims=True))
        return np.vstack(shares[1:])

    def predict(self, table: pa.Table) -> Positions:
        """The position of each row's class."""
        return np.asarray(self.shares.argmax(axis=1)[self.leaves(table)])

    def leaves(self, table: pa.Table) -> Positions:
        """The node at which each row ends."""
        router, found = Router(self.candidates, self.splits), [np.zeros(0, np.int64)]
        for start in range(0, len(table), _BATCH_ROWS):
            batch = table.slice(start, _BATCH_ROWS)
            cells, nodes = np.array([cells_of(batch, feature) for feature in self.features]), np.zeros(len(batch))
            for _ in range(router.depth):
                nodes = router.descend(cells, nodes)
            found.append(nodes.astype(np.int64))
        return np.concatenate(found)


def cells_of(table: pa.Table, feature: Feature) -> Positions:
    """The column may have another type than it had in the fit, as integers with gaps do in pandas."""
    name, kind = feature.column.name, feature.values.type
    array = conform(table[name], own := logical(table[name].type))
    if own != kind and not (feature.ordered and {own, kind} == {INT, FLOAT}):
        try:
            array = cast_all(without_nan(decoded(array)), kind, f"Column {name!r}")
        except QueryError as error:
            raise DataError(str(error)) from None
    return (replace(feature, single=True) if table[name].type == pa.float32() else feature).cells(array)


def as_numpy(values: pa.Array) -> NDArray[Any]:
    return np.array(values.to_numpy(zero_copy_only=False))
