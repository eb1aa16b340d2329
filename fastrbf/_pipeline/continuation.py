"""Measure the slope with which a fitted function leaves each column's range."""

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.anonymization import compute_anonymous_quantiles
from fastrbf._model.continuation import Continuation
from fastrbf._model.model import Model
from fastrbf._pipeline.time_series import detail
from fastrbf._types import Floats

MAX_COLUMNS = 256  # above which a model is close to linear as it is, and the slopes would cost much to measure
MAX_EVALUATIONS = 1024  # of the model
ROW_COUNT_RANGE = 4, 32  # over which the slopes are averaged, which takes precedence
MAX_SLOPE_VARIATION = (
    0.4  # of the RMS slope: between rows for it to be common, and between quarters for it to be constant
)
BOX_ROWS = 1024  # among which each limit of a column finds its neighbour
BOX_MARGIN = 0.1  # times a random fraction of the distance to that neighbour
POSITIONS = np.linspace(0, 1, 5)  # in a column's range, at which that average is taken


def fit_continuation(model: Model, X: Floats, time_column: int | None, cores: int) -> Continuation | None:
    """For the embedded rows X. A warp bounds its column's effect already, and two values make an indicator."""
    if X.shape[1] > MAX_COLUMNS:
        return None
    by_column = X.T.copy()  # NumPy is slow along short rows
    is_extreme = (by_column == by_column.min(axis=1)[:, None]) | (by_column == by_column.max(axis=1)[:, None])
    is_continued = ~is_extreme.all(axis=1)
    for network in model.list_networks():
        is_continued[network.encoder.columns if network.encoder else []] = False
    columns = np.flatnonzero(is_continued)
    if not len(columns):
        return None
    # In one feature the exact limits would be two training rows, so each moves outward by a random distance.
    sampled_rows = np.unique(np.r_[: min(len(X), BOX_ROWS), by_column.argmin(axis=1), by_column.argmax(axis=1)])
    sampled = X[np.ix_(sampled_rows, columns)]
    limits = np.array([sampled.min(axis=0), sampled.max(axis=0)])
    box = limits + np.array([[-BOX_MARGIN], [BOX_MARGIN]]) * np.abs(
        compute_anonymous_quantiles(sampled, np.arange(2.0)) - limits
    )
    if time_column is not None:  # a distant forecast must not rest on the detail at the last times
        box += np.outer([-detail.MARGIN, detail.MARGIN], np.ptp(limits, axis=0) * (columns == time_column))
        model = model.without_corrections()
    rows = X[: int(np.clip(MAX_EVALUATIONS // (len(POSITIONS) * len(columns)), *ROW_COUNT_RANGE))]
    points = np.tile(rows, (len(POSITIONS), len(columns), 1, 1))
    for position, column in enumerate(columns):
        points[:, position, :, column] = np.interp(POSITIONS, [0, 1], box[:, position])[:, None]
    values = model.predict_latent(points.reshape(-1, X.shape[1]), cores).reshape(*points.shape[:3], -1)
    row_slopes = np.diff(values, axis=0) / (POSITIONS[1] * (box[1] - box[0]))[:, None, None]
    quarter_slopes = row_slopes.mean(axis=2)
    outer = quarter_slopes[[0, -1]]
    # A slope limiter: at most twice the slope over the outer half, so that a ripple does not become a trend.
    limits = outer + quarter_slopes[[1, -2]]
    slopes = outer.clip(np.minimum(limits, 0), np.maximum(limits, 0))
    is_kept = ~_has_straight_interaction(row_slopes)
    return Continuation(columns[is_kept], box[:, is_kept], slopes[:, is_kept]) if is_kept.any() else None


def _has_straight_interaction(slopes: Floats) -> NDArray[np.bool_]:
    """(columns,), from slopes (quarters, columns, rows, k): whether the rows have nearly straight, unequal profiles.

    One mean slope would reverse the trend of some rows, while the networks continue a straight line as it is.
    """
    slopes = slopes / np.maximum(np.abs(slopes).max(axis=(0, 2), keepdims=True), 1e-300)
    outer = slopes[[0, -1]]
    mean_square = np.square(outer).mean(axis=2)
    is_unequal = outer.var(axis=2) > MAX_SLOPE_VARIATION**2 * mean_square
    is_straight = np.square(outer - slopes[[1, -2]]).mean(axis=2) < MAX_SLOPE_VARIATION**2 * mean_square
    return (is_unequal & is_straight).any(axis=(0, 2))
