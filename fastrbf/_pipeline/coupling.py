"""Regress an output that has missing values on the outputs that were fitted before it, as in co-kriging.

    f_j(x) = sum_i rho_i f_i(x) + delta_j(x)

rho maximises the marginal likelihood of a Gaussian process for delta, and a term is kept if it raises that enough. The
pipeline then fits delta alone. This is the autoregressive model of Kennedy and O'Hagan, in its recursive form.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.scaling import Scaling
from fastrbf._data.table import Block, View
from fastrbf._learners.gaussian_process.hyperparameters import SEARCH_ROWS, HyperparameterSearch
from fastrbf._learners.gaussian_process.solvers import compute_noise_variances
from fastrbf._learners.options import Options
from fastrbf._model.covariance import Posterior
from fastrbf._pipeline.problem import EarlierOutputs, Target
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats
from fastrbf.activations import Matern52

MIN_ROWS = 3  # unique inputs, for a factor and an intercept to leave any residual
MAX_TERMS = 3
MIN_GAIN = 2.5  # in log likelihood, for a term
MAX_STD_RATIO = 0.85  # of delta to the output. A term that explains less needs a decisive gain
MAX_ROUNDS = 3  # of generalised least squares for rho, each after a search for the covariance


class _Discrepancy(NamedTuple):
    loss: float  # minus its log marginal likelihood
    factor: float  # rho
    posterior: Posterior | None  # None if it is constant


def subtract_earlier_outputs(target: Target, options: Options, budget: Budget) -> Target:
    """The target for delta, whose `inherited` function is the rest."""
    earlier = target.earlier
    sample = target.sample
    if not earlier or not options.validated or len(sample.offsets) < MIN_ROWS:
        return target
    data = Dataset.from_replicates(sample._replace(y=options.likelihood.clip_targets(sample.y)), target.noise)
    data = data.take(slice(SEARCH_ROWS))
    candidates = earlier.predict(data.X, budget.cores)
    factors = np.zeros(candidates.shape[1])
    best = _fit_discrepancy(data, 0 * data.y, 0, options, budget)
    for _ in range(MAX_TERMS):
        if not best.posterior or budget.deadline.passed():
            break
        remainder = data._replace(y=data.y - candidates @ factors)
        index = int(np.argmax(_compute_association(candidates, remainder.y, best.posterior) * (factors == 0)))
        if factors[index] or not np.ptp(candidates[:, index]):
            break
        coupled = _estimate_factor(remainder, candidates[:, index], best.posterior, options, budget)
        explains_variance = np.std(remainder.y - coupled.factor * candidates[:, index]) < MAX_STD_RATIO * np.std(
            remainder.y
        )
        if not coupled.loss < best.loss - (MIN_GAIN if explains_variance else _get_decisive_gain(data)):
            break
        best = coupled
        factors[index] = coupled.factor
    if not factors.any():
        return target

    inherited = earlier._replace(loadings=earlier.loadings @ factors[:, None])
    gradients = sample.gradients
    if gradients is not None:
        gradients = gradients - inherited.compute_gradient(sample.X)
    sample = sample._replace(y=sample.y - inherited.predict(sample.X, budget.cores)[:, 0], gradients=gradients)
    source = target.source and target.source._replace(view=partial(_subtract_from_block, target.source.view, inherited))
    return replace(target, sample=sample, source=source, inherited=inherited)


def _estimate_factor(
    data: Dataset, values: Floats, posterior: Posterior, options: Options, budget: Budget
) -> _Discrepancy:
    """The likelihood has local maxima, so rho starts from least squares with each of three forms of delta."""
    ones = np.ones((data.size, 1))
    trends = [ones, np.c_[ones, posterior.points]] if data.size > posterior.points.shape[1] + 2 else [ones]
    scale = np.ptp(values)
    starts = [np.linalg.lstsq(np.c_[(values - values[0]) / scale, trend], data.y)[0][0] / scale for trend in trends]
    starts.append(_solve_factor(values, data.y, posterior))
    fits = [_fit_discrepancy(data, values, start, options, budget) for start in starts]
    best = min(fits, key=lambda fit: fit.loss)
    for _ in range(MAX_ROUNDS):
        if not best.posterior:
            break
        refined = _fit_discrepancy(data, values, _solve_factor(values, data.y, best.posterior), options, budget)
        if not refined.loss < best.loss:
            break
        best = refined
    # The first start leaves the least for delta to predict.
    return best if best.loss < fits[0].loss - _get_decisive_gain(data) else fits[0]


def _get_decisive_gain(data: Dataset) -> float:
    """More than chance would give. Each factor has its own length scale for each column, which overfit few rows."""
    return 2 * MIN_GAIN + min(data.X.shape[1], data.size)


def _fit_discrepancy(data: Dataset, values: Floats, factor: float, options: Options, budget: Budget) -> _Discrepancy:
    raw = data._replace(y=data.y - factor * values)
    scaling = Scaling.from_dataset(raw, None, options.isotropic, options.fit_intercept)
    if not scaling.y_scale:
        return _Discrepancy(-np.inf, factor, None)
    data = scaling.apply(raw)
    covariance, loss = HyperparameterSearch(data, np.arange(data.size), options, budget).fit_first_term(Matern52())
    posterior = Posterior(covariance, data.X, compute_noise_variances(covariance, data))
    observation_count = data.size - options.fit_intercept + data.noise.freedom * (data.noise.std > 0)
    return _Discrepancy(loss + observation_count * np.log(scaling.y_scale), factor, posterior)


def _whiten_columns(columns: Floats, posterior: Posterior) -> Floats:
    """(n, any), less their generalised least-squares means."""
    whitened = posterior.whiten(np.c_[np.ones(len(columns)), columns - columns[0]])
    ones = whitened[:, :1] / np.linalg.norm(whitened[:, 0])
    return whitened[:, 1:] - ones @ (ones.T @ whitened[:, 1:])


def _solve_factor(values: Floats, y: Floats, posterior: Posterior) -> float:
    whitened = _whiten_columns(np.c_[values, y], posterior)
    return float(np.linalg.lstsq(whitened[:, :1], whitened[:, 1])[0][0])


def _compute_association(candidates: Floats, y: Floats, posterior: Posterior) -> Floats:
    """The magnitude of each candidate's correlation with y, after whitening."""
    whitened = _whiten_columns(np.c_[candidates, y], posterior)
    whitened /= np.maximum(np.hypot.reduce(whitened), 1e-300)
    return np.abs(whitened[:, -1] @ whitened[:, :-1])


def _subtract_from_block(view: View, inherited: EarlierOutputs, block: Block) -> tuple[Floats, Floats]:
    y, weight = view(block)
    return y - inherited.predict(np.ascontiguousarray(block.X, np.float64), 1)[:, 0], weight
