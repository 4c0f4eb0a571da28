"""Sorting and adding up rows that are in the order of their people gives what plain numpy gives."""

from itertools import product

import numpy as np
import pytest

from pinqpy.engine import owners
from pinqpy.engine.buffers import sums_from
from pinqpy.engine.owners import Owners


def people_of(random, rows, skew, gap=1):
    sizes = np.ceil(random.lognormal(0, skew, rows)).astype(int).clip(1, rows)
    return (random.integers(1, gap + 1, rows).cumsum() - 1).repeat(sizes)[:rows]


@pytest.mark.parametrize("rows", [1, 255, 256, 257, 5000])
@pytest.mark.parametrize("keys", [3, 2**13, 2**44])
def test_each_persons_rows_are_sorted_wherever_the_blocks_end(rows, keys):
    random = np.random.default_rng(rows)
    for skew, shuffled in product([0, 1, 2, 4], [False, True]):
        people = people_of(random, rows, skew)
        people = random.permutation(people) if shuffled else people
        codes = people * keys + random.integers(keys, size=rows)
        order, expected = owners.order_of(codes, people), sorted(codes.tolist())
        assert sorted(order.tolist()) == list(range(rows)) and codes[order].tolist() == expected
        owners.sort(codes, people)
        assert codes.tolist() == expected


@pytest.mark.parametrize("gap", [1, 3, 1000])
@pytest.mark.parametrize("rows", [0, 9, 5000])
def test_each_row_gets_its_own_persons_value(rows, gap):
    places = people_of(np.random.default_rng(0), rows, 1, gap)
    found = Owners.of(places)
    assert found.by_row(found.people * 0.5).tolist() == (places * 0.5).tolist()


@pytest.mark.parametrize("term", [1, 31, 32, 2**14 - 1, 2**14, 2**16 - 1])
@pytest.mark.parametrize("rows", range(2047, 2050))
def test_small_terms_never_carry_into_their_neighbours(term, rows):
    starts = Owners.of(people_of(np.random.default_rng(0), rows, 1)).starts
    assert sums_from(np.full(rows, term, np.uint16), starts).tolist() == (np.diff([*starts, rows]) * term).tolist()
