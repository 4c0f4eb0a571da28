"""Who is who. Every table of a catalog marks a person's rows with the same small integer."""

from collections.abc import Callable
from threading import Lock
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.cached import copied
from pinqpy.engine import layout, offsets, slices
from pinqpy.engine.codebook import Codebook, is_text, written
from pinqpy.engine.dictionaries import encode, indices
from pinqpy.engine.groups import Lookup
from pinqpy.engine.slices import in_parallel, whole
from pinqpy.errors import DataError
from pinqpy.expressions.types import INT, STRING, conform
from pinqpy.expressions.types.arrays import Mask, decoded, numbers, taken, truth
from pinqpy.expressions.types.hashing import hash_rows

Owner = Callable[[pa.Array], pa.Array]
"""From a slice of a column, in its logical type, to the int64 code of each row's person, or null."""

_RANGE = 2**12
"""So many codes are never too many, however few people have them."""


class People:
    """Codes run from 0 to `count`, and not all need be in use. A code never changes, and no answer depends on one.

    If the first table's units are integers close together, the first codes are offsets into their range. Any other
    unit is listed, and its code is its place in the list, after the range.
    """

    def __init__(self) -> None:
        self.type: pa.DataType | None = None
        self._first = self._span = 0
        self._listed: pa.Array = pa.nulls(0)
        self.names = Codebook(STRING)
        """Takes the list's place for text and bytes."""
        self._hashes, self._hashed, self._lock = np.zeros(0, np.uint64), 0, Lock()

    def so_far(self) -> Self:
        """To read from, while others are enrolled. Arrays are only ever replaced or added to, so it can share them."""
        known = copied(self)
        known.names = copied(self.names)
        return known

    @property
    def count(self) -> int:
        return self._span + len(self._listed) + len(self.names.values)

    @property
    def most_rows(self) -> int:
        """How many copies of any one unit fit in an array."""
        return max(offsets.MAX_BYTES // max(self.names.longest, 1), 1)

    def values(self, codes: pa.Array) -> pa.Array:
        """The units that `codes` stand for. Text has a dictionary if it might not fit in an array without."""
        codes = whole(codes)
        if len(self.names.values) and len(codes) > self.most_rows:
            used = codes.dictionary_encode()
            return pa.DictionaryArray.from_arrays(used.indices, self.names.values.take(used.dictionary))
        if len(self.names.values):
            return self.names.values.take(codes)
        if not self._span:
            return self._listed.take(codes)
        values = numbers(codes) + np.int64(self._first)
        if len(self._listed):
            rows = (numbers(codes) >= self._span).nonzero()[0]
            values[rows] = numbers(self._listed)[numbers(codes)[rows] - self._span]
        return pa.array(values)

    def words(self, codes: pa.Array) -> pa.Array:
        """A number for each unit, which no other person bears on, and whose cost does not grow with a text's length."""
        return pa.array(taken(self._hashes, numbers(codes))) if self._hashed else self.values(codes)

    def expect(self, kind: pa.DataType) -> None:
        """Say what logical type units have, before the first are enrolled."""
        if self.type is None:
            self.type, self._listed = kind, pa.array([], kind)
            self.names = Codebook(kind) if is_text(kind) else self.names

    def spans(self, low: int, high: int, room: int) -> bool:
        """Whether `offsets` gives the codes of these units. The first to come make the range, if it fits in `room`."""
        if not self.count and high - low < max(room, _RANGE):
            self._first = 0 if 0 <= low <= high - low else low
            self._span = high - self._first + 1
        return self._first <= low and high < self._first + self._span

    def are_first_and_sparse(self, units: pa.ChunkedArray) -> bool:
        """Whether nobody is known yet, and these are integers too far apart for a range, with no null."""
        if self.count or not pa.types.is_integer(units.type) or units.null_count:
            return False
        low, high = (end.as_py() for end in pc.min_max(units).values())
        return bool(high - low >= max(len(units), _RANGE))

    def enrol_first(self, units: pa.Array) -> tuple[layout.Order, pa.ChunkedArray, pa.ChunkedArray]:
        """For units that `are_first_and_sparse`: an order of the rows by person, and their units and codes in it."""
        order, ids, starts = layout.order_of_ids(numbers(units))
        self.expect(INT)
        self._listed = pa.array(ids.take(starts), INT)
        return order, pa.chunked_array([ids]), layout.codes_of_runs(starts, len(ids))

    def offsets(self, units: pa.Array) -> pa.Array:
        return pc.subtract(units, pa.scalar(self._first, INT)) if self._first else units

    def admit(self, units: pa.Array) -> pa.Array:
        """The codes of a slice of text or bytes. Whoever is new gets one."""
        try:
            codes = self.names.add(units)
        except pa.ArrowCapacityError:
            raise DataError("The distinct units take over 2 GiB. Name people by numbers, or use Spark.") from None
        if codes.max(initial=-1) >= self._hashed:  # so a query takes no lock, which a fork may have left held
            with self._lock:
                new = self.names.values[self._hashed :]
                self._hashes = written(self._hashes, self._hashed, hash_rows([new], len(new), 1))
                self._hashed += len(new)
        return indices(codes).cast(INT)

    def enrol(self, units: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
        """The code of each of `units`, a source's column of the logical type `kind`. Null gives null."""
        self.expect(kind)
        if is_text(kind):
            return follow(units, kind, self.admit, 2**31)
        if pa.types.is_integer(units.type) and units.null_count < len(units):
            low, high = (end.as_py() for end in pc.min_max(units).values())
            if self.spans(low, high, len(units)):
                return _by_slice(self.offsets, units, INT, self._span) if self._first else units
        places, distinct = encode(units, kind)
        if not self.count:
            self._listed = distinct
            return places
        codes = np.full(len(distinct), -1)
        if self._span:
            codes = numbers(distinct) - np.int64(self._first)
        outside = (codes.view(np.uint64) >= self._span).nonzero()[0]
        # Encoding numbers values as they first appear, so those listed already keep their places.
        everyone = pa.concat_arrays([self._listed, distinct.take(outside)]).dictionary_encode()
        codes[outside] = numbers(everyone)[len(self._listed) :] + np.int64(self._span)
        self._listed = everyone.dictionary
        return pc.take(pa.array(codes.astype(np.min_scalar_type(self.count))), places)


def owners(targets: pa.ChunkedArray, people: pa.ChunkedArray, kind: pa.DataType, what: str = "") -> Owner:
    """Gives a key the person in `people` beside the equal one of `targets`, which are unique or else named `what`."""
    try:
        known = decoded(conform(targets, kind))
    except pa.ArrowInvalid:
        raise DataError(f"Via cannot hold {what}, which takes over 2 GiB. Use keys that are numbers.") from None
    lookup = Lookup(known)
    if what and (repeats := (lookup.find(known) != np.arange(len(known))) & ~_missing(known)).any():
        raise DataError(
            f"Via needs {what} to be unique, and {repeats.sum():,} rows repeat a value. Choose a key of it."
        )
    codes = np.append(numbers(whole(people)), [0])
    codes = codes.astype(np.min_scalar_type(codes.max()))

    def owner(keys: pa.Array) -> pa.Array:
        rows = lookup.find(keys)
        missing = (rows == lookup.size) | _missing(keys)
        return pa.array(codes.take(rows).astype(np.int64), mask=missing if missing.any() else None)

    return owner


def follow(keys: pa.ChunkedArray, kind: pa.DataType, owner: Owner, people: int) -> pa.ChunkedArray:
    """The person of each of `keys`, a column in memory, in as few bytes as will do for so many `people`."""
    if not pa.types.is_dictionary(keys.type):
        return _by_slice(owner, keys, kind, people)
    places, distinct = encode(keys, kind)
    return pc.take(whole(_by_slice(owner, pa.chunked_array([distinct]), kind, people)), places)


def _missing(values: pa.Array) -> Mask:
    return np.asarray(truth(values.is_null(nan_is_null=True)))


def _by_slice(owner: Owner, column: pa.ChunkedArray, kind: pa.DataType, people: int) -> pa.ChunkedArray:
    narrow = pa.from_numpy_dtype(np.min_scalar_type(people))

    def codes(span: tuple[int, int]) -> pa.Array:
        return owner(conform(column.slice(*span), kind)).cast(narrow, safe=False)

    return pa.chunked_array(in_parallel(codes, offsets.stored_spans([column], slices.SLICE_ROWS)))
