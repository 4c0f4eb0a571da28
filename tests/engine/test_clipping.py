"""Clipped totals of people: what they add up to, and how far one person can move them."""

import sys
from collections import defaultdict
from dataclasses import replace
from math import inf, nan

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinqpy.engine.clipping import _within_weight
from pinqpy.engine.contributions import Cells, add_up_one_group
from pinqpy.expressions.tree import Column
from pinqpy.plan.totals import FIXED_POINT, OCTAVES, RUNGS, Activity, Clipping, Contribution, Groups, Summand, Tally
from tests.engine.opened import opened, tiny_slices

X, GROUPS = Column("x"), Groups((Column("g"),), (pa.array([0, 1, 2]),))
SUMMANDS = Summand(X), Summand(X, 1), Summand(X, 2)
SUM = Contribution(SUMMANDS, (0.0, 1.0, 0.0))
LEVELS = np.append(0, 2.0 ** np.arange(-OCTAVES, OCTAVES + 1))

awkward = st.sampled_from([None, nan, inf, -inf, sys.float_info.max, 1e20, -1e20, 5e-324, -0.0, 0.1, 4.0, 8.0])
rows = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), awkward | st.floats(-20, 20)), max_size=30)
requests = st.fixed_dictionaries({
    "groups": st.sampled_from([GROUPS, Groups()]),
    "contribution": st.just(Contribution((Summand(),), (1.0,))) | st.builds(
        Contribution,
        st.just(SUMMANDS),
        st.sampled_from([(1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (-3.3, 1.0, 0.0), (4.0, -4.0, 1.0)]),
        st.sampled_from([None, None, 0]),
    ),
    "bound": st.sampled_from([0.0, 0.3, 3.0, 4.0, 1e20]),
    "keep": st.sampled_from([0.0, 0.6, 1.0]),
    "euclidean": st.booleans(),
    "max_rows": st.sampled_from([None, 2]),
}).map(lambda own: own if own["contribution"].per is None else own | {"bound": 0.0})  # fmt: skip


def table_of(records):
    types = {"u": pa.int64(), "g": pa.int64(), "x": pa.float64()}
    return pa.table({name: pa.array([row[i] for row in records], kind) for i, (name, kind) in enumerate(types.items())})


def clipped(data, groups=GROUPS, contribution=SUM, unit="u", **terms):
    catalog, scan = opened(table_of(data) if isinstance(data, list) else data, unit)
    with catalog.execution() as execution:
        return execution.clipped(Clipping(scan, groups, contribution, **terms)).astype(object)


@given(rows, requests, st.randoms())
def test_the_totals_are_the_sum_of_what_each_person_adds_alone_which_is_within_their_weight(records, request, random):
    alone = [clipped([row for row in records if row[0] == person], **request) for person in range(5)]
    for own in alone:
        assert (own**2).sum() <= FIXED_POINT**2 if request["euclidean"] else abs(own).sum() <= FIXED_POINT
    random.shuffle(records)
    with tiny_slices():
        assert clipped(records, **request).tolist() == sum(alone).tolist()


@pytest.mark.parametrize("keys", [[0], [0, 1]])
@pytest.mark.parametrize("contribution", [Contribution((Summand(),), (1.0,)), SUM])
def test_one_slice_whose_people_are_out_of_order_fails_nothing(monkeypatch, keys, contribution):
    monkeypatch.setattr("pinqpy.engine.layout.can_move", lambda table: False)  # as on a server, or after a join
    records = [(person, 0 if person % 8 < 2 else 3, 1.0) for person in range(128)]
    request = {"groups": Groups((Column("g"),), (pa.array(keys),)), "contribution": contribution, "bound": 2.0}
    expected = clipped(records, **request).tolist()
    for first in range(0, len(records), 8):
        swapped = [*records[:first], records[first + 1], records[first], *records[first + 2 :]]
        with tiny_slices(8):
            assert clipped(swapped, **request).tolist() == expected


def test_a_person_with_nothing_to_divide_by_moves_nobody_else():
    per_sum, records = Contribution(SUMMANDS, (1.0, 0.0, 0.0), 1), [(person, 0, -2.0) for person in range(9)]
    before, after = (clipped(own, contribution=per_sum) for own in (records, [*records, (9, 0, 0.0)]))
    assert before.tolist() == after.tolist() and before.sum() == 9 * FIXED_POINT


def test_a_contribution_per_row_takes_no_bound_whatever_the_rows():
    with pytest.raises(ValueError, match="no totals by group"):
        clipped([], contribution=Contribution(SUMMANDS, (0.0, 1.0, 0.0), 0), bound=4.0, keep=1.0)


def test_no_request_keeps_a_persons_totals_in_more_groups_than_can_be_numbered():
    groups = Groups((Column("k"),) * 3, (pa.array(range(1000)),) * 3)
    requests = [
        lambda groups: Clipping(None, groups, Contribution((Summand(),), (1.0,))),
        lambda groups: Activity(None, groups, (1,), euclidean=True),
        lambda groups: Tally(None, groups, (), 1, euclidean=True),
    ]
    for request in requests:
        assert len(request(replace(groups, pooled=True)).groups) == 1
        with pytest.raises(PermissionError, match="too many"):
            request(groups)


@given(rows, requests)
def test_without_a_unit_each_row_is_a_person(records, request):
    request["max_rows"] = None
    numbered = [(number, *row[1:]) for number, row in enumerate(records)]
    assert clipped(records, unit=None, **request).tolist() == clipped(numbered, **request).tolist()


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize("keep", [0.0, 0.7])
def test_the_groups_and_the_ladder_together_lose_nothing(euclidean, keep):
    random = np.random.default_rng(0)
    records = list(zip(random.zipf(1.5, 900) % 50, random.integers(3, size=900), random.normal(2, 9, 900), strict=True))
    totals = clipped(records, bound=32.0, keep=keep, euclidean=euclidean).astype(float) / FIXED_POINT
    above, below = totals[3:].reshape(2, RUNGS) @ (LEVELS - keep * 32) / (1 - keep)
    assert min(above, below) > 50
    assert totals[:3].sum() * 32 + above - below == pytest.approx(sum(row[2] for row in records), rel=1e-6)


@pytest.mark.parametrize("max_rows", [None, 2])
def test_each_persons_totals_are_scaled_down_together(max_rows):
    records = [(0, 0, 9.0), (0, 0, -6.0), (0, 1, -9.0), (0, 3, 99.0), (1, 2, 1.0), (2, 2, None), (3, 1, 2.0)]
    cells = defaultdict(lambda: np.zeros(3))
    for person, group, value in records:
        cells[person] += (np.arange(3) == group) * (value or 0) * (2 / 3 if max_rows and not person else 1)
    expected = sum(own * min(1, 10 / (abs(own).sum() or 1)) for own in cells.values())
    totals = clipped(records, bound=10.0, keep=1.0, max_rows=max_rows) * 10 / FIXED_POINT
    assert totals.tolist() == pytest.approx(expected.tolist())


def test_a_person_stands_between_two_rungs_at_their_mean():
    records = [(0, 0, 4.0), (0, 1, 6.0), (1, 0, -1.0), (2, 0, None), (3, 0, 0.0)]
    ladder = clipped(records, contribution=Contribution(SUMMANDS, (0.0, 1.0, 0.0), per=0)) / FIXED_POINT
    found = {LEVELS[i % RUNGS] * (-1 if i >= RUNGS else 1): weight for i, weight in enumerate(ladder) if weight}
    assert found == {0: 1, 4: 0.75, 8: 0.25, -1: 1}


@pytest.mark.parametrize("euclidean, first", [(False, [0.5, 0.5 + 2**-32]), (True, [1.0, 2**-32]), (False, [nan, 0])])
def test_a_person_whom_floats_put_over_their_weight_adds_nothing(euclidean, first):
    cells = Cells(None, {}, np.array([0, 2]), np.array([2, 2]))
    terms, spare = _within_weight(cells, np.array([*first, 0.25, 0]) * FIXED_POINT, euclidean)
    assert terms.tolist() == [0, 0, FIXED_POINT // 4, 0]
    assert spare[0] == 0 and spare[1] == pytest.approx(0.75 * FIXED_POINT) and spare[1] <= 0.75 * FIXED_POINT


@pytest.mark.parametrize("people", [2**10, 2**10 + 1])
def test_a_person_over_their_weight_changes_nothing_for_a_crowd_of_others(people):
    cells = Cells(None, {}, np.arange(people) * 2, np.full(people, 2))
    terms, _ = _within_weight(cells, np.array([1, 1, *[0.25] * (2 * people - 2)]) * FIXED_POINT, False)
    assert terms.tolist() == [0, 0, *[FIXED_POINT // 4] * (2 * people - 2)]


@pytest.mark.parametrize("held", [7, 100])
def test_files_with_too_many_rows_to_hold_give_the_same_totals_in_several_passes(tmp_path, monkeypatch, held):
    from pinqpy import PrivateTable

    random = np.random.default_rng(0)
    table = pa.table({"u": random.integers(30, size=300), "g": random.integers(3, size=300), "x": random.random(300)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=64)
    monkeypatch.setattr("pinqpy.engine.execution.HELD_ROWS", held)
    seen = []
    monkeypatch.setattr("pinqpy.privacy.noise.Noise.add_to", lambda _, totals: seen.append(totals.tolist()) or totals)
    for data in table, tmp_path / "t.parquet":
        PrivateTable(data, epsilon=9, unit="u").group_by("g", keys=range(3)).noisy_sum("x", epsilon=9)
    assert len(seen) == 4 and seen[:2] == seen[2:]


def test_a_person_whom_a_join_gives_billions_of_rows_keeps_them_all():
    def fold(start, step):
        """As if each of two threads had counted 2**31 rows."""
        return [[line + 2**31 * (line is state[-1]) for line in state] for state in (start(), start())]

    [cells] = add_up_one_group(fold, [Summand()], 1, None)
    assert cells.totals[0].tolist() == [2**32]
