"""A first estimate of each row's mean under a log link: one base model, or an additive model if that does as well."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._data.table import Block, View
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._learners import additive
from fastrbf._learners.options import Options
from fastrbf._likelihoods import Gaussian, Tweedie
from fastrbf._likelihoods.tweedie import compute_exponential
from fastrbf._model.model import Component, Member
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.problem import FitFunction, Previous, Target
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices

MAX_ADDITIVE_ROWS = 1 << 16
ADDITIVE_STEPS = 5  # of iteratively reweighted least squares, from the best constant
MAX_STEP = 2.0  # of log(mu) in one of those
MIN_ADDITIVE_ERROR = 0.3  # of log(y), below which the base model's own error is too small to matter
MIN_EVIDENCE = 12.0  # twice the gain in log likelihood that the base model needs over the additive one


class Pilot(NamedTuple):
    component: Component  # of log(mu)
    rows: Indices = np.arange(0)  # of the sample, if any have values out of sample
    held_out: Floats = np.empty(0)  # those values


def fit_pilot(target: Target, fit_ensemble: FitFunction[Ensemble], options: Options, budget: Budget) -> Pilot:
    sample = target.sample
    target = replace(target, source=None, previous=None, is_preliminary=True)
    options = replace(options, n_restarts=1)
    budget = budget.for_preliminary_stage()
    scale = float(compute_moments(sample.y, clip_weights(sample.weight))[0])
    if sample.y.min() == 0:
        ensemble = fit_by_deviance(target, fit_ensemble, options, budget)
        pilot = Pilot(ensemble.component)
        data = ensemble.problem.data
        rows = np.flatnonzero(np.isin(sample.unique_input_index, Split.create_holdout(data.group, data.X).rows))
    else:
        log_target = replace(target, sample=sample._replace(y=np.log(sample.y), gradients=None))
        ensemble = fit_ensemble(log_target, replace(options, likelihood=Gaussian()), budget)
        pilot = _correct_log_bias(ensemble)
        rows = pilot.rows
    is_precise = len(pilot.rows) and ensemble.component.error < MIN_ADDITIVE_ERROR
    if is_precise or len(ensemble.problem.scaling.used_columns) > additive.MAX_FEATURES or budget.deadline.passed():
        return pilot

    component = _fit_additive_model(target, ensemble, scale, options)
    X, y = sample.X[rows], sample.y[rows] / scale
    weight = clip_weights(sample.weight)[rows]
    f = component.predict(X, budget.cores) - np.log(scale)
    base_deviance = options.likelihood.compute_deviance(pilot.held_out - np.log(scale), y) if len(pilot.rows) else None
    if base_deviance is None:  # the kernels measured it, on the means of replicates
        means = sample.average_replicates(sample.y[:, None])[sample.unique_input_index[rows], 0] / scale
        excess = weight @ (options.likelihood.compute_deviance(f, means) - 2 * ensemble.component.error)
    else:
        excess = weight @ (options.likelihood.compute_deviance(f, y) - base_deviance)
    mean = compute_exponential(f)
    dispersion = np.mean(weight * (y - mean) ** 2 / mean**options.likelihood.power)
    return pilot if not excess <= MIN_EVIDENCE * dispersion else Pilot(component)


def fit_by_deviance(target: Target, fit_ensemble: FitFunction[Ensemble], options: Options, budget: Budget) -> Ensemble:
    """Networks that minimise the deviance itself. They are fitted to y over its mean, so that f starts near zero."""
    sample = target.sample
    scale = float(compute_moments(sample.y, clip_weights(sample.weight))[0]) if options.fit_intercept else 1.0
    source = target.source and target.source._replace(view=partial(_scale_block, target.source.view, scale))
    init = target.init and target.init._with(intercept=target.init.intercept - np.log(scale))
    previous = None
    if target.previous:
        component = target.previous.component
        component = replace(component, offset=component.offset - np.log(scale))
        previous = Previous(replace(target.previous.model, components=(component,)), 0)
    sample = sample._replace(y=sample.y / scale, gradients=None)
    target = replace(target, sample=sample, source=source, init=init, previous=previous)
    ensemble = fit_ensemble(target, options, budget)
    offset = float(np.log(scale) + ensemble.problem.latent_mean)
    return replace(ensemble, component=replace(ensemble.component, offset=offset))


def _correct_log_bias(ensemble: Ensemble) -> Pilot:
    """By Duan's smearing estimate, from the mean of log(y) to the logarithm of its mean."""
    weight = clip_weights(ensemble.sample.weight)[ensemble.rows]
    shift = float(np.log(np.average(compute_exponential(ensemble.residuals), weights=weight)))
    shift = min(shift, ensemble.component.error**2)  # twice a log-normal's, in case one row dominates
    component = replace(ensemble.component, offset=ensemble.component.offset + shift, corrections=())
    return Pilot(component, ensemble.rows, ensemble.sample.y[ensemble.rows] - ensemble.residuals + shift)


def _fit_additive_model(target: Target, ensemble: Ensemble, scale: float, options: Options) -> Component:
    """To y / scale, in the ensemble's coordinates."""
    likelihood = options.likelihood
    assert isinstance(likelihood, Tweedie)
    scaling = ensemble.problem.scaling.without_target_scaling()
    sample = target.sample._replace(y=target.sample.y / scale)
    data = scaling.apply(Dataset.from_means(sample).take(slice(MAX_ADDITIVE_ROWS)))
    f = np.zeros(data.size)
    for _ in range(ADDITIVE_STEPS):
        mean = np.exp(f)
        working = data._replace(y=f + data.y / mean - 1, weight=data.weight * likelihood.compute_information(mean))
        network = additive.fit_additive_network(working)
        f = network(data.X, n_jobs=1).clip(f - MAX_STEP, f + MAX_STEP)
    member = Member(scaling.unstandardize_network(network, 1), 1.0, np.nan, 1.0, None)
    return Component((member,), np.log(scale), 0.0, None, (), np.nan)


def _scale_block(view: View, scale: float, block: Block) -> tuple[Floats, Floats]:
    y, weight = view(block)
    return y / scale, weight
