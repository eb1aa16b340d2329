"""Replace an ensemble by one small network, which predicts sooner, and holds no training rows."""

from dataclasses import replace
from functools import cache

import numpy as np

from fastrbf._data.scaling import Scaling
from fastrbf._data.weights import clip_weights, compute_moments, compute_rms
from fastrbf._learners.gaussian_process.relocation import MIN_ROWS, relocate_units
from fastrbf._learners.network.conditioning import fit_conditioned_network
from fastrbf._learners.network.distillation import Points, distill_network, sample_on_segments
from fastrbf._learners.network.optimizer import NOISE_FREE_ERROR
from fastrbf._learners.network.sizes import list_doublings
from fastrbf._learners.options import Options
from fastrbf._model.model import Component, Member
from fastrbf._pipeline.assembly import Ensemble, add_corrections
from fastrbf._pipeline.candidates import MAX_SMALL_ROWS
from fastrbf._runtime.budget import Budget

FIRST_SIZE = 8  # of the student, in units
MAX_UNITS = 512  # of the student, beyond which it would cost more than the ensemble to fit
MAX_CENTER_COORDINATES = 1 << 15  # units times features, which bounds the time on wide data
POINTS_PER_ROW = 16  # at which the ensemble is evaluated, within these limits:
MIN_POINTS = 2000
MAX_POINTS = 10_000
MIN_NOISE_RATIO = 0.2  # of the noise to the error; with less, a student would not reach the data's precision
MAX_UNEXPLAINED_FRACTION = 0.5  # of the target's variance, above which the data are noisy whatever the kernel
ERROR_TOLERANCE = 0.12  # the student's RMS difference over the validation RMSE, which then grows by 0.7%
EPISTEMIC_TOLERANCE = 0.2  # the same over the epistemic standard deviation, for when noise is most of the error
DEGREES_OF_FREEDOM = 100  # that are assumed of an ensemble without a posterior
MIN_STUDENT_ERROR = 0.05  # standardised, below which a student needs many full steps, so that relocation is tried first
PRIOR_TOLERANCE_RATIO = 0.6  # of what relocation leaves of a process's prior, which far exceeds the mean's change
MAX_TOLERANCE_RATIO = 2.3  # above which the student is rejected
# In standard deviations of the target. Above it, rounding spoils a difference quotient with SciPy's step of 1.5e-8.
MAX_COEFFICIENT_SUM = 1e6
MIN_CONDITIONED_TOLERANCE = 1e-6  # in those units too. Noise-free data need their large coefficients
MIN_CONDITIONED_NOISE_RATIO = 0.4  # of the noise to the error, likewise
MIN_COMPARED_ROWS = 200  # with fewer, any student has a lower error on the rows than the ensemble out of sample
MIN_RELATIVE_WIDTH = 0.01  # of that student along a column, so that its centres stay near the data


def distill_ensemble(ensemble: Ensemble, options: Options, budget: Budget) -> Ensemble:
    """With a student in place of the members, or else with the units of its Gaussian processes off the rows."""
    if options.n_units or options.noise == 0:
        return ensemble
    if options.distil and not budget.deadline.passed() and (conditioned := _remove_cancellation(ensemble, options)):
        return conditioned
    if options.is_accurate or not _is_noisy(ensemble):
        return ensemble
    members = ensemble.component.members
    row_count = ensemble.problem.data.size
    has_process = any(member.covariance for member in members)
    is_worthwhile = row_count > MIN_ROWS and (has_process or (len(members) > 1 and row_count <= MAX_SMALL_ROWS))
    # Corrections are on rows themselves, and were fitted to the members as they are.
    can_relocate = has_process and not ensemble.component.corrections
    relocate = cache(lambda: _relocate_members(ensemble, budget.cores) if can_relocate else None)
    if ensemble.component.error < MIN_STUDENT_ERROR * ensemble.problem.scaling.y_divisor:
        relocated = relocate()
        if relocated and relocated.component.error <= np.hypot(1, ERROR_TOLERANCE) * ensemble.component.error:
            return relocated
    has_student = options.distil and is_worthwhile and not budget.deadline.passed()
    return (has_student and _replace_by_student(ensemble, options, budget)) or relocate() or ensemble


