from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fastrbf._types import Floats, Indices

class Kind(IntEnum):
    GAUSSIAN = 0
    INVERSE_QUADRATIC = 1
    INVERSE_MULTIQUADRIC = 2
    THIN_PLATE = 3
    EXPONENTIAL = 4
    MATERN32 = 5
    MATERN52 = 6
    WENDLAND = 7
    EXP_POLYNOMIAL = 8
    RATIONAL = 9

class LossKind(IntEnum):
    SQUARED_ERROR = 0
    CROSS_ENTROPY = 1
    TWEEDIE = 2

class Quantity(IntEnum):
    VALUE = 0
    GRADIENT = 1
    HESSIAN = 2
    INPUTS = 3

class Kernel:
    @property
    def tile_rows(self) -> int: ...
    @property
    def dtype(self) -> np.dtype[np.floating]: ...
    def compute_segment_distances(
        self, points: Floats, Z: Floats, min_distance: float, exclude_self: bool
    ) -> Floats: ...
    def compute_level_distances(self, levels: Floats, Z: Floats) -> Floats: ...
    def compute_lattice_products(
        self,
        positions: Floats,
        scale: float,
        cell_offsets: Indices,
        runs: NDArray[np.int32],
        n_nodes: int,
        values: Floats,
    ) -> tuple[Floats, Floats]: ...
    def compute_conditionals(
        self, X: Floats, noise: Floats, blocks: NDArray[np.int32], variances: Floats, rate: float
    ) -> Floats: ...
    def compute_conditional_gradients(
        self, X: Floats, noise: Floats, blocks: NDArray[np.int32], variances: Floats, rate: float, y: Floats
    ) -> tuple[Floats, Floats, Floats]: ...
