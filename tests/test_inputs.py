"""Data as users really have it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import QUICK, fit, make_regression, rmse

X, y, X_test, y_test = make_regression()
SETTINGS = pytest.mark.parametrize(
    "params", [{}, {"n_units": 20}, {"metric": "full"}, {"metric": "isotropic"}, {"loss": "huber"}], ids=str
)


@SETTINGS
def test_conflicting_replicates_give_their_mean(params):
    assert fit([[1, 2]] * 3, [0.15, 0.25, 0.35], **params).predict([[1, 2]])[0] == pytest.approx(0.25, abs=0.02)
    model = fit([[0], [1], [1], [1], [2], [3]], [0, 0.15, 0.25, 0.35, 0.5, 0.75], **params)
    assert model.predict([[1]])[0] == pytest.approx(0.25, abs=0.07 if params.get("metric") == "full" else 0.03)


@pytest.mark.parametrize("value", [0, 0.1, 1e200])
def test_a_constant_column_is_ignored(value):
    model = fit(np.insert(X, 1, value, axis=1), y)
    np.testing.assert_allclose(model.predict(np.insert(X_test, 1, 5, axis=1)), fit(X, y).predict(X_test), atol=1e-9)
    assert model.feature_importances_[1] == 0


@pytest.mark.parametrize("params", [{}, {"metric": "full"}])
def test_redundant_columns_do_no_harm(params):
    twice = [0, 1, 2, 0]
    assert rmse(fit(X[:, twice], y, **params).predict(X_test[:, twice]), y_test) < 1.2 * rmse(
        fit(X, y, **params).predict(X_test), y_test
    )
    t, values, new, expected = make_regression(100, 1, function=lambda t: np.sin(3 * t[:, 0]))
    on_line = fit(t * [1, 2, -3] + 1, values, **params).predict(new * [1, 2, -3] + 1)
    assert rmse(on_line, expected) < 1.3 * rmse(fit(t, values, **params).predict(new), expected)


@SETTINGS
@pytest.mark.parametrize("m", [1, 2, 50])
def test_a_constant_target_is_predicted_exactly(params, m):
    predicted, std = fit(X[:m], np.full(m, 0.1), **params).predict(X_test, return_std=True)
    assert (predicted == 0.1).all() and np.isfinite(std).all()


@SETTINGS
@pytest.mark.parametrize("m", [2, 3, 8])
def test_very_few_rows_give_a_modest_model(params, m):
    model = fit(X[:m], y[:m], **params)
    predicted, std = model.predict(X_test, return_std=True)
    assert rmse(predicted, y[:m].mean()) < np.ptp(y[:m])
    assert 0.3 * y[:m].std() < np.median(std) < 10 * y[:m].std()
    lower, upper = model.predict_interval(X_test)
    assert (lower < predicted).all() and (predicted < upper).all()


def test_more_parameters_than_rows_interpolate():
    assert rmse(fit(X[:8], y[:8], n_units=20, alpha=0).predict(X[:8]), y[:8]) < 1e-8


@pytest.mark.parametrize("params", [{}, {"metric": "full", **QUICK}, {"activation": "thin_plate", **QUICK}])
def test_far_queries_are_bounded(params):
    model = fit(X, y, bound="auto", **params)
    far = 1e300 * np.sign(X_test[:20])
    assert np.abs(model.predict(far)).max() < 2 * np.ptp(y)
    assert not model.predict_gradient(far).any() and not model.predict_hessian(far).any()
    assert np.isfinite(model.predict_interval(far)).all()


def test_weights_are_relative_and_zero_removes_a_row():
    expected = fit(X, y).predict(X_test, return_std=True)
    contaminated = fit(np.r_[X, [[1e9, 0, 0]]], np.r_[y, 1e9], np.r_[np.full(len(y), 1e6), 0])
    assert np.array_equal(contaminated.predict(X_test, return_std=True), expected)


@pytest.mark.parametrize("params", [{}, QUICK])
def test_weights_favour_their_rows(params):
    model = fit(np.r_[X, X], np.r_[y, y + 1], np.repeat([1, 3], len(y)), **params)
    assert np.mean(model.predict(X_test) - y_test) == pytest.approx(0.75, abs=0.08)


def test_a_heavy_row_is_interpolated_without_degrading_the_rest():
    model = fit(X, y, np.r_[1e6, np.ones(len(y) - 1)])
    plain = fit(X, y)
    assert model.predict(X[:1])[0] == pytest.approx(y[0], abs=0.01)
    assert rmse(model.predict(X_test), y_test) < 1.3 * rmse(plain.predict(X_test), y_test)
    assert model.validation_error_ == pytest.approx(plain.validation_error_, rel=0.2)


def corrupted(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ((X, y, corrupted(y**2, 7, -1)), "negative in row 7"),
        ((X, y, corrupted(y**2, 7, np.nan)), "sample_weight contains NaN"),
        ((X, y, 0 * y), "zero for every row"),
        ((X, y, y[1:] ** 2), "sample_weight must have shape"),
        ((corrupted(X, (5, 2), np.inf), y), "X contains infinity, first in column 2, row 5"),
        ((pd.DataFrame(corrupted(X, (5, 2), -np.inf), columns=list("abc")), y), "infinity, first in column 'c'"),
        ((X[:3], pd.DataFrame({"a": [1, None, 3]}, dtype="Int64")), "y contains NaN, first in column 'a', row 1"),
        ((X[:3], pl.Series("a", [1, None, 3])), "y contains NaN, first in column 'a', row 1"),
        ((X[:3], np.ma.masked_equal([1, 2, 3], 3)), "y contains NaN, first in row 2"),
        ((X, y * 1j), r"y.real, y.imag"),
        ((np.meshgrid(y, y), np.outer(y, y)), r"meshgrid, pass np.column_stack"),
        ((*np.meshgrid(y, y), np.outer(y, y)), r"meshgrid, pass np.column_stack"),
        ((X, corrupted(y, 3, np.inf)), "y contains infinity, first in row 3"),
        ((X, np.where(y > 0, "high", "low")), "y holds text, such as '(high|low)'.*RBFClassifier"),
        ((X, pd.Series([*y[1:], "n/a"])), "y holds text, such as 'n/a'"),
        ((X, pl.Series(["1.5", "n/a"] * 100)), "y holds text, such as 'n/a'"),
        ((X, pd.DataFrame({"a": y, "b": ["2", "?"] * 100})), r"Column 'b' of y holds text, such as '\?'"),
        ((X, np.zeros(200, "datetime64[D]")), "datetime64.* not numbers"),
        ((X[:0], y[:0]), "0 sample"),
        ((X, y[1:]), "inconsistent numbers"),
        ((X[:, 0], y), "Reshape"),
    ],
)
def test_bad_arrays_are_named(arrays, cause):
    with pytest.raises(ValueError, match=cause):
        fit(*arrays)


@pytest.mark.parametrize("library", [pd, pl])
def test_dataframe_columns_are_named(library):
    columns = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2] > 0}
    frame = library.DataFrame(columns)
    model = fit(frame, y, **QUICK)
    assert np.array_equal(
        model.predict(frame), fit(np.c_[*columns.values()], y, **QUICK).predict(np.c_[*columns.values()])
    )
    with pytest.raises(ValueError, match=r"Column 'c' is where 'b' was. Pass X\["):
        model.predict(frame[["a", "c", "b"]])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "disguise",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: a[::-1].copy()[::-1],
        *(lambda a, dtype=dtype: a.astype(dtype) for dtype in ("i1", "u8", "f2", "f4", ">f8", ">i4", object)),
    ],
)
def test_any_array_gives_the_same_model(disguise):
    arrays = np.round(50 + 50 * X), np.round(50 + 20 * y), np.round(2 + X[:, 0])
    disguised = [disguise(array) for array in arrays]
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    fit(*disguised, random_state=None, **QUICK)
    assert np.array_equal(fit(*disguised).predict(disguised[0], True), fit(*arrays).predict(arrays[0], True))
    assert all(np.array_equal(after, before) for after, before in zip(disguised, arrays, strict=True))
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_booleans_are_numbers():
    assert np.array_equal(fit(X > 0, y > 0).predict(X > 0), fit(1.0 * (X > 0), 1.0 * (y > 0)).predict(1.0 * (X > 0)))


@pytest.mark.parametrize("dtype", ["float64", "Float64", "double[pyarrow]"])
def test_a_frame_of_floats_with_a_null_matches_the_array(dtype):
    rows = np.random.default_rng(0).normal(size=(30, 2))
    targets = rows.sum(axis=1)
    rows[3, 1] = np.nan
    frame = pd.DataFrame(rows, columns=["a", "b"]).astype(dtype)
    expected = fit(rows, targets).predict(rows)
    assert np.array_equal(fit(frame, targets).predict(frame), expected)
