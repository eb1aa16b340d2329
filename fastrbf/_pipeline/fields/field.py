"""Fit many related outputs, such as a field or a spectrum. Those that have little in common are fitted alone."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.sample import Sample
from fastrbf._data.weights import compute_moments, compute_rms
from fastrbf._learners.options import Options
from fastrbf._model.model import SharedPart
from fastrbf._pipeline import corrections
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.fields.principal_components import find_unrelated_outputs
from fastrbf._pipeline.fields.reduced_rank import FitTarget, ReducedRankModel, select_output
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

MAX_SEPARATE_OUTPUTS = 6  # up to which sharing would save no time
MAX_FAILURES = 2  # of outputs tried alone, beyond the successes, after which the rest are taken to be only noisy
MIN_RELATIVE_STD = 0.01  # of the outputs' RMS std: smaller outputs, perhaps in other units, get components of their own
MAX_RMS_TO_MEDIAN = 3  # of an output's absolute residuals: twice that of normal ones
ROUNDING = 0.02  # of an output's error: the step in its loadings, which adds under a third of that


@dataclass(frozen=True, eq=False)
class Field:
    """Its outputs are the ensembles' components @ loadings + the shared parts. Without those, each is an output."""

    ensembles: list[Ensemble]
    loadings: Floats  # (ensembles, k)
    shared: tuple[SharedPart, ...]
    rows: Indices  # the sample's replicates that were validated
    residuals: Floats  # (rows, k)


def fit_field(sample: Sample, fit_target: FitTarget, options: Options, budget: Budget) -> Field:
    stds = compute_moments(sample.y, centred=options.fit_intercept)[1]
    # Outputs that vary by no more than the rounding of the largest need no fit, and join the first band.
    is_constant = stds <= 1e-15 * np.abs(sample.y).max() if len(stds) > 2 * MAX_SEPARATE_OUTPUTS else stds == 0
    remaining = np.arange(len(stds))
    models: list[ReducedRankModel] = []
    separate_fits: dict[int, Ensemble] = {}
    while len(remaining):
        is_in_band = (stds[remaining] >= MIN_RELATIVE_STD * compute_rms(stds[remaining])) | is_constant[remaining]
        band = remaining[is_in_band]
        remaining = remaining[~is_in_band]
        model, unrelated = _fit_band(
            sample, band, is_constant, fit_target, options, budget.with_time_fraction(0.7 if len(remaining) else 0.95)
        )
        models = [*models, model] if model else models
        separate_fits = separate_fits | unrelated
    return _assemble_field(sample, models, dict(sorted(separate_fits.items())))


def _fit_band(
    sample: Sample,
    outputs: Indices,
    is_constant: NDArray[np.bool_],
    fit_target: FitTarget,
    options: Options,
    budget: Budget,
) -> tuple[ReducedRankModel | None, dict[int, Ensemble]]:
    """A reduced-rank model, and the outputs that do better alone."""
    model = None
    failures = 0
    separate_fits: dict[int, Ensemble] = {}
    if len(outputs) > MAX_SEPARATE_OUTPUTS:
        model = ReducedRankModel(sample, outputs, options, budget.for_preliminary_stage())
        unrelated = (
            find_unrelated_outputs(sample, outputs[~is_constant[outputs]], options.fit_intercept)
            if not is_constant[outputs].all()
            else outputs[:0]
        )
        for position, j in enumerate(unrelated):
            if failures >= MAX_FAILURES + len(separate_fits) or budget.deadline.passed():
                break
            ensemble = fit_target(
                partial(select_output, j), 1, budget.with_time_fraction(1 / (len(unrelated) - position + 2))
            )
            if model.is_better_alone(ensemble, j):
                separate_fits[j] = ensemble
            else:
                failures += 1
    if separate_fits:
        outputs = np.setdiff1d(outputs, list(separate_fits))
        model = (
            ReducedRankModel(sample, outputs, options, budget.for_preliminary_stage())
            if len(outputs) > MAX_SEPARATE_OUTPUTS
            else None
        )
    if model:
        model.refine(fit_target, budget)
    else:
        separate_fits |= {
            j: fit_target(partial(select_output, j), 1, budget.with_time_fraction(1 / (len(outputs) - i)))
            for i, j in enumerate(outputs)
        }
    return model, separate_fits


