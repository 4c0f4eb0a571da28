"""What a curator can say about a file that does not speak for itself."""

import codecs
import json
import logging
import re
import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.spellings import NO_BREAK
from pinqpy.errors import DataError, DataWarning, did_you_mean
from pinqpy.expressions.types import BINARY, DATE, FLOAT, INT, NULL, STRING, TIMESTAMP, conform, logical
from pinqpy.expressions.types.arrays import decoded
from pinqpy.expressions.types.sources import recast
from pinqpy.io.units import EXACT, Conversions, Marks, Role, Stored, check_floats, has_early_times, may_become

PROGRESS = logging.getLogger("pinqpy.opening")
"""Says how far a long read has come, at level INFO."""
TYPES = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}
JSON_TYPES = {
    "integer": "BIGINT",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "time": "TIME",
    "text": "VARCHAR",
    "mixed": "JSON",
    "null": '"NULL"',
}
"""What a field of a JSON file can hold, each also after "list of ", in DuckDB's words."""
_STATELESS = re.compile(
    r"(utf-(8|16|32)|cp\d|iso8859-|mac-|koi8-|euc_|gb|big5|shift_jis).*|ascii|johab|tis-620|hp-roman8|kz1048|ptcp154"
)
"""The encodings in which no line changes what the bytes of later lines mean, as an escape of ISO 2022 does."""
BY_COLUMN = ("decimal", "thousands", "date_formats", "json")

Settings = dict[str, Any]
"""A table's settings, as a dataset file has them."""


