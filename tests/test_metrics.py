"""The confusion report. Quoted numbers are those of caret 6.0."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from gpuforest._tables import to_device
from gpuforest.metrics import confusion_report

IRIS = [[10, 0, 0], [0, 7, 1], [0, 2, 9]]
BINARY = [[231, 27], [12, 74]]


def report_of(matrix, **arguments):
    cells = np.repeat(np.arange(np.size(matrix)), np.ravel(matrix))
    return confusion_report(*np.divmod(cells, len(matrix)), range(len(matrix)), **arguments)


@pytest.mark.parametrize(
    ("matrix", "kappa", "interval", "p_value", "mcnemar"),
    [
        (IRIS, 0.844364937388, (0.726484802108, 0.978136263170), 1.05928801668e-8, nan),
        (BINARY, 0.714285714286, (0.848286840550, 0.918127935075), 1.8272505738e-10, 0.02497467929),
        ([[40, 5], [5, 30]], 0.746031746032, (0.782110865931, 0.938397903442), 1.657440632e-9, 1),
        ([[30, 0], [0, 20]], 1, (0.928878263536, 1), 8.08281277465e-12, nan),
        ([[0, 7], [4, 0]], -0.861538461538, (0, 0.284914152918), 1, 0.546493595407),
        (
            [[15, 2, 3], [1, 12, 2], [0, 0, 0]],
            0.597122302158,
            (0.598636743893, 0.895789568052),
            0.0113424357368,
            0.148954006711,
        ),
    ],
)
def test_the_overall_statistics_are_those_of_caret(matrix, kappa, interval, p_value, mcnemar):
    report = report_of(matrix)
    assert_array_equal(report.matrix, matrix)
    assert_allclose(
        [report.kappa, *report.accuracy_interval, report.accuracy_p_value, report.mcnemar_p_value],
        [kappa, *interval, p_value, mcnemar],
        rtol=1e-9,
    )


def test_the_statistics_of_a_class_are_counted_against_the_rest():
    report = report_of(IRIS)
    assert report.no_information_rate == 11 / 29
    assert {name: values[1] for name, values in report.by_class.items()} == pytest.approx(
        {
            "sensitivity": 7 / 8,
            "specificity": 19 / 21,
            "pos_pred_value": 7 / 9,
            "neg_pred_value": 19 / 20,
            "precision": 7 / 9,
            "recall": 7 / 8,
            "f1": 14 / 17,
            "prevalence": 8 / 29,
            "detection_rate": 7 / 29,
            "detection_prevalence": 9 / 29,
            "balanced_accuracy": (7 / 8 + 19 / 21) / 2,
        }
    )


@pytest.mark.parametrize(
    "prevalence", [[0.98, 0.02], {1: 0.02, 0: 0.98}, pd.Series({1: 0.02, 0: 0.98})]
)
def test_an_outside_prevalence_moves_the_predictive_values(prevalence):
    by_class = report_of(BINARY, prevalence=prevalence).by_class
    caught, accused = 0.02 * 74 / 86, 0.98 * 27 / 258
    assert by_class["pos_pred_value"][1] == pytest.approx(caught / (caught + accused))
    assert by_class["precision"][1] == 74 / 101


@pytest.mark.filterwarnings("error")
def test_what_is_undefined_is_nan_without_a_warning():
    by_class = report_of([[15, 2, 3], [1, 12, 2], [0, 0, 0]]).by_class
    found = [by_class[name][2] for name in ("precision", "sensitivity", "pos_pred_value", "f1")]
    assert_array_equal(found, [0, nan, nan, nan])
    single = report_of([[4]])
    assert_array_equal([single.accuracy, single.kappa, single.mcnemar_p_value], [1, nan, nan])


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from("abcd")] * 2), max_size=40))
def test_it_agrees_with_scikit_learn(pairs):
    truth, found = zip(*pairs, ("a", "b"), strict=True)
    report = confusion_report(pd.Series(truth, dtype="category"), found)
    assert_array_equal(report.matrix, metrics.confusion_matrix(truth, found))
    assert report.kappa == pytest.approx(metrics.cohen_kappa_score(truth, found))
    expected = metrics.precision_recall_fscore_support(truth, found, zero_division=nan)
    assert_allclose([report.by_class["precision"], report.by_class["recall"]], expected[:2])


def test_labels_set_the_order_and_may_add_classes():
    report = confusion_report(["a", "b", "b"], ["a", "a", "b"], labels=["b", "c", "a"])
    assert report.matrix.tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 1]]


def test_gpu_labels_are_read(runtime):
    labels = to_device(np.array([0, 1, 1]), runtime.name)
    assert confusion_report(labels, [0.0, 1.0, 0.0]).matrix.tolist() == [[1, 0], [1, 1]]


def test_it_prints_every_class_unless_one_is_positive():
    def line(report, start):
        return next(row for row in str(report).splitlines() if row.startswith(start)).split()[1:]

    assert line(report_of(BINARY), "Sensitivity") == ["0.8953", "0.8605"]
    rare = confusion_report(["no"] * 98 + ["yes"] * 2, ["no"] * 100)
    assert (line(rare, "Class"), line(rare, "Recall")) == (["no", "yes"], ["1.0000", "0.0000"])
    assert line(report_of(BINARY, positive=1), "Sensitivity") == ["0.8605"]
    assert line(report_of(IRIS), "Sensitivity") == ["1.0000", "0.8750", "0.8182"]
    assert line(report_of(IRIS), "2") == ["0", "2", "9"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_pred": [0]}, "2 and 1 labels"),
        ({"y_true": [], "y_pred": []}, "not be empty"),
        ({"y_pred": ["0", "1"]}, "such as 0, but y_pred such as '0'"),
        ({"y_pred": [0.2, 0.9]}, "continuous"),
        ({"y_pred": [0, nan]}, "NaN"),
        ({"labels": [0, 2]}, "y_true holds 1, which is not among"),
        ({"labels": [0, 1, 1]}, "each class once"),
        ({"positive": "yes"}, "positive holds 'yes'"),
        ({"prevalence": {0: 0.5}}, "prevalence must give"),
        ({"prevalence": [2, -1]}, "prevalence must give"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        confusion_report(**{"y_true": [0, 1], "y_pred": [1, 1]} | arguments)


def test_predictions_may_be_codes_that_look_like_fractions():
    codes = [f"250.{n:03}" for n in range(150)]
    report = confusion_report(pd.Series(codes, dtype="category"), np.array(codes, object))
    assert report.accuracy == 1
