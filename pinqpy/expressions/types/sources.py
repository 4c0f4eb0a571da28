"""Source data in its logical type. A value that has no place there becomes null, whatever the other rows hold."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.expressions.types.arrays import (
    MAX_BYTES,
    bare,
    decoded,
    map_items,
    numbers,
    only,
    text_bytes,
    where_valid,
    widened,
    within_limits,
    wrap,
)
from pinqpy.expressions.types.casts import convert, first_day
from pinqpy.expressions.types.kinds import (
    BINARY,
    DATE,
    DAY,
    FLOAT,
    INT,
    INT_MAX,
    NULL,
    STRING,
    TIMESTAMP,
    logical,
    unwrapped,
)

# The well-formed byte sequences, from table 3-7 of the Unicode standard.
_UTF8 = (
    r"\A(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2})*\z"
)
_SPELLED = 2**16
"""The most decimals that are text at once. A slice has room for its lists' items, and not for all their digits."""
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_RULES_END = np.datetime64("2038-03", "us").view(np.int64)
_MARCHES = first_day((np.array([2035, 2030, 2036, 2037, 2032, 2033, 2034]) - 1970) * 12 + 2)
"""A late 1 March on each day of the week, from Thursday, as day 0 is."""


def conform(array: pa.Array, type: pa.DataType) -> pa.Array:
    """A slice of a source column as `type`: its logical type, or one that this casts to.

    Text stays dictionary-encoded if it was, and its dictionary then holds no null. Floats may still hold NaN.
    """
    if isinstance(array, pa.ChunkedArray):
        if (joined := _joined(array)) is None:
            return pa.concat_arrays([decoded(conform(chunk, type)) for chunk in array.chunks])
        array = joined
    source = array.type
    if source == type and type in (INT, FLOAT):
        return array
    if source == NULL:
        return pa.nulls(len(array), type)
    if isinstance(array, pa.ExtensionArray):
        return conform(array.storage, type)
    if isinstance(array, pa.RunEndEncodedArray):
        values, lengths = runs_of(array)
        return decoded(conform(values, type)).take(np.arange(len(values)).repeat(lengths))
    if isinstance(array, pa.DictionaryArray):
        return _dictionary(array, type)
    if pa.types.is_list(type):
        return map_items(array, lambda items: decoded(conform(items, type.value_type)))
    own = logical(source)
    if own != type:
        return convert(conform(array, own), type)
    if type in (STRING, BINARY):
        array = _short_offsets(array, type)
        return bare(_valid_text(array) if type == STRING else array)
    if pa.types.is_decimal(source):
        return _decimal(array, type)
    if pa.types.is_temporal(source):
        return _temporal(array, type)
    if source == pa.uint64():
        return wrap(signed := numbers(array).view(np.int64), INT, where_valid(signed >= 0, array))
    return array if source == type else widened(array) if type == INT else array.cast(type, safe=False)


def runs_of(array: pa.RunEndEncodedArray) -> tuple[pa.Array, Any]:
    """The value and the length of each run in a slice. Arrow decodes only runs of some types."""
    first, count = array.find_physical_offset(), array.find_physical_length()
    ends = np.minimum(numbers(array.run_ends.slice(first, count)).astype(np.int64) - array.offset, len(array))
    return array.values.slice(first, count), np.diff(ends, prepend=0)


def _joined(column: pa.ChunkedArray) -> pa.Array | None:
    """As one array, where Arrow can be relied on to make it."""
    if column.num_chunks == 1:
        return column.chunk(0)
    # It would join the bits of half floats as integers, and dictionaries whole, however few rows use them.
    is_odd = "values=halffloat" in str(column.type) or "extension<" in str(column.type)  # which does not show its own
    if column.num_chunks and (is_odd or column.get_total_buffer_size() > MAX_BYTES):
        return None
    try:
        return column.combine_chunks()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # dictionaries that it cannot unite, or too many runs
        return None


