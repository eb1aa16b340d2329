"""Categories that interact, spectra, useless columns, sentinels and crowded scores."""

import json

import numpy as np
import pandas as pd
import pytest
from exports import assert_exports_agree
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_covers, fit, grid, rmse
from scipy.special import expit

import fastrbf
from fastrbf import RBFClassifier
from fastrbf._learners import probe
from fastrbf._pipeline.features.distributions import _find_real_values
from fastrbf._transforms.projection import Projection


def assert_derivatives_match(model, rows, step):
    for function, derivative in (
        (model.predict, model.predict_gradient),
        (model.predict_gradient, model.predict_hessian),
    ):
        steps = step * np.eye(rows.shape[1])
        expected = np.stack([(function(rows + delta) - function(rows - delta)) / (2 * step) for delta in steps], -1)
        assert_allclose(derivative(rows), expected, atol=1e-3 * np.abs(expected).max())


def assert_survives_a_file(model, rows, directory):
    model.save(directory / "model.json")
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    assert_array_equal(getattr(fastrbf.load(directory / "model.json"), method)(rows), getattr(model, method)(rows))


@pytest.mark.parametrize(("level_count", "row_count", "max_error"), [(13, 400, 0.06), (60, 600, 0.1)])
def test_each_level_has_its_own_curve(level_count, row_count, max_error):
    rng = np.random.default_rng(0)
    level = rng.integers(0, level_count, row_count + 1000)
    hour = rng.uniform(0, 24, len(level))
    expected = np.cos((hour - rng.uniform(0, 24, level_count)[level]) * np.pi / 12)
    y = expected + rng.normal(0, 0.1, len(level))
    X = pd.DataFrame({"hour": hour, "meter": pd.Categorical(level)})
    model = fit(X[:row_count], y[:row_count])
    assert rmse(model.predict(X[row_count:]), expected[row_count:]) < max_error
    assert_covers(model, X[row_count:], y[row_count:], 0.85, max_width=2)


def test_two_categories_of_many_levels_interact():
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 20, (2, 2500))
    expected = rng.normal(size=20)[levels[0]] * rng.normal(size=20)[levels[1]]
    model = fit(levels.T[:1500], expected[:1500] + rng.normal(0, 0.1, 1500), categorical_features=[0, 1])
    assert rmse(model.predict(levels.T[1500:]), expected[1500:]) < 0.08


def test_levels_that_differ_by_constants_get_one_number():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(600), "lot": pd.Categorical(rng.integers(0, 40, 600))})
    y = np.sin(6 * X["x"]) + rng.normal(size=40)[X["lot"].cat.codes] + rng.normal(0, 0.1, 600)
    assert fit(X, y, n_restarts=1).networks_[0].n_features == 2


@pytest.mark.parametrize(("row_count", "level_count"), [(400, 21), (6000, 300)])
def test_a_rare_level_keeps_an_exceptional_effect(row_count, level_count, tmp_path):
    rng = np.random.default_rng(0)
    level = np.r_[[level_count] * 3, rng.integers(level_count, size=row_count - 3)]
    X = pd.DataFrame({"load": rng.random(row_count), "lot": pd.Categorical(level)})
    model = fit(X, np.sin(3 * X["load"]) + 5 * (level == level_count) + rng.normal(0, 0.1, row_count))
    rows = X[:3].assign(load=[0.1, 0.5, 0.9])
    assert_allclose(model.predict(rows), 5 + np.sin(3 * rows["load"]), atol=0.2)
    assert model.validation_error_ < 0.12
    assert_exports_agree(model, X[:9], tmp_path, rounding=1e-6)


