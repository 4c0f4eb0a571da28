"""An answer and its measurements, as the ledger keeps them with their charge.

First comes an Arrow stream of the values, which is all that ledgers of version 0.1 hold. A line of JSON follows, and
then the arrays that it refers to, each by its type, shape and place.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer, Columns, Estimate, Interval
from pinqpy.expressions.types.copies import by_value
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.noise import Gaussian, Laplace
from pinqpy.storage.arrow import from_bytes, to_bytes

CONFIDENCE = 0.95
_LAWS = {"laplace": Laplace, "gaussian": Gaussian}


@dataclass(frozen=True, eq=False)
class Recalled(Estimate):
    """From the history, with the intervals that were first shown."""

    lows: NDArray[Any]
    highs: NDArray[Any]
    share: float | None = None

    @property
    def clipped(self) -> float | None:
        return self.share

    def interval(self, confidence: float) -> Interval:
        if confidence > CONFIDENCE:
            raise QueryError(f"The history keeps intervals at {CONFIDENCE:.0%}. Ask for that confidence, or less.")
        return self.lows, self.highs


def encode(answer: Answer, measurements: Sequence[Measurement]) -> bytes:
    arrays = bytearray()

    def place(array: NDArray[Any]) -> list[Any]:
        if array.dtype == object:  # integers of over 64 bits
            return ["object", array.shape, array.ravel().tolist()]
        arrays.extend(array.tobytes())
        return [array.dtype.str, array.shape, len(arrays) - array.nbytes]

    def described(one: Measurement) -> dict[str, Any]:
        law = one.noise and [one.noise.name, str(one.noise.parameter)]
        cost = [str(one.cost.epsilon), str(one.cost.delta), str(one.cost.rho)]
        found = {"asked": one.asked, "cost": cost, "values": place(one.values), "noise": law, "steps": one.steps}
        return found | {"period": one.period} if one.period else found

    estimates = {name: column for name, column in answer.columns.items() if isinstance(column, Estimate)}
    header = {
        "intervals": {name: list(map(place, column.interval(CONFIDENCE))) for name, column in estimates.items()},
        "clipped": {name: column.clipped for name, column in estimates.items()},
        "findings": {name: getattr(answer, name) for name in ("notes", "reason", "max_rows", "bounds")},
        "measurements": list(map(described, measurements)),
        "tables": {name: place(np.frombuffer(encode(own, ()), np.uint8)) for name, own in answer.tables.items()},
    }
    return b"".join([to_bytes(by_value(answer.to_arrow())), json.dumps(header).encode(), b"\n", arrays])


def decode(stored: bytes, cost: Amount) -> tuple[Answer, tuple[Measurement, ...]]:
    table = from_bytes(reader := pa.BufferReader(stored))
    columns: Columns = {name: table[name].combine_chunks() for name in table.column_names}
    line, _, arrays = stored[reader.tell() :].partition(b"\n")
    if not line:
        return Answer(columns, cost=cost), ()

    def array(kind: str, shape: list[int], place: Any) -> NDArray[Any]:
        flat = np.array(place, object) if kind == "object" else np.frombuffer(arrays, kind, prod(shape), place)
        return flat.reshape(shape)

    def measurement(asked: str, cost: list[str], values: Any, noise: Any, steps: int, period: str = "") -> Measurement:
        law = None if noise is None else _LAWS[noise[0]](Fraction(noise[1]))
        return Measurement(asked, Cost(*map(Fraction, cost)), array(*values), law, steps, period)

    header = json.loads(line)
    for name, (lows, highs) in header["intervals"].items():
        columns[name] = Recalled(table[name].to_numpy(), array(*lows), array(*highs), header["clipped"][name])
    found = header["findings"]
    found |= {"notes": tuple(found["notes"]), "bounds": {name: tuple(ends) for name, ends in found["bounds"].items()}}
    found["tables"] = {name: decode(array(*own).tobytes(), cost)[0] for name, own in header.get("tables", {}).items()}
    return Answer(columns, **found, cost=cost), tuple(measurement(**one) for one in header["measurements"])
