"""A network's last steps: on the rows that it held out too, or on a table that is larger than its sample."""

from dataclasses import dataclass, replace

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.weights import clip_weights
from fastrbf._learners.interface import Fit
from fastrbf._learners.network import initialization
from fastrbf._learners.network.all_rows import AllRows
from fastrbf._learners.network.optimizer import OptimizerSettings, State, create_objective, pack_rows
from fastrbf._learners.network.sizes import list_stage_sizes
from fastrbf._objectives.rows import Rows
from fastrbf._runtime.budget import Budget
from fastrbf._solver.objective import Objective
from fastrbf._solver.result import Stop

ROW_FRACTION = 0.6  # of a stage's rows, in the mini-batches
MIN_EPOCHS = 3  # takes precedence over `ROW_FRACTION`
STEP_SCALE = 0.5  # of their first updates, since the network is near a minimum
SIZE_EXPONENT = 1 / 3  # of a table's rows over its sample's, as which the units grow
DENSE_STEP_DIVISOR = 5  # of the steps, since dense ones gain more and cost more
MIN_FULL_STEP_EVALUATIONS = 1 << 22  # rows times parameters, up to which full steps take little time


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkFit(Fit):
    settings: OptimizerSettings
    state: State
    rng: np.random.Generator | None = None  # for further units, if it may have any

    def refit(self, data: Dataset, table: AllRows | None, budget: Budget) -> Fit:
        if budget.deadline.passed() or not budget.steps:
            return self
        state = self.state
        settings = self.settings
        training = (data.X, data.y, clip_weights(data.weight))
        rows = pack_rows(training, np.arange(data.size), settings.choose_float_type(state), state.layout.local)
        is_large = table or data.size * state.layout.size > MIN_FULL_STEP_EVALUATIONS
        if is_large and settings.should_use_epochs(state, data.size):
            state = self._run_epochs(data, rows, table, budget)
        else:
            state = self._run_steps(rows, table, budget)
        # These steps are meant to be few, so the reason that the growth stopped is the one to report.
        stop = Stop.MAX_TIME if state.history.stop == Stop.MAX_TIME else self.history.stop
        return replace(self, network=state.network, history=replace(state.history, stop=stop))

    def _run_epochs(self, data: Dataset, rows: Rows, table: AllRows | None, budget: Budget) -> State:
        row_count = table.row_count if table else data.size
        state = self._add_units(data, row_count) if table else self.state
        epochs = max(MIN_EPOCHS, ROW_FRACTION * self.settings.count_stage_rows(state, data.size) / row_count)
        epochs = min(epochs, budget.steps)
        if table:
            return table.run_epochs(self.settings, state, epochs, STEP_SCALE, budget)
        objective = create_objective(rows, state.layout, budget)
        return self.settings.run_epochs(state, objective, int(epochs * row_count), scales=(STEP_SCALE, 0))

    def _run_steps(self, rows: Rows, table: AllRows | None, budget: Budget) -> State:
        state = self.state
        objective: Objective = create_objective(rows, state.layout, budget)
        if table:
            float_type = "float64" if state.is_noise_free else "float32"
            objective = table.create_objective(rows, state.layout, float_type, budget)
        steps = -(-budget.steps // DENSE_STEP_DIVISOR) if self.settings.is_dense(state) else budget.steps
        return self.settings.run_steps(state, objective, None, steps)

    def _add_units(self, sample: Dataset, row_count: int) -> State:
        """With the units that a table of that many rows can support, beyond those that its sample could."""
        layout = self.state.layout
        target_size = layout.n_units * (row_count / sample.size) ** SIZE_EXPONENT
        size = max((size for size in list_stage_sizes(layout, row_count, None) if size <= target_size), default=0)
        if self.rng is None or size <= layout.n_units:
            return self.state
        rows = sample.take(slice(initialization.count_placement_rows(size)))
        return initialization.add_units(self.state, size, rows, self.rng)
