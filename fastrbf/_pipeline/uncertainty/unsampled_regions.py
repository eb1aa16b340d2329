"""Find the cells in which spatial data have rows, and how the error grows with the distance from them."""

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._learners.gaussian_process import lattice
from fastrbf._learners.gaussian_process.kriging import MAX_POINTS
from fastrbf._learners.gaussian_process.lattice_solver import Trend
from fastrbf._learners.gaussian_process.spectrum import Spectrum, build_tree, estimate_spectrum
from fastrbf._model.support import UnsampledRegions
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.lines import are_survey_lines
from fastrbf._types import Floats
from fastrbf.activations import Wendland
from fastrbf.network import RBFNetwork

CELLS_PER_ROW = 0.6  # the most occupied cells that are stored for each row
MAX_CELLS = 1 << 19  # occupied cells
CELL_SIZE_STEP = 1.4  # the ratio of successive candidate cell sizes
SPECTRUM_ROWS = 1 << 17  # rows from which a spectrum is estimated, if the ensemble has none
MIN_CELL_SIZE = 1 / 8  # of the finest lattice's spacing, since rows along a survey line can be far closer than that
PROBE_DISTANCES = 0.5 * 1.5 ** np.arange(25)  # in cells
BAND_EDGE = 1.2  # a band of probes ends at this multiple of each of those distances
PROBES_PER_DISTANCE = 128
MAX_SURVEY_DECAY = 3  # of the variance from one level to the next finer. It is 2 for a random walk, 8 for Matern 3/2
ERROR_QUANTILE = 0.75  # the quantile of a band's errors, which are larger beyond the data than between rows


def find_unsampled_regions(ensemble: Ensemble) -> UnsampledRegions | None:
    """For survey lines, and maps of compactly supported units, whose gaps the posterior's few points do not resolve."""
    data = ensemble.problem.data
    scaling = ensemble.problem.scaling
    network = ensemble.heaviest_network
    is_spatial = data.size > MAX_POINTS and data.X.shape[1] <= lattice.MAX_FEATURES
    is_local = is_spatial and network and isinstance(network.activation, Wendland)
    if not (network and (is_local or are_survey_lines(data.X))):
        return None
    spectrum = ensemble.spectrum or estimate_spectrum(data.take(slice(SPECTRUM_ROWS)), network.widths.ndim == 1)
    if not is_local:  # the smoothness along the lines says nothing of the offsets between them
        spectrum = spectrum.limit_decay(MAX_SURVEY_DECAY)
    cells, cell_size = _choose_cells(data.X * spectrum.stretch, spectrum.spacing)
    distances, stds = _estimate_errors_by_distance(network, spectrum, data, cells, cell_size)
    scale = scaling.expand_columns(spectrum.stretch / cell_size)
    return UnsampledRegions(scale, scaling.expand_columns(cells), distances, stds, np.sqrt(spectrum.noise))


def _choose_cells(Z: Floats, spacing: float) -> tuple[Floats, float]:
    """The centres and size of the smallest cells for which the number of occupied ones is within the limits."""
    cell_size = spacing
    max_cells = min(CELLS_PER_ROW * len(Z), MAX_CELLS)
    while (
        cell_size > MIN_CELL_SIZE * spacing and len(_find_occupied_cells(CELL_SIZE_STEP * Z / cell_size)) <= max_cells
    ):
        cell_size /= CELL_SIZE_STEP
    while len(cells := _find_occupied_cells(Z / cell_size)) > max_cells:
        cell_size *= CELL_SIZE_STEP
    return cells, cell_size


def _find_occupied_cells(Z: Floats) -> Floats:
    """The centres of the unit cells that hold rows."""
    cells = np.floor(Z).clip(-(1 << 19), 1 << 19)
    keys = cells.astype(np.int64) @ (1 << 21 * np.arange(Z.shape[1]))  # 21 bits for each axis
    return cells[np.unique(keys, return_index=True)[1]] + 0.5


def _estimate_errors_by_distance(
    network: RBFNetwork, spectrum: Spectrum, data: Dataset, cells: Floats, cell_size: float
) -> tuple[Floats, Floats]:
    """Distances from the nearest cell, and the error at each.

    The error is the standard deviation of kriging from the rows, or the network's difference from that kriging if
    larger, since trained units can interpolate a survey line and yet oscillate beside it.
    """
    rng = np.random.default_rng(0)
    shape = (len(PROBE_DISTANCES), PROBES_PER_DISTANCE, cells.shape[1])
    directions = rng.normal(size=shape)
    displacements = PROBE_DISTANCES[:, None, None] * directions / np.linalg.norm(directions, axis=2, keepdims=True)
    probes = np.vstack(rng.choice(cells, shape[:2]) + displacements)
    distances = build_tree(cells).query(probes)[0]
    points = probes * cell_size / spectrum.stretch
    trend = Trend(float(network.intercept), network.slope)
    means, stds = spectrum.krige(trend.subtract_from(data), points)
    errors = np.c_[stds, np.abs(network(points, n_jobs=1) - trend.evaluate(points) - means)]
    bands = np.searchsorted(PROBE_DISTANCES * BAND_EDGE, distances)
    band_statistics = [
        (np.median(distances[bands == i]), np.quantile(errors[bands == i], ERROR_QUANTILE, axis=0).max())
        for i in np.unique(bands)
    ]
    distances, stds = np.maximum.accumulate(band_statistics).T
    return distances, np.r_[0, stds[1:]]  # within a cell, the residuals have measured the error
