"""Replays generated analyses on neighbouring databases: none may lose more privacy than the ledger took.

    python -m audit.replay [--pairs N] [--seconds N] [--seed S] [--engine ENGINE] [FRONT ...]

A round opens some versions of one hostile table, and asks them all a batch of analyses, each on a new ledger. The
seed decides the tables, the analyses and the engine's thresholds, and not the noise.
"""

import argparse
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from itertools import combinations, cycle
from math import inf
from random import Random
from time import monotonic
from unittest import mock

import hypothesis
from hypothesis import strategies as st

from audit import thresholds
from audit.engines import ENGINES
from audit.questions import WEIGHTS, analyses
from audit.runs import Run, steps_of
from audit.search import report
from harness import generated
from harness.replay import KeyMissing
from pinqpy.plan.tables import Join, Kind, Scan

UNITS = ("one row", "three rows", "a column", "a column")
TOGGLED = 3
"""People who are left out in every combination, so that 8 runs make 12 pairs of neighbours."""
CROWD = 600
"""The rows that one table in eight gains, from up to 200 people."""
NARROW = [(0, 3), (-128, -125), (125, 128), (2**15 - 2, 2**15 + 1), (-(2**31) - 1, -(2**31) + 2)]
"""In half of the tables n has one of these ranges, and keys have no nulls. One person may decide a column's width."""
IDS = {
    "from 0": lambda u: u,
    "close": lambda u: 10**6 + u,
    "far apart": lambda u: (u - 2) * 10**15,
    "text": lambda u: f"{u:08}" * (1 + u % 3 * 6),
}
LIMITS = {
    "pinqpy.plan.limits.MAX_MATCHES": 2,
    "pinqpy.mechanisms.quantiles.release._batches": lambda survey, *_: ([range(len(survey.table.groups))], 4),
}
"""Low limits outside the engine: on matches, and on a quantile's cells.
Half of the analyses get each, on all neighbours alike."""
QUIET = {"database": None, "deadline": None, "suppress_health_check": list(hypothesis.HealthCheck)}


def draws(strategy, size, random):
    """Hypothesis starts with its simplest example, and then varies earlier ones. So a batch is drawn as one."""
    found = []

    @hypothesis.seed(random.getrandbits(64))
    @hypothesis.settings(max_examples=2, phases=[hypothesis.Phase.generate], derandomize=False, **QUIET)
    @hypothesis.given(st.lists(strategy, min_size=size, max_size=size))
    def keep(batch):
        found[:] = batch

    keep()
    return found


