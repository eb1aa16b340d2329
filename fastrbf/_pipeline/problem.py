"""The rest of the transform, for one latent function: aggregate replicates, warp and standardise.

A pilot Gaussian process on a few hundred rows estimates what every learner needs beforehand: whether to warp, how much
of a trend the data support, how correlated replicates are, and whether apparent noise is fine-scale signal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastrbf._data import scaling as scalings
from fastrbf._data.dataset import Dataset
from fastrbf._data.sample import Sample
from fastrbf._data.scaling import Scaling
from fastrbf._data.table import Source
from fastrbf._data.warps import propose_warp
from fastrbf._data.weights import clip_weights, compute_moments, compute_rms
from fastrbf._learners.gaussian_process.hyperparameters import MAX_DETAILED_FEATURES, SEARCH_ROWS, HyperparameterSearch
from fastrbf._learners.network import initialization
from fastrbf._learners.network.optimizer import OptimizerSettings
from fastrbf._learners.options import Options
from fastrbf._model.covariance import Covariance
from fastrbf._model.model import Component, Model
from fastrbf._pipeline.fine_scale import add_fine_scale_term
from fastrbf._pipeline.forward_selection import select_informative_columns
from fastrbf._pipeline.parallel import run_locally
from fastrbf._pipeline.warp_selection import select_scaling
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices
from fastrbf.activations import Matern32
from fastrbf.network import RBFNetwork

PILOT_ACTIVATION = Matern32()  # rough enough not to be overconfident between the rows
MIN_RELEVANCE = 0.05  # of a column to an inherited function, over the largest
COLUMN_PENALTY = 1.0  # in log likelihood, for the length scale and slope that each column lets a search tune
ACCURATE_EFFORT = 4.0  # of each network, with preset="accurate"
TREND_ROWS = 4096  # on which the variance that the trend leaves is estimated
MIN_ROWS_PER_INPUT = 10  # from which a new row is likely to be at a known input, so that classes validate on rows
MAX_COPIES = 20  # into which a row of merged duplicates is split again for that


class Previous(NamedTuple):
    """The function of an earlier model that a warm start continues."""

    model: Model
    function_index: int

    @property
    def component(self) -> Component:
        return self.model.components[self.function_index]


class EarlierOutputs(NamedTuple):
    """Linear combinations of the functions that are fitted already."""

    components: dict[int, Component]  # by their outputs
    loadings: Floats  # (k, combinations)

    def predict(self, X: Floats, cores: int) -> Floats:
        """(n, combinations)"""
        indices = np.flatnonzero(self.loadings.any(axis=1)).tolist()
        return np.column_stack([self.components[index].predict(X, cores) for index in indices]) @ self.loadings[indices]

    def compute_gradient(self, X: Floats) -> Floats:
        """(n, d), of the first combination."""
        terms = [
            (network, self.loadings[index, 0]) for index, part in self.components.items() for network in part.networks
        ]
        return np.sum([factor * network.gradient(X, 1) for network, factor in terms], axis=0)


@dataclass(frozen=True, eq=False)
class Target:
    """One latent function to fit, in the user's units."""

    sample: Sample
    source: Source | None
    row_count: int  # of the whole table
    flags: Indices  # the columns that indicate missing values
    noise: float | None = None  # a known standard deviation
    init: RBFNetwork | None = None
    previous: Previous | None = None
    inflation: Floats | None = None  # (d,): the weights were divided by 1 + x @ inflation, for missing values
    is_preliminary: bool = False  # whether a rough fit is enough, so that few candidates are compared
    time_column: int | None = None  # along which errors are correlated
    offset_columns: Indices = field(default_factory=lambda: np.arange(0))  # indicators of exceptional levels
    excluded_columns: tuple[int, ...] = ()  # that the learners do not get, unless there are no others
    is_linearized: bool = False  # whether it is the working target of a log link
    earlier: EarlierOutputs | None = None  # outputs that are observed where this one is not
    inherited: EarlierOutputs | None = None  # the one combination of those that was subtracted


type FitFunction[Fitted] = Callable[[Target, Options, Budget], Fitted]


@dataclass(frozen=True, eq=False)
class Problem:
    """What the learners get."""

    scaling: Scaling
    data: Dataset  # standardised, and weighted for the correlation of replicates
    options: Options
    covariance: Covariance | None = None  # of the pilot Gaussian process, if there is one
    rows: Indices | None = None  # on which that was estimated

    @cached_property
    def latent_mean(self) -> Floats | float:
        """The best constant, which the members of an ensemble leave out."""
        if self.options.likelihood.is_quadratic:
            return 0.0  # since the targets are standardised
        return (
            self.options.likelihood.fit_constant(self.data.y, clip_weights(self.data.weight))
            * self.options.fit_intercept
        )

    @cached_property
    def optimizer_settings(self) -> OptimizerSettings:
        options = self.options
        known_noise = self.data.noise.std * self.data.noise.given
        # Many classes make each unit dearer, and take several networks for every fold.
        effort = (ACCURATE_EFFORT if options.is_accurate else 1.0) / np.sqrt(self.data.y[0].size)
        if not (self.covariance and options.has_slope):
            return OptimizerSettings(options, options.likelihood.slope_prior, 1.0, known_noise, effort)
        slope_prior = np.maximum(self.covariance.slopes, 1e-6)
        data = self.data.take(slice(TREND_ROWS))
        intercept, slope = initialization.fit_linear_trend(data, slope_prior, options.fit_intercept)
        residual_std = max(compute_rms(data.y - intercept - data.X @ slope, clip_weights(data.weight)), 1e-3)
        return OptimizerSettings(options, slope_prior, min(1, 2 * residual_std), known_noise, effort)


