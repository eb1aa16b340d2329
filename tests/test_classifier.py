"""Classes."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from exports import assert_exports_agree
from reference import differences
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastrbf
from fastrbf import RBFClassifier
from fastrbf._data import sample


def make_classification(m, k=3, seed=0):
    """Rows with a skewed column, labels, and their true probabilities."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(m, 3))
    true_probabilities = softmax(2 * np.c_[Z[:, 0], Z[:, 1] ** 2 - 1, np.sin(2 * Z[:, 2])][:, :k], axis=1)
    return (
        np.c_[np.exp(2 * Z[:, 0]), Z[:, 1:]],
        (rng.random((m, 1)) > true_probabilities.cumsum(axis=1)).sum(axis=1),
        true_probabilities,
    )


def fit(X, y, sample_weight=None, groups=None, **params):
    return RBFClassifier(**{"random_state": 0} | params).fit(X, y, sample_weight, groups=groups)


@parametrize_with_checks([RBFClassifier(n_restarts=5, max_iter=100, random_state=0)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("m", "k"), [(1000, 2), (1000, 3), (6000, 3)])
def test_probabilities_are_near_the_true_ones(m, k):
    model = fit(*make_classification(m, k)[:2])
    X_test, labels, true_probabilities = make_classification(3000, k, seed=1)
    predicted = model.predict_proba(X_test)
    assert np.abs(predicted - true_probabilities).mean() < (0.06 if m == 1000 else 0.03)
    assert model.validation_error_ == pytest.approx(log_loss(labels, predicted), rel=0.15)


@pytest.mark.parametrize("k", [2, 3])
def test_gradients_files_and_exports(k, tmp_path):
    X, y, _ = make_classification(400, k)
    model = fit(X, np.array(["a", "*/b", "c"])[y], class_weight={"a": 2})
    rows = np.r_[X[:10], np.add(X[:10], [0, 4, 0]), np.add(X[:3], [1e5, 0, 0])]
    for row, gradient in zip(rows[:20], model.predict_gradient(rows), strict=False):
        np.testing.assert_allclose(gradient, differences(lambda x: model.predict_proba([x])[0], row), atol=1e-5)
    np.testing.assert_allclose(sum(network(X) for network in model.networks_), model.decision_function(X), atol=1e-9)
    model.save(tmp_path / "model.json")
    loaded = fastrbf.load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    assert np.array_equal(loaded.predict(rows), model.predict(rows)) and loaded.get_params() == model.get_params()
    assert_exports_agree(model, np.r_[rows, [[np.nan, 0, 0]]], tmp_path)


def test_far_from_the_data_probabilities_become_even():
    X, y, _ = make_classification(500)
    far = fit(X, y).predict_proba([[1, 100, 0], [1, 0, -1e200], [1e300, 0, 0]])
    np.testing.assert_allclose(far, 1 / 3, atol=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_a_dose_response_is_not_reversed_beyond_the_top_dose(seed):
    rng = np.random.default_rng(seed)
    dose = rng.uniform(0, 5, (500, 1))
    model = fit(dose, rng.logistic(size=500) < 3 * (dose[:, 0] - 3.8))
    probabilities = model.predict_proba([[5], [7], [10], [30]])[:, 1]
    assert probabilities[:2].min() > 0.7 and probabilities[2] > 0.55 and 0.5 < probabilities[3] < 0.7


def test_between_clusters_probabilities_approach_even_odds(tmp_path):
    rng = np.random.default_rng(0)
    corners = np.array([[0, 0], [20, 0], [0, 20], [20, 20]])
    X = corners[np.arange(400) % 4] + rng.normal(size=(400, 2))
    model = fit(X, np.arange(400) % 4 == 3)
    confidence = model.predict_proba([[0, 0], [20, 20], [10, 0], [0, 10]]).max(axis=1)
    assert confidence[:2].min() > 0.97 and confidence[2:].max() < 0.9
    rows = rng.uniform(-10, 30, (100, 2))
    slopes = (model.predict_proba(rows + np.array([1e-6, 0])) - model.predict_proba(rows - np.array([1e-6, 0]))) / 2e-6
    np.testing.assert_allclose(model.predict_gradient(rows)[..., 0], slopes, atol=1e-6)
    assert_exports_agree(model, rows, tmp_path)


def test_an_extrapolated_row_number_causes_no_shrinkage():
    x = np.random.default_rng(0).normal(size=800)
    X = np.c_[x, np.r_[:300, 900:1400]]
    assert fit(X[:300], x[:300] > 0).score(X[300:], x[300:] > 0) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_a_fold_lacks_is_not_ruled_out(seed):
    X, y, _ = make_classification(6000, 2)
    y[0] = 2
    probabilities = fit(X, y, random_state=seed).predict_proba(make_classification(1000, seed=1)[0])[:, 2]
    assert np.median(probabilities) > 0.03 / 6000


@pytest.mark.parametrize("rare", [1, 5])
def test_a_rare_class_stays_rare_unless_it_is_weighted(rare):
    X, y, _ = make_classification(3000, 2)
    y[:rare] = 2
    probabilities = fit(X, y, n_restarts=5).predict_proba(make_classification(1000, seed=1)[0])[:, 2]
    assert probabilities.min() > 0 and 0.2 < probabilities.mean() / (rare / 3000) < 5
    assert fit(X, y, n_restarts=5, class_weight="balanced").predict_proba(X)[:, 2].mean() > 0.1


@pytest.mark.parametrize("is_linear_in_logs", [False, True])
def test_the_warp_is_validated(is_linear_in_logs):
    warped_count = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(size=(1000, 4))
        logits = (np.log(X) if is_linear_in_logs else X) @ [4, 4, -4, -4]
        model = RBFClassifier(random_state=seed, n_restarts=1).fit(X, logits > rng.logistic(size=1000))
        warped_count += model.networks_[0].encoder is not None
    assert warped_count == 4 if is_linear_in_logs else warped_count <= 1


def test_separable_classes_are_not_certain():
    X = np.linspace(-1, 1, 60)[:, None]
    probabilities = fit(X, X[:, 0] > 0).predict_proba([[-0.5], [0], [0.5]])[:, 1]
    assert 0 < probabilities[0] < 0.05 and 0.1 < probabilities[1] < 0.9 and 0.95 < probabilities[2] < 1


def test_a_hundred_classes():
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 100
    X = rng.normal(size=(100, 6))[y] + rng.normal(0, 0.1, (2000, 6))
    assert fit(X[:1000], y[:1000], n_restarts=5).score(X[1000:], y[1000:]) > 0.95


@pytest.mark.parametrize("rates", [(0.1, 0.9), (0, 1)])
def test_many_replicates_on_two_indicators(rates):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 2))
    model = fit(X, rng.random(2000) < np.take(rates, X[:, 0] ^ X[:, 1]), n_restarts=5)
    np.testing.assert_allclose(
        model.predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 1], np.take(rates, [0, 1, 1, 0]), atol=0.05
    )


