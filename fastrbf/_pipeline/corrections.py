"""Compactly supported units on rows whose values are known better than a smooth fit reproduces them.

Those are all rows of noise-free data, rows with very large weights, and inputs whose many replicates show a random
effect. Everything here is standardised.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import gmres
from scipy.spatial import KDTree

from fastrbf._data.dataset import Dataset
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._model.covariance import Covariance
from fastrbf._runtime import locality, memory
from fastrbf._runtime.linalg import cholesky, cholesky_solve
from fastrbf._types import Floats, Indices
from fastrbf.activations import Matern32, Wendland
from fastrbf.network import RBFNetwork

NEIGHBOURS = 24  # rows within the support of a smooth correction's unit
# In distances to the nearest other centre. A wider unit would be nearly collinear with that one, and they would cancel.
MAX_RADIUS = 6
NEGLIGIBLE_RESIDUAL = 1e-5  # a residual that a unit covering no other row can absorb without visible roughness
TYPICAL_LEVERAGE = 0.05  # a fit's typical variance at a row, over the noise variance
MIN_CORRECTED_FRACTION = 0.5  # of a residual, for its row to get a unit
RANDOM_EFFECT_RADIUS = (
    0.01  # of the distance to the nearest row, since a random effect carries no information on nearby points
)
STANDARD_ERRORS = 2  # subtracted from the random effects' estimated variance, so that chance creates no units
GMRES_OPTIONS = {"rtol": 1e-4, "restart": 30, "maxiter": 2}  # approximate, so at most 60 iterations
DENSE_WIDTH = 2  # of a dense interpolant's units, times the median distance to the `NEIGHBOURS`-th neighbour
DISTANCE_ROWS = 256  # rows over which that median is taken


def require_memory(m: int, d: int) -> None:
    """For `interpolate_residuals`."""
    if d > locality.MAX_FEATURES:
        remedy = "Use fewer rows, at most four features, or leave noise at 'auto'."
        memory.check_available(24.0 * m * m, f"noise=0 on {m:,} rows of {d} features", remedy)


def find_correctable_rows(data: Dataset) -> Indices:
    """Those whose residuals `fit_corrections` reads. Most datasets have none, which saves predicting them."""
    has_noise_estimate = ((data.count > 1) | data.noise.given) & (data.noise.freedom > 0)
    return np.flatnonzero(has_noise_estimate | (data.weight != clip_weights(data.weight)))


def fit_corrections(data: Dataset, residuals: Floats, isotropic: bool) -> tuple[list[RBFNetwork], RBFNetwork | None]:
    """Networks to add to a fit with these residuals, and one for the fraction of its variance that they remove."""
    if data.noise.given and data.noise.std == 0:
        X, distinct = np.unique(data.X, axis=0, return_index=True)  # groups may have equal x
        networks = interpolate_residuals(X, residuals[distinct], isotropic)
        return networks, networks[-1]._with(coef=np.ones(len(X)))
    networks = []
    explained_fraction = None
    excess = TYPICAL_LEVERAGE * (data.weight - clip_weights(data.weight)) / np.median(data.weight)
    heavy_rows = np.flatnonzero(excess / (1 + excess) > MIN_CORRECTED_FRACTION)
    if len(heavy_rows):
        corrections = residuals[heavy_rows] * excess[heavy_rows] / (1 + excess[heavy_rows])
        networks.append(_interpolate_locally(data.X, heavy_rows, corrections, isotropic))
        residuals = residuals - networks[0](data.X, n_jobs=1)
    shrinkage = _compute_shrinkage_factors(data, residuals)
    inputs = np.flatnonzero(shrinkage > MIN_CORRECTED_FRACTION)
    if len(inputs):
        # Unique inputs of different groups may have equal x.
        X, input_index = np.unique(data.X[inputs], axis=0, return_inverse=True)
        input_index = input_index.ravel()
        counts = np.bincount(input_index)
        effects = np.bincount(input_index, (shrinkage * residuals)[inputs]) / counts
        networks.append(
            _create_units(X, RANDOM_EFFECT_RADIUS * _compute_neighbour_distances(data.X, X, 1), effects, isotropic)
        )
        explained_fraction = networks[-1]._with(
            coef=np.bincount(input_index, shrinkage[inputs]) / counts * (data.size == data.n_groups)
        )
    return networks, explained_fraction


def interpolate_residuals(X: Floats, residuals: Floats, isotropic: bool) -> list[RBFNetwork]:
    """Networks whose sum is the residuals, (m,) or (m, k), at distinct rows. Those of the last cover one row each."""
    networks = []
    if np.abs(residuals).max() > NEGLIGIBLE_RESIDUAL:
        is_low_dimensional = X.shape[1] <= locality.MAX_FEATURES
        networks.append(
            _interpolate_locally(X, np.arange(len(X)), residuals, isotropic)
            if is_low_dimensional
            else _interpolate_densely(X, residuals, isotropic)
        )
        residuals = residuals - networks[0](X, n_jobs=1)
    return [*networks, _create_units(X, _compute_neighbour_distances(X, X, 1) / 2, residuals, isotropic)]


def _compute_shrinkage_factors(data: Dataset, residuals: Floats) -> Floats:
    """The fraction of each input's residual that is a random effect, and not the noise in its replicates' mean."""
    has_noise_estimate = (data.count > 1) | data.noise.given
    if not data.noise.std or has_noise_estimate.sum() < 2:
        return np.zeros(data.size)
    noise = data.noise.std**2 / data.total_weight
    excess = residuals[has_noise_estimate] ** 2 - noise[has_noise_estimate]
    margin = (
        STANDARD_ERRORS
        * compute_rms(noise[has_noise_estimate])
        * np.sqrt(2 / has_noise_estimate.sum() + 2 / data.noise.freedom)
    )
    nugget = max(0, excess.mean() - margin)
    return has_noise_estimate * nugget / (nugget + noise)


def _interpolate_locally(X: Floats, rows: Indices, values: Floats, isotropic: bool) -> RBFNetwork:
    """Overlapping Wendland units on X[rows], whose sum there approximates the `values`."""
    centers = X[rows]
    tree = KDTree(X[rows])
    radii = np.minimum(
        _compute_neighbour_distances(X, centers, NEIGHBOURS),
        MAX_RADIUS * _compute_neighbour_distances(centers, centers, 1),
    )
    distances, neighbours = tree.query(centers, np.arange(1, min(len(rows), NEIGHBOURS + 1) + 1))
    t = np.minimum(distances / radii[:, None], 1)
    starts = np.arange(0, neighbours.size + 1, neighbours.shape[1])
    unit_values = (1 - t) ** 4 * (4 * t + 1)
    design = sparse.csc_array((unit_values.ravel(), neighbours.ravel(), starts), shape=(len(rows),) * 2)
    columns = values.reshape(len(rows), -1).T
    coef = np.transpose([gmres(design, column, **GMRES_OPTIONS)[0] for column in columns])
    return _create_units(centers, radii, coef.reshape(values.shape), isotropic)


def _interpolate_densely(X: Floats, values: Floats, isotropic: bool) -> RBFNetwork:
    """In many features no neighbourhood is small, so every pair of rows is in the system."""
    width = DENSE_WIDTH / np.median(_compute_neighbour_distances(X, X[:DISTANCE_ROWS], NEIGHBOURS))
    covariance = Covariance(Matern32(), np.ones(1), np.full((1, 1), width), 0, np.zeros(X.shape[1]), 0, 0)
    factor = cholesky(covariance.compute_lower_triangle(X), np.zeros(len(X)))[0]
    coef = np.transpose([cholesky_solve(factor, column) for column in values.reshape(len(X), -1).T])
    return RBFNetwork(X, np.full(len(X) if isotropic else X.shape, width), coef.reshape(values.shape), Matern32())


def _compute_neighbour_distances(X: Floats, centers: Floats, rank: int) -> Floats:
    """The distance from each centre, which is a row, to its rank-th neighbour among the distinct rows."""
    distinct = np.unique(X, axis=0)
    if len(distinct) == 1:
        return np.full(len(centers), 1.0)
    return KDTree(distinct).query(centers, [min(rank + 1, len(distinct))])[0][:, 0]


def _create_units(centers: Floats, radii: Floats, coef: Floats, isotropic: bool) -> RBFNetwork:
    widths = 1 / np.maximum(radii, 1e-100)
    return RBFNetwork(
        centers, widths if isotropic else np.broadcast_to(widths[:, None], centers.shape), coef, Wendland()
    )
