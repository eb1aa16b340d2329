"""A classifier's link, which moves the probabilities toward even odds away from the data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.anonymization import anonymize_rows, create_anonymous_points
from fastrbf._likelihoods.categorical import add_zero_logit, expand_class_fractions
from fastrbf._model.softmax_link import ClassSupport, SoftmaxLink
from fastrbf._model.uncertainty import Standardizer
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.uncertainty.posteriors import count_pool_rows, sample_farthest_points
from fastrbf._types import Floats

type ClassWeights = Callable[[Floats], Floats]  # from the classes' fractions

RANGE_MARGIN = 0.5  # standard deviations beyond a column's range, within which the logits are not shrunk
SHRINKAGE_RAMP = 3.0  # further standard deviations, at which they are halved
ANCHOR_COUNT = 256  # anonymous points that represent the data, and rows at which the relevance is measured
ROWS_PER_ANCHOR = 4  # from which the anchors are made
MIN_RELEVANCE = 1e-3  # of a column, as a fraction of the most relevant one's
SUPPORT_POINTS = 64  # each of which costs about as much as a unit in a prediction
ROWS_PER_SUPPORT_POINT = 4  # at least, so that most distances are from rows that made no point
RADIUS_MARGIN = 1.05  # on the rows' largest distance to the nearest point
MIN_SUPPORT_RAMP = 0.15  # in standard deviations of the most relevant column, however dense the rows are


def create_softmax_link(
    ensemble: Ensemble, classes: NDArray[Any], compute_class_weights: ClassWeights, cores: int
) -> SoftmaxLink:
    problem = ensemble.problem
    options = problem.options
    standardizer = problem.scaling.standardizer
    # Weights on whole classes shift every row's logits equally, so training could ignore them.
    fractions = np.average(expand_class_fractions(ensemble.sample.y), axis=0, weights=ensemble.sample.weight)
    weighted_fractions = compute_class_weights(fractions) * (fractions if options.fit_intercept else 1)
    anchors = create_anonymous_points(problem.data.X[: ROWS_PER_ANCHOR * ANCHOR_COUNT], ANCHOR_COUNT)

    # A box in which the rows, with a margin, span [-1, 1]. A constant column has no limits.
    columns = standardizer(ensemble.sample.X).T.copy()
    low = columns.min(axis=1) - RANGE_MARGIN
    high = columns.max(axis=1) + RANGE_MARGIN
    half_width = np.where(high - low > 2 * RANGE_MARGIN, (high - low) / 2, 1e12)
    center = standardizer.shift + standardizer.scale * (low + high) / 2
    frame = Standardizer(standardizer.encoder, center, standardizer.scale * half_width)
    relevance = _compute_relevance(ensemble, cores)
    prior = np.log(np.maximum(weighted_fractions, 1e-300))
    return SoftmaxLink(
        classes=classes,
        prior=prior,
        baseline=add_zero_logit(options.likelihood.gain * np.array([problem.latent_mean]))[0],
        anchors=standardizer.shift + problem.scaling.expand_columns(anchors) * standardizer.scale,
        frame=frame,
        ramp=SHRINKAGE_RAMP / half_width / relevance,
        neutral=np.where(weighted_fractions > 0, 0, prior),
        support=_fit_support(ensemble, frame, half_width, relevance) if options.validated else None,
    )


def _fit_support(ensemble: Ensemble, frame: Standardizer, half_width: Floats, relevance: Floats) -> ClassSupport:
    sample = ensemble.sample
    Z = frame(sample.X[sample.offsets[: count_pool_rows(sample.X.shape[1], SUPPORT_POINTS)]])
    metric = half_width * relevance * (np.ptp(Z, axis=0) > 0)
    rows = sample_farthest_points(Z * metric, min(SUPPORT_POINTS, 1 + len(Z) // ROWS_PER_SUPPORT_POINT))[0]
    scale = np.where(metric > 0, metric, 1)
    points = anonymize_rows(Z[rows] * scale, Z * scale) / scale
    distances = np.sqrt(ClassSupport(points, metric, 0, 1).compute_excess(Z)[0])
    radius = RADIUS_MARGIN * float(distances.max())
    return ClassSupport(points, metric, radius, MIN_SUPPORT_RAMP + radius / 2)


def _compute_relevance(ensemble: Ensemble, cores: int) -> Floats:
    """(d,): the RMS gradient of the logits along each column, over the largest.

    Row numbers and dates always leave their range, which should shrink the logits only in proportion to their effect.
    """
    standardizer = ensemble.problem.scaling.standardizer
    X = ensemble.sample.X[:ANCHOR_COUNT]
    networks = [member.network for member in ensemble.component.members]
    if standardizer.encoder:
        X = standardizer.encoder(X)
        networks = [network._with(encoder=None) for network in networks]
    gradients = np.sum([network.gradient(X, cores) for network in networks], axis=0) * standardizer.scale
    magnitudes = np.sqrt(np.square(gradients).reshape(-1, X.shape[1]).mean(axis=0))
    return np.maximum(magnitudes / (magnitudes.max() or 1), MIN_RELEVANCE)
