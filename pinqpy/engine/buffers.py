"""What the engine asks of an array's storage, beyond `expressions.types.arrays`."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.expressions.types.arrays import Mask, numbers, present, taken

Codes = NDArray[np.int64]

DENSE = 2
"""Adding rows into a table is quicker than sorting them, while it has at most so many cells for each."""
_FEW = 2**10


def is_integral(kind: pa.DataType) -> bool:
    """Whether values are stored as integers, in their own order."""
    return bool(pa.types.is_primitive(kind) and not pa.types.is_floating(kind))


def signed_type(*integers: int) -> np.dtype[Any]:
    """The smallest that holds them all."""
    return np.min_scalar_type(min(*integers, -1 - max(*integers, 0)))


def valued(array: pa.Array) -> Mask | None:
    """As `present`, and NaN counts as null."""
    known = present(array)
    if pa.types.is_floating(array.type) and np.isnan((stored := numbers(array)).max(initial=0)):
        return both(known, stored == stored)
    return known


def both(a: Mask | None, b: Mask | None) -> Mask | None:
    """The rows in both masks, where None is every row."""
    return b if a is None else a if b is None else a & b


def address(array: pa.Array) -> tuple[int, ...]:
    """Equal for two live arrays of one type only if they are the same memory, as a shared dictionary is."""
    return (array.offset, len(array), *(buffer.address for buffer in array.buffers() if buffer))


def starts_of(values: NDArray[Any]) -> Codes:
    """Where each run of equal values begins."""
    # numpy finds a tenth or less of a mask three times as slowly as more, so the mask gets a tail that is all true.
    tail = len(values) // 8
    fresh = np.ones(len(values) + tail, np.bool_)
    np.not_equal(values[1:], values[:-1], out=fresh[1 : len(values)])
    return fresh.nonzero()[0][: -tail or None]


def narrowed(counts: NDArray[Any]) -> NDArray[Any]:
    """In the fewest bytes. None is negative."""
    return counts.astype(np.min_scalar_type(counts.max(initial=0)), copy=False)


def counted(codes: NDArray[Any], size: int) -> tuple[Codes, Codes]:
    """The codes that occur, which are less than `size`, in order; and how often each does."""
    counts = np.zeros(size, np.int64)
    np.add.at(counts, codes, 1)
    return (used := np.flatnonzero(counts > 0)), counts.take(used, mode="clip")


def spread(values: NDArray[Any], lengths: Codes) -> NDArray[Any]:
    """`values.repeat(lengths)`, for no length of 0. On 8-byte values it is twice as quick, and lets other threads run.

    The running sum of the differences between the values' bits may wrap around, and comes out right.
    """
    if len(values) < _FEW or values.itemsize != 8:
        return values.repeat(lengths)
    bits, ends = values.view(np.int64), lengths.cumsum()
    steps = np.zeros(ends[-1], np.int64)
    steps[0], steps[ends[:-1]] = bits[0], bits[1:] - bits[:-1]
    return steps.cumsum().view(values.dtype)  # in place, numpy would hold the interpreter's lock


def rows_of_runs(starts: Codes, lengths: Codes) -> Codes:
    """The positions in runs, none of them empty."""
    rows: Codes = spread(starts - lengths.cumsum() + lengths, lengths)
    rows += np.arange(len(rows))
    return rows


def run_sums(terms: NDArray[Any], lengths: Codes) -> Codes:
    """Of runs of integers."""
    return sums_from(terms, lengths.cumsum() - lengths)


def sums_from(terms: NDArray[Any], starts: Codes) -> Codes:
    """Of integers, from each start to the next. The running sum may wrap around, and its differences are right."""
    if terms.dtype.kind in "bu" and len(terms) >= _FEW and (most := int(terms.max())) < 2**14:
        return _small_sums(terms, 8 if most < 2**5 else 4, starts)
    running = np.empty(len(terms) + 1, np.int64)
    running[0] = 0
    terms.cumsum(dtype=np.int64, out=running[1:])
    return lengths_of(taken(running, starts), running[-1])


def _small_sums(terms: NDArray[Any], lanes: int, starts: Codes) -> Codes:
    """Where a word has room for `lanes` sums of as many terms, one product gives all the running sums within it."""
    running = np.zeros((len(terms) // lanes + 1) * lanes, f"<u{8 // lanes}")
    running[1 : len(terms) + 1] = terms
    words = running.view("<u8")
    words *= np.ones(lanes, running.dtype).view("<u8")
    before = np.zeros(len(words) + 1, np.int64)
    running[lanes - 1 :: lanes].cumsum(dtype=np.int64, out=before[1:])
    found = before.take(starts >> lanes.bit_length() - 1, mode="clip")
    found += running.take(starts, mode="clip")
    return lengths_of(found, before[-1])


def lengths_of(starts: Codes, end: int) -> Codes:
    lengths = np.empty_like(starts)
    np.subtract(starts[1:], starts[:-1], out=lengths[:-1])
    np.subtract(end, starts[-1:], out=lengths[-1:])
    return lengths
