"""`compress`: distill a finished model to a given size, without its data."""

from dataclasses import replace

import numpy as np

from fastrbf._data.anonymization import anonymize_rows
from fastrbf._data.scaling import Scaling
from fastrbf._data.weights import compute_moments, compute_rms
from fastrbf._learners.network.distillation import distill_network, sample_in_triangles, sample_on_segments
from fastrbf._learners.network.sizes import list_doublings
from fastrbf._learners.options import Options
from fastrbf._learners.shared_units import fit_on_units
from fastrbf._model.encoder import Encoder
from fastrbf._model.model import Component, Member, Model, SharedPart, Validation
from fastrbf._model.monotonicity import Monotonicity
from fastrbf._model.uncertainty import Standardizer
from fastrbf._pipeline.distillation import FIRST_SIZE, MAX_POINTS, fit_student
from fastrbf._pipeline.monotonicity.constraint import LOGIT_ERROR, MAX_ROWS
from fastrbf._pipeline.monotonicity.projection import project_component
from fastrbf._pipeline.stored_rows import recount_stored_rows
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats

POINTS_PER_UNIT = 20  # at least
MAX_UNITS_PER_ANCHOR = 4  # above which a model varies between its anchors, and the points must fill the space there
TEST_POINT_COUNT = 1000  # at which a compressed field's error is measured


def compress_model(model: Model, n_units: int, options: Options, budget: Budget) -> Model:
    """With one network of that size for each of its parts, and errors that include the difference."""
    if model.validation == Validation.TIME:  # few units cannot hold the detail in time, and forecasts do not use it
        model = model.without_corrections()
    compress = _compress_classifier if model.link else _compress_regressor
    compressed = compress(model, list_doublings(n_units, FIRST_SIZE), options, budget)
    return replace(compressed, stored_rows=recount_stored_rows(compressed, model))


def _compress_regressor(model: Model, sizes: list[int], options: Options, budget: Budget) -> Model:
    rng = options.create_rng(9)
    anchors = model.get_anchors(0)
    max_units = max(component.networks[0].n_units for component in model.components)
    sample_points = sample_in_triangles if max_units > MAX_UNITS_PER_ANCHOR * len(anchors) else sample_on_segments
    students = []
    differences = []
    for index, component in enumerate(model.components):
        component_anchors = model.get_anchors(index) if model.loadings is None or model.is_coupled else anchors
        scaling, Z = _standardize_anchors(component_anchors, component.encoder, options)
        scaling = replace(scaling, used_columns=component.find_used_columns(with_trend=True))
        points = sample_points(Z[:, scaling.used_columns], max(MAX_POINTS, POINTS_PER_UNIT * sizes[-1]), rng)
        student, difference = fit_student(component, scaling, points, sizes, 0, options, budget)
        if model.monotonicity:
            X = scaling.standardizer.inverse(scaling.expand_columns(points.X[:MAX_ROWS]))
            student = _restore_monotonicity(student, model.monotonicity, X, difference, options, budget)
            changes = student.predict(X, budget.cores) - component.predict(X, budget.cores)
            difference = compute_rms(changes, points.weight[:MAX_ROWS])
        students.append(student)
        differences.append(difference)
    shared = tuple(_compress_shared_part(part, anchors, sizes, options, budget) for part in model.shared)
    compressed = replace(model, components=tuple(students), shared=shared, remainder=())

    errors = latent_errors = np.array(differences)
    if model.loadings is not None or model.has_log_link:
        scaling, Z = _standardize_anchors(anchors, None, options)
        X = scaling.standardizer.inverse(sample_points(Z, TEST_POINT_COUNT, rng).X)
        residuals = model.predict_embedded(X, budget.cores) - compressed.predict_embedded(X, budget.cores)
        errors = compute_moments(residuals, centred=False)[1]
        latent_errors = latent_errors if model.has_log_link or model.is_coupled else errors
    uncertainties = tuple(
        replace(uncertainty, lost=np.hypot(uncertainty.lost, output_errors))
        for uncertainty, output_errors in zip(
            model.error_bars, np.split(latent_errors, len(model.error_bars) or 1), strict=False
        )
    )
    return replace(compressed, error_bars=uncertainties, validation_error=np.hypot(model.validation_error, errors))


