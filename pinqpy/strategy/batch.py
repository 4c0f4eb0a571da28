"""A batch's job. Counts, sums and averages of the same rows are measured together, and other queries by themselves.

Each mechanism pays its own share from the purse, so the batch is private by sequential composition.
"""

from dataclasses import replace
from fractions import Fraction
from functools import cache

import pyarrow as pa

from pinqpy.estimate.answers import Amount, Answer, Columns
from pinqpy.estimate.postprocessing import Postprocessing
from pinqpy.plan.batch import Batch
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report
from pinqpy.plan.text import dropped_rows
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.strategy.cube import misfit, unfiltered
from pinqpy.strategy.jobs import Context, Findings, Job, Margin, Step, prepare
from pinqpy.strategy.marginals import Marginals
from pinqpy.strategy.report import before_the_rest, with_findings
from pinqpy.strategy.shares import as_fractions

_SHOWN_KEYS = 12


class BatchJob(Job):
    def __init__(self, batch: Batch, context: Context) -> None:
        context = replace(context, settle=cache(context.settle), list_keys=cache(context.list_keys))
        self._queries = {name: query for name, query, _ in batch.tables}
        self._listed: dict[str, dict[Aggregate, Aggregate]] = {}
        self._alone: dict[Aggregate | Report, tuple[Job, float]] = {}
        self._why: dict[str, str | None] = {}
        alike: dict[object, dict[Aggregate, float]] = {}
        for name, query, weight in batch.tables:
            asked = query.asked if isinstance(query, Report) else {query: query}
            listed = self._listed[name] = {own: context.list_keys(priced) for own, priced in asked.items()}
            waits = isinstance(query, Report) and query.parameters
            self._why[name] = (
                "a subquery comes first" if waits else next(filter(None, map(misfit, listed.values())), None)
            )
            if self._why[name]:
                job, before = self._alone.get(query) or (prepare(query, context), 0)
                self._alone[query] = job, before + weight
                continue
            for own in listed.values():
                weights = alike.setdefault((unfiltered(own.source)[0], own.max_rows), {})
                weights[own] = weights.get(own, 0) + weight / len(listed)
        self.cubes = [Marginals(weights, batch.whole, context) for weights in alike.values()]
        reports = {name: q for name, q in self._queries.items() if isinstance(q, Report) and not self._why[name]}
        self._rests = {name: Postprocessing(q, self._listed[name], context.count_rows) for name, q in reports.items()}
        self._public = {plan: context.settle(plan)[0] for report in reports.values() for plan in report.public}
        self._whole = batch.whole
        self.needs_delta = next((job.needs_delta for job, _ in self._alone.values() if job.needs_delta), None)
        self.is_free = not (self.cubes or self._alone)

    def _divide(self, cost: Cost) -> tuple[dict[Marginals, Cost], dict[Aggregate | Report, Cost]]:
        """For the least sum of errors, each in units of its own noise at the whole cost. δ is divided equally."""
        errors = [cube.design(not cost.rho)[1] for cube in self.cubes] + [weight for _, weight in self._alone.values()]
        shares = iter(as_fractions([error ** (2 / 3 if cost.rho else 1 / 2) for error in errors]))
        loss, takers = replace(cost, delta=Fraction()), sum(bool(job.needs_delta) for job, _ in self._alone.values())
        return {cube: loss * next(shares) for cube in self.cubes}, {
            query: loss * next(shares) + Cost(delta=cost.delta / takers if job.needs_delta else Fraction())
            for query, (job, _) in self._alone.items()
        }

    def explain(self, cost: Cost) -> list[Step]:
        cubes, alone = self._divide(cost)
        steps = [step for cube, share in cubes.items() for step in cube.steps(share)]
        known = {query: own for cube, share in cubes.items() for query, own in cube.margins(share).items()}
        margins = [
            _of(name, margin if name not in self._rests or self._rests[name].keeps_margins else before_the_rest(margin))
            for name, listed in self._listed.items()
            for query in (() if self._why[name] else listed.values())
            for margin in known[query]
        ]
        fit = [Step("make the tables agree", Amount(), "least squares on those answers", tuple(margins))]
        return steps + fit * bool(cubes) + self._steps_alone(alone)

    def _steps_alone(self, shares: dict[Aggregate | Report, Cost]) -> list[Step]:
        names = {query: name for name, query in reversed(self._queries.items())}
        return [
            replace(step, purpose=f"{name}: {step.purpose}", margins=tuple(_of(name, own) for own in step.margins))
            for query, share in shares.items()
            for name in [names[query]]
            for step in self._alone[query][0].explain(share)
        ]

    def run(self, access: Access, cost: Cost) -> Answer:
        cubes, alone = self._divide(cost)
        steps: list[Step] = []
        parts: dict[Aggregate, Answer] = {}
        for cube, share in cubes.items():
            findings = Findings()
            parts |= {query: findings.answer(own) for query, own in cube.run(access, share, findings).items()}
            steps += cube.steps(share, findings.max_rows)
        answers = {query: self._alone[query][0].run(access, share) for query, share in alone.items()}
        public = {plan: access.public_rows(settled) for plan, settled in self._public.items()}

        def table(name: str, query: Aggregate | Report) -> Answer:
            if why := self._why[name]:
                apart = (
                    f"Answered by itself, so it is not made to agree with the others{' or to be whole' * self._whole}"
                )
                return with_findings(answers[query].columns, [answers[query], Answer({}, (f"{apart}: {why}.",))])
            own = {aggregate: parts[listed] for aggregate, listed in self._listed[name].items()}
            if isinstance(query, Aggregate):
                return own[query]
            needed = {plan: public[plan] for plan in query.public}
            columns, notes = self._rests[name].run(lambda aggregate, _: own[aggregate].columns, needed)
            return with_findings(columns, [*own.values(), Answer({}, tuple(notes))])

        tables = {name: table(name, query) for name, query in self._queries.items()}
        tables = {n: replace(t, notes=dropped_rows(self._queries[n].sources) + t.notes) for n, t in tables.items()}
        return Answer(_methods(steps + self._steps_alone(alone), cost), self._stated(), tables=tables)

    def _stated(self) -> tuple[str, ...]:
        """The public facts that the tables rest on."""
        agreed = "Tables of the same rows were then made to agree by least squares, which costs nothing."
        notes: dict[str, None] = dict.fromkeys([agreed] * bool(self.cubes))
        for query in (query for listed in self._listed.values() for query in listed.values()):
            if query.max_rows:
                notes[f"max_rows = {query.max_rows:,}, as stated: no person's rows weigh more in a table."] = None
            for key in query.keys:
                if (keys := query.schema[key.name].keys) is not None:
                    first = ", ".join("null" if own is None else str(own) for own in keys[:_SHOWN_KEYS].to_pylist())
                    more = f" and {len(keys) - _SHOWN_KEYS:,} more" * (len(keys) > _SHOWN_KEYS)
                    notes[f"Public keys of {key.value}: {first}{more}."] = None
        return tuple(notes)


def _of(table: str, margin: Margin) -> Margin:
    return replace(margin, name=f"{table}.{margin.name}")


def _methods(steps: list[Step], cost: Cost) -> Columns:
    whole = Amount.of(cost)
    return {
        "part": pa.array([step.purpose for step in steps], pa.string()),
        "share": pa.array(
            [s.cost.rho / whole.rho if whole.rho else s.cost.epsilon / whole.epsilon for s in steps], "f8"
        ),
        "cost": pa.array([step.cost.describe(in_rho=bool(cost.rho)) for step in steps], pa.string()),
        "mechanism": pa.array([step.mechanism for step in steps], pa.string()),
    }


prepare.register(Batch, BatchJob)
