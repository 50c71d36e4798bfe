import pytest

from benchmarks.jobs import Setup


@pytest.fixture
def small(tmp_path):
    return Setup("cpu", n_jobs=1, small=True, folder=tmp_path)
