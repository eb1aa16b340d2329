"""Column-wise formulas, and their evaluation in NumPy with two derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastrbf._types import Floats, Indices

type Value = Any  # a backend's block of columns. It takes + - * / with another, or with a constant on the right
type Constant = Floats | float  # one number, or one for each column


class Backend(Protocol):
    """The functions that a formula may use."""

    def asinh(self, x: Value) -> Value: ...

    def sin(self, x: Value) -> Value: ...

    def floor(self, x: Value) -> Value: ...

    def clip(self, x: Value, low: Constant, high: Constant) -> Value:
        """In NumPy infinity stays, so that it is still refused later."""

    def step(self, edges: Floats, values: Floats, x: Value) -> Value:
        """values[i] for one column, where i is the number of the ascending edges that are at most x."""

    def lookup(self, table: Floats, x: Value, is_missing: Value) -> Value:
        """Row x of a table. Its last two rows are for a missing value, and for an x that is no other row's index."""


class Operation(NamedTuple):
    """z[:, outputs] = formula(backend, x[:, inputs], is_missing).

    There is one input for each output, or one input for all. With one output for several inputs, it is their maximum.
    """

    inputs: Indices
    outputs: Indices
    formula: Callable[[Backend, Value, Value], Value]
    handles_missing: bool = False  # if so, NaN arrives as x = 0 and is_missing = 1; if not, is_missing is None

    @property
    def is_reduction(self) -> bool:
        return len(self.outputs) < len(self.inputs)


class Jacobian(NamedTuple):
    """Of a transform whose every output varies with at most one input."""

    sources: Indices  # (width,): that input, or -1
    first: Floats  # (n, width): each output's derivative along it
    second: Floats


def apply_operations(operations: Sequence[Operation], X: Floats, Z: Floats) -> Floats:
    """Write the outputs for the rows X into Z, and return Z."""
    for operation in operations:
        values = operation.formula(_NumpyBackend(), *_read_inputs(operation, X))
        Z[:, operation.outputs] = values.max(axis=1, keepdims=True) if operation.is_reduction else values
    return Z


def differentiate_operations(operations: Sequence[Operation], X: Floats, width: int) -> Jacobian:
    """An output that no operation writes gets derivatives of zero."""
    jacobian = Jacobian(np.full(width, -1), *np.zeros((2, width, len(X))).swapaxes(1, 2))  # written by column
    for operation in operations:
        x, is_missing = _read_inputs(operation, X)
        seed = _Jet(x, 1.0 if is_missing is None else 1 - is_missing, 0.0)
        result = operation.formula(_JetBackend(), seed, is_missing)
        if isinstance(result, _Jet):  # otherwise it is piecewise constant
            jacobian.sources[operation.outputs] = operation.inputs
            jacobian.first[:, operation.outputs] = result.first
            if np.any(result.second):
                jacobian.second[:, operation.outputs] = result.second
    return jacobian


def _read_inputs(operation: Operation, X: Floats) -> tuple[Floats, Floats | None]:
    x = X[:, operation.inputs].astype(np.float64, copy=False)
    if not operation.handles_missing:
        return x, None
    is_missing = np.isnan(x)
    x[is_missing] = 0
    return x, is_missing.astype(np.float64)


class _NumpyBackend:
    def asinh(self, x: Floats) -> Floats:
        return np.arcsinh(x)

    def sin(self, x: Floats) -> Floats:
        return np.sin(x)

    def floor(self, x: Floats) -> Floats:
        return np.floor(x)

    def clip(self, x: Floats, low: Constant, high: Constant) -> Floats:
        return np.where(np.isinf(x), x, x.clip(low, high))

    def step(self, edges: Floats, values: Floats, x: Floats) -> Floats:
        return values[np.searchsorted(edges, x, side="right")]

    def lookup(self, table: Floats, x: Floats, is_missing: Floats) -> Floats:
        level_count = len(table) - 2
        is_level = (x == np.floor(x)) & (x >= 0) & (x < level_count)
        rows = np.where(is_missing, level_count, np.where(is_level, x, level_count + 1))
        return table[rows[:, 0].astype(np.intp)]


@dataclass(frozen=True)
class _Jet:
    """A value with its first and second derivatives, for forward-mode differentiation."""

    value: Any
    first: Any
    second: Any
    __array_ufunc__ = None  # so that NumPy leaves `array * jet` to this class

    def chain(self, value: Floats, first: Floats, second: Floats | float) -> _Jet:
        """A function of this jet, given that function's value and derivatives here."""
        return _Jet(value, first * self.first, second * self.first * self.first + first * self.second)

    def __add__(self, other: Any) -> _Jet:
        other = _convert_to_jet(other)
        return _Jet(self.value + other.value, self.first + other.first, self.second + other.second)

    def __sub__(self, other: Any) -> _Jet:
        return self + other * -1.0

    def __mul__(self, other: Any) -> _Jet:
        if not isinstance(other, _Jet):
            return _Jet(self.value * other, self.first * other, self.second * other)
        first = self.first * other.value + self.value * other.first
        second = self.second * other.value + 2 * self.first * other.first + self.value * other.second
        return _Jet(self.value * other.value, first, second)

    def __truediv__(self, other: Any) -> _Jet:
        if not isinstance(other, _Jet):
            return _Jet(self.value / other, self.first / other, self.second / other)
        inverse = 1 / other.value
        return self * other.chain(inverse, -(inverse**2), 2 * inverse**3)

    __radd__ = __add__
    __rmul__ = __mul__


def _convert_to_jet(value: Any) -> _Jet:
    return value if isinstance(value, _Jet) else _Jet(value, 0.0, 0.0)


class _JetBackend:
    def asinh(self, x: _Jet) -> _Jet:
        slope = 1 / np.hypot(1, x.value)
        return x.chain(np.arcsinh(x.value), slope, -(x.value * slope) * slope * slope)

    def sin(self, x: _Jet) -> _Jet:
        value = np.sin(x.value)
        return x.chain(value, np.cos(x.value), -value)

    def floor(self, x: _Jet) -> Floats:
        return np.floor(x.value)

    def clip(self, x: _Jet, low: Constant, high: Constant) -> _Jet:
        is_inside = (low <= x.value) & (x.value <= high)
        return x if is_inside.all() else x.chain(x.value.clip(low, high), 1.0 * is_inside, 0.0)

    def step(self, edges: Floats, values: Floats, x: _Jet) -> Floats:
        return _NumpyBackend().step(edges, values, x.value)

    def lookup(self, table: Floats, x: _Jet, is_missing: Floats) -> Floats:
        return _NumpyBackend().lookup(table, x.value, is_missing)
