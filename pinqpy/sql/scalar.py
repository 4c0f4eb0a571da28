"""SQL expressions as `Expr`s. A call goes to the function table under its own name, so only syntax is listed here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import pyarrow as pa
from sqlglot import exp

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.bind import bind, cast_to
from pinqpy.expressions.functions import FUNCTIONS
from pinqpy.expressions.schema import Field, Schema
from pinqpy.expressions.tree import Call, Column, Expr, Literal, columns_of, substitute
from pinqpy.expressions.types import BOOL, DATE, FLOAT, INT, type_named
from pinqpy.expressions.types.constants import as_array, parse_interval
from pinqpy.sql.aggregates import AGGREGATES, is_aggregate
from pinqpy.sql.constants import literal, number, parameter, value_of
from pinqpy.sql.dialects import call_of, meaning
from pinqpy.sql.scope import Scope, name_of
from pinqpy.sql.text import Refusal, bare, only, operands, parsed, remedy, unsupported

NULL, TRUE = Literal(None), Literal(True)

_OPERATORS: dict[type[exp.Expr], str] = {
    **{exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply", exp.Div: "divide", exp.IntDiv: "int_divide"},
    **{exp.Mod: "modulo", exp.Pow: "power", exp.DPipe: "concat_strict", exp.NullSafeNEQ: "is_distinct_from"},
    **{exp.EQ: "eq", exp.NEQ: "ne", exp.LT: "lt", exp.LTE: "le", exp.GT: "gt", exp.GTE: "ge"},
    **{exp.RegexpLike: "regexp_matches", exp.RegexpFullMatch: "regexp_full_match", exp.StartsWith: "starts_with"},
}
_SYNTAX: dict[type[exp.Expr], tuple[str, ...]] = {
    exp.Not: ("not", "this"),
    exp.Abs: ("abs", "this"),
    exp.Ceil: ("ceil", "this"),
    exp.Floor: ("floor", "this"),
    exp.StrPosition: ("strpos", "this", "substr"),
    exp.Substring: ("substring", "this", "start", "length"),
}
"""Functions that have a syntax of their own: the name, then sqlglot's names for the arguments."""
_SYNONYMS = {"date_add": "add"}
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}
_TYPES = {"timestampntz": "timestamp", "varbinary": "blob", "int128": "bigint"}
_MAX_PAIRED = 32


def parse_expression(text: str, schema: Schema | None) -> Expr:
    """With a schema, names may be in any case and types are checked. Without one, names stand as they are written."""
    with parsed(text, prefix="SELECT ") as tree:  # at the start, a column named comment would begin a statement
        if not isinstance(tree, exp.Select) or len(tree.expressions) != 1:
            raise QueryError("Write one expression, such as age >= 40.")
        only(tree, "expressions")
        reader = Scalars(None if schema is None else Scope.of(schema))
        value = reader.read(tree.expressions[0])
        if schema is not None:
            try:
                bind(value, schema)
            except QueryError:
                reader.blame(schema)
                raise
        return value


def call(function: str, *args: Expr) -> Expr:
    return Call(function, args)


def junction(function: str, terms: Sequence[Expr]) -> Expr:
    """An AND or an OR. A short one pairs up as Python's operators do, so that both front ends make one plan."""
    return (
        Call(function, tuple(terms)) if len(terms) > _MAX_PAIRED else reduce(lambda a, b: call(function, a, b), terms)
    )


@cache
def _template(text: str) -> Expr:
    return parse_expression(text, None)


def _checked_cast(node: exp.Cast, value: Expr, cast: Expr) -> Expr:
    """A row that fails a cast gives null. A constant that does is a slip of the pen."""
    if not isinstance(value, Literal) or value.value is None or node.args.get("safe"):
        return cast
    if (result := value_of(cast, "")) is None:
        raise QueryError(f"{value} is not a valid {node.to.sql('duckdb').lower()}. Correct it, or use TRY_CAST.")
    return Literal(result)


def _is_tested(node: exp.Expr) -> bool:
    """Whether it stands for a condition, and its syntax does not show that it is one."""
    if isinstance(node, exp.Predicate | exp.Connector | exp.Not):
        return False
    while isinstance(node.parent, exp.Paren):
        node = node.parent
    if isinstance(place := node.parent, exp.If):
        return node.arg_key == "this" and not (place.arg_key == "ifs" and place.parent and place.parent.this)
    return node.arg_key == "on" or isinstance(place, exp.Connector | exp.Not | exp.Where | exp.Having | exp.Qualify)