def test_one_outlier_is_not_an_effect_of_its_level():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"load": rng.random(300), "lot": pd.Categorical(np.arange(300) // 3)})
    y = X["load"].to_numpy() + rng.normal(0, 0.1, 300) + 5 * (np.arange(300) == 0)
    assert abs(fit(X, y, loss="huber").predict(X[:1])[0] - X["load"][0]) < 0.3


def make_spectra(row_count, scatter, channel_count=40):
    """Mixtures of four bands, and the concentration of the weakest."""
    rng = np.random.default_rng(0)
    bands = np.exp(-(((np.linspace(0, 1, channel_count) - np.array([[0.2], [0.45], [0.55], [0.8]])) / 0.15) ** 2))
    concentrations = rng.random((row_count, 4))
    spectra = concentrations * [1, 0.2, 1, 1] @ bands + np.linspace(1, 4, channel_count) ** 2
    spectra = spectra * rng.lognormal(0, scatter, (row_count, 1)) + rng.normal(size=(row_count, 1))
    return spectra + rng.normal(0, 1e-3, spectra.shape), concentrations[:, 1]


@pytest.fixture(scope="module")
def spectra():
    X, y = make_spectra(400, scatter=0.3)
    return X[100:], y[100:], fit(X[:100], y[:100])


def test_scatter_is_corrected(spectra):
    X, y, model = spectra
    assert "40 collinear columns to" in model.summary()
    assert "with scatter correction" in model.summary()
    assert rmse(model.predict(X), y) < 0.02


def test_a_projection_has_derivatives_files_and_exports(spectra, tmp_path):
    X, _, model = spectra
    assert_derivatives_match(model, X[:3], 1e-4)
    assert_exports_agree(model, np.r_[X[:9], 0.01 * X[:1]], tmp_path, rounding=1e-6)
    assert_survives_a_file(model, X, tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    document["model"]["embedding"]["projection"]["columns"][-1] = 40
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="below 40"):
        fastrbf.load(tmp_path / "model.json")


def test_few_spectra_beside_another_column(tmp_path):
    X, concentration = make_spectra(330, scatter=0, channel_count=200)
    temperature = np.random.default_rng(1).uniform(200, 300, 330)
    X = np.c_[temperature, X]
    y = concentration + temperature / 200
    model = fit(X[:30], y[:30])
    assert "200 collinear columns" in model.summary()
    assert rmse(model.predict(X[30:]), y[30:]) < 0.02
    assert_exports_agree(model, X[:5], tmp_path, rounding=1e-6)


def test_spectra_beside_an_influential_category():
    X, concentration = make_spectra(400, scatter=0.3)
    X = np.c_[X, np.arange(400) % 3]
    y = concentration + 5 * (X[:, -1] == 1)
    assert rmse(fit(X[:100], y[:100], categorical_features=[40]).predict(X[100:]), y[100:]) < 0.03


def test_repeated_scans_of_each_specimen():
    X, y = make_spectra(300, scatter=0.3)
    scans = np.repeat(X[:60], 3, axis=0) + np.random.default_rng(1).normal(0, 1e-3, (180, 40))
    assert rmse(fit(scans, np.repeat(y[:60], 3)).predict(X[60:]), y[60:]) < 0.03


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.1, 100.0]))
def test_the_chain_rule_of_a_projection_matches_finite_differences(seed, min_divisor):
    rng = np.random.default_rng(seed)
    projection = Projection(np.array([1]), np.array([0, 2, 3]), rng.uniform(0.5, 1, (3, 4)), min_divisor)
    U = rng.uniform(1, 2, (2, 4))
    form = rng.normal(size=(5, 5))
    form += form.T

    def evaluate(U):
        return np.einsum("ia,ab,ib->i", projection(U), form, projection(U)) / 2

    def differentiate(U):
        return projection.chain_gradient(U, projection(U) @ form)

    hessian = projection.chain_hessian(U, projection(U) @ form, np.array([form, form]))
    for function, derivative in (evaluate, differentiate(U)), (differentiate, hessian):
        expected = np.stack([(function(U + step) - function(U - step)) / 2e-5 for step in 1e-5 * np.eye(4)], -1)
        assert_allclose(derivative, expected, atol=1e-6)


def test_held_out_errors_match_separate_ridge_regressions():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5, 60))
    y = rng.normal(size=(60, 2))
    weight = rng.uniform(0.5, 2, 60)
    block = np.arange(60) % 3
    design = features[[0, 3]].T
    expected = []
    for is_held_out in block == np.arange(3)[:, None]:
        weighted = design.T * weight * ~is_held_out
        coef = np.linalg.solve(weighted @ design + probe.PENALTY * np.eye(2), weighted @ y)
        expected.append((weight * is_held_out) @ np.square(y - design @ coef).sum(axis=1))
    assert_allclose(
        probe.BlockRegression(features, y, weight, block).compute_held_out_errors(np.array([0, 3])), expected
    )


