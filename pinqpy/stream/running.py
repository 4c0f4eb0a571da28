"""Totals that are published after every step, for one budget."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from fractions import Fraction
from numbers import Number
from secrets import token_hex
from typing import Any, Generic, NamedTuple, NoReturn, Required, TypedDict, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.api.streams import Payer, has_paid, pay
from pinqpy.errors import BudgetExceeded, DataError, QueryError, after_charge, did_you_mean
from pinqpy.estimate.answers import Amount
from pinqpy.estimate.estimates import Count, Total, whole_numbers
from pinqpy.estimate.noise import NoiseModel
from pinqpy.integers import Ints, add
from pinqpy.mechanisms.continual import continual
from pinqpy.plan.limits import whole
from pinqpy.privacy.cost import Cost
from pinqpy.storage.files import File
from pinqpy.storage.sqlite import Damage
from pinqpy.storage.stream import StreamStore, pack, unpack
from pinqpy.stream import batches
from pinqpy.stream.caps import Caps

MAX_STEPS = 2**30

Published = TypeVar("Published")
Events = NDArray[Any]
Terms = dict[str, Any]


class Options(TypedDict, total=False):
    steps: Required[int]
    """How many steps the budget pays for."""
    epsilon: float | None
    rho: float | None
    budget: Payer
    """Whose ledger pays, once. Without it the stream's budget is its own."""
    unit: str | None
    """The column that names the person. Only their first `max_rows` events count."""
    max_rows: int | None
    rows_per_unit: int | None
    """Without a unit: the producer's promise that a person has at most so many events in the whole stream."""
    state: File | None
    """A secret file that keeps the stream. If it exists, the stream goes on from there."""


class _Head(NamedTuple):
    """What is stored in front of the mechanism's state."""

    identity: bytes
    taken: int
    records: int  # of people


_HEAD = struct.Struct("<32sqq")


