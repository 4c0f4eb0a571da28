from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from harness.replay import replay
from pinqpy import PrivateTable, QueryError, connect
from pinqpy.api.extension import curator_of, plan_of
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.engine.streamed.source import LARGE
from pinqpy.expressions.tree import Column
from pinqpy.mechanisms.exchange import in_rho
from pinqpy.mechanisms.marginals import Candidate, Marginals
from pinqpy.mechanisms.trees.features import Feature
from pinqpy.plan.queries import TableQuery
from pinqpy.privacy.conversion import epsilon_of
from pinqpy.privacy.cost import Cost
from pinqpy.publish import synthesize
from pinqpy.publish.synthesis.cells import Among
from pinqpy.publish.synthesis.query import query_for
from pinqpy.server.work.synthesis import KEPT_ROWS
from pinqpy.strategy.jobs import Findings, Job, prepare

pytestmark = pytest.mark.usefixtures("seeded")

BUDGETS = [{"rho": 1}, {"epsilon": 1}, {"epsilon": 1, "delta": 1e-3}]


def people(newcomer_rows):
    random = np.random.default_rng(0)
    rows = [{"u": i, "a": i % 2 == 0, "b": i % 4 == 0, "x": float(random.integers(500))} for i in range(1, 400)]
    return pa.Table.from_pylist(rows + [{"u": 0, "a": False, "b": True, "x": 7.0}] * newcomer_rows)


@pytest.mark.parametrize("budget", BUDGETS, ids=["rho", "pure", "approximate"])
@pytest.mark.parametrize(
    "unit, limit", [(False, {}), (True, {"max_rows": 3}), (True, {})], ids=["rows", "given", "found"]
)
def test_a_newcomer_takes_most_of_the_cost_and_no_more(budget, unit, limit):
    def ask(table):
        model = synthesize(table, ["a", "b", "x"], marginals=[["a", "b"]], **budget, **limit)
        return model.cost, model.sample(50, seed=0).to_pydict()

    opening = {"bounds": {"x": (0, 500)}, "unit": "u" if unit else None} | budget
    (cost, _), [loss] = replay(ask, *(PrivateTable(people(rows), **opening) for rows in (0, 8 if unit else 1)))
    loss.check(cost)
    assert loss.spent(cost) > 0.8


def test_the_width_in_which_a_column_is_packed_does_not_show():
    small, large = (PrivateTable({"x": [1] * 99 + [last]}, epsilon=1) for last in (1, 10**6))
    assert plan_of(small).schema == plan_of(large).schema
    assert synthesize(small, epsilon=1).sample(1)["x"].type == pa.int64()


def test_a_server_allows_for_binning_anew_wherever_the_engine_does_so():
    assert KEPT_ROWS <= LARGE


def test_a_server_gives_a_model_of_every_type(serve):
    steps = np.arange(3_000)
    data = pa.table({
        "text": np.where(steps % 3, "a", "b"), "byte": (steps % 3).astype(np.uint8), "price": steps % 3 + 0.99,
        "day": pa.array(steps.astype("M8[D]")), "at": steps.astype("M8[s]"), "wait": steps.astype("m8[us]"),
        "clock": pa.array(steps, pa.time64("us")),
    })  # fmt: skip
    table = PrivateTable(data, epsilon=9, delta=1e-6)
    server = serve(curator_of(table))
    remote = connect(server.url, token=server.token(epsilon=9, delta=1e-6))["t"]
    model = synthesize(remote, marginals=[["text", "byte"]], impossible=[{"text": "a", "byte": 0}], epsilon=8)
    rows = model.sample(seed=0)
    assert rows.schema == data.schema and model.quality().warning is None and table.budget.spent.epsilon == 8
    assert {tuple(row.values()) for row in rows.select(["text", "byte"]).to_pylist()} >= {("b", 0), ("a", 1), ("a", 2)}
    assert set(rows["price"].to_pylist()) == {0.99, 1.99, 2.99}


