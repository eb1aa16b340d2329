"""A new transform needs only its class and an entry in the table, and operations mean the same to every backend."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from exports import assert_exports_agree
from hypothesis import given
from hypothesis import strategies as st

import fastrbf
from fastrbf import RBFRegressor
from fastrbf._pipeline.features import encoding
from fastrbf._transforms.base import Transform, declare_array
from fastrbf._transforms.operations import Operation, apply_operations, differentiate_operations
from fastrbf._types import Floats


@dataclass(frozen=True, eq=False)
class Saturation(Transform):
    """x^2 / (x^2 + offset), which uses each arithmetic operator."""

    name = "saturation"

    offset: Floats = declare_array(np.float64, 1)  # noqa: RUF009

    @property
    def width(self):
        return len(self.columns)

    def to_operations(self):
        def evaluate(backend, x, is_missing):
            return x * x / (x * x + self.offset) - is_missing

        return [Operation(self.columns, np.arange(self.width), evaluate, handles_missing=True)]


def fit_saturation(data):
    return [encoding.Step(Saturation(np.array([0, 2]), np.array([0.01, 3.0])))]


@pytest.fixture(scope="module")
def rows():
    X = np.random.default_rng(0).uniform(-1, 1, (160, 3))
    X[::8, 2] = np.nan
    return X


@pytest.fixture(scope="module")
def model(rows):
    y = rows[:, 0] ** 2 / (rows[:, 0] ** 2 + 0.01) + np.sin(2 * rows[:, 1]) + np.nan_to_num(rows[:, 2]) ** 2
    y += np.random.default_rng(1).normal(0, 0.01, len(y))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "TRANSFORM_FITTERS", [*encoding.TRANSFORM_FITTERS, fit_saturation])
        return RBFRegressor(random_state=0).fit(rows, y)


def test_a_new_transform_is_fitted_and_saved(model, rows, tmp_path):
    assert model.networks_[0].n_features == 6
    assert model.validation_error_ < 0.03
    model.save(tmp_path / "model.json")
    for restored in fastrbf.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(restored.predict(rows), model.predict(rows))


def test_a_new_transform_is_exported(model, rows, tmp_path):
    queries = rows[:20].copy()
    queries[3, 0] = np.nan  # in a column that had none, so it is averaged over the draws
    assert_exports_agree(model, queries, tmp_path)


def test_derivatives_through_a_new_transform_match_finite_differences(model, rows):
    queries = rows[1:8]
    network = model.networks_[0]
    pairs = [
        (model.predict, model.predict_gradient),
        (model.predict_gradient, model.predict_hessian),
        (network, network.gradient),
        (network.gradient, network.hessian),
    ]
    for function, derivative in pairs:
        differences = [(function(queries + step) - function(queries - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
        expected = np.stack(differences, axis=-1)
        np.testing.assert_allclose(derivative(queries), expected, atol=1e-4 * np.abs(expected).max())


@given(st.floats(-5, 5), st.floats(0.1, 10))
def test_forward_differentiation_matches_finite_differences(point, scale):
    def evaluate(backend, x, is_missing):
        return backend.asinh(backend.clip(x * scale, -100, 100) * x - x) / (x * x + scale)

    operations = [Operation(np.array([0]), np.array([0]), evaluate)]
    X = point + 1e-4 * np.array([[-1.0], [0.0], [1.0]])
    below, middle, above = apply_operations(operations, X, np.empty((3, 1)))[:, 0]
    jacobian = differentiate_operations(operations, X, 1)
    assert jacobian.first[1, 0] == pytest.approx((above - below) / 2e-4, rel=1e-4, abs=1e-5)
    assert jacobian.second[1, 0] == pytest.approx((above - 2 * middle + below) / 1e-8, rel=1e-3, abs=1e-4)
