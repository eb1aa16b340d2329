"""The bounded sample of a table on which most of the work is done."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.gradients import average_known_gradients
from fastrbf._data.table import Block, Statistics, Table
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._types import Floats, Indices

MAX_ROWS = 1 << 18
# Spatial data have a higher row limit, since every row adds detail.
MAX_SPATIAL_FEATURES = 3
MAX_SPATIAL_ROWS = 1 << 21
MAX_ELEMENTS = 1 << 22  # entries of X and y together, which limits the rows of wide data
MIN_ROWS = 1 << 13  # takes precedence over `MAX_ELEMENTS`
MAX_TIE_PROBABILITY = 0.05  # that two replicates are equal, below which equal ones are copies of one observation


class Sample(NamedTuple):
    """Rows with weights of about 1. Those at one x in one group are replicates of a unique input, and are adjacent."""

    X: Floats  # (n, d)
    y: Floats  # (n, k) with NaN where an output is not observed, or (n,) once an output is chosen
    weight: Floats
    input_index: Indices  # ascending; unique inputs are in random order
    group: Indices  # from 0, in random order; without groups, each unique input is one group
    row: Indices  # in the user's table
    gradients: Floats | None = None  # (n, k, d), or (n, d) once an output is chosen; NaN where unknown

    @property
    def size(self) -> int:
        return len(self.X)

    @property
    def offsets(self) -> Indices:
        """The first row of each unique input."""
        return np.flatnonzero(np.diff(self.input_index, prepend=-1))

    @property
    def unique_input_index(self) -> Indices:
        """Each row's unique input, counted from 0 with none skipped."""
        return np.cumsum(np.diff(self.input_index, prepend=-1) > 0) - 1

    def average_replicates(self, values: Floats) -> Floats:
        """(unique inputs, k), from values (n, k)."""
        offsets = self.offsets
        weight = self.weight[:, None]
        return np.add.reduceat(weight * values, offsets) / np.add.reduceat(weight, offsets)

    @property
    def grouped(self) -> bool:
        return not np.array_equal(self.group, self.input_index)

    def select_output(self, index: int) -> Sample:
        """The rows where that output is observed, with it alone."""
        gradients = None if self.gradients is None else self.gradients[:, index]
        sample = self._replace(y=self.y[:, index], gradients=gradients)
        is_observed = ~np.isnan(sample.y)
        if is_observed.all():
            return sample
        sample = sample.take(np.flatnonzero(is_observed))
        # One group would leave none to validate on.
        return sample if np.ptp(sample.group) else sample._replace(group=sample.input_index)

    def fill_missing_targets(self) -> Sample:
        """With each output's mean, for the steps that all outputs share."""
        is_missing = np.isnan(self.y)
        return self._replace(y=np.where(is_missing, np.nanmean(self.y, axis=0), self.y)) if is_missing.any() else self

    def take(self, index: Indices | slice) -> Sample:
        return Sample._make(None if array is None else array[index] for array in self)


