"""What a transform of the user's columns provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from fastrbf._input.schema import Schema
from fastrbf._transforms.operations import Operation
from fastrbf._types import Indices


def declare_array(dtype: type, ndim: int) -> Any:
    """A field of a transform. A saved file's record is read by these declarations."""
    return field(metadata={"dtype": dtype, "ndim": ndim})


@dataclass(frozen=True, eq=False)
class Transform(ABC):
    """From the codes of some of the user's columns to `width` numbers. Subclasses add fields with `declare_array`."""

    name: ClassVar[str]  # in saved files
    is_nonlinear: ClassVar[bool] = False  # whether a column's slope times its spread misstates its effect
    classes: ClassVar[dict[str, type[Transform]]] = {}  # every subclass, by name

    columns: Indices = declare_array(np.intp, 1)

    def __init_subclass__(cls) -> None:
        Transform.classes[cls.name] = cls

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def to_operations(self) -> list[Operation]:
        """With outputs from 0 to `width`."""

    def to_unknown_operations(self) -> list[Operation]:
        """Whose outputs are the input columns: 1 for a value that the fit learned nothing about, and otherwise 0."""
        return []

    def find_inconsistency(self, schema: Schema) -> str | None:
        """What is wrong with the fields that a file gave, if anything."""
        return None
