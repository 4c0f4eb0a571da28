"""Searches among values that were chosen to collide in Arrow's hash tables."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from benchmarks.harness import counting_pool
from harness.hostile import colliding_texts, crowded_integers
from pinqpy import Database
from pinqpy.engine import slices
from pinqpy.expressions.types import matching

NUMBERS = [None, *range(-20, 20)]
VALUES = [
    pa.array(NUMBERS),
    pa.array(NUMBERS, pa.int32()).cast(pa.date32()),
    pa.array(NUMBERS).cast(pa.timestamp("us")),
    pa.array([*NUMBERS, np.inf, np.nan], pa.float64()),
    pa.array([None, *("é" * length for length in range(50))]),
    pa.array([None, "", *("é" * 3_000 + end for end in "abc")]),
    pa.array([None, *(b"\0" * length for length in range(50))], pa.large_binary()),
    pa.array([None, True, False]),
    pa.nulls(3),
]


def check_against_arrow(values, keys):
    assert matching.positions(values, keys) == pc.index_in(values, keys)
    assert matching.among(values, keys).tolist() == pc.is_in(values, keys).to_pylist()
    assert repr(matching.distinct(values).to_pylist()) == repr(values.unique().to_pylist())
    assert matching.encoded(values).indices == values.dictionary_encode().indices


@pytest.mark.parametrize("pool", VALUES, ids=lambda pool: str(pool.type))
@pytest.mark.parametrize("rows", [0, 5, 300])
def test_results_are_those_of_arrow(pool, rows):
    pick = np.random.default_rng(rows).integers
    for keys in 3, 30, 200:
        check_against_arrow(pool.take(pick(len(pool), size=rows + 1))[1:], pool.take(pick(len(pool), size=keys)))


def test_values_are_found_among_keys_of_another_type():
    check_against_arrow(pa.array([None, 0.5, 3.0]), pa.array(NUMBERS))
    check_against_arrow(pa.array(NUMBERS, pa.int8()), pa.array(NUMBERS[::2]))


@pytest.mark.parametrize("search", [lambda texts: matching.positions(texts, texts), matching.encoded])
def test_texts_that_share_a_hash_are_told_apart(search, monkeypatch):
    salts, hash_rows, texts = [], matching.hash_rows, pa.array(map(str, range(20)))

    def first_salt_fails(columns, length, salt):
        salts.append(salt)
        return hash_rows(columns, length, salt) * np.uint64(salt != salts[0])

    monkeypatch.setattr(matching, "hash_rows", first_salt_fails)
    assert len(set(search(texts).to_pylist())) == 20


@pytest.mark.parametrize("make", [crowded_integers, colliding_texts])
def test_arrow_hashes_nothing_that_the_writer_of_a_query_can_foresee(make, monkeypatch):
    keys, hashed, index_in = pa.array(make(100)), [], pc.index_in
    monkeypatch.setattr(pc, "index_in", lambda values, own: hashed.extend(own.to_pylist()) or index_in(values, own))
    assert matching.positions(keys, keys) == matching.positions(keys, keys)
    assert len(set(hashed)) == 200


@pytest.mark.filterwarnings("ignore::pinqpy.DataWarning")
@pytest.mark.parametrize("keys", ["selected", "declared", "public"])
def test_a_few_long_keys_are_read_no_more_often_for_more_slices(keys, monkeypatch):
    """A server's slot prices them once a pass, and a join can give one person thousands of short slices."""
    long, read, index_in = "x" * 50_000, [], pc.index_in
    monkeypatch.setattr(pc, "index_in", lambda values, own: read.append(own.nbytes) or index_in(values, own))
    monkeypatch.setattr(slices, "SLICE_ROWS", 100)
    data = Database(epsilon=100, delta=1e-3)
    rows = {"k": [long] * 30 + list(map(str, range(2_000))), "j": [0] * 30 + [1] * 2_000}
    data.add_private("t", rows, keys={"k": [long, *"12"]} if keys == "declared" else {}, bounds={"j": (0, 1)})
    data.add_public("p", {"i": [0, 1], "w": [long, "1"]})
    by, source = ("w", "t JOIN p ON i = j") if keys == "public" else ("k", "t")
    query = f"SELECT {by}, COUNT(*) AS n, SUM(j) AS s FROM {source} GROUP BY 1"
    answer = data.batch({"q": query}, epsilon=100, delta=1e-9)["q"].to_arrow()
    assert long in answer[by].to_pylist() and sum(read) < len(long)


@pytest.mark.parametrize("search", ["positions", "distinct"])
def test_a_long_key_takes_no_memory_for_the_rows_that_lack_it(search):
    """A server limits memory, and one person can decide whether there are any rows."""
    keys, default = pa.array(["x" * 100_000, None, *"abcdefgh"]), pa.default_memory_pool()
    values = pa.concat_arrays([keys, pa.array(["a", "z"] * 5_000)])
    pa.set_memory_pool(pool := counting_pool())
    try:
        found = matching.positions(values, keys) if search == "positions" else matching.distinct(values)
    finally:
        pa.set_memory_pool(default)
    assert found == (pc.index_in(values, keys) if search == "positions" else values.unique())
    assert 0 < pool.max_memory() < 10 * values.nbytes


def test_no_kernel_or_strategy_gives_values_to_arrows_own_tables():
    rooms = "expressions/functions", "engine/operators", "mechanisms", "strategy", "estimate", "reuse", "plan"
    files = [Path("pinqpy/engine/groups.py"), *(file for room in rooms for file in Path("pinqpy", room).rglob("*.py"))]
    unsalted = r"pc\.(index_in|is_in|unique|value_counts|count_distinct)\(|(?<!indices)\.(unique|dictionary_encode)\(\)"
    assert not [file for file in files if re.search(unsalted, file.read_text())]
