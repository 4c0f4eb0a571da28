"""What an entry in the table of functions is, and the typed terms that entries are applied to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.types.arrays import Value, without_nan
from pinqpy.expressions.types.kinds import BOOL, DATE, FLOAT, INT, NULL, STRING, TIME, TIMESTAMP

Nulls: TypeAlias = Literal["strict", "overflow", "partial", "maybe", "any", "all", "branch", "never"]
"""When a result can be null. The first three are null whenever an argument is.

strict: only then. overflow: also when too large. partial: also for other values. maybe: always.
any: only if some argument is. all: only if every argument is. branch: only if a branch of the CASE is.
"""


@dataclass(frozen=True)
class Function:
    """A function for one list of argument types.

    The kernel takes arrays and scalars, at least one of them an array. It must never raise or warn, and each row of
    its result must depend on that row of its arguments alone: the stability of every row-wise operator rests on this.
    Nor may it tell −0.0 from 0.0: a cut makes them one, so keys that differed before it would be equal after it.
    """

    params: Sequence[pa.DataType | None]
    """What each argument is cast to. None leaves out a constant that the kernel already holds."""
    result: pa.DataType
    kernel: Callable[..., Value]
    span: Callable[..., tuple[Any, Any]] | None = None
    """The range of the result, from a `Span` for each argument."""
    nulls: Nulls = "strict"
    takes_nan: bool = False
    """Whether the kernel treats NaN as null by itself, which saves looking for any."""
    mask: Callable[..., Any] | None = None
    """A quicker kernel for filters, which says in numpy where the result is true. It takes NaN."""
    keys: pa.Array | None = None
    """Every result but null, where they are known and few."""
    chooses: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    """Picks out the arguments of which the result is always one."""
    members: pa.Array | None = None
    """For `in`, the values that pass."""

    @property
    def is_strict(self) -> bool:
        return self.nulls in ("strict", "overflow", "partial")

    def __call__(self, *args: Value) -> Value:
        return self.kernel(*(args if self.takes_nan else map(without_nan, args)))


@dataclass(eq=False, repr=False)
class Term:
    """A typed expression: a function of `args`, a column, or else a constant. Equal parts are the same object."""

    type: pa.DataType
    name: str = ""
    function: Function | None = None
    args: tuple["Term", ...] = ()
    is_constant: bool = False
    value: Any = None
    settings: tuple[Any, ...] = ()
    """The constants that the function's kernel holds, such as a pattern."""

    @cached_property
    def scalar(self) -> pa.Scalar:
        return pa.scalar(self.value, self.type)

    @property
    def is_column(self) -> bool:
        return self.function is None and not self.is_constant

    @property
    def is_text(self) -> bool:
        """Whether this is a text constant, which SQL reads as whatever type its place asks for."""
        return self.is_constant and self.type == STRING

    def setting(self, type: pa.DataType, what: str) -> Any:
        """The value of an argument that must be the same for every row."""
        if not self.is_constant or self.value is None or self.type != type:
            raise QueryError(f"{what} must be a constant {'text' if type == STRING else 'whole number'}.")
        return self.value


def constant_term(value: Any, type: pa.DataType) -> Term:
    return Term(type, is_constant=True, value=value)


VALUES = pa.struct([])
"""The type of a constant tuple, which only `in` and `bin` take."""

Resolver: TypeAlias = Callable[..., Function | Term | None]
"""Given a term for each argument: the function for them, or the result itself, or None if they do not suit."""
R = TypeVar("R", bound=Resolver)

FUNCTIONS: dict[str, list[tuple[range, Resolver]]] = {}
"""By name, the numbers of arguments and the resolver of each form. The first form that suits is used."""


def resolves(names: str, least: int, most: int | None = None) -> Callable[[R], R]:
    """Adds a form whose types or kernel depend on its arguments, under each of `names`."""

    def add(resolver: R) -> R:
        for name in names.split():
            FUNCTIONS.setdefault(name, []).append((range(least, (most or least) + 1), resolver))
        return resolver

    return add


def define(names: str, params: Sequence[pa.DataType], result: pa.DataType, *args: Any, **options: Any) -> None:
    """Adds a form with fixed types. The other arguments are those of `Function`."""
    function = Function(params, result, *args, **options)
    resolves(names, len(params))(lambda *terms: function if all(map(suits, terms, params)) else None)


def suits(term: Term, type: pa.DataType) -> bool:
    """Whether `term` may stand where `type` is asked for."""
    own = term.type
    if own in (type, NULL):
        return True
    if own == STRING:
        return term.is_constant and type in (DATE, TIMESTAMP, TIME)
    return (own, type) in ((INT, FLOAT), (DATE, TIMESTAMP), (BOOL, INT), (BOOL, FLOAT))
