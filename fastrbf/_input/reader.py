"""The one reader of X, y, sample_weight, groups and gradients. Frames and series go through narwhals."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from fastrbf._input.columns import Column
from fastrbf._input.lazy import compute_together

MESHGRID_HINT = "For a meshgrid, pass np.column_stack([xx.ravel(), yy.ravel()]) as X, and z.ravel() as y."
MAX_EXACT_INTEGER = 2**53  # in float64


@dataclass(frozen=True, eq=False)
class InputArray:
    """An argument, or a partition of one, as rows and columns. Axes after the first are flattened into the columns."""

    argument: str
    shape: tuple[int, ...]
    content: list[Column] | NDArray[Any]  # an array of numbers is left whole, since it may be too large to copy
    first_row: int = 0  # of this partition in the whole argument
    frame: nw.DataFrame[Any] | None = None

    @cached_property
    def columns(self) -> list[Column]:
        if isinstance(self.content, list):
            return self.content
        names = self.column_names or range(self.content.shape[1])
        return [Column(name, values) for name, values in zip(names, self.content.T, strict=True)]

    @cached_property
    def column_names(self) -> list[Hashable] | None:
        return None if self.frame is None else list(self.frame.columns)

    def describe_column(self, index: int) -> str:
        """For the start of an error message."""
        if len(self.shape) < 2:
            return self.argument
        return f"Column {self.columns[index].name!r} of {self.argument}"

    def refuse_entries(self, is_invalid: NDArray[np.bool_], description: str, remedy: str) -> None:
        """Raise if any entry of `is_invalid`, (rows, columns), is set."""
        if not is_invalid.any():
            return
        row, column = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        name = self.columns[column].name
        location = f"column {name!r}, " if len(self.shape) == 2 or (isinstance(name, str) and name) else ""
        raise ValueError(
            f"{self.argument} contains {description}, first in {location}row {self.first_row + row}. {remedy}"
        )


def read_input(data: Any, argument: str, first_row: int = 0) -> InputArray:
    """Read an array, list, series or frame of any library. A lazy one is computed."""
    if type(data) is not np.ndarray:
        data = _convert_to_narwhals(compute_together({argument: data})[argument])
    if isinstance(data, nw.DataFrame):
        # Reading a series costs as much as thousands of numbers. Some nulls make an array of objects.
        if set(data.schema.dtypes()) == {nw.Float64()} and (values := data.to_numpy()).dtype == np.float64:
            return InputArray(argument, data.shape, np.ascontiguousarray(values), first_row, data)
        columns = [_read_series(series, argument) for series in data.iter_columns()]
        return InputArray(argument, data.shape, columns, first_row, data)
    if isinstance(data, nw.Series):
        return InputArray(argument, data.shape, [_read_series(data, argument)], first_row)
    return _read_array(data, argument, first_row)


def read_features(data: Any, first_row: int = 0) -> InputArray:
    """X, which must have rows and columns."""
    X = read_input(data, "X", first_row)
    if len(X.shape) > 2:
        raise ValueError(f"X must have a row for each point, not the shape {X.shape}. {MESHGRID_HINT}")
    if len(X.shape) < 2 or 0 in X.shape:
        check_array(np.zeros(X.shape), input_name="X")  # raises scikit-learn's usual message
    return X


def _convert_to_narwhals(data: Any) -> Any:
    """A narwhals frame or series, or else the data as they are."""
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(data, pyarrow.Array):
        data = pyarrow.chunked_array([data])
    elif pyarrow and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.table(data)
    elif hasattr(data, "data_vars"):  # an xarray Dataset, whose coordinates are not features
        data = data.reset_coords(drop=True).to_pandas()
    elif hasattr(data, "dims") and data.ndim == 2:  # an xarray DataArray, whose names may be in any coordinate
        names = [coordinate.values for coordinate in data.coords.values() if coordinate.dims == data.dims[1:]]
        has_index = data.dims[1] in data.indexes
        data = data.to_pandas() if has_index or not names else data.to_pandas().set_axis(names[0], axis=1)
    elif isinstance(data, list) and data and np.ma.isMaskedArray(data[0]):
        data = np.ma.array(data)
    elif nw.dependencies.is_pandas_index(data):
        data = data.to_series()
    return nw.from_native(data, allow_series=True, pass_through=True)


def _read_series(series: nw.Series[Any], argument: str) -> Column:
    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(
            f"Column {series.name!r} of {argument} has the dtype {dtype}, which is not supported. "
            "Split it into columns of numbers, text or dates."
        )
    flags: dict[str, Any] = {"allows_numeric_text": argument != "X"}
    is_primitive = dtype.is_integer() or dtype.is_float() or dtype in (nw.Boolean, nw.Datetime, nw.Date, nw.Duration)
    if not is_primitive or dtype in (nw.Int128, nw.UInt128):
        objects = np.fromiter(series.to_list(), object, len(series))
        flags["has_categorical_dtype"] = dtype in (nw.Categorical, nw.Enum)
        return Column.from_array(series.name, objects, None, **flags)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        flags["zoned_series"] = series
    # Each library has its own fill value for a null in an array, so only the other entries are converted.
    is_null = series.is_null().to_numpy()
    values = (series.drop_nulls() if is_null.any() else series).to_numpy()
    return Column.from_array(series.name, values, is_null, **flags)


def _read_array(data: Any, argument: str, first_row: int) -> InputArray:
    array = _convert_to_array(data, argument)
    table = array.reshape(len(array) if array.ndim else 1, math.prod(array.shape[1:]))
    if not np.ma.is_masked(data):
        if array.dtype.kind in "biuf":
            return InputArray(argument, array.shape, table, first_row)
        is_masked = np.zeros(table.shape, bool)
    else:
        is_masked = np.ma.getmaskarray(data).reshape(table.shape)
    columns = [
        Column.from_array(index, values[~mask], mask, allows_numeric_text=True)
        for index, (values, mask) in enumerate(zip(table.T, is_masked.T, strict=True))
    ]
    return InputArray(argument, array.shape, columns, first_row)


def _convert_to_array(data: Any, argument: str) -> NDArray[Any]:
    array = np.asarray(data)
    if array.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: {argument} must be real, not complex. "
            f"Pass np.column_stack([{argument}.real, {argument}.imag])."
        )
    if array.dtype.kind == "V":
        raise TypeError(f"{argument} has the dtype {array.dtype}, which is not supported. Convert it to a DataFrame.")
    if array.dtype == object and array.ndim == 0:
        check_array(data, input_name=argument)  # raises scikit-learn's usual message, as for a sparse matrix
    if isinstance(data, list | tuple):
        # In a list of mixed types, NumPy turns numbers into text, and rounds large integers.
        is_rounded = array.dtype.kind == "f" and (np.abs(array) >= MAX_EXACT_INTEGER).any()
        if array.dtype.kind in "SU" or is_rounded:
            return np.array(data, dtype=object)
    return array
