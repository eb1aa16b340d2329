"""Check the estimators' parameters, with errors that name the parameter and its value."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from fastrbf import activations
from fastrbf._input.arguments import convert_to_numbers
from fastrbf._input.reader import read_input
from fastrbf._input.schema import Schema
from fastrbf._likelihoods import REGRESSION_LIKELIHOODS
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

CHOICES: dict[str, Collection[Any]] = {
    "n_units": ("auto", "theory"),
    "preset": ("balanced", "accurate"),
    "metric": ("auto", "isotropic", "diagonal", "full"),
    "alpha": ("auto",),
    "noise": ("auto",),
    "trend": ("auto", "linear", None),
    "warp": ("auto", None),
    "power": ("auto",),
    "bound": ("auto", None),
    "smoothness": (None,),
    "fit_intercept": (True, False),
    "warm_start": (True, False),
    "n_restarts": ("auto",),
    "combine": ("average", "best"),
    "solver": ("auto", "dense", "block"),
    "max_time": (None,),
    "n_jobs": (None,),
}
# The numbers that a parameter also accepts: their type, their minimum, and whether the minimum is allowed.
NUMERIC_RANGES: dict[str, tuple[type, float, bool]] = {
    "n_units": (Integral, 1, True),
    "alpha": (Real, 0, True),
    "noise": (Real, 0, True),
    "power": (Real, 1, True),
    "bound": (Real, 0, False),
    "smoothness": (Real, 0, False),
    "n_restarts": (Integral, 1, True),
    "max_iter": (Integral, 0, True),
    "tol": (Real, 0, True),
    "max_time": (Real, 0, False),
    "n_jobs": (Integral, -np.inf, True),
    "verbose": (Integral, 0, True),
}


def check_parameters(params: dict[str, Any]) -> None:
    """Raise if any parameter of either estimator is invalid."""
    params = {
        "noise": "auto",
        "smoothness": None,
        "random_state": None,
        "init": None,
        "class_weight": None,
        "monotonic_cst": None,
        "periodic_features": None,
    } | params
    all_choices = CHOICES | {"loss": ("auto", *REGRESSION_LIKELIHOODS)}
    for name in filter(params.__contains__, all_choices | NUMERIC_RANGES):
        value = params[name]
        choices = all_choices.get(name, ())
        if name == "bound" and isinstance(value, tuple | list):
            read_limits(value)
        elif name == "noise" and _count_dimensions(value) == 1:
            read_noise_stds(value)
        elif name in NUMERIC_RANGES and isinstance(value, Real) and not np.isnan(float(value)):
            kind, minimum, includes_minimum = NUMERIC_RANGES[name]
            closed = {(True, True): "both", (True, False): "left", (False, True): "right", (False, False): "neither"}
            boundaries = closed[includes_minimum, name == "max_time"]
            check_scalar(value, name, kind, min_val=minimum, max_val=np.inf, include_boundaries=boundaries)
        elif not (_count_dimensions(value) == 0 and value in tuple(choices)):
            options = [repr(choice) for choice in choices] + ["a number"] * (name in NUMERIC_RANGES)
            options += ["(low, high)"] * (name == "bound") + ["an (m,) array"] * (name == "noise")
            raise ValueError(f"{name} must be {' or '.join(options)}, not {value!r}.")
    if not isinstance(params["random_state"], Integral | np.random.RandomState | None):
        raise ValueError(f"random_state must be an int, a RandomState or None, not {params['random_state']!r}.")
    if params["n_jobs"] == 0:
        raise ValueError("n_jobs=0 selects no cores. Use None for all cores.")
    if params["n_units"] == "theory" and params["smoothness"] is None:
        raise ValueError('n_units="theory" needs smoothness=r, the number of derivatives that the target has.')
    if params["alpha"] == 0 and params["n_units"] == "auto" and params["init"] is None:
        raise ValueError("alpha=0 holds out no rows from which to choose a size. Give n_units or init.")
    if params["alpha"] == 0 and not isinstance(params["noise"], str):
        raise ValueError('alpha=0 is plain least squares, which does not use noise. Leave one of them at "auto".')
    if not isinstance(params.get("power", "auto"), str) and params["power"] > 2:
        raise ValueError(f"power must be 'auto' or a number from 1 to 2, not {params['power']!r}.")
    likelihood = REGRESSION_LIKELIHOODS.get(params.get("loss", "auto"))
    if likelihood and likelihood.has_log_link and not isinstance(params["noise"], str):
        raise ValueError(f'loss="{params["loss"]}" has noise that depends on the mean. Leave noise at "auto".')
    constraints = params["monotonic_cst"]
    signs = list(constraints.values()) if isinstance(constraints, dict) else [] if constraints is None else constraints
    if _count_dimensions(signs) != 1 or not all(sign in (-1, 0, 1) for sign in signs):
        raise ValueError(f"monotonic_cst must be None, or a list or dict of -1, 0 and 1, not {constraints!r}.")
    if any(signs) and not isinstance(params["noise"], str) and not np.all(params["noise"]):
        raise ValueError("noise=0 passes through every row, which monotonic_cst may forbid. Leave out one of them.")
    if any(signs) and params["trend"] is None:
        raise ValueError('monotonic_cst needs a linear term. Leave trend at "auto".')
    periods = {} if params["periodic_features"] is None else params["periodic_features"]
    if not (isinstance(periods, dict) and all(map(_is_period, periods.values()))):
        raise ValueError(
            f"periodic_features must be None, or a dict from columns to positive numbers such as 360, not {periods!r}."
        )
    features = params["categorical_features"]
    if not (
        features == "from_dtype" if isinstance(features, str) else features is None or _count_dimensions(features) == 1
    ):
        raise ValueError(
            f"categorical_features must be 'from_dtype', or a list of names, positions or booleans, not {features!r}."
        )
    weights = params["class_weight"]
    if not isinstance(weights, dict) and (_count_dimensions(weights) or weights not in ("balanced", None)):
        raise ValueError(f"class_weight must be 'balanced', None or a dict from label to weight, not {weights!r}.")
    if params["activation"] != "auto":
        activations.get(params["activation"])
    if params["init"] is not None:
        _check_init(params["init"])


def _count_dimensions(value: Any) -> int:
    """As np.ndim, which would raise a less specific error for a ragged list."""
    return 1 + max(map(_count_dimensions, value), default=0) if isinstance(value, list | tuple) else np.ndim(value)


def read_limits(pair: Sequence[Any]) -> tuple[float, float]:
    """The `bound` (low, high), with infinities for None."""
    if len(pair) == 2 and all(limit is None or isinstance(limit, Real) for limit in pair):
        low = -np.inf if pair[0] is None else float(pair[0])
        high = np.inf if pair[1] is None else float(pair[1])
        if low < high:
            return low, high
    raise ValueError(f"bound must be (low, high) with low < high, either of which may be None, not {pair!r}.")


def read_monotonic_signs(constraints: Any, schema: Schema) -> tuple[int, ...] | None:
    """A checked `monotonic_cst` as a sign for each column, or None if all are 0."""
    if constraints is None:
        return None
    column_count = len(schema.kinds)
    if isinstance(constraints, dict):
        by_position = _index_by_position(constraints, schema, "monotonic_cst")
        constraints = [by_position.get(column, 0) for column in range(column_count)]
    signs = tuple(map(int, constraints))
    if len(signs) != column_count:
        raise ValueError(f"monotonic_cst has {len(signs)} values, but X has {column_count} columns.")
    for column in schema.categories:
        if signs[column]:
            name = _format_column(column, schema)
            raise ValueError(f"monotonic_cst constrains column {name}, which is a category. Convert it to numbers.")
    return signs if any(signs) else None


def read_periods(features: dict[Any, float] | None, schema: Schema, signs: tuple[int, ...] | None) -> dict[int, float]:
    """A checked `periodic_features` by position, given the signs of `monotonic_cst`."""
    periods = _index_by_position(features or {}, schema, "periodic_features")
    for column in periods:
        name = _format_column(column, schema)
        if schema.levels[column]:
            raise ValueError(f"periodic_features has column {name}, which is a category. Convert it to numbers.")
        if signs and signs[column]:
            raise ValueError(f"Column {name} is in both periodic_features and monotonic_cst. Leave it out of one.")
    return {column: float(periods[column]) for column in sorted(periods) if column in schema.numeric}


def _index_by_position(values: dict[Any, Any], schema: Schema, parameter: str) -> dict[int, Any]:
    """From a dict by the columns' names or positions. A name takes precedence."""
    positions = {str(index): index for index in range(len(schema.kinds))}
    by_name = {name: index for index, name in enumerate(schema.names)} if schema.names else positions
    result = {}
    for key, value in values.items():
        position = by_name.get(str(key), positions.get(str(key)) if isinstance(key, Integral) else None)
        if position is None:
            hint = "" if schema.names else " X has no column names, so use positions."
            raise ValueError(f"{parameter} has {str(key)!r}, which is not a column of X.{hint}")
        result[position] = value
    return result


