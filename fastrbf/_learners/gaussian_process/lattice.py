"""Nested lattices of fixed Wendland units, with nodes only near rows: a multiresolution Gaussian process.

    f(x) = sum_l sum_j c_lj phi(|x - node_lj| / (RADIUS h_l)),    phi(t) = max(1 - t, 0)^4 (4 t + 1)

Level l has the spacing h_l = 2^l h_0, and independent coefficients c_lj ~ N(0, v_l). With design matrices A_l, the
covariance at the rows is sum_l v_l A_l A_l'. `Lattices.multiply` applies it without forming it.

Reference: "LatticeKrig: Multi-Resolution Kriging Based on Markov Random Fields", https://rdrr.io/cran/LatticeKrig.
Its coefficients are a Markov random field, whereas these are independent.
"""

from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from fastrbf._kernels import get_kernel
from fastrbf._runtime.batches import map_threads
from fastrbf._types import Floats, Indices

MAX_FEATURES = 3  # the nodes that reach a row grow exponentially with the features
# Nodes along each axis whose support contains a row, as in the kernel. Four would leave lattice artefacts in the fit.
STENCIL_SIZE = 5
RADIUS = STENCIL_SIZE / 2  # of a unit, in spacings
KEY_BITS = 62  # bits of an int64 key, which are divided among the axes
MAX_LEVELS = 20  # lattices, so that a node index fits its share of those bits
FLOAT_TYPE = "float32"  # of the products. The rounding error decreases with the solver's steps, and adds one or two


def get_max_levels(d: int) -> int:
    """The most levels for which a cell's index fits in a key, with 2^6 of the coarsest cells along each axis."""
    return min(MAX_LEVELS, KEY_BITS // d - 6)


@cache
def compute_overlap(d: int) -> tuple[float, float]:
    """The sum of the units' squares at a point, and c: with random coefficients, two points that are r spacings apart
    have a correlation of about exp(-c r^2)."""
    unit = Polynomial([1, -1]) ** 4 * Polynomial([1, 4])
    shell = Polynomial.basis(d - 1)
    squared_norm, squared_gradient_norm = ((profile**2 * shell).integ()(1.0) for profile in (unit, unit.deriv()))
    return squared_norm * RADIUS**d * (2, 2 * np.pi, 4 * np.pi)[d - 1], squared_gradient_norm / squared_norm / (
        2 * d * RADIUS**2
    )


class Level(NamedTuple):
    scale: float  # converts a position in the finest cells to one in this level's cells
    offsets: Indices  # (cells + 1,): the row at which each cell begins
    runs: NDArray[np.int32]  # (cells, SIDE^(d - 1)): the first node of each line of the cell's stencil
    nodes: Indices  # keys, ascending


@dataclass(frozen=True, eq=False)
class Lattices:
    """The rows are sorted by `order`, so that each cell's are contiguous. Values at rows are in that order."""

    order: Indices
    positions: Floats  # (m, d), in the finest cells, from a corner
    spacing: float  # of the finest
    levels: list[Level]  # the finest first

    @classmethod
    def create(cls, X: Floats, spacing: float, count: int, cores: int) -> Lattices:
        half_extent = 1 << count + 4
        # Rows that are many tens of standard deviations out are clipped to the edge, where they affect no others.
        positions = (X / spacing + half_extent).clip(half_extent / 8, 2 * half_extent - half_extent / 8)
        codes = _compute_morton_codes(positions.astype(np.int64), count + 5)
        order = np.argsort(codes, kind="stable")
        positions = positions[order]
        levels = map_threads(partial(_create_level, positions, codes[order]), range(count), cores)
        return cls(order, positions, spacing, levels)

    def multiply(self, values: Floats, variances: Floats, cores: int) -> tuple[list[Floats], Floats]:
        """Each level's coefficients v A' values, and their sum at the rows, which is the covariance times `values`.

        A is a level's design matrix, and v the variance of a coefficient that gives the level its `variances` entry.
        """
        coef_variances = variances / compute_overlap(self.positions.shape[1])[0]
        kernel = get_kernel(FLOAT_TYPE)

        def multiply_level(i: int) -> tuple[Floats, Floats]:
            scale, offsets, runs, nodes = self.levels[i]
            return kernel.compute_lattice_products(
                self.positions, scale, offsets, runs, len(nodes), coef_variances[i] * values
            )

        coef, row_values = zip(*map_threads(multiply_level, range(len(self.levels)), cores), strict=True)
        return list(coef), reduce(iadd, row_values)

    def get_units(self, node_indices: list[Indices]) -> tuple[Floats, Floats]:
        """The centres (N, d) and widths (N,) of the nodes at each level's `node_indices`."""
        d = self.positions.shape[1]
        half_extent = 1 << len(self.levels) + 4
        centers = []
        widths = []
        for level, indices in zip(self.levels, node_indices, strict=True):
            cells = level.nodes[indices, None] // _get_strides(d) % (1 << KEY_BITS // d)
            centers.append(((cells + 0.5) / level.scale - half_extent) * self.spacing)
            widths.append(np.full(len(indices), level.scale / (RADIUS * self.spacing)))
        return np.vstack(centers), np.concatenate(widths)


def _get_strides(d: int) -> Indices:
    return 1 << KEY_BITS // d * np.arange(d - 1, -1, -1)


def _compute_morton_codes(cells: Indices, bits: int) -> Indices:
    """Morton's codes, a byte of each coordinate at a time."""
    d = cells.shape[1]
    codes = np.zeros(len(cells), np.int64)
    interleaved = (np.arange(256)[:, None] >> np.arange(8) & 1) @ (1 << d * np.arange(8))
    for k in range(d):
        for bit_offset in range(0, bits, 8):
            codes |= interleaved[cells[:, k] >> bit_offset & 255] << d * bit_offset + k
    return codes


def _create_level(positions: Floats, codes: Indices, halvings: int) -> Level:
    d = positions.shape[1]
    steps = np.arange(STENCIL_SIZE) - STENCIL_SIZE // 2
    offsets = np.flatnonzero(np.diff(codes >> d * halvings, prepend=-1, append=-1))
    cells = (positions[offsets[:-1]].astype(np.int64) >> halvings) @ _get_strides(d)
    nodes = cells
    for stride in _get_strides(d):
        nodes = np.sort(nodes[:, None] + stride * steps, axis=None)
        nodes = nodes[np.diff(nodes, prepend=-1) > 0]
    lines = reduce(np.add.outer, [stride * steps for stride in _get_strides(d)[:-1]], steps[:1]).ravel()
    runs = np.searchsorted(nodes, cells + lines[:, None]).T
    return Level(0.5**halvings, offsets, np.ascontiguousarray(runs, np.int32), nodes)
