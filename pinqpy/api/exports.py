"""What `pinqpy` offers at its top level."""

from pinqpy.api import agg, window
from pinqpy.api.database import Database, create_ledger, raise_total
from pinqpy.api.explanation import Explanation
from pinqpy.api.expr import Expression, coalesce, col, expr, greatest, least, lit, when
from pinqpy.api.public import public
from pinqpy.api.release import Release
from pinqpy.api.remote import connect
from pinqpy.api.table import PrivateTable
from pinqpy.api.tables import Tables
from pinqpy.errors import BudgetExceeded, DataError, DataWarning, PinqError, QueryError, ServerError
from pinqpy.plan.declaration import Via
from pinqpy.plan.periods import Periods

__all__ = [
    "BudgetExceeded",
    "DataError",
    "DataWarning",
    "Database",
    "Explanation",
    "Expression",
    "Periods",
    "PinqError",
    "PrivateTable",
    "QueryError",
    "Release",
    "ServerError",
    "Tables",
    "Via",
    "agg",
    "coalesce",
    "col",
    "connect",
    "create_ledger",
    "expr",
    "greatest",
    "least",
    "lit",
    "public",
    "raise_total",
    "when",
    "window",
]
