"""A query under reuse: its questions, an order for each purse that they need, and its answer from theirs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from math import nan

import numpy as np

from pinqpy.estimate.answers import Amount, Answer, Estimate
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.tables import Plan
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.reuse.names import name_of
from pinqpy.reuse.questions import AggregateQuestion, Question, Setting
from pinqpy.reuse.shelf import Outcome
from pinqpy.reuse.trends import Trend
from pinqpy.storage.answers import Entry
from pinqpy.strategy.jobs import Job, Margin, Step

_FORMAT = 2
"""Raise it when a mechanism or a class of `shelf` changes: a colleague's answer must be what a new one would be."""


@dataclass(frozen=True)
class Order:
    """The questions that one purse pays for."""

    questions: Sequence[Question]
    plans: Sequence[Plan]
    period: str = ""
    """Its first day, in a trend."""

    @property
    def due(self) -> Cost:
        return sum((question.due for question in self.questions), Cost())

    def shares(self, paid: Cost) -> Iterator[tuple[Question, Cost]]:
        """All purses of a query hold the same, so some may hold more than is due."""
        due = self.due
        for question in self.questions:
            delta = due.delta and paid.delta * question.due.delta / due.delta
            yield question, replace(question.due * (paid.loss / due.loss), delta=Fraction(delta))

    def request(self, paid: Cost) -> bytes:
        """Orders with one request have outcomes of one law, whoever places them."""
        return name_of(_FORMAT, *(question.request(share) for question, share in self.shares(paid)))

    def run(self, access: Access, paid: Cost) -> Outcome:
        return Outcome(tuple(question.run(access, share) for question, share in self.shares(paid)))

    def take(self, outcome: Outcome, paid: Cost) -> None:
        now = datetime.now(UTC)
        for (question, share), (answer, searches) in zip(self.shares(paid), outcome.answers, strict=True):
            question.take(answer, searches, share, now)

    @property
    def version(self) -> str | None:
        return next((own.version for own in self.questions if own.version is not None), None)


