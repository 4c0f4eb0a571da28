from collections import Counter
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy import QueryError
from pinqpy.engine.operators import joins, memory, store
from pinqpy.expressions.tree import Column
from pinqpy.plan import limits
from pinqpy.plan.tables import Join
from tests.engine.operators.harness import SCALARS, Engine, call, columns, rows_of, slice_sizes, tables

kinds = st.sampled_from(["inner", "left", "semi", "anti"])
keys = st.lists(st.sampled_from(SCALARS), max_size=2, unique=True)


def holding(side):
    """Makes a join hold its left side, 0, or its right, 1, whatever their sizes."""
    return patch.object(joins, "_holds_left", return_value=not side)


def compared(sides, left, right):
    """What a condition on the left side, 0, on the right, 1, or on both compares."""
    return 1 if sides == 1 else left, 1 if sides == 0 else right


def nested_loops(left, right, how, matches):
    for row in rows_of(left):
        found = [other for other in rows_of(right) if matches(row, other)]
        if how in ("inner", "left"):
            yield from (row + other for other in found or [(None,) * right.num_columns] * (how == "left"))
        elif bool(found) == (how == "semi"):
            yield row


@settings(max_examples=200)
@given(
    tables(),
    tables(prefix="r_"),
    keys,
    kinds,
    st.sampled_from([None, "both", 0, 1]),
    st.integers(0, 2),
    st.integers(0, 1),
    slice_sizes,
)
def test_a_join_agrees_with_nested_loops(left, right, on, how, tested, sides_with_people, held, slice_rows):
    engine = Engine(slice_rows)
    sides = (
        engine.open(left, "who" if sides_with_people else None),
        engine.open(right, "r_who" if sides_with_people == 2 else None, public=True),
    )
    condition = None if tested is None else call("le", *compared(tested, *columns("small", "r_small")))
    plan = Join(*sides, columns(*on), columns(*(f"r_{name}" for name in on)), how, condition)
    equal = [left.column_names.index(name) for name in (*on, *["who"] * (sides_with_people == 2))]

    def matches(a, b):
        low, high = compared(tested, a[1], b[1])
        passes = tested is None or (None not in (low, high) and low <= high)
        return passes and all(a[i] is not None and a[i] == b[i] for i in equal)

    expected = Counter(nested_loops(left, right, how, matches))
    with holding(held), patch.object(memory, "ROOM", 300):
        assert engine.rows(plan) == expected
        assert len(engine.table(plan, [])) == expected.total()


def test_a_public_left_side_takes_the_person_from_the_right():
    engine = Engine()
    public = engine.open(pa.table({"k": [1, 1]}), public=True)
    people = engine.open(pa.table({"who": ["a", "b"], "j": [1, 1]}), "who")
    others = engine.open(pa.table({"other": ["b"]}), "other")
    plan = Join(Join(public, people, columns("k"), columns("j")), others, (), ())
    assert engine.rows(plan) == {(1, "b", 1, "b"): 2}


@pytest.mark.parametrize("how", ["inner", "left"])
def test_a_key_with_many_rows_on_both_sides_is_cut(how):
    sizes = {"both": (5, 6), "left": (6, 2), "right": (3, 7)}
    left, right = (
        pa.table({f"who{side}": [who for who in sizes for _ in range(sizes[who][side])]}).append_column(
            f"n{side}", pa.array(range(sum(size[side] for size in sizes.values())))
        )
        for side in (0, 1)
    )
    results = []
    for held, order, names in [(0, 1, None), (1, -1, None), (0, -1, ["who0"])]:
        engine = Engine(4)
        plan = Join(engine.open(left[::order], "who0"), engine.open(right[::order], "who1"), (), (), how)
        with holding(held), patch.object(limits, "MAX_MATCHES", 3):
            results.append(engine.rows(plan, names))
    assert results[0] == results[1]
    assert results[2] == {("both",): 5 * 3, ("left",): 6 * 2, ("right",): 3 * 7}


