import math
from datetime import UTC, datetime
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinqpy.errors import BudgetExceeded, DataError, QueryError
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Part
from pinqpy.storage.units import PrivacyUnit

ROOT = Account()


def spend(ledger, epsilon=None, account=ROOT, **others):
    return ledger.charge(account, Cost.of(epsilon, **others), "query")


@pytest.mark.parametrize(("total", "charges"), [(0.3, [0.1] * 3), (1, [0.1, 0.9]), (1, [Fraction(1, 3)] * 3)])
def test_a_budget_can_be_spent_to_the_last_digit(total, charges):
    ledger = Ledger(Cost.of(total))
    for epsilon in charges:
        spend(ledger, epsilon)
    assert ledger.spent(ROOT) == ledger.total
    with pytest.raises(BudgetExceeded):
        spend(ledger, 1e-30)


@settings(max_examples=40)
@given(st.floats(1e-20, 1e20), st.floats(1e-20, 0.9), st.integers(1, 1000), st.sampled_from(["epsilon", "rho"]))
def test_equal_shares_are_all_answered_and_leave_nothing(total, delta, n, currency):
    ledger = Ledger(Cost.of(delta=delta, **{currency: total}))
    share = {"delta": delta / n, currency: total / n}
    for _ in range(n):
        spend(ledger, **share)
    assert ledger.spent(ROOT) == ledger.total
    with pytest.raises(BudgetExceeded):
        spend(ledger, **share)


@given(
    st.floats(1e-30, 1e15),
    st.lists(st.floats(1e-9, 1) | st.just(1 - 2e-9), max_size=6),
    st.sampled_from([("epsilon", "epsilon"), ("rho", "rho"), ("rho", "epsilon")]),
    st.sampled_from([ROOT, Account((Part("p", 0),))]),
)
def test_what_remains_can_always_be_asked_for(total, shares, currencies, account):
    kept_in, asked_in = currencies
    ledger = Ledger(Cost.of(delta=1e-6, **{kept_in: total}))

    def ask(share):
        left = ledger.remaining(account)
        loss = math.sqrt(2 * left.rho) if kept_in != asked_in else float(getattr(left, kept_in))
        loss, delta = (amount * share if amount * share >= 1e-30 else amount for amount in (loss, float(left.delta)))
        asked = Cost.of(delta=delta, **{asked_in: loss})
        charge = ledger.charge(account, asked, "query")
        for name in ("epsilon", "delta", "rho"):
            assert getattr(charge.granted, name) <= getattr(asked, name)
            assert getattr(ledger.price(charge.granted), name) <= getattr(charge.cost, name)
        assert getattr(charge.granted, asked_in) > getattr(asked, asked_in) * (1 - 2e-9)

    for share in [*shares, 1]:
        if getattr(ledger.remaining(account), kept_in):
            ask(share)
    with pytest.raises(BudgetExceeded):
        ask(1)
    assert getattr(ledger.spent(ROOT), kept_in) <= getattr(ledger.total, kept_in)


def test_the_tolerance_is_a_billionth_of_what_remains():
    ledger = Ledger(Cost.of(1000))
    spend(ledger, 999)
    with pytest.raises(BudgetExceeded, match=r"ε = 1\.000000002, and 1 of 1000"):
        spend(ledger, 1.000000002)
    charge = spend(ledger, 1.000000001)
    assert charge.cost == charge.granted == Cost(1)


def test_a_refusal_explains_itself_and_costs_nothing():
    ledger = Ledger(Cost.of(2, 1e-6))
    spend(ledger, 1.7)
    with pytest.raises(BudgetExceeded) as refusal:
        spend(ledger, 0.5)
    assert str(refusal.value) == "this query asks for ε = 0.5, and 0.3 of 2 remains. Nothing was charged."
    assert (refusal.value.asked, refusal.value.remaining) == (Cost.of(0.5), Cost.of(0.3, 1e-6))
    with pytest.raises(BudgetExceeded, match="δ = 2e-06, and 1e-06 of 1e-06"):
        spend(ledger, 0.1, delta=2e-6)
    assert spend(ledger, 0.3, delta=1e-6).id == 2


