"""NaN in one of several outputs, and several fidelities."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from exports import assert_exports_agree
from problems import fit, make_regression, rmse, surface

import fastrbf
from fastrbf._data import sample

X, _, X_TEST, _ = make_regression(215, 2)


def evaluate_fidelities(X):
    return np.c_[1.7 * surface(X) + np.sin(X[:, 1]) + X[:, 0], surface(X)]


def observe_fidelities(is_nested, noise=0.02):
    Y = evaluate_fidelities(X) + np.random.default_rng(0).normal(0, noise, (len(X), 2))
    Y[15:, 0] = np.nan
    Y[: 0 if is_nested else 15, 1] = np.nan
    return Y


@pytest.mark.parametrize("is_nested", [True, False])
def test_a_cheap_output_informs_an_expensive_one(is_nested):
    Y = observe_fidelities(is_nested)
    model = fit(X, Y)
    expected = evaluate_fidelities(X_TEST)
    alone = fit(X[:15], Y[:15, 0])
    assert rmse(model.predict(X_TEST)[:, 0], expected[:, 0]) < 0.4 * rmse(alone.predict(X_TEST), expected[:, 0])
    observed = expected + np.random.default_rng(1).normal(0, 0.02, expected.shape)
    ratios = model.validation_error_ / np.sqrt(np.mean((model.predict(X_TEST) - observed) ** 2, axis=0))
    lower, upper = model.predict_interval(X_TEST)
    assert np.all(np.abs(np.log(ratios)) < np.log([2.5, 1.3]))
    assert np.all(np.mean((lower < observed) & (observed < upper), axis=0) > 0.75)
    assert model.score(X, Y) > 0.99


def test_an_unrelated_output_is_fitted_alone():
    expected = np.cos(2 * X_TEST[:, 1]) + X_TEST[:, 0]
    y = np.cos(2 * X[:30, 1]) + X[:30, 0] + np.random.default_rng(0).normal(0, 0.05, 30)
    model = fit(X, np.c_[np.sin(9 * X[:, 0]), np.r_[y, np.full(185, np.nan)]])
    assert rmse(model.predict(X_TEST)[:, 1], expected) < 1.05 * rmse(fit(X[:30], y).predict(X_TEST), expected)


def test_files_exports_compress_and_warm_starts(tmp_path):
    Y = observe_fidelities(True)
    model = fit(X, Y, warm_start=True)
    model.save(tmp_path / "model.json")
    loaded = fastrbf.load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict_interval(X_TEST), model.predict_interval(X_TEST))
    np.testing.assert_allclose(sum(network(X) for network in model.networks_), model.predict(X), atol=1e-6)
    for other in loaded.compress(32), loaded.fit(X, Y):
        assert rmse(other.predict(X_TEST), model.predict(X_TEST)) < 0.04
    assert_exports_agree(model, X_TEST[:30], tmp_path)


@pytest.mark.parametrize("params", [{"noise": 0}, {"loss": "huber"}, {"alpha": 0, "n_units": 12, "max_iter": 40}])
def test_other_options(params):
    Y = observe_fidelities(False, noise=0)
    assert fit(X, Y, **params).score(X, Y) > 0.99


def test_an_output_that_is_observed_in_one_group():
    Y = observe_fidelities(True)
    assert fit(X, Y, groups=np.arange(215) // 15).score(X_TEST, evaluate_fidelities(X_TEST)) > 0.99


def test_nulls_in_a_frame_and_dask_give_the_same_model():
    Y = observe_fidelities(True)[:60]
    expected = fit(X[:60], Y).predict(X_TEST)
    for arguments in (X[:60], pd.DataFrame(Y).astype("Float64")), (da.from_array(X[:60], 25), da.from_array(Y, 25)):
        np.testing.assert_allclose(fit(*arguments).predict(X_TEST), expected)


def test_a_table_beyond_its_sample(monkeypatch):
    monkeypatch.setattr(sample, "get_size_limit", lambda table: 400)
    rows = make_regression(1200, 2)[0]
    Y = evaluate_fidelities(rows) + np.random.default_rng(0).normal(0, 0.05, (1200, 2))
    Y[120:, 0] = np.nan
    assert rmse(fit(rows, Y).predict(X_TEST), evaluate_fidelities(X_TEST)) < 0.05


def test_many_outputs_with_scattered_missing_values():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, 8))
    Y = np.where(rng.random((60, 8)) < 0.3, np.nan, evaluate_fidelities(X[:60]) @ loadings)
    assert fit(X[:60], Y).score(X_TEST, evaluate_fidelities(X_TEST) @ loadings) > 0.98


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[1, np.nan]] * 3, "Output 1 of y is NaN in every row"),
        ([[1], [np.nan], [2]], "NaN"),
        ([[1, np.inf]] * 3, "infinity"),
    ],
)
def test_invalid_targets(y, message):
    with pytest.raises(ValueError, match=message):
        fit(X[:3], y)
