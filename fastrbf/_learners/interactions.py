"""Coordinates for the levels of a category that changes the effect of other columns: a factor model of their curves.

    residual = u[level] . W b(z) + noise,    u ~ N(0, I)

b is a fixed basis, and the few rows of W, which all levels share, are found by expectation maximisation. A level's
coordinates are the posterior mean of u, so they are shrunk in proportion to its variance. Factors are added one at a
time, while the residuals of one level agree with each other more than they do under random signs.

Reference: James, Hastie and Sugar (2000), "Principal component models for sparse functional data".
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastrbf._learners import probe
from fastrbf._learners.effects import FOLD_COUNT, Effects, count_groups
from fastrbf._runtime.linalg import cholesky, cholesky_solve
from fastrbf._types import Floats, Indices

MAX_FACTORS = 6
MAX_COLUMNS = 8  # that the basis depends on
MAX_TESTED_ELEMENTS = 1 << 21  # rows times columns, among which those are chosen
MIN_COLUMN_EVIDENCE = 2.0  # standard errors; for the best column, more if there are many
MAX_OTHER_CATEGORIES = 2  # likewise
MAX_INDICATED_LEVELS = 48  # of each of those
MIN_PAIR_EVIDENCE = 4.0  # standard errors
AXIS_UNITS = 32  # of the basis, divided among the columns
MAX_UNITS_PER_AXIS = 10
JOINT_UNITS = 16
BASIS_RIDGE = 0.01  # added to the variances by which the basis is whitened
RIDGE_ROWS = 300  # over the rows is added too, since few rows can show only smooth differences
MAX_LEVELS = 1024  # those with the most rows, from which W is learned
MAX_ROWS = 1 << 15  # likewise
EM_STEPS = 6  # after each new factor
SIGN_DRAWS = 4
MIN_EIGENVALUE_RATIO = 1.5  # of the leading eigenvalue to the largest under those random signs
MIN_NOISE = 1e-6  # of the target's variance
IN_SAMPLE_GROUPS_PER_FACTOR = 4  # with fewer in a level, its coordinates would leak its rows' own targets


def fit_coordinates(
    Z: Floats,
    others: list[Indices],
    level: Indices,
    residuals: Floats,
    weight: Floats,
    group: Indices,
    interpolates: bool,
) -> Effects | None:
    """As `fit_effects`, beside standardised columns (n, d) and the levels of `others` that have none among those.

    None if the levels differ only by constants.
    """
    tested = slice(min(MAX_ROWS, MAX_TESTED_ELEMENTS // max(1, Z.shape[1])))
    Z = Z[:, _select_columns(Z[tested], residuals[tested], level[tested])] if Z.size else Z
    others = [other for other in others if _have_interaction(level[tested], other[tested], residuals[tested])]
    if not (Z.size or others):
        return None
    basis = _create_basis(Z, others[:MAX_OTHER_CATEGORIES])
    counts = np.bincount(level[:MAX_ROWS])
    learned_levels = np.argsort(-counts, kind="stable")[: min(MAX_LEVELS, np.count_nonzero(counts > 1))]
    rows = np.flatnonzero(np.isin(level[:MAX_ROWS], learned_levels))
    if len(rows) < 2 * basis.shape[1] or basis.shape[1] == 1:
        return None
    sqrt_weight = np.sqrt(weight)
    design = basis * sqrt_weight[:, None]
    y = residuals * sqrt_weight
    y = y - design @ np.linalg.lstsq(design[:MAX_ROWS], y[:MAX_ROWS])[0]  # the curve that all levels share
    loadings, noise = _learn_factors(design[rows], y[rows], np.unique(level[rows], return_inverse=True)[1])
    if len(loadings) == 1:
        return None

    values = design @ loadings.T / np.sqrt(noise)
    y /= np.sqrt(noise)
    level_count = int(level.max()) + 1
    identity = np.eye(len(loadings))
    grams, moments = _sum_normal_equations(values, y, level, level_count)
    table = np.linalg.solve(identity + grams, moments)[..., 0]
    cells, cell = np.unique(level * FOLD_COUNT + group % FOLD_COUNT, return_inverse=True)
    cell_grams, cell_moments = _sum_normal_equations(values, y, cell, len(cells))
    cell_level = cells // FOLD_COUNT
    left_out = np.linalg.solve(identity + grams[cell_level] - cell_grams, moments[cell_level] - cell_moments)[
        cell, :, 0
    ]
    if not np.square(y - (values * left_out).sum(axis=1)).sum() < y @ y:  # as if each group is one level
        return None
    is_rare = count_groups(level, group) < IN_SAMPLE_GROUPS_PER_FACTOR * len(loadings) * (not interpolates)
    return Effects(table, np.where(is_rare[level, None], left_out, table[level]))


def _select_columns(Z: Floats, residuals: Floats, level: Indices) -> Indices:
    """Those along which the rows of one level agree on a slope or a curvature: a score test of each one's variance."""
    counts = np.bincount(level)
    summation = _create_summation(level, len(counts))
    pair_weights = 1 / np.maximum(counts, 1)
    residuals = residuals - (summation @ residuals * pair_weights)[level]
    evidence = np.zeros(Z.shape[1])
    for values in Z, Z * Z:
        scores = (values - values.mean(axis=0)) * residuals[:, None]
        scores -= scores.mean(axis=0)
        squares = summation @ scores**2
        variances = 2 * pair_weights**2 @ (squares**2 - summation @ np.square(scores**2))
        statistics = pair_weights @ ((summation @ scores) ** 2 - squares) / np.sqrt(np.abs(variances) + 1e-300)
        evidence = np.maximum(evidence, statistics)
    columns = np.argsort(-evidence, kind="stable")[: min(MAX_COLUMNS, np.sum(evidence > MIN_COLUMN_EVIDENCE))]
    return columns if evidence.max() > MIN_COLUMN_EVIDENCE + 1 + np.log(Z.shape[1]) / 2 else columns[:0]


