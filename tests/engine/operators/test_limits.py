from collections import Counter, defaultdict
from functools import cmp_to_key
from math import isqrt
from random import Random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import hashing
from pinqpy.plan.tables import Order, Partition, Project, Skip, Take, Truncation
from pinqpy.plan.totals import FIXED_POINT, Groups, KeyCounts
from tests.engine.operators.harness import SCALARS, Engine, columns, key_names, rows_of, slice_sizes, tables

orders = st.lists(st.builds(Order, st.sampled_from(columns(*SCALARS)), st.booleans(), st.booleans()), max_size=2)
units = st.sampled_from(["who", None])


def shuffled(table, random):
    return table.take(pa.array(random.sample(range(len(table)), len(table)), pa.int64()))


def in_order(order_by):
    def compare(left, right):
        for order, a, b in zip(order_by, left, right, strict=True):
            if a != b and None in (a, b):
                return -1 if (a is None) == order.nulls_first else 1
            if a != b:
                return -1 if (a < b) != order.descending else 1
        return 0

    return cmp_to_key(compare)


@settings(max_examples=100)
@given(tables(), st.integers(0, 4), orders, key_names, units, slice_sizes, st.randoms())
def test_take_keeps_the_first_rows_and_skip_the_rest(table, count, order_by, per, unit, slice_rows, random):
    engine, other = Engine(slice_rows), Engine()
    cut = count, tuple(order_by), columns(*per)
    source = engine.open(table, unit)
    taken = engine.table(Take(source, *cut))
    assert Counter(rows_of(taken)) + engine.rows(Skip(source, *cut)) == Counter(rows_of(table))

    def ranked(rows):
        groups = defaultdict(list)
        ranks = rows_of(rows, [order.value.name for order in order_by])
        for key, rank in zip(rows_of(rows, [*per, unit] if unit else per), ranks, strict=True):
            groups[key].append(rank)
        return {key: sorted(ranks, key=in_order(order_by)) for key, ranks in groups.items()}

    assert ranked(taken) == {key: ranks[:count] for key, ranks in ranked(table).items() if count}
    # Neither the order of rows, nor people's codes, nor the columns that are read change the choice.
    again = Take(other.open(shuffled(table, random), unit), *cut)
    assert other.rows(again) == Counter(rows_of(taken))
    assert other.rows(again, ["small"]) == Counter(rows_of(taken, ["small"]))


@settings(max_examples=50)
@given(tables(), st.integers(1, 5), orders, key_names)
def test_a_new_row_pushes_out_at_most_one(table, count, order_by, per):
    engine = Engine()
    cuts = (Take(engine.open(rows), count, tuple(order_by), columns(*per)) for rows in (table.slice(1), table))
    before, after = map(engine.rows, cuts)
    assert (before - after).total() <= (after - before).total() <= 1


@settings(max_examples=40)
@given(tables(), st.integers(1, 3))
def test_a_person_keeps_the_same_rows_whoever_else_is_there(table, count):
    together, alone = Engine(), Engine()
    own = table.filter([who == "bo" for who in table["who"].to_pylist()] or pa.array([], pa.bool_()))
    kept = together.rows(Truncation(together.open(table, "who"), count))
    assert Counter(row for row in kept.elements() if row[0] == "bo") == alone.rows(Take(alone.open(own, "who"), count))


def test_ties_do_not_read_a_unit_of_text_which_no_slot_has_time_for(monkeypatch):
    engine, texts = Engine(), []
    people = engine.open(pa.table({"who": ["ann", "x" * 8000] * 50, "x": range(100)}), "who")
    monkeypatch.setattr(hashing, "_hash_bytes", lambda column, salt: texts.append(column))
    assert engine.rows(Truncation(Project(people, (("x", Column("x")),)), 3)).total() == 6
    assert not texts


