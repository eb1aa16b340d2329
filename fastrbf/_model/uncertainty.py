"""What a model asks of its predictive uncertainty, and the parts that every kind of it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrbf._model.encoder import Encoder
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

MAX_STANDARDIZED_VALUE = 1e12  # standard deviations, so that float32 can square a distance


@dataclass(frozen=True, eq=False)
class Standardizer:
    """The standardised coordinates of the predictive uncertainty: (encoder(x) - shift) / scale."""

    encoder: Encoder | None
    shift: Floats  # (d,)
    scale: Floats  # (d,)

    def __call__(self, X: Floats) -> Floats:
        with np.errstate(over="ignore"):
            Z = ((self.encoder(X) if self.encoder else X) - self.shift) / self.scale
        return np.ascontiguousarray(Z.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE))

    def inverse(self, Z: Floats) -> Floats:
        encoded = self.shift + Z * self.scale
        return self.encoder.inverse(encoded) if self.encoder else encoded


@dataclass(frozen=True, eq=False)
class DispersionModel:
    """A factor on the standard deviation, whose logarithm is a network of the standardised row and prediction."""

    network: RBFNetwork
    box: Floats  # (2, d + 1)

    def __call__(self, Z: Floats, prediction: Floats) -> Floats:
        return np.exp(self.network(np.column_stack([Z, prediction]).clip(*self.box), n_jobs=1))


class StandardDeviations(NamedTuple):
    """(n, k) each. The first two add in quadrature to make the total."""

    validated: Floats  # the part that has the distribution of the validation residuals
    normal: Floats  # the part that no residuals describe
    noise: Floats  # within `validated`, for a row of ordinary weight


@dataclass(frozen=True, eq=False)
class PredictiveUncertainty(ABC):
    """The distribution of k outputs about a model's prediction. Its methods take embedded rows X, and use one core."""

    name: ClassVar[str]  # in a saved file

    frame: Standardizer
    mean: Floats  # (k,): with `spread`, standardises the targets
    spread: Floats  # (k,)
    noise: Floats  # (k,): the standard deviation of the noise
    lost: Floats  # (k,): the standard deviation that `compress` added
    noise_map: DispersionModel | None
    known: RBFNetwork | None  # the fraction of the error common to replicates that those at exactly this x remove

    @abstractmethod
    def compute_targets(self, predict: Callable[[Floats], Floats]) -> Floats:
        """What `compute_stds` needs to know of the model, whatever the rows."""

    @abstractmethod
    def compute_stds(self, X: Floats, predicted: Floats, targets: Floats, with_noise: bool) -> StandardDeviations:
        """Given the model's predictions (n, k) at X."""

    @abstractmethod
    def compute_offsets(self, scores: Floats, validated: Floats, normal: Floats) -> Floats:
        """(n, k, q): the quantiles less the prediction, at the probabilities of standard normal `scores` (q,)."""

    @abstractmethod
    def convert_draws(self, scores: Floats, validated: Floats, normal: Floats) -> Floats:
        """Draws less the prediction, from standard normal ones (n, k, count)."""

    @abstractmethod
    def compute_correlation_root(self, X: Floats) -> Floats:
        """R (n, any), for which R @ R.T is the correlation matrix of the function's errors."""

    @abstractmethod
    def find_new_rows(self, X: Floats) -> NDArray[np.bool_]:
        """(n,): whether each lies where the training data had none."""

    @abstractmethod
    def list_points(self) -> list[Floats]:
        """Its sets of points in the `frame`, any of which may be rows. The first is distributed as the data were."""

    @property
    def min_noise(self) -> Floats:
        """(k,): the least standard deviation that is independent between the rows of a joint distribution."""
        return np.zeros(len(self.mean))

    def standardize_targets(self, y: Floats) -> Floats:
        return (y - self.mean) / np.where(self.spread > 0, self.spread, 1)

    def compute_dispersion(self, Z: Floats, predicted: Floats) -> Floats | float:
        """(n, 1): the factor on the standard deviation at standardised rows."""
        if not self.noise_map:
            return 1.0
        return self.noise_map(Z, self.standardize_targets(predicted).mean(axis=1))[:, None]
