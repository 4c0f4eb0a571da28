"""Scores as users write them, and the first to pass a threshold."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from pinqpy.api.agg import Bounds
from pinqpy.api.noisy import Spending, split
from pinqpy.errors import QueryError
from pinqpy.expressions.types import FLOAT, as_bounds
from pinqpy.plan.thresholds import AboveThreshold, Scores

if TYPE_CHECKING:
    from pinqpy.api.table import PrivateTable

Candidate = TypeVar("Candidate")


def candidates_of(candidates: Iterable[Candidate], score: object) -> list[Candidate]:
    if isinstance(candidates, str) or not isinstance(candidates, Iterable) or not callable(score):
        raise QueryError('Give a list of candidates and a function, as in [30, 40], lambda age: col("age") == age.')
    return list(candidates)


def scores_of(table: "PrivateTable", scores: Iterable[object], bounds: Bounds) -> Scores:
    if isinstance(scores, str) or not isinstance(scores, Iterable):
        raise QueryError("Give a list of scores: column names, expressions or lambdas.")
    return Scores(tuple(map(table._score, scores)), None if bounds is None else as_bounds(bounds, FLOAT, "The bounds"))


def first_above(
    table: "PrivateTable",
    candidates: Iterable[Candidate],
    score: Callable[[Candidate], object],
    threshold: float,
    bounds: Bounds,
    spending: Spending,
) -> Candidate | None:
    ask, max_rows = split(spending)
    options = candidates_of(candidates, score)
    query = AboveThreshold(table._plan, max_rows, scores_of(table, map(score, options), bounds), threshold)
    position: int | None = table._gate.answer(query, ask).to_arrow()["position"][0].as_py()
    return None if position is None else options[position]
