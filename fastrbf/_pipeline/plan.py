"""The split: decide which base models to fit, and which rows each holds out."""

from dataclasses import replace

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import FOLD_COUNT, Split
from fastrbf._learners import additive
from fastrbf._learners.network import initialization
from fastrbf._learners.network.growth import NetworkLearner
from fastrbf._learners.network.optimizer import require_memory
from fastrbf._learners.options import Options
from fastrbf._pipeline import warm_start
from fastrbf._pipeline.candidates import MAX_SMALL_ROWS, MIN_NETWORK_ROWS
from fastrbf._pipeline.gradient_candidates import add_gradient_candidates
from fastrbf._pipeline.problem import Problem, Target
from fastrbf._pipeline.runs import Plan, Run
from fastrbf._pipeline.selection import Selection, select_candidates
from fastrbf._runtime.budget import Budget
from fastrbf.network import RBFNetwork

HOLDOUT_RUN_COUNTS = {"balanced": 2, "accurate": 4}  # by default, where all hold out the same rows
MAX_LINEARIZED_FOLD_ROWS = 50_000  # up to which the skewed residuals of one fold would favour a network by chance
MAX_CROSS_VALIDATED_GROUPS = 200  # up to which one fold would have too few groups to measure an error on


def create_plan(
    target: Target, raw: Dataset, problem: Problem, options: Options, budget: Budget
) -> tuple[Problem, Plan]:
    """The problem is returned too, since pilot runs may drop some of its columns."""
    if target.previous:
        plan = warm_start.create_plan(target.previous.component, problem)
    elif target.init:
        plan = _plan_from_init(target.init, problem, budget.cores)
    else:
        problem, selection = select_candidates(raw, problem, target.is_preliminary, budget)
        plan = _plan_from_selection(selection, problem, target.is_linearized)
    return problem, add_gradient_candidates(plan, problem)


def _plan_from_init(init: RBFNetwork, problem: Problem, cores: int) -> Plan:
    options = problem.options
    start = initialization.create_state(problem.scaling.standardize_network(init), options, options.has_slope)
    run_count = options.n_restarts or 1
    require_memory(start.layout, options, cores, min(cores, run_count))
    split = Split.create_holdout(problem.data.group, problem.data.X) if options.validated else Split()
    states = [start] + [
        initialization.jitter_state(start, options.create_rng(3, index)) for index in range(1, run_count)
    ]
    learners = [NetworkLearner(problem.optimizer_settings, state, given=True) for state in states]
    return Plan(split, [Run(learner, split, options.create_rng(), index) for index, learner in enumerate(learners)])


def _plan_from_selection(selection: Selection, problem: Problem, is_linearized: bool) -> Plan:
    options = problem.options
    data = problem.data
    # One fold says too little about few rows, about few groups, or about the scale of a link's input.
    is_small = data.size <= MAX_SMALL_ROWS or data.n_groups <= MAX_CROSS_VALIDATED_GROUPS
    is_small |= is_linearized and data.size <= MAX_LINEARIZED_FOLD_ROWS
    cross_validates = options.validated and (is_small or not options.likelihood.is_quadratic)
    kriging_count, network_count = _count_runs(selection, problem, cross_validates)
    fold_count = 1
    if cross_validates and (options.combine == "average" or not network_count):
        fold_count = _count_folds(network_count, data.n_groups)
    if fold_count > 1:
        split = Split.create_k_fold(data.group, fold_count)
    else:
        split = Split.create_holdout(data.group, data.X) if options.validated else Split()

    runs = []
    for index in range(kriging_count):
        learner = selection.krigings[index % len(selection.krigings)]
        is_conditional = learner in selection.secondary and options.n_restarts is None
        runs.append(Run(learner, split, options.create_rng(1, index), index, is_conditional=is_conditional))
    runs.sort(key=lambda run: run.is_conditional)
    for index in range(network_count):
        candidate_index, fold = divmod(index, fold_count)
        learner = selection.networks[candidate_index % len(selection.networks)]
        # A pilot continues in one run, unless it has seen the rows that it would now be validated on.
        if index < len(selection.continued) and fold_count == 1:
            learner = selection.continued[index]
        run = Run(learner, split.get_fold(fold), options.create_rng(2, index), kriging_count + candidate_index)
        runs.append(replace(run, is_conditional=fold > 0 and kriging_count > 0 and options.n_restarts is None))
    has_defaults = options.n_units is options.activation is options.metric is options.alpha is options.trend is None
    if is_linearized and has_defaults and not options.n_restarts and data.X.shape[1] <= additive.MAX_FEATURES:
        runs.append(
            Run(additive.AdditiveRidge(), split, options.create_rng(), 1 + max(run.candidate_index for run in runs))
        )
    return Plan(split, runs)


def _count_runs(selection: Selection, problem: Problem, cross_validates: bool) -> tuple[int, int]:
    """Of Gaussian processes, and of networks."""
    n_restarts = problem.options.n_restarts
    run_count = HOLDOUT_RUN_COUNTS[problem.options.preset]
    kind_count = len(selection.krigings)
    if kind_count and problem.data.size <= MAX_SMALL_ROWS:  # a network for each fold comes with each set of kinds
        if not n_restarts:
            return kind_count, FOLD_COUNT * len(selection.networks) * (problem.data.size > MIN_NETWORK_ROWS)
        network_count = n_restarts // (kind_count + FOLD_COUNT) * FOLD_COUNT
        return n_restarts - network_count, network_count
    if n_restarts:
        kriging_count = (n_restarts + 1) // 2 if kind_count else 0
        return kriging_count, n_restarts - kriging_count
    if not (selection.needs_networks or problem.options.is_accurate):
        return run_count, 0
    kriging_count = run_count // 2 if kind_count else 0
    if cross_validates or len(selection.networks) > 1:
        return kriging_count, FOLD_COUNT * len(selection.networks)
    is_deterministic = not isinstance(selection.networks[0], NetworkLearner)
    return kriging_count, 1 if is_deterministic else run_count


def _count_folds(network_count: int, group_count: int) -> int:
    """About `FOLD_COUNT`, if the networks can be divided evenly among that many, and otherwise 1."""
    choices = FOLD_COUNT, FOLD_COUNT - 1, min(FOLD_COUNT, group_count)
    return next((count for count in choices if count <= group_count and network_count % count == 0), 1)
