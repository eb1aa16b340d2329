"""Move the units of a Gaussian process's mean off the training rows, where that changes it little."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve

from fastrbf._data.anonymization import anonymize_rows
from fastrbf._data.weights import compute_rms
from fastrbf._model.covariance import Covariance
from fastrbf._model.support import find_nearest
from fastrbf._runtime.batches import map_threads
from fastrbf._runtime.linalg import pivoted_cholesky
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

MIN_ROWS = 128  # up to which the rows are as small a model as any, and give the best predictive variance
MAX_POOL_ROWS = 4096  # among which neighbours are found
MAX_LOSS = 0.28  # RMS change over the validation error, which then grows by 4%
RANK_TOLERANCE_RANGE = 1e-14, 0.1  # of a term's variance, that its points may leave unexplained
ISOLATED_FRACTION = 0.1  # of the rows
WINSOR_QUANTILE = 0.98
TEST_ROW_COUNT = 512


def relocate_units(
    network: RBFNetwork, covariance: Covariance, X: Floats, error: float, max_std: float, cores: int = 1
) -> tuple[RBFNetwork, float] | None:
    """The network's interpolant at anonymous points, and the RMS difference between them. None if that is too large.

    Everything is standardised. X are the training rows, and `error` is the validation RMSE. Each stationary term takes
    the fewest points that leave it a prior standard deviation of `max_std`, so a smooth one takes few.
    """
    if len(X) <= MIN_ROWS:
        return None
    term_count = len(covariance.amplitudes)
    term_units = np.arange(network.n_units).reshape(term_count, -1)
    centers = network.centers[term_units[0]]
    points = _create_inducing_points(np.vstack([centers, X[: max(0, MIN_ROWS - len(centers))]]), X[:MAX_POOL_ROWS])

    def interpolate_term(index: int) -> RBFNetwork:
        units = term_units[index]
        term = RBFNetwork(network.centers[units], network.widths[units], network.coef[units], network.activation)
        kernel = replace(covariance, amplitudes=np.ones(1), widths=covariance.widths[[index]], constant=0.0)
        kernel = replace(kernel, slopes=0 * kernel.slopes)
        tolerance = np.clip(max_std**2 / covariance.amplitudes[index], *RANK_TOLERANCE_RANGE)
        pivots, factor = pivoted_cholesky(kernel.compute_lower_triangle(points), tolerance)
        coef = cho_solve((factor, True), term(points[pivots], n_jobs=1), check_finite=False)
        return kernel.create_network(points[pivots], coef, isotropic=network.widths.ndim == 1)

    terms = map_threads(interpolate_term, range(term_count), cores)
    relocated = network._with(
        **{name: np.concatenate([getattr(term, name) for term in terms]) for name in ("centers", "widths", "coef")}
    )
    test_points = _create_test_points(X[:MAX_POOL_ROWS])
    differences = np.abs(relocated(test_points, n_jobs=1) - network(test_points, n_jobs=1))
    # Winsorised, since beside an isolated row both functions are far less certain than the validation error says.
    loss = compute_rms(np.minimum(differences, np.quantile(differences, WINSOR_QUANTILE)))
    return (relocated, loss) if loss <= MAX_LOSS * error else None


def _create_inducing_points(rows: Floats, X: Floats) -> Floats:
    """An anonymous point lies inward of an isolated row, so such rows get a second one on their other side."""
    points = anonymize_rows(rows, X)
    displacements = np.square(points - rows).sum(axis=1)
    isolated_rows = rows[np.argsort(-displacements)[: 1 + int(ISOLATED_FRACTION * len(rows))]]
    return np.vstack([points, 2 * isolated_rows - anonymize_rows(isolated_rows, X[::-1])])


def _create_test_points(X: Floats) -> Floats:
    """Scattered in the box between a row and its nearest neighbour. On a row itself, a fit follows the noise too."""
    rows = X[:TEST_ROW_COUNT]
    neighbours = X[find_nearest(X, rows, 1, exclude_self=True)[0]]
    return rows + (neighbours - rows) * np.random.default_rng(0).beta(0.5, 0.5, rows.shape)
