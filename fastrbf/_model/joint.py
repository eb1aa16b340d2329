"""The joint distribution of predictions: their standard deviations, and a Gaussian process's correlations."""

import numpy as np

from fastrbf._model.model import Model
from fastrbf._model.predictive import clip_observations, convert_draws, predict_with_std
from fastrbf._runtime import memory
from fastrbf._runtime.threads import limit_blas_threads
from fastrbf._types import Floats


def compute_covariance(model: Model, codes: Floats, with_noise: bool, n_jobs: int | None) -> tuple[Floats, Floats]:
    """The mean (n, k), and the covariance (n, n, k) of each output."""
    _require_memory(len(codes), len(model.low))
    mean, roots, latent, noise = _decompose_distribution(model, codes, with_noise, n_jobs)
    result = np.empty((len(codes), *mean.shape))
    diagonal = np.arange(len(codes))
    for j in range(mean.shape[1]):
        if j < len(roots):
            correlation = roots[j] @ roots[j].T
        result[..., j] = np.outer(latent[:, j], latent[:, j]) * correlation
    result[diagonal, diagonal] += noise**2
    return mean, result


def draw_samples(
    model: Model, codes: Floats, count: int, with_noise: bool, rng: np.random.RandomState, n_jobs: int | None
) -> Floats:
    """(n, k, count)"""
    _require_memory(len(codes), len(model.error_bars))
    mean, roots, latent, noise = _decompose_distribution(model, codes, with_noise, n_jobs)
    output_roots = [roots[j % len(roots)] for j in range(mean.shape[1])]
    correlated_draws = np.stack([root @ rng.standard_normal((root.shape[1], count)) for root in output_roots], axis=1)
    offsets = latent[..., None] * correlated_draws + noise[..., None] * rng.standard_normal(correlated_draws.shape)
    if not (with_noise or model.has_log_link):
        return clip_observations(model, mean[..., None] + offsets)
    # A Gaussian copula, which gives each row the quantiles of `compute_quantiles`.
    scores = offsets / np.maximum(np.hypot(latent, noise), 1e-300)[..., None]
    return clip_observations(model, convert_draws(model, codes, scores, with_noise, n_jobs))


def _require_memory(n: int, k: int) -> None:
    memory.check_available(
        8.0 * n * n * (3 * k + 4), f"The covariance of {n:,} rows", "Pass fewer rows, or use return_std."
    )


def _decompose_distribution(
    model: Model, codes: Floats, with_noise: bool, n_jobs: int | None
) -> tuple[Floats, list[Floats], Floats, Floats]:
    """The mean, a root of each output's correlations, and the standard deviations of the function and the noise."""
    mean, total = np.moveaxis(predict_with_std(model, codes, n_jobs), -1, 0)
    latent = predict_with_std(model, codes, n_jobs, with_noise=False)[..., 1]
    embedding = model.embedding
    X = embedding(embedding.complete_rows(codes)[:, 0] if embedding.find_unknown(codes).any() else codes)
    with limit_blas_threads():
        roots = [uncertainty.compute_correlation_root(X) for uncertainty in model.error_bars]
    if not with_noise:
        return mean, roots, latent, np.zeros(mean.shape)
    latent = np.minimum(latent, total) if model.has_log_link else latent
    min_noise = np.concatenate([uncertainty.min_noise for uncertainty in model.error_bars])
    noise = np.maximum(np.sqrt(np.maximum(total - latent, 0)) * np.sqrt(total + latent), np.minimum(min_noise, total))
    scale = total / np.maximum(np.hypot(latent, noise), 1e-300)
    return mean, roots, scale * latent, scale * noise
