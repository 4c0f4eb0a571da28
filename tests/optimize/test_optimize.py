from dataclasses import replace
from fractions import Fraction
from functools import reduce
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy.expressions.tree import Column, Literal, columns_of
from pinqpy.optimize import optimize
from pinqpy.plan import build
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.tables import (
    Allocation,
    Concat,
    Distinct,
    Except,
    Filter,
    Group,
    Intersect,
    Join,
    Kind,
    Partition,
    Skip,
    Take,
    Truncation,
    walk,
)
from pinqpy.privacy.stability import stabilities
from tests.engine.operators.harness import Engine, call, columns

values = st.sampled_from([0, 1, 2, None])


def conditions(names):
    column = st.sampled_from(columns(*names))
    tests = st.builds(call, st.sampled_from(["eq", "le", "ne"]), column, column | st.integers(0, 2))
    simple = st.lists(tests | st.builds(call, st.just("is_null"), column), min_size=1, max_size=3)

    def of_parts(parts):
        ands = st.builds(call, st.just("and"), st.sampled_from(parts), st.sampled_from(parts))
        return st.sampled_from(parts) | ands | st.builds(call, st.just("or"), ands, ands)

    return simple.flatmap(of_parts)


def draw_plan(draw, engine, depth, kinds=tuple(Kind)):
    if not depth:
        n, rows = len(engine.catalog.sources), draw(st.lists(st.tuples(values, values), min_size=2, max_size=5))
        data = {f"{name}{n}": pa.array([row[i] for row in rows], pa.int64()) for i, name in enumerate("ab")}
        data[f"who{n}"], kind = [row % 2 for row in range(len(rows))], draw(st.sampled_from(kinds))
        plan = engine.open(pa.table(data), f"who{n}" if kind is Kind.PEOPLE else None, kind is Kind.PUBLIC)
        if len({row[0] for row in rows}) == len(rows):
            plan = replace(plan, unique=(f"a{n}",))
    else:
        plan = draw_plan(draw, engine, depth - 1)
        names = plan.schema.names
        name = st.sampled_from(names)
        match draw(st.sampled_from(["inner"] * 6 + ["left", "semi", "anti", "group", "project", "set", "take"])):
            case "group":
                keys = tuple(draw(st.lists(name, max_size=2, unique=True)))
                plan = Group(plan, keys, ((f"n{depth}", Agg("count")),))
            case "project":
                plan = build.with_columns(plan, {draw(name): call("add", Column(draw(name)), draw(st.integers(0, 1)))})
            case "set":
                part = Filter(plan, draw(conditions(names)))
                plan = draw(st.sampled_from([Concat((plan, part)), Except(plan, part), Distinct(plan)]))
            case "take":
                plan = Take(plan, 2)
            case how:
                others = {Kind.PUBLIC: [Kind.ROWS], Kind.ROWS: [], Kind.PEOPLE: [Kind.PEOPLE]}[plan.kind]
                right = draw_plan(draw, engine, 0, [Kind.PUBLIC, *others])
                on = draw(st.lists(st.tuples(name, st.sampled_from(right.schema.names)), max_size=2))
                condition = draw(conditions(names + right.schema.names)) if not draw(st.integers(0, 3)) else None
                plan = Join(plan, right, columns(*(a for a, _ in on)), columns(*(b for _, b in on)), how, condition)
    return Filter(plan, draw(conditions(plan.schema.names))) if not draw(st.integers(0, 2)) else plan


@settings(max_examples=150)
@given(st.data(), st.integers(1, 4))
def test_the_rows_stay_the_same(data, depth):
    engine = Engine()
    plan = draw_plan(data.draw, engine, depth)
    better = optimize(plan, engine.repeats)
    assert (better.schema, better.kind) == (plan.schema, plan.kind)
    with patch("pinqpy.optimize.rewrite", lambda plan, _: plan):
        written = optimize(plan, engine.repeats)
    assert stabilities(better)[better] <= stabilities(written)[written]
    with patch("pinqpy.plan.limits.MAX_MATCHES", 1):
        assert engine.rows(better) == engine.rows(plan)


def scans(*names, public=True):
    engine = Engine()
    return engine, [engine.open(pa.table({name: [0, 1, 2], name * 2: [1, 1, 2]}), public=public) for name in names]


def filters_on(plan, scan):
    return [step.condition for step in walk(plan) if isinstance(step, Filter) and step.source == scan]


def test_nothing_moves_through_a_cut():
    engine = Engine()
    people = engine.open(pa.table({"who": [1], "x": [1]}), "who")
    source = Filter(Distinct(people), call("gt", Column("who"), 0))
    parts = Partition(source, Column("x"), pa.array([1]), 1, "nonce")
    for cut in Take(source, 1), Skip(source, 1), Truncation(source, 1), parts:
        plan = Filter(cut, call("eq", Column("x"), 1))
        assert optimize(plan, engine.repeats) == Filter(cut.over([optimize(source, engine.repeats)]), plan.condition)


