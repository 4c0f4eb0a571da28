"""A document lists its objects, each after those that it refers to.

So a shared branch is written once, and nothing recurses.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, get_args, get_type_hints

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError
from pinqpy.expressions.node import Node
from pinqpy.expressions.tree import Expr, post_order
from pinqpy.plan.queries import Query, TableQuery
from pinqpy.plan.tables import Limit, Plan, SetOperation
from pinqpy.plan.windows import WindowCall
from pinqpy.wire.values import PLAIN, Writer, is_object, unpack

MAX_OBJECTS = 200_000
"""Steps, expressions and other parts in one request."""

_ABSTRACT = (Node, Expr, Plan, Limit, SetOperation, Query, TableQuery, WindowCall)

hints = cache(get_type_hints)


class Documents:
    """JSON, and if it has arrays, a NUL and then their bytes. It holds only what the annotations `roots` lead to."""

    _attaches = True

    def __init__(self, *roots: Any) -> None:
        self._roots = roots

    def _admits(self, kind: type) -> bool:
        return kind.__module__.startswith("pinqpy.")

    @cached_property
    def classes(self) -> dict[str, Any]:
        """The allow-list: each of our dataclasses and enums that a root's annotation leads to, subclasses included."""
        found: dict[str, Any] = {}
        pending = list(self._roots)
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
            if not self._attaches and len(document["objects"]) > MAX_OBJECTS:
                raise QueryError(f"A plan has at most {MAX_OBJECTS:,} steps and expressions together. Simplify it.")
            for name, content in document["objects"]:
                parts = {field: unpack(item, built, attached) for field, item in content.items()}
                built.append(self._build(name, parts))
            return unpack(document["value"], built, attached)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise QueryError(f"This is not a plan as pinqpy.connect sends one: {error!r:.200}.") from None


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
