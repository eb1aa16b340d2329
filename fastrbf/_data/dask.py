"""Rows in Dask arrays and DataFrames. Dask is an extra, so it is imported only once the user has passed one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.table import Block, Table
from fastrbf._input.lazy import is_dask_frame
from fastrbf._input.reader import read_features
from fastrbf._input.schema import Schema
from fastrbf._types import Floats

FAN_IN = 16  # sums that one task adds up


class DaskTable(Table):
    """Blocks stay on the workers. Each keeps its task graph, so Dask recomputes any that are lost."""

    is_local = False

    def convert(self, function: Callable[[Block], Block]) -> Table:
        return DaskTable(self.map(function, self.blocks), self.d, self.k)

    def map(
        self, function: Callable[..., Any], blocks: Sequence[Any], *block_arguments: Sequence[Any]
    ) -> Sequence[Any]:
        import dask

        return dask.persist(*map(dask.delayed(function), blocks, *block_arguments, strict=True))

    def collect(
        self, function: Callable[..., Any], blocks: Sequence[Any], *block_arguments: Sequence[Any]
    ) -> list[Any]:
        import dask

        return list(dask.compute(*map(dask.delayed(function), blocks, *block_arguments, strict=True)))

    def shuffle_blocks(
        self, split: Callable[[Block, int], list[Any]], join: Callable[[list[Any]], Any], count: int
    ) -> Sequence[Any]:
        """Split each block, given its index, into `count` parts, and join the i-th parts of all. The results stay."""
        import dask

        parts = [dask.delayed(split, nout=count)(block, index) for index, block in enumerate(self.blocks)]
        return dask.persist(*(dask.delayed(join)(list(shard)) for shard in zip(*parts, strict=True)))

    def total(self, function: Callable[[Any], Floats], blocks: Sequence[Any]) -> Floats:
        """A tree reduction in a fixed order on the workers, so that only one vector is transferred."""
        import dask

        delayed_function = dask.delayed(function, traverse=False)  # so that the parameters are in the graph once
        sums = [dask.delayed(_call)(delayed_function, block) for block in blocks]
        while len(sums) > FAN_IN:
            sums = [dask.delayed(sum)(sums[start : start + FAN_IN]) for start in range(0, len(sums), FAN_IN)]
        return np.sum(dask.compute(*sums), axis=0)


def _call(function: Callable[[Any], Floats], block: Any) -> Floats:
    return function(block)


def create_example(X: Any) -> Any:
    """A few synthetic rows in memory, with the columns of X."""
    if X.ndim != 2:
        raise ValueError(f"X must have shape (m, d), not {X.shape}.")
    return X._meta_nonempty if is_dask_frame(X) else np.zeros((1, X.shape[1]))


def map_rows(function: Callable[[Floats], Floats], schema: Schema, X: Any) -> Any:
    """A lazy array of the function's results on the codes of each partition of X."""
    meta = np.empty((0, len(schema.kinds)))
    if is_dask_frame(X):
        codes = X.map_partitions(partial(_encode_partition, schema), meta=meta)
        codes = codes.map_blocks(np.asarray, chunks=(codes.chunks[0], len(schema.kinds)), meta=meta)
    else:
        codes = X.rechunk({1: -1}).map_blocks(partial(_encode_partition, schema), meta=meta)
    example = function(np.zeros((1, len(schema.kinds))))
    return codes.map_blocks(
        lambda rows: function(rows) if len(rows) else example[:0],
        chunks=(codes.chunks[0], *((size,) for size in example.shape[1:])),
        drop_axis=[1] if example.ndim == 1 else [],
        new_axis=list(range(2, example.ndim)),
        meta=example[:0],
    )


def _encode_partition(schema: Schema, partition: Any) -> NDArray[np.floating]:
    return schema.encode(read_features(partition)) if len(partition) else np.empty((0, len(schema.kinds)))
