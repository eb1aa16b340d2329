"""Counts, costs and other targets whose mean is positive."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from exports import assert_c_agrees, assert_exports_agree
from problems import fit, make_regression, rmse
from reference import differences
from sklearn.linear_model import PoissonRegressor

import fastrbf
from fastrbf._data import sample

LOSSES = "poisson", "gamma", "tweedie"


def compute_mean(X):
    return np.exp(np.sin(2 * X[:, 0]) + X[:, 1])


def draw_targets(loss, X, seed=0):
    """y and its weights."""
    rng = np.random.default_rng(seed)
    weight = rng.uniform(0.3, 2, len(X))
    if loss == "gamma":
        return compute_mean(X) * rng.gamma(3 * weight, 1 / (3 * weight)), weight
    counts = rng.poisson(compute_mean(X) * weight)
    return (counts if loss == "poisson" else rng.gamma(2 * counts, 1 / 2)) / weight, weight


X, _, X_TEST, _ = make_regression(500, 2)


@pytest.fixture(scope="module", params=LOSSES)
def fitted(request):
    y, weight = draw_targets(request.param, X)
    return request.param, fit(X, y, weight), y, weight


def test_auto_finds_the_loss_and_predicts_the_mean(fitted):
    loss, model, y, weight = fitted
    assert model.loss_ == loss and loss in model.summary()
    assert rmse(np.log(model.predict(X_TEST)), np.log(compute_mean(X_TEST))) < 0.2
    assert weight @ model.predict(X) == pytest.approx(weight @ y, rel=1e-9)
    np.testing.assert_allclose(sum(network(X) for network in model.networks_), np.log(model.predict(X)), atol=1e-9)
    y_test, test_weight = draw_targets(loss, X_TEST, 1)
    error = np.average((y_test - model.predict(X_TEST)) ** 2, weights=test_weight) ** 0.5
    assert model.validation_error_ == pytest.approx(error, rel=0.2) == model.noise_std_


def test_quantiles_are_calibrated_and_within_the_support(fitted):
    loss, model, _, _ = fitted
    y, weight = draw_targets(loss, X_TEST, 1)
    probabilities = np.array([0.001, 0.05, 0.5, 0.95])
    quantiles = model.predict_quantiles(X_TEST, probabilities, sample_weight=weight)
    assert np.all(np.mean(y[:, None] < quantiles - 1e-9, axis=0) < probabilities + 0.05)
    assert np.all(np.mean(y[:, None] <= quantiles + 1e-9, axis=0) > probabilities - 0.05)
    far_quantiles = model.predict_quantiles(30 * X_TEST, probabilities)
    assert np.all(far_quantiles > 0 if loss == "gamma" else far_quantiles >= 0) and np.isfinite(far_quantiles).all()
    if loss == "poisson":
        np.testing.assert_allclose(quantiles * weight[:, None], np.round(quantiles * weight[:, None]))


@pytest.mark.parametrize("with_noise", [True, False])
def test_draws_have_the_predicted_moments(fitted, with_noise):
    model = fitted[1]
    mean, std = model.predict(X_TEST[:5], return_std=True, with_noise=with_noise)
    draws = model.sample_y(X_TEST[:5], 20_000, with_noise=with_noise)
    assert draws.min() >= 0
    np.testing.assert_allclose(draws.mean(axis=1), mean, rtol=0.07)
    np.testing.assert_allclose(draws.std(axis=1), std, rtol=0.07)
    np.testing.assert_allclose(model.predict(X_TEST[:5], return_cov=True, with_noise=with_noise)[1].diagonal(), std**2)


@pytest.mark.parametrize("point", [[0.3, -0.2], [2.2, 0.1]])
def test_derivatives_match_finite_differences(fitted, point):
    model = fitted[1]
    for function, derivative in (
        (model.predict, model.predict_gradient),
        (model.predict_gradient, model.predict_hessian),
    ):
        expected = differences(lambda x, function=function: function(x[None])[0], np.array(point))
        np.testing.assert_allclose(derivative([point])[0], expected, rtol=1e-4, atol=1e-6)


def test_files_exports_and_compress_carry_the_link(fitted, tmp_path):
    loss, model, _, _ = fitted
    rows = np.r_[2 * X_TEST[:40], [[np.nan, 0.2]]]
    model.save(tmp_path / "model.json")
    loaded = fastrbf.load(tmp_path / "model.json")
    assert loaded.loss_ == loss and np.array_equal(loaded.predict_interval(rows), model.predict_interval(rows))
    small = loaded.compress(8)
    assert rmse(np.log(small.predict(X_TEST)), np.log(model.predict(X_TEST))) < 0.05
    assert_c_agrees(small, rows, tmp_path, dtype="float32")
    (tmp_path / "full").mkdir()
    assert_exports_agree(model, rows, tmp_path / "full")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "params", [{"warm_start": True}, {"alpha": 0, "n_units": 3, "warm_start": True, "max_iter": 50}]
)
def test_warm_starts_carry_the_link(loss, params):
    y, weight = draw_targets(loss, X)
    model = fit(X[:400], 1e6 * y[:400], weight[:400], loss=loss, **params).fit(X, 1e6 * y, weight)
    assert model.loss_ == loss and rmse(model.predict(X_TEST) / 1e6, compute_mean(X_TEST)) < 0.5


def test_several_outputs_with_missing_values():
    Y = np.column_stack([draw_targets("gamma", X, seed)[0] for seed in range(2)]) * [1e-20, 1e20]
    Y[100:, 1] = np.nan
    model = fit(X, Y)
    assert model.loss_ == "gamma" and np.all(model.predict_interval(X_TEST)[0] > 0)
    assert rmse(np.log(model.predict(X_TEST) / [1e-20, 1e20]), np.log(compute_mean(X_TEST))[:, None]) < 0.2
    assert model.predict(X[:100])[:, 1].sum() == pytest.approx(Y[:100, 1].sum(), rel=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, lambda array: da.from_array(array, 1500)])
def test_a_table_beyond_its_sample(convert, monkeypatch):
    monkeypatch.setattr(sample, "get_size_limit", lambda table: 1000)
    X_large = make_regression(4000, 2)[0]
    y, weight = draw_targets("poisson", X_large)
    model = fit(convert(X_large), convert(y), convert(weight), loss="poisson")
    assert weight @ model.predict(X_large) == pytest.approx(weight @ y, rel=1e-9)
    assert rmse(np.log(model.predict(X_TEST)), np.log(compute_mean(X_TEST))) < 0.12


def test_a_noise_free_target_over_many_decades_keeps_its_relative_precision():
    model = fit(X[:100], compute_mean(X[:100]) ** 6)
    assert model.loss_ == "gamma"
    assert rmse(np.log(model.predict(0.9 * X_TEST)), 6 * np.log(compute_mean(0.9 * X_TEST))) < 1e-3


def test_gradients_are_those_of_the_mean():
    y = compute_mean(X[:8])
    model = fastrbf.RBFRegressor(loss="gamma", random_state=0)
    model.fit(X[:8], y, gradients=y[:, None] * np.c_[2 * np.cos(2 * X[:8, 0]), np.ones(8)])
    assert rmse(np.log(model.predict(X_TEST)), np.log(compute_mean(X_TEST))) < 0.02


def test_the_mean_is_not_that_of_the_logarithm():
    rng = np.random.default_rng(0)
    x = rng.random((2400, 1))
    shape = 1 / (0.05 + x[:, 0])  # so that the mean of log(y) falls by 0.55
    np.testing.assert_allclose(fit(x, rng.gamma(shape, 1 / shape), loss="gamma").predict([[0.1], [0.9]]), 1, atol=0.1)


@pytest.mark.parametrize("slope", [0, 0.3])
def test_a_weak_signal_is_fitted_as_well_as_by_a_glm(slope):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5000, 6))
    mean = 0.1 * np.exp(slope * features[:, 0])
    y = rng.poisson(mean)
    models = fit(features, y), PoissonRegressor(alpha=0).fit(features, y)
    error, glm_error = (rmse(model.predict(features), mean) for model in models)
    assert models[0].loss_ == "poisson" and error < 1.1 * glm_error


def test_auto_keeps_squared_error_for_other_positive_targets():
    rng = np.random.default_rng(0)
    targets = (
        2.3 + X[:, 0] + X[:, 1] + rng.normal(0, 0.05, 500),
        np.maximum(X[:, 0] + X[:, 1] ** 2, 0),
        rng.random(500) < 0.5 + 0.4 * X[:, 0],
        np.sqrt(1 + X[:, 0]),
    )
    assert {fit(X, y, n_units=4, n_restarts=1).loss_ for y in targets} == {"squared_error"}


def test_intervals_cover_zeros_that_are_as_frequent_at_any_mean():
    rng = np.random.default_rng(0)
    y, y_test = (
        compute_mean(rows) * rng.gamma(4, 0.25, len(rows)) * (rng.random(len(rows)) < 0.6) for rows in (X, X_TEST)
    )
    lower, upper = fit(X, y, loss="tweedie").predict_interval(X_TEST)
    assert not lower.any() and 0.9 < np.mean(y_test <= upper) < 0.98


def test_a_warm_start_without_events_leaves_the_log_link():
    model = fit(X, *draw_targets("poisson", X), warm_start=True)
    assert model.loss_ == "poisson" and not model.fit(X, np.zeros(500)).predict(X).any()


def test_a_given_power():
    y, weight = draw_targets("tweedie", X)
    assert "power 1.25" in fit(X, y, weight, loss="tweedie", power=1.25, n_units=4, n_restarts=1).summary()


@pytest.mark.parametrize("loss", LOSSES)
def test_degenerate_data(loss):
    for rows, y in (X[:1], [3.0]), (X[:30], np.full(30, 3.0)), (np.zeros((30, 2)), np.arange(30) % 5 + 1.0):
        model = fit(rows, y, loss=loss)
        np.testing.assert_allclose(model.predict(rows), 3)
        assert np.isfinite(model.predict_interval(X_TEST[:5])).all()


@pytest.mark.parametrize(
    ("params", "value", "message"),
    [
        ({"loss": "poisson"}, -1, "negative in row 7"),
        ({"loss": "gamma"}, 0, "positive, but it is not in row 7"),
        ({"loss": "tweedie", "power": 2}, 0, "row 7"),
        ({"loss": "tweedie", "power": 2.5}, 1, "from 1 to 2"),
        ({"loss": "gamma", "noise": 0.1}, 1, "Leave noise"),
    ],
)
def test_invalid_targets_and_parameters(params, value, message):
    y = np.where(np.arange(20) == 7, value, 1.0)
    for arguments in (X[:20], pd.Series(y)), (da.from_array(X[:20], 5), da.from_array(y, 5)):
        with pytest.raises(ValueError, match=message):
            fit(*arguments, **params)


def test_no_events():
    with pytest.raises(ValueError, match="all 0"):
        fit(X, np.zeros(500), loss="poisson")
