"""Validate the input warp where no pilot Gaussian process can, because the likelihood is not quadratic.

Least squares stands in for the likelihood: ridge regression on a few fixed units, with leave-one-out residuals.
"""

from collections.abc import Sequence

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.scaling import Scaling
from fastrbf._data.weights import clip_weights
from fastrbf._learners.shared_units import fit_ridge
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

MAX_ROWS = 1024  # on which the two scalings are compared
UNIT_COUNT = 32  # fixed units of that ridge regression, few enough to cost little beside one network
MAX_LINEAR_FEATURES = 64  # beyond which the decomposition would cost more than the decision is worth
MIN_EVIDENCE = 1.0  # in standard errors. A warp usually helps, so it stays unless the data show otherwise


def select_scaling(raw: Dataset, choices: Sequence[Scaling]) -> Scaling:
    """From one without a warp, and perhaps one with."""
    if len(choices) == 1:
        return choices[0]
    raw = raw.take(slice(MAX_ROWS))
    plain, warped = choices
    gains = _compute_squared_errors(raw, warped) - _compute_squared_errors(raw, plain)
    return plain if gains.sum() > MIN_EVIDENCE * np.linalg.norm(gains) else warped


def _compute_squared_errors(raw: Dataset, scaling: Scaling) -> Floats:
    """(n,), weighted and out of sample."""
    X = scaling.standardize_inputs(raw.X)
    centers = X[:UNIT_COUNT]
    units = RBFNetwork(centers, np.full(len(centers), X.shape[1] ** -0.5), np.zeros(len(centers)))
    features = np.vstack([units._compute_design_matrix(X), X.T[:MAX_LINEAR_FEATURES], np.ones(len(X))])
    y = raw.y.reshape(raw.size, -1)
    data = raw._replace(y=y - y.mean(axis=0), weight=clip_weights(raw.weight))
    return data.weight * np.square(fit_ridge(features, data)[1]).sum(axis=1)
