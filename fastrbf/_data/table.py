"""The user's rows, which may be too many to copy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrbf._types import Floats, Indices

BLOCK_ROWS = 1 << 19


class Block(NamedTuple):
    X: Any  # (n, d) codes, float64 or float32; an `InputArray` until they are encoded
    y: NDArray[Any]  # (n, k), once encoded
    weight: Floats  # (n,)
    groups: NDArray[Any] | None  # (n,) labels
    gradients: Floats | None = None  # (n, k, d), with NaN where unknown

    def take(self, index: Indices | slice) -> Block:
        return Block._make(None if array is None else array[index] for array in self)


def create_block(
    X: Any,
    y: NDArray[Any],
    sample_weight: Floats | float = 1.0,
    groups: NDArray[Any] | None = None,
    gradients: Floats | None = None,
) -> Block:
    """From the arguments of `fit`, as their readers return them."""
    if gradients is not None:
        gradients = gradients.reshape(len(y), -1, X.shape[1])
    return Block(X, y, np.broadcast_to(sample_weight, len(y)), groups, gradients)


class Table:
    """Blocks of rows with d features and k outputs, in memory or memory-mapped."""

    is_local = True

    def __init__(self, blocks: Sequence[Any], d: int, k: int) -> None:
        self.blocks = blocks
        self.d = d
        self.k = k

    def convert(self, function: Callable[[Block], Block]) -> Table:
        """The table of the function's results, from a table of one block."""
        (rows,) = map(function, self.blocks)
        blocks = [rows.take(slice(start, start + BLOCK_ROWS)) for start in range(0, len(rows.y), BLOCK_ROWS)]
        return Table(blocks, self.d, self.k)

    def take(self, index: Indices) -> Block:
        """Rows from any of a local table's blocks, without their groups and gradients."""
        order = np.argsort(index)
        chunks = np.split(index[order], np.searchsorted(index[order], BLOCK_ROWS * np.arange(1, len(self.blocks))))
        parts = [
            [array[chunk % BLOCK_ROWS] for array in block[:3]] for block, chunk in zip(self.blocks, chunks, strict=True)
        ]
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order))
        X, y, weight = (np.concatenate(arrays)[inverse_order] for arrays in zip(*parts, strict=True))
        return Block(X, y, weight, None)

    def map(
        self, function: Callable[..., Any], blocks: Sequence[Any], *block_arguments: Sequence[Any]
    ) -> Sequence[Any]:
        """Apply a function to each block and its item of `block_arguments`. The results stay with the blocks."""
        return list(map(function, blocks, *block_arguments, strict=True))

    def collect(
        self, function: Callable[..., Any], blocks: Sequence[Any], *block_arguments: Sequence[Any]
    ) -> list[Any]:
        """As `map`, but return the results, which must be small, to this process."""
        return list(self.map(function, blocks, *block_arguments))

    def total(self, function: Callable[[Any], Floats], blocks: Sequence[Any]) -> Floats:
        return np.sum(self.collect(function, blocks), axis=0)


class Statistics(NamedTuple):
    """Statistics of the rows with positive weight, from one pass over a table."""

    sizes: Indices  # of the blocks
    counts: Indices  # of such rows in each
    y_min: Floats  # (k,), of the targets that are not NaN
    y_max: Floats
    has_missing: NDArray[np.bool_]  # (d,): whether a column has any
    has_groups: bool

    @classmethod
    def from_table(cls, table: Table) -> Statistics:
        summaries = table.collect(_summarize_block, table.blocks)
        sizes, counts, y_min, y_max, has_missing, has_groups = map(np.array, zip(*summaries, strict=True))
        if not counts.any():
            raise ValueError("sample_weight is zero for every row: at least one weight must be positive.")
        return cls(
            sizes, counts, y_min.min(axis=0), y_max.max(axis=0), np.max(has_missing, axis=0), bool(has_groups.any())
        )

    @property
    def rows(self) -> int:
        return int(self.counts.sum())


def _summarize_block(block: Block) -> tuple[int, int, Floats, Floats, NDArray[np.bool_], bool]:
    y = block.y[block.weight > 0]
    has_missing = np.zeros(block.X.shape[1], bool)
    if np.isnan(block.X.min()):
        has_missing = np.isnan(block.X[block.weight > 0]).any(axis=0)
    return (
        len(block.y),
        len(y),
        np.fmin.reduce(y, initial=np.inf),
        np.fmax.reduce(y, initial=-np.inf),
        has_missing,
        block.groups is not None,
    )


type View = Callable[[Block], tuple[Floats, Floats]]  # a block's targets and weights


class Source(NamedTuple):
    """A table that is larger than its sample, and the function that gives its rows' one target and weight."""

    table: Table
    view: View
