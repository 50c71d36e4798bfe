"""A scikit-learn user changes one import."""

import dataclasses
import inspect
import pydoc

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context, ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from tests.forest.common import ESTIMATORS, LABELS, NORMAL, classifier, regressor

FORESTS = [estimator(3, random_state=0, device="cpu") for estimator in ESTIMATORS]
FRAME = pd.DataFrame({"size": NORMAL[:, 0], "noise": NORMAL[:, 2]}).assign(
    colour=np.array(["red", "blue", "green"])[np.digitize(NORMAL[:, 1], [-0.5, 0.5])]
)


def excused_checks(forest):
    """scikit-learn excuses its own forests from these, where they draw bags."""
    reason = "a bag does not draw a weighted row as it draws a repeated one"
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, reason) if forest.bootstrap else {}


@estimator_checks.parametrize_with_checks(FORESTS, expected_failed_checks=excused_checks)
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)


@pytest.mark.parametrize("forest", FORESTS, ids=lambda forest: type(forest).__name__)
def test_column_names_are_checked_as_scikit_learn_does(forest):
    estimator_checks.check_dataframe_column_names_consistency("forest", clone(forest))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_parameter_of_scikit_learns_is_taken_with_its_default(estimator):
    theirs = inspect.signature(getattr(ensemble, estimator.__name__)).parameters
    ours = inspect.signature(estimator).parameters
    own_defaults = {"categorical_features": "from_dtype"}  # theirs is None until release 1.13
    for name, parameter in theirs.items():
        default = own_defaults.get(name, parameter.default)
        assert (ours[name].default, ours[name].kind) == (default, parameter.kind), name
    assert not dataclasses.is_dataclass(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_help_describes_each_parameter_and_its_default(estimator):
    text = pydoc.getdoc(estimator).partition("Parameters")[2].partition("Attributes")[0]
    entries = dict(line.split(" : ") for line in text.splitlines() if " : " in line)
    assert {name: entry.rpartition("default=")[2] for name, entry in entries.items()} == {
        name: repr(default) for name, default in estimator().get_params().items()
    }


def test_a_search_over_a_pipeline_finds_the_deeper_forest():
    pipeline = make_pipeline(StandardScaler(), classifier())
    search = GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [1, 6]}, cv=2)
    assert list(search.fit(NORMAL, LABELS).best_params_.values()) == [6]


def test_a_search_may_choose_between_forests_and_pass_weights():
    forests = [regressor(max_depth=1), regressor(max_depth=6)]
    search = GridSearchCV(Pipeline([("forest", forests[0])]), {"forest": forests}, cv=2)
    search.fit(FRAME, NORMAL[:, 0], forest__sample_weight=np.arange(1000) % 3)
    assert search.best_index_ == 1


@pytest.mark.parametrize("forest", FORESTS, ids=lambda forest: type(forest).__name__)
def test_routed_groups_go_to_the_splitter_alone(forest):
    groups = np.arange(200) % 9
    expected = cross_val_score(forest, NORMAL[:200], LABELS[:200], groups=groups, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        found = cross_val_score(
            forest, NORMAL[:200], LABELS[:200], cv=GroupKFold(3), params={"groups": groups}
        )
    assert found.tolist() == expected.tolist()


def test_routed_groups_reach_a_forest_that_asks_for_them():
    with config_context(enable_metadata_routing=True):
        found = cross_validate(
            classifier().set_fit_request(groups=True), NORMAL, LABELS, cv=GroupKFold(2),
            params={"groups": np.arange(1000) // 10}, return_estimator=True,
        )  # fmt: skip
    draws = np.bincount(found["estimator"][0].estimators_samples_[0], minlength=500)
    assert (draws.reshape(50, 10) == draws[::10, None]).all()


def test_calibration_mends_the_probabilities_of_a_small_forest():
    forest, halves = classifier(), (slice(500), slice(500, None))
    losses = [
        log_loss(
            LABELS[halves[1]],
            model.fit(FRAME[halves[0]], LABELS[halves[0]]).predict_proba(FRAME[halves[1]]),
        )
        for model in (forest, CalibratedClassifierCV(forest, cv=2))
    ]
    assert losses[1] < 0.4 < losses[0]


def test_permutation_importance_finds_the_columns_that_matter():
    forest = classifier("cpu", 10, max_depth=4).fit(FRAME, LABELS)
    found = permutation_importance(forest, FRAME, LABELS, n_repeats=2, random_state=0)
    size, noise, colour = found.importances_mean
    assert min(size, colour) > 0.1 > 0.02 > noise


def test_partial_dependence_is_drawn_for_numbers_and_categories():
    figure = pytest.importorskip("matplotlib.figure")
    forest = regressor(max_depth=5).fit(FRAME, NORMAL[:, 0] + NORMAL[:, 1])
    display = PartialDependenceDisplay.from_estimator(
        forest,
        FRAME,
        ["size", "colour"],
        categorical_features=["colour"],
        grid_resolution=4,
        ax=figure.Figure().subplots(1, 2),
    )
    size, colour = display.pd_results
    assert (np.diff(size.average[0]) > 0.5).all()
    assert colour.grid_values[0][colour.average[0].argsort()].tolist() == ["red", "blue", "green"]
