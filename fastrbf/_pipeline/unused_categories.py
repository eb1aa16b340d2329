"""Remove the labels of categories that have no effect on the target, since they may be people's names.

A category is removed by fixing it at its most frequent level. It is kept if the target is associated with it, if
fixing it raises the deviance by more than overfitting explains, or if the residuals then depend on the level.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._likelihoods import Tweedie
from fastrbf._likelihoods.categorical import expand_class_fractions
from fastrbf._model.model import Model
from fastrbf._transforms.category_lookup import CategoryLookup
from fastrbf._types import Floats, Indices

# In training deviance per level. Fits to categories with no effect gained up to 17, on 60 to 6,000 rows.
MAX_OVERFIT_DEVIANCE = 20.0
MIN_ROWS_PER_LEVEL = 5  # with fewer, no test could find an effect
MAX_OPTIMISM = 2.0  # the ratio of the noise to the training RMSE that overfitting can explain
MIN_ERROR_FRACTION = 0.01  # of the standard deviation of y: the noise that an interpolant may have fitted
ERROR_ROWS = 1024  # on which the training RMSE is measured
SIGNIFICANCE = 0.005  # of each score test
STAGE_ROW_COUNTS = (128, 4096)  # on which an effect is looked for first, since most are found at little cost


class Residuals(NamedTuple):
    """Of a model at n rows, for k outputs or classes."""

    values: Floats  # (n, k)
    variances: Floats  # (n, k)
    deviance: Floats  # (n, k) or (n, 1), scaled to 1 for a typical row out of sample in a regression


type Evaluate = Callable[[Floats, Floats], Residuals]  # at embedded rows and their targets


def remove_unused_categories(model: Model, codes: Sample, cores: int) -> Model:
    """`codes` are the training rows, with a classifier's targets as indicators. The model must have been validated."""
    embedding = model.embedding
    # A boolean names nobody, and a category with effects was tested when it was encoded.
    candidates = [
        (index, lookup)
        for index, lookup in enumerate(embedding.transforms)
        if isinstance(lookup, CategoryLookup)
        and not embedding.schema.is_boolean(lookup.column)
        and np.isin(lookup.table, (0, 1)).all()
        and lookup.seen.sum() * MIN_ROWS_PER_LEVEL <= codes.size
    ]
    if not candidates:
        return model
    Z = embedding(codes.X)
    if np.isnan(codes.y).any():  # an output that was not observed then has no residual
        codes = codes._replace(y=np.where(np.isnan(codes.y), model.predict_embedded(Z, cores), codes.y))
    evaluate = _create_evaluator(model, codes, Z, cores)
    weight = clip_weights(codes.weight)
    standard_y = _standardize(codes.y)
    marginal_residuals = Residuals(standard_y, np.ones(standard_y.shape), np.square(standard_y))
    deviance = np.empty((0, 1))  # of the leading rows, as far as it has been needed
    for index, lookup in candidates:
        levels = lookup.find_rows(codes.X[:, lookup.column])
        # The model relies on a category that is a proxy for other features, even if it adds nothing to them.
        if _depends_on_level(marginal_residuals, weight, levels, Z[:, :0]):
            continue
        fixed_level = int(np.bincount(levels, codes.weight).argmax())
        columns = embedding.find_columns(lookup.column)
        for row_count in sorted({min(count, codes.size) for count in (*STAGE_ROW_COUNTS, codes.size)}):
            rows = slice(row_count)
            if len(deviance) < row_count:
                deviance = evaluate(Z[rows], codes.y[rows]).deviance
            Z_fixed = Z[rows].copy()
            Z_fixed[:, columns] = lookup.table[fixed_level]
            residuals = evaluate(Z_fixed, codes.y[rows])
            increase = codes.weight[rows] @ (residuals.deviance - deviance[rows])
            if not increase.max() <= MAX_OVERFIT_DEVIANCE * lookup.seen.sum():
                break
        else:
            if not _depends_on_level(residuals, weight, levels, Z_fixed):
                embedding = embedding.fix_category(index, fixed_level)
                Z = Z_fixed
                deviance = residuals.deviance
    return replace(model, embedding=embedding)


