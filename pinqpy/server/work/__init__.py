"""The most time and memory that a query can take, from its optimised plans and public ceilings. It sees no private row.

Every table is taken to be at its ceilings, every filter to pass every row, and every key to have the most matches that
the plan allows. Times are nanoseconds of one core, from the worst data found for each kind of work: cells at their
longest, keys all distinct, patterns that defeat RE2's cache. `python -m benchmarks.server` holds them to such data.

A step or a query with no rule here is refused. A function with no rate gets a high one.
"""

from pinqpy.server.work.queries import Model
from pinqpy.server.work.units import Work

__all__ = ["Model", "Work"]
