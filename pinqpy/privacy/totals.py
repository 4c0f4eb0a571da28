"""Bounded tables, and their exact totals. This is the one place where a sensitivity is worked out.

A table's *contribution bound* is the most rows' worth of weight that one person adds to it or takes from it: its
stability, or with a privacy unit the `max_rows` to which the engine weights each person down. A whole row weighs
`steps`, and adds at most its weight to a measure's totals (see `plan.totals`). So one person moves those totals by at
most bound · steps, summed over all of them. A change of j of a table's c rows moves them by at most j/c of that.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

import pyarrow as pa

from pinqpy.engine.contract import CountedKeys, Execution
from pinqpy.expressions.tree import Expr
from pinqpy.integers import Ints
from pinqpy.plan.limits import whole
from pinqpy.plan.tables import Kind, Plan
from pinqpy.plan.totals import FIXED_POINT, Activity, Clipping, Contribution, Groups, KeyCounts, Measure, Tally
from pinqpy.privacy.purse import Purse

Exact = TypeVar("Exact")


@dataclass(frozen=True, eq=False)
class Totals(Generic[Exact]):
    """Exact, and so private. Only a mechanism can see them, through the `door`."""

    _exact: Exact = field(repr=False)
    table: "BoundedTable" = field(repr=False)
    steps: int
    """What a whole row, or a whole vote, adds."""
    sensitivity: int
    """The most that one person moves them: in sum, or for a `euclidean` table in Euclidean length."""


@dataclass(frozen=True, eq=False)
class Access:
    """All that a query can reach once it is paid for."""

    _execution: Execution
    _purse: Purse
    _stability: Callable[[Plan], int]
    """Refuses a plan that the charge does not cover."""

    def expect(self, plan: Plan, values: Iterable[Expr]) -> None:
        """Say what all the rounds on `plan` will read. It bears on speed alone."""
        self._execution.expect(plan, values)

    def table(self, plan: Plan) -> "BoundedTable":
        return BoundedTable(self, plan)

    def public_rows(self, plan: Plan) -> pa.Table:
        return self._execution.collect(self._public(plan))

    def public_totals(self, plan: Plan, *measures: Measure) -> list[Ints]:
        return self._execution.totals(Tally(self._public(plan), Groups(), measures))

    def _public(self, plan: Plan) -> Plan:
        if self._stability(plan) or plan.kind is not Kind.PUBLIC:
            raise PermissionError("Private rows cannot be read exactly.")
        return plan


@dataclass(frozen=True, eq=False)
class BoundedTable:
    """The rows of a plan that are in some public groups, with each person's weight bounded."""

    access: Access
    source: Plan
    groups: Groups = field(default_factory=Groups)
    max_rows: int | None = None
    """A table with a privacy unit needs one before it has `totals`."""
    euclidean: bool = False
    """Whether `max_rows` bounds only the Euclidean length of a person's weights by group, and not their sum."""

    def grouped(self, groups: Groups, max_rows: int | None = None, euclidean: bool = False) -> Self:
        return replace(self, groups=groups, max_rows=max_rows, euclidean=euclidean)

    @property
    def weighted(self) -> bool:
        return self.source.kind is Kind.PEOPLE

    @property
    def bound(self) -> int:
        """The contribution bound."""
        stability = self.access._stability(self.source)
        return whole(self.max_rows if self.weighted else stability, "The contribution bound")

    def totals(self, *measures: Measure) -> list[Totals[Ints]]:
        """In one pass."""
        bound, steps = self.bound, [whole(measure.steps, "steps", most=2**53) for measure in measures]
        tally = Tally(self.source, self.groups, measures, bound if self.weighted else None, self.euclidean)
        found = self.access._execution.totals(tally) if measures else []
        return [Totals(exact, self, own, bound * own) for exact, own in zip(found, steps, strict=True)]

    def clipped(self, contribution: Contribution, bound: float, keep: float) -> Totals[Ints]:
        """Needs no `max_rows`: each person, or without a unit each row, adds at most one whole weight."""
        stability = whole(self.access._stability(self.source), "The contribution bound")
        request = Clipping(self.source, self.groups, contribution, bound, keep, self.euclidean, self.max_rows)
        return Totals(self.access._execution.clipped(request), self, FIXED_POINT, stability * FIXED_POINT)

    def activity(self, sizes: tuple[int, ...]) -> Totals[Ints]:
        """How many people have more than each of `sizes` rows. A new person adds 0 or 1 to each count."""
        if not self.access._stability(self.source) or not self.weighted:
            raise PermissionError("Only a table with a privacy unit has people to count.")
        counts = self.access._execution.activity(Activity(self.source, self.groups, sizes, self.euclidean))
        return Totals(counts, replace(self, euclidean=False), 1, len(sizes))

    def key_counts(self, by: tuple[Expr, ...], found: Groups | None) -> Totals[CountedKeys]:
        """Rows by key. With a privacy unit, votes: each person has `bound` at most, which `KeyCounts` describes."""
        bound = self.bound
        counts = self.access._execution.key_counts(KeyCounts(self.source, by, bound if self.weighted else None, found))
        return Totals(counts, self, 1, bound)
