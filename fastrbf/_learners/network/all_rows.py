"""The objective over a table that is larger than its sample.

The loss and its gradient are exact sums over the table's blocks. The Gauss-Newton matrix is estimated from the sample:
H = H_sample W / W_sample, where W is the total weight. H sets only the steps, so the minimum is that of all the rows.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastrbf._data.dask import DaskTable
from fastrbf._data.scaling import Scaling
from fastrbf._data.table import Block, Source, Table
from fastrbf._learners.network.local_steps import create_shards, run_local_steps
from fastrbf._learners.network.optimizer import OptimizerSettings, State, create_objective
from fastrbf._objectives.layout import Layout
from fastrbf._objectives.rows import Rows
from fastrbf._runtime import locality
from fastrbf._runtime.affinity import unpin_temporarily
from fastrbf._runtime.budget import Budget
from fastrbf._solver.objective import Objective
from fastrbf._types import Floats, Indices


class AllRows:
    """A source's rows, standardised, with no weight above `max_weight`. They are packed when first needed."""

    def __init__(self, source: Source, row_count: int, scaling: Scaling, max_weight: float) -> None:
        self.row_count = row_count
        self.table = source.table
        self.scaling = scaling
        self.standardize = partial(_standardize_block, source.view, scaling, max_weight)
        self.packed_format: tuple[str, bool] | None = None
        self.blocks: Sequence[Any] = []
        self.shards: Sequence[Any] = []
        self.lock = threading.Lock()

    def create_objective(self, sample: Rows, layout: Layout, float_type: str, budget: Budget) -> Objective:
        return _TableSums(self.table, self._get_packed(float_type, layout.local), sample, layout, budget)

    def run_epochs(
        self, settings: OptimizerSettings, state: State, epochs: float, scale: float, budget: Budget
    ) -> State:
        """With updates that fall from `scale` to zero."""
        if not isinstance(self.table, DaskTable):
            objective = create_objective(self._get_packed("float32", False)[0], state.layout, budget)
            return settings.run_epochs(state, objective, int(epochs * self.row_count), scales=(scale, 0))
        with self.lock:
            self.shards = self.shards or create_shards(self.table, self.standardize, self.row_count)
        return run_local_steps(self.table, self.shards, settings, state, epochs, scale, budget)

    def _get_packed(self, float_type: str, local: bool) -> Sequence[Any]:
        with self.lock:
            if self.packed_format != (float_type, local):
                # Free the previous copy of the table before packing another.
                self.packed_format = None
                self.blocks = []
                self.blocks = self._pack(float_type, local)
                self.packed_format = (float_type, local)
            return self.blocks

    def _pack(self, float_type: str, local: bool) -> Sequence[Any]:
        table = self.table
        if local or not table.is_local:
            pack = partial(_pack_block, self.standardize, self.scaling.used_columns, float_type, local)
            return table.map(pack, table.blocks)
        index = np.flatnonzero(np.concatenate([block.weight > 0 for block in table.blocks]))
        np.random.default_rng(0).shuffle(index)
        return [Rows(lambda batch: self.standardize(table.take(batch)), index, float_type)]


class _TableSums(Objective):
    """Loss and gradient come from every block. The curvature is the sample's, scaled to the total weight."""

    def __init__(self, table: Table, blocks: Sequence[Any], sample: Rows, layout: Layout, budget: Budget) -> None:
        super().__init__(layout.size, table.total(_sum_weights, blocks)[0])
        self.table = table
        self.blocks = blocks
        self.layout = layout
        self.sample_objective = create_objective(sample, layout, budget)
        self.deadline = budget.deadline
        self.budget = budget if table.is_local else budget.with_cores(1)  # Dask runs a task on each core

    def loss(self, params: Floats, with_gradient: bool = True) -> tuple[float, Floats]:
        total = self.table.total(partial(_compute_block_loss, self.layout, params, self.budget), self.blocks)
        return total[0], total[1:]

    def curvature(self, params: Floats, width: int = 0) -> Floats:
        return self.sample_objective.curvature(params, width) * (self.total_weight / self.sample_objective.total_weight)


def _standardize_block(
    view: Callable[[Block], tuple[Floats, Floats]], scaling: Scaling, max_weight: float, rows: Block
) -> tuple[Floats, Floats, Floats]:
    y, weight = view(rows)
    Z = scaling.standardize_inputs(rows.X)
    return (
        Z,
        (scaling.standardize_targets(y).T * (weight > 0)).T,
        np.minimum(weight, max_weight) * scaling.compute_outlier_weights(Z),
    )


def _pack_block(
    standardize: Callable[[Block], tuple[Floats, Floats, Floats]],
    columns: Indices,
    float_type: str,
    local: bool,
    block: Block,
) -> Rows | None:
    index = np.flatnonzero(block.weight)
    if local and len(index):
        index = index[locality.compute_spatial_order(block.X[index[:, None], columns])]
    return Rows(lambda batch: standardize(block.take(batch)), index, float_type, local) if len(index) else None


def _sum_weights(rows: Rows | None) -> Floats:
    return np.array([rows.total_weight if rows else 0.0])


def _compute_block_loss(layout: Layout, params: Floats, budget: Budget, rows: Rows | None) -> Floats:
    with unpin_temporarily():  # Dask's threads inherit the CPU affinity too
        return np.hstack(create_objective(rows, layout, budget).loss(params)) if rows else np.zeros(1 + len(params))
