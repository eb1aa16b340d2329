"""The linear term, and the warps that keep it in hand."""

import numpy as np
import pytest
from problems import QUICK, assert_covers, fit, make_regression, rmse
from sklearn.linear_model import RidgeCV

from fastrbf import RBFNetwork


@pytest.mark.parametrize(("m", "params"), [(50, {}), (4000, {}), (300, {"n_units": 8})])
def test_a_line_keeps_its_slope_at_its_ends_and_beyond(m, params):
    rng = np.random.default_rng(0)
    hours = np.linspace(10, 30, m)[:, None]
    later = np.linspace(30, 40, 500)[:, None]
    model = fit(hours, 7 - 3 * hours[:, 0] + rng.normal(size=m), **params)
    np.testing.assert_allclose(model.predict_gradient([[10], [30]]), -3, rtol=0.1)
    assert rmse(model.predict(later), 7 - 3 * later[:, 0]) < 2
    assert_covers(model, later, 7 - 3 * later[:, 0] + rng.normal(size=500), 0.8, max_width=4)


def test_a_calibration_with_repeats_continues():
    loads = np.repeat([0.0, 5, 10, 15, 20], 8)[:, None]
    model = fit(loads, 4 * loads[:, 0] + np.random.default_rng(0).normal(0, 0.5, 40))
    (predicted,), (std,) = model.predict([[24]], return_std=True)
    assert abs(predicted - 96) < min(1, 2 * std)


@pytest.mark.parametrize(("m", "d"), [(4, 1), (9, 6), (30, 20)])
def test_an_exact_plane_needs_few_rows(m, d):
    X, y, X_test, y_test = make_regression(m, d, 0, function=lambda X: 5 + X @ np.linspace(1, -2, d))
    assert rmse(fit(X, y).predict(X_test), y_test) < 1e-4


def test_a_shear_of_a_thin_body_carries_to_its_surroundings():
    X, _, X_test, _ = make_regression(30, 2)
    body = X * [1, 0.05]
    shear = np.array([[0, 0.1], [0.3, 0]])
    assert np.abs(fit(body, body @ shear).predict(X_test) - X_test @ shear).max() < 1e-4


def test_a_right_prediction_is_not_cut_off():
    X, y, _, _ = make_regression(40, 2, 0, function=lambda X: (X[:, 0] + X[:, 1]) ** 4)
    inner = y < 2
    assert fit(X[inner], y[inner]).predict([[0.9, 0.9]])[0] == pytest.approx(1.8**4, rel=0.15)


def test_wide_linear_data_do_as_well_as_ridge():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(600, 4))
    X = causes @ rng.normal(size=(4, 300)) + rng.normal(0, 0.5, (600, 300))
    y_test = causes[:, 0] - causes[:, 3]
    y = y_test[:100] + rng.normal(0, 0.1, 100)
    models = fit(X[:100], y), RidgeCV(np.logspace(-2, 4, 13)).fit(X[:100], y)
    ours, ridge = (rmse(model.predict(X[100:]), y_test[100:]) for model in models)
    assert ours < 1.4 * ridge


def test_a_response_that_levels_off_is_not_overrun():
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 5, (150, 1))
    more = np.linspace(5, 12, 300)[:, None]
    model = fit(dose, 1 - np.exp(-dose[:, 0]) + rng.normal(0, 0.02, 150))
    expected = 1 - np.exp(-more[:, 0])
    lower, upper = model.predict_interval(more)
    assert rmse(model.predict(more), expected) < 0.3
    assert np.mean((lower < expected) & (expected < upper)) > 0.9 and np.mean(upper - lower) < 7


def test_an_outlying_query_on_a_heavy_tail_is_bounded():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(0, 2, 300), rng.random(300)]
    model = fit(X, X[:, 0] / (1 + X[:, 0]) + X[:, 1] + rng.normal(0, 0.05, 300))
    assert model.predict([[100 * X[:, 0].max(), 0.5]])[0] == pytest.approx(1.5, abs=0.5)


def test_decades_of_an_input_are_resolved():
    def gain(X):
        return 1 / np.hypot(1, X[:, 0] / 0.02) + 1 / np.hypot(1, X[:, 0] / 50)

    X = np.geomspace(1e-3, 1e3, 50)[:, None]
    X_test = np.geomspace(1e-3, 1e3, 301)[:, None]
    warped, plain = (rmse(fit(X, gain(X), warp=warp).predict(X_test), gain(X_test)) for warp in ("auto", None))
    assert warped < 0.003 < plain


@pytest.mark.parametrize(
    ("params", "has_slope"),
    [
        ({"trend": None}, False),
        ({"trend": None, **QUICK}, False),
        ({"fit_intercept": False}, False),
        ({"alpha": 0, "n_units": 4}, False),
        ({"init": RBFNetwork([[0, 0, 0]], [1], [1])}, False),
        ({"alpha": 0, "n_units": 4, "trend": "linear"}, True),
        ({}, True),
    ],
)
def test_the_trend_parameter_controls_the_trend(params, has_slope):
    X, y, _, _ = make_regression(100)
    assert any(network.slope is not None for network in fit(X, y + X[:, 0], **params).networks_) == has_slope


def test_a_peak_among_few_rows_is_not_taken_for_noise():
    reached = []
    for seed in range(10):
        X = np.r_[np.full((1, 6), 0.5), np.random.default_rng(seed).random((11, 6))]
        y = np.exp(-4 * ((X - 0.5) ** 2).sum(axis=1))
        reached.append(fit(X, y).predict(X[:1])[0])
    assert np.median(reached) > 0.8
