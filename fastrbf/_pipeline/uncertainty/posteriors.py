"""Condition Gaussian processes on a few points that stand for all the rows, and find their held-out variances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastrbf._data.anonymization import anonymize_rows
from fastrbf._data.dataset import Dataset
from fastrbf._learners.gaussian_process.solvers import compute_noise_variances
from fastrbf._model.covariance import Covariance, Posterior
from fastrbf._model.posterior_uncertainty import compute_rounding_variance
from fastrbf._model.support import LevelProfile
from fastrbf._runtime.linalg import cholesky, invert_factor
from fastrbf._types import Floats, Indices

# Each prediction of a variance costs the square of the points.
MAX_ROW_POINTS = 512  # if they are rows
POINT_COORDINATES = 512  # anonymous points times features, since more points resolve gaps only in few features
POINT_COUNT_RANGE = 64, 256  # of anonymous points, which takes precedence
POOL_ROWS = 4096  # among which the points are chosen
POOL_ELEMENTS = 1 << 16  # rows times features, likewise
PROBE_COUNT = 12  # rows at which the points' variance is compared with that given neighbouring rows too
NEIGHBOUR_COUNT = 32  # of each probe
MAX_LEVELS = 64  # of a column, for it to get a profile
MIN_ROWS_PER_LEVEL = 4  # on average, likewise
WIDTH_DOUBLING_LEVELS = (
    1.5  # levels, at which a profile halves the length scale, since few levels cannot show a short one
)
NODES_PER_INTERVAL = 8  # of a profile, from one level to the next
OUTER_NODES = 2.0 ** np.arange(-6, 2)  # of a profile, in the column's range beyond either end


class RepresentativePoints(NamedTuple):
    """Points that stand for the rows of a dataset."""

    rows: Indices  # from which the points were made
    points: Floats
    weight_fractions: Floats  # each row's weight, over that of all the rows that its point stands for


def summarize_rows(data: Dataset, covariance: Covariance, stores_rows: bool) -> RepresentativePoints:
    """By farthest-point sampling in the kernel's metric. They are anonymised unless the model `stores_rows`."""
    d = data.X.shape[1]
    count = MAX_ROW_POINTS if stores_rows else int(np.clip(POINT_COORDINATES // d, *POINT_COUNT_RANGE))
    pool = data.take(slice(count_pool_rows(d, count)))
    rows = np.arange(min(count, data.size))
    fractions = np.ones(len(rows))
    if count < data.size:
        metric = np.sqrt(covariance.amplitudes @ covariance.widths**2)
        rows, nearest_indices = sample_farthest_points(pool.X * metric, count)
        weight = data.bounded_weight
        cell_weights = np.bincount(nearest_indices, weight[: pool.size])
        fractions = weight[rows] / cell_weights * cell_weights.sum() / weight.sum()
    return RepresentativePoints(rows, data.X[rows] if stores_rows else anonymize_rows(data.X[rows], pool.X), fractions)


def count_pool_rows(d: int, point_count: int) -> int:
    return int(np.clip(POOL_ELEMENTS // d, 2 * point_count, POOL_ROWS))


def sample_farthest_points(Z: Floats, count: int) -> tuple[Indices, Indices]:
    """The chosen rows, and for every row the position of its nearest among those."""
    squares = np.square(Z).sum(axis=1)
    distances = np.full(len(Z), np.inf)
    nearest_indices = np.zeros(len(Z), np.intp)
    rows = np.zeros(count, np.intp)
    for position in range(count):
        rows[position] = row = distances.argmax()
        new_distances = np.maximum(squares + squares[row] - 2 * (Z @ Z[row]), 0)
        new_distances[row] = -1  # so that it is not chosen again
        nearest_indices[new_distances < distances] = position
        np.minimum(distances, new_distances, out=distances)
    return rows, nearest_indices


def create_posterior(covariance: Covariance, data: Dataset, summary: RepresentativePoints) -> Posterior:
    errors = compute_noise_variances(covariance, data)[summary.rows] * summary.weight_fractions
    return Posterior(covariance, summary.points, errors)


def compute_held_out_variances(
    posterior: Posterior, data: Dataset, summary: RepresentativePoints, rows: Indices
) -> Floats:
    """The variance at each of the data's `rows`, given the points that were not made from its group.

    For the points g that are left out, with P = K^-1 and a = (P k(points, x))_g, it rises by a' (P_gg)^-1 a.
    """
    X = data.X[rows]
    cross = posterior.whiten(posterior.covariance.compute_matrix(posterior.points, X))
    variances = np.maximum(posterior.covariance.compute_variance(X) - np.einsum("ij,ij->j", cross, cross), 0)
    inverse_factor = posterior.factor.copy()
    invert_factor(inverse_factor)
    point_groups = data.group[summary.rows]
    row_groups = data.group[rows]
    groups, first_points, point_counts = np.unique(point_groups, return_index=True, return_counts=True)

    positions = np.searchsorted(groups, row_groups).clip(max=len(groups) - 1)
    has_one_point = (groups[positions] == row_groups) & (point_counts[positions] == 1)
    columns = inverse_factor[:, first_points[positions[has_one_point]]]
    variances[has_one_point] += (columns * cross[:, has_one_point]).sum(axis=0) ** 2 / np.square(columns).sum(axis=0)
    for group in groups[point_counts > 1]:
        basis = np.linalg.qr(inverse_factor[:, point_groups == group])[0]
        variances[row_groups == group] += np.square(basis.T @ cross[:, row_groups == group]).sum(axis=0)
    return variances + compute_rounding_variance(posterior)


def estimate_refinement(posterior: Posterior, data: Dataset, summary: RepresentativePoints) -> float:
    """The fraction of the variance given the points that would remain given all the rows."""
    other_rows = np.setdiff1d(np.arange(min(data.size, POOL_ROWS)), summary.rows)
    if not len(other_rows):
        return 1.0
    covariance = posterior.covariance
    errors = compute_noise_variances(covariance, data)
    Z = data.X[other_rows] * covariance.widths.max(axis=0)
    half_squares = np.square(Z).sum(axis=1) / 2
    before = after = compute_rounding_variance(posterior)
    for probe in range(min(PROBE_COUNT, len(other_rows))):
        distances = half_squares - Z @ Z[probe]
        distances[data.group[other_rows] == data.group[other_rows[probe]]] = np.inf
        nearest = np.argpartition(distances, min(NEIGHBOUR_COUNT, len(Z) - 1))[:NEIGHBOUR_COUNT]
        block = other_rows[np.r_[nearest[np.isfinite(distances[nearest])], probe]]
        root = posterior.compute_covariance_root(data.X[block])
        matrix = root @ root.T
        before += matrix[-1, -1]
        after += cholesky(matrix, np.r_[errors[block[:-1]], 0])[0][-1, -1] ** 2
    return min(1.0, after / before)


def create_level_profiles(covariance: Covariance, X: Floats) -> list[LevelProfile]:
    """For the columns of X (m, d) whose values are few and all recur."""
    widths = np.broadcast_to(covariance.widths, (len(covariance.widths), X.shape[1]))
    ordered = np.sort(X[:POOL_ROWS].T)
    level_counts = 1 + np.count_nonzero(np.diff(ordered), axis=1)
    max_count = min(MAX_LEVELS, ordered.shape[1] / MIN_ROWS_PER_LEVEL)
    profiles = []
    for column in np.flatnonzero((level_counts > 1) & (level_counts <= max_count)):
        levels, counts = np.unique(X[:, column], return_counts=True)
        if counts.min() < 2 or len(levels) > MAX_LEVELS:
            continue
        positions = np.arange(NODES_PER_INTERVAL * (len(levels) - 1) + 1) / NODES_PER_INTERVAL
        margins = np.ptp(levels) * OUTER_NODES
        inner_nodes = np.interp(positions, np.arange(len(levels)), levels)
        nodes = np.r_[levels[0] - margins[::-1], inner_nodes, levels[-1] + margins]
        width_factor = 1 + (WIDTH_DOUBLING_LEVELS / len(levels)) ** 2
        marginal = replace(covariance, widths=width_factor * widths[:, [column]], constant=0.0, slopes=np.zeros(1))
        variances = Posterior(marginal, levels[:, None].copy(), 0 * levels).compute_variance(nodes[:, None].copy())
        fractions = np.sqrt(variances / covariance.amplitudes.sum()) * ~np.isin(nodes, levels)
        profiles.append(LevelProfile(int(column), nodes, fractions))
    return profiles
