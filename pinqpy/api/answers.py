"""What histograms and streams need of the curator's answers, and answers that are worked out from them for free."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from pinqpy.estimate.answers import Amount, Answer, Estimate, Floats, Interval
from pinqpy.estimate.estimates import Count, Total, whole_numbers
from pinqpy.estimate.noise import NoiseModel
from pinqpy.storage.arrow import from_bytes, to_bytes
from pinqpy.strategy.histograms import Design, HistogramAnswer

__all__ = [
    "Amount",
    "Answer",
    "Count",
    "Derived",
    "Design",
    "Estimate",
    "Floats",
    "HistogramAnswer",
    "Interval",
    "NoiseModel",
    "Total",
    "derived",
    "from_bytes",
    "to_bytes",
    "whole_numbers",
]


@dataclass(frozen=True, eq=False)
class Derived(Estimate):
    ends: Callable[[float], Interval]

    def interval(self, confidence: float) -> Interval:
        return self.ends(confidence)


def derived(columns: Mapping[str, pa.Array | Derived], source: Answer) -> Answer:
    """These columns, with what `source` says of itself. They cost nothing more."""
    return Answer(dict(columns), reason=source.reason, max_rows=source.max_rows)
