"""The shape of a network in training, and how it maps to the solver's vector of parameters."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastrbf._likelihoods import Gaussian, Likelihood
from fastrbf._runtime import locality
from fastrbf._types import Floats, Indices
from fastrbf.activations import Activation
from fastrbf.network import RBFNetwork

MAX_BLOCK_SIZE = 41  # parameters in a unit, beyond which its block costs more than it gains
SUB_BLOCK_SIZE = 4  # the size that larger blocks are split into


class Parts(NamedTuple):
    """Views of a vector of parameters."""

    coef: Floats  # (N,), or (N, k) for several outputs
    centers: Floats  # (N, d), after the transform
    log_widths: Floats  # (N, 1 or d)
    intercept: Floats  # (k,)
    slope: Floats  # (d,) or (k, d); of length 0 without one
    transform: Floats  # (d, d), or (0, d) without one


@dataclass(frozen=True)
class Layout:
    n_units: int
    d: int
    activation: Activation
    metric: str
    fit_intercept: bool = True
    has_slope: bool = False
    n_outputs: int = 1
    likelihood: Likelihood = Gaussian()  # noqa: RUF009

    @property
    def n_widths(self) -> int:
        return 1 if self.metric == "isotropic" else self.d

    @property
    def mapped(self) -> bool:
        return self.metric == "full"

    @property
    def local(self) -> bool:
        """Whether a tile of spatially sorted rows can skip most units."""
        return self.activation._support_radius < np.inf and not self.mapped and self.d <= locality.MAX_FEATURES

    @property
    def unit_size(self) -> int:
        return self.n_outputs + self.d + self.n_widths

    @property
    def trend_offset(self) -> int:
        return self.n_units * self.unit_size

    @property
    def trend_size(self) -> int:
        """The number of trend parameters for each output."""
        return 1 + self.has_slope * self.d

    @property
    def transform_offset(self) -> int:
        return self.trend_offset + self.n_outputs * self.trend_size

    @property
    def size(self) -> int:
        return self.transform_offset + self.mapped * self.d**2

    @property
    def block_width(self) -> int:
        return self.unit_size if self.unit_size <= MAX_BLOCK_SIZE else SUB_BLOCK_SIZE

    def compute_block_starts(self) -> Indices:
        """The offset of each of the block step's blocks, followed by `size`."""

        def compute_starts(start: int, stop: int, length: int) -> Indices:
            return np.add.outer(np.arange(start, stop, length), np.arange(0, length, self.block_width)).ravel()

        units = compute_starts(0, self.trend_offset, self.unit_size)
        trend = compute_starts(self.trend_offset, self.transform_offset, self.trend_size)
        return np.concatenate([units, trend, compute_starts(self.transform_offset, self.size, self.d), [self.size]])

    def resize(self, n_units: int) -> Layout:
        return replace(self, n_units=n_units)

    def split(self, params: Floats) -> Parts:
        k = self.n_outputs
        units = params[: self.trend_offset].reshape(-1, self.unit_size)
        trend = params[self.trend_offset : self.transform_offset].reshape(k, -1)
        coef, slope = (units[:, 0], trend[0, 1:]) if k == 1 else (units[:, :k], trend[:, 1:])
        transform = params[self.transform_offset :].reshape(-1, self.d)
        return Parts(coef, units[:, k : k + self.d], units[:, k + self.d :], trend[:, 0], slope, transform)

    def join(self, *parts: Floats | float) -> Floats:
        """A vector of parameters from its `Parts`, each broadcast to its shape."""
        params = np.empty(self.size)
        for view, part in zip(self.split(params), parts, strict=True):
            if view.size:
                view[...] = part
        return params

    def create_network(self, params: Floats) -> RBFNetwork:
        coef, centers, log_widths, intercept, slope, transform = self.split(params)
        return RBFNetwork(
            np.linalg.lstsq(transform, centers.T, rcond=1e-14)[0].T if self.mapped else centers,
            np.exp(log_widths[:, 0] if self.metric == "isotropic" else log_widths),
            coef,
            self.activation,
            intercept.reshape(coef.shape[1:]),
            transform if self.mapped else None,
            slope=slope.T if self.has_slope else None,
        )

    def extract_params(self, network: RBFNetwork) -> Floats:
        """The inverse of `network`."""
        transform = 0.0 if network.transform is None else network.transform
        centers = network.centers @ np.transpose(transform) if self.mapped else network.centers
        log_widths = np.log(np.maximum(np.abs(network.widths), 1e-8)).reshape(network.n_units, -1)
        slope = 0.0 if network.slope is None else network.slope.T
        return self.join(network.coef, centers, log_widths, network.intercept * self.fit_intercept, slope, transform)
