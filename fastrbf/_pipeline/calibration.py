"""The last step: join the functions into a model, estimate its uncertainty, and measure what it holds and uses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.weights import compute_moments
from fastrbf._learners.options import Options
from fastrbf._likelihoods import Likelihood
from fastrbf._model.model import Model, Validation
from fastrbf._model.monotonicity import Monotonicity
from fastrbf._model.predictive import predict_with_std
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.continuation import fit_continuation
from fastrbf._pipeline.fields.field import Field, interpolate_field
from fastrbf._pipeline.importances import compute_importances
from fastrbf._pipeline.lines import sample_map_points
from fastrbf._pipeline.outputs import compute_loadings
from fastrbf._pipeline.preparation import EncodedData
from fastrbf._pipeline.stored_rows import count_stored_rows
from fastrbf._pipeline.uncertainty.classification import ClassWeights, create_softmax_link
from fastrbf._pipeline.uncertainty.log_link import calibrate_observations, match_totals
from fastrbf._pipeline.uncertainty.regression import MAX_ROWS, calibrate_uncertainty
from fastrbf._pipeline.unused_categories import remove_unused_categories
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats

INFINITE_RAMP = 1e30  # in effect, and yet a number that files and float32 can hold


@dataclass(frozen=True, eq=False)
class OutputFormat:
    """How the user gave y, and so how the model returns it."""

    is_flat: bool = False  # whether a regressor's y had no axis for outputs
    classes: NDArray[Any] | None = None
    compute_class_weights: ClassWeights = np.ones_like


def calibrate_model(
    data: EncodedData,
    ensembles: list[Ensemble],
    field: Field | None,
    monotonicity: Monotonicity | None,
    output_format: OutputFormat,
    options: Options,
    budget: Budget,
) -> Model:
    budget.progress.start_stage("calibrating")
    classes = output_format.classes
    output_count = data.sample.y.shape[1] if classes is None else len(classes)
    loadings = field.loadings if field else None
    if any(ensemble.inherited for ensemble in ensembles):
        loadings = compute_loadings(dict(enumerate(ensembles)), output_count)
    model = Model(
        embedding=data.embedding,
        components=tuple(ensemble.component for ensemble in ensembles),
        loadings=loadings,
        shared=field.shared if field else (),
        remainder=interpolate_field(field, data.sample, options.isotropic) if field and options.noise == 0 else (),
        low=np.full(output_count, -np.inf),
        high=np.full(output_count, np.inf),
        bounds_intervals=False,
        error_bars=(),
        validation_error=np.full(output_count, np.nan),
        importances=np.zeros(data.codes.X.shape[1]),
        flat=output_format.is_flat,
        validation=data.validation,
        ordinary_weight=data.ordinary_weight,
        loss=options.loss,
        power=options.likelihood.power,
        monotonicity=monotonicity,
    )
    if classes is None:
        y_min, y_max = _find_target_range(data, ensembles, options.likelihood)
        ranges = y_max - y_min
        if options.has_slope and options.validated and options.init is None:
            model = replace(model, continuation=fit_continuation(model, data.sample.X, data.time_column, budget.cores))
        shifts = np.zeros(output_count)
        if model.has_log_link and options.fit_intercept:
            model, shifts = match_totals(model, data, budget.cores)
        model = _add_bounds(model, y_min, y_max, options)
        if options.validated and model.has_log_link:
            model = _add_observations(model, data, ensembles, shifts, budget)
        elif options.validated:
            model = _add_uncertainty(model, data, ensembles, field, options, budget)
        model = _add_unvalidated_errors(model, data, ensembles, budget.cores) if options.validated else model
    else:
        ranges = np.ones(output_count)
        link = create_softmax_link(ensembles[0], classes, output_format.compute_class_weights, budget.cores)
        if monotonicity:  # the odds must not return to even along a constrained column
            link = replace(link, ramp=np.where(monotonicity.signs, INFINITE_RAMP, link.ramp), support=None)
        model = replace(model, link=link, validation_error=np.array([ensembles[0].component.error]))

    model = replace(model, stored_rows=count_stored_rows(model, data.sample.X[data.sample.offsets], options.init))
    if options.validated and options.noise != 0:
        model = remove_unused_categories(model, data.codes, budget.cores)
        if model.embedding is not data.embedding and model.has_log_link and options.fit_intercept:
            model = match_totals(model, data, budget.cores)[0]
    return replace(model, importances=compute_importances(model, data.codes, ranges, budget.cores))


def _find_target_range(data: EncodedData, ensembles: list[Ensemble], likelihood: Likelihood) -> tuple[Floats, Floats]:
    """Each output's minimum and maximum, without any rows that a robust likelihood dropped."""
    if not likelihood.reweighting_rounds or all(ensemble.sample.size == data.sample.size for ensemble in ensembles):
        return data.statistics.y_min, data.statistics.y_max
    targets = [data.sample.y[np.isin(data.sample.row, item.sample.row), index] for index, item in enumerate(ensembles)]
    return np.array([y.min() for y in targets]), np.array([y.max() for y in targets])


