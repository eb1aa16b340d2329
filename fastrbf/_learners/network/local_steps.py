"""Mini-batch epochs on a cluster, by local steps and periodic averaging.

The rows are partitioned at random into shards, once, so that each shard is a sample of the whole table however that was
sorted. In each round, every shard takes hundreds of updates from the same parameters, and the results are averaged.
The shards depend on the table alone, so the result does not depend on the number of workers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastrbf._data.dask import DaskTable
from fastrbf._data.table import Block
from fastrbf._learners.network.optimizer import OptimizerSettings, State, create_objective, pack_rows
from fastrbf._objectives.rows import Rows
from fastrbf._runtime.batches import run_as_worker
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result, Stop
from fastrbf._types import Floats

SHARD_ROWS = 1 << 20
SHARD_COUNT_RANGE = 2, 64  # since every block sends rows to every shard
ROUND_COUNT = 8  # three times as many lower the error by only 2%

type Arrays = tuple[Any, Any, Any]  # X, y and weight


def create_shards(table: DaskTable, standardize: Callable[[Block], Arrays], row_count: int) -> Sequence[Any]:
    """Packed `Rows`, on the workers."""
    count = int(np.clip(round(row_count / SHARD_ROWS), *SHARD_COUNT_RANGE))
    return table.shuffle_blocks(partial(_partition_rows, standardize, count), _pack_shard, count)


def run_local_steps(
    table: DaskTable,
    shards: Sequence[Any],
    settings: OptimizerSettings,
    state: State,
    epochs: float,
    scale: float,
    budget: Budget,
) -> State:
    """The updates fall from `scale` to zero, over all the rounds."""
    round_epochs = epochs / ROUND_COUNT
    losses = []
    history = state.history
    state = replace(state, history=Result())
    for index, scales in enumerate(pairwise(np.linspace(scale, 0, ROUND_COUNT + 1))):
        if budget.deadline.passed():
            break
        round_budget = budget.with_cores(1).with_time_fraction(1 / (ROUND_COUNT - index))
        run = partial(_run_round, settings, state, index * round_epochs, round_epochs, scales, round_budget)
        total = table.total(partial(run_as_worker, run), shards)
        state = replace(state, params=total[2:] / total[0])
        losses.append(total[1])
    # As in memory, an iteration is an epoch.
    epoch_losses = [part.mean() for part in np.array_split(losses, int(np.ceil(epochs))) if len(part)]
    stop = Stop.MAX_TIME if budget.deadline.passed() else Stop.MAX_ITER
    return replace(state, history=history.concatenate(Result(np.r_[losses[:1], epoch_losses], stop=stop)))


def _partition_rows(standardize: Callable[[Block], Arrays], count: int, block: Block, block_index: int) -> list[Arrays]:
    index = np.random.default_rng(block_index).permutation(np.flatnonzero(block.weight))
    X, y, weight = (array.astype(np.float32)[index] for array in standardize(block))
    offsets = (np.arange(count) + block_index) % count  # so that blocks of few rows do not all go to the first shards
    return [(X[offset::count], y[offset::count], weight[offset::count]) for offset in offsets]


def _pack_shard(parts: list[Arrays]) -> Rows:
    X, y, weight = map(np.concatenate, zip(*parts, strict=True))
    return pack_rows((X, y, weight), np.random.default_rng(0).permutation(len(y)), "float32", local=False)


def _run_round(
    settings: OptimizerSettings,
    state: State,
    first_epoch: float,
    epochs: float,
    scales: tuple[float, float],
    budget: Budget,
    rows: Rows,
) -> Floats:
    """1, the loss, and the parameters, for a sum over the shards."""
    objective = create_objective(rows, state.layout, budget)
    state = settings.run_epochs(state, objective, int(epochs * rows.count), int(first_epoch * rows.count), scales)
    return np.r_[1, state.history.loss[1:].sum() / max(1, state.history.n_iter), state.params]
