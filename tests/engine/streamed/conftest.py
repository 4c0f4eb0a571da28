import pytest


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """A few rows take the paths of billions."""
    monkeypatch.setattr("pinqpy.engine.streamed.source.LARGE", -1)
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", -1)
    monkeypatch.setattr("pinqpy.engine.operators.partials.BACKLOG", 3)
    monkeypatch.setattr("pinqpy.engine.operators.partials.SHARE_BITS", 1)
