"""Fit many targets on one set of units, by ridge regression on the units' values.

One decomposition gives each target the penalty of greatest marginal likelihood, and its held-out residuals. For a
Gaussian process the features are whitened by the points' covariance, which makes this a subset of regressors.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import FOLD_COUNT, Split
from fastrbf._learners.ridge import RidgePath, solve_normal_equations
from fastrbf._model.covariance import Covariance
from fastrbf._runtime.linalg import pivoted_cholesky, whiten
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

MAX_UNITS = 512  # the decomposition costs their cube
PENALTIES = np.r_[1e30, 10.0 ** np.arange(1, -16.1, -0.5)]  # over the largest eigenvalue; the first predicts zero
POOLED_STRIDE = 4  # among those, since each costs a product with all the targets
MIN_EVIDENCE = 4.0  # twice the gain in log likelihood for which a target is not called noise


class SharedFit(NamedTuple):
    network: RBFNetwork  # with an output for each target
    residuals: Floats  # (m, targets), out of sample


def fit_on_covariance(
    covariance: Covariance, data: Dataset, points: Floats, isotropic: bool, is_pooled: bool = False
) -> SharedFit:
    """Kriging, with units on as many of the leading points as add anything. `data.y` is (m, targets)."""
    points = points[:MAX_UNITS]
    pivots, factor = pivoted_cholesky(covariance.compute_lower_triangle(points), 1e-15 * covariance.amplitudes.sum())
    features = covariance.compute_matrix(points := points[pivots], data.X)
    whiten(factor, features)
    whitened, residuals = fit_ridge(features, data, is_pooled)
    coef = solve_triangular(factor, whitened, lower=True, trans="T", check_finite=False)
    return SharedFit(covariance.create_network(points, coef, isotropic), residuals)


def fit_on_units(source: RBFNetwork, data: Dataset, fit_intercept: bool) -> SharedFit:
    """On the largest units of a network that was trained for one target, and its trend."""
    units = np.argsort(-np.abs(source.coef), kind="stable")[:MAX_UNITS]
    source = source._with(centers=source.centers[units], widths=source.widths[units], coef=0 * units, intercept=0)
    trend = source(data.X, n_jobs=1)
    mean = trend.mean() * fit_intercept
    scale = trend.std() or 1
    features = np.vstack(
        [source._compute_design_matrix(data.X), (trend - mean) / scale, np.full(data.size, fit_intercept)]
    )
    coef, residuals = fit_ridge(features, data)
    slope = None if source.slope is None else np.outer(source.slope, coef[-2] / scale)
    return SharedFit(source._with(coef=coef[:-2], intercept=coef[-1] - mean * coef[-2] / scale, slope=slope), residuals)


def fit_ridge(features: Floats, data: Dataset, is_pooled: bool = False) -> tuple[Floats, Floats]:
    """Coefficients on features (p, m), under the penalties of greatest marginal likelihood; and held-out residuals.

    If `is_pooled`, all the targets take the one penalty of least total leave-one-out error.
    """
    sqrt_weight = np.sqrt(data.weight)[:, None]
    design = features.T * sqrt_weight
    y = data.y * sqrt_weight
    path = RidgePath(design, y)
    candidate_penalties = PENALTIES * path.max_eigenvalue
    deviances = path.compute_deviances(candidate_penalties)
    deviances[0] -= MIN_EVIDENCE
    penalties = candidate_penalties[deviances.argmin(axis=0)]
    if is_pooled:
        choices = np.outer(candidate_penalties[1::POOLED_STRIDE], np.ones(y.shape[1]))
        penalties = min(choices, key=lambda choice: np.square(path.compute_leave_one_out_residuals(choice)).sum())
    if data.n_groups == data.size:
        return path.solve(penalties), path.compute_leave_one_out_residuals(penalties) / sqrt_weight
    gram = design.T @ design
    moments = design.T @ y
    residuals = np.empty(y.shape)
    split = Split.create_k_fold(data.group, FOLD_COUNT)
    for index in range(split.n_folds):
        rows = split.get_fold(index).rows
        fold_design = design[rows]
        coef = solve_normal_equations(gram - fold_design.T @ fold_design, moments - fold_design.T @ y[rows], penalties)
        residuals[rows] = y[rows] - fold_design @ coef
    return path.solve(penalties), residuals / sqrt_weight
