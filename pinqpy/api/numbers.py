"""Single answers: ordinary numbers that also know their error and their cost."""

from datetime import datetime
from numbers import Real
from typing import Any, Self

from pinqpy.api.display import plain, with_margin
from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Amount, Answer, Estimate
from pinqpy.spelling import legible


def check_confidence(confidence: object) -> float:
    if not isinstance(confidence, Real) or not 0 < float(confidence) < 1:
        raise QueryError(f"confidence lies between 0 and 1, such as 0.95, not {confidence!r}.")
    return float(confidence)


class Answered:
    """What any answer says of itself."""

    _answer: Answer

    @property
    def cost(self) -> Amount:
        """Of the whole query."""
        return self._answer.cost

    @property
    def given(self) -> datetime | None:
        """When it was first given, if it is reused and so cost nothing."""
        return self._answer.given

    @property
    def notes(self) -> tuple[str, ...]:
        """What the query chose for itself, and the `reason` if there is one."""
        return (*self._answer.notes, *filter(None, [self.reason]))

    @property
    def reason(self) -> str | None:
        """Why the answer is missing or may be far from the truth, if so."""
        return self._answer.reason

    @property
    def max_rows(self) -> int | None:
        """A number of rows that few people exceed, if the query had to find one."""
        return self._answer.max_rows

    @property
    def bounds(self) -> dict[str, tuple[Any, Any]]:
        """Ends that few values pass, by expression, if the query had to find them."""
        return dict(self._answer.bounds)


class Noisy(Answered):
    _estimate: Estimate

    def interval(self, confidence: float = 0.95) -> tuple[Any, Any]:
        """Ends that hold the true value, within any bounds that were stated, with this probability."""
        lows, highs = self._estimate.interval(check_confidence(confidence))
        return lows[0].item(), highs[0].item()

    @property
    def clipped(self) -> float | None:
        """The estimated share that the query's own bounds took away, and that was added back. None if it chose none."""
        return self._estimate.clipped

    def _shown(self) -> str:
        value = self._estimate.values[0].item()
        return "nan" if value != value else f"{with_margin(value, *self.interval())} (95%)"

    def __repr__(self) -> str:
        return legible("\n".join([self._shown(), *map(plain, self.notes)]))

    __str__ = __repr__


class NoisyInt(Noisy, int):
    pass


class NoisyFloat(Noisy, float):
    pass


def number(answer: Answer, name: str, real: type[NoisyFloat] = NoisyFloat) -> Any:
    """The one row of a column of `answer`."""
    estimate = answer.columns[name]
    value = estimate.values[0].item()
    noisy = NoisyInt(value) if isinstance(value, int) else real(value)
    noisy._answer, noisy._estimate = answer, estimate
    return noisy


class Quantiles(Answered, list[NoisyFloat]):
    """One number for each fraction asked, in that order."""

    @classmethod
    def of(cls, answer: Answer) -> Self:
        quantiles = cls(number(answer, name) for name in answer.columns)
        quantiles._answer = answer
        return quantiles

    def __repr__(self) -> str:
        return legible("\n".join([f"[{', '.join(map(Noisy._shown, self))}]", *map(plain, self.notes)]))


class FoundBounds(Answered, tuple[float, float]):
    """Serves as `bounds=`. Both ends are NaN, with a `reason`, where there are too few people."""

    @classmethod
    def of(cls, answer: Answer) -> Self:
        bounds = cls(answer.to_arrow()[end].to_numpy()[0].item() for end in ("low", "high"))
        bounds._answer = answer
        return bounds