class Reuse:
    """All of it follows from the query, the cost, the terms and the holder's own earlier answers."""

    def __init__(
        self, query: Query, job: Job, plans: Sequence[Plan], cost: Cost, within: float | None, setting: Setting
    ) -> None:
        self._job = job
        shares = job.parts(cost)
        trends = {part: trend for part in shares if (trend := Trend.of(part, setting))}
        self._trends = trends if len(trends) == len(shares) else {}
        self._questions: dict[tuple[Aggregate | None, int], Question] = {}
        for part, share in shares.items():
            for period, own in (self._trends[part].parts if self._trends else {0: part}).items():
                self._questions[part, period] = AggregateQuestion(own, share, within, setting)
        if not shares:
            self._questions[None, 0] = Question(query, job, plans, cost, setting)
        by_period: dict[int, list[Question]] = {}
        for (_, period), question in self._questions.items():
            by_period.setdefault(period, []).append(question)
        self._reused = [question for question in self._questions.values() if question.kept]
        self._periods = periods = next((trend.periods for trend in self._trends.values()), None)
        self.orders = [
            # Every order of a trend counts against the same caps.
            Order(open_, _plans(own), str(periods.start(period))) if periods else Order(open_, _plans(open_))
            for period, own in by_period.items()
            if (open_ := [question for question in own if not question.kept])
        ]
        dues = [order.due for order in self.orders]
        self.due = (
            replace(max(dues, key=lambda cost: cost.loss), delta=max(due.delta for due in dues)) if dues else Cost()
        )
        """Of each order."""
        self.notes = tuple(self._notes(len(by_period)))

    @property
    def unanswered(self) -> list[Question]:
        return [question for order in self.orders for question in order.questions]

    @property
    def cells(self) -> int:
        """Of the new answers, whose keys may be known only from earlier ones."""
        return sum(question.query.cells for question in self.unanswered)

    def entries(self) -> list[Entry]:
        return [entry for question in self.unanswered for entry in question.entries()]

    def answer(self, public: Access) -> Answer:
        """Once each order has taken its outcome."""
        shown = {at: own.shown(own.kept) for at, own in self._questions.items() if own.kept}
        if (None, 0) in shown:
            answer = self._job.finish(public, shown[None, 0])
        else:
            parts: dict[Aggregate, dict[int, Answer]] = {}
            for (part, period), own in shown.items():
                if part is not None:
                    parts.setdefault(part, {})[period] = own
            answers = {part: self._joined(part, own) for part, own in parts.items()}
            answer = self._job.assemble(public, answers)
        return replace(answer, notes=answer.notes + self.notes, given=None if self.orders else self._given)

    @property
    def worth(self) -> Cost:
        """What the answers that it rests on cost, in the period that has paid most for them."""
        by_period: dict[int, Cost] = {}
        for (_, period), question in self._questions.items():
            if question.kept:
                by_period[period] = by_period.get(period, Cost()) + question.kept.cost
        return max(by_period.values(), key=lambda cost: cost.loss)

    def steps(self, cost: Cost) -> list[Step]:
        """Those of the query as it was asked, unless something else runs in their place."""
        if not self.rewritten:
            return self._job.explain(cost)
        return [step for own in self.orders[0].questions for step in own.job.explain(own.cost)]

    @property
    def rewritten(self) -> list[Question]:
        """The unanswered questions that are not as they were asked: those for one period, or with earlier keys."""
        return [own for own in self.unanswered if not own.spelt or self._trends]

    @property
    def selected(self) -> list[Answer]:
        """The earlier answers whose selected keys it takes."""
        return [kept.answer for own in self._questions.values() if (kept := own.selected)]

    def _joined(self, part: Aggregate, answers: Mapping[int, Answer]) -> Answer:
        return self._trends[part].joined(answers) if self._trends else answers[0]

    @property
    def _given(self) -> datetime | None:
        return max((own.kept.given for own in self._reused if own.kept), default=None)

    def _notes(self, periods: int) -> Iterator[str]:
        """They hold for an explanation as for an answer."""
        if self._periods:
            length = self._periods.length
            yield f"Each {length} has an answer of its own, in which a person is bounded within that {length}."
        if given := self._given:
            versions = {own.version for own in self._reused}
            data = "this opening of the data" if None in versions else f"version {versions.pop()!r} of the data"
            share = "The answer is" if not self.orders else "Part of the answer is"
            if self._trends and 0 < len(self.orders) < periods:
                share = f"For {periods - len(self.orders):,} of {periods:,} periods, the answer is"
            yield f"{share} reused, for free. You were given it on {given:%Y-%m-%d %H:%M} UTC, about {data}."
        if any(isinstance(own, AggregateQuestion) and own.pools for own in self.unanswered):
            rest = ", so only the difference in cost is paid" if self.due.rho else ""
            yield f"The answer is pooled with your earlier one about the same data{rest}."


def _plans(questions: Sequence[Question]) -> list[Plan]:
    return [plan for question in questions for plan in question.plans]


def step_of_reuse(answer: Answer) -> Step:
    """All that a free query does, with the margins of the answer that it would get."""

    def margins(table: Answer, prefix: str) -> Iterator[Margin]:
        for name, column in table.columns.items():
            if isinstance(column, Estimate) and len(column.values):
                lows, highs = (np.asarray(ends, float) for ends in column.interval(0.95))
                sizes = (highs - lows)[np.isfinite(highs - lows)] / 2
                if not len(sizes):
                    yield Margin(prefix + name, nan, "the kept answer has no interval")
                else:
                    alike = len(sizes) == len(lows) and np.allclose(sizes, sizes[0], atol=0)
                    yield Margin(prefix + name, float(sizes.max()), "" if alike else "the widest in the kept answer")

    tables = {f"{name}.": table for name, table in answer.tables.items()} or {"": answer}
    found = tuple(margin for prefix, table in tables.items() for margin in margins(table, prefix))
    return Step("reuse your earlier answer", Amount(), "none", found)
