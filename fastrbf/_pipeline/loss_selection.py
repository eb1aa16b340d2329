"""Choose `loss="auto"` and `power="auto"`."""

from dataclasses import replace

import numpy as np

from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._learners.options import Options
from fastrbf._likelihoods import REGRESSION_LIKELIHOODS, Tweedie
from fastrbf._likelihoods.counts import are_counts
from fastrbf._model.model import Model
from fastrbf._pipeline.fields.field import MAX_SEPARATE_OUTPUTS
from fastrbf._pipeline.link_comparison import MAX_ROWS, POWERS, Comparison, compare_links
from fastrbf._pipeline.preparation import EncodedData
from fastrbf._types import Floats

MIN_VARIATION = 0.3  # the coefficient of variation of y, below which exp is nearly linear over its range
MAX_CONFIRMED_ERROR = 0.5  # of the standard deviation of y
MAX_REPLACEMENT_ERROR = 0.8  # of the log link's validation error, for squared error to replace it
POWER_PRIOR_STD = 0.15


def select_loss(data: EncodedData, previous: Model | None, options: Options) -> Options:
    """The options with a definite `loss` and its likelihood. A warm start keeps the earlier model's choice."""
    if previous and not previous.link and options.loss in ("auto", previous.loss) and options.power is None:
        is_in_domain = data.statistics.y_min.min() > 0 or (data.statistics.y_min.min() == 0 and previous.power < 2)
        if previous.has_log_link and is_in_domain and data.statistics.y_max.all() and options.allows_log_link:
            return _set_loss(options, previous.loss, previous.power)
        options = _set_loss(options, "squared_error") if options.loss == "auto" else options
    if options.loss == "tweedie":
        return _set_loss(
            options, "tweedie", options.power or _estimate_power(_compare_outputs(data), 1.5, POWERS[1:-1])
        )
    if options.loss != "auto":
        return options

    is_possible = options.allows_log_link and data.sample.gradients is None and data.statistics.y_min.min() >= 0
    if is_possible and data.sample.y.shape[1] <= MAX_SEPARATE_OUTPUTS and _has_large_variation(data.sample):
        comparisons = _compare_outputs(data)
        if all(comparison.prefers_log_link for comparison in comparisons):
            return _select_variance_function(data, comparisons, options)
    return _set_loss(options, "squared_error")


def needs_confirmation(model: Model, data: EncodedData) -> bool:
    """Whether a log link explains most of y. Which link is then more precise shows only in a full fit of each."""
    if not model.has_log_link or model.loss == "poisson":
        return False
    stds = compute_moments(data.sample.fill_missing_targets().y, clip_weights(data.sample.weight))[1]
    return bool(np.any(model.validation_error < MAX_CONFIRMED_ERROR * stds))


def is_clearly_better(model: Model, other: Model) -> bool:
    return bool(
        np.mean(np.log(model.validation_error / other.validation_error + 1e-300)) < np.log(MAX_REPLACEMENT_ERROR)
    )


def _set_loss(options: Options, loss: str, power: float = 0.0) -> Options:
    return replace(options, loss=loss, likelihood=Tweedie(power) if power else REGRESSION_LIKELIHOODS[loss])


def _select_variance_function(data: EncodedData, comparisons: list[Comparison], options: Options) -> Options:
    sample = data.sample
    is_count = are_counts(np.nan_to_num(sample.y), sample.weight[:, None] / data.weight_factor)
    has_zeros = data.statistics.y_min.min() == 0
    prior_mean = 2.0 if not has_zeros else 1.0 if is_count else 1.5
    power = _estimate_power(comparisons, prior_mean, POWERS[: -1 if has_zeros else None])
    if is_count and power < 1.5:
        return _set_loss(options, "poisson")
    if not has_zeros and power > 1.5:
        return _set_loss(options, "gamma")
    return _set_loss(
        options, "tweedie", options.power if options.power and options.power < 2 else max(power, POWERS[1])
    )


def _estimate_power(comparisons: list[Comparison], prior_mean: float, choices: Floats) -> float:
    losses = (
        sum(comparison.power_losses for comparison in comparisons) + ((POWERS - prior_mean) / POWER_PRIOR_STD) ** 2 / 2
    )
    return round(float(choices[losses[np.isin(POWERS, choices)].argmin()]), 1)


def _has_large_variation(sample: Sample) -> bool:
    for index in range(sample.y.shape[1]):
        rows = sample.select_output(index).take(slice(16 * MAX_ROWS))
        mean, std = compute_moments(rows.y, clip_weights(rows.weight))
        if not std > MIN_VARIATION * mean:
            return False
    return True


def _compare_outputs(data: EncodedData) -> list[Comparison]:
    output_count = min(data.sample.y.shape[1], MAX_SEPARATE_OUTPUTS)
    return [compare_links(data.sample.select_output(index), data.weight_factor) for index in range(output_count)]
