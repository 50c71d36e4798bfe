"""Run exported models as their users would, and compare them with the model itself."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
treelite = pytest.importorskip("treelite")


def open_session(graph, n_threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


def as_input(column, is_text):
    if is_text:
        return np.array(["" if pd.isna(value) else str(value) for value in column], object)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(column.tolist())
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz).as_unit("s")
    elif isinstance(column.iloc[0], dt.time):
        column = pd.to_timedelta(column.astype(str))
    if column.dtype.kind == "m":
        column = column / np.timedelta64(1, "s")
    return column.to_numpy(np.float64, na_value=np.nan)


def as_inputs(session, X):
    inputs = session.get_inputs()
    if [found.name for found in inputs] == ["X"]:
        return {"X": np.column_stack([as_input(c, False) for _, c in pd.DataFrame(X).items()])}
    return {
        found.name: as_input(column, found.type == "tensor(string)")[:, None]
        for found, (_, column) in zip(inputs, pd.DataFrame(X).items(), strict=True)
    }


def values_of(model, X):
    """With several class outputs (n_rows, n_outputs, most classes), filled up with zeros."""
    values = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    if not isinstance(values, list):
        return values
    most = max(part.shape[1] for part in values)
    return np.stack([np.pad(part, [(0, 0), (0, most - part.shape[1])]) for part in values], axis=1)


def assert_same_in_onnx(model, X, n_threads=1):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    session = open_session(graph, n_threads)
    *labels, values = session.run(None, as_inputs(session, X))
    assert_allclose(values, values_of(model, X), rtol=1e-12, strict=True)
    if is_classifier(model):
        assert labels[0].tolist() == model.predict(X).tolist()


def assert_same_in_treelite(model, X):
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    found = treelite.gtil.predict(exported, model.encode(X), nthread=1)
    expected = values_of(model, X)
    if hasattr(model, "estimator_weights_"):  # Treelite's softmax is in float32
        assert_allclose(found.reshape(expected.shape), expected, atol=1e-6)
    else:
        assert_array_equal(found.reshape(expected.shape), expected)


def assert_same_in_both(model, X):
    assert_same_in_onnx(model, X)
    assert_same_in_treelite(model, X)
