"""Subqueries that are used as values, as tables that are joined to the rows."""

from collections.abc import Callable, Iterable, Sequence

from sqlglot import exp

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Column, Expr
from pinqpy.plan import build
from pinqpy.plan.report import is_unique
from pinqpy.plan.tables import Kind, Plan
from pinqpy.sql.context import Context
from pinqpy.sql.joins import Condition, join
from pinqpy.sql.scalar import call
from pinqpy.sql.source import Source, rename
from pinqpy.sql.text import at
from pinqpy.sql.values import ONE_ROW


class Subqueries:
    """Each is a table that is joined to the rows, and matches none of them twice."""

    def __init__(self, source: Source, context: Context) -> None:
        self._source, self.context = source, context
        self._waiting: list[tuple[exp.Expr, Plan, Sequence[Expr]]] = []
        self._later: list[tuple[exp.Expr, Callable[[Plan], tuple[Plan, list[Expr]]]]] = []
        self.names: set[str] = set()

    def read(self, node: exp.Expr) -> Expr:
        context = self.context
        plan = self._source.uncorrelated(node, context, is_value=True)
        if len(plan.schema) != 1 or not is_unique(plan, (), context.answers):
            if len(plan.schema) != 1 or plan.kind is not Kind.PUBLIC or context.answers_in(plan):
                raise QueryError("A subquery used as a value needs one column and one row. Aggregate it, as with AVG.")
            context.singles.add(plan)
            plan = build.take(plan, 1)
        return self.add(node, plan)[0]

    def add(self, node: exp.Expr, plan: Plan, keys: Sequence[Expr] = ()) -> list[Expr]:
        """The columns of `plan`, in the row whose first ones equal `keys`. They are null if there is none."""
        plan = self._source.adopt(rename(plan, [f"(subquery {i + 1})" for i in range(len(plan.schema))]))
        columns: list[Expr] = list(map(Column, plan.schema.names))
        self._waiting.append((node, plan, [call("eq", *pair) for pair in zip(keys, columns, strict=False)]))
        self.names.update(plan.schema.names)
        return columns

    def add_later(self, node: exp.Expr, names: Iterable[str], make: Callable[[Plan], tuple[Plan, list[Expr]]]) -> None:
        """For a table, and its tests, that can be made only from the rows that it is joined to."""
        self._later.append((node, make))
        self.names.update(names)

    def attach(self, plan: Plan | None) -> Plan:
        """With no `plan`, as for a SELECT without FROM, they are joined to one row."""
        plan = plan or ONE_ROW
        for node, table, tests in self._waiting:
            with at(node):
                plan = join(plan, table, "left", map(Condition.of, tests), self.context.options)
        rows = plan
        for node, make in self._later:
            with at(node):
                table, tests = make(rows)
                plan = join(plan, table, "left", map(Condition.of, tests), self.context.options)
        self._waiting.clear()
        self._later.clear()
        return plan
