"""The lattice solver, for spatial data with detail at every scale.

The process is f = trend + sum_l A_l c_l, where A_l holds the fixed units of lattice l and c_l ~ N(0, V_l). With
K = sum_l A_l V_l A_l' + the noise, conjugate gradients solve K a = y - trend, and then c_l = V_l A_l' a. Kriging each
row from a few earlier neighbours gives a sparse F with F'F near K^-1 (Vecchia's approximation). With that
preconditioner, about ten steps are enough at any size. `lattice.py` and `spectrum.py` give the references.
"""

import time
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._learners.gaussian_process.lattice import Lattices
from fastrbf._learners.gaussian_process.spectrum import (
    Blocks,
    Spectrum,
    build_tree,
    estimate_spectrum,
    find_blocks,
    gather_blocks,
)
from fastrbf._learners.interface import Fit, Learner, Roughness
from fastrbf._learners.network import initialization
from fastrbf._learners.network.all_rows import AllRows
from fastrbf._learners.network.growth import NetworkLearner
from fastrbf._learners.network.optimizer import OptimizerSettings
from fastrbf._learners.network.refit import NetworkFit
from fastrbf._runtime.batches import map_threads
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result, Stop
from fastrbf._types import Floats, Indices
from fastrbf.activations import Wendland
from fastrbf.network import RBFNetwork

NEIGHBOURS = (16, 24, 48)  # in 1, 2 and 3 features. With half as many, the steps double at least
MAX_ROWS_PER_CELL = 10  # rows in a level's cell, beyond which the factor overstates that level's variance in proportion
ROW_GROWTH_FACTOR = 1.25  # of the rows from one search for earlier neighbours to the next
TOLERANCE = 0.05  # of the held-out error or the noise: the residual at which the fit no longer changes
MIN_COEFFICIENT = 0.03  # of the held-out error: a unit with a smaller coefficient is dropped
MAX_STEPS = 80  # of conjugate gradients, after which a network is fitted instead
MIN_ERROR = 0.003  # of the std of y: a smoother target would take more steps than that, and suits trained units
MAX_SAMPLED_DISTANCE = 0.2  # standard deviations from a row, within which a point is in the sampled region
PILOT_ROWS = 1024  # held-out rows that the pilot predicts, each at the cost of a small solve
RELATIVE_COST = 12  # of the whole fit for each row, over that of kriging it from its neighbours
MIN_ROWS = 2048  # that the time must allow, or a network is fitted instead
TREND_ROWS = 8192  # to which the linear trend is fitted
MAX_ROUGH_DECAY = 16  # of the spectrum: that of a function with two derivatives, beyond which wide units may do better
MAX_ERROR_RATIO = 0.92  # of the pilot's RMSE to that of the best pilot network, which would still grow


class Trend(NamedTuple):
    intercept: float
    slope: Floats | None

    def evaluate(self, X: Floats) -> Floats | float:
        return self.intercept + (0 if self.slope is None else X @ self.slope)

    def subtract_from(self, data: Dataset) -> Dataset:
        return data._replace(y=data.y - self.evaluate(data.X), weight=clip_weights(data.weight))


