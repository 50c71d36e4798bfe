"""Write the forests' signatures and docstrings from one declaration of each parameter."""

import inspect
from dataclasses import KW_ONLY, make_dataclass
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)

_COLUMNS = '{"sqrt", "log2", "log2+1"}, int, float or None'
# Each parameter's type, then its meaning. The default comes from the class.
_PARAMETERS = {
    "n_estimators": "int\nThe number of trees.",
    "default_quantiles": """float, list of float or "mean"
        What `predict` gives unless it is asked for other quantiles.""",
    "criterion": """str
        The impurity that splits reduce: "gini", or "entropy" (also called "log_loss"), for a
        classifier, and "squared_error", "absolute_error" or "poisson" for a regressor.""",
    "max_depth": "int or None\nThe greatest depth of a tree; None sets no limit.",
    "min_samples_split": """int or float
        The fewest distinct rows in a node that is split. A float is a share of all rows.""",
    "min_samples_leaf": """int or float
        The fewest distinct rows in a leaf. A float is a share of all rows.""",
    "min_weight_fraction_leaf": "float\nThe least share of its tree's weight that a leaf holds.",
    "max_features": f"""{_COLUMNS}
        The candidates tried at each node: a rule, a count, a share of the tree's columns, or
        None for all. A node that none of them can split tries more.""",
    "max_features_per_tree": f"""{_COLUMNS}
        The random columns that each tree is limited to. None is all of them.""",
    "feature_combinations": """int
        The columns in a candidate. Above 1, splits are oblique, on random linear combinations of
        standardised columns, and a count in `max_features` may exceed the columns.""",
    "categorical_features": """"from_dtype", None, or names, positions or a mask of columns
        The columns whose values have no order. "from_dtype" takes text and categories.""",
    "max_leaf_nodes": """int or None
        The most leaves in a tree, which keeps its splits best first. None sets no limit.""",
    "min_impurity_decrease": """float
        The least decrease in impurity, times the node's share of weight, that a split brings.""",
    "ccp_alpha": "float\nThe cost of a leaf in minimal cost-complexity pruning.",
    "bootstrap": "bool\nWhether each tree draws its rows with replacement.",
    "max_samples": """int, float or None
        The rows, or groups, that each tree draws, with or without replacement: a count, a share,
        or None for as many as there are. Weights may leave fewer.""",
    "class_weight": """dict, list of dict, "balanced", "balanced_subsample" or None
        A weight for each label, of each output. "balanced" gives the classes equal weight in the
        table, and "balanced_subsample" in each bag, for one output only. They steer the draws, as
        `sample_weight` does.""",
    "sampler": """sampler or None
        One from `gpuforest.sampling`, applied inside each bag, so out-of-bag results stay honest.
        It uses the forest's device and categorical columns, and standardised distances.""",
    "voting": """{"soft", "hard"}
        Whether a tree contributes its leaf's class shares, or one vote for the largest.""",
    "warm_start": "bool\nWhether `fit` keeps the fitted trees and adds more, up to `n_estimators`.",
    "oob_score": """bool or callable
        Whether `fit` scores each row with the trees that did not draw it. A callable
        `metric(y_true, y_pred)` replaces accuracy or R² in `oob_score_`.""",
    "monotonic_cst": """list, dict or None
        For each column, or by column name: 1 if predictions may only rise with it, -1 if they may
        only fall, or 0. With two classes, this is the probability of the second.""",
    "n_jobs": """int or None
        Cores to use on the CPU, counted as in scikit-learn. It never changes a result.""",
    "random_state": """int, RandomState, Generator or None
        An integer fixes the forest bit for bit, on every device.""",
    "verbose": "int\nAbove 0, `fit` shows a progress bar.",
    "device": """str
        Where to fit and predict: "cpu", "cuda", "cuda:N", or "auto" for a working GPU if there
        is one and else the CPU.""",
}
_DIFFERENCES = """\
Unlike scikit-learn's, it takes text, categories and dates as they are, never casts X to float32,
returns GPU arrays for GPU arrays, and grows the same trees on every device."""
_ATTRIBUTES = """\
classes_ : ndarray of shape (n_classes,)
    The sorted labels, for a classifier. Several outputs have a list of such arrays.
n_features_in_, n_outputs_ : int
feature_names_in_ : ndarray of shape (n_features,)
    Only after a fit on a data frame whose column names are strings.
feature_importances_ : ndarray of shape (n_features,)
estimators_ : sequence of forests
    Each tree as a forest of its own.
estimators_samples_ : list of ndarray
    The rows in each tree's bag.
oob_score_ : float
    With `oob_score`, as are `oob_error_curve_` and `oob_tree_errors_`. A classifier also has
    `oob_decision_function_`, `oob_class_error_curve_` and `oob_confusion_`, and a regressor
    `oob_prediction_`.
device_ : str
    Where the forest was fitted, such as "cpu" or "cuda:0".
trees_ : Trees
    The node arrays."""


@dataclass_transform(eq_default=False)
def declares_parameters(cls: _Class) -> _Class:
    """Give a class the `__init__` of a dataclass of its parameters, and document them.

    The class does not become a dataclass: Dask and others copy and compare those by their fields,
    which would lose the fit.
    """
    types: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        types |= inspect.get_annotations(base)
    fields: list[Any] = [(n, types[n], getattr(cls, n)) for n in _PARAMETERS if n in types]
    template = make_dataclass(cls.__name__, [fields[0], ("_", KW_ONLY), *fields[1:]])
    cls.__init__ = vars(template)["__init__"]  # type: ignore[misc]
    entries = [_describe(name, default) for name, _, default in fields]
    sections = [
        inspect.cleandoc(cls.__doc__ or ""),
        _DIFFERENCES,
        "\n".join(["Parameters", "----------", *entries]),
        "\n".join(["Attributes", "----------", _ATTRIBUTES]),
    ]
    cls.__doc__ = "\n\n".join(sections)
    return cls


def _describe(name: str, default: object) -> str:
    kind, *meaning = map(str.strip, _PARAMETERS[name].splitlines())
    return "\n    ".join([f"{name} : {kind}, default={default!r}", *meaning])
