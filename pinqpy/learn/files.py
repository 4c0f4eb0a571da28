"""A tree as JSON: its parameters, the public cuts and keys, the chosen splits and the noisy counts."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pinqpy.errors import DataError, QueryError
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import BINARY, INT, type_name, type_named
from pinqpy.expressions.types.arrays import numbers, wrap
from pinqpy.expressions.types.constants import as_array, cast_all
from pinqpy.learn.job import MAX_DEPTH, MAX_TOTALS
from pinqpy.learn.model import Model
from pinqpy.mechanisms.trees.features import Feature
from pinqpy.storage.files import File, check_version, read_bytes, write_new

FORMAT, VERSION = "pinqpy.learn.DecisionTree", 1
_LARGEST = 1e300


def save(path: File, params: Mapping[str, Any], model: Model) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "params": params,
        "target": _written(model.target),
        "features": [_written(feature) for feature in model.features],
        "splits": model.splits.tolist(),
        "counts": model.counts.tolist(),
        "noise": model.noise,
        "notes": model.notes,
    }
    text = json.dumps(content, default=lambda number: int(number) if isinstance(number, np.integer) else float(number))
    write_new(path, f"{text}\n".encode())


def load(path: File, defaults: Mapping[str, Any]) -> tuple[dict[str, Any], Model]:
    """The parameters, which are those of `defaults`, and the model."""
    try:
        content = json.loads(read_bytes(path))
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise DataError(f"{path} is not a saved tree. Give a file that DecisionTree.save wrote.")
        _require(isinstance(content["version"], int), "its version")
        check_version(path, content["version"], VERSION)
        return {name: content["params"][name] for name in defaults}, _model(content)
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError, QueryError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".?")
        raise DataError(f"{path} is damaged: {cause}. Restore the file as DecisionTree.save wrote it.") from None


def _model(content: dict[str, Any]) -> Model:
    target, *features = map(_read, [content["target"], *content["features"]])
    splits, counts, noise = np.array(content["splits"]), np.array(content["counts"], float), float(content["noise"])
    _require(0 < len(splits) * max((feature.width for feature in features), default=0) <= MAX_TOTALS, "its size")
    model = Model(target, tuple(features), splits, counts, noise, tuple(map(str, content["notes"])))
    _require(splits.shape in [(2**depth - 1,) for depth in range(1, MAX_DEPTH + 1)], "the number of splits")
    _require(splits.dtype.kind == "i" and 0 <= splits.min() <= splits.max() < len(model.candidates), "a split")
    _require(len(target.values) > 1 and counts.shape == (len(splits) + 1, len(target.values)), "the number of counts")
    _require(abs(counts).max() < _LARGEST and 0 <= noise < _LARGEST, "a count or its noise")
    return model


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"{part} cannot be right")


def _written(feature: Feature) -> dict[str, Any]:
    """Bytes are in hexadecimal, and dates and times are days or microseconds, as Arrow stores them."""
    kind = feature.values.type
    values = numbers(feature.values).tolist() if pa.types.is_temporal(kind) else feature.values.to_pylist()
    values = [value.hex() for value in values] if kind == BINARY else values
    flags = {"ordered": feature.ordered, "single": feature.single}
    return {"name": feature.column.name, "type": type_name(kind), **flags, "values": values}


def _read(entry: dict[str, Any]) -> Feature:
    name, kind, values = entry["name"], type_named(str(entry["type"])), entry["values"]
    flags = entry["ordered"], entry["single"]
    _require(isinstance(name, str) and all(isinstance(flag, bool) for flag in flags), "a column's name or kind")
    what, temporal = f"The values of {name!r}", pa.types.is_temporal(kind)
    given = as_array(list(map(bytes.fromhex, values)) if kind == BINARY else values, what)
    _require(not given.null_count, f"a value of {name!r}")
    array = cast_all(given, INT if temporal else kind, what)
    return Feature(Column(name), wrap(numbers(array), kind) if temporal else array, *flags)
