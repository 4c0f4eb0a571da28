"""A pyarrow dataset as pieces that threads can read on their own, any number of times."""

from collections.abc import Iterable, Iterator, Set
from typing import Any

import pyarrow as pa

from pinqpy.engine import offsets, slices
from pinqpy.engine.intake import flat_schema, flattened
from pinqpy.engine.slices import Slice


class Piece:
    """A whole dataset, as Arrow scans it: one that has a filter or options of its own, or is not Parquet."""

    has_fixed_order = False
    """Whether each reading gives the rows in one order, whatever the columns."""

    def __init__(self, dataset: Any, rows: int) -> None:
        self._dataset = dataset
        self.rows = rows
        self.doubtful = set(flat_schema(dataset.schema).names)
        """The columns in which a mere value could make reading fail."""
        self.folder: dict[str, pa.Array] = {}
        """The one value of each column that the file's path gives."""

    def read(self, names: Set[str]) -> Iterator[Slice]:
        """Columns in the types that the dataset states, or dictionaries of those."""
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        stored = [field.name for field in self._dataset.schema if names & {*flat_schema(pa.schema([field])).names}]
        for batch in self._dataset.to_batches(columns=stored, batch_size=slices.SLICE_ROWS, **ahead):
            yield from offsets.fitted(Slice(columns_of(batch, names), batch.num_rows))


def columns_of(batch: pa.RecordBatch, names: Iterable[str]) -> dict[str, pa.Array]:
    """Some of which may be fields of its structs."""
    if not any(map(pa.types.is_struct, batch.schema.types)):
        return {name: batch.column(name) for name in names}
    table = flattened(pa.table(batch))
    return {name: table[name].chunk(0) for name in names}