@pytest.mark.parametrize(
    "change",
    [
        lambda query: {"marginals": ((0, 7),)},
        lambda query: {"target": -1},
        lambda query: {"columns": query.columns[:1] * 2},
        lambda query: {"columns": (replace(query.columns[0], search="range"),)},
        lambda query: {"columns": (replace(query.columns[1], cells=replace(query.columns[1].cells, name="a")),)},
        lambda query: {"impossible": ((Among("x", pa.array(["7"]), False),),)},
        lambda query: {"impossible": ((Among("x", pa.array([7.0]), True),),)},
    ],
)
def test_a_query_that_would_fail_on_the_rows_cannot_be_made(change):
    query = query_for(plan_of(PrivateTable(people(0), epsilon=1)), None, ["a", "x"], (), None, ())
    with pytest.raises(QueryError):
        replace(query, **change(query))


def test_the_engine_gives_the_same_model_when_it_cannot_keep_the_rows(monkeypatch):
    def ask(large):
        monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", 70)
        monkeypatch.setattr("pinqpy.engine.execution.Execution.is_large", lambda *_: large)
        return synthesize(PrivateTable(people(5), rho=1, unit="u"), rho=1, max_rows=2).sample(9, seed=0).to_pydict()

    _, [loss] = replay(ask, False, True)
    assert not loss.rho and not any(loss.ranges)


class Probe(TableQuery):
    pass


def probe(table, act, **budget):
    """Runs `act` as a job would."""

    class ProbeJob(Job):
        def __init__(self, query, context):
            self.source = context.settle(query.source)[0]

        def run(self, access, cost):
            act(access.table(self.source), cost)
            return Findings().answer({})

        def explain(self, cost):
            return []

    prepare.register(Probe, ProbeJob)
    curator_of(table).answer(
        Probe(plan_of(table), None), RequestedBudget(*map(budget.get, ("epsilon", "delta", "rho")))
    )


def marginals_of(table):
    return Marginals(table, [Feature(Column("a"), pa.array([False, True]), False)])


OVER, UNDER = Candidate((0,), np.full(4, 10**6), 0, 3), Candidate((0,), np.zeros(4), 0, 3)


@pytest.mark.parametrize("budget", BUDGETS[:2], ids=["rho", "pure"])
def test_a_row_that_raises_one_score_and_lowers_another_takes_the_whole_cost_of_a_choice(budget):
    def ask(table):
        probe(table, lambda rows, cost: marginals_of(rows).worst([OVER, UNDER], cost), **budget)

    _, [loss] = replay(ask, *(PrivateTable(people(rows), **budget) for rows in (0, 1)))
    assert loss.spent(Cost(**budget)) == pytest.approx(1)


@pytest.mark.parametrize(
    "act",
    [
        lambda rows, cost: [marginals_of(rows).worst([OVER, UNDER], cost) for _ in range(2)],
        lambda rows, cost: marginals_of(rows).worst([UNDER._replace(expected=np.zeros((9, 4)))], cost),
        lambda rows, cost: [in_rho(rows, cost, Fraction(0)) for _ in range(2)],
        lambda rows, cost: in_rho(rows, cost * Fraction(1, 2), Fraction(0)),
        lambda rows, cost: marginals_of(in_rho(rows, cost, Fraction(0))[0].table(rows.source)).measure([((0,), cost)]),
    ],
)
def test_a_job_gets_no_more_than_the_proofs_cover(act):
    with pytest.raises(PermissionError):
        probe(PrivateTable(people(0), **BUDGETS[2]), act, **BUDGETS[2])


def test_an_exchange_keeps_within_epsilon_and_delta_and_needs_stability_1():
    def act(rows, cost):
        access, bought = in_rho(rows, cost, cost.delta / 2)
        assert 0.99 < epsilon_of(bought.rho, cost.delta - bought.delta) <= 1
        marginals_of(access.table(rows.source)).measure([((0,), bought)])

    table = PrivateTable(people(0), epsilon=9, delta=9e-3)
    probe(table, act, **BUDGETS[2])
    with pytest.raises(PermissionError, match="stability 1"):
        probe(table.concat(table), act, **BUDGETS[2])
    assert synthesize(table.concat(table), ["a", "b", "x"], **BUDGETS[2]).cost.epsilon == 1
