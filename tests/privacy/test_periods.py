"""The ledger with periods, against a ledger of its own for each period; and raising a total."""

from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy import BudgetExceeded, Database, DataError, Periods, QueryError, create_ledger, raise_total
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Part
from pinqpy.storage.units import PrivacyUnit

TOTAL = Cost(Fraction(12), Fraction(1, 100))
ENDS = [-1, 0, 1, 62, 63, 64, 126, 127, 128, 200, 255, 256]
"""Around the edges of the timeline's blocks. Periods between two of these are always charged alike."""
ANN = Cap("ann", Cost(Fraction(7), Fraction(1, 200)), by_period=True)

runs = st.lists(st.sampled_from(ENDS), min_size=2, max_size=4, unique=True).map(sorted)
period_sets = runs.map(
    lambda ends: frozenset(n for a, b in zip(ends[::2], ends[1::2], strict=False) for n in range(a, b))
)


@st.composite
def accounts(draw):
    periods, root = draw(st.none() | period_sets), draw(st.sampled_from([(), (ANN,)]))
    parts = [Part(str(periods and sorted(periods)), draw(st.integers(0, 1)))] * draw(st.booleans())
    return Account((*root, *parts), periods=periods)


costs = st.builds(Cost, st.integers(1, 4).map(Fraction), st.integers(0, 3).map(lambda n: Fraction(n, 1000)))


@given(st.lists(st.tuples(accounts(), costs), max_size=10))
def test_each_period_is_kept_as_a_ledger_of_its_own_would_keep_it(charges):
    ledger, apart = Ledger(TOTAL), {period: Ledger(TOTAL) for period in ENDS}
    ledger.store.declare("t", PrivacyUnit(periods=str(Periods("day", "2020-01-01")), time="day"))
    for account, cost in charges:
        plain = replace(account, periods=None)
        paying = [own for period, own in apart.items() if account.periods is None or period in account.periods]
        left = [own.remaining(plain) for own in paying]
        least = Cost(min(one.epsilon for one in left), min(one.delta for one in left))
        assert ledger.remaining(account) == least
        if cost.epsilon > least.epsilon or cost.delta > least.delta:
            with pytest.raises(BudgetExceeded):
                ledger.charge(account, cost, "")
            continue
        ledger.charge(account, cost, "")
        for own in paying:
            own.charge(plain, cost, "")
    for root in (), (ANN,):
        expected = [(own.spent(Account(root)), own.remaining(Account(root))) for own in apart.values()]
        assert ledger.by_period(Account(root, periods=frozenset(ENDS))) == expected


def test_a_charge_to_a_whole_block_is_seen_by_a_charge_to_a_part_of_it():
    ledger = Ledger(TOTAL)
    for periods, epsilon in (range(70, 72), 1), (range(200), 2), (range(71, 73), 4), (range(63, 127), 1):
        ledger.charge(Account(periods=frozenset(periods)), Cost.of(epsilon), "")
    each = ledger.by_period(Account(periods=frozenset([62, 69, 70, 71, 72, 200])))
    assert [spent.epsilon for spent, _ in each] == [2, 3, 4, 8, 7, 0]
    assert ledger.spent(Account(periods=frozenset(range(63, 127)))) == ledger.spent(Account()) == Cost.of(8)


@pytest.fixture
def path(tmp_path):
    create_ledger(tmp_path / "ledger", epsilon=1)
    return tmp_path / "ledger"


def test_a_raised_total_reaches_a_program_that_is_running_and_is_in_the_history(path):
    table = Database(ledger=path).add_private("t", {"x": [1]})
    table.noisy_count(epsilon=1)
    raise_total(path, epsilon=3, reason="the board agreed")
    assert (table.budget.total.epsilon, table.budget.remaining.epsilon) == (3, 2)
    table.noisy_count(epsilon=2)
    with pytest.raises(BudgetExceeded):
        table.noisy_count(epsilon=0.01)
    assert [past.is_raise for past in table.budget.history()] == [False, True, False]
    assert table.budget.history()[1].query == "The curator raised the total from ε = 1 to ε = 3: the board agreed"
    with pytest.raises(DataError, match="keeps a budget of ε = 3, not ε = 1"):
        Database(ledger=path, epsilon=1)


@pytest.mark.parametrize(
    "total", [{"epsilon": 1}, {"epsilon": 0.5, "delta": 1e-6}, {"rho": 9}, {"epsilon": 2, "delta": 0.5}]
)
def test_a_total_is_never_lowered_moved_to_another_currency_or_given_a_large_delta(path, total, limited_delta):
    with pytest.raises(QueryError):
        raise_total(path, **total)
    budget = Database(ledger=path, epsilon=1).budget
    assert budget.history() == []