def create_dataset(target: Target, options: Options) -> Dataset:
    """One row for each unique input, in the user's units."""
    sample = target.sample
    if options.likelihood.is_quadratic:
        return Dataset.from_replicates(sample, target.noise)
    if not sample.grouped and MIN_ROWS_PER_INPUT * len(sample.offsets) <= min(target.row_count, 1 << 18):
        copy_count = min(target.row_count // sample.size, MAX_COPIES if sample.size < 2500 else 1)
        indices = np.arange(sample.size * copy_count)
        sample = sample.take(options.create_rng(7).permutation(indices) % sample.size)
        sample = sample._replace(input_index=indices, group=indices)
    return Dataset.from_means(sample)


def create_problem(target: Target, raw: Dataset, options: Options, budget: Budget) -> Problem:
    start = target.previous.component.members[0].network if target.previous else target.init
    choices = list_scalings(raw, start, options)
    if target.excluded_columns and len(columns := np.setdiff1d(choices[0].used_columns, target.excluded_columns)):
        choices = [replace(scaling, used_columns=columns) for scaling in choices]
    if target.previous and options.validated:
        used_columns = np.intersect1d(choices[0].used_columns, target.previous.component.find_used_columns())
        choices = [replace(choices[0], used_columns=used_columns)] if len(used_columns) else choices
    elif target.inherited and not (start or options.isotropic):
        # The outputs with more rows know better which columns matter.
        gradients = target.inherited.compute_gradient(raw.X[:SEARCH_ROWS])
        relevance = compute_moments(gradients, centred=False)[1] * compute_moments(raw.X[:SEARCH_ROWS])[1]
        columns = np.flatnonzero(relevance > MIN_RELEVANCE * relevance.max())
        if 0 < len(columns := np.intersect1d(columns, choices[0].used_columns)) < len(choices[0].used_columns):
            choices += [replace(scaling, used_columns=columns) for scaling in choices]
    elif not start and _needs_forward_selection(raw, options):
        columns = select_informative_columns(raw, choices[0].used_columns, budget.for_preliminary_stage())
        # A process may find an interaction that no score test has, unless it has too many length scales to trust.
        is_compared = (
            options.likelihood.is_quadratic
            and len(columns) < len(choices[0].used_columns) <= min(raw.size, SEARCH_ROWS) / 2
        )
        choices = [replace(scaling, used_columns=columns) for scaling in choices] + choices * is_compared
    return fit_pilot_process(raw, choices, options, budget.for_preliminary_stage())


def _needs_forward_selection(raw: Dataset, options: Options) -> bool:
    """In a regression on fewer columns, the length scales of a Gaussian process tell which matter."""
    is_allowed = options.validated and not (options.isotropic or options.monotonic_signs) and raw.gradients is None
    return is_allowed and (raw.X.shape[1] > MAX_DETAILED_FEATURES or not options.likelihood.is_quadratic)


def list_scalings(raw: Dataset, start: RBFNetwork | None, options: Options) -> list[Scaling]:
    """Without and with a warp. A network to `start` from sets the warp and the metric."""
    if start:
        warps = [start.encoder]
        is_isotropic = initialization.get_metric(start) == "isotropic"
    else:
        warps = list(dict.fromkeys([None, propose_warp(raw.X[: scalings.ROWS]) if options.warp else None]))
        is_isotropic = options.isotropic
    if options.likelihood.is_quadratic:
        return [Scaling.from_dataset(raw, warp, is_isotropic, options.fit_intercept) for warp in warps]
    return [
        Scaling.from_dataset(raw._replace(y=raw.count), warp, is_isotropic, True).without_target_scaling()
        for warp in warps
    ]


def fit_pilot_process(raw: Dataset, choices: Sequence[Scaling], options: Options, budget: Budget) -> Problem:
    """With the scaling of greatest marginal likelihood."""
    if not options.validated:
        return Problem(choices[0], choices[0].apply(raw), options)
    if not options.likelihood.is_quadratic:
        scaling = select_scaling(raw, choices).downweight_outliers(raw.X)
        return Problem(scaling, scaling.apply(raw), options)
    budget.progress.start_stage("finding the scales")
    tasks = [partial(_search_covariance, scaling, options) for scaling in choices]
    covariances, losses = zip(*run_locally(tasks, raw.take(slice(SEARCH_ROWS)), budget), strict=True)
    best = int(np.argmin(np.add(losses, [COLUMN_PENALTY * len(scaling.used_columns) for scaling in choices])))
    scaling = choices[best].downweight_outliers(raw.X)
    data = scaling.apply(raw)
    covariance = covariances[best]
    rows = np.arange(min(SEARCH_ROWS, raw.size))
    if not budget.is_short:
        covariance, rows = add_fine_scale_term(covariance, data, options, budget) or (covariance, rows)
    replicate_correlation = covariance.nugget / (covariance.nugget + covariance.noise) if covariance.nugget else 0.0
    return Problem(scaling, data.reweight_for_correlation(replicate_correlation), options, covariance, rows)


def _search_covariance(scaling: Scaling, options: Options, raw: Dataset, budget: Budget) -> tuple[Covariance, float]:
    search = HyperparameterSearch(scaling.apply(raw), np.arange(raw.size), options, budget)
    return search.fit_first_term(PILOT_ACTIVATION)