def test_a_query_over_two_caps_needs_both_to_pay():
    ledger = Ledger(Cost.of(10))
    rich, poor = (Part("p", 0), Cap("rich", Cost.of(1))), (Part("p", 1), Cap("poor", Cost.of(0.1)))
    both = Account((), (rich, poor, poor))
    with pytest.raises(BudgetExceeded, match=r"0\.1 of 0\.1"):
        spend(ledger, 0.5, both)
    assert ledger.spent(Account(rich)) == ledger.spent(ROOT) == Cost()
    spend(ledger, 0.1, both)
    assert ledger.spent(Account(rich)) == ledger.spent(Account(poor)) == ledger.spent(ROOT) == Cost.of(0.1)
    assert (ledger.limit(both), ledger.limit(Account(rich)), ledger.limit(ROOT)) == (Cost.of(0.1), Cost(1), Cost(10))


def test_a_cap_with_a_new_limit_keeps_its_spending():
    ledger = Ledger(Cost.of(10))
    spend(ledger, 1, Account((Cap("ann", Cost(1)),)))
    assert ledger.remaining(Account((Cap("ann", Cost(3)),))) == Cost(2)
    assert ledger.remaining(Account((Cap("ann", Cost.of(0.5)),))) == Cost()


def test_currencies():
    zcdp, pure = Ledger(Cost.of(rho=0.5, delta=1e-6)), Ledger(Cost.of(1))
    charge = spend(zcdp, 0.5)
    assert (charge.granted, charge.cost) == (Cost.of(0.5), Cost.of(rho=0.125))
    with pytest.raises(BudgetExceeded, match=r"ε = 1, which costs ρ = 0\.5, and 0\.375 of 0\.5"):
        spend(zcdp, 1)
    with pytest.raises(QueryError, match="rho="):
        spend(pure, rho=0.1)
    with pytest.raises(QueryError, match="delta="):
        spend(pure, 0.1, delta=1e-9)


def test_numbers_stay_small_and_round_toward_privacy():
    ledger = Ledger(Cost.of(10))
    charges = [spend(ledger, Fraction(1, n)) for n in range(1, 1000)]
    assert all(Fraction(1, charge.id) == charge.granted.epsilon <= charge.cost.epsilon for charge in charges)
    assert ledger.spent(ROOT).epsilon.denominator <= 10**100


def test_a_path_can_be_deeper_than_the_stack():
    ledger = Ledger(Cost.of(1))
    path = tuple(Part("p", 0) for _ in range(3000))
    spend(ledger, 0.75, Account(path))
    spend(ledger, 1, Account((*path[:-1], Part("p", 1))))
    assert ledger.remaining(Account(path)) == Cost.of(0.25)


def test_history():
    ledger, start = Ledger(Cost.of(rho=1)), datetime.now(UTC)
    cap = (Cap("cap", Cost.of(rho=1)),)
    ledger.record(ledger.charge(ROOT, Cost.of(0.2), "'; DROP TABLE nodes --\0é\ud800").id, b"\0answer")
    ledger.charge(Account((*cap, Part("p", 3))), Cost.of(0.2), "below")
    ledger.charge(Account((), (cap,)), Cost.of(0.2), "against")
    ledger.charge(Account(cap), Cost.of(0.2), "ann's", holder="ann")
    first, second, _ = ledger.history()
    assert (first.query, first.cost) == ("'; DROP TABLE nodes --\0é\\ud800", Cost.of(rho=0.02))
    assert (first.answer, second.answer) == (b"\0answer", None)
    assert start <= first.time <= second.time <= datetime.now(UTC)
    assert [entry.query for entry in ledger.history(under=cap)] == ["below", "against"]
    assert [entry.query for entry in ledger.history("ann")] == ["ann's"]
    assert [entry.holder for entry in ledger.history(None)] == ["", "", "", "ann"]


