"""Select the candidates to run in full. On larger data this is successive halving.

Each candidate runs as a cheap pilot on one split, and the better networks double once more. The best continues from
its pilot, as does a close second. So does any other learner whose pilot beat the best network's, after each error is
multiplied by its learner's `pilot_handicap`.

Reference: https://scikit-learn.org/stable/auto_examples/model_selection/plot_successive_halving_heatmap.html.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._data.weights import clip_weights
from fastrbf._learners.interface import Fit, Learner, Roughness
from fastrbf._learners.network.growth import NetworkLearner
from fastrbf._learners.network.optimizer import require_memory
from fastrbf._learners.network.refit import NetworkFit
from fastrbf._pipeline.candidates import (
    BASIC_CANDIDATES,
    CANDIDATES,
    DEFERRED_PILOT,
    LEAF_CANDIDATES,
    MAX_SMALL_ROWS,
    NO_PILOT_CANDIDATES,
    SECONDARY_CANDIDATES,
    SPATIAL_PILOTS,
    create_learners,
)
from fastrbf._pipeline.dependence import has_uncorrelated_residuals
from fastrbf._pipeline.problem import Problem, fit_pilot_process
from fastrbf._pipeline.runs import Run, execute_runs
from fastrbf._pipeline.screening import select_columns
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

MIN_PILOT_SECONDS = 0.12  # with less, few pilots would finish, and the time is better spent on two likely networks
TOP_NETWORK_COUNT = 2  # networks that double once more
MAX_SECOND_RATIO = 1.1  # of the second's mean squared error to the best's, for it to be continued too
MIN_RECOVERABLE_RATIO = 0.25  # of a Gaussian process's to the best network's, below which networks are not fitted
MAX_DECISIVE_RATIO = 0.7  # of the lattices' to that of compactly supported units
MAX_PROCESS_RATIO = 1.25  # of the first Gaussian process's to the best network's, for other kernels to be tried


@dataclass(frozen=True, eq=False)
class Selection:
    networks: list[Learner]  # from their initial state. These are fitted once for each fold
    krigings: list[Learner]  # and any others that validate all folds in one fit
    continued: Sequence[Learner] = ()  # which take the place of the first networks' runs
    secondary: Sequence[Learner] = ()  # those `krigings` that run only if the others disagree
    needs_networks: bool = True  # False below `MIN_RECOVERABLE_RATIO`
    best_pilot: RBFNetwork | None = None
    held_out_rows: Indices = field(default_factory=lambda: np.arange(0))  # that it was not fitted to


class Pilot(NamedTuple):
    learner: Learner  # at full size
    fit: Fit


def select_candidates(
    raw: Dataset, problem: Problem, is_preliminary: bool, budget: Budget
) -> tuple[Problem, Selection]:
    """Columns that the pilots show to have no effect are dropped. A preliminary fit tries only `BASIC_CANDIDATES`."""
    options = problem.options
    selection = _select_learners(problem, is_preliminary, budget.for_preliminary_stage())
    if not selection.best_pilot or not options.validated or options.isotropic or budget.deadline.passed():
        return problem, selection
    columns = select_columns(selection.best_pilot, problem.data, selection.held_out_rows, options.create_rng(5))
    if len(columns) == len(problem.scaling.used_columns):
        return problem, selection
    scaling = replace(problem.scaling, used_columns=problem.scaling.used_columns[columns], reach=None)
    problem = fit_pilot_process(raw, [scaling], options, budget.for_preliminary_stage())
    return problem, _select_learners(problem, is_preliminary, budget.for_preliminary_stage())


def _select_learners(problem: Problem, is_preliminary: bool, budget: Budget) -> Selection:
    options = problem.options
    learners = create_learners(CANDIDATES, problem)
    networks: list[Learner] = [learner for learner in learners.values() if isinstance(learner, NetworkLearner)]
    krigings = [learner for learner in learners.values() if learner.validates_all_folds]
    if options.n_units and isinstance(networks[0], NetworkLearner):
        concurrency = min(budget.cores, options.n_restarts or budget.cores)
        require_memory(networks[0].start.layout.resize(options.n_units), options, budget.cores, concurrency)
    if not options.likelihood.is_quadratic:  # with no Gaussian process, diversity comes from several kinds of network
        # With few restarts, only the first kinds run, and leaves suit the fewest targets.
        leaves = [learners[name] for name in LEAF_CANDIDATES if name in learners]
        return Selection([network for network in networks[::-1] if network not in leaves] + leaves, [])
    if len(learners) == 1 or (problem.data.size <= MAX_SMALL_ROWS and options.validated):
        if options.is_accurate:
            return Selection(networks, krigings)
        networks = [networks[0], *(learners[name] for name in LEAF_CANDIDATES if name in learners)]
        return Selection(
            networks, krigings, secondary=[learners[name] for name in SECONDARY_CANDIDATES if name in learners]
        )

    if budget.deadline.remaining < MIN_PILOT_SECONDS and "lattices" not in learners:
        defaults = [learners[name] for name in NO_PILOT_CANDIDATES if name in learners] or networks[:1]
        return Selection(defaults[:1], [], defaults)
    if is_preliminary and any(learners.get(name) in networks for name in BASIC_CANDIDATES):
        learners = {name: learner for name, learner in learners.items() if name in BASIC_CANDIDATES}
    data = problem.data
    split = Split.create_holdout(data.group, data.X) if options.validated else Split()
    weight = clip_weights(data.weight)[split.rows]
    pilots = _run_pilots(learners, problem, split, weight, budget)
    selection = _select_winners(pilots, krigings, weight, split)
    # If a Gaussian process leaves only noise, compactly supported units could add only noise to the gradients.
    smooth_pilots = [pilot for pilot in pilots if pilot.fit.roughness != Roughness.LOCAL_UNITS]
    process_pilot = selection.best_pilot if selection and selection.krigings else None
    if process_pilot and len(smooth_pilots) < len(pilots) and has_uncorrelated_residuals(process_pilot, data):
        selection = _select_winners(smooth_pilots, krigings, weight, split) or selection
    return selection or Selection(networks[:1], [])


def _run_pilots(
    learners: dict[str, Learner], problem: Problem, split: Split, weight: Floats, budget: Budget
) -> list[Pilot]:
    """Both rounds. A network's pilot is left out if it diverged, had no time, or is not among the best."""
    options = problem.options

    def run_round(round_index: int, entrants: list[tuple[Learner, Learner]]) -> list[Pilot]:
        runs = [
            Run(pilot, split, options.create_rng(4, round_index, index), index, is_essential=index == round_index == 0)
            for index, (_, pilot) in enumerate(entrants)
        ]
        fits = execute_runs(runs, problem.data, budget)
        return [Pilot(learner, fit) for (learner, _), fit in zip(entrants, fits, strict=True)]

    budget.progress.start_stage("pilot runs")
    entrants = {name: (learner, pilot) for name, learner in learners.items() if (pilot := learner.create_pilot())}
    pilots: list[Pilot] = []
    if entrants.keys() >= set(SPATIAL_PILOTS) and budget.deadline.remaining == np.inf:
        pilots = run_round(2, [entrants.pop(name) for name in SPATIAL_PILOTS])
        network, lattices = pilots
        is_decisive = network.fit.network and lattices.learner.is_decisive(lattices.fit)
        if is_decisive and _compute_error_ratio(lattices, network, weight) < MAX_DECISIVE_RATIO:
            return pilots
    deferred = [entrants.pop(DEFERRED_PILOT)] if DEFERRED_PILOT in entrants else []
    pilots += run_round(0, list(entrants.values()))
    top_networks = _rank_networks(pilots)[:TOP_NETWORK_COUNT]
    others = [pilot for pilot in pilots if not isinstance(pilot.learner, NetworkLearner)]
    processes = [pilot for pilot in others if pilot.fit.covariance]
    if top_networks and processes and _compute_error_ratio(processes[0], top_networks[0], weight) > MAX_PROCESS_RATIO:
        deferred = []
    doubled = [(learner, learner.extend_pilot(fit)) for learner, fit in top_networks]
    pilots = run_round(1, doubled + deferred)
    top_networks = [new if new.fit.network else old for new, old in zip(pilots, top_networks, strict=False)]
    return top_networks + others + pilots[len(top_networks) :]