class Running(ABC, Generic[Published]):
    _cells = 1
    _grid = 1
    """The most that one event adds to a step's integer amounts."""
    _column: dict[str, str | None]
    """The option that names the column of values, if there is one."""

    def __init__(self, subject: dict[str, Any], options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__:
            name = min(unknown)
            raise QueryError(f"A stream has no option {name}=. {did_you_mean(name, Options.__annotations__)}")
        self.steps = whole(options.get("steps"), "steps, the number of times that the stream publishes,", 1, MAX_STEPS)
        asked = Cost.of(options.get("epsilon"), None, options.get("rho"))
        self._unit = batches.column_name(options.get("unit"), "unit")
        bound = _contribution_bound(self._unit, options.get("max_rows"), options.get("rows_per_unit"))
        if self._unit and None in self._column.values():
            raise QueryError("With unit=, a batch has several columns. Name the one with the values, with column=.")
        self._caps = Caps(bound or 1)
        self._store = StreamStore(options.get("state"))
        person = f"events ≤ {bound or 1:,}" + (f" by {self._unit!r}" if self._unit else "")
        wanted = {"kind": type(self).__name__, "steps": self.steps, "cost": str(asked), "person": person, **subject}
        self._taken = 0

        payer = options.get("budget")

        def settle(failures: ExitStack) -> Cost:
            """Under the file's lock, so that of two processes that start together only one pays."""
            if terms := self._store.terms():
                self._check_terms(terms, wanted, payer)
            else:
                terms = self._begin(wanted, asked, payer, bound is not None, failures)
            self._identity = terms["identity"].encode()
            self._caps.catch_up(self._store, self._load()[0].records)
            return _granted(terms)

        with ExitStack() as failures:
            granted = self._store.transact(lambda: settle(failures), write=True)
        self._mechanism = continual(granted, (bound or 1) * self._grid, self.steps)
        self.cost = Amount.of(granted)

    def _begin(self, wanted: Terms, asked: Cost, payer: Payer, bounds_people: bool, failures: ExitStack) -> Terms:
        """Pay, and write the first state. From the charge on, `failures` makes errors say that it stands."""
        identity = token_hex(16)
        purpose = self._name() + (f" #{identity}" if self._store.path else "")
        epsilon, rho = pay(payer, asked.epsilon, asked.rho, purpose, bounds_people)
        if charged := payer is not None:
            failures.enter_context(after_charge(Cost(epsilon, rho=rho)))
        payment = {"granted": [str(epsilon), "0", str(rho)], "charged": charged, "purpose": purpose}
        self._store.set_terms(terms := {**wanted, **payment, "identity": identity})
        self._store.put("state", _HEAD.pack(identity.encode(), 0, 0))
        return terms

    def _name(self) -> str:
        return f"{type(self).__name__}(steps={self.steps})"

    def _check_terms(self, terms: Terms, wanted: Terms, payer: Payer) -> None:
        remedy = "A stream cannot be changed: resume it as it was made, or give a new one another file."
        for name, value in wanted.items():
            if terms.get(name) != value:
                raise DataError(f"The state {self._store.path} has {name}: {terms.get(name)}, not {value}. {remedy}")
        if payer is not None and not terms["charged"]:
            raise DataError(f"The state {self._store.path} has a budget of its own, which no ledger paid. {remedy}")
        granted, purpose = _granted(terms), terms.get("purpose", self._name())  # the first release kept no purpose
        if payer is not None and not has_paid(payer, granted.epsilon, granted.rho, purpose):
            raise DataError(
                f"The state {self._store.path} was paid for by another ledger than that of budget=. Resume it with "
                "its own, which must be a file to outlast a process, or give a new stream another file."
            )

    @property
    def taken(self) -> int:
        """The steps so far, by every process that shares the state."""
        return self._store.transact(self._load)[0].taken

    def step(self, events: Any, *, at: int | None = None) -> Published:
        """Take one step's events, and publish the total so far.

        `at` numbers the step, from 1, and makes it safe to retry: if that step was taken, `events` is ignored and the
        answer is the one that it gave. A stream with a file needs it.
        """
        if at is None and self._store.path:
            raise QueryError(
                "With state=, a step needs its number, so that a retry after a crash cannot count its events twice. "
                "Write step(events, at=n), and work n out from the batch or its time: 1 for the first, and so on."
            )
        at = None if at is None else whole(at, "at, a step's number,", 1, 2**62)
        amounts_of = self._read(events)

        def work() -> tuple[int, Ints]:
            (identity, taken, records), stored = self._load()
            if at is not None and at <= taken:
                return at, self._total(at)
            if taken == self.steps:
                raise BudgetExceeded(
                    f"this stream has taken all {self.steps:,} steps that its budget pays for. Nothing was counted. "
                    "Start a new stream, with a new budget."
                )
            if at is not None and at > taken + 1:
                raise QueryError(f"The next step is {taken + 1:,}, not {at:,}. Take those between, with no events.")
            amounts, record = amounts_of(records)
            shape = self._mechanism.rows, self._cells
            state = unpack(stored).reshape(shape) if taken else np.zeros(shape, np.int64)
            state, total = self._mechanism.advance(state, taken + 1, amounts)
            if record:
                self._store.put("people", record, records := records + 1)
            self._store.put("totals", pack(total), taken + 1)
            self._store.put("state", _HEAD.pack(identity, taken + 1, records) + pack(state))
            return taken + 1, total

        step, total = self._store.transact(work, write=True)  # on disk before anything is published
        self._taken = max(self._taken, step)
        return self._publish(total, 0, step)

    def total(self, *, at: int | None = None) -> Published:
        """What step `at`, or else the latest, published. It costs nothing."""
        return self.window(MAX_STEPS, at=at)

    def window(self, steps: int, *, at: int | None = None) -> Published:
        """The total of the last `steps` steps, up to step `at` or else the latest. It costs nothing."""
        steps = whole(steps, "A window's number of steps", 1, MAX_STEPS)

        def work() -> tuple[Ints, int, int]:
            if not (taken := self._load()[0].taken):
                raise QueryError("This stream has published nothing yet. Take a step first.")
            last = taken if at is None else whole(at, "at, the number of a step that was taken,", 1, taken)
            before = max(last - steps, 0)
            return add(self._total(last), -self._total(before) if before else 0), before, last

        return self._publish(*self._store.transact(work))

    def _load(self) -> tuple[_Head, bytes]:
        stored = self._store.get("state")
        head = _Head(*_HEAD.unpack_from(stored))
        if head.identity != self._identity or head.taken < self._taken:
            raise Damage("another stream or an older copy has taken its place")
        self._taken = head.taken
        return head, stored[_HEAD.size :]

    def _total(self, step: int) -> Ints:
        return unpack(self._store.get("totals", step))

    def _read(self, batch: Any) -> Callable[[int], tuple[Ints, bytes]]:
        """Check a batch. Gives a function from the store's records of people to the amounts and a new record."""
        if self._unit is None:
            amounts = self._amounts_in(batch)
            return lambda records: (amounts, b"")
        if isinstance(batch, Number):
            if batch or self._column:
                raise DataError(f"With unit=, a step needs rows with the column {self._unit!r}, not a number.")
            batch = []
        ids, *values = batches.columns(batch, unit=self._unit, **self._column)
        # Events that count for nothing use up nobody's cap.
        counted, events = self._events(*values or [ids])
        ids = batches.people(ids).filter(counted)

        def capped(records: int) -> tuple[Ints, bytes]:
            self._caps.catch_up(self._store, records)
            kept, record = self._caps.admit(ids)
            return self._add_up(events[kept]), record

        return capped

    def _amounts_in(self, batch: Any) -> Ints:
        """Of a batch with no unit."""
        return self._add_up(self._events(*batches.columns(batch, **self._column))[1])

    @abstractmethod
    def _events(self, values: pa.Array) -> tuple[NDArray[np.bool_], Events]:
        """Which rows count, and a number for each of those."""

    @abstractmethod
    def _add_up(self, events: Events) -> Ints:
        """The amount of each cell. One event changes them by at most `_grid` in all."""

    @abstractmethod
    def _publish(self, total: Ints, before: int, step: int) -> Published: ...

    def _estimate(self, total: Ints, before: int, step: int, unit: float = 1) -> Total:
        """`unit` is what 1 in the amounts stands for."""
        noise, weight = self._mechanism.noise, unit / self._mechanism.scale
        spread = self._mechanism.spread(before, step)
        grain = abs(weight) * spread
        with np.errstate(over="ignore"):  # bounds may be near the largest float
            return Total(total.astype(float) * weight, NoiseModel(noise, noise.std * grain, grain, single=spread == 1))

    def _counts(self, total: Ints, before: int, step: int) -> Count:
        estimate = self._estimate(total, before, step)
        return Count(whole_numbers(estimate.values), estimate.error, weighted=False)

    def __reduce__(self) -> NoReturn:
        raise self._store.unshareable("pickled or copied")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.taken:,} of {self.steps:,} steps, {self.cost})"


def _granted(terms: Terms) -> Cost:
    return Cost(*map(Fraction, terms["granted"]))


def _contribution_bound(unit: str | None, max_rows: object, rows_per_unit: object) -> int | None:
    """The most events of one person. None if nothing was said, and a person is one event."""
    if (unit is None) != (max_rows is None):
        raise QueryError(
            "unit= and max_rows= go together: the column that names the person, and how many of their events count "
            "in the whole stream. If events name nobody, state the most that a person has with rows_per_unit=."
        )
    if unit is None:
        return None if rows_per_unit is None else whole(rows_per_unit, "rows_per_unit")
    if rows_per_unit is not None:
        raise QueryError("Give unit= or rows_per_unit=, not both.")
    return whole(max_rows, "max_rows")
