"""What queries cost, through the public API."""

import copy
import math
import os
import pickle
import threading

import pytest

from pinqpy import BudgetExceeded, Database, DataError, PrivateTable, QueryError, agg, col, create_ledger

DATA = {"u": [1, 1, 2, 3], "k": ["a", "b", "a", "b"], "x": [1, 2, 3, 4]}
KEYS = {"k": ["a", "b"]}


def table(**options):
    return PrivateTable(DATA, keys=KEYS, **options)


@pytest.mark.parametrize(
    "total, costs", [(0.3, [0.1] * 3), (1, [0.1, 0.9]), (1, [1 / 7] * 7), (0.7, [0.7 / 300] * 300)]
)
def test_a_budget_is_spent_to_the_last_query_and_no_further(total, costs):
    t = table(epsilon=total)
    for cost in costs:
        t.noisy_count(epsilon=cost)
    with pytest.raises(BudgetExceeded):
        t.noisy_count(epsilon=min(costs))
    with pytest.raises(BudgetExceeded):
        t.noisy_count(epsilon=t.budget.remaining.epsilon)


@pytest.mark.parametrize("budget", [{"epsilon": 1}, {"rho": 0.3}])
def test_what_remains_can_be_spent(budget):
    t = table(**budget)
    t.noisy_count(epsilon=1 / 3)
    t.noisy_count(epsilon=t.budget.remaining.epsilon)
    assert t.budget.remaining.epsilon == 0


def test_a_refusal_names_the_amounts_and_costs_nothing():
    t = table(epsilon=2)
    t.noisy_count(epsilon=1.7)
    with pytest.raises(BudgetExceeded, match=r"0\.5, and 0\.3 of 2 remains") as refusal:
        t.noisy_count(epsilon=0.5)
    assert (refusal.value.asked.epsilon, refusal.value.remaining.epsilon) == (0.5, 0.3)
    assert t.noisy_count(epsilon=0.3).cost.epsilon == 0.3


@pytest.mark.parametrize(
    "options",
    [
        *({name: bad} for name in ("epsilon", "rho", "within") for bad in (math.nan, math.inf, -1, 0, "1", True)),
        *({"epsilon": 1, "delta": bad} for bad in (math.nan, math.inf, -1e-9, 1)),
        *({"epsilon": 1, "max_rows": bad} for bad in (0, -1, 1.5, True)),
        *({"epsilon": 1, "bounds": bad} for bad in ((5, 1), (0, math.inf), (math.nan, 1), (1,), "ab", (0, 1e200))),
        {},
        {"epsilon": 1, "rho": 1},
        {"epsilon": 1, "within": 1},
        {"epsilom": 1},
    ],
    ids=str,
)
def test_bad_arguments_are_refused_before_the_charge(options):
    t = table(rho=10, delta=1e-6, unit="u")
    with pytest.raises(QueryError):
        t.noisy_sum("x", **{"bounds": (0, 5), "max_rows": 2, **options})
    assert t.budget.spent.rho == 0 and t.budget.history() == []


def test_several_aggregates_cost_what_was_asked():
    t = table(epsilon=2, bounds={"x": (0, 5)})
    release = t.noisy_aggregate(n=agg.count(), s=agg.sum("x"), a=agg.average("x"), m=agg.median("x"), epsilon=1)
    assert release.cost.epsilon == t.budget.spent.epsilon == 1


def test_the_charge_comes_before_the_first_row_and_is_not_refunded(monkeypatch):
    t = table(epsilon=1)

    def interrupted(*_, **__):
        assert t.budget.spent.epsilon == 0.25
        raise KeyboardInterrupt

    monkeypatch.setattr("pinqpy.engine.execution.Execution.stream", interrupted)
    with pytest.raises(KeyboardInterrupt):
        t.noisy_count(epsilon=0.25)
    [record] = t.budget.history()
    assert record.cost.epsilon == 0.25 and record.answer is None


def test_parts_cost_their_maximum_at_any_depth():
    t = table(epsilon=1)
    parts = t.partition("k")
    parts["a"].noisy_count(epsilon=0.5)
    deep = parts["b"]
    for _ in range(600):
        deep = deep.partition(col("x") > 2)[True]
    deep.noisy_count(epsilon=0.3)
    assert (t.budget.spent.epsilon, parts["a"].budget.remaining.epsilon, deep.budget.remaining.epsilon) == (
        0.5,
        0.5,
        0.7,
    )
    t.partition("k")["b"].noisy_count(epsilon=0.1)  # each call of partition is a new one
    assert t.budget.spent.epsilon == 0.6


