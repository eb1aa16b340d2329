"""An increasing function that spreads out values that crowd at both ends of their range, as the logit does."""

from dataclasses import dataclass

import numpy as np

from fastrbf._input.schema import Schema
from fastrbf._transforms.base import Transform, declare_array
from fastrbf._transforms.operations import Backend, Operation, Value
from fastrbf._types import Floats


@dataclass(frozen=True, eq=False)
class TwoSidedWarp(Transform):
    """z = asinh((x - low) / lower knee) - asinh((high - x) / upper knee), and beyond those limits a line."""

    name = "two_sided_warp"
    is_nonlinear = True

    fill: Floats = declare_array(np.float64, 1)
    limits: Floats = declare_array(np.float64, 2)  # (2, columns): low and high
    knees: Floats = declare_array(np.float64, 2)  # (2, columns)

    @property
    def width(self) -> int:
        return len(self.columns)

    def to_operations(self) -> list[Operation]:
        return [Operation(self.columns, np.arange(self.width), self._evaluate, True)]

    def find_inconsistency(self, schema: Schema) -> str | None:
        if not self.limits.shape == self.knees.shape == (2, self.width) == (2, len(self.fill)):
            return "fill, and both rows of limits and knees, must have an entry for each of the columns"
        return (
            None if np.all((self.knees > 0) & (self.limits[0] < self.limits[1])) else "knees or limits are out of range"
        )

    def _evaluate(self, backend: Backend, x: Value, is_missing: Value) -> Value:
        x = x + is_missing * self.fill
        clipped = backend.clip(x, *self.limits)
        lower, upper = (
            backend.asinh((clipped - limit) / knee) for limit, knee in zip(self.limits, self.knees, strict=True)
        )
        span = self.limits[1] - self.limits[0]
        mean_slope = np.arcsinh(span / self.knees).sum(axis=0) / span
        return lower + upper + (x - clipped) * mean_slope
