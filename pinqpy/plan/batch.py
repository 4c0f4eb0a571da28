"""Named queries that are asked at once, for one charge."""

import re
from collections import Counter

from pinqpy.errors import QueryError
from pinqpy.plan.limits import real, whole
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.report import Report
from pinqpy.plan.tables import Plan
from pinqpy.plan.text import question

MAX_TABLES = 1_000
_FILE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)\w([\w -]{0,58}\w)?", re.IGNORECASE)
"""What every system takes as the name of a file, so that no name fails after the charge."""


class Batch(Query):
    tables: tuple[tuple[str, Aggregate | Report, float], ...]
    """Each one's name, its query, and the weight of its error."""
    whole: bool = False

    def __post_init__(self) -> None:
        whole(len(self.tables), "The number of tables in a batch", most=MAX_TABLES)
        for name, _, weight in self.tables:
            if not isinstance(name, str) or not _FILE_NAME.fullmatch(name):
                raise QueryError(
                    f"{name!r:.80} cannot name a table's file. Use up to 60 letters, digits and underscores, with "
                    "spaces or hyphens between them, and no device's name, such as 'con'."
                )
            real(weight, f"The weight of {name!r}", 1e-6, 1e6)
        [(name, times)] = Counter(name.casefold() for name, _, _ in self.tables).most_common(1)
        if times > 1:
            raise QueryError(f"Two tables are named {name!r}, apart from case, and would share a file. Rename one.")
        super().__post_init__()

    @property
    def cells(self) -> int:
        return sum(query.cells for _, query, _ in self.tables)

    @property
    def sources(self) -> tuple[Plan, ...]:
        return tuple(dict.fromkeys(source for _, query, _ in self.tables for source in query.sources))


@question.register
def _question(batch: Batch) -> str:
    return "; ".join(f"{name}: {question(query)}" for name, query, _ in batch.tables)
