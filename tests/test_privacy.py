"""What saved files reveal of the training data. They are searched without knowledge of the format's keys."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from problems import fit, make_regression, rmse
from scipy.spatial import KDTree

import fastrbf
from fastrbf import RBFClassifier, RBFNetwork, RBFRegressor
from fastrbf._data.anonymization import create_anonymous_points


def list_nodes(node):
    """Every object and list in a JSON document, but not the rows of tables."""
    children = node.values() if isinstance(node, dict) else node
    is_table = isinstance(node, list) and node and isinstance(node[0], list)
    nested = [] if is_table else [child for child in children if isinstance(child, dict | list)]
    return [node, *(descendant for child in nested for descendant in list_nodes(child))]


def count_rows_in_file(model, X, directory):
    """The distinct rows of X that are in any table of the saved file, under any of its standardisations."""
    model.save(directory / "model.json")
    nodes = list_nodes(json.loads((directory / "model.json").read_text()))
    X = np.unique(X, axis=0)
    tables = [np.array(node, float) for node in nodes if isinstance(node, list) and node and isinstance(node[0], list)]
    tables = [part for table in tables for part in (table if table.ndim == 3 else [table])]
    oriented = [oriented for table in tables for oriented in (table, table.T)]
    points = np.vstack([table[:, : X.shape[1]] for table in oriented if table.shape[1] - X.shape[1] in (0, 1)])
    records = [node for node in nodes if isinstance(node, dict)]
    views = [X]
    for encoder in {json.dumps(record): record for record in records if "knee" in record}.values():
        views.append(X.copy())
        views[-1][:, encoder["columns"]] = np.arcsinh((X[:, encoder["columns"]] - encoder["origin"]) / encoder["knee"])
    views += [(view - frame["shift"]) / frame["scale"] for frame in records if "shift" in frame for view in views]
    tree = KDTree(points[points.any(axis=1)])  # a warp may take a column's minimum to zero
    return int(np.any([tree.query(view)[0] < 1e-10 for view in views], axis=0).sum())


def is_reported_as_holding_rows(model):
    (line,) = (line for line in model.summary().splitlines() if line.startswith("training rows"))
    return "not held" not in line


def read_all_files(model, directory):
    model.save(directory / "model.json")
    model.export_c(directory / "model.c")
    model.export_onnx(directory / "model.onnx")
    return pickle.dumps(model) + b"".join(path.read_bytes() for path in directory.glob("model.*"))


OPTIONS = {}, {"max_time": 0.001}, {"warm_start": True}, {"n_units": 6}, {"max_iter": 1}, {"n_units": 6, "alpha": 0}


@settings(max_examples=60)
@given(
    target=st.sampled_from(["one output", "eight outputs", "classes"]),
    input_count=st.sampled_from([20, 60, 150, 400, 2600]),
    feature_count=st.sampled_from([1, 2, 5]),
    noise=st.sampled_from([0, 0.2, 20]),
    replicate_count=st.sampled_from([1, 12]),
    has_groups=st.booleans(),
    params=st.sampled_from(OPTIONS),
    seed=st.integers(0, 100),
)
def test_rows_are_stored_only_where_needed_and_reported(
    tmp_path, target, input_count, feature_count, noise, replicate_count, has_groups, params, seed
):
    # A column's frequent values are stored, and in few features they recombine into rows by chance.
    assume(feature_count == 5 or replicate_count == 1 or input_count > 65)
    rng = np.random.default_rng(seed)
    X = np.repeat(rng.normal(size=(input_count, feature_count)), replicate_count if input_count < 400 else 1, axis=0)
    X[:, -1] = np.exp(X[:, -1])
    y = np.outer(np.sin(X[:, 0]) + np.tanh(X[:, 1:]).sum(axis=1), np.arange(1, 9) / 4) + rng.normal(
        0, noise, (len(X), 8)
    )
    groups = rng.integers(15, size=len(X)) if has_groups else None
    if target == "classes":
        model = RBFClassifier(random_state=seed, **params).fit(X, y[:, 3] > np.median(y[:, 3]), groups=groups)
    else:
        is_field = target == "eight outputs" and input_count < 2600
        model = RBFRegressor(random_state=seed, **params).fit(X, y if is_field else y[:, 3], groups=groups)
    row_count = count_rows_in_file(model, X, tmp_path)
    assert is_reported_as_holding_rows(fastrbf.load(tmp_path / "model.json")) == (row_count > 0)
    if target == "classes" or (target == "one output" and noise and input_count > 128):
        assert row_count == 0


def test_a_noisy_field_stores_no_rows(tmp_path):
    X, y, *_ = make_regression(300, noise=0)
    targets = np.outer(y, np.arange(12)) + np.random.default_rng(0).normal(0, 0.3, (300, 12))
    assert count_rows_in_file(fit(X, targets), X, tmp_path) == 0


@pytest.mark.parametrize("params", [{}, {"noise": 0}])
def test_an_interpolant_and_its_compressed_copy_report_their_rows(params, tmp_path):
    X, y, *_ = make_regression(50, noise=0)
    model = fit(X, y, **params)
    for fitted in model, model.compress(8):
        assert count_rows_in_file(fitted, X, tmp_path) == 50
        assert "(50 found)" in fitted.summary()


def test_rows_in_init_are_reported():
    X, y, *_ = make_regression(300)
    assert "(3 found)" in fit(X, y, init=RBFNetwork(X[:3], [1, 2, 3], y[:3])).summary()


def test_three_anonymous_points_do_not_give_their_three_rows():
    """In isolated triples, any weights without noise would leave the points in the plane of their rows."""
    rng = np.random.default_rng(0)
    triples = 100 * rng.normal(size=(30, 1, 6)) + rng.normal(size=(30, 3, 6))
    points = create_anonymous_points(triples.reshape(90, 6), 90).reshape(30, 3, 6)
    for rows, triple_points in zip(triples, points, strict=True):
        combinations = np.linalg.lstsq(triple_points.T, rows.T)[0].T @ triple_points
        assert np.linalg.norm(combinations - rows, axis=1).min() > 0.05
        assert np.linalg.norm(triple_points - rows.mean(axis=0), axis=1).max() < 5


@pytest.mark.parametrize("estimator", [RBFRegressor, RBFClassifier])
@pytest.mark.parametrize(("row_count", "level_count"), [(100, 2), (200, 10), (600, 5), (3000, 12), (600, 40)])
def test_labels_without_an_effect_are_not_stored(estimator, row_count, level_count, tmp_path):
    rng = np.random.default_rng(row_count)
    X = pd.DataFrame({"load": rng.random(row_count), "alloy": rng.choice(["brass", "steel"], row_count)})
    X["operator"] = [f"person_{index}" for index in rng.integers(level_count, size=row_count)]
    y = np.sin(3 * X.load) + (X.alloy == "steel") + rng.normal(0, 0.3, row_count)
    model = estimator(random_state=0).fit(X, y if estimator is RBFRegressor else y > 1.2)
    content = read_all_files(model, tmp_path)
    assert b"steel" in content
    assert b"person_" not in content
    assert "stored labels  alloy" in model.summary()
    assert model.feature_importances_[2] == 0


@pytest.mark.parametrize(
    ("row_count", "compute_effect"),
    [
        (300, lambda sign, X: sign * np.sin(6 * X[:, 1])),
        (300, lambda sign, X: 0.1 * sign * X[:, 1]),
        (3000, lambda sign, X: 0.01 * sign),
        (20, lambda sign, X: sign),
    ],
)
def test_labels_with_an_effect_are_kept(row_count, compute_effect):
    X, y, *_ = make_regression(row_count, 2)
    sign = np.resize([-1, 1], row_count)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "side": np.where(sign > 0, "right", "left")})
    model = fit(frame, y + compute_effect(sign, X))
    difference = model.predict(frame.assign(side="right")) - model.predict(frame.assign(side="left"))
    expected = 2 * compute_effect(np.ones(row_count), X)
    assert rmse(difference, expected) < 0.7 * rmse(0, expected)


@pytest.mark.parametrize("estimator", [RBFRegressor, RBFClassifier])
def test_labels_in_rows_of_weight_zero_are_not_stored(estimator, tmp_path):
    alloy = np.resize(["brass", "secret", "steel"], 150)
    X = pd.DataFrame({"load": make_regression(150)[0][:, 0], "alloy": alloy})
    y = alloy if estimator is RBFClassifier else (alloy == "steel") + X.load
    model = estimator(random_state=0).fit(X, y, alloy != "secret")
    assert b"secret" not in read_all_files(model, tmp_path)
    assert '2: "steel"' in (tmp_path / "model.c").read_text()
    assert model.score(X, y, alloy != "secret") > 0.99
