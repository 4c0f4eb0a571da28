import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.errors import QueryError
from pinqpy.expressions.types import (
    BINARY,
    BOOL,
    DATE,
    DURATION,
    FLOAT,
    INT,
    NULL,
    STRING,
    TIME,
    TIMESTAMP,
    as_bounds,
    as_keys,
    canonical,
    common_type,
    conform,
    logical,
)

ID = UUID(int=7)
NOON = datetime(2020, 6, 1, 12)
LISTS = [pa.list_(pa.int8()), pa.large_list(pa.int8()), pa.list_view(pa.int8()), pa.large_list_view(pa.int8())]
SOURCES = [
    *[(pa.array([1, None], type), INT, [1, None]) for type in (pa.int8(), pa.uint32(), pa.int64(), pa.decimal32(5))],
    (pa.array([2**63 - 1, 2**63], pa.uint64()), INT, [2**63 - 1, None]),
    (pa.array([-(2**63), 2**63], pa.decimal128(30)), INT, [-(2**63), None]),
    (pa.array(np.array([0.5], np.float16)), FLOAT, [0.5]),
    *[(pa.array(["é", None], t), STRING, ["é", None]) for t in (pa.string(), pa.large_string(), pa.string_view())],
    (pa.array(["a", None]).dictionary_encode(null_encoding="encode"), STRING, ["a", None]),
    (pa.array([5, None], pa.int8()).dictionary_encode(), INT, [5, None]),
    (pc.run_end_encode(pa.array([1, 1, None])), INT, [1, 1, None]),
    (pa.array([ID.bytes, None], pa.uuid()), BINARY, [ID.bytes, None]),
    (pa.ExtensionArray.from_storage(pa.bool8(), pa.array([2, 0], pa.int8())), BOOL, [True, False]),
    (pa.array([-1, 2**31 - 1], DATE), DATE, [date(1969, 12, 31), None]),
    (pa.array([-86_400_000, None], pa.date64()), DATE, [date(1969, 12, 31), None]),
    (pa.array([-1], pa.timestamp("ns")), TIMESTAMP, [datetime(1969, 12, 31, 23, 59, 59, 999_999)]),
    (pa.array([1, 2**62, -(2**63)], pa.timestamp("s")), TIMESTAMP, [datetime(1970, 1, 1, 0, 0, 1), None, None]),
    (pa.array([NOON.replace(tzinfo=UTC)], pa.timestamp("ms", "America/New_York")), TIMESTAMP, [NOON.replace(hour=8)]),
    (pa.array([0, 2**63 - 1], pa.timestamp("us", "+02:00")), TIMESTAMP, [datetime(1970, 1, 1, 2), None]),
    (pa.array([61, -1], pa.time32("s")), TIME, [time(0, 1, 1), None]),
    (pa.array([1500], pa.duration("ms")), DURATION, [timedelta(seconds=1.5)]),
    *[(pa.array([[1, None], None, []], type), pa.list_(INT), [[1, None], None, []]) for type in LISTS],
    (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)), pa.list_(INT), [[1, 2], None, [3, 4]]),
    (pa.nulls(2), NULL, [None, None]),
]


@pytest.mark.parametrize(("array", "type", "expected"), SOURCES)
def test_sources_conform_whole_and_in_slices(array, type, expected):
    assert logical(array.type) == type
    for start in range(len(array) + 1):
        result = conform(array[start:], type)
        assert result.to_pylist() == expected[start:]
        assert getattr(result, "dictionary", result).type == type


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Sydney"])
def test_summer_time_goes_on_after_2037(zone):
    starts = [datetime(year, 1, 1, tzinfo=UTC) for year in (*range(2036, 2046), 2100, 9998)]
    instants = [start + timedelta(hours=hours) for start in starts for hours in range(0, 8784, 11)]
    local = conform(pa.array([*instants, None], pa.timestamp("us", zone)), TIMESTAMP)
    assert local.to_pylist() == [*(one.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for one in instants), None]


def test_some_types_have_no_place():
    assert not any(map(logical, [pa.struct([("a", INT)]), pa.map_(INT, INT), pa.timestamp("s", "Mars/Olympus")]))


def test_data_that_is_right_already_is_not_copied():
    for array in pa.array([1]), pa.array([0.5]), pa.array(["é"]), pa.array(["a"]).dictionary_encode():
        assert conform(array, logical(array.type)) is array


