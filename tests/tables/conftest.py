import pytest

from gpuforest._tables import columns, frames, series, sources, spelling


@pytest.fixture(params=["short", "long"])
def length(request, monkeypatch):
    """Sends small tables down the paths of large ones."""
    if request.param == "long":
        monkeypatch.setattr(columns, "STEP_ROWS", 2)
        monkeypatch.setattr(series, "SHORT_ROWS", 0)
        monkeypatch.setattr(spelling, "HASHED_TEXTS", 0)
        monkeypatch.setattr(spelling, "STEP_TEXTS", 50)
        monkeypatch.setattr(frames, "FEW_ROWS", 0)
        monkeypatch.setattr(frames, "LONG_ROWS", 0)
        monkeypatch.setattr(sources, "LONG_ROWS", 0)
