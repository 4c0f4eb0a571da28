"""No query loses more privacy between neighbours than it was charged, and on the worst ones it loses all of it."""

from fractions import Fraction
from functools import partial
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness import generated
from harness.replay import loss_between, recording, replay
from harness.rows import rows_of
from pinqpy import Database, PrivateTable, agg, col, public
from pinqpy.stream import RunningCount, RunningHistogram, RunningSum
from pinqpy.validity import ReusableHoldout

pytestmark = pytest.mark.usefixtures("seeded")


def small_slices(patch, rows):
    patch.setattr("pinqpy.engine.slices.SLICE_ROWS", rows)
    patch.setattr("pinqpy.engine.slices.THREADS", 3)


@pytest.mark.parametrize("unit, people", [(False, False), (True, False), (True, True)], ids=["rows", "cut", "people"])
@settings(max_examples=generated.EXAMPLES // 2)
@given(data=st.data(), records=generated.rows, budget=st.sampled_from(list(generated.BUDGETS)))
def test_generated_queries_stay_within_their_cost(data, records, budget, unit, people):
    plan, question = data.draw(generated.plans(people)), data.draw(generated.questions(people, budget))
    versions = [records, *generated.neighbours(records, unit)]
    with pytest.MonkeyPatch.context() as patch:
        small_slices(patch, data.draw(st.sampled_from([1, 3, 1000, 1000])))
        # Without a unit, a row of t is in `other` too, and is one person in both.
        databases = [generated.open_database(rows, generated.BUDGETS[budget][0], unit) for rows in versions]
        answer, losses = replay(lambda database: question(plan(database)), *databases)
    for loss in losses:
        loss.check(answer.cost)


@pytest.mark.parametrize("unit", [False, True])
@settings(max_examples=generated.EXAMPLES // 2)
@given(plan=generated.plans(people=False), records=generated.rows)
def test_a_person_changes_no_more_rows_than_the_stability(plan, records, unit):
    table, *others = (
        plan(generated.open_database(rows, {"epsilon": 1}, unit))
        for rows in (records, *generated.neighbours(records, unit))
    )
    ours = rows_of(table)
    for other in others:
        theirs = rows_of(other)
        assert (ours - theirs).total() + (theirs - ours).total() <= table.stability == other.stability


@pytest.mark.parametrize("unit, people", [(False, False), (True, False), (True, True)], ids=["rows", "cut", "people"])
@settings(max_examples=generated.EXAMPLES // 6)
@given(data=st.data(), records=generated.dated_rows)
def test_a_person_loses_no_more_than_their_own_periods_have_spent(data, records, unit, people):
    plan, question = data.draw(generated.plans(people, 2, dated=True)), data.draw(generated.questions(people, "delta"))
    versions = [records, *generated.neighbours(records, unit)]
    databases = [generated.open_dated(rows, generated.BUDGETS["delta"][0], unit) for rows in versions]
    assume(plan(databases[0]).budget.by_period().num_rows)
    answer, losses = replay(lambda database: question(plan(database)), *databases)
    paid = {row["period"] for row in databases[0].budget.by_period().to_pylist() if row["spent"]}
    for position, (fewer, loss) in enumerate(zip(versions[1:], losses, strict=True)):
        theirs = [row for row in records if row not in fewer] if unit else [records[position]]
        loss.check(answer.cost)
        assert paid & generated.periods_of(theirs) or loss.spent(answer.cost) == loss.delta == 0


@pytest.mark.parametrize("unit, people", [(False, False), (True, False), (True, True)], ids=["rows", "cut", "people"])
@settings(max_examples=generated.EXAMPLES // 6)
@given(data=st.data(), records=generated.dated_rows, only=st.none() | st.sets(st.integers(0, 3)))
def test_a_person_outside_the_periods_that_pay_changes_no_row_however_they_were_inferred(
    data, records, only, unit, people
):
    plan = data.draw(generated.plans(people, dated=True))

    def seen(rows):
        table = plan(generated.open_dated(rows, {"epsilon": 1}, unit))
        return table._then(table._curator.catalog.restrict(table._plan, only))

    table = seen(records)
    paid = set(table.budget.by_period()["period"].to_pylist())
    for position, fewer in enumerate(generated.neighbours(records, unit)):
        if not paid & generated.periods_of(
            [row for row in records if row not in fewer] if unit else [records[position]]
        ):
            assert rows_of(seen(fewer)) == rows_of(table)


@pytest.mark.parametrize("people", [False, True])
@settings(max_examples=generated.EXAMPLES // 6)
@given(data=st.data(), records=generated.dated_rows)
def test_the_periods_that_are_inferred_hold_every_row_that_matters(data, records, people):
    table = data.draw(generated.plans(people, dated=True))(generated.open_dated(records, {"epsilon": 1}, people))
    with mock.patch("pinqpy.optimize.periods._beneath", lambda step, _: [[]] * len(step.inputs)):
        in_all_periods = rows_of(table)
    assert rows_of(table) == in_all_periods


def test_the_two_zeros_do_not_double_the_matches_that_a_join_keeps():
    def joined(zeros):
        database = Database(epsilon=1)
        left = database.add_private("a", {"x": [0.0, -0.0] * 2, "y": [0.0, 0.0, -0.0, -0.0]})
        right = database.add_private("b", dict.fromkeys("xy", pa.array([0.0] * zeros, pa.float64())))
        return left.join(right, on=[(col(name) ** -1,) * 2 for name in "xy"], max_matches=1)

    assert [rows_of(joined(zeros)).total() for zeros in (0, 1)] == [0, 1]


def pair(rows, extra, **options):
    """A table, and the same with one more person."""
    columns = {name: [row[i] for row in rows + extra] for i, name in enumerate(("u", "k", "x"))}
    fewer = {name: values[: len(rows)] for name, values in columns.items()}
    return [PrivateTable(data, **options) for data in (fewer, columns)]


CROWD = [(u, u % 2, 5) for u in range(8)]
X = col("x")
SUM = agg.sum("x", (-3, 10))
WORST = {
    "count": lambda t, **cost: t.noisy_count(**cost),
    "sum": lambda t, **cost: t.noisy_sum("x", (-3, 10), **cost),
    "negative sum": lambda t, **cost: t.noisy_sum(-X, (-10, 3), **cost),
    "float sum": lambda t, **cost: t.noisy_sum(X / 1, (0, 10), **cost),
    "average": lambda t, **cost: t.noisy_average("x", (1, 10), **cost),
    "variance": lambda t, **cost: t.noisy_variance("x", (1, 10), **cost),
    "count and sum": lambda t, **cost: t.noisy_aggregate(n=agg.count(), s=agg.sum("x", (0, 10)), **cost),
    "null": lambda t, **cost: t.noisy_aggregate(n=agg.count(), a=agg.average(X.null_if(99), (0, 10)), **cost),
    "share": lambda t, **cost: t.noisy_aggregate(a=SUM, b=SUM.where(X > 50), **cost),
    "groups": lambda t, **cost: t.group_by("k", keys=[0, 1]).noisy_count(**cost),
    "select": lambda t, **cost: _select(t, **cost),
    "self-concat": lambda t, **cost: t.concat(t).noisy_count(**cost),
}


def _select(table, **cost):
    return table.noisy_select([-1, 1], lambda sign: sign * X, bounds=(-2, 7), **cost)


@pytest.mark.parametrize("name", WORST)
@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("person", [{}, {"rows_per_unit": 3}, {"unit": "u"}], ids=["row", "rows", "unit"])
def test_the_worst_neighbour_takes_the_whole_cost(name, currency, person):
    extra = [(100, 0, 99)] * (person.get("rows_per_unit", 1) if "unit" not in person else 7)
    tables = pair(CROWD, extra, **{currency: 10}, **person)
    limit = {"max_rows": 3} if "unit" in person else {}
    _, [loss] = replay(lambda table: WORST[name](table, **{currency: 0.5}, **limit), *tables)
    assert loss.spent(tables[0].budget.spent) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("person", [{"rows_per_unit": 3}, {"unit": "u"}], ids=["rows", "unit"])
def test_the_worst_neighbour_takes_all_that_a_median_spends_on_its_answer(currency, person):
    tables = pair([(u, 0, 2 + u % 9) for u in range(90)], [(100, 0, 2)] * 3, **{currency: 10}, **person)
    limit = {"max_rows": 3} if "unit" in person else {}
    answer, [loss] = replay(lambda table: table.noisy_median(X - 1.5, (0, 10), **{currency: 1}, **limit), *tables)
    assert 0.96 < loss.spent(answer.cost) <= 1


@pytest.mark.parametrize("x", [10, 10**6], ids=["equal rows are counted once", "an outlier stops that"])
@pytest.mark.parametrize("name", ["noisy_average", "noisy_variance"])
def test_the_worst_neighbour_takes_the_whole_cost_among_many_equal_rows(name, x):
    tables = pair([(u, u % 2, 1 + u % 9) for u in range(600)], [(1000, 0, x)], epsilon=10)
    _, [loss] = replay(lambda t: getattr(t.group_by("k", keys=[0, 1]), name)("x", (1, 10), epsilon=0.5), *tables)
    assert loss.spent(tables[0].budget.spent) == pytest.approx(1, abs=1e-6)


def test_a_query_with_every_search_takes_its_whole_cost_and_no_more():
    crowd = [(u, 0, 5) for u in range(400) for _ in range(2)]
    tables = pair(crowd, [(-1, 0, 99)] * 500, epsilon=100, unit="u")
    answer, [loss] = replay(lambda t: t.noisy_aggregate(s=agg.sum("x"), d=agg.count("k"), epsilon=10), *tables)
    assert answer.max_rows >= 2
    assert loss.spent(answer.cost) == pytest.approx(1, abs=1e-6)


UNBOUNDED = {"sum": agg.sum("x"), "count": agg.count(), "average": agg.average("x"), "variance": agg.variance("x")}
UNBOUNDED["corr"] = agg.corr("x", col("x") * col("x"))


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize("groups", [1, 2, 40])
@pytest.mark.parametrize("person", [{"rows_per_unit": 3}, {"unit": "u"}], ids=["rows", "unit"])
def test_a_large_person_takes_the_whole_cost_of_an_answer_with_no_bounds(name, groups, person):
    crowd = [(u, u % groups, 1 + u % 9) for u in range(900)]
    extra = [(-1, 0, 10**6)] * person.get("rows_per_unit", 99)
    tables = pair(crowd, extra, epsilon=100, **person)
    answer, [loss] = replay(
        lambda t: t.group_by("k", keys=range(groups)).noisy_aggregate(a=UNBOUNDED[name], epsilon=20), *tables
    )
    assert not answer.reason
    assert loss.spent(answer.cost) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
def test_a_person_over_max_total_in_two_groups_takes_the_whole_cost(currency):
    tables = pair(CROWD, [(-1, 0, 300), (-1, 1, -400)], **{currency: 10}, unit="u")
    ask = {"max_total": 7, currency: 1}
    answer, [loss] = replay(lambda table: table.group_by("k", keys=[0, 1]).noisy_sum("x", **ask), *tables)
    assert 1 - 1e-6 < loss.spent(answer.cost) <= 1


def test_a_person_on_one_rung_takes_the_whole_rho_of_a_ladder():
    tables = pair(CROWD, [(-1, 0, 1000), (-1, 1, 24)], rho=10, unit="u")
    answer, [loss] = replay(lambda table: table.noisy_sum("x", rho=1), *tables)
    assert loss.spent(answer.cost) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("keys", [1, 3, 32, 5000])
@pytest.mark.parametrize("max_rows", [None, 1, 3])
def test_one_persons_own_keys_show_with_probability_delta_at_most(currency, keys, max_rows):
    tables = pair(CROWD, [(-1, 2 + key, 0) for key in range(keys)], **{currency: 10}, delta=0.1, unit="u")
    cost = {currency: 1, "delta": 1e-6, "max_rows": max_rows}
    answer, [loss] = replay(lambda table: table.group_by("k").noisy_keys(**cost), *tables)
    loss.check(answer.cost)
    assert loss.delta > 1e-9


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("max_rows, keys", [(None, 1), (None, 4), (1, 1), (4, 4)])
def test_a_person_with_common_keys_takes_the_whole_cost_of_selecting_them(currency, max_rows, keys):
    # Each key has one other person, so the replay shows none of them, and every round sees them all.
    tables = pair(
        [(k, k, 0) for k in range(4)], [(-1, k, 0) for k in range(keys)], **{currency: 9}, delta=0.1, unit="u"
    )
    cost = {currency: 1, "delta": 1e-6, "max_rows": max_rows}
    answer, [loss] = replay(lambda table: table.group_by("k").noisy_keys(**cost), *tables)
    loss.delta = 5e-7  # what the thresholds may take
    loss.check(answer.cost)
    assert loss.spent(answer.cost) > 0.999


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("rows", [1, 3])
def test_the_threshold_for_rows_is_the_lowest_that_delta_allows(currency, rows):
    tables = pair(CROWD, [(0, 2 + key, 0) for key in range(rows)], **{currency: 9}, delta=0.1, rows_per_unit=rows)
    cost = {currency: Fraction(50, 49), "delta": 1e-6}  # of which the keys get 1
    answer, [loss] = replay(lambda table: table.group_by("k").noisy_count(**cost), *tables)
    loss.check(answer.cost)
    assert loss.delta > (1e-9 if currency == "rho" else 2e-7)


@pytest.mark.parametrize(
    "options, max_parts, expected",
    [({"rows_per_unit": 2}, None, 0.5), ({"unit": "u"}, None, 1), ({"unit": "u"}, 1, 0.5)],
)
def test_the_parts_of_a_partition_lose_what_they_are_charged_together(options, max_parts, expected):
    tables = pair(CROWD, [(-1, 0, 5), (-1, 1, 5)], epsilon=10, **options)
    vars(tables[1]._curator.catalog.engine)["salt"] = tables[0]._curator.catalog.engine.salt
    limit = {"max_rows": 1} if "unit" in options else {}

    def ask(table):
        return [part.noisy_count(epsilon=0.5, **limit) for part in table.partition("k", [0, 1], max_parts).values()]

    _, [loss] = replay(ask, *tables)
    assert tables[0].budget.spent.epsilon == expected == pytest.approx(float(sum(loss.pure)))


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
def test_selected_keys_and_their_answers_share_the_cost(currency):
    tables = pair(CROWD, [(-1, 0, 99)], **{currency: 9}, delta=0.1)
    answer, [loss] = replay(lambda table: table.group_by("k").noisy_sum("x", (0, 10), **{currency: 1}), *tables)
    assert loss.spent(answer.cost) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("person", [{"rows_per_unit": 3}, {"unit": "u"}], ids=["rows", "unit"])
@pytest.mark.parametrize("bounds", [(0, 1), (-1, 1)])
def test_the_worst_neighbour_takes_the_whole_cost_of_a_threshold(currency, person, bounds):
    tables = pair([(u, 0, 0) for u in range(99)], [(-1, 0, 1)] * 3, **{currency: 99}, **person)
    cost = {currency: 9} | ({"max_rows": 3} if "unit" in person else {})
    ask = partial(PrivateTable.noisy_above_threshold, candidates=[0, 1], score=[X, 1 - 2 * X].__getitem__, threshold=50)
    answer, [loss] = replay(lambda table: ask(table, bounds=bounds, **cost), *tables)
    assert answer == 1
    assert loss.spent(tables[0].budget.spent) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("person", [{"rows_per_unit": 3}, {"unit": "u"}], ids=["rows", "unit"])
@pytest.mark.parametrize("overfits", [1, 3])
def test_the_worst_neighbour_takes_the_whole_cost_of_a_holdout(currency, person, overfits):
    # Before each overfit, whose gap the newcomer narrows, comes a near average whose gap they widen.
    tables = pair([(u, 0, 1) for u in range(999)], [(-1, 1, -1)] * 3, **{currency: 99}, **person)
    options = {currency: 9, "overfits": overfits, "threshold": 0.2} | ({"max_rows": 3} if "unit" in person else {})

    def ask(table):
        holdout = ReusableHoldout(table, public({"k": [0], "x": [0]}), **options)
        return [holdout.average(score, (-1, 1)).overfit for score in ["k", "x"] * overfits]

    answer, [loss] = replay(ask, *tables)
    assert answer == [False, True] * overfits
    assert loss.spent(tables[0].budget.spent) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("person", [{"rows_per_unit": 3}, {"unit": "u", "max_rows": 3}], ids=["rows", "unit"])
@pytest.mark.parametrize(
    "kind", [RunningCount, partial(RunningSum, "x", bounds=(-3, 2)), partial(RunningHistogram, "x", keys=[-9, 5])]
)
def test_the_worst_neighbour_takes_nearly_the_whole_cost_of_a_stream(currency, person, kind):
    def calls(newcomer, *script):
        with recording(*script) as made:
            stream = kind(steps=40, **{currency: 1}, **person)
            for step in range(40):
                events = 3 * newcomer * ("unit" in person or not step)  # with a unit, they go on past their cap
                stream.step({"u": [step + 1] + [0] * events, "x": [5] + [-9] * events})
        return made, stream.cost

    first, cost = calls(False)
    assert 0.95 < loss_between(first, calls(True, first)[0]).spent(cost) <= 1 + 1e-9
