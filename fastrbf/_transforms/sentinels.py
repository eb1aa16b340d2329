"""Columns with a frequent code far from their real values, such as -999, which is treated as a missing value."""

from dataclasses import dataclass

import numpy as np

from fastrbf._input.schema import Schema
from fastrbf._transforms.base import Transform, declare_array
from fastrbf._transforms.operations import Backend, Operation, Value
from fastrbf._types import Floats, Indices


@dataclass(frozen=True, eq=False)
class Sentinels(Transform):
    """The value of each column, which moves to `fill` beyond its limits, and then an indicator for each sentinel."""

    name = "sentinels"
    is_nonlinear = True

    fill: Floats = declare_array(np.float64, 1)
    limits: Floats = declare_array(np.float64, 2)  # (2, columns): lower and upper
    rates: Floats = declare_array(np.float64, 2)  # (2, columns): 1 / the distance from each at which it is `fill`
    # Indicator i is (x - origin) * rate, clipped to [0, 1], for the column at that position in `columns`.
    indicator_positions: Indices = declare_array(np.intp, 1)
    indicator_origins: Floats = declare_array(np.float64, 1)
    indicator_rates: Floats = declare_array(np.float64, 1)

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.indicator_positions)

    def to_operations(self) -> list[Operation]:
        value_outputs, indicator_outputs = np.split(np.arange(self.width), [len(self.columns)])
        return [
            Operation(self.columns, value_outputs, self._compute_values, True),
            Operation(self.columns[self.indicator_positions], indicator_outputs, self._compute_indicators, True),
        ]

    def find_inconsistency(self, schema: Schema) -> str | None:
        if not self.limits.shape == self.rates.shape == (2, len(self.columns)) == (2, len(self.fill)):
            return "fill, and both rows of limits and rates, must have an entry for each of the columns"
        if not len(self.indicator_positions) == len(self.indicator_origins) == len(self.indicator_rates):
            return "indicator_positions, indicator_origins and indicator_rates must have the same length"
        if not set(self.indicator_positions) <= set(range(len(self.columns))):
            return "indicator_positions must be positions in columns"
        return None

    def _compute_values(self, backend: Backend, x: Value, is_missing: Value) -> Value:
        x = x + is_missing * self.fill
        below = backend.clip((x - self.limits[0]) * -self.rates[0], 0, 1)
        above = backend.clip((x - self.limits[1]) * self.rates[1], 0, 1)
        return (backend.clip(x, *self.limits) - self.fill) * ((below + above) * -1 + 1) + self.fill

    def _compute_indicators(self, backend: Backend, x: Value, is_missing: Value) -> Value:
        x = x + is_missing * self.fill[self.indicator_positions]
        return backend.clip((x - self.indicator_origins) * self.indicator_rates, 0, 1)
