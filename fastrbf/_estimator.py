"""What the regressor and the classifier share."""

import copy
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from fastrbf import activations
from fastrbf._data import dask
from fastrbf._data.parameters import check_parameters, read_monotonic_signs, read_periods
from fastrbf._data.reading import RawData, read_data
from fastrbf._data.table import Block
from fastrbf._input.arguments import Reader
from fastrbf._input.lazy import is_dask
from fastrbf._input.reader import InputArray, read_features
from fastrbf._input.schema import Schema
from fastrbf._io import saving
from fastrbf._io.c_export import generate_c_source
from fastrbf._io.files import write_file
from fastrbf._io.onnx_export import generate_onnx_model
from fastrbf._io.summary import Summary, format_summary
from fastrbf._learners.options import Options
from fastrbf._likelihoods import Gaussian, Likelihood
from fastrbf._model.model import Model
from fastrbf._pipeline.compression import compress_model
from fastrbf._runtime.budget import Budget
from fastrbf._runtime.deadline import Deadline
from fastrbf._runtime.progress import Progress
from fastrbf._runtime.threads import count_cores, limit_blas_threads
from fastrbf._solver.result import Result
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

COMPRESS_STEPS = 1000
FINISHING_SECONDS = 0.015  # kept back from max_time for calibration and importances, which cannot be cut short


