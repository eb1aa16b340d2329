"""Divide the outputs into latent functions: one for each output, one for all the classes, or a field's components."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastrbf._data.table import Block, View
from fastrbf._learners.options import Options
from fastrbf._likelihoods import Gaussian
from fastrbf._model.model import Component, Model
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.candidates import MAX_SMALL_ROWS, allows_kriging
from fastrbf._pipeline.fields.field import MAX_SEPARATE_OUTPUTS, Field, fit_field
from fastrbf._pipeline.fields.reduced_rank import select_output
from fastrbf._pipeline.fields.winsorization import winsorize_outputs
from fastrbf._pipeline.parallel import is_threading_backend, run_threads
from fastrbf._pipeline.preparation import EncodedData
from fastrbf._pipeline.problem import EarlierOutputs, FitFunction, Previous, Target
from fastrbf._runtime.budget import Budget
from fastrbf._runtime.progress import Progress
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

type Projection = Callable[[Floats], Floats]  # from all the outputs (n, k) to one function's targets

OUTPUTS_TIME_FRACTION = 0.95  # of max_time; the rest is for calibration


def fit_outputs(
    data: EncodedData, previous: Model | None, fit_function: FitFunction[Ensemble], options: Options, budget: Budget
) -> tuple[EncodedData, list[Ensemble], Field | None]:
    """The data as they were fitted, the ensembles, and the field that maps those to the outputs if there is one."""

    def fit_single_base_model(index: int, output_budget: Budget) -> Component:
        target = _create_target(data, partial(select_output, index), options.noise)
        return fit_function(
            replace(target, source=None), replace(options, n_restarts=1, distil=False), output_budget
        ).component

    shared_data = data if _can_share_units(data, previous, options) else None
    if shared_data and options.likelihood.reweighting_rounds:
        shared_data = winsorize_outputs(data, fit_single_base_model, options, budget)
    if shared_data is None:
        return data, _fit_separately(data, previous, fit_function, options, budget), None
    data = shared_data
    options = replace(options, likelihood=Gaussian())

    def fit_component(project: Projection, noise_gain: float, component_budget: Budget) -> Ensemble:
        target = _create_target(data, project, options.noise and options.noise * noise_gain)
        return fit_function(target, replace(options, distil=False), component_budget)

    budget.progress.start_stage("shared components")
    field = fit_field(data.sample, fit_component, options, budget)
    return data, field.ensembles, field if field.shared else None


def _can_share_units(data: EncodedData, previous: Model | None, options: Options) -> bool:
    """Not with gradients, whose units differ between outputs. A robust likelihood needs shared Gaussian processes."""
    likelihood = options.likelihood
    return (
        data.sample.y.shape[1] > MAX_SEPARATE_OUTPUTS
        and likelihood.is_quadratic
        and (not likelihood.reweighting_rounds or allows_kriging(options, data.sample.size))
        and options.validated
        and options.init is None
        and options.monotonic_signs is None
        and data.sample.gradients is None
        and (previous is None or previous.loadings is not None)
        and not np.isnan(data.sample.y).any()
    )


def _fit_separately(
    data: EncodedData, previous: Model | None, fit_function: FitFunction[Ensemble], options: Options, budget: Budget
) -> list[Ensemble]:
    is_vector = options.likelihood.is_multivariate and data.sample.y.shape[1] > 1
    function_count = 1 if is_vector else data.sample.y.shape[1]
    # Small fits would only wait for the GIL, and each function would pack its own copy of a table beyond its sample.
    # joblib's back end applies only in this thread.
    is_concurrent = data.sample.size > MAX_SMALL_ROWS and not data.source and is_threading_backend()
    concurrency = min(function_count, budget.cores) if is_concurrent else 1

    is_observed = ~np.isnan(data.sample.y)
    if not is_observed.all():  # an output may need those before it
        concurrency = 1
    order = [0] if is_vector else np.argsort(-is_observed.sum(axis=0), kind="stable").tolist()
    ensembles: dict[int, Ensemble] = {}

    def fit_output(position: int, output_budget: Budget) -> Ensemble:
        index = order[position]
        target = _create_target(data, np.asarray if is_vector else partial(select_output, index), options.noise)
        target = replace(target, init=options.init and _select_network_output(options.init, index))
        target = replace(target, time_column=data.time_column, offset_columns=data.offset_columns)
        if not is_vector:
            target = replace(target, sample=data.sample.select_output(index))
        if not (is_observed[:, index].all() or options.monotonic_signs):  # a monotonic sum may have terms that are not
            parents = [other for other in ensembles if (is_observed[:, other] > is_observed[:, index]).any()]
            components = {other: ensemble.component for other, ensemble in ensembles.items()}
            loadings = compute_loadings(ensembles, function_count)[:, parents]
            target = replace(target, earlier=EarlierOutputs(components, loadings) if parents else None)
        if previous and previous.loadings is None and not target.earlier:
            target = replace(target, previous=Previous(previous, index))
        if position % concurrency:  # the progress line follows one output at a time
            output_budget = replace(output_budget, progress=Progress())
        output_budget.progress.set_subject(f"output {position + 1}/{function_count}" if function_count > 1 else "")
        return fit_function(target, options, output_budget)

    for start in range(0, function_count, concurrency):
        tasks = [partial(fit_output, position) for position in range(start, min(function_count, start + concurrency))]
        time_fraction = OUTPUTS_TIME_FRACTION * len(tasks) / (function_count - start)
        results = run_threads(tasks, budget.with_time_fraction(time_fraction))
        ensembles.update(zip(order[start : start + concurrency], results, strict=True))
    return [ensembles[index] for index in range(function_count)]


def compute_loadings(ensembles: dict[int, Ensemble], output_count: int) -> Floats:
    """(k, k): each output, as a combination of its own function and those that it inherited."""
    loadings = np.eye(output_count)
    for index, ensemble in ensembles.items():
        if ensemble.inherited:
            loadings[:, index] += ensemble.inherited.loadings[:, 0]
    return loadings


def _create_target(data: EncodedData, project: Projection, noise: float | None) -> Target:
    source = data.source and data.source._replace(view=partial(_project_block, data.source.view, project))
    sample = data.sample._replace(y=project(data.sample.y))
    return Target(sample, source, data.statistics.rows, data.embedding.missing_indicator_columns, noise)


def _project_block(view: View, project: Projection, block: Block) -> tuple[Floats, Floats]:
    """A row where the target is not observed, or that has no weight, gets a target that any likelihood can take."""
    y, weight = view(block)
    y = project(y)
    if y.ndim > 1:
        return y, weight
    is_used = (weight > 0) & ~np.isnan(y)
    return np.where(is_used, y, 1), weight * is_used


def _select_network_output(network: RBFNetwork, index: int) -> RBFNetwork:
    if network.coef.ndim == 1:
        return network
    slope = None if network.slope is None else network.slope[:, index]
    return network._with(coef=network.coef[:, index], intercept=np.take(network.intercept, index), slope=slope)
