"""Choose each category's numbers: indicators for its common levels, and effects on the target for the rest."""

from dataclasses import replace

import numpy as np

from fastrbf._data.limits import MAX_NARROW_COLUMNS
from fastrbf._data.sample import count_distinct_rows
from fastrbf._data.weights import clip_weights
from fastrbf._input.columns import Kind
from fastrbf._learners import probe
from fastrbf._learners.effects import Effects, compute_partial_residuals, find_exceptional_levels, fit_effects
from fastrbf._learners.interactions import fit_coordinates
from fastrbf._pipeline.features.data import EncodingData, Step, count_min_common_rows
from fastrbf._transforms.category_lookup import CategoryLookup
from fastrbf._types import Floats, Indices

MAX_INDICATORS = 12  # levels, beyond which a category has only its effects
MAX_EXCEPTIONAL_LEVELS = 8  # of a category, that get an indicator although they are rare
MAX_PAIRED_CATEGORIES = 8  # without indicators, against which another is tested for an interaction


def fit_category_lookups(data: EncodingData) -> list[Step]:
    """Each category's lookup, and its columns to train on."""
    schema = data.schema
    sample = data.sample
    columns = data.list_columns(Kind.CATEGORY)
    if not len(columns):
        return []
    Z = data.encode_sample()[:, : data.encoder.width * bool(data.encoder.offsets[-1])]
    levels = [np.nan_to_num(sample.X[:, column], nan=len(schema.levels[column])).astype(np.intp) for column in columns]
    lookups = [
        _create_indicators(column, np.bincount(level, minlength=len(schema.levels[column]) + 1))
        for column, level in zip(columns, levels, strict=True)
    ]
    if Z.shape[1] + sum(lookup.width for lookup in lookups) > MAX_NARROW_COLUMNS:
        # Effects take one column for each category, and none for one that predicts nothing.
        lookups = [
            lookup if schema.is_boolean(lookup.column) else replace(lookup, table=lookup.table[:, :0])
            for lookup in lookups
        ]
    blocks = [lookup.table[level] for lookup, level in zip(lookups, levels, strict=True)]
    incomplete = [index for index, lookup in enumerate(lookups) if lookup.width < lookup.seen.sum() - 1]
    steps = [Step(lookup, block) for lookup, block in zip(lookups, blocks, strict=True)]
    if incomplete:
        learned = _learn_columns(
            data, np.hstack([Z, *blocks]), [(lookups[index], levels[index]) for index in incomplete]
        )
        for index, step in zip(incomplete, learned, strict=True):
            steps[index] = step
    return [step for step in steps if step.transform and step.transform.width]


def _learn_columns(data: EncodingData, Z: Floats, categories: list[tuple[CategoryLookup, Indices]]) -> list[Step]:
    """For categories that lack indicators, given as their lookups and each row's level. Z has the columns so far."""
    sample = data.sample
    options = data.options
    weight = clip_weights(sample.weight)
    # Replicates share a fold, unless a level has little else, as in a table of categories alone.
    fold_unit = sample.group
    if not sample.grouped and count_distinct_rows(Z) < len(sample.offsets) / 2:
        fold_unit = np.random.default_rng(0).permutation(sample.size)
    covariates = probe.standardize_columns(Z)
    interpolates = options.noise == 0
    has_offsets = (
        data.allows_learning and options.has_slope and not (interpolates or options.likelihood.is_multivariate)
    )

    all_effects: list[list[Effects]] = [[] for _ in categories]
    all_exceptional: list[set[int]] = [set() for _ in categories]
    for y in probe.summarize_targets(sample.y, tail_fraction=0).T:
        clipped_y = probe.clip_tails(y[:, None])[:, 0]
        all_residuals = compute_partial_residuals(covariates, clipped_y, weight, [level for _, level in categories])
        for index, ((lookup, level), residuals) in enumerate(zip(categories, all_residuals, strict=True)):
            exceptional = find_exceptional_levels(level, residuals + y - clipped_y, weight, fold_unit)
            exceptional = exceptional[: MAX_EXCEPTIONAL_LEVELS * has_offsets]
            all_exceptional[index].update(exceptional.tolist())
            arguments = level, residuals * ~np.isin(level, exceptional), weight, fold_unit, interpolates
            # A category with indicators interacts through those.
            others = [
                other for item, other in categories[:MAX_PAIRED_CATEGORIES] if item is not lookup and not item.width
            ]
            coordinates = None if lookup.width else fit_coordinates(covariates, others, *arguments)
            if effects := coordinates or fit_effects(*arguments):
                all_effects[index].append(effects)
    parts = zip(categories, all_effects, all_exceptional, strict=True)
    return [_join_columns(*category, effects, sorted(exceptional)) for category, effects, exceptional in parts]


def _join_columns(lookup: CategoryLookup, level: Indices, all_effects: list[Effects], exceptional: list[int]) -> Step:
    level_count = len(lookup.table)
    tables = [np.pad(effects.table, [(0, level_count - len(effects.table)), (0, 0)]) for effects in all_effects]
    indicators = 1.0 * (np.arange(level_count)[:, None] == exceptional)
    rows = np.hstack([lookup.table[level], *(effects.rows for effects in all_effects), indicators[level]])
    return Step(
        replace(lookup, table=np.hstack([lookup.table, *tables, indicators])), rows, offset_count=len(exceptional)
    )


def _create_indicators(column: int, counts: Indices) -> CategoryLookup:
    """One for each common level, if the levels are few. Two levels need only one."""
    seen = np.flatnonzero(counts)
    is_common = counts >= count_min_common_rows(int(counts.sum()))
    marked = seen[1:] if len(seen) <= 2 else np.flatnonzero(is_common & (len(seen) <= MAX_INDICATORS))
    return CategoryLookup(np.array([column]), 1.0 * (np.arange(len(counts))[:, None] == marked), counts > 0)
