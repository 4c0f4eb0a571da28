"""Equal values, found in a time that no choice of values can stretch. Null equals null.

Arrow's hash tables have no salt, so values can be made to collide in them, and each search then takes a step for every
key. Whoever writes a query chooses its values, and a server's slot allows for no such search. So Arrow's tables get
hashes under a secret salt instead. That of a number is one-to-one. Texts that share one are compared, and if they
differ all is done again with another salt.
"""

from secrets import randbits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.expressions.types.arrays import Mask, decoded, in_pieces, numbers, present, truth, values_at, wrap
from pinqpy.expressions.types.hashing import hash_rows
from pinqpy.expressions.types.kinds import BINARY, FLOAT, INT, STRING

FEW = 8
"""So many keys are quick to search even if all collide."""
_FEW_BYTES = 2**12
"""Of such keys. Arrow hashes and copies them anew for each search, and one person can decide how many searches run."""
_TEXTS = STRING, BINARY, pa.large_string(), pa.large_binary()


class KeyList:
    """Keys that are hashed once, for any number of searches."""

    def __init__(self, keys: pa.Array) -> None:
        self._keys, self._salt = _plain(keys), randbits(64)
        self._words = _words(self._keys, self._salt) if _can_crowd(self._keys) or are_long(self._keys) else None

    def positions(self, values: pa.Array) -> pa.Array:
        """Of each value's first equal among the keys, or null."""
        if self._words is None:
            return pc.index_in(values, self._keys)
        if (values := _plain(values)).type != self._keys.type:
            both = (pa.schema([("", own.type)]) for own in (values, self._keys))
            [kind] = pa.unify_schemas(list(both), promote_options="permissive").types
            return positions(values.cast(kind), self._keys.cast(kind))
        found = pc.index_in(_words(values, self._salt), self._words)
        return found if _agree(values, self._keys, found) else positions(values, self._keys)


def positions(values: pa.Array, keys: pa.Array) -> pa.Array:
    return KeyList(keys).positions(values)


def among(values: pa.Array, keys: pa.Array) -> Mask:
    return np.asarray(positions(values, keys).is_valid().to_numpy(zero_copy_only=False))


def encoded(values: pa.Array, nulls: str = "mask") -> pa.DictionaryArray:
    """With a dictionary of the values in the order that they first appear. It has null too if `nulls` is "encode"."""
    if not _can_crowd(values := _plain(values)):
        return values.dictionary_encode(nulls)
    codes = _words(values, randbits(64)).dictionary_encode(nulls).indices
    highest = np.maximum.accumulate(numbers(codes.fill_null(-1)))
    entries = values.take(np.flatnonzero(np.diff(highest, prepend=-1)))
    if not _agree(values, entries, codes):
        return encoded(values, nulls)
    return pa.DictionaryArray.from_arrays(codes, entries, safe=False)


def distinct(values: pa.Array) -> pa.Array:
    """In the order that they first appear."""
    return encoded(values, "encode").dictionary if _can_crowd(values := _plain(values)) else values.unique()


def are_long(keys: pa.Array) -> bool:
    """Then they get hashes, however few they are."""
    return keys.type in _TEXTS and pc.sum(pc.binary_length(keys), min_count=0).as_py() > _FEW_BYTES


def _plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return decoded(values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values)


def _can_crowd(keys: pa.Array) -> bool:
    is_whole = pa.types.is_integer(keys.type) or (pa.types.is_temporal(keys.type) and keys.type.bit_width <= 64)
    return len(keys) > FEW and (is_whole or keys.type in (FLOAT, *_TEXTS))


def _words(values: pa.Array, salt: int) -> pa.Array:
    words = hash_rows([values.cast(BINARY) if values.type in _TEXTS else values], len(values), salt)
    return wrap(words.view(np.int64), INT, present(values))


def _agree(values: pa.Array, keys: pa.Array, found: pa.Array) -> bool:
    def differ(own: pa.Array, at: pa.Array) -> Mask:
        return np.asarray(truth(pc.not_equal(own, values_at(keys, at))))

    return values.type not in _TEXTS or not in_pieces(differ, values, found).any()
