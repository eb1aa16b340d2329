"""Reproduce a very smooth function with small coefficients.

A Gaussian process represents a near-polynomial by very wide units, whose huge coefficients cancel. Its values then have
rounding errors that finite differences magnify. Units whose centres are as far apart as they are wide need
far less cancellation, so the function is fitted again on those, by ridge regression.
"""

import numpy as np
from scipy.linalg import qr_multiply, solve_triangular

from fastrbf._data.weights import compute_rms
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

UNITS_PER_FEATURE = 48
MAX_UNITS = 384
CENTER_SPREAD = 1.0  # the RMS distance of the centres from the rows, in the units' lengths
RADII = 0.02, 0.06, 0.2  # the RMS distance of the rows from their mean, in the units' lengths
COEFFICIENT_STD = 5e3  # of the ridge's prior, for targets of variance 1


def fit_conditioned_network(
    shape: Floats, X: Floats, y: Floats, tolerance: float, rng: np.random.Generator
) -> tuple[RBFNetwork, float]:
    """To values y at points X, with widths in proportion to `shape` (d,). Also returns its RMS difference from y."""
    d = X.shape[1]
    unit_count = min(MAX_UNITS, UNITS_PER_FEATURE * d)
    offsets = rng.normal(0, CENTER_SPREAD / np.sqrt(d), (unit_count, d))
    ridge = tolerance * np.sqrt(len(y)) / COEFFICIENT_STD * np.eye(unit_count)
    fits = []
    for radius in RADII:
        widths = np.broadcast_to(radius * shape / np.linalg.norm(shape * X.std(axis=0)), offsets.shape)
        network = RBFNetwork(X.mean(axis=0) + offsets / widths, widths, np.zeros(unit_count))
        design = network._compute_design_matrix(X).T
        projected, factor = qr_multiply(np.vstack([design, ridge]), np.r_[y, np.zeros(unit_count)])
        coef = solve_triangular(factor, projected)
        fits.append((network._with(coef=coef), compute_rms(design @ coef - y)))
    return min(fits, key=lambda fit: fit[1])
