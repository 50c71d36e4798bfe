"""The comparison of shards works, on a table that every shard can learn."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("distributed")

from benchmarks import shards


def test_it_prints_both_scores_for_each_number_of_shards(tmp_path, capsys):
    labels = np.arange(200) % 2
    pd.DataFrame({"x": labels, "target": labels}).to_parquet(tmp_path / "even.parquet")
    shards.main([str(tmp_path), "--tables", "even", "--shards", "2", "3", "--trees", "6"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines == [f"even {n} shards 12 leaves test 1.0000 out of bag 1.0000" for n in (2, 3)]
