"""The row-wise steps, and what an execution remembers between rounds."""

from collections import Counter
from fractions import Fraction

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.engine import pipeline, streams
from pinqpy.engine.slices import PERSON, collect
from pinqpy.expressions.tree import Column
from pinqpy.plan.build import partition, with_columns
from pinqpy.plan.tables import Allocation, Concat, Distinct, Explode, Filter, Part, Partition, Project
from pinqpy.plan.totals import Groups, Tally, WeightedCount
from tests.engine.opened import opened, tiny_slices
from tests.engine.operators.harness import call, plain, rows_of, slice_sizes, tables

SMALL, TEXT, KEYS = Column("small"), Column("text"), ["a", None, ""]


def by_text(plan):
    return partition(plan, TEXT, pa.array(KEYS), None)


STEPS = [
    (lambda plan: Filter(plan, call("gt", SMALL, 0)), lambda row: [row] * ((row["small"] or 0) > 0)),
    (lambda plan: Filter(plan, call("eq", TEXT, "a")), lambda row: [row] * (row["text"] == "a")),
    (
        lambda plan: with_columns(plan, {"small": call("subtract", SMALL, 1)}),
        lambda row: [row | {"small": None if row["small"] is None else row["small"] - 1}],
    ),
    (lambda plan: with_columns(plan, {"who": TEXT}), lambda row: [row | {"who": row["text"]}]),
    (
        lambda plan: Explode(with_columns(plan, {"real": Column("items")}), "real", 1),
        lambda row: [row | {"real": item} for item in (row["items"] or [])[:1]],
    ),
    (
        lambda plan: Explode(with_columns(plan, {"real": Column("items")}), "real", 5),
        lambda row: [row | {"real": item} for item in row["items"] or []],
    ),
    (lambda plan: Concat((plan, plan)), lambda row: [row, row]),
    (by_text, lambda row: [row] * (row["text"] in KEYS)),
    (lambda plan: Part(by_text(plan), 1), lambda row: [row] * (row["text"] is None)),
    (lambda plan: Allocation(plan, Fraction(1), Fraction(0), Fraction(0), "nonce"), lambda row: [row]),
]
NAMES = ("who", "small", "real", "text", "items")


@given(tables(NAMES), st.lists(st.sampled_from(STEPS), max_size=4), st.sets(st.sampled_from(NAMES)), slice_sizes)
def test_chains_give_the_rows_that_python_does(table, steps, names, slice_rows):
    rows, names = [row | {PERSON: row["who"]} for row in table.to_pylist()], sorted(names)
    with tiny_slices(slice_rows):
        catalog, plan = opened(table, "who")
        for step, oracle in steps:
            plan, rows = step(plan), [made for row in rows for made in oracle(row)]
        with catalog.execution() as execution:
            for asked in names, [*names, PERSON], NAMES:  # later rounds use what the first one left
                found = execution.table(plan, asked)
                if PERSON in asked:
                    found = found.set_column(len(names), PERSON, catalog.people.values(found[PERSON]))
                assert found.num_rows == len(rows)
                assert not asked or Counter(rows_of(found)) == Counter(
                    tuple(plain(row[n]) for n in asked) for row in rows
                )


def test_thousands_of_steps():
    catalog, plan = opened({"small": [0, 1]})
    for _ in range(1200):
        plan = Project(Filter(plan, call("gt", SMALL, 0)), (("small", call("add", SMALL, 1)),))
    with catalog.execution() as execution:
        assert execution.table(plan).to_pydict() == {"small": [1201]}


def test_no_row_is_in_two_parts_even_if_keys_repeat():
    catalog, scan = opened({"x": [0.0, -0.0, 1.0]})
    parts = Partition(scan, Column("x"), pa.array([-0.0, 0.0, 1.0]), None, "nonce")
    with catalog.execution() as execution:
        assert [execution.table(Part(parts, index)).num_rows for index in range(3)] == [2, 0, 1]


def test_keys_share_one_dictionary_through_renames():
    chunks = [pa.array(values).dictionary_encode() for values in (["b", None, "a"], ["a", "c"])]
    with tiny_slices():
        catalog, scan = opened(pa.table({"own": pa.chunked_array(chunks), "text": list("xyzxy")}))
        plan = Project(scan, (("a", Column("own")), ("b", TEXT)))
        with catalog.execution() as execution:
            table = collect(execution.stream(plan, {"a", "b"}, {"a", "b"}))
    assert Counter(rows_of(table, ["a", "b"])) == Counter(zip(["b", None, "a", "a", "c"], "xyzxy", strict=True))
    for column in table.columns:
        assert len({chunk.dictionary.buffers()[2].address for chunk in column.chunks}) == 1


@pytest.fixture
def calls(monkeypatch):
    seen = Counter()
    for module, name in (streams, "distinct"), (pipeline, "passes"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, real=real, name=name: seen.update([name]) or real(*args))
    return seen


def test_rounds_share_work_and_queries_do_not(calls):
    catalog, scan = opened({"small": [0, 1, 1, 2], "text": ["a", "b", "b", None]})
    filtered = Filter(scan, call("gt", SMALL, 0))
    for query in 1, 2:
        with catalog.execution() as execution:
            execution.expect(Distinct(filtered), [SMALL, TEXT])
            for plan, counts in (filtered, [3, 3, 2]), (Distinct(filtered), [2, 2, 1]):
                rounds = [
                    execution.totals(Tally(plan, Groups(), (WeightedCount(value, 1),))) for value in (None, SMALL, TEXT)
                ]
                assert [totals[0][0] for totals in rounds] == counts
        assert calls == {"distinct": query, "passes": query}


def test_a_selective_filter_runs_once_for_all_rounds(calls):
    catalog, scan = opened({"small": [0] * 39 + [1]})
    filtered = Filter(scan, call("gt", SMALL, 0))
    with tiny_slices(10), catalog.execution() as execution:
        execution.expect(filtered, [SMALL])
        assert [len(execution.table(filtered)) for _ in range(3)] == [1] * 3
    assert calls["passes"] == 4
