"""No row can make a kernel outgrow Arrow's offsets or the memory, which would be an error that tells of it."""

import sys
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from benchmarks.harness import counting_pool
from pinqpy import PrivateTable, col
from pinqpy.expressions import evaluate, pieces
from pinqpy.expressions.types.arrays import sizes


def count(data, condition):
    return PrivateTable(data, epsilon=1).where(condition).noisy_count(epsilon=1)


@pytest.fixture
def allocated():
    """Gives the most that Arrow has held since the test began."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pool := counting_pool())
    yield pool.max_memory
    pa.set_memory_pool(usual)


def test_list_contains_makes_no_copy_of_the_text_for_each_item(noise_off, allocated):
    text = "x" * 4000
    items = [["a"] * 4000] * 199 + [["a", None, text], [], None, [None]]
    data = {"person": [1] * 203, "items": items, "text": [text] * 202 + [None]}
    table = PrivateTable(data, epsilon=1, unit="person").where("list_contains(items, text)")
    assert table.noisy_count(epsilon=1, max_rows=1) == 1
    assert allocated() < 2**26


@pytest.mark.parametrize("start", ["concat(", "concat_ws(repeat('-', 4000), "])
def test_a_thousand_parts_that_do_not_fit_are_never_copied(noise_off, allocated, start):
    data = {"s": ["x" * 1000, None] * 500}
    assert count(data, f"{start}{', '.join(['s'] * 1000)}) IS NULL") == 500
    assert allocated() < 2**26


def test_the_values_that_are_alive_at_once_are_bounded(noise_off, allocated, monkeypatch):
    monkeypatch.setattr(pieces, "WORKING_BYTES", 2**24)
    parts = ", ".join(f"repeat(s, {4000 - i})" for i in range(50))
    assert count({"s": ["a", "b"] * 500}, f"length(coalesce({parts})) = 4000") == 1000
    assert allocated() < 2**25


@pytest.mark.parametrize("swap", ["replace({}, 'Ɐ', 'ɐx')", "regexp_replace({}, 'Ɐ', 'ɐx', 'g')"])
def test_changes_of_case_cannot_compound(noise_off, swap):
    value = "s"
    for _ in range(5):
        value = swap.format(f"upper({value})")
    assert count({"s": ["ɐ" * 2048, "ɐ"]}, f"strlen({value}) > 6144") == 0
    assert count({"s": ["ɐ" * 2048, "ɐ"]}, f"{value} = 'ɐxXXXX'") == 1
    assert count({"s": ["ß" * 5000]}, "length(upper(s)) = 5000") == 1


def test_no_run_of_changes_of_case_makes_a_character_wider_than_one_change_does():
    characters = pa.array([chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000][: 2**17])

    def widest(text):
        return pc.max_element_wise(*map(pc.binary_length, (text, pc.utf8_upper(text), pc.utf8_lower(text)))).to_numpy()

    assert (widest(characters) <= 1.5 * sizes(characters)).all()
    for change in pc.utf8_upper, pc.utf8_lower:
        assert (widest(change(characters)) <= widest(characters)).all()


def test_a_list_that_grows_too_long_as_text_is_null(noise_off):
    data = {"items": [[10**18] * 1000, [1, 2], None]}
    assert count(data, col("items").cast("varchar[]").is_null()) == 2
    assert count(data, col("items").cast("varchar[]").contains("2")) == 1


TEXT = pa.array(["b" * 900] * 20 + ["a", None] * 300 + ["b" * 1001])


@pytest.mark.parametrize("stored", [TEXT, TEXT.dictionary_encode()], ids=["plain", "dictionary"])
def test_kernels_see_long_values_a_piece_at_a_time_and_oversized_ones_as_null(noise_off, monkeypatch, stored):
    def watched(function, args, as_mask):
        def kernel(*values):
            seen.extend(sizes(value).sum() for value in values if isinstance(value, pa.Array))
            return function.kernel(*values)

        return apply(replace(function, kernel=kernel), args, as_mask)

    seen, apply = [], evaluate._apply
    monkeypatch.setattr(evaluate, "_apply", watched)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1000)
    table = PrivateTable({"s": stored, "x": range(len(TEXT))}, epsilon=9)
    chosen = table.with_columns(s=lambda row: row.s.upper()).where(
        "CASE WHEN x < 10 THEN s ELSE lower(s) END LIKE 'b%'"
    )
    assert chosen.noisy_count(epsilon=1) == 10
    assert table.noisy_sum(lambda row: row.s.length(), bounds=(0, 2000), epsilon=1) == 20 * 900 + 300
    assert 900 <= max(seen) <= 1000
