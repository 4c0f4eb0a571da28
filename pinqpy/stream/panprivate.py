"""Estimators whose state stays private if someone reads it once. They keep no id and no exact count."""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Generic, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pinqpy.api.numbers import NoisyInt, number
from pinqpy.api.streams import Payer, pay
from pinqpy.errors import BudgetExceeded, DataError, QueryError
from pinqpy.estimate.answers import Amount, Answer, Estimate
from pinqpy.estimate.estimates import Count, whole_numbers
from pinqpy.estimate.noise import NoiseModel
from pinqpy.mechanisms.panprivate import Tally
from pinqpy.plan.limits import whole
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account
from pinqpy.privacy.purse import Purse
from pinqpy.storage.files import File
from pinqpy.storage.locks import holding
from pinqpy.storage.stream import StreamStore, pack, unpack
from pinqpy.stream import batches

LEAST_EPSILON = 1e-6

Estimated = TypeVar("Estimated")


class PanPrivate(ABC, Generic[Estimated]):
    """`epsilon` pays for the state and for so many `estimates`, and is split between them for the least error."""

    _state: NDArray[Any]

    def _open(self, epsilon: object, estimates: object, budget: Payer, bounds_people: bool, **terms: Any) -> None:
        asked, estimates = Cost.of(epsilon), whole(estimates, "estimates")
        if asked.epsilon < LEAST_EPSILON:
            raise QueryError(f"A pan-private estimator needs an epsilon of at least {LEAST_EPSILON}.")
        purpose = f"{type(self).__name__}(estimates={estimates})"
        granted, _ = pay(budget, asked.epsilon, asked.rho, purpose, bounds_people)
        self._terms = {"kind": type(self).__name__, "epsilon": str(granted), "estimates": estimates, **terms}
        rate = min(float(granted), 50) / 100
        share = min(range(1, 100), key=lambda n: self._variance(rate * n, rate * (100 - n) / estimates))
        self._restore(self._terms | {"share": share, "left": estimates})
        self._state = self._start()

    def _restore(self, terms: dict[str, Any]) -> None:
        self._terms, self._lock, self._pid, self._saved = terms, threading.RLock(), os.getpid(), False
        whole_cost, share = Cost(Fraction(terms["epsilon"])), Fraction(terms["share"], 100)
        self.cost = Amount.of(whole_cost)
        state, self._each = whole_cost * share, whole_cost * ((1 - share) / terms["estimates"])
        self._purse = Purse(Account(), whole_cost)
        self._purse.take(state)
        self._purse.take(self._each * Fraction(terms["estimates"] - terms["left"]))
        self._calibrate(state, self._each)

    @property
    def estimates_left(self) -> int:
        return int(self._terms["left"])

    def noisy_estimate(self) -> Estimated:
        """An estimate for all events so far, with fresh noise. It uses up one of the `estimates`."""

        def release() -> Estimate:
            if not self._terms["left"]:
                raise BudgetExceeded(
                    f"this estimator has given all {self._terms['estimates']:,} estimates that its budget pays for. "
                    "Make the next one with a larger estimates=."
                )
            self._terms["left"] -= 1
            self._purse.take(self._each)
            return self._estimate()

        estimate: Estimated = number(Answer({"estimate": self._alone(release)}, cost=self.cost), "estimate")
        return estimate

    def save(self, path: File) -> None:
        """Move the estimator into a new file, after which this object is closed. The file counts as the one look."""

        def write(store: StreamStore) -> None:
            if store.terms():
                raise DataError(f"The state {store.path} holds a stream already. Save to another file.")
            store.set_terms(self._terms)
            self._write(store)
            self._saved = True  # before the commit, so that an interrupt cannot leave two live copies

        def move() -> None:
            store = StreamStore(os.fspath(path))
            try:
                store.transact(lambda: write(store), write=True)
            except DataError:  # nothing was committed
                self._saved = False
                raise
            del self._state

        self._alone(move)

    @classmethod
    def resume(cls, path: File) -> Self:
        """Move a saved estimator back into memory, and delete the file. It costs nothing."""
        store, estimator = StreamStore(os.fspath(path), create=False), cls.__new__(cls)

        def take() -> None:
            terms = store.terms()
            if terms.get("kind") != cls.__name__:
                raise DataError(f"The state {store.path} holds {terms.get('kind', 'nothing')}, not {cls.__name__}.")
            estimator._read(store, terms)
            estimator._restore(terms)
            store.set_terms({})  # under the lock, so that one process alone gets it

        store.transact(take, write=True)
        store.db.close()
        os.unlink(str(store.path))
        return estimator

    def _alone(self, work: Callable[[], Any]) -> Any:
        def unless_saved() -> Any:
            if self._saved:
                raise _unshareable("used after it was saved", f"Go on with {type(self).__name__}.resume(path).")
            return work()

        if self._pid != os.getpid():
            raise _unshareable("used from another process")
        return holding(self._lock, unless_saved)

    def __reduce__(self) -> NoReturn:
        raise _unshareable("pickled or copied")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.cost}, {self.estimates_left:,} estimates left)"

    @abstractmethod
    def _variance(self, state: float, estimate: float) -> float:
        """Roughly that of an estimate, up to a factor, at these two ε."""

    @abstractmethod
    def _calibrate(self, state: Cost, estimate: Cost) -> None: ...

    @abstractmethod
    def _start(self) -> NDArray[Any]: ...

    @abstractmethod
    def _estimate(self) -> Estimate: ...

    @abstractmethod
    def _write(self, store: StreamStore) -> None: ...

    @abstractmethod
    def _read(self, store: StreamStore, terms: dict[str, Any]) -> None: ...


def _unshareable(how: str, remedy: str = "Move it with save(path) and resume(path).") -> QueryError:
    return QueryError(f"This stream cannot be {how}, since each copy could spend its whole budget. {remedy}")


class PanPrivateCount(PanPrivate[NoisyInt]):
    """The number of events. A person is one, or up to `rows_per_unit` by the producer's promise."""

    def __init__(
        self, *, epsilon: float, estimates: int = 1, rows_per_unit: int | None = None, budget: Payer = None
    ) -> None:
        bound = 1 if rows_per_unit is None else whole(rows_per_unit, "rows_per_unit")
        self._open(epsilon, estimates, budget, rows_per_unit is not None, reach=bound)  # its name in saved states

    def add(self, events: Any) -> None:
        """A number of events, or a table or list of them."""
        count = batches.size(events)

        def work() -> None:
            self._state = self._tally.add(self._state, count)

        self._alone(work)

    def _variance(self, state: float, estimate: float) -> float:
        return state**-2 + estimate**-2

    def _calibrate(self, state: Cost, estimate: Cost) -> None:
        self._tally = Tally(state, estimate, self._terms["reach"])

    def _start(self) -> NDArray[Any]:
        return self._tally.start()

    def _estimate(self) -> Estimate:
        error = NoiseModel(self._tally.outer, math.hypot(self._tally.inner.std, self._tally.outer.std), math.sqrt(2))
        return Count(whole_numbers(np.array([self._tally.release(self._state)], object)), error, weighted=False)

    def _write(self, store: StreamStore) -> None:
        store.put("state", pack(self._state))

    def _read(self, store: StreamStore, terms: dict[str, Any]) -> None:
        self._state = unpack(store.get("state"))
