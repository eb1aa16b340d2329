"""r(t, z): detail that depends on other columns too, as each meter's own drift or a field that moves.

It is a second fit, to the residuals and validated on single rows. With Gaussian units and no trend or intercept, it
fades beyond the data within its own length scale in time.
"""

from dataclasses import replace

import numpy as np

from fastrbf._data.weights import clip_weights, compute_rms
from fastrbf._learners.options import Options
from fastrbf._likelihoods import Gaussian as GaussianLikelihood
from fastrbf._pipeline.assembly import Ensemble
from fastrbf._pipeline.problem import FitFunction, Target
from fastrbf._pipeline.time_series import blocks
from fastrbf._runtime.budget import Budget
from fastrbf.activations import Gaussian

MIN_CORRELATION = 0.3  # between the residuals of similar rows at nearby times, for the second fit to be worth its time
MAX_ERROR_RATIO = 0.9  # of its validation error to the residuals' RMS
RESTART_COUNT = 2


def has_correlated_residuals(ensemble: Ensemble, column: int, cores: int) -> bool:
    sample = ensemble.sample.take(ensemble.sample.offsets[: blocks.MAX_ROWS])
    residuals = sample.y - ensemble.component.predict(sample.X, cores)
    correlation, significance = blocks.measure_serial_correlation(sample.X, column, residuals[:, None])
    return correlation > MIN_CORRELATION and significance > blocks.SIGNIFICANCE


def add_interacting_detail(
    ensemble: Ensemble, fit_ensemble: FitFunction[Ensemble], options: Options, budget: Budget
) -> Ensemble:
    component = ensemble.component
    sample = ensemble.sample
    residuals = sample.y - component.predict(sample.X, budget.cores)
    Z = component.encoder(sample.X) if component.encoder else sample.X
    target = Target(
        sample._replace(X=Z, y=residuals, group=sample.input_index, gradients=None), None, sample.size, np.arange(0)
    )
    options = replace(
        options,
        activation=Gaussian(),
        metric="diagonal",
        likelihood=GaussianLikelihood(),
        trend=False,
        fit_intercept=False,
        warp=False,
        n_restarts=RESTART_COUNT,
    )
    detail = fit_ensemble(target, options, budget).component
    if not detail.error < MAX_ERROR_RATIO * compute_rms(residuals, clip_weights(sample.weight)):
        return ensemble
    networks = (network._with(encoder=component.encoder) for network in detail.networks)
    return replace(ensemble, component=replace(component, corrections=(*component.corrections, *networks)))
