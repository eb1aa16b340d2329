"""Check a regressor's targets against what its loss can fit."""

from functools import partial

import numpy as np

from fastrbf._data.table import Block, Statistics, Table
from fastrbf._likelihoods import Likelihood
from fastrbf._types import Indices


def check_targets(table: Table, statistics: Statistics, loss: str, likelihood: Likelihood) -> None:
    """Only rows of positive weight count."""
    if (is_unobserved := statistics.y_min > statistics.y_max).any():
        raise ValueError(f"Output {is_unobserved.argmax()} of y is NaN in every row. Drop that column.")
    if not likelihood.has_log_link:
        return
    allows_zero = likelihood.power < 2
    if statistics.y_min.min() < 0 or (statistics.y_min.min() == 0 and not allows_zero):
        block_rows = table.collect(partial(_find_invalid_row, allows_zero), table.blocks)
        offsets = np.cumsum(statistics.sizes) - statistics.sizes
        row = next(offset + rows[0] for offset, rows in zip(offsets, block_rows, strict=True) if len(rows))
        if allows_zero:
            raise ValueError(f'loss="{loss}" needs y to be 0 or more, but it is negative in row {row}. Use "auto".')
        raise ValueError(
            f'loss="{loss}" needs y to be positive, but it is not in row {row}. '
            'Use "auto", or for zeros "tweedie" with a power below 2.'
        )
    if not statistics.y_max.all():
        raise ValueError(
            f'loss="{loss}" needs a positive y in some row, but output {statistics.y_max.argmin()} is all 0.'
        )


def _find_invalid_row(allows_zero: bool, block: Block) -> Indices:
    """The first, if there is any."""
    is_invalid = block.y < 0 if allows_zero else block.y <= 0
    return np.flatnonzero(is_invalid.any(axis=1) & (block.weight > 0))[:1]
