"""A fitted model in a few lines."""

import html

import numpy as np

from fastrbf._io.scores import Scores
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._model.model import Model, StoredRows
from fastrbf._solver.result import Result
from fastrbf._transforms.cycles import CALENDAR_PERIODS, Cycles
from fastrbf._transforms.sentinels import Sentinels
from fastrbf._transforms.two_sided_warp import TwoSidedWarp
from fastrbf._types import Floats

MAX_NAMES = 8


class Summary(str):
    """Text that shows as such at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def format_summary(model: Model, results: tuple[Result, ...], seconds: float | None, names: list[str]) -> Summary:
    networks = [network for network, _ in Scores.from_model(model).terms]
    schema = model.embedding.schema
    encoded = [column for network in networks if network.encoder for column in network.encoder.columns]
    warped = set(np.flatnonzero(np.isin(model.embedding.find_value_positions(), encoded)))
    warped |= {
        column for item in model.embedding.transforms if isinstance(item, TwoSidedWarp) for column in item.columns
    }
    stops = [str(result.stop) for result in results]
    units = sum(network.n_units for network in networks)
    labelled_columns = [names[column] for column in schema.categories if schema.levels[column]]
    if model.link:
        labelled_columns.append("the classes of y")
        lines = {
            "classes": _format_list(list(map(str, model.link.classes))),
            "log loss": _format_range(model.validation_error),
        }
    else:
        lines = {"error (RMSE)": _format_range(model.validation_error), "noise": _format_range(model.noise_std)}
        if model.has_log_link:
            lines["loss"] = f"{model.loss}, with a log link and power {model.power:g}"
    if model.validation:
        lines["validated for"] = model.validation
    lines |= {
        "units": f"{units:,} in {len(networks)} network{'s' * (len(networks) > 1)}",
        "trend": "linear" if any(network.slope is not None and network.slope.any() for network in networks) else "none",
        "warped": _format_list([names[column] for column in sorted(warped)]),
        **_describe_transforms(model.embedding, names),
        "categories": _format_list([names[j] for j in schema.categories]),
        "importances": _format_list(
            [f"{names[j]} {model.importances[j]:.0%}" for j in np.argsort(-model.importances, kind="stable")]
        ),
        "training rows": _describe_stored_rows(model.stored_rows),
        "stored labels": ", ".join(labelled_columns) or "none",
        "time": "unknown" if seconds is None else f"{seconds:.2g} s",
        "stopped": "; ".join(f"{stop} ({stops.count(stop)} of {len(stops)})" for stop in dict.fromkeys(stops)),
    }
    return Summary("\n".join(f"{label:15}{text}" for label, text in lines.items()))


def _describe_transforms(embedding: FeatureEncoder, names: list[str]) -> dict[str, str]:
    """The lines for those that the model has."""
    period_names = {period: name for name, period in CALENDAR_PERIODS.items()}
    cycles = []
    sentinels = []
    for transform in embedding.transforms:
        if isinstance(transform, Cycles):
            periods = ", ".join(period_names.get(period, f"period {period:g}") for period in transform.periods)
            cycles.append(f"{names[transform.columns[0]]} ({periods})")
        elif isinstance(transform, Sentinels):
            sentinels += [names[column] for column in transform.columns]
    lines = {"cycles": cycles and _format_list(cycles), "sentinels in": sentinels and _format_list(sentinels)}
    if (projection := embedding.projection) and len(projection.columns):
        correction = ", with scatter correction" * bool(projection.min_divisor)
        lines["projected"] = f"{len(projection.columns):,} collinear columns to {projection.axes.shape[1]}{correction}"
    return {label: str(text) for label, text in lines.items() if text}


def _describe_stored_rows(stored_rows: StoredRows | None) -> str:
    if stored_rows is None:
        return "unknown for a model from fastrbf 0.2 or earlier, so treat its files as the data"
    row_count = max(stored_rows.in_centers, stored_rows.elsewhere)
    return f"the model holds them ({row_count:,} found), so treat its files as the data" if row_count else "not held"


def _format_range(values: Floats | float) -> str:
    low = np.min(values)
    high = np.max(values)
    if np.isnan(low):
        return "unknown, since no rows were held out"
    return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g} over {np.size(values):,} outputs"


def _format_list(words: list[str]) -> str:
    more = f", and {len(words) - MAX_NAMES:,} more" if len(words) > MAX_NAMES else ""
    return ", ".join(words[:MAX_NAMES]) + more if words else "none"