def fit_student(
    component: Component,
    scaling: Scaling,
    points: Points,
    sizes: list[int],
    tolerance: float,
    options: Options,
    budget: Budget,
) -> tuple[Component, float]:
    """A component of one network, and its RMS difference from `component`. The points are standardised."""
    # The student is given the trend, since no points could teach it how to extrapolate.
    slopes = [network.slope for network in component.networks if network.slope is not None]
    slope = (np.sum(slopes, axis=0) * scaling.standardizer.scale)[scaling.used_columns] if slopes else None
    y = (
        component.predict(scaling.standardizer.inverse(scaling.expand_columns(points.X)), budget.cores)
        - component.offset
    )
    y -= 0 if slope is None else points.X @ slope
    shift, scale = map(float, compute_moments(y, points.weight, centred=options.fit_intercept))
    y_divisor = scale or 1
    student_options = replace(options, trend=False)
    state = distill_network(
        points, (y - shift) / y_divisor, sizes, (tolerance / y_divisor) ** 2, student_options, budget
    )
    network = state.network
    network = network._with(coef=scale * network.coef, intercept=shift + scale * network.intercept, slope=slope)
    network = scaling.without_target_scaling().unstandardize_network(network, 1)
    difference = scale * float(np.sqrt(state.error))
    error = float(np.hypot(component.error, difference))
    member = Member(network, 1.0, error, 1.0, None, distilled=True)
    return Component((member,), component.offset, 0.0, None, (), error), difference


def _is_noisy(ensemble: Ensemble) -> bool:
    """False without a pilot Gaussian process to estimate the noise."""
    if not ensemble.problem.covariance:
        return False
    covariances = [member.covariance for member in ensemble.component.members if member.covariance]
    noise = max(covariance.nugget + covariance.noise for covariance in covariances or [ensemble.problem.covariance])
    error = ensemble.component.error / ensemble.problem.scaling.y_divisor
    # A kernel term that is narrower than the rows' spacing can stand in for the noise, but then predicts little.
    has_noise = noise >= (MIN_NOISE_RATIO * error) ** 2 or error**2 > MAX_UNEXPLAINED_FRACTION
    return has_noise and error**2 >= NOISE_FREE_ERROR


def _compute_tolerance(ensemble: Ensemble) -> float:
    """The standardised RMS difference that a student may have."""
    error = ensemble.component.error / ensemble.problem.scaling.y_divisor
    assumed_std = error * np.sqrt(DEGREES_OF_FREEDOM / ensemble.problem.data.size)
    epistemic_std = assumed_std if np.isnan(ensemble.epistemic_std) else ensemble.epistemic_std
    return min(ERROR_TOLERANCE * error, EPISTEMIC_TOLERANCE * epistemic_std)


