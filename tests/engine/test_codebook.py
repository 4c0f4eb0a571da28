from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.engine import codebook, slices
from pinqpy.engine.codebook import Codebook
from pinqpy.engine.dictionaries import encode, indices

texts = st.lists(st.none() | st.text("a\0é", max_size=3) | st.text("ab", min_size=60, max_size=70))


@pytest.mark.parametrize("bits", [1, 31], ids=["tags collide", "tags differ"])
@given(batches=st.lists(st.tuples(texts, st.booleans()), max_size=5))
def test_equal_values_and_no_others_share_a_code(bits, batches):
    with patch.object(codebook, "TAG_BITS", bits):
        book, codes = Codebook(pa.string()), {}
        for values, coded in batches:
            array = pa.array(["skipped", *values], pa.string()).slice(1)
            found = book.add(array.dictionary_encode() if coded else array).tolist()
            assert [codes.setdefault(value, code) for value, code in zip(values, found, strict=True)] == found
        assert codes.pop(None, -1) == -1
        assert book.values.to_pylist() == sorted(codes, key=codes.get)


def test_threads_agree_on_each_code(monkeypatch):
    monkeypatch.setattr(slices, "THREADS", 6)
    numbers = np.random.default_rng(0).integers(30_000, size=(200, 500))
    book, parts = Codebook(pa.string()), [pa.array(part).cast(pa.string()) for part in numbers]
    codes = np.concatenate(slices.in_parallel(book.add, parts))
    assert len(book.values) == len(np.unique(numbers))
    assert book.values.take(codes).equals(pa.concat_arrays(parts))


def test_a_value_keeps_its_code_after_an_interrupted_addition():
    book, values = Codebook(pa.binary()), pa.array([b"a", b"b"])
    with patch.object(codebook, "_place", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        book.add(values)
    codes = book.add(values).tolist()
    book.add(pa.array([bytes([i, i]) for i in range(100)]))  # the table grows
    assert book.add(values).tolist() == codes


def test_a_long_column_with_many_values_gets_one_dictionary(monkeypatch):
    monkeypatch.setattr(slices, "SLICE_ROWS", 1000)
    column = pa.chunked_array([pa.array([*range(20_000), None, 5]).cast(pa.large_string())] * 2)
    indices, dictionary = encode(column, pa.string())
    assert len(dictionary) == 20_000 and dictionary.take(indices).to_pylist() == column.to_pylist()


@pytest.mark.parametrize("limit, most", [("SLICE_ROWS", 50), ("SLICE_BYTES", 800)])
def test_many_values_at_once_are_hashed_a_slice_at_a_time(monkeypatch, limit, most):
    monkeypatch.setattr(slices, limit, most)
    book, values = Codebook(pa.string()), pa.array([None, *(f"{i % 700:04}" for i in range(1000))])
    with patch.object(codebook, "hash_rows", wraps=codebook.hash_rows) as hashing:
        codes = book.add(values)
    assert max(len(call.args[0][0]) for call in hashing.call_args_list) <= 101
    assert len(book.values) == 700 and book.values.take(indices(codes)) == values
