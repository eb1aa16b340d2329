"""Pictures of a fitted model. They need Matplotlib, the `plot` extra, and each returns its axes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrbf._data.labels import find_class_indices
from fastrbf._data.parameters import read_coverage
from fastrbf._estimator import RBFEstimator
from fastrbf._input.arguments import Reader, check_shapes, read_labels, read_targets
from fastrbf._input.columns import Kind
from fastrbf._input.lazy import compute_together
from fastrbf._input.reader import read_features
from fastrbf._model.predictive import compute_quantiles
from fastrbf._types import Floats
from fastrbf.classifier import RBFClassifier
from fastrbf.regressor import RBFRegressor

if TYPE_CHECKING:
    import matplotlib.axes

type Axes = matplotlib.axes.Axes  # evaluated lazily, so that signatures can be read without Matplotlib

MAX_UNITS_SHOWN = 300  # the largest, since more would hide the surface
MAX_LEVELS_SHOWN = 20
MAX_ROWS_SHOWN = 2000


def convergence(model: RBFEstimator, ax: Axes | None = None) -> Axes:
    """Each restart's loss by iteration, in colour if it was kept. A jump marks new units, rows or terms.

    It draws on `ax`, or on new axes, and returns those.
    """
    model._get_model()
    ax = ax or _create_axes()
    for kept, colour, word in (False, "0.75", "dropped"), (True, "tab:blue", "kept"):
        losses = [result.loss for result in model.results_ if result.kept == kept]
        for i, loss in enumerate(losses):
            ax.plot(loss, color=colour, linewidth=1, label=None if i else f"{len(losses)} {word}")
    ax.set(xlabel="iteration", ylabel="loss", yscale="log")
    ax.legend(title="restarts")
    return ax


def predictions(
    model: RBFRegressor, X: ArrayLike, y: ArrayLike, coverage: float = 0.9, output: int = 0, ax: Axes | None = None
) -> Axes:
    """One `output`'s predictions against y, with intervals of that `coverage`. Pass rows that the model has not seen.

    It draws on `ax`, or on new axes, and returns those.
    """
    rows, observed = _read_observed_rows(model, X, y, output)
    predicted, limits = _predict_interval(model, rows, coverage, output)
    ax = ax or _create_axes()
    error_lengths = None if limits is None else np.abs(limits - predicted)
    ax.errorbar(observed, predicted, error_lengths, fmt="o", markersize=3, elinewidth=0.6, ecolor="lightsteelblue")
    ax.axline((observed[0], observed[0]), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel="observed", ylabel="predicted")
    if limits is not None:
        covered = np.mean((limits[0] <= observed) & (observed <= limits[1]))
        ax.set_title(f"{coverage:.0%} intervals cover {covered:.0%} of these rows")
    return ax


def calibration(model: RBFRegressor, X: ArrayLike, y: ArrayLike, output: int = 0, ax: Axes | None = None) -> Axes:
    """The share of rows inside one `output`'s intervals, against the share promised.

    Pass rows that the model has not seen. It draws on `ax`, or on new axes, and returns those.
    """
    rows, observed = _read_observed_rows(model, X, y, output)
    nominal = np.r_[np.arange(1, 10) / 10, 0.95, 0.99]
    covered = []
    model._get_calibrated_model()
    for coverage in nominal:
        limits = _predict_interval(model, rows, coverage, output)[1]
        assert limits is not None
        covered.append(np.mean((limits[0] <= observed) & (observed <= limits[1])))
    ax = ax or _create_axes()
    chance = 2 * np.sqrt(nominal * (1 - nominal) / len(rows))
    ax.fill_between(nominal, nominal - chance, nominal + chance, color="0.85", label="perfect, within chance")
    ax.plot(nominal, covered, "o-", label="these rows")
    ax.set(xlabel="coverage promised", ylabel="share of rows covered")
    ax.legend()
    return ax


def importances(model: RBFEstimator, ax: Axes | None = None) -> Axes:
    """The 20 largest of `feature_importances_`.

    It draws on `ax`, or on new axes, and returns those.
    """
    order = np.argsort(model.feature_importances_, kind="stable")[-MAX_LEVELS_SHOWN:]
    ax = ax or _create_axes()
    ax.barh(range(len(order)), model.feature_importances_[order])
    ax.set_yticks(range(len(order)), [model._names[j] for j in order], parse_math=False)
    ax.set_xlabel("importance")
    return ax


def slice(
    model: RBFRegressor,
    X: ArrayLike,
    features: int | str | Sequence[int | str] = 0,
    at: ArrayLike | None = None,
    coverage: float = 0.9,
    output: int = 0,
    ax: Axes | None = None,
    *,
    y: ArrayLike | None = None,
) -> Axes:
    """The model along one or two features, over their range in X, with the rest held `at` a row or at X's medians.

    One feature gives a curve and its band, and two a map with the band's half width as contours.
    A category gives a point or a strip for each level. Marks show the centres of the largest units.
    Dots show where X's rows are on a map, and with `y` their targets beside a curve.
    It shows one `output`, with intervals of that `coverage`. It draws on `ax`, or on new axes, and returns those.
    """
    rows, targets = _read_rows(model, X, y, read_targets)
    chosen, axes, grid = _create_grid(model, rows, features, at)
    predicted, limits = _predict_interval(model, grid, coverage, output)
    schema = model._get_model().embedding.schema
    smooth = not set(chosen) & set(schema.categories)
    center_columns = model._get_model().embedding.find_value_positions()[chosen]
    centers = _find_largest_centers(model, output)[:, center_columns] if center_columns.min() >= 0 else None

    ax = ax or _create_axes()
    positions = [_convert_to_positions(axis, schema.kinds[i]) for axis, i in zip(axes, chosen, strict=True)]
    if len(chosen) == 2:
        _draw_map(ax, positions, predicted, limits, smooth)
    elif smooth:
        _draw_curve(ax, positions[0], predicted, limits, coverage)
    else:
        ax.errorbar(positions[0], predicted, None if limits is None else np.abs(limits - predicted), fmt="o")
    if smooth and (len(chosen) == 2 or y is not None):
        dots = [_convert_to_positions(rows[:, column], schema.kinds[column]) for column in chosen]
        if len(chosen) == 1:
            dots.append(targets.reshape(len(rows), -1)[:, output])
        ax.plot(
            *(coordinates[:MAX_ROWS_SHOWN] for coordinates in dots),
            ".",
            color="0.6",
            markersize=2,
            label="observations",
        )
    if centers is not None:
        inside = centers[np.all((centers >= [a[0] for a in axes]) & (centers <= [a[-1] for a in axes]), axis=1)]
        _mark_units(
            ax,
            [
                _convert_to_positions(coordinates, schema.kinds[i])
                for coordinates, i in zip(inside.T, chosen, strict=True)
            ],
        )
    ax.set_ylabel("prediction")
    _label_axes(ax, model, chosen, axes)
    return ax


def decision_regions(
    model: RBFClassifier,
    X: ArrayLike,
    y: ArrayLike | None = None,
    features: Sequence[int | str] = (0, 1),
    at: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The most probable class over two features, paler where it is less sure, and with `y` the rows as dots.

    The other features are held `at` a row, as in `slice`. It draws on `ax`, or on new axes, and returns those.
    """
    from matplotlib import colormaps

    rows, labels = _read_rows(model, X, y, read_labels)
    chosen, axes, grid = _create_grid(model, rows, features, at)
    if len(chosen) != 2:
        raise ValueError(f"features must be two different ones, not {features!r}.")
    fitted = model._get_model()
    k = len(model.classes_)
    kinds = [fitted.embedding.schema.kinds[i] for i in chosen]
    chances = fitted.predict(grid, model.n_jobs)
    colours = colormaps["tab10"](np.arange(k)) if k <= 10 else colormaps["turbo"](np.linspace(0, 1, k))
    image = 1 - 0.6 * (1 - colours[chances.argmax(axis=1), :3]) * (k * chances.max(axis=1, keepdims=True) - 1) / (k - 1)
    ax = ax or _create_axes()
    positions = list(map(_convert_to_positions, axes, kinds, strict=True))
    ax.pcolormesh(*positions, image.reshape(len(axes[1]), len(axes[0]), 3), shading="nearest")
    class_indices = np.full(len(rows), -1) if y is None else find_class_indices(model.classes_, labels)
    for class_index, (label, colour) in enumerate(zip(model.classes_, colours, strict=True)):
        coordinates = rows[class_indices == class_index][:, chosen]
        dots = [
            np.searchsorted(axis, codes) if kind == Kind.CATEGORY else _convert_to_positions(codes, kind)
            for codes, axis, kind in zip(coordinates.T, axes, kinds, strict=True)
        ]
        ax.scatter(
            dots[0], dots[1], 10, color=colour, edgecolors="white", linewidths=0.3, label=str(label).replace("$", r"\$")
        )
    ax.legend(title="class", fontsize="x-small", ncols=1 + k // 12)
    _label_axes(ax, model, chosen, axes)
    return ax


def _read_observed_rows(model: RBFRegressor, X: Any, y: Any, output: int) -> tuple[Floats, Floats]:
    """The rows where one output is not NaN, and its values."""
    rows, targets = _read_rows(model, X, y, read_targets)
    targets = targets.reshape(len(rows), -1)
    _check_output(output, targets.shape[1])
    is_observed = ~np.isnan(targets[:, output])
    return rows[is_observed], targets[is_observed, output]


def _read_rows(model: RBFEstimator, X: Any, y: Any, read_y: Reader) -> tuple[Floats, NDArray[Any]]:
    """The codes of X, and y, which is empty if it is None."""
    arguments = compute_together({"X": X, "y": y})
    rows = model._encode_features(arguments["X"])
    if y is None:
        return rows, np.empty(0)
    observed = read_y(arguments["y"], 0)
    check_shapes(rows.shape, {"y": observed.shape})
    return rows, observed


def _create_grid(
    model: RBFEstimator, rows: Floats, features: int | str | Sequence[int | str], at: ArrayLike | None
) -> tuple[list[int], list[Any], Floats]:
    """The chosen columns, the codes along each, and the rows of codes at every pairing of those."""
    chosen = [
        _find_column(feature, model._names) for feature in ([features] if isinstance(features, int | str) else features)
    ]
    if len(set(chosen)) != len(chosen) or len(chosen) not in (1, 2):
        raise ValueError(f"features must be one feature or two different ones, not {features!r}.")
    fixed_row = _find_typical_row(rows, model) if at is None else _read_row(at, model)
    axes = [_create_axis(model, rows, i, 400 if len(chosen) == 1 else 120) for i in chosen]
    grid = np.tile(fixed_row, (math.prod(map(len, axes)), 1))
    grid[:, chosen] = np.column_stack([mesh.ravel() for mesh in np.meshgrid(*axes)])
    return chosen, axes, grid


def _label_axes(ax: Axes, model: RBFEstimator, chosen: list[int], axes: list[Floats]) -> None:
    schema = model._get_model().embedding.schema
    for side, axis, i in zip((ax.xaxis, ax.yaxis), axes, chosen, strict=False):
        side.set_label_text(model._names[i], parse_math=False)
        if schema.kinds[i] == Kind.CATEGORY:
            side.set_ticks(range(len(axis)), [str(schema.levels[i][int(code)]) for code in axis], parse_math=False)


def _draw_curve(ax: Axes, positions: Any, predicted: Floats, limits: Floats | None, coverage: float) -> None:
    ax.plot(positions, predicted, label="prediction")
    if limits is not None:
        ax.fill_between(positions, *limits, alpha=0.25, label=f"{coverage:.0%} interval")
    ax.set_xlim(positions[0], positions[-1])


def _draw_map(ax: Axes, positions: list[Any], predicted: Floats, limits: Floats | None, smooth: bool) -> None:
    from matplotlib.lines import Line2D

    shape = len(positions[1]), len(positions[0])
    values = predicted.reshape(shape)
    colours = ax.contourf(*positions, values, 30) if smooth else ax.pcolormesh(*positions, values, shading="nearest")
    ax.figure.colorbar(colours, ax=ax, label="prediction")
    if limits is not None and smooth:
        half = (limits[1] - limits[0]).reshape(shape) / 2
        ax.clabel(ax.contour(*positions, half, 4, colors="white", linewidths=0.7), fmt="±%.2g")
        ax.add_line(Line2D([], [], color="white", linewidth=0.7, label="the interval's half width"))


def _mark_units(ax: Axes, positions: list[Any]) -> None:
    if len(positions) == 1:
        ax.plot(positions[0], np.full(len(positions[0]), 0.02), "k|", transform=ax.get_xaxis_transform(), label="units")
    else:
        ax.plot(*positions, "k+", markersize=3, label="units")
    ax.legend(fontsize="small", facecolor="0.85")


def _create_axis(model: RBFEstimator, rows: Floats, column: int, count: int) -> NDArray[np.floating]:
    """Codes: a column's range, or its commonest levels."""
    values = rows[~np.isnan(rows[:, column]), column]
    if column not in model._get_model().embedding.schema.categories:
        return np.linspace(values.min(), values.max(), count)
    counts = np.bincount(values[values >= 0].astype(np.intp))
    if not counts.any():
        raise ValueError("The model ignores this category, or knows none of its levels in X.")
    return np.sort(np.argsort(-counts, kind="stable")[: min(MAX_LEVELS_SHOWN, np.count_nonzero(counts))]) * 1.0


def _convert_to_positions(codes: NDArray[np.floating], kind: Kind) -> Any:
    """Where Matplotlib is to put them."""
    if kind == Kind.DATE:
        return (1e3 * codes).astype("datetime64[ms]")
    return np.arange(len(codes)) if kind == Kind.CATEGORY else codes


def _find_typical_row(rows: Floats, model: RBFEstimator) -> Floats:
    """Each column's median, or its commonest level."""
    row = np.ma.median(np.ma.masked_invalid(rows), axis=0).filled(np.nan)
    for j in model._get_model().embedding.schema.categories:
        codes, counts = np.unique(rows[:, j], return_counts=True)
        row[j] = codes[counts.argmax()]
    return row


def _create_axes() -> Axes:
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def _read_row(at: Any, model: RBFEstimator) -> Floats:
    """From a sequence, or by name from a mapping or a pandas row."""
    names = model._feature_names if hasattr(at, "keys") else None
    row = [at[name] for name in names if name in at] if names else np.ravel(np.array(at, dtype=object)).tolist()
    if len(row) != model.n_features_in_:
        raise ValueError(f"at must give a value for each of the {model.n_features_in_} features, not {at!r}.")
    features = read_features(np.array([row], dtype=object))
    return np.asarray(model._get_model().embedding.schema.encode(features)[0], np.float64)


def _find_column(feature: int | str, names: list[str]) -> int:
    if feature not in (names if isinstance(feature, str) else range(-len(names), len(names))):
        raise ValueError(f"There is no feature {feature!r} among {names}.")
    return names.index(feature) if isinstance(feature, str) else feature % len(names)


def _predict_interval(model: RBFRegressor, rows: Any, coverage: float, output: int) -> tuple[Floats, Floats | None]:
    """One output's predictions, and their intervals' ends (2, n) if the model has any."""
    fitted = model._get_model()
    rows = np.ascontiguousarray(rows, np.float64)
    _check_output(output, len(fitted.low))
    predicted = fitted.predict(rows, model.n_jobs)[:, output]
    return predicted, compute_quantiles(fitted, rows, read_coverage(coverage), model.n_jobs)[
        :, output
    ].T if fitted.error_bars else None


def _check_output(output: int, count: int) -> None:
    if output not in range(count):
        raise ValueError(f"output must be from 0 to {count - 1}, not {output!r}.")


def _find_largest_centers(model: RBFRegressor, output: int) -> Floats:
    networks = model._get_model().bare_networks
    sizes = np.concatenate([np.abs(net.coef.reshape(net.n_units, -1)[:, output]) for net in networks])
    largest = np.argsort(-sizes)[: min(MAX_UNITS_SHOWN, np.count_nonzero(sizes))]
    centers = [net.encoder.inverse(net.centers) if net.encoder else net.centers for net in networks]
    return np.concatenate(centers)[largest]
