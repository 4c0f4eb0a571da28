"""Answers that are worked out from a histogram, for free."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from pinqpy.estimate.answers import Answer, Estimate, Interval


@dataclass(frozen=True, eq=False)
class Derived(Estimate):
    ends: Callable[[float], Interval]

    def interval(self, confidence: float) -> Interval:
        return self.ends(confidence)


def derived(columns: Mapping[str, pa.Array | Derived], source: Answer) -> Answer:
    """These columns, with what `source` says of itself. They cost nothing more."""
    return Answer(dict(columns), reason=source.reason, max_rows=source.max_rows)
