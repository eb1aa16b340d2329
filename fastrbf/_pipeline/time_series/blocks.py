"""Find the date column along which errors are correlated, and divide it into blocks."""

import numpy as np

from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights
from fastrbf._input.columns import Kind
from fastrbf._learners import probe
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._pipeline.dependence import compute_robust_scores
from fastrbf._types import Floats, Indices

BLOCK_COUNT = 30  # so that a block is about as long as a forecast that users make
SKIPPED_BLOCKS = 1  # between the rows that a probe is fitted to and those that it forecasts
MIN_DATES = 60  # distinct ones
MAX_ROWS = 8192  # on which a probe is fitted
MAX_COVARIATES = 32
MAX_UNITS = 64
TREND_DEGREE = 3
SEARCH_WINDOWS = 16, 128  # of the next rows, among which the most similar is found
SEARCH_COUNT = 512  # rows for which it is
SIGNIFICANCE = 4.0  # standard errors of the correlation between the residuals at consecutive times


def assign_time_blocks(time: Floats) -> Indices:
    """(n,), ascending with the time, and of about equal size. Equal times share a block."""
    edges = np.quantile(time, np.arange(1, BLOCK_COUNT) / BLOCK_COUNT)
    return np.unique(np.searchsorted(edges, time), return_inverse=True)[1]


def create_trend_basis(covariates: Floats, time: Floats) -> Floats:
    """(functions, n): smooth ones of the standardised covariates, and last a polynomial in the time."""
    trend = np.polynomial.legendre.legvander(2 * (time - time.min()) / np.ptp(time) - 1, TREND_DEGREE)
    return np.vstack([probe.create_smooth_basis(covariates, MAX_UNITS), trend.T[1:]])


def create_probe_features(Z: Floats, time_column: int) -> Floats:
    """(functions, n), for embedded rows."""
    covariates = probe.reduce_columns(probe.standardize_columns(np.delete(Z, time_column, axis=1)), MAX_COVARIATES)
    return create_trend_basis(covariates, Z[:, time_column])


def compute_forecast_errors(
    training: probe.BlockRegression, test: probe.BlockRegression, indices: Indices, forgetting_factor: float = 1.0
) -> Floats:
    """The sum of squares in each of the later blocks, when those features are fitted to blocks well before it."""
    training_grams = training.select_features(indices)
    test_grams = test.select_features(indices)
    errors = []
    for index in range(len(test_grams) // 2, len(test_grams)):
        earlier = training_grams[: max(1, index - SKIPPED_BLOCKS)]
        gram = np.tensordot(forgetting_factor ** np.arange(len(earlier))[::-1], earlier, 1)
        errors.append(probe.compute_test_error(gram, test_grams[index], len(indices)))
    return np.array(errors)


def measure_serial_correlation(Z: Floats, column: int, residuals: Floats) -> tuple[float, float]:
    """The largest correlation of the residuals (n, k) between neighbours in time, and the most standard errors of one.

    A neighbour is the next row, or the most similar of the next rows: in a panel, the next of the same series.
    """
    order = np.argsort(Z[:, column], kind="stable")
    scores = np.column_stack([compute_robust_scores(values) for values in residuals[order].T])
    covariates = probe.reduce_columns(probe.standardize_columns(np.delete(Z, column, axis=1)), MAX_COVARIATES)[order]
    products = [scores[1:] * scores[:-1]]
    for window in SEARCH_WINDOWS:
        if covariates.size and len(Z) > 2 * window:
            rows = np.unique(np.linspace(0, len(Z) - window - 1, SEARCH_COUNT).astype(np.intp))
            # Similar rows also share the misfit, whatever their times, so that is measured on rows far in time.
            near, far = (_find_similar_rows(covariates, rows, rows + lag, window) for lag in (1, len(Z) // 2))
            products.append(scores[rows] * (scores[near] - scores[far]))
    correlations = np.array([values.mean(axis=0).max() for values in products])
    significances = [(values.sum(axis=0) / (np.linalg.norm(values, axis=0) + 1e-300)).max() for values in products]
    return float(correlations.max()), float(max(significances))


def _find_similar_rows(covariates: Floats, rows: Indices, starts: Indices, window: int) -> Indices:
    """For each of the `rows`, the nearest of the `window` rows from its start on. They wrap around."""
    candidates = (starts + np.arange(window)[:, None]) % len(covariates)
    distances = [np.square(covariates[indices] - covariates[rows]).sum(axis=1) for indices in candidates]
    return candidates[np.argmin(distances, axis=0), np.arange(len(rows))]


def find_time_column(sample: Sample, embedding: FeatureEncoder) -> int | None:
    """In the embedded sample: the date at whose consecutive values the residuals are most correlated, if any are."""
    is_date = [kind == Kind.DATE for kind in embedding.schema.kinds]
    if not any(is_date):
        return None
    sample = sample.take(sample.offsets[:MAX_ROWS])
    y = probe.summarize_targets(sample.y)
    significances = {}
    for column in embedding.find_value_positions()[is_date].tolist():
        time = sample.X[:, column]
        if y.size and len(np.unique(time)) >= MIN_DATES:
            residuals = probe.compute_residuals(create_probe_features(sample.X, column), y, clip_weights(sample.weight))
            significances[column] = measure_serial_correlation(sample.X, column, residuals)[1]
    best = max(significances, key=significances.__getitem__, default=None)
    return best if best is not None and significances[best] > SIGNIFICANCE else None
