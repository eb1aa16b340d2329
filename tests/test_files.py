"""Saving, loading and exporting to C."""

import json
import os
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exports import assert_exports_agree
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import QUICK, fit, make_regression
from reference import ACTIVATIONS, label

import fastrbf
from fastrbf import RBFNetwork, activations
from fastrbf._model.predictive import predict_with_std

FIXTURES = Path(__file__).parent / "fixtures"
VERSION_1 = json.loads((FIXTURES / "v1_expected.json").read_text())  # what the release that saved them answered
RAGGED = [[1], [{}, 2]]
X, y, X_test, _ = make_regression(60)
X_test = X_test[:50]
TARGETS = {"one": y, "column": y[:, None], "two": np.c_[y, y**2], "many": np.outer(y, np.arange(14.0)) + X[:, :1]}


def answers(model, X):
    uncertainty = [*model.predict(X, return_std=True), *model.predict_interval(X, 0.8)] if model.alpha != 0 else []
    fitted = [model.validation_error_, model.noise_std_, model.feature_importances_, model.n_units_, model.n_iter_]
    return [model.predict(X), model.predict_gradient(X), *uncertainty, *fitted]


def every_part(**params):
    """A model with warps, a trend, repeats, site effects and noise that varies; and rows near and far to ask it at."""
    rng = np.random.default_rng(0)
    inputs = np.c_[rng.lognormal(0, 2, 80), X[rng.integers(60, size=80), 1:]]
    rows = np.repeat(inputs, 5, axis=0)
    values = np.log(inputs[:, 0]) + inputs[:, 1] + rng.normal(0, 0.2, 80)
    model = fit(rows, np.repeat(values, 5) + rng.normal(0, 0.01 * np.exp(rows[:, 2])), **params)
    assert model.networks_[0].encoder and model._model.components[0].corrections
    return model, np.r_[inputs[:20], 5 * X_test[:20]]


def test_every_part_of_a_model_is_saved_and_exported(tmp_path):
    model, rows = every_part(bound=(None, 4))
    model.save(tmp_path / "model.json")
    loaded = fastrbf.load(tmp_path / "model.json")
    np.testing.assert_equal(answers(loaded, rows), answers(model, rows))
    assert loaded.get_params() == model.get_params()
    assert_exports_agree(model, rows, tmp_path)


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize(
    "params",
    [
        {"noise": 0, "n_restarts": 2},
        {"random_state": np.random.RandomState(0), "max_time": np.inf},
        {"activation": activations.Rational([1], [1, 0, 1], threshold=0.1), "metric": "full", "n_units": np.int64(5)},
        {"alpha": 0, "bound": None, "metric": "isotropic", "max_iter": 10, **QUICK},
    ],
)
def test_a_reloaded_model_is_the_same_to_the_bit(tmp_path, targets, params):
    frame = pd.DataFrame(X, columns=["a", "größe", "c"])
    model = fit(frame, TARGETS[targets], **params)
    model.save(tmp_path / "model.json")
    loaded = fastrbf.load(tmp_path / "model.json")
    np.testing.assert_equal(answers(loaded, frame + 0.1), answers(model, frame + 0.1))
    assert list(loaded.feature_names_in_) == list(frame) and loaded.activation == model.activation
    assert [result.stop for result in loaded.results_] == [result.stop for result in model.results_]
    for estimator in model, loaded:
        estimator.set_params(warm_start=True, random_state=0).fit(frame, TARGETS[targets])
    assert np.array_equal(loaded.predict(frame), model.predict(frame))


def test_init_is_saved(tmp_path):
    fit(X, y, init=RBFNetwork(X[:3], [1, 2, 3], y[:3])).save(tmp_path / "model.json")
    assert list(fastrbf.load(tmp_path / "model.json").init.widths) == [1, 2, 3]


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_files_still_load(name, tmp_path):
    model = fastrbf.load(FIXTURES / f"v1_{name}.json")
    model.save(tmp_path / "again.json")
    rows = np.array(VERSION_1[name]["X"])
    if hasattr(model, "feature_names_in_"):
        rows = pd.DataFrame(rows, columns=model.feature_names_in_)
    for estimator in model, fastrbf.load(tmp_path / "again.json"):
        for actual, expected in zip(answers(estimator, rows), VERSION_1[name]["answers"], strict=True):
            np.testing.assert_allclose(actual, np.array(expected, dtype=float), rtol=1e-7, atol=1e-9)


def test_size_follows_the_units(tmp_path):
    for m in 5000, 60_000:
        fit(*make_regression(m)[:2], max_iter=50, **QUICK).save(tmp_path / str(m))
    assert (tmp_path / "60000").stat().st_size < 1.2 * (tmp_path / "5000").stat().st_size


