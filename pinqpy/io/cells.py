"""Columns of text to numbers, dates and booleans. A sample says which type to try; every cell must then have it."""

import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from unicodedata import is_normalized, normalize

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.engine.spellings import NO_BREAK
from pinqpy.errors import DataError
from pinqpy.expressions.types.arrays import text_bytes
from pinqpy.io.options import PROGRESS, TYPES, ReadOptions, Settings, type_name, warn

MISSING = ["n/a", "N/A", "NA", "na", "NaN", "nan", "null", "NULL", "None", "#N/A", "<NA>", "NaT", "\\N", "?", "-", "."]
"""Null among numbers, dates and booleans. In text they stay: NA is Namibia."""
MISSING_IN_TEXT = ["n/a", "N/A", "NA", "NaN", "null", "NULL", "#N/A", "<NA>", "\\N"]
NO_VALUE = (
    r"[-–—.*?_/#]+|#[A-Z/0]+[!?]|(?i:n[./]?[ad]\.?|null|missing|unknown|refused|not (available|applicable|known))"
)
"""Null too, in a column that has its type without them."""


def _number(mark: str, other: str | None = None) -> str:
    whole = r"\d+"
    if other:
        whole += rf"|[1-9]\d{{0,2}}([{other} '’\x{{a0}}\x{{202f}}]\d\d\d)+|[1-9]\d?([{other}]\d\d)+[{other}]\d\d\d"
    return rf"[-+−]?((({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""By decimal mark."""
UNGROUPED = {mark: _number(mark) for mark in NUMBER}
DATE_NAME = re.compile(r"(?i:date|datum|fecha|birth|born|(\b|_)(day|dob|time|timestamp|at|on|start|end|since)(\b|_))")
SYMBOL = r"\s*[$€£¥₹%]\s*"
MONTH = "[^ -@]{3,9}"  # letters; RE2 takes milliseconds to compile \pL
DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?, \d{{4}}"
SHAPES = {
    "boolean": "(?i:true|false)",
    "number": f"{NUMBER['.']}|{NUMBER[',']}",
    "moment": rf"({DATE})([T ]\d\d?:.*)?",
    "amount": rf"-?{SYMBOL}-?\d[\d., ]*|-?\d[\d., ]*{SYMBOL}",
}
SHAPE_OF = {"integer": "number", "float": "number", "date": "moment", "timestamp": "moment", "boolean": "boolean"}
ISO_DATES = ["%Y-%m-%d"]
ARROW_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?(Z|[-+]\d\d(:?\d\d)?)?"
PLAIN_DATES = [*ISO_DATES, "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
DAY_FIRST, MONTH_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"], ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"]
CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H:%M:%S UTC", "%I:%M:%S %p", "%I:%M %p"]
TIMES = ["", *(gap + clock for gap in " T" for clock in CLOCKS)]


def connect() -> duckdb.DuckDBPyConnection:
    """With no extensions there is no network, and with no temporary folder no rows are left on disk."""
    off = dict.fromkeys(["autoinstall_known_extensions", "autoload_known_extensions"], "false")
    db = duckdb.connect(config={**off, "temp_directory": ""})
    return db.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")


def typed(
    table: pa.Table, options: ReadOptions, point_is_usual: bool = True, quoted: Collection[str] = ()
) -> tuple[pa.Table, dict[str, Settings]]:
    """`table` with a type for each column of text, and what was judged of each. `quoted` ones are no numbers."""
    names = [field.name for field in table.schema if type_name(field.type) == "text"]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = list(pool.map(lambda name: _Column(name, table[name], options, name in quoted), names))
        # 1.234 and 1,234 can be read two ways. The file's other numbers may settle it.
        marks = {column.sure_mark for column in columns} - {None}
        usual = marks.pop() if len(marks) == 1 else None
        values = dict(zip(names, pool.map(lambda column: column.values(usual, point_is_usual), columns), strict=True))
    for column in columns:
        column.check_key(values[column.name])
        if column.doubt:
            warn(f"Column {column.name!r} {column.doubt}")
    table = pa.table([values.get(name, table[name]) for name in table.column_names], table.column_names)
    return table, {column.name: column.judged for column in columns if type_name(values[column.name].type) != "text"}


