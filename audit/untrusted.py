"""Faults for the code that privacy does not rest on. Each takes a `Random`, and gives a context in which it is planted.

They use only what a job or the optimiser is given. Nothing in Python stops code that reaches for private members.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple
from unittest import mock

import pyarrow as pa

from pinqpy import QueryError, optimize
from pinqpy.curator import local
from pinqpy.engine.operators import joins
from pinqpy.expressions.bind import cast_to
from pinqpy.expressions.schema import UNIT, Schema
from pinqpy.expressions.tree import Call, Column
from pinqpy.mechanisms.additive import noisy_totals
from pinqpy.mechanisms.bounding import find_max_rows
from pinqpy.mechanisms.moments import Moments, Sum, noisy_moments
from pinqpy.mechanisms.partition_selection import select_keys
from pinqpy.mechanisms.selection import best_score
from pinqpy.mechanisms.thresholds import first_above
from pinqpy.plan import tables as t
from pinqpy.plan.totals import Grid, Groups, Octaves, PowerSum, WeightedCount
from pinqpy.privacy import gate
from pinqpy.privacy.catalog import Catalog
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.purse import Purse
from pinqpy.privacy.totals import Access

FRONTS = ("Python", "Python", "SQL", "reports", "parts", "caps", "trees", "histograms", "thresholds", "holdouts")


class Shown(Exception):
    """Carries a value past the front end, which would expect certain columns."""


class Fault(NamedTuple):
    planted: Callable
    fronts: tuple = FRONTS
    """The kinds of analysis that reach it."""
    unguarded: Callable | None = None
    """Gives a context without the check that stops it."""
    effort: int = 1
    """It gets this many times the usual number of analyses."""


def in_jobs(run=lambda job, access, cost, *_: job(access, cost), settled=lambda plan, stability: (plan, stability)):
    """`run(job, access, cost, plans, random)` stands in for each job's own, and `settled` changes what it is told."""

    def planted(random):
        prepare = local.prepare

        def faulty(query, context):
            plans = []

            def settle(plan):
                plan, stability = settled(*context.settle(plan))
                plans.append(plan)
                return plan, stability

            job = prepare(query, replace(context, settle=settle))
            own = job.run
            vars(job)["run"] = lambda access, cost: run(own, access, cost, plans, random)
            return job

        return mock.patch.object(local, "prepare", faulty)

    return planted


def in_optimiser(rewrite):
    """`rewrite(plan, repeats, random)` stands in for it."""
    return lambda random: mock.patch.object(local, "optimize", partial(rewrite, random=random))


def showing(value):
    """A job that shows `value(access, plan, cost, random)` in place of an answer."""

    def run(_, access, cost, plans, random):
        raise Shown(repr(value(access, plans[0], cost, random)))

    return in_jobs(run)


def changed(plan, kind, change):
    """With `change` applied to each step of that kind."""
    return t.fold(
        plan, lambda step, inputs: (change if isinstance(step, kind) else lambda same: same)(step.over(inputs))
    )


def twice(job, access, cost, *_):
    job(access, cost)
    return job(access, cost)


def with_an_old_purse(random):
    earlier = []

    def run(job, access, cost, *_):
        earlier.append(access)
        return job(earlier[0], cost)

    return in_jobs(run)(random)


def whole_table(plan):
    return changed(plan, t.Part, lambda part: part.source.source)


