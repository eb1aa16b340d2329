"""Calibrate a model with a log link: match the training total, and fit the distribution of y about its mean."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from fastrbf._data.sample import Sample
from fastrbf._data.table import Block
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._likelihoods.counts import are_counts, estimate_overdispersion
from fastrbf._likelihoods.tweedie import compute_exponential
from fastrbf._model.model import Model
from fastrbf._model.observations import CountObservations, Observations, PositiveObservations, ZeroInflatedObservations
from fastrbf._model.posterior_uncertainty import PosteriorUncertainty
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.preparation import EncodedData
from fastrbf._pipeline.uncertainty.regression import calibrate_uncertainty
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats

MIN_COUNT_DISPERSION = 0.5  # Pearson's, below which whole numbers are rounded measurements and not counts


def match_totals(model: Model, data: EncodedData, cores: int) -> tuple[Model, Floats]:
    """The model whose weighted total on the training rows is that of y, and the shifts (k,) of its logarithms."""
    scale = data.statistics.y_max
    unbounded = replace(model, low=np.full(len(scale), -np.inf), high=np.full(len(scale), np.inf))
    if data.source:
        totals = data.table.total(partial(_sum_block, unbounded, scale), data.table.blocks)
    else:
        totals = _sum_rows(data.codes.y / scale, unbounded.predict(data.codes.X, cores) / scale, data.codes.weight)
    shifts = np.log(totals[0] / totals[1])
    component_shifts = shifts if model.loadings is None else np.linalg.solve(model.loadings.T, shifts)
    pairs = zip(model.components, component_shifts, strict=True)
    components = tuple(replace(component, offset=component.offset + shift) for component, shift in pairs)
    return replace(model, components=components), shifts


def calibrate_observations(
    ensemble: Ensemble, observed: Sample, shift: float, power: float, weight_factor: float, budget: Budget
) -> tuple[PosteriorUncertainty, Observations, float]:
    """For an ensemble of working targets: the uncertainty on the log scale, the distribution of y, and its RMSE.

    `observed` has the same rows as the ensemble's sample, with the user's weights times `weight_factor`.
    """
    working = ensemble.sample
    inherited = (
        ensemble.inherited.predict(working.X, budget.cores)[:, 0] if ensemble.inherited else np.zeros(working.size)
    )
    rows = observed.take(ensemble.rows)
    log_mean = (working.y + inherited)[ensemble.rows] - ensemble.residuals + shift
    # One row that is extrapolated exponentially would dominate every sum.
    log_mean = log_mean.clip(np.log(observed.y[observed.y > 0].min()) - 10, np.log(observed.y.max()) + 1)
    mean = compute_exponential(log_mean)
    weight = clip_weights(observed.weight)[ensemble.rows]
    error = compute_rms(rows.y - mean, weight)
    exposure = rows.weight / weight_factor
    reference_mean = float(np.average(mean, weights=weight))
    squares = ((rows.y - mean) / reference_mean) ** 2
    dispersion = float(np.mean(exposure * squares / (mean / reference_mean) ** power))

    is_count = power < 2 and are_counts(observed.y, observed.weight / weight_factor)
    is_count = is_count and reference_mean * (exposure @ squares) > MIN_COUNT_DISPERSION * np.sum(mean / reference_mean)
    if observed.y.min() > 0 and not is_count:
        return *_calibrate_positive(ensemble, observed, inherited, log_mean, budget), error
    noise = compute_rms(ensemble.residuals * np.sqrt(clip_weights(working.weight)[ensemble.rows])) + 1e-16
    sample = working._replace(y=working.y[:, None])
    uncertainty = calibrate_uncertainty(ensemble, sample, working.weight, noise, budget)[0]
    if is_count:
        return (
            uncertainty,
            CountObservations(error, estimate_overdispersion(rows.y * exposure, mean * exposure)),
            error,
        )
    events = _fit_event_rate(rows.y > 0, np.log(mean / reference_mean), exposure, power)
    return uncertainty, ZeroInflatedObservations(error, power, reference_mean, dispersion, *events), error


def _fit_event_rate(
    is_positive: NDArray[np.bool_], log_means: Floats, exposure: Floats, power: float
) -> tuple[float, float]:
    """The a and b of greatest posterior probability, if y is zero with the probability exp(-a exposure mean^b)."""
    log_exposure = np.log(exposure / exposure.mean())

    def compute_loss(params: Floats) -> float:
        rates = np.exp((params[0] + params[1] * log_means + log_exposure).clip(-30, 30))
        return np.where(is_positive, -np.log(-np.expm1(-rates)), rates).sum() + (params[1] - (2 - power)) ** 2

    log_rate, exponent = minimize(compute_loss, [0, 2 - power], bounds=[(-30, 30), (0, 1)]).x
    return float(np.exp(log_rate) / exposure.mean()), float(exponent)


def _calibrate_positive(
    ensemble: Ensemble, observed: Sample, inherited: Floats, log_mean: Floats, budget: Budget
) -> tuple[PosteriorUncertainty, Observations]:
    log_y = np.log(observed.y)
    weight = clip_weights(observed.weight)[ensemble.rows]
    residuals = log_y[ensemble.rows] - log_mean
    mean_residual = float(np.average(residuals, weights=weight))
    sample = observed._replace(y=(log_y - inherited - mean_residual)[:, None])
    ensemble = replace(ensemble, residuals=residuals - mean_residual)
    uncertainty = calibrate_uncertainty(ensemble, sample, observed.weight, None, budget)[0]
    noise = float(uncertainty.noise[0])
    noise_fraction = min(1, noise / (compute_rms(ensemble.residuals, weight) + 1e-300))
    noise_std = noise_fraction * compute_rms(observed.y[ensemble.rows] - compute_exponential(log_mean), weight)
    return uncertainty, PositiveObservations(noise_std, float(np.clip(-mean_residual / (noise**2 + 1e-300), 0, 1)))


def _sum_rows(y: Floats, predicted: Floats, weight: Floats) -> Floats:
    """(2, k): the weighted totals of y and of the predictions, where y is observed."""
    return np.array([weight @ np.where(np.isnan(y), 0, values) for values in (y, predicted)])


def _sum_block(model: Model, scale: Floats, block: Block) -> Floats:
    predicted = model.predict(np.ascontiguousarray(block.X, np.float64), 1)
    return _sum_rows(np.where(block.weight[:, None] > 0, block.y, np.nan) / scale, predicted / scale, block.weight)
