"""Compare the identity with the log link, by the leave-one-out predictions of ridge regression on a few fixed units.

That costs a small part of any fit. The log link wins if it predicts the mean far better, or predicts it about as well
and describes the noise better.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln
from scipy.stats import nbinom

from fastrbf._data.dataset import Dataset, Noise
from fastrbf._data.sample import Sample
from fastrbf._data.scaling import Scaling
from fastrbf._data.warps import propose_warp
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._learners.shared_units import fit_ridge
from fastrbf._likelihoods.counts import are_counts, estimate_overdispersion
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

MAX_ROWS = 1024
MAX_UNITS = 48
ROWS_PER_UNIT = 3
MAX_LINEAR_FEATURES = 32  # those most correlated with the target
MAX_STANDARD_SCORE = 4.0  # of a feature, so that one outlier does not decide
NEWTON_STEPS = 2, 4  # from log(y); and from the mean, if any y is zero
MAX_WORKING_RESIDUAL = 20.0  # in those steps, times their median magnitude
DECISIVE_ERROR_RATIO = 0.25  # of the log link's squared errors to the identity's, both in the mean and in the median
MAX_ERROR_EXCESS = 2.5  # standard errors, by which the log link's squared error may be the larger
MAX_ERROR_RATIO = 1.25  # likewise, if a few rows make that standard error large
# For each row, of the log link's log density over the normal one. The second applies if most of y is noise. If it is
# not, the residuals are mostly what these few units miss, and the log link may cost accuracy where y is large.
MIN_DENSITY_GAINS = 0.3, 0.1
MIN_NOISE_FRACTION = 0.6  # of the variance of y
MIN_ZERO_NOISE_FRACTION = 0.4  # likewise, for zeros among other numbers to be noise, and not a plateau
MIN_NOISE_ROWS = 30  # with fewer, a peak that is not resolved looks like skewed noise
MIN_SKEWNESS = 1.0  # of their residuals
POWERS = np.linspace(1, 2, 11)


class Comparison(NamedTuple):
    prefers_log_link: bool
    # Minus the normal log likelihood, with a variance proportional to the mean to each of `POWERS`.
    power_losses: Floats


def compare_links(sample: Sample, weight_factor: float) -> Comparison:
    # The rows of one input are adjacent, so the first rows might be of few inputs.
    rows = np.arange(sample.size)
    if sample.size > MAX_ROWS:
        rows = np.random.default_rng(0).choice(sample.size, MAX_ROWS, replace=False)
    weight = clip_weights(sample.weight[rows])
    mean = compute_moments(sample.y, clip_weights(sample.weight))[0]
    y = sample.y[rows] / mean
    if len(rows) < 2 * ROWS_PER_UNIT or not np.ptp(y):  # with a positive mean, these are very rare events
        return Comparison(not y.any(), 0 * POWERS)
    data = Dataset(sample.X[rows], y, weight, np.ones(len(y)), np.arange(len(y)), weight, Noise())
    features = _create_features(data)
    identity_errors = y - _fit_ridge(features, data, y, weight)[1]
    log_link_mean = _fit_log_link(features, data)
    errors = y - log_link_mean

    squares = weight * np.array([identity_errors, errors]) ** 2
    ratios = squares[1].sum() / (squares[0].sum() + 1e-300), np.median(squares[1]) / (np.median(squares[0]) + 1e-300)
    excess = squares[1] - (1 + 1e-6) * squares[0]  # both may be the same constant, but for rounding
    is_as_accurate = excess.sum() <= MAX_ERROR_EXCESS * np.linalg.norm(excess) and ratios[0] <= MAX_ERROR_RATIO
    unexplained = squares.sum(axis=1).min() / (weight @ (y - np.average(y, weights=weight)) ** 2)
    exposure = sample.weight[rows] / weight_factor
    log_densities = None
    if are_counts(sample.y[rows], exposure):
        log_densities = _compute_count_log_densities(y, log_link_mean, mean * exposure)
    elif y.min() > 0:
        log_densities = _compute_gamma_log_densities(y, log_link_mean, weight)
    if log_densities is None:  # a mass at zero cannot be compared with a density
        skewness = np.average(errors**3, weights=weight) / np.average(errors**2, weights=weight) ** 1.5
        fits_noise = unexplained > MIN_ZERO_NOISE_FRACTION and skewness > MIN_SKEWNESS
    else:
        normal = -(1 + np.log(2 * np.pi * (squares[0].mean() + 1e-300) / weight)) / 2
        fits_noise = np.mean(log_densities - normal) > MIN_DENSITY_GAINS[int(unexplained > MIN_NOISE_FRACTION)]
    fits_noise = fits_noise and len(y) >= MIN_NOISE_ROWS
    log_variances = POWERS[:, None] * np.log(log_link_mean)
    dispersions = np.mean(squares[1] / np.exp(log_variances), axis=1)
    # Skewed noise makes squared errors vary more than normal ones, and so tell less.
    pearson_squares = squares[1] / np.exp(log_variances[len(POWERS) // 2]) + 1e-100
    efficiency = min(1, 2 * pearson_squares.mean() ** 2 / (pearson_squares.var() + 1e-300))
    power_losses = efficiency * (len(y) * np.log(dispersions + 1e-300) + log_variances.sum(axis=1)) / 2
    return Comparison(bool(max(ratios) < DECISIVE_ERROR_RATIO or (is_as_accurate and fits_noise)), power_losses)


def _create_features(data: Dataset) -> Floats:
    """(p, n): the columns, and wide units whose widths follow each column's association with the target."""
    scaling = Scaling.from_dataset(data, propose_warp(data.X) if data.X.shape[1] <= MAX_ROWS else None, False, True)
    Z = scaling.standardize_inputs(data.X).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    ranks = np.argsort(np.argsort(data.y, kind="stable")) - (data.size - 1) / 2
    association = np.hypot(ranks @ Z, ranks @ Z**2 / 2) + np.linalg.norm(ranks)
    columns = np.argsort(-association)[:MAX_LINEAR_FEATURES]
    Z = Z[:, columns]
    widths = np.sqrt(association[columns] / association[columns].sum() / 2)
    centers = Z[: min(MAX_UNITS, data.size // ROWS_PER_UNIT)]
    units = RBFNetwork(centers, np.tile(widths, (len(centers), 1)), np.zeros(len(centers)))
    return np.vstack([Z.T, units._compute_design_matrix(Z)])


def _fit_ridge(features: Floats, data: Dataset, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """The fitted and the leave-one-out values."""
    fractions = weight / weight.sum()
    centred = features - (features @ fractions)[:, None]
    coef, residuals = fit_ridge(centred, data._replace(y=(y - fractions @ y)[:, None], weight=weight))
    return fractions @ y + coef[:, 0] @ centred, y - residuals[:, 0]


def _fit_log_link(features: Floats, data: Dataset) -> Floats:
    """The leave-one-out means, by iteratively reweighted least squares: gamma's, or with zeros Poisson's."""
    y = data.y
    has_zeros = y.min() == 0
    limits = np.log([max(y.min(), 1e-4 * has_zeros), y.max()]) + np.array([-1, 1])
    log_mean = np.zeros(len(y)) if has_zeros else np.log(y)
    for _ in range(NEWTON_STEPS[int(has_zeros)]):
        weight = data.weight * np.exp(log_mean * has_zeros)
        steps = y / np.exp(log_mean) - 1
        limit = MAX_WORKING_RESIDUAL * np.sqrt(np.median(weight * steps**2) / weight)
        steps = steps if has_zeros else np.minimum(steps, limit)
        log_mean, held_out = (values.clip(*limits) for values in _fit_ridge(features, data, log_mean + steps, weight))
        shift = np.log(np.average(y / np.exp(log_mean), weights=data.weight * np.exp(log_mean * has_zeros)))
        log_mean += shift  # the best intercept, which a Newton step from log(y) would overshoot
    return np.exp(held_out + shift)


def _compute_gamma_log_densities(y: Floats, mean: Floats, weight: Floats) -> Floats:
    half_deviances = y / mean - 1 - np.log(y / mean)
    shapes = weight / max(2 * np.mean(weight * half_deviances), 1e-12)
    return shapes * (np.log(shapes) - 1 - half_deviances) - gammaln(shapes) - np.log(y)


def _compute_count_log_densities(y: Floats, mean: Floats, count_factor: Floats) -> Floats:
    """Negative binomial, with each count's probability spread over the interval of y that rounds to it."""
    counts = np.round(y * count_factor)
    means = mean * count_factor
    shape = 1 / max(estimate_overdispersion(counts, means), 1e-6)
    # A normal density can exceed 1 over that interval, which is no merit where nearly all counts are zero.
    return nbinom.logpmf(counts, shape, shape / (shape + means)) + np.log(
        count_factor / np.sqrt(np.minimum(2 * np.pi * means, 1))
    )
