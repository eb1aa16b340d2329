"""The predictive uncertainty of models that were fitted by 0.1 and 0.2, which keep the answers that they gave then.

In the `frame`, let v be the `posterior`'s variance and g the `noise_map`'s factor, or 0 and 1 without them:

    near   = max(g hypot(nugget, gain sqrt(v)), spread holes(z))
    far    = hypot(near, 1.5 spread sqrt(u + unresolved), prediction - r)
    shared = near^(1 - t) far^t sqrt(1 - known(x))
    std    = hypot(g scatter, shared, lost, gap_std of each missing value)

r and u are the mean and variance of the `reference`, and t rises from 0 to 1 as the row leaves its `support`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from fastrbf._io.fields import Record, read_array, read_field, read_number, read_optional, read_part, require
from fastrbf._io.records import read_network, read_standardizer
from fastrbf._io.uncertainty_records import (
    read_dispersion_model,
    read_posterior,
    read_unsampled_regions,
)
from fastrbf._kernels import get_kernel
from fastrbf._model.covariance import Posterior
from fastrbf._model.support import UnsampledRegions
from fastrbf._model.uncertainty import PredictiveUncertainty, StandardDeviations
from fastrbf._types import Floats

# Coverages at which the residuals' quantiles are stored.
LEVELS = np.r_[np.arange(1, 19) / 20, 0.925, 0.95, 0.975, 0.99, 0.995, 0.999]
REFERENCE_INFLATION = 1.5  # a factor on the reference's standard deviation
REFERENCE_WEIGHT = 0.2  # of the reference's correlations, beside the posterior's
# The extrapolation weight rises from 0 to 1 over a ramp, in standard deviations beyond the typical neighbour distance.
MIN_RAMP = 0.02  # plus that distance, for a whole row
COLUMN_RAMP = 0.5  # for one column
SPACINGS_PER_RAMP = 15  # or this many of its neighbour distances, if less: a grid has no rows between its levels


@dataclass(frozen=True, eq=False)
class Support:
    """Standardised data, summarised by whole rows and by single columns.

    Whole rows show the space between survey lines and clusters. In many features all rows are far apart, and only
    a single column shows that a query is between its levels or beyond its range.
    """

    points: Floats  # (L, d)
    gap: float  # the neighbour distance: a high quantile of the rows' distances to the segments between points
    levels: Floats  # (d, Q): ascending quantiles of each column
    level_gaps: Floats  # (d,): as `gap`, from a row's value to the nearest level

    def compute_extrapolation_weight(self, Z: Floats) -> Floats:
        """(n,): 0 for a query that lies among the rows as they do among each other, rising to 1 away from them."""
        row_weights = (compute_segment_distances(self.points, Z, minimum=self.gap) - self.gap) / (self.gap + MIN_RAMP)
        column_weights = compute_level_distances(self.levels, Z)
        column_weights -= self.level_gaps[:, None]
        column_weights /= (np.clip(SPACINGS_PER_RAMP * self.level_gaps, MIN_RAMP, COLUMN_RAMP) + self.level_gaps)[
            :, None
        ]
        return np.minimum(np.maximum(row_weights, column_weights.max(axis=0)), 1)


def compute_level_distances(levels: Floats, Z: Floats) -> Floats:
    """(d, n): from each value to the nearest of its column's levels."""
    return get_kernel().compute_level_distances(np.ascontiguousarray(levels), np.ascontiguousarray(Z))


def compute_segment_distances(points: Floats, Z: Floats, exclude_self: bool = False, minimum: float = 0) -> Floats:
    """(n,): from each row to the closest of the segments that join its nearest point to the next three.

    The distance to a point would not distinguish a row on a survey line from one beside it. `minimum` is a lower bound
    on the result, and with `exclude_self` the rows are the leading points.
    """
    return get_kernel().compute_segment_distances(
        np.ascontiguousarray(points), np.ascontiguousarray(Z), minimum, exclude_self
    )


@dataclass(frozen=True, eq=False)
class ReferenceProcess:
    """A Gaussian process conditioned on the model's values at the support's first points, for extrapolation."""

    support: Support
    posterior: Posterior
    unresolved: float  # the variance of detail that is finer than the covariance, yet not noise
    refinement: float  # the fraction of the variance given its points that remains given all the rows

    def compute_variance_given_rows(self, Z: Floats) -> Floats:
        """(n,). The points' error variances already account for every row, so only the excess is reduced."""
        variance = self.posterior.compute_variance(Z)
        return variance - (1 - self.refinement) * np.maximum(variance - self.posterior.errors.max(), 0)