def get_size_limit(table: Table) -> int:
    max_rows = MAX_SPATIAL_ROWS if table.d <= MAX_SPATIAL_FEATURES else MAX_ROWS
    return int(np.clip(MAX_ELEMENTS // (table.d + table.k), MIN_ROWS, max_rows))


def draw_sample(
    table: Table, statistics: Statistics, limit: int, rng: np.random.Generator
) -> tuple[Sample, float, float]:
    """Up to `limit` rows, the factor on their weights, and their mean weight. The order of all rows has no effect."""
    block, row = _gather_rows(table, statistics, limit, rng)
    return *_group_replicates(block, row, rng), float(compute_moments(np.sort(clip_weights(block.weight)))[0])


def replace_inputs(sample: Sample, X: Floats, rng: np.random.Generator) -> tuple[Sample, float]:
    """The same rows at other coordinates, which may join or divide unique inputs, and the factor on their weights."""
    groups = sample.group if sample.grouped else None
    return _group_replicates(Block(X, sample.y, sample.weight, groups, sample.gradients), sample.row, rng)


def count_distinct_rows(X: Floats) -> int:
    return len(np.unique(_hash_rows(X)))


def _group_replicates(block: Block, row: Indices, rng: np.random.Generator) -> tuple[Sample, float]:
    X, y, weight, labels, gradients = block
    group = np.zeros(len(X), np.intp) if labels is None else _encode_groups(labels)
    hashes = _hash_rows(X)
    order = np.argsort(hashes)
    equals_next = np.diff(hashes[order]) == 0
    is_tied = np.r_[equals_next, False] | np.r_[False, equals_next]
    tied = np.sort(order[is_tied])  # only these need the slower sort
    order[is_tied] = tied[np.lexsort((y[tied, 0], group[tied], *X[tied].T, hashes[tied]))]
    X = X.take(order, axis=0)
    y = y[order]
    group = group[order]
    max_weight = weight.max()

    differs = (X[1:] != X[:-1]) & ~(np.isnan(X[1:]) & np.isnan(X[:-1]))
    is_new_input = np.r_[True, differs.any(axis=1) | (group[1:] != group[:-1])]
    retained_rows = np.flatnonzero(~_find_copies(y, is_new_input))
    weight = weight[order] / max_weight
    if gradients is not None:
        gradients = average_known_gradients(gradients[order], weight, retained_rows)
    weight = np.add.reduceat(weight, retained_rows)

    input_index = rng.permutation(is_new_input.sum())[np.cumsum(is_new_input[retained_rows]) - 1]
    group = input_index if labels is None else rng.permutation(group.max() + 1)[group[retained_rows]]
    mean_weight = clip_weights(weight).mean()
    shuffle = np.argsort(input_index, kind="stable")
    retained_rows = retained_rows[shuffle]
    sample = Sample(
        X=X.take(retained_rows, axis=0),
        y=y[retained_rows],
        weight=np.maximum(weight[shuffle] / mean_weight, 1e-30),
        input_index=input_index[shuffle],
        group=group[shuffle],
        row=row[order][retained_rows],
        gradients=None if gradients is None else gradients[shuffle],
    )
    return sample, 1 / max_weight / mean_weight


def _find_copies(y: Floats, is_new_input: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """(n,): rows that repeat the one before, as chance cannot explain. They add weight, but show no noise.

    The targets (n, k) ascend within each unique input.
    """
    is_tie = ~is_new_input & np.r_[False, ((y[1:] == y[:-1]) | (np.isnan(y[1:]) & np.isnan(y[:-1]))).all(axis=1)]
    is_distinct_replicate = ~is_new_input & ~is_tie
    if not (is_tie.any() and is_distinct_replicate.any()):
        return is_tie
    values, value_index, value_counts = np.unique(y[~is_tie, 0], return_inverse=True, return_counts=True)
    # Replicates tie by chance if they are rounded coarsely beside their noise, or at a frequent value such as zero.
    resolution = np.diff(values).min(initial=np.inf)
    noise = np.abs(np.diff(y[:, 0])[is_distinct_replicate[1:]]).mean()
    if not resolution < MAX_TIE_PROBABILITY * noise:
        return np.zeros(len(y), bool)
    is_frequent = value_counts[value_index] > 1 + MAX_TIE_PROBABILITY * len(value_index)
    return is_tie & ~is_frequent[np.cumsum(~is_tie) - 1]


def check_no_conflicts(sample: Sample) -> None:
    """For data that are declared noise-free."""
    if np.isnan(sample.y).any():
        for index in range(sample.y.shape[1]):
            check_no_conflicts(sample.select_output(index))
        return
    _, first_rows, input_index = np.unique(sample.X, axis=0, return_index=True, return_inverse=True)
    first_replicates = first_rows[input_index.ravel()]
    conflicts = np.flatnonzero((sample.y != sample.y[first_replicates]).reshape(sample.size, -1).any(axis=1))
    if len(conflicts):
        a, b = min(map(sorted, zip(sample.row[conflicts], sample.row[first_replicates[conflicts]], strict=True)))
        raise ValueError(
            f"noise=0 asks for a function through every row, but rows {a} and {b} have the same X and different y. "
            'Drop or average such rows, or use noise="auto".'
        )


def _gather_rows(table: Table, statistics: Statistics, limit: int, rng: np.random.Generator) -> tuple[Block, Indices]:
    """Rows with positive weight, in float64, and their indices in the table."""
    ends = np.cumsum(statistics.counts)
    selected = np.arange(ends[-1]) if ends[-1] <= limit else np.sort(rng.choice(ends[-1], limit, replace=False))
    chunks = np.split(selected, np.searchsorted(selected, ends[:-1]))
    block_indices = [chunk - start for chunk, start in zip(chunks, ends - statistics.counts, strict=True)]
    blocks, rows = zip(*table.collect(_select_weighted_rows, table.blocks, block_indices), strict=True)
    *numbers, labels, gradients = zip(*blocks, strict=True)
    X, y, weight = (np.concatenate(arrays, dtype=np.float64) for arrays in numbers)
    first_rows = np.cumsum(statistics.sizes) - statistics.sizes
    row = np.concatenate([block_rows + offset for block_rows, offset in zip(rows, first_rows, strict=True)])
    optional = (None if arrays[0] is None else np.concatenate(arrays) for arrays in (labels, gradients))
    return Block(X, y, weight, *optional), row


def _select_weighted_rows(block: Block, index: Indices) -> tuple[Block, Indices]:
    rows = np.flatnonzero(block.weight)[index]
    return block.take(rows), rows


def _encode_groups(labels: NDArray[Any]) -> Indices:
    """Numbered by first appearance, so that the labels' type and spelling have no effect."""
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()])
    if len(numbers) == 1:
        raise ValueError("groups puts every row in one group, which leaves none to validate on. Pass groups=None.")
    return codes


def _hash_rows(X: Floats) -> Floats:
    """A hash of each row that does not depend on the rows' order or the columns' units."""
    columns = X.T.copy()  # NumPy is slow along short rows
    columns -= np.fmin.reduce(columns, axis=1, keepdims=True)
    total = np.zeros(len(X))
    rng = np.random.default_rng(0)
    for column, span in zip(columns, np.fmax.reduce(columns, axis=1), strict=True):
        if span > 0 or np.isnan(column).any():
            # fmax maps NaN to a value outside [0, 1].
            total += np.fmax(column / (span or 1), -math.e) * rng.uniform(1, 2)
    return total
