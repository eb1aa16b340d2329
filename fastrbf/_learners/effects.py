"""A number for each level of a category: its shrunken effect on the target, as in a mixed model.

    y = g(z) + sum_c b_c[level_c] + noise,    b_c ~ N(0, variance_c)

The posterior mean of an effect is the sum of its rows' partial residuals over (count + noise variance / variance_c).
All categories are backfitted together with a ridge regression g on the other columns, so that an effect is what the
level adds to those. A plain mean of the target would mostly repeat them. Rare levels are cross-fitted.

Reference: "TargetEncoder", https://scikit-learn.org/stable/modules/generated/sklearn.preprocessing.TargetEncoder.html.
"""

from typing import NamedTuple

import numpy as np

from fastrbf._data.limits import MAX_NARROW_COLUMNS
from fastrbf._learners import probe
from fastrbf._learners.ridge import create_ridge_solver
from fastrbf._types import Floats, Indices

BACKFITTING_ROUNDS = 8  # passes over the columns, since their effects may be correlated
FOLD_COUNT = 10  # many, so that a level with few rows keeps most of them
MIN_IN_SAMPLE_GROUPS = 30  # with fewer, a level's effect would leak its rows' own targets
SMOOTH_UNITS = 128  # of g
SMOOTH_ROWS = 16384  # on which g is fitted
MIN_EVIDENCE = 2.0  # standard errors, by which effects must lower the error out of sample
EXCEPTIONAL_SCORE = 7.0  # standard deviations of a level's mean
MAD_TO_STD = 1.483  # for a normal distribution


class Effects(NamedTuple):
    table: Floats  # (levels, width)
    rows: Floats  # (n, width): to train on, so found without the row's own fold where its level is rare


def compute_partial_residuals(Z: Floats, y: Floats, weight: Floats, categories: list[Indices]) -> list[Floats]:
    """For each category, given as levels (n,): y less g of the standardised columns (n, d), and the others' effects.

    The rows are in random order.
    """
    if Z.shape[1] > MAX_NARROW_COLUMNS:
        Z = probe.reduce_columns(Z, min(SMOOTH_UNITS, 1 + len(Z) // 4))
    basis = probe.create_smooth_basis(Z, SMOOTH_UNITS)
    sqrt_weight = np.sqrt(weight[:SMOOTH_ROWS])
    solve_smooth = create_ridge_solver((basis[:, :SMOOTH_ROWS] * sqrt_weight).T, 1)
    effects = np.zeros((len(categories), len(y)))
    for _ in range(BACKFITTING_ROUNDS):
        residuals = y - effects.sum(axis=0)
        residuals -= solve_smooth(sqrt_weight * residuals[:SMOOTH_ROWS]) @ basis
        for i, level in enumerate(categories):
            residuals += effects[i]
            ridge = _estimate_variance_ratio(level, residuals, weight)
            effects[i] = _compute_shrunken_means(level, residuals, weight, ridge)[level]
            residuals -= effects[i]
    return list(residuals + effects)


def find_exceptional_levels(level: Indices, residuals: Floats, weight: Floats, group: Indices) -> Indices:
    """Rare ones whose rows agree on an effect that neither noise nor a normal prior explains, the largest first."""
    totals = np.bincount(level, weight)
    group_counts = count_groups(level, group)
    is_seen = totals > 0
    means = np.bincount(level, weight * residuals) / np.where(is_seen, totals, 1)
    squares = np.bincount(level, weight * (residuals - means[level]) ** 2)
    degrees_of_freedom = np.maximum(np.bincount(level) - 1, 0)
    pooled_noise = squares.sum() / (degrees_of_freedom.sum() or 1)
    # The level's own scatter, so that one outlier is not an effect.
    noise = np.maximum(pooled_noise, squares / np.maximum(degrees_of_freedom, 1)) / np.where(is_seen, totals, 1)
    deviations = np.abs(means - np.median(means[is_seen]))
    prior_std = MAD_TO_STD * np.median(deviations[is_seen])
    scores = deviations / np.sqrt(prior_std**2 + noise + 1e-300)
    is_rare = (group_counts > 1) & (group_counts < MIN_IN_SAMPLE_GROUPS)
    order = np.argsort(-scores, kind="stable")
    return order[(is_rare & (scores > EXCEPTIONAL_SCORE))[order]]


def _estimate_variance_ratio(level: Indices, residuals: Floats, weight: Floats) -> float:
    """The variance within levels over that between them, by the method of moments. Infinite if levels are alike."""
    totals = np.bincount(level, weight)
    sums = np.bincount(level, weight * residuals)
    seen = int(np.count_nonzero(totals))
    explained = np.sum(sums**2 / np.where(totals > 0, totals, 1))
    within = max(float(weight @ residuals**2 - explained), 1e-12 * len(level)) / max(len(level) - seen, 1)
    between = (explained - seen * within) / totals.sum()
    return within / between if between > 0 and seen < len(level) else np.inf


def _compute_shrunken_means(level: Indices, residuals: Floats, weight: Floats, ridge: float) -> Floats:
    return np.bincount(level, weight * residuals) / (np.bincount(level, weight) + ridge)


def fit_effects(
    level: Indices, residuals: Floats, weight: Floats, group: Indices, interpolates: bool
) -> Effects | None:
    """From partial residuals. None for a category that predicts nothing.

    Rows of one `group` share a fold. A fit that `interpolates` its rows has to see them as it will when it predicts.
    """
    ridge = _estimate_variance_ratio(level, residuals, weight)
    size = level.max() + 1
    totals, sums = (
        np.bincount(level * FOLD_COUNT + group % FOLD_COUNT, values, size * FOLD_COUNT).reshape(size, FOLD_COUNT)
        for values in (weight, weight * residuals)
    )
    total = totals.sum(axis=1, keepdims=True)
    level_sums = sums.sum(axis=1, keepdims=True)
    left_out = ((level_sums - sums) / (np.maximum(total - totals, 0) + ridge))[level, group % FOLD_COUNT]
    gains = np.bincount(group, weight * residuals * left_out)
    if not (interpolates or gains.sum() > MIN_EVIDENCE * np.linalg.norm(gains)):
        return None
    table = _compute_shrunken_means(level, residuals, weight, min(ridge, 1) if interpolates else ridge)
    is_rare = count_groups(level, group) < MIN_IN_SAMPLE_GROUPS * (not interpolates)
    return Effects(table[:, None], np.where(is_rare[level], left_out, table[level])[:, None])


def count_groups(level: Indices, group: Indices) -> Indices:
    """(levels,): those that have rows of each level."""
    size = level.max() + 1
    return np.bincount(np.unique(group * size + level) % size)