@given(st.lists(st.binary(max_size=4) | st.text(max_size=2).map(str.encode) | st.just(b"\xed\xa0\x80")))
def test_invalid_utf8_is_null(values):
    expected = [raw.decode() if raw.decode(errors="ignore").encode() == raw else None for raw in values]
    text = pa.array(values, BINARY).view(STRING)
    assert conform(text, STRING).to_pylist() == expected
    assert conform(text.dictionary_encode(), STRING).to_pylist() == expected


@given(
    st.data(), st.sampled_from([pa.decimal128(15, 2), pa.decimal64(18, 7), pa.decimal128(38, 9), pa.decimal256(60, 30)])
)
def test_decimals_round_correctly(data, type):
    digits = data.draw(st.lists(st.integers(1 - 10**type.precision, 10**type.precision - 1) | st.integers(-999, 999)))
    values = [Decimal(f"{number}e-{type.scale}") for number in digits]
    assert conform(pa.array(values, type), FLOAT).to_pylist() == [float(value) for value in values]


def test_common_types():
    assert common_type(INT, FLOAT) == FLOAT
    assert common_type(TIMESTAMP, DATE) == TIMESTAMP
    assert common_type(pa.list_(NULL), pa.list_(DATE)) == pa.list_(DATE)
    assert common_type(INT, STRING) is None


def test_canonical_floats():
    assert str(canonical(pa.array([-0.0, math.nan, None, -1.0])).to_pylist()) == "[0.0, None, None, -1.0]"
    assert str(canonical(pa.array([[-0.0, math.nan], None])).to_pylist()) == "[[0.0, None], None]"


@pytest.mark.parametrize(
    ("values", "type", "expected"),
    [
        ([3, None, 1], INT, [3, None, 1]),
        (range(9, 0, -4), INT, [9, 5, 1]),
        (np.array([2.0, 1.0]), INT, [2, 1]),
        (pd.Series(["b", "a"], dtype="category"), STRING, ["b", "a"]),
        ({"b", None, "a"}, STRING, ["a", "b", None]),
        ({"b": 1, "a": 2}.keys(), STRING, ["b", "a"]),
        (pa.chunked_array([[1], [2]]), FLOAT, [1.0, 2.0]),
        (iter([True, False]), BOOL, [True, False]),
        (["2020-1-2"], DATE, [date(2020, 1, 2)]),
        (np.array(["2020-01-02"], "M8[ns]"), DATE, [date(2020, 1, 2)]),
        ([NOON.date(), NOON], TIMESTAMP, [NOON.replace(hour=0), NOON]),
        ([ID], BINARY, [ID.bytes]),
        ([str(ID)], BINARY, [ID.bytes]),
        ([None], STRING, [None]),
    ],
)
def test_keys(values, type, expected):
    assert as_keys(values, type, "keys").equals(pa.array(expected, type))


def test_keys_are_copied():
    values = np.arange(3)
    keys = as_keys(values, INT, "keys")
    values[0] = 9
    assert keys.to_pylist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("values", "type", "message"),
    [
        ("abc", STRING, "must be a list"),
        (5, INT, "must be a list"),
        ([], INT, "empty"),
        ([1, "a"], INT, "one type"),
        ([[1]], INT, "single values"),
        ([1.5], INT, "1.5 is not a bigint"),
        (["1.5"], INT, "is not a bigint"),
        ([2**53 + 1], FLOAT, "is not a double"),
        ([1], STRING, "is not a varchar"),
        ([NOON.date(), NOON], DATE, "is not a date"),
        (["2020-01-01", "2020-1-1"], DATE, "2020-01-01 is there twice"),
        ([0.0, -0.0], FLOAT, "twice"),
        ([None, math.nan], FLOAT, "twice"),
        (range(10**30), INT, "more than"),
    ],
)
def test_bad_keys(values, type, message):
    with pytest.raises(QueryError, match=message):
        as_keys(values, type, "keys")


def test_bounds():
    assert repr(as_bounds((0, 1e9), INT, "bounds")) == "(0, 1000000000)"
    assert repr(as_bounds([np.int8(0), Decimal("0.5")], FLOAT, "bounds")) == "(0, 0.5)"
    assert as_bounds((0, 2**62 + 1), INT, "bounds") == (0, 2**62 + 1)
    assert as_bounds(("2020-1-1", NOON.date()), DATE, "bounds") == (date(2020, 1, 1), NOON.date())


@pytest.mark.parametrize(
    "bounds", [(1, 0), (0, math.inf), (math.nan, 1), (None, 1), (0, 10**400), (0,), 5, "ab", ("0", 1)]
)
def test_bad_bounds(bounds):
    with pytest.raises(QueryError):
        as_bounds(bounds, FLOAT, "bounds")
