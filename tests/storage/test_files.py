import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pinqpy import DataError
from pinqpy.storage.files import write_new

RELEASED = Path(__file__).parents[1] / "released/version-1"

KILLED_WHILE_SAVING = """
import os, resource, signal, sys
from pinqpy.{room} import {kind}
release = {kind}.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the system ends the process at the file's 100th byte
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
release.save(sys.argv[2])
"""


@pytest.mark.parametrize(
    ("room", "kind", "file"), [("publish", "Histogram", "flat.histogram"), ("learn", "DecisionTree", "unit.tree.json")]
)
def test_a_kill_in_the_middle_of_saving_leaves_nothing_under_the_name(tmp_path, room, kind, file):
    program = KILLED_WHILE_SAVING.format(room=room, kind=kind)
    ended = subprocess.run([sys.executable, "-B", "-c", program, RELEASED / file, tmp_path / file])
    assert ended.returncode == -signal.SIGXFSZ
    assert [(path.suffix, path.stat().st_size) for path in tmp_path.iterdir()] == [(".draft", 100)]


def failing(error):
    def fail(*_):
        raise error

    return fail


def test_ctrl_c_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        write_new(tmp_path / "new", b"content")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path, monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", failing(OSError(errno.EPERM, "not permitted")))
    write_new(tmp_path / "first", b"content")
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "second").write_bytes(b"a rival's"))
    with pytest.raises(DataError, match="exists"):
        write_new(tmp_path / "second", b"content")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "first": b"content",
        "second": b"a rival's",
    }
