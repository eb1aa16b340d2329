"""The distribution of a new observation under a log link, given its mean and the uncertainty of log(mean)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special, stats

from fastrbf._likelihoods.tweedie import compute_exponential
from fastrbf._model.uncertainty import PredictiveUncertainty, StandardDeviations
from fastrbf._types import Floats

HERMITE_SCORES, HERMITE_WEIGHTS = special.roots_hermitenorm(24)
HERMITE_WEIGHTS /= HERMITE_WEIGHTS.sum()
MIN_NORMAL_STD_LIMIT = 1.5  # a factor of 12 at either end of a 90% interval
MAX_LOG_STD = 5.0  # beyond which a log-normal's variance would overflow sooner than it would inform
MIN_RELATIVE_VARIANCE = 1e-12  # below which the gamma and negative binomial quantiles lose their digits


class Prediction(NamedTuple):
    """Of one output at n rows."""

    mean: Floats  # (n, 1)
    stds: StandardDeviations  # (n, 1) each: on the log scale, and for the rows' weights
    weight: Floats  # (n, 1): the rows' `sample_weight`
    uncertainty: PredictiveUncertainty

    @property
    def latent_std(self) -> Floats:
        """(n, 1): that of log(mean), without the noise."""
        validated, normal, noise = self.stds
        return np.sqrt(np.maximum(validated**2 - noise**2, 0) + normal**2).clip(max=self.max_std)

    @property
    def max_std(self) -> float:
        """Or one outlying input would get an interval of many more decades than y has ever spanned."""
        return float(np.clip(self.uncertainty.spread[0], MIN_NORMAL_STD_LIMIT, MAX_LOG_STD))


@dataclass(frozen=True)
class Observations(ABC):
    name: ClassVar[str]  # in a saved file

    noise_std: float  # its RMS over the training rows, in the units of y

    @abstractmethod
    def compute_quantiles(self, prediction: Prediction, scores: Floats) -> Floats:
        """(n, q), at the probabilities of standard normal scores (n, q) or (1, q)."""

    @abstractmethod
    def compute_std(self, prediction: Prediction) -> Floats:
        """(n, 1)"""


@dataclass(frozen=True)
class PositiveObservations(Observations):
    """log(y) has the distribution of the validation residuals, about log(mean) - bias * its noise variance."""

    name = "positive"

    bias: float  # 1/2 for a log-normal

    def compute_quantiles(self, prediction: Prediction, scores: Floats) -> Floats:
        validated, normal, noise = prediction.stds
        normal = np.minimum(normal, prediction.max_std)
        offsets = prediction.uncertainty.compute_offsets(scores[:, None], validated, normal)[:, 0]
        return compute_exponential(np.log(prediction.mean) + offsets - self.bias * noise**2)

    def compute_std(self, prediction: Prediction) -> Floats:
        stds = prediction.stds._replace(validated=prediction.stds.validated.clip(max=MAX_LOG_STD))
        ratios = self.compute_quantiles(prediction._replace(mean=np.ones(1), stds=stds), HERMITE_SCORES[None])
        variance = (ratios - ratios @ HERMITE_WEIGHTS[:, None]) ** 2 @ HERMITE_WEIGHTS[:, None]
        return prediction.mean * np.sqrt(variance)


@dataclass(frozen=True)
class CountObservations(Observations):
    """y times its weight is negative binomial: a Poisson count, whose mean has a gamma distribution."""

    name = "count"

    overdispersion: float  # the squared coefficient of variation of that gamma distribution, among the data

    def compute_quantiles(self, prediction: Prediction, scores: Floats) -> Floats:
        expected_count = prediction.mean * prediction.weight
        shape = 1 / self._compute_mixing_variance(prediction)
        probabilities = special.ndtr(scores).clip(1e-300, 1 - 1e-15)
        success_probability = np.minimum(shape / (shape + expected_count), 1 - 1e-16)
        return stats.nbinom.ppf(probabilities, shape, success_probability.clip(1e-12)) / prediction.weight

    def compute_std(self, prediction: Prediction) -> Floats:
        poisson_std = np.sqrt(prediction.mean / prediction.weight)
        return np.hypot(poisson_std, prediction.mean * np.sqrt(self._compute_mixing_variance(prediction)))

    def _compute_mixing_variance(self, prediction: Prediction) -> Floats:
        # A gamma distribution of a variance over 1 has its mode at zero, so that its intervals would narrow again.
        return np.expm1(prediction.latent_std**2).clip(max=1).clip(max(self.overdispersion, 1e-6))


@dataclass(frozen=True)
class ZeroInflatedObservations(Observations):
    """y is zero with the probability exp(-event rate), and otherwise gamma, with Tweedie's variance in all."""

    name = "zero_inflated"

    power: float
    reference_mean: float
    dispersion: float  # the squared coefficient of variation at that mean, for a weight of 1
    event_rate: float  # likewise
    event_exponent: float  # of the mean, to which that rate is proportional. It is 2 - power for a Tweedie distribution

    def compute_quantiles(self, prediction: Prediction, scores: Floats) -> Floats:
        relative_variance = self._compute_relative_variance(prediction)
        # The first bound is the least for which the positive part's variance is not negative.
        rate = self.event_rate * prediction.weight * (prediction.mean / self.reference_mean) ** self.event_exponent
        positive_probability = np.maximum(1 / (1 + relative_variance), -np.expm1(-rate))
        shape = 1 / np.maximum(positive_probability * (1 + relative_variance) - 1, MIN_RELATIVE_VARIANCE)
        upper_tail = np.minimum(special.ndtr(-scores) / positive_probability, 1)
        return special.gammainccinv(shape, upper_tail) / shape * prediction.mean / positive_probability

    def compute_std(self, prediction: Prediction) -> Floats:
        return prediction.mean * np.sqrt(self._compute_relative_variance(prediction))

    def _compute_relative_variance(self, prediction: Prediction) -> Floats:
        noise = self.dispersion * (prediction.mean / self.reference_mean).clip(1e-100) ** (self.power - 2)
        latent = np.expm1(prediction.latent_std**2).clip(max=1)
        return np.maximum(noise / prediction.weight + latent, MIN_RELATIVE_VARIANCE)


@dataclass(frozen=True)
class NoiseFreeObservations(Observations):
    """The mean itself, whose logarithm is normal. It is never saved."""

    def compute_quantiles(self, prediction: Prediction, scores: Floats) -> Floats:
        return compute_exponential(np.log(prediction.mean) + prediction.latent_std * scores)

    def compute_std(self, prediction: Prediction) -> Floats:
        variance = prediction.latent_std**2
        return prediction.mean * np.sqrt(np.expm1(variance) * np.exp(variance))
