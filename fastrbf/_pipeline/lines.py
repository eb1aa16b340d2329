"""Find wells and survey lines, whose rows are far closer to each other than a new point of the map is to any.

A held-out well is as far from the others as a new point is, so wells are blocks. A held-out line is four times as far,
and validating on those selects too smooth a model. So lines are validated by rows, and a Gaussian process gives the
error between them.
"""

from itertools import combinations

import numpy as np

from fastrbf._learners.gaussian_process.lattice import MAX_FEATURES
from fastrbf._learners.gaussian_process.spectrum import build_tree
from fastrbf._types import Floats, Indices

MIN_WELLS = 6  # as the inverse of the largest one's fraction of the rows
NEIGHBOURHOOD_ROWS = 4096  # on which a large table is tested first
PROBE_COUNT = 64  # rows whose neighbours are tested
NEIGHBOUR_COUNT = 6  # of each; a well also has this many rows on average
MIN_COLLINEARITY = 0.9  # the fraction of the neighbours' variance that is along their first principal axis
MIN_SPARSITY = 3  # the possible combinations of levels over those that occur, below which they count as crossed
MAP_POINT_COUNT = 256
MAX_MAP_DISTANCE = 0.2  # of those from the rows, in standard deviations. With more, the rows are a curve and not a map


def find_wells(Z: Floats) -> Indices | None:
    """A label for each row (m, d), if they sweep one of three columns at scattered values of the other two."""
    if Z.shape[1] != 3:
        return None
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(Z[:NEIGHBOURHOOD_ROWS].T)), axis=1)
    for columns in combinations(np.flatnonzero(2 * distinct_counts <= min(len(Z), NEIGHBOURHOOD_ROWS)), 2):
        labels, are_crossed = _label_levels(Z[:, columns])
        sizes = np.bincount(labels)
        if not are_crossed and sizes.mean() >= NEIGHBOUR_COUNT and MIN_WELLS * sizes.max() <= len(Z):
            return labels
    return None


def are_survey_lines(Z: Floats) -> bool:
    """Whether standardised rows (m, d), which are in random order, lie on lines that cover a map."""
    if not 1 < Z.shape[1] <= MAX_FEATURES or len(Z) < 2 * PROBE_COUNT:
        return False
    nearby = Z
    if len(Z) > NEIGHBOURHOOD_ROWS:
        nearby = Z[np.sort(np.argpartition(np.square(Z - Z[0]).sum(axis=1), NEIGHBOURHOOD_ROWS)[:NEIGHBOURHOOD_ROWS])]
    distances, neighbours = build_tree(nearby).query(nearby[:PROBE_COUNT], NEIGHBOUR_COUNT + 1)
    centred = nearby[neighbours] - nearby[neighbours].mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred.mT @ centred)
    if not np.median(variances[:, -1] - MIN_COLLINEARITY * variances.sum(axis=1)) > 0:
        return False
    swept_column = np.square(axes[..., -1]).sum(axis=0).argmax()
    if _label_levels(np.delete(Z, swept_column, axis=1))[1]:
        return False
    map_distance = np.median(build_tree(Z).query(sample_map_points(Z))[0])
    return bool(np.median(distances[:, 1]) < map_distance < MAX_MAP_DISTANCE)


def sample_map_points(X: Floats) -> Floats:
    """Random points in triangles of rows."""
    rng = np.random.default_rng(0)
    return np.einsum("ij,ijk->ik", rng.dirichlet(np.ones(3), MAP_POINT_COUNT), rng.choice(X, (MAP_POINT_COUNT, 3)))


def _label_levels(factors: Floats) -> tuple[Indices, bool]:
    """The distinct rows' labels, and whether they are a factorial design, at whose levels new rows will be too."""
    levels = np.array([np.unique(column, return_inverse=True)[1] for column in factors.T])
    level_counts = levels.max(axis=1) + 1
    labels = np.unique(np.ravel_multi_index(tuple(levels), level_counts), return_inverse=True)[1]
    count = labels.max() + 1
    return labels, bool(2 * count <= len(labels) and level_counts.prod() <= MIN_SPARSITY * count)
