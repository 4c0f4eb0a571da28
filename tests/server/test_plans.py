"""What may cross: plans written by hand on the way in, and only values on the way out."""

import json
import math
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import pinqpy
from pinqpy import BudgetExceeded, PrivateTable, QueryError, ServerError, col, connect
from pinqpy.api.codec import Codec, RequestCodec
from pinqpy.expressions.tree import Column
from pinqpy.learn import DecisionTree
from pinqpy.plan import tables
from pinqpy.publish import release_histogram
from pinqpy.stream import RunningCount
from pinqpy.validity import ReusableHoldout

TABLE, SOURCE = ["table", {"name": "t"}], {"object": 0}


@pytest.mark.parametrize(
    "objects",
    [
        [["table", {"name": "/etc/passwd"}]],
        [["table", {"name": ["t"]}]],
        [["Scan", {"name": "t"}]],
        [["LocalCurator", {}]],
        [["os.system", {"command": "true"}]],
        [TABLE, ["Limit", {"source": SOURCE, "count": 1}]],
        [TABLE, ["Take", {"source": SOURCE, "count": True}]],
        [TABLE, ["Take", {"source": SOURCE, "count": 1, "digest": {"bytes": "00"}}]],
        [TABLE, ["Part", {"source": SOURCE, "index": 0}]],
        [TABLE, ["Distinct", {"source": {"object": 1}}]],
        [TABLE, ["Concat", {"sources": {"list": [SOURCE]}}]],
        [TABLE, ["Literal", {"value": SOURCE}]],
        [["Literal", {"value": {"pickle": "80"}}]],
    ],
    ids=str,
)
def test_only_well_typed_plans_of_known_classes_are_built(curator, objects):
    with pytest.raises(QueryError):
        RequestCodec(curator.tables()).loads(json.dumps({"objects": objects, "value": None}).encode())


def test_arrays_leave_without_their_buffers():
    coded = pa.array(["shown", "hushhush"]).dictionary_encode().slice(0, 1)
    masked = pa.Array.from_buffers(pa.int64(), 1, [pa.py_buffer(b"\0"), pa.py_buffer(b"hushhush")])
    assert len(RequestCodec({}).dumps((coded, masked))) < 150
    for codec in Codec(), RequestCodec({}):
        sent = codec.dumps((coded, masked))
        assert b"hushhush" not in sent
        assert [array.to_pylist() for array in codec.loads(sent)] == [["shown"], [None]]


@pytest.mark.parametrize("rows", [slice(0, 0), slice(0, 1), slice(0, 11), slice(3, 4), slice(8, 13)], ids=str)
@pytest.mark.parametrize(
    "pair",
    [
        (True, False),
        (7, -(2**63)),
        (-0.0, math.inf),
        ("", "café"),
        (b"\0", b"hushhush"),
        (date.min, date.max),
        (datetime.min, datetime.max),
        (time.min, time.max),
        (timedelta(-1), timedelta(1)),
        ([1, None], []),
    ],
    ids=str,
)
def test_every_byte_of_a_reply_follows_from_its_values(pair, rows):
    whole = pa.array(pair * 20)
    every_third_hidden = pa.py_buffer(np.packbits(np.arange(40) % 3 > 0, bitorder="little"))
    buffers = [every_third_hidden, *whole.buffers()[1 : whole.type.num_buffers]]
    children = [whole.values] if isinstance(whole, pa.ListArray) else None
    dirty = pa.Array.from_buffers(whole.type, 40, buffers, children=children)[rows]
    clean = pa.array(dirty.to_pylist(), whole.type)
    sent = Codec().dumps(dirty)
    assert sent == Codec().dumps(clean) == Codec().dumps(pa.chunked_array([dirty[:1], dirty[1:]]))
    assert Codec().loads(sent).equals(clean)


def test_numbers_keep_their_type_and_shape():
    arrays = np.arange(12).reshape(3, 4).T[::2], np.array([np.nan, -np.inf]), np.empty(0, bool), np.array([2**70])
    for sent, received in zip(arrays, Codec().loads(Codec().dumps(arrays)), strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)


