"""Predictive uncertainty from a Gaussian process's posterior, averaged over kernels and rescaled on held-out rows.

Let v be the posterior variance at a row, and t rise from 0 to 1 as v exceeds what the held-out rows had. Then

    latent variance = (gain dispersion)^(2 - 2 t) extrapolation_factor^t (v + t (posterior mean - prediction)^2)

So the residuals set the scale where they were measured, and the process sets it elsewhere.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fastrbf._model.covariance import Posterior
from fastrbf._model.residual_shape import ResidualShape
from fastrbf._model.support import LevelProfile, UnsampledRegions
from fastrbf._model.uncertainty import PredictiveUncertainty, StandardDeviations
from fastrbf._types import Floats
from fastrbf.activations import Matern32

MAX_PREDICTION = 1e100  # standardised, so that its square is finite
ROUGH_WEIGHT = 0.25  # of a Matern kernel in the correlations, since errors are less smooth than the best kernel implies
ROUNDING_VARIANCE = 1e-16  # of the kernel's amplitude, for each point: below it a posterior variance has no digits


@dataclass(frozen=True, eq=False)
class PosteriorUncertainty(PredictiveUncertainty):
    name = "posterior"

    posteriors: tuple[Posterior, ...]  # standardised, and all on the same points
    weights: Floats  # their posterior probabilities
    max_validated_variance: float  # the v above which t is positive
    extrapolation_factor: float  # on a variance that no residual has tested
    gain: Floats  # (k,): the factor on sqrt(v)
    common_fraction: Floats  # (k,): of the noise's variance, that replicates at one x share
    unresolved: Floats  # (k,): the standard deviation of detail that is finer than the kernel, yet not noise
    missing_stds: Floats | None  # (d, k): the standard deviation that a missing value adds, in the indicator columns
    shape: ResidualShape
    levels: tuple[LevelProfile, ...]
    unsampled_regions: UnsampledRegions | None
    anchors: Floats  # (L, d): standardised points that are distributed as the rows were, for `compress`

    def compute_targets(self, predict: Callable[[Floats], Floats]) -> Floats:
        """(posteriors, N, k): the model's whitened values at the points, which stand for the observations."""
        values = self.standardize_targets(predict(self.frame.inverse(self.posteriors[0].points)))
        return np.array([posterior.whiten(values.copy("C")) for posterior in self.posteriors])

    def compute_stds(self, X: Floats, predicted: Floats, targets: Floats, with_noise: bool) -> StandardDeviations:
        Z = self.frame(X)
        standardized = self.standardize_targets(predicted).clip(-MAX_PREDICTION, MAX_PREDICTION)
        variance, disagreement = self._compute_posterior_moments(Z, standardized, targets)
        novelty = self._compute_novelty(variance)[:, None]
        variance = variance[:, None]
        dispersion = np.square(self.compute_dispersion(Z, predicted))

        # All in units of `spread` squared.
        noise = dispersion * (self.noise / self.spread) ** 2
        factor = (dispersion * (self.gain / self.spread) ** 2) ** (1 - novelty) * self.extrapolation_factor**novelty
        latent = factor * (variance + novelty * disagreement)
        validated = (1 - novelty) * latent + dispersion * (self.unresolved / self.spread) ** 2
        normal = novelty * latent
        normal = np.maximum(normal, self._compute_min_variance(Z)[:, None] - validated)
        if self.known:
            unknown_fraction = np.maximum(1 - self.known(X, n_jobs=1), 0)[:, None]
            validated *= unknown_fraction
            normal *= unknown_fraction
            noise = noise * (1 - self.common_fraction + unknown_fraction * self.common_fraction)
        normal += (self.lost / self.spread) ** 2
        if self.missing_stds is not None:
            indicators = np.flatnonzero(self.missing_stds.any(axis=1))
            normal += X[:, indicators] @ (self.missing_stds[indicators] / self.spread) ** 2
        noise = np.broadcast_to(with_noise * noise, normal.shape)
        return StandardDeviations(*(self.spread * np.sqrt(part) for part in (validated + noise, normal, noise)))

    def compute_offsets(self, scores: Floats, validated: Floats, normal: Floats) -> Floats:
        total = np.hypot(validated, normal)[..., None]
        return total * self.shape.apply(scores, (validated[..., None] / np.maximum(total, 1e-300)) ** 2)

    def convert_draws(self, scores: Floats, validated: Floats, normal: Floats) -> Floats:
        return self.compute_offsets(scores, validated, normal)

    def compute_correlation_root(self, X: Floats) -> Floats:
        Z = self.frame(X)
        pairs = zip(self.weights, self.posteriors, strict=True)
        root = np.hstack([np.sqrt(weight) * posterior.compute_covariance_root(Z) for weight, posterior in pairs])
        first = self.posteriors[0]
        rough = replace(first, covariance=replace(first.covariance, activation=Matern32()))
        parts = (1 - ROUGH_WEIGHT, root), (ROUGH_WEIGHT, rough.compute_covariance_root(Z))
        return np.hstack([np.sqrt(weight) * part / np.linalg.norm(part, axis=1)[:, None] for weight, part in parts])

    def find_new_rows(self, X: Floats) -> NDArray[np.bool_]:
        Z = self.frame(X)
        targets = np.empty((len(self.posteriors), len(self.posteriors[0].points), 0))
        return self._compute_novelty(self._compute_posterior_moments(Z, Z[:, :0], targets)[0]) > 0.5

    def list_points(self) -> list[Floats]:
        return [self.anchors, self.posteriors[0].points]

    def _compute_posterior_moments(self, Z: Floats, predicted: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Averaged over the kernels: the variance (n,), and the mean's squared distance from `predicted` (n, k)."""
        total_variance = np.zeros(len(Z))
        disagreement = np.zeros(predicted.shape)
        for weight, posterior, whitened in zip(self.weights, self.posteriors, targets, strict=True):
            mean, variance = posterior.predict(Z, whitened)
            total_variance += weight * (variance + compute_rounding_variance(posterior))
            disagreement += weight * (mean - predicted) ** 2
        return total_variance, disagreement

    def _compute_novelty(self, variance: Floats) -> Floats:
        """t: the fraction of each variance that exceeds the held-out rows', scaled to be 1 at the prior's amplitude."""
        limit = self.max_validated_variance
        amplitude = self.posteriors[0].covariance.amplitudes.sum()
        return np.clip((1 - limit / variance) * (1 + limit / amplitude), 0, 1)

    def _compute_min_variance(self, Z: Floats) -> Floats:
        """(n,): lower bounds from gaps in the data that are finer than the spacing of the points."""
        explained_fraction = np.ones(len(Z))
        for profile in self.levels:
            explained_fraction *= 1 - np.interp(Z[:, profile.column], profile.nodes, profile.fractions) ** 2
        variance = self.extrapolation_factor * self.posteriors[0].covariance.amplitudes.sum() * (1 - explained_fraction)
        return np.maximum(variance, self.unsampled_regions.std(Z) ** 2) if self.unsampled_regions else variance


def compute_rounding_variance(posterior: Posterior) -> float:
    return ROUNDING_VARIANCE * len(posterior.points) * posterior.covariance.amplitudes.sum()
