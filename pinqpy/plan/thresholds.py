"""Questions that pay only for what passes a secret threshold."""

from math import inf
from numbers import Real
from typing import Any

from pinqpy.errors import QueryError
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Expr
from pinqpy.plan.limits import MAX_SCORES, whole
from pinqpy.plan.queries import TableQuery
from pinqpy.plan.tables import Kind, Plan
from pinqpy.plan.text import question


class Scores(Node):
    """Numbers for each row, clamped to `bounds`, or else to the bounds that each is known to have."""

    values: tuple[Expr, ...]
    bounds: tuple[Any, Any] | None

    def __post_init__(self) -> None:
        whole(len(self.values), "The number of scores", most=MAX_SCORES)
        super().__post_init__()


class AboveThreshold(TableQuery):
    """The position of the first score whose sum seems to reach `threshold`, or null."""

    scores: Scores
    threshold: float

    def __post_init__(self) -> None:
        real(self.threshold, "threshold")
        super().__post_init__()


class OpenHoldout(TableQuery):
    """Pays for a noisy number of rows, and for a session that answers `CheckHoldout` until `overfits` are found."""

    training: Plan
    overfits: int
    threshold: float | None
    """As a share of the width of a score's bounds. None leaves it to the curator."""

    def __post_init__(self) -> None:
        if self.training.kind is not Kind.PUBLIC:
            raise QueryError("Training averages are shown exactly, so training must be public: pass public(data).")
        whole(self.overfits, "overfits")
        if self.threshold is not None:
            real(self.threshold, "threshold, a share of the width of a score's bounds,", 0, 1)
        super().__post_init__()

    @property
    def sources(self) -> tuple[Plan, ...]:
        return self.source, self.training


class CheckHoldout(Node):
    """Asks a session for the average of each score. It is no `Query`: it names no table, and has been paid for."""

    session: str
    scores: Scores


def real(value: object, what: str, above: float = -inf, below: float = inf) -> float:
    """`value` as a float, if it is a finite number in range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not max(above, -1e308) < value < min(below, 1e308):  # type: ignore[operator]
        limits = " and".join(f" {word} {end:g}" for word, end in (("above", above), ("below", below)) if abs(end) < inf)
        raise QueryError(f"{what} must be a finite number{limits}, not {value!r}.")
    return float(value)


@question.register
def _(query: AboveThreshold) -> str:
    return f"first of {len(query.scores.values):,} scores to reach {query.threshold}"


@question.register
def _(query: OpenHoldout) -> str:
    return f"reusable holdout, for {query.overfits:,} overfits"
