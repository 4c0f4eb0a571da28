"""A fit loses no more between neighbours than it costs, and on the worst ones too much for half the sensitivity."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.replay import replay
from pinqpy import BudgetExceeded, PrivateTable, QueryError, agg, col
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.expressions.tree import Column
from pinqpy.learn import DecisionTree
from pinqpy.learn.job import FitTree
from pinqpy.mechanisms.trees import growth
from pinqpy.mechanisms.trees.criteria import CRITERIA
from pinqpy.mechanisms.trees.features import Feature
from pinqpy.privacy import door

pytestmark = pytest.mark.usefixtures("seeded")

KNOWN = {"bounds": {"x": (0, 3)}, "keys": {"y": [0, 1, 2], "k": [0, 1]}}
SCHEMA = pa.schema(dict.fromkeys("uxky", pa.int64()))
BUDGETS = [({"epsilon": 9}, "epsilon"), ({"epsilon": 9, "delta": 1e-6}, "epsilon"), ({"rho": 9}, "rho")]
BUDGETS += [({"rho": 9}, "epsilon")]
METHODS = [*({"criterion": name} for name in CRITERIA), {"splitter": "counts"}]


def opened(rows, **options):
    """From rows of u, x, k and y."""
    data = pa.table([[row[i] for row in rows] for i in range(4)], schema=SCHEMA)
    return PrivateTable(data, **KNOWN, **options)


def losses(tables, shape=lambda table: table, features=("x", "k"), **params):
    """The cost of a fit to the first table, and what it loses against each of the others."""
    _, found = replay(lambda table: str(DecisionTree(**params).fit(shape(table), "y", features)), *tables)
    return tables[0].budget.history()[0].cost, found


SHAPES = {
    "plain": lambda t: t,
    "twice": lambda t: t.concat(t),
    "part": lambda t: t.partition("k")[0],
    "grouped": lambda t: t.group_by("x", "k").aggregate(y=agg.count()).where(col("y").is_in([0, 1, 2])),
    "first": lambda t: t.take(4, order_by=["x", "k", "y", "u"]),
}
small = st.sampled_from([0, 1, 2, 3, -9, None])
person = st.lists(st.tuples(small, st.sampled_from([0, 1, None]), st.sampled_from([0, 1, 2, None])), max_size=4)


@pytest.mark.parametrize("unit", [False, True])
@settings(max_examples=50)
@given(people=st.lists(person, min_size=1, max_size=5), data=st.data())
def test_generated_fits_stay_within_their_cost(unit, people, data):
    budget, currency = data.draw(st.sampled_from(BUDGETS))
    shape = SHAPES[data.draw(st.sampled_from(list(SHAPES)[: 3 if unit else None]))]
    params = {currency: 1, "max_depth": data.draw(st.sampled_from([None, 1, 3])), **data.draw(st.sampled_from(METHODS))}
    params["max_rows"] = data.draw(st.sampled_from([None, 2])) if unit else None
    rows = [(u, *row) for u, own in enumerate(people) for row in own]
    fewer = [row for row in rows if row[0]] if unit else rows[1:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pinqpy.engine.slices.SLICE_ROWS", data.draw(st.sampled_from([2, 1000])))
        patch.setattr("pinqpy.engine.slices.THREADS", 3)
        tables = [opened(version, **budget, unit="u" if unit else None) for version in (rows, fewer)]
        cost, [loss] = losses(tables, shape, **params)
    loss.check(cost)


def crowd(size, newcomer, **options):
    """A crowd of class 0 at x = 0, without and with a newcomer of class 1, whom only some splits tell from it."""
    u, x = np.append(np.arange(size), [size] * newcomer), np.repeat([0, 1], [size, newcomer])
    table = pa.table({"u": u, "x": x, "k": x, "y": x})
    return [PrivateTable(data, **KNOWN, **options) for data in (table[:size], table)]


def halved(monkeypatch, name):
    job = growth if name == "choose" else door
    real = getattr(job, name)
    if name == "choose":
        monkeypatch.setattr(job, name, lambda cost, scores, reach, prior: real(cost, scores, reach // 2, prior))
    else:
        monkeypatch.setattr(job, name, lambda cost, reach: real(cost, reach // 2))


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("rows, options", [(2, {"rows_per_unit": 2}), (8, {"unit": "u"})], ids=["rows", "people"])
def test_the_worst_neighbours_show_a_halved_sensitivity(currency, method, rows, options, monkeypatch):
    def spent():
        tables = crowd(2**17 if "entropy" in method.values() else 999, rows, **{currency: 9}, **options)
        cost, [loss] = losses(tables, max_depth=1, **{currency: 1}, **method)
        return loss.spent(cost)

    # Information gain only reaches its sensitivity in a crowd of a billion.
    assert (0.6 if "entropy" in method.values() else 0.99) < spent() <= 1 + 1e-9
    for mechanism in ["calibrate"] + ["choose"] * ("criterion" in method):
        with monkeypatch.context() as patch:
            halved(patch, mechanism)
            assert spent() > 1.04


@pytest.mark.parametrize("size", [1, 9_999], ids=["dearer leaves", "equal shares"])
def test_the_depth_and_every_level_are_paid_for(size):
    cost, [loss] = losses(crowd(size, 1, epsilon=9), epsilon=2, splitter="counts")
    assert len(loss.pure) > 3 and loss.spent(cost) == pytest.approx(1)


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
def test_a_row_that_comes_and_one_that_goes_need_no_factor_of_two(currency):
    """The newcomer pushes the last row out, so some splits get worse and others better."""
    rows = [(0, 1, 0, 0)] * 999 + [(0, 2, 0, 1)]
    tables = [opened(version, **{currency: 9}) for version in (rows, [(0, 0, 0, 1), *rows])]
    cost, [loss] = losses(tables, lambda t: t.take(1000, order_by="x"), max_depth=1, **{currency: 1})
    choice = replace(loss, pure=loss.pure[:-1], rho=0) if currency == "epsilon" else replace(loss, rho=0)
    assert 0.49 < choice.spent(cost) <= 0.5  # the other half is the leaves'
    loss.check(cost)


def test_one_row_of_four_loses_a_quarter():
    cost, [loss] = losses(crowd(999, 1, epsilon=9, rows_per_unit=4), epsilon=1, max_depth=1)
    assert 0.249 < loss.spent(cost) <= 0.25


def test_a_person_is_bounded_once_and_not_in_each_leaf(noise_off):
    table = opened([(0, x, 0, x % 2) for x in range(4)] * 5 + [(1, 0, 0, 2)], epsilon=9, unit="u")
    for max_rows, mass in (None, 2), (3, 4):
        tree = DecisionTree(1, max_depth=3, max_rows=max_rows).fit(table, "y")
        assert tree._model.counts.sum() == pytest.approx(mass)


@pytest.mark.parametrize("budget, currency", BUDGETS)
def test_a_fit_is_one_charge_of_exactly_its_cost(budget, currency):
    table = opened([(0, 1, 0, 1)], **budget)
    DecisionTree(**{currency: 0.3}).fit(table, "y")
    [record] = table.budget.history()
    assert getattr(table.budget.spent, currency) == pytest.approx(0.3, abs=1e-12) and not table.budget.spent.delta
    assert record.query.endswith("decision tree for y, from x, k") and record.table.num_rows == 7


def test_parts_cost_their_maximum_and_a_refusal_costs_nothing():
    table = opened([(0, 1, 0, 1)], epsilon=1)
    for part in table.partition("k").values():
        tree = DecisionTree(0.6).fit(part, "y")
    before = str(tree)
    with pytest.raises(BudgetExceeded):
        tree.fit(table, "y")
    assert table.budget.spent.epsilon == 0.6 and str(tree) == before


def by_hand(table, **changes):
    feature = Feature(Column("x"), pa.array([1, 2]), True)
    return replace(
        FitTree(table._plan, None, Column("y"), pa.array([0, 1]), (feature,), 2, "gini", "select"), **changes
    )


def test_a_query_that_repeats_features_and_classes_is_as_private():
    def ask(table):
        query = by_hand(table, classes=pa.array([1, 1, None, 0]), splitter="counts")
        twice = Feature(Column("y"), pa.array([1, 1]), False)
        return table._curator.answer(replace(query, features=(twice, *query.features * 2)), RequestedBudget(1)).cost

    cost, [loss] = replay(ask, *crowd(9, 1, epsilon=1))
    assert loss.spent(cost) == pytest.approx(1)


def test_the_steps_of_an_explanation_add_up_to_the_cost():
    table = opened([], epsilon=1)
    for depth in None, 3:
        steps = table._curator.explain(by_hand(table, depth=depth), RequestedBudget(0.5)).steps
        assert sum(step.cost.epsilon for step in steps) == pytest.approx(0.5)


def wide(count, values):
    return (Feature(Column("x"), pa.array(range(values)), True),) * count


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"depth": 13}, "max_depth must be"),
        ({"features": ()}, "number of features"),
        ({"features": wide(1001, 1)}, "number of features"),
        ({"features": wide(13, 10_000)}, "candidate splits"),
        ({"features": wide(1, 10_000), "depth": 12}, "or max_depth=9"),
        ({"classes": pa.array(range(1001))}, "number of classes"),
        ({"classes": pa.array(["a", "b"])}, "column's type"),
        ({"features": (Feature(Column("x"), pa.array([0.5]), True),)}, "column's type"),
    ],
)
def test_a_query_past_the_limits_is_refused(changes, message):
    with pytest.raises(QueryError, match=message):
        by_hand(opened([], epsilon=1), **changes)


@pytest.mark.parametrize("cuts", [[2, 1], [1, 1], [1, None], [np.nan], ["a"], range(10_001)])
def test_cuts_that_cannot_order_rows_are_refused(cuts):
    with pytest.raises(QueryError, match="The cuts of 'x'"):
        Feature(Column("x"), pa.array(cuts), True)
