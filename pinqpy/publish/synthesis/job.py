"""The job that makes a synthesizer, and how it divides the cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf
from typing import cast

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Amount, Answer
from pinqpy.expressions.tree import Column
from pinqpy.mechanisms.exchange import in_rho
from pinqpy.mechanisms.marginals import Marginals
from pinqpy.mechanisms.selection import describe_choice
from pinqpy.plan.totals import Groups
from pinqpy.privacy.conversion import rho_for
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.totals import Access, BoundedTable
from pinqpy.publish.synthesis import findings as tell
from pinqpy.publish.synthesis import impossible
from pinqpy.publish.synthesis.cells import Binning
from pinqpy.publish.synthesis.fitting import Fit
from pinqpy.publish.synthesis.network import Network
from pinqpy.publish.synthesis.query import Synthesize
from pinqpy.publish.synthesis.rounds import Pace, Rounds, count_rounds
from pinqpy.publish.synthesis.survey import Survey, count_rows, effort
from pinqpy.strategy.bounding import NO_MAX_ROWS, Bounding, tolerated_people
from pinqpy.strategy.found_bounds import SEARCHES, Bound, find_rows
from pinqpy.strategy.jobs import Context, Findings, Job, Step, prepare

_ROUNDS_EFFORT = 4
"""For each column but the first, where the counts of one column cost 1."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SynthesisAnswer(Answer):
    """Its columns describe the marginals that were measured."""

    binnings: Sequence[Binning]
    network: Network
    rows: int


class SynthesisJob(Job):
    def __init__(self, query: Synthesize, context: Context) -> None:
        impossible.check(query)
        self._query, self._bounding = query, Bounding.of(query.source, query.max_rows, context)
        if unlisted := [repr(column.cells.name) for column in query.columns if column.search == "keys"]:
            self.needs_delta = (
                f"There are no public keys for {', '.join(unlisted)}, and finding them needs a δ. List the keys in "
                "bins=, declare them, leave those columns out, or open the data with delta=1e-6."
            )
        first = sum(map(effort, query.columns), Fraction(0))
        self._efforts = first + _ROUNDS_EFFORT * (len(query.columns) - 1) + len(query.marginals)
        self._for_survey = first / self._efforts

    def run(self, access: Access, cost: Cost) -> Answer:
        query, findings = self._query, Findings()
        access.expect(self._bounding.source, map(Column, query.names))
        kept = self._for_keys(cost)
        if self._gains_by_rho(cost, kept):
            access, cost = in_rho(access.table(self._bounding.source), cost, kept)
        delta, cost = cost.delta, replace(cost, delta=Fraction(0))
        table, lost = access.table(self._bounding.source).grouped(Groups(), self._bounding.max_rows), 0.0
        if self._bounding.searches:
            bound = self._search(table, cost, findings)
            table, cost, lost = table.grouped(Groups(), int(bound.size)), bound.left_of(cost), sum(bound.lost)
        parts = [part for rule in query.impossible for part in rule]
        survey = Survey(table, query.columns, replace(cost, delta=delta), self._efforts)
        columns = survey.run(parts)
        (rows, std), left = count_rows(columns), survey.left
        rounds = count_rounds(len(columns), rows, cost, table.bound)
        each = left * Fraction(1, max(rounds + 2 * len(query.marginals), 1))
        noise = calibrate(each, table.bound).std if rounds else 0
        binnings = [column.binning(noise, parts) for column in columns]
        sizes, ordered = [own.size for own in binnings], [own.cells.ordered for own in binnings]
        fit = Fit(sizes, ordered, max(rows, std, 1), impossible.forbidden(query, binnings))
        for position, (column, binning) in enumerate(zip(columns, binnings, strict=True)):
            by_cell = column.counts.values, column.counts.std**2
            fit.observe((position,), *(np.bincount(binning.bins, column.live * own).astype(float) for own in by_cell))
        marginals = Marginals(table, [own.cells.feature for own in binnings], [own.bins for own in binnings])
        Rounds(table, marginals, fit, query.target).run(query.marginals, rounds, each)
        if query.impossible and fit.is_impossible():
            findings.reasons.append(f"{impossible.NO_ROW} among the values that were found, so the rows break them.")
        tell.of_rows(rows, std, table.max_rows, lost, findings)
        tell.of_columns(query.columns, columns, binnings, fit, findings)
        measured: pa.Table = tell.measured(columns, binnings, fit)
        answer = findings.answer({name: measured[name].combine_chunks() for name in measured.column_names})
        return SynthesisAnswer(**vars(answer), binnings=binnings, network=fit.network, rows=max(round(rows + lost), 0))

    def finish(self, public: Access, measured: Answer) -> Answer:
        """The search for a misspelt key's nearest takes a time like the square of its length."""
        binnings = enumerate(cast(SynthesisAnswer, measured).binnings)
        strays = [own for at, binning in binnings for own in impossible.strays(binning.cells, self._query.parts(at))]
        return replace(measured, reason=" ".join(filter(None, [*strays, measured.reason])) or None)

    def _search(self, table: BoundedTable, cost: Cost, findings: Findings) -> Bound:
        # A marginal has the noise of many cells, which calls for a lower max_rows than one count would.
        share = Fraction(1, len(self._query.columns) * (3_600 if cost.rho else 120))
        if not (bound := find_rows(table, cost, lambda left: tolerated_people(calibrate(left * share, 1), 1))):
            findings.reasons.append(NO_MAX_ROWS)
            return Bound(1, SEARCHES)
        findings.max_rows = int(bound.size)
        return bound

    def most_rounds(self, cost: Cost, rows: float) -> Pace:
        """For a table of so many rows at most, before any is read. More rounds take more steps in all."""
        kept, rounds = self._for_keys(cost), count_rounds(len(self._query.columns), inf, cost, 1)
        cost = Cost(rho=rho_for(cost.epsilon, cost.delta - kept)) if self._gains_by_rho(cost, kept) else cost
        return Pace(rounds, rows / max(calibrate(cost * Fraction(1, max(rounds, 1)), 1).std, 1))

    def _for_keys(self, cost: Cost) -> Fraction:
        return cost.delta / 2 if self.needs_delta else Fraction(0)

    def _gains_by_rho(self, cost: Cost, kept: Fraction) -> bool:
        """Whether an (ε, δ) buys less noise as a ρ, for about as many marginals as there will be."""
        if not (cost.epsilon and cost.delta) or self._bounding.stability > 1:
            return False
        share, bought = Fraction(1, 4 * len(self._query.columns)), Cost(rho=rho_for(cost.epsilon, cost.delta - kept))
        return bool(bought.rho) and calibrate(bought * share, 1).std < calibrate(cost * share, 1).std

    def explain(self, cost: Cost) -> list[Step]:
        bound = Bound(1, SEARCHES[: self._bounding.searches])
        left = bound.left_of(cost)
        return [
            *bound.steps("max_rows", cost),
            Step("find each column's bins", Amount.of(left * self._for_survey), "about this much, for noisy counts"),
            Step("marginals", Amount.of(left * (1 - self._for_survey)), f"{describe_choice(cost)}, and noise on each"),
        ]


prepare.register(Synthesize, SynthesisJob)
