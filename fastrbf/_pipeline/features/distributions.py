"""Transforms for columns whose distribution hides their detail: sentinels, and values that crowd at both ends."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.weights import clip_weights
from fastrbf._input.columns import Kind
from fastrbf._learners import probe
from fastrbf._learners.gaussian_process.hyperparameters import SEARCH_ROWS
from fastrbf._pipeline.features.data import EncodingData, Step, count_min_common_rows
from fastrbf._pipeline.features.evidence import compute_process_loss
from fastrbf._transforms.operations import apply_operations
from fastrbf._transforms.sentinels import Sentinels
from fastrbf._transforms.two_sided_warp import TwoSidedWarp
from fastrbf._types import Floats

MAX_ROWS = 2048
MAX_SENTINEL_VALUES = 3  # at one end, as are -997, -998 and -999
MIN_GAP_RANGES = 3.0  # between a sentinel and the real values, in the range of those
MIN_GAP_RATIO = 30.0  # of that gap to the largest among the real values, so that a long tail has no sentinel
MIN_GAP_MAGNITUDE = 0.5  # of that gap to their magnitude, so that the levels 4.3, 4.77, 4.78 and 5.1 have none
NO_LIMIT = 1e300
MIN_DISTINCT_VALUES = 50  # for a column to be crowded
END_FRACTION = 0.03  # of those values, whose range at each end is the knee of a warp
MIN_CROWDING = 10.0  # their density, over that of a uniform distribution
MIN_KNEE = 1e-100  # of the column's range
AXIS_UNITS = 12  # along the column, in the comparison of its warp
JOINT_UNITS = 32
MAX_COVARIATES = 32
FOLD_COUNT = 16
MIN_EVIDENCE = 1.0  # standard errors, by which a warp must lower the error
MAX_LOSS_EXCESS = 10.0  # in the log likelihood of a Gaussian process, which resolves precise data better than a probe


def fit_sentinels(data: EncodingData) -> list[Step]:
    columns = data.list_columns(Kind.NUMBER) if data.allows_learning else np.arange(0)
    ordered = np.sort(data.sample.X[:MAX_ROWS, columns].T)  # with NaN last
    # A few gaps at most, of which the sentinels' are the largest, make up most of such a column's range.
    gaps = np.nan_to_num(np.diff(ordered))
    has_gap = gaps.max(axis=1, initial=0) * (2 + 1 / MIN_GAP_RANGES) > gaps.sum(axis=1)
    found = {column: _find_real_values(data.sample.X[:, column]) for column in columns[has_gap].tolist()}
    found = {column: result for column, result in found.items() if result}
    if not found:
        return []
    fill, limits, rates = (np.array(values).T.copy() for values in zip(*found.values(), strict=True))
    ramps = [
        (position, *ramp)
        for position, column in enumerate(found)
        for ramp in _list_ramps(data.sample.X[:, column], limits[:, position])
    ]
    transform = Sentinels(np.array(list(found)), fill, limits, rates, *map(np.array, zip(*ramps, strict=True)))
    return [Step(transform, replaced=tuple(found))]


def _list_ramps(x: Floats, limits: Floats) -> list[tuple[float, float]]:
    """The origin and rate of each sentinel's indicator, which rises in the middle of the gap on its inner side."""
    sides = np.unique(x[x < limits[0]])[::-1], np.unique(x[x > limits[1]])
    return [
        (inner + (outer - inner) / 4, 2 / (outer - inner))
        for limit, values in zip(limits, sides, strict=True)
        for inner, outer in pairwise([limit, *values])
    ]


