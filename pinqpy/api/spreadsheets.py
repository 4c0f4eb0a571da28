"""Tables as CSV. Keys and names come from the data and the analyst, and stay text."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"
"""The start of a cell that a spreadsheet would run."""
NUMBER = r"^-(\d+\.?\d*|\.\d+)$"


def as_csv(table: pa.Table) -> bytes:
    """In UTF-8. A text that a spreadsheet would take for a formula gets the apostrophe that marks it as text."""

    def inert(column: Any) -> Any:
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            column = pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
        if column.type not in (pa.string(), pa.large_string()):
            return column
        marked = pc.replace_substring_regex(column, FORMULA, r"'\1", max_replacements=1)
        return pc.if_else(pc.match_substring_regex(column, NUMBER), column, marked)

    names = inert(pa.array(table.column_names)).to_pylist()
    pyarrow.csv.write_csv(pa.table(list(map(inert, table.columns)), names), sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())