def test_a_query_on_two_parts_is_charged_above_both_or_not_at_all():
    t = table(epsilon=1)
    a, b = t.partition("k").values()
    a.noisy_count(epsilon=0.8)
    with pytest.raises(BudgetExceeded):
        a.concat(b).noisy_count(epsilon=0.3)
    assert (a.budget.remaining.epsilon, b.budget.remaining.epsilon) == (0.2, 1)
    b.concat(t).noisy_count(epsilon=0.2)
    assert t.budget.remaining.epsilon == 0


@pytest.mark.parametrize("column, max_parts, spent", [("k", None, 0.5), ("k", 1, 0.3), ("k", 2, 0.5), ("u", None, 0.3)])
def test_a_person_pays_for_each_part_that_they_can_be_in(column, max_parts, spent):
    t = table(epsilon=1, unit="u")
    parts = t.partition(column, keys=sorted(set(DATA[column]))[:2], max_parts=max_parts)
    for part, cost in zip(parts.values(), (0.3, 0.2), strict=True):
        part.noisy_count(epsilon=cost, max_rows=1)
    assert t.budget.spent.epsilon == spent


def test_an_allocation_caps_everything_that_reads_it():
    t = table(epsilon=10)
    a, b = t.allocate(epsilon=0.1), t.allocate(epsilon=0.1)
    for reader in (a, a.concat(b), t.concat(a), a.concat(b).partition("k")["a"], t.join(a, "u", max_matches=1)):
        with pytest.raises(BudgetExceeded):
            reader.noisy_count(epsilon=5)
    with pytest.raises(BudgetExceeded):
        a.sql("SELECT COUNT(*) FROM t", epsilon=5)
    a.concat(b).noisy_count(epsilon=0.06)
    assert (a.budget.remaining.epsilon, b.budget.remaining.epsilon, t.budget.spent.epsilon) == (0.04, 0.04, 0.06)
    t.noisy_count(epsilon=1)
    assert (len(a.budget.history()), len(t.budget.history()), a.budget.total.epsilon) == (1, 2, 0.1)


def test_tables_with_separate_budgets_do_not_combine():
    with pytest.raises(QueryError, match="separate budgets"):
        table(epsilon=1).concat(table(epsilon=1))


def test_unknown_keys_take_their_share_of_delta():
    t = table(epsilon=2, delta=1e-6)
    assert t.group_by("x").noisy_count(epsilon=0.5).cost.delta == 2.5e-7
    assert t.group_by("k").noisy_count(epsilon=0.5).cost.delta == 0
    assert t.allocate(epsilon=0.2).budget.total.delta == 1e-7
    assert t.allocate(epsilon=50).budget.total.delta == 1e-6
    groups = table(rho=0.5, delta=1e-6).group_by("x")
    assert groups.noisy_count(epsilon=0.5).cost.delta == groups.noisy_count(rho=0.125).cost.delta == 2.5e-7
    with pytest.raises(QueryError, match="needs public keys"):
        table(epsilon=1).group_by("x").noisy_count(epsilon=1)


def test_a_zcdp_budget():
    t = table(rho=1)
    assert t.noisy_count(epsilon=0.5).cost.rho == 0.125
    assert t.noisy_select([1, 2], lambda c: col("x") == c, epsilon=1) in (1, 2)
    assert t.budget.spent.rho == 0.625  # permute-and-flip pays ε²/2, not ε²/8
    assert t.budget.remaining.epsilon == pytest.approx(0.75**0.5)
    once, twice = (u.explain(n=agg.count(), rho=1e-4).margins[0].size for u in (t, t.concat(t)))
    assert twice / once == pytest.approx(2, abs=0.02)


def test_a_zcdp_budget_stated_as_epsilon_and_delta_reads_back():
    budget = Database(epsilon=2, delta=1e-6, zcdp=True).budget
    assert budget.total.rho > 0 and budget.guarantee() == budget.guarantee(delta=1e-6) == (2, 1e-6)
    assert budget.guarantee(delta=1e-3).epsilon < 2
    with pytest.raises(QueryError, match="above its own"):
        budget.guarantee(delta=1e-9)
    assert Database(epsilon=1, delta=1e-8).budget.guarantee() == (1, 1e-8)


