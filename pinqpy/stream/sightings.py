"""Pan-private estimates of how many people were seen, from a noisy bit for each person or bucket."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from numbers import Integral
from secrets import randbits
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.api.numbers import NoisyFloat, NoisyInt
from pinqpy.api.streams import Payer
from pinqpy.errors import DataError
from pinqpy.estimate.answers import Estimate, Floats, Interval
from pinqpy.estimate.estimates import Total, whole_numbers
from pinqpy.estimate.noise import NoiseModel
from pinqpy.expressions.types import BINARY
from pinqpy.expressions.types.constants import MAX_KEYS
from pinqpy.expressions.types.hashing import hash_rows
from pinqpy.mechanisms.panprivate import Marks
from pinqpy.plan.limits import whole
from pinqpy.privacy.cost import Cost
from pinqpy.storage.arrow import from_bytes, to_bytes
from pinqpy.storage.stream import StreamStore
from pinqpy.stream import batches
from pinqpy.stream.panprivate import Estimated, PanPrivate

MAX_PEOPLE = 100_000_000
_SLICE = 2**15  # events whose hashes stay in the processor's cache


class _Sightings(PanPrivate[Estimated]):
    """A bit for each person or bucket. A person is protected whole, however many events they have."""

    def add(self, events: Any) -> None:
        """A list with the person of each event, or a table with the column `unit`."""
        [ids] = batches.columns(events, unit=self._terms["unit"])
        positions = [self._positions(ids.slice(start, _SLICE)) for start in range(0, len(ids), _SLICE)]

        def work() -> None:
            for some in positions:
                self._marks.mark(self._state, some)

        self._alone(work)

    @abstractmethod
    def _positions(self, ids: pa.Array) -> NDArray[np.integer]:
        """The bits of these people. Which is a person's depends on no event."""

    def _variance(self, state: float, estimate: float) -> float:
        lean = math.tanh(state / 2)
        return float(self._terms["bits"] * (1 - lean**2) / 4 + 2 / estimate**2) / lean**2

    def _calibrate(self, state: Cost, estimate: Cost) -> None:
        self._marks = Marks(state, estimate)

    def _start(self) -> NDArray[Any]:
        bits = self._terms["bits"]  # drawn in pieces, as a draw takes many times the memory of its bit
        return np.concatenate([self._marks.start(min(_SLICE, bits - start)) for start in range(0, bits, _SLICE)])

    def _share(self) -> Total:
        """Of the bits, those whose person was seen."""
        bits, p, noise = len(self._state), self._marks.p, self._marks.outer
        grain = float(1 / (bits * (2 * p - 1)))
        share = float(self._marks.release(self._state) - bits * (1 - p)) * grain
        return Total(
            np.array([share]), NoiseModel(noise, math.sqrt(bits * p * (1 - p) + noise.std**2) * grain, 2 * grain)
        )

    def _write(self, store: StreamStore) -> None:
        store.put("state", np.packbits(self._state).tobytes())

    def _read(self, store: StreamStore, terms: dict[str, Any]) -> None:
        self._state = np.unpackbits(np.frombuffer(store.get("state"), np.uint8), count=terms["bits"]).view(np.bool_)


class PanPrivateDensity(_Sightings[NoisyFloat]):
    """The share of a public `universe` that was seen: a list of ids, or n for the ids 0 to n − 1. No others count."""

    def __init__(
        self, universe: Any, *, epsilon: float, estimates: int = 1, unit: str | None = None, budget: Payer = None
    ) -> None:
        if isinstance(universe, Integral):
            universe = range(whole(universe, "The size of the universe", 1, MAX_KEYS))
        self._universe = batches.Keys(universe, "The universe", MAX_KEYS)
        self._open(epsilon, estimates, budget, True, bits=len(self._universe), unit=batches.column_name(unit, "unit"))

    def _positions(self, ids: pa.Array) -> NDArray[np.integer]:
        positions = self._universe.positions(batches.named(ids))
        return positions[positions >= 0]

    def _estimate(self) -> Estimate:
        return self._share()

    def _write(self, store: StreamStore) -> None:
        super()._write(store)
        store.put("people", to_bytes(pa.table({"id": self._universe.values})))

    def _read(self, store: StreamStore, terms: dict[str, Any]) -> None:
        super()._read(store, terms)
        self._universe = batches.Keys(from_bytes(store.get("people"))["id"], "The universe", MAX_KEYS)


class PanPrivateDistinct(_Sightings[NoisyInt]):
    """The number of people seen, with any ids. It is most accurate near `expected_people`, a public guess."""

    def __init__(
        self,
        expected_people: int,
        *,
        epsilon: float,
        estimates: int = 1,
        unit: str | None = None,
        budget: Payer = None,
    ) -> None:
        # With n people in m buckets the error grows as √m·exp(n/m), which is least at m = 2n.
        bits, salt = 2 * whole(expected_people, "expected_people", 1, MAX_PEOPLE), randbits(64)
        unit = batches.column_name(unit, "unit")
        self._open(epsilon, estimates, budget, True, bits=bits, unit=unit, salt=salt, probe=_probe(salt))

    def _positions(self, ids: pa.Array) -> NDArray[np.integer]:
        hashes = hash_rows([batches.people(ids)], len(ids), self._terms["salt"])
        return (hashes % np.uint64(self._terms["bits"])).astype(np.int32)

    def _estimate(self) -> Estimate:
        share, buckets = self._share(), len(self._state)
        return _People(whole_numbers(_people(share.values, buckets)), share, buckets)

    def _read(self, store: StreamStore, terms: dict[str, Any]) -> None:
        if terms["probe"] != _probe(terms["salt"]):  # each person would get a second bit
            raise DataError(f"The state {store.path} was made with another hash. Use the pinqpy that wrote it.")
        super()._read(store, terms)


def _probe(salt: int) -> list[int]:
    return list(hash_rows([pa.array([b"7", b"person" * 20], BINARY)], 2, salt).tolist())


def _people(share: Floats, buckets: int) -> Floats:
    """How many people it takes to fill this share of the buckets, on average. Full buckets count as nearly full."""
    return np.asarray(np.log1p(-share.clip(0, 1 - 0.5 / buckets)) / math.log1p(-1 / buckets))


@dataclass(frozen=True, eq=False)
class _People(Estimate):
    share: Total
    buckets: int

    def interval(self, confidence: float) -> Interval:
        # Collisions add a variance of e⁻ᵗ·(1 − (1 + t)·e⁻ᵗ)/buckets at t people a bucket, at most 0.102/buckets.
        error = self.share.error
        margin = replace(error, std=math.sqrt(error.std**2 + 0.102 / self.buckets)).margin(confidence)
        lows, highs = self.share.values - margin, self.share.values + margin
        most = np.where(highs >= 1 - 0.5 / self.buckets, np.inf, np.ceil(_people(highs, self.buckets)))
        return whole_numbers(np.floor(_people(lows, self.buckets))), most if np.isinf(most[0]) else whole_numbers(most)
