"""y has the mean mu = exp(f) and a variance proportional to mu^power: Poisson's for a power of 1, and gamma's for 2.

With r = y / mu and the Box-Cox transform B(a) = (r^a - 1) / a, half the deviance is

    mu^(2 - power) (r B(1 - power) - B(2 - power))

Its derivative in f is mu^(2 - power) (1 - r), and its expected second derivative, the information, is mu^(2 - power).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox

from fastrbf._kernels.kernel import LossKind
from fastrbf._likelihoods.base import Likelihood
from fastrbf._types import Floats

MAX_LOG_MEAN = 700.0  # in magnitude, so that a mean is positive and finite


@dataclass(frozen=True)
class Tweedie(Likelihood):
    power: float

    kind = LossKind.TWEEDIE
    is_quadratic = False
    has_log_link = True
    slope_prior = 0.3

    def compute_mean(self, f: Floats) -> Floats:
        return compute_exponential(f)

    def compute_deviance(self, f: Floats, y: Floats) -> Floats:
        mean = self.compute_mean(f)
        ratio = y / mean
        first_term = ratio * boxcox(np.where(y > 0, ratio, 1), 1 - self.power)
        return np.maximum(2 * self.compute_information(mean) * (first_term - boxcox(ratio, 2 - self.power)), 0)

    def compute_derivatives(self, f: Floats, y: Floats) -> Floats:
        mean = self.compute_mean(f)
        return self.compute_information(mean) * (1 - y / mean)

    def compute_information(self, mean: Floats) -> Floats:
        return mean ** (2 - self.power)

    def fit_constant(self, y: Floats, weight: Floats) -> Floats:
        return np.asarray(np.log(np.average(y, axis=0, weights=weight) or 0.5 / len(y)))

    def format_error(self, mean_deviance: float, y_scale: float) -> str:
        return f"held-out deviance {mean_deviance:.3g}"


def compute_exponential(f: Floats) -> Floats:
    return np.exp(np.clip(f, -MAX_LOG_MEAN, MAX_LOG_MEAN))