@pytest.mark.parametrize("budget, currency", [({"epsilon": 9}, "epsilon"), ({"rho": 9}, "rho")])
def test_within_spends_the_least_that_reaches_the_margin(budget, currency):
    t = table(**budget, unit="u", bounds={"x": (0, 5)})
    total = t.noisy_sum("x", within=100, max_rows=2)
    assert total.interval()[1] - total <= 100
    less = t.explain(s=agg.sum("x"), max_rows=2, **{currency: getattr(total.cost, currency) * 0.998})
    assert less.margins[0].size > 100
    for unknown in (lambda: t.noisy_sum("x", within=9), lambda: t.noisy_average("x", within=1, max_rows=1)):
        with pytest.raises(QueryError, match="known in advance"):
            unknown()


def test_explaining_is_free_and_reads_no_row(monkeypatch):
    t = table(epsilon=1, delta=1e-6, unit="u")
    monkeypatch.setattr("pinqpy.engine.execution.Execution.stream", None)
    named = {"n": agg.count(), "a": agg.average("x"), "m": agg.median("x"), "d": agg.count_distinct("k")}
    explanation = t.where(col("x") > 0).group_by("x").explain(named, epsilon=0.5)
    assert t.budget.spent.epsilon == 0
    assert sum(step.cost.epsilon for step in explanation.steps) == pytest.approx(0.5)
    assert {margin.name for margin in explanation.margins} == set(named)
    assert all(word in str(explanation) for word in ("where x > 0", "select keys", "find max_rows", "in ranks"))


def test_the_history_has_each_query_with_its_answer(tmp_path):
    create_ledger(tmp_path / "t.ledger", epsilon=1)
    t = table(epsilon=1, ledger=tmp_path / "t.ledger")
    count, groups = t.where(col("x") > 1).noisy_count(epsilon=0.1), t.group_by("k").noisy_count(epsilon=0.2)
    again = table(epsilon=1, ledger=tmp_path / "t.ledger").budget
    first, second = again.history()
    assert (first.answer, first.cost.epsilon, second.answer) == (count, 0.1, groups.to_arrow())
    assert "x > 1" in first.query and first.time <= second.time and again.remaining.epsilon == 0.7
    for other in ({"epsilon": 2}, {"epsilon": 1, "unit": "u"}, {"epsilon": 1, "rows_per_unit": 2}):
        with pytest.raises(DataError):
            table(ledger=tmp_path / "t.ledger", **other)


def test_threads_never_overspend():
    t, answers = table(epsilon=1), []

    def spend():
        with pytest.raises(BudgetExceeded):
            while True:
                answers.append(t.noisy_count(epsilon=0.01))

    threads = [threading.Thread(target=spend) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(answers) == 100


def test_a_budget_in_memory_cannot_be_duplicated():
    t = table(epsilon=1)
    for duplicate in (pickle.dumps, copy.deepcopy):
        with pytest.raises(QueryError, match="ledger="):
            duplicate(t)
    copy.copy(t).noisy_count(epsilon=1)
    assert t.budget.remaining.epsilon == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("on_disk", [True, False])
def test_children_after_fork_share_a_file_and_not_their_noise(tmp_path, on_disk):
    create_ledger(tmp_path / "t.ledger", epsilon=1)
    t = table(epsilon=1, ledger=tmp_path / "t.ledger" if on_disk else None)
    for child in "ab":
        if not (pid := os.fork()):
            try:
                (tmp_path / child).write_text(repr(float(t.noisy_sum("x", (0, 1e9), epsilon=0.25))))
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
    answers = {path.read_text() for path in tmp_path.glob("[ab]")}  # equal by chance once in 10¹⁰
    assert (len(answers), t.budget.spent.epsilon) == ((2, 0.5) if on_disk else (0, 0))


def test_what_is_shown_to_remain_is_never_more_than_does():
    table = PrivateTable({"x": [1]}, epsilon=1)
    table.noisy_count(epsilon=1 / 3)
    with pytest.raises(BudgetExceeded, match=r"0\.6666666666 of 1 remains"):
        table.noisy_count(epsilon=1)
    assert str(table.budget.remaining) == "ε = 0.666666" and "remaining ε = 0.666666" in repr(table.budget)
    table.noisy_count(epsilon=0.666666)
