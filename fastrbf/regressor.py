"""The scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state, check_scalar

from fastrbf import activations
from fastrbf._data.domain import check_targets
from fastrbf._data.known_noise import KnownNoise, convert_noise_to_weights
from fastrbf._data.parameters import read_coverage, read_limits, read_probabilities
from fastrbf._data.reading import read_data
from fastrbf._data.table import Statistics
from fastrbf._estimator import RBFEstimator
from fastrbf._input.arguments import read_targets, read_weights
from fastrbf._input.lazy import compute_together
from fastrbf._learners.network.initialization import get_metric
from fastrbf._learners.network.sizes import optimal_units
from fastrbf._learners.options import Options
from fastrbf._likelihoods import REGRESSION_LIKELIHOODS, Tweedie
from fastrbf._model import joint, predictive
from fastrbf._model.model import Model
from fastrbf._pipeline.calibration import OutputFormat
from fastrbf._pipeline.fit import fit_model
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork


class RBFRegressor(RegressorMixin, RBFEstimator):
    """Fits a smooth function: a radial basis function network whose centres and widths are learned.

    The defaults choose everything from the data, which need no scaling.

    Parameters
    ----------
    n_units : "auto", an int, or "theory"
        Units in each restart. "theory" takes floor(m^(d / (d + 2 smoothness))).
    preset : "balanced" or "accurate"
        "balanced" stops when more time would gain little. "accurate" runs more and larger candidates, may hold the
        training rows, and with `max_time` goes on for as long as that lowers its error.
    activation : "auto", a name, or an object from `fastrbf.activations`
        The units' shape. "auto" picks only twice-differentiable ones, unless preset="accurate".
    metric : "auto", "isotropic", "diagonal" or "full"
        One width per unit, one per unit and feature, or that after a learned linear map of the inputs.
    alpha : "auto" or a float
        The penalty's weight against the sum of squared residuals of the standardised target. With 0 there is
        no penalty and no validation, so there is no predictive uncertainty, and n_units must be given.
    loss : "auto", "squared_error", "huber", "poisson", "gamma" or "tweedie"
        "huber" is for targets with outliers. The last three have a log link, and are for counts or rates, for positive
        targets, and for positive targets mixed with zeros. "auto" chooses among all but "huber" by validation.
    power : "auto" or a float from 1 to 2
        Under "tweedie", the variance is proportional to the mean to this power.
    noise : "auto", a float, or an (m,) array
        The known standard deviation of a row of ordinary weight, or of each row. With 0 the function passes through it.
    trend : "auto", "linear" or None
        A linear term. "auto" keeps each slope as far as the data support it, and "linear" keeps them all.
    warp : "auto" or None
        "auto" maps skewed or crowded columns through a smooth increasing function, if the data then fit better.
    categorical_features : "from_dtype", or names, positions or a mask
        The columns that are categories although they hold numbers. Text is one unless it holds dates.
    periodic_features : None, or a dict from column names or positions to periods
        Columns such as directions, which repeat after that period. That of a date or duration is in seconds.
    monotonic_cst : None, a list of d values, or a dict from column names or positions to values
        1 makes the prediction rise with a column, -1 fall, and 0 leaves it free, within the data's box widened by 20%.
    bound : None, (low, high), a float M, or "auto"
        Limits on the predictions; either end of a pair may be None. M truncates to [-2M, 2M], and "auto" half the
        targets' range beyond either end of it.
    smoothness : a float or None
        How many derivatives the target has, for n_units="theory".
    fit_intercept : bool
        Whether the function has a constant term.
    init : an `RBFNetwork` or None
        Where to start. It sets the size, the activation and the metric.
    warm_start : bool
        Whether `fit` continues each of `networks_`.
    n_restarts : "auto" or an int
        How many fits to make and weigh. By default that is up to 14 for up to 2,500 rows, and usually 2 for more.
    combine : "average" or "best"
        "average" weighs the restarts by their errors out of sample.
    solver : "auto", "dense" or "block"
        Full Gauss-Newton steps, or far cheaper ones from each unit's own curvature. "auto" goes by the size.
    max_iter : int
        Steps in each restart.
    tol : float
        Training at one size stops when a few steps lower the loss by less than this fraction.
    max_time : a float or None
        Seconds for the whole fit, which then returns the best model so far.
    n_jobs : an int or None
        Cores to use in all. None takes joblib's setting or else all that this process is allowed, and -2 all but one.
    random_state : an int, a RandomState or None
        A seed gives the same model for any `n_jobs`. None draws a new one for each fit.
    verbose : int
        1 shows the stage, the least held-out error so far, and the time left where that is known.

    Attributes
    ----------
    networks_ : tuple of `RBFNetwork`, whose sum near the data is the prediction before the bound, or under a log
        link its logarithm
    loss_ : the loss in use
    n_units_ : the size of the distilled network, or else of the restart with the largest weight
    validation_error_ : an estimate of the RMSE on new rows, for each output; NaN with alpha=0
    noise_std_ : the standard deviation of the noise, for each output
    feature_importances_ : (d,) each feature's typical slope times its spread, summing to one
    results_ : for each restart, its `loss` by iteration, `n_iter`, `seconds`, `stop` reason, and whether it was `kept`
    n_iter_ : the most steps that any restart took
    """

    def __init__(
        self,
        n_units: int | str = "auto",
        *,
        preset: str = "balanced",
        activation: str | activations.Activation = "auto",
        metric: str = "auto",
        alpha: float | str = "auto",
        loss: str = "auto",
        power: float | str = "auto",
        noise: float | str | ArrayLike = "auto",
        trend: str | None = "auto",
        warp: str | None = "auto",
        categorical_features: ArrayLike | str | None = "from_dtype",
        periodic_features: dict[Any, float] | None = None,
        monotonic_cst: ArrayLike | dict[Any, int] | None = None,
        bound: tuple[float | None, float | None] | float | str | None = None,
        smoothness: float | None = None,
        fit_intercept: bool = True,
        init: RBFNetwork | None = None,
        warm_start: bool = False,
        n_restarts: int | str = "auto",
        combine: str = "average",
        solver: str = "auto",
        max_iter: int = 2000,
        tol: float = 1e-4,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_units = n_units
        self.preset = preset
        self.activation = activation
        self.metric = metric
        self.alpha = alpha
        self.loss = loss
        self.power = power
        self.noise = noise
        self.trend = trend
        self.warp = warp
        self.categorical_features = categorical_features
        self.periodic_features = periodic_features
        self.monotonic_cst = monotonic_cst
        self.bound = bound
        self.smoothness = smoothness
        self.fit_intercept = fit_intercept
        self.init = init
        self.warm_start = warm_start
        self.n_restarts = n_restarts
        self.combine = combine
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        gradients: ArrayLike | None = None,
    ) -> Self:
        """Fit rows (m, d) to targets (m,) or (m, k). If it fails or is interrupted, the previous model stays.

        With several outputs, NaN in y is one that was not observed.
        Only the ratios of `sample_weight` (m,) matter: 2 is as a copy of the row, and 0 as no row. A rate's weight is
        its exposure.
        Rows with the same label in `groups` (m,) are held out together, so `validation_error_` is for a new group.
        `gradients`, (m, d) or (m, k, d), are the observed slopes of y in the columns of X, with NaN where unknown.
        """
        with self._start_fit() as (fitted, previous, budget):
            arguments = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups, "gradients": gradients}
            known_noise = convert_noise_to_weights(self.noise, sample_weight) if np.ndim(self.noise) else None
            if known_noise:
                _check_noise_length(known_noise, X)
                arguments["sample_weight"] = known_noise.sample_weight
            data = read_data(arguments, read_targets)
            schema = fitted._infer_schema(data, previous)
            column_options = self._read_column_options(data, schema)
            table = data.encode(schema)
            output_format = OutputFormat(is_flat=len(data.y_shape) == 1)
            del data  # the raw columns may be as large as the table
            statistics = Statistics.from_table(table)
            options = self._create_own_options(statistics.rows, table.d, known_noise.std if known_noise else self.noise)
            options = replace(options, **column_options)
            check_targets(table, statistics, self.loss, options.likelihood)
            fitted._model, fitted.results_ = fit_model(
                table, statistics, schema, output_format, previous, options, budget
            )
            if known_noise:
                fitted._model = fitted._model.with_known_noise(known_noise.typical_std)
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False, *, with_noise: bool = True
    ) -> Any:
        """Predictions (n,) or (n, k).

        With `return_std`, a pair of those and the standard deviations of new observations, in the same shape. With
        `return_cov` instead, their covariance, (n, n) or (n, n, k). `with_noise=False` gives the function's own.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        if return_std:
            return _split_last_axis(
                self._apply(
                    partial(predictive.predict_with_std, self._get_calibrated_model(), with_noise=with_noise), X
                )
            )
        if return_cov:
            mean, cov = joint.compute_covariance(
                self._get_calibrated_model(), self._encode_features(X), with_noise, self.n_jobs
            )
            return (mean[:, 0], cov[..., 0]) if self._model.flat else (mean, cov)
        return self._apply(self._get_model().predict, X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The R² of the predictions at X, with each row weighted by its `sample_weight`, and without any NaN in y."""
        observed, predicted, weight = self._predict_observations(
            self._get_model().predict, read_targets, X, y, sample_weight
        )
        if not np.isnan(observed).any():
            return r2_score(observed, predicted, sample_weight=weight)
        outputs = zip(observed.T, predicted.T, ~np.isnan(observed.T) & (weight > 0), strict=True)
        scores = [r2_score(y[rows], f[rows], sample_weight=weight[rows]) for y, f, rows in outputs if rows.sum() > 1]
        if not scores:
            raise ValueError("R² needs two rows of positive weight where some output of y is not NaN.")
        return float(np.mean(scores))

    def sample_y(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = 0,
        *,
        with_noise: bool = True,
    ) -> Floats:
        """Draws, (n, n_samples) or (n, k, n_samples), from the distribution that `predict` and its quantiles give.

        They keep within a `bound` if intervals do.
        With `with_noise=False` they are of the function itself. `random_state=None` gives new draws on each call.
        """
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rng = np.random.RandomState() if random_state is None else check_random_state(random_state)
        draws = joint.draw_samples(
            self._get_calibrated_model(), self._encode_features(X), n_samples, with_noise, rng, self.n_jobs
        )
        return draws[:, 0] if self._model.flat else draws

    def predict_quantiles(
        self, X: ArrayLike, quantiles: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Floats:
        """Quantiles of new observations, (n, q) or (n, k, q), at q `quantiles` between 0 and 1.

        The variance of a row's noise is inversely proportional to its `sample_weight` (n,), which is on the scale of
        those in `fit`. By default each row has the mean of those.
        """
        compute = partial(
            predictive.compute_quantiles, self._get_calibrated_model(), probabilities=read_probabilities(quantiles)
        )
        if sample_weight is None:
            return self._apply(compute, X)
        arguments = compute_together({"X": X, "sample_weight": sample_weight})
        codes = self._encode_features(arguments["X"])
        weight = read_weights(arguments["sample_weight"])
        if weight.shape not in ((), codes.shape[:1]) or not weight.all():
            raise ValueError(f"sample_weight must have a positive number for each of the {len(codes):,} rows of X.")
        return self._evaluate_codes(partial(compute, weight=np.broadcast_to(weight, len(codes))), codes)

    def predict_interval(
        self, X: ArrayLike, coverage: float = 0.9, *, sample_weight: ArrayLike | None = None
    ) -> tuple[Floats, Floats]:
        """(lower, upper), between which a new observation falls with probability `coverage`. The tails are equal.

        `sample_weight` is as in `predict_quantiles`.
        """
        return _split_last_axis(self.predict_quantiles(X, read_coverage(coverage), sample_weight=sample_weight))

    def predict_gradient(self, X: ArrayLike) -> Floats:
        """First derivatives, (n, d) or (n, k, d). They are zero where the bound truncates."""
        return self._apply(partial(self._get_model().compute_derivatives, order=1), X)

    def predict_hessian(self, X: ArrayLike) -> Floats:
        """Second derivatives, (n, d, d) or (n, k, d, d). They are zero where the bound truncates."""
        return self._apply(partial(self._get_model().compute_derivatives, order=2), X)

    @property
    def validation_error_(self) -> float | Floats:
        """An estimate of the RMSE on new rows, (k,) for k outputs. NaN with alpha=0."""
        return self._format_per_output(self._get_model().validation_error)

    @property
    def noise_std_(self) -> float | Floats:
        """The standard deviation of the noise, (k,) for k outputs. NaN with alpha=0."""
        return self._format_per_output(self._get_model().noise_std)

    @property
    def loss_(self) -> str:
        """The loss in use, which `loss="auto"` chose."""
        return self._get_model().loss

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _create_own_options(self, m: int, d: int, noise: Any) -> Options:
        """For m rows of d features."""
        overrides: dict[str, Any] = {
            "noise": None if isinstance(noise, str) else noise,
            "loss": self.loss,
            "power": None if isinstance(self.power, str) else float(self.power),
        }
        if self.loss == "tweedie" and overrides["power"]:
            overrides["likelihood"] = Tweedie(overrides["power"])
        elif self.loss != "auto":
            overrides["likelihood"] = REGRESSION_LIKELIHOODS[self.loss]
        if self.n_units == "theory" and self.smoothness:
            overrides["n_units"] = optimal_units(m, d, self.smoothness)
        if self.init:
            overrides |= {"init": self.init._without_embedding, "metric": get_metric(self.init)}
            overrides["init_embedding"] = self.init.encoder and self.init.encoder.embedding
        if isinstance(self.bound, tuple | list):
            overrides |= {"bound": read_limits(self.bound), "bounds_intervals": True}
        elif self.bound is not None:
            overrides["bound"] = None if isinstance(self.bound, str) else (-2 * self.bound, 2 * self.bound)
        return self._create_options(**overrides)

    def _get_calibrated_model(self) -> Model:
        if not self._get_model().error_bars:
            raise ValueError("A model fitted with alpha=0 held out no rows, so it has no predictive uncertainty.")
        return self._model

    def _format_per_output(self, values: Floats) -> float | Floats:
        return float(values[0]) if self._model.flat else values.copy()

    def _evaluate_codes(self, method: Callable[..., Floats], codes: Floats) -> Floats:
        """Without the outputs' axis, if y had none."""
        result = super()._evaluate_codes(method, codes)
        return result[:, 0] if self._model.flat else result


def _check_noise_length(known_noise: KnownNoise, X: Any) -> None:
    row_count = len(X) if isinstance(X, list) else getattr(X, "shape", (None,))[0]
    if isinstance(row_count, int) and row_count != len(known_noise.sample_weight):
        raise ValueError(
            f"noise has {len(known_noise.sample_weight):,} standard deviations, but X has {row_count:,} rows. "
            "To cross-validate, pass sample_weight=1 / noise**2 instead."
        )


def _split_last_axis(pairs: Floats) -> tuple[Floats, Floats]:
    return pairs[..., 0].copy(), pairs[..., 1].copy()
