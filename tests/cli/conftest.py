import io
from types import SimpleNamespace

import pytest

from pinqpy.cli.main import run


@pytest.fixture
def pinqpy(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has people.csv, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "people.csv").write_text("id,age,city\n1,31,Oslo\n4,31,Lima\n2,47,Oslo\n3,59,Oslo\n")

    def pinqpy(*arguments, status=0, stdin=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        ended = run(list(arguments))
        out, err = capsys.readouterr()
        assert ended == status, err
        return SimpleNamespace(out=out, err=err)

    return pinqpy
