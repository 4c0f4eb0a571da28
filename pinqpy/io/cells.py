"""Columns of text to numbers, dates and booleans. A sample says which type to try; every cell must then have it."""

import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import DataError
from pinqpy.io.options import PROGRESS, TYPES, ReadOptions, Settings, declare, remedy, type_name, warn

MISSING = ["n/a", "N/A", "NA", "na", "NaN", "nan", "null", "NULL", "None", "#N/A", "<NA>", "NaT", "\\N", "?", "-", "."]
"""Null among numbers, dates and booleans. In text they stay: NA is Namibia."""
MISSING_IN_TEXT = ["n/a", "N/A", "NA", "NaN", "null", "NULL", "#N/A", "<NA>", "\\N"]


def _number(mark: str, other: str | None = None) -> str:
    whole = r"\d+"
    if other:
        whole += rf"|[1-9]\d{{0,2}}([{other} '’\x{{a0}}\x{{202f}}]\d\d\d)+|[1-9]\d?([{other}]\d\d)+[{other}]\d\d\d"
    return rf"[-+−]?((({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""By decimal mark."""
UNGROUPED = {mark: _number(mark) for mark in NUMBER}
SYMBOL = r"\s*[$€£¥₹%]\s*"
MONTH = "[^ -@]{3,9}"  # letters; RE2 takes milliseconds to compile \pL
DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?, \d{{4}}"
SHAPES = {
    "boolean": "(?i:true|false)",
    "number": f"{NUMBER['.']}|{NUMBER[',']}",
    "moment": rf"({DATE})([T ]\d\d?:.*)?",
    "amount": rf"-?{SYMBOL}-?\d[\d., ]*|-?\d[\d., ]*{SYMBOL}",
}
ISO_DATES = ["%Y-%m-%d"]
PLAIN_DATES = [*ISO_DATES, "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
DAY_FIRST, MONTH_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"], ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"]
CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H:%M:%S UTC", "%I:%M:%S %p", "%I:%M %p"]
TIMES = ["", *(gap + clock for gap in " T" for clock in CLOCKS)]


def typed(
    db: duckdb.DuckDBPyConnection,
    table: pa.Table,
    options: ReadOptions,
    point_is_usual: bool,
    quoted: Collection[str] = (),
) -> tuple[pa.Table, dict[str, Settings]]:
    """`table` with a type for each column of text, and what was judged of each. `quoted` ones are no numbers."""
    names = [field.name for field in table.schema if type_name(field.type) == "text"]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = list(pool.map(lambda name: _Column(name, table[name], options, name in quoted), names))
        # 1.234 and 1,234 can be read two ways. The file's other numbers may settle it.
        marks = {mark for column in columns if (mark := column.sure_mark())}
        usual = marks.pop() if len(marks) == 1 else None
        values = list(pool.map(lambda column: column.values(db, usual, point_is_usual), columns))
    for column, array in zip(columns, values, strict=True):
        table = table.set_column(table.schema.get_field_index(column.name), column.name, array)
        if column.doubt:
            warn(f"Column {column.name!r} {column.doubt}")
    return table, {column.name: column.judged for column in columns if type_name(table[column.name].type) != "text"}


def could_be_cell(name: str) -> bool:
    """Whether it could stand among numbers, dates or booleans."""
    return name in MISSING or _any(_matches(pa.chunked_array([[name]]), "|".join(SHAPES.values())))


def _matches(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, f"^({pattern})$")


def _any(mask: pa.ChunkedArray) -> bool:
    return bool(pc.any(mask).as_py())


def _among(text: pa.ChunkedArray, spellings: list[str]) -> pa.ChunkedArray:
    return pc.is_in(text, pa.array(spellings, text.type))


