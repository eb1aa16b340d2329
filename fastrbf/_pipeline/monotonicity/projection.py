"""The monotonic function that is nearest to a fitted one.

The change is a sum of basis functions with coefficients b. It minimises its weighted mean square at the data, plus a
prior on b, subject to a slope of at least a margin at each of a set of points. With that norm whitened to |u|^2, this
is Lawson and Hanson's least-distance problem, which non-negative least squares solves. The points are found by the
cutting-plane method: search for violations, add them, and solve again, until a more thorough search finds none.
"""

from dataclasses import replace
from functools import cache, partial, reduce
from operator import iadd

import numpy as np
from scipy.optimize import nnls

from fastrbf._data.weights import compute_moments
from fastrbf._model.model import Component
from fastrbf._model.monotonicity import Monotonicity
from fastrbf._pipeline.monotonicity.basis import (
    Basis,
    add_trend,
    compute_unit_lengths,
    create_basis,
    factorize_norm,
    locate_origin,
)
from fastrbf._pipeline.monotonicity.contradiction import approximate_component, blend_with_plane, estimate_violation
from fastrbf._pipeline.monotonicity.search import Slopes, SlopeSearch
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

MAX_FREE_UNITS = 1024  # of a function, whose coefficients may change. The rest only follow their network's scale
MAX_SUSPECT_UNITS = 128  # likewise, if the function has large violations
MIN_RELATIVE_ERROR = 1e-6  # of the function's standard deviation
# Slopes are per side of the box. A cut asks for a margin above zero, so that the slope between cuts is not negative.
INITIAL_MARGIN = 0.05  # of the function's error
MARGIN_GROWTH = 1.05  # in each round
CHANGE_MARGIN = 0.03  # of the change so far, if that is more
TOLERANCE = 0.3  # of the margin: a violation that a linear term may correct
FINAL_SLOPE = 0.003  # of the error, against rounding and a descent that stopped short of its minimum
SLOPE_COST = 0.4  # the RMS change among the data that correcting a violation of 1 causes
MIN_CONTRADICTION = 0.15  # the change over the function's standard deviation, from which a smoother one is projected
MIN_ROUNDS = 4  # even after the deadline, since the first are far from monotonic
MAX_ROUNDS = 30
RETAINED_CUTS = 100  # the latest, beside the active ones
# A search's size grows with the square root of the function's parameters, from these.
PROBE_COUNT = 64
START_COUNT = 4
THOROUGH_FACTOR = 8  # on both, for the last search
MAX_PROBE_LENGTH = 0.3  # of the box's side, around a unit
ROW_PROBE_LENGTH = 0.03  # likewise, around a row
STEP_COUNTS = 12, 30  # of a descent, in an ordinary search and in that


def project_component(
    component: Component,
    monotonicity: Monotonicity,
    X: Floats,
    weight: Floats,
    error: float,
    extra_units: list[RBFNetwork],
    fit_intercept: bool,
    rng: np.random.Generator,
    budget: Budget,
) -> Component:
    """Nearest at the embedded rows X, whose targets it predicts with that RMS `error`.

    It may use the `extra_units`, which take warped rows and have coefficients of zero.
    """
    encoder = component.encoder
    box, Z = (encoder(monotonicity.box), encoder(X)) if encoder else (monotonicity.box, X)
    anchors = (Z - box[0]) / np.where(box[1] > box[0], box[1] - box[0], 1)
    signs = monotonicity.signs * (box[1] > box[0])
    if not signs.any():
        return component
    own_networks = [network._with(encoder=None) for network in component.networks]
    values = component.predict(X, budget.cores)
    scale = max(float(compute_moments(values)[1]), error) or 1.0
    error = max(error, MIN_RELATIVE_ERROR * scale)
    size = int(
        np.sqrt(sum(network.n_units for network in own_networks + extra_units) * X.shape[1] * np.sum(signs != 0))
    )
    search = partial(
        _find_least_slopes, signs, box, *_locate_detail(own_networks, anchors, box), max(size, 16), rng, budget.cores
    )

    # Many free units would meet each cut of a contradicted constraint with a spike, and take many slow rounds.
    is_suspect = estimate_violation(component, X, values, signs) > MIN_CONTRADICTION * scale
    basis = create_basis(own_networks, extra_units, box, scale, MAX_SUSPECT_UNITS if is_suspect else MAX_FREE_UNITS)
    original = _create_search(own_networks, signs, box, 1)
    get_root = cache(partial(factorize_norm, basis, anchors, weight, error, scale, fit_intercept))
    networks = best_networks = own_networks
    cuts = Slopes(np.empty((0, X.shape[1])), np.arange(0), np.empty(0))
    change = margin = 0.0
    best_cost = np.inf
    for round_index in range(MAX_ROUNDS):
        minima = search(networks, cuts, False)
        if minima.values.min() >= -TOLERANCE * margin:
            minima = search(networks, minima.take(np.argsort(minima.values)[: START_COUNT * size]), True)
            if minima.values.min() >= -TOLERANCE * margin:
                break
        if (cost := change - SLOPE_COST * minima.values.min()) < best_cost:
            best_cost = cost
            best_networks = networks
        if round_index == MAX_ROUNDS - 1 or (round_index >= MIN_ROUNDS and budget.deadline.passed()):
            networks = best_networks
            minima = search(networks, cuts, True)
            break
        cuts = cuts.concatenate(_select_distinct(minima.take(np.flatnonzero(minima.values < 0)), START_COUNT * size))
        margin = max(INITIAL_MARGIN * MARGIN_GROWTH**round_index * error, CHANGE_MARGIN * change)
        coef, change, cuts = _solve_least_distance(basis, get_root(), cuts, signs, original, margin)
        networks = basis.add_change(coef)
        if extra_units and change > max(MIN_CONTRADICTION * scale, 2 * error):
            # The data contradict the constraint, so the function's detail is of no use, and only slows the search.
            smooth = approximate_component(component, extra_units[0], Z, values, weight, fit_intercept)
            return project_component(smooth, monotonicity, X, weight, change, [], fit_intercept, rng, budget)

    # A linear term corrects whatever the last search found, twice over.
    slopes = np.full(X.shape[1], TOLERANCE * margin)
    np.maximum.at(slopes, minima.columns, -2 * minima.values)
    slopes = signs * (slopes + FINAL_SLOPE * error)
    shift = -slopes @ (np.average(anchors, axis=0, weights=weight) if fit_intercept else locate_origin(box))
    networks = add_trend(networks, slopes, shift, box)
    if SLOPE_COST * np.abs(slopes).sum() > error and fit_intercept:
        networks = blend_with_plane(networks, signs, box, anchors, values, weight)
    networks = [network._with(encoder=encoder) for network in networks]

    networks[0] = networks[0]._with(intercept=networks[0].intercept - component.offset)
    members = tuple(
        replace(member, network=network) for member, network in zip(component.members, networks, strict=False)
    )
    return replace(component, members=members, intercept=0.0, slope=None, corrections=tuple(networks[len(members) :]))