def _add_bounds(model: Model, y_min: Floats, y_max: Floats, options: Options) -> Model:
    half_range = y_max / 2 - y_min / 2
    low, high = options.bound or (y_min - half_range, y_max + half_range)
    contains_targets = bool(np.all((low <= y_min) & (y_max <= high)))
    return replace(
        model,
        low=np.full(len(y_min), low),
        high=np.full(len(y_min), high),
        bounds_intervals=options.bounds_intervals and contains_targets,
    )


def _add_uncertainty(
    model: Model, data: EncodedData, ensembles: list[Ensemble], field: Field | None, options: Options, budget: Budget
) -> Model:
    if field:  # all its outputs take the shape of their uncertainty from its first ensemble
        shared = replace(ensembles[0], rows=field.rows, residuals=field.residuals)
        results = [calibrate_uncertainty(shared, data.sample, data.sample.weight, options.noise, budget)]
    else:
        results = []
        for ensemble in ensembles:
            sample = ensemble.sample._replace(y=ensemble.sample.y[:, None])
            precision = data.sample.weight[np.isin(data.sample.row, sample.row)]
            results.append(calibrate_uncertainty(ensemble, sample, precision, options.noise, budget))
    uncertainties, errors = zip(*results, strict=True)
    return replace(model, error_bars=uncertainties, validation_error=np.concatenate(errors))


def _add_observations(
    model: Model, data: EncodedData, ensembles: list[Ensemble], shifts: Floats, budget: Budget
) -> Model:
    results = [
        calibrate_observations(
            item, data.sample.select_output(index), shifts[index], model.power, data.weight_factor, budget
        )
        for index, item in enumerate(ensembles)
    ]
    uncertainties, observations, errors = zip(*results, strict=True)
    return replace(model, error_bars=uncertainties, observations=observations, validation_error=np.array(errors))


def _add_unvalidated_errors(model: Model, data: EncodedData, ensembles: list[Ensemble], cores: int) -> Model:
    """Those that no held-out row had: of the outputs that another inherits, and between survey lines."""
    errors = model.validation_error
    if model.loadings is not None and model.is_coupled:
        noises = np.concatenate([uncertainty.noise for uncertainty in model.error_bars])
        latent_errors = np.array([ensemble.component.error for ensemble in ensembles])
        latent_errors *= np.sqrt(np.maximum(1 - (noises / (latent_errors + 1e-300)) ** 2, 0))
        inherited = np.hypot.reduce(latent_errors[:, None] * (model.loadings - np.eye(len(errors))))
        if model.has_log_link:
            inherited *= compute_moments(model.predict(data.codes.X[:MAX_ROWS], cores), centred=False)[1]
        errors = np.hypot(errors, inherited)
    if data.validation == Validation.MAP:
        stds = predict_with_std(model, sample_map_points(data.codes.X), cores)[..., 1]
        errors = np.maximum(errors, compute_moments(stds, centred=False)[1])
    return replace(model, validation_error=errors)
