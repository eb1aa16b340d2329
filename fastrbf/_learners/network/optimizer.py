"""A network in training, its prior, and the choice of step and floating-point type for it.

Training finds the maximum a posteriori parameters p under an independent Gaussian prior. It minimises

    loss(p) + sum_i precision_i (p_i - prior_mean_i)^2 / 2,    precision_i = noise variance / prior variance of p_i

where the loss is half the weighted sum of squared residuals, or of deviances. `_solver/` takes the steps.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastrbf._learners.options import Options
from fastrbf._objectives.layout import Layout
from fastrbf._objectives.row_sums import RowSums
from fastrbf._objectives.rows import Rows
from fastrbf._runtime import locality, memory
from fastrbf._runtime.budget import Budget
from fastrbf._solver.batches import BatchDescent
from fastrbf._solver.loop import minimize
from fastrbf._solver.objective import Objective
from fastrbf._solver.result import Result
from fastrbf._solver.steps import BlockStep, DenseStep, Step
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

# The most parameters P for dense steps. One costs about P / 25 block steps. It gains as much as a few of them on
# noisy data, and as much as hundreds where the residuals can go to zero.
MAX_DENSE_SIZE = 100
MAX_NOISE_FREE_DENSE_SIZE = 350
MAX_UNPENALISED_DENSE_SIZE = 2000
PARAMETERS_PER_DENSE_COST = 25
NOISE_FREE_ERROR = 0.01**2  # the mean squared error below which the data count as noise-free
WINDOWS_NO_CHANGE = 1.3  # solver windows without improvement before early stopping: 20 block steps, or 4 dense ones
MIN_EPOCH_ROWS = 2500  # rows, below which mini-batches save little time, and classes are fitted worse
MIN_EPOCH_ERROR = 2e-4  # the mean squared error below which the noise of mini-batches outweighs their gain
STAGE_ROWS_FACTOR = 11_000  # on the square root of the units and the effort: the rows in a stage's mini-batches
MIN_STAGE_EPOCHS = 2  # which takes precedence
BATCH_ROWS_FACTOR = 0.75  # on the square root of a run's rows, so that longer runs have both more and larger batches
BATCH_ROWS_MULTIPLE = 128  # the largest tile, so that batches are the same on any processor
MAX_BATCH_ROWS = 1024

# Prior standard deviations, in standardised units. The more units overlap, the smaller each coefficient can be.
LOCAL_COEF_STD = 0.5  # of a compactly supported unit's coefficient
TOTAL_COEF_STD = 4  # of the sum of the other units' coefficients
MIN_COEF_STD = 0.3  # of one of those
CENTER_STD = 2  # in the unit's initial length scales

# Initial Levenberg-Marquardt damping.
DENSE_DAMPING_RANGE = (1e-8, 1e-3)  # the state's error is clipped to this
BLOCK_DAMPING = 1e-4
FULL_DAMPING_UNITS = 100  # compactly supported units, beyond which the damping falls in inverse proportion


@dataclass(frozen=True, eq=False)
class State:
    """A network in training, in standardised units."""

    layout: Layout
    params: Floats
    prior_mean: Floats  # each unit's initial parameters, with a coefficient of zero
    error: float = 1.0  # mean squared, or the mean deviance of classes; on held-out rows if there are any
    history: Result = field(default_factory=Result)
    stage_errors: tuple[float, ...] = ()  # at each size that it has grown through
    has_stalled: bool = False  # whether cheap steps have stopped gaining, short of the minimum
    grown: bool = False  # whether more units have stopped helping

    @cached_property
    def network(self) -> RBFNetwork:
        return self.layout.create_network(self.params)

    @property
    def is_noise_free(self) -> bool:
        return self.error < NOISE_FREE_ERROR and self.layout.likelihood.is_quadratic


@dataclass(frozen=True, eq=False)
class OptimizerSettings:
    """Takes steps on the penalised loss."""

    options: Options
    slope_prior: Floats | float = 1.0  # the standard deviation of each of the trend's slopes
    unit_prior: float = 1.0  # that of the residuals of the trend, which the units fit
    known_noise: float = 0.0  # a standard deviation; if zero, the state's error is the noise variance
    effort: float = 1.0  # a factor on the work that a given gain in error is worth

    def compute_prior_precision(self, state: State) -> Floats:
        """For each parameter, the noise's variance over the parameter's prior variance.

        A priori a centre is within `CENTER_STD` length scales of its initial value, and a width within a factor e.
        A given `alpha` scales all precisions so that it is the one on the coefficients.
        """
        layout = state.layout
        coef_std = LOCAL_COEF_STD if layout.local else max(MIN_COEF_STD, TOTAL_COEF_STD / np.sqrt(layout.n_units))
        coef_std *= self.unit_prior if self.options.alpha is None else 1
        lengths = np.exp(-layout.split(state.prior_mean).log_widths)
        prior_stds = layout.join(
            coef_std, CENTER_STD * lengths, 1, layout.likelihood.intercept_prior, self.slope_prior, 1
        )
        alpha = self.options.alpha
        return ((self.known_noise**2 or state.error) if alpha is None else alpha * coef_std**2) / prior_stds**2

    def is_dense(self, state: State) -> bool:
        if self.options.solver:
            return self.options.solver == "dense"
        noise_free_limit = MAX_NOISE_FREE_DENSE_SIZE if self.options.validated else MAX_UNPENALISED_DENSE_SIZE
        return state.layout.size <= (noise_free_limit if state.is_noise_free or state.has_stalled else MAX_DENSE_SIZE)

    def choose_float_type(self, state: State) -> str:
        return "float64" if state.is_noise_free or state.has_stalled or self.is_dense(state) else "float32"

    def should_use_epochs(self, state: State, n_rows: int) -> bool:
        """False for compactly supported units, since their rows are in spatial order."""
        return (
            n_rows >= MIN_EPOCH_ROWS
            and state.error > MIN_EPOCH_ERROR
            and not (state.layout.local or self.is_dense(state))
        )

    def count_stage_rows(self, state: State, n_rows: int) -> int:
        """In all the mini-batches at one size, on a dataset of `n_rows`."""
        row_count = max(STAGE_ROWS_FACTOR * np.sqrt(state.layout.n_units), MIN_STAGE_EPOCHS * n_rows)
        return int(row_count * np.sqrt(self.effort))

    def run_epochs(
        self,
        state: State,
        objective: RowSums,
        row_count: int,
        first_row: int = 0,
        scales: tuple[float, float] = (1, 0),
    ) -> State:
        """Mini-batches of `row_count` rows in all. The arguments are as for `BatchDescent`, and the error is kept."""
        descent = BatchDescent(
            objective, self.compute_prior_precision(state), state.prior_mean, state.layout.compute_block_starts()
        )
        multiple = max(2, round(BATCH_ROWS_FACTOR * np.sqrt(row_count) / BATCH_ROWS_MULTIPLE))
        batch_rows = min(multiple * BATCH_ROWS_MULTIPLE, MAX_BATCH_ROWS)
        params, result = descent.minimize(state.params, row_count, batch_rows, first_row, *scales)
        return replace(state, params=params, history=state.history.concatenate(result))

    def run_steps(self, state: State, objective: Objective, holdout: Objective | None, count: int) -> State:
        """Up to `count` steps on all the rows. With a holdout, keep the parameters of least loss on it."""
        precision = self.compute_prior_precision(state)
        layout = state.layout
        tol = self.options.tol
        if self.is_dense(state):
            tol *= max(1, compute_dense_cost(state)) if state.has_stalled else 1  # so that it is per unit of time
            step: Step = DenseStep(objective, precision, np.clip(state.error, *DENSE_DAMPING_RANGE))
        else:
            # Damping is relative to all the rows, of which a compactly supported unit covers a small fraction.
            damping = BLOCK_DAMPING * (min(1, FULL_DAMPING_UNITS / layout.n_units) if layout.local else 1)
            step = BlockStep(objective, precision, layout.compute_block_starts(), damping)
        params, holdout_loss, result = minimize(
            step, state.params, state.prior_mean, count, tol, holdout, WINDOWS_NO_CHANGE
        )
        error = 2 * (holdout_loss / holdout.total_weight if holdout else result.loss[-1] / objective.total_weight)
        error = error if np.isfinite(error) else state.error
        return replace(state, params=params, error=error, history=state.history.concatenate(result))


def compute_dense_cost(state: State) -> float:
    """Of a dense step, in block steps."""
    return state.layout.size / PARAMETERS_PER_DENSE_COST


def require_memory(layout: Layout, options: Options, cores: int, concurrent_fits: int = 1) -> None:
    """A block step stores about 70 vectors and the blocks. A dense step stores a few matrices."""
    size = float(layout.size)
    if options.solver == "dense":
        purpose = f'solver="dense" with {layout.size:,} parameters'
        memory.check_available(8 * size * size * (2 * concurrent_fits + 2 * cores), purpose, 'Use solver="block".')
    byte_count = 8 * size * (70 + 3 * layout.block_width) * concurrent_fits
    memory.check_available(byte_count, f"Training {layout.n_units:,} units", "Lower n_units or n_jobs.")


def pack_rows(rows: tuple[Floats, Floats, Floats], index: Indices, float_type: str, local: bool) -> Rows:
    """The rows (X, y, weight) at `index`, in tiles."""
    X, y, weight = rows
    if local:
        index = index[locality.compute_spatial_order(X[index])]
    return Rows(lambda batch: (X[batch], y[batch], weight[batch]), index, float_type, local)


def create_objective(rows: Rows, layout: Layout, budget: Budget) -> RowSums:
    objective = RowSums(rows, layout, budget.cores, budget.spare_cores)
    objective.deadline = budget.deadline
    return objective