NOTHING = call("add", Column("a"), None)


@pytest.mark.parametrize(
    "constant, condition",
    [
        (Literal(0.06), call("ne", call("add", Column("c"), 0.01), 0.07)),
        (call("coalesce", NOTHING, 0.06), call("ne", call("add", Column("c"), 0.01), 0.07)),
        (call("coalesce", NOTHING, 0.1), call("ne", Column("single"), Column("c"))),
        (call("coalesce", NOTHING, 0), call("eq", call("clip", Column("a"), 1, Column("c")), 0)),
        (call("coalesce", NOTHING, 2.0), call("is_null", call("nullif", Column("a"), Column("c")))),
        (call("cast", NOTHING, "VARCHAR"), call("is_null", call("coalesce", Column("c"), Column("c")))),
    ],
    ids=["decimal", "folded", "single", "reversed ends", "type", "typed null"],
)
def test_a_column_made_of_a_constant_is_not_folded_into_a_condition(constant, condition):
    engine = Engine()
    scan = engine.open(pa.table({"a": [0, 1, 2], "single": pa.array([0.1] * 3, pa.float32())}))
    plan = Filter(build.with_columns(Distinct(scan), {"c": constant}), condition)
    assert optimize(plan, engine.repeats) == plan
    assert engine.rows(plan)


