"""The periods that the user declared, and the calendar's cycles that predict blocks of time which were held out."""

from dataclasses import replace

import numpy as np

from fastrbf._data.weights import clip_weights
from fastrbf._input.columns import Kind
from fastrbf._input.time_zones import list_offsets
from fastrbf._learners import probe
from fastrbf._pipeline.features.data import EncodingData, Step
from fastrbf._pipeline.time_series.blocks import MAX_COVARIATES, MAX_ROWS, assign_time_blocks, create_trend_basis
from fastrbf._transforms.cycles import CALENDAR_PERIODS, DAY, Cycles
from fastrbf._transforms.operations import apply_operations
from fastrbf._types import Floats

MIN_DATES = 16  # distinct ones
MIN_REPETITIONS = 1.5  # of a cycle within the data, so that it can be told from the trend
MAX_CONCENTRATION = 0.98  # the length of the mean point on its circle, which is 1 for the daily cycle of whole days
HARMONIC_COUNT = 4
MIN_EVIDENCE = 1.5  # standard errors, by which a cycle must lower the error
EVIDENCE_PER_SPAN = 2.5  # more, times its period over the data's span, since a drift can mimic a few repetitions


def fit_declared_cycles(data: EncodingData) -> list[Step]:
    """A date keeps its trend."""
    return [
        Step(
            _create_cycles(data, column, np.array([period])),
            replaced=() if data.schema.kinds[column] == Kind.DATE else (column,),
        )
        for column, period in data.options.periods.items()
    ]


def fit_calendar_cycles(data: EncodingData) -> list[Step]:
    steps = []
    for column in data.list_columns(Kind.DATE) if data.allows_learning else ():
        candidates = _create_cycles(data, column, np.array(list(CALENDAR_PERIODS.values())))
        if len(periods := _select_periods(data, candidates)):
            steps.append(Step(replace(candidates, periods=periods)))
    return steps


def _create_cycles(data: EncodingData, column: int, periods: Floats) -> Cycles:
    # A period that is not of the calendar, such as a tide's, takes no notice of daylight saving.
    zone = data.options.time_zones.get(column) if max(DAY, periods[0]) % min(DAY, periods[0]) == 0 else None
    return Cycles(np.array([column]), periods, *(list_offsets(zone) if zone else (np.empty(0), np.zeros(1))))


def _select_periods(data: EncodingData, candidates: Cycles) -> Floats:
    """Forward selection. A cycle may add to the other columns, or change their slopes."""
    sample = data.sample
    column = candidates.columns[0]
    rows = np.flatnonzero(~np.isnan(sample.X[:, column]))[:MAX_ROWS]
    time = sample.X[rows, column]
    y = probe.summarize_targets(sample.y[rows]) if len(np.unique(time)) >= MIN_DATES else np.empty(0)
    if not y.size:
        return np.empty(0)
    covariates = data.encode_covariates(rows, candidates.columns)
    covariates = probe.reduce_columns(probe.standardize_columns(covariates), MAX_COVARIATES)
    circles = apply_operations(candidates.to_operations(), sample.X[rows], np.empty((len(rows), candidates.width)))
    phases = np.arctan2(circles[:, ::2], circles[:, 1::2]).T
    is_varied = np.abs(np.exp(1j * phases).mean(axis=1)) < MAX_CONCENTRATION
    repeated = np.flatnonzero(is_varied & (np.ptp(time) >= MIN_REPETITIONS * candidates.periods))
    parts = [create_trend_basis(covariates, time)]
    for phase in phases[repeated]:
        angles = np.outer(np.arange(1, HARMONIC_COUNT + 1), phase)
        harmonics = np.stack([np.sin(angles), np.cos(angles)], axis=1).reshape(-1, len(rows))
        parts += [harmonics[:2], harmonics[2:], (harmonics[:2, None] * covariates.T).reshape(-1, len(rows))]
    regression = probe.BlockRegression(np.vstack(parts), y, clip_weights(sample.weight[rows]), assign_time_blocks(time))
    selected, *indices = np.split(np.arange(regression.feature_count), np.cumsum([len(part) for part in parts[:-1]]))
    errors = regression.compute_held_out_errors(selected)
    periods = []
    # Twice, since a cycle's effect is noise to the test of an earlier one.
    for position in np.tile(np.arange(len(repeated)), 2):
        period = candidates.periods[repeated[position]]
        if period in periods:
            continue
        trials = [np.concatenate([selected, *indices[3 * position : 3 * position + count]]) for count in (1, 2, 3)]
        results = [(regression.compute_held_out_errors(trial), trial) for trial in trials]
        new_errors, trial = min(results, key=lambda result: result[0].sum())
        min_evidence = MIN_EVIDENCE + period / np.ptp(time) * EVIDENCE_PER_SPAN
        if probe.is_improvement(errors, new_errors, min_evidence):
            periods.append(period)
            selected = trial
            errors = new_errors
    return np.sort(periods)
