"""Fit the principal components of many outputs.

All are fitted at once on each of a few sets of units, and each weights those fits by its own errors out of sample.
Then those with the most to gain get a whole fit each, while that lowers the error. Its units become a further set.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastrbf._data.anonymization import create_anonymous_points
from fastrbf._data.dataset import Dataset, Noise
from fastrbf._data.sample import Sample
from fastrbf._data.scaling import Scaling
from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._learners import shared_units
from fastrbf._learners.gaussian_process.hyperparameters import (
    SEARCH_ROWS,
    HyperparameterSearch,
    convert_activation,
    propose_noise_term,
)
from fastrbf._learners.gaussian_process.kriging import compute_optimism_correction
from fastrbf._learners.gaussian_process.relocation import MAX_LOSS, MIN_ROWS
from fastrbf._learners.network.optimizer import NOISE_FREE_ERROR
from fastrbf._learners.options import Options
from fastrbf._learners.shared_units import SharedFit
from fastrbf._model.covariance import Covariance
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.candidates import allows_kriging
from fastrbf._pipeline.fields.principal_components import Components, compute_span_error
from fastrbf._pipeline.parallel import run_locally
from fastrbf._pipeline.problem import Problem, fit_pilot_process, list_scalings
from fastrbf._pipeline.stacking import solve_on_simplex
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices
from fastrbf.activations import Activation, Gaussian, InverseQuadratic, Matern32

MAX_INPUTS = 4096  # on which the shared units are fitted
# The components that get a covariance, modulo their number if there are fewer, and its activation.
SEARCHES = tuple(
    zip((0, 0, 1, 2, 4, 7, 12, 20), [Gaussian(), Matern32(), InverseQuadratic(), Matern32()] * 2, strict=True)
)
MIN_SEARCHES = 3
TEMPERATURE = 6.0  # on the likelihood of the residuals, which are themselves a small sample
MIN_WEIGHT = 0.02  # of a fit in a component, below which it is dropped
MAX_TRUNCATION_LOSS = 0.03  # of any output's mean squared error, which may be lost to keep the model small
MAX_SCORED_OUTPUTS = 512  # a regular subset, on which the gain for all outputs is estimated
MAX_SEPARABLE_WIDTH = 0.3  # of the one smoother's units, so that it is about a cubic spline
MAX_SPAN_RATIO = 1.5  # of the span's error to the validation error. On noise it is about 1
MAX_SEPARABLE_RATIO = 10  # of the one smoother's error to the span's, above which the field is too smooth for it
MIN_GAIN = 0.1  # in mean squared error, for a fit of its own to count as better

FitTarget = Callable[[Callable[[Floats], Floats], float, Budget], Ensemble]  # a function of y, and its gain on noise


def select_output(j: int, y: Floats) -> Floats:
    return np.ascontiguousarray(y[:, j])


class ReducedRankModel:
    def __init__(self, sample: Sample, outputs: Indices, options: Options, budget: Budget) -> None:
        self.sample = sample
        self.options = options
        self.components = components = Components.from_sample(sample, outputs, options.fit_intercept)
        self.scores = components.compute_scores(sample.y)
        raw = Dataset.from_replicates(sample._replace(y=self.scores[:, 0]))
        problem = fit_pilot_process(raw, list_scalings(raw, None, options), options, budget.for_preliminary_stage())
        # The first groups, which are those that a fit of its own holds out.
        self.inputs = np.sort(np.argsort(raw.group, kind="stable")[:MAX_INPUTS])
        self.rows = np.flatnonzero(np.isin(sample.unique_input_index, self.inputs))
        weight = clip_weights(problem.data.weight)
        self.data = raw._replace(y=sample.average_replicates(self.scores), weight=weight / weight.mean()).take(
            self.inputs
        )
        self.fits: list[SharedFit] = []
        self.is_separable = False
        self.component_fits: dict[int, Ensemble] = {}
        if allows_kriging(options, raw.size):
            searches = dict.fromkeys(
                (c % len(components.axes), options.activation or activation) for c, activation in SEARCHES
            )
            # With more rows each costs more, and leaves less to gain from another.
            count = max(MIN_SEARCHES, len(SEARCHES) * 512 // self.data.size)
            tasks = [
                partial(_fit_shared_kriging, problem.scaling.without_target_scaling(), options, *search)
                for search in searches
            ][:count]
            self.fits = [fit for fit in run_locally(tasks, self.data, budget) if fit]
            if self.fits and self.data.size <= shared_units.MAX_UNITS:
                self._replace_leaked_fits(problem)

    def _replace_leaked_fits(self, problem: Problem) -> None:
        """If their error out of sample is below that of the best combination of the other rows, which cannot be.

        The components were found with every row. If each row has detail of its own, as where a front moves far between
        rows, a held-out row is still in their span, and the later components pass for noise.
        """
        error = self._compute_mean_squares(self._combine_residuals(self.compute_weights())).sum()
        span_error = compute_span_error(self.data.y, error) if error else 0
        if span_error <= MAX_SPAN_RATIO * error:
            return
        fit = self._fit_separable(problem)
        if self._compute_mean_squares(fit.residuals).sum() < MAX_SEPARABLE_RATIO * span_error:
            self.fits = [fit]
            self.is_separable = True

    def _fit_separable(self, problem: Problem) -> SharedFit:
        """One smoother for all the outputs, whose validation does not depend on the components."""
        assert problem.covariance
        covariance = convert_activation(problem.covariance, self.options.activation or Matern32())
        widths = covariance.widths[:1] * min(1, MAX_SEPARABLE_WIDTH / covariance.widths[0].max())
        covariance = replace(covariance, amplitudes=np.ones(1), widths=widths)
        scaling = problem.scaling.without_target_scaling()
        data = self.data._replace(X=scaling.standardize_inputs(self.data.X))
        fit = _fit_anonymously(covariance, data, self.options, is_pooled=True)
        return fit._replace(network=scaling.unstandardize_network(fit.network, 1))

    def refine(self, fit_target: FitTarget, budget: Budget) -> None:
        while len(self.component_fits) < len(self.components.axes):
            errors = self._compute_mean_squares(self._combine_residuals(self.compute_weights()))
            # An error that no fit has reduced is likely to be noise.
            reducible = errors * (0.1 + self._compute_explained_fractions(errors))
            expected_gain = (self._compute_sensitivities(reducible) * reducible[:, None]).mean(axis=1)
            c = int(np.argmax(np.where(np.isin(np.arange(len(errors)), list(self.component_fits)), -1, expected_gain)))
            target = partial(self.components.compute_scores, index=c)
            self.component_fits[c] = fit_target(target, 1 / self.components.scale, budget.with_time_fraction(0.5))
            remaining_gain = expected_gain[c] + np.delete(expected_gain, list(self.component_fits)).sum()
            if self.is_separable:  # the fit is needed only for the uncertainty
                return
            is_worthwhile = self.stack_component(c)[1] * expected_gain[c] > MIN_GAIN * remaining_gain or not self.fits
            if is_worthwhile and (
                networks := [
                    member.network for member in self.component_fits[c].component.members if not member.covariance
                ]
            ):
                fit = shared_units.fit_on_units(networks[0], self.data, self.options.fit_intercept)
                fit.residuals[:, c] = np.inf  # the units have seen these targets
                self.fits.append(fit)
            if not is_worthwhile or budget.deadline.passed():
                return

    def is_better_alone(self, ensemble: Ensemble, output: int) -> bool:
        """Whether one of the outputs does better in that fit of its own."""
        components = self.components
        j = np.searchsorted(self.components.outputs, output)
        predicted = components.mean[j] + components.scale * (
            (self.scores[self.rows] - self.compute_residuals()) @ components.axes[:, j]
        )
        weight, gain = self._stack_with_shared(ensemble, self.sample.y[self.rows, output] - predicted)
        return weight > 0.5 and gain > MIN_GAIN

    def stack_component(self, c: int) -> tuple[float, float]:
        """The stacking weight of a component's own fit beside the shared ones, and the relative gain."""
        return self._stack_with_shared(self.component_fits[c], self.compute_residuals()[:, c])

    def compute_weights(self) -> Floats:
        """(fits, components). A component with none is left at its mean."""
        if self.is_separable:
            return np.ones((1, self.scores.shape[1]))
        errors = np.reshape(
            [self._compute_mean_squares(fit.residuals) for fit in self.fits], (-1, self.scores.shape[1])
        )
        losses = min(self.data.n_groups, SEARCH_ROWS) / 2 / TEMPERATURE * np.log(errors.clip(1e-300, 1e300))
        weights = np.exp(losses.min(axis=0, initial=np.inf) - losses) * np.isfinite(errors)
        weights *= weights >= MIN_WEIGHT
        weights /= np.maximum(weights.sum(axis=0), 1)
        errors = self._compute_mean_squares(self._combine_residuals(weights))
        gains = np.maximum(self._compute_mean_squares(self.data.y) - errors, 0)
        order = np.argsort(gains)
        costs = gains[:, None] * self._compute_sensitivities(errors * self._compute_explained_fractions(errors))
        weights[:, order[np.cumsum(costs[order], axis=0).max(axis=1) <= MAX_TRUNCATION_LOSS]] = 0
        return weights

    def compute_residuals(self) -> Floats:
        """(rows, components), out of sample."""
        predicted = self.data.y - self._combine_residuals(self.compute_weights())
        return (
            self.scores[self.rows] - predicted[np.searchsorted(self.inputs, self.sample.unique_input_index[self.rows])]
        )

    def _compute_sensitivities(self, errors: Floats) -> Floats:
        """(components, some outputs): what a unit of a component's squared error adds to an output's, relatively."""
        squares = self.components.axes[:, :: -(-len(self.components.outputs) // MAX_SCORED_OUTPUTS)] ** 2
        return squares / (errors @ squares + 1e-28)

    def _stack_with_shared(self, ensemble: Ensemble, shared: Floats) -> tuple[float, float]:
        """The ensemble's weight beside the residuals `shared`, and the relative gain in mean squared error."""
        rows, shared_index, ensemble_index = np.intersect1d(self.rows, ensemble.rows, return_indices=True)
        row_weight = clip_weights(self.sample.weight)[rows]
        residuals = np.array([ensemble.residuals[ensemble_index], shared[shared_index]]) / (
            np.abs(shared).max() + 1e-300
        )
        weights = solve_on_simplex(residuals, row_weight)
        error_ratio = compute_rms(weights @ residuals, row_weight) / (compute_rms(residuals[1], row_weight) + 1e-300)
        return weights[0], 1 - error_ratio**2

    def _combine_residuals(self, weights: Floats) -> Floats:
        total = self.data.y * (1 - weights.sum(axis=0))
        for weight, fit in zip(weights, self.fits, strict=True):
            total[:, weight > 0] += weight[weight > 0] * fit.residuals[:, weight > 0]
        return total

    def _compute_mean_squares(self, residuals: Floats) -> Floats:
        return self.data.weight @ residuals**2 / self.data.weight.sum()

    def _compute_explained_fractions(self, errors: Floats) -> Floats:
        return np.maximum(1 - errors / (self._compute_mean_squares(self.data.y) + 1e-300), 0)


def _fit_shared_kriging(
    scaling: Scaling, options: Options, c: int, activation: Activation, raw: Dataset, budget: Budget
) -> SharedFit | None:
    """Every component, with the covariance that suits the c-th."""
    if budget.deadline.passed():
        return None
    data = raw._replace(X=scaling.standardize_inputs(raw.X))
    component = data._replace(y=data.y[:, c] / (compute_rms(data.y[:, c]) or 1), noise=Noise())
    search = HyperparameterSearch(
        component, np.arange(min(SEARCH_ROWS, data.size)), options, budget.with_time_fraction(0.5)
    )
    covariance, _ = search.add_terms(*search.fit_first_term(activation), [propose_noise_term], options.create_rng(6, c))
    fit = _fit_anonymously(covariance, data, options)
    fit.residuals[:, c] *= compute_optimism_correction(covariance, data)
    return fit._replace(network=scaling.unstandardize_network(fit.network, 1))


def _fit_anonymously(covariance: Covariance, data: Dataset, options: Options, is_pooled: bool = False) -> SharedFit:
    """With units off the rows, if the data are noisy and that costs little."""
    fit = shared_units.fit_on_covariance(covariance, data, data.X, options.isotropic, is_pooled)
    total_error = data.weight @ np.square(fit.residuals).sum(axis=1)
    is_noisy = total_error > NOISE_FREE_ERROR * (data.weight @ np.square(data.y).sum(axis=1))
    if is_noisy and data.size > MIN_ROWS and options.noise != 0:
        points = create_anonymous_points(data.X, shared_units.MAX_UNITS)
        anonymous = shared_units.fit_on_covariance(covariance, data, points, options.isotropic, is_pooled)
        if data.weight @ np.square(anonymous.residuals).sum(axis=1) <= (1 + MAX_LOSS**2) * total_error:
            return anonymous
    return fit
