"""From a classifier's latent function to probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fastrbf._likelihoods.categorical import add_zero_logit
from fastrbf._model.support import find_nearest
from fastrbf._model.uncertainty import Standardizer
from fastrbf._types import Floats


@dataclass(frozen=True, eq=False)
class ClassSupport:
    """Balls that cover the rows, in a metric that weights each column by its effect on the logits."""

    points: Floats  # (L, d): anonymous centres, in the link's frame
    metric: Floats  # (d,)
    radius: float
    ramp: float  # the further distance at which the logits are halved

    @property
    def box(self) -> Floats:
        """(2, d): rows are clipped to the range of the points, since the link's own ramp applies beyond the data."""
        return np.array([self.points.min(axis=0), self.points.max(axis=0)])

    def compute_excess(self, rows: Floats) -> tuple[Floats, Floats]:
        """The squared distance (n,) outside the nearest ball, in ramps, and half its gradient (n, d)."""
        Z = rows.clip(*self.box)
        nearest = self.points[find_nearest(self.points * self.metric, Z * self.metric, 1)[0]]
        offsets = (Z - nearest) * self.metric
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        excess = np.maximum(distances - self.radius, 0) / self.ramp
        rates = excess / self.ramp / np.maximum(distances, 1e-300)
        return excess**2, rates[:, None] * offsets * self.metric * (rows == Z)


@dataclass(frozen=True, eq=False)
class SoftmaxLink:
    """The probabilities are softmax(neutral + shrinkage * (prior + f - neutral)), for f (n, classes) or (n, 1).

    shrinkage = 1 / (1 + s^2), where s sums the squares of how far a standardised row is outside [-1, 1], each over its
    `ramp`, and of how far it is from the `support`. So away from the data, the odds become
    even without changing their order.
    """

    classes: NDArray[Any]
    prior: Floats  # (classes,)
    baseline: Floats  # the prior that f was trained with, before any `class_weight`
    anchors: Floats  # (L, d): warped anonymous points near the rows, around which `compress` places its points
    frame: Standardizer
    ramp: Floats  # (d,)
    neutral: Floats  # (classes,): the logits far from the data
    support: ClassSupport | None

    def compute_logits(self, f: Floats, X: Floats) -> Floats:
        """(n, classes), at embedded rows X."""
        return self.neutral + self._compute_shrinkage(X)[0][:, None] * (self.prior - self.neutral + add_zero_logit(f))

    def apply(self, f: Floats, X: Floats) -> Floats:
        """The probabilities, (n, classes)."""
        by_class = np.asfortranarray(self.compute_logits(f, X))  # NumPy is slow along short rows
        return np.ascontiguousarray(softmax(by_class, axis=1))

    def apply_with_gradients(self, f: Floats, X: Floats) -> Floats:
        """(n, classes, 1 + d): each probability and then its gradient, from f and its gradient in the same form."""
        f = add_zero_logit(f)
        values = self.prior - self.neutral + f[..., 0]
        shrinkage, squared_excess, half_gradient = self._compute_shrinkage(X)
        shrinkage_gradient = (-4 * squared_excess * shrinkage**2)[:, None] * half_gradient / self.frame.scale
        if self.frame.encoder:
            shrinkage_gradient = self.frame.encoder.chain_gradient(X, shrinkage_gradient)
        logit_gradients = shrinkage[:, None, None] * f[..., 1:] + values[..., None] * shrinkage_gradient[:, None]
        probabilities = softmax(self.neutral + shrinkage[:, None] * values, axis=1)[..., None]
        mean_gradient = (probabilities * logit_gradients).sum(axis=1, keepdims=True)
        return np.concatenate([probabilities, probabilities * (logit_gradients - mean_gradient)], axis=-1)

    def _compute_shrinkage(self, X: Floats) -> tuple[Floats, Floats, Floats]:
        """The shrinkage and s, (n,), and half the gradient of s in the frame, (n, d)."""
        Z = self.frame(X)
        excess = (Z - Z.clip(-1, 1)) / self.ramp
        squared_excess = np.einsum("ij,ij->i", excess, excess)
        half_gradient = excess / self.ramp
        if self.support:
            support_excess, support_gradient = self.support.compute_excess(Z)
            squared_excess += support_excess
            half_gradient += support_gradient
        is_finite = squared_excess < 1e20  # the standardised row stops growing before the trend does
        return is_finite / (1 + squared_excess**2), squared_excess, half_gradient
