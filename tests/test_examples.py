"""Every script in examples/ runs, at a reduced size, and has its picture in the docs."""

import runpy
from pathlib import Path

import pytest

pyplot = pytest.importorskip("matplotlib.pyplot")

ROOT = Path(__file__).parents[1]
SMALL = {
    "anomalies": {"resolution": 20},
    "breast_cancer": {"n_seeds": 1},
    "imbalanced": {"n_rows": 600, "n_trees": 20},
    "intervals": {"n_rows": 500},
    "label_noise": {"n_trees": 5, "n_splits": 1},
    "oblique_boundaries": {"n_trees": (1, 10), "resolution": 20},
    "sine_boundary": {"resolution": 20},
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_the_example_fills_its_axes_and_is_shown_in_the_docs(script):
    pyplot.switch_backend("agg")
    figure = runpy.run_path(str(script))["main"](**SMALL.get(script.stem, {}))
    pyplot.close(figure)
    assert {ax.has_data() for ax in figure.axes} == {True}
    picture = f"pictures/{script.stem}.png"
    assert (ROOT / "docs" / picture).exists()
    assert any(picture in page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))
