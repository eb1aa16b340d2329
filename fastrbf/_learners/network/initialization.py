"""The initial parameters of a network, and of new units."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from fastrbf._data.anonymization import anonymize_rows
from fastrbf._data.dataset import Dataset
from fastrbf._data.limits import MAX_NARROW_COLUMNS
from fastrbf._learners.network.optimizer import State
from fastrbf._learners.options import Options
from fastrbf._learners.ridge import create_ridge_solver
from fastrbf._objectives.layout import Layout
from fastrbf._types import Floats, Indices
from fastrbf.activations import Activation
from fastrbf.network import RBFNetwork

ROWS_PER_UNIT = 16  # among which a new unit finds its neighbours
MIN_PLACEMENT_ROWS = 4096  # which takes precedence
MIN_POOL_ROWS = 1024  # among which a new centre is anonymised
POOL_ROWS_PER_UNIT = 4  # if that is more, unless the units are compactly supported
TREND_NOISE = 0.1  # the variance assumed about a first linear fit


@lru_cache(maxsize=32)
def compute_radius(activation: Activation) -> float:
    """The scaled distance at which a unit has fallen to 1 / e of its peak, or 1 if it never does."""
    distances = np.arange(0, 8, 1 / 64)
    sizes = np.abs(RBFNetwork([[0]], [1], [1], activation)(distances[:, None]))
    return float(distances[np.argmax(sizes < sizes[0] * np.exp(-1))]) or 1.0


def create_empty_state(layout: Layout) -> State:
    layout = layout.resize(0)
    params = layout.join(0, 0, 0, 0, 0, np.eye(layout.d) if layout.mapped else 0)
    return State(layout, params, params)


def get_metric(network: RBFNetwork) -> str:
    return "full" if network.transform is not None else "isotropic" if network.widths.ndim == 1 else "diagonal"


def fit_linear_trend(data: Dataset, slope_prior: Floats | float, fit_intercept: bool) -> tuple[float, Floats]:
    """The intercept and slope, under that prior."""
    if data.X.shape[1] > MAX_NARROW_COLUMNS:
        data = data.take(slice(MAX_NARROW_COLUMNS))
    sqrt_weight = np.sqrt(data.weight)
    design = np.column_stack([np.full(data.size, fit_intercept), data.X * slope_prior]) * sqrt_weight[:, None]
    coef = create_ridge_solver(design, TREND_NOISE)(sqrt_weight * data.y)
    return coef[0], coef[1:] * slope_prior


def initialize_intercept(state: State, data: Dataset) -> State:
    """At the best constant, which is also the mean of its prior."""
    layout = state.layout
    params = state.params.copy()
    parts = layout.split(params)
    parts.intercept[:] = layout.likelihood.fit_constant(data.y, data.weight) * layout.fit_intercept
    prior_mean = state.prior_mean.copy()
    layout.split(prior_mean).intercept[:] = parts.intercept
    return replace(state, params=params, prior_mean=prior_mean)


def create_state(network: RBFNetwork, options: Options, has_slope: bool) -> State:
    kind = network.activation, get_metric(network), options.fit_intercept, has_slope or network.slope is not None
    layout = Layout(network.n_units, network.n_features, *kind, network.coef[0].size, options.likelihood)
    params = layout.extract_params(network)
    parts = layout.split(params)
    return State(layout, params, layout.join(0, parts.centers, parts.log_widths, parts.intercept, 0, parts.transform))


def jitter_state(state: State, rng: np.random.Generator) -> State:
    """Another start nearby: each centre moved by a tenth of its unit's length, or of the data's."""
    params = state.params.copy()
    parts = state.layout.split(params)
    parts.centers[...] += rng.normal(0, 0.1, parts.centers.shape) * np.minimum(1, np.exp(-parts.log_widths))
    return replace(state, params=params)


def count_placement_rows(n_units: int) -> int:
    """That `add_units` needs."""
    return max(MIN_PLACEMENT_ROWS, ROWS_PER_UNIT * n_units)


def add_units(state: State, n_units: int, rows: Dataset, rng: np.random.Generator) -> State:
    """Enlarge to `n_units`. New units start near rows with large residuals, and leave the function as it is."""
    layout = state.layout
    old = state.layout.split(state.params)
    count = n_units - layout.n_units
    Z = rows.X @ old.transform.T if layout.mapped else rows.X
    if layout.n_units:
        errors = layout.likelihood.compute_deviance(state.network(rows.X, n_jobs=1), rows.y)
        centers = Z[draw_rows(rows.weight * errors, count, rng)]
        # New units take the shape of the old ones, weighted by how much each matters.
        sizes = np.abs(old.coef).reshape(layout.n_units, -1).sum(axis=1)
        shape = np.sqrt(np.average(np.exp(2 * old.log_widths), axis=0, weights=sizes + 1e-300))
    else:
        centers = Z[draw_rows(rows.weight, count, rng)]
        shape = np.ones(1)
    # Training may leave a centre where it starts, so that must not be a training row.
    centers = anonymize_rows(
        centers, Z[: max(MIN_POOL_ROWS, (ROWS_PER_UNIT if layout.local else POOL_ROWS_PER_UNIT) * n_units)]
    )
    if layout.n_units or layout.local:
        row_fraction = (1 if layout.local else 2) / n_units
        lengths = _compute_spacing(Z[: ROWS_PER_UNIT * n_units] * shape, centers * shape, row_fraction)[:, None] / shape
    else:
        lengths = np.full((count, 1), np.sqrt(layout.d))
    if count > rows.size:  # units on the same row would get identical updates
        centers = centers + rng.normal(0, 0.1, centers.shape) * lengths
    return append_units(state, centers, lengths)


def append_units(state: State, centers: Floats, lengths: Floats) -> State:
    """With coefficients of zero, at `centers` (n, d), and falling to 1 / e at `lengths` (n, 1 or d)."""
    layout = state.layout
    added = layout.resize(len(centers))
    new = added.join(0, centers, np.log(compute_radius(layout.activation) / lengths), 0, 0, 0)[: added.trend_offset]
    end = layout.trend_offset
    params, prior_mean = (
        np.concatenate([vector[:end], new, vector[end:]]) for vector in (state.params, state.prior_mean)
    )
    return replace(state, layout=layout.resize(layout.n_units + len(centers)), params=params, prior_mean=prior_mean)


def draw_rows(weight: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Indices drawn in proportion to their weight, with no repeats until all are drawn."""
    keys = rng.exponential(size=len(weight)) / np.maximum(weight, 1e-300)
    return np.resize(np.argsort(keys), count)


def _compute_spacing(Z: Floats, centers: Floats, row_fraction: float) -> Floats:
    """The radius around each centre that holds that fraction of the rows."""
    rank = min(len(Z), max(2, round(row_fraction * len(Z))) + 1)
    distances = KDTree(Z, leafsize=64, balanced_tree=False).query(centers, [rank])[0][:, 0]
    positive_distances = distances[distances > 0]
    typical = np.median(positive_distances) if len(positive_distances) else 1.0
    return np.where(distances > 0, np.maximum(distances, typical / 30), typical)
