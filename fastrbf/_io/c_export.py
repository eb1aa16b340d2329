"""A fitted model as one C99 file."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyder
from numpy.typing import ArrayLike

from fastrbf._io.c_operations import format_operations
from fastrbf._io.c_template import CONTINUATION, PROJECTION, SOFTMAX, SOURCE, SUPPORT
from fastrbf._io.scores import Scores, compute_unit_arrays, format_legend
from fastrbf._io.single_precision import require_single_precision
from fastrbf._likelihoods.tweedie import MAX_LOG_MEAN
from fastrbf._model.continuation import END, START, Continuation
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._model.model import Model
from fastrbf._model.softmax_link import SoftmaxLink
from fastrbf._transforms.operations import Operation
from fastrbf._transforms.projection import LINEAR_SCORES, Projection
from fastrbf._transforms.warp import Warp
from fastrbf.activations import Activation
from fastrbf.network import RBFNetwork

# Each activation's value, and its slope given that `value`. p and q are its polynomials, and dp and dq their slopes.
FORMULAS = {
    "gaussian": ("exp(-t * t)", "-2 * t * value"),
    "exponential": ("exp(-t)", "-value"),
    "inverse_quadratic": ("1 / (1 + t * t)", "-2 * t * value * value"),
    "inverse_multiquadric": ("1 / sqrt(1 + t * t)", "-t * value * value * value"),
    "matern32": ("(1 + t) * exp(-t)", "-t * exp(-t)"),
    "matern52": ("(1 + t + t * t / 3) * exp(-t)", "-t * (1 + t) / 3 * exp(-t)"),
    "wendland": ("t < 1 ? pow(1 - t, 4) * (4 * t + 1) : 0", "t < 1 ? -20 * t * pow(1 - t, 3) : 0"),
    "thin_plate": ("t != 0 ? t * t * log(fabs(t)) : 0", "t != 0 ? t * (2 * log(fabs(t)) + 1) : 0"),
    "exp_polynomial": ("exp({p})", "value != 0 ? {dp} * value : 0"),
    "rational": ("{p} / {q}", "({dp} - value * {dq}) / {q}"),
}
MAX_SINGLE_LOG_MEAN = 87.0
# The unsigned type with the size of each dtype, and two of its IEEE 754 values.
BIT_PATTERNS = {
    "float64": {"bits": "uint64_t", "infinity": "0x7FF0000000000000u", "nan": "0x7FF8000000000000u"},
    "float32": {"bits": "uint32_t", "infinity": "0x7F800000u", "nan": "0x7FC00000u"},
}


class Definitions:
    """The constant arrays and generated functions of one file. Each method returns the C expression for its item."""

    def __init__(self, prefix: str, dtype: str) -> None:
        self.prefix = prefix
        self.dtype = dtype
        self.items: list[str] = []

    def define_array(self, values: ArrayLike | None, name: str | None = None) -> str:
        """Of size_t if the values are integers."""
        if values is None:
            return "NULL"
        values = np.ravel(values)
        is_integer = values.dtype.kind == "i"
        if not is_integer:
            limit = np.finfo(self.dtype).max  # in place of an infinite bound, which -ffast-math does not allow
            values = values.astype(np.float64).clip(-limit, limit).astype(self.dtype)
        name = f"{self.prefix}_{name or f'constants{len(self.items)}'}"
        numbers = ", ".join(map(str, values))
        lines = textwrap.fill(numbers, 104, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
        self.items.append(f"static const {'size_t' if is_integer else 'double'} {name}[] = {{\n{lines}\n}};\n")
        return name

    def define_operations(self, operations: Sequence[Operation], name: str) -> str:
        self.items.append(format_operations(f"{self.prefix}_{name}", operations, self.define_array))
        return f"{self.prefix}_{name}"

    def define_warp(self, warp: Warp | None, name: str) -> str:
        return self.define_operations(warp.to_operations(), name) if warp else "NULL"

    def define_activation(self, activation: Activation, name: str) -> str:
        self.items.append(_format_activation(f"{self.prefix}_{name}", activation))
        return f"{self.prefix}_{name}"


def generate_c_source(model: Model, feature_names: list[str] | None, prefix: str, dtype: str) -> str:
    if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z_]\w*", prefix, re.ASCII)):
        raise ValueError(f"prefix must be a C identifier, such as my_model, not {prefix!r}.")
    if dtype not in ("float64", "float32"):
        raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}.")
    if dtype == "float32":
        require_single_precision(model)
    scores = Scores.from_model(model)
    embedding = model.embedding
    definitions = Definitions(prefix, dtype)
    networks = [
        _define_network(definitions, network, offset, index) for index, (network, offset) in enumerate(scores.terms)
    ]
    for name in "loadings", "mean", "low", "high":
        definitions.define_array(getattr(scores, name), name)
    _define_feature_encoder(definitions, embedding)
    sizes = dict(prefix=prefix, d=len(embedding.schema.kinds), width=embedding.width, k=len(scores.mean))
    projection = embedding.projection or Projection(np.arange(embedding.width))
    sizes |= dict(transformed_width=embedding.transformed_width, kept_count=len(projection.kept))
    projection_statements = _define_projection(definitions, projection, sizes)
    link = _define_link(definitions, model.link, sizes) if model.link else ""
    continuation = _define_continuation(definitions, model.continuation, sizes) if model.continuation else ""
    max_log = MAX_LOG_MEAN if dtype == "float64" else MAX_SINGLE_LOG_MEAN
    source = SOURCE.substitute(
        sizes | BIT_PATTERNS[dtype],
        can_impute=int(len(embedding.draws) > 0),
        draw_count=len(embedding.draws),
        scores=len(scores.loadings),
        link=link,
        projection=projection_statements,
        inverse_link=f"exp(fmax(fmin(latent[o], {max_log}), -{max_log}))" if model.has_log_link else "latent[o]",
        inverse_link_derivative="value" if model.has_log_link else "1",
        continuation=continuation,
        data="\n".join(definitions.items),
        networks="\n".join(networks),
    )
    # The user's names go in last, so that they stay as they are.
    names = "".join(f" * {line}\n" for line in format_legend(model, feature_names))
    return (_convert_to_single_precision(source) if dtype == "float32" else source).replace("@names", names)


def _define_projection(definitions: Definitions, projection: Projection, sizes: dict[str, Any]) -> str:
    """Defines its arrays, and returns the C statements for its scores."""
    definitions.define_array(np.r_[projection.kept, 0], "kept")  # C has no empty arrays
    column_count, score_count = projection.axes.shape
    if not column_count:
        return ""
    definitions.define_array(projection.columns, "projected")
    definitions.define_array(projection.axes, "axes")
    return PROJECTION.substitute(
        sizes,
        column_count=column_count,
        score_count=score_count,
        linear_count=LINEAR_SCORES if projection.min_divisor else score_count,
        min_divisor=float(projection.min_divisor),
    )


def _define_link(definitions: Definitions, link: SoftmaxLink, sizes: dict[str, Any]) -> str:
    """Defines its arrays, and returns the C statements that apply it."""
    definitions.define_array(link.prior, "prior")
    definitions.define_array(link.neutral, "neutral")
    definitions.define_array(np.column_stack([link.frame.shift, link.frame.scale, link.ramp]), "box")
    statements = ""
    if support := link.support:
        for name in "points", "metric", "box":
            definitions.define_array(getattr(support, name), f"support_{name}")
        statements = SUPPORT.substitute(
            sizes, point_count=len(support.points), radius=support.radius, ramp=support.ramp
        )
    return SOFTMAX.substitute(
        sizes, box_warp=definitions.define_warp(link.frame.encoder, "box_warp"), support=statements
    )


def _define_continuation(definitions: Definitions, continuation: Continuation, sizes: dict[str, Any]) -> str:
    """Defines its arrays, and returns the C statements that apply it."""
    for name in "columns", "box", "slopes":
        definitions.define_array(getattr(continuation, name), f"continued_{name}")
    return CONTINUATION.substitute(
        sizes, column_count=len(continuation.columns), start=START, end=END, length=END - START
    )


def _convert_to_single_precision(source: str) -> str:
    """With no double left, since a microcontroller would emulate it."""
    source = re.sub(r"\b(asinh|cos|exp|fabs|floor|fmax|fmin|hypot|log|pow|sin|sqrt)(?=\()", r"\1f", source)
    source = re.sub(r"\b\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)\b", r"\g<0>f", source)
    return re.sub(r"\bdouble\b", "float", source)


def _define_network(definitions: Definitions, network: RBFNetwork, offset: int, index: int) -> str:
    """Returns the initialiser of its struct."""
    origin, centers, widths = compute_unit_arrays(network)
    arrays = {
        "origin": origin,
        "transform": network.transform,
        "slope": network.slope,
        "centers": centers,
        "widths": widths,
        "coef": network.coef,
        "intercept": network.intercept,
    }
    members = [
        f"{network.n_units}, {offset}, {network.coef[0].size}",
        definitions.define_activation(network.activation, f"sigma{index}"),
        definitions.define_warp(network.encoder, f"warp{index}"),
        *(definitions.define_array(values, f"{name}{index}") for name, values in arrays.items()),
    ]
    return f"    {{{', '.join(members)}}},"


def _define_feature_encoder(definitions: Definitions, embedding: FeatureEncoder) -> None:
    column_count = len(embedding.schema.kinds)
    definitions.define_operations(embedding.operations, "encode")
    definitions.define_operations(embedding.unknown_operations, "find_unknown")
    sources = np.zeros(embedding.transformed_width, np.intp)
    for operation in embedding.operations:
        inputs, outputs = np.broadcast_arrays(operation.inputs, operation.outputs)
        sources[outputs] = inputs
    definitions.define_array(sources, "sources")
    definitions.define_array(
        np.isin(np.arange(column_count), embedding.schema.categories).astype(np.intp), "is_category"
    )
    draws = embedding.draws if len(embedding.draws) else np.zeros((1, column_count))  # C has no empty arrays
    definitions.define_array(np.nan_to_num(draws), "draws")
    definitions.define_array(np.isnan(draws), "draws_missing")


def _format_activation(name: str, activation: Activation) -> str:
    p, q = activation._polynomials
    polynomials = {
        "p": _format_polynomial(p),
        "q": _format_polynomial(q),
        "dp": _format_polynomial(polyder(p)),
        "dq": _format_polynomial(polyder(q)),
    }
    value, slope = (formula.format(**polynomials) for formula in FORMULAS[activation.name])
    return (
        f"static double {name}(double distance, double *slope)\n{{\n"
        f"    double t = distance + {activation.threshold!r}, value = {value};\n"
        f"    *slope = {slope};\n    return value;\n}}\n"
    )


def _format_polynomial(coefficients: ArrayLike) -> str:
    numbers = np.ravel(coefficients).tolist()
    return "(" + " + t * (".join(map(repr, numbers)) + ")" * len(numbers)
