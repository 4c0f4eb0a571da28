"""A query under reuse: its questions, an order for each purse that they need, and its answer from theirs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction

from pinqpy.estimate.answers import Answer
from pinqpy.plan.queries import Aggregate, Query
from pinqpy.plan.tables import Plan
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access
from pinqpy.reuse.names import name_of
from pinqpy.reuse.questions import AggregateQuestion, Question, Setting
from pinqpy.reuse.shelf import Outcome, loss
from pinqpy.reuse.trends import Trend
from pinqpy.storage.answers import Entry
from pinqpy.strategy.jobs import Job, Step

_FORMAT = 1
"""Raise it when a mechanism or a class of `shelf` changes: a colleague's answer must be what a new one would be."""


@dataclass(frozen=True)
class Order:
    """The questions that one purse pays for."""

    questions: Sequence[Question]
    plans: Sequence[Plan]

    @property
    def due(self) -> Cost:
        return sum((question.due for question in self.questions), Cost())

    def shares(self, paid: Cost) -> Iterator[tuple[Question, Cost]]:
        """All purses of a query hold the same, so some may hold more than is due."""
        due = self.due
        for question in self.questions:
            delta = due.delta and paid.delta * question.due.delta / due.delta
            yield question, replace(question.due * (loss(paid) / loss(due)), delta=Fraction(delta))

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
        self.orders = [
            # Every order of a trend counts against the same caps.
            Order(open_, [plan for question in (own if self._trends else open_) for plan in question.plans])
            for own in by_period.values()
            if (open_ := [question for question in own if not question.kept])
        ]
        dues = [order.due for order in self.orders]
        self.due = replace(max(dues, key=loss), delta=max(due.delta for due in dues)) if dues else Cost()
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
            answer = shown[None, 0]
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
        return max(by_period.values(), key=loss)

    def steps(self, cost: Cost) -> list[Step]:
        """Those of the query as it was asked, unless something else runs in their place."""
        if not self.rewritten:
            return self._job.explain(cost)
        return [step for own in self.orders[0].questions for step in own.job.explain(own.cost)]

    @property
    def rewritten(self) -> list[Question]:
        """The unanswered questions that are not as they were asked: those for one period, or with earlier keys."""
        return [own for own in self.unanswered if not own.spelt or self._trends]

    def _joined(self, part: Aggregate, answers: Mapping[int, Answer]) -> Answer:
        return self._trends[part].joined(answers) if self._trends else answers[0]

    @property
    def _given(self) -> datetime | None:
        return max((own.kept.given for own in self._reused if own.kept), default=None)

    def _notes(self, periods: int) -> Iterator[str]:
        """They hold for an explanation as for an answer."""
        if self._trends:
            length = next(iter(self._trends.values())).periods.length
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
