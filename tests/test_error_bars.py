"""Intervals hold where users ask, which is often away from their rows."""

import numpy as np
import pytest
from problems import assert_covers, compute_coverage, fit, grid, make_regression, rough_surface


@pytest.mark.parametrize("per_track", [60, 500])
def test_between_tracks(per_track):
    X = grid(np.linspace(-1, 1, 7), np.linspace(-1, 1, per_track))
    height = rough_surface(0)
    X_test = make_regression(d=2)[2]
    model = fit(X, height(X) + np.random.default_rng(0).normal(0, 0.01, len(X)))
    assert_covers(model, X_test, height(X_test), 0.75)


def test_between_wells():
    wells, _, X_test, _ = make_regression(12, 3)
    X = np.c_[np.repeat(wells[:, :2], 40, axis=0), np.tile(np.linspace(-1, 1, 40), 12)]
    grade = rough_surface(1, 3, 0.5)
    assert_covers(fit(X, grade(X)), X_test, grade(X_test), 0.75)


@pytest.mark.parametrize("levels", [(7, 7, 7, 7), (200, 6, 6)])
def test_between_the_levels_of_an_exact_factorial_design(levels):
    def evaluate_response(X):
        return np.sin(5 * X[:, 0]) * np.exp(X[:, 1]) + X[:, 1] ** 2 + X[:, 3:].sum(axis=1) * X[:, 2]

    X = grid(*(np.linspace(0, 1, n) for n in levels))
    X_test = np.random.default_rng(0).random((1000, len(levels)))
    assert_covers(fit(X, evaluate_response(X)), X_test, evaluate_response(X_test), 0.85, max_width=10)


def test_between_the_levels_of_a_coarse_grid():
    def evaluate_wave(X):
        return np.sin(2 * X[:, 0]) * np.cos(2 * X[:, 1])

    X = grid([-1, 0, 1], np.linspace(-1, 1, 25))
    X_test = make_regression(d=2)[2]
    assert_covers(fit(X, evaluate_wave(X)), X_test, evaluate_wave(X_test), 0.75, max_width=10)


def test_along_a_column_that_has_not_mattered():
    X, y, X_test, y_test = make_regression(400, noise=0.1)
    model = fit(np.c_[X, np.arange(400)], y)
    later = np.c_[X_test, 400 + 4 * np.arange(1000)]
    observed = y_test + np.random.default_rng(1).normal(0, 0.1, 1000)
    assert_covers(model, later, observed, 0.85, max_width=6)


@pytest.mark.parametrize("m", [1000, 6000])
def test_heteroscedastic_noise(m):
    def observed(X, y_test):
        return y_test + np.random.default_rng(len(X) + m).normal(0, 0.1 * np.exp(1.3 * X[:, 1]))

    X, y, _, _ = make_regression(m, noise=0)
    X_test, y_test, _, _ = make_regression(6000, noise=0, seed=1)
    model = fit(X, observed(X, y))
    new = observed(X_test, y_test)
    for quarter in np.split(np.argsort(X_test[:, 1]), 4):
        assert compute_coverage(model, X_test[quarter], new[quarter]) == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("d", [1, 3])
def test_a_target_that_the_features_do_not_explain(d):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.random((1150, d))
        y = rng.normal(size=1150)
        assert_covers(fit(X[:150], y[:150]), X[150:], y[150:], 0.8)