def _compress_shared_part(
    part: SharedPart, anchors: Floats, sizes: list[int], options: Options, budget: Budget
) -> SharedPart:
    """Its units are trained on one combination of the scores, in which the minor ones are given more weight."""
    scaling, Z = _standardize_anchors(anchors, part.networks[0].encoder, options)
    points = sample_on_segments(Z, MAX_POINTS, options.create_rng(9))
    scores = np.sum(
        [network(scaling.standardizer.inverse(points.X), budget.cores) for network in part.networks], axis=0
    )
    mean, std = compute_moments(scores)
    loading_norms = np.linalg.norm(part.loadings * part.scale, axis=1)
    combination = (scores - mean * options.fit_intercept) @ np.sqrt(loading_norms / (std + 1e-300))
    trained = distill_network(points, combination / (compute_rms(combination) or 1), sizes, 0, options, budget).network
    # Units that were trained for one function may serve the others less well than wide ones of equal width.
    widths = np.broadcast_to(np.median(trained.widths, axis=0), trained.widths.shape)
    centers = anonymize_rows(points.X[: trained.n_units], points.X)
    bases = trained, *(trained._with(centers=centers, widths=widths * factor) for factor in (1, 0.5))
    fits = [fit_on_units(basis, points.create_dataset(scores), options.fit_intercept) for basis in bases]
    student = min(fits, key=lambda fit: points.weight @ fit.residuals**2 @ loading_norms**2).network
    return replace(part, networks=(scaling.unstandardize_network(student, 1),))


def _compress_classifier(model: Model, sizes: list[int], options: Options, budget: Budget) -> Model:
    """The student learns the probabilities before any `class_weight`."""
    link = model.link
    assert link
    gain = options.likelihood.gain
    scaling, Z = _standardize_anchors(model.get_anchors(0), link.frame.encoder, options)
    points = sample_on_segments(Z, max(MAX_POINTS, POINTS_PER_UNIT * sizes[-1]), options.create_rng(9))
    X = scaling.standardizer.inverse(points.X)
    probabilities = model.without_class_weights().predict_embedded(X, budget.cores)
    is_binary = len(link.classes) == 2
    network = distill_network(
        points, probabilities[:, 1] if is_binary else probabilities, sizes, 0, options, budget
    ).network
    baseline = np.diff(link.baseline)[0] if is_binary else link.baseline
    network = scaling.unstandardize_network(network._with(intercept=network.intercept - baseline / gain), gain)
    error = model.components[0].error
    student = Component((Member(network, 1.0, error, 1.0, None),), 0.0, 0.0, None, (), error)
    if model.monotonicity:
        student = _restore_monotonicity(student, model.monotonicity, X[:MAX_ROWS], LOGIT_ERROR, options, budget)

    copied = replace(model, components=(student,)).without_class_weights().predict_embedded(X, budget.cores)
    divergences = (probabilities * np.log((probabilities + 1e-300) / (copied + 1e-300))).sum(axis=1)
    error += float(np.average(divergences, weights=points.weight))
    return replace(model, components=(replace(student, error=error),), validation_error=np.array([error]))


def _restore_monotonicity(
    student: Component, monotonicity: Monotonicity, X: Floats, error: float, options: Options, budget: Budget
) -> Component:
    """By its own coefficients and slopes, so that it keeps its size."""
    rng = options.create_rng(13)
    return project_component(student, monotonicity, X, np.ones(len(X)), error, [], options.fit_intercept, rng, budget)


def _standardize_anchors(anchors: Floats, warp: Encoder | None, options: Options) -> tuple[Scaling, Floats]:
    """A scaling of the embedded rows `anchors`, and those rows in it."""
    shift, scale = compute_moments(warp(anchors) if warp else anchors)
    scale = np.full(len(scale), compute_rms(scale) or 1) if options.isotropic else np.where(scale > 0, scale, 1)
    standardizer = Standardizer(warp, shift, scale)
    return Scaling(standardizer, np.arange(len(scale)), 0, 1), standardizer(anchors)
