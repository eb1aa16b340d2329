"""Find out whether a model survives float32, by evaluating it as the exported code would."""

from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from fastrbf._io.scores import Scores, compute_unit_arrays
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._model.model import Model
from fastrbf._transforms.two_sided_warp import TwoSidedWarp
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

ROWS = 128
MAX_ERROR_FRACTION = 0.2  # of the model's validation error, which then grows by 2%
MIN_RELATIVE_KNEE = 1e-5  # of a two-sided warp, over its limit: a hundred units in the last place
MAX_LOGIT_ERROR = 0.01
MAX_STD_FRACTION = 1e-4  # of the outputs' standard deviation, for a model that does not know its error


def require_single_precision(model: Model) -> None:
    for warp in model.embedding.transforms:
        if isinstance(warp, TwoSidedWarp) and np.any(warp.knees < MIN_RELATIVE_KNEE * np.abs(warp.limits)):
            raise ValueError(
                f"Column {warp.columns[0]} crowds at an end of its range more closely than float32 resolves. "
                'Keep dtype="float64", or fit with warp=None.'
            )
    scores = Scores.from_model(model)
    X = model.get_anchors(0)[:ROWS]
    encoding_errors = _compute_encoding_errors(model.embedding, X.shape)
    exact, rounded = np.zeros((2, len(X), len(scores.loadings)))
    with np.errstate(all="ignore"):
        for network, offset in scores.terms:
            columns = slice(offset, offset + network.coef[0].size)
            exact[:, columns] += network(X).reshape(len(X), -1)
            rounded[:, columns] = _add_in_single_precision(network, X + encoding_errors, rounded[:, columns])
        outputs = exact @ scores.loadings + scores.mean
        rounded = np.float32(rounded @ scores.loadings + scores.mean)
        if model.has_log_link:
            outputs = np.exp(outputs)
            rounded = np.exp(rounded)
        errors = np.sqrt(np.mean((rounded - outputs) ** 2, axis=0))
    if model.link:
        allowed = np.full(len(errors), MAX_LOGIT_ERROR)
    else:
        allowed = np.where(
            np.isnan(model.validation_error),
            MAX_STD_FRACTION * outputs.std(axis=0),
            MAX_ERROR_FRACTION * model.validation_error,
        )
    resolution = 1e-7 * np.abs(outputs).max(axis=0)
    failed = np.flatnonzero(~(errors <= np.where(allowed == 0, resolution, allowed)))
    if len(failed):
        raise ValueError(
            f"In float32, rounding would add an error of {errors[failed[0]]:.2g}, where {allowed[failed[0]]:.2g} would "
            "be harmless. Export model.compress(n_units), whose coefficients are smaller; subtract any large offset "
            'from the columns before fitting; or keep dtype="float64".'
        )


def _compute_encoding_errors(embedding: FeatureEncoder, shape: tuple[int, ...]) -> Floats:
    """What rounding the user's columns and the transforms' constants adds to embedded rows."""
    if len(embedding.transforms) == 1 and not embedding.projection:
        return np.zeros(shape)
    projection = embedding.projection and _round_arrays(embedding.projection)
    with np.errstate(all="ignore"):
        rounded = replace(embedding, transforms=tuple(map(_round_arrays, embedding.transforms)), projection=projection)
        return np.resize(rounded(np.float32(embedding.draws)) - embedding(embedding.draws), shape)


def _round_arrays(item: Any) -> Any:
    """A dataclass, with its arrays of floats rounded to float32."""
    limit = np.finfo(np.float32).max
    arrays = {field.name: np.asarray(getattr(item, field.name)) for field in fields(item)}
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    return replace(item, **{name: np.float64(np.float32(array.clip(-limit, limit))) for name, array in floats.items()})


def _add_in_single_precision(network: RBFNetwork, X: Floats, total: Floats) -> Floats:
    """total + network(X), (n, outputs), with every number and each partial sum rounded."""
    single = partial(np.array, dtype=np.float32)
    U = single(X)
    if encoder := network.encoder:
        U = single(replace(encoder, origin=single(encoder.origin), knee=single(encoder.knee))(U))
    origin, centers, widths = compute_unit_arrays(network)
    Z = U if network.transform is None else (U - single(origin)) @ single(network.transform).T
    squares = sum(np.square((Z[:, [k]] - single(centers[:, k])) * single(widths[:, k])) for k in range(X.shape[1]))
    distances = np.nan_to_num(np.sqrt(squares), nan=1e30, posinf=1e30)
    values = single(RBFNetwork([[0]], [1], [1], network.activation)(distances.reshape(-1, 1))).reshape(distances.shape)
    total = single(total)
    total += single(network.intercept)
    if network.slope is not None:
        total += U @ single(network.slope).reshape(X.shape[1], -1)
    for value, coef in zip(values.T, single(network.coef), strict=True):
        total += np.outer(value, coef)
    return total
