"""The arguments that accompany X, as checked NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from fastrbf._input.columns import Column, Kind, convert_to_label
from fastrbf._input.reader import MESHGRID_HINT, InputArray, read_input
from fastrbf._input.text import parse_number
from fastrbf._types import Floats

type Reader = Callable[[Any, int], NDArray[Any]]  # of an argument's partition, and the index of its first row

DROP_OR_FILL = "Drop such rows, or fill them in."


def read_targets(data: Any, first_row: int = 0) -> Floats:
    """A regressor's y. With several outputs, NaN is one that was not observed."""
    array = read_input(data, "y", first_row)
    if len(array.shape) != 2 or array.shape[1] < 2:
        return _read_finite_numbers(array)
    values = convert_to_numbers(array)
    array.refuse_entries(np.isinf(values), "infinity", "Put NaN where an output was not observed.")
    return values


def read_weights(data: Any, first_row: int = 0) -> Floats:
    array = read_input(data, "sample_weight", first_row)
    weight = _read_finite_numbers(array)
    if weight.shape[1:] == (1,):
        weight = weight[:, 0]
    if weight.ndim < 2 and weight.min(initial=0) < 0:
        row = first_row + weight.argmin()
        raise ValueError(f"sample_weight is negative in row {row}. Weights must be zero or more.")
    return weight


def read_gradients(data: Any, first_row: int = 0) -> Floats:
    """With NaN for a missing value."""
    array = read_input(data, "gradients", first_row)
    values = convert_to_numbers(array)
    if np.isinf(values).any():
        row = first_row + np.isinf(values).any(axis=1).argmax()
        raise ValueError(f"gradients contains infinity, first in row {row}. Put NaN where a derivative is unknown.")
    return values.reshape(array.shape)


def read_labels(data: Any, first_row: int = 0) -> NDArray[Any]:
    """A classifier's y, (m,), in the dtype that it was given in."""
    array = read_input(data, "y", first_row)
    if len(array.shape) != 1:
        column_or_1d(np.empty(array.shape, bool), warn=True)  # scikit-learn's usual warning or error
    array.refuse_entries(_find_missing(array), "NaN or a missing label", "Drop such rows.")
    labels = array.columns[0].restore_values()
    if labels.dtype.kind == "f":
        array.refuse_entries(np.isinf(labels)[:, None], "infinity", "Drop such rows.")
    is_text_array = isinstance(data, np.ndarray) and data.dtype.kind in "SUT"
    return labels.astype(data.dtype) if is_text_array else labels


def read_groups(data: Any, first_row: int = 0) -> NDArray[Any]:
    """Hashable labels."""
    if isinstance(data, list | tuple) and any(isinstance(label, tuple) for label in data):
        data = np.fromiter(data, object)  # a tuple is one label, not a row of several
    array = read_input(data, "groups", first_row)
    if not array.shape or len(array.columns) != 1:
        raise ValueError(f"groups must have one label for each row, not the shape {array.shape}.")
    column = array.columns[0]
    if column.is_missing.any():
        row = first_row + column.is_missing.argmax()
        raise ValueError(f"groups contains NaN or has no label in row {row}. Give such rows a label, or drop them.")
    return column.restore_values()


def check_shapes(X_shape: tuple[int, ...], shapes: dict[str, tuple[int, ...]]) -> None:
    """`shapes` are those of y and of any other arguments, as their readers return them."""
    row_count, feature_count = X_shape
    weight_shape = shapes.get("sample_weight", ())
    if weight_shape not in ((), (row_count,)):
        hint = f" {MESHGRID_HINT}" if len(weight_shape) == 2 else ""  # as in fit(xx, yy, z)
        raise ValueError(f"sample_weight must have shape ({row_count},), one for each row, not {weight_shape}.{hint}")
    if shapes["y"][:1] != (row_count,):
        raise ValueError(
            f"X and y have inconsistent numbers of rows, or inconsistent shapes: {X_shape}, {shapes['y']}."
        )
    if len(shapes["y"]) > 2 or 0 in shapes["y"]:
        raise ValueError(f"y must have shape ({row_count},) or ({row_count}, outputs), not {shapes['y']}.")
    if shapes.get("groups", (row_count,)) != (row_count,):
        raise ValueError(f"groups must have one label for each of the {row_count} rows, not {shapes['groups'][0]}.")
    output_count = (*shapes["y"], 1)[1]
    valid_shapes = [X_shape] * (output_count == 1) + [(row_count, output_count, feature_count)]
    if shapes.get("gradients", valid_shapes[0]) not in valid_shapes:
        raise ValueError(
            f"gradients must have shape {valid_shapes[0]}, a derivative for each row, output and column of X, "
            f"not {shapes['gradients']}. Put NaN where a derivative is unknown."
        )


def _find_missing(array: InputArray) -> NDArray[np.bool_]:
    """(rows, columns)"""
    return np.column_stack([column.is_missing for column in array.columns])


def _read_finite_numbers(array: InputArray) -> Floats:
    if isinstance(array.content, list) and array.content:  # first, since a missing value is an error in any dtype
        array.refuse_entries(_find_missing(array), "NaN", DROP_OR_FILL)
    values = convert_to_numbers(array)
    if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        array.refuse_entries(np.isnan(values), "NaN", DROP_OR_FILL)
        array.refuse_entries(np.isinf(values), "infinity", DROP_OR_FILL)
    return values.reshape(array.shape)


def convert_to_numbers(array: InputArray) -> Floats:
    """(rows, columns), with NaN for a missing value."""
    if isinstance(array.content, np.ndarray):
        return array.content.astype(np.float64, copy=False)
    values = np.full((array.shape[0] if array.shape else 1, len(array.columns)), np.nan)
    for index, column in enumerate(array.columns):
        if column.numbers is not None and column.numbers.kind == Kind.NUMBER:
            values[:, index] = column.numbers.values
        elif not column.is_missing.all():
            raise ValueError(f"{array.describe_column(index)} holds {_describe_non_numbers(column, array.argument)}")
    return values


def _describe_non_numbers(column: Column, argument: str) -> str:
    if column.numbers is not None:
        dtype = "" if column.items.dtype == object else f" ({column.items.dtype})"
        return f"{column.numbers.kind}{dtype}, not numbers. Convert them to numbers, such as days."
    labels = [convert_to_label(item) for item in column.items]
    example = next((label for label in labels if parse_number(str(label)) is None), labels[0])
    hint = " To predict labels, use RBFClassifier." if argument == "y" else ""
    return f"text, such as {example!r}, not numbers. Convert it, or drop such rows.{hint}"
