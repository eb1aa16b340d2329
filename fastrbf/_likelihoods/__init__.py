"""Distributions of a target, given the latent function. A regressor's `loss` is a key of `REGRESSION_LIKELIHOODS`."""

from fastrbf._likelihoods.base import Likelihood
from fastrbf._likelihoods.gaussian import Gaussian
from fastrbf._likelihoods.huber import Huber
from fastrbf._likelihoods.tweedie import Tweedie

REGRESSION_LIKELIHOODS: dict[str, Likelihood] = {
    "squared_error": Gaussian(),
    "huber": Huber(),
    "poisson": Tweedie(1.0),
    "gamma": Tweedie(2.0),
    "tweedie": Tweedie(1.5),  # until its power is given or estimated
}
