"""The presets, units from tree leaves, local detail, and the convergence of the paper's estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import fit, make_regression, rmse
from scipy.spatial.distance import cdist

import fastrbf
from fastrbf import RBFClassifier, RBFNetwork
from fastrbf._learners.network import initialization
from fastrbf._learners.network.distillation import Points
from fastrbf._learners.network.leaves import add_leaf_units
from fastrbf._objectives.layout import Layout
from fastrbf._pipeline import candidates, local_detail, problem, scheduling
from fastrbf.activations import Gaussian


def evaluate_thresholds(X):
    return (X[:, 0] > 0.2) * (X[:, 1] < 0.4) + 0.7 * (X[:, 2] > -0.5) * (X[:, 3] > 0) - 0.5 * (X[:, 4] > 0.6)


@pytest.fixture(scope="module")
def specimens():
    """Rows near 1,000 specimens, each with an offset of its own."""
    rng = np.random.default_rng(0)
    specimen = rng.integers(1000, size=4500)
    X = rng.normal(size=(1000, 5))[specimen] + rng.normal(0, 0.05, (4500, 5))
    y = np.sin(X).sum(axis=1) + rng.normal(0, 0.5, 1000)[specimen] + rng.normal(0, 0.05, 4500)
    return X[:3500], y[:3500], X[3500:], y[3500:]


def test_an_unknown_preset_is_refused():
    with pytest.raises(ValueError, match="preset must be 'balanced' or 'accurate', not 'fast'"):
        fit(*make_regression(30)[:2], preset="fast")


def test_local_detail_lowers_the_error_and_is_reported(specimens, tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "allows_kriging", lambda *_: False)  # which could fit so few specimens itself
    X, y, X_test, y_test = specimens
    groups = np.arange(len(y))
    balanced = fit(X, y, groups=groups, n_restarts=1, max_iter=100)
    accurate = fit(X, y, groups=groups, n_restarts=1, max_iter=100, preset="accurate")
    predicted = accurate.predict(X_test)
    assert rmse(predicted, y_test) < 0.95 * rmse(accurate._model.without_corrections().predict(X_test, 1)[:, 0], y_test)
    assert accurate.validation_error_ == pytest.approx(
        rmse(predicted, y_test), rel=0.4
    )  # it had a fifth fewer neighbours
    assert "the model holds them (3,500 found)" in accurate.summary() and "not held" in balanced.summary()
    assert_array_equal(
        fit(X, y, groups=groups, n_restarts=1, max_iter=100, preset="accurate", n_jobs=1).predict(X_test), predicted
    )
    accurate.save(tmp_path / "model.json")
    loaded = fastrbf.load(tmp_path / "model.json")
    assert loaded.preset == "accurate" and np.array_equal(loaded.predict(X_test), predicted)


def test_white_residuals_get_no_local_detail():
    X, y, _, _ = make_regression(2700, 5, 0.5)
    assert not fit(X, y, preset="accurate", n_restarts=1)._model.components[0].corrections


def test_the_sparse_design_matches_the_units():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    transform = rng.normal(size=(3, 3))
    root_weight = rng.uniform(0.5, 2, 200)
    detail = local_detail._create_units(X, X @ transform.T, transform, root_weight, 1)
    assert_allclose(detail.design.toarray(), root_weight[:, None] * detail.units._compute_design_matrix(X).T, atol=1e-9)


def test_accurate_fits_further_rounds_while_there_is_time(monkeypatch):
    monkeypatch.setattr(scheduling, "MIN_ROUND_GAIN", 0.02)  # so that the rounds end long before the deadline
    monkeypatch.setattr(scheduling, "MAX_FAILED_ROUNDS", 1)
    monkeypatch.setattr(problem, "ACCURATE_EFFORT", 0.01)
    X, y, X_test, y_test = make_regression(3000, 6, 0.2, function=lambda X: np.abs(np.sin(3 * X).sum(axis=1)))
    params = {"preset": "accurate", "activation": "gaussian", "metric": "full"}
    once = fit(X, y, **params)
    longer = fit(X, y, max_time=600, **params)
    assert len(longer.results_) > len(once.results_)
    assert rmse(longer.predict(X_test), y_test) < 0.97 * rmse(once.predict(X_test), y_test)


def test_an_accurate_classifier_is_accurate():
    X, y, X_test, y_test = make_regression(300)
    model = RBFClassifier(preset="accurate", random_state=0).fit(X, y > np.median(y))
    assert model.score(X_test, y_test > np.median(y)) > 0.9


def test_a_leaf_unit_is_narrow_only_on_its_path_and_is_not_a_row():
    X, y, _, _ = make_regression(1000, 8, 0, function=lambda X: 1.0 * (X[:, 2] > 0.5))
    data = Points(X, np.ones(1000)).create_dataset(y - y.mean())
    start = initialization.create_empty_state(Layout(0, 8, Gaussian(), "diagonal"))
    network = add_leaf_units(start, 2, data, np.random.default_rng(0)).network
    assert_allclose(network.centers[0], 0.75 * (np.arange(8) == 2), atol=0.2)
    assert network.widths[0, 2] > 10 * np.median(network.widths[0])
    assert cdist(network.centers, X).min() > 0.01 and not network.coef.any()


def test_leaf_units_lower_the_error_on_thresholds(monkeypatch):
    X, y, X_test, y_test = make_regression(700, 8, 0.05, function=evaluate_thresholds)
    error = rmse(fit(X, y).predict(X_test), y_test)
    monkeypatch.delitem(candidates.CANDIDATES, "Gaussian network from leaves")
    assert error < 0.9 * rmse(fit(X, y).predict(X_test), y_test)


@pytest.mark.parametrize("row_count", [600, 3000])
def test_the_papers_estimator_ends_where_dense_steps_gain_nothing(row_count):
    X, y, _, _ = make_regression(row_count, 8, 0.05, function=lambda X: np.tanh(X @ np.arange(8) / 4) * X[:, 0])
    init = RBFNetwork(X[:8], np.full((8, 8), 0.5), np.zeros(8))
    model = fit(X, y, init=init, alpha=0, tol=0, max_iter=1000)
    continued = fit(X, y, init=model.networks_[0], alpha=0, tol=0, solver="dense", max_iter=100)
    assert rmse(model.predict(X), y) ** 2 < 1.02 * rmse(continued.predict(X), y) ** 2
