"""Bayesian model averaging over kernels, from the roughest to the smoothest, and those of the ensemble itself."""

from dataclasses import fields
from functools import partial

import numpy as np
from scipy.special import softmax

from fastrbf._data.dataset import Dataset
from fastrbf._learners.gaussian_process.hyperparameters import (
    HyperparameterSearch,
    compute_default_width,
    convert_activation,
)
from fastrbf._model.covariance import Covariance
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.parallel import run_locally
from fastrbf._pipeline.problem import Problem
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats
from fastrbf.activations import Exponential, Gaussian, Matern32, Matern52

ACTIVATIONS = Matern32(), Matern52(), Gaussian(), Exponential()  # the pilot's first, for when time is short
SEARCH_STEPS = 9  # from the pilot's covariance; more change the interval score by under 1%
MEMBER_COUNT = 2  # of the ensemble's heaviest Gaussian processes, whose covariances are candidates too
WIDTH_PRIOR_PRECISION = 0.3  # more than for the mean, since a feature that is wrongly ignored gets no uncertainty
TEMPERATURE = 2  # on the log evidence, since no candidate is exactly the kernel of the data
MIN_WEIGHT = 0.02  # below which a kernel is not worth its time in every prediction
MAX_TOTAL_INPUTS = 256  # unique inputs times the kernels that are kept, since with more one kernel dominates


def average_kernels(ensemble: Ensemble, budget: Budget) -> tuple[list[Covariance], Floats]:
    """The most probable covariances, the first of them foremost, and their weights."""
    problem = ensemble.problem
    assert problem.covariance
    if not problem.scaling.y_scale:
        return [_create_prior_covariance(problem.data.X.shape[1])], np.ones(1)
    starts = [(convert_activation(problem.covariance, activation), SEARCH_STEPS) for activation in ACTIVATIONS]
    for member in ensemble.covariances[:MEMBER_COUNT]:  # less any noise of gradients
        starts.append((Covariance(*(getattr(member, field.name) for field in fields(Covariance))), 0))
    if budget.is_short:
        return [starts[len(ACTIVATIONS) if ensemble.covariances else 0][0]], np.ones(1)
    tasks = [partial(_estimate_evidence, problem, start, steps) for start, steps in starts]
    covariances, log_evidence = zip(*run_locally(tasks, problem.data, budget), strict=True)
    weights = softmax(np.nan_to_num(log_evidence, nan=-1e300) / TEMPERATURE)
    order = np.argsort(-weights, kind="stable")[: max(1, MAX_TOTAL_INPUTS // problem.data.size)]
    order = order[weights[order] > MIN_WEIGHT]
    return [covariances[index] for index in order], weights[order] / weights[order].sum()


def _estimate_evidence(
    problem: Problem, start: Covariance, steps: int, data: Dataset, budget: Budget
) -> tuple[Covariance, float]:
    assert problem.rows is not None
    search = HyperparameterSearch(data, problem.rows, problem.options, budget)
    search.min_lengths = 0 * search.min_lengths  # the mean must be smooth between a grid's levels, but f need not be
    search.width_prior_precision = WIDTH_PRIOR_PRECISION
    return search.estimate_evidence(search.adapt_covariance(start), steps)


def _create_prior_covariance(d: int) -> Covariance:
    """For a constant target, whose likelihood has no maximum: a function that may vary by its own size."""
    widths = np.full((1, d), compute_default_width(Matern52(), d) / 2)
    return Covariance(Matern52(), np.ones(1), widths, 0.0, np.full(d, d**-0.5), 0.0, 0.0)
