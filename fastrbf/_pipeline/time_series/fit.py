"""Fit a function for forecasts, and then add the detail that fills gaps."""

from dataclasses import replace

from fastrbf._learners.options import Options
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.candidates import MAX_SMALL_ROWS
from fastrbf._pipeline.problem import FitFunction, Target
from fastrbf._pipeline.time_series.detail import add_temporal_detail
from fastrbf._pipeline.time_series.episodes import (
    apply_episode_weights,
    estimate_episode_weights,
    remove_episode_weights,
)
from fastrbf._pipeline.time_series.interactions import add_interacting_detail, has_correlated_residuals
from fastrbf._pipeline.time_series.trend import has_useful_trend
from fastrbf._runtime.budget import Budget


def fit_time_series(target: Target, fit_ensemble: FitFunction[Ensemble], options: Options, budget: Budget) -> Ensemble:
    """Without a `time_column` it is `fit_ensemble` itself."""
    column = target.time_column
    if column is None or not options.allows_temporal_model:
        return fit_ensemble(target, options, budget)
    # The noise of a log link's working target is large where it is meant to be, and must not lose its weight.
    weights = estimate_episode_weights(target) if options.likelihood.is_quadratic and not target.is_linearized else None
    if not (target.previous or options.monotonic_signs or options.trend or has_useful_trend(target, weights)):
        target = replace(target, excluded_columns=(*target.excluded_columns, column))
    target = apply_episode_weights(target, weights) if weights else target
    ensemble = fit_ensemble(target, replace(options, is_forecast=True), budget)
    ensemble = remove_episode_weights(ensemble, weights) if weights else ensemble
    detailed = add_temporal_detail(ensemble, column, options, budget.cores)
    is_possible = options.likelihood.is_quadratic and not (options.monotonic_signs or budget.deadline.passed())
    # On few rows, a Gaussian process costs little, and bridges a gap better than the lattices do.
    tested = ensemble if ensemble.problem.data.size <= MAX_SMALL_ROWS else detailed
    if is_possible and has_correlated_residuals(tested, column, budget.cores):
        ensemble = add_interacting_detail(ensemble, fit_ensemble, options, budget)
        return add_temporal_detail(ensemble, column, options, budget.cores)
    return detailed
