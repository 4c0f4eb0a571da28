"""One analysis on one database, and what it loses against the same on a neighbour."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple
from unittest import mock

from harness import generated
from harness.replay import SLACK, loss_between, recording
from pinqpy import Database, QueryError
from pinqpy.curator.local import LocalCurator
from pinqpy.estimate.answers import Amount
from pinqpy.plan.tables import Allocation, walk
from pinqpy.storage.arrow import to_bytes


def steps_of(query):
    return {step for source in query.sources for step in walk(source)}


class Charge(NamedTuple):
    cost: Amount
    caps: list
    start: int
    """The first of its calls."""


class Run:
    """It has a ledger of its own. A charge answers for all the noise until the next, as a holdout's must."""

    def __init__(self, analysis, opened, records, script=None):
        budget, ask = analysis
        curator = replace(Database(**generated.BUDGETS[budget][0])._curator, catalog=opened._curator.catalog)
        database, answer, charge = Database._of(curator), LocalCurator.answer, LocalCurator.charge
        self.queries, self.charges, self.shown, self.unanswered, caps = [], [], [], False, []
        purses = []

        def charged(curator, *arguments):
            purses.append(purse := charge(curator, *arguments))
            self.charges.append(Charge(Amount.of(purse.price), caps.copy(), len(self.calls)))
            return purse

        def answered(curator, query, *rest):
            caps[:], before = (step for step in steps_of(query) if isinstance(step, Allocation)), len(self.charges)
            try:
                result = answer(curator, query, *rest)
            except Exception:
                self.unanswered |= len(self.charges) > before
                raise
            table = result.to_arrow()
            table = table.drop_columns({"session"} & set(table.column_names))  # a holdout's random name
            self.queries.append(query)
            self.shown.append((to_bytes(table), result.notes, result.reason, result.cost))
            return result

        with recording(script) as self.calls, mock.patch.multiple(LocalCurator, answer=answered, charge=charged):
            try:
                self.shown.extend(ask(database, records))
            except QueryError as refusal:
                self.shown.append(str(refusal))
        for one in (one for purse in purses for one in purse.measurements):  # the history shows them
            self.shown.append((one.asked, one.cost, one.steps, one.values.dtype, one.values.shape, one.values.tolist()))
        self.spent, self.history = database.budget.spent, database.budget.history
        if self.calls and (not self.charges or self.charges[0].start):
            raise AssertionError(f"noise was drawn before any charge: {self.shown}")

    def share_lost(self, other):
        """Of what the ledger took. Each query must keep to its own cost too, and those under a cap to that."""
        if (self.shown, self.spent) != (other.shown, other.spent):
            seen = [(str(run.shown)[-500:], run.spent) for run in (self, other)]
            raise AssertionError(f"the same noisy values gave different answers, errors or charges: {seen}")
        lost, delta, spans = Counter(), Counter(), pairwise([*(charge.start for charge in self.charges), None])
        for (cost, caps, _), span in zip(self.charges, spans, strict=True):
            loss = loss_between(self.calls[slice(*span)], other.calls[slice(*span)])
            loss.check(cost)
            for limit in self.spent, *caps:
                lost[limit] += loss.spent(cost) * (cost.rho or cost.epsilon) / (limit.rho or limit.epsilon)
                delta[limit] += loss.delta
        for limit in lost:
            if lost[limit] > 1 + 1e-5 or delta[limit] > limit.delta * SLACK:
                raise AssertionError(f"the queries lost {lost[limit]} times this, and δ = {delta[limit]}: {limit}")
        return lost[self.spent]
