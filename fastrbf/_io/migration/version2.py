"""The migration of a saved model from format version 2 to version 3."""

from typing import Any

from fastrbf._input.columns import Kind
from fastrbf._io.fields import (
    Record,
    read_array,
    read_choice,
    read_field,
    read_items,
    read_optional,
    read_part,
    read_parts,
    require,
)

LINK_KEYS = "classes", "classes_dtype", "prior", "baseline", "anchors", "frame", "ramp"


def migrate(document: Record) -> Record:
    model = read_part(document, "model", _migrate_model, read_field(document, "feature_names"))
    if read_choice(document, "estimator", ("regressor", "classifier")) == "classifier":
        model = read_part({"model": model}, "model", _migrate_classifier)
    params = read_part(document, "params", _migrate_parameters)
    params = params | {"monotonic_cst": None, "periodic_features": None, "preset": "balanced"}
    params |= {} if model["link"] else {"power": "auto"}
    model |= {"loss": params.get("loss", "squared_error" if model["link"] is None else "log_loss")}
    return document | {"version": 3, "model": model, "params": params}


def _migrate_model(record: Record, feature_names: Any) -> Record:
    embedding = read_part(record, "embedding", _migrate_embedding, feature_names)
    added: Record = {
        "embedding": embedding,
        "link": None,
        "stored_rows": None,
        "validation": None,
        "continuation": None,
        "ordinary_weight": 1,
        "power": 0,
        "observations": [],
        "monotonicity": None,
    }
    if "error_bars" in record:  # which a classifier did not have
        added["error_bars"] = [*read_parts(record, "error_bars", lambda item: item | {"name": "reference"})]
    return record | added


def _migrate_classifier(record: Record) -> Record:
    """It had a record of its own. Now its members are one component, and the rest is the link."""
    link = {key: read_field(record, key) for key in LINK_KEYS}
    link |= {"neutral": link["prior"], "support": None}  # it shrank toward the prior, and only beyond its box
    error = read_field(record, "validation_error")
    component: Record = {"offset": 0, "intercept": 0, "slope": None, "corrections": []}
    no_limits = [None] * len(read_field(record, "classes", list))
    return record | {
        "components": [component | {"members": read_field(record, "members"), "error": error}],
        "loadings": None,
        "shared": [],
        "remainder": [],
        "low": no_limits,
        "high": no_limits,
        "bounds_intervals": False,
        "error_bars": [],
        "validation_error": [error],
        "flat": False,
        "link": link,
    }


def _migrate_parameters(record: Record) -> Record:
    return record if record.get("init") is None else record | {"init": read_part(record, "init", _migrate_network)}


def _migrate_network(record: Record) -> Record:
    return record | {"encoder": read_optional(record, "encoder", _migrate_encoder)}


def _migrate_encoder(record: Record) -> Record:
    return record | {"embedding": read_optional(record, "embedding", _migrate_embedding, None)}


def _migrate_embedding(record: Record, feature_names: Any) -> Record:
    """Its `fill`, `flag_of`, `knows_gaps` and `lookups` become a list of transforms."""
    schema = read_part(record, "schema", _migrate_schema, feature_names)
    numeric = [column for column, kind in enumerate(schema["kinds"]) if kind != Kind.CATEGORY]
    categories = [column for column, kind in enumerate(schema["kinds"]) if kind == Kind.CATEGORY]
    fill = read_array(record, "fill", len(numeric)).tolist()
    knows_missing = (read_array(record, "knows_gaps", len(numeric)) > 0).tolist()
    transforms = [{"name": "imputation", "columns": numeric, "fill": fill, "knows_missing": knows_missing}]
    flag_of = read_array(record, "flag_of", len(numeric), minimum=-1)
    require(all(flag_of < len(numeric)), "flag_of names more flags than there are columns")
    if flagged := [column for column, index in zip(numeric, flag_of, strict=True) if index >= 0]:
        indicator_index = flag_of[flag_of >= 0].tolist()
        transforms.append({"name": "missing_indicators", "columns": flagged, "indicator_index": indicator_index})
    lookups = read_items(record, "lookups")
    require(len(lookups) == len(categories), f"there must be {len(categories)} lookups")
    for key, column in zip(lookups, categories, strict=True):
        transforms += read_part(lookups, key, _migrate_lookup, column)
    return record | {"schema": schema, "transforms": transforms, "projection": None}


def _migrate_lookup(record: Record, column: int) -> list[Record]:
    """A category without numbers needs no transform."""
    table = read_array(record, "table", None, None)
    seen = (read_array(record, "seen", len(table)) > 0).tolist()
    lookup = {"name": "category_lookup", "columns": [column], "table": table.tolist(), "seen": seen}
    return [lookup] if table.size else []


def _migrate_schema(record: Record, feature_names: Any) -> Record:
    has_time_zone = [None] * len(read_field(record, "kinds", list))
    return record | {"has_time_zone": has_time_zone, "names": feature_names, "has_rounded_integers": True}
