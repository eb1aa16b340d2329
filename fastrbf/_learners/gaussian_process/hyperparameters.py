"""Find a covariance by marginal likelihood, on a few hundred rows.

The hyperparameters p are the logarithms of the variances and widths. The search minimises

    -log N(y | 0, K(p)) + sum_i precision_i (p_i - prior_mean_i)^2 / 2

by Levenberg-Marquardt steps, and adds one stationary term at a time while that lowers it by `MIN_TERM_GAIN`.
The weak prior keeps the widths of useless features, and the nugget of noise-free data, finite.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.limits import MAX_NARROW_COLUMNS
from fastrbf._learners.network.initialization import compute_radius
from fastrbf._learners.options import Options
from fastrbf._model.covariance import Covariance
from fastrbf._objectives.likelihood import MarginalLikelihood
from fastrbf._runtime.budget import Budget
from fastrbf._runtime.deadline import Deadline
from fastrbf._runtime.linalg import cholesky
from fastrbf._solver.loop import minimize
from fastrbf._solver.result import Result
from fastrbf._solver.steps import DenseStep
from fastrbf._types import Floats, Indices
from fastrbf.activations import Activation

SEARCH_ROWS = 200  # a step costs their cube
MAX_TERMS = 3  # stationary ones, each of which adds a unit for every row
MAX_STEPS = 40  # of one search; `MIN_GAIN` usually ends it sooner
MIN_GAIN = 1.5  # in log likelihood over three steps
MIN_ACCURATE_GAIN = 0.3  # likewise, with preset="accurate"
MIN_TERM_GAIN = 2.0  # in log likelihood, for one more term
MAX_DETAILED_FEATURES = 50  # beyond which the rows support only one term, and one variance for all slopes
MIN_GRID_LENGTH = 1.5  # of a unit, in spacings of a grid
LEVEL_ROWS = 1024  # in which a grid is looked for
FREE_SLOPE_STD = 10.0  # of a slope that the user asked for
INITIAL_DAMPING = 1e-2  # of the Levenberg-Marquardt steps, which then adapt it
# Of the logarithms of the constant's variance, the slopes' variances, the nugget and the noise, for standardised data.
VARIANCE_PRIOR_MEANS = -2, -3, -5, -5
VARIANCE_PRIOR_PRECISIONS = 0.01, 0.01, 0.003, 0.003
AMPLITUDE_PRIOR_PRECISION = 0.01  # about a variance of 1
WIDTH_PRIOR_PRECISION = 0.05  # about half the default width

type Proposal = Callable[[Covariance, np.random.Generator], Covariance]  # a start with one more term


def compute_default_width(activation: Activation, d: int) -> float:
    return compute_radius(activation) / np.sqrt(d)


def convert_activation(old: Covariance, activation: Activation) -> Covariance:
    """A start of about the same lengths. A rough term may have taken up the noise, which a smooth one cannot."""
    if activation == old.activation:
        return old
    widths = old.widths * compute_radius(activation) / compute_radius(old.activation)
    nugget = max(old.nugget, old.amplitudes[-1] / 100)
    return replace(old, activation=activation, widths=widths, nugget=nugget)


def propose_noise_term(old: Covariance, rng: np.random.Generator) -> Covariance:
    """For whatever the other terms call noise."""
    largest = old.amplitudes.max()
    width = compute_default_width(old.activation, len(old.slopes))
    amplitude = np.sqrt(largest * max(old.nugget + old.noise, 1e-12 * largest))
    return old.add_term(amplitude, width * rng.lognormal(0, 0.5, old.widths.shape[1:]))


def propose_finer_term(old: Covariance, rng: np.random.Generator) -> Covariance:
    """For detail along the features that matter already."""
    return old.add_term(old.amplitudes[-1] / 20, 2 * old.widths[-1] * rng.lognormal(0, 0.5, old.widths.shape[1]))


def propose_additive_term(old: Covariance, rng: np.random.Generator) -> Covariance:
    """For a sum: one of the largest term's three main features gets a term of its own."""
    term = old.amplitudes.argmax()
    widths = old.widths.copy()
    is_chosen = np.arange(widths.shape[1]) == rng.choice(np.argsort(-widths[term])[:3])
    widths[term, is_chosen] /= 5
    return replace(old, widths=widths).add_term(old.amplitudes[term], old.widths[term] / np.where(is_chosen, 1, 5))


def _convert_last_term_to_noise(old: Covariance) -> Covariance:
    return replace(old, amplitudes=old.amplitudes[:-1], widths=old.widths[:-1], nugget=old.nugget + old.amplitudes[-1])