def among_values(cells: Collection[str]) -> dict[str, bool]:
    """Those that could stand among numbers, dates or booleans, and whether each is one and not a gap."""
    text = pa.chunked_array([list(cells)], pa.string())
    gaps, values = (text.filter(_matches(text, p)).to_pylist() for p in (NO_VALUE, "|".join(SHAPES.values())))
    return dict.fromkeys(["", *MISSING, *gaps], False) | dict.fromkeys(values, True)


def composed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """With each accent and its letter as one character."""
    if text.type != pa.string() or _within(text, 0, 127):
        return text
    if all(is_normalized("NFC", text_bytes(chunk)[1].tobytes().decode(errors="replace")) for chunk in text.chunks):
        return text  # any part of such a text is composed too
    distinct = pc.unique(text).drop_null()
    return pa.chunked_array([[normalize("NFC", own) for own in distinct.to_pylist()]], text.type).take(
        pc.index_in(text, distinct)
    )


def plain_spaces(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return text if _within(text, 0, 127) else pc.replace_substring_regex(text, NO_BREAK, " ")


def _within(text: pa.ChunkedArray, low: int, high: int) -> bool:
    """Whether all its bytes are, which is far quicker to see than anything about its cells."""
    parts = (text_bytes(chunk)[1] for chunk in text.chunks)
    return all(low <= part.min(initial=low) and part.max(initial=high) <= high for part in parts)


def _matches(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, f"^({pattern})$")


def _any(mask: pa.ChunkedArray) -> bool:
    return bool(pc.any(mask).as_py())


def _without(text: pa.ChunkedArray, spellings: list[str]) -> pa.ChunkedArray:
    return pc.if_else(mask, None, text) if _any(mask := pc.is_in(text, pa.array(spellings, text.type))) else text


def _only(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.if_else(_matches(text, pattern), text, None)


class _Column:
    def __init__(self, name: str, cells: pa.ChunkedArray, options: ReadOptions, quoted: bool) -> None:
        self.name, self.options, self.declared = name, options, options.types.get(name)
        self.quoted, self.doubt, self.say = quoted, "", partial(options.say, name)
        self.judged: Settings = {}
        text = cells if _within(cells, 33, 127) else pc.utf8_trim_whitespace(cells)
        self.text = self.present = _without(text, ["", *(options.nulls or ())])
        self.shape, self.sure_mark = "text", None
        if self.declared == "text":
            return
        self.present = _without(self.text, MISSING)
        rows = np.flatnonzero(pc.is_valid(self.present).to_numpy()) if self.present.null_count else range(len(text))
        self.sample = self.present.take(np.array(rows[:: len(rows) // 500 + 1], np.int64))
        shapes = filter(self._mostly, ["number", "moment"] if quoted else SHAPES)
        self.shape = SHAPE_OF[self.declared] if self.declared else next(shapes, "text")
        fits = [mark for mark in NUMBER if pc.all(_matches(self.sample, NUMBER[mark])).as_py()]
        self.sure_mark = fits[0] if self.shape == "number" and len(fits) == 1 else None

    def check_key(self, values: pa.ChunkedArray) -> None:
        self.options.check_key(self.name, lambda: self.text.filter(values.is_valid()), type_name(values.type) == "text")

    def _mostly(self, shape: str) -> bool:
        samples = (self.sample, pc.unique(self.sample))
        return any(2 * (pc.sum(_matches(sample, SHAPES[shape])).as_py() or 0) > len(sample) for sample in samples)

    def _first(self, mask: pa.ChunkedArray) -> str:
        return str(self.text[pc.index(mask, True).as_py()].as_py()[:60])

    def _cell(self, mask: pa.ChunkedArray) -> str:
        return f"{self._first(mask)!r} in data row {pc.index(mask, True).as_py() + 1}"

    def _as_null(self, mask: pa.ChunkedArray) -> str:
        return f"If it means missing, {self.options.say(nulls=[*(self.options.nulls or ()), self._first(mask)])}."

    def _as_text(self, doubt: str) -> pa.ChunkedArray:
        self.doubt = doubt and f"{doubt} To keep text, {self.say(type='text')}."
        return self.text

    def values(self, usual_mark: str | None, point_is_usual: bool) -> pa.ChunkedArray:
        PROGRESS.info("checking column %r", self.name)
        match self.shape:
            case "boolean":
                values = _only(self.present, SHAPES["boolean"]).cast(pa.bool_())
            case "number" if not self.declared and (why := self._identifier()):
                return self._as_text(f"is read as text, since {why}. For numbers, {self.say(type='float')}.")
            case "number":
                values = self._numbers(usual_mark, point_is_usual)
            case "moment":
                values = self._moments()
            case "amount":
                cell = self._cell(_matches(self.present, SHAPES["amount"]))
                return self._as_text(
                    f"is read as text, since it has {cell}. To drop the symbol, {self.say(type='float')}."
                )
            case _:
                asks = self.options.nulls is None and self.present.null_count > self.text.null_count
                if asks and _any(odd := pc.is_in(self.text, pa.array(MISSING_IN_TEXT))):
                    return self._as_text(f"keeps {self._cell(odd)} as text. {self._as_null(odd)}")
                return self.text

        if failed := values.null_count - self.present.null_count:
            has_type = self.declared or failed <= max(1, (len(values) - values.null_count) // 20)
            bad = pc.and_(pc.is_null(values), pc.is_valid(self.present))
            if has_type:
                bad = pc.and_(bad, pc.invert(_matches(self.present, NO_VALUE)))
            if _any(bad):
                fault = f"has {self._cell(bad)}, which is no {self.declared or self.shape.replace('moment', 'date')}."
                if not has_type:
                    return self._as_text(f"is read as text, since it {fault} {self._remedy(bad)}")
                raise DataError(f"column {self.name!r} {fault} {self._remedy(bad)} For text, {self.say(type='text')}.")
        if not self.declared and values.null_count > self.text.null_count:
            cell, kind = self._cell(pc.and_(pc.is_null(values), pc.is_valid(self.text))), type_name(values.type)
            self.doubt = f"has {cell}, which is read as missing. To confirm it, {self.say(type=kind)}."
        if not self.declared and self.shape == "number" and self._may_be_dates(values):
            self.doubt = (
                f"is read as numbers, but {self._cell(pc.is_valid(values))} may be a spreadsheet's serial number for a "
                f"date. If so, format the cells as dates, and save it again. For numbers, "
                f"{self.say(type=type_name(values.type))}."
            )
        return values

    def _may_be_dates(self, numbers: pa.ChunkedArray) -> bool:
        """As days since 1900: up to 2100 under a name for a date, or else several uneven ones from 2000 to 2040."""
        low, high = (end.as_py() or 0 for end in pc.min_max(numbers).values())
        if DATE_NAME.search(self.name):
            return bool(low > 366 and 10_000 < high < 73_051)
        return bool(36_526 <= low <= high < 51_136) and sum(not n.endswith("0") for n in {*self.sample.to_pylist()}) > 2

    def _remedy(self, bad: pa.ChunkedArray) -> str:
        cell = self._first(bad)
        if self.shape == "moment" and re.fullmatch(r"\d{5}([.,]\d+)?", cell):
            return (
                "It looks like a spreadsheet's serial number for a date. Format the cells as dates, and save it again."
            )
        if self.shape == "moment" and re.search(r"\d", cell):
            return f"Mend it, or for another format, {self.say(date_formats=['%d/%m/%y'])} or the like."
        if self.shape == "number" and (marks := [m for m in NUMBER if _any(_matches(pa.array([cell]), NUMBER[m]))]):
            return f"Mend it, or if numbers are written so, {self.say(decimal=marks[0], thousands=True)}."
        return self._as_null(bad)

    def _identifier(self) -> str:
        """Why the column, as numbers, would lose what tells its values apart."""
        if self.quoted:
            return "its numbers are in quotes"
        length, pattern = pc.binary_length(self.present), r"0\d.*|[-+]?\d{19,}"
        zero = pc.and_(pc.starts_with(self.present, "0"), pc.greater(length, 1))
        if _any(_matches(self.present.filter(pc.or_(zero, pc.greater(length, 18))), pattern)):
            return f"{self._cell(_matches(self.present, pattern))} has a leading zero or too many digits for a number"
        return ""

    def _numbers(self, usual_mark: str | None, point_is_usual: bool) -> pa.ChunkedArray:
        """Null where a cell is no number."""
        text, stated = self.present, self.options.of_column(self.name, "decimal")
        is_plain, digits_only = _within(text, ord("-"), ord("9")), _within(text, ord("0"), ord("9"))
        if self.declared and not is_plain and _has(text, SYMBOL):
            text = pc.replace_substring_regex(text, SYMBOL, "")
        mark = stated or ((usual_mark or ".") if digits_only else self.sure_mark)
        mark = mark or self._judge_mark(text, usual_mark, point_is_usual)
        if not digits_only:
            self.options.note_mark(self.name, text, mark)
        is_plain &= digits_only or mark == "."
        grouping = f"[{',' if mark == '.' else '.'} '’\u00a0\u202f]"
        if not stated:
            self.judged["decimal"] = mark
        # Where the mark is only assumed, a later 1,234 must not pass for a thousand.
        if (thousands := self.options.of_column(self.name, "thousands")) is None:
            thousands = self.judged["thousands"] = bool(stated) or (not is_plain and _has(text, grouping))
        if is_plain:  # of digits, points and minus signs, Arrow's cast takes just what the pattern does
            with suppress(DataError):
                return self._cast(text, whole=not any(ord(".") in text_bytes(chunk)[1] for chunk in text.chunks))
        if mark == "," and point_is_usual and not stated:  # "1,2" may as well be a list
            self.doubt = f"is read with a decimal comma. To confirm it, {self.options.say(decimal=',')}."
        text = _only(text, (NUMBER if thousands else UNGROUPED)[mark])
        for old, new in ((f"{grouping}|[+]", ""), ("−", "-"), (",", ".")):
            if _has(text, old):
                text = pc.replace_substring_regex(text, old, new)
        return self._cast(text, whole=not _has(text, "[.eEiI]"))

    def _judge_mark(self, text: pa.ChunkedArray, usual_mark: str | None, point_is_usual: bool) -> str:
        point, comma = (pc.sum(_matches(text, NUMBER[mark])).as_py() or 0 for mark in ".,")
        if point != comma:
            return "." if point > comma else ","
        marked = pc.and_(pc.match_substring_regex(text, "[.,]"), pc.invert(_matches(text, NO_VALUE)))
        if not _any(marked) or usual_mark == "." or (point_is_usual and not usual_mark and not _has(text, ",")):
            return "."
        if usual_mark == "," and not (point_is_usual and _has(text, "[.]")):
            return ","
        raise DataError(
            f"column {self.name!r} has {self._cell(marked)}. Is that a decimal mark or thousands? For a decimal point, "
            f"{self.options.say(decimal='.')}. For a decimal comma, {self.options.say(decimal=',')}."
        )

    def _cast(self, text: pa.ChunkedArray, whole: bool) -> pa.ChunkedArray:
        try:
            numbers = text.cast(pa.int64() if whole and self.declared != "float" else pa.float64())
            if self.declared == "integer" and not whole and _any(long := pc.greater_equal(pc.abs(numbers), 2.0**53)):
                raise pa.ArrowInvalid(f"among numbers with a point or an exponent, {self._cell(long)} may be rounded")
            return numbers.cast(pa.int64()) if self.declared == "integer" else numbers
        except pa.ArrowInvalid as error:
            remedy = self.say(type="float")
            raise DataError(f"column {self.name!r} is not all integers ({error}). Mend it, or {remedy}.") from None

    def _moments(self) -> pa.ChunkedArray:
        """Dates or timestamps; null where a cell is neither."""
        if (formats := self.options.of_column(self.name, "date_formats")) is None:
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
        readings = [(_parse(distinct, order), order) for order in orders]
        (best, order), *others = sorted(readings, key=lambda reading: reading[0].null_count)
        rival = next((reading for reading, _ in others if reading.null_count == best.null_count), None)
        if formats is None:
            # If both orders fit and agree, a later opening judges again. Every cell must fit the order that it finds,
            # so rows that leave it open are either read alike in both, or refused below.
            self.judged["date_formats"] = order if rival is None or orders[0] == orders[1] else None
        if rival is not None and _any(differ := pc.not_equal(best, rival)):
            cell = self._cell(pc.is_in(self.present, distinct.filter(differ.combine_chunks())))
            day, month = ([f for f in a if f not in b] for a, b in (orders, orders[::-1]))
            raise DataError(
                f"column {self.name!r} has {cell}. Is the day or the month first? For the day, "
                f"{self.options.say(date_formats=day)}. For the month, {self.options.say(date_formats=month)}."
            )
        self._check_order(distinct, best, order if rival is None else [f for f in order if f in orders[1]])
        if not timed:  # a time of day is not dropped in silence
            best = pc.if_else(pc.equal(best, pc.floor_temporal(best, unit="day")), best, None).cast(pa.date32())
        return best.take(pc.index_in(self.present, distinct))

    def _check_order(self, texts: pa.Array, moments: pa.ChunkedArray, formats: list[str]) -> None:
        """A unit's text must be the same time in ISO 8601 and in the formats of the columns that it meets, or none."""
        if not self.options.unit:
            return
        marks, role, moments = self.options.marks, self.options.role, moments.cast(TYPES["timestamp"])
        others = marks.rival_formats(self.name, formats, role)
        if self.name != self.options.unit:
            may_differ = self.options.of_column(self.name, "date_formats") and _has(texts, r"^\d{3,4}-")
            if may_differ and _any(pc.not_equal(moments, _in_iso(texts))):
                self.options.doubt(
                    self.name,
                    "has date_formats that make another time of a text in ISO 8601",
                    "Write its dates as in 2024-01-31.",
                )
            return
        for other in [_in_iso(texts), *(_parse(texts, own) for own in others)]:
            if _any(differ := pc.not_equal(moments, other.cast(moments.type))):
                raise DataError(
                    f"the unit {texts.filter(differ.combine_chunks())[0].as_py()!r} is another day in ISO 8601 or in "
                    "another table's order of day and month, so one person could be read in two ways. Write its dates "
                    "as in 2024-01-31 in every table."
                )


def _in_iso(texts: pa.Array) -> pa.ChunkedArray:
    """As a column with no formats reads each: by Arrow's cast, which fails for all if it does for one, or else here."""
    found = _parse(texts, _with_times(ISO_DATES, texts)).cast(TYPES["timestamp"])
    rest = pc.if_else(pc.and_(found.is_null(), _matches(texts, ARROW_ISO)), texts, None)
    return pc.coalesce(found, pa.array([text and _instant(text) for text in rest.to_pylist()], found.type))


def _instant(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())
    except (ValueError, OverflowError):
        return None


def _has(text: pa.ChunkedArray, pattern: str) -> bool:
    return _any(pc.match_substring_regex(text, pattern))


def _with_times(dates: list[str], text: pa.Array) -> list[str]:
    """Each format of date with each of time, where its punctuation is that of some of `text`."""
    seen = set(pc.unique(pc.replace_substring_regex(text, "[[:alnum:]]+", "")).to_pylist())
    return [date + time for date in dates for time in TIMES if re.sub("%.|[A-Z]", "", date + time) in seen] or ISO_DATES


def _parse(text: pa.Array, formats: list[str]) -> pa.ChunkedArray:
    # Arrow's strptime reads 30 February as a day in March. Both read %Y in 1/2/24 as the year 24.
    # Given a list of formats, DuckDB keeps one row's offset for later rows that have none. So each has its own call.
    first = ", ".join(f"try_strptime(text, ${i + 1})" for i in range(len(formats)))
    query = f"SELECT if(year(moment) > 99, moment, NULL) FROM (SELECT coalesce({first}) AS moment FROM cells)"
    text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")  # timestamps are in microseconds
    with connect() as db:
        try:
            return db.register("cells", pa.table({"text": text})).sql(query, params=formats).to_arrow_table()[0]
        except duckdb.Error as error:
            raise DataError(f"date_formats cannot be used: {error}") from None
