"""A transform's operations as a C function, which also gives each output's derivative along its input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrbf._transforms.operations import Constant, Operation
from fastrbf._types import Floats

type DefineArray = Callable[[ArrayLike], str]  # defines a constant array, of its dtype's kind, and gives its name


def format_operations(name: str, operations: Sequence[Operation], define_array: DefineArray) -> str:
    """`name(x, missing, z, slope)`, which writes only the operations' outputs. x is 0 where `missing` is 1."""
    lines = [
        f"static void {name}(const double *x, const double *missing, double *z, double *slope)",
        "{",
        "    size_t i = 0;",
        "    (void)i, (void)x, (void)missing, (void)z, (void)slope;",
    ]
    for operation in operations:
        inputs, outputs = np.broadcast_arrays(operation.inputs, operation.outputs)
        source = f"{define_array(inputs)}[i]"
        output = f"{define_array(outputs)}[i]"
        backend = _CBackend(define_array, [])
        x = _Value(backend, f"x[{source}]", f"(1 - missing[{source}])" if operation.handles_missing else "1")
        is_missing = _Value(backend, f"missing[{source}]", "0") if operation.handles_missing else None
        result = operation.formula(backend, x, is_missing)
        value = f"i ? fmax(z[{output}], {result.value}) : {result.value}" if operation.is_reduction else result.value
        statements = [*backend.statements, f"z[{output}] = {value};", f"slope[{output}] = {result.slope};"]
        lines += [f"    for (i = 0; i < {len(inputs)}; i++) {{", *(" " * 8 + line for line in statements), "    }"]
    return "\n".join([*lines, "}", ""])


@dataclass(frozen=True)
class _Value:
    """C expressions for a number, and for its derivative along the input."""

    backend: _CBackend
    value: str
    slope: str

    def __add__(self, other: Any) -> _Value:
        other = self.backend.convert(other)
        return self.backend.assign(f"{self.value} + {other.value}", f"{self.slope} + {other.slope}")

    def __sub__(self, other: Any) -> _Value:
        other = self.backend.convert(other)
        return self.backend.assign(f"{self.value} - {other.value}", f"{self.slope} - {other.slope}")

    def __mul__(self, other: Any) -> _Value:
        other = self.backend.convert(other)
        slope = f"{self.slope} * {other.value}" + (f" + {self.value} * {other.slope}" if other.slope != "0" else "")
        return self.backend.assign(f"{self.value} * {other.value}", slope)

    def __truediv__(self, other: Any) -> _Value:
        other = self.backend.convert(other)
        quotient = f"{self.value} / {other.value}"
        numerator = self.slope if other.slope == "0" else f"({self.slope} - {quotient} * {other.slope})"
        return self.backend.assign(quotient, f"{numerator} / {other.value}")


@dataclass(frozen=True)
class _CBackend:
    """Collects the statements of the loop over one operation's columns, whose index is i."""

    define_array: DefineArray
    statements: list[str]

    def convert(self, operand: Any) -> _Value:
        if isinstance(operand, _Value):
            return operand
        constants = np.asarray(operand, np.float64)
        return _Value(self, f"{self.define_array(constants)}[{'i' if constants.size > 1 else 0}]", "0")

    def assign(self, value: str, slope: str) -> _Value:
        index = len(self.statements)
        self.statements.append(f"double v{index} = {value}, d{index} = {slope}; (void)d{index};")
        return _Value(self, f"v{index}", f"d{index}")

    def asinh(self, x: _Value) -> _Value:
        return self.assign(f"asinh({x.value})", f"{x.slope} / hypot(1, {x.value})")

    def sin(self, x: _Value) -> _Value:
        return self.assign(f"sin({x.value})", f"{x.slope} * cos({x.value})")

    def floor(self, x: _Value) -> _Value:
        return self.assign(f"floor({x.value})", "0")

    def clip(self, x: _Value, low: Constant, high: Constant) -> _Value:
        lower = self.convert(low).value
        upper = self.convert(high).value
        slope = f"{lower} <= {x.value} && {x.value} <= {upper} ? {x.slope} : 0"
        return self.assign(f"fmax(fmin({x.value}, {upper}), {lower})", slope)

    def step(self, edges: Floats, values: Floats, x: _Value) -> _Value:
        index = f"n{len(self.statements)}"
        condition = f"{index} < {len(edges)} && {self.define_array(edges)}[{index}] <= {x.value}"
        self.statements.extend([f"size_t {index} = 0;", f"while ({condition}) {index}++;"])
        return self.assign(f"{self.define_array(values)}[{index}]", "0")

    def lookup(self, table: Floats, x: _Value, is_missing: _Value) -> _Value:
        level_count = len(table) - 2
        is_level = f"{x.value} >= 0 && {x.value} < {level_count} && {x.value} == floor({x.value})"
        row = f"({is_missing.value} > 0 ? {level_count} : {is_level} ? (size_t){x.value} : {level_count + 1})"
        return self.assign(f"{self.define_array(table)}[{row} * {table.shape[1]} + i]", "0")