@dataclass(frozen=True)
class ReadOptions:
    """A table's settings for reading. None is judged from the rows, and a reader reports what it judged as `Settings`.

    Given those as well, it judges nothing: each row is read by itself, or else the opening fails.
    """

    types: Mapping[str, str] = field(default_factory=dict)
    """Column names to keys of `TYPES`."""
    table: str | None = None
    """Which table of a database, or sheet of a workbook."""
    delimiter: str | None = None
    decimal: str | None = None
    thousands: bool | None = None
    """Whether digits may be grouped."""
    skip: int | None = None
    """Lines above the header."""
    header: bool | None = None
    rule: bool | None = None
    """Whether a line of dashes is under the header."""
    multiline: bool | None = None
    """Whether a quoted cell may have line breaks."""
    footer: int | None = None
    """Rows at the end that are not data, such as totals. With None there are none, and a row of totals is an error."""
    encoding: str | None = None
    """With None it is the one that the file names, or else UTF-8."""
    date_formats: Sequence[str] | None = None
    """`strptime` formats, for dates and timestamps that are not in ISO 8601."""
    nulls: Sequence[str] | None = None
    """Spellings of a missing value in every column, besides an empty cell."""
    public_codebook: bool = False
    """Whether the value labels of a Stata, SPSS or SAS file are public, and so replace its codes and are their keys."""
    columns: Mapping[str, Settings] = field(default_factory=dict)
    """Each one's own settings of `BY_COLUMN`."""
    layouts: Mapping[str, Settings] = field(default_factory=dict)
    """By file, where those of one table differ in their delimiter or skip."""
    margins: Sequence[str] | None = None
    """How the rows start that `skip` and `footer` leave out."""
    pinned: Sequence[str] | None = None
    """The header, if rows could pass for it."""
    in_folders: Sequence[str] = ()
    """The columns that this file's folders give, unless it holds them itself."""
    is_kept: bool = False
    """Whether a ledger keeps what is judged."""
    order: Sequence[str] = ()
    """Columns that the table must have. They come first."""
    others: bool = True
    """Whether it has the file's other columns too."""
    unit: str | None = None
    """The column that names the person or leads to one. `units.py` says what it may hold."""
    role: Role = field(default_factory=Role)
    marks: Marks = field(default_factory=Marks)
    conversions: Conversions | None = None
    """Where the unit may be given any type."""
    place: str = "python"
    """Where the curator gives settings: "python", a dataset "file", or "init"."""
    is_version_1: bool = False
    """Whether that is a dataset file of version 1, which must open as it did."""

    @classmethod
    def of(cls, settings: Settings, order: Sequence[str] = (), others: bool = True, **origin: Any) -> Self:
        types = {name: own["type"] for name, own in settings.get("columns", {}).items() if "type" in own}
        return cls(types, **settings, order=order, others=others, **origin)

    def of_column(self, name: str, setting: str) -> Any:
        return self.columns.get(name, {}).get(setting, getattr(self, setting, None))

    def with_marks(self) -> Self:
        """With nothing about numbers left to be judged: a decimal point and no thousands, unless others are stated."""
        thousands = bool(self.decimal) if self.thousands is None else self.thousands
        return replace(self, decimal=self.decimal or ".", thousands=thousands)

    def say(self, *columns: str, **settings: Any) -> str:
        """For a message: how to give `settings` to the table, or to some `columns`, in the curator's `place`."""
        if self.place == "python":
            if settings.keys() == {"table"}:
                return f"pass table={settings['table']!r}"
            return f"pass read={ {'columns': dict.fromkeys(columns, settings)} if columns else settings }"
        pairs = {key: json.dumps(value, ensure_ascii=False) for key, value in settings.items()}
        if self.place == "init":
            if settings.keys() == {"table"}:
                return f"add --table {shlex.quote(settings['table'])}"
            starts = [f"columns.{column}." for column in columns] or [""]
            return "add " + " ".join(f"--set {shlex.quote(f'{s}{key}={pairs[key]}')}" for s in starts for key in pairs)
        whose = f" for {str(list(columns))[1:-1]}" * bool(columns)
        return f"set {' and '.join(f'{key} = {value}' for key, value in pairs.items())}{whose} in the dataset file"

    def ask_for_header(self) -> str:
        return (
            f"If it is the header, {self.say(header=True)}. If it is a row, {self.say(header=False)}. "
            f"For lines above the header, {self.say(skip=2)} or the like."
        )

    def wants(self, name: str) -> bool:
        return self.others or name in self.order

    def chosen(self, names: Sequence[str]) -> list[str]:
        """The table's columns, among a file's."""
        for name in (*self.order, *self.types):
            if name not in names:
                raise DataError(f"it has no column {name!r}. {did_you_mean(name, names)}")
        return list(dict.fromkeys([*self.order, *filter(self.wants, names)]))

    def outermost(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that are `chosen`, or are a struct with a field that is, as in `address.city`."""
        listed = [own for own in (*self.order, *self.types) if own not in names]
        holders = {own: name for own in listed for name in names if own.startswith(f"{name}.")}
        return list(dict.fromkeys(holders.get(own, own) for own in self.chosen([*names, *holders])))

    def nulled(self, column: Any) -> Any:
        """A column that has its own type, with null for the texts and the plain numbers that `nulls` lists."""
        if not self.nulls or self.is_version_1:
            return column
        if (kind := logical(column.type)) == TYPES["text"]:
            column = column.cast(pa.large_string()) if column.type == pa.string_view() else column
            is_missing = pc.is_in(column.cast(pa.large_string()), pa.array(self.nulls, pa.large_string()))
        elif kind in (TYPES["integer"], TYPES["float"]):
            wide = column.type if column.type == pa.float32() else pa.float64()
            codes = pa.array([float(own) for own in self.nulls if re.fullmatch(r"-?\d+(\.\d+)?", own)], wide)
            is_missing = pc.is_in(recast(column, wide) if kind == wide else column.cast(wide, safe=False), codes)
        else:
            return column
        return pc.if_else(is_missing, pa.scalar(None, column.type), column)

    def casts(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        """The columns that must be cast, with their new types."""
        return {own.name: kind for own in map(schema.field, self.types) if (kind := self.stated(own)) != own.type}

    def stated(self, column: pa.Field) -> pa.DataType:
        """The type of a column of one file or table, before it meets others."""
        if not (name := self.types.get(column.name)) or type_name(column.type) == name:
            return column.type
        if self.conversions and not self.conversions.admit_time(column.name, column.type, self.role):
            raise DataError(
                f"the key {column.name!r} is stored as {column.type}, and its target in another type, so as {name} one "
                "person could be read in two ways. Store both in one type."
            )
        old = self.conversions if logical(column.type) != INT else None
        if not may_become(column.type, TYPES[name]) and not (
            old and (column.name != self.unit or old.admit(column.type, TYPES[name]))
        ):
            is_number = may_become(column.type, TYPES["integer"])
            remedy = self.say(column.name, type="integer") if is_number else "keep the type that it has"
            self.doubt(
                column.name, f"is stored as {column.type} and read as {name}", f"Store it as {name}, or {remedy}."
            )
        return TYPES[name]

    def note_mark(self, name: str, texts: pa.ChunkedArray, mark: str) -> None:
        """These texts of a column become numbers. Only a table with a unit can lead to a person."""
        if self.unit:
            self.marks.check(name, texts, mark, self.role)

    def doubt(self, name: str, fault: str, remedy: str) -> None:
        """This column can lead to no person. If it is not the unit, it is refused once a `Via` has it for a target."""
        message = f"{fault}, so one person could be read in two ways. {remedy}"
        if name == self.unit:
            raise DataError(f"the unit {name!r} {message}")
        if self.unit:
            self.marks.doubts[self.role.column[0], name] = message

    def minds_fractions(self, name: str) -> bool:
        """Whether a reader that takes this column's numbers in as text must look for one, and `note_fraction`."""
        return bool(self.unit) or self._groups_by_point(name)

    def note_fraction(self, name: str) -> None:
        if self._groups_by_point(name):  # 1.234 would become 1234
            raise DataError(f"column {name!r} is not all integers. Mend it, or {self.say(name, type='float')}.")
        fault = "has a number with a fraction or a large exponent, which has several spellings, like 1.1 and 1.10"
        self.doubt(name, fault, "Store it as integers or as text.")

    def _groups_by_point(self, name: str) -> bool:
        return self.types.get(name) == "integer" and self.of_column(name, "decimal") == ","

    def note_cast(self, column: pa.Field, kind: pa.DataType, values: Stored) -> None:
        """Arrow's cast is about to give a column this type. It knows only the decimal point, and only for floats."""
        own = logical(column.type)
        if self.conversions and own in (DATE, TIMESTAMP) and own != logical(kind):  # no later check sees them as times
            times = (conform(chunk, own) for chunk in values().chunks)
            if any(has_early_times(own, chunk) for chunk in times):
                fault = "has a date before 1583 or a timestamp before 1901, which may be stored by another calendar"
                self.doubt(column.name, fault, "Write it again from its origin, as text.")
        if self.unit and logical(column.type) in (STRING, BINARY) and logical(kind) not in (STRING, BINARY):

            def texts() -> pa.ChunkedArray:
                plain = (decoded(conform(chunk, logical(column.type))) for chunk in values().chunks)
                return pa.chunked_array([conform(chunk.view(STRING), STRING) for chunk in plain], STRING)

            self.check_key(column.name, texts)
            if pa.types.is_floating(kind):
                self.note_mark(column.name, texts(), ".")

    def check_key(self, name: str, texts: Stored, stays_text: bool = False) -> None:
        """If these are a `Via`'s keys, none may get a value where the same text is null in the target: 0 would lead to
        the person of 00. A text that stays as `nulls` has it leads nowhere."""
        if name != self.unit or not self.role.target:
            return
        listed = {*self.marks.nulls.get(self.role.target[0], ())}
        tidy = {normalize("NFC", re.sub(NO_BREAK, " ", own)).strip() for own in listed}
        if unmatched := (tidy - listed if stays_text else tidy | listed) - {*(self.nulls or ())}:
            cells = texts()
            for cell in cells.filter(pc.is_in(cells, pa.array(unmatched, cells.type)))[:1].to_pylist():
                raise DataError(
                    f"the key {cell!r} is among the `nulls` of {self.role.target[0]!r}, so it could lead to another "
                    "person. List it in the `nulls` of both tables, or leave such keys empty."
                )

    def check_unit(self, column: pa.Field, values: Stored) -> None:
        """If this column of one file or batch is the unit. Its `values` are read only if its type leaves a doubt."""
        if column.name == self.unit and self.conversions:
            self.conversions.note(column.name, column.type, self.stated(column), values)
        elif column.name == self.unit:
            check_floats(column.name, column.type, self.stated(column), values)

    def check_partition(self, name: str, values: Iterable[object], kind: pa.DataType, least_width: int) -> None:
        """A library has read these from outside the files, and makes them a column of this `kind`.

        Nothing shows in which type it read them, so they must be right in any: 007 must not be 7 on its way to text,
        and a float must be exact in the `least_width` that the library has.
        """
        exact = EXACT[pa.type_for_alias(f"float{least_width}")]
        for value in values:
            own = logical(pa.infer_type([value]))
            if own not in (NULL, logical(kind)) and {own, logical(kind)} != {INT, FLOAT}:
                self.doubt(name, f"is {kind} in the table and {own} in a partition", "Give both one type.")
            if isinstance(value, float) and abs(value) >= exact:
                fault = f"has floats of {exact:,} or more in its partitions or its default, which may be rounded"
                self.doubt(name, fault, "Store it as integers or as text.")

    def cast(self, table: pa.Table) -> pa.Table:
        """Now, so that no cast can fail in a query. A file is cast before it joins others, whose types would widen its
        own and so change how its values are spelt."""
        for place, column in enumerate(table.schema):
            self.check_unit(column, table[place].slice)
            if (kind := self.stated(column)) != column.type:
                self.note_cast(column, kind, table[place].slice)
                try:
                    table = table.set_column(place, column.name, recast(table[place], kind))
                except pa.ArrowException as error:
                    fault = f"column {column.name!r} cannot have the type {self.types[column.name]}: {error}"
                    raise DataError(f"{fault}. Mend it, or state another type.") from None
        return table

    def __post_init__(self) -> None:
        for column, name in self.types.items():
            if name not in TYPES:
                raise DataError(f"Column {column!r} has the unknown type {name!r}. {did_you_mean(name, TYPES)}")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise DataError(f'delimiter must be one character, such as ";" or "\\t", not {self.delimiter!r}.')
        for mark in (self.decimal, *(own.get("decimal") for own in self.columns.values())):
            if mark not in (None, ".", ","):
                raise DataError(f'decimal must be "." or ",", not {mark!r}.')
        for own in self.columns.values():
            if (item := own.get("json", "text").replace("list of ", "")) not in JSON_TYPES:
                raise DataError(f"json cannot be {own['json']!r}. {did_you_mean(item, JSON_TYPES)}")
        for name, count in (("skip", self.skip), ("footer", self.footer)):
            if not 0 <= (count or 0) <= 1_000_000:
                raise DataError(f"{name} must be from 0 to 1,000,000, not {count}.")
        try:
            "".encode(encoding := "utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise DataError(f'encoding {self.encoding!r} is unknown. Try "utf-8", "utf-16" or "cp1252".') from None
        if self.place != "python" and not _STATELESS.fullmatch(codecs.lookup(encoding).name):
            raise DataError(
                f"In the encoding {self.encoding!r}, one row could change how those below it are read. Save the file "
                "as UTF-8."
            )


def overlaid(below: Settings, above: Settings) -> Settings:
    """Both, and where they differ `above`. What it says of the table also overrules what `below` says of a column."""
    columns = {
        name: {key: value for key, value in own.items() if key not in above}
        for name, own in below.get("columns", {}).items()
    }
    for name, own in above.get("columns", {}).items():
        columns[name] = columns.get(name, {}) | own
    return below | above | {"columns": columns}


def type_name(type: pa.DataType) -> str | None:
    """The key of `TYPES` whose family holds `type`. A decimal has none, since it may not fit."""
    own = None if pa.types.is_decimal(type) else logical(type)
    return next((name for name, kind in TYPES.items() if kind == own), None)


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)