class Scalars:
    """Reads expressions in one scope. The hooks say what more a clause allows."""

    def __init__(self, scope: Scope | None, fields: Mapping[str, Field] | None = None) -> None:
        self.scope = scope
        self._fields = scope.fields if scope and fields is None else fields
        self.aliases: dict[str, Expr] = {}
        """By name in lower case. A column hides an alias, unless there are `keys` and it is not one of them."""
        self.keys: set[Expr] | None = None
        self.aggregate: Callable[[exp.Expr], Expr] | None = None
        self.subquery: Callable[[exp.Expr], Expr] | None = None
        self.membership: Callable[[exp.Expr], Expr] | None = None
        self.window: Callable[[exp.Expr], Expr] | None = None
        self._types: dict[Expr, pa.DataType] = {}
        self._history: list[tuple[exp.Expr, Expr]] = []

    def read(self, node: exp.Expr) -> Expr:
        chain = []  # a + b + c + … leans left, and can be too long for recursion
        while type(node := bare(node)) in _OPERATORS and not isinstance(node.expression, exp.Any | exp.Tuple):
            chain.append(node)
            node = node.this
        try:
            value = self._read(node)
            self._history.append((node, value))
            for node in reversed(chain):
                if "dialect" in node.meta:
                    value = self._in_dialect(node, [value, self.read(node.expression)])
                else:
                    only(node, "this", "expression", "safe")
                    value = call(_OPERATORS[type(node)], value, self.read(node.expression))
                self._history.append((node, value))
            return self._truth(value) if _is_tested(node) else value
        except QueryError as error:
            raise error if isinstance(error, Refusal) else Refusal(node, str(error)) from None

    def _truth(self, value: Expr) -> Expr:
        """Where a condition is wanted, a number is true unless it is 0."""
        with suppress(QueryError):  # a mistake within it is found later, with its place
            if self._fields is not None and self.type_of(value) in (INT, FLOAT):
                return call("ne", value, Literal(0))
        return value

    def type_of(self, value: Expr) -> pa.DataType:
        if value not in self._types:
            fields = self._fields or {}
            used = Schema(tuple(fields[name] for name in columns_of(value) if name in fields))
            self._types[value] = bind(value, used).type
        return self._types[value]

    def _in_dialect(self, node: exp.Expr, values: list[Expr]) -> Expr:
        types = list(map(self.type_of, values))
        text, values = meaning(node.meta["dialect"], call_of(node)[0], values, types)
        if text.isidentifier() and text != "a":
            return call(text, *values)
        given = dict(zip("abc", values, strict=False))
        value = substitute(_template(text), given)
        if type(node) in _OPERATORS:  # typed from its operands' types, so that a long chain takes linear time
            constants = {name: value for name, value in given.items() if isinstance(value, Literal)}
            operands_alone = Schema(tuple(map(Field, "ab", types)))
            self._types[value] = bind(substitute(_template(text), constants), operands_alone).type
        return _checked_cast(node, values[0], value) if isinstance(node, exp.Cast) else value

    def constant(self, node: exp.Expr, what: str) -> Any:
        try:
            return value_of(self.read(node), what)
        except QueryError as error:
            raise Refusal(node, str(error)) from None

    def node_of(self, value: Expr) -> exp.Expr | None:
        return next((node for node, read in self._history if read == value), None)

    def blame(self, schema: Schema) -> None:
        """Once a plan has refused something that was read here, raise the error of the innermost part at fault."""

        def fault(parts: list[tuple[exp.Expr, Expr]]) -> QueryError | None:
            try:
                bind(Call("coalesce", tuple(call("is_null", value) for _, value in parts)), schema)
            except QueryError as error:
                return error
            return None

        # Parts come before what holds them. Halving binds them in time near to linear.
        suspects = self._history
        while len(suspects) > 1:
            first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            suspects = first if fault(first) else second
        if suspects and (error := fault(suspects)):
            raise Refusal(suspects[0][0], str(error))

    def _read(self, node: exp.Expr) -> Expr:
        if isinstance(node, exp.Column) and not node.is_star:
            return self._column(node)
        if "dialect" in node.meta:
            return self._in_dialect(node, self._all(call_of(node)[1]))
        if is_aggregate(node):
            if self.aggregate is None:
                raise QueryError("An aggregate belongs in SELECT, HAVING or ORDER BY, and not inside another.")
            return self.aggregate(node)
        match node:
            case exp.Literal() | exp.RawString() | exp.ByteString():
                only(node, "this", "is_string")
                return number(node.name) if node.args.get("is_string") is False else literal(node.name)
            case exp.Boolean():
                return Literal(bool(node.this))
            case exp.Null():
                return NULL
            case exp.Placeholder():
                return literal(parameter(node))
            case exp.And() | exp.Or():
                return junction(node.key, self._all(operands(node, type(node))))
            case exp.Neg():
                value = self.read(node.this)
                negated = isinstance(value, Literal) and type(value.value) in (int, float)
                return literal(-value_of(value, "")) if negated else call("negate", value)
            case exp.Anonymous():
                return self._function(node)
            case exp.Window():
                if self.window is None:
                    raise QueryError("A window belongs in SELECT, QUALIFY or ORDER BY. Work it out in a subquery.")
                return self.window(node)
            case exp.Subquery() if self.subquery:
                return self.subquery(node)
            case exp.Query():
                raise QueryError("A subquery cannot stand here. Put it in FROM, and join it.")
            case exp.Exists() | exp.In() if isinstance(node, exp.Exists) or node.args.get("query"):
                if self.membership is None:
                    raise QueryError(
                        "Here, EXISTS and IN (SELECT …) must be conditions of WHERE or HAVING, joined to the others by "
                        "AND. Or LEFT JOIN the distinct keys, and test them for null."
                    )
                return self.membership(node)
        return self._predicate(node) or self._special(node)

    def _all(self, nodes: Iterable[exp.Expr | None]) -> list[Expr]:
        return [self.read(node) for node in nodes if node is not None]

    def _parts(self, node: exp.Expr, *names: str, also: tuple[str, ...] = ()) -> list[Expr]:
        only(node, *names, *also)
        return self._all(map(node.args.get, names))

    def _column(self, node: exp.Column) -> Expr:
        name, table = name_of(node)
        if self.scope is None:
            only(node, "this")
            return Column(name)
        if not table and (alias := self.aliases.get(name.lower())):
            entry = self.scope.find(name)
            if entry is None or (self.keys is not None and entry.value not in self.keys):
                return alias
        return self.scope.get(name, table).value

    def _function(self, node: exp.Anonymous) -> Expr:
        only(node, "this", "expressions")
        name = _SYNONYMS.get(node.name.lower(), node.name.lower())
        if name == "date" and len(node.expressions) == 1:
            return cast_to(self.read(node.expressions[0]), DATE)
        if name in FUNCTIONS:
            return call(name, *self._all(node.expressions))
        if remedy(name):
            raise unsupported(node)
        raise QueryError(f"There is no function {node.name!r}. {did_you_mean(name, [*FUNCTIONS, *AGGREGATES])}")

    def _predicate(self, node: exp.Expr) -> Expr | None:
        match node:
            case exp.NullSafeEQ():
                return call("not", call("is_distinct_from", *self._parts(node, "this", "expression")))
            case exp.Is(expression=exp.Null()):
                return call("is_null", *self._parts(node, "this", also=("expression",)))
            case exp.Is(expression=exp.Boolean()):
                value, truth = self._parts(node, "this", "expression")
                return call("not", call("is_distinct_from", cast_to(value, BOOL), truth))
            case exp.Between():
                value, low, high = self._parts(node, "this", "low", "high")
                return call("and", call("ge", value, low), call("le", value, high))
            case exp.In():
                items = node.args.get("field")  # IN [1, NULL] is list_contains, to which a null item is no match
                only(node, "this", "field" if items else "expressions")
                return self._in(node.this, items or node.expressions, skip_nulls=bool(items))
            case exp.EQ(expression=exp.Any() as options):
                return self._in(node.this, bare(options.this))
            case exp.EQ(this=exp.Tuple()):
                return self._same_row(node.this, node.expression)
            case exp.Like() | exp.ILike():
                return self._like(node)
            case exp.Escape(this=exp.Like() | exp.ILike()):
                return self._like(node.this, *self._parts(node, "expression", also=("this",)))
        return None

    def _like(self, node: exp.Expr, *escape: Expr) -> Expr:
        matches = call(node.key, *self._parts(node, "this", "expression", also=("negate",)), *escape)
        return call("not", matches) if node.args.get("negate") else matches

    def _same_row(self, row: exp.Expr, other: exp.Expr) -> Expr:
        if not isinstance(other, exp.Tuple) or len(other.expressions) != len(row.expressions) or not row.expressions:
            raise QueryError("Compare a row of values with one as long, as in (a, b) = (1, 2).")
        pairs = zip(self._all(row.expressions), self._all(other.expressions), strict=True)
        return call("not", junction("or", [call("is_distinct_from", *pair) for pair in pairs]))  # nulls are equal

    def _in(self, subject: exp.Expr, listed: exp.Expr | list[exp.Expr], skip_nulls: bool = False) -> Expr:
        if isinstance(listed, exp.Array):
            only(listed, "expressions")
            listed = listed.expressions
        if not isinstance(listed, list | exp.Placeholder):
            raise QueryError("Write IN with a list of values or a subquery, or use list_contains on a column of lists.")
        if isinstance(subject, exp.Tuple) and isinstance(listed, list) and listed:
            return junction("or", [self._same_row(subject, row) for row in listed])
        value = self.read(subject)
        if isinstance(listed, exp.Placeholder):
            constants = parameter(listed)
        else:
            options = self._all(listed)
            if any(columns_of(option) for option in options if not isinstance(option, Literal)):
                found = junction("or", [call("eq", value, option) for option in options])
                return call("coalesce", found, call("ne", value, value)) if skip_nulls else found
            constants = [value_of(option, "") for option in options]
        members = as_array(constants, "The list of IN")
        return call("in", value, Literal(tuple((members.drop_null() if skip_nulls else members).to_pylist())))

    def _special(self, node: exp.Expr) -> Expr:
        match node:
            case exp.Case():
                subject, branches = self._parts(node, "this", also=("ifs", "default")), []
                for branch in node.args["ifs"]:
                    when, then = self._parts(branch, "this", "true")
                    branches += [call("eq", *subject, when) if subject else when, then]
                return call("case", *branches, *(self._all([node.args.get("default")]) or [NULL]))
            case exp.If():
                return call("case", *self._parts(node, "this", "true", "false"))
            case exp.Cast():
                return self._cast(node)
            case exp.Interval():
                return self._interval(node)
            case exp.Extract():
                part = Literal(node.name.lower())
                return call("date_part", part, *self._parts(node, "expression", also=("this",)))
            case exp.DayOfWeek():
                return call("date_part", Literal("dow"), *self._parts(node, "this", also=("zero_based",)))
            case exp.Trim():
                name = _TRIMS.get(node.text("position"), "trim")
                return call(name, *self._parts(node, "this", "expression", also=("position",)))
        if type(node) not in _SYNTAX:
            raise unsupported(node.expression if type(node) in _OPERATORS else node)
        name, *arguments = _SYNTAX[type(node)]
        return call(name, *self._parts(node, *arguments))

    def _cast(self, node: exp.Cast) -> Expr:
        (value,), target = self._parts(node, "this", also=("to", "safe")), node.to
        only(target, "this", "expressions", "nested", *["values"] * target.is_type(exp.DType.ARRAY))
        if target.is_type(exp.DType.DECIMAL):
            scale = number(target.expressions[1].name) if len(target.expressions) > 1 else Literal(0)
            return call("round", cast_to(value, FLOAT), scale)
        if target.expressions or not isinstance(target.this, exp.DType):
            raise QueryError(f"There is no cast to {target.sql()}. Cast to a plain type, such as BIGINT or TIMESTAMP.")
        name = target.this.name.lower()
        return _checked_cast(node, value, cast_to(value, type_named(_TYPES.get(name, name))))

    def _interval(self, node: exp.Interval) -> Expr:
        (amount,), unit = self._parts(node, "this", also=("unit",)), node.args.get("unit")
        if unit is not None and not isinstance(unit, exp.Var):
            raise unsupported(unit)
        if columns_of(amount):
            return call("multiply", Literal(parse_interval(f"1 {node.text('unit')}")[0]), amount)
        return Literal(parse_interval(f"{value_of(amount, '')} {node.text('unit')}")[0])
