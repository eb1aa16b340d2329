"""The standard deviation, quantiles, intervals and draws describe one calibrated distribution."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import assert_covers, fit, make_regression, rmse, surface

import fastrbf
from fastrbf._data.dataset import Dataset, Noise
from fastrbf._model.covariance import Covariance, Posterior
from fastrbf._model.residual_shape import QUADRATURE_SCORES, QUADRATURE_WEIGHTS
from fastrbf._pipeline.uncertainty.posteriors import RepresentativePoints, compute_held_out_variances
from fastrbf._pipeline.uncertainty.residuals import fit_shape
from fastrbf.activations import Matern32


@pytest.fixture(scope="module")
def skewed_problem():
    """A model of costs with exponential noise, and new rows."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (6000, 2))
    y = surface(X) + rng.exponential(0.3, 6000)
    return fit(X[:1200], y[:1200]), X[1200:], y[1200:]


def test_skewed_noise_gives_equal_tails(skewed_problem):
    model, X, y = skewed_problem
    probabilities = [0.05, 0.25, 0.5, 0.95]
    quantiles = model.predict_quantiles(X, probabilities)
    assert np.mean(y[:, None] < quantiles, axis=0) == pytest.approx(probabilities, abs=0.03)
    np.testing.assert_allclose(np.transpose(model.predict_interval(X)), quantiles[:, [0, 3]])
    assert (quantiles[:, 2] < model.predict(X)).all()


def test_draws_have_the_quantiles_and_moments(skewed_problem):
    model, X, _ = skewed_problem
    rows = np.r_[X[:3], [[1.4, 1.4], [5, 0], [np.nan, 0]]]
    mean, std = model.predict(rows, return_std=True)
    draws = model.sample_y(rows, 50_000)
    assert np.abs((draws.mean(axis=1) - mean) / std).max() < 0.02
    np.testing.assert_allclose(draws.std(axis=1), std, rtol=0.03)
    probabilities = [0.02, 0.5, 0.9]
    fractions = np.mean(draws[..., None] < model.predict_quantiles(rows, probabilities)[:, None], axis=1)
    np.testing.assert_allclose(fractions, np.tile(probabilities, (6, 1)), atol=0.01)


@pytest.mark.parametrize("quantiles", [[], [0], [0.5, 1], [np.nan], [[0.5]], [5, 95]])
def test_quantiles_must_be_probabilities(skewed_problem, quantiles):
    with pytest.raises(ValueError, match="quantiles must be numbers between 0 and 1"):
        skewed_problem[0].predict_quantiles(skewed_problem[1][:2], quantiles)


@pytest.mark.parametrize("weight", [[1, 0], [1, -1], [1, 2, 3], [1, np.nan]])
def test_new_rows_need_positive_weights(skewed_problem, weight):
    with pytest.raises(ValueError, match="sample_weight"):
        skewed_problem[0].predict_interval(skewed_problem[1][:2], sample_weight=weight)


@pytest.mark.parametrize("is_known", [False, True])
def test_intervals_follow_each_rows_noise(is_known, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4600, 2))
    stds = rng.choice([0.1, 0.6], 4600)
    y = surface(X) + rng.normal(0, stds)
    model = (
        fit(X[:600], y[:600], noise=pd.Series(stds[:600])) if is_known else fit(X[:600], y[:600], 7 / stds[:600] ** 2)
    )
    model.save(tmp_path / "model.json")
    weight = (model.noise_std_**2 if is_known else 7) / stds**2
    lower, upper = fastrbf.load(tmp_path / "model.json").predict_interval(X, sample_weight=weight)
    for std in 0.1, 0.6:
        rows = 600 + np.flatnonzero(stds[600:] == std)
        assert np.mean((lower[rows] < y[rows]) & (y[rows] < upper[rows])) == pytest.approx(0.9, abs=0.04)


def test_a_few_precise_rows_do_not_hide_the_noise_of_the_rest():
    stds = np.where(np.arange(100) < 20, 0.002, 0.2)
    for seed in range(6):
        X, y, _, _ = make_regression(100, 2, stds, seed)
        model = fit(X, y, stds**-2)
        assert model.noise_std_ == pytest.approx(np.mean(stds**-2) ** -0.5, rel=0.35)


def test_a_file_holds_only_the_typical_noise(tmp_path):
    X, y, _, _ = make_regression(50)
    fit(X, y, noise=0.05 * np.abs(y)).save(tmp_path / "model.json")
    assert fastrbf.load(tmp_path / "model.json").noise == pytest.approx(rmse(0.05 * y, 0))


