"""The Python blocks of each page run, in order, in one namespace, and cited pages exist."""

import os
import re
from pathlib import Path
from unittest import mock

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tests.backends.growing import assert_same_trees

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OPTIONAL = re.compile(r"^(?:from|import) (distributed|onnxruntime|shap|treelite)\b", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
@mock.patch.dict(os.environ)  # a Dask cluster sets its workers' variables here too
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for package in OPTIONAL.findall(text):
        pytest.importorskip(package)
    if re.search(r"^from \S+ import .*\bplot(_tree)?\b", text, re.MULTILINE):
        pytest.importorskip("matplotlib").use("agg")
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the page's line
        exec(compile(padding + block[1], page, "exec"), namespace)


def test_the_readme_and_the_comments_cite_pages_that_exist():
    """Sphinx checks the links within the manual."""
    patterns = ["README.md", "gpuforest/**/*.py", "kernels/**/*.cu*", "tests/**/*.py"]
    texts = [path.read_text("utf-8") for pattern in patterns for path in ROOT.glob(pattern)]
    cited = set(re.findall(r"docs/[\w/-]+\.md", "\n".join(texts)))
    assert cited
    assert [page for page in sorted(cited) if not (ROOT / page).exists()] == []


def test_the_readmes_fit_is_the_same_on_the_kernels_and_the_twins(runtime, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(BLOCK.search(PAGES[0].read_text("utf-8"))[1], names)
    forest, X, y = names["forest"], names["X"], names["y"]
    twin = clone(forest).set_params(device="cpu").fit(X, y)
    assert (forest.device_, twin.device_) == (runtime.name, "cpu")
    assert_array_equal(forest.predict_proba(X), twin.predict_proba(X))
    assert_array_equal(forest.trees_.columns.level_ranks, twin.trees_.columns.level_ranks)
    assert_same_trees(forest.trees_, twin.trees_)
    assert_array_equal(forest.predict(X), y)
