"""For a constraint that the data contradict: detect that, and find simpler functions to start from and end with."""

from dataclasses import replace

import numpy as np
from scipy.optimize import lsq_linear

from fastrbf._data.weights import compute_moments, compute_rms
from fastrbf._learners.ridge import create_ridge_solver
from fastrbf._model.model import Component, Member
from fastrbf._pipeline.monotonicity.basis import add_trend
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

SMOOTH_PENALTY = 0.01  # of the ridge regression in `approximate_component`
VIOLATION_ROWS = 128


def estimate_violation(component: Component, X: Floats, values: Floats, signs: Floats) -> float:
    """The RMS change in the wrong direction, when a row takes another's value in a constrained column, over sqrt(2)."""
    rows = np.arange(min(len(X), VIOLATION_ROWS))
    violations = []
    for column in np.flatnonzero(signs):
        moved = X[rows]
        moved[:, column] = X[rows - 1, column]
        directions = signs[column] * np.sign(moved[:, column] - X[rows, column])
        violations.append(compute_rms(np.minimum(directions * (component.predict(moved, 1) - values[rows]), 0)))
    return float(np.hypot.reduce(violations) / np.sqrt(2))


def approximate_component(
    component: Component, units: RBFNetwork, Z: Floats, values: Floats, weight: Floats, fit_intercept: bool
) -> Component:
    """Ridge regression of its `values` at the warped rows Z, on those units and the columns."""
    shift, column_scale = compute_moments(Z, centred=fit_intercept)
    column_scale = np.where(column_scale > 0, column_scale, np.inf)
    design = np.c_[units._compute_design_matrix(Z).T, (Z - shift) / column_scale, np.full(len(Z), 10.0 * fit_intercept)]
    sqrt_weight = np.sqrt(weight / weight.mean())
    coef = create_ridge_solver(design * sqrt_weight[:, None], SMOOTH_PENALTY)((values - component.offset) * sqrt_weight)
    slope = coef[units.n_units : -1] / column_scale
    network = units._with(
        coef=coef[: units.n_units], slope=slope, intercept=10 * coef[-1] - slope @ shift, encoder=component.encoder
    )
    return replace(
        component,
        members=(Member(network, 1.0, component.error, 1.0, None, distilled=True),),
        intercept=0.0,
        slope=None,
    )


def blend_with_plane(
    networks: list[RBFNetwork], signs: Floats, box: Floats, anchors: Floats, values: Floats, weight: Floats
) -> list[RBFNetwork]:
    """The nearest to `values` of the sums of a monotonic plane and a non-negative multiple of the monotonic networks.

    So a search that ended with large violations still leaves a fit at least as good as a linear one.
    """
    mean, scale = compute_moments(values, weight)
    own = np.sum([network(box[0] + anchors * (box[1] - box[0]), 1) for network in networks], axis=0) - mean
    design = np.c_[own / (scale or 1), anchors, np.ones(len(own))] * np.sqrt(weight)[:, None]
    limits = np.r_[0, np.where(signs > 0, 0, -np.inf), -np.inf], np.r_[1, np.where(signs < 0, 0, np.inf), np.inf]
    factor, *trend = lsq_linear(design, (values - mean) / (scale or 1) * np.sqrt(weight), limits, method="bvls").x
    scaled = [
        network._with(
            coef=factor * network.coef,
            intercept=factor * network.intercept,
            slope=None if network.slope is None else factor * network.slope,
        )
        for network in networks
    ]
    slopes = np.array(trend[:-1]).clip(limits[0][1:-1], limits[1][1:-1])
    return add_trend(scaled, scale * slopes, scale * trend[-1] + (1 - factor) * mean, box)
