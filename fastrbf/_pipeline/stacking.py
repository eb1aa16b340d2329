"""Stacking: weight the base models by how well their combination predicts rows that they did not see.

Under a quadratic likelihood the weights are non-negative and sum to 1, with ridge regression as one more candidate.
Under another they multiply the latent function about its best constant, and their sum is an inverse temperature.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, nnls

from fastrbf._data.dataset import Dataset
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._learners.interface import Fit, Roughness
from fastrbf._learners.linear import Ridge
from fastrbf._learners.options import Options
from fastrbf._model.model import Component
from fastrbf._pipeline.problem import Problem, Target
from fastrbf._pipeline.runs import Plan
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result
from fastrbf._types import Floats, Indices

MIN_EVIDENCE = 4.0  # twice the gain in log likelihood that a rougher kind of fit must bring
MIN_LINEARIZED_EVIDENCE = 12.0  # likewise, for skewed working targets, on which five networks each stopped early
MIN_DISAGREEMENT = 0.35  # of two Gaussian processes over their RMSE. With less, averaging them gains under 1.5%
MAX_CHANCE_RATIO = 3.0  # of two RMSEs, that sampling error can explain
MIN_LINEAR_MODEL_ROWS = 20  # with fewer, cross-validation cannot show that a function is curved
MIN_WEIGHT = 0.03  # below which a base model costs more prediction time than it gains
MAX_TRAINING_ROWS = 16384  # on which a warm start measures its loss
MAX_INVERSE_TEMPERATURE = 3.0  # for each candidate, so that separable classes do not become certain


@dataclass(frozen=True, eq=False)
class StackingWeights:
    weights: Floats  # of each run
    errors: Floats  # of each run out of sample: its RMSE, or its log loss
    rows: Indices = field(default_factory=lambda: np.arange(0))  # that have residuals
    residuals: Floats = field(default_factory=lambda: np.empty(0))  # of the combination, under a quadratic likelihood
    linear_fit: Fit | None = None  # which gets what the weights leave of 1
    log_loss: float = np.nan  # of the combination, under another likelihood

    @property
    def error(self) -> float:
        """Of the combination: its unweighted RMSE, or its log loss."""
        return compute_rms(self.residuals) if len(self.rows) else self.log_loss

    @property
    def order(self) -> list[int]:
        """The runs that have any weight, the heaviest first; or else the best one."""
        order = [int(index) for index in np.argsort(-self.weights, kind="stable") if self.weights[index] > 0]
        return order or [int(np.argmin(self.errors))]

    def list_histories(self, fits: list[Fit]) -> tuple[Result, ...]:
        return tuple(replace(fit.history, kept=bool(weight)) for fit, weight in zip(fits, self.weights, strict=True))


def compute_stacking_weights(
    target: Target, plan: Plan, fits: list[Fit], problem: Problem, options: Options, budget: Budget
) -> StackingWeights:
    linear_fit = None
    if options.validated and options.likelihood.is_quadratic:
        linear_fit = Ridge(options).fit(problem.data, plan.split, budget, options.create_rng())
    if target.previous:
        stacking = _keep_weights(target.previous.component, plan, fits, linear_fit, problem)
    elif not options.validated:
        stacking = _weight_by_training_loss(fits, options)
    elif linear_fit:
        stacking = _stack_by_squared_error(plan, fits, linear_fit, problem, target.is_linearized)
    else:
        stacking = _stack_by_deviance(plan, fits, problem)

    if len(stacking.rows):
        weight = clip_weights(problem.data.weight)[stacking.rows]
        budget.progress.report_error(compute_rms(stacking.residuals, weight) ** 2, final=True)
    elif options.validated:
        budget.progress.report_error(2 * stacking.log_loss, final=True)
    return replace(stacking, linear_fit=linear_fit)


def find_unpromising_candidates(plan: Plan, fits: list[Fit], problem: Problem) -> set[int]:
    """The indices of the candidates whose conditional runs would add little. For a quadratic likelihood.

    Those are networks that stacking on the first fold gives no weight, and further Gaussian processes if the first two
    agree.
    """
    rows = plan.split.get_fold(0).rows
    finished = [(run, fit) for run, fit in zip(plan.runs, fits, strict=True) if fit.network]
    if not finished:
        return set()
    residuals = np.array([fit.residuals[np.isin(run.split.rows, rows)] for run, fit in finished])
    roughness = np.array([fit.roughness for _, fit in finished])
    weight = clip_weights(problem.data.weight)[rows]
    weights = stack_residuals(residuals, weight, roughness, MIN_EVIDENCE / plan.split.n_folds)
    unpromising = {run.candidate_index for (run, _), weight in zip(finished, weights, strict=True) if not weight}
    processes = [fit.residuals for _, fit in finished if fit.covariance]
    if processes[1:] and compute_rms(processes[0] - processes[1]) < MIN_DISAGREEMENT * compute_rms(processes[0]):
        unpromising |= {run.candidate_index for run in plan.runs if run.learner.validates_all_folds}
    return unpromising


def _weight_by_training_loss(fits: list[Fit], options: Options) -> StackingWeights:
    losses = np.array([np.nan_to_num(fit.history.loss[-1], nan=1e300) if fit.network else np.inf for fit in fits])
    is_kept = np.isfinite(losses) if options.combine == "average" else np.arange(len(fits)) == losses.argmin()
    return StackingWeights(is_kept / is_kept.sum(), np.zeros(len(fits)))


def _keep_weights(
    previous: Component, plan: Plan, fits: list[Fit], linear_fit: Fit | None, problem: Problem
) -> StackingWeights:
    """For a warm start, whose networks have seen most of the rows, and so cannot be validated again."""
    y_divisor = problem.scaling.y_divisor
    previous_weights = np.array([member.share for member in previous.members])
    weights = previous_weights * [fit.network is not None for fit in fits]
    weights *= previous_weights.sum() / weights.sum()
    errors = np.array([member.error / y_divisor for member in previous.members])
    if not problem.options.validated:
        return StackingWeights(weights, errors)
    if linear_fit is None:
        # The loss on the training rows, new ones among them, is a lower bound on that out of sample.
        X, y, row_weight = problem.data.take(slice(MAX_TRAINING_ROWS)).rows
        values = np.array([fit.network(X, n_jobs=1) for fit in fits if fit.network]) - problem.latent_mean
        deviance = problem.options.likelihood.compute_deviance(
            problem.latent_mean + np.tensordot(weights, values, 1), y
        )
        return StackingWeights(
            weights, errors, log_loss=np.fmax(previous.error, np.average(deviance, weights=row_weight) / 2)
        )
    residuals = sum(weight * fit.residuals for weight, fit in zip(weights, fits, strict=True) if weight)
    residuals += (1 - weights.sum()) * linear_fit.residuals
    # Only the Gaussian processes were validated again, so only their part of the error may fall.
    network_weight = sum(weight for weight, fit in zip(weights, fits, strict=True) if not fit.covariance)
    error = compute_rms(residuals, clip_weights(problem.data.weight)[plan.split.rows])
    optimism = previous.error / y_divisor / (error + 1e-16)
    return StackingWeights(weights, errors, plan.split.rows, residuals * (1 + network_weight * max(0, optimism - 1)))


def _collect_by_candidate(plan: Plan, run_values: list[Floats | None], y: Floats) -> tuple[Floats, Floats, Indices]:
    """Join the folds' values, which are None for a run that failed.

    Gives each candidate's weights on its runs (candidates, runs), its values (candidates, rows, ...), and the rows.
    """
    candidate_count = 1 + max(run.candidate_index for run in plan.runs)
    membership = np.zeros((candidate_count, len(plan.runs)))
    values = np.full((candidate_count, plan.split.size, *y.shape[1:]), np.nan)
    for run_index, (run, fold_values) in enumerate(zip(plan.runs, run_values, strict=True)):
        if fold_values is not None:
            membership[run.candidate_index, run_index] = 1
            values[run.candidate_index, np.searchsorted(plan.split.rows, run.split.rows)] = fold_values
    # A candidate that ran out of time lacks some folds. Only the most complete ones are compared.
    is_known = np.isfinite(values).reshape(candidate_count, plan.split.size, -1).all(axis=2)
    is_validated = is_known[is_known.sum(axis=1).argmax()]
    is_complete = is_known[:, is_validated].all(axis=1)
    run_weights = membership[is_complete] / membership[is_complete].sum(axis=1, keepdims=True)
    return run_weights, values[is_complete][:, is_validated], plan.split.rows[is_validated]


def _spread_errors(candidate_errors: Floats, run_weights: Floats) -> Floats:
    """For each run, its candidate's error, or infinity if that was not compared."""
    return np.where(run_weights.any(axis=0), candidate_errors[run_weights.argmax(axis=0)], np.inf)


