"""Far beyond the data a regression is linear, and near them its values have little rounding error."""

import numpy as np
import pytest
from exports import assert_exports_agree
from problems import fit, make_regression
from scipy.optimize import minimize

import fastrbf


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_curve_continues_with_its_boundary_slope(noise):
    rng = np.random.default_rng(1)
    X = rng.uniform(0, 4, (200, 1))
    errors = rng.normal(0, noise, 200)
    assert fit(X, np.tanh(2 * X[:, 0]) + errors).predict([[8], [12]]) == pytest.approx([1, 1], abs=0.2)
    model = fit(X, np.sqrt(X[:, 0]) + errors)
    assert model.predict([[8], [12]]) == pytest.approx([3.07, 4.14], abs=0.3)
    assert not model.predict_hessian([[9], [-5]]).any()


def test_the_continuation_leaves_the_rows_of_uneven_levels_alone():
    X, y, _, _ = make_regression(60, 2)
    X[:, 1] = np.repeat([0, 0.05, 1], 20)
    model = fit(X, y + X[:, 1] ** 2)
    np.testing.assert_allclose(model.predict(X), sum(network(X) for network in model.networks_), atol=1e-6)


def test_an_interaction_keeps_the_slope_of_each_row():
    X, y, _, _ = make_regression(200, 2, 0, function=lambda X: X[:, 0] * X[:, 1])
    assert fit(X, y).predict([[3, -1], [3, 1]]) == pytest.approx([-3, 3], rel=0.05)


def test_derivatives_files_and_exports_follow_the_continuation(tmp_path):
    X, y, X_test, _ = make_regression(150)
    model = fit(X, np.c_[y, y + X[:, 0] ** 2])
    rows = 4 * X_test[:100]
    assert np.abs(model.predict(rows) - sum(network(rows) for network in model.networks_)).max() > 0.1
    for method, derivative in (model.predict, model.predict_gradient), (model.predict_gradient, model.predict_hessian):
        expected = np.stack([(method(rows + step) - method(rows - step)) / 2e-5 for step in 1e-5 * np.eye(3)], axis=-1)
        np.testing.assert_allclose(derivative(rows), expected, atol=1e-4)
    model.save(tmp_path / "model.json")
    assert np.array_equal(fastrbf.load(tmp_path / "model.json").predict(rows), model.predict(rows))
    assert_exports_agree(model, rows, tmp_path)


@pytest.mark.parametrize(("row_count", "feature_count"), [(100, 3), (1000, 5)])
def test_finite_differences_find_the_minimum_of_a_noisy_quadratic(row_count, feature_count):
    X, y, _, _ = make_regression(row_count, feature_count, 0.003, function=lambda X: np.square(X + 0.4).sum(axis=1))
    model = fit(X, y)
    assert minimize(lambda x: model.predict(x[None])[0], np.zeros(feature_count)).x == pytest.approx(-0.4, abs=0.02)