def _without(text: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(mask, pa.scalar(None, text.type), text) if _any(mask) else text


class _Column:
    def __init__(self, name: str, cells: pa.ChunkedArray, options: ReadOptions, quoted: bool) -> None:
        self.name, self.options, self.declared = name, options, options.types.get(name)
        self.quoted, self.doubt = quoted, ""
        self.judged: Settings = {}
        text = cells if quoted else pc.utf8_trim_whitespace(cells)
        self.text = _without(text, _among(text, [*([] if quoted else [""]), *(options.nulls or ())]))
        self.missing = _among(self.text, ["", *MISSING])
        self.present = _without(self.text, self.missing)
        rows = np.flatnonzero(pc.is_valid(self.present).to_numpy())
        self.sample = self.present.take(rows[:: len(rows) // 500 + 1])
        if self.declared:
            self.shape = {"integer": "number", "float": "number", "date": "moment", "timestamp": "moment"}.get(
                self.declared, self.declared
            )
        else:
            self.shape = next(filter(self._mostly, ["number", "moment"] if quoted else SHAPES), "text")

    def _setting(self, name: str) -> Any:
        return self.options.of_column(self.name, name)

    def _mostly(self, shape: str) -> bool:
        samples = (self.sample, pc.unique(self.sample))
        return any(2 * (pc.sum(_matches(sample, SHAPES[shape])).as_py() or 0) > len(sample) for sample in samples)

    def sure_mark(self) -> str | None:
        """The decimal mark, if the column's numbers show it."""
        fits = [mark for mark in NUMBER if pc.all(_matches(self.sample, NUMBER[mark])).as_py()]
        return fits[0] if self.shape == "number" and len(fits) == 1 else None

    def _cell(self, mask: pa.ChunkedArray) -> str:
        row = pc.index(mask, True).as_py()
        return f"{self.text[row].as_py()[:60]!r} in data row {row + 1}"

    def _as_text(self, doubt: str = "") -> pa.ChunkedArray:
        self.doubt = doubt
        return self.text

    def values(self, db: duckdb.DuckDBPyConnection, usual_mark: str | None, point_is_usual: bool) -> pa.ChunkedArray:
        PROGRESS.info("checking column %r", self.name)
        keep = f"To confirm it, {declare(self.name, 'text')}."
        match self.shape:
            case "boolean":
                values = _without(self.present, pc.invert(_matches(self.present, SHAPES["boolean"]))).cast(pa.bool_())
            case "number":
                if not self.declared and (why := self._identifier()):
                    return self._as_text(f"is read as text, since {why}. {keep}")
                values = self._numbers(usual_mark, point_is_usual)
            case "moment":
                values = self._moments(db)
            case "amount":
                cell = self._cell(_matches(self.present, SHAPES["amount"]))
                return self._as_text(
                    f"is read as text, since it has {cell}. To drop the symbol, {declare(self.name, 'float')}."
                )
            case _:
                if self.declared or self.options.nulls is not None or not _any(self.missing):
                    return self._as_text()
                if not _any(odd := _among(self.text, MISSING_IN_TEXT)):
                    return self._as_text()
                return self._as_text(
                    f"keeps {self._cell(odd)} as text. If it means missing, {remedy('nulls = [...]')}. {keep}"
                )

        if failed := values.null_count - self.present.null_count:
            kind = self.declared or {"moment": "date"}.get(self.shape, self.shape)
            fault = f"has {self._cell(pc.and_(pc.is_null(values), pc.is_valid(self.present)))}, which is no {kind}"
            fix = {"moment": "date_formats = [...], ", "number": "decimal, thousands, "}.get(self.shape, "")
            fix += 'nulls = [...] or the column\'s type = "text"'
            if self.declared or failed <= max(1, (len(values) - values.null_count) // 20):
                raise DataError(f"column {self.name!r} {fault}. Mend it, or {remedy(fix)}.")
            return self._as_text(f"is read as text, since it {fault}. Mend it, or {remedy(fix)}.")
        if not self.declared and _any(self.missing):
            confirm = declare(self.name, str(type_name(values.type)))
            self.doubt = f"has {self._cell(self.missing)}, which is read as missing. To confirm it, {confirm}."
        return values

    def _identifier(self) -> str:
        """Why the column, as numbers, would lose what tells its values apart."""
        if self.quoted:
            return "its numbers are in quotes"
        length = pc.binary_length(self.present)
        zero = pc.and_(pc.starts_with(self.present, "0"), pc.greater(length, 1))
        pattern = r"0\d.*|[-+]?\d{19,}"
        if _any(_matches(self.present.filter(pc.or_(zero, pc.greater(length, 18))), pattern)):
            return f"{self._cell(_matches(self.present, pattern))} has a leading zero or too many digits for a number"
        return ""

    def _numbers(self, usual_mark: str | None, point_is_usual: bool) -> pa.ChunkedArray:
        """Null where a cell is no number."""
        text, (stated, thousands) = self.present, map(self._setting, ("decimal", "thousands"))
        if digits_only := pc.all(pc.ascii_is_decimal(text), min_count=0).as_py():
            mark = stated or usual_mark or "."
        else:
            if self.declared and _has(text, SYMBOL):
                text = pc.replace_substring_regex(text, SYMBOL, "")
            mark = stated or self.sure_mark() or self._judge_mark(text, usual_mark, point_is_usual)
        grouping = f"[{',' if mark == '.' else '.'} '’\u00a0\u202f]"
        if not stated:
            self.judged["decimal"] = mark
        if thousands is None:  # where the mark is only assumed, a later 1,234 must not pass for a thousand
            thousands = self.judged["thousands"] = bool(stated) or (not digits_only and _has(text, grouping))
        if digits_only:
            return self._cast(text, whole=True)
        if mark == "," and point_is_usual and not stated:  # "1,2" may as well be a list
            self.doubt = "is read with a decimal comma. To confirm it, " + remedy('decimal = ","') + "."
        text = _without(text, pc.invert(_matches(text, (NUMBER if thousands else UNGROUPED)[mark])))
        for old, new in ((f"{grouping}|[+]", ""), ("−", "-"), (",", ".")):
            if _has(text, old):
                text = pc.replace_substring_regex(text, old, new)
        return self._cast(text, whole=not _has(text, "[.eEiI]"))

    def _judge_mark(self, text: pa.ChunkedArray, usual_mark: str | None, point_is_usual: bool) -> str:
        point, comma = (pc.sum(_matches(text, NUMBER[mark])).as_py() or 0 for mark in ".,")
        if point != comma:
            return "." if point > comma else ","
        if not _has(text, "[.,]"):
            return "."
        if usual_mark == "." or (point_is_usual and not usual_mark and not _has(text, ",")):
            return "."
        if usual_mark == "," and not (point_is_usual and _has(text, "[.]")):
            return ","
        cell = self._cell(pc.match_substring_regex(text, "[.,]"))
        setting = remedy('decimal = "." or decimal = ","')
        raise DataError(f"column {self.name!r} has {cell}. Is that a decimal mark or thousands? To say, {setting}.")

    def _cast(self, text: pa.ChunkedArray, whole: bool) -> pa.ChunkedArray:
        try:
            numbers = text.cast(pa.int64() if whole and self.declared != "float" else pa.float64())
            if self.declared == "integer" and not whole and _any(long := pc.greater_equal(pc.abs(numbers), 2.0**53)):
                raise pa.ArrowInvalid(f"among numbers with a point or an exponent, {self._cell(long)} may be rounded")
            return numbers.cast(pa.int64()) if self.declared == "integer" else numbers
        except pa.ArrowInvalid as error:
            raise DataError(
                f"column {self.name!r} is not all integers ({error}). Mend it, or {declare(self.name, 'float')}."
            ) from None

    def _moments(self, db: duckdb.DuckDBPyConnection) -> pa.ChunkedArray:
        """Dates or timestamps; null where a cell is neither."""
        if (formats := self._setting("date_formats")) is None:
            self.judged["date_formats"] = []
        timed = self.declared == "timestamp" or (not self.declared and _has(self.present, ":"))
        for type in (TYPES["timestamp"], pa.timestamp("us", "UTC")) if timed else (TYPES["date"],):
            with suppress(pa.ArrowInvalid):  # ISO 8601 is quick, and a cast is slow to fail
                if not formats and self.sample.cast(type) is not None:
                    return self.present.cast(type)
        distinct = pc.unique(self.present).drop_null()
        if formats is not None:
            orders = [[*formats, *_with_times(ISO_DATES, distinct)]]
        else:
            orders = [_with_times(PLAIN_DATES + order, distinct) for order in (DAY_FIRST, MONTH_FIRST)]
        readings = [(_parse(db, distinct, order), order) for order in orders]
        (best, order), *others = sorted(readings, key=lambda reading: reading[0].null_count)
        rival = next((reading for reading, _ in others if reading.null_count == best.null_count), None)
        if formats is None:
            # If both orders fit and agree, a later opening judges again. Every cell must fit the order that it finds,
            # so rows that leave it open are either read alike in both, or refused below.
            self.judged["date_formats"] = order if rival is None or orders[0] == orders[1] else None
        if rival is not None and _any(differ := pc.not_equal(best, rival)):
            cell = self._cell(pc.is_in(self.present, distinct.filter(differ.combine_chunks())))
            example = re.sub(r"\d+([-/.])\d+\1\d+.*", r"%d\1%m\1%Y", distinct[pc.index(differ, True).as_py()].as_py())
            setting = remedy(f'date_formats = ["{example}"], or the reverse,')
            raise DataError(f"column {self.name!r} has {cell}. Is the day or the month first? To say, {setting}.")
        if not timed:  # a time of day is not dropped in silence
            best = _without(best, pc.not_equal(best, pc.floor_temporal(best, unit="day"))).cast(pa.date32())
        return best.take(pc.index_in(self.present, distinct))


def _has(text: pa.ChunkedArray, pattern: str) -> bool:
    return _any(pc.match_substring_regex(text, pattern))


def _with_times(dates: list[str], text: pa.Array) -> list[str]:
    """Each format of date with each of time, where its punctuation is that of some of `text`."""
    seen = set(pc.unique(pc.replace_substring_regex(text, "[[:alnum:]]+", "")).to_pylist())
    return [date + time for date in dates for time in TIMES if re.sub("%.|[A-Z]", "", date + time) in seen] or ISO_DATES


def _parse(db: duckdb.DuckDBPyConnection, text: pa.Array, formats: list[str]) -> pa.ChunkedArray:
    # Arrow's strptime reads 30 February as a day in March. Both read %Y in 1/2/24 as the year 24.
    query = "SELECT if(year(moment) > 99, moment, NULL) FROM (SELECT try_strptime(text, $1) AS moment FROM cells)"
    text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")  # timestamps are in microseconds
    with db.cursor() as cursor:
        try:
            return cursor.register("cells", pa.table({"text": text})).sql(query, params=[formats]).to_arrow_table()[0]
        except duckdb.Error as error:
            raise DataError(f"date_formats cannot be used: {error}") from None
