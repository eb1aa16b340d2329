"""The support of the data: where it has gaps that are finer than a posterior's few points can show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from fastrbf._types import Floats, Indices

BATCH_ROWS = 256  # rows at a time


@dataclass(frozen=True, eq=False)
class LevelProfile:
    """For a column with few levels: the fraction of the prior standard deviation that is left between and beyond them.

    That is what the posterior would have if the function were known everywhere on those levels, so it is a lower bound.
    """

    column: int
    nodes: Floats  # ascending standardised values, among them the levels
    fractions: Floats  # at those nodes, and zero at the levels


@dataclass(frozen=True, eq=False)
class UnsampledRegions:
    """The standardised error of spatial data in unsampled regions, by the distance to the nearest cell with rows."""

    scale: Floats  # (d,): from the frame to cells
    cells: Floats  # (n, d): their centres
    distances: Floats  # ascending
    stds: Floats  # at those distances
    noise: float  # the irreducible part of the error among the rows

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.scale, self.cells, self.distances, self.stds, self.noise)  # without the tree

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.cells, compact_nodes=False, balanced_tree=False)

    def std(self, Z: Floats) -> Floats:
        """(n,)"""
        return np.interp(self._tree.query(Z * self.scale)[0], self.distances, self.stds)


def find_nearest(points: Floats, Z: Floats, count: int, exclude_self: bool = False) -> Indices:
    """(count, n): each row's nearest points in order. With `exclude_self`, the rows are the leading points."""
    index = np.empty((count + exclude_self, len(Z)), np.intp)
    half_squares = np.square(points).sum(axis=1) / 2
    for start in range(0, len(Z), BATCH_ROWS):
        closeness = Z[start : start + BATCH_ROWS] @ points.T
        closeness -= half_squares
        rows = np.arange(len(closeness))
        for rank, nearest in enumerate(index[:, start : start + BATCH_ROWS]):
            nearest[:] = start + rows if exclude_self and rank == 0 else closeness.argmax(axis=1)
            closeness[rows, nearest] = -np.inf
    return index[int(exclude_self) :]
