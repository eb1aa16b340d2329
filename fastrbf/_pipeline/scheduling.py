"""Run a plan within a budget of time, steps and cores, and then continue its networks on all the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.weights import MAX_WEIGHT, clip_weights, compute_moments
from fastrbf._learners.interface import Fit
from fastrbf._learners.network.all_rows import AllRows
from fastrbf._learners.network.growth import NetworkLearner
from fastrbf._learners.options import Options
from fastrbf._pipeline.parallel import run_locally, run_restarts
from fastrbf._pipeline.problem import Problem, Target
from fastrbf._pipeline.runs import Plan, Run, execute_runs
from fastrbf._pipeline.stacking import StackingWeights, compute_stacking_weights, find_unpromising_candidates
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result, Stop

MAX_REFIT_STEPS = 50  # few, since no held-out rows are left to say when to stop
REFIT_STEP_DIVISOR = 5  # of max_iter
ROUND_EFFORT_FACTOR = 4  # from one further round of networks to the next
MIN_ROUND_GAIN = 0.001  # in the stack's validation error
MAX_FAILED_ROUNDS = 2  # with less, after which the rest of the time is not used
SEARCH_TIME_FRACTION = 0.8  # of the time, for all that precedes the refit
SAMPLED_SEARCH_TIME_FRACTION = 0.6  # likewise, if the refit reads a table that is larger than its sample


def divide_budget(budget: Budget, target: Target, raw: Dataset, options: Options) -> tuple[Budget, Budget, int]:
    """The whole budget, its part for all that precedes the refit, and the number of steps that the refit gets."""
    if options.validated and budget.progress.line:
        y_scale = float(np.max(compute_moments(raw.y, clip_weights(raw.weight), options.fit_intercept)[1]))
        budget = budget.with_error_formatter(partial(options.likelihood.format_error, y_scale=y_scale))
    if not (target.source or options.validated):
        return budget, budget.with_time_fraction(1), 0
    refit_steps = min(MAX_REFIT_STEPS, -(-budget.steps // REFIT_STEP_DIVISOR))
    time_fraction = SAMPLED_SEARCH_TIME_FRACTION if target.source else SEARCH_TIME_FRACTION
    return budget, budget.with_time_fraction(time_fraction).with_steps(budget.steps - refit_steps), refit_steps


def fit_candidates(plan: Plan, problem: Problem, budget: Budget) -> list[Fit]:
    """A fit for each run. One that diverged, had no time or was not promising has no network."""
    runs = [replace(plan.runs[0], is_essential=True), *plan.runs[1:]]
    fits = [Fit(None, Result(stop=Stop.ENOUGH))] * len(runs)

    def execute_round(indices: list[int]) -> None:
        results = execute_runs([runs[index] for index in indices], problem.data, budget, run_restarts)
        for index, fit in zip(indices, results, strict=True):
            fits[index] = fit

    execute_round([index for index, run in enumerate(runs) if not run.is_conditional])
    conditional = [index for index, run in enumerate(runs) if run.is_conditional]
    dropped = find_unpromising_candidates(plan, fits, problem) if conditional else set()
    if promising := [index for index in conditional if runs[index].candidate_index not in dropped]:
        execute_round(promising)
    if not any(fit.network for fit in fits):
        raise FloatingPointError(f"Every restart {Stop.DIVERGED}.")
    return fits


def stack_until_deadline(
    target: Target, plan: Plan, fits: list[Fit], problem: Problem, options: Options, budget: Budget
) -> tuple[Plan, list[Fit], StackingWeights]:
    """The stack. With preset="accurate" and a deadline, the networks are fitted again and again with more effort."""
    stacking = compute_stacking_weights(target, plan, fits, problem, options, budget)
    has_defaults = options.n_restarts is options.init is target.previous is None and options.validated
    if not (options.is_accurate and has_defaults and budget.deadline.remaining < np.inf):
        return plan, fits, stacking
    runs = [
        run for run, fit in zip(plan.runs, fits, strict=True) if fit.network and type(run.learner) is NetworkLearner
    ]
    failure_count = 0
    while runs and failure_count < MAX_FAILED_ROUNDS and not budget.deadline.passed():
        offset = 1 + max(run.candidate_index for run in plan.runs) - min(run.candidate_index for run in runs)
        runs = [_increase_effort(run, offset) for run in runs]
        new_fits = execute_runs(runs, problem.data, budget, run_restarts)
        extended = replace(plan, runs=plan.runs + runs)
        restacked = compute_stacking_weights(target, extended, fits + new_fits, problem, options, budget)
        if restacked.error < (1 - MIN_ROUND_GAIN) * stacking.error:
            plan = extended
            fits = fits + new_fits
            stacking = restacked
        else:
            failure_count += 1
    return plan, fits, stacking


def _increase_effort(run: Run, index_offset: int) -> Run:
    """As a further candidate, which starts anew."""
    assert isinstance(run.learner, NetworkLearner)
    learner = run.learner.create_restart(ROUND_EFFORT_FACTOR)
    return Run(learner, run.split, run.rng.spawn(1)[0], run.candidate_index + index_offset)


def refit_on_all_rows(
    target: Target, plan: Plan, fits: list[Fit], stacking: StackingWeights, problem: Problem, budget: Budget
) -> list[Fit]:
    """The fits, after those with any weight have taken a few steps on the rows that they held out or never sampled."""
    budget.progress.start_stage("last steps on all rows")
    data = problem.data
    indices = [index for index in stacking.order if stacking.weights[index] > 0]
    table = None
    if target.source:
        max_weight = MAX_WEIGHT * np.quantile(data.total_weight / data.count, 0.95)
        table = AllRows(target.source, target.row_count, problem.scaling, max_weight)
    else:  # the folds of a cross-validated candidate, and a Gaussian process, have seen every row already
        indices = [
            index for index in indices if plan.runs[index].split.size == plan.split.size and not fits[index].covariance
        ]
    # On a whole table, any one of them could take all the remaining time.
    batch_count = -(-len(indices) // budget.cores)
    tasks = [
        partial(_refit, fits[index], table, 1 / (batch_count - position // budget.cores) if table else 1)
        for position, index in enumerate(indices)
    ]
    refitted = dict(zip(indices, run_locally(tasks, data, budget), strict=True))
    return [refitted.get(index, fit) for index, fit in enumerate(fits)]


def _refit(fit: Fit, table: AllRows | None, time_fraction: float, data: Dataset, budget: Budget) -> Fit:
    return fit.refit(data, table, budget.with_time_fraction(time_fraction))
