"""Grow a network: train it, double its units where it fits worst, and stop when the validation error does not improve.

New units have coefficients of zero, so each stage starts from the last one's function. A stage minimises the penalised
loss of `optimizer.py` over every coefficient, centre and width, and keeps the iterate of least validation loss.
With `alpha=0` and a given size, the last stage is the least-squares estimator of the paper in docs/theory.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._data.weights import clip_weights
from fastrbf._learners.interface import Fit, Learner, Roughness
from fastrbf._learners.network import initialization
from fastrbf._learners.network.optimizer import (
    OptimizerSettings,
    State,
    compute_dense_cost,
    create_objective,
    pack_rows,
    require_memory,
)
from fastrbf._learners.network.refit import NetworkFit
from fastrbf._learners.network.sizes import list_stage_sizes
from fastrbf._objectives.row_sums import RowSums
from fastrbf._runtime.budget import Budget
from fastrbf._runtime.deadline import Deadline
from fastrbf._solver.result import Stop

# The limits on one round of training at one size. The next doubling gains more than further steps would.
STAGE_STEPS = 60
DENSE_STAGE_STEPS = 30
STEPS_AFTER_EPOCHS = 40  # which find a full metric far sooner than mini-batches do
EPOCHS_ONLY_SIZE = 800  # parameters, from which full steps after a noisy stage's epochs gain too little for their time
FIRST_ROUND_STEPS = 10  # at the final size without validation, where each round is twice as long as the last
DENSE_STEP_GAIN = 0.005  # the fraction of the loss that a dense step is expected to gain where block steps are slow
MAX_CHEAP_DENSE_WORK = 2e8  # rows times the square of the parameters
NEARLY_NOISE_FREE_ERROR = 1e-3  # a mean squared error that suggests data without noise
MIN_SUBSET_ROWS = 4096  # in any subset of the rows that a stage trains on
ROWS_PER_PARAMETER = 20  # more would lower a stage's error by about 2%, which the refit on all rows recovers
# A doubling is expected to lower the logarithm of the error as the last one did. It runs if that exceeds its cost.
WORK_PER_ROW = 14_000  # evaluations of a unit, for each row: the unit of work
MIN_WORK_ROWS = 8000  # that count, since a run of mini-batches is no shorter on fewer
GAIN_PER_WORK = 0.06
MIN_GAIN = 0.003  # beside that
# The holdout's noise may hide a gain, so this much over its rows is added, up to the maximum.
HIDDEN_GAIN_ROWS = 8
MAX_HIDDEN_GAIN = 0.012
MIN_LOCAL_GAIN = 0.03  # for compactly supported units, whose work hardly grows with their number
OPERATIONS_PER_PARAMETER = 10  # multiplications for one row in one step
PILOT_UNITS = 32  # which bounds the cost of a pilot that loses
PILOT_LOCAL_UNITS = 256  # compactly supported ones, which cost about as much
LOCAL_HANDICAP = 1.5  # on the mean squared error of compactly supported units, whose gradients are far noisier

type AddUnits = Callable[[State, int, Dataset, np.random.Generator], State]


@dataclass(frozen=True, eq=False)
class NetworkLearner(Learner):
    """Grows `start` to at most `max_units`. A start that is `given` keeps its size, and is only trained."""

    settings: OptimizerSettings
    start: State
    max_units: float = np.inf
    given: bool = False
    add_units: AddUnits = initialization.add_units
    skipped_sizes: tuple[int, ...] = ()  # of the doublings, unless the user gave a size

    def estimate_cost(self, data: Dataset) -> float:
        """As if it ended at the square root of the rows in units, with each stage half the cost of the next."""
        unit_count = self.settings.options.n_units or min(self.max_units, np.sqrt(data.size))
        return 2 * STAGE_STEPS * data.size * unit_count * self.start.layout.unit_size * OPERATIONS_PER_PARAMETER

    def create_restart(self, effort_factor: float) -> NetworkLearner:
        """From no units."""
        settings = replace(self.settings, effort=effort_factor * self.settings.effort)
        return replace(self, settings=settings, start=initialization.create_empty_state(self.start.layout))

    def create_pilot(self) -> NetworkLearner:
        return replace(self, max_units=PILOT_LOCAL_UNITS if self.start.layout.local else PILOT_UNITS)

    def extend_pilot(self, pilot_fit: Fit) -> NetworkLearner:
        assert isinstance(pilot_fit, NetworkFit)
        return replace(self, start=pilot_fit.state, max_units=2 * self.create_pilot().max_units)

    @property
    def pilot_handicap(self) -> float:
        return LOCAL_HANDICAP if self.start.layout.local else 1.0

    def continue_from(self, pilot_fit: Fit, best_network_fit: Fit) -> NetworkLearner:
        assert isinstance(pilot_fit, NetworkFit)
        return replace(self, start=pilot_fit.state)

    def fit(self, data: Dataset, split: Split, budget: Budget, rng: np.random.Generator) -> Fit:
        trainer = Trainer(self.settings, data, split, budget)
        state = trainer.resume(self.start) if self.given else trainer.grow(self, rng)
        if state.history.stop == Stop.DIVERGED:
            return Fit(None, state.history)
        residuals = data.y[split.rows] - state.network(data.X[split.rows], n_jobs=1)
        # The held-out rows chose the size and when to stop, which makes their residuals optimistic.
        residuals *= 1 + 1 / max(1, data.take(split.rows).n_groups)
        roughness = Roughness.LOCAL_UNITS if state.layout.local else Roughness.FREE_UNITS
        can_grow = not self.given and self.settings.options.n_units is None
        return NetworkFit(
            state.network,
            state.history,
            residuals,
            roughness,
            settings=self.settings,
            state=state,
            rng=rng if can_grow else None,
        )


def count_subset_rows(state: State) -> int:
    """On which a stage takes full steps."""
    return max(MIN_SUBSET_ROWS, ROWS_PER_PARAMETER * state.layout.size)


class Trainer:
    """Trains on a standardised dataset, less the split's rows."""

    def __init__(self, settings: OptimizerSettings, data: Dataset, split: Split, budget: Budget) -> None:
        self.settings = settings
        self.budget = budget
        self.n_units = settings.options.n_units
        self.training_rows = split.get_training_rows(data.size)
        self.validated = split.size > 0
        self.data = data._replace(weight=clip_weights(data.weight))
        # Most stages use the rows that the last one packed.
        rows = self.data.rows
        training_rows = self.training_rows
        self.pack_training_rows = lru_cache(2)(lambda count, *form: pack_rows(rows, training_rows[:count], *form))
        self.pack_held_out = lru_cache(1)(lambda *form: pack_rows(rows, split.rows, *form))

    def grow(self, learner: NetworkLearner, rng: np.random.Generator) -> State:
        """The best network on the way to its `max_units`, or to the size that the user gave."""
        state = learner.start
        max_units = learner.max_units
        fixed = self.n_units is not None
        final = fixed and max_units == np.inf
        sizes = list_stage_sizes(state.layout, len(self.training_rows), self.n_units)
        sizes = [size for size in sizes if fixed or size not in learner.skipped_sizes or size == sizes[-1]]
        sizes = [size for size in sizes if size > state.layout.n_units]
        if not state.layout.n_units:
            state = initialization.initialize_intercept(
                state, self.data.take(self.training_rows[: 2 * MIN_SUBSET_ROWS])
            )
        best = state
        for stage, size in enumerate(sizes):
            steps_left = self.count_steps_left(state)
            is_exhausted = self.is_exhausted(state)
            if state.layout.n_units and (
                size > max_units or ((is_exhausted or (state.grown and max_units == np.inf)) and not fixed)
            ):
                break
            if is_exhausted and fixed and size < min(max_units, sizes[-1]):
                continue
            count = min(len(self.training_rows), initialization.count_placement_rows(size))
            state = learner.add_units(
                state, size, self.data.take(rng.choice(self.training_rows, count, replace=False)), rng
            )
            if final and size == sizes[-1]:
                break
            state = self.train(state, steps_left // (2 * (len(sizes) - stage)) if fixed else steps_left, final=False)
            self.budget.progress.report_error(state.error)
            state = replace(state, stage_errors=(*state.stage_errors, state.error))
            state = replace(state, grown=not self.is_worth_doubling(state))
            best_error = best.error if best.layout.n_units else np.inf
            if fixed or state.error < best_error:
                best = state
        if final:
            return self.train(state, self.count_steps_left(state), final=True)
        # Unless time or steps ran out, what ended the last stage is not what ended the growth.
        stop = state.history.stop if self.is_exhausted(state) else Stop.VALIDATION if state.grown else Stop.MAX_UNITS
        return replace(
            best, history=replace(state.history, stop=stop), grown=state.grown, stage_errors=state.stage_errors
        )

    def is_worth_doubling(self, state: State) -> bool:
        errors = np.log(np.add(state.stage_errors, 1e-300))
        if len(errors) == 1:
            return True
        # Where little can be explained at all, a gain is measured against that little.
        scale = np.clip(1 / (state.error or 1) - 1, 0.1, 1)
        gain = errors[:-1].min() - errors[-1]
        if state.layout.local:
            return bool(gain > scale * MIN_LOCAL_GAIN)
        doubled = replace(state, layout=state.layout.resize(2 * state.layout.n_units))
        row_count = len(self.training_rows)
        if self.settings.should_use_epochs(doubled, row_count):
            passes = self.settings.count_stage_rows(doubled, row_count) / max(row_count, MIN_WORK_ROWS)
        else:
            passes = STAGE_STEPS * min(1, count_subset_rows(doubled) / row_count)
        work = passes * doubled.layout.n_units / WORK_PER_ROW
        hidden_gain = min(MAX_HIDDEN_GAIN, HIDDEN_GAIN_ROWS / max(1, self.data.size - row_count))
        return bool(gain > scale * (GAIN_PER_WORK * work / self.settings.effort + MIN_GAIN - hidden_gain))

    def resume(self, state: State) -> State:
        """Train a given network."""
        X, y, weight = self.data.take(slice(MIN_SUBSET_ROWS)).rows
        with np.errstate(over="ignore"):
            errors = np.fmin(state.layout.likelihood.compute_deviance(state.network(X, n_jobs=1), y), 1e12)
        state = replace(state, error=min(1, np.average(errors, weights=weight)))
        return self.train(state, self.count_steps_left(state), final=True)

    def train(self, state: State, steps: int, final: bool) -> State:
        """At one size: epochs, then rounds of steps, between which prior, step and precision follow the error down.

        The `final` size is trained to convergence. Others get a bounded number of rows, and go on only while a round
        halves the error of data that seem free of noise, where more steps can do more than more units.
        """
        start = state
        end = state.history.n_iter + steps
        max_rows = None if final else count_subset_rows(state)
        if self.settings.should_use_epochs(state, len(self.training_rows)):
            state = self.run_epochs(state, steps)
            if not final and state.error > NEARLY_NOISE_FREE_ERROR and state.layout.size < EPOCHS_ONLY_SIZE:
                return self.run_round(state, min(STEPS_AFTER_EPOCHS, end - state.history.n_iter), max_rows)
            if not final and self.settings.should_use_epochs(state, len(self.training_rows)):
                return state
        if final:
            return self.converge(start, state)
        while True:
            dense = self.settings.is_dense(state)
            count = min(DENSE_STAGE_STEPS if dense else STAGE_STEPS, end - state.history.n_iter)
            before = state
            state = self.run_round(state, count, max_rows)
            if not (
                state.history.stop == Stop.MAX_ITER and state.error < min(before.error / 2, NEARLY_NOISE_FREE_ERROR)
            ):
                return state

    def run_epochs(self, start: State, max_epochs: int) -> State:
        """The start's parameters are kept if they are better."""
        training, holdout = self.create_objectives(start, None)
        row_count = min(
            self.settings.count_stage_rows(start, len(self.training_rows)), max_epochs * len(self.training_rows)
        )
        if not row_count:
            return start
        first_row = row_count * len(start.stage_errors)  # so that the stages of a large table read different rows
        state = self.settings.run_epochs(start, training, row_count, first_row)
        objective = holdout or training
        objective.deadline = Deadline()
        losses = np.nan_to_num([objective.loss(item.params, False)[0] for item in (start, state)], nan=np.inf)
        best = state if losses[1] < losses[0] else start
        error = 2 * losses.min() / objective.total_weight
        return replace(best, error=error if np.isfinite(error) else start.error, history=state.history)

    def converge(self, start: State, state: State) -> State:
        count = STAGE_STEPS if self.validated else FIRST_ROUND_STEPS
        # Block steps end in poorer minima than dense ones, which few rows make cheap.
        if not self.validated and len(self.training_rows) * state.layout.size**2 <= MAX_CHEAP_DENSE_WORK:
            state = replace(state, has_stalled=True)
        while self.validated or not state.is_noise_free:
            before = state
            state = self.run_round(state, min(self.count_steps_left(state), count), None)
            count = STAGE_STEPS if state.is_noise_free else 2 * count
            improving = state.error < before.error / 2 if self.validated else state.is_noise_free
            # Without noise the held-out error would keep falling slowly.
            unfinished = state.history.stop == Stop.MAX_ITER and not state.is_noise_free
            if self.is_exhausted(state):
                return state
            if not (self.validated or improving) and self.has_stalled(before, state):
                state = replace(state, has_stalled=True)
            elif not (improving or unfinished):
                return state
        if self.settings.is_dense(state):
            # The data have proved free of noise. Block steps leave units in poor local minima, which dense steps are
            # slow to leave, so restart.
            restarted = state if self.settings.is_dense(start) else replace(state, params=start.params)
            restarted = self.run_round(restarted, self.count_steps_left(restarted) * 9 // 10, None)
            state = restarted if restarted.error < state.error else replace(state, history=restarted.history)
        return self.settings.run_steps(state, *self.create_objectives(state, None), self.count_steps_left(state))

    def has_stalled(self, before: State, state: State) -> bool:
        """Whether a round of float32 block steps has ended, or gained less than dense steps of equal cost would."""
        if self.settings.choose_float_type(state) == "float64":
            return False
        if state.history.stop != Stop.MAX_ITER:
            return True
        dense_steps = (state.history.n_iter - before.history.n_iter) / compute_dense_cost(state)
        is_slow = before.error - state.error < DENSE_STEP_GAIN * dense_steps * state.error
        return is_slow and self.settings.is_dense(replace(state, has_stalled=True))

    def run_round(self, state: State, count: int, max_rows: int | None) -> State:
        if state.is_noise_free and self.settings.is_dense(state):
            max_rows = max(1024, 3 * state.layout.size)  # without noise, these lead to the same minimum as all
        return self.settings.run_steps(state, *self.create_objectives(state, max_rows), count)

    def create_objectives(self, state: State, max_rows: int | None) -> tuple[RowSums, RowSums | None]:
        """On the rows to train on, and on the held-out ones if there are any."""
        layout = state.layout
        form = (self.settings.choose_float_type(state), state.layout.local)
        require_memory(layout, self.settings.options, self.budget.cores)
        training = create_objective(
            self.pack_training_rows(len(self.training_rows[:max_rows]), *form), layout, self.budget
        )
        return training, create_objective(self.pack_held_out(*form), layout, self.budget) if self.validated else None

    def is_exhausted(self, state: State) -> bool:
        return self.count_steps_left(state) <= 0 or self.budget.deadline.passed() or state.history.stop == Stop.DIVERGED

    def count_steps_left(self, state: State) -> int:
        return self.budget.steps - state.history.n_iter
