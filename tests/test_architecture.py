"""What import-linter's contracts cannot say."""

import re
from graphlib import TopologicalSorter

import grimp
import pytest

from tests.pages import ROOT


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("pinqpy", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_the_manual_lists_every_room_at_about_its_size():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    stated = {room: int(lines.replace(",", "")) for room, lines in re.findall(r"\| `(\w+)/` \| ([\d,]+) \|", page)}
    rooms = [file.parent for file in (ROOT / "pinqpy").glob("*/__init__.py")]
    found = {room.name: sum(file.read_bytes().count(b"\n") for file in room.rglob("*.py")) for room in rooms}
    assert stated == pytest.approx(found, rel=0.1, abs=100)
