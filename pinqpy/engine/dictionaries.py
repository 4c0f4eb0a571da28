"""One dictionary for a whole column, so that a value is hashed once and not in every query."""

from functools import partial

import numpy as np
import pyarrow as pa

from pinqpy.engine import slices
from pinqpy.engine.buffers import Codes, address
from pinqpy.engine.codebook import Codebook, is_text
from pinqpy.engine.offsets import fitting, stored_spans
from pinqpy.engine.slices import in_parallel, spans, whole
from pinqpy.expressions.types import canonical, conform
from pinqpy.expressions.types.arrays import decoded

_SAMPLE = 2**14


def encode(column: pa.ChunkedArray, kind: pa.DataType) -> tuple[pa.ChunkedArray, pa.Array]:
    """For a source's column, each row's index in as few bytes as will do, and the distinct values as `kind`."""
    if not len(column):
        return pa.chunked_array([], pa.int8()), pa.array([], kind)
    if pa.types.is_dictionary(column.type):
        runs = column.chunks
    elif (many := len(column) > 8 * slices.SLICE_ROWS and variety(column, kind) >= _SAMPLE // 2) and is_text(kind):
        book, parts = Codebook(kind), [column.slice(*span) for span in stored_spans([column], slices.SLICE_ROWS)]
        return pa.chunked_array(in_parallel(lambda part: indices(book.add(conform(part, kind))), parts)), book.values
    else:
        # Short runs take little memory, but each hashes the values anew. With many values, a thread gets one run.
        length = -(-len(column) // slices.THREADS) if many else 4 * slices.SLICE_ROWS
        runs = in_parallel(
            partial(_encode_run, kind), [column.slice(at, length) for at in range(0, len(column), length)]
        )

    # Encoding the runs' own dictionaries, end to end, maps each to the common one.
    own = {address(run.dictionary): run.dictionary for run in runs}
    common = canonical(decoded(conform(pa.concat_arrays(own.values()), kind))).dictionary_encode()
    narrow = _narrow(common.indices, common.dictionary)
    starts = dict(zip(own, np.cumsum([0, *map(len, own.values())]).tolist(), strict=False))
    for position, run in enumerate(runs):  # in place, to free each run in its turn
        runs[position] = narrow.slice(starts[address(run.dictionary)]).take(run.indices)
    return pa.chunked_array(runs), common.dictionary


def indices(codes: Codes) -> pa.Array:
    """A codebook's codes, with null for −1."""
    return pa.array(codes.astype(np.int32), mask=codes < 0 if codes.min(initial=0) < 0 else None)


def variety(column: pa.ChunkedArray, kind: pa.DataType) -> int:
    """The number of distinct values among the first few thousand, or as many of those as fit in an array."""
    sample = column.slice(0, _SAMPLE)
    return len(conform(sample.slice(*fitting([(0, len(sample))], [sample])[0]), kind).unique())


def _encode_run(kind: pa.DataType, run: pa.ChunkedArray) -> pa.DictionaryArray:
    if isinstance(run.type, pa.BaseExtensionType):
        run = run.cast(run.type.storage_type)
    try:
        chunks = run.dictionary_encode().chunks
    except pa.ArrowNotImplementedError:  # a matter of the type alone
        parts = [decoded(conform(run.slice(*span), kind)) for span in fitting(spans(len(run), [run]), [run])]
        chunks = pa.chunked_array(parts, kind).dictionary_encode().chunks
    dictionary = chunks[0].dictionary
    codes = _narrow(whole(pa.chunked_array([chunk.indices for chunk in chunks])), dictionary)
    return pa.DictionaryArray.from_arrays(codes, dictionary, safe=False)


def _narrow(codes: pa.Array, dictionary: pa.Array) -> pa.Array:
    return codes.cast(pa.from_numpy_dtype(np.min_scalar_type(-len(dictionary) - 1)), safe=False)