def test_a_file_keeps_its_total_and_its_people(tmp_path):
    path = tmp_path / "odd ?#% name.ledger"
    Ledger.create(Cost.of(1), path)
    user = PrivacyUnit(column="user")
    Ledger(Cost.of(1), path).store.declare("orders", user)
    with pytest.raises(DataError, match="ε = 1, not ρ = 1"):
        Ledger(Cost.of(rho=1), path)
    store = Ledger(Cost.of(1), path).store
    store.declare("orders", user)
    store.declare("visits", PrivacyUnit(column="visitor"))
    for table, unit in [("orders", PrivacyUnit(column="shop")), ("orders", PrivacyUnit()), ("other", PrivacyUnit(5))]:
        with pytest.raises(DataError, match="column 'user'"):
            store.declare(table, unit)
    assert list(tmp_path.iterdir()) == [path]


# The model: recompute every node from the list of charges, by the definition.


def naive_spent(charges, path, name):
    total = sum(getattr(cost, name) for account, cost in charges if account.path == path)
    below = {a.path[len(path)] for a, _ in charges if len(a.path) > len(path) and a.path[: len(path)] == path}
    groups = {}
    for step in below:
        group = (step.name, None) if isinstance(step, Cap) else (step.partition, step.overlap)
        groups.setdefault(group, []).append(naive_spent(charges, (*path, step), name))
    return total + sum(sum(sorted(group, reverse=True)[:overlap]) for (_, overlap), group in groups.items())


def naive_counted(charges, path, name):
    return naive_spent(charges, path, name) + sum(getattr(cost, name) for a, cost in charges if path in a.caps)


def cap_paths(path):
    return [path[:depth] for depth, step in enumerate(path, 1) if isinstance(step, Cap)]


def placed(steps):
    """As in a plan, a cap is in one place."""
    return tuple(Cap(f"{s.name}{steps[:i]}", s.limit) if isinstance(s, Cap) else s for i, s in enumerate(steps))


@st.composite
def scenarios(draw):
    currency, has_delta = draw(st.sampled_from([("epsilon", False), ("epsilon", True), ("rho", False), ("rho", True)]))

    def cost(loss, delta):
        return Cost(delta=Fraction(delta * has_delta, 1000), **{currency: Fraction(loss, 10)})

    overlap = draw(st.sampled_from([1, 2, 3, None]))
    steps = [Cap("a", cost(9, 6)), Cap("b", cost(20, 30)), Part("q", 0), Part("q", 1)]
    paths = st.lists(st.sampled_from([Part("p", i, overlap) for i in range(4)] + steps), max_size=3).map(placed)

    def account(path, others):
        return Account(path, tuple(cap for other in others for cap in cap_paths(other) if cap not in cap_paths(path)))

    accounts = st.builds(account, paths, st.lists(paths, max_size=1))
    requests = st.tuples(accounts, st.builds(cost, st.integers(1, 8), st.integers(0, 8)))
    return currency, cost(40, 40), draw(st.lists(requests, min_size=10, max_size=25))


@settings(max_examples=100)
@given(scenarios())
def test_the_tree_agrees_with_a_naive_recomputation(scenario):
    currency, total, requests = scenario
    ledger, charges = Ledger(total), []
    for account, asked in requests:
        limits = {(): total} | {path: path[-1].limit for path in (*cap_paths(account.path), *account.caps)}

        def fits(cost, account=account, limits=limits):
            return all(
                naive_counted([*charges, (account, cost)], path, name) <= getattr(limit, name)
                for path, limit in limits.items()
                for name in (currency, "delta")
            )

        left = ledger.remaining(account)
        assert fits(left)
        assert not any(fits(left + Cost(**{name: Fraction(1, 10**6)})) for name in (currency, "delta"))
        if fits(asked):
            assert ledger.charge(account, asked, "query").cost == asked
            charges.append((account, asked))
        else:
            with pytest.raises(BudgetExceeded):
                ledger.charge(account, asked, "query")
        for path in limits:
            expected = Cost(**{name: naive_counted(charges, path, name) for name in (currency, "delta")})
            assert ledger.spent(Account(path)) == expected
    assert [entry.cost for entry in ledger.history()] == [cost for _, cost in charges]