def _find_real_values(x: Floats) -> tuple[float, Floats, Floats] | None:
    """One column's fill, limits and rates, as in `Sentinels`. None if it has no frequent sentinel."""
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    # From the fewest real values, so that sentinels at both ends are found together.
    for start, excluded_count in sorted(np.ndindex((MAX_SENTINEL_VALUES + 1,) * 2), key=sum, reverse=True)[:-1]:
        stop = len(values) - excluded_count
        if stop - start < 2 or counts.sum() - counts[start:stop].sum() < count_min_common_rows(len(x)):
            continue
        real = values[start:stop]
        ends = real[[0, -1]]
        gaps = np.abs(np.r_[-np.inf, values, np.inf][[start, stop + 1]] - ends)
        scales = np.ptp(real), np.diff(real).max(), np.abs(real).max()
        if gaps.min() > np.multiply(scales, (MIN_GAP_RANGES, MIN_GAP_RATIO, MIN_GAP_MAGNITUDE)).max():
            limits = np.where(np.isinf(gaps), [-NO_LIMIT, NO_LIMIT], ends + np.array([-1, 1]) * np.ptp(real))
            return float(np.average(real, weights=counts[start:stop])), limits, 2 / gaps
    return None


def fit_two_sided_warps(data: EncodingData) -> list[Step]:
    if not (data.allows_learning and data.options.warp):
        return []
    columns = data.list_columns(Kind.NUMBER, includes_constrained=True)
    ordered = np.sort(data.sample.X[:MAX_ROWS, columns].T)
    warps = [_propose_warp(data, column) for column in columns[_is_crowded(ordered)]]
    return [Step(warp, replaced=tuple(warp.columns)) for warp in warps if warp and _is_warp_better(data, warp)]


def _is_crowded(ordered: Floats) -> NDArray[np.bool_]:
    """(d,), from sorted columns (d, n): a quick test, which ties also pass."""
    low = np.fmin.reduce(ordered, axis=1, keepdims=True)
    high = np.fmax.reduce(ordered, axis=1, keepdims=True)
    margin = (high / 2 - low / 2) * (2 * END_FRACTION / MIN_CROWDING)
    counts = np.minimum((ordered <= low + margin).sum(axis=1), (ordered >= high - margin).sum(axis=1))
    distinct_counts = np.count_nonzero(np.diff(ordered) > 0, axis=1)
    return (distinct_counts >= MIN_DISTINCT_VALUES) & (counts >= np.maximum(3, END_FRACTION * distinct_counts))


def _propose_warp(data: EncodingData, column: int) -> TwoSidedWarp | None:
    x = data.sample.X[:, column]
    values = np.unique(x[~np.isnan(x)])
    rank = max(2, int(END_FRACTION * len(values)))
    limits = values[[0, -1]]
    knees = np.abs(values[[rank, -1 - rank]] - limits)
    if knees.max() > np.ptp(limits) * END_FRACTION / MIN_CROWDING:
        return None
    knees = np.maximum(knees, MIN_KNEE * np.ptp(limits))
    return TwoSidedWarp(np.array([column]), data.medians[[column]], limits[:, None], knees[:, None])


def _is_warp_better(data: EncodingData, warp: TwoSidedWarp) -> bool:
    sample = data.sample.take(slice(MAX_ROWS))
    y = probe.summarize_targets(sample.y)
    if not y.size:
        return False
    covariates = probe.standardize_columns(data.encode_covariates(slice(MAX_ROWS), warp.columns))
    covariates = probe.reduce_columns(covariates, MAX_COVARIATES)
    plain = np.nan_to_num(sample.X[:, warp.columns], nan=warp.fill[0])
    weight = clip_weights(sample.weight)
    rows = sample.offsets[:SEARCH_ROWS]
    errors = []
    losses = []
    for x in plain, apply_operations(warp.to_operations(), sample.X, np.empty(plain.shape)):
        Z = np.hstack([probe.standardize_columns(x, tail_fraction=0), covariates])
        is_regression = not data.options.likelihood.is_multivariate  # a run of one class would look noise-free
        losses.append(compute_process_loss(Z[rows], y[rows], weight[rows], data.budget) if is_regression else 0.0)
        smooth = probe.create_smooth_basis(Z, JOINT_UNITS)
        features = np.vstack([smooth, probe.create_axis_basis(x[:, 0], AXIS_UNITS)])
        regression = probe.BlockRegression(features, y, weight, sample.group % FOLD_COUNT)
        errors.append(regression.compute_held_out_errors(np.arange(len(features))))
    return probe.is_improvement(errors[0], errors[1], MIN_EVIDENCE) and losses[1] < losses[0] + MAX_LOSS_EXCESS
