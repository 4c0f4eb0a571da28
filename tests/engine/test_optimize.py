from functools import reduce

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy.expressions.tree import Column, Literal, columns_of
from pinqpy.optimize.rewrite import optimize
from pinqpy.plan import build
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.tables import Concat, Distinct, Except, Filter, Group, Join, Partition, Skip, Take, Truncation, walk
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


def draw_plan(draw, engine, depth):
    if not depth:
        n, rows = len(engine.catalog.sources), draw(st.lists(st.tuples(values, values), min_size=2, max_size=5))
        data = {f"{name}{n}": pa.array([row[i] for row in rows], pa.int64()) for i, name in enumerate("ab")}
        plan = engine.open(pa.table(data), public=draw(st.booleans()))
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
                right = draw_plan(draw, engine, 0)
                on = draw(st.lists(st.tuples(name, st.sampled_from(right.schema.names)), max_size=2))
                condition = draw(conditions(names + right.schema.names)) if not draw(st.integers(0, 3)) else None
                plan = Join(plan, right, columns(*(a for a, _ in on)), columns(*(b for _, b in on)), how, condition)
    return Filter(plan, draw(conditions(plan.schema.names))) if not draw(st.integers(0, 2)) else plan


@settings(max_examples=150)
@given(st.data(), st.integers(1, 4))
def test_the_rows_stay_the_same(data, depth):
    engine = Engine()
    plan = draw_plan(data.draw, engine, depth)
    better = optimize(plan)
    assert (better.schema.names, better.kind) == (plan.schema.names, plan.kind)
    assert engine.rows(better, as_written=True) == engine.rows(plan, as_written=True)


def scans(*names):
    engine = Engine()
    return engine, [engine.open(pa.table({name: [0, 1, 2], name * 2: [1, 1, 2]})) for name in names]


def filters_on(plan, scan):
    return [step.condition for step in walk(plan) if isinstance(step, Filter) and step.source == scan]


def test_nothing_moves_through_a_cut():
    people = Engine().open(pa.table({"who": [1], "x": [1]}), "who")
    source = Filter(Distinct(people), call("gt", Column("who"), 0))
    parts = Partition(source, Column("x"), pa.array([1]), 1, "nonce")
    for cut in Take(source, 1), Skip(source, 1), Truncation(source, 1), parts:
        plan = Filter(cut, call("eq", Column("x"), 1))
        assert optimize(plan) == plan


def test_a_constant_column_is_not_folded_into_a_condition():
    # Constants add as decimals and columns as floats. A join's stability counts the rows of its public side alone.
    engine, (a,) = scans("a")
    source = build.with_columns(Distinct(a), {"c": Literal(0.06)})
    plan = Filter(source, call("ne", call("add", Column("c"), 0.01), 0.07))
    assert engine.rows(optimize(plan), as_written=True) == engine.rows(plan, as_written=True)


def test_an_or_of_ands_gives_a_key_and_filters_for_each_side():
    _, (a, b) = scans("a", "b")
    key, aa, bb = call("eq", *columns("a", "b")), Column("aa"), Column("bb")
    either = call("or", *(call("and", key, call("eq", aa, n), call("eq", bb, 3 - n)) for n in (1, 2)))
    plan = optimize(Filter(Join(a, b, (), ()), either))
    assert plan.source.left_keys == columns("a")
    assert filters_on(plan, a) == [call("or", call("eq", aa, 1), call("eq", aa, 2))]
    assert filters_on(plan, b) == [call("or", call("eq", bb, 2), call("eq", bb, 1))]


def test_a_filter_passes_group_keys_projections_and_concats():
    _, (a, b) = scans("a", "b")
    groups = build.group(build.concat(a, b), [("k", call("add", Column("a"), 1))], [("n", Agg("count"))])
    plan = optimize(Filter(groups, call("and", call("eq", Column("k"), 2), call("gt", Column("n"), 0))))
    assert filters_on(plan, a) == [call("eq", call("add", Column("a"), 1), 2)]


@pytest.mark.parametrize("keys", [("a",), ("b",), ("a", "b")])
def test_a_cross_product_waits_for_the_table_that_links_it(keys):
    engine, (a, b, c) = scans("a", "b", "c")
    plan = Join(Join(a, b, (), ()), c, columns(*keys), columns(*("c", "cc")[: len(keys)]))
    first, last = (step for step in walk(optimize(plan)) if isinstance(step, Join))
    assert first.left_keys and len(last.left_keys) == len(keys) - 1
    assert engine.rows(optimize(plan), as_written=True) == engine.rows(plan, as_written=True)


@pytest.mark.parametrize("link", ["a", "b"])
def test_a_selective_join_comes_first(link):
    engine, (a, b, c) = scans("a", "b", "c")
    joined = Join(Join(a, b, columns("aa"), columns("b")), c, columns(link), columns("c"))
    plan = Filter(joined, call("eq", Column("cc"), 1))
    first = next(step for step in walk(optimize(plan)) if isinstance(step, Join))
    assert first.schema.names == [link, link * 2, "c", "cc"]
    assert engine.rows(optimize(plan), as_written=True) == engine.rows(plan, as_written=True)


def test_a_long_chain_that_doubles_an_expression_stays_small():
    _, (a,) = scans("a")
    doubled = {"a": call("add", Column("a"), Column("a"))}
    chain = reduce(lambda plan, _: build.with_columns(plan, doubled), range(2000), Distinct(a))
    plan = optimize(Filter(chain, call("and", call("eq", Column("a"), 0), call("eq", Column("aa"), 1))))
    moved = {min(columns_of(step.condition)): step for step in walk(plan) if isinstance(step, Filter)}
    assert plan.steps == chain.steps + 2
    assert moved["a"].condition.depth <= 16 and moved["aa"].steps < moved["a"].steps
