"""Batches of counts, their data and their score. A peer's interpreter reads this too."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import prod

import numpy as np
import pyarrow as pa

ROWS = 32_561
COSTS = ("rho", 0.5), ("epsilon", 1.0)
Table = tuple[str, ...]

SIZES = {
    "work": 9, "edu": 16, "marital": 7, "job": 15, "relation": 6, "race": 5, "sex": 2, "country": 42, "income": 2,
    "age": 10, "hours": 20,
}  # fmt: skip
"""As in Adult. The error of least squares depends on the sizes alone."""
MIXED = """; sex; age; race; country; age sex; race sex; marital sex; edu sex; job sex; income work; country sex;
    age marital sex; age edu sex; age race sex; edu income sex; income job sex; edu job; hours sex work;
    age income race sex"""


def margins(columns: Sequence[str], most: int = 9) -> list[Table]:
    return [table for width in range(most + 1) for table in combinations(sorted(columns), width)]


PAIRS = margins(list(SIZES)[:8], 2)
WORKLOADS = {
    "37 tables of up to two columns": PAIRS,
    "a cube of four": margins(["sex", "race", "edu", "marital"]),
    "a rollup of three": [(), ("race",), ("age", "race"), ("age", "hours", "race")],
    "20 mixed tables": [tuple(sorted(table.split())) for table in MIXED.split(";")],
}


def skewed(sizes: dict[str, int], rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    return pa.table({name: (size * random.random(rows) ** 3).astype(int) for name, size in sizes.items()})


def mean_error(data: pa.Table, tables: list[Table], runs: Iterable[Iterable[np.ndarray]]) -> str:
    """Over the tables, of each one's root mean square error. A run has each table's counts, in its keys' order."""
    exact = [
        np.bincount(np.ravel_multi_index([data[c] for c in by], shape), minlength=prod(shape)) if by else len(data)
        for by in tables
        for shape in [[SIZES[column] for column in by]]
    ]
    squares = [[np.mean((own.astype(float) - x) ** 2) for own, x in zip(run, exact, strict=True)] for run in runs]
    return f"{np.sqrt(np.mean(squares, axis=0)).mean():.2f}"