def interpolate_field(field: Field, sample: Sample, isotropic: bool) -> tuple[RBFNetwork, ...]:
    """Networks with k outputs, which interpolate the field's residuals at the rows."""
    X, distinct = np.unique(sample.X, axis=0, return_index=True)
    scores = np.transpose([ensemble.component.predict(X, 1) for ensemble in field.ensembles])
    residuals = sample.y[distinct] - scores @ field.loadings
    for part in field.shared:
        residuals[:, part.outputs] -= part.combine(lambda network: network(X, 1))
    scaling = field.ensembles[0].problem.scaling.without_target_scaling()
    unit = compute_moments(sample.y)[1] + 1e-300
    scaling = replace(scaling, used_columns=np.arange(X.shape[1]))
    networks = corrections.interpolate_residuals(scaling.standardize_inputs(X), residuals / unit, isotropic)
    return tuple(scaling.unstandardize_network(network._with(coef=network.coef * unit), 1) for network in networks)


def _assemble_field(sample: Sample, models: list[ReducedRankModel], separate_fits: dict[int, Ensemble]) -> Field:
    ensembles = [*(ensemble for model in models for ensemble in model.component_fits.values()), *separate_fits.values()]
    rows = reduce(np.intersect1d, [ensemble.rows for ensemble in ensembles] + [model.rows for model in models])
    residuals = np.empty(sample.y[rows].shape)
    loadings = np.zeros((len(ensembles), sample.y.shape[1]))
    shared = []
    next_loadings = iter(loadings)
    for model in models:
        components = model.components
        weights = model.compute_weights()
        score_residuals = model.compute_residuals()[np.isin(model.rows, rows)]
        for c, ensemble in model.component_fits.items():
            weight = model.stack_component(c)[0]
            score_residuals[:, c] += weight * (ensemble.residuals[np.isin(ensemble.rows, rows)] - score_residuals[:, c])
            weights[:, c] *= 1 - weight
            next(next_loadings)[components.outputs] = weight * components.scale * components.axes[c]
        predicted = components.mean + components.scale * ((model.scores[rows] - score_residuals) @ components.axes)
        residuals[:, components.outputs] = band_residuals = sample.y[rows][:, components.outputs] - predicted
        # Without noise, one isolated row can make up the RMS, and rounding to that would swamp the other rows' errors.
        typical_errors = MAX_RMS_TO_MEDIAN * np.median(np.abs(band_residuals), axis=0)
        errors = np.minimum(compute_moments(band_residuals, centred=False)[1], typical_errors)
        shared.append(_create_shared_part(model, weights, errors))
    for j, ensemble in separate_fits.items():
        next(next_loadings)[j] = 1
        residuals[:, j] = ensemble.residuals[np.isin(ensemble.rows, rows)]
    return Field(ensembles, loadings, tuple(shared), rows, residuals)


def _create_shared_part(model: ReducedRankModel, weights: Floats, errors: Floats) -> SharedPart:
    """The loadings are most of a large field's file, so they are whole numbers, as coarse as the `errors` allow."""
    components = model.components
    used = np.flatnonzero(weights.any(axis=0))
    steps = ROUNDING / np.sqrt(len(used) or 1) / (compute_moments(model.data.y, centred=False)[1][used] + 1e-300)
    scale = np.maximum(errors, 1e-13 * components.scale)
    loadings = np.round(components.axes[used] / steps[:, None] * (components.scale / scale))
    mixers = [np.eye(len(row))[:, used] * (row[used] * steps) for row in weights]
    networks = tuple(
        fit.network._combine_outputs(mixer) for fit, mixer in zip(model.fits, mixers, strict=True) if mixer.any()
    )
    if not networks:  # every output is at its mean
        networks = (RBFNetwork(0 * model.data.X[:1], [1], [[0]]),)
        loadings = np.zeros((1, len(scale)))
    return SharedPart(components.outputs, networks, loadings, scale, components.mean)