class RBFEstimator(BaseEstimator):
    _model: Model
    results_: tuple[Result, ...]
    _seconds: float | None = None  # that the fit took, which a file does not keep

    def compress(self, n_units: int) -> Self:
        """A new fitted estimator that copies this one with one network of `n_units` for each output.

        Its `validation_error_`, and any intervals, include what was lost. It needs no data, so it works after `load`.
        """
        check_scalar(n_units, "n_units", Integral, min_val=1)
        self._get_model()
        smaller = copy.copy(self)
        with limit_blas_threads():
            budget = Budget(Deadline(), count_cores(self.n_jobs), COMPRESS_STEPS)
            options = self._create_options(likelihood=self._get_compression_likelihood())
            smaller._model = compress_model(self._model, int(n_units), options, budget)
        return smaller

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as JSON, whole or not at all. `fastrbf.load` reads it."""
        saving.write_model(path, self.get_params(deep=False), self._get_model(), self.results_, self._feature_names)

    def export_c(self, path: str | os.PathLike[str], prefix: str = "fastrbf", dtype: str = "float64") -> None:
        """Write to `path` one C99 file that defines `<prefix>_predict` and `<prefix>_gradient`.

        With dtype="float32", raises a ValueError if rounding would matter beside the model's own error.
        """
        write_file(path, generate_c_source(self._get_model(), self._feature_names, prefix, dtype).encode())

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write to `path` an ONNX model from "X", (n, d) in float64, to "y" or "probabilities".

        It needs the `onnx` extra.
        """
        write_file(path, generate_onnx_model(self._get_model(), self._feature_names))

    def summary(self) -> str:
        """A few lines on the model's error, size, parts and fit."""
        return format_summary(self._get_model(), self.results_, self._seconds, self._names)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """scikit-learn's display in a notebook, and under it the summary."""
        bundle = super()._repr_mimebundle_(**options)
        if hasattr(self, "_model") and "text/html" in bundle:
            bundle["text/html"] += Summary(self.summary())._repr_html_()
        return bundle

    @property
    def networks_(self) -> tuple[RBFNetwork, ...]:
        """The `RBFNetwork`s whose sum near the data is the prediction before any bound, or a classifier's logits."""
        embedding = self._get_model().embedding
        networks = self._model.bare_networks
        if embedding.trivial and embedding.schema.plain and embedding.schema.names is None:
            return networks
        return tuple(network._with_embedding(embedding) for network in networks)

    @property
    def n_units_(self) -> int:
        """The size of the distilled network, or else of the restart with the largest weight."""
        return max(component.members[0].network.n_units for component in self._get_model().components)

    @property
    def n_iter_(self) -> int:
        """The most steps that any restart took."""
        self._get_model()
        return max(result.n_iter for result in self.results_)

    @property
    def feature_importances_(self) -> Floats:
        """(d,): each feature's typical slope times its spread. They sum to 1, unless the model is constant."""
        return self._get_model().importances.copy()

    @property
    def _feature_names(self) -> list[str] | None:
        return list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    @property
    def _names(self) -> list[str]:
        return self._feature_names or [f"feature {i}" for i in range(self.n_features_in_)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @contextmanager
    def _start_fit(self) -> Iterator[tuple[Self, Model | None, Budget]]:
        """A copy to fit, whose state this estimator takes if all goes well; the model to continue; and the budget."""
        check_parameters(self.get_params(deep=False))
        seconds = self.max_time or np.inf
        deadline = Deadline(seconds - min(FINISHING_SECONDS, seconds / 4))
        cores = count_cores(self.n_jobs)
        fitted = copy.copy(self)
        start_time = time.perf_counter()
        try:
            with limit_blas_threads(), Progress.open_display(bool(self.verbose), deadline) as progress:
                budget = Budget(deadline, cores, int(self.max_iter), progress)
                yield fitted, getattr(self, "_model", None) if self.warm_start else None, budget
        finally:
            deadline.cancel()  # which stops any thread that is still at work
        self.__dict__ = fitted.__dict__ | {"_seconds": time.perf_counter() - start_time}

    def _infer_schema(self, data: RawData, previous: Model | None) -> Schema:
        """Also sets the features' count and names, which must be those of any `previous` model."""
        if previous:
            self._check_features(data.example)
        else:
            self._validate_features(data.example, reset=True)
        schema = data.infer_schema(self.categorical_features)
        return replace(schema, names=previous.embedding.schema.names) if previous else schema

    def _read_column_options(self, data: RawData, schema: Schema) -> dict[str, Any]:
        """The fields of `Options` that describe single columns."""
        signs = read_monotonic_signs(self.monotonic_cst, schema)
        periods = read_periods(self.periodic_features, schema, signs)
        return {"monotonic_signs": signs, "periods": periods, "time_zones": data.find_time_zones(schema)}

    def _check_features(self, X: InputArray) -> None:
        self._get_model().embedding.schema.check_names(X)
        self._validate_features(X, reset=False)

    def _validate_features(self, X: InputArray, reset: bool) -> None:
        validate_data(self, X if X.frame is None else X.frame.to_native(), reset=reset, skip_check_array=True)

    def _predict_observations(
        self, predict: Callable[..., Any], read_y: Reader, X: Any, y: Any, sample_weight: Any
    ) -> list[NDArray[Any]]:
        """y, one of the model's methods at the same rows, and their weights."""
        data = read_data({"X": X, "y": y, "sample_weight": sample_weight}, read_y)
        self._check_features(data.example)
        predict_block = partial(_predict_block, self._model.embedding.schema, partial(self._evaluate_codes, predict))
        parts = data.table.collect(predict_block, data.table.blocks)
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def _create_options(self, **overrides: Any) -> Options:
        """From the shared parameters, and then the estimator's `own`."""
        params = self.get_params(deep=False)
        given = {name: None if isinstance(value, str) and value == "auto" else value for name, value in params.items()}
        # The paper's estimator, and a network that the user gave, get no parts that were not asked for.
        plain = self.alpha == 0 or given.get("init") is not None
        unseeded = self.random_state is None  # then fresh entropy leaves NumPy's global generator alone
        options = Options(
            preset=self.preset,
            n_units=None if isinstance(self.n_units, str) else int(self.n_units),
            activation=given["activation"] and activations.get(self.activation),
            metric=given["metric"],
            alpha=given["alpha"],
            trend=None if self.trend == "auto" and self.fit_intercept and not plain else self.trend == "linear",
            warp=self.warp == "auto" and not plain and self.metric != "isotropic",
            distil=not (plain or self.warm_start),  # an ensemble learns more from new rows than its student can
            fit_intercept=bool(self.fit_intercept),
            n_restarts=given["n_restarts"],
            combine=self.combine,
            solver=given["solver"],
            tol=self.tol,
            seed=secrets.randbits(31) if unseeded else check_random_state(self.random_state).randint(2**31 - 1),
        )
        return replace(options, **overrides)

    def _get_compression_likelihood(self) -> Likelihood:
        return Gaussian()

    def _get_model(self) -> Model:
        if "_model" not in self.__dict__:
            check_is_fitted(self)
        return self._model

    def _apply(self, method: Callable[..., Any], X: Any) -> Any:
        """Call one of the model's methods on the codes of checked rows."""
        # scikit-learn's checks would take ten times as long as predicting one row.
        plain = type(X) is np.ndarray and X.dtype == np.float64 and X.shape[1:] == (self.n_features_in_,) and len(X)
        if plain and "feature_names_in_" not in self.__dict__ and self._model.embedding.schema.plain:
            return self._evaluate_codes(method, X)
        if is_dask(X):
            self._check_features(read_features(dask.create_example(X)))
            return dask.map_rows(partial(self._evaluate_codes, method), self._model.embedding.schema, X)
        return self._evaluate_codes(method, self._encode_features(X))

    def _encode_features(self, X: Any) -> Floats:
        features = read_features(X)
        self._check_features(features)
        return np.asarray(self._model.embedding.schema.encode(features), np.float64)

    def _evaluate_codes(self, method: Callable[..., Any], codes: Floats) -> Any:
        return method(np.ascontiguousarray(codes, np.float64), n_jobs=self.n_jobs)


def _predict_block(schema: Schema, predict: Callable[[Any], Any], block: Block) -> tuple[NDArray[Any], ...]:
    return block.y, predict(schema.encode(block.X)), block.weight
