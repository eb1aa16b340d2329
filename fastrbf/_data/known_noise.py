"""A known standard deviation for each row becomes one known noise, and weights of 1 / variance."""

from typing import Any, NamedTuple

import numpy as np

from fastrbf._data.parameters import read_noise_stds
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._input.arguments import read_weights
from fastrbf._types import Floats

MIN_STD_RATIO = 1e-6  # to the RMS of the standard deviations: a row with less is pinned just as well by this


class KnownNoise(NamedTuple):
    sample_weight: Floats
    std: float  # of a row that has the mean of those weights
    typical_std: float  # the RMS of the rows' standard deviations


def convert_noise_to_weights(noise: Any, sample_weight: Any) -> KnownNoise:
    stds = read_noise_stds(noise)
    weight = read_weights(1 if sample_weight is None else sample_weight)
    weight = weight if weight.ndim else np.full(len(stds), weight)
    if weight.shape != stds.shape:
        raise ValueError(f"noise has {len(stds):,} rows, but sample_weight has the shape {weight.shape}.")
    is_used = weight > 0
    typical_std = compute_rms(stds[is_used]) if is_used.any() else 0.0
    if not typical_std:
        return KnownNoise(weight, 0.0, 0.0)
    precision = weight / clip_weights(weight[is_used]).mean() / np.maximum(stds / typical_std, MIN_STD_RATIO) ** 2
    return KnownNoise(precision, typical_std / np.sqrt(clip_weights(precision[is_used]).mean()), typical_std)