def test_group_level_labels_are_validated_by_group():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(60), 10)
    X = rng.normal(size=(60, 3))[group] + rng.normal(0, 0.01, (600, 3))
    y = rng.integers(2, size=60)[group]
    assert fit(X, y, groups=group).validation_error_ > 0.6 > 0.3 > fit(X, y, groups=np.arange(600)).validation_error_
    assert fit(X, y).validation_error_ > 0.5


@pytest.mark.parametrize("names", [[True, False], ["b", 1], [2.0, -1.0], np.array(["2020", "2021"], "M8[D]")])
def test_labels_of_any_type(names, tmp_path):
    X, y, _ = make_classification(100, 2)
    labels = names[y] if isinstance(names, np.ndarray) else [names[i] for i in y]
    fit(X, labels, n_restarts=1).save(tmp_path / "model.json")
    predicted = fastrbf.load(tmp_path / "model.json").predict(X)
    assert np.mean([a == b for a, b in zip(predicted, labels, strict=True)]) > 0.7


@pytest.mark.parametrize(
    ("labels", "params", "cause"),
    [
        (np.ones(300), {}, "1 class"),
        (np.linspace(0, 1, 300), {}, "continuous"),
        (np.arange(300), {}, "continuous"),
        (["a", "b", None] * 100, {}, "missing label"),
        (["a", "b"] * 150, {"class_weight": {"c": 2}}, "'c', which is not among"),
        (["a", "b"] * 150, {"class_weight": "even"}, "class_weight must be"),
    ],
)
def test_bad_labels_are_named(labels, params, cause):
    with pytest.raises(ValueError, match=cause):
        fit(make_classification(300)[0], labels, **params)


