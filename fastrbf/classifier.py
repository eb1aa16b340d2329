"""The scikit-learn classifier."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from fastrbf import activations
from fastrbf._data.labels import find_class_indices, find_classes
from fastrbf._data.reading import read_data
from fastrbf._data.table import Statistics
from fastrbf._estimator import RBFEstimator
from fastrbf._input.arguments import read_labels
from fastrbf._likelihoods.categorical import Categorical
from fastrbf._pipeline.calibration import OutputFormat
from fastrbf._pipeline.fit import fit_model
from fastrbf._types import Floats


class RBFClassifier(ClassifierMixin, RBFEstimator):
    """Smooth, calibrated probabilities of two or more classes, from networks whose units all classes share.

    Parameters
    ----------
    n_units, preset, activation, metric, alpha, warp, categorical_features, periodic_features, monotonic_cst, \
fit_intercept, warm_start, n_restarts, combine, solver, max_iter, tol, max_time, n_jobs, random_state, verbose
        As for `RBFRegressor`. The size cannot be "theory".
    trend : "auto", "linear" or None
        None leaves the linear term out of the logits.
    class_weight : None, "balanced", or a dict from label to weight
        A factor on each class's odds. "balanced" gives the probabilities as if all classes were equally common.

    Attributes
    ----------
    classes_ : the labels, in the order of the probabilities
    networks_ : tuple of `RBFNetwork`, whose sum is `decision_function` within the range of the data
    validation_error_ : an estimate of the log loss on new rows, before `class_weight`; NaN with alpha=0
    n_units_, feature_importances_, results_, n_iter_ : as for `RBFRegressor`
    """

    def __init__(
        self,
        n_units: int | str = "auto",
        *,
        preset: str = "balanced",
        activation: str | activations.Activation = "auto",
        metric: str = "auto",
        alpha: float | str = "auto",
        trend: str | None = "auto",
        warp: str | None = "auto",
        categorical_features: ArrayLike | str | None = "from_dtype",
        periodic_features: dict[Any, float] | None = None,
        monotonic_cst: ArrayLike | dict[Any, int] | None = None,
        class_weight: dict[Any, float] | str | None = None,
        fit_intercept: bool = True,
        warm_start: bool = False,
        n_restarts: int | str = "auto",
        combine: str = "average",
        solver: str = "auto",
        max_iter: int = 2000,
        tol: float = 1e-4,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_units = n_units
        self.preset = preset
        self.activation = activation
        self.metric = metric
        self.alpha = alpha
        self.trend = trend
        self.warp = warp
        self.categorical_features = categorical_features
        self.periodic_features = periodic_features
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.n_restarts = n_restarts
        self.combine = combine
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, groups: ArrayLike | None = None
    ) -> Self:
        """Fit rows (m, d) to labels (m,) of any type. If it fails or is interrupted, the previous model stays.

        Only the ratios of `sample_weight` (m,) matter: 2 is as a copy of the row, and 0 as no row.
        Rows with the same label in `groups` (m,) are held out together, so `validation_error_` is for a new group.
        """
        with self._start_fit() as (fitted, previous, budget):
            data = read_data({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}, read_labels)
            classes = find_classes(data)
            schema = fitted._infer_schema(data, previous)
            column_options = self._read_column_options(data, schema)
            table = data.encode(schema, partial(find_class_indices, classes))
            del data  # the raw columns may be as large as the table
            output_format = OutputFormat(
                classes=classes, compute_class_weights=partial(self._compute_class_weights, classes)
            )
            output_format.compute_class_weights(np.ones(len(classes)))  # so that a mistake shows before the work
            if column_options["monotonic_signs"] and len(classes) > 2:
                raise ValueError(f"monotonic_cst is for two classes, but y has {len(classes)}.")
            options = self._create_options(loss="log_loss", likelihood=Categorical(len(classes)), **column_options)
            statistics = Statistics.from_table(table)
            fitted._model, fitted.results_ = fit_model(
                table, statistics, schema, output_format, previous, options, budget
            )
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row, (n,)."""
        model = self._get_model()
        classes = self.classes_
        return self._apply(lambda codes, n_jobs: classes[model.compute_logits(codes, n_jobs).argmax(axis=1)], X)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The probability of each of `classes_`, (n, classes)."""
        return self._apply(self._get_model().predict, X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of the predictions at X, with each row weighted by its `sample_weight`."""
        labels, logits, weight = self._predict_observations(
            self._get_model().compute_logits, read_labels, X, y, sample_weight
        )
        if all(isinstance(label, str) != isinstance(labels[0], str) for label in self.classes_):
            raise ValueError(f"y has labels such as {labels[0]!r}, but the classes are such as {self.classes_[0]!r}.")
        indices = find_class_indices(self.classes_, labels)
        return float(np.average(indices == logits.argmax(axis=1), weights=weight))

    def decision_function(self, X: ArrayLike) -> Floats:
        """Logits, (n, classes), whose softmax is the probabilities. For two classes, the second's log odds, (n,)."""
        logits = self._apply(self._get_model().compute_logits, X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_gradient(self, X: ArrayLike) -> Floats:
        """The probabilities' derivatives, (n, classes, d)."""
        return self._apply(partial(self._get_model().compute_derivatives, order=1), X)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted, in the order of the probabilities."""
        link = self._get_model().link
        assert link
        return link.classes

    @property
    def validation_error_(self) -> float:
        """An estimate of the log loss on new rows, before `class_weight`. NaN with alpha=0."""
        return float(self._get_model().validation_error[0])

    def _get_compression_likelihood(self) -> Categorical:
        return Categorical(len(self.classes_))

    def _compute_class_weights(self, classes: NDArray[Any], fractions: Floats) -> Floats:
        if self.class_weight == "balanced":
            return 1 / np.where(fractions > 0, fractions, 1)
        given = self.class_weight if isinstance(self.class_weight, dict) else {}
        labels = np.fromiter(given, object)
        indices = find_class_indices(classes, labels).astype(np.intp)
        weights = np.ones(len(classes))
        weights[indices[indices >= 0]] = np.array(list(given.values()), np.float64)[indices >= 0]
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"class_weight must be finite, not negative, and not all zero, but is {given!r}.")
        if (indices < 0).any() and np.sum(indices >= 0) < len(classes):
            unknown = labels[indices < 0][0]
            raise ValueError(f"class_weight has {unknown!r}, which is not among the classes, {classes.tolist()}.")
        return weights