def _stack_by_squared_error(
    plan: Plan, fits: list[Fit], linear_fit: Fit, problem: Problem, is_linearized: bool
) -> StackingWeights:
    data = problem.data
    run_residuals = [fit.residuals if fit.network else None for fit in fits]
    run_weights, residuals, rows = _collect_by_candidate(plan, run_residuals, data.y)
    weight = clip_weights(data.weight)[rows]
    errors = _spread_errors(np.array([compute_rms(values, weight) for values in residuals]), run_weights)
    if problem.options.combine == "best":
        best = np.argmin(residuals**2 @ weight)
        return StackingWeights(run_weights[best], errors, rows, residuals[best])

    residuals = np.vstack([residuals, linear_fit.residuals[np.isin(plan.split.rows, rows)]])
    roughness = np.array([*(fits[weights.argmax()].roughness for weights in run_weights), linear_fit.roughness])
    has_exact_process = any(fit.posterior for fit in fits)  # which has the trend too
    min_evidence = MIN_LINEARIZED_EVIDENCE if is_linearized else MIN_EVIDENCE
    linear_rmse = compute_rms(residuals[-1], weight)
    if problem.options.init or (has_exact_process and not _is_linear_model_adequate(linear_rmse, errors.min(), data)):
        weights = np.r_[stack_residuals(residuals[:-1], weight, roughness[:-1], min_evidence), 0]
    else:
        weights = stack_residuals(residuals, weight, roughness, min_evidence)
    optimism = _compute_optimism(np.count_nonzero(weights[roughness >= Roughness.FREE_UNITS]), data, rows)
    return StackingWeights(weights[:-1] @ run_weights, errors, rows, np.sqrt(optimism) * weights @ residuals)