def test_people_with_the_same_rows_keep_different_ones():
    engine, table = Engine(), pa.table({"who": [f"p{i // 2}" for i in range(400)], "x": [0, 1] * 200})
    kept = engine.rows(Truncation(Project(engine.open(table, "who"), (("x", Column("x")),)), 1))
    assert 70 <= kept[0,] <= 130


def test_a_rare_value_is_kept_as_rarely_as_it_occurs():
    engine = Engine()
    table = pa.table({"who": [who for who in range(3000) for _ in range(100)], "x": (["A"] * 99 + ["B"]) * 3000})
    assert 10 <= engine.rows(Truncation(engine.open(table, "who"), 1), ["x"])["B",] <= 60


def test_take_draws_on_every_value():
    engine = Engine()
    assert 30 <= engine.rows(Take(engine.open(pa.table({"x": [0] * 5000 + [1] * 5000})), 100))[0,] <= 70


def test_the_salt_decides_ties_and_lists_count():
    table = pa.table({"x": [[i] for i in range(100)]})
    first, second = (engine.rows(Take(engine.open(table), 50)) for engine in (Engine(salt=1), Engine(salt=2)))
    assert 10 < len(first & second) < 40


@settings(max_examples=40)
@given(tables(), st.integers(1, 3), slice_sizes, st.randoms())
def test_max_parts_keeps_all_rows_of_some_listed_keys(table, count, slice_rows, random):
    listed = [0, 2, None]
    engine, other = Engine(slice_rows), Engine()
    kept, again = (
        own.rows(Partition(own.open(rows, "who"), Column("small"), pa.array(listed), count, "nonce"))
        for own, rows in ((engine, table), (other, shuffled(table, random)))
    )
    pairs = {row[:2] for row in kept}
    assert kept == again == Counter(row for row in rows_of(table) if row[:2] in pairs and row[1] in listed)
    parts = Counter(who for who, key in set(rows_of(table, ["who", "small"])) if key in listed)
    assert Counter(who for who, _ in pairs) == {who: min(number, count) for who, number in parts.items()}


@settings(max_examples=60)
@given(tables(), key_names.filter(len), slice_sizes)
def test_a_census_of_rows_counts_them(table, by, slice_rows):
    engine = Engine(slice_rows)
    assert engine.key_counts(KeyCounts(engine.open(table), columns(*by))) == Counter(rows_of(table, by))


@settings(max_examples=40)
@given(tables(), st.integers(1, 4), st.booleans(), slice_sizes)
def test_a_census_of_people_adds_up_what_each_gives_alone(table, max_keys, any_found, slice_rows):
    found = [("a", 0), (None, None), ("", 1)] if any_found else []
    groups = Groups(columns("text", "small"), tuple(map(pa.array, zip(*found, strict=True))), crossed=False)

    def totals(rows):
        engine = Engine(slice_rows)
        return engine.key_counts(KeyCounts(engine.open(rows, "who"), groups.by, max_keys, groups if found else None))

    expected = Counter()
    for who in set(table["who"].to_pylist()):
        own = table.filter([person == who for person in table["who"].to_pylist()])
        keys, weights = set(rows_of(own, ["text", "small"])) - set(found), totals(own)
        assert set(weights) <= keys
        assert list(weights.values()) == [
            isqrt(FIXED_POINT**2 // len(weights)) for _ in range(min(len(keys), max_keys))
        ]
        expected.update(weights)
    assert totals(table) == expected


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("nulls_first", [False, True])
@pytest.mark.parametrize("known", [2, 990, 997])
def test_a_first_look_at_a_long_slice_loses_none_of_its_first_rows(descending, nulls_first, known):
    values = [None] * (1000 - known) + list(range(known))
    Random(0).shuffle(values)
    engine, order = Engine(1000), (Order(Column("x"), descending, nulls_first),)
    taken = engine.table(Take(engine.open(pa.table({"x": values})), 5, order))
    assert Counter(rows_of(taken)) == Counter(sorted(((x,) for x in values), key=in_order(order))[:5])
