"""What the rooms above `api/` may know of its objects. It is no part of the public API.

A room builds a query on `plan_of(table)`, and asks `curator_of(table)` for the answer. The curator checks and charges
whatever it is asked, so privacy rests on nothing here.
"""

from typing import Any

from pinqpy.api.numbers import Answered
from pinqpy.api.queryable import Queryable
from pinqpy.api.table import PrivateTable
from pinqpy.curator.protocol import Curator
from pinqpy.estimate.answers import Answer
from pinqpy.plan.queries import Query
from pinqpy.plan.tables import Plan


def curator_of(owner: Queryable) -> Curator:
    """The curator of a table or a database, in this process or behind a server."""
    return owner._curator


def plan_of(table: PrivateTable) -> Plan:
    return table._plan


def plan_beside(table: PrivateTable, other: Any) -> Plan:
    """The plan of `other`, which is taken as `table.join` takes it."""
    return table._other(other)


def query_of(owner: Queryable, text: str, **options: Any) -> Query:
    """What `owner.sql` would ask. It costs nothing."""
    return owner._compile(text, **options)[0]


def answer_behind(shown: Answered) -> Answer:
    return shown._answer
