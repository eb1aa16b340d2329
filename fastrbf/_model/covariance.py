"""A Gaussian process's covariance, built from the network's basis functions, and its posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastrbf._kernels import get_kernel
from fastrbf._kernels.predictor import Predictor
from fastrbf._runtime.batches import map_threads
from fastrbf._runtime.linalg import cholesky, compute_covariance_root, whiten
from fastrbf._types import Floats
from fastrbf.activations import Activation
from fastrbf.network import RBFNetwork

MIN_POWER = -150  # the least exponent of a unit's value: products of smaller covariances would be subnormal, and slow
BATCH_ROWS = 128  # rows at a time, whose covariances stay in the cache
STRIP_ROWS = 256  # rows of a symmetric matrix that a thread takes at a time
ROUNDING_VARIANCE = 1e-15  # of the prior variance. Rounding may make a noise-free posterior covariance indefinite
ORIGIN_ROWS = 64  # points, whose median is the origin of the kernel's coordinates


@dataclass(frozen=True, eq=False)
class Covariance:
    """k(x, x') = constant + (slopes * x) @ (slopes * x') + sum_c amplitudes[c] * sigma(|widths[c] * (x - x')|).

    An observation adds two variances: the `nugget`, common to all replicates at one x, and independent `noise`.
    """

    activation: Activation
    amplitudes: Floats  # (C,)
    widths: Floats  # (C, 1 or d)
    constant: float
    slopes: Floats  # (d,): the standard deviation of the trend's slope along each feature
    nugget: float
    noise: float

    def compute_matrix(self, points: Floats, X: Floats) -> Floats:
        """(N, n), without nugget and noise."""
        return self.bind_points(points)(X)

    def compute_lower_triangle(self, points: Floats, cores: int = 1) -> Floats:
        """The lower triangle of `compute_matrix(points, points)`. The upper triangle is unspecified."""
        matrix = np.zeros((len(points), len(points)))

        def fill_strip(start: int) -> None:
            stop = start + STRIP_ROWS
            matrix[start:stop, :stop] = self.compute_matrix(points[:stop], points[start:stop]).T

        map_threads(fill_strip, range(0, len(points), STRIP_ROWS)[::-1], cores)
        return matrix

    def bind_points(self, points: Floats) -> Callable[[Floats], Floats]:
        """`compute_matrix` as a function of X, for which the points are packed only once."""
        ones = np.ones((len(points), 1))
        origin = np.median(points[:ORIGIN_ROWS], axis=0)
        unit_arguments = (get_kernel(), self.activation, points, ones, ones, ones[0], origin)
        scaled_points = points * self.slopes
        scales = np.broadcast_to(self.widths, (len(self.widths), len(origin)))
        terms = [Predictor(*unit_arguments, scale, None, None, MIN_POWER) for scale in scales]

        def compute_cross_covariance(X: Floats) -> Floats:
            total = scaled_points @ (X * self.slopes).T
            values = np.empty((len(points), len(X)))
            total += self.constant
            for amplitude, term in zip(self.amplitudes, terms, strict=True):
                term.fill_design(X, values)
                values *= amplitude
                total += values
            return total

        return compute_cross_covariance

    def compute_variance(self, X: Floats) -> Floats:
        """k(x, x) at rows (n, d)."""
        return self.amplitudes.sum() + self.constant + np.square(X * self.slopes).sum(axis=1)

    def create_network(self, points: Floats, coef: Floats, isotropic: bool) -> RBFNetwork:
        """The function k(x, points) @ coef, for coef (N,) or (N, k)."""
        widths = np.broadcast_to(self.widths, (len(self.widths), points.shape[1]))
        return RBFNetwork(
            np.tile(points, (len(self.amplitudes), 1)),
            np.repeat(widths[:, 0] if isotropic else widths, len(points), axis=0),
            np.concatenate([amplitude * coef for amplitude in self.amplitudes]),
            self.activation,
            self.constant * coef.sum(axis=0),
            slope=(self.slopes**2 * (coef.T @ points)).T if self.slopes.any() else None,
        )

    def add_term(self, amplitude: float, widths: Floats) -> Self:
        """With one more stationary term."""
        return replace(self, amplitudes=np.r_[self.amplitudes, amplitude], widths=np.vstack([self.widths, widths]))


@dataclass(frozen=True, eq=False)
class Posterior:
    """A process observed at `points` (N, d), with the variances `errors` (N,)."""

    covariance: Covariance
    points: Floats
    errors: Floats

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.covariance, self.points, self.errors)  # without the factor, which is N^2

    @cached_property
    def _cross_covariance(self) -> Callable[[Floats], Floats]:
        return self.covariance.bind_points(self.points)

    @cached_property
    def factor(self) -> Floats:
        return cholesky(self.covariance.compute_lower_triangle(self.points), self.errors)[0]

    def compute_variance(self, X: Floats) -> Floats:
        """(n,) at rows (n, d)."""
        return self.predict(X, np.empty((len(self.points), 0)))[1]

    def compute_covariance_root(self, X: Floats) -> Floats:
        """R (n, n), for which R @ R.T is the covariance at rows (n, d). No row of it is zero."""
        cross = self.whiten(self._cross_covariance(X))
        prior_stds = np.sqrt(self.covariance.compute_variance(X))
        covariance = self.covariance.compute_lower_triangle(X) - cross.T @ cross
        covariance /= np.outer(prior_stds, prior_stds)
        return prior_stds[:, None] * compute_covariance_root(covariance, ROUNDING_VARIANCE)

    def whiten(self, columns: Floats) -> Floats:
        """The factor's inverse times columns (N, k), computed in place."""
        whiten(self.factor, columns)
        return columns

    def predict(self, X: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """The mean (n, k) and variance (n,) at rows (n, d), given whitened `targets` (N, k)."""
        mean = np.empty((len(X), targets.shape[1]))
        variance = self.covariance.compute_variance(X)
        for start in range(0, len(X), BATCH_ROWS):
            cross = self.whiten(self._cross_covariance(X[start : start + BATCH_ROWS]))
            mean[start : start + BATCH_ROWS] = cross.T @ targets
            variance[start : start + BATCH_ROWS] -= np.einsum("ij,ij->j", cross, cross)
        return mean, np.maximum(variance, 0)
