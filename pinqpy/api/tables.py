"""The tables of a batch."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from pinqpy.api import methods
from pinqpy.api.display import html_table, text_table
from pinqpy.api.release import Release
from pinqpy.api.spreadsheets import as_csv
from pinqpy.curator.protocol import Balance, Record
from pinqpy.errors import DataError, QueryError, did_you_mean
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.spelling import legible
from pinqpy.storage.files import File, write_new

METHODS = "methods.txt"


class NoSuchTable(QueryError, KeyError):
    """A mapping must raise KeyError, which would print its message in quotes."""

    def __str__(self) -> str:
        return str(self.args[0])


class Tables(Mapping[str, Release]):
    """A `Release` for each name. They are public: nothing done with them costs more."""

    def __init__(self, answer: Answer, text: str, balance: Balance) -> None:
        self._answer, self._text, self._balance = answer, text, balance

    @classmethod
    def of(cls, past: Record, balance: Balance) -> Self:
        if past.result is None or not past.result.tables:
            raise QueryError("This query is not a batch that finished, so it has no tables. Choose another.")
        return cls(past.result, past.query, balance)

    @property
    def cost(self) -> Amount:
        return self._answer.cost

    @property
    def methods(self) -> str:
        """The unit, the guarantee, the queries, each mechanism with its share and scale, and the keys and bounds."""
        return methods.of_batch(self._text, self._answer, self._balance)

    def __getitem__(self, name: str) -> Release:
        if name not in self._answer.tables:
            raise NoSuchTable(f"There is no table {name!r}. {did_you_mean(name, list(self))}")
        return Release(replace(self._answer.tables[name], cost=self.cost))

    def __iter__(self) -> Iterator[str]:
        return iter(self._answer.tables)

    def __len__(self) -> int:
        return len(self._answer.tables)

    def save(self, folder: File) -> None:
        """Write NAME.csv for each table, with its 95% intervals, and methods.txt. It replaces no file."""
        paths, written = free_paths(folder, self), []
        contents = [*(as_csv(table.intervals()) for table in self.values()), self.methods.encode()]
        try:
            for path, content in zip(paths, contents, strict=True):
                write_new(path, content)
                written.append(path)
        except BaseException:
            for path in written:  # or a second try would be refused
                path.unlink()
            raise

    def _summary(self) -> tuple[list[str], list[list[str]], list[bool]]:
        rows = [[name, f"{len(table):,}", "see its notes" * bool(table.notes)] for name, table in self.items()]
        return ["table", "rows", ""], rows, [False, True, False]

    def __repr__(self) -> str:
        return legible(f"{text_table(*self._summary())}\ncost {self.cost}")

    def _repr_html_(self) -> str:
        return html_table(*self._summary(), [f"cost {self.cost}"])


def free_paths(folder: File, names: Iterable[str]) -> list[Path]:
    """Make the folder if need be, and check that the files of these tables, and the methods, can be added to it."""
    folder = Path(os.path.expanduser(folder))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot make the folder {folder}: {getattr(error, 'strerror', error)}.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise DataError(f"Cannot write in {folder}. Choose another place.")
    paths = [*(folder / f"{name}.csv" for name in names), folder / METHODS]
    for path in filter(os.path.lexists, paths):
        raise DataError(f"{path} exists, and may hold a release that was paid for. Choose another folder.")
    return paths
