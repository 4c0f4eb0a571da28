"""The one table of scalar functions: the allow-list of both front ends. Each family adds its entries on import."""

from pinqpy.expressions.functions import dates, formats, logic, maths, text
from pinqpy.expressions.functions.table import FUNCTIONS

__all__ = ["FUNCTIONS", "dates", "formats", "logic", "maths", "text"]
