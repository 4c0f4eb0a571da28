"""Delta and Iceberg tables: the rows of one version, as that format's own library reads them."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from pinqpy.engine.intake import flat_schema, is_a
from pinqpy.engine.streamed.spool import Spool
from pinqpy.errors import DataError
from pinqpy.io.extras import library
from pinqpy.io.fetching import delivering, fetch
from pinqpy.io.options import ReadOptions, Settings
from pinqpy.io.units import is_widened

METADATA = re.compile(r"v?(\d+)(-.*|\.gz)?\.metadata\.json(\.gz)?")
"""The name of an Iceberg table's version."""
SESSION = {
    "datafusion.execution.batch_size": str(2**17),
    "datafusion.execution.parquet.schema_force_view_types": "false",
}
_EXTENSION = "ARROW:extension:name"


def is_table(location: object) -> bool:
    if not isinstance(location, str | os.PathLike):
        return is_a(location, "deltalake", "DeltaTable") or is_a(location, "pyiceberg.table", "Table")
    path = Path(os.path.expanduser(location))
    return os.path.isdir(path / "_delta_log") or bool(_versions(path))


def read(location: Any, options: ReadOptions) -> tuple[Spool, Settings]:
    if options.table is not None:
        raise DataError("it is one table, and has no others in it. Leave out table=.")
    with delivering():
        is_path = isinstance(location, str | os.PathLike)
        table = _open(Path(os.path.expanduser(location)).absolute()) if is_path else location
        return (_delta if is_a(table, "deltalake", "DeltaTable") else _iceberg)(table, options)


def _open(path: Path) -> Any:
    if (path / "_delta_log").is_dir():
        return library("deltalake", "delta").DeltaTable(path.as_uri())
    versions = _versions(path)
    # Two first versions are two tables in one folder. Of two last ones, only one was committed.
    if len(versions[min(versions)]) > 1 or len(versions[max(versions)]) > 1:
        raise DataError(
            "only its catalog knows which version is current. Give that version's .metadata.json file, or in Python "
            "the table that PyIceberg loads from the catalog."
        )
    return library("pyiceberg.table", "iceberg").StaticTable.from_metadata(str(versions[max(versions)][0]))


def _versions(path: Path) -> dict[int, list[Path]]:
    """An Iceberg table's metadata files, by their number."""
    versions: dict[int, list[Path]] = {}
    for file in path.glob("metadata/*.metadata.json*") if os.path.isdir(path) else [path]:
        if found := METADATA.fullmatch(file.name):
            versions.setdefault(int(found[1]), []).append(file)
    return versions


def _delta(table: Any, options: ReadOptions) -> tuple[Spool, Settings]:
    names = options.outermost([field.name for field in table.schema().fields])
    whole = json.loads(table.schema().to_json())
    if options.unit and options.unit in _collated(whole):
        raise DataError(
            f"the unit {options.unit!r} has a collation, so one person may have several spellings, and each would "
            "count as a person. Give each person one spelling, and collate the column as UTF8_BINARY."
        )
    for field in table.schema().fields:
        if field.name in {*names} & {*table.metadata().partition_columns} and field.type.type == "binary":
            raise DataError(
                f"it is partitioned by the bytes of {field.name!r}, which may be read back as other bytes. Write it "
                "again with other partitions, or list the columns without that one."
            )
    plain = None
    if uuids := [name for name, field in _fields(whole) if field["metadata"].get(_EXTENSION) == "arrow.uuid"]:
        # The library marks these as UUIDs, and gives them a type of bytes that Arrow allows no UUID.
        for name, field in _fields(whole):
            if name in uuids:
                del field["metadata"][_EXTENSION]
                options.stated(pa.field(name, pa.uuid()))  # their bytes are not their text
        plain = pa.schema(map(pa.schema(table.schema().from_json(json.dumps(whole)).to_arrow()).field, names))
    reader = pa.RecordBatchReader.from_stream(table.scan(names, session_config=SESSION), plain)
    _check_files(reader.schema, _delta_files(table, options), options)
    return fetch(reader.schema, reader, options)


def _check_files(schema: pa.Schema, stored: Iterable[tuple[str | None, pa.DataType]], options: ReadOptions) -> None:
    """The library gives each file's columns the table's types, after which nothing shows how they were `stored`."""
    kinds = {own.name: own.type for own in flat_schema(schema)}
    for name, kind in stored if options.unit else ():
        if name and name in kinds and not is_widened(kind, kinds[name]):
            fault = f"is {kinds[name]} in the table and {kind} in one of its files"
            options.doubt(name, fault, "Write the table again from its origin, with one type for that column.")


