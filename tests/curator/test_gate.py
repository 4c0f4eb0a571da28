"""The gate believes its own tables and its ledger, and neither the request nor the job that answers it."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from pinqpy import PrivateTable, QueryError, agg, col
from pinqpy.curator.local import LocalCurator
from pinqpy.expressions.tree import Column
from pinqpy.mechanisms.additive import noisy_totals
from pinqpy.mechanisms.moments import Moments, noisy_moments
from pinqpy.mechanisms.subtotals import Subtotals, noisy_subtotals
from pinqpy.plan.tables import Kind
from pinqpy.plan.totals import Grid, Groups, Octaves, PowerSum, WeightedCount
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.gate import Gate
from pinqpy.privacy.noise import Laplace
from pinqpy.privacy.purse import Purse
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


ROWS = WeightedCount(None, 1)


@contextmanager
def paid(table, cost):
    """What a job on `table` gets."""
    curator = table._curator
    prepared = curator.gate.prepare([table._plan])
    with curator.gate.execute(prepared, curator.charge(prepared, cost, "test")) as access:
        yield access


def test_a_job_cannot_spend_more_than_was_charged():
    table = PrivateTable({"x": [1]}, epsilon=9, delta=1e-5)
    with paid(table, Cost(1, 1e-6)) as access:
        rows = access.table(table._plan)
        noisy_totals(rows, [(ROWS, Cost(0.5))] * 2)
        for more in Cost(1e-9), Cost(rho=1e-9), Cost(delta=2e-6):
            with pytest.raises(PermissionError, match="would spend"):
                door.pay(rows, more)


def test_a_job_reads_only_what_its_charge_covers():
    table = PrivateTable({"x": [1, 2]}, epsilon=9, keys={"x": [1, 2]})
    parts = table.partition("x")
    with paid(parts[1], Cost(1)) as access:
        assert noisy_totals(access.table(parts[1].where("x > 0")._plan), [(ROWS, Cost(0.5))])
        for other in table, parts[2], parts[1].allocate(epsilon=0.1):
            with pytest.raises(PermissionError, match="not paid for"):
                noisy_totals(access.table(other._plan), [(ROWS, Cost(0.1))])
    gate = table._curator.gate
    purse = Purse(gate.prepare([parts[1]._plan]).account, Cost(1))
    with pytest.raises(PermissionError, match="another query"), gate.execute(gate.prepare([table._plan]), purse):
        pass


def test_a_job_sees_no_private_row_and_no_exact_total():
    table = PrivateTable({"x": [1] * 4321}, epsilon=9)
    with paid(table, Cost(1)) as access:
        assert "4321" not in repr(access.table(table._plan).totals(ROWS))
        for read in access.public_rows, lambda plan: access.public_totals(plan, ROWS):
            with pytest.raises(PermissionError, match="exactly"):
                read(table._plan)
            with pytest.raises(QueryError, match="another table"):
                read(replace(table._plan, protects=Kind.PUBLIC))


def test_mechanisms_refuse_totals_that_their_proofs_do_not_cover():
    table, x = PrivateTable({"x": [1]}, rho=9, unit="x"), Column("x")
    for cost, measure in (Cost(1), ROWS), (Cost(rho=1), Octaves(x, 1)):
        with paid(table, cost) as access, pytest.raises(PermissionError):
            noisy_totals(access.table(table._plan).grouped(Groups(), 1, euclidean=True), [(measure, cost)])
    with paid(table, Cost(1)) as access:
        with pytest.raises(QueryError, match="contribution bound"):
            noisy_totals(access.table(table._plan), [(ROWS, Cost(1))])
        with pytest.raises(PermissionError, match="from 0 to 1"):
            signed = Moments(x, 8, Grid(-1, 1, 0, 1, 8), 1)
            noisy_moments(access.table(table._plan).grouped(Groups(), 1), [(signed, Cost(1))])


def test_a_job_cannot_make_up_cells_or_powers_or_people():
    class Doubled(Moments):
        def cells(self, *totals):
            return 2 * super().cells(*totals)

    table = PrivateTable({"x": [1]}, epsilon=9)
    with paid(table, Cost(1)) as access:
        with pytest.raises(PermissionError, match="no proof"):
            noisy_moments(access.table(table._plan), [(Doubled(None, 1), Cost(1))])
        everyone = [Subtotals("all", np.zeros(1, int), 1, Cost(1))]
        with pytest.raises(PermissionError, match="no proof"):
            noisy_subtotals(access.table(table._plan), Doubled(None, 1), everyone)
        with pytest.raises(PermissionError, match="lengthen"):
            noisy_subtotals(access.table(table._plan).grouped(Groups(), euclidean=True), Moments(None, 1), everyone)
        with pytest.raises(PermissionError, match="privacy unit"):
            access.table(table._plan).activity((0, 1))
    with pytest.raises(PermissionError, match="powers"):
        PowerSum(Column("x"), Grid(0, 10, 0, 10, 10), 0)


def test_the_optimiser_counts_no_private_rows_and_misstates_no_type():
    table, keys = PrivateTable({"x": [1]}, epsilon=9), (Column("x"),)
    with pytest.raises(PermissionError, match="exactly"):
        table._curator.catalog.repeats(table._plan, keys)
    with pytest.raises(QueryError, match="another table"):
        table._curator.catalog.repeats(replace(table._plan, protects=Kind.PUBLIC), keys)
    with pytest.raises(PermissionError, match="columns"):
        table._plan.described(PrivateTable({"x": ["a"]}, epsilon=9).schema)


def test_no_row_is_read_before_the_charge(monkeypatch):
    table, execute, spent = PrivateTable({"x": [1]}, epsilon=1), LocalCurator.execute, []
    monkeypatch.setattr(
        LocalCurator, "execute", lambda *args: spent.append(table.budget.spent.epsilon) or execute(*args)
    )
    table.noisy_count(epsilon=0.25)
    assert spent == [0.25]


def test_the_history_has_each_answer_with_its_margins_notes_and_measurements():
    table = PrivateTable({"x": [1, 2] * 500, "g": ["a", "b"] * 500}, epsilon=9, keys={"g": ["a", "b"]})
    first = table.group_by("g").noisy_aggregate(n=agg.count(), mean=agg.average("x"), epsilon=2)
    count = table.noisy_count(epsilon=0.5)
    grouped, counted = table.budget.history()
    assert first.notes
    assert repr(grouped.release) == repr(first)
    assert grouped.release.intervals() == first.intervals()
    assert sum(one.cost.epsilon for one in grouped.measurements) == 2
    [measurement] = counted.measurements
    assert (measurement.values.item(), measurement.noise) == (count, Laplace(2))
    with pytest.raises(QueryError, match="95%"):
        grouped.release.intervals(0.99)


@pytest.mark.parametrize("unit", [None, "id"])
def test_the_history_does_not_show_whether_a_key_was_left_out(unit):
    """So small an ε gives the hidden key's total more than 64 bits of noise."""

    def recorded(ids):
        table = PrivateTable({"id": ids, "g": ["a"] * len(ids)}, epsilon=1, delta=1e-6, unit=unit)
        table.where("id = 7").group_by("g").noisy_count(epsilon=1e-25, delta=1e-20)
        return [(one.values.dtype, one.values.shape) for one in table.budget.history()[0].measurements]

    assert recorded([1, 2]) == recorded([1, 2, 7]) != []