def _get_network_error(pilot: Pilot) -> float:
    assert isinstance(pilot.fit, NetworkFit)
    return pilot.fit.state.error * pilot.learner.pilot_handicap


def _rank_networks(pilots: list[Pilot]) -> list[Pilot]:
    return sorted((pilot for pilot in pilots if isinstance(pilot.fit, NetworkFit)), key=_get_network_error)


def _compute_error_ratio(pilot: Pilot, leader: Pilot, weight: Floats) -> float:
    """On the rows that the pilot has residuals for."""
    rows = slice(len(pilot.fit.residuals))
    leader_error = weight[rows] @ leader.fit.residuals[rows] ** 2 + 1e-300
    return pilot.learner.pilot_handicap * (weight[rows] @ pilot.fit.residuals**2) / leader_error


def _select_winners(pilots: list[Pilot], krigings: list[Learner], weight: Floats, split: Split) -> Selection | None:
    """None if no network finished."""
    ranked = _rank_networks(pilots)
    if not ranked:
        return None
    leader = ranked[0]
    continued = [
        learner
        for pilot in ranked
        if _get_network_error(pilot) <= MAX_SECOND_RATIO * _get_network_error(leader)
        and (learner := pilot.learner.continue_from(pilot.fit, leader.fit))
    ]
    selection = Selection([leader.learner], [], continued, best_pilot=leader.fit.network, held_out_rows=split.rows)
    compute_error_ratio = partial(_compute_error_ratio, leader=leader, weight=weight)
    challengers = [pilot for pilot in pilots if len(pilot.fit.residuals) and not isinstance(pilot.fit, NetworkFit)]
    for pilot in sorted(challengers, key=compute_error_ratio):
        learner = pilot.learner.continue_from(pilot.fit, leader.fit) if compute_error_ratio(pilot) < 1 else None
        if not learner:
            continue
        if not learner.validates_all_folds:  # it replaces the networks
            selection = replace(selection, networks=[learner], continued=[learner])
        elif not selection.krigings:
            without_pilot = [other for other in krigings if not other.create_pilot()]
            successors = [other.adapt_to(pilot.fit) for other in (learner, *without_pilot, *krigings)]
            # A Gaussian process takes its points, and then its rows, from the start.
            last_rows = np.arange(-1, -1 - split.size, -1)
            selection = replace(selection, krigings=successors, best_pilot=pilot.fit.network, held_out_rows=last_rows)
            is_dominated = compute_error_ratio(pilot) < MIN_RECOVERABLE_RATIO and selection.networks == [leader.learner]
            selection = replace(selection, needs_networks=not is_dominated)
    return selection
