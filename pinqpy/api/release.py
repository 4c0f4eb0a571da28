"""A table of noisy answers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pinqpy.api.display import html_table, plain, text_table, with_margin
from pinqpy.api.numbers import Answered, check_confidence
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.estimate.answers import Answer, Estimate, as_arrow
from pinqpy.spelling import legible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_ROWS = 50


class Release(Answered):
    """The keys, then the named answers. It is public: nothing done with it costs more."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def to_arrow(self) -> pa.Table:
        return self._answer.to_arrow()

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return int(self.to_arrow().num_rows)

    @property
    def columns(self) -> list[str]:
        return list(self._answer.columns)

    @property
    def clipped(self) -> dict[str, float]:
        """For each column whose bounds the query chose, the estimated share that they took away, and was added back."""
        shares = {name: column.clipped for name, column in self._answer.columns.items() if isinstance(column, Estimate)}
        return {name: share for name, share in shares.items() if share is not None}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The rows, each by column name."""
        yield from self.to_arrow().to_pylist()

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        if name not in self.columns:
            raise QueryError(f"There is no column {name!r}. {did_you_mean(name, self.columns)}")
        return self.to_arrow()[name]

    def intervals(self, confidence: float = 0.95) -> pa.Table:
        """The table with NAME_low and NAME_high after each noisy column. Each interval holds by itself.

        A name that is taken gets an underscore at its end.
        """
        confidence = check_confidence(confidence)
        table = self.to_arrow()
        for position, (name, column) in reversed(list(enumerate(self._answer.columns.items(), 1))):
            if isinstance(column, Estimate):
                lows, highs = column.interval(confidence)
                for label, ends in (f"{name}_high", highs), (f"{name}_low", lows):
                    while table.schema.get_field_index(label) >= 0:
                        label += "_"
                    table = table.add_column(position, label, as_arrow(ends))
        return table

    def cells(self, limit: int | None = None) -> tuple[list[str], list[list[str]]]:
        """The header and the first rows as text, with 95% margins, and safe to print."""
        columns = []
        for column in self._answer.columns.values():
            if isinstance(column, Estimate):
                numbers = (np.asarray(values[:limit]).tolist() for values in (column.values, *column.interval(0.95)))
                columns.append(list(map(with_margin, *numbers)))
            else:
                columns.append([plain(key) for key in column[:limit].to_pylist()])
        return list(map(plain, self._answer.columns)), [list(row) for row in zip(*columns, strict=True)]

    def plot(self, confidence: float = 0.95) -> "Figure":
        """A chart of each noisy column, with error bars. It needs the `plot` extra."""
        from pinqpy.api.plots import plot_release

        return plot_release(self._answer, check_confidence(confidence))

    def _footer(self) -> list[str]:
        more = [f"… and {len(self) - _SHOWN_ROWS:,} more rows"] if len(self) > _SHOWN_ROWS else []
        return [*more, f"95% intervals; cost {self.cost}", *map(plain, self.notes)]

    def _flush_right(self) -> list[bool]:
        return [isinstance(column, Estimate) for column in self._answer.columns.values()]

    def __repr__(self) -> str:
        return legible("\n".join([text_table(*self.cells(_SHOWN_ROWS), self._flush_right()), *self._footer()]))

    def _repr_html_(self) -> str:
        return html_table(*self.cells(_SHOWN_ROWS), self._flush_right(), self._footer())
