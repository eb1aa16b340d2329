"""Fit the transforms that turn the user's columns into numbers."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastrbf._data.anonymization import compute_anonymous_quantiles
from fastrbf._data.limits import check_column_count
from fastrbf._data.sample import Sample
from fastrbf._data.table import Block, Statistics, Table
from fastrbf._input.schema import Schema
from fastrbf._learners.options import Options
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._pipeline.features.categories import fit_category_lookups
from fastrbf._pipeline.features.collinearity import fit_projection
from fastrbf._pipeline.features.cycles import fit_calendar_cycles, fit_declared_cycles
from fastrbf._pipeline.features.data import EncodingData, Step, count_min_common_rows
from fastrbf._pipeline.features.distributions import fit_sentinels, fit_two_sided_warps
from fastrbf._pipeline.features.unused_columns import drop_unused_columns
from fastrbf._runtime.budget import Budget
from fastrbf._transforms.category_lookup import CategoryLookup
from fastrbf._transforms.imputation import Imputation
from fastrbf._transforms.missing_indicators import MissingIndicators
from fastrbf._types import Floats, Indices

DRAW_COUNT = 32  # values of a column, over which an unknown one is averaged
DRAW_PROBABILITIES = (np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT
DRAW_ROWS = 4096  # from which they are taken


def fit_imputation(data: EncodingData) -> list[Step]:
    numeric = data.schema.numeric
    knows_missing = np.zeros(len(numeric), bool)
    if data.statistics.has_missing.any():
        knows_missing = np.isnan(data.sample.X).sum(axis=0)[numeric] >= count_min_common_rows(data.sample.size)
    return [Step(Imputation(numeric, data.medians[numeric], knows_missing))]


def fit_missing_indicators(data: EncodingData) -> list[Step]:
    """Columns that are missing together share one. So do those that seldom are, where it only separates those rows."""
    numeric = data.schema.numeric
    columns = numeric[data.statistics.has_missing[numeric]]
    index_by_pattern: dict[bytes, int] = {}
    indicator_index = []
    for column in columns:
        is_missing = np.isnan(data.sample.X[:, column])
        pattern = is_missing.tobytes() if is_missing.sum() >= count_min_common_rows(data.sample.size) else b""
        indicator_index.append(index_by_pattern.setdefault(pattern, len(index_by_pattern)))
    return [Step(MissingIndicators(columns, np.array(indicator_index)))] if len(columns) else []


# In the order of their columns in z. Each sees the columns that those before it made.
TRANSFORM_FITTERS: list[Callable[[EncodingData], list[Step]]] = [
    fit_imputation,
    fit_missing_indicators,
    fit_declared_cycles,
    drop_unused_columns,
    fit_sentinels,
    fit_projection,
    fit_two_sided_warps,
    fit_calendar_cycles,
    fit_category_lookups,
]


def fit_feature_encoder(
    schema: Schema, sample: Sample, statistics: Statistics, options: Options, budget: Budget
) -> tuple[FeatureEncoder, Floats, Indices]:
    """For a sample of codes.

    Also gives its rows to train on, in which what was learned from y is out of sample, and their offset columns.
    """
    given = options.init_embedding
    if given and _has_same_codes(given.schema, schema):  # the centres of `init` are in its columns
        return replace(given, schema=replace(schema, levels=given.schema.levels)), given(sample.X), np.arange(0)
    quantiles = np.nan_to_num(compute_anonymous_quantiles(sample.X[:DRAW_ROWS], DRAW_PROBABILITIES))
    data = EncodingData(schema, sample, statistics, quantiles, options, budget)
    for fit_transforms in TRANSFORM_FITTERS:
        if steps := fit_transforms(data):
            data = replace(data, steps=(*data.steps, *steps))
            check_column_count(data.encoder.width, "Once encoded, X")
    encoder = replace(data.encoder, schema=_remove_unused_labels(data), draws=_create_draws(data))
    return encoder, sample.X if encoder.trivial else data.encode_sample(), data.list_offset_columns()


def _has_same_codes(fitted: Schema, schema: Schema) -> bool:
    """`fitted` lacks the labels that its model did not use."""
    return fitted.kinds == schema.kinds and all(
        not old or (len(old) == len(new) and all(label in (None, other) for label, other in zip(old, new, strict=True)))
        for old, new in zip(fitted.levels, schema.levels, strict=True)
    )


def _remove_unused_labels(data: EncodingData) -> Schema:
    """Those of categories without a lookup, and of levels that the sample lacks."""
    levels: list[tuple] = [()] * len(data.schema.kinds)
    for lookup in data.encoder.transforms:
        if isinstance(lookup, CategoryLookup):
            pairs = zip(data.schema.levels[lookup.column], lookup.seen, strict=False)
            levels[lookup.column] = tuple(level if is_seen else None for level, is_seen in pairs)
    return replace(data.schema, levels=tuple(levels))


def _create_draws(data: EncodingData) -> Floats:
    """Each column's quantiles, paired at random. A category's are spread evenly over its levels' numbers."""
    draws = data.quantiles.copy()
    draws[:, data.schema.categories] = np.nan
    for lookup in data.encoder.transforms:
        if isinstance(lookup, CategoryLookup):
            codes = data.sample.X[:DRAW_ROWS, lookup.column]
            order = np.lexsort(lookup.table[lookup.find_rows(codes)].T)
            draws[:, lookup.column] = codes[order[(DRAW_PROBABILITIES * len(codes)).astype(np.intp)]]
    return np.random.default_rng(0).permuted(draws, axis=0)


def embed_table(table: Table, statistics: Statistics, embedding: FeatureEncoder, sample: Sample) -> Table:
    """The whole table in the embedding's columns. The rows of its embedded sample stay as they are there."""
    block_starts = np.cumsum(statistics.sizes) - statistics.sizes
    order = np.argsort(sample.row)
    indices_by_block = np.split(order, np.searchsorted(sample.row[order], block_starts[1:]))
    rows = [sample.row[indices] - start for indices, start in zip(indices_by_block, block_starts, strict=True)]
    values = [sample.X[indices] for indices in indices_by_block]
    embedded = copy.copy(table)
    embedded.d = embedding.width
    embedded.blocks = table.map(partial(_embed_block, embedding), table.blocks, rows, values)
    return embedded


def _embed_block(embedding: FeatureEncoder, block: Block, rows: Indices, values: Floats) -> Block:
    Z = embedding(block.X)
    Z[rows] = values
    return block._replace(X=Z)