@dataclass(frozen=True, eq=False)
class ReferenceUncertainty(PredictiveUncertainty):
    name = "reference"

    scatter: Floats  # (k,): the standard deviation of replicates at one x
    nugget: Floats  # (k,): the standard deviation of the error that is common to replicates, apart from the posterior's
    gain: Floats  # (k,): the factor on the posterior's standard deviation
    gap_std: Floats | None  # (d, k): the standard deviation that a missing value adds, in the indicator columns
    posterior: Posterior | None
    holes: UnsampledRegions | None
    reference: ReferenceProcess | None
    edge: float | None  # in place of a reference, in models of format version 1: see `_compute_extrapolation_std`
    quantiles: Floats  # (1 or k, LEVELS): of |residual| / std

    def compute_targets(self, predict: Callable[[Floats], Floats]) -> Floats:
        if not self.reference:
            return np.empty((0, len(self.mean)))
        posterior = self.reference.posterior
        predicted = predict(self.frame.inverse(posterior.points))
        return posterior.whiten(np.ascontiguousarray(self.standardize_targets(predicted)))

    def compute_stds(self, X: Floats, predicted: Floats, targets: Floats, with_noise: bool) -> StandardDeviations:
        Z = self.frame(X)
        variance = self.posterior.compute_variance(Z)[:, None] if self.posterior else np.zeros((len(Z), 1))
        dispersion = self.compute_dispersion(Z, predicted)
        correlated_std = dispersion * np.hypot(self.nugget, self.gain * np.sqrt(variance))
        interpolation_std = np.hypot(dispersion * self.scatter, correlated_std)
        if self.holes:
            correlated_std = np.maximum(correlated_std, np.outer(self.holes.std(Z), self.spread))
        if self.reference:
            extrapolation_weight = self.reference.support.compute_extrapolation_weight(Z)
            distant_rows = np.flatnonzero(extrapolation_weight)
            if len(distant_rows):
                conservative_std = np.hypot(
                    correlated_std[distant_rows],
                    self._compute_reference_error(Z[distant_rows], predicted[distant_rows], targets),
                )
                # Blended by their logarithms, since on noise-free data the two differ by orders of magnitude.
                exponent = extrapolation_weight[distant_rows, None]
                correlated_std[distant_rows] = (
                    correlated_std[distant_rows] ** (1 - exponent) * conservative_std**exponent
                )
        if self.edge is not None:
            correlated_std = np.hypot(correlated_std, self._compute_extrapolation_std(variance))
        if self.known:
            correlated_std *= np.sqrt(np.maximum(1 - self.known(X, n_jobs=1), 0))[:, None]
        total = np.hypot(dispersion * self.scatter, correlated_std)
        total = total if with_noise else self._compute_latent_std(Z, total, dispersion * self.noise)
        noise = np.minimum(with_noise * dispersion * self.noise, total)
        if not self.holes:
            return StandardDeviations(total, self._compute_added_std(X), noise)
        # Residuals of spatial data may be mostly outliers, whose quantiles do not apply in unsampled regions.
        residual_std = np.minimum(total, interpolation_std)
        excess_std = np.sqrt(total - residual_std) * np.sqrt(total + residual_std)
        added_std = np.hypot(excess_std, self._compute_added_std(X))
        return StandardDeviations(residual_std, added_std, np.minimum(noise, residual_std))

    def _compute_added_std(self, X: Floats) -> Floats:
        """(n, k): the standard deviation that missing values and compression add."""
        total = np.tile(self.lost, (len(X), 1))
        if self.gap_std is not None:
            for flag in np.flatnonzero(self.gap_std.any(axis=1)):
                total = np.hypot(total, np.outer(X[:, flag], self.gap_std[flag]))
        return total

    def compute_offsets(self, scores: Floats, validated: Floats, normal: Floats) -> Floats:
        """Symmetric. Beyond `LEVELS`, the normal distribution sets the shape."""
        coverages = 2 * ndtr(np.abs(scores)) - 1
        ratios = np.array([np.interp(coverages, LEVELS, row / ndtri((1 + LEVELS) / 2)) for row in self.quantiles])
        return scores * np.hypot(ratios * validated[..., None], normal[..., None])

    def convert_draws(self, scores: Floats, validated: Floats, normal: Floats) -> Floats:
        return scores * np.hypot(validated, normal)[..., None]

    def compute_correlation_root(self, X: Floats) -> Floats:
        Z = self.frame(X)
        posteriors = [self.posterior, self.reference and self.reference.posterior]
        roots = [posterior.compute_covariance_root(Z) for posterior in posteriors if posterior]
        roots = [root / np.linalg.norm(root, axis=1, keepdims=True) for root in roots]
        if len(roots) == 2:
            return np.hstack([np.sqrt(1 - REFERENCE_WEIGHT) * roots[0], np.sqrt(REFERENCE_WEIGHT) * roots[1]])
        return roots[0] if roots else np.eye(len(X))

    @property
    def min_noise(self) -> Floats:
        """Without a posterior the epistemic variance and the noise overlap, and the first alone could be the total."""
        return self.noise * (self.posterior is None)

    def find_new_rows(self, X: Floats) -> NDArray[np.bool_]:
        if not self.reference:
            return np.zeros(len(X), bool)
        return self.reference.support.compute_extrapolation_weight(self.frame(X)) > 0.5

    def list_points(self) -> list[Floats]:
        reference = (self.reference.support, self.reference.posterior) if self.reference else ()
        return [part.points for part in (*reference, self.posterior) if part]

    def _compute_latent_std(self, Z: Floats, total: Floats, noise: Floats) -> Floats:
        """The total less the noise, in quadrature. Without a posterior, the noise includes the model's mean error."""
        latent_std = np.sqrt(np.maximum(total - noise, 0)) * np.sqrt(total + noise)
        if self.posterior or not self.reference:
            return latent_std
        epistemic_std = self.spread * np.sqrt(self.reference.compute_variance_given_rows(Z))[:, None]
        return np.minimum(np.maximum(latent_std, np.minimum(epistemic_std, noise)), total)

    def _compute_reference_error(self, Z: Floats, predicted: Floats, targets: Floats) -> Floats:
        """The RMS error of the predictions if the reference is right: its variance, and their distance from it."""
        assert self.reference
        mean, variance = self.reference.posterior.predict(Z, targets)
        epistemic_std = REFERENCE_INFLATION * np.sqrt(variance + self.reference.unresolved)[:, None]
        return np.hypot(self.spread * epistemic_std, predicted - self.mean - self.spread * mean)

    def _compute_extrapolation_std(self, variance: Floats) -> Floats:
        """Rises to the targets' standard deviation as the posterior variance over the prior's goes from `edge` to 1."""
        assert self.posterior and self.edge is not None
        variance_fraction = variance / self.posterior.covariance.amplitudes.sum()
        return self.spread * np.maximum(variance_fraction - self.edge, 0) / (1 - self.edge)