def _remove_cancellation(ensemble: Ensemble, options: Options) -> Ensemble | None:
    """A student with small coefficients, if the ensemble's are so large that finite differences would fail."""
    component = ensemble.component
    scaling = ensemble.problem.scaling
    X = ensemble.problem.data.X
    coefficient_sum = sum(np.abs(member.network.coef).sum() for member in component.members) / scaling.y_divisor
    has_defaults = (
        not (component.corrections or options.activation or options.isotropic or options.trend)
        and options.fit_intercept
    )
    # With gradients, the function is known far better than the tolerance, which comes from its values alone.
    is_eligible = has_defaults and ensemble.covariances and ensemble.problem.data.gradients is None
    if coefficient_sum <= MAX_COEFFICIENT_SUM or not is_eligible:
        return None
    tolerance = _compute_tolerance(ensemble)
    noise = ensemble.covariances[0].nugget + ensemble.covariances[0].noise
    is_mostly_noise = noise > (MIN_CONDITIONED_NOISE_RATIO * component.error / scaling.y_divisor) ** 2
    if not (is_mostly_noise and tolerance > MIN_CONDITIONED_TOLERANCE):
        return None
    points = sample_on_segments(X, MIN_POINTS, options.create_rng(9)).X
    y = scaling.standardize_targets(component.predict(scaling.standardizer.inverse(scaling.expand_columns(points)), 1))
    covariance = ensemble.covariances[0]
    shape = np.sqrt(np.sqrt(covariance.amplitudes @ covariance.widths**2)) * np.ones(X.shape[1])
    shape = np.maximum(shape, MIN_RELATIVE_WIDTH * shape.max())
    network, difference = fit_conditioned_network(shape, points, y, tolerance, options.create_rng(12))
    network = scaling.unstandardize_network(network, 1)
    # Beyond the tolerance, the difference may be noise that the ensemble fitted. If so, the error on the rows falls.
    rows = ensemble.sample.take(ensemble.rows)
    row_error = compute_rms(
        rows.y - component.offset - network(rows.X, n_jobs=1), clip_weights(ensemble.sample.weight)[ensemble.rows]
    )
    difference *= scaling.y_divisor
    fits_rows = rows.size >= MIN_COMPARED_ROWS and max(row_error, difference) < component.error
    if difference > tolerance * scaling.y_divisor and not fits_rows:
        return None
    error = float(np.hypot(component.error, min(difference, tolerance * scaling.y_divisor)))
    member = Member(network, 1.0, error, 1.0, None, distilled=True)
    return _replace_component(ensemble, Component((member,), component.offset, 0.0, None, (), error))


def _replace_by_student(ensemble: Ensemble, options: Options, budget: Budget) -> Ensemble | None:
    budget.progress.start_stage("distilling")
    component = ensemble.component
    scaling = ensemble.problem.scaling
    data = ensemble.problem.data
    tolerance = _compute_tolerance(ensemble) * scaling.y_divisor
    points = sample_on_segments(
        data.X, int(np.clip(POINTS_PER_ROW * data.size, MIN_POINTS, MAX_POINTS)), options.create_rng(9)
    )
    teacher_units = sum(member.network.n_units for member in component.members)
    max_units = min(MAX_UNITS, MAX_CENTER_COORDINATES // data.X.shape[1], teacher_units)
    sizes = list_doublings(1 << max(max_units, 2).bit_length() - 1, FIRST_SIZE)
    teacher = replace(component, corrections=())
    student, difference = fit_student(teacher, scaling, points, sizes, tolerance, options, budget)
    if difference > MAX_TOLERANCE_RATIO * tolerance:
        return None
    distilled = _replace_component(ensemble, student)
    if not component.corrections:
        return distilled
    X = scaling.standardizer.inverse(scaling.expand_columns(data.X))
    return add_corrections(distilled, data._replace(X=X, y=scaling.y_shift + scaling.y_scale * data.y), budget.cores)


def _relocate_members(ensemble: Ensemble, cores: int) -> Ensemble | None:
    """None, unless every Gaussian process can be moved off the rows at a small cost."""
    component = ensemble.component
    scaling = ensemble.problem.scaling
    members = []
    total_difference = 0.0
    for member in component.members:
        if member.covariance:
            network = scaling.standardize_network(member.network, 1, scaling.y_shift)
            covariance = scaling.standardize_covariance(member.covariance)
            error = component.error / scaling.y_divisor
            max_std = PRIOR_TOLERANCE_RATIO * _compute_tolerance(ensemble) / (member.share or 1)
            result = relocate_units(network, covariance, ensemble.problem.data.X, error, max_std, cores)
            if result is None:
                return None
            network, difference = result
            member = replace(member, network=scaling.unstandardize_network(network, 1))
            total_difference = float(np.hypot(total_difference, difference * scaling.y_divisor))
        members.append(member)
    error = float(np.hypot(component.error, total_difference))
    return _replace_component(ensemble, replace(component, members=tuple(members), error=error))


def _replace_component(ensemble: Ensemble, component: Component) -> Ensemble:
    """With the residuals scaled to the new error. Its units are no longer on the rows."""
    residuals = ensemble.residuals * component.error / ensemble.component.error
    return replace(ensemble, component=component, residuals=residuals, stores_rows=False)
