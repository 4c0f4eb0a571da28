"""Arrow reserves the mean length of texts for each one that it copies, and a server limits memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.harness import counting_pool
from pinqpy.engine import pipeline
from pinqpy.engine.codebook import Codebook
from pinqpy.engine.operators.index import Index
from pinqpy.engine.operators.store import Store
from pinqpy.engine.slices import Slice
from pinqpy.expressions.bind import bind
from pinqpy.expressions.evaluate import evaluate
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Literal
from pinqpy.expressions.types import arrays, matching

LONG, ROWS, MOST = "x" * 4_000, 50_000, 2**24
TEXTS = ["", LONG, None, "é"]
COLUMNS = {
    "text": pa.array(TEXTS),
    "large text": pa.array(TEXTS, pa.large_string()),
    "bytes": pa.array(TEXTS, pa.binary()),
    "lists": pa.array([["", None], [LONG], None, []]),
    "large lists": pa.array([["", None], [LONG], None, []], pa.large_list(pa.large_string())),
    "lists of lists": pa.array([[[""], None, [None]], [[LONG]], None, [[]]]),
    "lists of numbers": pa.array([[1, None], [2], None, []]),
}


def metered(work):
    default = pa.default_memory_pool()
    pa.set_memory_pool(pool := counting_pool())
    try:
        return work(), pool.max_memory()
    finally:
        pa.set_memory_pool(default)


def evaluated(value, column):
    return evaluate(bind(value, Schema((Field("s", pa.string()),))), {"s": column}, len(column))


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("start", [0, 4])
def test_values_are_taken_as_arrow_does_in_the_memory_of_the_result(kind, start):
    values = pa.concat_arrays([COLUMNS[kind]] * 2)[start:]
    rows = np.append(np.zeros(ROWS, np.int8), np.arange(4, dtype=np.int8))
    for at in rows, pa.array(rows), pa.array([None] * ROWS + [3, 1]), rows[:0]:
        found, peak = metered(lambda at=at: arrays.values_at(values, at))
        found.validate(full=True)
        assert found == values.take(at) and peak < MOST
    assert arrays.values_at(values[:0], pa.nulls(2, pa.int64())) == pa.nulls(2, values.type)


@pytest.mark.parametrize("kind", ["text", "lists"])
@pytest.mark.parametrize("side", ["held", "passing"])
def test_a_join_reserves_no_long_text_for_copies_of_a_short_one(kind, side):
    values, rows = COLUMNS[kind], np.zeros(ROWS, np.int64)
    held, passing = Store(pa.chunked_array([values])), Slice({"s": values}, len(values))
    found, peak = metered(lambda: held.take(rows) if side == "held" else passing.take(rows).columns["s"])
    assert found == values.take(rows) and peak < MOST


@pytest.mark.parametrize("step", ["decoded", "upper", "split"])
def test_a_dictionary_reserves_no_long_entry_for_the_rows_that_lack_it(step):
    column = pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int32), ["a", LONG])
    value = Call(step, (Column("s"), *[Literal(",")] * (step == "split")))
    found, peak = metered(lambda: arrays.decoded(column) if step == "decoded" else evaluated(value, column))
    assert found.to_pylist() == [{"decoded": "a", "upper": "A", "split": ["a"]}[step]] * ROWS and peak < MOST


def test_split_part_reserves_no_long_part_for_null_rows():
    column = pa.array([LONG] + [None] * ROWS)
    found, peak = metered(lambda: evaluated(Call("split_part", (Column("s"), Literal(","), Literal(1))), column))
    assert found == column and peak < MOST


def test_a_codebook_reserves_no_long_value_for_short_ones():
    (book := Codebook(pa.string())).add(pa.array(["a", LONG]))
    codes, peak = metered(lambda: book.add(pa.array(["a"] * ROWS)))
    assert set(codes) == {0} and peak < MOST


def test_decoding_reads_nothing_beyond_a_dictionary():
    with pytest.raises(pa.ArrowIndexError):
        arrays.decoded(pa.DictionaryArray.from_arrays([0, 2**30], ["a"], safe=False))


@pytest.mark.parametrize("among", ["index", "list"])
def test_long_texts_are_hashed_and_compared_in_less_memory_than_they_take(among):
    keys, rows = pa.array([str(i).rjust(30_001, "x") for i in range(20)]), np.arange(2_000) % 20
    index, texts = Index(pa.table({"s": keys})), keys.take(rows)
    tracemalloc.start()
    try:
        found, peak = metered(
            lambda: index.rows[index.find([texts], len(texts))] if among == "index" else matching.positions(texts, keys)
        )
        peak += tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, rows) and peak < texts.nbytes / 2


@pytest.mark.parametrize("kind", ["text", "large text", "bytes"])
@pytest.mark.parametrize("index", [pa.int8(), pa.uint64()])
def test_texts_that_are_taken_in_pieces_are_those_that_arrow_takes(kind, index, monkeypatch):
    monkeypatch.setattr(arrays, "_AT_ONCE", 3_000)
    monkeypatch.setattr(arrays, "_COPIED", 0)
    values, random = pa.concat_arrays([COLUMNS[kind]] * 3)[3:], np.random.default_rng(0)
    for length in range(40):
        at = pa.array(random.integers(len(values), size=length), index, mask=random.random(length) < 0.2)[1:]
        for own in at, at.drop_null().to_numpy():
            (found := arrays.values_at(values, own)).validate(full=True)
            assert found == values.take(own)


@pytest.mark.parametrize("kind", COLUMNS)
def test_the_bytes_of_some_rows_are_those_of_their_copy(kind):
    values, rows = pa.concat_arrays([COLUMNS[kind]] * 3)[1:], np.array([0, 1, 3, 4, 10])
    copy, items = values.take(rows), 0
    while pa.types.is_nested(copy.type):
        items += len(copy := copy.flatten())
    text = sum(len(own.as_buffer()) for own in copy if own.is_valid) if copy.type != pa.int64() else 0
    assert arrays.bytes_at(values, rows) == 8 * items + text
    assert arrays.bytes_at(values[:0], rows[:0]) == 0


@pytest.mark.parametrize("cell", ["x" * 2**16, ["x" * 2**16], [1] * 2**13], ids=["text", "texts", "numbers"])
def test_a_filter_copies_the_few_rows_that_pass_only_if_they_are_short(cell):
    cells = pa.array([cell] * 100 + [None] * 900)
    rows = Slice(dict.fromkeys("abc", cells), 1_000, np.arange(1_000) < 100)
    [long], [short] = pipeline.thin(rows), pipeline.thin(replace(rows, mask=rows.mask[::-1]))
    assert long is rows
    assert (short.length, short.mask) == (100, None)