@pytest.mark.parametrize("held", [0, 1])
def test_copies_of_a_long_string_come_in_short_slices(held):
    engine = Engine()
    long, many = engine.open(pa.table({"text": ["x" * 50]})), engine.open(pa.table({"n": range(7)}))
    with holding(held), patch.object(store, "MAX_BYTES", 100), patch.object(memory, "ROOM", 0):
        texts = engine.table(Join(long, many, (), ()))["text"]
    assert sorted(map(len, texts.chunks)) == [1, 2, 2, 2]


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("rows", [1, 9000], ids=["smaller", "larger"])
def test_a_key_with_more_public_rows_than_stated_matches_nothing(how, side, rows):
    engine, public = Engine(), pa.table({"k": [0, 0, 0, 1, 1, None, None, None, *range(2, rows)]})
    private = pa.table({"j": [0, 1, None]})
    plans = [engine.open(private), engine.open(public, public=True)]
    order = 1 if side else -1
    plan = Join(*plans[::order], *[columns("j"), columns("k")][::order], how, matches=2)
    assert engine.rows(plan) == Counter(nested_loops(*[private, public][::order], how, lambda a, b: a == b == (1,)))


def test_matches_cannot_be_stated_of_a_private_side():
    engine = Engine()
    with pytest.raises(QueryError, match="Only a join of a table of rows with a public one"):
        Join(*(engine.open(pa.table({name: [0]})) for name in "ab"), (), (), matches=1)


@pytest.mark.parametrize("unit", [None, "k"])
@pytest.mark.parametrize("keys", [[0, 1], [300, 300]], ids=["unique", "repeated"])
def test_a_chain_of_left_joins_looks_its_rows_up_once_a_join(unit, keys):
    engine = Engine()
    plan = engine.open(pa.table({"k": range(300)}), unit)
    for step in range(25):
        names = engine.open(pa.table({f"k{step}": keys}), public=True)
        plan = Join(plan, names, (call("subtract", Column("k"), step),), columns(f"k{step}"), "left")
    with patch.object(joins.Matches, "find", autospec=True, side_effect=joins.Matches.find) as find:
        assert len(engine.table(plan)) == 300
    assert find.call_count == 25


@given(tables(), tables(prefix="r_", most=40), kinds, st.sampled_from(["flag", "day", "text", "wide"]), slice_sizes)
def test_thinning_a_public_side_changes_no_row(left, right, how, other, slice_rows):
    engine, on = Engine(slice_rows), ("small", other)
    sides = engine.open(left, "who"), engine.open(right, public=True)
    plan = Join(*sides, columns(*on), columns(*(f"r_{name}" for name in on)), how)
    with holding(1), patch.object(joins, "_SMALL", 0), patch.object(joins, "_estimate", return_value=0):
        thinned = engine.rows(plan)
    assert thinned == engine.rows(plan)


@given(tables(most=40), tables(prefix="r_"), kinds, st.integers(0, 1), st.sampled_from([0, 200, 2**20]))
def test_merging_the_slices_that_pass_a_join_changes_no_row(left, right, how, held, room):
    engine = Engine(2)
    plan = Join(engine.open(left, "who"), engine.open(right, "r_who"), columns("small"), columns("r_small"), how)
    with holding(held), patch.object(memory, "ROOM", room), patch.object(joins, "_estimate", return_value=0):
        merged = engine.rows(plan)
    assert merged == engine.rows(plan)


@given(tables(), tables(prefix="r_"), kinds, st.sampled_from([0, 200, 2**20]), slice_sizes)
def test_the_rows_that_show_a_side_s_size_are_joined_once(left, right, how, room, slice_rows):
    engine = Engine(slice_rows)
    plan = Join(engine.open(left, "who"), engine.open(right, "r_who"), columns("small"), columns("r_small"), how)
    with patch.object(joins, "_SMALL", 0), patch.object(memory, "ROOM", room):
        sampled = engine.rows(plan)
    with holding(1):
        assert sampled == engine.rows(plan)
