"""The accuracy comparison works, on a table that every model can learn."""

import numpy as np
import pandas as pd

from benchmarks import accuracy


def test_every_model_learns_a_category_beside_dates(tmp_path, capsys):
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "level": pd.Categorical(np.array(list("uvw"))[rows % 3]),
            "when": pd.to_datetime(rows % 2, unit="D", utc=True),
            "target": (rows % 3 == 1).astype(int),
        }
    )
    for comparison in accuracy.COMPARISONS:
        frame.to_parquet(tmp_path / f"{comparison.table}.parquet")
    accuracy.main([str(tmp_path), "--trees", "2", "--seeds", "1"])
    scores = [line.split()[-3:-1] for line in capsys.readouterr().out.splitlines()]
    assert len(scores) == 25
    assert all(score == str(int(measure in ("recall", "precision"))) for measure, score in scores)
