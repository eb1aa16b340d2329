"""A fitted model as an ONNX graph in float64, from the codes of the user's columns to the predictions."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from fastrbf._io.onnx_graph import DOUBLE, Graph, Tensor, create_integers
from fastrbf._io.onnx_operations import build_operations, build_projection
from fastrbf._io.scores import Scores, compute_unit_arrays, format_legend
from fastrbf._likelihoods.tweedie import MAX_LOG_MEAN
from fastrbf._model import uncertainty
from fastrbf._model.continuation import END, START, Continuation
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._model.model import Model
from fastrbf._model.softmax_link import SoftmaxLink
from fastrbf._transforms.warp import Warp
from fastrbf.activations import Activation
from fastrbf.network import RBFNetwork


def generate_onnx_model(model: Model, feature_names: list[str] | None) -> bytes:
    graph = Graph()
    scores = Scores.from_model(model)
    embedding = model.embedding
    count, k = scores.loadings.shape

    def sum_networks(Z: Tensor) -> Tensor:
        terms = (
            _evaluate_network(network, Z) @ np.eye(network.coef[0].size, count, offset)
            for network, offset in scores.terms
        )
        total = reduce(Tensor.__add__, terms)
        return _compute_probabilities(model.link, Z, total) if model.link else total @ scores.loadings + scores.mean

    def compute_outputs(Z: Tensor) -> Tensor:
        continuation = model.continuation
        latent = _continue_linearly(continuation, sum_networks, Z, embedding.width) if continuation else sum_networks(Z)
        return latent.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN).apply("Exp") if model.has_log_link else latent

    result = _average_over_draws(embedding, compute_outputs, Tensor(graph, "X"), k).clip(scores.low, scores.high)
    flat = model.flat
    name = "probabilities" if model.link else "y"
    result = result.apply("Squeeze", create_integers(1)) if flat else result
    doc = "\n".join(format_legend(model, feature_names))
    return graph.serialize(len(embedding.schema.kinds), result, name, [] if flat else [k], doc)


def _average_over_draws(embedding: FeatureEncoder, function: Callable[[Tensor], Tensor], X: Tensor, k: int) -> Tensor:
    """As `FeatureEncoder.average`. `function` gets the rows, and then the completions of those with unknown values."""
    graph = X.graph
    draw_count, column_count = embedding.draws.shape
    if not draw_count:
        return function(X)
    is_unknown = build_operations(embedding.unknown_operations, X, column_count)
    has_unknown = is_unknown.apply("ReduceMax", axes=[1], keepdims=0).apply("Greater", 0)
    rows = X.apply("Compress", has_unknown, axis=0).apply("Unsqueeze", create_integers(1))
    masks = is_unknown.apply("Compress", has_unknown, axis=0).apply("Unsqueeze", create_integers(1))
    completions = graph("Where", masks.apply("Greater", 0), embedding.draws, rows).apply("Flatten", axis=2)
    U = build_operations(embedding.operations, graph("Concat", X, completions, axis=0), embedding.transformed_width)
    results = function(build_projection(embedding.projection, U) if embedding.projection else U)
    row_count = X.apply("Shape", end=1)
    at_rows = results.apply("Slice", create_integers(0), row_count, create_integers(0))
    at_completions = results.apply("Slice", row_count, create_integers(1 << 62), create_integers(0))
    shape = graph("Concat", rows.apply("Shape", end=1), create_integers(draw_count, k), axis=0)
    sums = at_completions.apply("Reshape", shape, allowzero=1).apply("ReduceSum", create_integers(1), keepdims=0)
    return at_rows.apply("ScatterND", has_unknown.apply("NonZero").apply("Transpose"), sums / draw_count)


def _continue_linearly(continuation: Continuation, function: Callable[[Tensor], Tensor], Z: Tensor, d: int) -> Tensor:
    """As `Continuation.evaluate`."""
    low, high = continuation.box
    values = Z.select_columns(continuation.columns)
    edges = values.clip(low, high)
    excess = (values - edges).clip(-END * (high - low), END * (high - low))
    t = ((excess.apply("Abs") / (high - low) - START) / (END - START)).clip(0, 1)
    factor = 1 + t * t * t * (t * (t * -6 + 15) - 10)
    mapped = Z.graph("Where", t.apply("Greater", 0), edges + excess * factor, values)
    positions = np.arange(d)
    positions[continuation.columns] = d + np.arange(len(continuation.columns))
    result = function(Z.graph("Concat", Z, mapped, axis=1).select_columns(positions))
    remainder = values - mapped
    below, above = continuation.slopes
    return result + remainder.clip(-np.inf, 0) @ below + remainder.clip(0, np.inf) @ above


def _apply_warp(warp: Warp | None, Z: Tensor, d: int) -> Tensor:
    return Z if warp is None else build_operations(warp.to_operations(), Z, d, passes_through=True)


def _evaluate_network(network: RBFNetwork, X: Tensor) -> Tensor:
    """(n, outputs). Distances are summed a column at a time, so that nothing is (n, N, d)."""
    U = _apply_warp(network.encoder, X, network.n_features)
    origin, centers, widths = compute_unit_arrays(network)
    Z = U if network.transform is None else (U - origin) @ network.transform.T
    offsets = [
        (Z.select_columns([k]) - centers[:, k]) * widths[:, k]
        for k in np.flatnonzero(widths.any(axis=0)).tolist() or [0]
    ]
    distances = reduce(Tensor.__add__, (offset * offset for offset in offsets)).apply("Sqrt").clip(0, 1e30)
    total = (
        _evaluate_activation(network.activation, distances) @ network.coef.reshape(network.n_units, -1)
        + network.intercept
    )
    return total if network.slope is None else total + U @ network.slope.reshape(network.n_features, -1)


def _evaluate_activation(activation: Activation, distances: Tensor) -> Tensor:
    t = distances + activation.threshold
    p, q = activation._polynomials

    def evaluate_polynomial(coefficients: ArrayLike) -> Tensor:
        return reduce(lambda total, coefficient: total * t + coefficient, np.ravel(coefficients)[::-1], t * 0)

    formulas: dict[str, Callable[[], Tensor]] = {
        "gaussian": lambda: (-t * t).apply("Exp"),
        "exponential": lambda: (-t).apply("Exp"),
        "inverse_quadratic": lambda: 1 / (1 + t * t),
        "inverse_multiquadric": lambda: 1 / (1 + t * t).apply("Sqrt"),
        "matern32": lambda: (1 + t) * (-t).apply("Exp"),
        "matern52": lambda: (1 + t + t * t / 3) * (-t).apply("Exp"),
        "wendland": lambda: (-t + 1).clip(0, np.inf).apply("Pow", 4) * (4 * t + 1),
        "thin_plate": lambda: t * t * t.apply("Abs").clip(1e-300, np.inf).apply("Log"),
        "exp_polynomial": lambda: evaluate_polynomial(p).apply("Exp"),
        "rational": lambda: evaluate_polynomial(p) / evaluate_polynomial(q),
    }
    return formulas[activation.name]()


def _compute_probabilities(link: SoftmaxLink, X: Tensor, logits: Tensor) -> Tensor:
    frame = link.frame
    Z = ((_apply_warp(frame.encoder, X, len(link.ramp)) - frame.shift) / frame.scale).clip(
        -uncertainty.MAX_STANDARDIZED_VALUE, uncertainty.MAX_STANDARDIZED_VALUE
    )
    excess = (Z - Z.clip(-1, 1)) / link.ramp
    s = (excess * excess).apply("ReduceSum", create_integers(1))
    if support := link.support:
        scaled = Z.clip(*support.box) * support.metric
        points = support.points * support.metric
        squares = (scaled @ (-2 * points.T) + np.square(points).sum(axis=1)).apply("ReduceMin", axes=[1])
        squares = squares + (scaled * scaled).apply("ReduceSum", create_integers(1))
        excess = (squares.clip(0, np.inf).apply("Sqrt") - support.radius).clip(0, np.inf) / support.ramp
        s = s + excess * excess
    shrinkage = s.apply("Less", 1e20).apply("Cast", to=DOUBLE) / (1 + s * s)
    return (shrinkage * (logits + (link.prior - link.neutral)) + link.neutral).apply("Softmax", axis=1)
