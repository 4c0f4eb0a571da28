import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Runs a test in a folder of its own."""
    monkeypatch.chdir(tmp_path)
