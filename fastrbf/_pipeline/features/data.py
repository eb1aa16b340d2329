"""What a transform is fitted to, and what its fitter returns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.sample import Sample
from fastrbf._data.table import Statistics
from fastrbf._input.columns import Kind
from fastrbf._input.schema import Schema
from fastrbf._learners.interactions import indicate_common_levels
from fastrbf._learners.options import Options
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._runtime.budget import Budget
from fastrbf._transforms.base import Transform
from fastrbf._transforms.projection import Projection
from fastrbf._types import Floats, Indices

COMMON_ROWS = 10  # enough to learn what a level or a missing value means
COMMON_FRACTION = 0.02  # of the rows, if that is fewer
MAX_INDICATED_CATEGORIES = 32


class Step(NamedTuple):
    """What a fitter adds to the encoding. Only one may give a `Projection`, whose `kept` is ignored."""

    transform: Transform | Projection | None
    training_columns: Floats | None = None  # (n, width), if the sample is to be trained on other values than it gives
    replaced: tuple[int, ...] = ()  # columns of X, whose own values are then left out of z
    offset_count: int = 0  # of its last outputs, that indicate exceptional levels


@dataclass(frozen=True, eq=False)
class EncodingData:
    schema: Schema
    sample: Sample  # of codes
    statistics: Statistics  # of the whole table
    quantiles: Floats  # (draws, d)
    options: Options
    budget: Budget
    steps: tuple[Step, ...] = ()  # so far

    @property
    def allows_learning(self) -> bool:
        """Whether transforms that the user did not ask for may be added. Gradients and one width need the columns."""
        options = self.options
        return options.validated and not (options.init or options.isotropic) and self.sample.gradients is None

    @property
    def medians(self) -> Floats:
        """(d,)"""
        return self.quantiles[len(self.quantiles) // 2]

    @cached_property
    def is_replaced(self) -> NDArray[np.bool_]:
        """(d,)"""
        return np.isin(np.arange(len(self.schema.kinds)), [column for step in self.steps for column in step.replaced])

    def list_columns(self, kind: Kind, includes_constrained: bool = False) -> Indices:
        """Those of that kind which no step has replaced."""
        is_listed = np.array([item == kind for item in self.schema.kinds]) & ~self.is_replaced
        if self.options.monotonic_signs and not includes_constrained:
            is_listed &= np.equal(self.options.monotonic_signs, 0)
        return np.flatnonzero(is_listed)

    @cached_property
    def encoder(self) -> FeatureEncoder:
        """Of the steps so far, with the quantiles as its draws."""
        transforms = tuple(step.transform for step in self.steps if isinstance(step.transform, Transform))
        encoder = FeatureEncoder(self.schema, transforms, self.quantiles)
        if not self.is_replaced[self.schema.numeric].any():
            return encoder
        kept = np.delete(np.arange(encoder.transformed_width), np.flatnonzero(self.is_replaced[self.schema.numeric]))
        projections = [step.transform for step in self.steps if isinstance(step.transform, Projection)]
        return replace(encoder, projection=replace(projections[0], kept=kept) if projections else Projection(kept))

    def list_offset_columns(self) -> Indices:
        """In z."""
        parts = [
            self.encoder.find_columns(step.transform.columns[0])[-step.offset_count :]
            for step in self.steps
            if step.transform and step.offset_count
        ]
        return np.concatenate([np.arange(0), *parts])

    def encode_sample(self) -> Floats:
        """Its rows to train on."""
        Z = self.encoder(self.sample.X)
        for step in self.steps:
            if step.training_columns is None:
                continue
            if isinstance(step.transform, Transform):
                Z[:, self.encoder.find_columns(step.transform.columns[0])] = step.training_columns
            else:
                Z[:, -step.training_columns.shape[1] :] = step.training_columns
        return Z

    def encode_covariates(self, rows: Indices | slice, excluded: Indices) -> Floats:
        """Those rows of z without the values of the `excluded` columns of X, and indicators of the commonest levels.

        The indicators stand for the categories, which are encoded last.
        """
        codes = self.sample.X[rows]
        positions = self.encoder.find_value_positions()[excluded]
        parts = [np.delete(self.encoder(codes), positions[positions >= 0], axis=1)]
        parts += [indicate_common_levels(x) for x in codes[:, self.schema.categories[:MAX_INDICATED_CATEGORIES]].T]
        return np.hstack(parts)


def count_min_common_rows(row_count: int) -> float:
    return min(COMMON_ROWS, max(2, COMMON_FRACTION * row_count))
