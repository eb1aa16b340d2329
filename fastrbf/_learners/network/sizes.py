"""How many units a network has at each stage of its growth.

The size doubles at each stage. It ends at a given N, through ceil(N / 2^k), or else at no more than m / 2 for m rows.
`optimal_units` is the size m^(d / (d + 2r)) that balances the approximation error N^(-2r/d) against the estimation
error N / m, for a target with r derivatives in d features. docs/theory.md describes that theorem.
"""

import math
from fractions import Fraction
from numbers import Integral

from sklearn.utils import check_scalar

from fastrbf._objectives.layout import Layout

MAX_UNITS = 1024  # units that are evaluated at every row: more add time, and little accuracy
MAX_LOCAL_UNITS = 1 << 16  # compactly supported units
MAX_PARAMETERS = 1 << 16  # limits the units on wide data, for the same reason as `MAX_UNITS`
MIN_UNIT_LIMIT = 64  # units that are allowed regardless of `MAX_PARAMETERS`
MIN_ROWS_PER_UNIT = 2  # after a doubling
INITIAL_UNITS = 8  # of the first stage of growth
LARGE_ROW_COUNT = 2000  # rows, above which the next two apply
LARGE_INITIAL_UNITS = 16
LOCAL_INITIAL_FACTOR = 8  # on the initial size, for compactly supported units
MIN_GROWTH_FACTOR = 4  # from the initial size to a given `n_units`
MIN_INITIAL_UNITS = 2  # takes precedence over `MIN_GROWTH_FACTOR`


def optimal_units(m: int, d: int, r: float) -> int:
    """Theorem 4's size, floor(m^(d / (d + 2r))), for m rows, d features and a target of smoothness r."""
    check_scalar(m, "m", Integral, min_val=1)
    check_scalar(d, "d", Integral, min_val=1)
    if not 0 < r < math.inf:
        raise ValueError(f"The smoothness r must be positive and finite, not {r}.")
    m = int(m)
    power = int(d) / (int(d) + 2 * Fraction(str(r)))
    nearest = round(m ** float(power))
    if power.denominator > 10_000:  # no row count is a perfect power of so high an order
        return math.floor(m ** float(power))
    return nearest - (nearest**power.denominator > m**power.numerator)


def list_doublings(n_units: int, initial_units: int) -> list[int]:
    """Sizes that end at `n_units`, from at most `initial_units`."""
    sizes = [n_units]
    initial_units = min(initial_units, max(MIN_INITIAL_UNITS, n_units // MIN_GROWTH_FACTOR))
    while sizes[0] > initial_units:
        sizes.insert(0, -(-sizes[0] // 2))
    return sizes


def list_stage_sizes(layout: Layout, row_count: int, n_units: int | None) -> list[int]:
    """Doublings that end at `n_units`, or if that is None, at the most that the rows can support."""
    is_large = row_count > LARGE_ROW_COUNT
    initial_units = LARGE_INITIAL_UNITS if is_large else INITIAL_UNITS
    if n_units is not None:
        return list_doublings(n_units, initial_units)
    max_units = (
        MAX_LOCAL_UNITS if layout.local else min(MAX_UNITS, max(MIN_UNIT_LIMIT, MAX_PARAMETERS // layout.unit_size))
    )
    sizes = [min(row_count, initial_units * (LOCAL_INITIAL_FACTOR if layout.local and is_large else 1))]
    while 2 * sizes[-1] <= min(max_units, row_count // MIN_ROWS_PER_UNIT):
        sizes.append(2 * sizes[-1])
    return sizes
