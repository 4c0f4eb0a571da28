"""The long values in a request, in whatever field: names, texts, keys, and numbers of many digits.

The other rules price how many there are of each thing, and take each to be short. Planning is timed, but a reader can
hash, print or convert a value again for each pass. No class is named here, so a new field is priced with no new rule.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Call, Expr, post_order
from pinqpy.expressions.types import arrays
from pinqpy.expressions.types.matching import FEW
from pinqpy.plan.tables import Scan
from pinqpy.server.ceilings import has_length
from pinqpy.server.work.units import Work

SHORT = 64
"""The bytes of a value that the other rules allow for."""


@dataclass(frozen=True)
class Excess:
    """Bytes beyond SHORT, of the longest value and of all."""

    longest: int = 0
    total: int = 0

    def of_pass(self, slices: float) -> Work:
        """Arrow hashes a few keys anew for each slice. More than those are hashed once."""
        return Work(10 * self.total + slices * min(self.total, FEW * self.longest), 8 * self.total)

    def of_labels(self, tables: float) -> Work:
        """Tables can share a pass, but each is labelled with the names of a few columns."""
        size = tables * min(self.total, FEW * self.longest)
        return Work(10 * size, held=4 * size)


def excess_of(nodes: Iterable[Node]) -> Excess:
    """An expression is printed for each use, with a copy of a name or a constant for each call that has it."""

    @cache
    def of_value(value: Expr) -> Excess:
        if not isinstance(value, Call):
            return _sum(map(_excess, _fields(value)))
        calls = post_order(value, lambda call: [arg for arg in call.args if isinstance(arg, Call)])
        return _sum(of_value(arg) for call in calls for arg in call.args if not isinstance(arg, Call))

    found, pending = [], list(seen := set(nodes))
    while pending:
        for value in _fields(pending.pop()):
            if not isinstance(value, Node):
                found.append(_excess(value))
            elif isinstance(value, Expr):
                found.append(of_value(value))
            elif value not in seen:
                seen.add(value)
                pending.append(value)
    return _sum(found)


def _fields(node: Node) -> Iterator[object]:
    """With tuples taken apart. A table's are the curator's."""
    pending = [] if isinstance(node, Scan) else [getattr(node, name) for name in node.__match_args__]
    while pending:
        if isinstance(value := pending.pop(), tuple):
            pending += value
        else:
            yield value


_NONE = Excess()


def _excess(value: object) -> Excess:
    if not isinstance(value, pa.Array):
        over = len(repr(value).encode()) - SHORT
        return Excess(over, over) if over > 0 else _NONE
    if not has_length(value.type):
        return _NONE
    each = arrays.sizes(value).clip(SHORT) - SHORT
    return Excess(int(each.max(initial=0)), int(each.sum()))


def _sum(parts: Iterable[Excess]) -> Excess:
    long = [part for part in parts if part.total]
    return Excess(max((part.longest for part in long), default=0), sum(part.total for part in long))
