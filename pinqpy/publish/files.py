"""A histogram's file: its bins, its noisy counts and their noise."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from math import prod
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Amount
from pinqpy.estimate.ladders import Tail
from pinqpy.estimate.noise import NoiseModel
from pinqpy.expressions.types import FLOAT, type_name, type_named
from pinqpy.mechanisms.histograms.axes import Axis, Categories, Edges, Even
from pinqpy.privacy.noise import Gaussian, Laplace
from pinqpy.publish.archives import findings_of, opened, pack, table_in
from pinqpy.publish.job import DENSE, Design, HistogramAnswer, Shortfall, check_axes
from pinqpy.storage.files import File

KIND, VERSION = "histogram", 2
"""Version 1 had no `taken`."""

T = TypeVar("T")


def encode(axes: Iterable[Axis], answer: HistogramAnswer) -> bytes:
    tables, described = {"counts": answer.to_arrow()}, []
    for position, axis in enumerate(axes):
        fields: dict[str, Any] = {name: getattr(axis, name) for name in axis.__match_args__}
        if isinstance(axis, Even):
            fields["type"] = type_name(axis.type)
        else:
            listed = "edges" if isinstance(axis, Edges) else "keys"
            tables[f"axis-{position}"] = pa.table({listed: fields.pop(listed)})
        described.append(fields)
    header: dict[str, Any] = {"axes": described, "design": _described(answer.design)}
    header |= findings_of(answer)
    if taken := answer.taken:
        header["taken"] = {"kept": taken.kept, "std": taken.tail.std, "lumps": taken.tail.lumps}
        tables["taken"] = pa.table({"sizes": taken.tail.sizes, "chances": taken.tail.chances})
    return pack(KIND, VERSION, header, tables)


def read(path: File, build: Callable[[tuple[Axis, ...], HistogramAnswer], T]) -> T:
    with opened(path, KIND, VERSION) as (header, archive):
        axes = tuple(_axis(archive, *item) for item in enumerate(header["axes"]))
        check_axes(axes)
        taken = _taken(table_in(archive, "taken"), **header["taken"]) if "taken" in header else None
        return build(axes, replace(_answer(header, table_in(archive, "counts"), axes), taken=taken))


def _taken(table: pa.Table, kept: float, std: float, lumps: float) -> Shortfall:
    sizes, chances = (table[name].to_numpy().astype(np.float64) for name in ("sizes", "chances"))
    if not (len(sizes) and kept > 0 and np.isfinite([*sizes, *chances, kept, std, lumps]).all()):
        raise ValueError("what max_rows took is no number")
    return Shortfall(Tail(sizes, chances, std, lumps), kept)


def _axis(archive: ZipFile, position: int, described: dict[str, Any]) -> Axis:
    if "type" in described:
        return Even(**described | {"type": type_named(described["type"])})
    table = table_in(archive, f"axis-{position}")
    [listed] = table.column_names
    return (Edges if listed == "edges" else Categories)(**described | {listed: table[0].combine_chunks()})


def _answer(header: dict[str, Any], table: pa.Table, axes: tuple[Axis, ...]) -> HistogramAnswer:
    given = header["design"]
    threshold, total = float(given["threshold"]), float(given["total"])
    levels = tuple(tuple(map(int, widths)) for widths in given["levels"])
    total_noise = given["total_blur"] and _noise(**given["total_blur"])
    design = Design(given["method"], _noise(**given["blur"]), levels, threshold, total, total_noise)
    if table["count"].type != FLOAT or not np.isfinite(np.append(table["count"], [threshold, total])).all():
        raise ValueError("a count is no number")
    nodes = prod(sum(-(-len(axis) // width) for width in widths) for axis, widths in zip(axes, levels, strict=False))
    if design.method in DENSE and (
        len(levels) != len(axes) or nodes != table.num_rows or not all(map(_nested, levels, axes))
    ):
        raise ValueError("its counts do not fit its bins")
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    cost = Amount(**{name: float(amount) for name, amount in header["cost"].items()})
    return HistogramAnswer(
        columns, tuple(header["notes"]), header["reason"], header["max_rows"], {}, cost, design=design
    )


def _nested(widths: tuple[int, ...], axis: Axis) -> bool:
    return widths[0] == 1 and all(a < b < len(axis) and not b % a for a, b in pairwise(widths))


def _noise(gaussian: bool, parameter: float, steps: int) -> NoiseModel:
    if not (0 < parameter < 1e200 and steps >= 1):
        raise ValueError("its noise has no scale")
    return NoiseModel.of((Gaussian if gaussian else Laplace)(Fraction(parameter)), [1 / int(steps)])


def _described(design: Design) -> dict[str, Any]:
    def law(model: NoiseModel) -> dict[str, Any]:
        gaussian, steps = isinstance(model.noise, Gaussian), round(1 / model.grain)
        return {"gaussian": gaussian, "parameter": float(model.noise.parameter), "steps": steps}

    described = {name: getattr(design, name) for name in ("method", "levels", "threshold", "total")}
    return described | {"blur": law(design.noise), "total_blur": design.total_noise and law(design.total_noise)}
