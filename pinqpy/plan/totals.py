"""What the curator asks an engine for. Each answer is made of exact integers that add up across slices and machines.

A row's *mass* is `steps`. In a table of people, one with n rows in all of a request's groups, n > max_rows, has
mass ⌊steps · max_rows / n⌋ a row, so nobody's rows weigh more than steps · max_rows together.
In a `euclidean` request n is ⌈√Σ (their rows in a group)²⌉, so that bounds the length of their masses by group instead.
"""

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Expr
from pinqpy.plan.tables import Plan

FIXED_POINT = 2**32
"""Steps of a grid whose rounding stays far below the noise at a billion rows."""

OCTAVES = 96
"""`Octaves` tells magnitudes apart from 2**-OCTAVES to 2**OCTAVES."""


class Groups(Node):
    """Public groups in a public order. A row is in one group, or in none and is left out. Null is a key like any."""

    by: tuple[Expr, ...] = ()
    keys: tuple[pa.Array, ...] = ()
    crossed: bool = True
    """Every combination of keys, the last varying fastest; or else group i has the i-th value of each array."""
    rest: bool = False
    """Whether one more group, the last, has the rows that are in no other."""

    def __len__(self) -> int:
        return (prod(map(len, self.keys)) if self.crossed else len(self.keys[0])) + self.rest

    def columns(self) -> list[pa.Array]:
        """The keys of each group, as one array for each expression."""
        if not self.crossed or len(self.keys) < 2:
            return list(self.keys)
        positions = np.unravel_index(np.arange(len(self) - self.rest), [len(keys) for keys in self.keys])
        return [keys.take(at) for keys, at in zip(self.keys, positions, strict=True)]


class Grid(Node):
    """Places a number x at t = (clamp(x, low, high) − origin) / span, in [−1, 1], and cuts 1 into `steps` ≤ 2**53."""

    low: Any
    high: Any
    origin: Any
    span: Any
    steps: int

    @property
    def signed(self) -> bool:
        """Whether t can be negative."""
        return bool(self.low < self.origin < self.high)


class Measure(Node):
    """One array of totals. A row adds at most its weight to them, unless a subclass says otherwise."""

    if TYPE_CHECKING:

        @property
        def steps(self) -> int:
            """The weight of a whole row."""


class WeightedCount(Measure):
    """For each group, the mass of the rows where `value` is not null, or of all its rows."""

    value: Expr | None
    steps: int

    def __str__(self) -> str:
        return "count of rows" if self.value is None else f"count of {self.value}"


class PowerSum(Measure):
    """For each group, the sum over rows where `value` is not null of mass · t**power, rounded to an integer.

    With W a row's mass, an engine must hold its term for power 1 to −W ≤ T ≤ W, and to T ≥ 0 unless the grid is signed,
    and its term for power 2, never signed, to max(0, 2T − W) ≤ Q ≤ T. Privacy rests on these clamps.
    """

    value: Expr
    grid: Grid
    power: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.power not in (1, 2):
            raise PermissionError("Only the first and second powers are clamped.")

    @property
    def steps(self) -> int:
        return self.grid.steps

    def __str__(self) -> str:
        return f"sum of {'squares of ' * (self.power == 2)}{self.value}"


class Octaves(Measure):
    """For all groups together, the mass of rows by the sign and magnitude of `value`, in 4 · OCTAVES + 1 cells.

    The middle cell is zero's. The k-th after it holds 2**(k − OCTAVES − 1) < x ≤ 2**(k − OCTAVES), and the k-th before
    it holds −x. Magnitudes beyond either end go to the nearest cell of their sign. Null goes nowhere.
    """

    value: Expr
    steps: int

    def __str__(self) -> str:
        return f"rows by the power of two of {self.value}"


class Tally(Node):
    """Asks for one array of totals for each measure."""

    source: Plan
    groups: Groups
    measures: tuple[Measure, ...]
    max_rows: int | None = None
    """Given exactly when the source is a table of people."""
    euclidean: bool = False


class Activity(Node):
    """Asks how many people have more than each of `sizes` rows in all the groups."""

    source: Plan
    groups: Groups
    sizes: tuple[int, ...]
    euclidean: bool = False


class KeyCounts(Node):
    """Asks which combinations of `by` occur, in any order, each with a positive total.

    In a table of rows the total is the number of rows. In a table of people, each keeps at most `max_keys` of their
    keys outside `found`, by a salted hash of person and key, and with k kept adds ⌊FIXED_POINT / √k⌋ to each.
    """

    source: Plan
    by: tuple[Expr, ...]
    max_keys: int | None = None
    found: Groups | None = None
