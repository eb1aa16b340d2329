"""The Gaussian process learner: search for a covariance, and solve for the posterior mean.

    f ~ GP(0, k),    k(x, x') = constant + (slopes x) . (slopes x') + sum_c amplitude_c sigma(|widths_c (x - x')|)

Its posterior mean is a network with units on the rows, and shared widths. With few rows there is too little to learn
every centre and width from, and none to spare for validation, and this needs neither. `hyperparameters.py` has the
search, `solvers.py` the exact and inducing-point solvers, and `gradient_enhanced.py` what derivatives add to both.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._data.weights import compute_rms
from fastrbf._learners.gaussian_process.gradient_enhanced import (
    SEARCH_DERIVATIVES,
    JointCovariance,
    JointSearch,
    solve_with_gradients,
)
from fastrbf._learners.gaussian_process.hyperparameters import MAX_STEPS, SEARCH_ROWS, HyperparameterSearch, Proposal
from fastrbf._learners.gaussian_process.solvers import solve_exactly, solve_posterior_mean
from fastrbf._learners.interface import Fit, Learner, Roughness
from fastrbf._learners.options import Options
from fastrbf._model.covariance import Covariance
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Stop
from fastrbf._types import Floats, Indices
from fastrbf.activations import Activation, Exponential
from fastrbf.network import RBFNetwork

MAX_POINTS = 2500  # rows that get units, and derivatives beside them; time grows with their cube
PILOT_POINTS = 512  # inducing points
# On a pilot's mean squared error. Noise hides a smooth target's last gains, and a Gaussian process that ties with a
# network there has about half its error in the function itself.
PILOT_HANDICAP = 0.95
MAX_PRECISE_ERROR = 0.1  # of a pilot, above which more than twice its points gain too little for their time
REFINE_ROWS = 448  # on which a covariance is adjusted, once it has its terms
REFINE_STEPS = 3  # few, since each costs the cube of those rows
MIN_REFINE_RATIO = 1.2  # of those rows to the search's, below which it would change little
SEARCH_TIME_FRACTION = 0.6  # of the remaining time, for the search, and then for the refinement
SOLVE_COST_EXPONENT = 2.6  # of the rows, measured from 200 to 2,500
# The remaining time must allow so many solves of the size that is chosen.
REFINE_SOLVE_COUNT = 20
FINAL_SOLVE_COUNT = 3
POSITIVE_DEFINITE = {"gaussian", "exponential", "inverse_quadratic", "inverse_multiquadric", "matern32", "matern52"}


@dataclass(frozen=True, eq=False)
class Kriging(Learner):
    """Searches for a covariance of the `start`'s activation, or from that covariance on."""

    validates_all_folds = True

    options: Options
    start: Activation | Covariance
    proposals: Sequence[Proposal] = ()  # for further terms, tried in turn
    search_rows: Indices | None = None  # by default, random ones
    has_pilot: bool = True
    max_points: int = MAX_POINTS
    refine_rows: int = REFINE_ROWS
    is_converged: bool = False  # whether the start was found on these rows already, or on most of them
    gradient_origin: Floats | None = None  # (d,): the user's zero, standardised. With it, gradients are observed too

    def fit(self, data: Dataset, split: Split, budget: Budget, rng: np.random.Generator) -> Fit:
        order = rng.permutation(data.size)  # so that restarts search on different rows
        search = self._create_search(data, order, budget.with_time_fraction(SEARCH_TIME_FRACTION))
        covariance = self._search_covariance(search, rng)
        solve_seconds = _time_solve(covariance, data.take(search.rows), budget)

        def count_affordable_points(solve_count: float) -> int:
            ratio = max(1, budget.deadline.remaining / (solve_count * solve_seconds))
            return int(min(self.max_points, SEARCH_ROWS * ratio ** (1 / SOLVE_COST_EXPONENT)))

        isotropic = self.options.isotropic
        if isinstance(covariance, JointCovariance) and self.gradient_origin is not None:
            min_count = min(self.max_points, data.size + SEARCH_DERIVATIVES)
            observation_count = max(min_count, count_affordable_points(FINAL_SOLVE_COUNT))
            fit = solve_with_gradients(covariance, data, split, observation_count, self.gradient_origin, isotropic)
        else:
            row_count = min(count_affordable_points(REFINE_SOLVE_COUNT), self.refine_rows, data.size)
            if row_count > MIN_REFINE_RATIO * len(search.rows):
                search.rows = np.r_[search.rows, order[~np.isin(order, search.rows)]][:row_count]
                search.budget = budget.with_time_fraction(SEARCH_TIME_FRACTION)
                covariance, _ = search.optimize(covariance, REFINE_STEPS)
            point_count = count_affordable_points(FINAL_SOLVE_COUNT)
            fit = solve_posterior_mean(covariance, data, split, point_count, isotropic, budget.available_cores)

        # The likelihood has a tolerance of its own, so lowering the user's would not help.
        history = replace(search.history, stop=Stop.ENOUGH) if search.history.stop == Stop.CONVERGED else search.history
        assert fit.network
        network = _pad_network(fit.network, self.options.n_units) if self.options.n_units else fit.network
        residuals = compute_optimism_correction(covariance, data) * fit.residuals
        roughness = Roughness.LOCAL_UNITS if isinstance(covariance.activation, Exponential) else Roughness.SHARED_WIDTHS
        return replace(fit, network=network, history=history, residuals=residuals, roughness=roughness)

    def estimate_cost(self, data: Dataset) -> float:
        observation_count = data.size if self.gradient_origin is None else data.size + data.X.size
        search_count = 0 if self.is_converged else 1 + len(self.proposals)
        search_cost = search_count * MAX_STEPS * min(observation_count, SEARCH_ROWS) ** 3
        return search_cost + min(observation_count, self.max_points) ** 3

    def create_pilot(self) -> Kriging | None:
        return replace(self, max_points=PILOT_POINTS, refine_rows=0) if self.has_pilot else None

    @property
    def pilot_handicap(self) -> float:
        return PILOT_HANDICAP

    def continue_from(self, pilot_fit: Fit, best_network_fit: Fit) -> Kriging:
        assert pilot_fit.covariance
        return replace(self, start=pilot_fit.covariance, is_converged=True)

    def adapt_to(self, winning_fit: Fit) -> Kriging:
        """It stays cheap if the winning pilot needed fewer inducing points than it had, or left much noise."""
        if not (winning_fit.network and winning_fit.covariance):
            return self
        is_low_rank = winning_fit.network.n_units < PILOT_POINTS * len(winning_fit.covariance.amplitudes)
        is_noisy = compute_rms(winning_fit.residuals) > MAX_PRECISE_ERROR and not self.options.is_accurate
        return replace(self, max_points=2 * PILOT_POINTS) if is_low_rank or is_noisy else self

    def _create_search(self, data: Dataset, order: Indices, budget: Budget) -> HyperparameterSearch:
        if self.gradient_origin is not None:
            return JointSearch(data, order, self.options, budget)
        rows = order[:SEARCH_ROWS] if self.search_rows is None else self.search_rows
        return HyperparameterSearch(data, rows, self.options, budget)

    def _search_covariance(self, search: HyperparameterSearch, rng: np.random.Generator) -> Covariance:
        if not isinstance(self.start, Covariance):
            return search.add_terms(*search.fit_first_term(self.start), self.proposals, rng)[0]
        start = search.adapt_covariance(self.start)
        if self.is_converged:
            return search.optimize(start, 2 * REFINE_STEPS)[0] if search.data.size <= len(search.rows) else start
        return search.add_terms(*search.optimize(start), self.proposals, rng)[0]


def compute_optimism_correction(covariance: Covariance, data: Dataset) -> float:
    """The factor by which residuals are too small, since the rows that were left out still chose the covariance."""
    return 1 + 2 * (covariance.widths.size + len(covariance.amplitudes)) / data.n_groups


def _time_solve(covariance: Covariance, data: Dataset, budget: Budget) -> float:
    """The seconds that a solve on `SEARCH_ROWS` rows takes. Without a deadline they do not matter."""
    if budget.deadline.remaining == np.inf:
        return 1.0
    rows = data.take(np.arange(SEARCH_ROWS) % data.size)._replace(group=np.arange(SEARCH_ROWS))
    start_time = time.perf_counter()
    solve_exactly(covariance, rows, False)
    return time.perf_counter() - start_time


def _pad_network(network: RBFNetwork, n_units: int) -> RBFNetwork:
    """With units of zero coefficient added, to make up a size that the user asked for."""
    units = np.arange(max(n_units, network.n_units))
    source = units % network.n_units
    coef = network.coef[source] * (units < network.n_units)
    return network._with(centers=network.centers[source], widths=network.widths[source], coef=coef)
