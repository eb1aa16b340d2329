"""From a saved file's JSON records to a model, checking every shape and range on the way."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from fastrbf import activations
from fastrbf._input.columns import Kind, Label
from fastrbf._input.levels import sort_labels
from fastrbf._input.schema import Schema
from fastrbf._io.fields import (
    Record,
    prefix_error_path,
    read_array,
    read_choice,
    read_field,
    read_items,
    read_number,
    read_numbers,
    read_optional,
    read_part,
    read_parts,
    require,
)
from fastrbf._model.continuation import Continuation
from fastrbf._model.covariance import Covariance
from fastrbf._model.encoder import Encoder
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._model.model import Component, Member, Model, SharedPart, StoredRows, Validation
from fastrbf._model.monotonicity import Monotonicity
from fastrbf._model.observations import CountObservations, Observations, PositiveObservations, ZeroInflatedObservations
from fastrbf._model.softmax_link import ClassSupport, SoftmaxLink
from fastrbf._model.uncertainty import PredictiveUncertainty, Standardizer
from fastrbf._transforms.base import Transform
from fastrbf._transforms.imputation import Imputation
from fastrbf._transforms.projection import LINEAR_SCORES, Projection
from fastrbf.network import RBFNetwork

FAMILIES = activations.NAMED | {kind.name: kind for kind in (activations.ExpPolynomial, activations.Rational)}
OBSERVATIONS: dict[str, type[Observations]] = {
    kind.name: kind for kind in (PositiveObservations, CountObservations, ZeroInflatedObservations)
}
POSITIVE = 1e-300

type UncertaintyReaders = dict[str, Callable[[Record, int], PredictiveUncertainty]]  # by the name of the kind


def read_model(record: Record, uncertainty_readers: UncertaintyReaders) -> Model:
    importances = read_array(record, "importances", None)
    low = read_array(record, "low", None, null=-np.inf)
    high = read_array(record, "high", len(low), null=np.inf)
    embedding = read_part(record, "embedding", _read_embedding)
    require(len(embedding.schema.kinds) == len(importances), "importances must have one number for each column")
    d = embedding.width
    k = len(low)
    link = read_optional(record, "link", _read_link, d, k)
    components = read_parts(record, "components", _read_component, d, (k,) if link and k > 2 else (), required=True)
    loadings = None if read_field(record, "loadings") is None else read_array(record, "loadings", len(components), k)
    shared = read_parts(record, "shared", _read_shared_part, d, k)
    remainder = read_parts(record, "remainder", read_network, d, (k,))
    uncertainties = read_parts(record, "error_bars", _read_uncertainty, d, uncertainty_readers)
    flat = read_field(record, "flat", bool)
    strict = read_field(record, "bounds_intervals", bool)
    count = 1 if link else k
    require(loadings is not None or len(components) == count, f"its link and loadings require {count} components")
    continuation = read_optional(record, "continuation", _read_continuation, d, k)
    is_plain = loadings is None and not (remainder or uncertainties or continuation)
    require(not link or is_plain, "a model with a link has no loadings, remainder, error_bars or continuation")
    require([len(item.noise) for item in uncertainties] in ([], [k], [1] * k), f"error_bars must cover all {k} outputs")
    require(loadings is not None or not shared, "a shared part needs loadings")
    is_coupled = len(components) == k and not (shared or remainder)
    require(loadings is None or is_coupled or len(uncertainties) <= 1, "a field's outputs must share their error_bars")
    power = read_number(record, "power", minimum=0)
    observations = read_parts(record, "observations", _read_observations)
    require(not (power and link), "a model with a link must have a power of 0")
    require(len(observations) == len(uncertainties) * bool(power), "observations must match power and error_bars")
    require(len(observations) in (0, k), f"observations must cover all {k} outputs")
    require(not flat or k == 1, f"flat must be false for {k} outputs")
    require(all(low <= high), "low is above high")
    validation_error = read_array(record, "validation_error", count, null=np.nan)
    return Model(
        embedding,
        components,
        loadings,
        shared,
        remainder,
        low,
        high,
        strict,
        uncertainties,
        validation_error,
        importances,
        flat,
        link,
        read_optional(record, "stored_rows", _read_stored_rows),
        None
        if read_field(record, "validation") is None
        else Validation(read_choice(record, "validation", list(Validation))),
        read_number(record, "ordinary_weight", minimum=POSITIVE),
        continuation,
        read_field(record, "loss", str),
        power,
        observations,
        read_optional(record, "monotonicity", _read_monotonicity, d),
    )


def _read_monotonicity(record: Record, d: int) -> Monotonicity:
    signs = read_array(record, "signs", d)
    box = read_array(record, "box", 2, d)
    require(set(signs) <= {-1, 0, 1} and all(box[0] <= box[1]), "signs must be -1, 0 or 1, and box must ascend")
    return Monotonicity(signs, box)


def _read_observations(record: Record) -> Observations:
    kind = OBSERVATIONS[read_choice(record, "name", OBSERVATIONS)]
    numbers = {field.name: read_number(record, field.name, minimum=0) for field in dataclasses.fields(kind)}
    require(
        numbers.get("power", 1) < 2 and numbers.get("reference_mean", 1) > 0, "power or reference_mean is out of range"
    )
    return kind(**numbers)


def _read_continuation(record: Record, d: int, k: int) -> Continuation:
    columns = read_array(record, "columns", None)
    require(set(columns) <= set(range(d)) and all(np.diff(columns) > 0), f"columns must be ascending, and below {d}")
    box = read_array(record, "box", 2, len(columns))
    require(all(box[0] < box[1]), "box must have its lower limits first")
    return Continuation(columns.astype(np.intp), box, read_array(record, "slopes", 2, len(columns), k))


def _read_class_support(record: Record, d: int) -> ClassSupport:
    return ClassSupport(
        read_array(record, "points", None, d),
        read_array(record, "metric", d, minimum=0),
        read_number(record, "radius", minimum=0),
        read_number(record, "ramp", minimum=POSITIVE),
    )


def _read_link(record: Record, d: int, k: int) -> SoftmaxLink:
    labels = read_field(record, "classes", list)
    dtype = read_field(record, "classes_dtype", str)
    with prefix_error_path("classes or classes_dtype"):
        is_bytes = np.dtype(dtype).kind == "S"
        classes = np.array([str(label).encode("latin-1") for label in labels] if is_bytes else labels, dtype=dtype)
        require(classes.shape == (k,) and k >= 2, "classes must be a list of two or more labels, one for each of low")
        require(_are_ascending(list(classes)), "classes must be distinct and in ascending order")
    return SoftmaxLink(
        classes,
        read_array(record, "prior", k),
        read_array(record, "baseline", k),
        read_array(record, "anchors", None, d),
        read_part(record, "frame", read_standardizer, d),
        read_array(record, "ramp", d, minimum=POSITIVE),
        read_array(record, "neutral", k),
        read_optional(record, "support", _read_class_support, d),
    )


def _read_stored_rows(record: Record) -> StoredRows:
    return StoredRows(
        int(read_number(record, "in_centers", minimum=0)), int(read_number(record, "elsewhere", minimum=0))
    )


def read_network(record: Record, d: int | None = None, outputs: tuple[int, ...] = ()) -> RBFNetwork:
    centers = read_array(record, "centers", None, d)
    network = RBFNetwork(
        centers,
        read_numbers(record, "widths"),
        read_numbers(record, "coef"),
        read_part(record, "activation", read_activation),
        read_numbers(record, "intercept"),
        None if read_field(record, "transform") is None else read_numbers(record, "transform"),
        slope=None if read_field(record, "slope") is None else read_numbers(record, "slope"),
        encoder=read_optional(record, "encoder", _read_encoder, centers.shape[1]),
    )
    require(
        d is None or network.coef.shape[1:] == outputs, f"a network's coef has the wrong shape, {network.coef.shape}"
    )
    return network


def read_activation(record: Record) -> activations.Activation:
    family = FAMILIES[read_choice(record, "name", FAMILIES)]
    # All but the threshold are the coefficients of polynomials.
    lists = {item.name for item in dataclasses.fields(family)} - {"threshold"}
    polynomials = {key: read_array(record, key, None).tolist() for key in sorted(lists)}
    return family(**polynomials, threshold=read_number(record, "threshold"))


def _read_encoder(record: Record, d: int) -> Encoder:
    columns = read_array(record, "columns", None, minimum=0)
    require(set(columns) <= set(range(d)), f"an encoder's columns must be among the {d} features")
    origin = read_array(record, "origin", len(columns))
    knee = read_array(record, "knee", len(columns), minimum=POSITIVE)
    embedding = read_optional(record, "embedding", _read_embedding)
    require(embedding is None or embedding.width == d, f"an encoder's embedding must have {d} columns")
    return Encoder(columns.astype(np.intp), origin, knee, embedding)


def _read_schema(record: Record) -> Schema:
    listed = read_items(record, "kinds")
    levels = read_field(record, "levels", list)
    kinds = tuple(Kind(read_choice(listed, key, list(Kind))) for key in listed)
    are_labels = all(
        isinstance(labels, list) and all(isinstance(label, Label | None) for label in labels) for labels in levels
    )
    require(len(kinds) == len(levels) > 0 and are_labels, "levels must have a list of labels for each of the kinds")
    for index, labels in enumerate(levels):
        # A level's index is its row in the lookup table, so another order would swap predictions.
        stored_labels = [label for label in labels if label is not None]
        require(_are_ascending(stored_labels), f"levels[{index}] must be distinct and in ascending order")
    has_time_zone = read_field(record, "has_time_zone", list)
    are_flags = all(isinstance(flag, bool | None) for flag in has_time_zone)
    require(
        are_flags and len(has_time_zone) == len(kinds),
        "has_time_zone must be true, false or null for each of the kinds",
    )
    names = read_field(record, "names")
    are_names = isinstance(names, list) and len(names) == len(kinds) and all(isinstance(name, str) for name in names)
    require(names is None or are_names, "names, like feature_names, must have a string for each of the kinds")
    return Schema(
        kinds,
        tuple(map(tuple, levels)),
        tuple(has_time_zone),
        names and tuple(names),
        read_field(record, "has_rounded_integers", bool),
    )


def _are_ascending(labels: list[Any]) -> bool:
    return labels == sort_labels(set(labels))


def _read_transform(record: Record, schema: Schema) -> Transform:
    """By the declarations of its class's fields."""
    transform_class = Transform.classes[read_choice(record, "name", Transform.classes)]
    arrays = {}
    for declared in dataclasses.fields(transform_class):
        values = read_array(record, declared.name, *[None] * declared.metadata["ndim"])
        arrays[declared.name] = values.astype(declared.metadata["dtype"])
        require(np.array_equal(arrays[declared.name], values), f"{declared.name} holds a number of the wrong type")
    transform = transform_class(**arrays)
    column_count = len(schema.kinds)
    require(set(transform.columns) <= set(range(column_count)), f"columns must be among the {column_count} of X")
    inconsistency = transform.find_inconsistency(schema)
    require(inconsistency is None, str(inconsistency))
    return transform


