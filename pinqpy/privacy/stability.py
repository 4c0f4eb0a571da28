"""How far one person can move a table.

The distance between tables of rows is the size of their symmetric difference, as multisets. Each rule below is proved
for one row added to one input; the triangle inequality then gives the same factor for each of j changed rows.
"""

from collections.abc import Callable

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Column, Expr, columns_of, substitute
from pinqpy.plan import tables as t
from pinqpy.plan.limits import MAX_ROWS

Repeats = Callable[[t.Plan, tuple[Expr, ...]], int]
"""The most rows of a public table that share one value, not null, of some keys."""


def stabilities(plan: t.Plan, repeats: Repeats) -> dict[t.Plan, int]:
    """For each step, the most rows that one person can change; 1 for a table of people, where it counts people."""
    found: dict[t.Plan, int] = {}
    for step in t.walk(plan):
        # A numpy integer among the caps would wrap in a sensitivity.
        rows = found[step] = int(_rule(step, [found[source] for source in step.inputs], repeats))
        if rows > MAX_ROWS:
            raise QueryError(
                f"One person could change {rows:,} rows here; the limit is {MAX_ROWS:,}. Use smaller caps."
            )
    return found


def _rule(step: t.Plan, inputs: list[int], repeats: Repeats) -> int:
    if step.kind is t.Kind.PUBLIC:
        return 0
    if step.kind is t.Kind.PEOPLE:
        # Each step makes a person's rows from that person's rows and public ones alone.
        return 1
    match step:
        case t.Scan(rows_per_unit=rows) | t.Truncation(count=rows):
            return rows
        case t.Filter() | t.Project() | t.Partition() | t.Part() | t.Allocation():
            # A row makes at most one row, whatever the others are.
            return inputs[0]
        case t.Explode(max_rows=rows):
            return rows * inputs[0]
        case t.Distinct():
            # The new row is the first of its kind, or changes nothing.
            return inputs[0]
        case t.Group():
            # Its group's row is replaced: one out, one in.
            return 2 * inputs[0]
        case t.Take():
            # A row that enters before the cut pushes one other out.
            return 2 * inputs[0]
        case t.Skip():
            # It lands after the cut, or pushes one other there.
            return inputs[0]
        case t.Concat() | t.Intersect() | t.Except():
            # It decides whether one row, its own copy, is in the result.
            return sum(inputs)
        case t.Join():
            return _join(step, inputs[0], inputs[1], repeats)
    raise QueryError(f"{type(step).__name__} has no known stability.")


def _join(join: t.Join, left: int, right: int, repeats: Repeats) -> int:
    """Change the left input first, then the right. The caps on matches hold on either neighbour, so on the way too.

    Two private tables cut to k₁ and k₂ rows a key arrive with stabilities 2c₁ and 2c₂, which gives 2k₂c₁ + 2k₁c₂.
    """
    if left and join.how in ("inner", "left"):
        # A left row makes a row for each match, or one with nulls. In a semi or anti join it makes one at most.
        left *= max(_matches(join.right, join.right_keys, repeats), 1)
    if right:
        # A right row changes one row for each match. In a left join, it also ends each one's row with nulls.
        right *= max(_matches(join.left, join.left_keys, repeats), 1) * (2 if join.how == "left" else 1)
    return left + right


def _matches(side: t.Plan, keys: tuple[Expr, ...], repeats: Repeats) -> int:
    """The most rows of `side` that can share a value of `keys`: measured if it is public, else read off the plan."""
    if side.kind is t.Kind.PUBLIC:
        return repeats(side, keys)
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
