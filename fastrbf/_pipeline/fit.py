"""The one fitting procedure: transform, split, fit candidates, stack, distill and calibrate."""

from dataclasses import replace

from fastrbf._data.table import Statistics, Table
from fastrbf._input.schema import Schema
from fastrbf._learners.options import Options
from fastrbf._model.model import Model
from fastrbf._pipeline import warm_start
from fastrbf._pipeline.assembly import Ensemble, assemble_ensemble
from fastrbf._pipeline.calibration import OutputFormat, calibrate_model
from fastrbf._pipeline.coupling import subtract_earlier_outputs
from fastrbf._pipeline.distillation import distill_ensemble
from fastrbf._pipeline.linearization import linearize_target
from fastrbf._pipeline.local_detail import allows_local_detail, validate_local_detail
from fastrbf._pipeline.loss_selection import is_clearly_better, needs_confirmation, select_loss
from fastrbf._pipeline.mean_pilot import fit_by_deviance
from fastrbf._pipeline.monotonicity.constraint import constrain_ensemble, create_monotonicity
from fastrbf._pipeline.offsets import add_offsets, subtract_offsets
from fastrbf._pipeline.outputs import fit_outputs
from fastrbf._pipeline.plan import create_plan
from fastrbf._pipeline.preparation import EncodedData, encode_data
from fastrbf._pipeline.problem import Target, create_dataset, create_problem
from fastrbf._pipeline.reweighting import reweight_rows
from fastrbf._pipeline.scheduling import divide_budget, fit_candidates, refit_on_all_rows, stack_until_deadline
from fastrbf._pipeline.time_series.fit import fit_time_series
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result

REFIT_TIME_FRACTION = 0.5  # of the remaining time, if local detail is fitted after it
CONSTRAINED_TIME_FRACTION = 0.6  # of max_time, for the fit that is then made monotonic


def fit_model(
    table: Table,
    statistics: Statistics,
    schema: Schema,
    output_format: OutputFormat,
    previous: Model | None,
    options: Options,
    budget: Budget,
) -> tuple[Model, tuple[Result, ...]]:
    """The model, and the history of each base model. `previous` is the model that a warm start continues."""
    # 1. Transform, as far as all outputs share it.
    data = encode_data(table, statistics, schema, options, budget)
    chosen = select_loss(data, previous, options)
    model, histories = _fit_encoded(data, output_format, previous, chosen, budget)
    if options.loss == "auto" and not previous and needs_confirmation(model, data) and not budget.deadline.passed():
        alternative = _fit_encoded(data, output_format, None, replace(options, loss="squared_error"), budget)
        if is_clearly_better(alternative[0], model):
            return alternative
    return model, histories


def _fit_encoded(
    data: EncodedData, output_format: OutputFormat, previous: Model | None, options: Options, budget: Budget
) -> tuple[Model, tuple[Result, ...]]:
    if previous and not warm_start.is_compatible(previous, data, output_format.classes, options):
        previous = None
    # Steps 2 to 5, for each latent function.
    monotonicity = create_monotonicity(data, options)
    fit_budget = budget.with_time_fraction(CONSTRAINED_TIME_FRACTION) if monotonicity else budget
    data, ensembles, field = fit_outputs(data, previous, fit_function, options, fit_budget)
    if monotonicity:
        ensembles = [constrain_ensemble(ensemble, monotonicity, options, budget) for ensemble in ensembles]
    # 6. Calibrate.
    model = calibrate_model(data, ensembles, field, monotonicity, output_format, options, budget)
    return model, tuple(history for ensemble in ensembles for history in ensemble.histories)


def fit_function(target: Target, options: Options, budget: Budget) -> Ensemble:
    """One latent function: an output, a principal component of many, or the logits of all the classes."""
    if options.likelihood.has_log_link and not options.validated:
        return fit_by_deviance(target, fit_ensemble, options, budget)
    target, options = linearize_target(target, fit_ensemble, options, budget)
    target = subtract_earlier_outputs(target, options, budget.for_preliminary_stage())
    if not len(target.offset_columns):
        return fit_time_series(target, _fit_and_distill, options, budget)
    target, effects = subtract_offsets(target)
    return add_offsets(
        fit_time_series(target, _fit_and_distill, options, budget), target.offset_columns, effects, budget.cores
    )


def _fit_and_distill(target: Target, options: Options, budget: Budget) -> Ensemble:
    target = reweight_rows(target, fit_ensemble, options, budget)
    ensemble = fit_ensemble(target, options, budget)
    # 5. Distill.
    return distill_ensemble(ensemble, options, budget)


def fit_ensemble(target: Target, options: Options, budget: Budget) -> Ensemble:
    if target.is_preliminary:
        options = replace(options, preset="balanced")
    raw = create_dataset(target, options)
    if target.previous and not warm_start.can_continue(target, raw, options, budget.cores):
        target = replace(target, previous=None)
    budget, search_budget, refit_steps = divide_budget(budget, target, raw, options)

    # 1. The rest of the transform.
    problem = create_problem(target, raw, options, search_budget)
    # 2. Split.
    problem, plan = create_plan(target, raw, problem, options, search_budget)
    # 3. Fit the candidates.
    fits = fit_candidates(plan, problem, search_budget)
    # 4. Stack.
    plan, fits, stacking = stack_until_deadline(target, plan, fits, problem, options, search_budget)
    detail = None
    if allows_local_detail(target, plan, options):
        detail, stacking = validate_local_detail(fits, stacking, problem, budget)
    if refit_steps:
        refit_budget = budget.with_time_fraction(REFIT_TIME_FRACTION if detail else 1).with_steps(refit_steps)
        fits = refit_on_all_rows(target, plan, fits, stacking, problem, refit_budget)
    details = [detail.fit_network(fits, stacking, problem.data, budget.cores)] if detail else []
    return assemble_ensemble(target, raw, fits, details, stacking, problem, options, budget.cores)
