"""Many related outputs."""

import numpy as np
import pytest
from exports import assert_exports_agree
from problems import compute_coverage, fit, make_regression, rmse
from scipy.interpolate import RBFInterpolator

import fastrbf
from fastrbf._data.dataset import Dataset, Noise
from fastrbf._learners import shared_units
from fastrbf._pipeline.fields.principal_components import compute_span_error

X, y, X_test, y_test = make_regression(300)
NOISE = np.random.default_rng(0).normal(0, 0.01, (1300, 60))


def compute_spectrum(X, k=60):
    return np.exp(-((np.linspace(-2, 2, k) - X[:, :1]) ** 2)) * (2 + X[:, 1:2])


def test_related_outputs_share_a_few_fits():
    model = fit(X, compute_spectrum(X) + NOISE[:300])
    assert len(model.results_) <= 3 * len(fit(X, y).results_)
    assert rmse(model.predict(X_test), compute_spectrum(X_test)) < 0.002
    np.testing.assert_allclose(sum(network(X_test) for network in model.networks_), model.predict(X_test), atol=1e-6)
    assert compute_coverage(model, X_test, compute_spectrum(X_test) + NOISE[300:]) == pytest.approx(0.9, abs=0.04)
    model.set_params(warm_start=True).fit(X, compute_spectrum(X) + NOISE[:300])
    assert rmse(model.predict(X_test), compute_spectrum(X_test)) < 0.002


@pytest.mark.parametrize("seed", range(4))
def test_few_snapshots_of_a_rich_field_are_validated(seed):
    rng = np.random.default_rng(seed)
    nodes = rng.uniform(-1, 1, (2, 400))
    rows = rng.uniform(-1, 1, (560, 4))
    field = np.exp(-4 * ((nodes[0] - rows[:, :1]) ** 2 + (nodes[1] - rows[:, 1:2]) ** 2)) * (2 + rows[:, 2:3])
    model = fit(rows[:60], field[:60])
    error = rmse(model.predict(rows[60:]), field[60:])
    assert error < 0.3 * rmse(field[:60].mean(axis=0), field[60:])
    assert 1 / 2 < np.sqrt(np.mean(model.validation_error_**2)) / error < 2
    assert 0.8 < compute_coverage(model, rows[60:], field[60:]) < 0.97


def test_unrelated_and_rescaled_outputs_keep_their_accuracy(tmp_path):
    def outputs(rows):
        small = 1e-6 * np.sin(rows[:, 2:] * np.linspace(1, 2, 10))
        return np.c_[compute_spectrum(rows, 40), small, np.abs(rows[:, 0] - rows[:, 2]), np.full(len(rows), 7)]

    model = fit(X, outputs(X))
    predicted = model.predict(X_test)
    expected = outputs(X_test)
    assert rmse(predicted[:, 50], expected[:, 50]) <= 1.5 * rmse(
        fit(X, outputs(X)[:, 50]).predict(X_test), expected[:, 50]
    )
    assert rmse(predicted[:, 40:50], expected[:, 40:50]) < 1e-10 and (predicted[:, 51] == 7).all()
    model.save(tmp_path / "model.json")
    assert np.array_equal(fastrbf.load(tmp_path / "model.json").predict(X_test), predicted)
    assert_exports_agree(model, X_test[:10], tmp_path)


def test_a_large_field_makes_a_small_file(tmp_path):
    fit(X[:100], compute_spectrum(X[:100], 5000)).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 2.5e6


@pytest.mark.parametrize("params", [{"noise": 0}, {"n_units": 16}, {"max_time": 1e-3}], ids=str)
def test_other_settings(params):
    error = rmse(fit(X, compute_spectrum(X), **params).predict(X), compute_spectrum(X))
    assert error < {"noise": 1e-9, "n_units": 0.02, "max_time": compute_spectrum(X).std()}[next(iter(params))]


@pytest.mark.parametrize(("m", "group_size"), [(20, 1), (100, 1), (100, 20)])
def test_shared_residuals_are_those_of_a_refit(m, group_size, monkeypatch):
    monkeypatch.setattr(shared_units, "PENALTIES", np.array([1e30, 1e-3]))
    rng = np.random.default_rng(0)
    features = rng.normal(size=(8, m))
    weight = rng.uniform(1, 2, m)
    group = np.arange(m) // group_size
    targets = features.T @ rng.normal(size=(8, 2)) + rng.normal(0, 0.1, (m, 2))
    residuals = shared_units.fit_ridge(features, Dataset(X[:m], targets, weight, weight, group, weight, Noise()))[1]
    ridge = 1e-3 * np.linalg.eigvalsh(features * weight @ features.T)[-1]
    for group_index in np.unique(group):
        kept = features * weight * (group != group_index)
        coef = np.linalg.solve(kept @ features.T + ridge * np.eye(8), kept @ targets)
        np.testing.assert_allclose(
            residuals[group == group_index], (targets - features.T @ coef)[group == group_index], atol=1e-9
        )


@pytest.mark.parametrize("noise", [0.02, 0])
def test_huber_removes_outliers_from_single_outputs(noise):
    rng = np.random.default_rng(0)
    rows = X[:120]
    observed = compute_spectrum(rows, 8) + rng.normal(0, noise, (120, 8))
    contaminated = observed + (rng.random(observed.shape) < 0.03) * rng.choice([-5, 100], observed.shape)
    plain = fit(rows, observed)
    robust = fit(rows, contaminated, loss="huber")
    plain_error, robust_error = (rmse(model.predict(X_test), compute_spectrum(X_test, 8)) for model in (plain, robust))
    assert robust_error < (1.3 * plain_error if noise else 1e-3)
    assert (robust._model.loadings is not None) == (noise > 0)


def test_huber_keeps_a_peak_that_the_shared_units_cannot_represent():
    rows = X[:200, :2]
    observed = compute_spectrum(rows, 7)
    observed[:, 0] = 2 * np.exp(-20 * np.square(rows - 0.3).sum(axis=1))
    model = fit(rows, observed + 2 * NOISE[:200, :7], loss="huber", n_restarts=1)
    assert model.predict([[0.3, 0.3]])[0, 0] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("width", [0.02, 0.005])
def test_a_moving_front_is_fitted_as_well_as_by_a_cubic_spline(width):
    rng = np.random.default_rng(3)
    X, X_test = rng.random((40, 1)), rng.random((300, 1))
    y, y_test = (np.tanh((np.linspace(0, 1, 300) - rows) / width) for rows in (X, X_test))
    model = fit(X, y)
    error = rmse(model.predict(X_test), y_test)
    assert error < 1.1 * rmse(RBFInterpolator(X, y, kernel="cubic")(X_test), y_test)
    assert np.sqrt(np.mean(model.validation_error_**2)) > error / 2


def test_the_span_error_matches_leaving_each_row_out():
    scores = np.random.default_rng(0).normal(size=(12, 20))
    errors = []
    for index, row in enumerate(scores):
        others = np.delete(scores, index, axis=0)
        centred = others - others.mean(axis=0)
        weights = np.linalg.solve(centred @ centred.T + 0.3 * np.eye(11), centred @ (row - others.mean(axis=0)))
        errors.append(np.sum((row - others.mean(axis=0) - weights @ centred) ** 2))
    assert compute_span_error(scores, 0.3) == pytest.approx(np.mean(errors))