@pytest.mark.parametrize(
    "function", [lambda X: X[:, 7] + X[:, 90], lambda X: X[:, 7] * X[:, 90]], ids=["sum", "product"]
)
def test_classes_ignore_useless_features(function):
    X = np.random.default_rng(0).normal(size=(1300, 300))
    y = function(X) > 0
    assert RBFClassifier(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9


def test_many_weak_features_are_all_kept():
    X = np.random.default_rng(0).normal(size=(1400, 40))
    y = 4 * X[:, 0] + X[:, 1:].sum(axis=1) > 0
    assert RBFClassifier(random_state=0).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.85


@pytest.mark.parametrize("effect", [0, 0.01])
def test_a_factor_of_a_grid_is_dropped_only_without_an_effect(effect):
    def evaluate(X):
        return np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 2]) + effect * X[:, 1]

    X = grid(*(np.linspace(0, 1, count) for count in (8, 4, 8)))
    X_test = np.random.default_rng(0).random((500, 3))
    model = fit(X, evaluate(X))
    assert_allclose(model.predict_gradient(X_test)[:, 1].mean(), effect, rtol=0.1)
    assert effect or rmse(model.predict(X_test), evaluate(X_test)) < 1e-4


def test_a_categorical_factor_without_an_effect_is_dropped():
    X = grid(np.linspace(0, 1, 9), np.arange(3))
    model = fit(X, np.sin(3 * X[:, 0]), categorical_features=[1])
    assert model.networks_[0].n_features == 1


def test_a_column_that_matters_in_half_the_rows_is_kept():
    X = np.random.default_rng(0).random((200, 2))
    X[:120, 0] = 0
    y = X[:, 0] * np.sin(5 * X[:, 1])
    assert rmse(fit(X, y).predict(X), y) < 0.01


def test_each_sentinel_has_its_own_effect():
    x = np.r_[np.linspace(0, 1, 100), np.repeat([-999, -998, 9999], 20)][:, None]
    y = np.r_[np.sin(3 * x[:100, 0]), np.repeat([2, 4, -2], 20)]
    assert_allclose(fit(x, y + np.random.default_rng(0).normal(0, 0.02, 160)).predict(x), y, atol=0.05)


def test_sentinels_are_like_missing_values(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    expected = np.sin(2 * X[:, 0]) + X[:, 1]
    X[:250, 0] = rng.choice([-999, -998, 9999], 250)
    X[250:270, 0] = np.nan
    model = fit(X[:500], expected[:500] + rng.normal(0, 0.05, 500))
    assert "sentinels in   feature 0" in model.summary()
    assert rmse(model.predict(X[500:]), expected[500:]) < 0.06
    assert_derivatives_match(model, np.r_[X[500:504], [[-300, 0]]], 1e-4)
    assert_exports_agree(model, np.r_[X[240:280], [[-300, 0]]], tmp_path, rounding=1e-6)
    assert_survives_a_file(model, X, tmp_path)


@pytest.mark.parametrize("levels", [10.0 ** np.arange(8), [0, 1000], [4.3, 4.77, 4.78, 5.1], [0, *range(100, 200)]])
def test_levels_and_long_tails_are_not_sentinels(levels):
    assert _find_real_values(np.repeat(levels, 20)) is None


@pytest.mark.parametrize("monotonic_cst", [None, [1]])
def test_saturated_scores_are_calibrated(monotonic_cst, tmp_path):
    rng = np.random.default_rng(0)
    logits = rng.normal(-0.5, 1.5, 3000)
    scores = expit(8 * logits)[:, None]
    model = RBFClassifier(monotonic_cst=monotonic_cst, random_state=0).fit(scores, rng.random(3000) < expit(logits))
    assert rmse(model.predict_proba(scores)[:, 1], expit(logits)) < 0.025
    assert_exports_agree(model, np.r_[scores[:20], [[-1], [2]]], tmp_path, rounding=1e-6)
    assert_survives_a_file(model, scores, tmp_path)


def test_a_two_sided_warp_is_uncertain_beyond_its_range_and_needs_float64(tmp_path):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 8, 300)
    model = fit(expit(logits)[:, None], np.sin(logits / 3) + rng.normal(0, 0.05, 300))
    inside, outside = model.predict([[0.5], [2]], return_std=True)[1]
    assert inside < 0.07 < outside / 5
    with pytest.raises(ValueError, match="than float32 resolves"):
        model.export_c(tmp_path / "model.c", dtype="float32")


def test_a_smooth_function_of_crowded_values_is_not_warped():
    x = np.random.default_rng(0).beta(0.2, 0.2, 200)
    assert "warped         none" in fit(x[:, None], np.sin(5 * x)).summary()
