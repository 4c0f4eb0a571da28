"""Several tables, private and public, behind one budget."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from os import PathLike
from typing import Any, Self, cast

from pinqpy.api.queryable import Queryable
from pinqpy.api.table import PrivateTable
from pinqpy.curator.local import LocalCurator
from pinqpy.curator.pricing import raise_ledger, start_ledger
from pinqpy.curator.protocol import Curator, RequestedBudget
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.io.dataset import load, source_of
from pinqpy.plan.declaration import Declaration, Via
from pinqpy.plan.periods import Periods
from pinqpy.plan.tables import Plan
from pinqpy.reuse.terms import Terms


def create_ledger(
    path: str | PathLike[str],
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    rho: float | None = None,
    zcdp: bool = False,
) -> None:
    """Start a budget in a new file, for `ledger=` to open. `Database` has the arguments' meanings."""
    if path is None:
        raise QueryError("create_ledger needs the path of a new file. For a budget in memory, leave out ledger=.")
    start_ledger(RequestedBudget(epsilon, delta, rho), zcdp, path)


def raise_total(
    path: str | PathLike[str],
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    rho: float | None = None,
    zcdp: bool = False,
    reason: str = "",
) -> None:
    """Raise the budget in a ledger file to this total, which weakens its guarantee for good. The history records it."""
    if path is None:
        raise QueryError("raise_total needs the path of a ledger file. A budget in memory cannot be raised.")
    raise_ledger(RequestedBudget(epsilon, delta, rho), zcdp, path, str(reason))


class Database(Queryable):
    """The whole budget is ε, (ε, δ), ρ or (ρ, δ). With `zcdp`, it is the ρ that guarantees the stated (ε, δ).

    `ledger` is a file from `create_ledger`, which keeps the budget across runs and processes. With it, the budget can
    be left out. With `periods`, each period has the whole budget.

    With `reuse`, a question that was paid for is answered again for free: until this opening ends, or for as long as
    `data_version` stands. With periods, that holds of those that ended `closed_after` days ago.
    """

    def __init__(
        self,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        rho: float | None = None,
        zcdp: bool = False,
        ledger: str | PathLike[str] | None = None,
        periods: Periods | None = None,
        reuse: bool = False,
        data_version: str | None = None,
        closed_after: int | None = None,
    ) -> None:
        terms = Terms.of(reuse, data_version, closed_after)
        self._curator = LocalCurator.open(RequestedBudget(epsilon, delta, rho), zcdp, ledger, periods, terms)

    @classmethod
    def _of(cls, curator: Curator) -> Self:
        database = cls.__new__(cls)
        database._curator = curator
        return database

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """From a dataset file, whose ledger must exist."""
        dataset = load(path)
        database = cls(**dataset.terms())
        with closing(cast(LocalCurator, database._curator).catalog.connections):
            for table in dataset.tables:
                if table.public:
                    database.add_public(table.name, table.source)
                else:
                    database.add_private(table.name, table.source, **table.declaration())
        return database

    def add_private(
        self,
        name: str,
        data: Any,
        *,
        unit: str | Via | None = None,
        rows_per_unit: int | None = None,
        missing_unit: str = "error",
        one_person: Sequence[str] = (),
        time: str | None = None,
        bounds: Mapping[str, Any] | None = None,
        keys: Mapping[str, Any] | None = None,
        read: dict[str, Any] | None = None,
        table: str | None = None,
    ) -> PrivateTable:
        """Open `data`: Arrow, pandas, Polars, a dict of columns, a path, a database or a Spark DataFrame.

        A person is all rows with one value of `unit`, or else up to `rows_per_unit` rows. Rows with no unit are an
        error unless `missing_unit="drop"`. `bounds` and `keys` are public knowledge, by column: (low, high), and the
        list of values. They must not be read off the data. `one_person` names columns, such as an order, each
        of whose values has one owner: groups, joins and windows on them keep the person. `read` has a dataset file's
        settings for reading a path, and `table` names a database's table or a workbook's sheet. `time` is the column
        of dates or timestamps that puts each row in a period.
        """
        self._curator.add_private(
            name,
            source_of(data, read, table),
            Declaration(unit, rows_per_unit, missing_unit, bounds, keys, one_person, time),
        )
        return self[name]

    def add_public(
        self, name: str, data: Any, *, read: dict[str, Any] | None = None, table: str | None = None
    ) -> PrivateTable:
        """Open data that needs no protection, to join private tables with."""
        self._curator.add_public(name, source_of(data, read, table))
        return self[name]

    @property
    def tables(self) -> dict[str, PrivateTable]:
        return {name: PrivateTable._of(self._curator, scan, name) for name, scan in self._curator.tables().items()}

    def __getitem__(self, name: str) -> PrivateTable:
        if name not in (tables := self.tables):
            raise QueryError(f"There is no table {name!r}. {did_you_mean(name, tables)}")
        return tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._curator.tables())

    def __contains__(self, name: object) -> bool:
        return name in self._curator.tables()

    def __repr__(self) -> str:
        return f"Database({list(self._curator.tables())}, {self.budget.total})"

    def _visible(self) -> Mapping[str, Plan]:
        return self._curator.tables()
