"""Lets a job start from the keys and bounds that its holder has paid to find in the same rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pinqpy.estimate.answers import Answer
from pinqpy.plan.tables import Plan
from pinqpy.privacy.cost import Cost
from pinqpy.reuse.names import Rows, name_of
from pinqpy.reuse.shelf import Search
from pinqpy.strategy.jobs import Searches, Sought

DISTINCT = b"distinct"
"""What a query can have, besides its values and its keys."""


@dataclass
class EarlierSearches(Searches):
    source: Plan
    rows_of: Callable[[Plan], Rows]
    cost: Cost
    covering: bool
    """Whether the query's groups are meant to hold every row."""
    known: dict[bytes, Search] = field(default_factory=dict)
    new: list[Search] = field(default_factory=list)
    used: bool = False

    def recall(self, sought: Sought) -> Any:
        for own in replace(sought, by_group=True), sought:
            if search := self.known.get(self._named(own)[0]):
                self.used = True
                return search.found
        return None

    def keep(self, sought: Sought, found: Any) -> None:
        if found is not None:
            self.new.append(Search(*self._named(sought), self.cost, found))

    def keep_keys(self, found: Answer) -> None:
        self.new.append(Search(b"", (), self.cost, found))

    def _named(self, sought: Sought) -> tuple[bytes, tuple[bytes, ...]]:
        """And what it is about."""
        table, rows = sought.table, self.rows_of(sought.table.source)
        values = tuple(map(rows.value, sought.values))
        by = tuple(map(rows.value, table.groups.by)) if sought.by_group or not self.covering else ()
        groups = by and (by, table.groups.keys, table.groups.crossed, table.euclidean)
        about = (*values, *by) if table.source == self.source else (DISTINCT,)
        return name_of(rows.name, table.max_rows, values, sought.what, groups), about
