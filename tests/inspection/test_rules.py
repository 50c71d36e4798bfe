"""A reader who follows the text of a tree reaches the leaf that the tree does."""

import ast
import datetime as dt
import re
from decimal import Decimal
from itertools import takewhile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError

from gpuforest import AdaBoostClassifier, ExtraTreesRegressor, IsolationForest, from_sklearn
from gpuforest.inspection import tree_text
from tests.forest.common import LABELS, NORMAL, ONE_TREE, classifier, column, regressor
from tests.inspection.mixed_table import mixed_table

READ = {
    "day": pd.Timestamp,
    "instant": pd.Timestamp,
    "wait": pd.Timedelta,
    "clock": dt.time.fromisoformat,
    "serial": int,
}
TERM = re.compile(r"(-? ?[\d.e+-]+) \* (days)?\((rank\(\w+\)|\w+) ([-+]) (.+?)\)")
UNCENTRED = re.compile(r"\* (?!days\()(rank\(\w+\)|\w+)")


def lines_of(X, y, make=regressor, **options):
    return tree_text(make(**ONE_TREE | options).fit(X, y)).splitlines()


def combine(formula, X, ranks):
    total, formula = 0, UNCENTRED.sub(r"* (\1 - 0)", formula)
    for number, (factor, days, name, sign, centre) in enumerate(TERM.findall(formula)):
        if name in ranks:
            values = X[name[5:-1]].astype(object).map(ranks[name]).astype(float)
        else:
            values = X[name]
        if name == "clock":
            values, centre = pd.to_timedelta(values.map(str, "ignore")), pd.Timedelta(centre)
        elif name == "serial":
            values, centre = values - 2**60, float(Decimal(centre) - 2**60)
        else:
            centre = READ.get(name, float)(centre)
        gaps = values - centre if sign == "-" else values + centre
        term = float(factor.replace(" ", "")) * (gaps / pd.Timedelta("1D") if days else gaps)
        total = total + term.astype(float).fillna(0 if number else np.nan)
    return total


def obey(rule, X, ranks):
    if found := re.fullmatch(r"(\w+) is (not )?missing", rule):
        return X[found[1]].isna().to_numpy() ^ bool(found[2])
    rule, takes_missing = re.subn(r" or (\w+ is )?missing$", "", rule)
    subject, sign, limit = re.fullmatch(r"(.+?) (<=|>|in) (.+)", rule).groups()
    values = X[subject] if subject in X else combine(subject, X, ranks)
    if sign == "in":
        obeys = values.dropna().isin(ast.literal_eval(limit))
    else:
        obeys = (values.dropna() <= READ.get(subject, float)(limit)) ^ (sign == ">")
    return obeys.reindex(X.index, fill_value=bool(takes_missing)).to_numpy(bool)


def follow(text, X):
    """Each row's predicted number. Every row must end in exactly one leaf."""
    lines = list(takewhile(lambda line: not line.startswith("rank("), text.splitlines()))
    ranks = {
        name: ast.literal_eval("{" + levels.replace(" = ", ": ") + "}")
        for name, levels in (line.split(": ") for line in text.splitlines()[len(lines) :])
    }
    path, predicted, n_ends = [np.ones(len(X), bool)], np.zeros(len(X)), np.zeros(len(X))
    for line in lines:
        depth = line.count("|   ")
        rule, _, outcome = line[4 * depth :].partition(" -> ")
        path[depth + 1 :] = [path[depth] & obey(rule, X, ranks)]
        if outcome:
            predicted[path[-1]], n_ends = float(outcome.split()[0]), n_ends + path[-1]
    assert_array_equal(n_ends, 1)
    return predicted


def test_a_tree_is_written_with_names_levels_dates_and_missing_values():
    X = pd.DataFrame(
        {
            "purpose": ["car"] * 4 + ["home"] * 4 + ["boat"] * 4 + [None] * 4,
            "since": ["2020-01-01", "2020-01-01", "2020-01-04", None] * 4,
        }
    )
    y = ["no", "no", "yes", "yes"] * 2 + ["never"] * 8
    forest = classifier(**ONE_TREE).fit(pd.concat([X] * 5), y * 5)
    assert sorted(tree_text(forest).splitlines()) == [
        "purpose in {'boat'} or missing -> never 100% (40 rows)",
        "purpose in {'car', 'home'}",
        "|   since <= 2020-01-02 -> no 100% (20 rows)",
        "|   since > 2020-01-02 or missing -> yes 100% (20 rows)",
    ]
    assert "'home'} -> no 50% (40 rows in 2 leaves)" in tree_text(forest, max_depth=1)
    assert tree_text(forest, max_depth=0) == "all rows -> never 50% (80 rows in 3 leaves)"