@pytest.mark.parametrize("combine", [lambda *sides: Concat(sides), Except, Intersect], ids=["concat", "-", "&"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_filter_stays_above_floats_of_two_widths(combine, order):
    engine, x = Engine(), pa.array([0.1], pa.float32())
    sides = [engine.open(pa.table({"x": values})) for values in (x, x.cast(pa.float64()))][::order]
    for test in "gt", "le":
        plan = Filter(combine(*sides), call(test, Column("x"), 0.1))
        assert engine.rows(optimize(plan, engine.repeats)) == engine.rows(plan)


def test_a_constant_beside_a_32_bit_float_becomes_no_key():
    engine, (a,) = scans("a")
    floats = engine.open(pa.table({"x": pa.array([0.1], pa.float32())}), public=True)
    plan = Join(a, floats, (), (), condition=call("eq", Column("x"), call("coalesce", NOTHING, 0.1)))
    assert engine.rows(optimize(plan, engine.repeats)).total() == engine.rows(plan).total() == 3


@pytest.mark.parametrize("how", ["inner", "left", "semi"])
def test_no_filter_passes_the_truncation_of_a_persons_own_pairs(how, monkeypatch):
    monkeypatch.setattr("pinqpy.plan.limits.MAX_MATCHES", 3)
    engine = Engine()
    a, b = (engine.open(pa.table({name: range(9), name * 2: [0] * 9}), name * 2) for name in "ab")
    plan = Filter(Join(a, b, (), (), how, call("lt", Column("b"), 1)), call("lt", Column("a"), 2))
    assert engine.rows(optimize(plan, engine.repeats)) == engine.rows(plan)


def test_a_filter_passes_a_join_of_people_on_a_unique_key():
    engine = Engine()
    a, b = (engine.open(pa.table({name: [0], name * 2: [0]}), name * 2) for name in "ab")
    a, test = replace(a, unique=("a",)), call("lt", Column("b"), 2)
    plan = optimize(Filter(Join(a, b, columns("a"), columns("b")), test), engine.repeats)
    assert filters_on(plan, b) == [test]


def test_the_input_of_a_boundary_is_the_same_whatever_stands_above():
    engine, (a,) = scans("a", public=False)
    public = engine.open(pa.table({"b": [1, 1]}), public=True)
    source = Filter(Join(a, public, columns("a"), columns("b")), call("gt", Column("aa"), 0))
    parts = Partition(source, Column("a"), pa.array([1]), None, "nonce")
    for step in parts, Take(source, 1), Allocation(source, Fraction(1), Fraction(), Fraction(), "nonce"):
        alone = optimize(step, engine.repeats)
        assert filters_on(alone, a)
        assert alone in walk(optimize(Filter(Distinct(step), call("eq", Column("b"), 1)), engine.repeats))


def test_a_plan_at_the_limit_of_size_stays_within_it(monkeypatch):
    engine, (a, b) = scans("a", "b")
    test = call("gt", Column("a"), 0)
    plan = Filter(Distinct(Take(Filter(build.concat(a, b, a, b), test), 1)), test)
    monkeypatch.setattr("pinqpy.plan.tables.MAX_STEPS", plan.steps)
    assert filters_on(optimize(plan, engine.repeats), a) == [test]


def test_bounds_that_a_filter_showed_survive_its_move():
    engine, (a,) = scans("a")
    plan = Filter(build.select(Distinct(a), [("y", call("add", Column("a"), 1))]), call("in", Column("y"), (1, 2)))
    better = optimize(plan, engine.repeats)
    assert filters_on(better, a) and better.schema["y"].keys.to_pylist() == [1, 2]


def test_private_tables_keep_the_order_in_which_their_matches_are_bounded():
    engine, (a, b) = scans("a", "b", public=False)
    public = Filter(engine.open(pa.table({"c": [1, 1]}), public=True), call("eq", Column("c"), 1))
    both = build.join(a, b, [columns("a", "b")], max_matches=(1, 1))
    plan = optimize(Join(both, public, columns("bb"), columns("c")), engine.repeats)
    assert stabilities(plan)[plan] == (2 + 2) * 2


def test_a_cross_product_is_judged_by_its_stability_once_it_has_keys(monkeypatch):
    monkeypatch.setattr("pinqpy.privacy.stability.MAX_ROWS", 8)
    engine, (a, b) = scans("a", "b")
    private = engine.open(pa.table({"c": [0, 1], "cc": [1, 2]}))
    keys = call("and", call("eq", *columns("a", "c")), call("eq", *columns("b", "cc")))
    plan = Filter(Join(Join(private, a, (), ()), b, (), ()), keys)
    better = optimize(plan, engine.repeats)
    assert stabilities(better)[better] == 1
    assert engine.rows(better) == engine.rows(plan)


def test_an_or_of_ands_gives_a_key_and_filters_for_each_side():
    engine, (a, b) = scans("a", "b")
    key, aa, bb = call("eq", *columns("a", "b")), Column("aa"), Column("bb")
    either = call("or", *(call("and", key, call("eq", aa, n), call("eq", bb, 3 - n)) for n in (1, 2)))
    plan = optimize(Filter(Join(a, b, (), ()), either), engine.repeats)
    assert plan.source.left_keys == columns("a")
    assert filters_on(plan, a) == [call("or", call("eq", aa, 1), call("eq", aa, 2))]
    assert filters_on(plan, b) == [call("or", call("eq", bb, 2), call("eq", bb, 1))]


def test_a_filter_passes_group_keys_projections_and_concats():
    engine, (a, b) = scans("a", "b")
    groups = build.group(build.concat(a, b), [("k", call("add", Column("a"), 1))], [("n", Agg("count"))])
    plan = optimize(Filter(groups, call("and", call("eq", Column("k"), 2), call("gt", Column("n"), 0))), engine.repeats)
    assert filters_on(plan, a) == [call("eq", call("add", Column("a"), 1), 2)]


@pytest.mark.parametrize("keys", [("a",), ("b",), ("a", "b")])
def test_a_cross_product_waits_for_the_table_that_links_it(keys):
    engine, (a, b, c) = scans("a", "b", "c")
    plan = Join(Join(a, b, (), ()), c, columns(*keys), columns(*("c", "cc")[: len(keys)]))
    first, last = (step for step in walk(optimize(plan, engine.repeats)) if isinstance(step, Join))
    assert first.left_keys and len(last.left_keys) == len(keys) - 1
    assert engine.rows(optimize(plan, engine.repeats)) == engine.rows(plan)


@pytest.mark.parametrize("link", ["a", "b"])
def test_a_selective_join_comes_first(link):
    engine, (a, b, c) = scans("a", "b", "c")
    joined = Join(Join(a, b, columns("aa"), columns("b")), c, columns(link), columns("c"))
    plan = Filter(joined, call("eq", Column("cc"), 1))
    first = next(step for step in walk(optimize(plan, engine.repeats)) if isinstance(step, Join))
    assert first.schema.names == [link, link * 2, "c", "cc"]
    assert engine.rows(optimize(plan, engine.repeats)) == engine.rows(plan)


def test_a_join_that_names_its_values_comes_before_one_with_a_range():
    engine, (a, b, c) = scans("a", "b", "c")
    joined = Join(Join(a, b, columns("aa"), columns("b")), c, columns("a"), columns("c"))
    plan = Filter(joined, call("and", call("gt", Column("bb"), 0), call("eq", Column("cc"), 1)))
    first = next(step for step in walk(optimize(plan, engine.repeats)) if isinstance(step, Join))
    assert first.schema.names == ["a", "aa", "c", "cc"]
    assert engine.rows(optimize(plan, engine.repeats)) == engine.rows(plan)


def test_a_long_chain_that_doubles_an_expression_stays_small():
    engine, (a,) = scans("a")
    doubled = {"a": call("add", Column("a"), Column("a"))}
    chain = reduce(lambda plan, _: build.with_columns(plan, doubled), range(2000), Distinct(a))
    plan = optimize(Filter(chain, call("and", call("eq", Column("a"), 0), call("eq", Column("aa"), 1))), engine.repeats)
    moved = {min(columns_of(step.condition)): step for step in walk(plan) if isinstance(step, Filter)}
    assert plan.steps == chain.steps
    assert moved["a"].condition.depth <= 16 and moved["aa"].steps < moved["a"].steps
