"""A table in a catalog, with no curator before it."""

from unittest.mock import patch

from pinqpy.engine import slices
from pinqpy.engine.catalog import LocalEngine
from pinqpy.expressions.schema import Field, Schema
from pinqpy.io.inputs import to_arrow
from pinqpy.plan.tables import Kind, Scan


def opened(data, unit=None, catalog=None, name="t", via=None, drop_missing=False):
    catalog = catalog or LocalEngine()
    schema = Schema(tuple(Field(field.name, field.type) for field in catalog.open(name, to_arrow(data), unit)))
    if unit:
        catalog.set_unit(name, unit, via, drop_missing)
    return catalog, Scan(name, schema, Kind.PEOPLE if unit else Kind.ROWS)


def tiny_slices(rows=2):
    return patch.multiple(slices, SLICE_ROWS=rows, THREADS=3)
