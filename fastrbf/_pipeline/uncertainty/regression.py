"""Fit the predictive uncertainty: average Gaussian processes over kernels, and rescale them on the residuals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastrbf._data.anonymization import create_anonymous_points
from fastrbf._data.sample import Sample
from fastrbf._data.scaling import Scaling
from fastrbf._data.weights import clip_weights, compute_moments, compute_rms
from fastrbf._model.covariance import Posterior
from fastrbf._model.posterior_uncertainty import PosteriorUncertainty
from fastrbf._model.residual_shape import NODES, ResidualShape
from fastrbf._model.support import LevelProfile
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.missing_value_noise import estimate_added_variances
from fastrbf._pipeline.uncertainty import posteriors as conditioning
from fastrbf._pipeline.uncertainty.dispersion import fit_dispersion_model
from fastrbf._pipeline.uncertainty.kernels import average_kernels
from fastrbf._pipeline.uncertainty.residuals import (
    are_weights_precisions,
    compute_design_effects,
    fit_shape,
    fit_variance_factors,
)
from fastrbf._pipeline.uncertainty.unsampled_regions import find_unsampled_regions
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices

MAX_ROWS = 4096  # residuals to which the uncertainty is fitted
MAX_POOLED_OUTPUTS = 64  # outputs, whose residuals give the shape for all
VALIDATED_QUANTILE = 0.99  # of the held-out rows' variances, up to which their residuals set the scale
SELECTION_ROWS = 8  # the posterior variance rises by this over the residuals' count, since they also chose the model
MISSPECIFICATION_FACTOR = 1.5  # on a variance that no residual has tested
AMPLITUDE_ROWS = 8  # that also rises by this over the unique inputs, from which its amplitude was estimated
CONSTANT_COLUMN_SLOPE = 0.15  # the prior standard deviation along a column that never varied, per multiple of its value
MIN_NOISE = 1e-14  # of the targets' variance, so that its logarithm is finite
ANCHOR_COORDINATES = 2048  # anchors times features
ANCHOR_COUNT_RANGE = 64, 1024  # which takes precedence


class AveragedProcess(NamedTuple):
    """The averaged Gaussian process, for targets of variance 1."""

    posteriors: list[Posterior]
    weights: Floats
    variances: Floats  # at the validated rows, each without its group
    refinement: float  # the fraction of those that would remain, given all the rows in place of the points

    @property
    def noise(self) -> float:
        noises = [posterior.covariance.nugget + posterior.covariance.noise for posterior in self.posteriors]
        return float(self.weights @ noises) + MIN_NOISE


def calibrate_uncertainty(
    ensemble: Ensemble, sample: Sample, precision: Floats, known_noise: float | None, budget: Budget
) -> tuple[PosteriorUncertainty, Floats]:
    """The uncertainty and validation RMSE of the k outputs of a sample, whose residuals (n, k) the ensemble has.

    `precision` has the weights of the sample's rows before any robust likelihood lowered them.
    """
    problem = ensemble.problem
    scaling = problem.scaling
    weight = clip_weights(sample.weight)
    mean, spread = _compute_target_moments(sample, problem.options.fit_intercept)
    residuals = ensemble.residuals.reshape(len(ensemble.rows), -1)
    validation_error = compute_moments(residuals, weight[ensemble.rows], centred=False)[1]

    subset = np.linspace(0, len(residuals) - 1, min(len(residuals), MAX_ROWS)).astype(int)
    indices = ensemble.rows[subset]
    rows = sample.take(indices)
    residuals = residuals[subset] / spread
    magnitudes = np.abs(residuals) + 1e-16
    process = _fit_process(ensemble, sample.unique_input_index[indices], budget)
    unsampled_regions = find_unsampled_regions(ensemble)

    # The other parts are fitted as the model was, mostly to complete rows. Missing values come last.
    inflation = np.zeros(sample.X.shape[1]) if ensemble.inflation is None else ensemble.inflation
    row_weight = weight[indices] / (1 + rows.X @ inflation)
    relative_noise = 1 / clip_weights(precision)[indices]
    if not (known_noise or are_weights_precisions(magnitudes.mean(axis=1), 1 / relative_noise)):
        relative_noise = np.ones(len(indices))
    row_weight *= relative_noise  # once a residual is standardised by its precision, it counts as any other
    row_weight *= len(row_weight) / row_weight.sum() / compute_design_effects(residuals[:, 0], rows.group)
    prior_noise = process.noise if known_noise is None else (known_noise / spread) ** 2
    noise_factor, variance_factor = fit_variance_factors(
        magnitudes,
        np.multiply.outer(relative_noise, prior_noise),
        process.refinement * process.variances,
        row_weight,
        known_noise is not None,
    )
    noise = noise_factor * prior_noise
    gain = variance_factor * process.refinement
    expected = np.outer(relative_noise, noise) + np.outer(process.variances, gain) + 1e-32
    missing_variances = _estimate_missing_variances(rows, np.flatnonzero(inflation), magnitudes**2 - expected)
    scores = residuals / np.sqrt(expected + rows.X @ missing_variances)

    dispersion_model = None
    shape = ResidualShape(NODES)
    is_variable = np.ptp(sample.y, axis=0) > 0
    if not known_noise and is_variable.any():
        prediction = ((rows.y - mean) / spread - residuals).mean(axis=1)
        error = compute_rms(residuals.mean(axis=1), row_weight)
        dispersion_model, dispersion = fit_dispersion_model(
            scaling.standardizer(rows.X), prediction, error, np.abs(scores).mean(axis=1) + 1e-16, row_weight
        )
        pooled_outputs = np.flatnonzero(is_variable)[:: -(-len(spread) // MAX_POOLED_OUTPUTS)]
        shape, shape_std = fit_shape(scores[:, pooled_outputs] / dispersion[:, None], row_weight)
        noise *= shape_std**2
        gain *= shape_std**2

    scatter = noise if known_noise is not None else np.minimum(noise, _compute_replicate_std(sample, spread) ** 2)
    # On spatial data, the rest of that error is unresolved detail between the rows.
    true_noise = noise.clip(scatter, np.maximum(scatter, unsampled_regions.noise**2)) if unsampled_regions else noise
    has_validation = problem.data.n_groups > 1
    uncertainty = PosteriorUncertainty(
        frame=scaling.standardizer,
        mean=mean,
        spread=spread,
        noise=np.sqrt(true_noise) * spread if known_noise is None else np.full(len(spread), float(known_noise)),
        lost=np.zeros(len(spread)),
        noise_map=dispersion_model,
        known=ensemble.known,
        posteriors=tuple(_expand_posterior(posterior, scaling, sample) for posterior in process.posteriors),
        weights=process.weights,
        max_validated_variance=has_validation * float(np.quantile(process.variances, VALIDATED_QUANTILE)),
        extrapolation_factor=MISSPECIFICATION_FACTOR * (1 + AMPLITUDE_ROWS / problem.data.size),
        gain=np.sqrt(gain * (1 + SELECTION_ROWS / row_weight.sum())) * spread,
        common_fraction=(true_noise - scatter) / np.maximum(true_noise, 1e-300),
        unresolved=np.sqrt(noise - true_noise) * spread,
        missing_stds=np.sqrt(missing_variances) * spread if missing_variances.any() else None,
        shape=shape,
        levels=_create_level_profiles(process.posteriors[0], ensemble),
        unsampled_regions=unsampled_regions,
        anchors=_create_anchors(sample, scaling, ensemble.stores_rows),
    )
    return uncertainty, validation_error


def _compute_target_moments(sample: Sample, is_centred: bool) -> tuple[Floats, Floats]:
    """(k,) each, by which the pipeline standardises. A constant target has only its own size as a scale."""
    input_weight = clip_weights(np.add.reduceat(sample.weight, sample.offsets))
    mean, std = compute_moments(
        sample.average_replicates(sample.y - sample.y[0]) + sample.y[0], input_weight, is_centred
    )
    return mean, np.where(std > 0, std, np.where(mean != 0, np.abs(mean), 1))


def _fit_process(ensemble: Ensemble, validated_inputs: Indices, budget: Budget) -> AveragedProcess:
    data = ensemble.problem.data
    covariances, weights = average_kernels(ensemble, budget)
    summary = conditioning.summarize_rows(data, covariances[0], ensemble.stores_rows)
    posteriors = [conditioning.create_posterior(covariance, data, summary) for covariance in covariances]
    variances = [
        conditioning.compute_held_out_variances(posterior, data, summary, validated_inputs) for posterior in posteriors
    ]
    return AveragedProcess(
        posteriors, weights, weights @ variances, conditioning.estimate_refinement(posteriors[0], data, summary)
    )


def _estimate_missing_variances(rows: Sample, indicator_columns: Indices, excesses: Floats) -> Floats:
    """(d, k), from how far the squared residuals (n, k) exceed those of complete rows."""
    variances = np.zeros((rows.X.shape[1], excesses.shape[1]))
    for output, excess in enumerate(excesses.T if len(indicator_columns) else []):
        variances[indicator_columns, output] = estimate_added_variances(
            rows.X[:, indicator_columns], excess, rows.weight
        )
    return variances


def _expand_posterior(posterior: Posterior, scaling: Scaling, sample: Sample) -> Posterior:
    """To all the columns. The data say nothing of the slope along a constant one."""
    covariance = scaling.expand_covariance(posterior.covariance)
    is_constant = (sample.X[0] == sample.X).all(axis=0)
    covariance = replace(covariance, slopes=np.maximum(covariance.slopes, CONSTANT_COLUMN_SLOPE * is_constant))
    return Posterior(covariance, scaling.expand_columns(posterior.points), posterior.errors)


def _create_level_profiles(posterior: Posterior, ensemble: Ensemble) -> tuple[LevelProfile, ...]:
    data = ensemble.problem.data
    columns = ensemble.problem.scaling.used_columns
    profiles = conditioning.create_level_profiles(posterior.covariance, data.X)
    return tuple(replace(profile, column=int(columns[profile.column])) for profile in profiles)


def _create_anchors(sample: Sample, scaling: Scaling, stores_rows: bool) -> Floats:
    Z = scaling.standardizer(sample.X[sample.offsets[:MAX_ROWS]])
    count = int(np.clip(ANCHOR_COORDINATES // Z.shape[1], *ANCHOR_COUNT_RANGE))
    return Z if stores_rows else create_anonymous_points(Z, count)


def _compute_replicate_std(sample: Sample, scale: Floats) -> Floats:
    """(k,): the standard deviation of replicates about their mean, or zero without any."""
    first_rows = sample.offsets
    if len(first_rows) == sample.size:
        return np.zeros(len(scale))
    input_index = sample.unique_input_index
    weight = clip_weights(sample.weight)
    offsets = (sample.y - sample.y[first_rows][input_index]) / scale  # so that equal replicates give exactly zero
    deviations = offsets - sample._replace(weight=weight).average_replicates(offsets)[input_index]
    return np.sqrt(weight @ deviations**2 / (sample.size - len(first_rows)))
