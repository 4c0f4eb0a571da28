"""Answers that are worked out from a histogram, for free."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf

import pyarrow as pa

from pinqpy.estimate.answers import Answer, Estimate, Interval
from pinqpy.estimate.unbounded import Within


@dataclass(frozen=True, eq=False)
class Derived(Estimate):
    ends: Callable[[float], Interval]

    def interval(self, confidence: float) -> Interval:
        return self.ends(confidence)


def derived(columns: Mapping[str, pa.Array | Derived], source: Answer) -> Answer:
    """These columns, with what `source` says of itself. They cost nothing more.

    If it has a reason, its search for max_rows failed, and nothing is known of what that took away.
    """
    unsure = {name: Within(own.values, -inf, inf) for name, own in columns.items() if isinstance(own, Derived)}
    return Answer({**columns, **(unsure if source.reason else {})}, reason=source.reason, max_rows=source.max_rows)
