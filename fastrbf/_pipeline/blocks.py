"""Find blocks of rows that are not independent, so that validation holds each out whole, as it does the user's groups.

Rows are dependent if they are much closer to each other than a new row would be: as measurements of one specimen, as
copies of one record, along a well, or as consecutive readings. Each search labels every unique input, or gives None.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from fastrbf._data.anonymization import project_rows
from fastrbf._data.sample import Sample
from fastrbf._data.weights import compute_moments
from fastrbf._learners.gaussian_process.lattice import MAX_FEATURES
from fastrbf._model.model import Validation
from fastrbf._pipeline.lines import are_survey_lines, find_wells
from fastrbf._types import Floats, Indices

MIN_BLOCKS = 20  # of specimens or records. Fewer clusters are the design itself, and new rows will fall in them
MAX_BLOCK_FRACTION = 0.1  # of the rows, in the largest block
MIN_DEPENDENT_FRACTION = 0.05  # of the rows, that blocks must remove from the count of independent ones
MIN_DEPENDENT_ROWS = 16  # likewise, since a few rows of one feature are close by chance
PROBE_COUNT = 128  # rows whose neighbours are counted
NEIGHBOURHOOD_ROWS = 4096  # among which they are counted
# Of a cluster, in RMS distances between rows. The two largest are only for comparison.
RADII = 0.6 * 2.0 ** (np.arange(-40, 1) / 2)
MAX_DOUBLING_RATIO = 1.3  # of the clusters at one radius to those at twice it. It is 2 for rows on lines
MAX_DOUBLING_EXPONENT = 0.2  # likewise, as a power of the rows per cluster. It is at least 1 for random rows
MAX_JITTER = 0.3  # of any column within a cluster, in its standard deviations
LINK_COUNT = 8  # nearest neighbours, through which a cluster is connected
SEARCH_FEATURES = 8  # random projections, in which those are searched for
MIN_SERIES_ROWS = 100
MIN_AUTOCORRELATION = 0.7  # between consecutive rows, for a column to be slow
TREND_DEGREE = 3  # of the polynomial in the row number that is removed from a sorted table
BLOCK_LENGTH = 3  # in correlation times of the slow columns
SERIES_ROWS = 1 << 13  # consecutive rows, on which the dependence is measured
REVISIT_FRACTION = 0.25  # of the rows: those that the series comes closest to again
MIN_EXCESS = 0.25  # of the squared differences in y at revisits, over those between consecutive rows as far apart
SIGNIFICANCE = 3  # standard errors of that excess


def find_blocks(sample: Sample, rng: np.random.Generator) -> tuple[Sample, Validation]:
    """A sample without groups, now with any blocks as those, and what validation then measures."""
    first_rows = sample.offsets
    if len(first_rows) <= MIN_BLOCKS:
        return sample, Validation.ROW
    Z = _standardize_columns(sample.X[first_rows])
    y = sample.y.reshape(sample.size, -1)[first_rows]
    validation = Validation.GROUP
    labels = _find_clusters(Z) if Z.size else None
    if labels is None and Z.size:
        labels = _find_copies(Z, y)
    if labels is None:
        labels = find_wells(Z)
    if labels is None:
        validation = Validation.TIME
        labels = _find_time_blocks(Z, y, sample.row[first_rows])
    if labels is None:
        return sample, Validation.MAP if are_survey_lines(Z) else Validation.ROW
    labels = np.unique(labels, return_inverse=True)[1]
    return sample._replace(group=rng.permutation(labels.max() + 1)[labels][sample.unique_input_index]), validation


def _standardize_columns(X: Floats) -> Floats:
    """Those that vary. The scale is of the middle rows, where that is not zero, so that outliers hide no detail."""
    ordered = np.sort(X[:NEIGHBOURHOOD_ROWS].T)
    margin = ordered.shape[1] // 10
    mean, std = compute_moments(ordered.clip(ordered[:, [margin]], ordered[:, [-1 - margin]]).T)
    std = np.where(std > 0, std, compute_moments(ordered.T)[1])
    with np.errstate(over="ignore"):
        return ((X[:, std > 0] - mean[std > 0]) / std[std > 0]).clip(-1e6, 1e6)


def _are_valid_blocks(labels: Indices) -> bool:
    sizes = np.bincount(labels)
    is_reduced = MIN_BLOCKS <= len(sizes) <= len(labels) - max(MIN_DEPENDENT_ROWS, MIN_DEPENDENT_FRACTION * len(labels))
    return bool(is_reduced and sizes.max() <= MAX_BLOCK_FRACTION * len(labels))


def _find_clusters(Z: Floats) -> Indices | None:
    """Of near-duplicates. Their number stays the same over a range of radii, as it does for no continuous design."""
    radius = _find_cluster_radius(Z)
    if not radius:
        return None
    d = Z.shape[1]
    projected = Z @ np.random.default_rng(0).normal(0, SEARCH_FEATURES**-0.5, (d, SEARCH_FEATURES))
    points = Z if d <= SEARCH_FEATURES else projected
    neighbours = KDTree(points).query(points, LINK_COUNT + 1, distance_upper_bound=2 * radius)[1]
    rows = np.arange(len(Z))
    for column in neighbours.T:  # a row that is too far is replaced by the row itself
        column[column == len(Z)] = rows[column == len(Z)]
        column[:] = np.where(np.linalg.norm(Z[column] - Z, axis=1) <= radius, column, rows)
    links = sparse.coo_array((np.ones(neighbours.size), (np.repeat(rows, LINK_COUNT + 1), neighbours.ravel())))
    labels = connected_components(links, directed=False)[1].astype(np.intp)
    if not _are_valid_blocks(labels):
        return None
    representatives = np.unique(labels, return_index=True)[1]
    jitter = np.sqrt(np.square(Z - Z[representatives[labels]]).sum(axis=0) / (2 * (len(Z) - len(representatives))))
    return labels if jitter.max() <= MAX_JITTER else None


def _find_cluster_radius(Z: Floats) -> float:
    """Zero if there is none. A row with n neighbours is 1 / n of a cluster, so a few rows estimate their number."""
    probes = Z[:PROBE_COUNT]
    if len(Z) > NEIGHBOURHOOD_ROWS:
        nearest = np.argsort(np.square(Z - Z[0]).sum(axis=1), kind="stable")[:NEIGHBOURHOOD_ROWS]
        probes = Z[np.sort(nearest[: NEIGHBOURHOOD_ROWS // 4])[:PROBE_COUNT]]
        Z = Z[nearest]
    squares = np.square(probes).sum(axis=1)[:, None] + np.square(Z).sum(axis=1) - 2 * probes @ Z.T
    radii = RADII * np.sqrt(2 * Z.shape[1])
    counts = np.array([np.searchsorted(row, radii**2) for row in np.sort(squares)]).clip(1)
    log_sizes = -np.log(np.mean(1 / counts, axis=0))  # of the rows per cluster
    growth = log_sizes[2:] - log_sizes[:-2]  # at twice the radius
    exponents = growth / np.maximum(log_sizes[:-2], 1e-9)
    is_plateau = (growth <= np.log(MAX_DOUBLING_RATIO)) & (exponents <= MAX_DOUBLING_EXPONENT)
    is_plateau &= (log_sizes[:-2] >= MIN_DEPENDENT_FRACTION) & (log_sizes[2:] <= np.log(MAX_BLOCK_FRACTION * len(Z)))
    return float(radii[:-2][is_plateau][exponents[is_plateau].argmin()]) if is_plateau.any() else 0.0


def _find_copies(Z: Floats, y: Floats) -> Indices | None:
    """Records that agree in y and in every column that ever repeats. The others are row numbers and the like."""
    if len(Z) > NEIGHBOURHOOD_ROWS and len(np.unique(project_rows(y))) > (1 - MIN_DEPENDENT_FRACTION) * len(Z):
        return None
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(Z.T)), axis=1)
    is_repeated = distinct_counts <= (1 - MIN_DEPENDENT_FRACTION) * len(Z)
    if is_repeated.all() or not is_repeated.any():
        return None
    _, representatives, labels = np.unique(project_rows(Z[:, is_repeated]), return_index=True, return_inverse=True)
    # Discrete columns would agree by chance, so one must tell most of the records apart.
    is_identifying = 2 * distinct_counts[is_repeated].max() >= len(representatives)
    are_copies = is_identifying and np.array_equal(y, y[representatives[labels]])
    return labels if are_copies and _are_valid_blocks(labels) else None


def _find_time_blocks(Z: Floats, y: Floats, row: Indices) -> Indices | None:
    """Runs of consecutive rows, if the features change slowly."""
    order = np.argsort(row)
    series = Z[order[:SERIES_ROWS]]
    if len(series) < MIN_SERIES_ROWS:
        return None
    is_slow = _is_slow(series)
    if not is_slow.any():
        return None
    targets = _standardize_columns(y[:, :SEARCH_FEATURES])[order[:SERIES_ROWS]]
    if not targets.size or _is_monotonic(targets).any():
        return None
    is_timestamp = _is_monotonic(series)
    slow = series[:, is_slow & ~is_timestamp]
    if is_timestamp.any() or (_is_autocorrelated(series) & ~is_slow).any():
        # The table may be sorted, or hold one sweep after another. Several columns must then be slow about a trend.
        trend = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(slow)), TREND_DEGREE)
        slow = slow - trend @ np.linalg.lstsq(trend, slow)[0]
        slow = slow[:, _is_slow(slow)]
        if slow.shape[1] <= MAX_FEATURES:
            return None
    lags = np.unique(np.geomspace(1, len(slow) // 10, 24).astype(int))
    lag_distances = np.array([np.median(np.linalg.norm(slow[lag:] - slow[:-lag], axis=1)) for lag in lags])
    is_decorrelated = lag_distances**2 > (1 - np.exp(-1)) * 2 * slow.var(axis=0).sum()
    window = lags[np.r_[is_decorrelated[:-1], True].argmax()]
    if not _depends_on_time(slow, targets, window, lags[lags <= window], lag_distances[lags <= window]):
        return None
    return np.argsort(order) // min(BLOCK_LENGTH * window, int(MAX_BLOCK_FRACTION * len(order)))


def _is_slow(series: Floats) -> NDArray[np.bool_]:
    """(d,): whether a column is autocorrelated, and changes in most rows, unlike the level of a factor."""
    return _is_autocorrelated(series) & ((np.diff(series, axis=0) != 0).mean(axis=0) > 0.5)


def _is_autocorrelated(series: Floats) -> NDArray[np.bool_]:
    return np.square(np.diff(series, axis=0)).mean(axis=0) < 2 * (1 - MIN_AUTOCORRELATION) * series.var(axis=0)


def _is_monotonic(series: Floats) -> NDArray[np.bool_]:
    steps = np.diff(series, axis=0)
    return ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)) & steps.any(axis=0)


def _depends_on_time(slow: Floats, y: Floats, window: int, lags: Indices, lag_distances: Floats) -> bool:
    """Whether y differs more when the series revisits a point, than between consecutive rows that are as far apart.

    If it does not, y is a function of the features, however rough. A series in many features never revisits a point,
    and later rows are then farther from the data than these are from each other.
    """
    if slow.shape[1] > MAX_FEATURES:
        return True
    probes = np.unique(np.linspace(0, len(slow) - 1, 4 * PROBE_COUNT).astype(int))
    squares = np.square(slow[probes]).sum(axis=1)[:, None] + np.square(slow).sum(axis=1) - 2 * slow[probes] @ slow.T
    squares[np.abs(probes[:, None] - np.arange(len(slow))) <= window] = np.inf
    distances = np.sqrt(np.maximum(squares.min(axis=1), 0))
    closest = np.argsort(distances)[: int(REVISIT_FRACTION * len(probes))]
    comparable_lags = lags[lag_distances >= np.median(distances[closest])]
    if not len(comparable_lags) or comparable_lags[0] > max(1, window // 8):
        return False
    lag = comparable_lags[0]
    at_revisits = np.square(y[probes[closest]] - y[squares[closest].argmin(axis=1)]).sum(axis=1)
    excess = at_revisits.mean() - (1 + MIN_EXCESS) * np.square(y[lag:] - y[:-lag]).sum(axis=1).mean()
    return bool(excess > SIGNIFICANCE * at_revisits.std() / np.sqrt(len(closest)))
