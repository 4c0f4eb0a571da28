"""Public tables that are written out in a plan, and what a public column's values say about it."""

from dataclasses import replace
from math import inf

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.types import DATE, FLOAT, INT, TIMESTAMP, canonical, logical, matching
from pinqpy.plan.tables import Kind, Plan, check_name, walk


class Values(Plan):
    columns: tuple[tuple[str, pa.Array], ...]
    parameter: str = ""
    """Names a table of noisy answers. It is opaque: its schema says nothing of its rows, so no other step can."""
    single: tuple[str, ...] = ()
    """The columns whose source holds 32-bit floats, as a key of noisy answers can."""

    @cached_property
    def kind(self) -> Kind:
        return Kind.PUBLIC

    @cached_property
    def schema(self) -> Schema:
        arrays = [values for _, values in self.columns]
        if len(set(map(len, arrays))) != 1 or any(logical(values.type) != values.type for values in arrays):
            raise QueryError("A table of values needs columns of one length, and of plain types.")
        fields = [Field(check_name(name), values.type, single=name in self.single) for name, values in self.columns]
        return Schema(tuple(fields if self.parameter else map(observed, fields, arrays)))


def has_parameter(plan: Plan) -> bool:
    """Whether its rows are yet to be known. Nothing may be concluded from those that it has for now."""
    return any(isinstance(step, Values) and step.parameter for step in walk(plan))


def observed(column: Field, values: pa.Array) -> Field:
    """A public column's own values are its keys and bounds."""
    if pa.types.is_nested(column.type):
        return column
    keys = matching.distinct(canonical(values.cast(column.type))).sort()
    column = replace(column, nullable=keys.null_count > 0, keys=keys, implied=True)
    if column.type not in (INT, FLOAT, DATE, TIMESTAMP) or keys.null_count == len(keys):
        return column
    low, high = (None if end in (inf, -inf) else end for end in pc.min_max(keys).as_py().values())
    return replace(column, bounds=(low, high), enforced=(low, high))
