"""Small models, their summaries, and exports in single precision."""

import numpy as np
import pandas as pd
import pytest
from exports import assert_c_agrees
from problems import assert_covers, compute_coverage, fit, make_regression, rmse
from scipy.spatial.distance import cdist

import fastrbf
from fastrbf import RBFClassifier

X, y, X_test, y_test = make_regression(800, 4, noise=0.1)
OBSERVED = y_test + np.random.default_rng(1).normal(0, 0.1, 1000)


@pytest.fixture(scope="module")
def model():
    return fit(X, y)


def test_a_noisy_fit_is_one_small_network_and_holds_no_row(model, tmp_path):
    (network,) = model.networks_
    uncertainty = model._model.error_bars[0]
    assert network.n_units <= 512 and "training rows  not held" in model.summary()
    assert (
        cdist(np.r_[network.centers, uncertainty.frame.inverse(np.vstack(uncertainty.list_points()))], X).min() > 1e-4
    )
    model.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 1e6


def test_distillation_costs_little_on_average():
    ratios = []
    for seed in range(4):
        X, y, X_test, y_test = make_regression(400, 3, 0.1, seed)
        observed = y_test + np.random.default_rng(seed).normal(0, 0.1, len(y_test))
        student = fit(X, y, random_state=seed)
        ensemble = fit(X, y, random_state=seed, warm_start=True)  # which is not distilled
        assert student.networks_[0].n_units < sum(network.n_units for network in ensemble.networks_)
        gradients = ensemble.predict_gradient(X_test)
        error_ratio = rmse(student.predict(X_test), observed) / rmse(ensemble.predict(X_test), observed)
        ratios.append([error_ratio, rmse(student.predict_gradient(X_test), gradients) / gradients.std()])
    assert np.all(np.mean(ratios, axis=0) < [1.02, 0.15])


@pytest.mark.parametrize("params", [{}, {"noise": 0}, {"metric": "isotropic"}], ids=str)
def test_compress_needs_no_data_and_reports_its_error(params, tmp_path):
    fit(X[:300], make_regression(800, 4, noise=0)[1][:300], **params).save(tmp_path / "model.json")
    model = fastrbf.load(tmp_path / "model.json")
    before = model.predict(X_test)
    small = model.compress(6)
    assert [network.n_units for network in small.networks_] == [6] and np.array_equal(model.predict(X_test), before)
    assert 0.5 < small.validation_error_ / rmse(small.predict(X_test), y_test) < 2
    assert_covers(small, X_test, y_test, 0.75)
    assert rmse(model.compress(48).predict(X_test), y_test) < rmse(small.predict(X_test), y_test) / 3


def test_compress_takes_several_outputs_classes_and_unvalidated_fits():
    both = fit(X[:200], np.c_[y, y**2][:200]).compress(24)
    assert rmse(both.predict(X_test)[:, 0], y_test) < 0.1
    plain = fit(X, y, alpha=0, n_units=16)
    assert rmse(plain.compress(12).predict(X_test), y_test) < 1.2 * rmse(plain.predict(X_test), y_test)
    for labels in y > 0, np.digitize(y, [0, 0.5]):
        whole = RBFClassifier(random_state=0, class_weight="balanced").fit(X, labels)
        small = whole.compress(24)
        assert np.abs(small.predict_proba(X_test) - whole.predict_proba(X_test)).mean() < 0.04
        assert 1 < small.validation_error_ / whole.validation_error_ < 1.2 and small.n_units_ == 24


def test_single_precision_agrees_or_is_refused(model, tmp_path):
    assert_c_agrees(model, X_test[:20], tmp_path, dtype="float32")
    (directory := tmp_path / "classes").mkdir()
    assert_c_agrees(
        RBFClassifier(random_state=0).fit(np.exp(3 * X), y > 0), np.exp(3 * X[:20]), directory, dtype="float32"
    )
    ohms = np.geomspace(300, 3e4, 40)[:, None]
    exact = fit(ohms, 1 / (1e-3 + 2.4e-4 * np.log(ohms[:, 0]) + 1e-7 * np.log(ohms[:, 0]) ** 3))
    with pytest.raises(ValueError, match=r"rounding would add.*compress"):
        exact.export_c(tmp_path / "exact.c", dtype="float32")
    assert not (tmp_path / "exact.c").exists()
    with pytest.raises(ValueError, match="large offset"):
        fit(X[:100] + 1e7, y[:100]).export_c(tmp_path / "far.c", dtype="float32")


def test_the_summary_keeps_names_as_text():
    frame = pd.DataFrame({"<script>": np.exp(4 * X[:100, 0]), "b": X[:100, 1], "kind": X[:100, 2] > 0})
    model = fit(frame, np.sin(X[:100, 0]) + X[:100, 1])
    assert "warped         <script>\ncategories     kind" in model.summary()
    shown = model._repr_mimebundle_()["text/html"].rpartition("<pre>")[2]
    assert "warped         &lt;script&gt;" in shown and "<script>" not in shown


def test_plots_of_importances_and_calibration(model):
    assert [bar.get_width() for bar in fastrbf.plot.importances(model).patches] == sorted(model.feature_importances_)
    nominal, fraction = fastrbf.plot.calibration(model, X_test, OBSERVED).lines[0].get_data()
    assert fraction[8] == compute_coverage(model, X_test, OBSERVED) and np.abs(fraction - nominal).max() < 0.08


@pytest.mark.parametrize("params", [{}, {"noise": 0}])
def test_a_compressed_field_keeps_sharing_its_units(params, tmp_path):
    def compute_field(X):
        return np.sin(2 * X[:, :1] + np.linspace(0, 3, 30) * (1 + 0.3 * X[:, 1:2])) * np.linspace(1, 5, 30)

    X, _, X_test, _ = make_regression(150, 2)
    model = fit(X, compute_field(X), **params)
    small = model.compress(32)
    tiny = model.compress(4)
    assert {network.n_units for network in small.networks_} == {32}
    assert rmse(small.predict(X_test), compute_field(X_test)) < 0.05 * compute_field(X_test).std()
    reported = np.sqrt(np.mean(tiny.validation_error_**2))
    assert 0.5 < reported / rmse(tiny.predict(X_test), compute_field(X_test)) < 2
    assert_covers(tiny, X_test, compute_field(X_test), 0.75)
    small.save(tmp_path / "small.json")
    assert np.array_equal(fastrbf.load(tmp_path / "small.json").predict(X_test), small.predict(X_test))
