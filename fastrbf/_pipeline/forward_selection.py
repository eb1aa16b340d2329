"""Find the few informative columns of a table that has too few rows for a learner to tell them from the rest.

Columns are added by score tests on a probe's residuals, with Bonferroni's correction. If the others then predict
anything together, the signal is not sparse, and all are kept.
"""

import numpy as np
from scipy.linalg import orth
from scipy.special import ndtri
from scipy.stats import rankdata

from fastrbf._data.dataset import Dataset
from fastrbf._data.weights import clip_weights
from fastrbf._learners import probe
from fastrbf._learners.ridge import RidgePath
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices

MIN_COLUMNS = 16
MAX_ROWS_PER_COLUMN = 50
MAX_ELEMENTS = 1 << 22  # rows times columns
MAX_SELECTED = 15  # and at most a quarter of the columns
MAX_PAIRED_COLUMNS = 1000  # up to which every pair is tested
COSINE_COUNT = 4  # of a column's ranks, that its main effect is tested on
INTERACTION_COSINES = 2  # of those of a selected column, by which the others' are multiplied
SIGNIFICANCE = 0.02  # of each round of tests
JOINT_UNITS = 48
AXIS_UNITS = 6
MAX_DENSE_ROWS = 2048  # on which the other columns are tried together
PENALTIES = np.r_[1e30, 10.0 ** np.arange(3, -2.1, -0.5)]  # over the largest eigenvalue; the first predicts zero
MAX_DENSE_EVIDENCE = 4.0  # twice the gain in log likelihood that they may bring


def select_informative_columns(raw: Dataset, columns: Indices, budget: Budget) -> Indices:
    """From those `columns`, which all vary."""
    d = len(columns)
    if d < MIN_COLUMNS or raw.size > MAX_ROWS_PER_COLUMN * d:
        return columns
    raw = raw.take(slice(max(MAX_DENSE_ROWS, MAX_ELEMENTS // d)))
    y = probe.standardize_columns(raw.y.reshape(raw.size, -1))
    X = raw.X[:, columns]
    if not (y.size and np.ptp(X, axis=0).all()):
        return columns
    weight = clip_weights(raw.weight)
    Z = probe.standardize_columns(X)
    angles = np.pi * (rankdata(X.T, axis=1).T - 0.5) / raw.size
    main_effects = [np.cos(frequency * angles, dtype=np.float32) for frequency in range(1, 1 + COSINE_COUNT)]
    main_effects = [values - values.mean(axis=0) for values in main_effects]
    selected: list[int] = []
    while len(selected) <= min(MAX_SELECTED, d // 4) and not budget.deadline.passed():
        axes = [probe.create_axis_basis(x, AXIS_UNITS) for x in Z.T[selected]]
        features = np.vstack([probe.create_smooth_basis(Z[:, selected], JOINT_UNITS), *axes])
        residuals = probe.compute_residuals(features, y, weight)
        if new_columns := _find_significant_columns(main_effects, residuals * weight[:, None], selected):
            selected += new_columns
            continue
        if selected and not _predicts_together(np.delete(Z, selected, axis=1), features, y, weight):
            return columns[np.sort(selected)]
        break
    return columns


def _find_significant_columns(main_effects: list[Floats], scores: Floats, selected: list[int]) -> list[int]:
    """The one with the clearest effect, alone or with a selected column; or else a pair; or none."""
    linear = main_effects[0]
    d = linear.shape[1]
    factors = [values[:, [column]] for values in main_effects[:INTERACTION_COSINES] for column in selected]
    products = np.hstack([scores[:, :0], *(scores[:, : probe.MAX_TARGETS] * factor for factor in factors)])
    statistics = np.hstack([_test_scores(values, np.hstack([scores, products])) for values in main_effects])
    statistics[selected] = 0
    if statistics.max() > -ndtri(SIGNIFICANCE / 2 / statistics.size):
        return [int(statistics.max(axis=1).argmax())]
    if d > MAX_PAIRED_COLUMNS:
        return []
    statistics = np.max([_test_scores(linear, linear * column[:, None]) for column in scores.T[: probe.MAX_TARGETS]], 0)
    statistics[selected] = statistics[:, selected] = 0
    is_significant = statistics.max() > -ndtri(SIGNIFICANCE / statistics.size / scores.shape[1])
    return sorted({*divmod(int(statistics.argmax()), d)}) if is_significant else []


def _test_scores(values: Floats, scores: Floats) -> Floats:
    """(d, k): the magnitude of each sum of products of values (n, d) and scores (n, k), in standard errors."""
    scores = scores.astype(values.dtype)
    return np.abs(values.T @ scores) / np.sqrt(np.square(values).T @ np.square(scores) + 1e-30)


def _predicts_together(Z: Floats, features: Floats, y: Floats, weight: Floats) -> bool:
    """By the marginal likelihood of a ridge regression on Z, in the space that the probe's features leave."""
    rows = slice(MAX_DENSE_ROWS)
    sqrt_weight = np.sqrt(weight[rows, None])
    basis = orth(features.T[rows] * sqrt_weight)
    design, targets = (values - basis @ (basis.T @ values) for values in (Z[rows] * sqrt_weight, y[rows] * sqrt_weight))
    degrees_of_freedom = len(basis) - basis.shape[1]
    if degrees_of_freedom < len(basis) / 2:
        return True
    path = RidgePath(design, targets)
    deviances = path.compute_deviances(PENALTIES * path.max_eigenvalue, degrees_of_freedom).sum(axis=1)
    return bool(deviances[0] - deviances.min() > MAX_DENSE_EVIDENCE)
