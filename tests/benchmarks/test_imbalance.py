"""The comparison of methods for a rare class works, and shows the leak that the docs warn of."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import imbalance


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_only_resampling_before_the_fit_finds_a_signal_in_noise(tmp_path, capsys):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 6))).add_prefix("x")
    frame.assign(target=np.tile([1, *[-1] * 5], 100)).to_parquet(tmp_path / "phoneme.parquet")
    imbalance.main([str(tmp_path), "--tables", "phoneme", "--trees", "12", "--seeds", "1"])
    lines = [line.split("|") for line in capsys.readouterr().out.splitlines() if "| 0." in line]
    *honest, before, _ = (float(cells[-2]) for cells in lines)
    assert len(honest) == 9
    assert max(honest) < 0.62 < 0.8 < before
