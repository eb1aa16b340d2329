"""The functions by which a projection may change a fit, in coordinates where the box is the unit cube."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from fastrbf._pipeline.monotonicity.search import DIFFERENCE_STEP, Slopes
from fastrbf._runtime.linalg import cholesky
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

SCALE_PRIOR_STD = 1.0  # of the relative change in a whole network
PRIOR_STD = 5.0  # of a change in a coefficient, over the function's standard deviation


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of the unit cube: each network's sum over its units and its free units, the columns, and a constant."""

    networks: list[RBFNetwork]  # without encoders
    free_units: list[Indices]
    scale: float  # by which each sum is divided, so that it has the same prior as a unit
    box: Floats  # (2, d), that the unit cube stands for

    def evaluate(self, points: Floats) -> Floats:
        """(functions, n)"""
        X = self.box[0] + points * (self.box[1] - self.box[0])
        parts = []
        for network, units in zip(self.networks, self.free_units, strict=True):
            design = network._compute_design_matrix(X)
            parts += [network.coef @ design / self.scale, design[units]]
        return np.vstack([*parts, points.T, np.ones(len(X))])

    def differentiate(self, slopes: Slopes) -> Floats:
        """(functions, n), along each point's column."""
        offsets = DIFFERENCE_STEP * (slopes.columns[:, None] == np.arange(self.box.shape[1]))
        ahead, behind = np.hsplit(self.evaluate(np.r_[slopes.points + offsets, slopes.points - offsets]), 2)
        return (ahead - behind) / (2 * DIFFERENCE_STEP)

    def add_change(self, coef: Floats) -> list[RBFNetwork]:
        """The networks, plus the basis functions times `coef`."""
        *parts, trend = np.split(coef, np.cumsum([1 + len(units) for units in self.free_units]))
        networks = []
        for network, units, part in zip(self.networks, self.free_units, parts, strict=True):
            changed = network.coef * (1 + part[0] / self.scale)
            changed[units] += part[1:]
            networks.append(network._with(coef=changed))
        return add_trend(networks, trend[:-1], trend[-1], self.box)


def add_trend(networks: list[RBFNetwork], slopes: Floats, constant: float, box: Floats) -> list[RBFNetwork]:
    """The networks plus a linear function, whose `slopes` (d,) and `constant` are in the unit cube."""
    first, *others = networks
    slope = slopes / np.where(box[1] > box[0], box[1] - box[0], np.inf)
    intercept = first.intercept + constant - slope @ box[0]
    return [first._with(intercept=intercept, slope=slope if first.slope is None else slope + first.slope), *others]


def compute_unit_lengths(networks: list[RBFNetwork], box: Floats) -> Floats:
    """(units, d): along each axis, in sides of the box, and at most 1."""
    widths = []
    for network in networks:
        unit_widths = np.abs(np.broadcast_to(network.widths.reshape(network.n_units, -1), network.centers.shape))
        widths.append(unit_widths if network.transform is None else np.sqrt(unit_widths**2 @ network.transform**2))
    return 1 / np.maximum(np.vstack(widths) * (box[1] - box[0]), 1)


def locate_origin(box: Floats) -> Floats:
    """Its coordinates in the unit cube."""
    return -box[0] / np.where(box[1] > box[0], box[1] - box[0], np.inf)


def create_basis(
    own_networks: list[RBFNetwork], extra_units: list[RBFNetwork], box: Floats, scale: float, free_count: int
) -> Basis:
    """The narrowest units are free, since they cause the most violations."""
    lengths = np.linalg.norm(compute_unit_lengths(own_networks, box), axis=1)
    is_free = np.argsort(np.argsort(lengths, kind="stable")) < free_count
    masks = np.split(is_free, np.cumsum([network.n_units for network in own_networks])[:-1])
    free_units = [*map(np.flatnonzero, masks), *(np.arange(units.n_units) for units in extra_units)]
    return Basis(own_networks + extra_units, free_units, scale * PRIOR_STD / SCALE_PRIOR_STD, box)


def factorize_norm(
    basis: Basis, anchors: Floats, weight: Floats, error: float, scale: float, fit_intercept: bool
) -> Floats:
    """A matrix R (functions, any), for which the coefficients R u have the norm |u|."""
    values = basis.evaluate(anchors) * np.sqrt(weight / weight.sum())
    d = anchors.shape[1]
    expansion = np.eye(len(values))
    if not fit_intercept:  # the constant only cancels the columns' offsets
        expansion[-1, -1 - d : -1] = -locate_origin(basis.box)
        expansion = expansion[:, :-1]
        values = expansion.T @ values
    gram = values @ values.T
    penalties = np.full(len(gram), (error / (PRIOR_STD * scale)) ** 2 / len(anchors))
    factor = cholesky(gram, penalties + 1e-12 * gram.diagonal())[0]
    return solve_triangular(factor, expansion.T, lower=True, check_finite=False).T
