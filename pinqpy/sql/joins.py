"""Conditions as join keys, and an order in which a list of tables can be joined."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Call, Column, Expr, branches_of, columns_of
from pinqpy.plan import build
from pinqpy.plan.tables import Filter, Kind, Plan
from pinqpy.sql.context import Options
from pinqpy.sql.scalar import junction

Pair = tuple[Expr, Expr]


class Condition(NamedTuple):
    test: Expr
    columns: frozenset[str]

    @staticmethod
    def of(test: Expr) -> "Condition":
        return Condition(test, columns_of(test))

    def fits(self, *plans: Plan) -> bool:
        missing = self.columns
        for plan in plans:
            missing = plan.schema.lacks(missing)
        return not missing

    def pair(self, left: Plan, right: Plan) -> Pair | None:
        """The keys on which this condition joins the two."""
        for a, b in equated(self.test):
            own, theirs = columns_of(a), columns_of(b)
            if own and theirs and not left.schema.lacks(own) and not right.schema.lacks(theirs):
                return a, b
        return None


def where(plan: Plan, tests: Sequence[Expr]) -> Plan:
    return Filter(plan, junction("and", tests)) if tests else plan


def join(left: Plan, right: Plan, how: str, conditions: Iterable[Condition], options: Options) -> Plan:
    """Join on the equalities among `conditions`, and test the others."""
    # A condition on one side filters it first, unless its rows without a match are kept.
    on, on_left, on_right, on_both = [], [], [], []
    for condition in conditions:
        if pair := condition.pair(left, right):
            on.append(pair)
        elif condition.fits(right) and how not in ("right", "full"):
            on_right.append(condition.test)
        elif condition.fits(left) and how in ("inner", "right", "semi"):
            on_left.append(condition.test)
        else:
            on_both.append(condition.test)
    if not on and Kind.PUBLIC not in (left.kind, right.kind):
        raise QueryError(
            "Two private tables meet here with no equality between their columns, which would pair everybody with "
            "everybody. Join them on a key, or ask for one part first and pass its answer as a parameter."
        )
    caps = options.caps() if left.kind is right.kind is Kind.ROWS else None
    # The curator has the rule. Its commonest refusal is made here too, where it gets a place in the text.
    if left.kind is right.kind is Kind.ROWS and caps is None and not left.nesting:
        raise QueryError("A row could match any number of rows here. Give max_matches=k to keep k rows for each key.")
    left, right = where(left, on_left), where(right, on_right)
    if how == "inner":  # a filter narrows bounds and keys, and a join's condition does not
        return where(build.join(left, right, on, how, None, caps), on_both)
    return build.join(left, right, on, how, junction("and", on_both) if on_both else None, caps)


@dataclass
class Pool:
    """Tables to be joined on whichever of the conditions link them."""

    tables: list[Plan]
    conditions: list[Condition]

    def joined(self, options: Options) -> Plan:
        """Takes the conditions that it uses, and leaves those that need columns from elsewhere."""
        if len(self.tables) > 1:
            self.conditions += [Condition.of(test) for each in self.conditions for test in _in_every_branch(each.test)]
        same = _equal_columns(self.conditions)
        # Filters come before joins, so that a cap on matches counts only the rows that matter.
        tables = [where(table, [condition.test for condition in self._take(table)]) for table in self.tables]
        plan, *waiting = sorted(tables, key=lambda table: table.kind is Kind.PUBLIC)
        while waiting:
            plan = self._join_next(plan, waiting, same, options)
        return plan

    def _take(self, *plans: Plan) -> list[Condition]:
        taken = [condition for condition in self.conditions if condition.fits(*plans)]
        self.conditions = [condition for condition in self.conditions if not condition.fits(*plans)]
        return taken

    def _join_next(self, plan: Plan, waiting: list[Plan], same: dict[str, set[str]], options: Options) -> Plan:
        """Join the first of `waiting` that can be, linked ones before cross joins."""

        def links(table: Plan) -> list[Condition]:
            stated = [condition for condition in self.conditions if condition.fits(plan, table)]
            return stated + _implied(plan, table, same, stated)

        refusals = []
        for table in sorted(waiting, key=lambda table: not any(link.pair(plan, table) for link in links(table))):
            try:
                joined = join(plan, table, "inner", links(table), options)
            except QueryError as refusal:  # it may meet a table that is not joined yet
                refusals.append(refusal)
            else:
                self._take(plan, table)
                waiting.remove(table)
                return joined
        raise refusals[0]


def equated(test: Expr) -> list[Pair]:
    """The sides of an equality, both ways round."""
    match test:
        case Call(function="eq", args=(a, b)):
            return [(a, b), (b, a)]
    return []


def _in_every_branch(test: Expr) -> list[Expr]:
    """The conditions that an OR implies because each of its branches has them."""

    first, *others = branches_of(test)
    spellings = [{*terms, *(Call("eq", pair) for term in terms for pair in equated(term))} for terms in others]
    return [term for term in first if others and all(term in terms for terms in spellings)]


def _equal_columns(conditions: Iterable[Condition]) -> dict[str, set[str]]:
    """For each column, all that the conditions make equal to it."""
    same: dict[str, set[str]] = {}
    for a, b in (pair for condition in conditions for pair in equated(condition.test)[:1]):
        if isinstance(a, Column) and isinstance(b, Column):
            members = same.get(a.name, {a.name}) | same.get(b.name, {b.name})
            same.update(dict.fromkeys(members, members))
    return same


def _implied(left: Plan, right: Plan, same: dict[str, set[str]], stated: list[Condition]) -> list[Condition]:
    """Equalities between two copies of a unit or a Via key that hold only by way of other columns."""
    known = {condition.pair(left, right) for condition in stated}
    return [
        Condition.of(Call("eq", pair))
        for field in right.schema
        for name in sorted(same.get(field.name, ()))
        if field.origin and name in left.schema and left.schema[name].origin == field.origin
        if (pair := (Column(name), Column(field.name))) not in known
    ]
