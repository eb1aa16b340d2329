"""Continue an earlier model's members.

Its networks have seen most of the rows, so none can be held out, and each one's earlier error stands in for validation.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import FOLD_COUNT, Split
from fastrbf._data.weights import clip_weights, compute_moments, compute_rms
from fastrbf._learners import shared_units
from fastrbf._learners.gaussian_process.kriging import MAX_POINTS, Kriging
from fastrbf._learners.interface import Fit, Learner
from fastrbf._learners.network import initialization
from fastrbf._learners.network.all_rows import AllRows
from fastrbf._learners.network.growth import NetworkLearner
from fastrbf._learners.network.optimizer import OptimizerSettings, State
from fastrbf._learners.network.refit import NetworkFit
from fastrbf._learners.options import Options
from fastrbf._likelihoods.categorical import expand_class_fractions
from fastrbf._model.model import Component, Member, Model
from fastrbf._pipeline.preparation import EncodedData
from fastrbf._pipeline.problem import Previous, Problem, Target
from fastrbf._pipeline.runs import Plan, Run
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result, Stop

CONTINUED_STEPS = 20  # that a network takes on all the rows
OVERFITTED_STEPS = 2  # for one that already fits them more closely than it first did
MAX_ROWS = 16384  # on which the earlier model is checked
MAX_RMSE_RATIO = 2.0  # to the earlier validation error, above which the model no longer describes the rows
MAX_LOG_LOSS_RATIO = 1.5  # likewise


def is_compatible(previous: Model, data: EncodedData, classes: NDArray[Any] | None, options: Options) -> bool:
    """Whether the model has the same encoded columns, classes and link as this fit."""
    if previous.link:
        return (
            classes is not None
            and np.array_equal(classes, previous.link.classes)
            and data.embedding.matches(previous.embedding)
        )
    output_count = data.sample.y.shape[1]
    if len(previous.low) != output_count:
        raise ValueError(f"y has {output_count} outputs, but warm_start continues a model of {len(previous.low)}.")
    return previous.has_log_link == options.likelihood.has_log_link and data.embedding.matches(previous.embedding)


def can_continue(target: Target, raw: Dataset, options: Options, cores: int) -> bool:
    """Whether the earlier validation error holds for these rows too."""
    assert target.previous
    component = target.previous.component
    # Solving a lattice anew is quicker than training its units.
    if not component.members[0].share or any(member.latticed for member in component.members):
        return False
    if options.is_accurate and component.corrections:  # local detail cannot be validated again
        return False
    if not options.validated:
        return True
    if raw.gradients is not None:  # only rows that no member has seen can tell whether the gradients are right
        return False
    raw = raw.take(slice(MAX_ROWS))
    if target.previous.model.link:
        return not _compute_log_loss(target.previous.model, raw, cores) > MAX_LOG_LOSS_RATIO * component.error
    return _has_same_rmse(target.previous, raw, cores)


def _compute_log_loss(model: Model, raw: Dataset, cores: int) -> float:
    log_probabilities = np.log(model.without_class_weights().predict_embedded(raw.X, cores) + 1e-300)
    return float(-np.average((expand_class_fractions(raw.y) * log_probabilities).sum(axis=1), weights=raw.weight))


def _has_same_rmse(previous: Previous, raw: Dataset, cores: int) -> bool:
    """On all the rows, and on those that lie where the earlier data had none."""
    error = previous.component.error
    residuals = raw.y - previous.component.predict(raw.X, cores)
    weight = clip_weights(raw.weight)
    y_std = compute_moments(raw.y, weight)[1]
    if not compute_rms(residuals, weight) / MAX_RMSE_RATIO <= error <= MAX_RMSE_RATIO * (y_std + raw.noise.std):
        return False
    uncertainty = previous.model.error_bars[previous.function_index] if previous.model.error_bars else None
    is_new = uncertainty.find_new_rows(raw.X) if uncertainty else np.zeros(raw.size, bool)
    if not is_new.any():
        return True
    # Their mean square may exceed the earlier one by chance: by three standard errors, and a little.
    return bool(compute_rms(residuals[is_new], weight[is_new]) <= error * np.sqrt(1.2 + 3 * np.sqrt(2 / is_new.sum())))


def create_plan(previous: Component, problem: Problem) -> Plan:
    options = problem.options
    data = problem.data
    if not (options.validated and options.likelihood.is_quadratic):
        split = Split()
    elif data.size <= MAX_POINTS:
        split = Split.create_k_fold(data.group, FOLD_COUNT)
    else:
        split = Split.create_holdout(data.group, data.X)
    runs = [
        Run(
            _create_learner(member, previous.offset, problem),
            split,
            options.create_rng(1, index),
            index,
            is_essential=True,
        )
        for index, member in enumerate(previous.members)
    ]
    return Plan(split, runs)


def _create_learner(member: Member, offset: float, problem: Problem) -> Learner:
    options = problem.options
    scaling = problem.scaling
    if member.covariance:
        return Kriging(options, scaling.standardize_covariance(member.covariance), refine_rows=0, is_converged=True)
    factor = options.likelihood.gain * member.share
    network = scaling.standardize_network(member.network, factor, offset + problem.latent_mean)
    start = initialization.create_state(network, options, has_slope=False)
    if not options.validated:
        return NetworkLearner(problem.optimizer_settings, start, given=True)
    if options.likelihood.is_quadratic:
        mean_deviance = (member.error / scaling.y_divisor) ** 2
    else:
        mean_deviance = 2 * np.nan_to_num(member.error, nan=0.5)
    return _TrainedNetwork(problem.optimizer_settings, replace(start, error=mean_deviance), member)


@dataclass(frozen=True, eq=False)
class _TrainedNetwork(Learner):
    """A learner that needs only the refit. Its residuals are scaled up to its earlier validation error."""

    settings: OptimizerSettings
    start: State
    member: Member

    def fit(self, data: Dataset, split: Split, budget: Budget, rng: np.random.Generator) -> Fit:
        network = self.start.network
        history = Result(stop=Stop.ENOUGH)
        if not split.size:
            return _ContinuedFit(network, history, settings=self.settings, state=self.start, steps=CONTINUED_STEPS)
        X, y, weight = data.take(split.rows).rows
        residuals = y - network(X, n_jobs=1)
        optimism = np.sqrt(self.start.error) / (compute_rms(residuals, clip_weights(weight)) + 1e-16)
        residuals = max(1, optimism) * residuals
        if self.member.distilled:
            return _StudentFit(network, history, residuals, fit_intercept=self.start.layout.fit_intercept)
        steps = OVERFITTED_STEPS if optimism > self.member.optimism > 1.1 else CONTINUED_STEPS
        return _ContinuedFit(network, history, residuals, settings=self.settings, state=self.start, steps=steps)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ContinuedFit(NetworkFit):
    steps: int

    def refit(self, data: Dataset, table: AllRows | None, budget: Budget) -> Fit:
        return super().refit(data, table, budget.with_steps(min(self.steps, budget.steps)))


@dataclass(frozen=True, eq=False, kw_only=True)
class _StudentFit(Fit):
    """A distilled network has too many parameters to train on the rows, so only its coefficients are updated."""

    fit_intercept: bool

    def refit(self, data: Dataset, table: AllRows | None, budget: Budget) -> Fit:
        network = self.network
        assert network
        data = data.take(slice(MAX_ROWS))
        features = np.vstack([network._compute_design_matrix(data.X), np.full(data.size, self.fit_intercept)])
        residuals = data._replace(y=(data.y - network(data.X, n_jobs=1))[:, None], weight=clip_weights(data.weight))
        update = shared_units.fit_ridge(features, residuals)[0][:, 0]
        return replace(
            self, network=network._with(coef=network.coef + update[:-1], intercept=network.intercept + update[-1])
        )
