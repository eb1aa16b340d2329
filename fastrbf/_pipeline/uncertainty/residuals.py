"""What the validation residuals say: how much is noise, how far the posterior is off in scale, and their shape."""

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from fastrbf._model.residual_shape import (
    NODES,
    QUADRATURE_SCORES,
    QUADRATURE_WEIGHTS,
    ResidualShape,
    interpolate_quantiles,
)
from fastrbf._types import Floats, Indices

NOISE_RATIOS = np.logspace(-4, 4, 49)  # candidates for the factor on the noise, over that on the posterior variance
LOG_FACTOR_STD = 1.0  # the prior standard deviation of the logarithm of each factor
SIGNIFICANCE = 2  # standard errors of the correlation between weights and residuals
PRIOR_ROWS = 10  # residuals that the kernel's own scale counts as
# Of the rows times the mean squared distance from normal quantiles. Normal residuals give about a third of this.
NORMALITY_THRESHOLD = 3.0


def compute_design_effects(residuals: Floats, group: Indices) -> Floats:
    """(n,): how many residuals of each row's group carry the information of one independent residual."""
    counts = np.bincount(group)
    sums = np.bincount(group, residuals)
    squares = np.bincount(group, residuals**2)
    correlation = (sums**2 - squares).sum() / ((counts - 1) @ squares or 1)
    return 1 + (counts[group] - 1) * np.clip(correlation, 0, 1)


def are_weights_precisions(magnitudes: Floats, weight: Floats) -> bool:
    """Whether the residuals' magnitudes (n,) fall significantly as the weight rises. If not, weights are counts."""
    log_weight = np.log(weight) - np.log(weight).mean()
    log_magnitudes = np.log(magnitudes) - np.log(magnitudes).mean()
    return bool(log_weight @ log_magnitudes < -SIGNIFICANCE * np.linalg.norm(log_weight) * log_magnitudes.std())


def fit_variance_factors(
    magnitudes: Floats, noise: Floats, variances: Floats, weight: Floats, is_noise_known: bool
) -> tuple[Floats, Floats]:
    """The a and b, (k,) each, for which magnitudes^2 (n, k) are about a noise + b variances, with both of those (n,).

    Each has a log-normal prior about 1. The `weight` (n,) adds up to the number of independent residuals.
    A known noise is (n, k), and keeps its factor of 1.
    """
    count = weight.sum()
    fractions = weight / count
    shrinkage = count / (count + PRIOR_ROWS)
    if is_noise_known:
        return np.ones(magnitudes.shape[1]), _fit_factor_beside_noise(magnitudes, noise, variances, weight)
    inverse_stds = 1 / np.sqrt(NOISE_RATIOS[:, None] * noise + variances)
    log_factors = np.log(inverse_stds**2 @ (fractions[:, None] * magnitudes**2))
    # The ratio is chosen by a Laplace likelihood, which is robust to an outlier.
    log_scales = np.log(inverse_stds @ (fractions[:, None] * magnitudes))
    loss = count * (log_scales - (np.log(inverse_stds) @ fractions)[:, None])
    log_ratios = np.log(NOISE_RATIOS)[:, None]
    loss += ((log_factors + log_ratios) ** 2 + log_factors**2) / (2 * LOG_FACTOR_STD**2)
    probabilities = softmax(-loss, axis=0)
    # The ratio of the posterior means of a and b. Beside much noise, that of b exceeds its mode.
    probabilities *= np.exp(log_factors - log_factors.max(axis=0))
    ratio = NOISE_RATIOS @ probabilities / probabilities.sum(axis=0)
    factor = (fractions @ (magnitudes**2 / (ratio * noise[:, None] + variances[:, None]))) ** shrinkage
    return ratio * factor, factor


def _fit_factor_beside_noise(magnitudes: Floats, noise: Floats, variances: Floats, weight: Floats) -> Floats:
    """The posterior mean, on a grid about each output's estimate without any noise."""
    fractions = weight / weight.sum()
    max_factor = fractions @ (magnitudes**2 / variances[:, None])
    log_factors = np.log(max_factor * NOISE_RATIOS[NOISE_RATIOS < 10, None])
    loss = log_factors**2 / (2 * LOG_FACTOR_STD**2)
    for index, log_factor in enumerate(log_factors):
        total = noise + np.exp(log_factor) * variances[:, None]
        loss[index] += weight @ (np.log(total) + magnitudes**2 / total) / 2
    return (softmax(-loss, axis=0) * np.exp(log_factors)).sum(axis=0)


def fit_shape(scores: Floats, weight: Floats) -> tuple[ResidualShape, float]:
    """Of standardised residuals (n, k), pooled over the outputs, and the standard deviation that it was divided by.

    Their quantiles are shrunk toward normal ones by the James-Stein rule, so that chance leaves them normal.
    """
    count = weight.sum()
    scale = float(np.sqrt(np.average(scores**2, axis=0, weights=weight).mean())) or 1.0
    order = np.argsort(scores, axis=None)
    masses = weight[order // scores.shape[1]] / scores.shape[1]
    # A new score falls below the i-th of n with probability i / (n + 1). Beyond them, the tails are normal.
    probabilities = (np.cumsum(masses) + (1 - masses) / 2) / (count + 1)
    normal_limits = ndtri(probabilities[[0, -1]])
    quantiles = (
        np.interp(ndtr(NODES), probabilities, scores.ravel()[order] / scale) + NODES - NODES.clip(*normal_limits)
    )
    quantiles, std = _standardize_quantiles(quantiles)
    distance = (
        count * QUADRATURE_WEIGHTS @ (interpolate_quantiles(quantiles, QUADRATURE_SCORES) - QUADRATURE_SCORES) ** 2
    )
    fraction = 1 - NORMALITY_THRESHOLD / max(distance, NORMALITY_THRESHOLD)
    quantiles, std = _standardize_quantiles(fraction * std * quantiles + (1 - fraction) * NODES)
    return ResidualShape(np.maximum.accumulate(quantiles)), scale**fraction * std


def _standardize_quantiles(quantiles: Floats) -> tuple[Floats, float]:
    values = interpolate_quantiles(quantiles, QUADRATURE_SCORES)
    mean = QUADRATURE_WEIGHTS @ values
    std = float(np.sqrt(QUADRATURE_WEIGHTS @ (values - mean) ** 2))
    return (quantiles - mean) / std, std
