"""Points and quantiles that describe where the training rows are, but from which no row can be recovered.

A plain mean of neighbours does not suffice: three means of the same three rows are a linear system for those rows.
"""

from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from fastrbf._model.support import find_nearest
from fastrbf._runtime.locality import MAX_FEATURES
from fastrbf._types import Floats, Indices

NEIGHBOUR_COUNT = 2
NOISE_RATIO = 0.5  # to the RMS distance from a row and its neighbours to their mean
SEED_ROWS = 64  # whose values seed the noise


def anonymize_rows(rows: Floats, pool: Floats) -> Floats:
    """(n, d): the mean of each standardised row and its nearest other rows in `pool` (m, d), plus Gaussian noise."""
    pool = pool[find_distinct_rows(pool)]
    count = min(NEIGHBOUR_COUNT + 1, len(pool))
    if pool.shape[1] <= MAX_FEATURES:
        neighbour_index = KDTree(pool, leafsize=32, balanced_tree=False).query(rows, np.arange(1, count + 1))[1].T
    else:
        neighbour_index = find_nearest(pool, rows, count)
    neighbourhoods = pool[neighbour_index]
    neighbourhoods[0] = rows  # in place of the nearest, which is the row itself if the pool has it
    means = neighbourhoods.mean(axis=0)
    is_variable = np.ptp(pool, axis=0) > 0
    variances = np.square(neighbourhoods - means).mean(axis=0).sum(axis=1, keepdims=True) / max(1, is_variable.sum())
    noise = create_private_rng(pool[:, is_variable]).standard_normal((len(rows), is_variable.sum()))
    means[:, is_variable] += NOISE_RATIO * np.sqrt(variances) * noise
    return means


def create_anonymous_points(Z: Floats, count: int) -> Floats:
    """Up to `count` points near the first distinct rows of Z (m, d), which is standardised and in random order."""
    return anonymize_rows(Z[find_distinct_rows(Z)[:count]], Z)


def compute_anonymous_quantiles(X: Floats, probabilities: Floats) -> Floats:
    """(q, d), ignoring NaN. A value that recurs in 1 / q of the rows is a level of its column, and is kept exactly.

    Any other is moved by a random fraction of the way to the next distinct value.
    """
    ordered = np.sort(X.T)  # with NaN last
    counts = (~np.isnan(ordered)).sum(axis=1, keepdims=True)
    last_rank = np.maximum(counts - 1, 0)
    ranks = np.minimum((probabilities * counts).astype(np.intp), last_rank)

    # The first and last rank of the run of equal values that each quantile is in.
    all_ranks = np.arange(len(X))
    is_first = np.diff(ordered, prepend=np.nan) != 0
    is_last = np.diff(ordered, append=np.nan) != 0
    run_starts = np.take_along_axis(np.maximum.accumulate(all_ranks * is_first, axis=1), ranks, axis=1)
    reversed_stops = np.minimum.accumulate(np.where(is_last, all_ranks, len(X))[:, ::-1], axis=1)
    run_stops = np.take_along_axis(reversed_stops[:, ::-1], ranks, axis=1)

    is_level = run_stops - run_starts + 1 >= np.maximum(2, counts / len(probabilities))
    next_ranks = np.where(run_stops < last_rank, run_stops + 1, np.maximum(run_starts - 1, 0))
    values = np.take_along_axis(ordered, ranks, axis=1)
    steps = np.where(is_level, 0, np.take_along_axis(ordered, next_ranks, axis=1) - values)
    return np.sort(values + steps * create_private_rng(X).uniform(0.2, 0.8, len(probabilities))).T


def find_distinct_rows(Z: Floats) -> Indices:
    """The index of the first copy of each row, ascending."""
    return np.sort(np.unique(project_rows(Z), return_index=True)[1])


def project_rows(Z: Floats) -> Floats:
    """(n,): a number that differs between rows that differ. BLAS might round two copies of a row differently."""
    return np.einsum("ij,j->i", Z, _create_projection(Z.shape[1]))


@lru_cache(8)
def _create_projection(column_count: int) -> Floats:
    return np.random.default_rng(0).uniform(1, 2, column_count)


def create_private_rng(X: Floats) -> np.random.Generator:
    """Seeded by the data, since a saved model holds `random_state`. The seed does not depend on the units of X."""
    rows = np.nan_to_num(X[:SEED_ROWS] - np.fmin.reduce(X[:SEED_ROWS], axis=0))
    ranges = rows.max(axis=0, initial=0)
    # An irrational number of bins keeps the values of a grid away from their edges, where rounding would matter.
    bins = (rows / np.where(ranges > 0, ranges, 1) * (1000 * np.pi)).astype(np.intp)
    return np.random.default_rng(np.append(0, bins.sum(axis=1)).astype(np.uint32))
