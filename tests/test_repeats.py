"""Repeated readings, groups of rows and known noise."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from problems import QUICK, assert_covers, fit, grid, make_regression, rmse, rough_surface, surface
from scipy.interpolate import RBFInterpolator
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastrbf import RBFRegressor
from fastrbf._data.split import Split


@pytest.mark.parametrize("m", [3000, 300_000])
def test_outcomes_on_flags_give_their_rates(m):
    rng = np.random.default_rng(0)
    rates = np.array([[0.2, 0.7], [0.95, 0.4]])
    X = rng.integers(0, 2, (m, 2))
    model = fit(X, rng.random(m) < rates[*X.T])
    np.testing.assert_allclose(model.predict(grid([0, 1], [0, 1])), rates.ravel(), atol=3 / np.sqrt(m))


def test_unrelated_levels_keep_their_own_means():
    rng = np.random.default_rng(0)
    means = rng.normal(size=12)
    level = rng.integers(0, 12, 6000)
    model = fit(level[:, None], means[level] + rng.normal(size=6000))
    np.testing.assert_allclose(model.predict(np.arange(12)[:, None]), means, atol=0.15)
    assert model.predict([[3]], return_std=True)[1][0] == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(("m", "replicates"), [(60, 8), (3000, 3)])
def test_replicates_do_as_well_as_their_means_and_say_so(m, replicates):
    X, _, X_test, y_test = make_regression(m)
    y = surface(X)[:, None] + np.random.default_rng(1).normal(0, 0.05, (m, replicates))
    model = fit(np.repeat(X, replicates, axis=0), y.ravel())
    error = rmse(model.predict(X_test), y_test)
    assert error < 1.25 * rmse(fit(X, y.mean(axis=1)).predict(X_test), y_test)
    assert model.validation_error_ == pytest.approx(np.hypot(error, 0.05), rel=0.3)


def test_intervals_hold_for_a_new_specimen():
    rng = np.random.default_rng(1)
    X, y, X_test, y_test = make_regression(150, noise=0.2)
    model = fit(np.repeat(X, 10, axis=0), np.repeat(y, 10) + rng.normal(0, 0.01, 1500))
    assert_covers(model, X_test, y_test + rng.normal(0, 0.2, 1000), 0.82)


@given(st.lists(st.integers(0, 12), min_size=2, max_size=200).filter(lambda labels: len(set(labels)) > 1))
def test_a_group_is_never_on_both_sides(labels):
    group = np.unique(labels, return_inverse=True)[1]
    for split in (
        Split.create_holdout(group, np.zeros((len(group), 1))),
        Split.create_k_fold(group, min(5, group.max() + 1)),
    ):
        for fold in map(split.get_fold, range(split.n_folds)):
            held_out = set(group[fold.rows])
            kept = set(group[fold.get_training_rows(len(group))])
            assert held_out and kept and not held_out & kept


def batches(per_batch):
    """Forty batches, each in a small region and with an offset of its own."""
    rng = np.random.default_rng(0)
    batch = np.repeat(np.arange(40), per_batch)
    X = rng.uniform(-1, 1, (40, 2))[batch] + rng.normal(0, 0.01, (len(batch), 2))
    return X, X[:, 0] + rng.normal(0, 0.3, 40)[batch] + rng.normal(0, 0.01, len(batch)), batch


@pytest.mark.parametrize("per_batch", [10, 100])
def test_validation_error_is_for_a_new_group(per_batch):
    X, y, batch = batches(per_batch)
    assert fit(X, y, groups=np.arange(len(y))).validation_error_ < 0.15
    assert 0.22 < fit(X, y).validation_error_ < 0.5
    assert 0.22 < fit(X, y, groups=batch).validation_error_ < 0.5


def test_labels_of_any_kind_give_the_same_model():
    X, y, batch = batches(3)
    expected = fit(X, y, groups=batch, **QUICK).predict(X)
    names = [f"lot {40 - lot}" for lot in batch]
    kinds = names, pd.Series(names, dtype="category"), [(lot, "a") for lot in batch], batch.astype("M8[D]"), batch / 7
    for labels in kinds:
        assert np.array_equal(fit(X, y, groups=labels, **QUICK).predict(X), expected)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [([1, 2], "each of the 3 rows"), (["a", None, "b"], "no label in row 1"), ([1] * 3, "one group")],
)
def test_bad_groups_are_named(groups, cause):
    with pytest.raises(ValueError, match=cause):
        fit([[0], [1], [2]], [0, 1, 2], groups=groups)


def test_groups_are_routed():
    X, y, batch = batches(5)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), RBFRegressor(random_state=0).set_fit_request(groups=True))
        folds = cross_validate(pipeline, X, y, cv=GroupKFold(2), params={"groups": batch}, return_estimator=True)
    assert all(pipeline[-1].validation_error_ > 0.2 for pipeline in folds["estimator"])


@pytest.mark.parametrize(("m", "d"), [(40, 2), (6000, 2), (200, 7)])
def test_exact_data_are_passed_through(m, d):
    X, y, X_test, y_test = make_regression(m, d, 0, function=rough_surface(0, d, 0.2 * d))
    model = fit(X, y, noise=0)
    predicted, std = model.predict(X, return_std=True)
    assert np.abs(predicted - y).max() < 1e-7 and std.max() < 1e-6 and model.noise_std_ == 0
    assert rmse(model.predict(X_test), y_test) < 1.15 * rmse(RBFInterpolator(X, y, neighbors=50)(X_test), y_test)
    assert_covers(model, X_test, y_test, 0.75, max_width=3)


@pytest.mark.parametrize("k", [2, 20])
def test_one_moved_control_point_is_followed(k):
    X = grid(*[np.linspace(0, 1, 5)] * 2)
    y = np.outer(np.arange(25) == 7, np.linspace(-1, 2, k))
    assert np.abs(fit(X, y, noise=0).predict(X) - y).max() < 1e-7


def test_exact_data_must_not_conflict():
    with pytest.raises(ValueError, match="rows 1 and 3 have the same X"):
        fit([[0], [1], [2], [1]], [0, 1, 2, 3], noise=0)
    assert fit([[0], [1], [2], [1]], [0, 5, 2, 5], noise=0).predict([[1]])[0] == pytest.approx(5)


def test_too_many_exact_rows_in_many_features_are_refused():
    with pytest.raises(MemoryError, match="noise=0 on 1,000,000 rows"):
        fit(np.broadcast_to(0.0, (10**6, 5)), np.zeros(10**6), noise=0)


def test_a_given_noise_is_used():
    X, y, _, _ = make_regression(80, 2, noise=0.1)
    close = fit(X, y, noise=0.001)
    loose = fit(X, y, noise=0.5)
    assert rmse(close.predict(X), y) < 0.01 and rmse(loose.predict(X), y) > 0.09
    assert (close.noise_std_, loose.noise_std_) == (0.001, 0.5)
    assert loose.predict(X, return_std=True)[1].min() >= 0.5
