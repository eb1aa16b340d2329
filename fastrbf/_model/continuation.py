"""Continue a function g linearly, far beyond the range of a column.

    f(x) = g(p(x)) + sum_i slope_i (x_i - p_i(x_i))

p_i is the identity up to `START` ranges beyond the data, since g's curvature is informative there. By `END` ranges it
has returned smoothly to the nearer end of the range, and f is linear in x_i. Each end has its own slope.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastrbf._types import Floats, Indices

START = 0.3
END = 1.0


@dataclass(frozen=True, eq=False)
class Continuation:
    columns: Indices  # (j,), of the embedded rows
    box: Floats  # (2, j): their ranges
    slopes: Floats  # (2, j, k): below and above those

    @cached_property
    def _limits(self) -> Floats:
        return self.box + np.outer([-START, START], self.box[1] - self.box[0])

    def find_rows(self, X: Floats) -> Indices:
        """The indices of the rows of X that are over `START` ranges outside the box."""
        values = X if len(self.columns) == X.shape[1] else X[:, self.columns]
        is_beyond = (values < self._limits[0]) | (values > self._limits[1])
        return np.flatnonzero(is_beyond.any(axis=1)) if is_beyond.any() else self.columns[:0]

    def evaluate(self, function: Callable[[Floats], Floats], X: Floats, order: int = 0) -> Floats:
        """f at rows (n, d), in the form that `function` gives g: (n, k), or (n, k, 1 + d^order) with the value first.

        For the second order, `function` gives the gradient after the Hessian, as d further entries.
        """
        rows = self.find_rows(X)
        d = X.shape[1]
        if not len(rows):
            return function(X)
        values = X[rows][:, self.columns]
        mapped, first, second = self._map_inputs(values)
        P = X.copy()
        P[np.ix_(rows, self.columns)] = mapped
        result = function(P)
        is_above = (values > self.box[1]).astype(np.intp)
        linear_term = sum(((values - mapped) * (is_above == side)) @ self.slopes[side] for side in (0, 1))
        if not order:
            result[rows] += linear_term
            return result

        part = result[rows]
        part[..., 0] += linear_term
        slopes = self.slopes[is_above, np.arange(len(self.columns))].transpose(0, 2, 1)
        excess_slopes = part[..., -d:][..., self.columns] - slopes
        if order == 1:
            part[..., 1 + self.columns] = slopes + first[:, None] * excess_slopes
        else:
            factors = np.ones((len(rows), d))
            factors[:, self.columns] = first
            part[..., 1:-d] *= (factors[:, :, None] * factors[:, None]).reshape(len(rows), 1, -1)
            part[..., 1 + (d + 1) * self.columns] += second[:, None] * excess_slopes
        result[rows] = part
        return result

    def _map_inputs(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """p and its two derivatives, (n, j) each. The excess over the range is multiplied by a quintic smoothstep."""
        clipped = values.clip(*self.box)
        lengths = self.box[1] - self.box[0]
        excess = (values - clipped).clip(-END * lengths, END * lengths)
        t = ((np.abs(excess) / lengths - START) / (END - START)).clip(0, 1)
        rate = np.sign(excess) / lengths / (END - START)
        factor = 1 - t**3 * (10 - 15 * t + 6 * t**2)
        first = -30 * (t * (1 - t)) ** 2 * rate
        second = -60 * t * (1 - t) * (1 - 2 * t) * rate**2
        return np.where(t > 0, clipped + excess * factor, values), factor + excess * first, 2 * first + excess * second
