"""From the codes of the user's columns to numbers alone, with no missing values or categories."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrbf._input.schema import Schema
from fastrbf._transforms.base import Transform
from fastrbf._transforms.category_lookup import CategoryLookup
from fastrbf._transforms.imputation import Imputation
from fastrbf._transforms.missing_indicators import MissingIndicators
from fastrbf._transforms.operations import Operation, apply_operations, differentiate_operations
from fastrbf._transforms.projection import Projection
from fastrbf._transforms.sentinels import Sentinels
from fastrbf._transforms.two_sided_warp import TwoSidedWarp
from fastrbf._types import Floats, Indices

BATCH_SIZE = 1 << 20  # numbers in the completed rows that are made at a time


def _average_draws(results: Floats) -> Floats:
    return results.mean(axis=1)


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """u is the outputs of the `transforms`, side by side, and z is the `projection` of u, or else u itself.

    The first transform is the imputation of the numeric columns.
    """

    schema: Schema
    transforms: tuple[Transform, ...]
    draws: Floats  # (K, d) codes that stand for each column's distribution; none in models of format version 1
    projection: Projection | None = None

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # Without the operations, which hold functions.
        return type(self), (self.schema, self.transforms, self.draws, self.projection)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each transform's columns begin in u, and where the last one's end."""
        return np.cumsum([0, *(transform.width for transform in self.transforms)]).tolist()

    @property
    def transformed_width(self) -> int:
        """Of u. If no column is used, it has one of zeros."""
        return max(1, self.offsets[-1])

    @property
    def width(self) -> int:
        """Of z."""
        return self.projection.width if self.projection else self.transformed_width

    @cached_property
    def trivial(self) -> bool:
        """Whether z is the codes themselves, unless they have missing values."""
        return len(self.transforms) == 1 and not (len(self.schema.categories) or self.projection)

    @cached_property
    def operations(self) -> list[Operation]:
        return [
            operation._replace(outputs=offset + operation.outputs)
            for transform, offset in zip(self.transforms, self.offsets, strict=False)
            for operation in transform.to_operations()
            if len(operation.outputs)
        ]

    @cached_property
    def unknown_operations(self) -> list[Operation]:
        operations = (operation for transform in self.transforms for operation in transform.to_unknown_operations())
        return [operation for operation in operations if len(operation.outputs)]

    @property
    def imputation(self) -> Imputation:
        assert isinstance(self.transforms[0], Imputation)
        return self.transforms[0]

    @property
    def missing_indicator_columns(self) -> Indices:
        """In z. They include those of sentinels."""
        is_indicator = np.zeros(self.transformed_width, bool)
        for transform, start, stop in zip(self.transforms, self.offsets, self.offsets[1:], strict=False):
            if isinstance(transform, MissingIndicators):
                is_indicator[start:stop] = True
            elif isinstance(transform, Sentinels):
                is_indicator[start + len(transform.columns) : stop] = True
        return self._positions[is_indicator & (self._positions >= 0)]

    def find_value_positions(self, includes_warped: bool = False) -> Indices:
        """(d,): the column of z that holds each column of X, or its two-sided warp. -1 if there is none."""
        positions = np.full(len(self.schema.kinds), -1)
        for transform, offset in zip(self.transforms, self.offsets, strict=False):
            if isinstance(transform, Imputation | Sentinels) or (
                includes_warped and isinstance(transform, TwoSidedWarp)
            ):
                positions[transform.columns] = self._positions[offset : offset + len(transform.columns)]
        return positions

    def __call__(self, codes: NDArray[Any]) -> Floats:
        """(n, width)"""
        U = self.apply_transforms(codes)
        return self.projection(U) if self.projection else U

    def apply_transforms(self, codes: NDArray[Any]) -> Floats:
        """u, (n, transformed_width)."""
        return apply_operations(self.operations, codes, np.zeros((len(codes), self.transformed_width)))

    def average(
        self, function: Callable[[Floats], Floats], codes: Floats, combine: Callable[[Floats], Floats] = _average_draws
    ) -> Floats:
        """A function of z at each row of codes. Unknown values are replaced by each of the draws.

        `combine` then reduces the results, (rows, K, ...), along their second axis.
        """
        if self.trivial and not np.isnan(codes).any():
            return function(codes)
        result = function(self(codes))
        rows = np.flatnonzero(self.find_unknown(codes).any(axis=1))
        draw_count = len(self.draws)
        batch_rows = max(1, BATCH_SIZE // (draw_count * max(self.transformed_width, result[:1].size) or 1))
        for start in range(0, len(rows), batch_rows):
            batch = rows[start : start + batch_rows]
            results = function(self(self.complete_rows(codes[batch]).reshape(-1, codes.shape[1])))
            result[batch] = combine(results.reshape(len(batch), draw_count, *results.shape[1:]))
        return result

    def complete_rows(self, codes: Floats) -> Floats:
        """(n, K, d)"""
        is_unknown = self.find_unknown(codes)
        if not len(self.draws):
            raise ValueError(
                f"X contains NaN in column {is_unknown.any(axis=0).argmax()}. A model from a file of format version 1 "
                "cannot impute. Fill in the values, or fit it again."
            )
        return np.where(is_unknown[:, None], self.draws, codes[:, None])

    def find_unknown(self, codes: Floats) -> NDArray[np.bool_]:
        """(n, d): unseen levels, and missing values in columns that had hardly any."""
        return apply_operations(self.unknown_operations, codes, np.zeros(codes.shape)) > 0

    def compute_derivatives(self, compute_in_z: Callable[[int], Floats], codes: Floats, order: int) -> Floats:
        """Derivatives in the user's columns, on the last `order` axes, given those in z as a function of the order.

        They are zero in categories and missing values.
        """
        derivatives = compute_in_z(order)
        if not order or (self.trivial and not np.isnan(codes).any()):
            return derivatives
        sources, first, second = differentiate_operations(self.operations, codes, self.transformed_width)
        is_curved = order == 2 and bool(second.any() or self.projection)
        gradient = compute_in_z(1) if is_curved else derivatives
        if projection := self.projection:
            U = self.apply_transforms(codes)
            hessian = projection.chain_hessian(U, gradient, derivatives) if order == 2 else None
            gradient = projection.chain_gradient(U, gradient)
            derivatives = gradient if hessian is None else hessian
        for axis in range(-order, 0):
            derivatives = _chain_axis(derivatives, axis, sources, first, codes.shape[1])
        if is_curved:
            diagonal = np.arange(codes.shape[1])
            derivatives[..., diagonal, diagonal] += _chain_axis(gradient, -1, sources, second, codes.shape[1])
        return derivatives

    def find_columns(self, column: int) -> Indices:
        """The columns of z that depend on that column of X, other than the projection's scores."""
        positions = self._positions[self._outputs_by_input[column]]
        return positions[positions >= 0]

    def is_separable(self, column: int) -> bool:
        """Whether `find_columns` has all that depend on that column of X."""
        return not (self.projection and np.isin(self._outputs_by_input[column], self.projection.columns).any())

    def fix_category(self, transform_index: int, level: int) -> FeatureEncoder:
        """With no labels for that transform's category, which then always has the numbers of that `level`."""
        lookup = self.transforms[transform_index]
        assert isinstance(lookup, CategoryLookup)
        levels = list(self.schema.levels)
        levels[lookup.column] = ()
        transforms = list(self.transforms)
        transforms[transform_index] = replace(lookup, table=lookup.table[[level]], seen=np.ones(1, bool))
        draws = self.draws.copy()
        draws[:, lookup.column] = np.nan
        return FeatureEncoder(replace(self.schema, levels=tuple(levels)), tuple(transforms), draws, self.projection)

    def matches(self, other: FeatureEncoder) -> bool:
        """Whether each column of z comes from the same columns of X in both."""
        has_same_sources = self.schema.kinds == other.schema.kinds and self._outputs_by_input == other._outputs_by_input
        return has_same_sources and self.width == other.width and np.array_equal(self._positions, other._positions)

    @cached_property
    def _positions(self) -> Indices:
        """Of each column of u in z, or -1."""
        kept = self.projection.kept if self.projection else np.arange(self.width)
        positions = np.full(self.transformed_width, -1)
        positions[kept] = np.arange(len(kept))
        return positions

    @cached_property
    def _outputs_by_input(self) -> list[list[int]]:
        outputs = defaultdict(list)
        for operation in self.operations:
            for source, output in np.broadcast(operation.inputs, operation.outputs):
                outputs[source].append(int(output))
        return [outputs[column] for column in range(len(self.schema.kinds))]


def _chain_axis(derivatives: Floats, axis: int, sources: Indices, factors: Floats, column_count: int) -> Floats:
    """Along one axis, multiply each column of u by its `factors` (n, width), and sum those of one source."""
    derivatives = np.moveaxis(derivatives, axis, -1)
    result = np.zeros((*derivatives.shape[:-1], column_count))
    smooth = np.flatnonzero(sources >= 0)
    if len(smooth):
        smooth = smooth[np.argsort(sources[smooth], kind="stable")]
        columns, starts = np.unique(sources[smooth], return_index=True)
        terms = derivatives.take(smooth, -1)
        terms *= np.expand_dims(factors.take(smooth, 1), tuple(range(1, derivatives.ndim - 1)))
        result[..., columns] = terms if len(columns) == len(smooth) else np.add.reduceat(terms, starts, axis=-1)
    return np.moveaxis(result, -1, axis)
