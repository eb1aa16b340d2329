"""The last stage of the encoding: drop some columns, and replace collinear ones by a few linear combinations."""

from dataclasses import dataclass, field

import numpy as np

from fastrbf._types import Floats, Indices

LINEAR_SCORES = 2  # of a scatter correction: each row's multiplier and its offset


@dataclass(frozen=True, eq=False)
class Projection:
    """z = [u[kept], s], for the transforms' outputs u and the scores s = u[columns] @ axes.

    With a positive `min_divisor`, each score after the first `LINEAR_SCORES` is divided by max(s[0], min_divisor).
    That is the multiplicative scatter correction of a spectrum.
    """

    kept: Indices  # ascending
    columns: Indices = field(default_factory=lambda: np.arange(0))
    axes: Floats = field(default_factory=lambda: np.empty((0, 0)))  # (columns, scores)
    min_divisor: float = 0.0

    @property
    def width(self) -> int:
        return len(self.kept) + self.axes.shape[1]

    def __call__(self, U: Floats) -> Floats:
        """(n, width)"""
        scores = self._compute_scores(U)
        if self.min_divisor:
            scores[:, LINEAR_SCORES:] /= np.maximum(scores[:, :1], self.min_divisor)
        return np.hstack([U.take(self.kept, axis=1), scores])

    def chain_gradient(self, U: Floats, gradient: Floats) -> Floats:
        """From derivatives in z on the last axis, with the rows on the first, to those in u."""
        score_gradient = gradient[..., len(self.kept) :].copy()
        if self.min_divisor:
            inverse, ratios, _ = self._differentiate_ratios(U, gradient.ndim)
            score_gradient[..., LINEAR_SCORES:] *= inverse
            score_gradient[..., 0] -= (score_gradient[..., LINEAR_SCORES:] * ratios).sum(axis=-1)
        result = np.zeros((*gradient.shape[:-1], U.shape[1]))
        result[..., self.kept] = gradient[..., : len(self.kept)]
        result[..., self.columns] += np.einsum("...s,cs->...c", score_gradient, self.axes)
        return result

    def chain_hessian(self, U: Floats, gradient: Floats, hessian: Floats) -> Floats:
        """From second derivatives in z to those in u, given the `gradient` in z."""
        result = self.chain_gradient(U, self.chain_gradient(U, hessian).swapaxes(-1, -2))
        if self.min_divisor:
            # The Hessian of g . s / s0 in the scores is v e0' + e0 v', for v = (e0 g . s / s0 - g) / s0^2.
            inverse, ratios, is_unclipped = self._differentiate_ratios(U, gradient.ndim)
            scaled = gradient[..., len(self.kept) + LINEAR_SCORES :] * inverse**2 * is_unclipped
            v = (scaled * ratios).sum(axis=-1, keepdims=True) * self.axes[:, 0]
            v -= scaled @ self.axes[:, LINEAR_SCORES:].T
            outer = v[..., None] * self.axes[:, 0]
            result[..., self.columns[:, None], self.columns] += outer + outer.swapaxes(-1, -2)
        return result

    def _compute_scores(self, U: Floats) -> Floats:
        # Without BLAS, whose rounding of a row depends on the batch and the threads.
        return np.einsum("ic,sc->is", U.take(self.columns, axis=1), np.ascontiguousarray(self.axes.T))

    def _differentiate_ratios(self, U: Floats, ndim: int) -> tuple[Floats, Floats, Floats]:
        """With `ndim` axes: 1 / divisor; the divided scores, or 0 where it is clipped; and 1 where it is not."""
        scores = np.expand_dims(self._compute_scores(U), tuple(range(1, ndim - 1)))
        inverse = 1 / np.maximum(scores[..., :1], self.min_divisor)
        is_unclipped = 1.0 * (scores[..., :1] >= self.min_divisor)
        return inverse, scores[..., LINEAR_SCORES:] * inverse * is_unclipped, is_unclipped
