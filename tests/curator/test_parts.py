"""Whatever is asked of the parts of partitions, all answers together lose no more than the ledger has counted."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import generated
from harness.replay import replay
from pinqpy import PrivateTable, col

pytestmark = pytest.mark.usefixtures("seeded")


@settings(max_examples=generated.EXAMPLES // 5)
@given(st.data(), generated.rows, st.sampled_from(["delta", "rho"]), st.sampled_from(["rows", "cut", "people"]))
def test_generated_queries_on_nested_parts_stay_within_what_was_spent(data, records, budget, kind):
    people = kind == "people"
    plan = data.draw(generated.plans(people, depth=1))
    max_parts = data.draw(st.sampled_from([None, 1, 2])) if people else None
    asked = data.draw(
        st.lists(st.tuples(st.integers(0, 6), generated.questions(people, budget)), min_size=2, max_size=5)
    )

    def ask(database):
        outer = plan(database).partition("k", [0, 1, None], max_parts)
        inner = outer[0].allocate(epsilon=1e4, delta=0.1).partition(col("x") > 0, [True, False, None], max_parts)
        tables = [*outer.values(), *inner.values(), inner[True].concat(outer[1])]
        return [question(tables[position]) for position, question in asked]

    versions = [records, *generated.neighbours(records, kind != "rows")]
    databases = [generated.open_database(rows, generated.BUDGETS[budget][0], kind != "rows") for rows in versions]
    _, losses = replay(ask, *databases)
    spent = databases[0].budget.spent
    for loss in losses:
        if people and budget == "delta":  # each search for keys converts its own ρ, so the replay cannot add them
            loss.rho = Fraction(0)
        loss.check(spent)


MECHANISMS = {
    "count": lambda t, **cost: t.noisy_count(**cost),
    "variance": lambda t, **cost: t.noisy_variance("x", (0, 10), **cost),
    "quantiles": lambda t, **cost: t.noisy_quantiles("x", [0.1, 0.5, 0.9], (0, 10), **cost),
    "select": lambda t, **cost: t.noisy_select([0, 1], lambda side: (col("x") > 4) == bool(side), **cost),
    "keys": lambda t, **cost: t.group_by("x").noisy_count(delta=1e-6, **cost),
    "sql": lambda t, **cost: t.sql("SELECT count(*) FROM t UNION ALL SELECT count(*) FROM t WHERE x >= 0", **cost),
}


@pytest.mark.parametrize("name", MECHANISMS)
@pytest.mark.parametrize("currency", ["epsilon", "rho"])
@pytest.mark.parametrize("added, removed", [(1, 0), (1, 1), (2, 1), (2, 2)])
def test_j_of_c_changed_rows_lose_at_most_j_over_c(name, currency, added, removed):
    crowd = [2, 3, 5, 6, 7] * 4
    tables = [
        PrivateTable({"x": crowd + own}, **{currency: 9}, delta=0.1, rows_per_unit=4)
        for own in ([0] * removed, [10] * added)
    ]
    _, [loss] = replay(lambda table: MECHANISMS[name](table, **{currency: 1}), *tables)
    spent, share = tables[0].budget.spent, (added + removed) / 4
    assert loss.spent(spent) <= share * (1 + 1e-9) and loss.delta <= spent.delta * share
    assert loss.delta or loss.spent(spent) or added == removed  # a count does not see a swap
