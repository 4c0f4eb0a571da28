"""What can name a person, or lead to one as the key or the target of a `Via`. Whatever is not listed here is refused.

Rows are one person's if their units are equal as read. So what a source holds as one value must be read as one,
whichever file or table it is in, and however that stores it. That is so for:

1. **Whole numbers**, in any width and also as floats or decimals. Each becomes the one integer or float that it is.
   A float must be small enough for its width that no other whole number rounds to it. None is cast to a time.
2. **Text and bytes**, compared bytewise. Parsing them is a function of the bytes and the settings, so equal ones stay
   equal in a table. Between tables, the decimal mark and the formats of dates can differ: `Marks` watches both.
3. **Other typed values that keep their type**, which the engine holds in one form. A conversion would show how each
   was stored, as in 7 and 7.00, or a time's count of milliseconds and of microseconds.

A number with a fraction is none of these, also where a reader takes it in as text: it would be 1.1 or 1.10.

Workbooks and the files of Stata, SPSS and SAS have only the first two: their times are numbers that a format disguises.

Three checks rest on this. Opening refuses numbers and times that it would round. Text may have been made of other
values before it came here, so `engine/spellings.py` looks for one value in two texts. And a source with an equality of
its own, as a collation is, must have one spelling of each value: `databases/connection.py` counts them.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError
from pinqpy.expressions.types import BINARY, FLOAT, INT, NULL, STRING, conform, logical
from pinqpy.expressions.types.arrays import text_bytes
from pinqpy.expressions.types.kinds import unwrapped

Stored = Callable[[], pa.ChunkedArray]
"""Reads the units of one file or batch, in the type that they have there."""

EXACT = {pa.float16(): 2**11, pa.float32(): 2**24, pa.float64(): 2**53}
"""By width, the first whole number that another may have been rounded to."""
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class Role:
    """What the unit of a table stands for. Each pair is of a table's name, in small letters, and a column's."""

    column: tuple[str, str] = ("", "")
    target: tuple[str, str] | None = None
    """If it is the key of a `Via`. Otherwise it names people."""

    def meets(self, earlier: "Role") -> bool:
        """Whether both name the same things, and so must spell them alike."""
        return self.target == earlier.column if self.target else earlier.target is None


@dataclass(frozen=True)
class Marks:
    """How each column's text was parsed, where a setting decides the value: the decimal mark of 1.000, and the order of
    01/02/2024. It has all columns of the tables with a unit, since any may become the target of a `Via`."""

    _marks: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)
    """By column, the texts that are whole numbers under either mark."""
    _fractions: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    """By column, the decimal marks that its texts have."""
    _formats: dict[tuple[str, str], dict[str, None]] = field(default_factory=dict)
    doubts: dict[tuple[str, str], str] = field(default_factory=dict)
    """The columns in which one key may have been read as another, each with the cause and the remedy.

    A target is unique, so it may be rounded or tidied: a value that became another's key would be there twice. That
    fails where the other's own value is changed too, so in all else a target is held to the rules of a unit.
    """
    nulls: dict[str, Sequence[str]] = field(default_factory=dict)
    """By table. A target that is null is not there to be found twice, so its key must be null too."""
    _people: set[tuple[str, str]] = field(default_factory=set)

    def check(self, name: str, texts: pa.ChunkedArray, mark: str, role: Role) -> None:
        """Only a text with one mark before three digits fits both. To be whole, it needs 000 or an exponent.

        A target need not be whole. So no key may group its digits with a mark that starts a fraction there.
        """
        if any(ord(mark) in text_bytes(chunk)[1] for chunk in texts.chunks):
            self._fractions.setdefault((role.column[0], name), set()).add(mark)
        is_plain = all(text_bytes(chunk)[1].max(initial=0) <= ord("9") for chunk in texts.chunks)
        some = texts.filter(pc.ends_with(texts, "000")) if is_plain else texts  # only for speed
        doubtful = some.filter(pc.match_substring_regex(some, r"^\D?[1-9]\d{0,2}(\D\d{3})*[.,](000$|\d{3}[eE])"))
        found = dict.fromkeys(pc.unique(doubtful).to_pylist(), mark)
        self._marks.setdefault((role.column[0], name), {}).update(found)
        for other in self._met(name, role):
            twins = [text for text in found if self._marks.get(other, {}).get(text, mark) != mark]
            for rival in self._fractions.get(other, set()) - {mark} if role.target else ():
                twins += texts.filter(pc.match_substring(texts, rival))[:1].to_pylist()
            for text in twins[:1]:
                raise DataError(
                    f"the unit {text!r} is read with the decimal mark {mark!r}, and in {other[0]!r} with the other, so "
                    "one person could be read in two ways. State the same `decimal` for both, or store plain digits."
                )

    def rival_formats(self, name: str, formats: list[str], role: Role) -> list[list[str]]:
        """Notes a column's formats of dates, and gives those of the columns that it meets."""
        self._formats.setdefault((role.column[0], name), {}).update(dict.fromkeys(formats))
        return [[*self._formats[other]] for other in self._met(name, role) if self._formats.get(other)]

    def begin(self, role: Role) -> None:
        """Before a table is read. What a failed opening of it has left is forgotten."""
        if role.target in self.doubts:
            raise DataError(f"The Via's target {'.'.join(role.target)} {self.doubts[role.target]}")
        self.nulls.pop(role.column[0], None)
        for noted in (self._marks, self._fractions, self._formats, self.doubts):
            for column in [column for column in noted if column[0] == role.column[0]]:
                del noted[column]

    def missing(self, table: str, kind: pa.DataType) -> pa.Array:
        """The values that a table's `nulls` are to a reader that does not know them, as in a folder's name.

        A target must hold none of them. With 0 among the `nulls`, a key 0 would lead to the person of 00.
        """
        values = [pa.array([], kind)]
        for text in self.nulls.get(table, ()):
            with suppress(pa.ArrowException):
                values.append(pa.array([text.strip()]).cast(kind))
        return pa.concat_arrays(values)

    def _met(self, name: str, role: Role) -> set[tuple[str, str]]:
        """If this is the unit, the earlier columns that name the same things."""
        if name != role.column[1]:
            return set()
        if role.target:
            return {role.target}
        self._people.add(role.column)
        return self._people - {role.column}


