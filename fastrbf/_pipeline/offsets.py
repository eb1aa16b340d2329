"""Rare levels with exceptional effects. To a learner their rows would be outliers, so the effects are fitted apart."""

from dataclasses import replace

import numpy as np

from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights
from fastrbf._learners import probe
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.problem import Target
from fastrbf._types import Floats, Indices

PROBE_ROWS = 4096
MAX_COVARIATES = 64
MAX_UNITS = 64


def subtract_offsets(target: Target) -> tuple[Target, Floats]:
    """The target less a probe's estimate of the effect of each of its `offset_columns`, and those effects."""
    sample = target.sample
    columns = target.offset_columns
    is_marked = sample.X[:, columns].any(axis=1)
    rows = sample.take(np.r_[np.flatnonzero(~is_marked)[:PROBE_ROWS], np.flatnonzero(is_marked)])
    covariates = probe.reduce_columns(probe.standardize_columns(np.delete(rows.X, columns, axis=1)), MAX_COVARIATES)
    weight = clip_weights(rows.weight) * ~rows.X[:, columns].any(axis=1)
    residuals = probe.compute_residuals(probe.create_smooth_basis(covariates, MAX_UNITS), rows.y[:, None], weight)
    effects = _fit_effects(rows, columns, residuals[:, 0])
    sample = sample._replace(y=sample.y - sample.X[:, columns] @ effects)
    return replace(target, sample=sample, excluded_columns=(*target.excluded_columns, *columns)), effects


def add_offsets(ensemble: Ensemble, columns: Indices, effects: Floats, cores: int) -> Ensemble:
    """With those effects as slopes, and what the function still leaves at their rows."""
    component = ensemble.component
    rows = ensemble.sample.take(np.flatnonzero(ensemble.sample.X[:, columns].any(axis=1)))
    slope = np.zeros(rows.X.shape[1]) if component.slope is None else component.slope.copy()
    slope[columns] += effects + (
        _fit_effects(rows, columns, rows.y - component.predict(rows.X, cores)) if rows.size else 0
    )
    return replace(ensemble, component=replace(component, slope=slope))


def _fit_effects(rows: Sample, columns: Indices, residuals: Floats) -> Floats:
    sqrt_weight = np.sqrt(rows.weight)
    return np.linalg.lstsq(rows.X[:, columns] * sqrt_weight[:, None], residuals * sqrt_weight)[0]
