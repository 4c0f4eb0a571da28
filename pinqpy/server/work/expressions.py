"""The work of an expression, and the size of its result."""

import re
from collections.abc import Mapping
from math import inf, prod

import pyarrow as pa

from pinqpy.expressions.bind import bind
from pinqpy.expressions.functions.table import Term
from pinqpy.expressions.pieces import PIECE_BYTES, WORKING_BYTES
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Column, Expr
from pinqpy.expressions.types import BOOL, FLOAT, INT
from pinqpy.expressions.types.kinds import MAX_TEXT
from pinqpy.server.ceilings import Size, has_length
from pinqpy.server.work.units import MOST_ROWS, SLICE_ROWS, Work, call_time, combinations

_RATES = {
    (2, 1): "eq ne lt le gt ge and or not is_null add subtract multiply negate abs",
    (12, 1): "divide modulo mod floor_divide floor_modulo sqrt degrees radians isinf isfinite isnan sign "
    "floor ceil ceiling trunc case coalesce ifnull least greatest nullif clip is_distinct_from hour minute second "
    "millisecond microsecond epoch dayofweek dow weekday isodow length len char_length character_length strlen "
    "octet_length starts_with prefix ends_with suffix array_length list_length",
    (25, 2): "in int_divide exp ln log2 log10 asin acos atan tanh round lower lcase upper ucase substring substr left "
    "right lpad rpad repeat concat concat_strict concat_ws",
    (60, 5): "power pow log sin cos tan atan2 bin century decade year isoyear quarter month week weekofyear day "
    "dayofmonth dayofyear doy date_part datepart extract date_trunc datetrunc date_diff datediff to_timestamp epoch_ms "
    "make_date last_day dayname monthname reverse trim ltrim rtrim",
    (60, 25): "contains like like_escape ilike ilike_escape strpos instr position replace string_split str_split split "
    "string_to_array split_part list_contains array_contains list_has regexp_matches regexp_full_match",
    (170, 15): "cast try_cast date_sub datesub to_microseconds to_milliseconds to_seconds to_minutes to_hours to_days "
    "to_weeks",
    (350, 30): "strftime strptime try_strptime regexp_extract regexp_replace",
}
RATES = {name: rate for rate, names in _RATES.items() for name in names.split()}
"""By function, the time for a row and for a byte that it reads or makes."""
UNKNOWN_RATE = 5_000, 500
_REMAINDERS = ("modulo", "mod", "floor_divide", "floor_modulo")
_OVERFLOWING = ("add", "subtract", "multiply", "negate", "abs")
_GROWING = ("repeat", "replace", "regexp_replace", "lpad", "rpad", "strftime", "concat_ws")
_SEARCHING = ("strpos", "instr", "position", "replace", "split", "str_split", "string_split", "string_to_array",
              "split_part", "strftime", "strptime", "try_strptime")  # fmt: skip


def work_of(
    value: Expr, schema: Schema, rows: float, extra_slices: float, columns: Mapping[str, Size]
) -> tuple[Work, Size]:
    if isinstance(value, Column) and value.name in columns:
        return Work(), columns[value.name]
    steps, time, memory = bind(value, schema).steps, 0.0, 0.0
    sizes: dict[Term, Size] = {}
    # Many long values at once make the pieces short, and long inputs end more: see `pieces`.
    varying = sum(has_length(term.type) for term in steps if term.function)
    piece = min(SLICE_ROWS, WORKING_BYTES / (4 * MAX_TEXT * varying + 8 * len(steps)))
    cuts = 2 * sum(columns[term.name].total for term in steps if term.is_column) / min(PIECE_BYTES, piece * MAX_TEXT)
    calls = call_time(rows, extra_slices + min(cuts, rows), piece)
    for term in steps:
        if term.is_column:
            sizes[term] = columns[term.name]
        elif term.is_constant:
            length = _length(term.value) if has_length(term.type) else 0
            sizes[term] = Size(length, length * rows, 1)
        else:
            args = [sizes[arg] for arg in term.args]
            made = sizes[term] = _result(term, args, rows)
            per_row, per_byte, per_call = _rates(term, args)
            read = sum(size.total for size in args)
            time += per_row * rows * max(len(args) - 1, 1) + per_byte * read + 2 * made.total
            time += calls * (1 + per_call + len(args) / 4)
            if term.name in ("case", "least", "greatest"):  # each choice copies the result so far
                time += len(args) * min(made.total, rows * max(size.longest for size in args)) * _copy_time(term)
            memory += 8 * min(rows, MOST_ROWS) + made.total
            memory += 16 * read * (per_byte > 5)  # a search may keep a position for each byte
    return Work(time, min(memory, 3 * WORKING_BYTES)), sizes[steps[-1]]