def _delta_files(table: Any, options: ReadOptions) -> Iterator[tuple[str | None, pa.DataType]]:
    """The columns of each file, under the table's names. Those that its partition gives are checked here."""
    from deltalake.fs import DeltaStorageHandler

    names = dict(_mapped(json.loads(table.schema().to_json())))
    store = cache(partial(DeltaStorageHandler, options=table._storage_options))  # noqa: SLF001 (none is public)
    actions = pa.table(table.get_add_actions(flatten=True))
    for column in actions.schema:
        if (key := column.name.removeprefix("partition.")) != column.name:
            for name in {key, names.get(key, key)}:  # by its name in the table, or in the files
                options.check_partition(name, actions[column.name].unique().to_pylist(), column.type, 32)
    for path in actions["path"].to_pylist():
        address = re.sub("^/", "file:///", path)  # a shallow clone has files outside its folder
        home, name = address.rsplit("/", 1) if re.match(r"\w+:/", address) else (table.table_uri, path)
        with store(home).open_input_file(unquote(name)) as file:
            held = flat_schema(_parquet_schema(file))
        yield from ((names.get(key), own.type) for own in held for key in (own.name, _field_id(own)))


def _parquet_schema(file: Any) -> pa.Schema:
    """By Parquet's own types. Delta's library adds a schema for Arrow, with which Arrow opens no file of UUIDs."""
    import pyarrow.parquet as pq  # slow to import

    file.seek(-8, os.SEEK_END)
    file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
    footer = file.read().replace(b"\x0cARROW:schema\x18", b"\x0cARROW:unused\x18")  # a key, and the mark of its value
    return pq.read_schema(pa.BufferReader(footer))


def _mapped(struct: dict[str, Any], within: str = "", physical: str = "") -> Iterator[tuple[str | int | None, str]]:
    """Each column of a Delta schema by its name in the files, and by its number there."""
    for field in struct.get("fields", ()):
        name, marks = within + field["name"], field["metadata"]
        held = physical + marks.get("delta.columnMapping.physicalName", field["name"])
        yield held, name
        if "delta.columnMapping.id" in marks:
            yield marks["delta.columnMapping.id"], name
        if isinstance(field["type"], dict):
            yield from _mapped(field["type"], f"{name}.", f"{held}.")


def _field_id(field: pa.Field) -> int | None:
    return int(number) if (number := (field.metadata or {}).get(b"PARQUET:field_id")) else None


def _fields(kind: Any, within: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """All those of a Delta schema, at any depth, each with its dotted name."""
    if isinstance(kind, dict):
        for field in kind.get("fields", ()):
            yield within + field["name"], field
            yield from _fields(field["type"], f"{within}{field['name']}.")
        for part in ("elementType", "keyType", "valueType"):
            yield from _fields(kind.get(part), within)


def _collated(struct: dict[str, Any]) -> Iterator[str]:
    """The columns of a Delta schema that have a collation, which its library ignores."""
    for name, field in _fields(struct):
        collations = field["metadata"].get("__COLLATIONS", {}).values()
        if any(own.upper() != "SPARK.UTF8_BINARY" for own in collations):
            yield name


def _iceberg(table: Any, options: ReadOptions) -> tuple[Spool, Settings]:
    from pyiceberg.io.pyarrow import ArrowScan

    scan = table.scan()
    whole = scan.projection()
    names = options.outermost([field.name for field in whole.fields])
    wanted = type(whole)(*(field for name in names for field in whole.fields if field.name == name))
    files = ArrowScan(scan.table_metadata, scan.io, wanted, scan.row_filter)
    schema = pa.schema((f.name, pa.string() if f.type == pa.large_string() else f.type) for f in wanted.as_arrow())
    try:
        tasks = list(scan.plan_files())
    except (ValueError, NotImplementedError) as error:
        if "equality deletes" not in str(error):
            raise
        raise DataError(
            "PyIceberg cannot apply its equality deletes. Compact it first, as with Spark's rewrite_data_files."
        ) from None
    _check_files(schema, _iceberg_files(table, whole, tasks, options), options)
    # One file at a time. Given them all, PyIceberg reads ahead without limit.
    batches = (batch.cast(schema) for task in tasks for batch in files.to_record_batches([task]))
    return fetch(schema, batches, options)


def _iceberg_files(
    table: Any, schema: Any, tasks: list[Any], options: ReadOptions
) -> Iterator[tuple[str | None, pa.DataType]]:
    """The columns of each file, under the names of `schema`. Those that it lacks are checked here."""
    import pyarrow.dataset as ds  # slow to import
    from pyiceberg.io.pyarrow import pyarrow_to_schema

    defaults = [(number, schema.find_field(number).initial_default) for number in schema.field_ids]
    for task in tasks:
        format = ds.OrcFileFormat() if task.file.file_format == "ORC" else ds.ParquetFileFormat()
        with table.io.new_input(task.file.file_path).open() as file:
            held = format.make_fragment(file).physical_schema
        # A file that was added from outside has no numbers of its own for its columns.
        numbered = pyarrow_to_schema(held, table.name_mapping(), True, table.format_version).as_arrow()
        for own, twin in zip(flat_schema(held), flat_schema(numbered), strict=True):
            yield schema.find_column_name(_field_id(twin)), own.type
        numbers = {*map(_field_id, flat_schema(numbered))}
        keys = table.specs()[task.file.spec_id].fields
        for number, value in (*defaults, *((key.source_id, task.file.partition[i]) for i, key in enumerate(keys))):
            # Defaults and a partition's values are typed, and of their promotions only that of floats hides anything.
            if number not in numbers and isinstance(value, float):
                options.check_partition(schema.find_column_name(number), [value], pa.float64(), 32)
