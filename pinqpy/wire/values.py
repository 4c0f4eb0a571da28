"""Values as JSON data. A tuple becomes a list, and whatever else JSON lacks becomes {tag: content}.

An array never goes as the buffers that it has, which can hold private rows: in a dictionary, a slice, or under a null.
In a request it is a list of its values, so a server parses nothing but JSON. In a reply, which can have a million rows,
it is made anew and follows the JSON as bytes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from math import isfinite
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.expressions.types import logical, type_name, type_named
from pinqpy.expressions.types.constants import constant
from pinqpy.expressions.types.copies import by_value
from pinqpy.storage.arrow import from_bytes, to_bytes

PLAIN = {type(None), bool, int, str}
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),  # those that JSON lacks
    "fraction": (Fraction, Fraction.as_integer_ratio, lambda pair: Fraction(pair[0], pair[1])),
    "decimal": (Decimal, str, lambda text: Decimal(str(text))),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, lambda length: length // timedelta.resolution, lambda n: timedelta(microseconds=n)),
    "interval": (pa.MonthDayNano, list, lambda parts: pa.MonthDayNano([int(part) for part in parts])),
    "type": (pa.DataType, type_name, type_named),
}
CONSTANTS = (*PLAIN, *(kind for kind, _, _ in _SCALARS.values()))


def is_object(value: Any) -> bool:
    return is_dataclass(type(value)) or isinstance(value, Enum)


@dataclass(frozen=True)
class Writer:
    place: Callable[[Any], int]
    """Of an object, in the document's list of them."""
    attached: list[bytes] | None
    """What is to follow the JSON. None in a request."""

    def pack(self, value: Any) -> Any:
        if type(value) in PLAIN or (type(value) is float and isfinite(value)):
            return value
        if is_object(value):
            return {"object": self.place(value)}
        match value:
            case tuple() if not isinstance(value, pa.MonthDayNano):
                return value if set(map(type, value)) <= PLAIN else list(map(self.pack, value))
            case np.number() | np.bool_() | np.str_() if not isinstance(value, np.timedelta64):
                return self.pack(value.item())
            case list():
                return {"list": self.pack(tuple(value))}
            case Mapping():
                return {"dict": self.pack(tuple(value.items()))}
            case pa.Table() if self.attached is not None:
                self.attached.append(to_bytes(by_value(value)))
                return {"table": len(self.attached) - 1}
            case pa.Array() | pa.ChunkedArray() if self.attached is not None:
                return {"column": self.pack(pa.table([value], [""]))}
            case pa.Array() | pa.ChunkedArray():
                return {"array": self.pack((logical(value.type), tuple(value.to_pylist())))}
            case np.ndarray() if self.attached is not None and value.dtype.kind in "biuf":
                self.attached.append(value.tobytes())
                return {"numbers": [value.dtype.str, value.shape, len(self.attached) - 1]}
            case np.ndarray() if self.attached is not None:  # integers of over 64 bits
                return {"integers": self.pack((value.shape, tuple(value.ravel().tolist())))}
        for tag, (kind, write, _) in _SCALARS.items():
            if isinstance(value, kind):
                return {tag: write(value)}
        # json writes a subclass of str or int as the plain value.
        return value if isinstance(value, str | int) else self.pack(constant(value)[0])


def unpack(data: Any, objects: list[Any], attached: list[memoryview]) -> Any:
    if isinstance(data, list):
        nested = not {list, dict}.isdisjoint(map(type, data))
        return tuple([unpack(item, objects, attached) for item in data] if nested else data)
    if not isinstance(data, dict):
        return data
    [(tag, content)] = data.items()
    if tag in _SCALARS:
        return _SCALARS[tag][2](content)
    match tag, unpack(content, objects, attached):
        case "object", int(place):
            return objects[place]
        case "list", tuple(items):
            return list(items)
        case "dict", tuple(pairs):
            return dict(pairs)
        case "array", (pa.DataType() as kind, tuple(values)):
            return pa.array(values, kind)
        case "table", int(place):
            return from_bytes(bytes(attached[place]))
        case "column", pa.Table() as table:
            return table[0].combine_chunks()
        case "numbers", (str(dtype), tuple(shape), int(place)):
            return np.frombuffer(attached[place], dtype).reshape(shape).copy()
        case "integers", (tuple(shape), tuple(values)):
            return np.array(values, object).reshape(shape)
    raise ValueError(f"unknown value {tag!r:.80}")
