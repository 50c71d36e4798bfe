"""Time a GPU's launch settings, one changed at a time. None of them changes a result."""

import argparse
import tempfile
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from benchmarks.jobs import Setup
from benchmarks.measure import measure_on_gpu
from benchmarks.publish import format_measurement
from benchmarks.rows import select_rows
from gpuforest._backends import get_backend

# Constants of the modules in gpuforest/_backends/cuda, the values to try, and the rows to time.
SETTINGS: dict[str, tuple[tuple[int, ...], str]] = {
    "coding.ranges.SORT_TILE": ((1024, 2048), "fit-10k,fit-1m"),
    "coding.ranges.WARP_TILE": ((256, 4096), "fit-10k,fit-1m"),
    "coding.table.SEARCH_TILE": ((2**12, 2**16), "fit-10k,fit-1m"),
    "bagging.THREAD_DRAWS": ((1, 16), "fit-1m"),
    "bagging.CHUNK_ROWS": ((2**13, 2**17), "fit-1m-categories"),
    "grow.growth.BATCH_ROWS": ((2**25, 2**28), "fit-1m,fit-10m"),
    "grow.growth.RUN_ROWS": ((256, 2048), "fit-10k,fit-1m"),
    "grow.growth.MAX_CHUNK_ROWS": ((1024, 4096), "fit-1m,fit-1m-regression"),
    "grow.growth.MIN_CHUNK_ROWS": ((128, 512, 1024, 2048), "boost-1m"),
    "grow.growth.CHUNKS_PER_MULTIPROCESSOR": ((16, 256), "fit-many-classes"),
    "grow.growth.MEDIUM_CELLS": ((0, 5 * 4096), "fit-10k,fit-1m,fit-1m-multiclass"),
    "grow.growth.CANDIDATE_TILE": ((7, 32), "fit-1m-wide,fit-1m-regression"),
    "grow.splitter.CLASS_WORDS": ((5, 8), "fit-many-classes"),
    "grow.splitter.SLICE_BYTES": ((2**22, 2**24, 2**40), "fit-1m"),
    "grow.splitter.SLICE_CODES": ((256, 1024), "fit-10m,fit-1m-wide"),
    "grow.splitter.COUNT_STEPS": ((4, 16), "fit-1m"),
    "grow.splitter.PARTITION_STEPS": ((2, 4), "fit-1m"),
    "grow.splitter.KEPT_ROWS": ((64, 1024), "fit-10k,fit-1m"),
    "grow.splitter.MEDIUM_CODES": ((8, 4096), "fit-1m,fit-1m-deep"),
    "grow.splitter.MEDIUM_BLOCKS": ((24, 32), "fit-1m-deep,fit-1m-multiclass"),
    "grow.splitter.SMALL_BLOCKS": ((28, 32), "fit-10k,fit-1m-deep"),
    "grow.splitter.SMALL_CODES": ((320, 960), "fit-1m-deep,fit-1m-regression"),
    "bagging.THREAD_ROWS": ((4, 64), "boost-1m"),
    "predict.WALKS": ((2, 8), "predict-500k-device"),
    "predict.MAX_TILE_ROWS": ((256, 1024), "predict-500k-device"),
    "predict.FEW_ROWS": ((512,), "predict-1k"),
    "predict.UPLOAD_ROWS_PER_MULTIPROCESSOR": ((512, 4096), "predict-500k-host"),
    "quantiles.BLOCK_WARPS": ((3, 12), "quantiles-100k"),
    "oob.MAX_COPIES": ((8, 128), "fit-1m-oob"),
    "oob.THREADS": ((64, 128), "importance-1m"),
    "oob.ROWS_PER_THREAD": ((2, 32), "importance-1m"),
    "shap.THREADS": ((64, 256), "shap-10k"),
    "shap.WARP_SHARED_BYTES": ((4352, 8704), "shap-10k"),
    "shap.WARPS_PER_MULTIPROCESSOR": ((16, 24), "shap-10k"),
    "shap.SPLIT_STEPS": ((1,), "shap-10k"),
    "shap.WIDTH": ((2, 5), "shap-1k-multiclass"),
    "neighbors.GROUP_ROWS": ((32, 128), "neighbors"),
    "neighbors.THREAD_QUERIES": ((16,), "neighbors"),
    "neighbors.STAGE_DEPTH": ((16,), "neighbors"),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="such as 'grow.*'")
    parser.add_argument("--scale", choices=["full", "small"], default="full")
    parser.add_argument("--repeats", type=int, default=7, help="timed calls of each value")
    options = parser.parse_args(arguments)
    names = [name for name in SETTINGS if fnmatchcase(name, options.pattern)]
    if not names:
        parser.error(f"No setting matches. They are {', '.join(SETTINGS)}.")
    backend = get_backend("cuda")
    with tempfile.TemporaryDirectory() as folder, backend.activate():
        setup = Setup(backend.name, 1, options.scale == "small", Path(folder))
        for name in names:
            file, constant = name.rsplit(".", 1)
            module = import_module(f"gpuforest._backends.cuda.{file}")
            others, rows = SETTINGS[name]
            for row in select_rows(rows):
                for value in (getattr(module, constant), *others):
                    with patch.object(module, constant, value):
                        found = measure_on_gpu(row.job, setup, options.repeats)
                    print(f"{row.name}, {name} = {value}: {format_measurement(found)}", flush=True)


if __name__ == "__main__":
    main()
