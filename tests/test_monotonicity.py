"""`monotonic_cst`"""

import numpy as np
import pandas as pd
import pytest
from exports import assert_exports_agree
from problems import fit, make_regression, rmse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

import fastrbf
from fastrbf import RBFClassifier


def evaluate_response(X):
    """Rises with the first column, falls with the second, and is flat over much of the box."""
    return expit(8 * (X[:, 0] - X[:, 1])) + np.sin(3 * X[:, 2:]).sum(axis=1) / 2


def find_least_slope(model, X, signs):
    """In the widened box, by random probes and then L-BFGS."""
    low = X.min(axis=0) - 0.2 * np.ptp(X, axis=0)
    high = X.max(axis=0) + 0.2 * np.ptp(X, axis=0)

    def compute_slopes(rows):
        return model.predict_gradient(rows).reshape(len(rows), -1, len(signs))[:, -1] * signs

    probes = np.random.default_rng(0).uniform(low, high, (50_000, len(signs)))
    slopes = compute_slopes(probes)
    return min(
        minimize(lambda x, column=column: 1e3 * compute_slopes(x[None])[0, column], start, bounds=np.c_[low, high]).fun
        for column in np.flatnonzero(signs)
        for start in probes[np.argsort(slopes[:, column])[:2]]
    )


@pytest.mark.parametrize(("row_count", "signs"), [(80, [1, -1]), (400, [1, -1, 0]), (3000, [1, -1, 0, 0])])
def test_a_true_constraint_holds_and_costs_no_accuracy(row_count, signs):
    X, y, X_test, expected = make_regression(row_count, len(signs), 0.1, function=evaluate_response)
    free, constrained = fit(X, y), fit(X, y, monotonic_cst=signs)
    assert find_least_slope(free, X, signs) < 0 <= find_least_slope(constrained, X, signs)
    assert rmse(constrained.predict(X_test), expected) < 1.05 * rmse(free.predict(X_test), expected)


def test_a_contradicted_constraint_gives_the_isotonic_fit():
    X, y, _, _ = make_regression(300, 1, function=lambda X: np.sin(4 * X[:, 0]))
    model = fit(X, y, monotonic_cst=[1])
    isotonic_error = rmse(IsotonicRegression().fit_transform(X[:, 0], y), y)
    assert find_least_slope(model, X, [1]) >= 0
    assert rmse(model.predict(X), y) < 1.03 * isotonic_error
    assert model.validation_error_ == pytest.approx(isotonic_error, rel=0.1)


def test_a_search_that_is_cut_short_is_no_worse_than_a_line():
    X, y, _, _ = make_regression(100, 2, function=lambda X: X[:, 1] - np.sin(3 * X[:, 0]))
    model = fit(X, y, monotonic_cst={0: 1}, max_time=1e-3)
    assert find_least_slope(model, X, [1, 0]) >= 0 and model.score(X, y) > 0.2


@pytest.mark.parametrize("kind", ["regression", "counts", "classes", "contradicted classes", "alpha=0", "two outputs"])
def test_the_constraint_survives_a_file_and_compress(kind, tmp_path):
    X, y, X_test, _ = make_regression(200, 2, 0.1, function=evaluate_response)
    signs = [-1, -1] if kind == "contradicted classes" else [1, -1]
    if "classes" in kind:
        model = RBFClassifier(monotonic_cst=signs, random_state=0).fit(X, y > 0.5)
    elif kind == "counts":
        model = fit(X, np.random.default_rng(0).poisson(np.exp(2 * y)), monotonic_cst=signs, loss="poisson")
    elif kind == "alpha=0":
        model = fit(X, y, monotonic_cst=signs, alpha=0, n_units=6, max_iter=30)
    else:
        model = fit(X, y if kind == "regression" else np.c_[y, 1e9 * y**3], monotonic_cst=signs)
    model.save(tmp_path / "model.json")
    small = fastrbf.load(tmp_path / "model.json").compress(8)
    assert find_least_slope(model, X, signs) >= 0 and find_least_slope(small, X, signs) >= 0
    assert all(network.n_units == 8 for network in small.networks_)
    assert_exports_agree(model, X_test[:30], tmp_path)


def test_named_columns_of_a_table(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"kind": rng.choice(list("abc"), 300), "dose": rng.lognormal(size=300), "age": rng.random(300)}
    )
    table.loc[::9, "age"] = np.nan
    y = np.tanh(table.dose) * (1 + (table.kind == "a")) + rng.normal(0, 0.2, 300)
    fit(table, y, monotonic_cst={"dose": 1}).save(tmp_path / "model.json")
    model = fastrbf.load(tmp_path / "model.json")
    assert model.monotonic_cst == {"dose": 1} and model.score(table, y) > 0.7
    doses = np.linspace(-0.2, 1.2, 200) * table.dose.max()
    curves = np.array([model.predict(table[:40].assign(dose=dose)) for dose in doses])
    assert np.diff(curves, axis=0).min() >= 0


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": [1]}, "1 values, but X has 2"),
        ({"monotonic_cst": [2, 0]}, "-1, 0 and 1"),
        ({"monotonic_cst": {"z": 1}}, "'z', which is not a column"),
        ({"monotonic_cst": {"kind": 1}}, "category"),
        ({"monotonic_cst": [1, 0], "noise": 0}, "noise=0"),
        ({"monotonic_cst": [1, 0], "trend": None}, "linear term"),
    ],
)
def test_invalid_constraints(params, message):
    with pytest.raises(ValueError, match=message):
        fit(pd.DataFrame({"x": np.arange(6.0), "kind": list("ababab")}), np.arange(6.0), **params)


def test_more_than_two_classes():
    with pytest.raises(ValueError, match="two classes"):
        RBFClassifier(monotonic_cst=[1]).fit(np.arange(9.0)[:, None], np.arange(9) % 3)
