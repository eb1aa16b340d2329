"""What the user asked for, checked."""

from dataclasses import dataclass, field
from datetime import tzinfo

import numpy as np

from fastrbf._likelihoods import Gaussian, Likelihood
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf.activations import Activation
from fastrbf.network import RBFNetwork


@dataclass(frozen=True)
class Options:
    """The estimator's parameters, but for those in a `Budget`. None stands for "auto"."""

    preset: str = "balanced"
    n_units: int | None = None
    activation: Activation | None = None
    metric: str | None = None
    alpha: float | None = None
    noise: float | None = None
    trend: bool | None = None
    warp: bool = True
    loss: str = "squared_error"  # or "auto", until the likelihood is chosen
    power: float | None = None
    likelihood: Likelihood = Gaussian()  # noqa: RUF009
    bound: tuple[float, float] | None = (-np.inf, np.inf)
    bounds_intervals: bool = False
    monotonic_signs: tuple[int, ...] | None = None  # for each of the user's columns, if any is not 0
    periods: dict[int, float] = field(default_factory=dict)  # by the user's columns
    time_zones: dict[int, tzinfo] = field(default_factory=dict)  # likewise
    fit_intercept: bool = True
    init: RBFNetwork | None = None
    init_embedding: FeatureEncoder | None = None  # that `init` came with
    is_forecast: bool = False  # whether blocks of a date column are held out
    distil: bool = True
    n_restarts: int | None = None
    combine: str = "average"
    solver: str | None = None
    tol: float = 1e-4
    seed: int = 0

    @property
    def validated(self) -> bool:
        """Whether any rows are held out. Without that, nothing is chosen or calibrated from the data."""
        return self.alpha != 0

    @property
    def is_accurate(self) -> bool:
        return self.preset == "accurate"

    @property
    def isotropic(self) -> bool:
        return self.metric == "isotropic"

    @property
    def has_slope(self) -> bool:
        return self.trend is not False

    @property
    def allows_log_link(self) -> bool:
        """Whether "auto" may choose one. The other options that describe f or the noise are meant in the units of y."""
        has_default_function = self.trend is None and self.fit_intercept and self.init is None
        return self.validated and has_default_function and self.noise is None

    @property
    def allows_temporal_model(self) -> bool:
        """Whether units along the time may be added. The other options set the units, or the noise, themselves."""
        return not (self.n_units or self.init or self.activation or self.isotropic) and self.noise != 0

    def create_rng(self, *purpose: int) -> np.random.Generator:
        """A stream of its own for each purpose, so that no result depends on the order of the work."""
        return np.random.default_rng([self.seed, len(purpose), *purpose])
