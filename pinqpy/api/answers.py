"""What histograms and streams need of the curator's answers, and answers that are worked out from them for free."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from pinqpy.curator.curator import from_bytes, to_bytes
from pinqpy.estimate.answers import Amount, Answer, Estimate, Floats, Interval
from pinqpy.estimate.estimates import Count, Error, Total, whole_numbers
from pinqpy.strategy.histograms import Blur, Design, HistogramAnswer

__all__ = [
    "Amount",
    "Answer",
    "Blur",
    "Count",
    "Derived",
    "Design",
    "Error",
    "Estimate",
    "Floats",
    "HistogramAnswer",
    "Interval",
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