def test_a_file_from_an_editor_loads(tmp_path):
    original = FIXTURES / "v1_one_output.json"
    text = json.dumps(json.loads(original.read_text()), indent=2, sort_keys=True)
    (tmp_path / "edited").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fastrbf.load(tmp_path / "edited").validation_error_ == fastrbf.load(original).validation_error_


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[1, 2]", "not a fastrbf model"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "version 4, newer"),
        (lambda text: text.replace('"coef": [', '"coef": [1, '), "inconsistent: coef"),
        (lambda text: text.replace('"share"', '"part"'), r"missing \(in model.components\[0\].members\[0\]\)"),
        (lambda text: text.replace('"points"', '"dots"'), "'points' is missing"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, change, cause):
    (tmp_path / "bad").write_text(change((FIXTURES / "v1_one_output.json").read_text()))
    with pytest.raises(ValueError, match=cause):
        fastrbf.load(tmp_path / "bad")


@pytest.fixture(scope="module", params=[1, 2])
def saved(request, tmp_path_factory):
    """The text of a file of each version, and its number of outputs."""
    if request.param == 1:
        return (FIXTURES / "v1_many_outputs.json").read_text(), 13
    path = tmp_path_factory.mktemp("saved") / "model.json"
    every_part()[0].save(path)
    return path.read_text(), 1


@settings(max_examples=200)
@given(data=st.data(), invalid_value=st.sampled_from([None, -1, 0, 1e300, "x", [], [[]], [1], {}, True]))
def test_any_damage_is_refused_or_harmless(tmp_path, saved, data, invalid_value):
    text, k = saved
    parent = document = json.loads(text)
    key = data.draw(st.sampled_from(["model"] * 6 + list(document)))
    while isinstance(child := parent[key], dict | list) and child and data.draw(st.integers(0, 5)):
        parent = child
        key = data.draw(st.sampled_from(list(child if isinstance(child, dict) else range(len(child)))))
    parent[key] = invalid_value
    (tmp_path / "damaged").write_text(json.dumps(document))
    try:
        model = fastrbf.load(tmp_path / "damaged")
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        with np.errstate(all="ignore"):
            predicted = model._model.predict(X_test, 1)
            assert predicted.shape == (50, k)
            assert invalid_value == 1e300 or np.isfinite(predicted).all()
            assert not model._model.error_bars or predict_with_std(model._model, X_test, 1).shape == (50, k, 2)


def list_fields(value, path=()):
    """The path to every field, through the first item of each list."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield (*path, key)
            yield from list_fields(child, (*path, key))
    elif isinstance(value, list) and value:
        yield from list_fields(value[0], (*path, 0))


@pytest.mark.parametrize("kind", ["version 1", "every part", "field", "classifier"])
def test_a_refusal_names_the_field(kind, tmp_path):
    path = tmp_path / "model.json"
    if kind == "version 1":
        path.write_text((FIXTURES / "v1_kriging.json").read_text())
    elif kind == "every part":
        every_part()[0].save(path)
    elif kind == "field":
        fit(X[:20], TARGETS["many"][:20], activation=activations.Rational([1], [1, 0, 1]), **QUICK).save(path)
    else:
        frame = pd.DataFrame({"a": X[:, 0], "b": np.where(y > 0, "yes", "no")})
        fastrbf.RBFClassifier(class_weight={True: 2}, random_state=0, **QUICK).fit(frame, y > 0).save(path)
    document = json.loads(path.read_text())
    for *above, key in list(list_fields(document)):
        parent = reduce(getitem, above, document)
        value = parent.pop(key)
        for damage in {}, {key: None}, {key: "x"}, {key: RAGGED}:
            parent |= damage
            path.write_text(json.dumps(document))
            try:
                fastrbf.load(path)
            except ValueError as error:
                assert key in str(error).removeprefix(str(path)), (above, key, damage)
            else:  # a field may be optional, but no field takes a ragged list
                assert damage != {key: RAGGED}, (above, key)
        parent[key] = value


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    model = fit(X, y, **QUICK)
    path.write_text("old")
    path.chmod(0o600)

    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", raise_disk_full)
        model.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=label)
def test_exports_agree_for_every_activation(tmp_path, activation):
    metric = ["isotropic", "diagonal", "full"][ACTIVATIONS.index(activation) % 3]
    model = fit(X, y, activation=activation, metric=metric, bound=0.3, max_iter=30, **QUICK)
    on_centers = [] if metric == "full" else model.networks_[0].centers
    assert_exports_agree(model, np.vstack([X_test, *on_centers]), tmp_path)


@pytest.mark.parametrize("targets", TARGETS)
def test_exports_agree_for_several_outputs(tmp_path, targets):
    model = fit(X * 1e3 + 1e6, TARGETS[targets], bound=None)
    assert_exports_agree(model, np.vstack([X_test * 1e3 + 1e6, [1e300, 0, 0]]), tmp_path, "my_model")


def test_names_stay_inside_comments(tmp_path):
    frame = pd.DataFrame(X, columns=["*/\n#error escaped\n/*", "*\\\n/ ??/", "$prefix é\0"])
    model = fit(frame, y, **QUICK)
    assert_exports_agree(model, frame, tmp_path)
    with pytest.raises(ValueError, match="C identifier"):
        model.export_c(tmp_path / "model.c", prefix="a; b")
