"""Drop the factors of a noise-free design that have no effect.

Rows that differ only in such a factor are copies. One that is held out is predicted exactly by the others, however
badly the fit interpolates, and a search for length scales on a sample of the rows sees few distinct points.
"""

import numpy as np

from fastrbf._data.anonymization import find_distinct_rows
from fastrbf._data.weights import compute_moments
from fastrbf._input.columns import Kind
from fastrbf._pipeline.features.data import EncodingData, Step
from fastrbf._types import Floats

MAX_COLUMNS = 32  # above which a design has no rows that differ in only one
MAX_ROWS = 1 << 16
TOLERANCE = 1e-6  # of a target's standard deviation: the rounding of float32
MIN_MERGED_FRACTION = 0.4  # of the rows, that become copies. It is 0.5 for a factor of two levels
MIN_VARIED_FRACTION = 0.75  # of the other columns' distinct values, at which the factor varies


def drop_unused_columns(data: EncodingData) -> list[Step]:
    sample = data.sample
    if not data.allows_learning or data.options.likelihood.is_multivariate or sample.X.shape[1] > MAX_COLUMNS:
        return []
    rows = sample.offsets[:MAX_ROWS]
    y = sample.average_replicates(sample.y)[:MAX_ROWS] if len(rows) < sample.size else sample.y[rows]
    tolerances = TOLERANCE * compute_moments(y)[1]
    if not tolerances.any() or np.mean(np.diff(np.sort(y[:, 0])) <= tolerances[0]) < MIN_MERGED_FRACTION:
        return []
    X = np.nan_to_num(sample.X[rows], nan=np.inf)
    is_used = np.ones(X.shape[1], bool)
    # Rows that differ in only one column are equal in the other half of the columns, which is quick to test.
    halves = np.array_split(np.arange(X.shape[1]), 2)
    repeated_fractions = [1 - len(find_distinct_rows(np.nan_to_num(X[:, half], posinf=-1))) / len(X) for half in halves]
    for column in np.r_[data.list_columns(Kind.NUMBER), data.list_columns(Kind.CATEGORY)]:
        if repeated_fractions[int(column in halves[0])] < MIN_MERGED_FRACTION:
            continue
        is_used[column] = False
        is_used[column] = not (is_used.any() and _is_unused(X[:, column], X[:, is_used], y, tolerances))
    return [] if is_used.all() else [Step(None, replaced=tuple(np.flatnonzero(~is_used).tolist()))]


def _is_unused(x: Floats, others: Floats, y: Floats, tolerances: Floats) -> bool:
    """Whether y is a function of the other columns, and x varies at most values of those."""
    order = np.lexsort((x, *others.T))
    is_same_cell = (others[order[1:]] == others[order[:-1]]).all(axis=1)
    is_new_value = x[order[1:]] != x[order[:-1]]
    cell = np.cumsum(~is_same_cell)
    varied_fraction = len(np.unique(cell[is_same_cell & is_new_value])) / (1 + cell[-1])
    is_function = np.all(np.abs(np.diff(y[order], axis=0))[is_same_cell] <= tolerances)
    return bool(is_function and varied_fraction >= MIN_VARIED_FRACTION)
