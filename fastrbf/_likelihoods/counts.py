"""Recognise counts, and measure how far they vary beyond Poisson's."""

import numpy as np

from fastrbf._types import Floats

MOMENT_ROUNDS = 3  # of reweighting, for an overdispersion
MAX_COUNT = 1e9  # since all large floats are whole
COUNT_TOLERANCE = 1e-6  # relative, as of float32


def are_counts(y: Floats, weight: Floats) -> bool:
    """Whether each target is a whole number over its `sample_weight`."""
    counts = y * weight
    tolerances = COUNT_TOLERANCE * np.minimum(counts, 1e4)
    return bool(counts.max() < MAX_COUNT and np.all(np.abs(counts - np.round(counts)) <= tolerances))


def estimate_overdispersion(counts: Floats, means: Floats) -> float:
    """b, for the variance mean + b mean^2, by the method of moments with inverse-variance weights."""
    excesses = ((counts - means) ** 2 - counts) / means**2
    overdispersion = 1.0
    for _ in range(MOMENT_ROUNDS):
        overdispersion = max(0, float(np.average(excesses, weights=(means / (1 + overdispersion * means)) ** 2)))
    return overdispersion
