"""Statements of methods, as plain text. They come from plans, costs and noisy answers, and hold nothing private."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from math import ceil
from textwrap import indent

from pinqpy.api.display import a_person_is, plain, text_table
from pinqpy.api.release import Release
from pinqpy.curator.protocol import Balance, Record
from pinqpy.estimate.answers import Amount, Answer
from pinqpy.privacy.conversion import epsilon_of
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.waiting import printable

_PROMISE = "It limits what can be learnt from whether any one person is in the data."
_READING = (
    "Public keys and bounds are declared with the data, written in a query, or taken from a public table. Values are\n"
    "clamped to their bounds, and rows outside a table's keys are in none of its groups. Keys and bounds that were\n"
    "found privately have a note, as has clipping. Each 95% interval holds by itself, and allows for no sampling error."
)


def of_batch(text: str, answer: Answer, balance: Balance) -> str:
    guarantee = [
        *a_person_is(balance.privacy_unit),
        f"These tables together have {_guarantee(answer.whole_cost)}.",
        _PROMISE,
        balance.periods or f"They were paid for from a budget that has {_guarantee(balance.total)}.",
    ]
    return _page("Statement of methods", guarantee, [_READING], *_query(text, answer, ()))


def of_ledger(records: Sequence[Record], balance: Balance, declared: Iterable[str]) -> str:
    """`declared` has a line for each public fact about the data."""
    count, spent = sum(not r.is_raise for r in records), balance.spent.describe(in_rho=bool(balance.total.rho))
    charges = f"{count:,} charge{'s' * (count != 1)}"
    guarantee = [
        *a_person_is(balance.privacy_unit),
        f"{'Each period' if balance.periods else 'The whole budget'} has {_guarantee(balance.total)}.",
        *[balance.periods] * bool(balance.periods),
        _PROMISE,
        f"Spent so far, in {charges}: {spent}{', in the fullest period' * bool(balance.periods)}.",
        *(f"{record.time:%Y-%m-%d}: {plain(record.query)}" for record in records if record.is_raise),
    ]
    sections = [guarantee, [_READING], list(map(plain, declared))]
    for number, record in enumerate(records, 1):
        who = f", asked by {plain(record.analyst)}" * bool(record.analyst)
        sections.append([_title(f"{number}. {record.time:%Y-%m-%d %H:%M %Z}{who}: {record.cost}", "-")])
        sections += _query(record.query, record.result, record.measurements)
    return _page("Statement of methods for all that this budget has paid for", *sections)


def _guarantee(amount: Amount) -> str:
    if not amount.rho:
        return f"differential privacy with {amount.describe(in_rho=False)}"
    slack = amount.delta or 1e-6
    epsilon = ceil(epsilon_of(Fraction(amount.rho), Fraction(slack)) * 10**4) / 10**4
    return f"zCDP with {amount.describe(in_rho=True)}, and so ε = {epsilon:.10g} at δ = {slack + amount.delta:g}"


def _query(text: str, answer: Answer | None, measurements: Sequence[Measurement]) -> Iterator[list[str]]:
    yield [indent(printable(text.strip()), "    ")]
    if answer is None:
        yield ["It was charged and never finished, so it has no answer."]
        return
    by_period: defaultdict[str, Cost] = defaultdict(Cost)
    for own in measurements:
        by_period[own.period] += own.cost
    if is_trend := any(by_period):
        yield [
            f"It is a query for each period, and {len(by_period):,} paid this whole cost. A person loses it once for",
            "each of those that they have rows in. The shares below are of one period's cost.",
        ]
    if not answer.cost.rho and (rho := max((own.rho for own in by_period.values()), default=0)):
        extent = "a period" if is_trend else "in all"
        yield [
            f"Its mechanisms were combined under zCDP, with ρ = {float(rho):.6g} {extent}. That implies the ε and δ",
            "that were charged, and gives less noise than dividing ε would. The shares below are of that ρ.",
        ]
    if answer.tables:
        rows = [[plain(r["part"]), f"{r['share']:.1%}", r["cost"], r["mechanism"]] for r in Release(answer)]
    else:
        rows = [
            [_measured(own), _share(own.cost, by_period[own.period]), _cost(own), _mechanism(own)]
            for own in measurements
        ]
    if rows:
        yield [text_table(["measured", "share", "cost", "mechanism"], rows, [False, True, False, False])]
    yield list(map(plain, Release(answer).notes))
    yield [f"{name}: {plain(note)}" for name, table in answer.tables.items() for note in Release(table).notes]


def _measured(measurement: Measurement) -> str:
    return f"period from {measurement.period}: " * bool(measurement.period) + plain(measurement.asked)


def _share(part: Cost, whole: Cost) -> str:
    return f"{float(part.loss / (whole.loss or 1)):.1%}"


def _cost(measurement: Measurement) -> str:
    return Amount.of(measurement.cost).describe(in_rho=bool(measurement.cost.rho))


def _mechanism(measurement: Measurement) -> str:
    if measurement.noise is None:
        return "a private selection"
    return f"{measurement.noise}, standard deviation {measurement.noise.std / measurement.steps:,.3g} in rows or people"


def _title(text: str, rule: str) -> str:
    return f"{text}\n{rule * len(text)}"


def _page(title: str, *sections: list[str]) -> str:
    return "\n\n".join([_title(title, "="), *("\n".join(lines) for lines in sections if lines)]) + "\n"