def _copy_time(term: Term) -> float:
    return 2 if pa.types.is_list(term.type) else 0.25


def _length(constant: object) -> float:
    """Of text, its bytes. A number among a function's settings can be a length too."""
    if isinstance(constant, tuple | list):
        return sum(4 + (_length(item) if isinstance(item, str | bytes) else 4) for item in constant)
    if isinstance(constant, int):
        return min(abs(constant), MAX_TEXT)
    return len(constant.encode() if isinstance(constant, str) else constant) if isinstance(constant, str | bytes) else 0


def _result(term: Term, args: list[Size], rows: float) -> Size:
    values = min(3 if term.type == BOOL else inf, combinations(args) + 1, rows)
    if not has_length(term.type):
        return Size(values=values)
    longest, total = sum(arg.longest for arg in args), sum(arg.total for arg in args)
    cap = 1.5 * max(MAX_TEXT, *(arg.longest for arg in args))  # see functions/text.py
    spare, factor = 0 if all(has_length(arg.type) for arg in term.args) else 32, 1.0
    if pa.types.is_list(term.type):
        spare, factor, cap = 4, 8, 8 * cap
    elif term.name in _GROWING:
        spare, factor = 4 * len(args) + spare, 1.5 * (1 + sum(map(_length, term.settings)))
    elif term.name in ("lower", "lcase", "upper", "ucase"):
        factor = 1.5
    elif term.name not in RATES:
        spare = int(cap)
    return Size(min((longest + spare) * factor, cap), (total + spare * rows) * factor, values).within(rows)


def _rates(term: Term, args: list[Size]) -> tuple[float, float, float]:
    """The time for a row and for a byte, and the number of CALLs that it takes to set the kernel up."""
    name, (per_row, per_byte) = term.name, RATES.get(term.name, UNKNOWN_RATE)
    texts = [setting for setting in term.settings if isinstance(setting, str)]
    reads_text = any(has_length(arg.type) for arg in term.args)
    if name == "add" and reads_text:
        per_row, per_byte = RATES["concat"]
    if name in ("least", "greatest") and reads_text:
        per_row *= 3
    if name in _REMAINDERS and term.type == FLOAT:
        return 6_500, 0, 0  # a step for each power of two between the two numbers
    if name in ("cast", "try_cast") and not reads_text and not has_length(term.type):
        return 14 if term.type == INT else 8, 0, 0
    if name in ("cast", "try_cast") and (pa.types.is_list(term.type) or pa.types.is_temporal(term.type)):
        return 2 * per_row, 2 * per_byte + 40 * pa.types.is_list(term.type), 2  # an item counts as only 4 bytes
    if name in ("add", "subtract") and pa.types.is_temporal(term.type):
        return 150, 0, 0  # months
    if name in _OVERFLOWING and term.type != FLOAT and not reads_text:
        return 4, 0, 0
    if "like" in name and re.fullmatch(r"%[^%_]*|[^%_]*%", texts[0]) and not any(texts[1:]):
        return 40, 5 if "ilike" in name else 2, 0  # a test of one end, since there is no escape
    if "regexp" in name or "like" in name:
        pattern, *options = texts
        # RE2 takes a few steps a byte while the states of its automaton fit in its cache, and then one for each state
        # of the pattern. Counted repeats multiply those, and RE2 refuses a product of over 1,000.
        counts = prod(float(count[-4:]) + 1 for count in re.findall(r"([0-9]+),?\}", pattern))
        states = len(pattern.encode()) * min(counts, 1_000)
        is_simple = states <= 10 or ("like" in name and "_" not in pattern and pattern.count("%") <= 2)
        slow = 0 if is_simple and name not in ("regexp_extract", "regexp_replace") else 25 * states
        if name == "regexp_replace":  # three runs, in which each match may first scan to the end of the text
            scans = 1 + args[0].longest / 2 if "g" in "".join(options[1:]) else 1
            slow = 3 * (slow + 250 + scans * (3 if is_simple else slow))
        classes = states * len(re.findall(r"\\[pP]", pattern)) / len(pattern or ".")  # of Unicode, which are large
        least = slow + 1_000 * classes * bool(slow)  # even an empty text takes a step
        return per_row + least, per_byte + slow, 0.2 * states + 20 * classes
    setup = sum(map(_length, term.settings)) / 200
    if name in _SEARCHING:
        length = sum(map(_length, texts))
        format_ = length * name.endswith("time")  # each of its codes has kernels of its own
        return per_row + 30 * format_, per_byte + length / 2, setup + format_ / 2
    return per_row + 10 * (reads_text or has_length(term.type)), per_byte, setup
