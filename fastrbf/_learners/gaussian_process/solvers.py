"""A Gaussian process's posterior mean as a network, with its residuals out of sample.

Exactly, the mean is k(x, X) a, with a = K^-1 y for K = k(X, X) + the noise. Leaving out a group of rows g gives the
residuals (K^-1)_gg^-1 a_g, and their covariance (K^-1)_gg^-1, with no further solve.

With inducing points P, and k(P, P) = L L', the mean is ridge regression on the features L^-1 k(P, x), with a penalty of
1. This is the subset of regressors. A fold is left out by subtracting its part of the normal equations.

References: "LOO_preds", https://rdrr.io/cran/hetGP/man/LOO_preds.html, for Dubrule's formula; and for the subset of
regressors, https://haifengl.github.io/api/java/smile/regression/GaussianProcessRegression.html.
"""

from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._learners.interface import Fit
from fastrbf._model.covariance import Covariance, Posterior
from fastrbf._runtime.batches import map_threads
from fastrbf._runtime.linalg import cholesky, cholesky_solve, invert_factor, pivoted_cholesky, whiten
from fastrbf._runtime.threads import prepare_kernel_threads
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

BATCH_ROWS = 1024  # rows at a time, enough to amortise adding their products to a large matrix
ROWS_PER_POINT = 4  # as many as time allows when all the points are needed; fewer points see more rows
RANK_TOLERANCE = 0.01  # of the noise's variance: what a row may leave unexplained without becoming an inducing point
RESIDUAL_VARIANCE_ROWS = 256  # on which the variance that the inducing points leave is estimated


class ExactSolution(NamedTuple):
    """For n observations."""

    coef: Floats
    residuals: Floats  # each with its group left out
    variances: Floats  # of those residuals
    jitter: Floats  # that was added to the diagonal


def solve_leaving_groups_out(matrix: Floats, errors: Floats, y: Floats, group: Indices, cores: int) -> ExactSolution:
    """For the covariance `matrix` + diag(`errors`), of which the lower triangle is read."""
    threads = prepare_kernel_threads(cores)
    factor, jitter = cholesky(matrix, errors, threads)
    coef = cholesky_solve(factor, y)
    invert_factor(factor, threads)
    variances = 1 / np.einsum("ij,ij->j", factor, factor)
    residuals = coef * variances
    for index in np.flatnonzero(np.bincount(group) > 1):
        rows = np.flatnonzero(group == index)
        # The group's block of the inverse is too ill-conditioned to form, so its triangular root is inverted.
        root = np.linalg.inv(np.linalg.qr(factor[rows[0] :, rows], mode="r"))
        residuals[rows] = root @ (coef[rows] @ root)
        variances[rows] = np.square(root).sum(axis=1)
    return ExactSolution(coef, residuals, variances, jitter)


def solve_posterior_mean(
    covariance: Covariance, data: Dataset, split: Split, max_points: int, isotropic: bool, cores: int
) -> Fit:
    if data.size > max_points:
        return solve_with_inducing_points(covariance, data, split, max_points, isotropic, cores)
    fit = solve_exactly(covariance, data, isotropic, cores)
    return replace(fit, residuals=fit.residuals[split.rows], variances=fit.variances[split.rows])


def solve_exactly(covariance: Covariance, data: Dataset, isotropic: bool, cores: int = 1) -> Fit:
    """With units on every row. Each row's residual is with its group left out."""
    errors = compute_noise_variances(covariance, data)
    matrix = covariance.compute_lower_triangle(data.X, cores)
    coef, residuals, variances, jitter = solve_leaving_groups_out(matrix, errors, data.y, data.group, cores)
    network = covariance.create_network(data.X, coef, isotropic)
    posterior = Posterior(covariance, data.X, errors)
    variances = np.maximum(variances - errors - jitter, 0)
    return Fit(network, residuals=residuals, covariance=covariance, posterior=posterior, variances=variances)


def solve_with_inducing_points(
    covariance: Covariance, data: Dataset, split: Split, max_points: int, isotropic: bool, cores: int = 1
) -> Fit:
    """With units on as few inducing points as span the rest, fitted to many more rows: a subset of regressors."""
    errors = compute_noise_variances(covariance, data)
    candidates = data.X[:max_points]
    tol = max(RANK_TOLERANCE * np.median(errors) * max_points / data.size, 1e-15 * covariance.amplitudes.sum())
    pivots, factor = pivoted_cholesky(covariance.compute_lower_triangle(candidates, cores), tol)
    points = candidates[pivots]
    rank = len(pivots)
    row_fraction = ROWS_PER_POINT * max_points**3 / rank**2 / data.size
    compute_cross_covariance = covariance.bind_points(points)

    def compute_features(rows: Indices) -> Floats:
        columns = compute_cross_covariance(data.X[rows])
        whiten(factor, columns)
        return columns

    # What the points cannot express acts as more noise.
    last_rows = np.arange(data.size)[-RESIDUAL_VARIANCE_ROWS:]
    unexplained = covariance.compute_variance(data.X[last_rows]) - np.square(compute_features(last_rows)).sum(axis=0)
    errors = errors + max(np.mean(unexplained), tol)

    def compute_gram_matrix(rows: Indices) -> Floats:
        weighted = np.vstack([compute_features(rows), data.y[rows]]) / np.sqrt(errors[rows])
        return weighted @ weighted.T

    def sum_normal_equations(rows: Indices) -> Floats:
        """(rank + 1, rank + 1), with the targets as the last feature."""
        total = np.zeros((rank + 1, rank + 1))
        rows = rows[: int(np.ceil(row_fraction * len(rows)))]
        batches = (rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS))
        for concurrent_batches in batched(batches, cores, strict=False):
            for gram in map_threads(compute_gram_matrix, concurrent_batches, cores):
                total += gram
        return total

    def solve_network(equations: Floats) -> RBFNetwork:
        root = cholesky(equations[:-1, :-1].copy(), np.ones(rank), prepare_kernel_threads(cores))[0]
        whitened = cholesky_solve(root, equations[-1, :-1])
        coef = solve_triangular(factor, whitened, lower=True, trans="T", check_finite=False)
        return covariance.create_network(points, coef, isotropic)

    folds = [split.get_fold(index).rows for index in range(split.n_folds)]
    fold_equations = [sum_normal_equations(rows) for rows in folds]
    equations = sum(fold_equations, sum_normal_equations(np.delete(np.arange(data.size), split.rows)))
    residuals = np.empty(split.size)
    for index, rows in enumerate(folds if split.size else []):
        network = solve_network(equations - fold_equations[index])
        residuals[split.folds == index] = data.y[rows] - network(data.X[rows], n_jobs=1)
    return Fit(solve_network(equations), residuals=residuals, covariance=covariance)


def compute_noise_variances(covariance: Covariance, data: Dataset) -> Floats:
    """The variance of each input's mean about the function."""
    return (covariance.nugget * data.count + covariance.noise) / data.bounded_weight
