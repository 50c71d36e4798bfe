import pytest

from gpuforest._tables import frames, sources


@pytest.fixture(params=["short", "long"])
def length(request, monkeypatch):
    """Sends small tables down the paths of large ones."""
    if request.param == "long":
        monkeypatch.setattr(frames, "SHORT_ROWS", 0)
        monkeypatch.setattr(frames, "LONG_ROWS", 0)
        monkeypatch.setattr(sources, "LONG_ROWS", 0)
