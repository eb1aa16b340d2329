"""Rows that are not independent are validated in blocks, and other rows are not."""

import numpy as np
import pytest
from problems import assert_covers, fit, grid, make_regression, rmse, rough_surface, surface
from scipy.signal import lfilter
from sklearn.metrics import log_loss

from fastrbf import RBFClassifier
from fastrbf._data.sample import Sample
from fastrbf._pipeline.blocks import find_blocks


def generate_series(rng, shape, correlation):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=shape), axis=0)


def get_validation(X, y):
    indices = np.arange(len(X))
    return find_blocks(Sample(X, y[:, None], np.ones(len(X)), indices, indices, indices), np.random.default_rng(0))[1]


@pytest.mark.parametrize("feature_count", [2, 12])
def test_specimens_with_jittered_inputs(feature_count):
    X, y, X_test, y_test = make_regression(60, feature_count, 0.3)
    rng = np.random.default_rng(1)
    rows = rng.permutation(np.arange(360) % 60)
    model = fit(X[rows] + rng.normal(0, 0.002, X[rows].shape), y[rows] + rng.normal(0, 0.01, 360))
    observed = y_test + rng.normal(0, 0.3, 1000)
    assert "a new group" in model.summary()
    assert model.validation_error_ == pytest.approx(rmse(model.predict(X_test), observed), rel=0.4)
    assert_covers(model, X_test, observed, 0.78)


def test_subjects_with_jittered_inputs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 4))
    y = rng.logistic(size=1150) < 1.5 * X[:, 0]
    rows = np.arange(600) % 150
    model = RBFClassifier(random_state=0).fit(X[rows] + rng.normal(0, 0.02, (600, 4)), y[rows])
    assert model.validation_error_ == pytest.approx(log_loss(y[150:], model.predict_proba(X[150:])), rel=0.25)


def sample_wells(rng):
    return np.c_[np.repeat(rng.random((40, 2)), 20, axis=0), np.tile(np.linspace(0, 1, 20), 40)]


def sample_crossing_lines(rng):
    along = rng.random(1200)
    across = (np.arange(1200) % 6 + 0.5) / 6 + 0.05 * along
    return np.r_[np.c_[along, across][:600], np.c_[across, along][600:]] + rng.normal(0, 3e-4, (1200, 2))


@pytest.mark.parametrize(("sample_inputs", "validation"), [(sample_wells, "group"), (sample_crossing_lines, "survey")])
def test_validation_error_is_for_points_between_lines(sample_inputs, validation):
    rng = np.random.default_rng(0)
    X = sample_inputs(rng)
    X_test = rng.uniform(0.05, 0.95, (1000, X.shape[1]))
    function = rough_surface(0, X.shape[1])
    model = fit(X, function(X))
    assert validation in model.summary()
    assert 0.5 < model.validation_error_ / rmse(model.predict(X_test), function(X_test)) < 3
    assert_covers(model, X_test, function(X_test), 0.75)


def test_a_constant_on_survey_lines():
    X = sample_crossing_lines(np.random.default_rng(0))[::4]
    assert np.isfinite(fit(X, np.ones(300)).predict_interval(X + 0.05)).all()


def test_copies_beside_a_row_number():
    X, y, _, _ = make_regression(100, noise=0.3)
    rows = np.random.default_rng(0).permutation(np.arange(160) % 100)
    model = fit(np.c_[X[rows], np.arange(160)], y[rows])
    assert "a new group" in model.summary() and 0.25 < model.validation_error_ < 0.5


def test_copies_beside_one_true_replicate():
    X, y, _, _ = make_regression(200, noise=0.3)
    model = fit(np.r_[X, X, X[:1]], np.r_[y, y, y[:1] + 0.3])
    assert_covers(model, X, surface(X) + np.random.default_rng(1).normal(0, 0.3, 200), 0.8, max_width=1.3)


def test_equal_counts_at_one_input_are_replicates():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.random((40, 1)), 10, axis=0)
    assert fit(X, rng.poisson(1, 400)).noise_std_ == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("feature_count", [2, 6])
def test_slow_sensors_cover_later_rows(feature_count):
    rng = np.random.default_rng(0)
    X = generate_series(rng, (4000, feature_count), 0.96)
    y = X[:, 0] + np.sin(X[:, 1]) + 0.5 * generate_series(rng, 4000, 0.95)
    model = fit(X[:700], y[:700])
    assert "a later time" in model.summary()
    assert_covers(model, X[700:], y[700:], 0.78)
    assert "a later time" not in RBFClassifier(n_units=2).fit(X, y > 0, groups=np.arange(4000)).summary()


def test_a_timestamp_does_not_hide_slow_sensors():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(800), generate_series(rng, (800, 5), 0.97)]
    assert get_validation(X, generate_series(rng, 800, 0.9)) == "a later time"
    collinear = np.sort(rng.random((800, 1)), axis=0) + np.c_[np.zeros(800), rng.normal(0, 0.05, (800, 6))]
    assert get_validation(collinear, rng.normal(size=800)) == "a new row"


@pytest.mark.parametrize("seed", range(5))
def test_independent_rows_have_no_blocks(seed):
    rng = np.random.default_rng(seed)
    X, y, _, _ = make_regression(400, 1 + seed, seed=seed, function=lambda X: X.sum(axis=1))
    for order in np.arange(400), np.argsort(X[:, 0]), np.argsort(y):
        assert get_validation(X[order], y[order]) == "a new row"
    clusters = rng.normal(size=(6, 3))[np.arange(400) % 6] + rng.normal(0, 0.01, (400, 3))
    indicators = np.c_[np.eye(30)[rng.integers(30, size=400)], X[:, 0]]
    assert get_validation(clusters, y) == get_validation(indicators, y) == "a new row"
    curve = np.c_[X[:, 0], X[:, 0] ** 2]
    sweeps = np.c_[rng.random(400), np.arange(400) % 8]
    for points in curve, sweeps, grid(np.arange(4.0), np.arange(5.0), np.linspace(0, 1, 20)):
        assert get_validation(points, y) == "a new row"
    for points in grid(np.linspace(0, 1, 30), np.linspace(0, 1, 40)), generate_series(rng, (2000, 2), 0.98):
        assert get_validation(points, rough_surface(seed)(points)) == "a new row"
