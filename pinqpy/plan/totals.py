"""What the curator asks an engine for. Each answer is made of exact integers that add up across slices and machines.

A row's *weight* is `steps`. In a table of people, one with n rows in all of a request's groups, n > max_rows, has
weight ⌊steps · max_rows / n⌋ a row, so nobody's rows weigh more than steps · max_rows together.
In a `euclidean` request n is ⌈√Σ (their rows in a group)²⌉, so that bounds the length of their weights by group.
From 2**26 on, that n may be rounded up further.
"""

from math import inf, prod
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Expr
from pinqpy.integers import every_position
from pinqpy.plan.tables import Plan

FIXED_POINT = 2**32
"""Steps of a grid whose rounding stays far below the noise at a billion rows."""

OCTAVES = 96
"""`Octaves` tells magnitudes apart from 2**-OCTAVES to 2**OCTAVES."""

RUNGS = 2 * OCTAVES + 2
"""On each side of a `Clipping`'s ladder: one at 0, and one at each power of two from 2**-OCTAVES to 2**OCTAVES."""

GROUPS_BY_PERSON = 2**26
"""The most for which each person's totals are kept. An engine numbers pairs of a person and a group in 63 bits."""


class Groups(Node):
    """Public groups in a public order. A row is in one group, or in none and is left out. Null is a key like any."""

    by: tuple[Expr, ...] = ()
    keys: tuple[pa.Array, ...] = ()
    crossed: bool = True
    """Every combination of keys, the last varying fastest; or else group i has the i-th value of each array."""
    rest: bool = False
    """Whether one more group, the last, has the rows that are in no other."""
    others: tuple[int, ...] = ()
    """Among crossed keys, the arrays that have one more position, the last, for every value that they lack."""
    pooled: bool = False
    """Whether the rows of all the combinations are one group."""

    @property
    def shape(self) -> list[int]:
        return [len(keys) + (number in self.others) for number, keys in enumerate(self.keys)]

    def __len__(self) -> int:
        return (1 if self.pooled else prod(self.shape) if self.crossed else len(self.keys[0])) + self.rest

    def columns(self) -> list[pa.Array]:
        """The keys of each group, as one array for each expression."""
        if not self.crossed or len(self.keys) < 2:
            return list(self.keys)
        positions = every_position([len(keys) for keys in self.keys])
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
    """For each group, the weight of the rows where `value` is not null, or of all its rows."""

    value: Expr | None
    steps: int

    def __str__(self) -> str:
        return "count of rows" if self.value is None else f"count of {self.value}"


class Coverage(Measure):
    """For groups with a `rest`, two cells: the weight of the rows in all the others, and of those in the rest."""

    steps: int

    def __str__(self) -> str:
        return "rows inside and outside the selected keys"


class PowerSum(Measure):
    """For each group, the sum over rows where `value` is not null of weight · t**power, rounded to an integer.

    With W a row's weight, an engine must hold its term for power 1 to −W ≤ T ≤ W, and to T ≥ 0 unless the grid is
    signed, and its term for power 2, never signed, to max(0, 2T − W) ≤ Q ≤ T. Privacy rests on these clamps.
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
    """For all groups together, the weight of rows by the sign and magnitude of `value`, in 4 · OCTAVES + 1 cells.

    The middle cell is zero's. The k-th after it holds 2**(k − OCTAVES − 1) < x ≤ 2**(k − OCTAVES), and the k-th before
    it holds −x. Magnitudes beyond either end go to the nearest cell of their sign. Null goes nowhere.
    """

    value: Expr
    steps: int

    def __str__(self) -> str:
        return f"rows by the power of two of {self.value}"


class Checksums(Measure):
    """For opening alone. For each value, and then for all together, a line with each group's sum of 30-bit hashes."""

    values: tuple[Expr, ...]


def _check_by_person(groups: Groups) -> None:
    if len(groups) > GROUPS_BY_PERSON:
        raise PermissionError("These groups are too many to keep each person's totals apart.")


class Tally(Node):
    """Asks for one array of totals for each measure."""

    source: Plan
    groups: Groups
    measures: tuple[Measure, ...]
    max_rows: int | None = None
    """Given exactly when the source is a table of people."""
    euclidean: bool = False

    def __post_init__(self) -> None:
        if self.euclidean:
            _check_by_person(self.groups)
        super().__post_init__()


