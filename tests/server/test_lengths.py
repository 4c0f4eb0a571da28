"""Whatever an analyst can make long has its price."""

from dataclasses import fields
from decimal import Decimal
from fractions import Fraction
from itertools import combinations
from typing import Any, get_args, get_origin

import pyarrow as pa
import pytest

from harness import hostile
from pinqpy import Database, PrivateTable, ServerError, col
from pinqpy.api.codec import RequestCodec
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Call, Column, Literal
from pinqpy.io.dataset import Ceilings
from pinqpy.plan.aggregates import Agg
from pinqpy.plan.batch import Batch
from pinqpy.plan.queries import Aggregate, Key, Scores
from pinqpy.plan.tables import Concat, Part, Partition, Plan, Project, Scan
from pinqpy.publish import synthesize
from pinqpy.publish.synthesis import impossible
from pinqpy.server.work import Model
from pinqpy.server.work.lengths import SHORT, excess_of
from pinqpy.wire.documents import hints

SIZE = 4_000
TEXT = "a" * SIZE
NUMBERS = [10**SIZE, Fraction(1, 10**SIZE)]
CLASSES = RequestCodec({}).classes


def bare(kind, **values):
    """Unchecked, so that any field can hold anything of its type."""
    node = object.__new__(kind)
    vars(node).update({field.name: None for field in fields(kind)} | values, digest=str(id(node)).encode())
    return node


def long_values(kind):
    if get_origin(kind) is tuple:
        return [(value,) for part in get_args(kind) if part is not ... for value in long_values(part)]
    if get_args(kind):
        return [value for option in get_args(kind) for value in long_values(option)]
    if isinstance(kind, type) and issubclass(kind, Node):
        return [] if kind is Scan else [bare(Partition, nonce=TEXT) if issubclass(kind, Plan) else Column(TEXT)]
    return {  # a new type of field has to be listed here
        **{bool: [], type(None): [], pa.DataType: [], int: NUMBERS[:1], float: NUMBERS, Fraction: NUMBERS[1:]},
        **{str: [TEXT], pa.Array: [pa.array([TEXT]), pa.array([TEXT.encode()]), pa.array([[TEXT]])]},
        Any: [TEXT, TEXT.encode(), Decimal("1" * SIZE), *NUMBERS, ((TEXT,),)],
    }[kind]


def test_a_long_value_counts_in_every_field_of_every_class_that_can_be_sent():
    nodes = {name: kind for name, kind in CLASSES.items() if issubclass(kind, Node)}
    assert CLASSES.keys() - nodes.keys() == {"RequestedBudget"}  # whose digits are limited
    found = {
        (name, field.name, place): excess_of([bare(kind, **{field.name: value})]).total
        for name, kind in nodes.items()
        for field in fields(kind)
        for place, value in enumerate(long_values(hints(kind)[field.name]))
    }
    assert len(found) > 200
    assert not [field for field, total in found.items() if total < SIZE - SHORT]


def test_a_name_counts_for_each_call_and_each_use_and_a_shared_call_once():
    value = Call("add", (Column(TEXT), Column(TEXT)))
    for _ in range(50):
        value = Call("add", (value, value))
    assert excess_of([Scores((value,) * 3, None)]).total == 6 * (len(repr(TEXT)) - SHORT)
    assert not excess_of([Scores((Column("a"), Literal(tuple(range(1000)))), None)]).total


@pytest.fixture(scope="module")
def metered():
    return hostile.under(PrivateTable({"s": ["a"], "x": [1.0]}, epsilon=1)._curator, {"t": Ceilings(100)})


def nanoseconds(metered, source, *aggs):
    named = tuple((f"a{i}", agg) for i, agg in enumerate(aggs))
    metered.prepare(Aggregate(source, None, (), named), RequestedBudget(1))
    return metered.allowed[-1].nanoseconds


def test_a_partitions_long_keys_are_priced_for_each_part(metered):
    def price(length):
        keys = pa.array([str(i).rjust(length) for i in range(20)])
        partition = Partition(metered.tables()["t"], Column("s"), keys, None, "")
        return nanoseconds(metered, Concat(tuple(Part(partition, i) for i in range(20))), Agg("count"))

    assert price(100_000) - price(2) > 5 * 20 * 20 * 100_000


def test_a_long_name_is_priced_for_each_aggregate_and_score_that_prints_it(metered):
    def prices(name):
        rows = Project(metered.tables()["t"], ((name, Column("x")),))
        values = tuple(Call("add", (Column(name), Literal(i))) for i in range(50))
        model = Model(metered.tables_at_most, lambda plan: plan, metered.catalog.repeats)
        step = model.check(rows, Scores(values, None)).nanoseconds
        return nanoseconds(metered, rows, *(Agg("sum", value, (0, 1)) for value in values)), step

    for long, short in zip(prices("n" * 100_000), prices("n"), strict=True):
        assert long - short > 5 * 50 * 100_000


def test_each_column_of_an_answer_is_priced_even_if_all_are_the_same(metered):
    one, many = (nanoseconds(metered, metered.tables()["t"], *[Agg("count")] * count) for count in (1, 1001))
    assert many - one > 50_000 * 1000


def test_a_long_name_is_priced_for_each_table_that_shares_a_pass(metered):
    name, yes = "n" * 100_000, pa.array([True])
    rows = Project(metered.tables()["t"], ((name, Call("is_null", (Column("x"),))),))
    tables = [Aggregate(rows, None, (Key("k", Column(name), yes),), ((f"n{i}", Agg("count")),)) for i in range(200)]
    metered.prepare(Batch(tuple((f"t{i}", own, 1.0) for i, own in enumerate(tables))), RequestedBudget(1))
    assert metered.allowed[-1].nanoseconds > 10 * 200 * len(name)
    assert metered.allowed[-1].held > 200 * len(name)


def test_a_long_name_is_priced_for_each_marginal_of_a_synthesizer(metered):
    def held(name, count):
        others = [f"c{i}" for i in range(7)]
        rows = Database._of(metered)["t"].select(**{own: col("x") > 0 for own in [name, *others]})
        marginals = [(name, *pair) for pair in combinations(others, 2)][:count]
        synthesize(rows, [name, *others], marginals=marginals, epsilon=1e-3)
        return metered.allowed[-1].held

    long, short = (held(name, 21) - held(name, 1) for name in ("n" * 100_000, "n"))
    assert long - short > 3 * 20 * 100_000


def test_a_reader_does_not_search_for_the_key_that_was_misspelt(serve, monkeypatch):
    monkeypatch.setattr(impossible, "did_you_mean", lambda *_: 1 / 0)
    curator = PrivateTable({"s": ["a", "b"] * 100, "k": [True] * 200}, epsilon=100, delta=1e-3)._curator
    server = serve(curator)
    with pytest.raises(ServerError, match="could not work out this answer"):
        synthesize(server.connect()["t"], ["s", "k"], impossible=[{"s": "c", "k": True}], epsilon=50)
    assert not server.service.overruns.all()