def _locate_detail(networks: list[RBFNetwork], anchors: Floats, box: Floats) -> tuple[Floats, Floats]:
    """Points of the unit cube, and the lengths over which the function varies there: its units, and as many rows."""
    sides = np.where(box[1] > box[0], box[1] - box[0], 1)
    centers = np.vstack([network.centers for network in networks])
    lengths = np.minimum(compute_unit_lengths(networks, box), MAX_PROBE_LENGTH)
    rows = anchors[: len(centers)]
    return np.r_[(centers - box[0]) / sides, rows], np.r_[lengths, np.full(rows.shape, ROW_PROBE_LENGTH)]


def _create_search(networks: list[RBFNetwork], signs: Floats, box: Floats, cores: int) -> SlopeSearch:
    def compute_gradient(points: Floats) -> Floats:
        X = box[0] + points * (box[1] - box[0])
        return reduce(iadd, (network._differentiate_in_z(X, 1, cores)[1] for network in networks)) * (box[1] - box[0])

    return SlopeSearch(compute_gradient, signs)


def _find_least_slopes(
    signs: Floats,
    box: Floats,
    anchors: Floats,
    lengths: Floats,
    size: int,
    rng: np.random.Generator,
    cores: int,
    networks: list[RBFNetwork],
    earlier: Slopes,
    is_thorough: bool,
) -> Slopes:
    """Local minima from the `earlier` points, from the best probes and from random ones; and the least probes."""
    search = _create_search(networks, signs, box, cores)
    size *= THOROUGH_FACTOR if is_thorough else 1
    probes = search.sample_slopes(anchors, lengths, PROBE_COUNT * size, rng)
    order = np.argsort(probes.values)
    count = START_COUNT * size // 2
    starts = probes.take(np.r_[order[:count], rng.integers(len(order), size=count)])
    if is_thorough:  # a narrow unit is steepest within a length of its centre, where few probes fall
        starts = starts.concatenate(search.list_steep_points(anchors, lengths, size // 2, rng))
    minima = search.minimize_slopes(earlier.concatenate(starts), STEP_COUNTS[is_thorough], rng)
    violations = np.flatnonzero(probes.values < 0)
    return minima.concatenate(probes.take(rng.permutation(violations)[:count]))


def _select_distinct(slopes: Slopes, max_count: int) -> Slopes:
    """The least, with one for each of a fine grid's cells, since many starts reach the same minimum."""
    slopes = slopes.take(np.argsort(slopes.values))
    keys = np.round(slopes.points * 50) @ np.random.default_rng(0).random(slopes.points.shape[1:]) + slopes.columns
    return slopes.take(np.sort(np.unique(keys, return_index=True)[1])[:max_count])


def _solve_least_distance(
    basis: Basis, root: Floats, cuts: Slopes, signs: Floats, original: SlopeSearch, margin: float
) -> tuple[Floats, float, Slopes]:
    """The least change with normals' u >= bounds, its norm, and the cuts to keep."""
    cut_signs = signs[cuts.columns]
    normals = root.T @ basis.differentiate(cuts) * cut_signs
    lengths = np.linalg.norm(normals, axis=0)
    slopes = cut_signs * original.compute_gradient(cuts.points)[np.arange(len(cut_signs)), cuts.columns]
    bounds = (margin - slopes) / lengths
    bound_scale = np.abs(bounds).max()
    system = np.vstack([normals / lengths, bounds / bound_scale])
    # The triangular factor has the same least squares, with only as many rows as cuts.
    factor = np.linalg.qr(np.c_[system, np.r_[np.zeros(len(normals)), 1]], mode="r")
    multipliers = nnls(factor[:, :-1], factor[:, -1], maxiter=30 * len(bounds))[0]
    is_recent = np.arange(len(bounds)) >= len(bounds) - RETAINED_CUTS  # or their violations would return in turn
    residuals = system @ multipliers
    whitened = residuals[:-1] * (bound_scale / (1 - residuals[-1]))
    return root @ whitened, float(np.linalg.norm(whitened)), cuts.take(np.flatnonzero((multipliers > 0) | is_recent))
