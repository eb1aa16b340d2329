"""r(t): what the residuals at nearby times share, as Wendland units on lattices of the time alone.

Each lattice is finer than the last, and is fitted to what that left, by ridge regression with the penalty of least
error on rows that were held out. So a long gap is bridged by the coarse ones, and all are zero beyond the data.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import solveh_banded

from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights
from fastrbf._learners.options import Options
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._types import Floats
from fastrbf.activations import Wendland
from fastrbf.network import RBFNetwork

MAX_ROWS = 1 << 16
STRAY_FRACTION = 0.02  # of the rows at each end, that are left out if they are far from the rest
FIRST_INTERVAL_COUNT = 64  # of the coarsest lattice. The function itself has what is longer than a block
REFINEMENT = 2  # from one lattice to the next
RADIUS = 3  # of a unit, in intervals
MARGIN = RADIUS / FIRST_INTERVAL_COUNT  # of the data's range, beyond which r is zero
MAX_INTERVALS = 2048  # of a lattice, since each unit costs time in every prediction
MAX_COORDINATES = 1 << 16  # its intervals times the features
HELD_OUT_DIVISOR = 5
PENALTIES = 4.0 ** np.arange(4, -4, -1)  # over the mean weight of the rows in an interval
LOGIT_STEP = 4.0  # the inverse of the largest curvature of a log loss
MIN_GAIN = 0.01  # of the squared error, for the lattices up to one to be kept


def add_temporal_detail(ensemble: Ensemble, column: int, options: Options, cores: int) -> Ensemble:
    component = ensemble.component
    sample = ensemble.sample.take(slice(MAX_ROWS))
    # A stray date would stretch the lattices, and leave all the other rows in a few intervals.
    low, high = np.quantile(sample.X[:, column], [STRAY_FRACTION, 1 - STRAY_FRACTION])
    sample = sample.take(np.flatnonzero(np.abs(sample.X[:, column] - (low + high) / 2) <= high - low))
    residuals, weight = _compute_working_residuals(ensemble, sample, options, cores)
    time = (component.encoder(sample.X) if component.encoder else sample.X)[:, column]
    scale = np.abs(residuals).max()
    if not (scale and np.ptp(time)):
        return ensemble
    max_intervals = min(MAX_INTERVALS, MAX_COORDINATES // sample.X.shape[1], len(np.unique(time)))
    is_held_out = sample.input_index % HELD_OUT_DIVISOR == 0
    positions = (time - time.min()) / np.ptp(time)
    lattices = _fit_lattices(positions, residuals.reshape(sample.size, -1) / scale, weight, is_held_out, max_intervals)
    if not lattices:
        return ensemble
    coef = scale * np.concatenate(lattices).reshape(-1, *residuals.shape[1:])
    centers = np.zeros((len(coef), sample.X.shape[1]))
    widths = np.zeros(centers.shape)
    centers[:, column] = np.concatenate([np.linspace(time.min(), time.max(), len(item)) for item in lattices])
    widths[:, column] = np.concatenate([np.full(len(item), len(item) - 1) for item in lattices]) / RADIUS / np.ptp(time)
    network = RBFNetwork(centers, widths, coef, Wendland(), encoder=component.encoder)
    return replace(ensemble, component=replace(component, corrections=(*component.corrections, network)))


def _compute_working_residuals(
    ensemble: Ensemble, sample: Sample, options: Options, cores: int
) -> tuple[Floats, Floats]:
    """And their weights. For classes they are one Newton step on the logits, with the largest possible curvature."""
    weight = clip_weights(sample.weight)
    values = ensemble.component.predict(sample.X, cores)
    likelihood = options.likelihood
    if likelihood.is_quadratic:
        return sample.y - values, weight
    latent = ensemble.problem.latent_mean + values / likelihood.gain
    return LOGIT_STEP * (sample.y - likelihood.compute_mean(latent)), weight


def _fit_lattices(
    positions: Floats, residuals: Floats, weight: Floats, is_held_out: NDArray[np.bool_], max_intervals: int
) -> list[Floats]:
    """The coefficients (intervals + 1, k) of each, for positions (n,) from 0 to 1 and residuals (n, k)."""
    test_weight = weight * is_held_out
    validated_residuals = residuals  # of lattices that never saw the rows that are held out
    best_error = test_weight @ np.square(residuals).sum(axis=1)
    lattices = []
    kept_count = 0
    interval_count = FIRST_INTERVAL_COUNT
    while interval_count <= max_intervals:
        design = _create_design(positions, interval_count)
        penalties = PENALTIES * weight.sum() / interval_count
        solutions = _solve_lattice(design, validated_residuals, weight - test_weight, penalties)
        trials = [validated_residuals - design @ coef for coef in solutions]
        errors = [test_weight @ np.square(trial).sum(axis=1) for trial in trials]
        best = int(np.argmin(errors))
        validated_residuals = trials[best]
        lattices += _solve_lattice(design, residuals, weight, penalties[[best]])
        residuals = residuals - design @ lattices[-1]
        if errors[best] < (1 - MIN_GAIN) * best_error:
            best_error = errors[best]
            kept_count = len(lattices)
        interval_count *= REFINEMENT
    return lattices[:kept_count]


def _create_design(positions: Floats, interval_count: int) -> sparse.csr_array:
    """(n, intervals + 1)"""
    positions = positions[:, None] * interval_count
    units = positions.astype(np.intp) + np.arange(1 - RADIUS, 1 + RADIUS)
    unit = RBFNetwork([[0]], [1 / RADIUS], [1], Wendland())
    values = unit((positions - units).reshape(-1, 1), n_jobs=1) * ((units >= 0) & (units <= interval_count)).ravel()
    offsets = np.arange(0, units.size + 1, 2 * RADIUS)
    return sparse.csr_array((values, units.clip(0, interval_count).ravel(), offsets), (len(units), interval_count + 1))


def _solve_lattice(design: sparse.csr_array, y: Floats, weight: Floats, penalties: Floats) -> list[Floats]:
    """For each penalty."""
    weighted = design.T * weight
    gram = weighted @ design
    bands = np.array([np.pad(gram.diagonal(-offset), (0, offset)) for offset in range(2 * RADIUS)])
    moments = weighted @ y
    is_diagonal = np.arange(len(bands))[:, None] == 0
    return [solveh_banded(bands + penalty * is_diagonal, moments, lower=True) for penalty in penalties]