def _create_evaluator(model: Model, codes: Sample, Z: Floats, cores: int) -> Evaluate:
    if model.link:
        unweighted = model.without_class_weights()

        def evaluate_classes(Z: Floats, y: Floats) -> Residuals:
            probabilities = unweighted.predict_embedded(Z, cores)
            indicators = expand_class_fractions(y)
            deviance = -2 * (indicators * np.log(probabilities + 1e-300)).sum(axis=1, keepdims=True)
            return Residuals(indicators - probabilities, probabilities * (1 - probabilities), deviance)

        return evaluate_classes

    if model.has_log_link:
        return _create_log_link_evaluator(model, codes, Z, cores)

    # The validation error overstates the noise if it is that of extrapolating to one of a few inputs or groups.
    training_error = compute_moments(
        codes.y[:ERROR_ROWS] - model.predict_embedded(Z[:ERROR_ROWS], cores), centred=False
    )[1]
    spread = compute_moments(codes.y)[1]
    scale = np.minimum(model.validation_error, np.maximum(MAX_OPTIMISM * training_error, MIN_ERROR_FRACTION * spread))
    scale[scale == 0] = 1

    def evaluate_outputs(Z: Floats, y: Floats) -> Residuals:
        values = (y - model.predict_embedded(Z, cores)) / scale
        return Residuals(values, np.ones(values.shape), np.square(values))

    return evaluate_outputs


def _create_log_link_evaluator(model: Model, codes: Sample, Z: Floats, cores: int) -> Evaluate:
    """Its residuals are the likelihood's scores. It takes the leading rows of `codes`."""
    likelihood = Tweedie(model.power)
    scale = compute_moments(codes.y)[0]
    mean = model.predict_embedded(Z, cores) / scale
    weight = clip_weights(codes.weight)[:, None]
    dispersion = np.mean(weight * (codes.y / scale - mean) ** 2 / mean**model.power, axis=0) + MIN_ERROR_FRACTION**2

    def evaluate_scores(Z: Floats, y: Floats) -> Residuals:
        log_mean = np.log(model.predict_embedded(Z, cores) / scale)
        variances = dispersion * likelihood.compute_information(np.exp(log_mean)) / weight[: len(y)]
        deviance = likelihood.compute_deviance(log_mean, y / scale) / dispersion
        return Residuals(-likelihood.compute_derivatives(log_mean, y / scale), variances, deviance)

    return evaluate_scores


def _depends_on_level(residuals: Residuals, weight: Floats, levels: Indices, Z: Floats) -> bool:
    """Score tests for a main effect, and for an interaction with any column of Z or its square."""
    linear = _standardize(Z)
    covariates = np.hstack([np.ones((len(Z), 1)), linear, _standardize(np.square(linear))])
    masks = [levels == level for level in np.unique(levels)]
    weighted = covariates * weight[:, None]
    scores = np.array([weighted[mask].T @ residuals.values[mask] for mask in masks])  # (levels, covariates, k)
    variances = np.array([np.square(weighted[mask]).T @ residuals.variances[mask] for mask in masks]) + 1e-12
    statistics = (scores**2 / variances).sum(axis=0) - scores.sum(axis=0) ** 2 / variances.sum(axis=0)
    p_values = chdtrc(len(masks) - 1, np.maximum(statistics, 0))
    significance = max(SIGNIFICANCE, 1 / len(Z))  # since the cost of missing an effect falls as 1 / rows
    # With Bonferroni's correction for the outputs and covariates.
    return any(family.min(initial=1) * max(family.size, 1) < significance for family in (p_values[0], p_values[1:]))


def _standardize(Z: Floats) -> Floats:
    """The columns that vary, with mean 0 and variance 1."""
    Z = Z[:, np.ptp(Z, axis=0) > 0]
    Z = (Z - Z.mean(axis=0)) / np.ptp(Z, axis=0)
    return Z / Z.std(axis=0)