@pytest.mark.filterwarnings("error")
def test_arithmetic_on_private_rows_gives_no_warning():
    with paid(PrivateTable({"x": [1]}, epsilon=1), Cost(1)):
        assert np.isnan(np.zeros(1) / 0).all()


def test_a_plan_that_is_made_along_the_way_is_analysed_without_the_others(monkeypatch):
    """Or a server's slot would have to allow for the square of their number."""
    table, sizes, prepare = PrivateTable({"u": [1, 2], "x": [1, 2]}, epsilon=9, unit="u"), [], Gate.prepare
    monkeypatch.setattr(Gate, "prepare", lambda gate, plans: sizes.append(len(plans)) or prepare(gate, plans))
    table.sql(f"SELECT {', '.join(f'COUNT(DISTINCT x + {i})' for i in range(9))} FROM t", epsilon=1)
    assert sizes.count(1) >= 9 and sum(size > 1 for size in sizes) == 1


@pytest.mark.parametrize("outlier", [[], [10**12]])
def test_no_row_makes_a_grouping_by_more_keys_than_numpy_has_axes_fail(outlier):
    values = [1] * 100 + outlier
    table = PrivateTable({"u": range(len(values)), "x": values}, epsilon=99, delta=1e-3, unit="u")
    by = {f"k{i}": col("x") + i for i in range(70)}
    for keys in None, {name: [i + 1] for i, name in enumerate(by)}:
        found = table.group_by(**by, keys=keys).noisy_count(epsilon=20, max_rows=1).to_arrow()
        assert found["k69"][0].as_py() == 70
