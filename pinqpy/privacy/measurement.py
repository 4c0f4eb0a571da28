"""The one kind of result that a mechanism has."""

from dataclasses import dataclass

from pinqpy.integers import Ints, narrow
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.noise import Noise


@dataclass(frozen=True, eq=False)
class Measurement:
    """It is public, and is stored with its charge. Estimates and intervals are functions of measurements."""

    asked: str
    """What was measured, for people to read."""
    cost: Cost
    values: Ints
    """Noisy totals, or the outcomes of selections."""
    noise: Noise | None = None
    """The law of the noise on each total. None for selections."""
    steps: int = 1
    """What a whole row adds to a total: the fixed-point scale."""
    period: str = ""
    """In a trend, the first day of the period that paid for it. Each period pays the query's whole cost."""

    def __post_init__(self) -> None:
        # Some of an array keep the dtype of all, which would tell of the values that were left out.
        object.__setattr__(self, "values", narrow(self.values))

    @property
    def law(self) -> Noise:
        if self.noise is None:
            raise ValueError("A selection has no additive noise.")
        return self.noise
