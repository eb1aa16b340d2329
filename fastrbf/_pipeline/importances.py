"""How much each of the user's columns matters to a model."""

from functools import partial

import numpy as np

from fastrbf._data.sample import Sample
from fastrbf._data.weights import compute_moments, compute_rms
from fastrbf._input.columns import Kind
from fastrbf._model.model import Model, Validation
from fastrbf._pipeline.screening import create_column_swapper
from fastrbf._types import Floats

ROWS = 256  # at which the gradients are evaluated
MAX_NUMBERS = 1 << 17  # rows times outputs
SWAPS = 2048  # predictions for all the columns that need them, but each gets at least a quarter of `ROWS`


def compute_importances(model: Model, codes: Sample, ranges: Floats, cores: int) -> Floats:
    """(d,), summing to 1: the root mean square of each column's slope times its spread. Every output counts alike.

    A category has no gradient, nor has a missing value, and a cycle's says little about its spread. They take the
    change from another row's value instead, as do other columns with a nonlinear transform, and dates with detail.
    """
    X = codes.X[codes.offsets[: np.clip(MAX_NUMBERS // len(ranges), 16, ROWS)]]
    unit = np.where(ranges > 0, ranges, 1)
    embedding = model.embedding
    numeric = model.embedding.schema.numeric
    spreads = np.zeros(X.shape[1])
    spreads[numeric] = compute_moments(embedding.apply_transforms(X))[1][: len(numeric)]
    changes = model.compute_derivatives(X, 1, cores) * spreads / unit[:, None]
    sizes = compute_moments(changes.reshape(-1, X.shape[1]), centred=False)[1]
    used_categories = [column for column in embedding.schema.categories if embedding.schema.levels[column]]
    transformed = [column for item in embedding.transforms[1:] if item.is_nonlinear for column in item.columns]
    if model.validation == Validation.TIME:
        transformed += [column for column in numeric if embedding.schema.kinds[column] == Kind.DATE]
    nonlinear = dict.fromkeys([*used_categories, *numeric[embedding.imputation.knows_missing], *transformed])
    if swapped := [column for column in nonlinear if embedding.is_separable(column)]:
        Z = embedding(X[: max(ROWS // 4, SWAPS // len(swapped))])
        compute_change = create_column_swapper(
            partial(model.predict_embedded, n_jobs=cores), partial(model.compute_embedded_gradients, n_jobs=cores), Z
        )
        other_rows = np.roll(Z, 1, axis=0)
        for column in swapped:
            sizes[column] = compute_rms(
                (compute_change(embedding.find_columns(column), other_rows) / unit).ravel()
            ) / np.sqrt(2)
    return sizes / (sizes.sum() or 1)
