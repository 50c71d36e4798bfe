"""Time a GPU's launch settings, one changed at a time. None of them changes a result."""

import argparse
import tempfile
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from benchmarks.jobs import Setup
from benchmarks.measure import measure_on_gpu
from benchmarks.report import format_measurement
from benchmarks.rows import select_rows
from gpuforest._backends import get_backend

# Constants of the modules in gpuforest/_backends/cuda, the values to try, and the rows to time.
SETTINGS: dict[str, tuple[tuple[int, ...], str]] = {
    "growth.MAX_CHUNK_ROWS": ((512, 1024), "fit-1m,fit-1m-regression"),
    "growth.MIN_CHUNK_ROWS": ((128, 1024), "fit-10k"),
    "levels.MEDIUM_BLOCKS": ((24, 32), "fit-1m-deep,fit-1m-multiclass"),
    "levels.SMALL_BLOCKS": ((28, 32), "fit-1m-deep"),
    "levels.COUNT_STEPS": ((4, 16), "fit-1m"),
    "levels.PARTITION_STEPS": ((2, 4), "fit-1m"),
    "prediction.WALKS": ((2, 8), "predict-500k-device"),
    "prediction.MAX_TILE_ROWS": ((256, 1024), "predict-500k-device"),
    "prediction.UPLOAD_ROWS_PER_MULTIPROCESSOR": ((512, 4096), "predict-500k-host"),
    "neighbors.GROUP_ROWS": ((32, 128), "neighbors"),
    "neighbors.THREAD_QUERIES": ((16,), "neighbors"),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="such as 'levels.*'")
    parser.add_argument("--scale", choices=["full", "small"], default="full")
    options = parser.parse_args(arguments)
    names = [name for name in SETTINGS if fnmatchcase(name, options.pattern)]
    if not names:
        parser.error(f"No setting matches. They are {', '.join(SETTINGS)}.")
    backend = get_backend("cuda")
    with tempfile.TemporaryDirectory() as folder, backend.activate():
        setup = Setup(backend.name, 1, options.scale == "small", Path(folder))
        for name in names:
            file, constant = name.split(".")
            module = import_module(f"gpuforest._backends.cuda.{file}")
            others, rows = SETTINGS[name]
            for row in select_rows(rows):
                for value in (getattr(module, constant), *others):
                    with patch.object(module, constant, value):
                        found = measure_on_gpu(row.job, setup, repeats=3)
                    print(f"{row.name}, {name} = {value}: {format_measurement(found)}", flush=True)


if __name__ == "__main__":
    main()
