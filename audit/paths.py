"""Replays fixed queries on the paths of large tables, and fails if one of those paths is not taken.

    python -m audit.paths [--rounds N] [--seed S]

Generated tables are too small and too odd for most of them, which want many rows with few values and no nulls. Each
version of a table has its own size of slice, three threads, and one person whose rows widen a column and add a key.
"""

import argparse
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from pkgutil import resolve_name
from random import Random
from unittest import mock

from audit import thresholds
from audit.engines import ENGINES
from audit.replay import IDS, NARROW, check
from audit.search import report
from harness.generated import BUDGETS

PATHS = (
    "contributions._concatenated", "contributions._scattered_sums", "execution._counted", "groups.Lookup._guessed",
    "layout.order_of_ids", "operators.grouping.distinct_pairs", "operators.limits.first_of_runs",
    "operators.pairs._crossed", "owners._sort_blocks", "buffers._small_sums",
    "operators.pairs.Pairs.in_groups", "operators.pairs.first_of_runs",
    "streamed.held.Held.add", "sums._turns", "lanes.counts_and_sums", "lanes.Lanes._by_value",
)  # fmt: skip
"""Functions of `pinqpy.engine`, by the name that they are called under."""
QUERIES = (
    "SELECT s, k, COUNT(*) FROM t GROUP BY s, k",
    "SELECT n, COUNT(*) FROM t GROUP BY n",
    "SELECT floor(x * 2) FROM t GROUP BY 1",
    "SELECT k * 1000000000, COUNT(*), SUM(x) FROM t GROUP BY 1",
    "SELECT s, COUNT(DISTINCT u) FROM t WHERE n <> 127 GROUP BY s",
    "SELECT k, COUNT(*) FROM (SELECT DISTINCT u, k, u IS NULL AS fixed FROM t) WHERE NOT fixed GROUP BY k",
    "SELECT k, variance(least(greatest(n, -200), 200)) FROM limit_rows(t, 20) GROUP BY k",
    "SELECT a.s, COUNT(*) FROM t a JOIN other b ON a.u = b.u AND a.n < b.n GROUP BY 1",
    "SELECT k, COUNT(*) FROM (SELECT u, k, SUM(n) AS n FROM t GROUP BY u, k) WHERE n % 2 = 0 GROUP BY k",
)
ROWS, PEOPLE = 400, 40


def versions(random):
    """Some rows, and the same without person 0."""
    low, high = random.choice(NARROW)

    def row(u, keys, n):
        k, s = random.randrange(keys), "abc"[random.randrange(keys)]
        return {"u": u, "k": k, "s": s, "x": random.uniform(-3, 9), "n": n, "items": None}

    others = [row(random.randrange(1, PEOPLE), 2, random.randrange(low, high)) for _ in range(ROWS)]
    everyone = [*others, *(row(0, 3, high) for _ in range(random.choice([3, 30])))]
    return random.sample(everyone, len(everyone)), others


@contextmanager
def lowered(every, random):
    """All that stand before the paths at once, and the others as in the replay."""
    values = {"SLICE_ROWS": random.choice([48, 128, 256]), "THREADS": 3, "_REPEATS": 2, "_FEW": 2, "_BLOCK_BITS": 5}
    with (
        thresholds.varied([one for one in every if one.name not in values], ROWS, random) as found,
        thresholds.set_to([(one, values[one.name]) for one in every if one.name in values]) as fixed,
    ):
        yield found | fixed


def _ask(text, options, database, _):
    database.sql(text, **options)
    return ()


def audit(rounds, seed):
    random, tally = Random(seed), Counter()

    def spy(path):
        function = resolve_name(f"pinqpy.engine.{path}")

        def counted(*arguments):
            tally[f"calls of {path}"] += 1
            return function(*arguments)

        return mock.patch(f"pinqpy.engine.{path}", counted)

    with ExitStack() as spies:
        for path in PATHS:
            spies.enter_context(spy(path))
        for number in range(rounds):
            engine, ids = (
                ENGINES[("memory", "parquet")[number % 2]],
                random.choice([*IDS] if number > 1 else ["far apart"]),
            )
            every = [one for one in thresholds.find(*engine.untouched) if one.name not in thresholds.LASTING]
            vary, tables = partial(lowered, every, random), []
            declared = {"people": True, "ids": [*map(IDS[ids], range(PEOPLE))], "early": None}
            with engine.start(random) as opener:
                for records in versions(random):
                    with vary():
                        tables.append((opener(records, {"epsilon": 1}, **declared), records))
                for text in QUERIES:
                    # The first has ε at first, which some paths need, so that a short run reaches them all.
                    budget = random.choice(["delta"] if number < 2 and text is QUERIES[0] else ["delta", "rho"])
                    options = {BUDGETS[budget][1]: 500, "delta": 0.01}
                    options |= {"max_rows": 2} if number % 4 in (0, 3) and "limit_rows" not in text else {}
                    check((budget, partial(_ask, text, options)), tables, vary, [], tally)
    return Counter({name: count for name, count in tally.items() if not name.startswith("with ")})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("error")
    tally = audit(options.rounds, options.seed)
    if missed := [path for path in PATHS if not tally[f"calls of {path}"]]:
        print(f"No query reached {', '.join(missed)}. Add one to audit/paths.py.")
    report(tally, len(missed) + tally["analyses refused alike, and not counted"])


if __name__ == "__main__":
    main()
