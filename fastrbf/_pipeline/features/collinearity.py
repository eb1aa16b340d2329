"""Replace many collinear columns, such as a spectrum, by the few combinations of them that predict best.

The candidates are the prediction of a ridge regression, and the leading principal components with and without scatter
correction. Each is scored by the marginal likelihood of a Gaussian process, against the columns as they are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import softmax
from sklearn.utils.extmath import randomized_svd

from fastrbf._data.anonymization import project_rows
from fastrbf._data.limits import MAX_NARROW_COLUMNS
from fastrbf._data.sample import Sample
from fastrbf._data.weights import clip_weights, compute_moments
from fastrbf._input.columns import Kind
from fastrbf._learners import probe
from fastrbf._learners.gaussian_process.hyperparameters import SEARCH_ROWS
from fastrbf._learners.ridge import RidgePath
from fastrbf._pipeline.features.data import EncodingData, Step
from fastrbf._pipeline.features.evidence import compute_process_loss
from fastrbf._transforms.projection import LINEAR_SCORES, Projection
from fastrbf._types import Floats, Indices

MIN_COLUMNS = 24
COMPLEXITY_FRACTION = 0.5  # of the ridge regression's Occam factor, since a process tunes its length scales for free
MIN_ROWS = 10
MIN_SPECIMENS = 20
ROWS_PER_COVARIATE = 4
TEST_ROWS = 256  # on which the collinearity is measured
REFERENCE_COLUMNS = 256  # among which a column looks for a correlated one
MIN_CORRELATION = 0.8
MIN_NOISY_CORRELATION = 0.5
MAX_COMPONENTS = 24  # and at most half the columns, and half the rows
MAX_RESIDUAL_VARIANCE = 0.03  # the fraction that those leave of the standardised columns
COMPONENT_COUNTS = 5, 8, 12, 16, MAX_COMPONENTS
MAX_ROWS = 2048  # from which the combinations are found. Beyond them, a fit can itself ignore those that are noise
MIN_SINGULAR_VALUE = 1e-7  # of a component, over the first one's. Smaller ones are the rounding of float32
MAX_SCALE_RATIO = 30.0  # between the standard deviations of columns that share a unit
MIN_MULTIPLIER = 0.2  # of a row, over the median, for a scatter correction to be tried
PENALTIES = 10.0 ** np.arange(0, -10, -0.25)  # over the largest eigenvalue
TEMPERATURE = 3.0  # that divides the log evidence in the average of ridge regressions, none of which is the true model
MIN_CALIBRATION = 0.8  # the slope of y on its prediction out of sample, which is negative if y is noise
COLUMN_PENALTY = 2.0  # in log likelihood, for the length scale and the slope of each combination
RAW_COLUMN_PENALTY = 0.25  # likewise. Most of those length scales are infinite, and are not tuned


class Candidate(NamedTuple):
    projection: Projection  # of the collinear columns alone
    training_scores: Floats | None = None  # at the leading rows, if they differ from the projection's
    complexity: float = 0.0  # in log likelihood, for the slopes that were fitted to y


def fit_projection(data: EncodingData) -> list[Step]:
    options = data.options
    if not data.allows_learning or options.noise == 0 or not (options.fit_intercept and options.has_slope):
        return []
    columns = _find_collinear_columns(data)
    if not len(columns) or data.budget.deadline.passed():
        return []
    sample = data.sample.take(slice(MAX_ROWS))
    y = probe.summarize_targets(sample.y, tail_fraction=0)
    if not y.size:
        return []
    X = np.where(np.isnan(sample.X[:, columns]), data.medians[columns], sample.X[:, columns])
    weight = clip_weights(sample.weight)
    rows = _find_distinct_specimens(sample)
    covariates = probe.standardize_columns(data.encode_covariates(slice(MAX_ROWS), columns))
    covariates = probe.reduce_columns(covariates, min(MAX_COMPONENTS, len(rows) // ROWS_PER_COVARIATE))
    candidates = _list_components(X)
    allows_ridge = len(rows) == sample.size and not sample.grouped and sample.y.shape[1] <= probe.MAX_TARGETS
    rows = rows[:SEARCH_ROWS]
    if data.sample.size > MAX_ROWS:
        max_width = max(candidate.projection.width for candidate in candidates)
        candidates = [candidate for candidate in candidates if candidate.projection.width >= max_width - LINEAR_SCORES]
    elif allows_ridge:  # at first on only the rows that the processes get, so that it has no advantage
        candidates.append(_regress_on_columns(X[rows], covariates[rows], y[rows], weight[rows]))

    def compute_loss(scores: Floats, column_penalty: float) -> float:
        loss = compute_process_loss(np.hstack([scores, covariates[rows]]), y[rows], weight[rows], data.budget)
        return loss + column_penalty * scores.shape[1] * len(rows) / len(sample.offsets)

    losses = [
        compute_loss(projection(X[rows]) if scores is None else scores[rows], COLUMN_PENALTY) + complexity
        for projection, scores, complexity in candidates
    ]
    raw = X[rows, :: -(-len(columns) // MAX_NARROW_COLUMNS)]
    if compute_loss(raw, RAW_COLUMN_PENALTY) < min(losses):
        return []
    projection, scores, _ = candidates[int(np.argmin(losses))]
    if scores is not None and len(scores) < sample.size:
        projection, scores, _ = _regress_on_columns(X, covariates, y, weight)
    projection = replace(projection, columns=np.searchsorted(data.schema.numeric, columns))
    return [Step(projection, scores, tuple(columns.tolist()))]


def _find_distinct_specimens(sample: Sample) -> Indices:
    """One row of each. Repeated scans share a target or a group, and would reward a process for memorising them."""
    for labels in project_rows(sample.y), sample.group:
        rows = np.sort(np.unique(labels, return_index=True)[1])
        if MIN_SPECIMENS <= len(rows) <= sample.size / 2:
            return rows
    return sample.offsets


def _find_collinear_columns(data: EncodingData) -> Indices:
    """Those that lie near a subspace of few dimensions, or none."""
    columns = data.list_columns(Kind.NUMBER)
    sample = data.sample
    if len(columns) < MIN_COLUMNS or len(sample.offsets) < MIN_ROWS:
        return columns[:0]
    X = sample.X[sample.offsets[:TEST_ROWS]][:, columns]
    if data.statistics.has_missing[columns].any():
        # An imputed value would be a component of its own, unless the whole spectrum is missing.
        missing_counts = np.isnan(sample.X).sum(axis=0)[columns]
        is_usual = missing_counts == np.bincount(missing_counts).argmax()
        columns = columns[is_usual]
        X = X[:, is_usual][~np.isnan(X[:, is_usual]).any(axis=1)]
    if len(X) < MIN_ROWS:
        return columns[:0]
    mean, std = compute_moments(X)
    Z = (X - mean) / np.where(std > 0, std, 1) / np.sqrt(len(X))
    references = np.arange(0, len(columns), -(-len(columns) // REFERENCE_COLUMNS))
    correlations = np.abs(Z[:, references].T @ Z)
    correlations[np.arange(len(references)), references] = 0
    is_correlated = correlations.max(axis=0) > MIN_CORRELATION
    if is_correlated.sum() < MIN_COLUMNS:
        return columns[:0]
    # A spectrum's noisiest channels correlate less, but have values of the same size.
    is_similar = (np.abs(mean) <= np.abs(mean[is_correlated]).max()) & (std <= std[is_correlated].max())
    is_member = is_correlated | (is_similar & (correlations.max(axis=0) > MIN_NOISY_CORRELATION))
    Z = Z[:, is_correlated]
    eigenvalues = np.linalg.eigvalsh(Z @ Z.T if len(Z) < Z.shape[1] else Z.T @ Z)
    residual_variance = eigenvalues[: -min(MAX_COMPONENTS, min(Z.shape) // 2)].sum() / eigenvalues.sum()
    return columns[is_member] if residual_variance < MAX_RESIDUAL_VARIANCE else columns[:0]


def _list_components(X: Floats) -> list[Candidate]:
    std = compute_moments(X)[1]
    # A spectrum's channels share a unit and a noise level, but other columns may differ by orders of magnitude.
    unit = (
        np.full(len(std), np.median(std))
        if std.max() < MAX_SCALE_RATIO * np.quantile(std, 0.1)
        else np.where(std > 0, std, 1)
    )
    axes = _find_principal_axes(X / unit) / unit[:, None]
    columns = np.arange(X.shape[1])
    no_columns = columns[:0]
    projections = [Projection(no_columns, columns, axes[:, :count].copy()) for count in _list_counts(axes)]

    # Each row is about offset + multiplier * the mean row.
    reference = X.mean(axis=0) - X.mean()
    linear_axes = np.column_stack([reference / (reference @ reference or np.inf), np.full(len(std), 1 / len(std))])
    multipliers, offsets = (X @ linear_axes).T
    if np.ptp(unit) == 0 and multipliers.min() > MIN_MULTIPLIER:
        axes = _find_principal_axes((X - offsets[:, None]) / multipliers[:, None] / unit) / unit[:, None]
        projections += [
            Projection(no_columns, columns, np.hstack([linear_axes, axes[:, :count]]), float(multipliers.min() / 2))
            for count in _list_counts(axes)
        ]
    return [Candidate(projection) for projection in projections]


def _list_counts(axes: Floats) -> list[int]:
    return sorted({min(count, axes.shape[1]) for count in COMPONENT_COUNTS} - {0})


def _find_principal_axes(X: Floats) -> Floats:
    """(d, components)"""
    count = min(MAX_COMPONENTS, min(X.shape) // 2)
    _, singular_values, axes = randomized_svd(X - X.mean(axis=0), count, random_state=0)
    return axes[singular_values > MIN_SINGULAR_VALUE * np.linalg.norm(X)].T


def _regress_on_columns(X: Floats, covariates: Floats, y: Floats, weight: Floats) -> Candidate:
    """One score for each target, averaged over the penalty and the columns' scales. It is trained out of sample.

    A constant and the covariates are not penalised, so they are projected out.
    """
    std = compute_moments(X, weight)[1]
    sqrt_weight = np.sqrt(weight)[:, None]
    basis = orth(np.c_[np.ones(len(X)), covariates] * sqrt_weight)
    leverages = np.square(basis).sum(axis=1, keepdims=True)
    design, targets = (values - basis @ (basis.T @ values) for values in ((X - X[0]) * sqrt_weight, y * sqrt_weight))
    axes = []
    scores = []
    complexities = []
    for target in targets.T:
        solutions = []
        for unit in np.full(len(std), std.max()), np.where(std > 0, std, 1):
            path = RidgePath(design / unit, target[:, None])
            penalties = PENALTIES * path.max_eigenvalue
            deviances = path.compute_deviances(penalties, len(X) - basis.shape[1])[:, 0]
            residuals = path.compute_leave_one_out_residuals(penalties, leverages)
            solutions.append((deviances[None], path.solve(penalties) / unit[:, None], residuals))
        deviances, slopes, residuals = map(np.hstack, zip(*solutions, strict=True))
        probabilities = softmax(-deviances[0] / 2 / TEMPERATURE)
        axes.append(slopes @ probabilities)
        # Calibrated, or the fit would learn the bias of leaving one out, which the axis itself does not have.
        held_out = target - residuals @ probabilities
        held_out -= basis @ (basis.T @ held_out)
        held_out *= max(MIN_CALIBRATION, held_out @ target / (held_out @ held_out + 1e-300))
        # The marginal likelihood pays for the slopes, as a process on components does, and leaving one out does not.
        held_out_deviance = (len(X) - basis.shape[1]) * np.log(np.square(target - held_out).sum() + 1e-300)
        complexities.append(COMPLEXITY_FRACTION * max(0, deviances.min() - held_out_deviance) / 2)
        scores.append(X @ axes[-1] + (held_out - design @ axes[-1]) / sqrt_weight[:, 0])
    return Candidate(
        Projection(np.arange(0), np.arange(len(std)), np.column_stack(axes)),
        np.column_stack(scores),
        float(np.mean(complexities)),
    )