@dataclass(frozen=True)
class Conversions:
    """A dataset file of version 1 may give a unit any type. These are the conversions outside the list that its tables
    have made, each from a stored type to a stated one."""

    made: set[tuple[pa.DataType, pa.DataType]] = field(default_factory=set)
    marks: Marks = field(default_factory=Marks)
    """These hold under every version."""
    _times: dict[pa.DataType, list[Stored]] = field(default_factory=dict)
    _stored: set[pa.DataType | None] = field(default_factory=set)
    """The types of all units. None stands for those of databases and lakehouse tables."""
    _rounded: list[str] = field(default_factory=list)
    _targets: dict[tuple[str, str], set[pa.DataType]] = field(default_factory=dict)
    """By column, the types of its times that were converted. Any column may become the target of a `Via`."""

    @property
    def printed(self) -> set[pa.DataType]:
        """The types of the numbers that became text."""
        return {stored for stored, stated in self.made if _prints(stored, stated)}

    def admit(self, stored: pa.DataType, stated: pa.DataType) -> bool:
        """Numbers as text are left to the check of spellings, and times to `check_times`. Other values are alike if
        they are all stored alike."""
        self.made.add((unwrapped(stored), stated))
        others = self._others(stated)
        return len(others) <= 1 or all(map(pa.types.is_temporal, others))

    def admit_time(self, name: str, stored: pa.DataType, role: Role) -> bool:
        """A time's count and its day depend on its type, so a key must be converted from that of its target."""
        if not pa.types.is_temporal(kind := unwrapped(stored)):
            return True
        self._targets.setdefault((role.column[0], name), set()).add(kind)
        return name != role.column[1] or not role.target or self._targets.get(role.target, set()) <= {kind}

    def note(self, unit: str, stored: pa.DataType, stated: pa.DataType, units: Stored) -> None:
        try:
            if stated != STRING:
                check_floats(unit, stored, stated, units)
        except DataError as error:
            self._rounded.append(str(error))
        self.meet(unwrapped(stored))
        if pa.types.is_temporal(unwrapped(stored)) and not may_become(stored, stated):
            self._times.setdefault(stated, []).append(units)

    def meet(self, stored: pa.DataType | None) -> None:
        """Rounding keeps a person whole only if every file has rounded alike."""
        self._stored.add(stored)
        if self._rounded and len(self._stored - {NULL}) > 1:
            raise DataError(f"units are stored in several types. In one file, {self._rounded[0]}")

    def check_times(self) -> None:
        """A time that is stored in two types must be read alike from both."""
        for stated, files in self._times.items():
            if len(self._others(stated)) > 1:
                readings = pa.concat_tables(_readings(units(), stated) for units in files)
                ends = readings.group_by("time").aggregate([("read", "min"), ("read", "max")])
                for twins in ends.filter(pc.field("read_min") != pc.field("read_max"))[:1].to_pylist():
                    raise DataError(
                        f"the units {twins['read_min']} and {twins['read_max']} are one time, stored in two types, so "
                        "one person could be read in two ways. Store the unit in one type in every file."
                    )

    def _others(self, stated: pa.DataType) -> list[pa.DataType]:
        return [own for own, kind in self.made if kind == stated and not _prints(own, kind)]


