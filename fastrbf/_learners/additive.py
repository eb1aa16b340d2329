"""A generalised additive model: ridge regression on the columns, and on a few wide units along each one.

Where the signal is weak beside the noise, the data support no more than this, and trained units would fit the noise.
Each column's units have a prior variance of their own, and so does each slope. MacKay's updates maximise the marginal
likelihood: a group's variance is its coefficients' sum of squares over their effective degrees of freedom.
"""

from dataclasses import dataclass

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._data.weights import clip_weights
from fastrbf._learners.interface import Fit, Learner
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result, Stop
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

UNIT_POSITIONS = np.linspace(-2.5, 2.5, 6)  # in a standardised column
UNIT_WIDTH = 0.8
MAX_CURVED_COLUMNS = 32  # those most correlated with the target
MAX_FEATURES = 256  # above which its normal equations would cost more than the other learners
PROBE_ROWS = 4096  # on which that correlation is measured
BATCH_ROWS = 1 << 14
UPDATE_COUNT = 20
CURVE_PENALTY_FACTOR = 2.0  # on a curve's degrees of freedom, since otherwise chance keeps a third of the curves
SLOPE_POOLING = 0.5
MAX_PRIOR_VARIANCE = 1.0  # of a coefficient. Larger ones cancel among the rows, and not beyond them
INTERCEPT_VARIANCE = 1e4


@dataclass(frozen=True)
class AdditiveRidge(Learner):
    validates_all_folds = True

    def fit(self, data: Dataset, split: Split, budget: Budget, rng: np.random.Generator) -> Fit:
        network, residuals = _fit_folds(data, split)
        loss = np.average(residuals**2, weights=data.weight[split.rows]) * data.size / 2
        return Fit(network, Result(np.array([loss]), stop=Stop.ENOUGH), residuals)


def fit_additive_network(data: Dataset) -> RBFNetwork:
    return _fit_folds(data, Split())[0]


def _fit_folds(data: Dataset, split: Split) -> tuple[RBFNetwork, Floats]:
    """The model of all the rows, and the residuals of the split's, each with its fold left out."""
    data = data._replace(weight=clip_weights(data.weight))
    d = data.X.shape[1]
    units = _create_units(data.take(slice(PROBE_ROWS)))
    groups = np.r_[0, np.ones(d, np.intp), 2 + np.arange(units.n_units) // len(UNIT_POSITIONS)]

    def sum_normal_equations(rows: Indices) -> Floats:
        """(p + 1, p + 1), with the targets as the last feature."""
        total = np.zeros((len(groups) + 1,) * 2)
        for start in range(0, len(rows), BATCH_ROWS):
            X, y, weight = data.take(rows[start : start + BATCH_ROWS]).rows
            weighted = np.vstack([np.ones(len(y)), X.T, units._compute_design_matrix(X), y]) * np.sqrt(weight)
            total += weighted @ weighted.T
        return total

    def solve_network(equations: Floats) -> RBFNetwork:
        coef = np.linalg.solve(equations[:-1, :-1] + np.diag(penalties), equations[-1, :-1])
        return units._with(intercept=coef[0], slope=coef[1 : 1 + d], coef=coef[1 + d :])

    folds = [split.get_fold(index).rows for index in range(split.n_folds if split.size else 0)]
    fold_equations = [sum_normal_equations(rows) for rows in folds]
    equations = sum(fold_equations, sum_normal_equations(np.delete(np.arange(data.size), split.rows)))
    penalties = _estimate_penalties(equations, groups, data.size)
    residuals = np.empty(split.size)
    for index, rows in enumerate(folds):
        network = solve_network(equations - fold_equations[index])
        residuals[split.folds == index] = data.y[rows] - network(data.X[rows], n_jobs=1)
    return solve_network(equations), residuals


def _create_units(data: Dataset) -> RBFNetwork:
    """Each varies along one column alone. A column of two values needs none."""
    X, y, weight = data.rows
    is_curved = np.any((X.min(axis=0) < X) & (X.max(axis=0) > X), axis=0)
    association = np.hypot((weight * y) @ X, (weight * y) @ np.minimum(X**2, 4)) * is_curved
    columns = np.sort(np.argsort(-association)[: np.clip(is_curved.sum(), 1, MAX_CURVED_COLUMNS)])
    axes = 1.0 * (np.repeat(columns, len(UNIT_POSITIONS))[:, None] == np.arange(X.shape[1]))
    return RBFNetwork(axes * np.tile(UNIT_POSITIONS, len(columns))[:, None], UNIT_WIDTH * axes, np.zeros(len(axes)))


def _estimate_penalties(equations: Floats, groups: Indices, row_count: int) -> Floats:
    """For each coefficient, the noise variance over its prior variance. Group 0 is the intercept, and 1 the slopes."""
    gram = equations[:-1, :-1]
    moments = equations[-1, :-1]
    penalties = np.where(groups, 1, 1 / INTERCEPT_VARIANCE)
    for _ in range(UPDATE_COUNT):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coef = inverse @ moments
        freedom = np.maximum(1 - penalties * inverse.diagonal(), 1e-12)
        squares = max(equations[-1, -1] - coef @ (moments + penalties * coef), 1e-12)
        noise = squares / max(row_count - freedom.sum(), 1)
        group_freedom = np.bincount(groups, freedom)
        group_freedom[2:] *= CURVE_PENALTY_FACTOR
        updated = noise * group_freedom / (np.bincount(groups, coef**2) + 1e-300)
        updated = updated[groups]
        # A slope's variance is between its own estimate and that of all, so that both sparse and dense effects suit.
        is_slope = groups == 1
        slope_squares = coef[is_slope] ** 2 + SLOPE_POOLING * np.mean(coef[is_slope] ** 2) + 1e-300
        updated[is_slope] = noise * (freedom[is_slope] + SLOPE_POOLING * freedom[is_slope].mean()) / slope_squares
        penalties = np.where(groups, updated.clip(noise / MAX_PRIOR_VARIANCE, 1e12), penalties)
    return penalties
