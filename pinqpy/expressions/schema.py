"""What is public about a table: its columns, their types, and what is known of their values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from hashlib import sha256
from operator import attrgetter
from typing import Any

import pyarrow as pa

from pinqpy.cached import cached_property
from pinqpy.errors import QueryError, did_you_mean
from pinqpy.expressions.node import Node
from pinqpy.expressions.types import STRING, as_keys

UNIT = "unit"
"""The `origin` of a column that names the person."""
SINGLE = {b"bits": b"32"}
"""The metadata of an opened column of 32-bit floats."""
RANKED = {b"order": b"own"}
"""That of a column of text whose categories have an order of their own."""
_STORED = b"stored"
"""In the metadata of an opened column: see `Field.stored`."""


def opened(types: Mapping[str, pa.DataType], stored: pa.Schema) -> pa.Schema:
    """The logical `types` of a source's columns."""
    marks = {field.name: SINGLE for field in stored if field.type == pa.float32()}
    marks |= {f.name: RANKED for f in stored if getattr(f.type, "ordered", False) and types.get(f.name) == STRING}
    return pa.schema(pa.field(name, type, metadata=marks.get(name)) for name, type in types.items())


def with_stored(schema: pa.Schema, given: pa.Schema) -> pa.Schema:
    """Mark the types that the curator gave. Never pass those of a packed table: its widths depend on the rows."""
    kinds = {own.name: own.type for own in given if pa.types.is_integer(own.type) or pa.types.is_temporal(own.type)}
    return pa.schema(
        own.with_metadata({_STORED: str(kinds[own.name])}) if kinds.get(own.name, own.type) != own.type else own
        for own in schema
    )


class Field(Node):
    """A column. Bounds, keys and origin make answers better; privacy never rests on their being true."""

    name: str
    type: pa.DataType
    nullable: bool = True
    bounds: tuple[Any, Any] | None = None
    """Both ends, inclusive. An end that is not known is None."""
    keys: pa.Array | None = None
    """The values that get a row when grouping, null among them if it gets one."""
    origin: str | None = None
    """The source column that this one copies or refers to, in a table with a unit."""
    identifies: bool = False
    """Whether a value belongs to one person, as those of a unit and of its foreign keys do."""
    implied: bool = False
    """Whether the plan shows that every row has one of `keys`. A row can fall outside keys that were only listed."""
    enforced: tuple[Any, Any] | None = None
    """Like `bounds`, but only what the plan shows to be true of every row. Declared bounds play no part in it."""
    single: bool = False
    """Whether the source holds 32-bit floats, whose 0.1 is not the 0.1 of 64 bits."""
    ranked: bool = False
    """Whether it is text in an order of its own, as low < medium < high. Its categories may come from the rows, so
    that order is not known here, and nothing may put it in the order of text."""
    stored: str = ""
    """Arrow's name for the source's type, if that is another width of integer, or another unit or zone of time."""
    padding: bool = False
    """Whether it is the constant null, as subtotals and full joins add, which has no width of its own."""

    def __post_init__(self) -> None:
        """Most are never compared, so the digest waits."""

    @staticmethod
    def of(column: pa.Field) -> "Field":
        """From a column of an opened table."""
        marks = column.metadata or {}
        stored = marks.get(_STORED, b"").decode()
        return Field(column.name, column.type, single=marks == SINGLE, ranked=marks == RANKED, stored=stored)

    @property
    def meaning(self) -> tuple[object, ...]:
        """All that the value of an expression on it can depend on. None of it may follow from bounds or keys, which
        change as filters move."""
        return self.name, self.type, self.single, self.padding

    def check_order(self) -> None:
        if self.ranked:
            raise QueryError(
                f"{self.name!r} has ordered categories, which would be compared as text. List those that you mean "
                "with is_in or IN, or give each a number with when or CASE."
            )

    def as_keys(self, values: Any) -> pa.Array:
        """Keys that a user lists for this column."""
        return as_keys(values, self.type, f"The keys of {self.name!r}", self.single)


class Schema(Node):
    fields: tuple[Field, ...]

    def __post_init__(self) -> None:
        if len(self._by_name) < len(self.fields):
            [(twice, _)] = Counter(field.name for field in self.fields).most_common(1)
            raise QueryError(f"Two columns are named {twice!r}. Give one of them another name.")

    def _digest(self) -> bytes:
        return sha256(b"".join([b"Schema", *map(attrgetter("digest"), self.fields)])).digest()

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return dict(zip(map(attrgetter("name"), self.fields), self.fields, strict=True))

    def __or__(self, other: "Schema") -> "Schema":
        """With the columns of `other`, each in the place of its namesake or else at the end."""
        return Schema(tuple((self._by_name | other._by_name).values()))

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def lacks(self, names: frozenset[str]) -> frozenset[str]:
        return names.difference(self._by_name)

    def __getitem__(self, name: str) -> Field:
        if not isinstance(name, str) or name not in self._by_name:
            raise QueryError(f"There is no column {name!r}. {did_you_mean(name, self._by_name)}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        return "\n".join(
            f"{field.name!r}: {field.type}"
            + (", from {} to {}".format(*field.bounds) if field.bounds else "")
            + ("" if field.keys is None else f", {len(field.keys):,} keys")
            for field in self.fields
        )
