"""Put one fault at a time into a copy of the kernels, and report those that no test notices.

    python -m tools.mutate [files] [--only barriers] [--sample 50] [--jobs 2]

This module is also the pytest plug-in that finds which tests launch which files.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from gpuforest._backends.cuda.source import KERNEL_FOLDER, Source
from tests.emulator.reach import kernel_files
from tests.emulator.runtime import EmulatedRuntime

ROOT = Path(__file__).resolve().parents[1]
_COPIED = ("benchmarks", "gpuforest", "kernels", "tests", "tools")
_TESTS = [f"tests/{name}" for name in ("backends", "fit", "forest", "inspection", "sampling")]
_LAUNCHES_FILE = "launches.jsonl"

_BARRIER = re.compile(r"__sync(?:threads|warp)\([^;]*\)(?=;)")
_ATOMIC = re.compile(r"\batomic(?=[A-Z]\w+\()")
_LOOP_OR_GUARD = re.compile(r"\b(?:for|while) \(|\bif \(.*\) (?:return|continue|break)\b")
_COMPARISON = re.compile(r"(?<= )[<>]=?(?= )")
_SHIFTED = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}


@dataclass(frozen=True)
class Mutant:
    kind: str  # "barriers", "atomics" or "bounds"
    file: str
    line_number: int
    line: str  # with the fault in it

    def __str__(self):
        return f"{self.file}:{self.line_number}: {self.line.strip()}"

    def apply(self, folder):
        lines = (folder / self.file).read_text().splitlines()
        lines[self.line_number - 1] = self.line
        (folder / self.file).write_text("\n".join(lines))


def find_mutants(path):
    """Each barrier removed, each atomic made plain, and each bound of a loop or exit shifted."""
    file = path.relative_to(KERNEL_FOLDER).as_posix()
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        code = line.partition("//")[0]
        edits = [("barriers", found, "/* no barrier */") for found in _BARRIER.finditer(code)]
        edits += [("atomics", found, "plain") for found in _ATOMIC.finditer(code)]
        if _LOOP_OR_GUARD.search(code):
            edits += [("bounds", found, _SHIFTED[found[0]]) for found in _COMPARISON.finditer(code)]
        for kind, found, new in edits:
            yield Mutant(kind, file, number, code[: found.start()] + new + code[found.end() :])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    EmulatedRuntime.reached.clear()
    start = time.process_time()
    result = yield
    files = sorted({file for file, _ in EmulatedRuntime.reached})
    with open(_LAUNCHES_FILE, "a") as log:
        print(json.dumps([time.process_time() - start, item.nodeid, files]), file=log)
    return result


def copy_project(source, target):
    for name in _COPIED:
        shutil.copytree(source / name, target / name)
    shutil.copy(source / "pyproject.toml", target)


def run_tests(project, cache, *arguments):
    command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=line", *arguments]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        command, cwd=project, env=environment, capture_output=True, text=True, check=False
    )


def find_tests(project, files, paths):
    """For each kernel file or header, the tests that launch its code, quickest first."""
    done = run_tests(project, project, "-p", __spec__.name, *paths)
    if done.returncode:
        sys.exit(f"The tests fail without any fault:\n{done.stdout}{done.stderr}")
    launches = sorted(map(json.loads, (project / _LAUNCHES_FILE).read_text().splitlines()))
    texts = {name: Source(name, {}).text for name in kernel_files()}
    return {
        file: [
            test
            for _, test, launched in launches
            if any(f'#line 1 "{file}"' in texts.get(name, "") for name in launched)
        ]
        for file in files
    }


def judge(project, tests, mutant):
    if not tests[mutant.file]:
        return "survived"
    with tempfile.TemporaryDirectory() as folder:
        copy_project(project, Path(folder))
        mutant.apply(Path(folder) / "kernels")
        done = run_tests(folder, project, *tests[mutant.file])
    if "CompileError" in done.stdout:
        return "did not compile"
    if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise RuntimeError(f"pytest broke down on {mutant}:\n{done.stdout}{done.stderr}")
    return "caught" if done.returncode else "survived"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="in kernels/; all by default")
    parser.add_argument("--only", choices=["barriers", "atomics", "bounds"])
    parser.add_argument("--sample", type=int, help="try this many of the faults, drawn at random")
    parser.add_argument("--jobs", type=int, default=1, help="faults to try at once")
    parser.add_argument("--tests", nargs="+", default=_TESTS)
    options = parser.parse_args()

    paths = [file.resolve() for file in options.files] or sorted(KERNEL_FOLDER.rglob("*.cu*"))
    mutants = [m for path in paths for m in find_mutants(path) if options.only in (None, m.kind)]
    if options.sample is not None:
        mutants = random.Random(0).sample(mutants, min(options.sample, len(mutants)))

    verdicts = Counter()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        project = Path(folder)
        copy_project(ROOT, project)
        selection = [*options.tests, "--ignore=tests/backends/test_compile.py"]
        tests = find_tests(project, {mutant.file for mutant in mutants}, selection)
        results = pool.map(partial(judge, project, tests), mutants)
        for mutant, verdict in zip(mutants, results, strict=True):
            verdicts[verdict] += 1
            print(f"{verdict:9} {mutant}", flush=True)
    print(f"Of {len(mutants)} faults:", ", ".join(f"{n} {name}" for name, n in verdicts.items()))


if __name__ == "__main__":
    main()
