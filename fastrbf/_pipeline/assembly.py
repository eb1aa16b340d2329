"""Convert the stacked base models to one function in the user's units."""

from dataclasses import dataclass, replace

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._learners.gaussian_process.lattice_solver import LatticeFit
from fastrbf._learners.gaussian_process.spectrum import Spectrum
from fastrbf._learners.interface import Fit
from fastrbf._learners.options import Options
from fastrbf._model.covariance import Covariance
from fastrbf._model.model import Component, Member
from fastrbf._pipeline import corrections
from fastrbf._pipeline.problem import EarlierOutputs, Problem, Target
from fastrbf._pipeline.stacking import StackingWeights
from fastrbf._solver.result import Result
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

OPTIMISM_ROWS = 1024  # on which a network's training error is measured


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A fitted function, and what its predictive uncertainty is estimated from."""

    component: Component
    histories: tuple[Result, ...]
    problem: Problem
    sample: Sample  # the rows that have any weight in it, with their weights before any `inflation`
    inflation: Floats | None  # as in `Target`
    rows: Indices  # of the sample, that have residuals
    residuals: Floats  # out of sample, and in the user's units
    heaviest_network: RBFNetwork | None  # standardised
    spectrum: Spectrum | None  # of that network, if it is on lattices
    stores_rows: bool  # whether it has a Gaussian process whose units are on rows
    epistemic_std: float  # of its heaviest exact one at held-out rows, standardised; NaN without any
    covariances: tuple[Covariance, ...]  # of the Gaussian processes that have any weight, standardised
    inherited: EarlierOutputs | None  # as in `Target`
    known: RBFNetwork | None = None  # as in `PredictiveUncertainty`


def assemble_ensemble(
    target: Target,
    raw: Dataset,
    fits: list[Fit],
    details: list[RBFNetwork],
    stacking: StackingWeights,
    problem: Problem,
    options: Options,
    cores: int,
) -> Ensemble:
    scaling = problem.scaling
    sample = target.sample
    rows, positions, residuals = _expand_residuals(sample, stacking, problem)
    error = compute_rms(residuals, clip_weights(sample.weight)[rows]) if len(rows) else stacking.log_loss

    members = tuple(_create_member(index, fits[index], target, stacking, problem) for index in stacking.order)
    linear_weight = max(0, round(1 - stacking.weights.sum(), 12))
    intercept = 0.0
    slope = None
    if stacking.linear_fit and stacking.linear_fit.network and linear_weight:
        intercept, slope = scaling.unstandardize_trend(stacking.linear_fit.network, linear_weight)

    heaviest_fit = fits[stacking.order[0]]
    weighted_fits = [fits[index] for index in stacking.order if stacking.weights[index] > 0]
    exact_fit = next((fit for fit in weighted_fits if fit.posterior), Fit(None))
    if target.inflation is not None:
        sample = sample._replace(weight=sample.weight * (1 + sample.X @ target.inflation))
    local_networks = tuple(scaling.unstandardize_network(network, 1) for network in details)
    ensemble = Ensemble(
        component=Component(members, scaling.y_shift, intercept, slope, local_networks, error),
        histories=stacking.list_histories(fits),
        problem=problem,
        sample=sample,
        inflation=target.inflation,
        rows=rows,
        residuals=residuals,
        heaviest_network=heaviest_fit.network,
        spectrum=heaviest_fit.system.learner.spectrum if isinstance(heaviest_fit, LatticeFit) else None,
        stores_rows=any(fit.covariance for fit in weighted_fits),
        epistemic_std=np.sqrt(exact_fit.variances[positions].mean()) if exact_fit.posterior and len(rows) else np.nan,
        covariances=tuple(fit.covariance for fit in weighted_fits if fit.covariance),
        inherited=target.inherited,
    )
    return add_corrections(ensemble, raw, cores) if options.validated and options.likelihood.is_quadratic else ensemble


def add_corrections(ensemble: Ensemble, raw: Dataset, cores: int) -> Ensemble:
    scaling = ensemble.problem.scaling
    data = ensemble.problem.data
    component = ensemble.component
    rows = corrections.find_correctable_rows(data)
    if not len(rows):
        return ensemble
    residuals = np.zeros(data.size)
    residuals[rows] = (raw.y[rows] - component.predict(raw.X[rows], cores)) / scaling.y_divisor
    networks, known = corrections.fit_corrections(data, residuals, component.networks[0].widths.ndim == 1)
    added = tuple(scaling.unstandardize_network(network, 1) for network in networks)
    component = replace(component, corrections=component.corrections + added)
    known = scaling.unstandardize_network(known, 1)._with(coef=known.coef) if known else None
    return replace(ensemble, component=component, known=known)


def _create_member(index: int, fit: Fit, target: Target, stacking: StackingWeights, problem: Problem) -> Member:
    scaling = problem.scaling
    network = fit.network
    assert network
    previous = target.previous.component.members[index] if target.previous else None
    optimism = previous.optimism if previous else 1.0
    if len(stacking.rows) and not (previous or fit.covariance):
        X, y, _ = problem.data.take(slice(OPTIMISM_ROWS)).rows
        optimism = stacking.errors[index] / (compute_rms(y - network(X, n_jobs=1)) + 1e-16)
    if np.any(problem.latent_mean):
        network = network._with(intercept=network.intercept - problem.latent_mean)
    weight = stacking.weights[index]
    return Member(
        network=scaling.unstandardize_network(network, problem.options.likelihood.gain * weight),
        share=weight,
        error=stacking.errors[index] * scaling.y_divisor if np.isnan(stacking.log_loss) else stacking.log_loss,
        optimism=optimism,
        covariance=scaling.unstandardize_covariance(fit.covariance) if fit.covariance else None,
        distilled=bool(previous and previous.distilled),
        latticed=isinstance(fit, LatticeFit),
    )


def _expand_residuals(sample: Sample, stacking: StackingWeights, problem: Problem) -> tuple[Indices, Indices, Floats]:
    """From validated unique inputs to their replicates: the rows, their indices in `stacking.rows`, and residuals."""
    if not len(stacking.rows):
        return np.arange(0), np.arange(0), np.empty(0)
    scaling = problem.scaling
    input_index = sample.unique_input_index
    validation_index = np.full(problem.data.size, -1)
    validation_index[stacking.rows] = np.arange(len(stacking.rows))
    is_inlier = np.broadcast_to(scaling.compute_outlier_weights(problem.data.X), problem.data.size) == 1
    if is_inlier[stacking.rows].any():  # the error at an input outlier would dominate all the others
        validation_index[~is_inlier] = -1
    rows = np.flatnonzero(validation_index[input_index] >= 0)
    positions = validation_index[input_index[rows]]
    residuals = stacking.residuals[positions] * scaling.y_scale
    if problem.data.size < sample.size:  # each replicate also deviates from the mean at its input
        residuals += sample.y[rows] - scaling.y_shift - scaling.y_scale * problem.data.y[input_index[rows]]
    return rows, positions, residuals
