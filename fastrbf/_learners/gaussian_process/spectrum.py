"""Estimate the variance of spatial data at each scale, by Vecchia's approximate likelihood.

The covariance is sum_l variances[l] exp(-rate_l r^2) plus noise, where r is the distance in X * stretch and rate_l
falls fourfold with each coarser level. Kriging row i from its nearest preceding rows gives an error e_i with the
standard deviation s_i. Fisher scoring minimises sum_i (log s_i + e_i^2 / (2 s_i^2)) over a subset of the rows, plus a
Gaussian prior on the logarithms of the variances and the stretch.

Reference: "vecchia_meanzero_loglik: Vecchia's approximation to the Gaussian loglikelihood, zero mean",
https://rdrr.io/cran/GpGp/man/vecchia_meanzero_loglik.html.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from fastrbf._data.dataset import Dataset
from fastrbf._kernels import get_kernel
from fastrbf._learners.gaussian_process import lattice
from fastrbf._types import Floats

Blocks = NDArray[np.int32]  # (n, neighbours + 1): the row's index is last, and also pads unused neighbours

NEIGHBOURS = 20  # rows on which each row is conditioned
BLOCK_COUNT = (
    512  # blocks among all the rows, and as many again among nested subsets, which determine the coarser scales
)
MAX_BLOCK_DIVISOR = 4  # at most the last 1 / this of the rows end a block, and the rest are their neighbours
KRIGING_HALVINGS = (9, 6, 3, 0)  # of the row count, for each nested subset that `krige` takes neighbours from
COARSEST_SPACING = 4.0  # spacing, in standard deviations
FINEST_SPACINGS = (0.5, 0.7, 0.8)  # in 1, 2 and 3 features, as a multiple of the median distance to the 2d-th neighbour
MIN_LEVELS = 3  # in the initial spectrum
INITIAL_VARIANCE = 0.3  # of the coarsest level, as a fraction of y's
INITIAL_VARIANCE_RATIO = 0.25  # of each level to the next coarser
MIN_NOISE = 1e-10  # a variance, as a fraction of y's
UNRESOLVED_FRACTION = 0.01  # of the finest level's variance: detail that is finer still, and must count as noise
MAX_VARIANCE = 1.0  # of a level: all of y's. More would change the fit little, and slow the solver
STRETCH_PRECISION = 30  # the prior precision of a stretch's logarithm, over the errors' kurtosis
MAX_STEPS = 8  # of Fisher scoring
DAMPING = 0.1  # added to the diagonal of the Fisher information
MAX_LOG_STEP = 3  # the largest change of a parameter's logarithm in one step
DECREMENT_TOL = 2  # in log likelihood: Fisher scoring stops once a step's first-order gain is smaller
MAX_STRETCH_CHANGE = 1.5  # a factor on an axis, beyond which the nearest neighbours change and are searched for again
MAX_NEIGHBOUR_SEARCHES = 3  # which bounds the time if the anisotropy does not converge
MAX_DECAY = 50  # the largest ratio of a level's variance to the next finer level's
ONE_SCALE_FRACTION = 0.7  # of the variance, in one level
MIN_LEVEL_SIGNAL = 0.1  # of the noise variance of a cell's mean: a level with less is indistinguishable from noise


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The covariance of nested lattices in X * stretch. A row's error has the variance noise / weight."""

    stretch: Floats  # (d,)
    spacing: float  # of the finest level
    variances: Floats  # of each level, the finest first
    noise: float

    @property
    def rate(self) -> float:
        """Of the coarsest level, whose correlation is about exp(-rate r^2)."""
        return lattice.compute_overlap(len(self.stretch))[1] / (self.spacing * 2 ** (len(self.variances) - 1)) ** 2

    @property
    def max_decay(self) -> float:
        """The largest ratio of a level's variance to the next finer level's. It is large for a smooth function."""
        return float(np.max(self.variances[1:] / self.variances[:-1], initial=0))

    @property
    def has_one_scale(self) -> bool:
        """Whether the function is a smooth wave, which trained units fit better than fixed ones."""
        return bool(self.max_decay > MAX_DECAY and self.variances.max() > ONE_SCALE_FRACTION * self.variances.sum())

    def limit_decay(self, max_decay: float = MAX_DECAY) -> Spectrum:
        """Raise the finer levels' variances, since a coarse lattice alone cannot represent a smooth function."""
        decay = float(max_decay) ** np.arange(len(self.variances))
        return replace(self, variances=np.maximum.accumulate((self.variances / decay)[::-1])[::-1] * decay)

    def compute_innovations(self, X: Floats, weight: Floats, blocks: Blocks) -> Floats:
        """Coefficients on each block's targets, which give the standardised error of kriging its last row."""
        return get_kernel().compute_conditionals(
            X * self.stretch, self.noise / weight, blocks, self.variances, self.rate
        )

    def compute_score_derivatives(self, data: Dataset, blocks: Blocks) -> tuple[Floats, Floats, Floats]:
        """As the kernel's `compute_conditional_gradients`."""
        X = data.X * self.stretch
        noise = self.noise / data.weight
        return get_kernel().compute_conditional_gradients(X, noise, blocks, self.variances, self.rate, data.y)

    def compute_standardized_errors(self, data: Dataset, blocks: Blocks) -> tuple[Floats, Floats]:
        """Of kriging each block's last row: the standardised error, and the inverse of its standard deviation."""
        factors = self.compute_innovations(data.X, data.weight, blocks)
        return np.einsum("ij,ij->i", factors, data.y[blocks]), factors[:, -1] + 1e-100

    def krige(self, data: Dataset, points: Floats) -> tuple[Floats, Floats]:
        """The posterior mean and standard deviation at `points`, (n,) each, given rows in random order.

        Neighbours also come from nested subsets of the rows, since the nearest of all may lie on one survey line.
        """
        X = data.X * self.stretch
        ends = [end for end in data.size >> np.array(KRIGING_HALVINGS) if end >= NEIGHBOURS]
        neighbours = [
            first + build_tree(X[first:end]).query(points * self.stretch, NEIGHBOURS // 2)[1]
            for first, end in pairwise([0, *ends])
        ]
        blocks = np.column_stack([*neighbours, data.size + np.arange(len(points))]).astype(np.int32)
        weight = np.r_[data.weight, np.full(len(points), np.inf)]
        factors = self.compute_innovations(np.r_[data.X, points], weight, blocks)
        stds = 1 / (factors[:, -1] + 1e-100)
        return -stds * np.einsum("ij,ij->i", factors[:, :-1], data.y[blocks[:, :-1]]), stds


def build_tree(X: Floats) -> KDTree:
    return KDTree(X, leafsize=32, compact_nodes=False, balanced_tree=False)


def find_blocks(X: Floats, conditioning_count: int, count: int) -> tuple[Floats, Blocks]:
    """For `count` rows after the first `conditioning_count`: the distances to neighbours among those, and blocks."""
    rows = np.arange(conditioning_count, min(conditioning_count + count, len(X)))
    distances, neighbours = build_tree(X[:conditioning_count]).query(
        X[rows], np.arange(1, min(NEIGHBOURS, conditioning_count) + 1)
    )
    return distances, np.c_[neighbours, rows].astype(np.int32)


def gather_blocks(data: Dataset, blocks: Blocks) -> tuple[Dataset, Blocks]:
    """Only the rows that are in the blocks, and the blocks as indices into those."""
    rows, indices = np.unique(blocks, return_inverse=True)
    return data.take(rows.astype(np.intp)), indices.reshape(blocks.shape).astype(np.int32)


def estimate_spectrum(data: Dataset, isotropic: bool) -> Spectrum:
    """For thousands of rows in random order, less their trend."""
    stretch = np.ones(data.X.shape[1])
    is_anisotropic = not isotropic and data.X.shape[1] > 1
    for _ in range(MAX_NEIGHBOUR_SEARCHES):
        X = data.X * stretch
        conditioning_count = data.size - min(BLOCK_COUNT, data.size // MAX_BLOCK_DIVISOR)
        distances, blocks = find_blocks(X, conditioning_count, BLOCK_COUNT)
        # Each subset has a quarter of the rows of the last, down to about `NEIGHBOURS`.
        sizes = conditioning_count >> 2 * np.arange(
            1, max(2, int(np.log(conditioning_count / NEIGHBOURS) / np.log(4)) + 1)
        )
        coarse_blocks = [find_blocks(X, max(int(size), NEIGHBOURS), BLOCK_COUNT // len(sizes))[1] for size in sizes]
        start = _create_initial_spectrum(stretch, float(np.median(distances[:, 2 * len(stretch) - 1])))
        spectrum = _optimize_spectrum(start, *gather_blocks(data, np.vstack([blocks, *coarse_blocks])), is_anisotropic)
        change = np.abs(np.log(spectrum.stretch / stretch)).max()
        stretch = spectrum.stretch
        if change < np.log(MAX_STRETCH_CHANGE):
            break
    return _remove_negligible_levels(spectrum, distances, float(data.weight.mean()))


def _create_initial_spectrum(stretch: Floats, neighbour_distance: float) -> Spectrum:
    coarsest = COARSEST_SPACING * stretch.max()
    d = len(stretch)
    spacing = max(FINEST_SPACINGS[d - 1] * neighbour_distance, coarsest / 2 ** (lattice.get_max_levels(d) - 1))
    count = max(MIN_LEVELS, int(np.ceil(np.log2(coarsest / spacing))) + 1)
    variances = INITIAL_VARIANCE * INITIAL_VARIANCE_RATIO ** np.arange(count)[::-1]
    return Spectrum(stretch, spacing, variances, variances[0])


def _optimize_spectrum(start: Spectrum, data: Dataset, blocks: Blocks, is_anisotropic: bool) -> Spectrum:
    """Fisher scoring on the logarithms of the variances, the noise, and all but the last axis's stretch."""
    count = len(start.variances)
    d = len(start.stretch)
    noise_floor = data.noise.std**2 + MIN_NOISE

    def create_spectrum(log_params: Floats) -> Spectrum:
        stretch = start.stretch * np.exp(np.r_[log_params[count + 1 :], -log_params[count + 1 :].sum()])
        variances = np.exp(log_params[:count])
        return Spectrum(
            stretch,
            start.spacing,
            variances,
            noise_floor + np.exp(log_params[count]) + UNRESOLVED_FRACTION * variances[0],
        )

    log_params = np.r_[np.log(start.variances), np.log(start.noise), np.zeros((d - 1) * is_anisotropic)]
    second_differences = np.diff(np.eye(count, len(log_params)), 2, axis=0)
    for _ in range(MAX_STEPS):
        spectrum = create_spectrum(log_params)
        scores, *derivatives = spectrum.compute_score_derivatives(data, blocks)
        jacobian = np.eye(len(log_params), count + 1 + d)  # from the kernel's logarithms to these
        jacobian[[0, count], count] = np.exp(log_params[[0, count]]) * [UNRESOLVED_FRACTION, 1] / spectrum.noise
        jacobian[count + 1 :, -1] = -1
        std_derivatives, error_derivatives = jacobian @ derivatives
        # A priori the variances follow a power law and the axes are equal, the more so if outliers dominate the errors.
        kurtosis = np.mean(scores**4) / (np.mean(scores**2) ** 2 + 1e-300)
        prior = (
            second_differences.T @ second_differences
            + np.diag(np.arange(len(log_params)) > count) * STRETCH_PRECISION * kurtosis
        )
        gradient = std_derivatives @ (1 - scores**2) + error_derivatives @ scores + prior @ log_params
        # The mean square is added since, at far too small a variance, the expected curvature is too low.
        curvature = (
            (std_derivatives * (2 + np.mean(scores**2))) @ std_derivatives.T
            + error_derivatives @ error_derivatives.T
            + prior
        )
        step = np.linalg.solve(curvature + DAMPING * np.eye(len(log_params)), -gradient)
        step = step.clip(-MAX_LOG_STEP, MAX_LOG_STEP)
        log_params += step
        log_params[:count] = np.minimum(log_params[:count], np.log(MAX_VARIANCE))
        if abs(gradient @ step) < DECREMENT_TOL:
            break
    return create_spectrum(log_params)


def _remove_negligible_levels(spectrum: Spectrum, distances: Floats, weight: float) -> Spectrum:
    """Only the finest levels, which cost the most, can be removed. Their variance is added to the noise."""
    d = len(spectrum.stretch)
    spacings = spectrum.spacing * 2.0 ** np.arange(len(spectrum.variances))
    rows_per_cell = NEIGHBOURS * (spacings / max(np.median(distances[:, -1]), spectrum.spacing)) ** d
    is_detectable = spectrum.variances * rows_per_cell * weight > MIN_LEVEL_SIGNAL * spectrum.noise
    first = int(np.argmax(np.r_[is_detectable[:-1], True]))
    noise = spectrum.noise + spectrum.variances[:first].sum()
    return replace(spectrum, spacing=spacings[first], variances=spectrum.variances[first:], noise=noise)