def test_a_warm_start_continues():
    X, y, _ = make_classification(1100)
    X_test, labels, _ = make_classification(2000, seed=1)
    model = fit(X[:1000], y[:1000], warm_start=True)
    before = log_loss(labels, model.predict_proba(X_test))
    steps = model.n_iter_
    for _ in range(3):
        model.fit(X, y)
    assert model.n_iter_ <= 20 < steps and log_loss(labels, model.predict_proba(X_test)) < 1.05 * before
    assert model.fit(X, (y + 1) % 3).score(X_test, (labels + 1) % 3) > 0.6


def test_a_warm_start_reports_rows_that_it_fits_worse():
    X, y, _ = make_classification(1200)
    model = fit(X[:1000], y[:1000], warm_start=True)
    before = model.validation_error_
    y[1000:] = np.random.default_rng(0).permutation(y[1000:])
    assert model.fit(X, y).n_iter_ <= 20
    assert 1.1 * before < model.validation_error_ < 1.5 * before


def test_an_unpenalized_warm_start_takes_more_steps():
    X, y, _ = make_classification(300)
    model = fit(X, y, alpha=0, n_units=4, n_restarts=1, max_iter=3, warm_start=True)
    before = log_loss(y, model.predict_proba(X))
    assert log_loss(y, model.set_params(max_iter=30).fit(X, y).predict_proba(X)) < 0.95 * before


def test_dask_and_a_table_larger_than_its_sample(monkeypatch):
    monkeypatch.setattr(sample, "get_size_limit", lambda table: 2000)
    X, y, _ = make_classification(8000)
    X_test, _, true_probabilities = make_classification(500, seed=1)
    frame = dd.from_pandas(pd.DataFrame(X).assign(label=np.array(list("abc"))[y]), npartitions=3)
    for arrays in (da.from_array(X, 3000), da.from_array(y, 3000)), (frame[[0, 1, 2]], frame["label"]):
        model = fit(*arrays, n_restarts=1)
        assert np.abs(model.predict_proba(da.from_array(X_test)).compute() - true_probabilities).mean() < 0.04
    assert np.array_equal(model.predict(da.from_array(X_test, 200)).compute(), model.predict(X_test))


@pytest.mark.parametrize(
    "params", [{"max_time": 1e-4}, {"alpha": 0, "n_units": 4}, {"trend": None, "fit_intercept": False}]
)
def test_other_settings_give_probabilities(params):
    X, y, _ = make_classification(300)
    prior_loss = log_loss(y, np.tile(np.bincount(y) / len(y), (len(y), 1)))
    # Without time for a step, a fit can only return the classes' fractions.
    max_ratio = 1.001 if "max_time" in params else 0.75
    assert log_loss(y, fit(X, y, **params).predict_proba(X)) < max_ratio * prior_loss


def test_decision_regions():
    X, y, _ = make_classification(200)
    ax = fastrbf.plot.decision_regions(fit(X, y, n_restarts=1), X, y, features=(1, 2))
    assert [len(dots.get_offsets()) for dots in ax.collections[1:]] == list(np.bincount(y))
