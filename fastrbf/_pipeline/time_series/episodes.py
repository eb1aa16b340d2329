"""Lower the weight of episodes, such as outages, in which the errors are far larger than at other times.

Their rows share one error, so at equal weights they would bias the function for all other times.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrbf._data.table import Block, View
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._learners import probe
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.problem import Target
from fastrbf._pipeline.time_series import blocks
from fastrbf._types import Floats

WINDOW_COUNT = 256  # of equal numbers of rows, in each of which the variance is estimated
MIN_WINDOW_ROWS = 12
USUAL_QUANTILE = 0.75  # of those variances
MAX_USUAL_RATIO = 3.0  # to that quantile, above which a window's weight is inversely proportional to its variance
ROUND_COUNT = 3  # of reweighting
MIN_EVIDENCE = 1.0  # standard errors, by which the weights must lower the error of forecasts
MAX_ERROR_RATIO = 0.9  # of those squared errors. A smaller gain is not worth the bias against rare events


class EpisodeWeights(NamedTuple):
    column: int  # of the time
    edges: Floats  # (windows - 1,)
    factors: Floats  # (windows,)

    def evaluate(self, X: Floats) -> Floats:
        return self.factors[np.searchsorted(self.edges, X[:, self.column])]


def estimate_episode_weights(target: Target) -> EpisodeWeights | None:
    """None unless they improve a probe's forecasts of the later blocks, each from those before it."""
    column = target.time_column
    sample = target.sample.take(target.sample.offsets[: blocks.MAX_ROWS])
    y = probe.summarize_targets(sample.y)
    window_count = min(WINDOW_COUNT, sample.size // MIN_WINDOW_ROWS)
    if column is None or not y.size or window_count < blocks.BLOCK_COUNT or not np.ptp(sample.X[:, column]):
        return None
    time = sample.X[:, column]
    weight = clip_weights(sample.weight)
    features = blocks.create_probe_features(sample.X, column)
    edges = np.unique(np.quantile(time, np.arange(1, window_count) / window_count))
    window = np.searchsorted(edges, time)
    counts = np.bincount(window, None, len(edges) + 1).clip(1)
    factors = np.ones(len(counts))
    for _ in range(ROUND_COUNT):
        residuals = probe.compute_residuals(features, y, weight * factors[window])[:, 0]
        variances = np.bincount(window, weight * residuals**2, len(counts)) / counts
        limit = MAX_USUAL_RATIO * np.quantile(variances, USUAL_QUANTILE)
        if not 0 < limit < variances.max():
            return None
        factors = limit / np.maximum(variances, limit)
    weights = EpisodeWeights(column, edges, factors)

    block = blocks.assign_time_blocks(time)
    features = features[: 1 - blocks.TREND_DEGREE]  # only a line can be extrapolated
    plain, weighted = (
        probe.BlockRegression(features, y, row_weight, block)
        for row_weight in (weight, weight * weights.evaluate(sample.X))
    )
    errors = [blocks.compute_forecast_errors(item, plain, np.arange(len(features))) for item in (plain, weighted)]
    is_better = probe.is_improvement(errors[0], errors[1], MIN_EVIDENCE)
    return weights if is_better and errors[1].sum() < MAX_ERROR_RATIO * errors[0].sum() else None


def apply_episode_weights(target: Target, weights: EpisodeWeights) -> Target:
    sample = target.sample._replace(weight=target.sample.weight * weights.evaluate(target.sample.X))
    source = target.source and target.source._replace(view=partial(_reweight_block, target.source.view, weights))
    return replace(target, sample=sample, source=source)


def remove_episode_weights(ensemble: Ensemble, weights: EpisodeWeights) -> Ensemble:
    """Episodes may recur, so the validation error and the intervals count them in full."""
    sample = ensemble.sample._replace(weight=ensemble.sample.weight / weights.evaluate(ensemble.sample.X))
    error = compute_rms(ensemble.residuals, clip_weights(sample.weight)[ensemble.rows])
    return replace(ensemble, sample=sample, component=replace(ensemble.component, error=error))


def _reweight_block(view: View, weights: EpisodeWeights, block: Block) -> tuple[Floats, Floats]:
    y, weight = view(block)
    return y, weight * weights.evaluate(block.X)