def _read_embedding(record: Record) -> FeatureEncoder:
    schema = read_part(record, "schema", _read_schema)
    transforms = read_parts(record, "transforms", _read_transform, schema, required=True)
    require(isinstance(transforms[0], Imputation), "transforms must begin with the imputation")
    d = len(schema.kinds)
    draws = read_array(record, "draws", None, d, null=np.nan) if read_field(record, "draws", list) else np.empty((0, d))
    require(not (draws[:, schema.categories] < 0).any(), "draws has a negative code")
    width = sum(transform.width for transform in transforms)
    return FeatureEncoder(schema, transforms, draws, read_optional(record, "projection", _read_projection, width))


def _read_projection(record: Record, width: int) -> Projection:
    kept = read_numbers(record, "kept")
    columns = read_numbers(record, "columns")
    for indices in kept, columns:
        are_valid = indices.ndim == 1 and set(indices) <= set(range(width)) and all(np.diff(indices) > 0)
        require(are_valid, f"kept and columns must be ascending, and below {width}")
    axes = read_array(record, "axes", len(columns), None) if len(columns) else np.empty((0, 0))
    min_divisor = read_number(record, "min_divisor", minimum=0)
    require(not min_divisor or axes.shape[1] > LINEAR_SCORES, f"min_divisor needs over {LINEAR_SCORES} axes")
    require(len(kept) + axes.size > 0, "kept and axes are both empty")
    return Projection(kept.astype(np.intp), columns.astype(np.intp), axes, min_divisor)


