"""A robust likelihood for outputs that share units.

They share the rows' weights too, so an outlier in one output cannot be downweighted. It is replaced instead by the
pseudo-observation f + w r, for its held-out residual r and the likelihood's weight w. Least squares on those has the
same fixed point as least squares with the weights. But each carries the error of f, which only noise can hide.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fastrbf._data.sample import Sample
from fastrbf._data.table import Block
from fastrbf._data.weights import compute_moments
from fastrbf._learners.network.optimizer import NOISE_FREE_ERROR
from fastrbf._learners.options import Options
from fastrbf._likelihoods.base import WeightFunction
from fastrbf._model.model import Component
from fastrbf._model.support import find_nearest
from fastrbf._pipeline.dependence import MAX_TEST_ROWS
from fastrbf._pipeline.fields.reduced_rank import ReducedRankModel
from fastrbf._pipeline.preparation import EncodedData
from fastrbf._pipeline.reweighting import View
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

MAX_ROUNDS = 6  # of winsorising and fitting again
MIN_GAIN = 0.1  # in the median residual, for another round
# A weight this low at a row and at most of its nearest neighbours suggests a bias of the shared fit, not outliers.
LOW_WEIGHT = 0.5
NEIGHBOUR_COUNT = 3
MAX_FAILURES = 2  # separate fits that find only outliers there, beyond those that find a bias

type FitOutput = Callable[[int, Budget], Component]  # under the robust likelihood


@dataclass(frozen=True, eq=False)
class _Winsorizer:
    """Predicts mean + sum(networks) @ loadings, except for the outputs that have separate fits."""

    networks: list[RBFNetwork]
    loadings: Floats
    mean: Floats
    compute_weights: WeightFunction = np.ones_like
    separate_fits: dict[int, Component] = field(default_factory=dict)

    def predict(self, X: Floats) -> Floats:
        scores = sum((network(X, n_jobs=1) for network in self.networks), np.zeros((len(X), len(self.loadings))))
        predicted = self.mean + scores @ self.loadings
        for output, component in self.separate_fits.items():
            predicted[:, output] = component.predict(X, 1)
        return predicted

    def winsorize(self, y: Floats, predicted: Floats) -> Floats:
        weights = self.compute_weights(y - predicted)
        return np.where(weights < 1, predicted + weights * (y - predicted), y)


def winsorize_outputs(data: EncodedData, fit_output: FitOutput, options: Options, budget: Budget) -> EncodedData | None:
    """The data with pseudo-observations as targets, or None if they are noise-free."""
    likelihood = options.likelihood
    sample = data.sample
    y = likelihood.clip_targets(sample.y)
    winsorizer = None
    previous_error = np.inf
    for _ in range(MAX_ROUNDS):
        y_std = compute_moments(y)[1]
        result = _fit_shared_units(sample._replace(y=y), y_std, options, budget.for_preliminary_stage())
        if result is None:  # there was no time
            break
        winsorizer, predicted = result
        residuals = sample.y - predicted
        error = np.median(np.abs(residuals[:, y_std > 0]) / y_std[y_std > 0]) if y_std.any() else 0
        if error**2 < NOISE_FREE_ERROR / 4:  # a median absolute residual is about half an RMSE
            return None
        winsorizer = replace(winsorizer, compute_weights=likelihood.create_weight_function(residuals, y_std))
        y = winsorizer.winsorize(sample.y, predicted)
        if error > (1 - MIN_GAIN) * previous_error:
            break
        previous_error = error

    source = None
    if winsorizer:
        separate_fits = _refit_biased_outputs(sample, predicted, winsorizer.compute_weights, fit_output, budget)
        winsorizer = replace(winsorizer, separate_fits=separate_fits)
        for output, component in separate_fits.items():
            predicted[:, output] = component.predict(sample.X, 1)
        y = winsorizer.winsorize(sample.y, predicted)
        source = data.source and data.source._replace(view=partial(_winsorize_block, data.source.view, winsorizer))
    statistics = data.statistics._replace(y_min=y.min(axis=0), y_max=y.max(axis=0))
    return replace(data, statistics=statistics, sample=sample._replace(y=y), source=source)


def _refit_biased_outputs(
    sample: Sample, predicted: Floats, compute_weights: WeightFunction, fit_output: FitOutput, budget: Budget
) -> dict[int, Component]:
    """Separate robust fits for outputs with a feature that the shared units cannot represent, such as a peak."""
    X = sample.X[:MAX_TEST_ROWS]
    y = sample.y[:MAX_TEST_ROWS]
    if len(X) <= NEIGHBOUR_COUNT:
        return {}
    Z = X / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    neighbours = find_nearest(Z, Z, NEIGHBOUR_COUNT, exclude_self=True)

    def count_clustered_rows(residuals: Floats) -> Indices:
        signs = (np.sign(residuals) * (compute_weights(residuals) < LOW_WEIGHT)).astype(np.int8)
        return (signs * signs[neighbours].sum(axis=0) > NEIGHBOUR_COUNT / 2).sum(axis=0)

    residuals = y - predicted[:MAX_TEST_ROWS]
    counts = count_clustered_rows(residuals)
    separate_fits: dict[int, Component] = {}
    for attempt, output in enumerate(np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()):
        if attempt >= MAX_FAILURES + 2 * len(separate_fits) or budget.deadline.passed():
            break
        component = fit_output(output, budget.for_preliminary_stage())
        residuals[:, output] = y[:, output] - component.predict(X, 1)
        if count_clustered_rows(residuals)[output] < counts[output]:
            separate_fits[output] = component
    return separate_fits


def _fit_shared_units(
    sample: Sample, y_std: Floats, options: Options, budget: Budget
) -> tuple[_Winsorizer, Floats] | None:
    """Also gives the predictions (n, k), which are out of sample at every row."""
    scale = np.where(y_std > 0, y_std, 1)  # so that every output counts alike
    model = ReducedRankModel(sample._replace(y=sample.y / scale), np.arange(len(scale)), options, budget)
    if not model.fits:
        return None
    components = model.components
    weights = model.compute_weights()
    networks = [fit.network._combine_outputs(np.diag(row)) for fit, row in zip(model.fits, weights, strict=True)]
    winsorizer = _Winsorizer(networks, components.axes * components.scale * scale, components.mean * scale)
    predicted = winsorizer.predict(sample.X)
    held_out_scores = model.scores[model.rows] - model.compute_residuals()
    predicted[model.rows] = winsorizer.mean + held_out_scores @ winsorizer.loadings
    return winsorizer, predicted


def _winsorize_block(view: View, winsorizer: _Winsorizer, block: Block) -> tuple[Floats, Floats]:
    y, weight = view(block)
    return winsorizer.winsorize(y, winsorizer.predict(np.ascontiguousarray(block.X, np.float64))), weight
