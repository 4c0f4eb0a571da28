"""Other dialects. sqlglot reads their syntax. Each function or operator gets a line of `meanings`, or is refused."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from typing import NamedTuple

import pyarrow as pa
from sqlglot import Dialect, exp

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Call, Expr, Literal
from pinqpy.expressions.types import BOOL, DATE, DURATION, FLOAT, INT, INTERVAL, NULL, STRING, TIMESTAMP, type_name
from pinqpy.sql import meanings
from pinqpy.sql.text import Refusal, only, remedy, unsupported

_CHECKED = {"postgres": meanings.POSTGRES, "spark": meanings.SPARK}
_SHARED = """
    Select From Where Group Having Qualify Order Ordered Limit LimitOptions Offset Fetch Distinct With CTE Subquery
    Union Intersect Except Join Table TableAlias Values Rollup Cube GroupingSets Window WindowSpec IgnoreNulls
    RespectNulls Filter WithinGroup Alias Column Identifier Star Var Literal RawString Boolean Null Placeholder Paren
    DataType DataTypeParam And Or Not EQ NEQ LT LTE GT GTE NullSafeEQ NullSafeNEQ Is Between In Exists Any Array Tuple
    Case If Neg Like ILike Escape Interval Min Max
""".split()  # noqa: SIM905
"""Syntax that means the same wherever it is valid, but for what `_admit` looks at."""
_OPERATORS: dict[type[exp.Expr], str] = {
    **{exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.IntDiv: "div", exp.Pow: "^"},
    **{exp.DPipe: "||", exp.RegexpLike: "~"},
}
_SYNTAX: dict[type[exp.Expr], tuple[str, ...]] = {
    **{kind: (name, "this", "expression") for kind, name in _OPERATORS.items()},
    **{exp.Ceil: ("ceil", "this"), exp.Floor: ("floor", "this"), exp.Abs: ("abs", "this")},
    exp.DayOfWeek: ("dayofweek", "this"),  # sqlglot's reading of Spark's extract(dow FROM d)
    exp.TsOrDsToDate: ("to_date", "this"),
    exp.StrPosition: ("position", "this", "substr"),
    exp.Substring: ("substring", "this", "start", "length"),
    exp.Trim: ("trim", "this", "expression"),
}
_FLAGS = ("typed", "safe", "zero_start", "uses_session_timezone", "zero_based_dow", "date_part")
"""What sqlglot notes of a dialect, and `meanings` says in its own way."""
_CASTS = {"int": "bigint", "smallint": "bigint", "varchar": "text", "timestampntz": "timestamp"}
_UNLIKE_THE_STANDARD: dict[str, Callable[[exp.Expr], object]] = {
    "clickhouse": lambda node: isinstance(node, exp.Join) and node.side,  # it pads with zeros
    "sqlite": lambda node: isinstance(node, exp.Like | exp.Cast) and not node.is_type("double"),
    "oracle": lambda node: isinstance(node, exp.DPipe) or (node.is_string and not node.name),
}
_INTEGER_AVERAGES = ("tsql", "fabric", "redshift")
_INTERVAL = re.compile(r"( *-?\d+ +(year|month|week|day|hour|minute|second)s?)+ *", re.IGNORECASE)
_PATTERN = re.compile(
    r"\\[d.*+?^$|()\[\]{}\\]|\[\^?[\w ,.-]+\]|\(\?:|\((?!\?)|\{\d+(?:,\d*)?\}|\$(?=\Z|\|)|[^\\\[\]({}$]", re.ASCII
)
"""The parts of a regular expression that all flavours share."""
_INSTEAD = {
    "/": "Write 1.0 * a / b.",
    "round": "Write round(x::numeric, 0).",
    "cast_bigint": "Cast the floor(x) of a number.",
}


def _is_whole(value: Expr) -> bool:
    match value:
        case Call(function="floor" | "ceil" | "ceiling" | "trunc" | "int_divide"):
            return True
        case Call(function="date_part", args=(Literal(value=str() as part), _)):
            return part.lower() != "epoch"
        case Call(function="round", args=(_, Literal(value=0))):
            return True
    return isinstance(value, Call) and value.function == "cast" and _is_whole(value.args[0])


def _of_type(*types: pa.DataType) -> Callable[[Expr, pa.DataType], bool]:
    return lambda _, type: type in (*types, NULL)


def _constant(kind: type, test: Callable[..., object] = lambda _: True) -> Callable[[Expr, pa.DataType], bool]:
    return lambda value, _: isinstance(value, Literal) and type(value.value) is kind and bool(test(value.value))


KINDS: dict[str, Callable[[Expr, pa.DataType], bool]] = {
    **{"int": _of_type(INT), "float": _of_type(FLOAT), "number": _of_type(INT, FLOAT), "bool": _of_type(BOOL)},
    **{"text": _of_type(STRING), "date": _of_type(DATE), "timestamp": _of_type(TIMESTAMP)},
    **{"duration": _of_type(DURATION), "interval": _of_type(DURATION, INTERVAL), "any": lambda *_: True},
    "moment": _of_type(DATE, TIMESTAMP),
    "whole": lambda value, type: type in (INT, NULL) or (type == FLOAT and _is_whole(value)),
    "days": lambda value, type: type == INTERVAL or _constant(timedelta, lambda span: not span.seconds)(value, type),
    "constant": _constant(int),
    "positive": _constant(int, lambda number: number > 0),
    "negative": _constant(int, lambda number: number < 0),
    "word": _constant(str, bool),
    "pattern": _constant(str, lambda text: not _PATTERN.sub("", text)),
}


class Rule(NamedTuple):
    kinds: tuple[str, ...]
    repeats: bool
    """Whether more arguments of the last kind may follow."""
    meaning: str

    def suits(self, values: Sequence[Expr], types: Sequence[pa.DataType]) -> bool:
        kinds = self.kinds + self.kinds[-1:] * (len(values) - len(self.kinds)) * self.repeats
        return len(kinds) == len(values) and all(map(_is_of_kind, kinds, values, types))


def _is_of_kind(kind: str, value: Expr, type: pa.DataType) -> bool:
    if kind in KINDS:
        return KINDS[kind](value, type)
    text = str(value.value) if isinstance(value, Literal) else ""
    return (text.lower() if kind.startswith("'") else text) in kind[1:-1].split("|")


@cache
def rules(dialect: str) -> dict[str, list[Rule]]:
    standard = meanings.STANDARD + meanings.TRUE_DIVISION * (not Dialect.get_or_raise(dialect).TYPED_DIVISION)
    found: dict[str, list[Rule]] = {}
    for names, kinds, meaning in re.findall(r"(.+?) \((.*?)\)(?: -> (.+))?", _CHECKED.get(dialect, standard)):
        for name in names.split():
            own = tuple(kinds.removesuffix(" ...").replace(",", " ").split())
            found.setdefault(name, []).append(Rule(own, kinds.endswith("..."), meaning or name))
    return found


def admit(tree: exp.Expr, dialect: str) -> None:
    """Refuse what is not known to mean the same here, and mark each call that `meaning` is to be asked about."""
    if dialect == "duckdb":
        return
    aggregates = {"limit_rows", *meanings.AGGREGATES[""].split(), *meanings.AGGREGATES.get(dialect, "").split()}
    sums = [node for node in tree.find_all(exp.Anonymous) if node.name.lower() == "sum"]
    summing, around_sums = {id(node.parent_select) for node in sums}, set[int]()
    for holder in sums:
        part: exp.Expr | None = holder
        while part is not None and id(part) not in around_sums:
            around_sums.add(id(part))
            part = part.parent
    for node in list(tree.walk(prune=_is_replaced)):
        if dialect in _UNLIKE_THE_STANDARD and _UNLIKE_THE_STANDARD[dialect](node):
            raise Refusal(node, _not_known(dialect, node.key.upper()))
        if isinstance(node, exp.Anonymous) and node.name.lower() in aggregates:
            node.meta["truncates"] = dialect in _INTEGER_AVERAGES and node.name.lower() == "avg"
        elif type(node) in _SYNTAX or isinstance(node, exp.Anonymous | exp.Cast | exp.Extract):
            node.meta["dialect"] = dialect
            if isinstance(node, exp.Div):  # a column may hold a sum that another SELECT took
                node.meta["sums"] = id(node) in around_sums or bool(summing and summing - {id(node.parent_select)})
            elif (name := call_of(node)[0]) not in rules(dialect):
                raise Refusal(node, _not_known(dialect, name))
        else:
            _admit(node, dialect)


def _is_replaced(node: exp.Expr) -> bool:
    """Whether `_admit` takes its parts away."""
    return node.arg_key in ("hint", "hints") or isinstance(node, exp.Parameter)


def _admit(node: exp.Expr, dialect: str) -> None:
    match node:
        case _ if node.arg_key in ("hint", "hints"):
            node.pop()  # about speed or locks
        case exp.Parameter():
            node.replace(exp.Placeholder(this=node.name))
        case exp.Quantile() if dialect == "spark" and node.args.get("quantile"):
            node.replace(exp.PercentileCont(this=node.this, expression=node.args["quantile"]))
            only(node, "this", "quantile")
        case _ if type(node).__name__ not in _SHARED:
            raise unsupported(node)
        case exp.Tuple() if isinstance(node.parent, exp.Predicate) and not node.parent.args.get("query"):
            raise Refusal(node, _not_known(dialect, "a comparison of rows", "Compare each value by itself."))
        case exp.Interval() if not _INTERVAL.fullmatch(f"{node.name} {node.text('unit')}") or not node.this.is_string:
            raise Refusal(node, _not_known(dialect, "this interval", "Write it like INTERVAL '3' DAY."))
        case exp.Like() | exp.ILike() if not (node.expression.is_string and {*node.expression.name}.isdisjoint("\\[")):
            if dialect not in _CHECKED:
                raise Refusal(node, _not_known(dialect, "this pattern"))
            if isinstance(node.parent, exp.Escape):
                return
            node.replace(escaped := exp.Escape(expression=exp.Literal.string("\\")))
            escaped.set("this", node)
        case exp.Table() if (dialect, node.db.lower()) in (("postgres", "public"), ("spark", "default")):
            node.set("db", exp.to_identifier("main"))
        case exp.Is() if node.args.pop("negate", False):
            node.replace(negated := exp.Not())
            negated.set("this", node)


def call_of(node: exp.Expr) -> tuple[str, list[exp.Expr]]:
    """The name that `meanings` has for a call, and its arguments."""
    if isinstance(node, exp.Anonymous):
        only(node, "this", "expressions")
        return node.name.lower(), node.expressions
    if isinstance(node, exp.Extract):
        only(node, "this", "expression", *_FLAGS)
        return "extract", [exp.Literal.string(node.name.lower()), node.expression]
    if isinstance(node, exp.Cast):
        only(node, "this", "to", *_FLAGS)
        only(node.to, "this", "expressions")
        name, sizes = getattr(node.to.this, "name", "").lower(), [size.this for size in node.to.expressions]
        name = "timestamp" if (node.meta["dialect"], name) == ("spark", "timestamptz") else _CASTS.get(name, name)
        return f"cast_{name}", [node.this, *([*sizes, exp.Literal.number(0)][1:2] if sizes else [])]
    name, *parts = _SYNTAX[type(node)]
    only(node, *parts, *_FLAGS, *["position"] * isinstance(node, exp.Trim))
    name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position"), name)
    return name + "sum" * bool(node.meta.get("sums")), [part for part in map(node.args.get, parts) if part]


def meaning(dialect: str, name: str, values: list[Expr], types: list[pa.DataType]) -> tuple[str, list[Expr]]:
    """That of a call, and the values of a, b and c in it."""
    for rule in rules(dialect).get(name, ()):
        if rule.suits(values, types):
            if rule.kinds[-1:] == ("pattern",) and isinstance(pattern := values[-1], Literal):
                parts = _PATTERN.findall(str(pattern.value))
                values = [*values[:-1], Literal("".join(meanings.PATTERNS[dialect].get(part, part) for part in parts))]
            return rule.meaning, values
    name = "/" if name == "/sum" else name
    given = (str(v)[:40] if isinstance(v, Literal) else type_name(type) for v, type in zip(values, types, strict=True))
    raise QueryError(_not_known(dialect, f"{name} of ({', '.join(given)})", _INSTEAD.get(name)))


def _not_known(dialect: str, what: str, instead: str | None = None) -> str:
    cause = "is not among those that were checked" if dialect in _CHECKED else "may not mean what the standard says"
    instead = instead or remedy(what) or "Write the query in DuckDB's SQL, and leave out dialect."
    return f"In {dialect}, {what.replace('cast_', 'a cast to ')} {cause}. {instead}"