def _compute_optimism(network_count: int | np.integer, data: Dataset, rows: Indices) -> float:
    """Akaike's factor on a mean loss, for the weights of networks that were chosen on these same rows."""
    return 1 + 2 * network_count / len(np.unique(data.group[rows]))


def _is_linear_model_adequate(linear_rmse: float, best_rmse: float, data: Dataset) -> bool:
    """Not if it lacks fit beside the replicates' noise, nor on so few rows that it would call any curvature noise."""
    lacks_fit = data.noise.freedom > 0 and linear_rmse > MAX_CHANCE_RATIO * data.noise.std
    is_unproven = data.size < MIN_LINEAR_MODEL_ROWS and best_rmse < MAX_CHANCE_RATIO * linear_rmse
    return not (lacks_fit or is_unproven)


def stack_residuals(
    residuals: Floats, weight: Floats, roughness: Indices, min_evidence: float = MIN_EVIDENCE
) -> Floats:
    """The weights (c,) of candidates with these residuals (c, n).

    A rougher kind takes part only if the combination is clearly better for it. Otherwise chance would give it a weight,
    which costs little in error but adds noise to the gradients. Each network needs `min_evidence` of its own, since
    each chose its size and its last step on these same rows.
    """
    best_weights = np.zeros(len(residuals))
    best_loss = np.inf
    for max_roughness in np.unique(roughness):
        is_allowed = roughness <= max_roughness
        weights = np.zeros(len(residuals))
        weights[is_allowed] = solve_on_simplex(residuals[is_allowed], weight)
        loss = len(weight) * float(np.log((weights @ residuals) ** 2 @ weight + 1e-300))
        new_network_count = int(np.count_nonzero(weights[(roughness >= Roughness.FREE_UNITS) & (best_weights == 0)]))
        if loss < best_loss - min_evidence * max(1, new_network_count):
            best_weights = weights
            best_loss = loss
    return best_weights


