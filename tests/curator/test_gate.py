"""The curator believes its own tables and its ledger, and not the request."""

from dataclasses import replace

import pytest

from pinqpy import PrivateTable, QueryError
from pinqpy.plan.tables import Kind
from pinqpy.strategy.aggregate import AggregateJob


def test_a_query_that_takes_what_remains_is_calibrated_to_that(monkeypatch):
    run, costs = AggregateJob.run, []
    monkeypatch.setattr(AggregateJob, "run", lambda job, rows, cost: costs.append(cost) or run(job, rows, cost))
    PrivateTable({"x": [1]}, epsilon=1).noisy_count(epsilon=1 + 1e-10)
    assert [cost.epsilon for cost in costs] == [1]


@pytest.mark.parametrize(
    "person, claim", [({"rows_per_unit": 3}, {"rows_per_unit": 1}), ({"unit": "x"}, {"protects": Kind.ROWS})]
)
def test_a_plan_cannot_say_what_a_person_is(person, claim):
    table = PrivateTable({"x": [1]}, epsilon=1, **person)
    with pytest.raises(QueryError, match="another table"):
        table._then(replace(table._plan, **claim)).noisy_count(epsilon=1)
    assert not table.budget.history()


def test_a_delta_is_paid_if_it_is_asked_for_or_needed():
    table = PrivateTable({"x": [1]}, epsilon=10, delta=1e-5)
    assert table.noisy_count(epsilon=1).cost.delta == 0
    assert table.noisy_count(epsilon=1, delta=3e-6).cost.delta == 3e-6
    assert table.group_by("x").noisy_count(epsilon=1).cost.delta == 1e-6
    assert table.budget.spent.delta == 4e-6
