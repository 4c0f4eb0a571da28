"""Arrow tables as bytes."""

import pyarrow as pa


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def from_bytes(stored: bytes | pa.BufferReader) -> pa.Table:
    """A reader is left at the end of the table."""
    return pa.ipc.open_stream(stored).read_all()