@dataclass(frozen=True, eq=False)
class LatticePilot(Learner):
    """Estimates the spectrum, and approximates the solver's residuals by kriging from each row's neighbours."""

    settings: OptimizerSettings

    @property
    def pilot_handicap(self) -> float:
        return MAX_ERROR_RATIO**-2

    def estimate_cost(self, data: Dataset) -> float:
        return MAX_STEPS * PILOT_ROWS * NEIGHBOURS[-1] ** 3

    def is_decisive(self, pilot_fit: Fit) -> bool:
        if not isinstance(pilot_fit, _PilotFit):
            return False
        return pilot_fit.error > MIN_ERROR and pilot_fit.spectrum.max_decay < MAX_ROUGH_DECAY

    def continue_from(self, pilot_fit: Fit, best_network_fit: Fit) -> LatticeKriging | None:
        assert isinstance(pilot_fit, _PilotFit) and isinstance(best_network_fit, NetworkFit)
        state = best_network_fit.state
        # Between noise-free survey lines, compactly supported units are worse than lattices, but wide ones are better.
        if pilot_fit.error <= MIN_ERROR and not state.layout.local:
            return None
        if pilot_fit.spectrum.has_one_scale and state.layout.local and pilot_fit.error > MIN_ERROR:
            return None
        fallback = NetworkLearner(self.settings, state)
        return replace(pilot_fit.learner, fallback=fallback, fallback_error=np.sqrt(state.error))

    def fit(self, data: Dataset, split: Split, budget: Budget, rng: np.random.Generator) -> Fit:
        """With residuals on the first of the split's rows, or none if the target is smooth at and between the rows."""
        settings = self.settings
        options = settings.options
        training = split.get_training_rows(data.size)
        data = data.take(np.r_[training, split.rows[:PILOT_ROWS]])
        trend_data = data.take(slice(min(len(training), TREND_ROWS)))
        slope_prior = settings.slope_prior * options.has_slope
        intercept, slope = initialization.fit_linear_trend(trend_data, slope_prior, options.fit_intercept)
        trend = Trend(intercept, slope if options.has_slope else None)
        data = trend.subtract_from(data)
        spectrum = estimate_spectrum(data.take(slice(len(training))), options.isotropic)
        neighbours, blocks = gather_blocks(data, find_blocks(data.X * spectrum.stretch, len(training), PILOT_ROWS)[1])
        start_time = time.perf_counter()
        scores, precisions = spectrum.compute_standardized_errors(neighbours, blocks)
        seconds = RELATIVE_COST * (time.perf_counter() - start_time) / len(scores)
        residuals = scores / precisions
        error = compute_rms(residuals, data.weight[len(training) :])
        if error <= MIN_ERROR:
            if _estimate_error_between_rows(spectrum, data) <= MIN_ERROR:
                return Fit(None)
            spectrum = replace(spectrum, noise=max(spectrum.noise, MIN_ERROR**2))  # to keep the steps few
        learner = LatticeKriging(spectrum.limit_decay(), trend, options.isotropic, seconds)
        return _PilotFit(
            None, residuals=residuals, roughness=Roughness.LOCAL_UNITS, learner=learner, spectrum=spectrum, error=error
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _PilotFit(Fit):
    learner: LatticeKriging
    spectrum: Spectrum  # as it was estimated
    error: float  # the RMS of the residuals


@dataclass(frozen=True, eq=False)
class LatticeKriging(Learner):
    spectrum: Spectrum
    trend: Trend
    isotropic: bool
    seconds: float  # that a row is expected to cost
    fallback: Learner | None = None  # for when time or steps run out, since the first steps are far from any fit
    fallback_error: float = np.inf

    def estimate_cost(self, data: Dataset) -> float:
        return RELATIVE_COST * data.size * NEIGHBOURS[data.X.shape[1] - 1] ** 3

    def fit(self, data: Dataset, split: Split, budget: Budget, rng: np.random.Generator) -> Fit:
        start_time = time.perf_counter()
        training = split.get_training_rows(data.size)
        affordable = budget.deadline.remaining * np.sqrt(budget.cores) / self.seconds - split.size
        if self.fallback and affordable < min(MIN_ROWS, len(training)):
            return self.fallback.fit(data, split, budget, rng)
        training = training[: int(min(affordable, data.size))]
        system = _System.create(
            self, self.trend.subtract_from(data.take(np.r_[training, split.rows])), budget.available_cores
        )
        solution, history = system.solve(system.create_zero_solution(), len(training), budget)
        is_late = history.stop == Stop.MAX_TIME and solution.error > self.fallback_error
        if self.fallback and (is_late or history.stop == Stop.MAX_ITER):
            return self.fallback.fit(data, split, budget, rng)
        network = system.create_network(solution)
        history = replace(history, seconds=time.perf_counter() - start_time)
        residuals = data.y[split.rows] - network(data.X[split.rows], n_jobs=budget.available_cores)
        return LatticeFit(network, history, residuals, Roughness.LOCAL_UNITS, system=system, solution=solution)


class _Solution(NamedTuple):
    """The rows' weights in the kriging, which are never needed themselves, give these."""

    coef: list[Floats]  # of each level
    misfit: Floats  # (m,): the targets less the fit
    explained: Floats  # (m,): the part of the misfit that is taken for noise, and all of it once solved
    error: float  # the RMS misfit, when last there were rows held out


@dataclass(frozen=True, eq=False)
class _System:
    """The equations, with the rows in the lattices' order."""

    learner: LatticeKriging
    lattices: Lattices
    y: Floats
    weight: Floats
    factor: sparse.csr_array  # F, for which F'F is about the covariance's inverse. A row refers only to earlier ones

    @classmethod
    def create(cls, learner: LatticeKriging, data: Dataset, cores: int) -> _System:
        spectrum = learner.spectrum
        lattices = Lattices.create(data.X * spectrum.stretch, spectrum.spacing, len(spectrum.variances), cores)
        data = data.take(lattices.order)
        neighbours = NEIGHBOURS[data.X.shape[1] - 1]
        ends = np.r_[
            np.geomspace(
                data.size, neighbours, int(np.log(data.size / neighbours) / np.log(ROW_GROWTH_FACTOR)) + 1
            ).round(),
            0,
        ]
        blocks = np.empty((data.size, neighbours + 1), np.int32)
        factors = np.empty((data.size, neighbours + 1))
        # The lattices hold the rows that are far out at their edge, and so the factor does too.
        Z = lattices.positions * spectrum.spacing
        cells = np.array([len(level.runs) for level in lattices.levels])

        def krige(ranks: tuple[float, float]) -> None:
            new_blocks = _find_earlier_neighbours(Z, lattices.order, *ranks, neighbours)
            # What each row's kriging leaves of a coarse level adds up over a cell's rows, and would double the steps.
            variances = spectrum.variances * np.maximum(1, ranks[0] / cells / MAX_ROWS_PER_CELL)
            plain = replace(spectrum, stretch=np.ones(Z.shape[1]), variances=variances)
            blocks[new_blocks[:, -1]] = new_blocks
            factors[new_blocks[:, -1]] = plain.compute_innovations(Z, data.weight, new_blocks)

        map_threads(krige, list(pairwise(ends)), cores)
        offsets = np.arange(0, blocks.size + 1, blocks.shape[1], dtype=np.int32 if blocks.size < 2**31 else np.int64)
        factor = sparse.csr_array((factors.ravel(), blocks.ravel(), offsets), shape=(data.size, data.size))
        return cls(learner, lattices, data.y, data.weight, factor)

    def create_zero_solution(self) -> _Solution:
        coef = [np.zeros(len(level.nodes)) for level in self.lattices.levels]
        return _Solution(coef, self.y, np.zeros(len(self.y)), np.inf)

    def solve(self, solution: _Solution, count: int, budget: Budget) -> tuple[_Solution, Result]:
        """For the first `count` rows of the dataset, from that solution on."""
        spectrum = self.learner.spectrum
        used = self.lattices.order < count
        held_out = np.flatnonzero(~used)
        noise = spectrum.noise / self.weight
        direction = np.zeros(len(used))
        before = np.inf
        losses = []
        min_noise_std = np.sqrt(noise.min())
        while True:
            coef, misfit, explained, error = solution
            residual = (misfit - explained) * used
            losses.append(self.weight * used @ misfit**2 / 2)
            if losses[1:] and compute_rms(residual, self.weight) <= TOLERANCE * max(error, min_noise_std):
                return solution, Result(np.array(losses), stop=Stop.ENOUGH)
            if len(losses) > min(budget.steps, MAX_STEPS) or budget.deadline.passed():
                stop = Stop.MAX_TIME if budget.deadline.passed() else Stop.MAX_ITER
                return solution, Result(np.array(losses), stop=stop)
            whitened = (self.factor @ residual) * used
            size = whitened @ whitened + 1e-300
            direction = self.factor.T @ whitened + size / before * direction
            before = size
            moves, change = self.lattices.multiply(direction, spectrum.variances, budget.available_cores)
            length = size / (direction @ (change + noise * direction) + 1e-300)
            misfit = misfit - length * change
            error = compute_rms(misfit[held_out], self.weight[held_out]) if len(held_out) else error
            budget.progress.report_error(error**2)
            coef = [values + length * move for values, move in zip(coef, moves, strict=True)]
            solution = _Solution(coef, misfit, explained + length * noise * direction, error)

    def compute_residual_norm(self, solution: _Solution) -> float:
        """The RMS residual of the equations for all the rows."""
        return compute_rms(solution.misfit - solution.explained, self.weight)

    def create_network(self, solution: _Solution) -> RBFNetwork:
        learner = self.learner
        threshold = min(MIN_COEFFICIENT * solution.error, max(np.abs(coef).max() for coef in solution.coef))
        chosen = [np.flatnonzero(np.abs(coef) >= threshold) for coef in solution.coef]
        centers, widths = self.lattices.get_units(chosen)
        stretch = learner.spectrum.stretch
        coef = np.concatenate([values[nodes] for values, nodes in zip(solution.coef, chosen, strict=True)])
        widths = widths if learner.isotropic else widths[:, None] * stretch
        return RBFNetwork(
            centers / stretch, widths, coef, Wendland(), learner.trend.intercept, slope=learner.trend.slope
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LatticeFit(Fit):
    system: _System
    solution: _Solution

    def refit(self, data: Dataset, table: AllRows | None, budget: Budget) -> Fit:
        """A table's rows beyond its sample stay unused, since the equations need every row in memory."""
        start_time = time.perf_counter()
        solution, history = self.system.solve(self.solution, data.size, budget)
        if history.stop != Stop.ENOUGH and not self.system.compute_residual_norm(
            solution
        ) < self.system.compute_residual_norm(self.solution):
            return self  # the first steps lead far away
        history = self.history.concatenate(replace(history, seconds=time.perf_counter() - start_time))
        return replace(self, network=self.system.create_network(solution), history=history)


def _estimate_error_between_rows(spectrum: Spectrum, data: Dataset) -> float:
    """The median error midway between two rows. Zero if most such points are unsampled, as inside a ring."""
    points = (data.X[:PILOT_ROWS] + data.X[-PILOT_ROWS:]) / 2
    covered = build_tree(data.X[:TREND_ROWS]).query(points)[0] < MAX_SAMPLED_DISTANCE
    return float(np.median(spectrum.krige(data, points)[1] * covered))


def _find_earlier_neighbours(Z: Floats, rank: Indices, end: float, start: float, count: int) -> Blocks:
    """The blocks of the rows whose rank is in that range. Few of their neighbours up to its end are later."""
    candidates = np.flatnonzero(rank < end).astype(np.int32)
    rows = candidates[rank[candidates] >= start, None]
    neighbours = candidates[build_tree(Z[candidates]).query(Z[rows[:, 0]], count)[1]]
    return np.hstack([np.where(rank[neighbours] < rank[rows], neighbours, rows), rows])
