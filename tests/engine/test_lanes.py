"""The lanes of long slices give the totals that the kernels give, and that Python's own integers do."""

import numpy as np
import pyarrow as pa
import pytest

from pinqpy.engine import slices
from pinqpy.engine.groups import GroupCoder, Lookup
from pinqpy.engine.lanes import Lanes
from pinqpy.engine.sums import counts_and_sums, histogram
from pinqpy.expressions.tree import Column
from pinqpy.plan.tables import Filter, Part, Partition
from pinqpy.plan.totals import FIXED_POINT, Grid, Groups, PowerSum, Tally, WeightedCount
from tests.engine.opened import opened
from tests.engine.operators.harness import call

ROWS = 30_001
CENTRES = [0, 0, 120, -120, 32_760, 2**31 - 9, 2**62, -(2**63) + 300]


def holey(random, values):
    return pa.array(values, mask=random.random(len(values)) < random.choice([0, 0, 0.2, 0.9, 1]))


def some_value(random):
    """A column, and a grid that some of it lies beyond."""
    if random.random() < 0.4:
        values = random.normal(1, 2, ROWS)
        values[random.integers(ROWS, size=random.choice([0, 99]))] = random.choice([np.nan, np.inf, -1e300])
        low, high, steps = float(random.choice([-1.5, 0, 1])), 3.0, int(random.choice([1, 999, FIXED_POINT, 2**45]))
    else:
        centre, span = int(random.choice(CENTRES)), int(random.choice([1, 5, 250, 70_000]))
        values, low = centre + random.integers(-7, min(span, 270) + 8, ROWS), centre - int(random.integers(3))
        high, steps = low + span, int(random.choice([span, span * (FIXED_POINT // span), FIXED_POINT]))
    origin, span = (low, high - low) if random.random() < 0.6 else (0, max(high, low, key=abs))
    return holey(random, values), Grid(low, high, origin, span, steps)


def some_groups(random):
    columns, keys = {}, []
    for name in "ab"[: random.integers(3)]:
        low, size = int(random.choice(CENTRES)), int(random.choice([1, 3, 12, 130]))
        listed = [*range(low, low + size), *[None] * random.integers(2)]
        listed = [listed[at] for at in random.permutation(len(listed))] if random.random() < 0.5 else listed
        column, own = holey(random, low + (random.zipf(1.7, ROWS) - 1) % (size + 2)), pa.array(listed)
        columns[name], own = (column, own) if random.random() < 0.7 else (column.cast("string"), own.cast("string"))
        keys.append(own)
    rest = bool(keys) and random.random() < 0.3
    return columns, Groups(tuple(map(Column, columns)), tuple(keys), rest=rest)


@pytest.mark.parametrize("seed", range(120))
def test_lanes_give_what_the_kernels_give(seed, monkeypatch):
    random = np.random.default_rng(seed)
    (columns, groups), measures = some_groups(random), []
    for name in "xy"[: random.integers(3)]:
        columns[name], grid = some_value(random)
        measures += [PowerSum(Column(name), grid, power) for power in (1, 2)[: random.integers(3 - grid.signed)]]
        measures += [WeightedCount(Column(name), grid.steps)] * random.integers(2)
    measures += [WeightedCount(None, 3)] * (not measures or random.integers(2))
    catalog, plan = opened(pa.table(columns | {"chance": random.random(ROWS)}))
    if share := random.choice([0, 0.1, 0.25, 0.8]):
        plan = Filter(plan, call("lt", Column("chance"), float(share)))

    def totals():
        with catalog.execution() as execution:
            return [own.tolist() for own in execution.totals(Tally(plan, groups, tuple(measures)))]

    monkeypatch.setattr(slices, "SLICE_ROWS", int(random.choice([2**12, 2**17])))
    in_lanes = totals()
    monkeypatch.setattr(Lanes, "suit", lambda *_: False)
    assert in_lanes == totals()


@pytest.mark.parametrize("size", [1, 7, 128, 256, 300])
@pytest.mark.parametrize("rows", [0, 99, 2**18, 2**18 + 1])
def test_a_histogram_counts_every_row_once(size, rows):
    cells = (np.random.default_rng(size).zipf(2, rows) - 1) % size
    for own in cells, size - 1 - cells:
        assert np.array_equal(histogram(own.astype(np.min_scalar_type(size - 1)), size), np.bincount(own, None, size))


@pytest.mark.parametrize("largest", [1, 2**20, 2**32 - 1, 2**32, 2**43])
@pytest.mark.parametrize("rows", [0, 2**15 - 1, 2**15, 2**18])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_full_sum_does_not_spill_into_its_count(largest, rows, sign):
    counts, sums = counts_and_sums(np.ones(rows, np.uint8), 3, np.full(rows, sign * largest), largest)
    assert (counts.tolist(), sums.tolist()) == ([0, rows, 0], [0, sign * largest * rows, 0])


@pytest.mark.parametrize(
    "keys",
    [[*range(-128, 128)], [*range(120, 135), None], [-100, 100], [*range(127)], [*range(127), None], [5, 5, 6], [None]],
)
@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "int64"])
def test_no_narrow_value_wraps_around_to_a_key(keys, kind):
    values = [*np.arange(-300, 300).astype(kind).tolist(), int(np.iinfo(kind).min), int(np.iinfo(kind).max), None]
    expected = [keys.index(value) if value in keys else len(keys) for value in values]
    assert Lookup(pa.array(keys, pa.int64())).find(pa.array(values, kind)).tolist() == expected


@pytest.mark.parametrize("sizes", [(1, 127), (127, 1), (11, 11), (16, 8), (100, 100), (2, 16_383)])
def test_no_pair_of_narrow_codes_wraps_around_to_a_group(sizes):
    a, b = (own.ravel() for own in np.indices((sizes[0] + 1, sizes[1] + 1), np.int16))
    inside, columns = (a < sizes[0]) & (b < sizes[1]), [pa.array(a), pa.array(b)]
    crossed = Groups((Column("a"), Column("b")), tuple(pa.array(range(size)) for size in sizes))
    for groups in crossed, Groups(crossed.by, tuple(crossed.columns()), crossed=False):
        assert np.array_equal(GroupCoder(groups).codes(columns), np.where(inside, inside.cumsum() - 1, len(groups)))


@pytest.mark.parametrize("least", [0, 500, 990, 1000])
def test_long_slices_have_each_row_once(least, monkeypatch):
    numbers = [None if row % 7 == 0 else row for row in range(1000)]
    words = pa.array([[None, "a", "b"][row % 3] for row in range(1000)]).dictionary_encode()
    catalog, scan = opened(pa.table({"x": numbers, "word": words}))
    plan = Filter(Filter(scan, call("ge", Column("x"), least)), call("ne", Column("word"), "a"))
    measures = WeightedCount(None, 1), PowerSum(Column("x"), Grid(0, 1000, 0, 1000, 1000), 1)
    kept = [row for row in range(least, 1000) if row % 7 and row % 3 == 2]
    monkeypatch.setattr(slices, "SLICE_ROWS", 7)
    monkeypatch.setattr(slices, "THREADS", 2)
    with catalog.execution() as execution:
        for is_encoded in False, True:
            assert bool(execution.long_slices(plan, ["x"])) == is_encoded
            totals = execution.totals(Tally(plan, Groups(), measures))
            assert [own.tolist() for own in totals] == [[len(kept)], [sum(kept)]]


def test_no_slice_is_long_if_its_text_might_not_fit(monkeypatch):
    catalog, scan = opened(pa.table({"word": pa.DictionaryArray.from_arrays([0] * 1000, ["a" * 2**22])}))
    monkeypatch.setattr(slices, "SLICE_ROWS", 7)
    monkeypatch.setattr(slices, "THREADS", 2)
    with catalog.execution() as execution:
        execution.stream(scan, ["word"])
        assert execution.long_slices(scan, []) and not execution.long_slices(scan, ["word"])


def test_no_slice_is_long_if_a_partition_makes_text_of_it(monkeypatch):
    catalog, scan = opened(pa.table({"x": range(1000)}))
    monkeypatch.setattr(slices, "SLICE_ROWS", 7)
    monkeypatch.setattr(slices, "THREADS", 2)
    number = call("add", Column("x"), 1)
    text = call("case", call("lt", number, 500), "a" * 4096, "")
    with catalog.execution() as execution:
        for key, value, fits in (number, 1, True), (text, "", False):
            parts = Partition(scan, key, pa.array([value]), None, "")
            assert bool(execution.long_slices(parts, [])) == bool(execution.long_slices(Part(parts, 0), [])) == fits


def test_cells_of_one_byte_can_be_the_first_of_many():
    assert histogram(np.full(2**19, 255, np.uint8), 300).tolist() == [0] * 255 + [2**19] + [0] * 44
