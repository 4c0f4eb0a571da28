from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pinqpy.engine.operators import index, store
from pinqpy.engine.operators.index import Index, as_integers, number
from pinqpy.engine.operators.ranks import nth_smallest
from pinqpy.engine.operators.unique import sorted_runs, unique
from pinqpy.expressions.types.hashing import hash_rows
from tests.engine.opened import tiny_slices
from tests.engine.operators.harness import rows_of

NUMBERS = np.random.default_rng(0).integers(0, 4000, 9000)
KEYS = {
    "dense": {"a": NUMBERS},
    "sparse": {"a": NUMBERS * 2**50},
    "text": {"a": pa.array(NUMBERS).cast(pa.string())},
    "packed": {"a": NUMBERS % 70, "b": NUMBERS // 70},
    "partly direct": {"a": NUMBERS, "b": np.arange(9000) % 3 * 2**50},
}

PACKABLE = {
    pa.int64(): [-(2**63), -(2**63) + 1, -(2**63) + 2**30, 2**63 - 1],
    pa.int32(): [-5, 0, 7, 2**31 - 1],
    pa.bool_(): [False, True],
    pa.date32(): [0, -1, 20_000],
    pa.dictionary(pa.int8(), pa.string()): ["", "a", "b"],
}


def check(held, sought):
    found, rows = Index(held), rows_of(held)
    keys = rows_of(found.pick(held))
    codes = {key: code for code, key in enumerate(keys)}
    assert len(codes) == len(keys) == len(found)
    assert found.codes.tolist() == [codes[row] for row in rows]
    assert [rows[row] for row in found.rows] == keys
    assert found.find_all(sought).tolist() == [codes.get(row, -1) for row in rows_of(sought)]


@pytest.mark.parametrize("shape", KEYS)
def test_codes_are_exact(shape):
    table = pa.table(KEYS[shape])
    check(table.slice(0, 5000), table)


@pytest.mark.parametrize("held", ["int8", "int32", "int64"])
@pytest.mark.parametrize("sought", ["int8", "uint8", "int16", "uint32", "int64"])
@pytest.mark.parametrize("high", [100, 117, 118, 119, 127])
def test_a_sparse_table_finds_keys_of_any_width(held, sought, high):
    keys = pa.table({"a": pa.array([3, high, 3, 40, None], held)})
    probes = pa.table({"a": np.arange(-300, 300).astype(sought)})
    with patch.object(index, "_CACHED_SLOTS", 256), patch.object(np, "empty", np.ones):  # free slots look taken
        check(keys, probes)
        found = Index(keys)
        rows, codes = found.search(probes["a"].chunks, len(probes), None)
    assert found._levels[0].is_sparse
    assert rows.tolist() == np.flatnonzero(np.isin(probes["a"], [3, high, 40])).tolist()
    assert keys.take(found.rows[codes]).to_pylist() == probes.take(rows).to_pylist()


@pytest.mark.parametrize("wrap", [lambda text: text, lambda text: text and [text, None]], ids=["text", "lists"])
def test_short_values_that_land_on_a_long_key_do_not_copy_it(wrap, monkeypatch):
    """A server's slot prices the values that are sought, and one person can decide how many there are."""
    keys = ["x" * 10_000, "y" * 10_000, "x" * 9_999 + "y", "a", None]
    sought = [*keys, "z" * 10_000, *map(str, range(2_000))]
    held, values = (pa.array([wrap(text) for text in texts]) for texts in (keys, sought))
    built, copied, take = Index(pa.table({"a": held})), [], store.Store.take
    monkeypatch.setattr(store.Store, "take", lambda *args: copied.append(take(*args)) or copied[-1])
    assert built.find([values], len(values)).tolist() == [*built.codes, *[-1] * 2_001]
    assert sum(array.nbytes for array in copied) < 4 * values.nbytes


def test_codes_are_exact_when_every_hash_collides():
    table = pa.table({"a": ["x", "y", None, "x", "z", "w"], "b": [[1], [1], None, [2], [], [None]]})
    with patch.object(index, "slots_of", lambda keys, length, salt, bits: np.zeros(length, np.int64)):
        check(table.slice(0, 5), table)


@given(st.data(), st.lists(st.sampled_from(list(PACKABLE)), min_size=1, max_size=4))
def test_unique_gives_each_row_once(data, kinds):
    rows = data.draw(st.lists(st.tuples(*(st.sampled_from([None, *PACKABLE[kind]]) for kind in kinds)), max_size=40))
    table = pa.table({str(i): pa.array([row[i] for row in rows], kind) for i, kind in enumerate(kinds)})
    with tiny_slices():
        found, runs = unique(table), sorted_runs(as_integers(table), table)
    assert found.schema == table.schema
    assert len(found) == len(set(rows)) and set(rows_of(found)) == set(rows_of(table))
    firsts = [value for run in runs for value in set(run.column(0).to_pylist())]
    assert len(firsts) == len(set(firsts))


def test_a_dictionary_may_repeat_a_value():
    assert len(number(pa.table({"a": pa.DictionaryArray.from_arrays([0, 1, 2], ["x", "y", "x"])}))) == 2


@settings(max_examples=60)
@given(st.lists(st.none() | st.text("a\0é", max_size=9) | st.text("ab", min_size=60, max_size=300), max_size=9))
@example(["abcdefgh", "é" * 4])
@example(["abcdefgh", "a" * 300])
def test_a_hash_is_of_the_value_alone(values):
    array = pa.array(values, pa.string())
    hashes = hash_rows([array], len(values), 5).tolist()
    assert hashes == [hash_rows([array.slice(i, 1)], 1, 5)[0] for i in range(len(values))]
    assert hashes == hash_rows([array.dictionary_encode()], len(values), 5).tolist()
    assert len(set(hashes)) == len(set(values))
    assert not set(hashes) & set(hash_rows([array], len(values), 6).tolist())


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 2, 3, 2**63, 2**64 - 2, 2**64 - 1])), min_size=1))
def test_nth_smallest_tells_the_last_bits_apart(rows):
    groups, values = np.array([group for group, _ in rows]), np.array([value for _, value in rows], np.uint64)
    found = nth_smallest(values, groups, np.bincount(groups) // 2)
    for group in set(groups):
        own = np.sort(values[groups == group])
        assert found[group] == own[len(own) // 2]


@pytest.mark.parametrize("values", [["abcdefgh", None, "z"], [["abcd", "efgh"], None, ["z"]]])
def test_a_store_too_large_for_one_array_gives_small_ones(values):
    column = pa.chunked_array([values, values])
    with patch.object(store, "MAX_BYTES", 16):
        taken = store.Store(column).take_all(np.array([0, 3, 0, 4, 5]))
    assert taken.type == column.type
    assert [chunk.to_pylist() for chunk in taken.chunks] == [values[:1] * 2, values[:2], values[2:]]
