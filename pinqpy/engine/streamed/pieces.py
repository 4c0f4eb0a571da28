"""A pyarrow dataset as pieces that threads can read on their own, any number of times."""

from collections.abc import Iterator, Set
from typing import Any

import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.slices import Slice


class Piece:
    """A whole dataset, as Arrow scans it: one that has a filter or options of its own, or is not Parquet."""

    has_fixed_order = False
    """Whether each reading gives the rows in one order, whatever the columns."""

    def __init__(self, dataset: Any, rows: int) -> None:
        self._dataset = dataset
        self.rows = rows
        self.doubtful = set(dataset.schema.names)
        """The columns in which a mere value could make reading fail."""
        self.folder: dict[str, pa.Array] = {}
        """The one value of each column that the file's path gives."""

    def read(self, names: Set[str]) -> Iterator[Slice]:
        """Columns in the types that the dataset states, or dictionaries of those."""
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        for batch in self._dataset.to_batches(columns=list(names), batch_size=slices.SLICE_ROWS, **ahead):
            yield Slice({name: batch.column(name) for name in names}, batch.num_rows)