def versions(unit, random):
    """Some rows, of which a few repeat. Bit i of a version's position says whether it lacks the i-th of some people."""
    records = draws(generated.row, random.choice([4, 8, 14, 24]), random)
    records += random.choices(records, k=3)
    if random.random() < 1 / 8:
        mixed = ({name: random.choice(records)[name] for name in records[0]} for _ in range(CROWD))
        records += [row | {"u": int(200 * random.random() ** 2), "x": row["x"] or random.random()} for row in mixed]
    if random.random() < 1 / 2:
        ends = random.choice(NARROW)
        records = [row | {"n": random.randint(*ends), "k": row["k"] or 0, "s": row["s"] or ""} for row in records]
    random.shuffle(records)
    if unit == "a column":
        order = list(dict.fromkeys(row["u"] for row in records))
        people = [order.index(row["u"]) for row in records]
    else:
        people = [i // (3 if unit == "three rows" else 1) for i in range(len(records))]
    return [
        [row for row, person in zip(records, people, strict=True) if not absent >> person & 1]
        for absent in range(2 ** min(TOGGLED, len(set(people))))
    ]


def features(query):
    """The names of the query's kind, and of its operators and aggregates."""
    yield f"query {type(query).__name__}"
    for step in (steps := steps_of(query)):
        yield f"operator {type(step).__name__}" + (f" ({step.how})" if isinstance(step, Join) else "")
    for aggregate in getattr(query, "aggregates", ()):
        for _, one in getattr(aggregate, "aggregates", [aggregate]):  # a report's are queries themselves
            yield f"aggregate {one.function}"
    if sum(isinstance(step, Scan) and step.kind is not Kind.PUBLIC for step in steps) > 1:
        yield f"query {type(query).__name__} of several private tables"


def check(analysis, tables, vary, labels, tally, faulty=False):
    """Each run has thresholds of its own, since one more person can tip the engine onto another path."""
    settings, runs = [], {}

    def run(absent, *script):
        with vary() as lowered:
            settings.append(f"version {absent}: {lowered}")
            return Run(analysis, *tables[absent], *script)

    try:
        runs[0] = first = run(0)
        if first.unanswered and not faulty:
            raise AssertionError(f"a refusal came after the charge: {first.shown}")
        for absent in range(1, len(tables)):
            with suppress(*[KeyMissing] * (absent.bit_count() > 1)):
                runs[absent] = run(absent, first.calls)
        if first.share_lost(run(0, first.calls)):
            raise AssertionError("the engine's thresholds changed a total")
        shares = [runs[a].share_lost(runs[b]) for a, b in combinations(runs, 2) if (a ^ b).bit_count() == 1]
    except Exception as error:
        error.add_note("\n".join([*(record.query for record in (runs[0].history() if runs else ())), *settings]))
        raise
    if not first.charges and not faulty:
        tally["analyses refused alike, and not counted"] += 1
        return
    tally.update({
        "analyses": 1,
        "pairs": len(shares),
        "pairs that lost something": sum(share > 0 for share in shares),
        "pairs that lost over half the charge": sum(share > 0.5 for share in shares),
        "pairs that lost the whole charge": sum(share > 0.999 for share in shares),
    })  # fmt: skip
    names = {*labels, f"budget {analysis[0]}", *(name for query in first.queries for name in features(query))}
    tally.update({f"with {name}": len(shares) for name in names})


def rounds(name, seed, fronts, analyses=None):
    """Yields the arguments of `check`, without end. A round has so many `analyses`, or the engine's usual number."""
    engine, random = ENGINES[name], Random(f"{name} {seed}")
    engine = engine._replace(analyses=analyses or engine.analyses)
    every = thresholds.find(*engine.untouched)
    lasting = [one for one in every if one.name in thresholds.LASTING]
    with engine.start(random) as opener:
        for unit in cycle(UNITS):
            found, ids, tables = versions(unit, random)[: engine.versions], random.choice(list(IDS)), []
            declared = {
                "people": unit == "a column",
                "rows_per_unit": 3 if unit == "three rows" else 1,
                "ids": [IDS[ids](u) for u in range(1 + max(row["u"] for row in found[0]))],
                "early": random.choice([0, 2, None]),
            }
            labels = [f"unit {unit}", f"ids {ids}", f"rows {'over' if len(found[0]) > CROWD else 'under'} {CROWD}"]
            vary = partial(thresholds.varied, [one for one in every if one not in lasting], len(found[0]), random)
            with thresholds.varied([] if engine.on_spark else lasting, 0, random):
                for records in found:
                    with nullcontext() if engine.on_spark else vary():
                        tables.append((opener(records, {"epsilon": 1}, **declared), records))
                with closing(batch(fronts, engine, unit, random)) as drawn:
                    yield from ((analysis, tables, vary, [*labels, f"front {front}"]) for front, analysis in drawn)


def batch(fronts, engine, unit, random):
    chosen = random.choices(fronts, [WEIGHTS[front] for front in fronts], k=engine.analyses)
    for front, number in Counter(chosen).items():
        for analysis in draws(analyses(front, unit), number, random):
            with ExitStack() as limits:
                for name, value in LIMITS.items():
                    if random.random() < 0.5 and name not in engine.usual_limits:
                        limits.enter_context(mock.patch(name, value))
                yield front, analysis


def audit(name, pairs, seed=0, seconds=inf, fronts=()):
    fronts = fronts or [front for front in WEIGHTS if name == "memory" or front != "streams"]  # which use no engine
    tally, end = Counter(failures=0), monotonic() + seconds
    with closing(rounds(name, seed, fronts)) as cases:
        for analysis, tables, vary, labels in cases:
            try:
                check(analysis, tables, vary, labels, tally)
            except Exception:
                tally["failures"] += 1
                print(f"Failed, with {', '.join(labels)}, on {tables[0][1][:30]}\n{traceback.format_exc()}")
            if tally["pairs"] >= pairs or tally["failures"] >= 10 or monotonic() > end:
                return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fronts", nargs="*", metavar="FRONT", help=f"only these: {', '.join(WEIGHTS)}")
    parser.add_argument("--pairs", type=int, default=80_000)
    parser.add_argument("--seconds", type=float, default=inf, help="stop then, with fewer pairs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", choices=ENGINES, default="memory")
    options = parser.parse_args()
    if unknown := set(options.fronts) - set(WEIGHTS):
        parser.error(f"no front is named {min(unknown)}")
    warnings.simplefilter("error")  # one that depends on the data is a leak
    tally = audit(options.engine, options.pairs, options.seed, options.seconds, options.fronts)
    report(tally, tally["failures"])


if __name__ == "__main__":
    main()
