"""Expressions in Python. They describe a value for each row, and never hold one."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, NoReturn, cast

import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions import tree as nodes
from pinqpy.expressions.bind import cast_to
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Column, Expr
from pinqpy.expressions.types import logical, type_named
from pinqpy.expressions.types.constants import as_array, constant


def _node(value: object) -> Expr:
    return value.node if isinstance(value, Expression) else nodes.Literal(constant(value)[0])


def _call(function: str, *args: object) -> "Expression":
    return Expression(Call(function, tuple(map(_node, args))))


def _unary(function: str) -> Callable[["Expression"], "Expression"]:
    return lambda self: _call(function, self)


def _binary(function: str) -> Callable[["Expression", object], "Expression"]:
    return lambda self, other: _call(function, self, other)


def _reflected(function: str) -> Callable[["Expression", object], "Expression"]:
    return lambda self, other: _call(function, other, self)


def _values(values: Iterable[object], what: str) -> "Expression":
    return Expression(nodes.Literal(tuple(as_array(values, what).to_pylist())))


class Expression:
    """A value for each row. Text inside an expression is a constant; `col` names a column."""

    __array_ufunc__ = None  # so that a numpy number on the left defers to the operators here

    def __init__(self, node: Expr) -> None:
        self.node = node

    def __repr__(self) -> str:
        return str(self.node)

    def __bool__(self) -> NoReturn:
        raise QueryError(
            "An expression has no single truth value, so and, or, not, if, in and a < x < b cannot work on it. "
            "Use & | ~ with each comparison in brackets, or between, is_in and when(...).then(...)."
        )

    def _not_a_value(self, *_: object) -> NoReturn:
        raise QueryError(
            f"{self} is an expression, and Python cannot see its values. Use its methods, such as cast, length, "
            "contains, is_in and sqrt."
        )

    __int__ = __float__ = __index__ = __len__ = __iter__ = __contains__ = _not_a_value

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    # As in Python, these two round down. SQL's round toward zero.
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("floor_modulo"), _reflected("floor_modulo")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __and__, __rand__ = _binary("and"), _reflected("and")
    __or__, __ror__ = _binary("or"), _reflected("or")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __invert__ = _unary("not")
    __neg__ = _unary("negate")
    __abs__ = abs = _unary("abs")
    __floor__ = floor = _unary("floor")
    __ceil__ = ceil = _unary("ceil")

    def __eq__(self, other: object) -> "Expression":  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: object) -> "Expression":  # type: ignore[override]
        return self._compare("ne", other)

    def _compare(self, function: str, other: object) -> "Expression":
        if other is None:
            raise QueryError("A comparison with None is null for every row. Use is_null() or is_not_null().")
        return _call(function, self, other)

    is_null = _unary("is_null")
    fill_null = _binary("coalesce")
    null_if = _binary("nullif")
    is_distinct_from = _binary("is_distinct_from")

    def is_not_null(self) -> "Expression":
        return ~self.is_null()

    def is_in(self, values: Iterable[object]) -> "Expression":
        """Whether the value is among `values`. None among them matches null."""
        options = as_array(values, "The argument of is_in")
        found = _call("in", self, _values(options.drop_null(), "The argument of is_in"))
        return found | self.is_null() if options.null_count else found

    def between(self, low: object, high: object) -> "Expression":
        """Both ends count."""
        return (self >= low) & (self <= high)

    def clip(self, low: object = None, high: object = None) -> "Expression":
        """The nearest value from `low` to `high`. Null stays null."""
        if low is not None and high is not None:
            return _call("clip", self, low, high)
        if low is None and high is None:
            raise QueryError("clip needs a low end, a high end or both.")
        return when(self.is_not_null()).then(least(self, lit(high)) if low is None else greatest(self, lit(low)))

    def bin(self, edges: Iterable[object]) -> "Expression":
        """The lower edge of the bin that holds the value; null below the first edge, and from the last one on."""
        return _call("bin", self, _values(edges, "The edges of bin"))

    def cast(self, type: str | type | pa.DataType) -> "Expression":
        """To a type given by its name, as a Python type or as an Arrow type. Null where the value has no such form."""
        known = logical(type) if isinstance(type, pa.DataType) else None
        return Expression(cast_to(self.node, known or type_named(str(getattr(type, "__name__", type)))))

    def round(self, digits: int = 0) -> "Expression":
        """Halves go away from zero, as in SQL."""
        return _call("round", self, digits)

    __round__ = round
    sign, sqrt, exp = _unary("sign"), _unary("sqrt"), _unary("exp")
    ln, log2, log10 = _unary("ln"), _unary("log2"), _unary("log10")
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")

    def log(self, base: float | None = None) -> "Expression":
        """The natural logarithm, unless a base is given."""
        return self.ln() if base is None else _call("log", base, self)

    length, lower, upper = _unary("length"), _unary("lower"), _unary("upper")
    trim = strip = _unary("trim")
    contains = _binary("contains")
    starts_with = startswith = _binary("starts_with")
    ends_with = endswith = _binary("ends_with")
    like, ilike, matches = _binary("like"), _binary("ilike"), _binary("regexp_matches")
    left, right = _binary("left"), _binary("right")

    def substring(self, start: int, length: int | None = None) -> "Expression":
        """The first character is number 1, as in SQL."""
        return _call("substring", self, start, *([] if length is None else [length]))

    def replace(self, old: str, new: str) -> "Expression":
        return _call("replace", self, old, new)

    def split_part(self, separator: str, number: int) -> "Expression":
        return _call("split_part", self, separator, number)

    year, quarter, month, week, day = map(_unary, ("year", "quarter", "month", "week", "day"))
    hour, minute, second = _unary("hour"), _unary("minute"), _unary("second")
    day_of_week, day_of_year = _unary("isodow"), _unary("dayofyear")
    date_part, date_trunc = _reflected("date_part"), _reflected("date_trunc")

    def date_diff(self, unit: str, end: object) -> "Expression":
        """How many boundaries of `unit` lie between this and `end`."""
        return _call("date_diff", unit, self, end)


class When:
    """A condition that waits for its `then`."""

    def __init__(self, condition: object, before: "_Branch | None" = None) -> None:
        self._condition, self._before = _node(condition), before

    def then(self, value: object) -> "Then":
        return Then(_Branch(self._condition, _node(value), self._before))


class _Branch(NamedTuple):
    """A link of a chain, so that one more branch copies none of the others."""

    condition: Expr
    value: Expr
    before: "_Branch | None"


class Then(Expression):
    """The value of the first branch whose condition is true, or null if there is none."""

    def __init__(self, last: _Branch) -> None:
        self._last = last

    @cached_property
    def node(self) -> Expr:  # type: ignore[override]
        return self.otherwise(None).node

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.node,)  # pickle would recurse along the chain

    def when(self, condition: Expression) -> When:
        return When(condition, self._last)

    def otherwise(self, value: object) -> Expression:
        args, branch = [_node(value)], cast(_Branch | None, self._last)
        while branch:
            args += branch.value, branch.condition
            branch = branch.before
        return Expression(Call("case", tuple(reversed(args))))


def _rebuilt(case: Call) -> Then:
    branch = None
    for condition, value in zip(case.args[:-1:2], case.args[1::2], strict=True):
        branch = _Branch(condition, value, branch)
    return Then(cast(_Branch, branch))


def col(name: str) -> Expression:
    if not isinstance(name, str):
        raise QueryError(f"col takes the name of a column, not {name!r}.")
    return Expression(Column(name))


def lit(value: object) -> Expression:
    return Expression(_node(value))


def when(condition: Expression) -> When:
    return When(condition)


def expr(sql_text: str) -> Expression:
    """An expression written in SQL."""
    return Expression(_parse(sql_text, None))


def _choice(function: str, values: tuple[object, ...]) -> Expression:
    if values and all(isinstance(value, str) for value in values):
        raise QueryError(f"In {function}, text is a constant. Name a column with col, as in col({values[0]!r}).")
    return _call(function, *values)


def least(*values: object) -> Expression:
    """The smallest that is not null."""
    return _choice("least", values)


def greatest(*values: object) -> Expression:
    """The largest that is not null."""
    return _choice("greatest", values)


def coalesce(*values: object) -> Expression:
    """The first that is not null."""
    return _choice("coalesce", values)


class _Row:
    """What a lambda is given in place of a row. Every attribute is a column."""

    def __init__(self, schema: Schema) -> None:
        self.__schema = schema

    def __getitem__(self, name: str) -> Expression:
        return col(self.__schema[name].name)

    __getattr__ = __getitem__


def _parse(text: str, schema: Schema | None) -> Expr:
    from pinqpy.sql.scalar import parse_expression  # sqlglot is slow to import

    return parse_expression(text, schema)


def to_expr(value: object, schema: Schema, text: Literal["column", "sql"] = "column") -> Expr:
    """What a user passed as an expression. `text` says how to read a string."""
    if isinstance(value, str):
        return _parse(value, schema) if text == "sql" else Column(schema[value].name)
    if callable(value):
        value = value(_Row(schema))
        if not isinstance(value, Expression | When):
            raise QueryError(
                f"The function returned a plain {type(value).__name__}. It is called once, on a symbolic row, and must "
                "build an expression, as in lambda row: row.age >= 40. Use is_null() for `is None`, and lit(...) for a "
                "constant."
            )
    if isinstance(value, When):
        raise QueryError("when(...) needs a .then(...) after it.")
    if not isinstance(value, Expression):
        raise QueryError(
            f"Expected a column name, an expression or a lambda, not {value!r}. Use lit(...) for a constant."
        )
    return value.node
