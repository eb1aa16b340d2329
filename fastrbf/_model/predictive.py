"""The distribution of a model's new observations. Each function takes the codes of the user's rows."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from fastrbf._model.model import Model
from fastrbf._model.observations import NoiseFreeObservations, Observations, Prediction
from fastrbf._model.uncertainty import StandardDeviations
from fastrbf._runtime.batches import map_batches
from fastrbf._runtime.threads import limit_blas_threads
from fastrbf._types import Floats

STD_ROWS = 4096  # whose standard deviations a thread takes at a time


def predict_with_std(model: Model, codes: Floats, n_jobs: int | None, with_noise: bool = True) -> Floats:
    """(n, k, 2)"""
    mean, stds = _compute_distribution(model, codes, n_jobs, with_noise)
    if model.observations:
        pairs = _pair_observations(model, codes, stds, with_noise, None, n_jobs)
        return np.stack(
            [np.hstack([prediction.mean, item.compute_std(prediction)]) for item, prediction in pairs], axis=1
        )
    return np.stack([mean, np.hypot(stds.validated, stds.normal)], axis=-1)


def compute_quantiles(
    model: Model, codes: Floats, probabilities: Floats, n_jobs: int | None, weight: Floats | None = None
) -> Floats:
    """(n, k, q), of new observations. The variance of a row's noise is inversely proportional to its `weight`."""
    mean, (validated, normal, noise) = _compute_distribution(model, codes, n_jobs, True)
    if weight is not None:
        noise_fraction = (noise / np.maximum(validated, 1e-300)) ** 2
        noise_factor = model.ordinary_weight / weight[:, None]
        validated = validated * np.sqrt(1 - noise_fraction + noise_fraction * noise_factor)
        noise = noise * np.sqrt(noise_factor)
    if model.observations:
        pairs = _pair_observations(model, codes, StandardDeviations(validated, normal, noise), True, weight, n_jobs)
        quantiles = [item.compute_quantiles(prediction, ndtri(probabilities)[None]) for item, prediction in pairs]
        return clip_observations(model, np.stack(quantiles, axis=1))
    parts = zip(model.error_bars, _split_outputs(model, validated), _split_outputs(model, normal), strict=True)
    offsets = [uncertainty.compute_offsets(ndtri(probabilities), *stds) for uncertainty, *stds in parts]
    return clip_observations(model, mean[..., None] + np.hstack(offsets))


def convert_draws(model: Model, codes: Floats, scores: Floats, with_noise: bool, n_jobs: int | None) -> Floats:
    """Draws from standard normal scores (n, k, count). Only a log link needs this without noise."""
    mean, stds = _compute_distribution(model, codes, n_jobs, with_noise)
    if model.observations:
        pairs = enumerate(_pair_observations(model, codes, stds, with_noise, None, n_jobs))
        return np.stack([item.compute_quantiles(rows, scores[:, index]) for index, (item, rows) in pairs], axis=1)
    parts = zip(
        model.error_bars, *map(partial(_split_outputs, model), (scores, stds.validated, stds.normal)), strict=True
    )
    return mean[..., None] + np.hstack([uncertainty.convert_draws(*arrays) for uncertainty, *arrays in parts])


def clip_observations(model: Model, values: Floats) -> Floats:
    """(n, k, any)"""
    return values.clip(model.low[:, None], model.high[:, None]) if model.bounds_intervals else values


def _compute_distribution(
    model: Model, codes: Floats, n_jobs: int | None, with_noise: bool
) -> tuple[Floats, StandardDeviations]:
    """The mean (n, k), and the standard deviations about it. Under a log link, those are of its logarithm."""
    with limit_blas_threads():  # so that the same model always gives the same bits
        with_std = partial(_evaluate_std, model, targets=model.uncertainty_targets, with_noise=with_noise)
    parts = map_batches(lambda rows: model.embedding.average(with_std, rows, _compute_mixture), codes, STD_ROWS, n_jobs)
    return model.clip(parts[..., 0]), StandardDeviations(*np.moveaxis(parts[..., 1:], -1, 0))


def _pair_observations(
    model: Model, codes: Floats, stds: StandardDeviations, with_noise: bool, weight: Floats | None, n_jobs: int | None
) -> list[tuple[Observations, Prediction]]:
    """For each output under a log link: its distribution, and what that needs to know of the rows."""
    mean = model.predict(codes, n_jobs).clip(min=1e-300)
    weight = np.full(len(codes), model.ordinary_weight) if weight is None else weight
    pairs = []
    for index, (item, uncertainty) in enumerate(zip(model.observations, model.error_bars, strict=True)):
        columns = StandardDeviations._make(part[:, [index]] for part in stds)
        prediction = Prediction(mean[:, [index]], columns, weight[:, None], uncertainty)
        pairs.append((item if with_noise else NoiseFreeObservations(0.0), prediction))
    return pairs


def _split_outputs(model: Model, values: Floats) -> list[Floats]:
    """Along axis 1, for each of the `error_bars`."""
    return np.hsplit(values, len(model.error_bars))


def _evaluate_std(model: Model, X: Floats, targets: list[Floats], with_noise: bool) -> Floats:
    values = model.predict_latent(X, 1)
    columns = _split_outputs(model, values if model.has_log_link else model.clip(values))
    if model.is_coupled:
        columns = [component.predict_column(X) for component in model.components]
    stds = [
        uncertainty.compute_stds(X, columns[c], targets[c], with_noise)
        for c, uncertainty in enumerate(model.error_bars)
    ]
    validated, normal, noise = map(np.hstack, zip(*stds, strict=True))
    if model.loadings is not None and model.is_coupled:
        latent = np.hypot(np.sqrt(np.maximum(validated - noise, 0)) * np.sqrt(validated + noise), normal)
        inherited = latent[:, :, None] * (model.loadings - np.eye(len(model.loadings)))
        normal = np.hypot(normal, np.hypot.reduce(inherited, axis=1))
    return np.stack([values, validated, normal, noise], axis=-1)


def _compute_mixture(parts: Floats) -> Floats:
    """The mean and `StandardDeviations` (n, k, 4) of an even mixture of those in (n, K, k, 4)."""
    mean = parts[..., 0].mean(axis=1)
    spreads = parts[..., 1], np.hypot(parts[..., 2], parts[..., 0] - mean[:, None]), parts[..., 3]
    return np.stack([mean, *(np.hypot.reduce(stds, axis=1) / np.sqrt(parts.shape[1]) for stds in spreads)], axis=-1)