def test_a_server_reads_no_arrow_from_an_analyst(curator):
    sent = Codec().dumps(pa.array([1]))
    for body in sent, sent.partition(b"\0")[0]:
        with pytest.raises(QueryError, match="not a plan"):
            RequestCodec(curator.tables()).loads(body)


def test_a_plan_cannot_claim_facts_budget_or_rows_that_are_not_its_own(curator, serve, noise_off):
    server = serve(curator)
    ann, bob = server.connect("ann", epsilon=1)["t"], server.connect("bob", epsilon=1)["t"]
    public = ann._then(replace(ann._plan, protects=tables.Kind.PUBLIC, rows_per_unit=0))
    assert public.stability == 1
    with pytest.raises(BudgetExceeded):
        ann._then(tables.Allocation(ann._plan, Fraction(9), Fraction(0), Fraction(0), "")).noisy_count(epsilon=2)
    with pytest.raises(QueryError):
        ann._then(tables.Allocation(ann._plan, Fraction(-1), Fraction(0), Fraction(0), "")).noisy_count(epsilon=1)

    def part(table, key, keys, index):
        return table._then(tables.Part(tables.Partition(table._plan, key, pa.array(keys), None, "same"), index))

    twice = [part(ann, Column("k"), ["a", "a"], index).noisy_count(epsilon=0.25) for index in (0, 1)]
    assert twice == [50, 0] and ann.budget.spent.epsilon == 0.25
    part(ann, Column("k"), ["b", "a"], 1).noisy_count(epsilon=0.25)  # the nonce is the same, and the partition is not
    part(bob, Column("k"), ["a", "a"], 1).noisy_count(epsilon=0.25)
    assert (ann.budget.spent.epsilon, bob.budget.spent.epsilon, curator.balance(None).spent.epsilon) == (
        0.5,
        0.25,
        0.75,
    )
    with pytest.raises(QueryError, match="Ask its curator"):
        ann.join(pinqpy.public({"k": ["a"]}), "k")


def test_analyses_work_through_a_connection(serve):
    rows = {"x": [1, 8] * 500, "y": ["low", "high"] * 500}
    table = PrivateTable(rows, epsilon=1000, bounds={"x": (0, 9)}, keys={"y": ["low", "high"]})
    table._curator.add_public("training", rows)
    database = serve(table._curator).connect()
    remote = database["t"]
    predicted = DecisionTree(epsilon=100).fit(remote, target="y").predict({"x": [1, 8]})
    assert pa.array(predicted).to_pylist() == ["low", "high"]
    assert release_histogram(remote, bins={"x": range(11)}, epsilon=100).count(x=(0, 5)) == pytest.approx(500, abs=20)
    RunningCount(steps=8, epsilon=1, budget=database).step(3)
    holdout = ReusableHoldout(remote, database["training"], epsilon=100, overfits=2)
    assert holdout.average(col("x") > 4) == pytest.approx(0.5, abs=0.1)
    share = database.sql("SELECT y, COUNT(*) / 10 AS tens FROM t GROUP BY y ORDER BY y LIMIT 1", epsilon=100)
    assert share.intervals()["tens_high"][0].as_py() == pytest.approx(50, abs=1)
    falling = remote.noisy_aggregate(b=pinqpy.agg.slope(col("x") * -2, "x"), epsilon=100)
    assert falling["b"][0].as_py() == pytest.approx(-2, abs=0.2)
    assert database.budget.spent.epsilon == 501


@pytest.mark.parametrize("url, why", [("http://data.invalid", "read the token"), ("127.0.0.1:1", "not a server's")])
def test_a_token_is_not_sent_in_the_clear(monkeypatch, url, why):
    monkeypatch.setattr("httpx.Client", None)
    with pytest.raises(ServerError, match=why):
        connect(url, token="pinq_x")
