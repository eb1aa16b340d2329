"""Ridge regression on fixed basis functions, which judges a transform at a small part of the cost of a fit.

Least squares stands in for the likelihood. A model's features are rows of one matrix, (functions, n).
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from fastrbf._data.weights import compute_moments
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

TAIL_FRACTION = 0.005  # of a column at either end, which is clipped so that no outlier decides
QUANTILE_ROWS = 4096  # from which those limits are taken
MAX_TARGETS = 3  # leading principal components, that stand for several outputs
ROWS_PER_UNIT = 20
CONSTANT_FEATURE = 100.0  # so large that the intercept is not shrunk
UNIT_HEIGHT = 3.0
PENALTY = 1.0  # on the coefficients of standardised features


def clip_tails(X: Floats, tail_fraction: float = TAIL_FRACTION) -> Floats:
    low, high = np.quantile(np.sort(X[:QUANTILE_ROWS].T), [tail_fraction, 1 - tail_fraction], axis=1)
    return X.clip(np.where(high > low, low, -np.inf), np.where(high > low, high, np.inf))


def standardize_columns(X: Floats, tail_fraction: float = TAIL_FRACTION) -> Floats:
    """The columns that vary, without their tails."""
    if not X.size:
        return X
    X = clip_tails(X, tail_fraction) if tail_fraction else X
    mean, scale = compute_moments(X)
    return (X - mean)[:, scale > 0] / scale[scale > 0]


def summarize_targets(y: Floats, tail_fraction: float = TAIL_FRACTION) -> Floats:
    """(n, at most `MAX_TARGETS`), standardised."""
    y = standardize_columns(y.reshape(len(y), -1), tail_fraction)
    return y if y.shape[1] <= MAX_TARGETS else randomized_svd(y, MAX_TARGETS, random_state=0)[0] * np.sqrt(len(y))


def reduce_columns(Z: Floats, max_count: int) -> Floats:
    """Standardised columns, or their leading principal components if they are too many."""
    if Z.shape[1] <= max_count:
        return Z
    if not max_count:
        return Z[:, :0]
    components, singular_values, _ = randomized_svd(Z, min(max_count, len(Z)), n_iter=2, random_state=0)
    return components * singular_values / singular_values[0] * np.sqrt(len(Z))


def create_smooth_basis(Z: Floats, max_units: int) -> Floats:
    """A constant, the standardised columns (n, d), and wide units on the first rows."""
    parts = [np.full((1, len(Z)), CONSTANT_FEATURE), Z.T]
    if count := min(max_units, len(Z) // ROWS_PER_UNIT) * bool(Z.size):
        units = RBFNetwork(Z[:count], np.full(count, Z.shape[1] ** -0.5), np.zeros(count))
        parts.append(UNIT_HEIGHT * units._compute_design_matrix(np.ascontiguousarray(Z)))
    return np.vstack(parts)


def create_axis_basis(x: Floats, count: int) -> Floats:
    """(count, n): overlapping Gaussian units, evenly spaced over the range of one column."""
    positions = (x - x.min()) / (np.ptp(x) or 1) * (count - 1)
    return UNIT_HEIGHT * np.exp(-np.square(positions - np.arange(count)[:, None]) / 2)


def is_improvement(old_errors: Floats, new_errors: Floats, min_evidence: float) -> bool:
    """Whether the sum of independent errors falls by that many standard errors."""
    gains = old_errors - new_errors
    return bool(gains.sum() > min_evidence * np.linalg.norm(gains))


class BlockRegression:
    """The normal equations of each block of rows, for features (p, n) and targets (n, k)."""

    def __init__(self, features: Floats, y: Floats, weight: Floats, block: Indices) -> None:
        rows = np.hstack([features.T, y]) * np.sqrt(weight)[:, None]
        blocks = (rows[block == index] for index in np.unique(block))
        self.grams = np.array([block_rows.T @ block_rows for block_rows in blocks])
        self.feature_count = len(features)

    def select_features(self, indices: Indices) -> Floats:
        """(blocks, q + k, q + k): the Gram matrices of those q features and the targets."""
        indices = np.r_[indices, self.feature_count : self.grams.shape[1]]
        return self.grams[:, indices[:, None], indices]

    def compute_held_out_errors(self, indices: Indices) -> Floats:
        """(blocks,): each one's sum of squares under a fit of those features to the others."""
        grams = self.select_features(indices)
        total = grams.sum(axis=0)
        return np.array([compute_test_error(total - gram, gram, len(indices)) for gram in grams])


def _solve_normal_equations(gram: Floats, moments: Floats) -> Floats:
    """The coefficients (p, k)."""
    return np.linalg.solve(gram + PENALTY * np.eye(len(gram)), moments)


def compute_residuals(features: Floats, y: Floats, weight: Floats) -> Floats:
    """(n, k), in sample."""
    weighted = features * weight
    return y - features.T @ _solve_normal_equations(weighted @ features.T, weighted @ y)


def compute_test_error(training_gram: Floats, test_gram: Floats, feature_count: int) -> float:
    """The sum of squared residuals on the test rows."""
    gram, moments = np.hsplit(training_gram[:feature_count], [feature_count])
    coef = np.vstack([_solve_normal_equations(gram, moments), -np.eye(len(test_gram) - feature_count)])
    return float(np.sum(coef * (test_gram @ coef)))
