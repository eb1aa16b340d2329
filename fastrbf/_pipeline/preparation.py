"""The first part of the transform, which all outputs share: sample the table, and encode its columns as numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastrbf._data import sample as sampling
from fastrbf._data.gradients import encode_gradients
from fastrbf._data.sample import Sample
from fastrbf._data.table import Block, Source, Statistics, Table
from fastrbf._input.schema import Schema
from fastrbf._learners.options import Options
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._model.model import Validation
from fastrbf._pipeline import corrections
from fastrbf._pipeline.blocks import find_blocks
from fastrbf._pipeline.features.encoding import embed_table, fit_feature_encoder
from fastrbf._pipeline.time_series.blocks import assign_time_blocks, find_time_column
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices


@dataclass(frozen=True, eq=False)
class EncodedData:
    """The targets of both samples are as the likelihood encodes them."""

    table: Table  # of codes
    statistics: Statistics  # of that
    codes: Sample  # with the codes of the user's columns
    embedding: FeatureEncoder
    sample: Sample  # with the embedded columns
    source: Source | None  # the whole embedded table, if it has more rows than the sample
    weight_factor: float  # the embedded sample's weights over the user's
    ordinary_weight: float  # the mean `sample_weight`, without the influence of extreme ones
    validation: Validation | None  # None if no rows are held out
    time_column: int | None  # of the embedded sample, if blocks of it are held out
    offset_columns: Indices  # of that sample, which indicate exceptional levels


def encode_data(table: Table, statistics: Statistics, schema: Schema, options: Options, budget: Budget) -> EncodedData:
    encode_targets = options.likelihood.encode_targets
    interpolates = options.noise == 0
    if interpolates:
        corrections.require_memory(statistics.rows, table.d)
    row_limit = statistics.rows if interpolates else sampling.get_size_limit(table)
    codes, weight_factor, ordinary_weight = sampling.draw_sample(table, statistics, row_limit, options.create_rng())
    encoded_y = encode_targets(codes.y)
    if (is_unsampled := np.isnan(encoded_y).all(axis=0)).any():
        raise ValueError(
            f"Output {is_unsampled.argmax()} of y is NaN in all the {codes.size:,} rows that were sampled. "
            "Keep the rows where it is observed, and fewer of the others."
        )
    complete = codes._replace(y=encoded_y).fill_missing_targets()
    embedding, Z, offset_columns = fit_feature_encoder(
        schema, complete, statistics, options, budget.for_preliminary_stage()
    )
    if codes.gradients is not None:
        codes = codes._replace(gradients=encode_gradients(codes.gradients, codes.X, embedding))

    sample = codes
    if not embedding.trivial:
        sample, embedded_weight_factor = sampling.replace_inputs(codes, Z, options.create_rng())
        weight_factor *= embedded_weight_factor
    if interpolates:
        corrections.require_memory(statistics.rows, embedding.width)
        sampling.check_no_conflicts(sample)
    _check_init(options, embedding.width, table.k)

    source = None
    if statistics.rows > row_limit:
        embedded_table = table if embedding.trivial else embed_table(table, statistics, embedding, sample)
        source = Source(embedded_table, partial(_read_block, encode_targets, weight_factor))
    sample = sample._replace(y=encoded_y if embedding.trivial else encode_targets(sample.y))
    validation = None
    time_column = None
    if options.validated and not statistics.has_groups:
        time_column = find_time_column(sample.fill_missing_targets(), embedding)
    if options.validated and statistics.has_groups:
        validation = Validation.GROUP
    elif time_column is not None:
        validation = Validation.TIME
        block = assign_time_blocks(sample.X[:, time_column])
        sample = sample._replace(group=options.create_rng(11).permutation(block.max() + 1)[block])
    elif options.validated:
        blocked, validation = find_blocks(sample.fill_missing_targets(), options.create_rng(11))
        sample = sample._replace(group=blocked.group)
        if validation == Validation.MAP and not embedding.trivial:  # indicators and levels are not coordinates
            validation = Validation.ROW
    codes = codes._replace(y=encoded_y)
    return EncodedData(
        table,
        statistics,
        codes,
        embedding,
        sample,
        source,
        weight_factor,
        ordinary_weight,
        validation,
        time_column,
        offset_columns,
    )


def _check_init(options: Options, feature_count: int, output_count: int) -> None:
    init = options.init
    if init and (init.n_features, init.coef[0].size) != (feature_count, output_count):
        raise ValueError(
            f"init has {init.n_features} features and {init.coef[0].size} outputs, "
            f"but the data have {feature_count} and {output_count}."
        )


def _read_block(
    encode_targets: Callable[[Floats], Floats], weight_factor: float, block: Block
) -> tuple[Floats, Floats]:
    return encode_targets(block.y), block.weight * weight_factor
