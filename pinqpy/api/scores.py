"""Scores as users write them, and the first to pass a threshold."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pinqpy.api.agg import Bounds
from pinqpy.api.expr import lit, to_expr
from pinqpy.api.noisy import Spending, split
from pinqpy.curator.protocol import Curator
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Expr
from pinqpy.expressions.types import FLOAT, as_bounds
from pinqpy.plan.queries import AboveThreshold, Scores
from pinqpy.plan.tables import Plan

Candidate = TypeVar("Candidate")


def candidates_of(candidates: Iterable[Candidate], score: object) -> list[Candidate]:
    if isinstance(candidates, str) or not isinstance(candidates, Iterable) or not callable(score):
        raise QueryError('Give a list of candidates and a function, as in [30, 40], lambda age: col("age") == age.')
    return list(candidates)


def score_of(schema: Schema, score: object) -> Expr:
    return to_expr(lit(score) if isinstance(score, int | float) else score, schema)


def scores_of(schema: Schema, scores: Iterable[object], bounds: Bounds) -> Scores:
    if isinstance(scores, str) or not isinstance(scores, Iterable):
        raise QueryError("Give a list of scores: column names, expressions or lambdas.")
    values = tuple(score_of(schema, score) for score in scores)
    return Scores(values, None if bounds is None else as_bounds(bounds, FLOAT, "The bounds"))


def position_in(answer: Answer) -> Any:
    """Of the chosen candidate. A choice has no interval to widen, so one from a failed search is not given."""
    if answer.reason:
        raise QueryError(answer.reason)
    return answer.to_arrow()["position"][0].as_py()


def first_above(
    curator: Curator,
    plan: Plan,
    candidates: Iterable[Candidate],
    score: Callable[[Candidate], object],
    threshold: float,
    bounds: Bounds,
    spending: Spending,
) -> Candidate | None:
    ask, max_rows = split(spending)
    options = candidates_of(candidates, score)
    query = AboveThreshold(plan, max_rows, scores_of(plan.schema, map(score, options), bounds), threshold)
    position: int | None = position_in(curator.answer(query, ask))
    return None if position is None else options[position]
