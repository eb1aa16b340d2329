"""The shape of the predictive distribution: an increasing function of a standard normal score."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastrbf._types import Floats

NODES = np.linspace(-4, 4, 33)  # normal scores, at which the function is stored
# A quadrature rule for expectations over a standard normal score.
QUADRATURE_SCORES = np.linspace(-6, 6, 481)
QUADRATURE_WEIGHTS = np.exp(-(QUADRATURE_SCORES**2) / 2) / np.exp(-(QUADRATURE_SCORES**2) / 2).sum()


@dataclass(frozen=True, eq=False)
class ResidualShape:
    """Piecewise linear, and continued with a slope of 1. Of a normal score, it has mean 0 and variance 1."""

    quantiles: Floats  # at the `NODES`

    def apply(self, scores: Floats, fraction: Floats) -> Floats:
        """With variance 1, for an error of which that `fraction` of the variance has this shape. The rest is normal."""
        mixed = fraction * interpolate_quantiles(self.quantiles, scores) + (1 - fraction) * scores
        return mixed / np.sqrt(1 - 2 * fraction * (1 - fraction) * (1 - self._correlation))

    @cached_property
    def _correlation(self) -> float:
        """With the normal score."""
        values = interpolate_quantiles(self.quantiles, QUADRATURE_SCORES)
        return float(np.clip(QUADRATURE_WEIGHTS @ (QUADRATURE_SCORES * values), 0, 1))


def interpolate_quantiles(quantiles: Floats, scores: Floats) -> Floats:
    return scores + np.interp(scores, NODES, quantiles - NODES)
