"""Requests that no front end of ours would send are refused in our own words, and cost nothing."""

import json
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pytest

from pinqpy import Database, QueryError
from pinqpy.api.codec import Codec, RequestCodec
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.expressions.tree import Column, Literal
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.tables import Group
from pinqpy.server.messages import Request
from pinqpy.server.operations import Operations


def counting(name="n", cap=(1, 1, 0), sent=("query", "ask"), **agg):
    """A count for each key that occurs, on a table with a cap."""
    amounts = {part: {"fraction": [amount, 1]} for part, amount in zip(("epsilon", "delta", "rho"), cap, strict=True)}
    parts = {"source": {"object": 1}, "max_rows": None, "keys": [{"object": 3}], "aggregates": [[name, {"object": 4}]]}
    objects = [
        ["table", {"name": "t"}],
        ["Allocation", {"source": {"object": 0}, "nonce": "", **amounts}],
        ["Column", {"name": "secret"}],
        ["Key", {"name": "key", "value": {"object": 2}}],
        ["Agg", {"function": "count", **agg}],
        ["Aggregate", parts],
        ["RequestedBudget", {"epsilon": 1, "delta": 1e-4}],
    ]
    arguments = [[argument, {"object": {"query": 5, "ask": 6}[argument]}] for argument in sent]
    return json.dumps({"objects": objects, "value": {"dict": arguments}}).encode()


def answer(curator, body):
    return Operations(curator, RequestCodec(curator.tables()), Codec()).run(Request("gate/answer", body))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"sent": ["ask"]}, "by name"),
        ({"cap": (1, 1, 1)}, "A cap is"),
        ({"cap": (0, 1, 0)}, "A cap is"),
        ({"cap": (1, -1, 0)}, "A cap is"),
        ({"cap": (1, 10**400, 0)}, "A cap is"),
        ({"fraction": 0.5}, "Only a quantile"),
        ({"bounds": [0, 1]}, "only a value has bounds"),
        ({"name": "caf\udce9"}, "not UTF-8"),
    ],
    ids=ascii,
)
def test_a_malformed_plan_costs_nothing(curator, changes, message):
    with pytest.raises(QueryError, match=message):
        answer(curator, counting(**changes))
    assert not curator.history(None)
    assert answer(curator, counting()).status == 200


def test_an_alias_in_another_encoding_costs_nothing(curator):
    """As Python reads a command line that is in Latin-1."""
    with pytest.raises(QueryError, match="not UTF-8"):
        Database._of(curator).sql("SELECT COUNT(*) AS caf\udce9 FROM t", epsilon=1)
    assert not curator.history(None)


def test_even_a_true_description_of_a_table_is_not_taken(curator):
    describing = Codec()
    describing._attaches = False  # as in a request
    with pytest.raises(QueryError, match="cannot be sent"):
        RequestCodec(curator.tables()).loads(describing.dumps(curator.tables()["t"]))


def test_no_bound_makes_every_text_of_a_group_long(curator):
    with pytest.raises(QueryError, match="only numbers, dates and times have bounds"):
        Group(curator.tables()["t"], ("k",), (("a", Agg("max", Column("secret"), ("z" * 100, None))),))


@pytest.mark.parametrize(
    "amount", [Decimal("0." + "6" * 5000), Fraction(2 * 10**900, 3 * 10**900 + 1)], ids=["decimal", "ratio"]
)
def test_a_cost_of_many_digits_is_rounded_down_to_as_many_as_a_slot_allows_for(curator, amount):
    query = Aggregate(curator.tables()["t"], None, (), (("n", Agg("count")),))
    assert curator.prepare(query, RequestedBudget(amount)).asked.epsilon == Fraction("0." + "6" * 100)
    assert curator.answer(query, RequestedBudget(amount)).cost.epsilon == 2 / 3


def test_an_interval_and_a_list_of_its_parts_have_different_digests():
    """Two partitions with one digest would share a node of the ledger."""
    assert Literal(pa.MonthDayNano([1, 2, 3])) != Literal((1, 2, 3))
