"""How far one person can move a table.

The distance between tables of rows is the size of their symmetric difference, as multisets. Each rule below is proved
for one row added to one input; the triangle inequality then gives the same factor for each of j changed rows.
"""

from collections.abc import Callable
from typing import Any

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Column, Expr, columns_of, substitute
from pinqpy.plan import tables as t
from pinqpy.plan.limits import MAX_ROWS
from pinqpy.plan.values import Values
from pinqpy.plan.windows import Window

Rule = Callable[[Any, list[int]], int]
"""The stability of a step that gives a table of rows, from those of its inputs."""


def stabilities(plan: t.Plan) -> dict[t.Plan, int]:
    """For each step, the most rows that one person can change; 1 for a table of people, where it counts people."""
    found: dict[t.Plan, int] = {}
    for step in t.walk(plan):
        rule = rule_for(step)
        if step.kind is t.Kind.ROWS:
            found[step] = rule(step, [found[source] for source in step.inputs])
        else:
            # In a table of people, each of the listed steps makes a person's rows from theirs and public ones alone.
            found[step] = int(step.kind is t.Kind.PEOPLE)
        if found[step] > MAX_ROWS:
            raise QueryError(
                f"One person could change {found[step]:,} rows here; the limit is {MAX_ROWS:,}. Use smaller caps."
            )
    return found


def rule_for(step: t.Plan) -> Rule:
    """By exact type, since a subclass may do anything."""
    if type(step) not in _RULES:
        raise QueryError(f"The step {type(step).__name__} has no stability rule, so it cannot be part of a query.")
    return _RULES[type(step)]


def _join(join: t.Join, inputs: list[int]) -> int:
    """Change the left input first, then the right. The caps on matches hold on either neighbour, so on the way too.

    Two private tables cut to k₁ and k₂ rows a key arrive with stabilities 2c₁ and 2c₂, which gives 2k₂c₁ + 2k₁c₂.
    """
    left, right = inputs
    if left and join.how in ("inner", "left"):
        # A left row makes a row for each match, or one with nulls. In a semi or anti join it makes one at most.
        left *= max(_matches(join, join.right, join.right_keys), 1)
    if right:
        # A right row changes one row for each match. In a left join, it also ends each one's row with nulls.
        right *= max(_matches(join, join.left, join.left_keys), 1) * (2 if join.how == "left" else 1)
    return left + right


_RULES: dict[type[t.Plan], Rule] = {
    t.Scan: lambda scan, _: scan.rows_per_unit,
    Values: lambda *_: 0,  # its rows are part of the query
    t.Truncation: lambda truncation, _: truncation.count,
    # A row makes at most one row, whatever the others are.
    **dict.fromkeys([t.Filter, t.During, t.Project, t.Partition, t.Part, t.Allocation], lambda _, inputs: inputs[0]),
    t.Explode: lambda explode, inputs: explode.max_rows * inputs[0],
    # The new row is the first of its kind, or changes nothing.
    t.Distinct: lambda _, inputs: inputs[0],
    # Its group's row is replaced: one out, one in.
    t.Group: lambda _, inputs: 2 * inputs[0],
    # A row that enters before the limit pushes one other out.
    t.Take: lambda _, inputs: 2 * inputs[0],
    # It lands after the limit, or pushes one other there.
    t.Skip: lambda _, inputs: inputs[0],
    # It decides whether one row, its own copy, is in the result.
    **dict.fromkeys([t.Concat, t.Intersect, t.Except], lambda _, inputs: sum(inputs)),
    t.Join: _join,
    # It never gives a table of rows, where one new row could change all the others.
    Window: lambda *_: MAX_ROWS + 1,
}


def _matches(join: t.Join, side: t.Plan, keys: tuple[Expr, ...]) -> int:
    """The most rows of `side` that a row of the other side can match. The engine enforces each number used here."""
    if side.kind is t.Kind.PUBLIC:
        if join.matches is None:
            raise QueryError("This join with a public table does not state its matches. Pass the plan to optimize.")
        return join.matches
    shared = set(keys)
    while True:
        match side:
            case t.Take(per=per, count=count) if shared.issuperset(per):
                return count
            case t.Group(keys=names) if shared.issuperset(map(Column, names)):
                return 1
            case t.Distinct() if shared.issuperset(map(Column, side.schema.names)):
                return 1
            case t.Project(outputs=outputs):
                copies: dict[str, Expr] = {name: value for name, value in outputs if isinstance(value, Column)}
                shared = {substitute(key, copies) for key in shared if copies.keys() >= set(columns_of(key))}
            case t.Filter() | t.Limit() | t.Distinct() | t.Partition() | t.Part() | t.Allocation():
                pass  # These only drop rows.
            case _:
                raise QueryError(
                    "In a join of private tables, one person's row could match any number of rows. "
                    "Give max_matches=k, or (k_left, k_right), to keep that many rows for each key."
                )
        side = side.inputs[0]
