"""How a histogram is laid out, from its bins alone: the method, a tree's levels, and a partition's cuts."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from pinqpy.mechanisms.histograms.axes import Axis, Ordered
from pinqpy.privacy.cost import Cost

_SHORT = 128  # bins, up to which a tree gains less on ranges than it loses on single bins
_GRID = 2**16  # cells, past which a grid over several ordered axes is mostly noise
_LINE = 2**20  # the same for one ordered axis, and for keys


def pick_method(axes: Sequence[Axis]) -> str:
    ordered = [len(axis) for axis in axes if isinstance(axis, Ordered)]
    cells = prod(map(len, axes))
    if cells // prod(ordered) > _LINE:
        return "filter"
    if cells > _LINE or (len(ordered) > 1 and prod(ordered) > _GRID):
        return "partition"
    return "tree" if max(ordered, default=0) > _SHORT else "flat"


def tree_levels(axes: Sequence[Axis], cost: Cost) -> tuple[tuple[int, ...], ...]:
    """For each axis, the bins in a node of each level. There is no root, whose share would buy little."""
    return tuple(_best_levels(len(axis), 1 if cost.rho else 2) if isinstance(axis, Ordered) else (1,) for axis in axes)


def _best_levels(size: int, power: int) -> tuple[int, ...]:
    """Those with the least variance on random ranges, where each of h levels has a variance ∝ h**power."""

    def cut_off(width: int) -> float:
        """The mean squared distance from a random range to the nearest sum of multiples of nodes of this width."""
        return (width - 1 / width) / 3 * (1 - width / (2 * size))

    def variance(widths: tuple[int, ...]) -> float:
        # What nodes of one width express, and the next wider ones don't, is measured by each level up to that width.
        parts = pairwise([*map(cut_off, widths), (size + 2) / 3])
        return float(len(widths) ** power * sum((b - a) / sum(widths[: i + 1]) for i, (a, b) in enumerate(parts)))

    trees = (
        tuple(fanout**level for level in range(levels))
        for fanout in range(2, 65)
        for levels in range(1, size.bit_length() + 1)
        if levels == 1 or fanout ** (levels - 1) < size
    )
    return min(trees, key=variance)


def halvings(axes: Sequence[Axis]) -> list[int]:
    """The axis that each cut of a partition halves. Keys come apart first, and then ordered axes take turns."""
    cuts = [
        (isinstance(axis, Ordered), turn, position)
        for position, axis in enumerate(axes)
        for turn in range((len(axis) - 1).bit_length())
    ]
    return [position for *_, position in sorted(cuts)]
