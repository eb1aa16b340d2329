"""What the pipeline needs of a likelihood. f is the latent function, and has the shape of y: (n,) or (n, k)."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from fastrbf._kernels.kernel import LossKind
from fastrbf._types import Floats

type WeightFunction = Callable[[Floats], Floats]  # from residuals to factors on their rows' weights


class Likelihood(ABC):
    kind: LossKind  # the sum over rows that the kernels compute
    # Whether that is a sum of squares. If so, targets are standardised, and Gaussian processes are solved exactly.
    is_quadratic: bool
    is_multivariate = False  # whether the columns of y are one observation, and so are fitted together
    gain = 1.0  # on f, so that the same initial coefficients and damping suit every likelihood
    power: float = 0.0  # the variance is proportional to the mean to this power
    has_log_link = False
    slope_prior = 1.0  # the prior standard deviation of a slope, if no Gaussian process estimates it
    intercept_prior = np.inf  # that of the intercept, about the best constant
    reweighting_rounds = 0  # of iteratively reweighted least squares, before the main fit

    @abstractmethod
    def compute_mean(self, f: Floats) -> Floats:
        """The inverse link."""

    @abstractmethod
    def compute_deviance(self, f: Floats, y: Floats) -> Floats:
        """(n,): minus twice the log likelihood of each row, up to a constant."""

    @abstractmethod
    def fit_constant(self, y: Floats, weight: Floats) -> Floats:
        """The constant f of greatest likelihood."""

    @abstractmethod
    def format_error(self, mean_deviance: float, y_scale: float) -> str:
        """A validation error in the user's terms."""

    def compute_derivatives(self, f: Floats, y: Floats) -> Floats:
        """Of half the deviance with respect to f. This is the form for a canonical link."""
        return self.gain * (self.compute_mean(f) - y)

    def encode_targets(self, y: Floats) -> Floats:
        """(n, k), from the targets of a table."""
        return y

    def clip_targets(self, y: Floats) -> Floats:
        """What the first round of reweighting fits, when there are no residuals yet."""
        return y

    def create_weight_function(self, residuals: Floats, y_std: Floats) -> WeightFunction:
        """For the next round of reweighting, from residuals (n,) or (n, k) and each output's standard deviation.

        The function is sent to the workers of a cluster, so it must be picklable.
        """
        return np.ones_like
