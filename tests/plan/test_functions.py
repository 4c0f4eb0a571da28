"""Every function, on hostile values: it means what DuckDB means, and no row fails or depends on another."""

import math
from datetime import date, datetime, time, timedelta
from itertools import product

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from pinqpy.errors import QueryError
from pinqpy.expressions.bind import bind
from pinqpy.expressions.evaluate import evaluate, passes
from pinqpy.expressions.functions import FUNCTIONS
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal
from pinqpy.expressions.types import BOOL, DATE, DURATION, FLOAT, INT, STRING, TIME, TIMESTAMP, canonical
from pinqpy.expressions.types.kinds import MAX_TEXT

DAYS = [date(1, 1, 1), date(1969, 12, 31), date(2000, 2, 29), date(2021, 1, 3), date(2024, 12, 31), date(9999, 12, 31)]
FLOATS = [
    0.0,
    -0.0,
    0.5,
    -2.5,
    1.0,
    0.49999999999999994,
    123.456,
    2.0**63,
    -1e308,
    5e-324,
    math.inf,
    -math.inf,
    math.nan,
]
NUMERALS = [
    "12",
    " -7 ",
    "+3",
    "2.5",
    "-.5",
    "1e3",
    "1e999",
    "9223372036854775807",
    "9223372036854775808",
    "inf",
    "nan",
]
NUMERALS += ["", "x", "--1", "1 2", "TRUE", "no", "2020-1-1", "2021-02-29", "2020-02-29 23:59:01.25", "12:30", "25:00"]
VALUES = {
    "i": (INT, [0, 1, -1, 2, -7, 15, 250, 2**32, 3_037_000_500, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "x": (FLOAT, FLOATS),
    "b": (BOOL, [True, False]),
    "s": (STRING, ["", "a", "abc", " a,b,,c\xa0", "ÀßİΣ😀", "a%b_c\\", "one\ntwo", "ab", "cabcabc", "aXc"]),
    "n": (STRING, NUMERALS),
    "f": (STRING, ["31/01/2024", " 1/2/2024 ", "30/02/2024", "20240229", "12/2024 23:05", "2024-01-31", ""]),
    "d": (DATE, DAYS),
    "t": (TIMESTAMP, [datetime.combine(day, clock) for day in DAYS for clock in (time(), time(23, 58, 59, 120_000))]),
    "c": (TIME, [time(), time(13, 5, 9, 500)]),
    "u": (DURATION, [timedelta(0), timedelta(hours=-36), timedelta(days=3_000_000)]),
    "l": (pa.list_(FLOAT), [[], [0.5, None], [1.0, 0.0]]),
}
MONTH = pa.MonthDayNano([1, 2, 0])


class Text(str):
    """A text constant. Any other string here names a column, whose first letter gives its type."""


def node(part):
    if isinstance(part, Expr):
        return part
    return Column(part) if type(part) is str else Literal(str(part) if isinstance(part, Text) else part)


def call(function, *args):
    return Call(function, tuple(map(node, args)))


def each(functions, *argument_lists):
    """Functions that `str` writes as DuckDB reads them."""
    return [(call(function, *args), None) for function in functions.split() for args in argument_lists]


def texts(*words):
    return [("s", Text(word)) for word in words]


def casts(column, types):
    return [(call("cast", column, Text(type)), None) for type in types.split()]


NUMBERS = [("i", "i2"), ("x", "x2"), ("i", "x"), (7, "i"), ("x", -2)]
ALIKE = [*NUMBERS, ("s", "s2"), ("b", "b2"), ("d", "t")]
CALENDAR = "century decade year isoyear quarter month week weekofyear day dayofmonth dayofyear dayofweek weekday isodow"
CLOCK = "hour minute second millisecond microsecond"
UNITS = [Text(unit) for unit in f"century decade year quarter month week day {CLOCK}".split()]
CASES = [
    *each(
        "eq ne lt le gt ge is_distinct_from", *ALIKE, ("d", Text("2000-02-29")), ("i", 2.5), ("u", "u2"), ("c", "c2")
    ),
    *each("coalesce least greatest", *ALIKE, ("i", None, 3)),
    *each("nullif", ("i", "i2"), ("x", 0.5), ("s", Text("a")), (1, "i")),
    *each("and or", ("b", "b2"), ("b", "b2", None), (call("lt", "x", 1), call("ne", "x2", 1), True)),
    *each("not", ["b"], [call("lt", "x", 1)]),
    *each("is_null", *"ixsdl"),
    (call("is_null", call("subtract", "x", "x2")), "coalesce(isnan(x - x2), true)"),
    *each(
        "in", ("i", (1, 2.0, 2.5)), ("x", (0, 0.5)), ("s", ("a", None)), ("d", ("2000-02-29",)), ("i", tuple(range(99)))
    ),
    *each("case", ("b", "x", "b2", "i", None), ("b", Text("y"), "s"), (False, 1, "b", 2, 3), ("b", "l", None)),
    *each("add subtract multiply divide int_divide modulo mod power", *NUMBERS),
    *each("negate abs sign trunc round sqrt exp ln log log2 log10 degrees radians", "i", "x"),
    *each("floor ceil sin cos tan asin acos atan tanh", "x"),
    *each("atan2", ("x", "x2")),
    *each("power", ("x", -1)),
    (call("log", "x", "x2"), "CASE WHEN x <> 1 THEN log(x, x2) END"),
    *each("round", ("x", 2), ("x", -1), ("i", -1), ("i", 2)),
    *each("pi", ()),
    *casts("i", "double boolean varchar"),
    *casts("x", "bigint boolean"),
    *casts("b", "bigint double varchar"),
    *casts("n", "bigint double boolean date timestamp"),
    *casts("d", "timestamp varchar"),
    *casts("t", "date time varchar"),
    *casts(call("round", call("least", call("abs", "x"), 999), 2), "varchar"),
    *each("length strlen lower upper reverse trim ltrim rtrim", "s"),
    *each("trim ltrim contains starts_with ends_with strpos", *texts("", "a", "abc", "Σ😀", "bcab")),
    *each("like ilike", *texts("", "%", "a%", "%C", "a_c", "%abc%", "%abc%bc", "a%\\", "one_two", "à_İ%", "a.c")),
    *each("like_escape ilike_escape", ("s", Text("a!%b!_%"), Text("!"))),
    *each("regexp_matches regexp_full_match regexp_extract", *texts("", "a|ab", "^a.", "[bc]+$", "e.t")),
    *each("regexp_matches", ("s", Text("axc|e.t"), Text("is"))),
    *each("regexp_extract", ("s", Text("(a)(b+)?"), 2)),
    *each("substring", *[("s", start, *rest) for start in (0, 2, 9, -1, -3, -9) for rest in ([], [0], [2], [-2])]),
    *each("left right repeat", ("s", 0), ("s", 2), ("s", -2)),
    *each("replace", ("s", Text("ab"), Text("😀")), ("s", Text(""), Text("x")), ("s", Text("a"), Text(""))),
    *each("lpad rpad", ("s", 4, Text("é")), ("s", -1, Text("0"))),
    *each("split_part", *[("s", Text(","), number) for number in (0, 1, 3, 9, -1, -9)]),
    *each("string_split", ("s", Text(","))),
    *each("concat", ("s", "s2"), ("s", Text("-"), "i", None)),
    (call("concat_strict", "s", "i"), "s || i"),
    (call("add", "s", "s2"), "s || s2"),
    (call("octet_length", call("cast", "s", Text("blob"))), "octet_length(encode(s))"),
    *each("len", "l"),
    *each("list_contains", ("l", 1)),
    (call("list_contains", "l", "x"), "CASE WHEN x NOT NULL THEN list_contains(l, x) END"),
    *each(f"{CALENDAR} {CLOCK} epoch dayname monthname last_day", "d", "t"),
    *each(CLOCK, "c"),
    *each("epoch", "u"),
    *each("date_part date_trunc", *[(unit, "t") for unit in UNITS], (Text("Months"), "d")),
    *each("date_diff", *[(unit, "t", "t2") for unit in UNITS], (Text("month"), date(2000, 1, 31), "d")),
    *each("date_sub", *[(unit, "t", "t2") for unit in UNITS], (Text("month"), date(2000, 1, 31), "d")),
    *each("strftime", ("t", Text("%Y-%m-%d %H:%M:%S")), (Text("%a %A, %b %B é"), "t"), ("d", Text("%y %j %w %u %V"))),
    *each("strptime", ("f", Text("%d/%m/%Y")), ("f", Text("%Y%m%d")), ("f", Text("%m/%Y %H:%M"))),
    (call("to_timestamp", call("modulo", "i", 2**32)), "make_timestamp(i % 4294967296 * 1000000)"),
    *each("epoch_ms", [call("modulo", "i", 2**42)]),
    *each("isinf isfinite", "x", "i"),
    (call("isnan", "x"), "coalesce(isnan(x), true)"),
    *each("concat_ws", (Text(", "), "s", "s2"), (Text("é"), "i", None, Text("x"), "s")),
    *each(
        "regexp_replace",
        *[
            ("s", Text(pattern), Text(new), Text(flags))
            for pattern, new in [("^a|c$", ""), ("(a)(b+)?", r"<\2\\1\0>"), ("b*", "é"), (r"\bA", "x")]
            for flags in ("", "gi")
        ],
    ),
    *each("make_date", ("i", 2, 29), (2001, "i", "i2")),
    *each("add subtract", ("d", 40), ("d", "u"), ("t", "u"), ("u", "u2")),
    *each("subtract", ("d", "d2"), ("t", "t2")),
    *each("multiply", ("u", -2)),
    *each("negate", "u"),
    *each("to_weeks to_days to_hours to_minutes to_seconds to_milliseconds to_microseconds", [call("modulo", "i", 99)]),
    *[(call("add", call(f"to_{unit}s", 3), "d"), None) for unit in ("month", "quarter", "year", "decade")],
    (call("add", "t", MONTH), "t + INTERVAL '1 month 2 days'"),
    (call("subtract", "d", call("multiply", 13, call("negate", MONTH))), "d + INTERVAL '13 months 26 days'"),
    (call("subtract", "d", call("cast", Text("1 year 1.5 days"), Text("interval"))), "d - INTERVAL '1 year 36 hours'"),
    (call("clip", "x", -1, "i"), "CASE WHEN x + i NOT NULL THEN least(greatest(x, -1), i) END"),
    (call("bin", "x", (-3, 0.5, 1, 200)), "CASE WHEN x >= -3 AND x < 200 THEN if(x < .5, -3, if(x < 1, .5, 1)) END"),
    (call("bin", "i", tuple(range(0, 251, 2))), "CASE WHEN i >= 0 AND i < 250 THEN i // 2 * 2 END"),
]
OTHER_CASES = [
    *each("floor_divide floor_modulo", *NUMBERS),
    *each("add subtract", ("d", "i")),
    *each("to_days", "i"),
    *casts("x", "varchar"),
    *casts("n", "time"),
    *each("to_timestamp epoch_ms", "x"),
    (call("upper", call("regexp_replace", "s", Text(r"\B"), Text("-"), Text("g"))), None),
]
CONNECTION = duckdb.connect(config={"threads": 1})


def prepared(expr):
    """The bound expression, and every combination of its columns' values."""
    schema = Schema(tuple(Field(name + twin, type) for name, (type, _) in VALUES.items() for twin in ("", "2")))
    bound = bind(expr, schema)
    names = sorted(bound.columns) or ["i"]
    rows = list(product(*([*VALUES[name[0]][1], None] for name in names)))
    columns = {
        name: pa.array(values, schema[name].type) for name, values in zip(names, zip(*rows, strict=True), strict=True)
    }
    return bound, columns, len(rows)


def exact(array):
    return [repr(value) for value in canonical(array).to_pylist()]


@pytest.mark.parametrize(("expr", "sql"), CASES, ids=lambda case: str(case) if isinstance(case, Expr) else "")
def test_means_what_duckdb_means(expr, sql):
    bound, columns, length = prepared(expr)
    rows = pa.table({name: canonical(column) for name, column in columns.items()})
    value = f"TRY({sql or expr})"
    if getattr(expr, "function", "") in ("divide", "int_divide"):
        value = f"CASE WHEN {expr.args[1]} <> 0 THEN {value} END"
    if bound.type in (DATE, TIMESTAMP):
        value = f"CASE WHEN year({value}) BETWEEN 1 AND 9999 THEN {value} END"
    if bound.type == DURATION:
        value = f"CASE WHEN abs(epoch({value})) < 3.2e11 THEN {value} END"
    expected = [None if row[0] != row[0] else row[0] for row in CONNECTION.from_arrow(rows).select(value).fetchall()]
    result = evaluate(bound, columns, length)
    assert result.type == bound.type
    wrong = [
        (row, ours, theirs)
        for row, ours, theirs in zip(rows.to_pylist(), canonical(result).to_pylist(), expected, strict=True)
        if ours != theirs
        and not (isinstance(ours, float) and theirs is not None and math.isclose(ours, theirs, rel_tol=1e-14))
    ]
    assert not wrong


@pytest.mark.parametrize("expr", [expr for expr, _ in CASES + OTHER_CASES], ids=str)
def test_a_row_depends_on_no_other(expr):
    bound, columns, length = prepared(expr)
    result = evaluate(bound, columns, length)
    whole = exact(result)
    for row in range(0, length, 1 + length // 40):
        assert exact(evaluate(bound, {name: column[row : row + 1] for name, column in columns.items()}, 1)) == [
            whole[row]
        ]
    assert not len(evaluate(bound, {name: column[:0] for name, column in columns.items()}, 0))

    # In another order, among many, with arbitrary rows under the nulls, and with text in dictionaries.
    order = np.random.default_rng(1).integers(0, length, 333)
    mixed = {name: disguised(column.take(order))[3:] for name, column in columns.items()}
    assert exact(evaluate(bound, mixed, 330)) == [whole[row] for row in order[3:]]
    if bound.type == BOOL:
        assert passes(bound, columns, length).tolist() == [value == "True" for value in whole]
        assert passes(bound, mixed, 330).tolist() == [whole[row] == "True" for row in order[3:]]

    field = bound.field
    assert field.nullable or "None" not in whole
    assert field.keys is None or (field.implied and set(whole) <= set(exact(field.keys)))


@pytest.mark.parametrize("expr", [expr for expr, _ in CASES + OTHER_CASES], ids=str)
def test_no_function_tells_the_two_zeros_apart_or_nan_from_null(expr):
    bound, columns, length = prepared(expr)
    alike = {name: canonical(column) for name, column in columns.items()}
    assert exact(evaluate(bound, columns, length)) == exact(evaluate(bound, alike, length))


def disguised(column):
    if column.type == STRING:
        encoded = column.dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            encoded.indices, pa.concat_arrays([encoded.dictionary, pa.array(["unused"])])
        )
    if column.type == BOOL or pa.types.is_list(column.type):
        return column
    stored = np.frombuffer(column.buffers()[1], f"i{column.type.byte_width}", len(column)).copy()
    stored[column.is_null().to_numpy(zero_copy_only=False)] = np.iinfo(stored.dtype).min
    return pa.Array.from_buffers(column.type, len(column), [column.buffers()[0], pa.py_buffer(stored)])


def test_every_function_has_a_case():
    tested = {resolver for expr, _ in CASES + OTHER_CASES for _, resolver in FUNCTIONS[expr.function]}
    untested = {name for name, forms in FUNCTIONS.items() if not tested & {resolver for _, resolver in forms}}
    assert untested == {"dow", "doy", "to_months", "to_quarters", "to_years", "to_decades"}  # aliases, and inner calls


def test_pythons_division_rounds_down():
    for function, operation in ("floor_divide", int.__floordiv__), ("floor_modulo", int.__mod__):
        bound, columns, length = prepared(call(function, "i", "i2"))
        pairs = zip(columns["i"].to_pylist(), columns["i2"].to_pylist(), strict=True)
        expected = [None if a is None or not b or operation(a, b) == 2**63 else operation(a, b) for a, b in pairs]
        assert evaluate(bound, columns, length).to_pylist() == expected


@pytest.mark.parametrize(
    "expr",
    [
        call("concat", "s", "s"),
        call("add", "s", "s"),
        call("repeat", "s", 2),
        call("replace", "s", Text("a"), Text("aa")),
    ],
    ids=str,
)
def test_text_cannot_grow_past_the_cap(expr):
    bound, _, _ = prepared(expr)
    column = pa.array(["a" * (MAX_TEXT // 2), "a" * (MAX_TEXT // 2 + 1)])
    assert evaluate(bound, {"s": column}, 2).to_pylist() == ["a" * MAX_TEXT, None]


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (call("random"), "no function 'random'"),
        (call("lowr", "s"), "Did you mean 'lower'"),
        (call("lower", "s", "s"), "does not take 2 arguments"),
        (call("add", "s", 1), r"\+ does not take \(varchar, bigint\)"),
        (call("and", "i", "b"), "brackets"),
        (call("eq", "i", Text("old")), "'old' stands where a bigint"),
        (call("lt", "d", Text("2021-02-30")), "2021-02-30"),
        (call("eq", "l", "l"), "does not take"),
        (call("in", "s", (1, 2)), "1 is not a varchar"),
        (call("in", "i", (1, "a")), "one type"),
        (call("regexp_matches", "s", Text("(")), "Invalid regular expression"),
        (call("regexp_matches", "s", Text("a)|(b")), "Invalid regular expression"),
        (call("regexp_extract", "s", Text("a"), 3), "cannot use"),
        (call("regexp_extract", "s", Text(r"\C")), "split a character"),
        (call("like", "s", "s2"), "must be a constant"),
        (call("like", "s", Text("a!"), Text("!")), "cannot end"),
        (call("split_part", "s", Text(""), 1), "cannot use"),
        (call("lpad", "s", 10**9, Text(" ")), "at most"),
        (call("date_part", Text("yaer"), "d"), "Did you mean 'year'"),
        (call("cast", "d", Text("double")), "no cast from date to double"),
        (call("cast", "d", Text("flaot")), "Did you mean 'float'"),
        (call("cast", Text("soon"), Text("interval")), "not an interval"),
        (call("to_years", 10**6), "10,000 years"),
        (call("clip", "x", 2, 1), "reversed"),
        (call("bin", "x", (2, 1)), "rising order"),
        (call("round", "x", 10**9), "digits"),
        (call("eq", "s", Text("a" * (MAX_TEXT + 1))), "limit is 4,096"),
    ],
    ids=lambda case: "" if isinstance(case, Expr) else case,
)
def test_what_the_plan_shows_to_be_wrong_is_refused(expr, message):
    with pytest.raises(QueryError, match=message):
        prepared(expr)


@pytest.mark.parametrize(("new", "longest"), [("xx", MAX_TEXT // 2), (r"\0\0\0\0", MAX_TEXT // 4)])
def test_regexp_replace_keeps_to_the_cap_on_text(new, longest):
    bound, *_ = prepared(call("regexp_replace", "s", Text("a"), Text(new), Text("g")))
    result = evaluate(bound, {"s": pa.array(["a" * longest, "a" * (longest + 1), "b" * 2 * MAX_TEXT])}, 3)
    assert [text and len(text) for text in result.to_pylist()] == [MAX_TEXT, None, 2 * MAX_TEXT]


@pytest.mark.parametrize("block", [1, 3, 8])
def test_like_finds_words_that_lie_across_the_blocks_of_its_search(block, monkeypatch):
    monkeypatch.setattr("pinqpy.expressions.functions.text._BLOCK", block)
    texts = ["".join(parts) for parts in product(["", "x", "special", "spXcial", "ask"], repeat=3)]
    bound = bind(Call("like", (Column("s"), Literal("%special%ask%"))), Schema((Field("s", STRING),)))
    found = passes(bound, {"s": pa.array(texts)}, len(texts))
    assert found.tolist() == ["ask" in text.partition("special")[2] for text in texts]
