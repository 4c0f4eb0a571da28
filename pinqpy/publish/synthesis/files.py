"""A synthesizer's file: an archive like a histogram's, of a JSON header and Arrow streams."""

from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from pinqpy.estimate.answers import Amount, Floats
from pinqpy.publish.archives import findings_of, opened, pack, table_in
from pinqpy.publish.synthesis.cells import Binning, ColumnCells
from pinqpy.publish.synthesis.job import SynthesisAnswer
from pinqpy.publish.synthesis.network import Network, Structure
from pinqpy.storage.files import File

KIND, VERSION = "synthesizer", 1
_MEASURED = pa.schema(
    {"columns": pa.list_(pa.string()), "cells": pa.int64()} | dict.fromkeys(["noise", "gap", "bound"], pa.float64())
)


def encode(answer: SynthesisAnswer) -> bytes:
    tables, columns, network = {"marginals": answer.to_arrow()}, [], answer.network
    for position, (binning, chances) in enumerate(zip(answer.binnings, network.conditionals, strict=True)):
        cells = binning.cells
        columns.append({name: getattr(cells, name) for name in ("name", "ordered", "single", "decimals", "stored")})
        tables[f"values-{position}"] = pa.table({"values": cells.values})
        tables[f"cells-{position}"] = pa.table({"bin": binning.bins, "share": binning.shares})
        tables[f"family-{position}"] = pa.table({"chance": chances.ravel()})
    header = {"columns": columns, "families": network.structure.families, "rows": answer.rows}
    header |= findings_of(answer)
    return pack(KIND, VERSION, header, tables)


def read(path: File) -> SynthesisAnswer:
    with opened(path, KIND, VERSION) as (header, archive):
        binnings = [_binning(archive, *item) for item in enumerate(header["columns"])]
        families = tuple(tuple(map(int, family)) for family in header["families"])
        structure = Structure(tuple(binning.size for binning in binnings), families)
        order = structure.order
        if not order or sorted(order) != list(range(len(binnings))):
            raise ValueError("a column has no law")
        if any(not set(family[1:]) <= set(order[i + 1 :]) for i, family in enumerate(families)):
            raise ValueError("a column comes before its parents")
        conditionals = []
        for position, family in enumerate(families):
            chances = table_in(archive, f"family-{position}")["chance"].to_numpy().reshape(structure.shape(family))
            conditionals.append(_chances(chances, chances.sum(axis=0)))
        measured = table_in(archive, "marginals").cast(_MEASURED)
        return SynthesisAnswer(
            {name: measured[name].combine_chunks() for name in measured.column_names},
            tuple(map(str, header["notes"])),
            header["reason"] and str(header["reason"]),
            header["max_rows"],
            cost=Amount(**{name: float(amount) for name, amount in header["cost"].items()}),
            binnings=binnings,
            network=Network(structure, conditionals),
            rows=int(header["rows"]),
        )


def _binning(archive: ZipFile, position: int, described: dict[str, Any]) -> Binning:
    values = table_in(archive, f"values-{position}")["values"].combine_chunks()
    ordered, single = bool(described["ordered"]), bool(described["single"])
    cells = ColumnCells(
        str(described["name"]), values, ordered, single, described["decimals"], str(described["stored"])
    )
    cells.check()
    table = table_in(archive, f"cells-{position}")
    bins, shares = table["bin"].to_numpy(), table["share"].to_numpy()
    if not bins.max() < len(bins) == cells.width < 2**16:
        raise ValueError("a column's bins do not fit its cells")
    return Binning(cells, bins, _chances(shares, np.bincount(bins, shares)))


def _chances(chances: Floats, sums: Any) -> Floats:
    if not ((chances >= 0).all() and np.allclose(sums, 1)):
        raise ValueError("its chances do not add up")
    return chances
