"""The tests that scikit-learn installs, run on the patched forests. `pytest -s` prints counts."""

import re
from collections import Counter
from xml.etree import ElementTree

import pytest
import sklearn

from tests.test_patching import run_script

VERSION = "1.9.1"
MODULES = ["sklearn.ensemble.tests.test_forest", "sklearn.tree.tests.test_monotonic_tree"]
# Cases that use none of our classes.
OTHERS = [
    "DecisionTree", "ExtraTreeClassifier", "ExtraTreeRegressor", "RandomTreesEmbedding",
    "random_trees", "random_hasher", "test_assert_",
]  # fmt: skip
# Some cases draw from NumPy's global generator.
RUNNER = "import sys, numpy, pytest; numpy.random.seed(0); pytest.main(sys.argv[1:])"

# Each reason has a pattern for the failure's message, then patterns for the start of cases' names
# after "test_". A case belongs to the first reason that names it.
FAILURES = {
    "a name that scikit-learn has deprecated": ("criterion must be|DID NOT WARN", ".*friedman_mse"),
    "a limit: balanced_subsample takes one output": (
        'Use class_weight="balanced"',
        "class_weight_balanced_and_bootstrap_multi_output.RandomForest",
    ),
    "wording": (
        "Regex pattern did not match",
        "bad_monotonic_cst_raises",
        "forest_oob_score_requires_bootstrap",
        "forest_y_sparse",
        "unfitted_feature_importances",
        "warm_start_equal_n_estimators",
    ),
    "a private name": (
        r"no attribute '_|sklearn\.tree\._criterion",
        "class_weights_forest",
        "max_samples_geq_one",
        "mse_criterion_object_segfault_smoke_test",
        "oob_not_computed_twice",
        "validate_y_class_weight",
    ),
    "a random stream: a share of 1/6 in 500 trees is 0.206": ("0.2 > 0.206", "distribution"),
    "a random stream: no tree can be refitted on its bag, whose rows are also int64": (
        "int64",
        "estimators_samples",
    ),
    "a random stream: a tree's bag does not follow from its random_state": (
        "Not equal to tolerance",
        "forest_multioutput_integral_regression_target",
    ),
    "a random stream: two scores of 150 rows each differ by 0.127": (
        "abs_diff=0.126",
        "forest_classifier_oob.True-X3-.*RandomForest",
    ),
    "a gain: out-of-bag results for several outputs of many classes": (
        "DID NOT RAISE",
        "classifier_error_oob_score_multiclass_multioutput",
    ),
    "a gain: a warm start refuses other outputs than the fitted ones": (
        "needs the same outputs|DID NOT WARN",
        "class_weight_errors",
    ),
    "a gain: max_samples works without bootstrap": ("DID NOT RAISE", "max_samples_bootstrap"),
    "a gain: a small fit uses threads, not joblib's workers": ("assert 0 > 0", "backend_respected"),
}


def listed_reason(name):
    for reason, (_, *cases) in FAILURES.items():
        if any(re.match(f"test_{case}", name) for case in cases):
            return reason
    return None


@pytest.mark.skipif(
    sklearn.__version__ != VERSION, reason=f"the list of failures is for scikit-learn {VERSION}"
)
def test_each_case_passes_or_fails_for_its_listed_reason(tmp_path):
    report = tmp_path / "report.xml"
    options = ["-q", "--tb=no", "-p", "no:cacheprovider", f"--junitxml={report}"]
    chosen = " and ".join(f"not {name}" for name in OTHERS)
    done = run_script(tmp_path, RUNNER, *options, "-k", chosen, "--pyargs", *MODULES)
    assert report.exists(), done.stdout + done.stderr

    counts, surprises, names = Counter(), [], []
    for case in ElementTree.parse(report).iter("testcase"):
        name, outcome = case.get("name"), case.find("*[@message]")
        reason = listed_reason(name)
        if outcome is None:
            if reason:
                surprises.append(f"{name} passes, but is listed under {reason!r}")
        elif outcome.tag == "skipped":
            reason = "skipped by scikit-learn"
        elif not (reason and re.search(FAILURES[reason][0], outcome.get("message"))):
            surprises.append(f"{name} fails, listed under {reason!r}: {outcome.get('message')}")
        counts[reason or "passed"] += 1
        names.append(name)
    for _, *cases in FAILURES.values():
        stale = [c for c in cases if not any(re.match(f"test_{c}", name) for name in names)]
        surprises += [f"no case is named {case!r}" for case in stale]

    print("", *(f"{count:4} {reason}" for reason, count in counts.most_common()), sep="\n")
    assert not surprises, "\n".join(surprises)
