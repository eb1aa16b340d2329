"""A transform's operations as nodes of an ONNX graph."""

from collections.abc import Sequence

import numpy as np

from fastrbf._io.onnx_graph import DOUBLE, INT64, Tensor, create_integers
from fastrbf._transforms.operations import Constant, Operation
from fastrbf._transforms.projection import LINEAR_SCORES, Projection
from fastrbf._types import Floats


def build_operations(operations: Sequence[Operation], X: Tensor, width: int, passes_through: bool = False) -> Tensor:
    """(n, width). A column that no operation writes is zero, or with `passes_through` that of X."""
    blocks = [X if passes_through else _find_missing(X.select_columns([0])) * 0]
    block_columns = np.arange(width) if passes_through else np.zeros(width, np.int64)
    offset = width if passes_through else 1
    for operation in operations:
        x = X.select_columns(operation.inputs)
        is_missing = None
        if operation.handles_missing:
            is_missing = _find_missing(x)
            x = X.graph("Where", is_missing.apply("Greater", 0), 0, x)
        block = operation.formula(_OnnxBackend(), x, is_missing)
        blocks.append(block.apply("ReduceMax", axes=[1]) if operation.is_reduction else block)
        block_columns[operation.outputs] = offset + np.arange(len(operation.outputs))
        offset += len(operation.outputs)
    return X.graph("Concat", *blocks, axis=1).select_columns(block_columns)


def build_projection(projection: Projection, U: Tensor) -> Tensor:
    """(n, width)"""
    blocks = [U.select_columns(projection.kept)] if len(projection.kept) else []
    selected = U.select_columns(projection.columns) if len(projection.columns) else None
    if selected and projection.min_divisor:
        linear_scores = selected @ projection.axes[:, :LINEAR_SCORES]
        divisor = linear_scores.select_columns([0]).clip(projection.min_divisor, np.inf)
        blocks += [linear_scores, selected @ projection.axes[:, LINEAR_SCORES:] / divisor]
    elif selected:
        blocks.append(selected @ projection.axes)
    return U.graph("Concat", *blocks, axis=1)


def _find_missing(X: Tensor) -> Tensor:
    return X.apply("Equal", X).apply("Not").apply("Cast", to=DOUBLE)


class _OnnxBackend:
    def asinh(self, x: Tensor) -> Tensor:
        """onnxruntime has no Asinh in float64."""
        return x.apply("Sign") * (x.apply("Abs") + (x * x + 1).apply("Sqrt")).apply("Log")

    def sin(self, x: Tensor) -> Tensor:
        return x.apply("Sin")

    def floor(self, x: Tensor) -> Tensor:
        return x.apply("Floor")

    def clip(self, x: Tensor, low: Constant, high: Constant) -> Tensor:
        return x.clip(low, high)

    def step(self, edges: Floats, values: Floats, x: Tensor) -> Tensor:
        index = x.apply("GreaterOrEqual", edges).apply("Cast", to=INT64).apply("ReduceSum", create_integers(1))
        return x.graph("Gather", values, index)

    def lookup(self, table: Floats, x: Tensor, is_missing: Tensor) -> Tensor:
        level_count = len(table) - 2
        is_level = x.apply("Equal", x.apply("Floor")).apply("And", x.apply("Greater", -1))
        rows = x.graph("Where", is_level.apply("And", x.apply("Less", level_count)), x, level_count + 1)
        rows = x.graph("Where", is_missing.apply("Greater", 0), level_count, rows)
        return x.graph("Gather", table, rows.apply("Cast", to=INT64).apply("Squeeze", create_integers(1)))
