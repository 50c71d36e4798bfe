"""The plots draw the right numbers, under the user's own names."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpuforest import AdaBoostClassifier, RandomForestClassifier, RandomForestRegressor
from gpuforest._tables import to_device
from gpuforest.inspection import embed, oob_importance, partial_dependence, tree_text
from gpuforest.metrics import confusion_report
from gpuforest.sampling import SMOTE, RandomOverSampler, RandomUnderSampler
from tests.inspection.mixed_table import mixed_table

pyplot = pytest.importorskip("matplotlib.pyplot")
dates = pytest.importorskip("matplotlib.dates")
from gpuforest import plot  # noqa: E402

# As mathematics, these would fail to draw, and a legend would hide those with an underscore.
COLUMNS = ["$a^^b$", r"_cost $\nothing$", "noise"]
CLASSES = np.array(["$x__y$", "_hidden"])
X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=COLUMNS)
y = CLASSES[(X[COLUMNS[1]] > 0.6).to_numpy(int)]


@pytest.fixture(autouse=True)
def _without_windows():
    pyplot.switch_backend("agg")
    pyplot.close("all")  # the examples in the docs leave figures open
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(30, oob_score=True, random_state=0, device="cpu").fit(X, y)


def texts(artists):
    return [artist.get_text() for artist in artists]


def regions(ax):
    """The centres of a boundary plot's cells, and whether each has the first class's blue."""
    left, right, bottom, top = ax.images[0].get_extent()
    colours = ax.images[0].get_array()
    steps = (np.arange(len(colours)) + 0.5) / len(colours)
    across, up = np.meshgrid(left + (right - left) * steps, bottom + (top - bottom) * steps)
    return across.ravel(), up.ravel(), colours[..., 0].ravel() == 0


def test_every_plot_draws_awkward_names_on_the_given_axes(forest):
    figure, axes = pyplot.subplots(6)
    drawn = [
        plot.oob_error(forest, ax=axes[0]),
        plot.embedding(forest, X, y, ax=axes[1]),
        plot.decision_boundary(forest, X, y, resolution=5, ax=axes[2]),
        plot.resampling(SMOTE(), X, y, ax=axes[3]),
        plot.confusion(forest, ax=axes[4]),
        plot.importance(oob_importance(forest, X, y), ax=axes[5]),
    ]
    figure.canvas.draw()
    assert drawn == list(axes)
    assert pyplot.get_fignums() == [figure.number]
    for ax in axes[:4]:
        assert all(name in " ".join(texts(ax.get_legend().get_texts())) for name in CLASSES)
    assert [axes[2].get_xlabel(), axes[3].get_ylabel()] == COLUMNS[:2]
    assert texts(axes[4].get_xticklabels()) == texts(axes[4].get_yticklabels()) == list(CLASSES)


def test_the_error_curves_are_the_forests(forest):
    curves = [line.get_ydata() for line in plot.oob_error(forest).lines]
    assert_array_equal(curves, [forest.oob_error_curve_, *forest.oob_class_error_curve_.T])
    (line,) = plot.oob_error(forest, by_class=False).lines
    assert_array_equal(line.get_xdata(), range(1, 31))


def test_a_regressor_has_squared_errors_and_a_colour_scale():
    targets = X["noise"]
    forest = RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, targets)
    assert "squared" in plot.oob_error(forest).get_ylabel()
    assert_array_equal(plot.embedding(forest, X, targets).collections[0].get_array(), targets)


def test_importance_shows_the_top_columns_with_their_errors(forest):
    result = oob_importance(forest, X, y, random_state=0)
    ax, shown = plot.importance(result, top=2), result.ranking[:2]
    assert texts(ax.get_yticklabels())[0] == COLUMNS[1]
    assert ax.yaxis_inverted()
    assert_allclose([bar.get_width() for bar in ax.patches], result.importances_mean[shown])
    lengths = np.ptp(np.array(ax.collections[0].get_segments())[..., 0], axis=1)
    assert_allclose(lengths, 2 * result.standard_errors[shown])


def test_confusion_has_the_truth_in_its_rows():
    ax = plot.confusion(confusion_report([0, 0, 0, 0, 1], [0, 1, 1, 1, 2]))
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "3"
    assert_array_equal(ax.images[0].get_array(), [[0.25, 0.75, 0], [0, 0, 1], [0, 0, 0]])


def test_the_embedding_has_a_series_for_each_class(forest):
    points = embed(forest, X, oob=True)
    ax = plot.embedding(forest, X, y, oob=True)
    for dots, label in zip(ax.collections, CLASSES, strict=True):
        assert_array_equal(dots.get_offsets(), points[y == label])
    assert len(plot.embedding(forest, X).collections[0].get_offsets()) == len(X)


@pytest.mark.parametrize("kind", [RandomForestClassifier, AdaBoostClassifier])
def test_each_panel_shows_the_first_trees_with_other_columns_typical(kind):
    frame = X.assign(level=np.tile(["a", "b", "c", "c"], 30))[["level", *COLUMNS]]
    labels = (frame["level"] == "c") ^ (X.sum(axis=1) > 0)
    forest = kind(n_estimators=6, max_depth=4, random_state=0).fit(frame, labels)
    axes = plot.decision_boundary(
        forest, frame, n_trees=(1, 6), features=("noise", 1), resolution=12
    )
    assert [ax.get_title() for ax in axes] == ["1 tree", "6 trees"]
    median = np.sort(X[COLUMNS[1]])[59]
    for ax, count in zip(axes, (1, 6), strict=True):
        across, up, is_first = regions(ax)
        grid = pd.DataFrame(dict(zip(frame, ["c", up, median, across], strict=True)))
        assert_array_equal(is_first, ~forest[:count].predict(grid))
    assert 0 < is_first.mean() < 1


def test_regions_are_named_when_colours_repeat():
    rows = np.column_stack([np.arange(90) / 10, np.zeros(90)])
    forest = RandomForestClassifier(1, bootstrap=False).fit(rows, np.arange(90) // 10)
    names = plot.decision_boundary(forest, rows, resolution=40).texts
    assert [int(name.get_position()[0]) for name in names] == list(map(int, texts(names)))
    assert len(names) == 9


def test_sparse_and_gpu_rows_with_missing_values_give_the_same_boundary(runtime):
    rows = X.to_numpy(copy=True)
    rows[::9] = np.nan
    forest = RandomForestClassifier(3, random_state=0, device="cuda").fit(rows, y)
    expected, *others = (
        regions(plot.decision_boundary(forest, form, y, resolution=8))
        for form in (rows, sparse.csr_matrix(rows), to_device(rows, runtime.name))
    )
    assert_array_equal(others, [expected] * 2)


@pytest.mark.parametrize(
    ("sampler", "legend"),
    [
        (SMOTE(), ["a: 100 kept", "b: 80 added", "b: 20 kept"]),
        (RandomOverSampler(), ["a: 100 kept", "b: 80 added", "b: 20 kept"]),
        (RandomUnderSampler(), ["a: 80 dropped", "a: 20 kept", "b: 20 kept"]),
    ],
)
def test_resampling_counts_what_is_kept_added_and_dropped(sampler, legend):
    ax = plot.resampling(sampler, X, np.repeat(["a", "b"], [100, 20]))
    assert texts(ax.get_legend().get_texts()) == legend
    assert_array_equal(ax.collections[-1].get_offsets(), X.iloc[100:, :2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_trees": (1, 31)}, "from 1 to the 30 trees"),
        ({"features": ("noise", "other")}, "'other', which is none"),
        ({"features": (2, "noise")}, "two different columns"),
        ({"resolution": 1}, "resolution must be"),
        ({"y": y[1:]}, "120 and 119"),
        ({"y": np.full(120, "z")}, "other than the forest's classes"),
        ({"X": X.assign(noise=np.nan), "features": (0, 2)}, "only missing values"),
        ({"n_trees": (1, 2), "ax": []}, "must hold 2 axes"),
    ],
)
def test_bad_arguments_of_a_boundary_are_named(forest, arguments, message):
    with pytest.raises(ValueError, match=message):
        plot.decision_boundary(forest, **{"X": X, "resolution": 2} | arguments)


def test_what_cannot_be_plotted_is_refused(forest):
    with pytest.raises(ValueError, match="oob_score=True"):
        plot.oob_error(forest[:2])
    with pytest.raises(TypeError, match="oob_importance"):
        plot.importance(forest)
    with pytest.raises(TypeError, match="not numpy.ndarray"):
        plot.oob_error(np.ones(3))
    with pytest.raises(TypeError, match="confusion_report"):
        plot.confusion(np.eye(2))
    with pytest.raises(TypeError, match="classifier, not RandomForestRegressor"):
        plot.decision_boundary(RandomForestRegressor(), X)
    with pytest.raises(ValueError, match="'noise' does not hold plain numbers"):
        plot.resampling(SMOTE(), X.assign(noise="text"), y, features=(0, 2))
    with pytest.raises(ValueError, match="needs two numeric columns"):
        plot.resampling(SMOTE(), X[["noise"]], y)


def test_only_the_plots_need_matplotlib():
    code = (
        "import sys, gpuforest.inspection, gpuforest.metrics\n"
        "assert 'matplotlib' not in sys.modules\n"
        "sys.modules['matplotlib'] = None\n"
        "import gpuforest.plot"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.strip().endswith('pip install "gpuforest[plot]"')


def test_a_rare_class_stands_out_among_9000_points():
    rows = np.random.default_rng(0).normal(size=(9000, 2))
    labels = np.arange(9000) % 200 == 0
    forest = RandomForestClassifier(1, max_depth=1, random_state=0).fit(rows, labels)
    common, rare = plot.decision_boundary(forest, rows, labels, resolution=2).collections
    assert rare.get_sizes() > 5 * common.get_sizes() and rare.zorder > common.zorder
    assert_array_equal(rare.get_edgecolor(), [[0, 0, 0, 1]])


@pytest.fixture(scope="module")
def mixed():
    table, target = mixed_table(120)
    return RandomForestRegressor(2, max_features=3, random_state=0).fit(table, target), table


def test_dependence_and_trees_draw_awkward_names_on_the_given_axes():
    table = X.assign(noise=np.where(y == CLASSES[0], "$p^^q$", r"_$\nothing$"))
    forest = RandomForestClassifier(1, max_features=None, random_state=0).fit(table, y)
    figure, axes = pyplot.subplots(3)
    drawn = [
        plot.partial_dependence(forest, table, "noise", target=CLASSES[0], ax=axes[0]),
        plot.partial_dependence(forest, table, (0, 1), target=CLASSES[0], ax=axes[1]),
        plot.tree(forest, ax=axes[2]),
    ]
    figure.canvas.draw()
    assert drawn == list(axes) and pyplot.get_fignums() == [figure.number]
    assert texts(axes[0].get_xticklabels()) == ["$p^^q$", r"_$\nothing$"]
    assert axes[0].get_ylabel() == "Probability of $x__y$"
    assert [axes[1].get_xlabel(), axes[1].get_ylabel()] == COLUMNS[:2]
    assert all(name in " ".join(texts(axes[2].texts)) for name in CLASSES)


@pytest.mark.parametrize("name", mixed_table(1)[0])
def test_a_curve_of_any_type_has_its_values_and_a_place_for_missing_ones(mixed, name):
    expected = partial_dependence(*mixed, name, "both", grid_resolution=5)
    ax = plot.partial_dependence(*mixed, name, "both", grid_resolution=5)
    across, up = np.concatenate([line.get_xydata() for line in ax.lines]).T
    assert_array_equal(up, expected.average[0])
    assert (np.diff(across) > 0).all() and ax.get_xlabel().startswith(name)
    last = [*ax.get_xticklabels(), *ax.get_xticklabels(minor=True)][-1]
    assert (last.get_text(), last.get_position()[0]) == ("missing", across[-1])
    curves = np.array(ax.collections[0].get_segments())[..., 1]
    assert_array_equal(curves, expected.individual[0, ::2, : curves.shape[1]])


def test_times_lie_at_their_dates_or_in_a_named_unit(mixed):
    for name, value, place, label in [
        ("day", "2021-03-05", dates.date2num(np.datetime64("2021-03-05")), "day"),
        ("wait", pd.Timedelta("30min"), 30, "wait (minutes)"),
    ]:
        ax = plot.partial_dependence(*mixed, name, custom_values={name: [value]})
        assert (ax.lines[0].get_xdata(), ax.get_xlabel()) == (pytest.approx(place), label)


def test_a_level_that_the_fit_never_saw_keeps_its_name(mixed):
    ax = plot.partial_dependence(*mixed, "text", custom_values={"text": ["car", "cra", None]})
    assert texts(ax.get_xticklabels()) == ["car", "cra (unseen)", "missing"]


def test_a_forest_of_scikit_learn_has_curves_and_a_tree():
    forest = RandomForestClassifier(1, max_depth=1, random_state=0).fit(X, y)
    for draw in (plot.tree, lambda model: plot.partial_dependence(model, X, 0)):
        ours, theirs = draw(forest), draw(forest.to_sklearn())
        assert_array_equal(theirs.lines[0].get_xydata(), ours.lines[0].get_xydata())
        assert texts(theirs.texts) == texts(ours.texts)


def test_two_columns_are_colours_on_one_scale_with_the_first_across(mixed):
    (expected,) = partial_dependence(*mixed, ("float", "text"), grid_resolution=6).average
    numbers, missing = plot.partial_dependence(*mixed, (0, 2), grid_resolution=6).collections
    assert_array_equal(np.hstack([numbers.get_array(), missing.get_array()]), expected.T)
    assert numbers.get_clim() == missing.get_clim() == (expected.min(), expected.max())


def test_each_of_several_classes_has_a_curve_unless_one_is_chosen():
    labels = np.array(["a", "b", "c"])[np.digitize(X["noise"], [-0.5, 0.5])]
    forest = RandomForestClassifier(2, random_state=0).fit(X, labels)
    expected, ax = partial_dependence(forest, X, 2).average, plot.partial_dependence(forest, X, 2)
    assert_array_equal([line.get_ydata() for line in ax.lines], expected)
    assert texts(ax.get_legend().get_texts()) == ["a", "b", "c"]
    (line,) = plot.partial_dependence(forest, X, 2, target="b").lines
    assert_array_equal(line.get_ydata(), expected[1])
    for options in ({"kind": "both"}, {"target": "d"}):
        with pytest.raises(ValueError, match="target must be one curve to show, such as a, b, c"):
            plot.partial_dependence(forest, X, 2, **options)
    with pytest.raises(ValueError, match="needs one column"):
        plot.partial_dependence(forest, X, (0, 1), "both")


def test_a_target_picks_an_output_or_one_of_its_classes():
    both = np.column_stack([X["noise"] > 0, X[COLUMNS[0]] > 0]) * 1
    for kind, target, label in [
        (RandomForestRegressor, 1, "Prediction of output 1"),
        (RandomForestClassifier, (1, 1), "Probability of 1 in output 1"),
    ]:
        forest = kind(2, random_state=0).fit(X, both)
        ax = plot.partial_dependence(forest, X, 0, target=target)
        assert_array_equal(ax.lines[0].get_ydata(), partial_dependence(forest, X, 0).average[1])
        assert ax.get_ylabel() == label
        assert "," in plot.tree(forest, max_depth=0).texts[0].get_text().splitlines()[1]


@pytest.mark.parametrize(("n_terms", "size"), [(1, None), (2, None), (1, (5, 4))])
def test_a_trees_boxes_hold_its_rules_and_do_not_overlap(n_terms, size):
    table, target = mixed_table(120)
    forest = RandomForestRegressor(2, feature_combinations=n_terms, random_state=0)
    forest.fit(table, target)
    ax = plot.tree(forest, 1, ax=size and pyplot.subplots(figsize=size)[1])
    ax.figure.canvas.draw()
    boxes = [text for text in ax.texts if text.get_bbox_patch()]
    rules = [line.strip("| ").split(" -> ")[0] for line in tree_text(forest, 1, 3).splitlines()]
    shown = [" ".join(text.split("\n→")[0].split()) for text in texts(boxes)]
    assert shown[1:] == [rule for rule in rules if not rule.startswith("rank(")]
    frames = [box.get_bbox_patch().get_window_extent() for box in boxes]
    assert [frame.count_overlaps(frames) for frame in frames] == [1] * len(frames)
    assert all(ax.figure.bbox.contains(*corner) for frame in frames for corner in frame.corners())


def test_a_tree_too_large_for_a_picture_is_refused():
    rows = np.arange(600.0)[:, None]
    forest = RandomForestRegressor(1, bootstrap=False).fit(rows, rows[:, 0])
    with pytest.raises(ValueError, match="over 511 nodes.*tree_text"):
        plot.tree(forest, max_depth=None)
    assert not pyplot.get_fignums()
