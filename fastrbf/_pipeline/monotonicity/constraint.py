"""Apply `monotonic_cst` to a fit's ensembles."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from fastrbf._data.anonymization import create_anonymous_points, create_private_rng
from fastrbf._data.weights import clip_weights, compute_moments, compute_rms
from fastrbf._learners.options import Options
from fastrbf._model.model import Component
from fastrbf._model.monotonicity import Monotonicity
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.monotonicity.projection import project_component
from fastrbf._pipeline.preparation import EncodedData
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

# Of a column's range, at each end. It is drawn from these limits, so that a file does not reveal the extreme rows.
MARGIN_RANGE = 0.21, 0.25
MAX_ROWS = 2048  # at which the change is measured
JOINT_UNITS = 48  # in all the columns, and half as many in the unconstrained ones
AXIS_UNITS = 48  # along the constrained columns, one at a time
AXIS_UNIT_RANGE = 6, 20  # for each, which takes precedence
SHIFTED_UNITS = 96
MAX_SHIFTED_TOTAL = 256  # units, with the function's own
EDGE_UNITS = 96
EDGE_POSITIONS = 0, 0.1, 0.9, 1  # in the box, whose margins are about 0.16 of it
EDGE_WIDTH = 13
MIN_RELEVANCE = 0.05  # of a column to those units, over the largest
LOGIT_ERROR = 0.5  # that stands for a classifier's RMS error


def create_monotonicity(data: EncodedData, options: Options) -> Monotonicity | None:
    """Indicators and categories take no values beyond their range, so only numeric columns are widened."""
    if options.monotonic_signs is None:
        return None
    positions = data.embedding.find_value_positions(includes_warped=True)
    signs = np.zeros(data.embedding.width)
    signs[positions[positions >= 0]] = np.array(options.monotonic_signs)[positions >= 0]
    Z = data.sample.X if data.embedding.trivial else np.r_[data.sample.X, data.embedding(data.codes.X)]
    box = np.array([Z.min(axis=0), Z.max(axis=0)])
    margins = (
        create_private_rng(Z).uniform(*MARGIN_RANGE, box.shape)
        * (box[1] - box[0])
        * np.isin(np.arange(len(signs)), positions)
    )
    return Monotonicity(signs, box + np.array([[-1], [1]]) * margins)


def constrain_ensemble(ensemble: Ensemble, monotonicity: Monotonicity, options: Options, budget: Budget) -> Ensemble:
    """With a monotonic function, and errors that include the change."""
    budget.progress.start_stage("constraining")
    sample = ensemble.sample
    component = replace(ensemble.component, corrections=())
    is_classifier = options.likelihood.is_multivariate
    offsets = sample.offsets
    X = sample.X[offsets[:MAX_ROWS]]
    weight = clip_weights(np.add.reduceat(sample.weight, offsets))[:MAX_ROWS]
    rng = options.create_rng(13)
    extra_units = (
        [] if options.n_units or options.init else _create_extra_units(component, monotonicity, X, options, rng)
    )
    if is_classifier:
        baseline = options.likelihood.gain * ensemble.problem.latent_mean
        probabilities = expit(baseline + component.predict(X, budget.cores))
        weight = weight * (probabilities * (1 - probabilities) + 0.01)
    error = LOGIT_ERROR if is_classifier else float(np.nan_to_num(component.error))
    projected = project_component(
        component, monotonicity, X, weight, error, extra_units, options.fit_intercept, rng, budget
    )
    if is_classifier:
        return replace(ensemble, component=_update_classifier(ensemble, projected, options, budget.cores))
    if not len(ensemble.rows):
        return replace(ensemble, component=projected, known=None)

    # The change was fitted to these rows, so it may raise their error but cannot be trusted to lower it.
    X = sample.X[ensemble.rows]
    weight = clip_weights(sample.weight)[ensemble.rows]
    changes = projected.predict(X, budget.cores) - component.predict(X, budget.cores)
    residuals = ensemble.residuals - changes
    error = compute_rms(residuals, weight)
    if error < component.error:
        return replace(ensemble, component=projected, known=None)
    return replace(ensemble, component=replace(projected, error=error), residuals=residuals, known=None)


def _update_classifier(ensemble: Ensemble, projected: Component, options: Options, cores: int) -> Component:
    """With the same mean probability as before, and a log loss that includes any rise on the training rows."""
    likelihood = options.likelihood
    sample = ensemble.sample.take(slice(8 * MAX_ROWS))
    baseline = likelihood.gain * ensemble.problem.latent_mean
    before, after = (baseline + component.predict(sample.X, cores) for component in (ensemble.component, projected))
    shift = 0.0
    if options.fit_intercept:
        limit = np.abs(after - before).max() + 1
        shift = brentq(lambda shift: sample.weight @ (expit(after + shift) - expit(before)), -limit, limit)
    losses = [likelihood.compute_deviance(f / likelihood.gain, sample.y) / 2 for f in (before, after + shift)]
    excess = max(0, np.average(losses[1] - losses[0], weights=sample.weight))
    return replace(projected, offset=projected.offset + shift, error=projected.error + excess)


def _create_edge_units(signs: Floats, relevance: Floats) -> tuple[Floats, Floats]:
    """Centres and widths in the unit cube. Each rises along a constrained column, in another column's margin alone.

    An interaction that is true among the data, such as a product, often changes its sign just beyond them.
    """
    constrained = np.flatnonzero(signs)
    order = np.argsort(-np.outer(relevance[constrained], relevance), axis=None, kind="stable")
    pairs = [(constrained[index // len(signs)], index % len(signs)) for index in order]
    pairs = [(column, other) for column, other in pairs if column != other][: EDGE_UNITS // len(EDGE_POSITIONS)]
    centers, widths = np.zeros((2, len(pairs), len(EDGE_POSITIONS), len(signs)))
    for index, (column, other) in enumerate(pairs):
        centers[index, :, column] = 2
        centers[index, :, other] = EDGE_POSITIONS
        widths[index, :, column] = 0.5
        widths[index, :, other] = EDGE_WIDTH
    return centers.reshape(-1, len(signs)), widths.reshape(-1, len(signs))


def _create_extra_units(
    component: Component, monotonicity: Monotonicity, X: Floats, options: Options, rng: np.random.Generator
) -> list[RBFNetwork]:
    """Units of warped rows that can raise a slope anywhere in the box, or replace those of a contradicted column."""
    encoder = component.encoder
    box, Z = (encoder(monotonicity.box), encoder(X)) if encoder else (monotonicity.box, X)
    sides = np.where(box[1] > box[0], box[1] - box[0], np.inf)
    gradients = np.sum([network._with(encoder=None).gradient(Z[:256], 1) for network in component.networks], axis=0)
    relevance = compute_moments(gradients * (box[1] - box[0]), centred=False)[1]
    relevance = np.maximum(relevance / (relevance.max() or 1), MIN_RELEVANCE)
    is_constrained = monotonicity.signs != 0
    activation = options.activation or "gaussian"

    def create_units(count: int, relevance: Floats) -> tuple[Floats, Floats]:
        near_rows = create_anonymous_points((Z - box[0]) / sides, count // 2)
        centers = np.r_[near_rows, rng.random((count - len(near_rows), len(sides)))]
        dimension = relevance.sum() ** 2 / (relevance @ relevance)
        widths = relevance / np.sqrt(relevance @ relevance) * min(count ** (1 / dimension), 12)
        return centers, np.tile(widths, (count, 1))

    parts = [create_units(JOINT_UNITS, relevance)] if len(sides) > 1 or options.isotropic else []
    if not options.isotropic:
        if not is_constrained.all():
            parts.append(create_units(JOINT_UNITS // 2, relevance * ~is_constrained))
        count = int(np.clip(AXIS_UNITS // is_constrained.sum(), *AXIS_UNIT_RANGE))
        for axis in np.eye(len(sides))[is_constrained]:
            parts.append((np.outer(np.linspace(-0.05, 1.05, count), axis), np.tile(0.6 * count * axis, (count, 1))))
        parts.append(_create_edge_units(monotonicity.signs, relevance))
    centers, widths = map(np.vstack, zip(*parts, strict=True))
    widths = (widths / sides).mean(axis=1) if options.isotropic else widths / sides
    return [
        RBFNetwork(box[0] + centers * (box[1] - box[0]), widths, np.zeros(len(centers)), activation),
        *_shift_units(component.networks, rng),
    ]


def _shift_units(networks: tuple[RBFNetwork, ...], rng: np.random.Generator) -> list[RBFNetwork]:
    """Copies of a small function's units, each moved by about its length, to give the change the same shapes."""
    first = networks[0]
    count = min(SHIFTED_UNITS, MAX_SHIFTED_TOTAL - sum(network.n_units for network in networks))
    if count <= 0:
        return []
    units = np.arange(count) % first.n_units
    widths = first.widths[units]
    rates = np.abs(widths.reshape(count, -1))
    offsets = rng.normal(0, first.n_features**-0.5, (count, first.n_features)) / np.where(rates > 0, rates, np.inf)
    offsets = offsets if first.transform is None else offsets @ np.linalg.pinv(first.transform).T
    return [
        RBFNetwork(first.centers[units] + offsets, widths, np.zeros(count), first.activation, transform=first.transform)
    ]
