"""The files of one table: what their folders say, and their rows together."""

import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from pinqpy.engine.intake import VIEWS
from pinqpy.errors import DataError, did_you_mean
from pinqpy.expressions.types import logical
from pinqpy.expressions.types.kinds import unwrapped
from pinqpy.expressions.types.sources import recast
from pinqpy.io.options import TYPES, ReadOptions, Settings, type_name, warn

DELIMITED = (".csv", ".tsv", ".tab", ".psv", ".txt")
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
_LAYOUT = ("table", "delimiter", "skip")
"""The settings in which the files of one table may differ."""
_WRITTEN = {
    "integer": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d{0,14})(\.0|\.\d*[1-9])?",
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\d",
    "timestamp": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{1,6}0*)?",
}
"""Each type in a folder's name, as pyarrow, DuckDB, Spark and Polars write it. So zip=01234 and v=1.10 are text."""


@dataclass(frozen=True)
class Parts:
    root: Path
    files: list[Path]
    options: ReadOptions
    is_hive: bool = True
    """Whether key=value folders give columns."""

    def folders(self, held: list[pa.Schema]) -> list[dict[str, pa.Scalar]]:
        """For each file the columns that its key=value folders give. One that it holds itself is not among them."""
        found = []
        for file, own in zip(self.files, held, strict=True):
            if twice := [name for name, count in Counter(own.names).items() if count > 1]:
                nested = ", since the fields of an object or a struct get such dotted names" * ("." in twice[0])
                raise DataError(f"two columns are named {twice[0]!r}{nested}. Rename or drop one of them.")
            found.append({key: value for key, value in self.named(file).items() if key not in own.names})
        columns = {}
        for key in dict.fromkeys(key for named in found for key in named):
            columns[key] = self._typed(key, [named.get(key) for named in found], self._stored(key, held))
        return [{key: columns[key][i] for key in named} for i, named in enumerate(found)]

    def named(self, file: Path) -> dict[str, str]:
        """What its key=value folders say of the table's columns."""
        pairs = re.findall(r"([^/=]+)=([^/]*)/", self._place(file)) if self.is_hive else []
        try:  # with a mark in place of such bytes, a unit would differ from the same one in a file
            return {unquote(k): unquote(v, errors="strict") for k, v in pairs if self.options.wants(unquote(k))}
        except UnicodeError:
            remedy = "Store that column in the files, or write a percent sign as %25."
            raise DataError(f"a folder of {self._place(file)} has bytes that are not UTF-8. {remedy}") from None

    def _stored(self, key: str, held: list[pa.Schema]) -> pa.DataType | None:
        """The type that the table has from its files. In that of one file, 01234 or 0.1 could become another value."""
        kinds = {own.field(key).type for own in held if key in own.names}
        plain = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
        if not (schemas := [pa.schema({key: VIEWS.get(kind, kind)}) for kind in plain]):
            return None
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(key).type
        return kind if self.options.types.get(key) in (None, type_name(kind)) else None

    def _typed(self, key: str, texts: list[str | None], stored: pa.DataType | None) -> pa.Array:
        texts = [None if text == "__HIVE_DEFAULT_PARTITION__" else text for text in texts]
        bare = [None if text in ("NULL", "null") else text for text in texts]  # as some writers spell it
        kinds, shown = (["integer"], texts) if self.options.is_version_1 else ([*_WRITTEN], bare)
        values = {text for text in shown if text is not None}
        fitting = (kind for kind in kinds if values and all(re.fullmatch(_WRITTEN[kind], text) for text in values))
        name = self.options.types.get(key) or next(fitting, "text")
        kind = TYPES[name] if stored is None else stored
        # Only floats can round a folder's value, and the ledger keeps only these two widths.
        if pa.types.is_floating(unwrapped(kind)) and kind not in (pa.float32(), pa.float64()):
            raise DataError(
                f"a file holds {key!r} as {kind}, which would round the folders {key}=... Store it as plain floats of "
                "64 bits."
            )
        self.options.note_cast(pa.field(key, pa.string()), kind, lambda: pa.chunked_array([bare], pa.string()))
        try:
            if pa.types.is_timestamp(kind):  # pyarrow and pandas write nanoseconds
                bare = [text and re.sub(r"(?<=\.\d{6})0+$", "", text) for text in bare]
            return pa.array(texts if logical(kind) == TYPES["text"] else bare, pa.string()).cast(kind)
        except pa.ArrowException as error:
            remedy = self.options.say(key, type="text")
            raise DataError(f"a folder {key}=... does not fit {kind} ({error}). Rename it, or {remedy}.") from None

    def read(
        self, reader: Callable[[Path, ReadOptions], tuple[pa.Table, Settings]], alike: bool = False
    ) -> tuple[pa.Table, Settings]:
        """All the rows, and what `reader` judged of the files. Their columns may differ unless they must be `alike`."""
        tables, findings, options = [], {}, self.options
        for file in self.files:
            # A new file is laid out like the first, but a new archive's member has a name of its own.
            free = {"table"} if file.suffix.lower() == ".zip" else set()
            first = {key: value for key, value in next(iter(options.layouts.values()), {}).items() if key not in free}
            layout = options.layouts.get(self._place(file), first)
            own = {key: value for key, value in layout.items() if getattr(options, key) is None}
            given = [*self.named(file)]
            try:
                table, findings[self._place(file)] = reader(file, replace(options, **own, in_folders=given))
                if layout and {*_LAYOUT} & {*findings[self._place(file)]} - {*layout, *free}:  # it would not be kept
                    raise DataError("its format is not that of the files that the table had.")
                tables.append(
                    table.select(
                        [i for i, name in enumerate(table.column_names) if options.wants(name)]
                        or range(table.num_columns)
                    )
                )
                if alike and set(tables[-1].column_names) != set(tables[0].column_names):
                    raise DataError(f"the columns differ from those of {self.files[0].name}. Open them as two tables.")
            except DataError as error:
                raise DataError(f"in {self._place(file)}, " * (len(self.files) > 1) + str(error)) from None
        for i, named in enumerate(self.folders([table.schema for table in tables])):
            for key, value in named.items():
                tables[i] = tables[i].append_column(key, pa.repeat(value, len(tables[i])))
        return _united(tables), self._together(findings)

    def _together(self, findings: dict[str, Settings]) -> Settings:
        """The settings that are still open, as they hold for all files."""
        first, *others = findings.values()
        judged = first | {key: any(own[key] for own in findings.values()) for key in {"rule", "multiline"} & {*first}}
        if "margins" in first:
            judged["margins"] = sorted({start for own in findings.values() for start in own.get("margins", ())})
        if "pinned" in first:
            judged["pinned"] = max(own.get("pinned", []) for own in findings.values())
        if others and first.get("header", True) is None:  # no person is the first row of several files
            judged["header"] = True
        layouts = {place: {key: own[key] for key in _LAYOUT if key in own} for place, own in findings.items()}
        if self.options.layouts or not all(own.items() <= first.items() for own in layouts.values()):
            judged = {key: judged[key] for key in judged if key not in _LAYOUT} | {"layouts": layouts}
        return {key: value for key, value in judged.items() if getattr(self.options, key) in (None, {})}

    def _place(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()


def _united(tables: list[pa.Table]) -> pa.Table:
    """Arrow widens every type exactly but decimals, which it rounds to other floats than they are by themselves."""
    if len(tables) > 1:
        schema = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
        mixed = {own.name for table in tables for own in table.schema if own.type != schema.field(own.name).type}
        for i, table in enumerate(tables):
            for place, own in enumerate(table.schema):
                kind = logical(schema.field(own.name).type)
                if own.name in mixed and "decimal" in str(own.type) and "double" in str(kind):
                    tables[i] = tables[i].set_column(place, own.name, recast(table[place], kind))
    return pa.concat_tables(tables, promote_options="permissive")


def pick(names: list[str], what: str, options: ReadOptions, usual: list[str]) -> str:
    """The sheet or member that `table` names, or else the only one, or the only one that is `usual`."""
    if options.table is None and len(usual or names) == 1:
        return (usual or names)[0]
    if options.table is None and names:
        raise DataError(f"it has the {what}s {str(names[:20])[1:-1]}. To choose one, {options.say(table=names[0])}.")
    if options.table not in names:
        raise DataError(
            f"it has no {what}" + (f" {options.table!r}. {did_you_mean(str(options.table), names)}" if names else ".")
        )
    return str(options.table)


def decompressed(file: Path) -> pa.NativeFile:
    return pa.input_stream(str(file), COMPRESSIONS.get(file.suffix.lower()))


def unpacked(file: Path, options: ReadOptions) -> tuple[IO[bytes], Settings]:
    """The bytes of a file, or of the delimited text in a zip archive, and then which that is."""
    if file.suffix.lower() != ".zip":
        return decompressed(file), {}
    with zipfile.ZipFile(file) as archive:  # the member keeps it open
        names = [name for name in archive.namelist() if name.lower().endswith(DELIMITED) and "/._" not in name]
        distinct = [*dict.fromkeys(names)]
        # Once layouts are kept, a choice would not be, and one person's ann.csv could hide everybody's rows.txt.
        usual = [] if options.layouts else [name for name in distinct if not name.lower().endswith(".txt")]
        name = pick(distinct, "CSV file", options, usual)
        if names.count(name) > 1:  # only the last would be read
            raise DataError(f"it has several files named {name!r}. Pack it again, with one file for each name.")
        try:
            return archive.open(name), {"table": name}
        except RuntimeError:  # it has a password, or a compression that Python lacks
            raise DataError("it is encrypted, or compressed in an unusual way. Unpack it first.") from None


def without_rare(table: pa.Table, keys: Collection[str], options: ReadOptions) -> pa.Table:
    """Without those columns named by `keys` that most rows lack, unless they are listed.

    The keys of an object can be a person's data, as in {"friends": {"Ann": 3}}, and the names of columns are public.
    """
    unlisted = {*keys} & {*table.column_names} - {*options.order, *options.columns}
    rare = [name for name in table.column_names if name in unlisted and 2 * table[name].null_count >= len(table)]
    if rare:
        remedy = f"{options.say(rare[0], type='text')} or the like."
        if len(rare) == table.num_columns:  # a dataset file that lists no column has them all
            raise DataError(f"Most rows lack each of its fields, whose names may be private. To use one, {remedy}")
        if options.place == "init":
            remedy = "add it to the columns in the dataset file."
        elif options.place == "python":
            remedy = f"make it a column of its own, or for a file {remedy}"
        others = f" So it is with {str(rare[1:20])[1:-1]}{' and more' * (len(rare) > 20)}." * (len(rare) > 1)
        warn(f"{rare[0]!r} is left out, as most rows lack it and its name may be private.{others} To use one, {remedy}")
    return table.drop_columns(rare)
