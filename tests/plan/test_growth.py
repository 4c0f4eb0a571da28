"""Long chains of calls take work in proportion to their length. Work is counted in calls of Python functions."""

import pickle
import sys

import pytest

from pinqpy import PrivateTable, col, when


def concat(table, n, prepend=False):
    whole = table
    for i in range(n - 1):
        part = table.where(col("x") > -i - 1)
        whole = part.concat(whole) if prepend else whole.concat(part)
    return whole


def whens(n):
    chain = when(col("x") == 0).then(0)
    for i in range(1, n):
        chain = chain.when(col("x") == i).then(i)
    return chain


def union_all(table, n):
    parts = " UNION ALL ".join(f"SELECT x FROM t WHERE x > {-i - 1}" for i in range(n))
    return table.sql(f"SELECT COUNT(*) FROM ({parts})", epsilon=1).to_arrow()[0][0].as_py() / n


def with_columns(table, n):
    for i in range(n):
        table = table.with_columns(**{f"x{i}": col("x") + i})
    return table


CHAINS = {
    "with_columns": lambda table, n: with_columns(table, n).where(col(f"x{n - 1}") >= n - 1).noisy_count(epsilon=1),
    "concat": lambda table, n: concat(table, n).noisy_count(epsilon=1) / n,
    "concat in front": lambda table, n: concat(table, n, prepend=True).noisy_count(epsilon=1) / n,
    "union all": union_all,
    "when": lambda table, n: table.where(whens(n) == col("x")).noisy_count(epsilon=1),
}


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_four_times_the_parts_take_about_four_times_the_work(noise_off, chain):
    def work(n):
        calls, table = [0], PrivateTable({"x": [0, 1, 2]}, epsilon=1)
        sys.setprofile(lambda *_: calls.append(calls.pop() + 1))
        try:
            assert chain(table, n) == 3
        finally:
            sys.setprofile(None)
        return calls[0]

    work(3)  # for the imports
    assert work(160) < 5 * work(40)


def test_a_thousand_parts_stay_far_from_the_limit_on_nesting():
    whole = concat(PrivateTable({"x": [0]}, epsilon=1), 1000)
    assert whole.stability == 1000 and whole._plan.nesting <= 8


def test_a_long_chain_of_branches_can_be_pickled_and_go_on():
    chain = whens(1500)
    more = [each.when(col("x") < 0).then(-1).node for each in (chain, pickle.loads(pickle.dumps(chain)))]
    assert more[0] == more[1] and len(more[0].args) == 3003
