"""One analysis on one database, and what it loses against the same on a neighbour."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from harness import generated
from harness.replay import SLACK, loss_between, recording
from pinqpy import Database, QueryError
from pinqpy.curator.curator import Curator
from pinqpy.plan.tables import Allocation, walk
from pinqpy.storage.arrow import to_bytes


def steps_of(query):
    return {step for source in query.sources for step in walk(source)}


class Run:
    """It has a ledger of its own. A query answers for all the noise until the next, as a holdout or a stream must."""

    def __init__(self, analysis, opened, records, script=None):
        budget, ask = analysis
        gate = replace(Database(**generated.BUDGETS[budget][0])._gate, holdings=opened._gate.holdings)
        database, answer = Database._of(gate), Curator.answer
        self.queries, self.costs, self.shown, self.starts = [], [], [], []

        def noted(curator, query, *rest):
            start = len(self.calls)
            result = answer(curator, query, *rest)
            table = result.to_arrow()
            table = table.drop_columns({"session"} & set(table.column_names))  # a holdout's random name
            self.queries.append(query)
            self.costs.append(result.cost)
            self.shown.append((to_bytes(table), result.notes, result.reason, result.cost))
            self.starts.append(start)
            return result

        with recording(script) as self.calls, pytest.MonkeyPatch.context() as patch:
            patch.setattr(Curator, "answer", noted)
            try:
                self.shown.extend(ask(database, records))
            except QueryError as refusal:
                self.shown.append(str(refusal))
        self.spent, self.history = database.budget.spent, database.budget.history
        if not self.queries and (self.calls or self.spent.epsilon or self.spent.rho):
            raise AssertionError(f"a refusal came after the charge: {self.shown}")

    def share_lost(self, other):
        """Of what the ledger took. Each query must keep to its own cost too, and those under a cap to that."""
        if (self.shown, self.spent) != (other.shown, other.spent):
            raise AssertionError("the same noisy values gave different answers, errors or charges")
        lost, delta, spans = Counter(), Counter(), pairwise([0, *self.starts[1:], None] if self.starts else [])
        for query, cost, span in zip(self.queries, self.costs, spans, strict=True):
            loss = loss_between(self.calls[slice(*span)], other.calls[slice(*span)])
            loss.check(cost)
            for limit in self.spent, *(step for step in steps_of(query) if isinstance(step, Allocation)):
                lost[limit] += loss.spent(cost) * (cost.rho or cost.epsilon) / (limit.rho or limit.epsilon)
                delta[limit] += loss.delta
        for limit in lost:
            if lost[limit] > 1 + 1e-5 or delta[limit] > limit.delta * SLACK:
                raise AssertionError(f"the queries lost {lost[limit]} times this, and δ = {delta[limit]}: {limit}")
        return lost[self.spent]