def test_a_row_with_no_noise_is_interpolated():
    X, y, _, _ = make_regression(100, noise=0.2)
    assert fit(X, y, noise=np.r_[0, np.full(99, 0.2)]).predict(X[:1]) == pytest.approx(y[:1], abs=1e-3)


@pytest.mark.parametrize("noise", [np.ones(5), -np.ones(20), np.ones((20, 2)), [np.nan] * 20])
def test_an_invalid_noise_array_is_refused(noise):
    with pytest.raises(ValueError, match="noise"):
        fit(*make_regression(20)[:2], noise=noise)


def test_several_outputs_have_an_axis_of_their_own():
    X, y, X_test, _ = make_regression(40)
    model = fit(X, np.c_[y, 100 * y])
    quantiles = model.predict_quantiles(X_test[:5], [0.1, 0.5, 0.9], sample_weight=np.arange(1, 6))
    assert quantiles.shape == (5, 2, 3)
    np.testing.assert_allclose(quantiles[:, 1], 100 * quantiles[:, 0], atol=1)


def test_noise_and_latent_std_are_continuous_where_rows_stop_being_stored():
    ratios = []
    for seed in range(4):
        X, y, X_test, _ = make_regression(129, noise=0.1, seed=seed)
        models = [fit(X[:m], y[:m]) for m in (128, 129)]
        latent_stds = [model.predict(X_test, return_std=True, with_noise=False)[1].mean() for model in models]
        ratios.append([models[1].noise_std_ / models[0].noise_std_, latent_stds[1] / latent_stds[0]])
    assert np.mean(ratios, axis=0) == pytest.approx([1, 1], abs=0.2)


@pytest.mark.parametrize("row_count", [1, 2, 50])
@pytest.mark.parametrize("value", [0, 40])
def test_a_constant_target_is_uncertain_far_away(row_count, value):
    X = 1 + np.random.default_rng(0).random((row_count, 2))
    near, far = fit(X, np.full(row_count, value)).predict([X[0], [30, 30]], return_std=True)[1] / (value or 1)
    assert near < 0.01 and 0.1 < far < 1e3


def test_noise_free_outputs_that_share_units_are_covered():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 1))
    y = np.sin(X @ rng.normal(0, 2, (1, 3))) @ rng.normal(size=(3, 9))
    assert_covers(fit(X[:250], y[:250]), X[250:], y[250:], 0.75, max_width=20)


def test_an_input_outlier_is_not_validated_on():
    X, y, X_test, y_test = make_regression(300, 2)
    X[0, 0] = -9999
    model = fit(X, y)
    assert model.validation_error_ == pytest.approx(np.hypot(0.05, rmse(model.predict(X_test), y_test)), rel=0.25)


@given(seed=st.integers(0, 1000), group_count=st.integers(2, 30))
def test_held_out_variances_match_a_posterior_without_the_group(seed, group_count):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 2))
    group = np.r_[0, 1, rng.integers(group_count, size=28)]
    ones = np.ones(30)
    covariance = Covariance(Matern32(), np.ones(1), np.ones((1, 2)), 0.5, np.full(2, 0.3), 0, 0)
    errors = rng.uniform(0.01, 0.1, 12)
    summary = RepresentativePoints(np.arange(12), X[:12], ones[:12])
    data = Dataset(X, ones, ones, ones, group, ones, Noise())
    actual = compute_held_out_variances(Posterior(covariance, X[:12], errors), data, summary, np.arange(30))
    for row in range(30):
        is_kept = group[:12] != group[row]
        expected = Posterior(covariance, X[:12][is_kept], errors[is_kept]).compute_variance(X[[row]])
        assert actual[row] == pytest.approx(expected[0])


@given(seed=st.integers(0, 1000), row_count=st.integers(1, 500), fraction=st.floats(0, 1), power=st.integers(1, 4))
def test_any_shape_is_increasing_with_mean_zero_and_variance_one(seed, row_count, fraction, power):
    scores = np.random.default_rng(seed).normal(size=(row_count, 1)) ** power
    values = fit_shape(scores, np.ones(row_count))[0].apply(QUADRATURE_SCORES, np.array(fraction))
    assert np.diff(values).min() > -1e-12
    assert (QUADRATURE_WEIGHTS @ values, QUADRATURE_WEIGHTS @ values**2) == pytest.approx((0, 1), abs=0.01)