def _format_column(column: int, schema: Schema) -> str:
    return repr(schema.names[column]) if schema.names else str(column)


def _is_period(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    return is_number and 0 < float(value) < np.inf


def read_coverage(coverage: Any) -> Floats:
    """The probabilities of the ends of an equal-tailed interval."""
    if np.ndim(coverage) or not 0 < coverage < 1:
        raise ValueError(f"coverage must be one number between 0 and 1, such as 0.9, not {coverage!r}.")
    return np.array([1 - coverage, 1 + coverage], np.float64) / 2


def read_probabilities(quantiles: Any) -> Floats:
    probabilities = np.atleast_1d(np.asarray(quantiles, np.float64))
    if probabilities.ndim > 1 or not (probabilities.size and np.all((probabilities > 0) & (probabilities < 1))):
        raise ValueError(f"quantiles must be numbers between 0 and 1, such as [0.05, 0.5, 0.95], not {quantiles!r}.")
    return probabilities


def read_noise_stds(noise: Any) -> Floats:
    """The parameter `noise`, if it has a standard deviation for each row."""
    stds = convert_to_numbers(read_input(noise, "noise"))
    if stds.shape[1:] != (1,) or not np.all(np.isfinite(stds) & (stds >= 0)):
        raise ValueError("noise must be 'auto', a number, or one finite standard deviation of 0 or more for each row.")
    return stds[:, 0]


def _check_init(init: object) -> None:
    if not isinstance(init, RBFNetwork):
        raise ValueError(f"init must be an RBFNetwork or None, not {init!r}.")
    if init.widths.ndim == 1 and init.widths.min() < 0 and not init.activation._is_even:
        raise ValueError("init has negative widths, which change this activation, and training keeps widths positive.")
