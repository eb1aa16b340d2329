"""Models as JSON. docs/file-format.md describes the format; a change to it needs a new version and a migration."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrbf import activations
from fastrbf._data.parameters import check_parameters, read_noise_stds
from fastrbf._data.weights import compute_rms
from fastrbf._input.columns import Label
from fastrbf._io.fields import (
    Record,
    prefix_error_path,
    read_array,
    read_choice,
    read_field,
    read_number,
    read_part,
    read_parts,
    require,
)
from fastrbf._io.files import write_file
from fastrbf._io.records import UncertaintyReaders, read_activation, read_model, read_network
from fastrbf._model.model import Model
from fastrbf._model.observations import Observations
from fastrbf._model.softmax_link import SoftmaxLink
from fastrbf._model.uncertainty import PredictiveUncertainty
from fastrbf._solver.result import Result, Stop
from fastrbf._transforms.base import Transform
from fastrbf._types import Floats

VERSION = 3
COLUMN_DICTS = "monotonic_cst", "periodic_features"  # parameters whose keys may be positions, which JSON's cannot

Contents = tuple[Record, Model, tuple[Result, ...], list[str] | None]


def write_model(
    path: str | os.PathLike[str],
    params: Record,
    model: Model,
    results: tuple[Result, ...],
    names: list[str] | None,
) -> None:
    check_parameters(params)  # or the file would not load
    document = {
        "format": "fastrbf",
        "version": VERSION,
        "estimator": "classifier" if model.link else "regressor",
        "params": {name: _serialize_parameter(name, value) for name, value in params.items()},
        "feature_names": names,
        "model": model,
        "results": [
            {"loss": result.loss, "seconds": result.seconds, "stop": result.stop.name, "kept": result.kept}
            for result in results
        ],
    }
    write_file(
        path, json.dumps(document, default=_serialize_value, allow_nan=False, separators=(",", ":")).encode() + b"\n"
    )


def _serialize_parameter(name: str, value: Any) -> Any:
    if name == "class_weight" and isinstance(value, dict):
        return list(value.items())  # since JSON's keys can only be text
    if name == "noise" and np.ndim(value):  # a row's noise is often a function of its target, which must not leak
        return compute_rms(read_noise_stds(value))
    if name in COLUMN_DICTS and isinstance(value, dict):
        return {"pairs": list(value.items())}
    if name in ("categorical_features", "monotonic_cst"):
        return np.asarray(value).tolist()
    return _replace_infinity(value) if name in ("max_time", "bound") else value


def _replace_infinity(limit: Any) -> Any:
    """None means no limit too."""
    if isinstance(limit, tuple | list):
        return list(map(_replace_infinity, limit))
    return None if limit in (np.inf, -np.inf) else limit


def _serialize_value(value: Any) -> Any:
    """A value that `json` does not know, as one that it does. JSON has no NaN or infinity, so those become null."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "biuf":
        return _serialize_labels(np.asarray(value))
    if isinstance(value, np.ndarray | np.generic):
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and _is_whole(value):
            return value.astype(np.int64).tolist()  # which are shorter
        return np.where(np.isfinite(np.asarray(value)), value, np.array(None)).tolist()
    if isinstance(value, np.random.RandomState):
        return None
    if not dataclasses.is_dataclass(value):
        raise _create_label_error(value)
    record = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name[0] != "_"}
    record |= {key: None for key, item in record.items() if isinstance(item, float) and not np.isfinite(item)}
    if isinstance(value, SoftmaxLink):
        record["classes_dtype"] = "T" if value.classes.dtype.kind == "T" else value.classes.dtype.str
    return (
        {"name": value.name} | record
        if isinstance(value, activations.Activation | Transform | PredictiveUncertainty | Observations)
        else record
    )


def _serialize_labels(labels: NDArray[Any]) -> Any:
    """In a form from which `np.array(form, dtype)` restores them."""
    if labels.dtype.kind == "m":
        return labels.astype(np.int64).tolist()
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, "latin-1").tolist()
    if labels.dtype.kind == "M":
        return labels.astype(str).tolist()
    for label in labels.ravel():
        if isinstance(label, np.timedelta64) or not isinstance(label, Label | np.number | np.bool_):
            raise _create_label_error(label)
    return labels.tolist()


def _create_label_error(label: object) -> ValueError:
    return ValueError(
        f"A file can hold labels that are text, numbers, booleans, or NumPy dates or durations, but not {label!r}."
    )


def _is_whole(values: Floats) -> bool:
    return bool(np.all((np.abs(values) < 2**53) & (values == np.round(values))))


def read_document(path: str | os.PathLike[str]) -> Record:
    """The JSON of a file of this format version or an earlier one."""
    content = Path(path).read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON, so it is truncated or not a fastrbf model: {error}") from None
    if not isinstance(document, dict) or document.get("format") != "fastrbf":
        raise ValueError(f'{path} is not a fastrbf model: it lacks "format": "fastrbf".')
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"{path} has format version {version}, newer than this fastrbf's {VERSION}. Upgrade fastrbf.")
    return document


def read_contents(document: Record, uncertainty_readers: UncertaintyReaders) -> Contents:
    """From a document of the current format version."""
    is_classifier = read_choice(document, "estimator", ("regressor", "classifier")) == "classifier"
    model = read_part(document, "model", read_model, uncertainty_readers)
    require(is_classifier == bool(model.link), "the estimator must be a classifier if and only if the model has a link")
    d = len(model.importances)
    names = read_field(document, "feature_names")
    named = isinstance(names, list) and len(names) == d and all(isinstance(name, str) for name in names)
    require(names is None or named, f"feature_names must be {d} strings")
    require(
        names is None or tuple(names) == model.embedding.schema.names, "feature_names differ from the schema's names"
    )
    return (
        read_part(document, "params", _read_parameters),
        model,
        read_parts(document, "results", _read_result, required=True),
        names,
    )


def _read_parameters(record: Record) -> Record:
    params = dict(record)
    if isinstance(params.get("activation"), dict):
        params["activation"] = read_part(record, "activation", read_activation)
    if params.get("init") is not None:
        params["init"] = read_part(record, "init", read_network)
    if isinstance(params.get("class_weight"), list):
        with prefix_error_path("class_weight"):
            params["class_weight"] = dict(params["class_weight"])
    for name in COLUMN_DICTS:
        if isinstance(params.get(name), dict):
            with prefix_error_path(name):
                params[name] = dict(read_field(params[name], "pairs", list))
    if isinstance(params.get("bound"), list):
        params["bound"] = tuple(params["bound"])
    return params


def _read_result(record: Record) -> Result:
    loss = read_array(record, "loss", None, null=np.nan)
    stop = Stop[read_choice(record, "stop", Stop.__members__)]
    return Result(loss, read_number(record, "seconds"), stop, read_field(record, "kept", bool))