class Activity(Node):
    """Asks how many people have more than each of `sizes` rows in all the groups."""

    source: Plan
    groups: Groups
    sizes: tuple[int, ...]
    euclidean: bool = False

    def __post_init__(self) -> None:
        _check_by_person(self.groups)
        super().__post_init__()


class Summand(Node):
    """What a row adds to a person's total: clamp(value, low, high)**power, or 0 for null. With no value, 1.

    Values are also clamped to ±2**OCTAVES, so that no total overflows.
    """

    value: Expr | None = None
    power: int = 0
    """0, 1 or 2."""
    low: float = -inf
    high: float = inf


class Contribution(Node):
    """Each person's vector of totals by group. In a table of rows, each row is a person with one group.

    A total is the sum of `summands` over the person's rows in the group, each times its factor. All the requests of a
    query have the same summands, so that an engine can add up the rows once.
    """

    summands: tuple[Summand, ...]
    factors: tuple[float, ...]
    per: int | None = None
    """Makes the vector one number: its sum over the total of this summand. Where that is 0, there is none."""

    def __str__(self) -> str:
        terms = (
            f"{factor:g} · {'count' if not own.power else 'sum'}({own.value or '*'}{'²' * (own.power == 2)})"
            for factor, own in zip(self.factors, self.summands, strict=True)
            if factor
        )
        return " + ".join(term.removeprefix("1 · ") for term in terms) + " per row" * (self.per is not None)


class Clipping(Node):
    """Asks for the sum of people's vectors by group, clipped to a norm of `bound`, and then for a *ladder*.

    A norm is the sum of absolute values, or if `euclidean` the length. A person's weight is FIXED_POINT, which stands
    for `bound` in a group. A person within the bound adds just their vector. One beyond it adds the vector scaled to a
    norm of keep · bound, or more while their norm is under twice the bound, and puts their spare weight on the ladder.

    The ladder has RUNGS cells for positive totals, then as many for negative ones. A person stands between two rungs,
    and splits their weight so that the rungs average to where they stand. They stand so that, over the ladder,
    Σ weight · (rung − keep · bound) is (1 − keep) times what was clipped. With a bound of 0 there are no sums by group,
    and everybody stands at their norm.

    Privacy rests on one thing, which an engine must enforce on the integers: all that a person adds to the array is a
    function of their own rows, with a norm of FIXED_POINT at most. With `max_rows`, totals are first weighted.
    """

    source: Plan
    groups: Groups
    contribution: Contribution
    bound: float = 0.0
    keep: float = 0.0
    euclidean: bool = False
    max_rows: int | None = None

    def __post_init__(self) -> None:
        _check_by_person(self.groups)
        factors = self.contribution.factors
        if not (self.bound == 0 or 2.0**-OCTAVES <= self.bound < inf) or not 0 <= self.keep <= 1:
            raise ValueError("A clipping needs a bound of 0 or of at least a rung, and keeps from 0 to 1 of it.")
        if self.bound and self.contribution.per is not None:
            raise ValueError("A contribution per row has no totals by group to clip.")
        if not any(factors) or not all(abs(factor) <= 4.0 ** (OCTAVES + 8) for factor in factors):
            raise ValueError("A clipping needs factors with which no total overflows.")
        super().__post_init__()

    @property
    def weighs_rows(self) -> bool:
        """Whether it is a plain count. Then all of a person's rows get one whole weight, whatever their groups."""
        own = self.contribution
        used = [(factor, summand.power) for factor, summand in zip(own.factors, own.summands, strict=True) if factor]
        return used == [(1, 0)] and not self.euclidean and self.max_rows is None

    @property
    def first_rung(self) -> int:
        return len(self.groups) if self.bound else 0

    @property
    def size(self) -> int:
        """Of the array. Where all of the bound is kept, nobody has weight to spare for a ladder."""
        return self.first_rung + 2 * RUNGS * (self.keep < 1 or not self.bound)


class KeyCounts(Node):
    """Asks which combinations of `by` occur, in any order, each with a positive total.

    In a table of rows the total is the number of rows. In a table of people, each keeps at most `max_keys` of their
    keys outside `found`, by a salted hash of person and key, and with k kept adds ⌊FIXED_POINT / √k⌋ to each.
    A total beyond int64 is given as its largest value.
    """

    source: Plan
    by: tuple[Expr, ...]
    max_keys: int | None = None
    found: Groups | None = None
