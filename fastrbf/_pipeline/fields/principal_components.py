"""The principal components of many outputs, and the outputs that have little in common with the rest.

For centred, weighted outputs Y = U S V', the components are the rows of V', and their scores are Y V. An output is
unrelated if it lies mostly within the components that exceed the noise, or if ridge regression on the other outputs
has a large leave-one-out error. That error is r_i / (1 - h_ii) at row i, for residuals r and the hat matrix h.

Reference for the closed-form leave-one-out error: "RidgeCV",
https://scikit-learn.org/stable/modules/generated/sklearn.linear_model.RidgeCV.html.
"""

from dataclasses import dataclass

import numpy as np

from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._types import Floats, Indices

MAX_COMPONENTS = 256  # which bounds the time and memory of the decomposition
MAX_ELEMENTS = 1 << 21  # entries of y, from which the components are found
ROW_COUNT_RANGE = (512, 4096)  # rows, which takes precedence over `MAX_ELEMENTS`
NOISE_THRESHOLD = 8.0  # times the median squared singular value: above the noise's largest (Gavish and Donoho)
MIN_COMPONENT_FRACTION = 0.01  # of an output's variance: a component that is smaller does not make it unrelated
MAX_LEVERAGE = 0.5  # of an output in the signal's components, above which it has a component to itself
MAX_UNEXPLAINED_FRACTION = 0.5  # of an output's variance, above which the other outputs do not predict it
ROWS_PER_RIDGE = 10  # the ridge penalty on standardised outputs is the row count over this


@dataclass(frozen=True, eq=False)
class Components:
    """The `outputs` of y are about mean + scale * (scores @ axes).

    They have one scale. With one each, the roughness of a field's low-variance outputs would fill every component.
    """

    outputs: Indices
    mean: Floats
    scale: float
    axes: Floats  # (components, outputs), orthonormal

    @classmethod
    def from_sample(cls, sample: Sample, outputs: Indices, fit_intercept: bool) -> Components:
        y, mean, stds = _center_outputs(sample, outputs, fit_intercept)
        scale = float(stds.max()) or 1
        axes, singular_values, _ = np.linalg.svd(y.T / scale, full_matrices=False)
        count = np.clip(np.sum(singular_values > 1e-14 * singular_values[0]), 1, MAX_COMPONENTS)
        return cls(outputs, mean, scale, axes.T[:count].copy())

    def compute_scores(self, y: Floats, index: int | slice = slice(None)) -> Floats:
        return (y[:, self.outputs] - self.mean) / self.scale @ self.axes[index].T


def find_unrelated_outputs(sample: Sample, outputs: Indices, fit_intercept: bool) -> Indices:
    """The outputs that have a component to themselves or that the others do not predict, from the largest down."""
    y, _, stds = _center_outputs(sample, outputs, fit_intercept)
    y /= np.where(stds > 0, stds, 1)
    scores, singular_values, axes = np.linalg.svd(y, full_matrices=False)
    squares = singular_values[:, None] ** 2
    n = len(y)
    signal_fractions = squares / (squares + NOISE_THRESHOLD * np.median(squares) + MIN_COMPONENT_FRACTION * n)
    has_dedicated_component = (signal_fractions * axes**2).sum(axis=0) > MAX_LEVERAGE

    # Ridge regression of each output y_j on the others, from the one SVD. Let A = Y Y' + ridge I.
    # On all the outputs, the residual operator is R = ridge A^-1 = I - U diag(shrinkage) U'. Define
    #     r_j = R y_j                                                (residuals)
    #     q_j = 1 - y_j' A^-1 y_j = 1 - sum_c shrinkage_c V_jc^2     (denominators)
    # Removing output j from the regressors subtracts y_j y_j' from A, so by the Sherman-Morrison formula
    #     R_j = ridge (A - y_j y_j')^-1 = R + r_j r_j' / (ridge q_j).
    # Since r_j' y_j = ridge (1 - q_j), the residuals of y_j are R_j y_j = r_j / q_j. Dividing them by the diagonal of
    # R_j, less the intercept's leverage of 1 / n, gives the leave-one-out residuals.
    ridge = n / ROWS_PER_RIDGE
    shrinkage = squares / (squares + ridge)
    residuals = y - scores @ (shrinkage * singular_values[:, None] * axes)
    denominators = 1 - (shrinkage * axes**2).sum(axis=0)
    diagonal = 1 - fit_intercept / n - scores**2 @ shrinkage + residuals**2 / (ridge * denominators)
    leave_one_out_errors = np.square(residuals / denominators / np.maximum(diagonal, 1e-12)).sum(axis=0)
    is_unexplained = leave_one_out_errors > MAX_UNEXPLAINED_FRACTION * np.square(y).sum(axis=0)
    order = np.argsort(-stds, kind="stable")
    return outputs[order[(has_dedicated_component | is_unexplained)[order]]]


def compute_span_error(scores: Floats, ridge: float) -> float:
    """The mean squared distance from a row of scores (m, c) to its ridge regression on the other rows.

    With A the inverse of the centred rows' Gram matrix plus the ridge, row i's residual is (A Y)_i / A_ii.
    """
    vectors, singular_values, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    squares = vectors**2
    shrinkage = singular_values**2 / (singular_values**2 + ridge)
    diagonal = np.maximum(1 - 1 / len(scores) - squares @ shrinkage, 1e-14)  # of ridge A
    return float(np.mean(squares @ ((1 - shrinkage) * singular_values) ** 2 / diagonal**2))


def _center_outputs(sample: Sample, outputs: Indices, fit_intercept: bool) -> tuple[Floats, Floats, Floats]:
    """The leading rows of those outputs, centred and weighted; and their means and standard deviations."""
    rows = slice(np.clip(MAX_ELEMENTS // len(outputs), *ROW_COUNT_RANGE))
    y = sample.y[rows][:, outputs]
    weight = clip_weights(sample.weight[rows])
    mean, stds = compute_moments(y, weight, centred=fit_intercept)
    return (y - mean) * np.sqrt(weight)[:, None], mean, stds