@settings(max_examples=6)
@given(st.integers(0, 99), st.sampled_from([regressor, ExtraTreesRegressor]))
def test_the_rules_send_each_row_to_its_leaf_whatever_its_types(seed, make):
    X, y = mixed_table(seed=seed)
    forest = make().set_params(n_estimators=2, max_depth=6, max_features=2, random_state=seed)
    forest.fit(X, y)
    rows = pd.concat([X, mixed_table(seed=seed + 1)[0]], ignore_index=True)
    assert_allclose(follow(tree_text(forest, 1), rows), forest[1].predict(rows), 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_formulas_of_oblique_splits_send_each_row_to_its_leaf(seed):
    X, y = mixed_table(seed=seed)
    forest = regressor(n_estimators=1, max_depth=5, feature_combinations=3).fit(X, y)
    text = tree_text(forest)
    assert all(word in text for word in ("days(", "rank(text)", "rank(grade)", "serial -"))
    assert_allclose(follow(text, X), forest.predict(X), 1e-5)


@pytest.mark.parametrize(
    ("values", "limit"),
    [
        ([0.1, 0.3], "0.2"),
        ([-1, 1], "0"),
        ([1e-9, 3e-9], "2e-09"),
        ([1, 1 + 2**-40], "1.0000000000004547"),
        ([1_700_000_060, 1_700_000_070], "1700000064"),
        ([2**62 + 1, 2**62 + 2], str(2**62 + 1)),
        (np.array([1, 3], "M8[ns]"), "1970-01-01T00:00:00.000000002"),
    ],
)
def test_a_limit_has_the_digits_that_tell_its_sides_apart(values, limit):
    assert lines_of(column(values), [0, 1])[0].startswith(f"x0 <= {limit} ")


def test_a_split_of_the_missing_values_says_so_once():
    assert lines_of(column([1, 2, np.nan]), [0, 1, 9]) == [
        "x0 is not missing",
        "|   x0 <= 1.5 -> 0 (1 row)",
        "|   x0 > 1.5 -> 1 (1 row)",
        "x0 is missing -> 9 (1 row)",
    ]


def test_a_formula_has_no_term_that_is_always_zero():
    levels = np.where(NORMAL[:200, 1] > 0, "x", "y")
    X = pd.DataFrame({"a": NORMAL[:200, 0], "constant": 1.0, "t": levels})
    forest = IsolationForest(n_estimators=4, feature_combinations=3, random_state=0).fit(X)
    assert (forest.trees_.term_weights == 0).any()
    for tree in range(4):
        text = tree_text(forest, tree)
        assert "* (a " in text and not re.search(r"(?<![\d.])0 \*|\(constant", text)


def test_rare_levels_are_counted_and_not_named():
    shops = [*range(150), *list(range(20)) * 9]
    text = "".join(lines_of(pd.DataFrame({"shop": [f"s{n}" for n in shops]}), np.less(shops, 9)))
    assert "'s8'" in text and "'s149'" not in text
    assert sum(map(int, re.findall(r"(\d+) rare level", text))) == 130


def test_names_cannot_break_a_line_or_steer_a_terminal():
    X = pd.DataFrame({"a\nb": ["x\x1b[2J", "y\nz"] * 20})
    first, second = sorted(lines_of(X, ["p\tq", "r"] * 20, classifier))
    assert first.startswith(r"'a\nb' in {'x\x1b[2J'}") and r"-> 'p\tq' 100%" in first
    assert second.startswith(r"'a\nb' in {'y\nz'}")


def test_a_tree_deeper_than_pythons_stack_is_written():
    X = column(np.arange(1100.0))
    theirs = RandomForestRegressor(**ONE_TREE).fit(X, np.arange(1100) % 2)
    lines = tree_text(from_sklearn(theirs, "cpu")).splitlines()
    assert len(lines) == 2 * 1099 and max(line.count("|") for line in lines) > 1000


def test_a_boosted_tree_shows_its_votes_and_a_gpu_tree_is_fetched(device):
    model = AdaBoostClassifier(n_estimators=2, device=device).fit(NORMAL[:99], LABELS[:99])
    assert sorted(re.findall(r"-> (.*) \(", tree_text(model, -1))) == ["False", "True"]


def test_a_leaf_has_an_outcome_for_each_output():
    X, Y = column([0, 1, 1, 1]), np.array([[1, 5], [2, 6], [2, 6], [2, 9]])
    assert lines_of(X, Y)[1].endswith("-> 2, 7 (3 rows)")
    assert lines_of(X, Y, classifier)[1].endswith("-> 2 100%, 6 67% (3 rows)")


def test_only_a_pure_node_has_all_of_a_class():
    assert lines_of(np.zeros((999, 1)), np.arange(999) > 0, classifier) == [
        "all rows -> True 99% (999 rows)"
    ]


def test_predictions_far_from_zero_have_the_digits_that_tell_them_apart():
    X = np.arange(3.0)[:, None]
    forest = regressor(bootstrap=False).fit(X, np.column_stack([1.7e9 + X / 4, X / 3]))
    outcomes = [line.split("-> ")[1] for line in tree_text(forest).splitlines() if "->" in line]
    expected = ["1700000000, 0", "1700000000.25, 0.333333", "1700000000.5, 0.666667"]
    assert outcomes == [f"{outcome} (1 row)" for outcome in expected]


def test_a_tree_of_scikit_learn_is_written_like_ours():
    X = np.arange(4.0)[:, None]
    forest = ensemble.RandomForestRegressor(1, bootstrap=False).fit(X, [1, 1, 5, 5])
    assert tree_text(forest) == "x0 <= 1.5 -> 1 (2 rows)\nx0 > 1.5 or missing -> 5 (2 rows)"


def test_bad_arguments_are_named():
    forest = regressor(max_depth=1).fit(NORMAL, LABELS)
    with pytest.raises(IndexError, match="no tree 3 in a forest of 3"):
        tree_text(forest, 3)
    with pytest.raises(ValueError, match="max_depth must be"):
        tree_text(forest, max_depth=-1)
    for tree in (slice(2), "0", None):
        with pytest.raises(TypeError, match="tree must be an integer"):
            tree_text(forest, tree)
    with pytest.raises(TypeError, match="not sklearn"):
        tree_text(forest.to_sklearn()[0])
    with pytest.raises(NotFittedError):
        tree_text(regressor())


def test_a_tree_that_scikit_learn_cannot_hold_points_here():
    with pytest.raises(ValueError, match="tree_text"):
        _ = regressor(feature_combinations=2).fit(NORMAL[:50], LABELS[:50]).estimators_[0].tree_