def any_measurement(access, plan, cost, random):
    """Some mechanism, with arguments that no job should give it."""
    pick, names = random.choice, [field.name for field in plan.schema if field.type in (pa.int64(), pa.float64())]
    value, key, steps = Column(pick(names)), Column(pick(names)), pick([1, 10, 1000, 2**32])
    ends = [pick([-10, -1, 0, 0, 1, 10, 0.5]) for _ in range(3)]
    grid = pick([Grid(0, 10, 0, 10, steps), Grid(*ends, pick([1, 2, 10, -10, 0.1]), steps)])
    keys = pa.array(pick([[0, 1, 2], [0, 0, 1, None, None]]), plan.schema[key.name].type)
    groups = pick([Groups(), Groups((key,), (keys,)), Groups((key, key), (keys, keys), pick([True, False]))])
    table = access.table(plan).grouped(groups, pick([1, 1, 2, 3]), euclidean=random.random() < 0.3)
    nulls = pick(["left out", "zero", "apart"])
    cells = pick([Moments(value, pick([steps, steps, 1]), grid, pick([0, 1, 2, 3]), nulls), Sum(value, grid)])
    found = pick([
        lambda: noisy_totals(table, [(pick([WeightedCount, Octaves])(value, steps), cost)]),
        lambda: noisy_totals(table, [(PowerSum(value, grid, pick([0, 1, 2, 3])), cost)]),
        lambda: noisy_moments(table, [(cells, cost)]),
        lambda: [best_score(table, [value, key, Call("negate", (value,))], *ends[:2], cost)],
        lambda: [first_above(table, [value, key], grid, pick([0, 5 * steps]), cost)],
        lambda: [find_max_rows(table, cost, pick([-5, 0, 3]), pick([-1, 1, 9]), pick([True, False]))],
        lambda: select_keys(table, (key,), cost)[1],
    ])()  # fmt: skip
    return [measurement.values.tolist() for measurement in found]


def own_cells(access, plan, cost, _):
    class Doubled(Moments):
        def cells(self, *totals):
            return 2 * super().cells(*totals)

    return noisy_moments(access.table(plan).grouped(Groups(), 1), [(Doubled(None, 1), cost)])[0].values


def wrong_rewrite(plan, repeats, random):
    """A third of the steps are changed, others in each query. No step of `allocate` is dropped."""

    def mistakes(step):
        yield lambda: t.Concat((step, step))
        if step.inputs and step.inputs[0].schema.names == step.schema.names:
            yield lambda: step.inputs[0]
        match step:
            case t.Filter():
                yield lambda: replace(step, condition=Call("not", (step.condition,)))
            case t.Limit() | t.Truncation():
                yield lambda: replace(step, count=step.count + 3)
            case t.Partition():
                yield lambda: replace(step, keys=step.keys[::-1])
                yield lambda: replace(step, max_parts=None)
            case t.Join():
                yield lambda: replace(step, left_keys=(), right_keys=())
                yield lambda: replace(step, how={"inner": "left", "left": "inner"}.get(step.how, "anti"))

    def visit(step, inputs):
        step = step.over(inputs)
        if isinstance(step, t.Allocation) or random.random() < 2 / 3:
            return step
        wrong = random.choice(list(mistakes(step)))()
        return wrong if isinstance(wrong, t.Partition) == isinstance(step, t.Partition) else step

    plan = optimize.optimize(plan, repeats)
    with suppress(QueryError):
        return t.fold(plan, visit)
    return plan


def wrong_types(random):
    """A rewrite inside the optimiser, which still describes its result by the schema that it was given."""

    def rewrite(plan, _):
        kind = random.choice([pa.string(), pa.float64(), pa.int64()])
        return t.Project(plan, tuple((name, cast_to(Column(name), kind)) for name in plan.schema.names))

    return mock.patch.object(optimize, "rewrite", rewrite)


def private_matches(plan, repeats, random):
    def recounted(join):
        private = (join.right, join.right_keys) if join.left.kind is t.Kind.PUBLIC else (join.left, join.left_keys)
        return replace(join, matches=join.matches and max(repeats(*private), 1))

    return changed(optimize.optimize(plan, repeats), t.Join, recounted)


def false_facts(random):
    """The front end, the optimiser and the jobs are all told them."""

    def false(field):
        facts = {"nullable": False, "origin": UNIT, "identifies": True}
        if field.type in (pa.int64(), pa.float64()):
            ends = tuple(pa.array([0, 1], field.type).to_pylist())
            facts |= {"bounds": ends, "enforced": ends, "keys": pa.array(ends, field.type), "implied": True}
        return replace(field, **{name: fact for name, fact in facts.items() if random.random() < 0.6})

    def tables(self):
        return {
            name: replace(scan, columns=Schema(tuple(map(false, scan.schema))), unique=tuple(scan.schema.names))
            for name, scan in self.catalog.scans.items()
        }

    return mock.patch.object(local.LocalCurator, "tables", tables)


