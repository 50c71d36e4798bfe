"""What shards cost in accuracy: test and out-of-bag scores on real tables, taken as they are read.

The folder holds NAME.parquet for each table, with the label in "target". A target of floats makes
it a regression. It starts a cluster of one worker on this host.
"""

import argparse
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from distributed import Client
from sklearn.model_selection import train_test_split

from gpuforest import RandomForestClassifier, RandomForestRegressor, distributed

N_PARTITIONS = 8


def compare(client: Client, path: Path, shard_counts: list[int], n_trees: int) -> None:
    """The training rows are sorted by their target, which dealing must undo."""
    train, test = train_test_split(pd.read_parquet(path), test_size=0.3, random_state=0)
    rows = dd.from_pandas(train.sort_values("target", ignore_index=True), N_PARTITIONS)
    kind = RandomForestRegressor if train["target"].dtype.kind == "f" else RandomForestClassifier
    for n_shards in shard_counts:
        forest = kind(n_trees, oob_score=True, random_state=0)
        X, y = rows.drop(columns="target"), rows["target"]
        distributed.fit(forest, X, y, client, n_shards=n_shards)
        score = forest.score(test.drop(columns="target"), test["target"])
        print(
            f"{path.stem:12} {n_shards:3} shards {forest.get_n_leaves():10} leaves "
            f"test {score:.4f} out of bag {forest.oob_score_:.4f}",
            flush=True,
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shards", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=["covertype", "flights"])
    parser.add_argument("--shards", nargs="+", type=int, default=[1, 2, 8])
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args(arguments)
    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
        for table in options.tables:
            compare(client, options.folder / f"{table}.parquet", options.shards, options.trees)


if __name__ == "__main__":
    main()