def solve_on_simplex(residuals: Floats, weight: Floats) -> Floats:
    """The weights (c,), non-negative and summing to 1, whose combination of residuals (c, n) is least.

    Correlations are shrunk a little, the more so with few rows, so that equally good candidates get equal weights.
    """
    second_moments = (residuals * weight) @ residuals.T / weight.sum()
    errors = np.sqrt(second_moments.diagonal()) + 1e-150
    shrinkage = 0.01 + 10 / len(weight)
    root = np.linalg.cholesky(second_moments / errors / errors[:, None] + shrinkage * np.eye(len(errors))).T
    # A soft constraint on the sum changes the solution's scale, and nothing else.
    scales = errors.min() / errors
    weights = nnls(np.vstack([root, scales]), np.r_[np.zeros(len(errors)), 1])[0] * scales
    weights[weights < min(MIN_WEIGHT * weights.sum(), weights.max() / 4)] = 0
    return weights / weights.sum()


def _stack_by_deviance(plan: Plan, fits: list[Fit], problem: Problem) -> StackingWeights:
    data = problem.data
    likelihood = problem.options.likelihood
    run_values = [
        fit.network(data.X[run.split.rows], n_jobs=1) if fit.network else None
        for run, fit in zip(plan.runs, fits, strict=True)
    ]
    run_weights, values, rows = _collect_by_candidate(plan, run_values, data.y)
    values -= problem.latent_mean
    weight = clip_weights(data.weight)[rows]
    weight /= weight.sum()
    y = data.y[rows]
    # Smoothed toward the prior, as in Platt scaling, so that separable classes do not become certain.
    smoothed_y = y + (likelihood.compute_mean(np.array([problem.latent_mean])) - y) / (len(rows) + 2)

    def compute_loss(weights: Floats, targets: Floats = smoothed_y) -> tuple[float, Floats]:
        f = problem.latent_mean + np.tensordot(weights, values, 1)
        derivatives = (weight * likelihood.compute_derivatives(f, targets).T).T
        return weight @ likelihood.compute_deviance(f, targets) / 2, np.tensordot(values, derivatives, f.ndim)

    def solve(is_allowed: NDArray[np.bool_]) -> Floats:
        bounds = [(0, limit) for limit in MAX_INVERSE_TEMPERATURE * is_allowed]
        return minimize(compute_loss, is_allowed / is_allowed.sum(), jac=True, method="L-BFGS-B", bounds=bounds).x

    losses = np.array([compute_loss(weights)[0] for weights in np.eye(len(values))])
    weights = solve((np.arange(len(values)) == losses.argmin()) | (problem.options.combine == "average"))
    is_kept = weights >= MIN_WEIGHT * weights.sum()
    if not is_kept.all():
        weights = solve(is_kept)
    log_loss = _compute_optimism(np.count_nonzero(weights), data, rows) * compute_loss(weights, y)[0]
    return StackingWeights(weights @ run_weights, _spread_errors(losses, run_weights), log_loss=log_loss)
