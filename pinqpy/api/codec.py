"""Requests and replies as documents. The annotations of `Curator`, and of the dataclasses in them, say what may cross.

A document lists its objects, each after those that it refers to. So a shared branch is sent once, and nothing recurses.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from fractions import Fraction
from functools import cache, cached_property
from itertools import accumulate, pairwise
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pinqpy.api.wire import CONSTANTS, PLAIN, Writer, is_object, unpack
from pinqpy.curator.protocol import Curator
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Expr, post_order
from pinqpy.plan.queries import Aggregate, Query, TableQuery
from pinqpy.plan.report import Report, answer_of
from pinqpy.plan.tables import Limit, Plan, Scan, SetOperation
from pinqpy.plan.windows import WindowCall

MAX_OBJECTS = 200_000
"""Steps, expressions and other parts in one request."""

METHODS = [name for name in vars(Curator) if not name.startswith(("_", "add_"))]
"""What an analyst may ask of a curator. Opening data is the curator's act."""

_ABSTRACT = (Node, Expr, Plan, Limit, SetOperation, Query, TableQuery, WindowCall)

hints = cache(get_type_hints)


class Codec:
    """For replies: JSON, and if it has arrays, a NUL and then their bytes."""

    _attaches = True

    def _roots(self) -> Iterable[Any]:
        return (hints(getattr(Curator, method))["return"] for method in METHODS)

    def _admits(self, kind: type) -> bool:
        return kind.__module__.startswith("pinqpy.")

    @cached_property
    def classes(self) -> dict[str, Any]:
        """The allow-list: each of our dataclasses and enums that a root's annotation leads to, subclasses included."""
        found: dict[str, Any] = {}
        pending = list(self._roots())
        while pending:
            pending += get_args(kind := pending.pop())
            if isinstance(kind, type) and self._admits(kind) and found.get(kind.__name__) is not kind:
                if found.setdefault(kind.__name__, kind) is not kind:
                    raise TypeError(f"Two classes would have the tag {kind.__name__}.")
                pending += [*kind.__subclasses__(), *(hints(kind)[name] for name in _fields(kind))]
        return {
            name: kind
            for name, kind in found.items()
            if (is_dataclass(kind) or issubclass(kind, Enum)) and kind not in _ABSTRACT
        }

    def _class(self, name: str) -> Any:
        if name not in self.classes:
            del self.classes  # a room with its own queries or answers may have been imported since
        if name not in self.classes:
            raise QueryError(f"{name!r:.80} cannot be sent. Use the same version of pinqpy as the server.")
        return self.classes[name]

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        kind = self._class(type(value).__name__)
        names = ["value"] if isinstance(value, Enum) else _fields(kind)
        return kind.__name__, {name: getattr(value, name) for name in names}

    def _build(self, name: str, parts: dict[str, Any]) -> Any:
        return self._class(name)(**parts)

    def dumps(self, value: Any) -> bytes:
        found: dict[object, Any] = {}
        parts: dict[object, tuple[str, dict[str, Any]]] = {}

        def children(key: object) -> list[object]:
            if key is not None:
                parts[key] = self._parts(found[key])
            inner = {_key(item): item for item in _objects(value if key is None else parts[key][1])}
            found.update({key: item for key, item in inner.items() if key not in found})
            return list(inner)

        places = {key: place for place, key in enumerate(post_order(None, children)[:-1])}
        attached: list[bytes] = []
        pack = Writer(lambda item: places[_key(item)], attached if self._attaches else None).pack
        objects = [
            [name, {field: pack(item) for field, item in content.items()}]
            for name, content in map(parts.__getitem__, places)
        ]
        document = {"objects": objects, "value": pack(value), "sizes": list(map(len, attached))}
        return b"".join([json.dumps(document, separators=(",", ":")).encode(), b"\0" * bool(attached), *attached])

    def loads(self, text: bytes) -> Any:
        built: list[Any] = []
        try:
            head, nul, rest = text.partition(b"\0") if self._attaches else (text, b"", b"")
            document = json.loads(head)
            ends = accumulate(document["sizes"] if nul else (), initial=0)
            attached = [memoryview(rest)[start:end] for start, end in pairwise(ends)]
            if len(document["objects"]) > MAX_OBJECTS:
                raise QueryError(f"A plan has at most {MAX_OBJECTS:,} steps and expressions together. Simplify it.")
            for name, content in document["objects"]:
                parts = {field: unpack(item, built, attached) for field, item in content.items()}
                built.append(self._build(name, parts))
            return unpack(document["value"], built, attached)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise QueryError(f"This is not a plan as pinqpy.connect sends one: {error!r:.200}.") from None


class RequestCodec(Codec):
    """For what an analyst sends: each value must have its field's type, and a table is only ever a name.

    So whatever a plan knows of its tables comes from `tables`, the server's own.
    """

    _attaches = False

    def __init__(self, tables: Mapping[str, Scan]) -> None:
        self._tables = tables
        self._answers: dict[Plan, Aggregate] = {}

    def _roots(self) -> Iterable[Any]:
        return (
            kind for method in METHODS for name, kind in hints(getattr(Curator, method)).items() if name != "return"
        )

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


@cache
def _fields(kind: type) -> list[str]:
    return [field.name for field in fields(kind) if field.init] if is_dataclass(kind) else []


def _key(value: Any) -> object:
    return value.digest if isinstance(value, Node) else id(value)


def _objects(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            if type(item) not in PLAIN:
                yield from _objects(item)
    elif is_object(value):
        yield value