class HyperparameterSearch:
    """On the given `rows` of a standardised dataset. A subclass that observes gradients replaces only the objective."""

    def __init__(self, data: Dataset, rows: Indices, options: Options, budget: Budget) -> None:
        self.data = data
        self.rows = rows
        self.options = options
        self.budget = budget
        self.d = data.X.shape[1]
        self.n_widths = 1 if options.isotropic or self.d > MAX_NARROW_COLUMNS else self.d
        self.n_slopes = options.has_slope * (1 if self.d > MAX_DETAILED_FEATURES else self.d)
        self.n_noises = 1
        # A grid can be fitted one level at a time, and no row left out would show the error in between.
        spacing = _compute_level_spacing(data.X[:LEVEL_ROWS]) if self.n_widths == self.d else np.zeros(1)
        self.min_lengths = MIN_GRID_LENGTH * spacing
        self.width_prior_precision = WIDTH_PRIOR_PRECISION
        self.history = Result()

    def fit_first_term(self, activation: Activation) -> tuple[Covariance, float]:
        """A covariance with one stationary term, and its loss."""
        widths = np.full((1, self.n_widths), compute_default_width(activation, self.d) / 2)
        default_noise = np.exp(VARIANCE_PRIOR_MEANS[-1])
        noise = self.data.noise.std**2 or default_noise
        slopes = np.full(self.d, np.sqrt(0.3 / self.d))
        return self.optimize(Covariance(activation, np.ones(1), widths, 0.1, slopes, min(noise, default_noise), noise))

    def adapt_covariance(self, start: Covariance) -> Covariance:
        """A start from one that was found on other rows, perhaps before there were replicates."""
        noise = start.noise or self.data.noise.std**2
        return replace(start, widths=start.widths[:, : self.n_widths], noise=noise)

    def add_terms(
        self, best: Covariance, loss: float, proposals: Sequence[Proposal], rng: np.random.Generator
    ) -> tuple[Covariance, float]:
        """One at a time, while the likelihood gains."""
        max_terms = MAX_TERMS if self.n_widths <= MAX_DETAILED_FEATURES else 1
        if self.options.n_units:
            max_terms = min(max_terms, self.options.n_units // len(self.rows))
        while len(best.amplitudes) < max_terms and not self.budget.deadline.passed():
            for proposal in proposals:
                extended, extended_loss = self.optimize(proposal(best, rng))
                # The gain may be the old terms', from more steps, while the new one only mimics noise with spikes.
                reduced, reduced_loss = self.optimize(_convert_last_term_to_noise(extended), 0)
                if reduced_loss < loss:
                    best = reduced
                    loss = reduced_loss
                if extended_loss < loss - MIN_TERM_GAIN:
                    best = extended
                    loss = extended_loss
                    break
            else:
                break
        return best, loss

    def optimize(self, start: Covariance, steps: int = MAX_STEPS) -> tuple[Covariance, float]:
        """The best covariance of the same form, and minus its log likelihood."""
        objective, params, _, _, result = self._minimize(start, steps)
        return self.convert_to_covariance(params, objective, start), result.loss[-1]

    def estimate_evidence(self, start: Covariance, steps: int) -> tuple[Covariance, float]:
        """The best covariance of the same form, and the Laplace approximation of that form's log evidence."""
        objective, params, prior_mean, precision, _ = self._minimize(start, steps)
        objective.deadline = Deadline()
        loss = objective.loss(params)[0] + precision @ (params - prior_mean) ** 2 / 2
        factor = cholesky(objective.curvature(params), precision)[0]
        log_evidence = np.log(precision).sum() / 2 - np.log(factor.diagonal()).sum() - loss
        return self.convert_to_covariance(params, objective, start), float(log_evidence)

    def _minimize(self, start: Covariance, steps: int) -> tuple[Any, Floats, Floats, Floats, Result]:
        """The objective, its minimiser, the prior's mean and precision, and the history of these steps."""
        min_lengths = np.broadcast_to(self.min_lengths / compute_radius(start.activation), start.widths.shape)
        objective = self.create_objective(start.activation, min_lengths)
        objective.deadline = self.budget.deadline
        ones = np.ones(len(start.amplitudes))
        default_log_width = np.log(compute_default_width(start.activation, self.d) / 2)
        prior_mean = self.pack_vector(0 * ones, default_log_width, *VARIANCE_PRIOR_MEANS)
        precision = self.pack_vector(
            AMPLITUDE_PRIOR_PRECISION * ones, self.width_prior_precision, *VARIANCE_PRIOR_PRECISIONS
        )
        params = self.convert_to_params(start, objective, prior_mean, precision)
        step = DenseStep(objective, precision, INITIAL_DAMPING)
        steps = min(steps, self.budget.steps - self.history.n_iter)
        params, _, result = minimize(step, params, prior_mean, steps, 0, atol=self.min_gain)
        # Reported as the sum of squares that it amounts to, which can be compared across counts of rows.
        squares = self.data.size / 2 * self.convert_loss_to_variance(result.loss)
        self.history = self.history.concatenate(replace(result, loss=squares))
        return objective, params, prior_mean, precision, result

    @property
    def min_gain(self) -> float:
        return (MIN_ACCURATE_GAIN if self.options.is_accurate else MIN_GAIN) * min(1, len(self.rows) / SEARCH_ROWS)

    def create_objective(self, activation: Activation, min_lengths: Floats) -> Any:
        rows = self.data.take(self.rows)
        noise = self.data.noise
        has_constant = self.options.fit_intercept
        basis = np.vstack([np.ones((int(has_constant), rows.size)), rows.X.T[: self.d * self.options.has_slope]]).copy()
        variance_index = np.minimum(np.arange(len(basis)), has_constant + self.n_slopes - 1)
        diagonals = np.outer([not noise.given, noise.std > 0], 1 / rows.bounded_weight)
        diagonals[0] *= rows.count
        replicate_dof = noise.freedom * (noise.std > 0)
        replicates = replicate_dof * noise.std**2, replicate_dof
        is_restricted = has_constant and rows.size > 1
        return MarginalLikelihood(
            rows.X, rows.y, activation, min_lengths, basis, variance_index, diagonals, *replicates, is_restricted
        )

    def convert_loss_to_variance(self, loss: Floats) -> Floats:
        """That of white noise with the same likelihood."""
        return np.exp(2 * loss / (len(self.rows) + self.data.noise.freedom * (self.data.noise.std > 0)))

    def convert_to_params(self, start: Covariance, objective: Any, prior_mean: Floats, precision: Floats) -> Floats:
        """The likelihood does not depend on the variances' overall scale, so this takes the one of greatest prior."""
        natural = self.pack_covariance(start, start.noise)
        is_variance = self._mark_variances(start)
        is_used = is_variance & (natural > 0)
        log_scale = np.average(prior_mean[is_used] - np.log(natural[is_used]), weights=precision[is_used])
        natural[is_variance] *= np.exp(log_scale)
        natural[is_variance & ~is_used] = np.exp(prior_mean[is_variance & ~is_used])
        return objective.to_params(natural)

    def convert_to_covariance(self, params: Floats, objective: Any, start: Covariance) -> Covariance:
        natural, scale = objective.from_params(params)
        natural[self._mark_variances(start)] *= scale
        return self.unpack_covariance(natural, start)

    def pack_vector(
        self,
        amplitudes: Floats,
        widths: Floats | float,
        constant: float,
        slope_variances: Floats | float,
        nugget: float,
        noises: Floats | float,
    ) -> Floats:
        """In the order of the objective's parameters."""
        trend_offset = len(amplitudes) * (1 + self.n_widths)
        slope_offset = trend_offset + self.options.fit_intercept
        nugget_index = slope_offset + self.n_slopes
        vector = np.empty(nugget_index + 1 + self.n_noises)
        terms = vector[:trend_offset].reshape(-1, 1 + self.n_widths)
        terms[:, 0] = amplitudes
        terms[:, 1:] = widths
        vector[trend_offset:slope_offset] = constant
        vector[slope_offset:nugget_index] = slope_variances
        vector[nugget_index] = nugget
        vector[nugget_index + 1 :] = noises
        return vector

    def pack_covariance(self, covariance: Covariance, noises: Floats | float) -> Floats:
        slope_variances = covariance.slopes**2 if self.n_slopes == self.d else float(np.mean(covariance.slopes**2))
        return self.pack_vector(
            covariance.amplitudes, covariance.widths, covariance.constant, slope_variances, covariance.nugget, noises
        )

    def unpack_covariance(self, natural: Floats, start: Covariance) -> Covariance:
        """The inverse of `pack_covariance`, for one of the same form as `start`."""
        trend_offset = len(start.amplitudes) * (1 + self.n_widths)
        has_constant = int(self.options.fit_intercept)
        nugget_index = -1 - self.n_noises
        terms = natural[:trend_offset].reshape(-1, 1 + self.n_widths)
        constant = natural[trend_offset] * has_constant
        slopes = np.sqrt(natural[trend_offset + has_constant : nugget_index])
        slopes = np.resize(np.maximum(slopes, FREE_SLOPE_STD if self.options.trend else 0), self.d)
        nugget = natural[nugget_index] * (not self.data.noise.given)
        noise = natural[-1] * (self.data.noise.std > 0)
        return Covariance(start.activation, terms[:, 0], terms[:, 1:], constant, slopes, nugget, noise)

    def _mark_variances(self, covariance: Covariance) -> Any:
        return self.pack_vector(np.ones(len(covariance.amplitudes)), 0, 1, 1, 1, 1) > 0


def _compute_level_spacing(X: Floats) -> Floats:
    """(d,): the distance between each column's levels, or zero for a column whose values seldom repeat."""
    steps = np.diff(np.sort(X.T), append=np.inf)
    count = (steps > 0).sum(axis=1) - 1
    middle = np.take_along_axis(np.sort(steps), (len(X) - 2 - count // 2)[:, None], axis=1)[:, 0]
    return np.where((count > 0) & (count < len(X) / 2), middle, 0)
