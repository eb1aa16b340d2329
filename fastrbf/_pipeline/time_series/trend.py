"""Decide whether the function may depend on the time itself, by the errors of a probe's forecasts.

Blocks that are held out lie between others, so they would keep a drift that is of no use beyond the data.
"""

import numpy as np

from fastrbf._data.weights import clip_weights
from fastrbf._learners import probe
from fastrbf._pipeline.problem import Target
from fastrbf._pipeline.time_series import blocks
from fastrbf._pipeline.time_series.episodes import EpisodeWeights

FORGETTING_FACTOR = 0.8  # on a block's weight for each later one, in a probe that follows a drift
MIN_EVIDENCE = 2.5  # standard errors, by which the best of three probes must lower the error
MAX_ERROR_RATIO = 0.9  # of the squared errors, below which no further evidence is needed


def has_useful_trend(target: Target, episode_weights: EpisodeWeights | None) -> bool:
    """Whether a slope along the time, or a preference for recent rows, improves the forecasts."""
    column = target.time_column
    sample = target.sample.take(target.sample.offsets[: blocks.MAX_ROWS])
    y = probe.summarize_targets(sample.y)
    if column is None or not y.size or not np.ptp(sample.X[:, column]):
        return True
    features = blocks.create_probe_features(sample.X, column)[: 1 - blocks.TREND_DEGREE]
    block = blocks.assign_time_blocks(sample.X[:, column])
    weight = clip_weights(sample.weight)
    test = training = probe.BlockRegression(features, y, weight, block)
    if episode_weights:
        training = probe.BlockRegression(features, y, weight * episode_weights.evaluate(sample.X), block)
    with_slope = np.arange(len(features))
    baseline, *alternatives = (
        blocks.compute_forecast_errors(training, test, indices, factor)
        for factor in (1, FORGETTING_FACTOR)
        for indices in (with_slope[:-1], with_slope)
    )
    return any(
        probe.is_improvement(baseline, errors, MIN_EVIDENCE) or errors.sum() < MAX_ERROR_RATIO * baseline.sum()
        for errors in alternatives
    )
