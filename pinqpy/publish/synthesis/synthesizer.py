"""A model of a table, from which made-up rows are drawn. It is public: nothing done with it costs more."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack, cast

import numpy as np
import pyarrow as pa

from pinqpy.api.display import plain
from pinqpy.api.extension import curator_of, plan_of
from pinqpy.api.noisy import Spending, split
from pinqpy.api.numbers import Answered
from pinqpy.api.table import PrivateTable
from pinqpy.errors import QueryError
from pinqpy.plan.limits import whole
from pinqpy.publish.synthesis import files
from pinqpy.publish.synthesis.job import SynthesisAnswer
from pinqpy.publish.synthesis.quality import Quality
from pinqpy.publish.synthesis.query import query_for
from pinqpy.publish.synthetic import MAX_ROWS
from pinqpy.spelling import legible
from pinqpy.storage.files import File, write_new
from pinqpy.waiting import elapsed, show_step

_BLOCK = 2**17
"""Rows that are drawn together."""


def synthesize(
    table: PrivateTable,
    bins: Any = None,
    *,
    marginals: Iterable[Sequence[str]] = (),
    target: str | None = None,
    impossible: Iterable[Mapping[str, Any]] = (),
    **spending: Unpack[Spending],
) -> "Synthesizer":
    """Pay once for a model of the table.

    `bins` lists the columns, or gives each its bins as for a histogram. By default they are all but those that name a
    person. Bins that are neither given nor declared are found privately. Each of `marginals` is sure to be measured,
    those with `target` are favoured, and no row matches one of `impossible`, such as {"age": (0, 16), "wed": True}.
    """
    if not isinstance(table, PrivateTable):
        raise QueryError(f"A synthesizer is made from a PrivateTable, not from a {type(table).__name__}.")
    ask, max_rows = split(spending)
    if ask.within is not None:
        raise QueryError("A synthetic table has no one margin for within= to reach. Give epsilon= or rho=.")
    query = query_for(plan_of(table), max_rows, bins, marginals, target, impossible)
    return Synthesizer(cast(SynthesisAnswer, curator_of(table).answer(query, ask)))


class Synthesizer(Answered):
    """Made by `synthesize` or `Synthesizer.load`."""

    _answer: SynthesisAnswer

    def __init__(self, answer: SynthesisAnswer) -> None:
        self._answer = answer

    @property
    def rows(self) -> int:
        """A noisy count of the table's rows. With a given `max_rows`, no person counts for more."""
        return self._answer.rows

    @property
    def columns(self) -> list[str]:
        return [binning.cells.name for binning in self._answer.binnings]

    def sample(self, rows: int | None = None, *, seed: int | None = None) -> pa.Table:
        """Made-up rows; by default, as many as `rows`. A seed repeats the draw, and has no bearing on privacy."""
        rows = whole(self.rows if rows is None else rows, "The number of synthetic rows, rows=,", 0, MAX_ROWS)
        random = np.random.default_rng(None if seed is None else whole(seed, "seed", 0, 2**64))
        with elapsed("Drawing rows"):
            blocks = []
            for start in range(0, max(rows, 1), _BLOCK):
                show_step(f"{start:,} of {rows:,}")
                blocks.append(self._block(min(rows - start, _BLOCK), random))
        return pa.concat_tables(blocks)

    def _block(self, rows: int, random: np.random.Generator) -> pa.Table:
        drawn = self._answer.network.draw(rows, random)[:, random.permutation(rows)]
        columns = [binning.draw(bins, random) for binning, bins in zip(self._answer.binnings, drawn, strict=True)]
        return pa.table(columns, names=self.columns)

    def quality(self) -> Quality:
        """Which marginals were measured, and how far to trust them. It reads only noisy counts, so it is free."""
        return Quality(self._answer)

    def save(self, path: File) -> None:
        """To a new file, which holds the model alone. It never replaces one."""
        write_new(path, files.encode(self._answer))

    @classmethod
    def load(cls, path: File) -> Self:
        return cls(files.read(path))

    def __repr__(self) -> str:
        headline = f"Synthesizer of {len(self.columns):,} columns and about {self.rows:,} rows; cost {self.cost}"
        return legible("\n".join([headline, *map(plain, self.notes)]))