def may_become(stored: pa.DataType, stated: pa.DataType) -> bool:
    own = logical(stored)
    if own == BINARY and "extension<" in str(stored):  # the inner bytes of a UUID or a HUGEINT are not its text
        return False
    if own == INT and pa.types.is_temporal(stated):  # a count from 1970 to Arrow, and digits to `date_formats`
        return False
    return own in (STRING, BINARY, INT, NULL, stated) or (own == FLOAT and stated == INT)


def is_widened(stored: pa.DataType, kind: pa.DataType) -> bool:
    """Whether a library that converts a file's column to its table's `kind` changes no more than its width.

    A float's width says how it was rounded, so it must stay. Any other conversion follows that library's own rules.
    """

    def family(own: pa.DataType) -> object:
        if pa.types.is_floating(plain := unwrapped(own)):
            return plain
        return "decimal" if pa.types.is_decimal(plain) else BINARY if logical(own) == STRING else logical(own)

    return bool(family(stored) in (NULL, family(kind)))


def check_floats(unit: str, stored: pa.DataType, stated: pa.DataType, units: Stored) -> None:
    """Now, since nothing shows that a float was rounded once it is an integer, or is widened by another file."""
    if (exact := EXACT.get(unwrapped(stored))) and stated != FLOAT:
        floats = pa.chunked_array([conform(chunk, FLOAT) for chunk in units().chunks], FLOAT)
        check_exact(unit, floats, exact, f"as {stored}")


def check_exact(unit: str, floats: pa.Array | pa.ChunkedArray, exact: int, how: str) -> None:
    """They were stored in a way that keeps only the whole numbers below `exact`."""
    if (pc.max(pc.abs(floats)).as_py() or 0) >= exact:
        raise DataError(
            f"the unit {unit!r} is stored {how}, and has rounded numbers of {exact:,} or more, so one person could be "
            "read in two ways, or two people as one. Write it again from its origin, as integers or text."
        )


def has_early_times(kind: pa.DataType, times: pa.Array) -> bool:
    """Spark 2, Hive and Spark's LEGACY mode store dates before October 1582 by the Julian calendar, and timestamps
    before 1900 by other offsets too. Not every such file says so. No time is moved past these limits."""
    first = pa.scalar(date(1583 if kind == pa.date32() else 1901, 1, 1)).cast(kind)
    return bool(pc.less(times.cast(kind), first).true_count)


def odd_cell(cells: Iterable[object]) -> object:
    """The first of a workbook's cells that is neither text nor a whole number, or None. Excel keeps 15 digits."""
    for cell in cells:
        is_whole = type(cell) is int or (type(cell) is float and cell.is_integer() and abs(cell) < 10**15)
        if not (is_whole or cell is None or isinstance(cell, str)):
            return cell
    return None


def _readings(times: pa.ChunkedArray, stated: pa.DataType) -> pa.Table:
    """Each distinct time as its exact count of nanoseconds, and as it is read."""
    kind = unwrapped(times.type)
    distinct = times.cast(kind).unique().drop_null()
    tick = _NANOSECONDS[getattr(kind, "unit", "D" if kind == pa.date32() else "ms")]
    counts = distinct.view(f"int{kind.bit_width}").cast(pa.decimal128(19))
    return pa.table({"time": pc.multiply(counts, pa.scalar(tick, pa.decimal128(14))), "read": distinct.cast(stated)})


def _prints(stored: pa.DataType, stated: pa.DataType) -> bool:
    return (logical(stored), stated) == (FLOAT, STRING)
