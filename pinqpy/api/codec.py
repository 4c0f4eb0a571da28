"""Requests and replies as documents. The annotations of `Curator` and of its dataclasses say what may cross."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from fractions import Fraction
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pinqpy.curator.protocol import Curator
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.plan.queries import Aggregate
from pinqpy.plan.report import Report, answer_of
from pinqpy.plan.tables import Plan, Scan
from pinqpy.wire.documents import Documents, hints
from pinqpy.wire.values import CONSTANTS

METHODS = [name for name in vars(Curator) if not name.startswith(("_", "add_"))]
"""What an analyst may ask of a curator. Opening data is the curator's act."""


class Codec(Documents):
    """For replies."""

    def __init__(self) -> None:
        super().__init__(*(hints(getattr(Curator, method))["return"] for method in METHODS))


class RequestCodec(Documents):
    """For what an analyst sends: each value must have its field's type, and a table is only ever a name.

    So whatever a plan knows of its tables comes from `tables`, the server's own.
    """

    _attaches = False

    def __init__(self, tables: Mapping[str, Scan]) -> None:
        arguments = (hints(getattr(Curator, method)).items() for method in METHODS)
        super().__init__(*(kind for own in arguments for name, kind in own if name != "return"))
        self._tables = tables
        self._answers: dict[Plan, Aggregate] = {}

    def _admits(self, kind: type) -> bool:
        return super()._admits(kind) and kind is not Scan

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        if isinstance(value, Report):
            self._answers.update(value.answers)
        if not isinstance(value, Scan):
            return super()._parts(value)
        if value.name not in self._tables and value in self._answers:
            return "answer", {"of": self._answers[value]}
        return "table", {"name": value.name}

    def _build(self, name: str, parts: dict[str, Any]) -> Any:
        if name == "answer":
            check(parts, {"of": Aggregate}, name)
            return answer_of(parts["of"])
        if name == "table":
            if (table := parts["name"]) not in self._tables:
                raise QueryError(f"There is no table {table!r:.80}. {did_you_mean(table, self._tables)}")
            return self._tables[table]
        kind: type = self._class(name)
        if is_dataclass(kind):
            check(parts, hints(kind), kind.__name__)
        return super()._build(name, parts)


def check(values: Mapping[str, Any], annotations: Mapping[str, Any], owner: str) -> None:
    for name, value in values.items():
        if name not in annotations:
            raise QueryError(f"{owner} has no {name!r:.80}. Use the same version of pinqpy as the server.")
        if not _fits(value, kind := annotations[name]):
            wanted = "a constant" if kind is Any else kind.__name__ if isinstance(kind, type) else kind
            raise QueryError(f"{name} of {owner} must be {wanted}, and this {type(value).__name__} is not.")


def _fits(value: Any, kind: Any) -> bool:
    origin, args = get_origin(kind), get_args(kind)
    if kind is Any:
        return all(_fits(item, Any) for item in value) if type(value) is tuple else isinstance(value, CONSTANTS)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in args)
    if origin is tuple and type(value) is tuple:
        args = args[:1] * len(value) if args[-1] is ... else args
        return len(args) == len(value) and all(map(_fits, value, args))
    if kind in (int, float):  # which a bool is not
        return type(value) in ((int,) if kind is int else (int, float, Fraction))
    return origin is None and isinstance(value, kind)
