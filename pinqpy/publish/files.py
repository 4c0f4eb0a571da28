"""A histogram's file: a ZIP archive of a JSON header and Arrow streams, with a checksum on each."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from fractions import Fraction
from io import BytesIO
from itertools import pairwise
from math import prod
from typing import Any, TypeVar
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
import pyarrow as pa

from pinqpy.errors import DataError, QueryError
from pinqpy.estimate.answers import Amount
from pinqpy.estimate.noise import NoiseModel
from pinqpy.expressions.types import FLOAT, type_name, type_named
from pinqpy.mechanisms.histograms.axes import Axis, Categories, Edges, Even
from pinqpy.privacy.noise import Gaussian, Laplace
from pinqpy.publish.job import DENSE, Design, HistogramAnswer, check_axes
from pinqpy.storage.arrow import from_bytes, to_bytes
from pinqpy.storage.files import File, check_version, read_bytes

FORMAT, VERSION = "pinqpy histogram", 1
_DAMAGE = (BadZipFile, EOFError, OSError, RuntimeError, pa.ArrowException, QueryError)
_NONSENSE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

T = TypeVar("T")


def encode(axes: Iterable[Axis], answer: HistogramAnswer) -> bytes:
    members, described = {"counts.arrows": to_bytes(answer.to_arrow())}, []
    for position, axis in enumerate(axes):
        fields: dict[str, Any] = {name: getattr(axis, name) for name in axis.__match_args__}
        if isinstance(axis, Even):
            fields["type"] = type_name(axis.type)
        else:
            listed = "edges" if isinstance(axis, Edges) else "keys"
            members[f"axis-{position}.arrows"] = to_bytes(pa.table({listed: fields.pop(listed)}))
        described.append(fields)
    header = {"format": FORMAT, "version": VERSION, "axes": described, "design": _described(answer.design)}
    header |= {"cost": asdict(answer.cost), "notes": answer.notes, "reason": answer.reason, "max_rows": answer.max_rows}
    with ZipFile(content := BytesIO(), "w") as archive:
        for name, member in {"header.json": json.dumps(header, indent=1).encode(), **members}.items():
            archive.writestr(ZipInfo(name), member)  # with no time, since how long a release took is not public
    return content.getvalue()


def read(path: File, build: Callable[[tuple[Axis, ...], HistogramAnswer], T]) -> T:
    content = read_bytes(path)
    try:
        with ZipFile(BytesIO(content)) as archive:
            if any(member.compress_type != ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")  # and could be of any size
            header = json.loads(archive.read("header.json"))
            if header["format"] != FORMAT:
                raise ValueError("it has another format")
            check_version(path, header["version"], VERSION)
            axes = tuple(_axis(archive, *item) for item in enumerate(header["axes"]))
            check_axes(axes)
            return build(axes, _answer(header, _table(archive, "counts.arrows"), axes))
    except _DAMAGE + _NONSENSE as error:
        raise DataError(f"{path} is damaged, or is not a saved histogram ({error}). Get a fresh copy.") from None


def _table(archive: ZipFile, name: str) -> pa.Table:
    table = from_bytes(archive.read(name))
    table.validate(full=True)
    return table


def _axis(archive: ZipFile, position: int, described: dict[str, Any]) -> Axis:
    if "type" in described:
        return Even(**described | {"type": type_named(described["type"])})
    table = _table(archive, f"axis-{position}.arrows")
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