def _read_component(record: Record, d: int, outputs: tuple[int, ...]) -> Component:
    members = read_parts(record, "members", _read_member, d, outputs, required=True)
    slope = None if read_field(record, "slope") is None else read_array(record, "slope", d, *outputs)
    corrections = read_parts(record, "corrections", read_network, d, outputs)
    error = read_number(record, "error", null=np.nan)
    return Component(
        members, read_number(record, "offset"), read_number(record, "intercept"), slope, corrections, error
    )


def _read_shared_part(record: Record, d: int, k: int) -> SharedPart:
    outputs = read_array(record, "outputs", None)
    require(set(outputs) <= set(range(k)) and all(np.diff(outputs) > 0), f"outputs must be ascending, and below {k}")
    loadings = read_array(record, "loadings", None, len(outputs))
    count = len(outputs)
    networks = read_parts(record, "networks", read_network, d, (len(loadings),), required=True)
    return SharedPart(
        outputs.astype(np.intp),
        networks,
        loadings,
        read_array(record, "scale", count),
        read_array(record, "mean", count),
    )


def _read_member(record: Record, d: int, outputs: tuple[int, ...]) -> Member:
    share = read_number(record, "share", minimum=0)
    optimism = read_number(record, "optimism", minimum=0)
    error = read_number(record, "error", null=np.nan)
    covariance = read_optional(record, "covariance", read_covariance, d)
    network = read_part(record, "network", read_network, d, outputs)
    kind = (read_field(record, name, bool) for name in ("distilled", "latticed"))
    return Member(network, share, error, optimism, covariance, *kind)


def read_covariance(record: Record, d: int) -> Covariance:
    amplitudes = read_array(record, "amplitudes", None, minimum=POSITIVE)
    require(len(amplitudes) > 0, "amplitudes is empty")
    widths = read_array(record, "widths", len(amplitudes), d, minimum=0)
    slopes = read_array(record, "slopes", d, minimum=0)
    constant, nugget, noise = (read_number(record, key, minimum=0) for key in ("constant", "nugget", "noise"))
    return Covariance(
        read_part(record, "activation", read_activation), amplitudes, widths, constant, slopes, nugget, noise
    )


def read_standardizer(record: Record, d: int) -> Standardizer:
    shift = read_array(record, "shift", d)
    scale = read_array(record, "scale", d, minimum=POSITIVE)
    return Standardizer(read_optional(record, "encoder", _read_encoder, d), shift, scale)


def _read_uncertainty(record: Record, d: int, readers: UncertaintyReaders) -> PredictiveUncertainty:
    return readers[read_choice(record, "name", readers)](record, d)