def _read_support(record: Record, d: int) -> Support:
    points = read_array(record, "points", None, d)
    levels = read_array(record, "levels", d, None)
    require(levels.size > 0, "levels is empty")
    return Support(
        points, read_number(record, "gap", minimum=0), levels, read_array(record, "level_gaps", d, minimum=0)
    )


def _read_reference(record: Record, d: int) -> ReferenceProcess:
    support = read_part(record, "support", _read_support, d)
    posterior = read_part(record, "posterior", read_posterior, d)
    return ReferenceProcess(
        support, posterior, read_number(record, "unresolved", minimum=0), read_number(record, "refinement", minimum=0)
    )


def read_reference_uncertainty(record: Record, d: int) -> ReferenceUncertainty:
    mean = read_array(record, "mean", None)
    sizes = {
        key: read_array(record, key, len(mean), minimum=0)
        for key in ("spread", "noise", "scatter", "nugget", "gain", "lost")
    }
    edge = None if read_field(record, "edge") is None else read_number(record, "edge")
    posterior = read_optional(record, "posterior", read_posterior, d)
    quantiles = read_array(record, "quantiles", None, len(LEVELS), minimum=0)
    require(len(quantiles) in (1, len(mean)), "quantiles must have one row, or one for each output")
    require(edge is None or (posterior and 0 <= edge < 1), "edge must be from 0 up to 1, and needs a posterior")
    return ReferenceUncertainty(
        frame=read_part(record, "frame", read_standardizer, d),
        mean=mean,
        **sizes,
        gap_std=None
        if read_field(record, "gap_std") is None
        else read_array(record, "gap_std", d, len(mean), minimum=0),
        posterior=posterior,
        known=read_optional(record, "known", read_network, d),
        noise_map=read_optional(record, "noise_map", read_dispersion_model, d),
        holes=read_optional(record, "holes", read_unsampled_regions, d),
        reference=read_optional(record, "reference", _read_reference, d),
        edge=edge,
        quantiles=quantiles,
    )
