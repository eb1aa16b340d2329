"""The region in which a model is constrained to be monotonic."""

from dataclasses import dataclass

from fastrbf._types import Floats


@dataclass(frozen=True, eq=False)
class Monotonicity:
    signs: Floats  # (d,), for each embedded column: 1 if every output rises with it, -1 if they fall, and otherwise 0
    box: Floats  # (2, d): the limits of the embedded rows for which that holds
