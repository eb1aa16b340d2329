"""Each likelihood's formulas agree with each other, and a new one needs only a class and a table entry."""

import numpy as np
import pytest
from problems import compute_mean_error, make_regression
from reference import differences

from fastrbf._likelihoods import REGRESSION_LIKELIHOODS, Huber, Tweedie
from fastrbf._likelihoods.categorical import Categorical

RNG = np.random.default_rng(0)
CASES = [
    *((likelihood, RNG.lognormal(size=7)) for likelihood in REGRESSION_LIKELIHOODS.values()),
    (Tweedie(1.3), np.arange(7.0)),
    (Categorical(2), RNG.uniform(0.2, 0.8, 7)),
    (Categorical(3), RNG.dirichlet([5, 5, 5], 7)),
]


@pytest.mark.parametrize(("likelihood", "y"), CASES)
def test_derivatives_match_finite_differences(likelihood, y):
    f = np.random.default_rng(1).normal(0, 0.3, y.shape)
    expected = differences(lambda values: likelihood.compute_deviance(values.reshape(y.shape), y).sum() / 2, f.ravel())
    np.testing.assert_allclose(likelihood.compute_derivatives(f, y).ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(("likelihood", "y"), CASES)
def test_the_best_constant_has_no_derivative(likelihood, y):
    weight = np.arange(1.0, 8)
    f = np.broadcast_to(likelihood.fit_constant(y, weight), y.shape)
    np.testing.assert_allclose(weight @ likelihood.compute_derivatives(f, y), 0, atol=1e-12)


def test_a_new_robust_likelihood(monkeypatch):
    class Cauchy(Huber):
        def create_weight_function(self, residuals, y_std):
            scale = 3 * np.median(np.abs(residuals), axis=0)
            return lambda values: 1 / (1 + (values / scale) ** 2)

    monkeypatch.setitem(REGRESSION_LIKELIHOODS, "cauchy", Cauchy())
    X, y, X_test, expected = make_regression(300)
    y[::15] += 3
    errors = [compute_mean_error(X, y, X_test, expected, 1, loss=loss) for loss in ("cauchy", "squared_error")]
    assert errors[0] < errors[1] / 3
