import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.storage.units import PrivacyUnit, decode_units, encode_units

NAMES = st.text() | st.text("'\"\\ .via\n")


def migrated(phrase):
    return decode_units(json.dumps({"t": phrase}))["t"]


@pytest.mark.parametrize(("phrase", "rows"), [("1 row", 1), ("up to 2 rows", 2), ("up to 12000 rows", 12_000)])
def test_a_number_of_rows_from_version_1_is_converted(phrase, rows):
    assert migrated(phrase) == PrivacyUnit(rows)


@given(NAMES, NAMES, NAMES)
def test_columns_from_version_1_are_converted_whatever_their_names(column, table, target):
    assert migrated(f"column {column!r}") == PrivacyUnit(1, column)
    via = migrated(f"column {column!r} via {table!r}.{target!r}")
    assert via == PrivacyUnit(1, column, table, target) == decode_units(encode_units({"t": via}))["t"]
