"""Estimate the rows' weights before the main fit: for the noise of missing values, and for a robust likelihood."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastrbf._data.table import Block, View
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._learners.options import Options
from fastrbf._likelihoods.base import WeightFunction
from fastrbf._model.model import Component
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.missing_value_noise import estimate_variance_inflation
from fastrbf._pipeline.problem import FitFunction, Target
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats


def reweight_rows(target: Target, fit_ensemble: FitFunction[Ensemble], options: Options, budget: Budget) -> Target:
    """The target with new weights, and without the rows that get none."""
    if not options.likelihood.is_quadratic:
        return target
    target = _downweight_incomplete_rows(target, options, budget.for_preliminary_stage())
    return (
        _downweight_outliers(target, fit_ensemble, options, budget) if options.likelihood.reweighting_rounds else target
    )


def _downweight_incomplete_rows(target: Target, options: Options, budget: Budget) -> Target:
    sample = target.sample
    clipped_sample = sample._replace(y=options.likelihood.clip_targets(sample.y))
    inflation = estimate_variance_inflation(clipped_sample, target.flags, options, budget)
    if not inflation.any():
        return target
    sample = sample._replace(weight=sample.weight / (1 + sample.X @ inflation))
    source = target.source and target.source._replace(view=partial(_deflate_block, target.source.view, inflation))
    return replace(target, sample=sample, source=source, inflation=inflation)


def _downweight_outliers(
    target: Target, fit_ensemble: FitFunction[Ensemble], options: Options, budget: Budget
) -> Target:
    """Iteratively reweighted least squares. One base model is enough to tell the outliers in each round."""
    likelihood = options.likelihood
    all_rows = target.sample
    y = likelihood.clip_targets(all_rows.y)
    sample = all_rows._replace(y=y)
    kept_rows = np.arange(all_rows.size)
    for _ in range(likelihood.reweighting_rounds):
        # Outliers would decide a comparison of all the candidates, so that is left to the main fit.
        pilot_target = replace(target, sample=sample, source=None, is_preliminary=True)
        pilot = fit_ensemble(pilot_target, replace(options, n_restarts=1), budget.for_preliminary_stage())
        function = replace(pilot.component, corrections=())
        # A fit bends toward an outlier, so the residuals out of sample are used where there are any.
        residuals = y - function.predict(all_rows.X, budget.cores)
        residuals[kept_rows[pilot.rows]] = pilot.residuals
        y_std = compute_moments(sample.y, clip_weights(sample.weight))[1]
        compute_weights = likelihood.create_weight_function(residuals, y_std)
        weight = all_rows.weight * compute_weights(residuals)
        y = all_rows.y
        kept_rows = np.flatnonzero(weight)
        sample = all_rows._replace(weight=weight).take(kept_rows)
    source = target.source
    if source:
        source = source._replace(view=partial(_reweight_block, source.view, function, compute_weights))
    return replace(target, sample=sample, source=source)


def _deflate_block(view: View, inflation: Floats, block: Block) -> tuple[Floats, Floats]:
    y, weight = view(block)
    return y, weight / (1 + block.X @ inflation)


def _reweight_block(
    view: View, function: Component, compute_weights: WeightFunction, block: Block
) -> tuple[Floats, Floats]:
    y, weight = view(block)
    return y, weight * compute_weights(y - function.predict(np.ascontiguousarray(block.X, np.float64), 1))
