"""A column as a point on a circle for each of its periods: a direction, or a date's time of day, week and year."""

from dataclasses import dataclass

import numpy as np

from fastrbf._input.schema import Schema
from fastrbf._transforms.base import Transform, declare_array
from fastrbf._transforms.operations import Backend, Operation, Value
from fastrbf._types import Floats

DAY = 86400.0
CALENDAR_PERIODS = {"daily": DAY, "weekly": 7 * DAY, "yearly": 365.2425 * DAY}  # in seconds


@dataclass(frozen=True, eq=False)
class Cycles(Transform):
    """Of one column: the sine and cosine of 2 pi (x + offset) / period. A missing value is at the circle's centre.

    The offset makes an instant a local time. It changes at each of the `transitions`.
    """

    name = "cycles"
    is_nonlinear = True

    periods: Floats = declare_array(np.float64, 1)
    transitions: Floats = declare_array(np.float64, 1)  # (t,), ascending
    offsets: Floats = declare_array(np.float64, 1)  # (t + 1,)

    @property
    def width(self) -> int:
        return 2 * len(self.periods)

    def to_operations(self) -> list[Operation]:
        return [Operation(self.columns, np.arange(self.width), self._evaluate, True)]

    def find_inconsistency(self, schema: Schema) -> str | None:
        if len(self.columns) != 1 or self.columns[0] not in schema.numeric:
            return "columns must be one of the schema's numeric columns"
        if not (len(self.periods) and np.all(self.periods > 0)):
            return "periods must be positive numbers"
        if len(self.offsets) != len(self.transitions) + 1 or np.any(np.diff(self.transitions) <= 0):
            return "transitions must ascend, and offsets must have one more entry"
        return None

    def _evaluate(self, backend: Backend, x: Value, is_missing: Value) -> Value:
        offset = backend.step(self.transitions, self.offsets, x) if len(self.transitions) else self.offsets[0]
        turns = (x + offset) / np.repeat(self.periods, 2)
        phase = turns - backend.floor(turns)  # so that values a period apart give the same bits
        return backend.sin((phase + np.tile([0, 0.25], len(self.periods))) * (2 * np.pi)) * (is_missing * -1 + 1)
