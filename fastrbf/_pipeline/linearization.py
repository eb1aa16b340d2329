"""Fit a likelihood with a log link by least squares, so that every learner applies.

About a mean mu, the deviance is nearly the weighted squared error of the working target

    z = log(mu) + y / mu - 1,    with the weight w mu^(2 - power)

as in iteratively reweighted least squares. mu comes from a pilot fit, so the main fit is a Newton step from that. The
step's own error is half the square of the pilot's. Where y is more precise than that, mu moves to y, and z to log(y).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastrbf._data.table import Block, View
from fastrbf._data.weights import MAX_WEIGHT, clip_weights, compute_moments
from fastrbf._learners.options import Options
from fastrbf._likelihoods import Gaussian, Tweedie
from fastrbf._likelihoods.tweedie import compute_exponential
from fastrbf._model.model import Component
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.mean_pilot import fit_pilot
from fastrbf._pipeline.problem import FitFunction, Target
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats

PRECISE_VARIANCE = 0.03  # of y / mu, at which mu moves halfway to y
MIN_MEAN_FRACTION = 1e-4  # of the mean of y, if any y is zero, whose log(mu) would fall without limit
REFERENCE_QUANTILE = 0.95  # of the rows' information, which no row's exceeds by over `MAX_WEIGHT` times
MIN_WEIGHT = 1e-12


class _LogScaleGaussian(Gaussian):
    def format_error(self, mean_deviance: float, y_scale: float) -> str:
        return f"held-out relative error {y_scale * mean_deviance**0.5:.3g}"


@dataclass(frozen=True, eq=False)
class _Linearization:
    """Means are in units of `scale`."""

    likelihood: Tweedie
    pilot: Component  # of log(mu)
    scale: float
    mean_range: tuple[float, float]
    dispersion: float = np.inf  # the variance of y / mu, times the weight and the information
    max_information: float = np.inf
    weight_factor: float = 1.0

    def predict_mean(self, X: Floats, cores: int) -> Floats:
        log_mean = self.pilot.predict(np.ascontiguousarray(X, np.float64), cores)
        return compute_exponential(log_mean - np.log(self.scale)).clip(*self.mean_range)

    def compute_working_rows(self, mean: Floats, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """The working targets and their weights."""
        y = y / self.scale
        precision = weight * self.likelihood.compute_information(mean)
        pilot_fraction = 1 / (1 + (PRECISE_VARIANCE * precision / self.dispersion) ** 2)
        mean = np.where(y > 0, pilot_fraction * mean + (1 - pilot_fraction) * y, mean)
        information = np.minimum(self.likelihood.compute_information(mean), self.max_information)
        working_weight = weight * np.maximum(self.weight_factor * information, MIN_WEIGHT)
        return np.log(mean) + np.log(self.scale) + (y / mean - 1), working_weight


def linearize_target(
    target: Target, fit_ensemble: FitFunction[Ensemble], options: Options, budget: Budget
) -> tuple[Target, Options]:
    """The working target, and the options that fit it. Under any other link, both are unchanged."""
    likelihood = options.likelihood
    if not isinstance(likelihood, Tweedie):
        return target, options
    sample = target.sample
    weight = clip_weights(sample.weight)
    scale = float(compute_moments(sample.y, weight)[0])
    y = sample.y / scale
    pilot, validated_rows, validated_log_mean = fit_pilot(target, fit_ensemble, options, budget)
    linearization = _Linearization(likelihood, pilot, scale, (y.min() or MIN_MEAN_FRACTION, y.max()))
    mean = linearization.predict_mean(sample.X, budget.cores)

    # A pilot that interpolates says nothing of the noise, so the dispersion is of rows that it did not see.
    held_out_mean = mean.copy()
    held_out_mean[validated_rows] = compute_exponential(validated_log_mean - np.log(scale))
    deviances = weight * likelihood.compute_deviance(np.log(held_out_mean.clip(*linearization.mean_range)), y)
    information = likelihood.compute_information(mean)
    max_information = MAX_WEIGHT * float(np.quantile(information, REFERENCE_QUANTILE))
    linearization = replace(
        linearization,
        dispersion=max(deviances[validated_rows if len(validated_rows) else slice(None)].mean(), 1e-100),
        max_information=max_information,
        weight_factor=1 / np.average(np.minimum(information, max_information), weights=weight),
    )
    working_y, working_weight = linearization.compute_working_rows(mean, sample.y, sample.weight)
    working = sample._replace(y=working_y, weight=working_weight, gradients=_compute_log_gradients(target))
    source = target.source
    if source:
        source = source._replace(view=partial(_linearize_block, source.view, linearization))
    return replace(target, sample=working, source=source, is_linearized=True), replace(
        options, likelihood=_LogScaleGaussian()
    )


def _compute_log_gradients(target: Target) -> Floats | None:
    """Unknown where y is zero."""
    sample = target.sample
    return None if sample.gradients is None else sample.gradients / np.where(sample.y > 0, sample.y, np.nan)[:, None]


def _linearize_block(view: View, linearization: _Linearization, block: Block) -> tuple[Floats, Floats]:
    y, weight = view(block)
    return linearization.compute_working_rows(linearization.predict_mean(block.X, 1), y, weight)