def indicate_common_levels(codes: NDArray[Any]) -> Floats:
    """(n, at most `MAX_INDICATED_LEVELS`)"""
    levels, counts = np.unique(codes, return_counts=True)
    return 1.0 * (codes[:, None] == levels[np.argsort(-counts, kind="stable")[:MAX_INDICATED_LEVELS]])


def _have_interaction(level: Indices, other: Indices, residuals: Floats) -> bool:
    """Whether rows that share both levels agree, once the main effects are removed."""
    for index in other, level:
        residuals = residuals - (np.bincount(index, residuals) / np.bincount(index).clip(1))[index]
    cell = np.unique(level * (other.max() + 1) + other, return_inverse=True)[1]
    squares = np.bincount(cell, residuals**2)
    variance = 2 * np.sum(squares**2 - np.bincount(cell, residuals**4))
    return bool(np.sum(np.bincount(cell, residuals) ** 2 - squares) > MIN_PAIR_EVIDENCE * np.sqrt(abs(variance)) + 1e-9)


def _create_basis(Z: Floats, others: list[Indices]) -> Floats:
    """(n, q), nearly orthonormal and beginning with a constant, for standardised columns (n, d)."""
    continuous = [x for x in Z.T if len(np.unique(x[: probe.QUANTILE_ROWS])) > 2]
    count = min(MAX_UNITS_PER_AXIS, AXIS_UNITS // max(1, len(continuous)))
    parts = [probe.create_smooth_basis(Z, JOINT_UNITS * (Z.shape[1] > 1))[1:]]
    parts += [probe.create_axis_basis(x, count) for x in continuous if count > 2]
    parts += [probe.standardize_columns(indicate_common_levels(other), tail_fraction=0).T for other in others]
    basis = np.vstack(parts).T
    basis -= basis.mean(axis=0)
    variances, axes = np.linalg.eigh(basis[:MAX_ROWS].T @ basis[:MAX_ROWS] / len(basis[:MAX_ROWS]))
    ridge = BASIS_RIDGE + RIDGE_ROWS / len(Z)
    is_kept = variances > ridge / 10
    return np.hstack([np.ones((len(Z), 1)), basis @ (axes[:, is_kept] / np.sqrt(variances[is_kept] + ridge))])


def _sum_normal_equations(values: Floats, y: Floats, index: Indices, count: int) -> tuple[Floats, Floats]:
    """(count, r, r) and (count, r, 1), over the rows of values (n, r) with each index."""
    summation = _create_summation(index, count)
    grams = np.stack([summation @ (values * column[:, None]) for column in values.T], axis=1)
    return grams, (summation @ (values * y[:, None]))[..., None]


def _create_summation(index: Indices, count: int) -> sparse.csc_array:
    """(count, n)"""
    return sparse.csc_array((np.ones(len(index)), index, np.arange(len(index) + 1)), (count, len(index)))


def _learn_factors(design: Floats, y: Floats, level: Indices) -> tuple[Floats, float]:
    """W (factors, q), and the variance of the noise. The first factor starts as the main effect."""
    counts = np.bincount(level)
    summation = _create_summation(level, len(counts))
    sums = summation @ (design[:, 0] * y)
    totals = summation @ design[:, 0] ** 2
    noise = float(np.mean(y**2)) + MIN_NOISE
    loadings = np.sqrt(np.mean((sums / totals) ** 2)) * np.eye(1, design.shape[1])
    residuals = y - design[:, 0] * (sums / totals)[level]
    grams = None
    while len(loadings) < MAX_FACTORS:
        factor = _find_next_factor(design, residuals, level, summation, counts)
        if factor is None:
            break
        if grams is None:
            blocks = np.split(design[np.argsort(level, kind="stable")], np.cumsum(counts)[:-1])
            grams = np.array([block.T @ block for block in blocks])
        moments = summation @ (design * y[:, None])
        loadings = np.vstack([loadings, factor])
        for _ in range(EM_STEPS):
            loadings, coordinates, unexplained = _update_loadings(loadings, noise, grams, moments)
            noise = max((y @ y + unexplained) / len(y), MIN_NOISE)
        residuals = y - np.einsum("ir,ir->i", design @ loadings.T, coordinates[level])
    return loadings, noise


def _find_next_factor(
    design: Floats, residuals: Floats, level: Indices, summation: sparse.csc_array, counts: Indices
) -> Floats | None:
    """(q,): the leading eigenvector of the covariance between different rows of one level, if it is significant."""
    scores = design[:, 1:] * (residuals / np.sqrt(counts[level]))[:, None]
    diagonal = scores.T @ scores
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (SIGN_DRAWS, len(level), 1))
    sums = np.array([summation @ (scores * sign) for sign in (1.0, *signs)])
    eigenvalues, vectors = np.linalg.eigh(sums.swapaxes(1, 2) @ sums - diagonal)
    if not eigenvalues[0, -1] > MIN_EIGENVALUE_RATIO * eigenvalues[1:].max(initial=1e-300):
        return None
    return np.r_[0, vectors[0, :, -1] * np.sqrt(eigenvalues[0, -1] / (counts - 1).sum())]


def _update_loadings(loadings: Floats, noise: float, grams: Floats, moments: Floats) -> tuple[Floats, Floats, float]:
    """One step, from each level's normal equations in the basis.

    Returns W, the levels' coordinates, and the change that they make to the expected sum of squares.
    """
    factor_count, size = loadings.shape
    covariances = np.linalg.inv(np.eye(factor_count) + loadings @ grams @ loadings.T / noise)
    means = np.einsum("lrs,ls->lr", covariances, moments @ loadings.T / noise)
    second_moments = covariances + means[:, :, None] * means[:, None, :]
    gram = np.tensordot(second_moments, grams, (0, 0)).swapaxes(1, 2).reshape(loadings.size, -1)
    right_side = (means.T @ moments).ravel()
    penalty = np.full(loadings.size, noise * size / np.square(loadings).sum())
    solution = cholesky_solve(cholesky(gram.copy(), penalty)[0], right_side.copy())
    # Parameter expansion: the coordinates get unit variance again, without which the steps converge slowly.
    root = np.linalg.cholesky(second_moments.mean(axis=0))
    loadings = root.T @ solution.reshape(factor_count, size)
    return loadings, np.linalg.solve(root, means.T).T, float(solution @ (gram @ solution - 2 * right_side))