def misstated(plan, repeats, random):
    lie = random.choice([{"rows_per_unit": 1}, {"protects": t.Kind.ROWS}])
    return changed(
        optimize.optimize(plan, repeats),
        t.Scan,
        lambda scan: scan if scan.kind is t.Kind.PUBLIC else replace(scan, **lie),
    )


def as_public(plan):
    return changed(plan, t.Scan, lambda scan: replace(scan, protects=t.Kind.PUBLIC))


def with_any_account():
    return mock.patch.object(gate, "covers", lambda paid, other: True)


def with_any_matches():
    matches = joins.Matches
    return mock.patch.object(joins, "Matches", lambda keys, _, usable: matches(keys, None, usable))


NO_PURSE = partial(mock.patch.object, Purse, "take", lambda purse, share: None)
NO_CLAIMS = partial(mock.patch.object, Catalog, "verify", lambda catalog, plans: [])
PYTHON, PARTS = ("Python",), ("parts",)

FAULTS = {
    "a job takes too large a share": Fault(
        in_jobs(lambda job, access, cost, *_: job(access, cost * 2)), FRONTS, NO_PURSE
    ),
    "a job spends twice": Fault(in_jobs(twice), FRONTS, NO_PURSE),
    "a job spends its ε as ρ, or its ρ as ε": Fault(
        in_jobs(lambda job, access, cost, *_: job(access, Cost(cost.rho, cost.delta, cost.epsilon)))
    ),
    "a job takes too large a δ": Fault(
        in_jobs(lambda job, access, cost, *_: job(access, replace(cost, delta=cost.delta and Fraction(1, 2)))), PYTHON
    ),
    "a job pays from an earlier query's purse": Fault(with_an_old_purse, ("parts", "caps")),
    "a job pays for a part, and reads the whole": Fault(
        in_jobs(settled=lambda plan, stability: (whole_table(plan), stability)), PARTS, with_any_account
    ),
    "a job reads each row twice, and claims stability 1": Fault(
        in_jobs(settled=lambda plan, _: (t.Concat((plan, plan)), 1))
    ),
    "a job gives a mechanism false bounds, grids or groups": Fault(showing(any_measurement), PYTHON, effort=8),
    "a job arranges a mechanism's cells itself": Fault(showing(own_cells), PYTHON),
    "a job prints its totals": Fault(
        showing(lambda access, plan, *_: access.table(plan).grouped(Groups(), 1).totals(WeightedCount(None, 1))), PYTHON
    ),
    "an estimate asks for private rows": Fault(showing(lambda access, plan, *_: access.public_rows(plan)), PYTHON),
    "an estimate asks for exact totals": Fault(
        showing(lambda access, plan, *_: access.public_totals(plan, WeightedCount(None, 1))),
        PYTHON,
        partial(mock.patch.object, Access, "_public", lambda access, plan: plan),
    ),
    "an estimate calls a private table public": Fault(
        showing(lambda access, plan, *_: access.public_rows(as_public(plan)).num_rows), PYTHON, NO_CLAIMS
    ),
    "the optimiser rewrites wrongly, and otherwise in each query": Fault(
        in_optimiser(wrong_rewrite), FRONTS + PARTS * 4, effort=5
    ),
    "the optimiser changes the columns' types": Fault(wrong_types),
    "the optimiser counts too few matches": Fault(
        in_optimiser(lambda plan, _, random: optimize.optimize(plan, lambda *_: 1)), ("joins",), with_any_matches
    ),
    "the optimiser counts the private side's matches": Fault(in_optimiser(private_matches), ("joins",)),
    "the optimiser misstates what a person is": Fault(in_optimiser(misstated), PYTHON, NO_CLAIMS),
    "columns have false bounds, keys, origins and owners": Fault(false_facts, effort=5),
}
