"""From the arguments of `fit` or `score` to a table of blocks, in memory or on Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrbf._data import dask
from fastrbf._data.limits import check_column_count
from fastrbf._data.partitions import read_blocks
from fastrbf._data.table import Block, Table, create_block
from fastrbf._input.arguments import Reader, check_shapes, read_gradients, read_groups, read_weights
from fastrbf._input.inference import infer_schema
from fastrbf._input.lazy import Arguments, collect_lazy_frames, compute_together, is_dask
from fastrbf._input.reader import InputArray, read_features, read_input
from fastrbf._input.schema import Schema, format_names
from fastrbf._input.time_zones import infer_time_zone, sample_zoned_dates
from fastrbf._types import Floats

READERS: dict[str, Reader] = {"sample_weight": read_weights, "groups": read_groups, "gradients": read_gradients}


@dataclass(frozen=True, eq=False)
class RawData:
    """Checked rows. In each block of the `table`, X is an `InputArray`, and y is as its reader returned it."""

    table: Table
    example: InputArray  # with the columns of X
    y_shape: tuple[int, ...]

    @property
    def row_count(self) -> int:
        return self.y_shape[0]

    def infer_schema(self, categorical_features: Any) -> Schema:
        def collect(function: Callable[[InputArray], Any]) -> list[Any]:
            return self.table.collect(partial(_apply_to_features, function), self.table.blocks)

        return infer_schema(collect, self.example, self.row_count, categorical_features)

    def find_time_zones(self, schema: Schema) -> dict[int, tzinfo]:
        """Of the columns of dates that have one."""
        zones = {}
        for column in schema.numeric.tolist():
            if schema.has_time_zone[column]:
                sample_dates = partial(_apply_to_features, partial(sample_zoned_dates, column))
                parts = self.table.collect(sample_dates, self.table.blocks)
                zones[column] = infer_time_zone([date for part in parts for date in part])
        return zones

    def encode(self, schema: Schema, encode_targets: Callable[[NDArray[Any]], Floats] = np.asarray) -> Table:
        """A table of the codes of X, and of targets (n, k)."""
        return self.table.convert(partial(_encode_block, schema, encode_targets))


def read_data(arguments: Arguments, read_y: Reader) -> RawData:
    """`arguments` are X, y and any of `READERS`. None stands for one that was not given."""
    if arguments["y"] is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    arguments = collect_lazy_frames({name: data for name, data in arguments.items() if data is not None or name == "X"})
    readers = READERS | {"y": read_y}
    X_shape: Any = getattr(arguments["X"], "shape", ())
    if len(X_shape) == 2:
        check_column_count(X_shape[1], "X")
    table: Table
    if is_dask(arguments["X"]):
        example = read_features(dask.create_example(arguments["X"]))
        blocks, shapes = read_blocks(arguments, readers)
        table = dask.DaskTable(blocks, example.shape[1], (*shapes["y"], 1)[1])
    else:
        arguments = compute_together(arguments)
        example = read_features(arguments["X"])
        arrays = {name: readers[name](data, 0) for name, data in arguments.items() if name != "X"}
        shapes = {name: array.shape for name, array in arrays.items()}
        check_shapes(example.shape, shapes)
        table = Table([create_block(example, **arrays)], example.shape[1], (*shapes["y"], 1)[1])
    if len(shapes.get("gradients", ())) == 2:
        _check_gradient_names(arguments["gradients"], example)
    return RawData(table, example, shapes["y"])


def _check_gradient_names(gradients: Any, X: InputArray) -> None:
    """A frame of gradients that has the column names of X must have them in the same order."""
    example = dask.create_example(gradients) if is_dask(gradients) else gradients
    names = format_names(read_input(example, "gradients").column_names)
    expected = format_names(X.column_names)
    if names and expected and names != expected and set(names) == set(expected):
        raise ValueError("gradients has the columns of X in another order. Pass gradients[list(X.columns)].")


def _apply_to_features(function: Callable[[InputArray], Any], block: Block) -> Any:
    return function(block.X)


def _encode_block(schema: Schema, encode_targets: Callable[[NDArray[Any]], Floats], block: Block) -> Block:
    return block._replace(X=schema.encode(block.X), y=encode_targets(block.y).reshape(len(block.y), -1))
