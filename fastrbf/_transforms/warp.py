"""A smooth increasing function that pulls in the long tail of a column."""

from dataclasses import dataclass

import numpy as np

from fastrbf._transforms.operations import (
    Backend,
    Jacobian,
    Operation,
    Value,
    apply_operations,
    differentiate_operations,
)
from fastrbf._types import Floats, Indices

MAX_KNEES = 1e150  # from the origin, beyond which a warp is flat, so that nothing overflows


@dataclass(frozen=True, eq=False)
class Warp:
    """z = asinh((x - origin) / knee) in the given `columns`, and z = x in the rest.

    It is linear within a knee of its origin, and logarithmic beyond it on either side. It follows the other transforms,
    and belongs to a network, since each output chooses its own.
    """

    columns: Indices
    origin: Floats
    knee: Floats

    def to_operations(self) -> list[Operation]:
        """They leave the other columns as they are."""
        return [Operation(self.columns, self.columns, self._evaluate)] if len(self.columns) else []

    def __call__(self, X: Floats) -> Floats:
        Z = np.array(X, dtype=np.float64, order="C")
        with np.errstate(over="ignore"):
            return apply_operations(self.to_operations(), Z, Z)

    def inverse(self, Z: Floats) -> Floats:
        limit = np.arcsinh(MAX_KNEES)
        X = Z.copy()
        X[:, self.columns] = self.origin + self.knee * np.sinh(np.clip(Z[:, self.columns], -limit, limit))
        return X

    def compute_jacobian(self, X: Floats) -> Jacobian:
        with np.errstate(over="ignore"):
            jacobian = differentiate_operations(self.to_operations(), X, X.shape[1])
        jacobian.first[:, jacobian.sources < 0] = 1
        return jacobian

    def chain_gradient(self, X: Floats, gradient: Floats) -> Floats:
        """From derivatives in z, (n, d) or (n, k, d), to those in x."""
        return gradient * _add_output_axis(self.compute_jacobian(X).first, gradient)

    def chain_hessian(self, X: Floats, gradient: Floats, hessian: Floats) -> Floats:
        """From second derivatives in z to those in x, given the `gradient` in z."""
        jacobian = self.compute_jacobian(X)
        first = _add_output_axis(jacobian.first, gradient)
        hessian = hessian * (first[..., None] * first[..., None, :])
        curvature = gradient * _add_output_axis(jacobian.second, gradient)
        hessian[..., self.columns, self.columns] += curvature[..., self.columns]
        return hessian

    def _evaluate(self, backend: Backend, x: Value, is_missing: None) -> Value:
        return backend.asinh(backend.clip((x - self.origin) / self.knee, -MAX_KNEES, MAX_KNEES))


def _add_output_axis(rows: Floats, like: Floats) -> Floats:
    """With an axis for outputs, if `like` has one."""
    return rows if like.ndim == 2 else rows[:, None]