def recast(array: pa.Array | pa.ChunkedArray, type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Arrow's checked cast of single values. No dictionary is made, and lists come out plain or large.

    Decimals become the floats that they are without it. Arrow rounds them otherwise, so one file of floats, which
    widens a folder's type, would change every other row.
    """
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([recast(chunk, type) for chunk in array.chunks or [pa.nulls(0, array.type)]])
    type = type.value_type if pa.types.is_dictionary(type) else type
    own = logical(array.type)
    if "decimal" in str(array.type) and "double" in str(own) and own == logical(type):
        return conform(array, own)
    if pa.types.is_nested(lists := unwrapped(type)) and own is not None and pa.types.is_list(own):
        # Arrow's cast of lists miscounts items of the null type, and checks items that are in none of these rows.
        while isinstance(array, pa.ExtensionArray):
            array = array.storage
        return map_items(array, lambda items: recast(items, lists.value_type), pa.types.is_large_list(lists))
    if array.type == NULL:
        return pa.nulls(len(array), type)
    plain = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if type == STRING and pa.types.is_floating(plain):  # 0 and -0 are one value, maybe of a unit
        array = array.cast(plain).cast(pa.float32() if plain == pa.float16() else plain)
        array = pc.add(array, pa.scalar(0, array.type))
    return array.cast(type)


def _dictionary(array: pa.DictionaryArray, type: pa.DataType) -> pa.Array:
    given = array.dictionary
    values = decoded(conform(given, type))
    if type != STRING:
        return values.take(array.indices)
    if values.null_count:
        return values.take(array.indices).dictionary_encode()
    return array if values is given else pa.DictionaryArray.from_arrays(array.indices, values, safe=False)


def _short_offsets(array: pa.Array, type: pa.DataType) -> pa.Array:
    if array.type == type:
        return array
    if array.type in (pa.large_string(), pa.large_binary()) and array.get_total_buffer_size() >= 2**31:
        array = pa.concat_arrays([array])  # so that the offsets start from zero
    elif pa.types.is_fixed_size_binary(array.type):
        array = pa.concat_arrays([array])  # the cast would copy all of the column that this is a slice of
    return array.cast(type, safe=False)


def _valid_text(text: pa.Array) -> pa.Array:
    """Null for invalid UTF-8, on which Arrow's kernels raise."""
    if text_bytes(text)[1].max(initial=0) < 128:
        return text
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return only(pc.match_substring_regex(text.view(BINARY), _UTF8), text)
    return text


def _decimal(array: pa.Array, type: pa.DataType) -> pa.Array:
    """The nearest float, or the integer. Both ways of finding it round correctly, so they agree."""
    source = array.type
    if len(array) and 0 <= source.scale <= 22:
        dtype = np.dtype(np.int32 if source.byte_width == 4 else np.int64)
        count = len(array) * source.byte_width // dtype.itemsize
        words = np.frombuffer(array.buffers()[1], dtype, count, array.offset * source.byte_width).reshape(
            len(array), -1
        )
        digits = words[:, 0]
        # A file's values can pass its precision. So the type alone chooses this way, or else the values show it right.
        is_short = source.precision <= (18 if type == INT else 15)
        fits = is_short or (words[:, 1:] == words[:, :1] >> 63).all()
        if fits and type == INT:
            return wrap(digits, INT, where_valid(None, array))
        # Both operands are exact, and a division rounds once.
        if fits and (is_short or -(2**53) <= digits.min() <= digits.max() <= 2**53):
            return wrap(digits / float(10**source.scale), FLOAT, where_valid(None, array))
    blocks = (array.slice(start, _SPELLED) for start in range(0, len(array) or 1, _SPELLED))
    return pa.concat_arrays([convert(block.cast(STRING), type) for block in blocks])


def _temporal(array: pa.Array, type: pa.DataType) -> pa.Array:
    source, values, valid = array.type, numbers(array), where_valid(None, array)
    if type == DATE:
        return within_limits(values if source == DATE else values // (DAY // 1000), DATE, valid)
    if source.unit == "ns":
        values = values // 1000
    elif (factor := 10**6 // _PER_SECOND[source.unit]) > 1:
        values = np.clip(values.astype(np.int64), -(INT_MAX // factor), INT_MAX // factor) * factor
    result = within_limits(values, type, valid)
    if type == TIMESTAMP and source.tz not in (None, "UTC"):
        back = _beyond_the_rules(numbers(result))
        valid = where_valid(None, result)
        local = pc.local_timestamp(wrap(numbers(result) - back, pa.timestamp("us", source.tz), valid))
        return within_limits(numbers(local) + back, TIMESTAMP, valid)
    return result


def _beyond_the_rules(instants: Any) -> Any:
    """Arrow knows no summer time after 2037. How far back a later instant has a twin, of the same date and weekday."""
    if instants.max(initial=0) < _RULES_END:
        return 0
    months = instants.astype("M8[us]").astype("M8[M]").view(np.int64)
    march = first_day(months - (months - 2) % 12)  # a year from March has its leap day last
    return np.where(instants < _RULES_END, 0, (march - _MARCHES[march % 7]) * DAY)
