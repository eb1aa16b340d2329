"""Observed gradients, in which NaN marks a slope that is unknown."""

import warnings

import numpy as np

from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._transforms.operations import differentiate_operations
from fastrbf._types import Floats, Indices


def average_known_gradients(gradients: Floats, weight: Floats, offsets: Indices) -> Floats:
    """The weighted mean of the known slopes in each run of rows. The runs begin at `offsets`."""
    weights = (~np.isnan(gradients).T * weight).T
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(weights * np.nan_to_num(gradients), offsets) / np.add.reduceat(weights, offsets)


def encode_gradients(gradients: Floats, codes: Floats, embedding: FeatureEncoder) -> Floats:
    """(n, k, width), from (n, k, d). A category has no gradient, and an incomplete row has it at an unknown x."""
    numeric = embedding.schema.numeric
    is_missing = np.isnan(codes[:, numeric])
    is_complete = ~(is_missing & ~is_missing.all(axis=0)).any(axis=1)
    sources, rates, _ = differentiate_operations(embedding.operations, codes[is_complete], embedding.transformed_width)
    # A periodic column has two outputs, between which the slope is divided so that it is zero across the circle.
    result = np.full((*gradients.shape[:2], embedding.width), np.nan)
    kept = embedding.projection.kept if embedding.projection else np.arange(embedding.width)
    for column in numeric:
        positions = np.flatnonzero(sources[kept] == column)
        tangents = rates[:, None, kept[positions]]
        with np.errstate(invalid="ignore"):
            factors = tangents / np.square(tangents).sum(axis=-1, keepdims=True)
        slopes = gradients[:, :, column][is_complete, :, None] * factors
        result[np.flatnonzero(is_complete)[:, None], :, positions] = slopes.swapaxes(1, 2)
    if np.isnan(result).all():
        message = "gradients has no effect: each is NaN, or in a category, or in a row with a missing value."
        warnings.warn(message, stacklevel=5)
    return result
