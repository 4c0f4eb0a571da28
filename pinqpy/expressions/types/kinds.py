"""The logical types. Each is an Arrow type, and stands for all those that mean the same."""

from datetime import UTC, datetime
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError, QueryError, did_you_mean

NULL = pa.null()
BOOL = pa.bool_()
INT = pa.int64()
FLOAT = pa.float64()
STRING = pa.string()
BINARY = pa.binary()
DATE = pa.date32()
TIMESTAMP = pa.timestamp("us")
"""What the clock on the wall shows, in the source column's own time zone if it has one."""
TIME = pa.time64("us")
DURATION = pa.duration("us")
INTERVAL = pa.month_day_nano_interval()
"""A constant with months in it, whose length depends on the date that it is added to. Never the type of a column."""

DAY = 86_400_000_000
"""In microseconds."""
INT_MIN, INT_MAX = -(2**63), 2**63 - 1
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
LIMITS = {
    INT: (INT_MIN, INT_MAX),
    DATE: (_FIRST_DAY, _LAST_DAY),
    TIMESTAMP: (_FIRST_DAY * DAY, (_LAST_DAY + 1) * DAY - 1),
    TIME: (0, DAY - 1),
    DURATION: ((_FIRST_DAY - _LAST_DAY - 1) * DAY, (_LAST_DAY + 1 - _FIRST_DAY) * DAY),
}
"""The types that are stored as integers, and the least and greatest of each: the years are 1 to 9999."""
MAX_TEXT = 4_096
"""The most bytes in a text constant, and in text that a function has made longer."""
DEEPEST_LIST = 63
"""Lists within lists. Arrow cannot write a deeper column, as a server's copy of the data must."""

_NAMES = {
    BOOL: "boolean bool",
    INT: "bigint int integer smallint tinyint hugeint long int64 int32 int16 int8",
    FLOAT: "double float real decimal numeric float64 float32",
    STRING: "varchar string str text char",
    BINARY: "blob binary bytes uuid",
    DATE: "date",
    TIMESTAMP: "timestamp datetime",
    TIME: "time",
    DURATION: "duration timedelta",
    INTERVAL: "interval",
    NULL: "null",
}
_BY_NAME = {name: type for type, names in _NAMES.items() for name in (*names.split(), str(type))}
_FAMILIES = {
    NULL: "null",
    BOOL: "boolean",
    INT: "integer",
    FLOAT: "floating",
    STRING: "string large_string string_view",
    BINARY: "binary large_binary binary_view fixed_size_binary",
    DATE: "date",
    TIMESTAMP: "timestamp",
    TIME: "time",
    DURATION: "duration",
}
_TESTS = [(getattr(pa.types, f"is_{kind}"), type) for type, kinds in _FAMILIES.items() for kind in kinds.split()]
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def unwrapped(type: pa.DataType) -> pa.DataType:
    """The type in which a source column's values are stored, below any encoding or extension."""
    if isinstance(type, pa.BaseExtensionType):
        return unwrapped(type.storage_type)
    return unwrapped(type.value_type) if isinstance(type, pa.DictionaryType | pa.RunEndEncodedType) else type


def logical(type: pa.DataType, depth: int = 0) -> pa.DataType | None:
    """The logical type of a source column, or None if it has none. It lies within `depth` lists."""
    if isinstance(type, pa.OpaqueType) and type.vendor_name == "DuckDB":
        return None  # its inner bytes, in which the HUGEINT 5 is not the BIGNUM 5
    if isinstance(type, pa.BaseExtensionType):
        # A period is stored as a count of months or the like, which would pass for an ordinary number.
        return {"arrow.bool8": BOOL, "pandas.period": None}.get(type.extension_name, logical(type.storage_type, depth))
    if isinstance(type, pa.DictionaryType | pa.RunEndEncodedType):
        return logical(type.value_type, depth)
    if isinstance(type, _LISTS) and not isinstance(type, pa.MapType):
        item = logical(type.value_type, depth + 1) if depth < DEEPEST_LIST else None
        return None if item is None else pa.list_(item)
    if pa.types.is_decimal(type):
        return INT if type.scale == 0 else FLOAT
    if pa.types.is_timestamp(type) and type.tz:
        try:
            _check_zone(type.tz)
        except pa.ArrowInvalid:  # an unknown time zone
            return None
    return next((result for test, result in _TESTS if test(type)), None)


@cache
def _check_zone(zone: str) -> None:
    """Zone files in the "slim" format end with a rule for later years, which Python reads and Arrow does not."""
    seasons = pa.array([datetime(2037, month, 15, tzinfo=UTC) for month in (1, 7)], pa.timestamp("s", zone))
    if pc.local_timestamp(seasons).to_pylist() != [time.replace(tzinfo=None) for time in seasons.to_pylist()]:
        raise DataError(
            f"With this system's zone files, Arrow misses summer time in {zone}. Before opening, convert the column to "
            "UTC or to local times with no zone, or install zone files in the 'fat' format."
        )


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type in which values of both can be compared or mixed, or None if there is none."""
    if a == b or b == NULL:
        return a
    if a == NULL:
        return b
    if pa.types.is_list(a) and pa.types.is_list(b):
        item = common_type(a.value_type, b.value_type)
        return None if item is None else pa.list_(item)
    return next(
        (wide for narrow, wide in ((INT, FLOAT), (DATE, TIMESTAMP)) if (a, b) in ((narrow, wide), (wide, narrow))), None
    )


def type_name(type: pa.DataType) -> str:
    """The SQL name of a logical type."""
    return f"{type_name(type.value_type)}[]" if pa.types.is_list(type) else _NAMES[type].split()[0]


def type_named(name: str) -> pa.DataType:
    """The logical type with this SQL, Python or Arrow name."""
    item = name.lower().strip()
    nesting = min(item.count("[]"), DEEPEST_LIST)
    item = item.removesuffix("[]" * nesting)
    if item not in _BY_NAME:
        raise QueryError(f"There is no type {name!r}. {did_you_mean(name, _BY_NAME)}")
    type = _BY_NAME[item]
    for _ in range(nesting):
        type = pa.list_(type)
    return type
