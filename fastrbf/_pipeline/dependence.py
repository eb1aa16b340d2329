"""Tests of whether residuals are independent noise, or depend on a subset of the columns."""

from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from fastrbf._data.dataset import Dataset
from fastrbf._runtime.locality import MAX_FEATURES
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

MAX_TEST_ROWS = 16384  # rows whose residuals are tested
NEIGHBOURS = 24  # of each query row
QUERY_ROWS = 512  # rows whose neighbours are searched for
TESTED_NEIGHBOURS = 2  # the nearest ones, whose mean correlation is the test statistic
SIGNIFICANCE = 4.5  # standard errors of the correlation between neighbours
MAX_PAIRED_FEATURES = 16  # features, up to which every pair is tested
ROWS_PER_CELL = 4  # on average, in the grid of bins for a pair of columns
BIN_EDGE_ROWS = 1024  # rows from which the bins' quantiles are taken
SATURATION_SCALE = 3  # in median absolute residuals: the scale of the tanh that bounds outliers
LENGTH_FACTOR = 1.5  # the correlation length, over the distance at which the correlation has halved


def compute_robust_scores(residuals: Floats) -> Floats:
    """With mean 0 and variance 1, and outliers bounded."""
    scores = np.tanh(residuals / (SATURATION_SCALE * np.median(np.abs(residuals)) + 1e-300))
    return (scores - scores.mean()) / (scores.std() or 1)


def compute_quantile_bins(X: Floats, count: int) -> Indices:
    """(d, n): which of about `count` equally full bins each value is in."""
    bin_edges = np.sort(X[:BIN_EDGE_ROWS].T)[:, min(len(X), BIN_EDGE_ROWS) * np.arange(1, count) // count]
    return np.array([np.searchsorted(edges, column) for edges, column in zip(bin_edges, X.T, strict=True)])


def compute_cell_dependence(cells: Indices, scores: Floats) -> float:
    """By how many standard errors the cells' mean scores vary more than under independence."""
    counts = np.bincount(cells)
    occupied_count = np.count_nonzero(counts)
    return float((np.bincount(cells, scores) ** 2 / np.maximum(counts, 1)).sum() - occupied_count + 1) / np.sqrt(
        2 * occupied_count
    )


def has_uncorrelated_residuals(network: RBFNetwork, data: Dataset) -> bool:
    """Whether neighbouring rows' residuals are uncorrelated. The test has power only in few features."""
    X, y, _ = data.take(slice(MAX_TEST_ROWS)).rows
    return not find_neighbour_correlation(X, compute_robust_scores(y - network(X, n_jobs=1)), subsets=False)[1]


def find_neighbour_correlation(X: Floats, scores: Floats, subsets: bool) -> tuple[Indices, float]:
    """The columns in which neighbouring rows' scores are most correlated, and the correlation length.

    The length is zero if the correlation is not significant. `subsets` also tests single columns and pairs.
    """
    n, d = X.shape
    column_sets = []
    if subsets and d > 1:
        ordered = scores[np.argsort(X.T)]
        correlation = np.einsum("ki,ki->k", ordered[:, 1:], ordered[:, :-1]) / np.sqrt(n)
        if correlation.max() > SIGNIFICANCE:
            column_sets.append(np.argmax(correlation, keepdims=True))
    if subsets and 2 < d <= MAX_PAIRED_FEATURES:
        count = int(np.sqrt(n / ROWS_PER_CELL))
        bins = compute_quantile_bins(X, count)
        dependence, *pair = max(
            (compute_cell_dependence(count * bins[a] + bins[b], scores), a, b) for a, b in combinations(range(d), 2)
        )
        if dependence > SIGNIFICANCE:
            column_sets.append(np.array(pair))
    if d <= MAX_FEATURES:
        column_sets.append(np.arange(d))
    best_significance = SIGNIFICANCE
    result = (np.arange(d), 0.0)
    for columns in column_sets:
        distances, neighbours = KDTree(X[:, columns]).query(X[:QUERY_ROWS, columns], NEIGHBOURS + 1)
        is_other_row = neighbours != np.arange(len(neighbours))[:, None]  # among ties, a row need not come first
        correlation = np.mean(scores[neighbours] * scores[:QUERY_ROWS, None] * is_other_row, axis=0)[1:]
        significance = correlation[:TESTED_NEIGHBOURS].mean() * np.sqrt(len(neighbours))
        half_decay_rank = np.argmax(np.r_[correlation[:-1] < correlation[0] / 2, True])
        if significance > best_significance:
            best_significance = significance
            result = (columns, LENGTH_FACTOR * float(np.median(distances[:, 1 + half_decay_rank])))
    return result
