"""The pieces of a table in files, and Arrow's own reading of any other dataset."""

from collections.abc import Iterable, Iterator, Set
from typing import Any, Protocol

import pyarrow as pa

from pinqpy.engine import offsets, slices
from pinqpy.engine.intake import filter_of, flat_schema, flattened, unfiltered
from pinqpy.engine.slices import Slice

_PASSES = "\0passes"


class Piece(Protocol):
    """Rows that a thread can read on its own: any number of times, and in one order whatever the columns."""

    rows: int
    doubtful: set[str]
    """The columns in which a mere value could make reading fail."""
    folder: dict[str, pa.Array]
    """The one value of each column that the file's path gives. It is short, and its type is as for `read`."""

    def read(self, names: Set[str]) -> Iterator[Slice]:
        """Columns that `conform` takes to their logical types. Until then, two slices may differ in type."""


def scanned(dataset: Any, names: Set[str]) -> Iterator[Slice]:
    """As Arrow scans it. Another reading may differ: a filter can draw rows, or read an array that changes."""
    stored = [field.name for field in dataset.schema if names & {*flat_schema(pa.schema([field])).names}]
    for batch in _scanned(dataset, stored):
        yield from offsets.fitted(Slice(columns_of(batch, names), batch.num_rows))


def fragments_of(dataset: Any) -> Iterable[Any]:
    """Those of the folders that the dataset's filter lets in."""
    fragments: Iterable[Any] = unfiltered(dataset).get_fragments(filter_of(dataset))
    return fragments


def _scanned(dataset: Any, names: list[str]) -> Iterator[pa.RecordBatch]:
    """The rows that pass the dataset's filter, each by its own values and its folder's.

    Arrow would first judge each row group by its least and greatest values. Those leave out NaN and can be wrong, so
    one row would decide about thousands. Here the filter is a column, which no statistics bear on.
    """
    import pyarrow.dataset as ds  # slow to import

    options = {"batch_size": slices.SLICE_ROWS, "batch_readahead": 1, "fragment_readahead": 1}
    if (test := filter_of(dataset)) is None:
        yield from dataset.to_batches(columns=names, **options)
        return
    columns = {name: ds.field(name) for name in names} | {_PASSES: test}
    for fragment in fragments_of(dataset):
        for batch in fragment.to_batches(dataset.schema, columns=columns, **options):
            yield batch.filter(batch[_PASSES]).select(names)


def columns_of(batch: pa.RecordBatch, names: Iterable[str]) -> dict[str, pa.Array]:
    """Some of which may be fields of its structs."""
    if not any(map(pa.types.is_struct, batch.schema.types)):
        return {name: batch.column(name) for name in names}
    table = flattened(pa.table(batch))
    return {name: table[name].chunk(0) for name in names}
