"""Single steps of the pipeline, whose errors change the accuracy of a whole fit too little to be detected there."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from exports import assert_c_agrees
from numpy.testing import assert_allclose, assert_array_equal
from problems import fit, make_regression

from fastrbf import RBFNetwork
from fastrbf._data.dataset import Dataset, Noise
from fastrbf._data.sample import Sample
from fastrbf._data.scaling import Scaling
from fastrbf._data.split import Split
from fastrbf._learners.effects import fit_effects
from fastrbf._learners.interface import Fit
from fastrbf._learners.linear import Ridge
from fastrbf._learners.network.refit import NetworkFit
from fastrbf._learners.options import Options
from fastrbf._likelihoods.huber import Huber
from fastrbf._pipeline import reweighting, selection, stacking, warm_start
from fastrbf._pipeline.fit import fit_ensemble
from fastrbf._pipeline.problem import Problem, Target
from fastrbf._runtime.budget import Budget
from fastrbf._runtime.deadline import Deadline
from fastrbf._transforms.warp import Warp

NETWORK = RBFNetwork([[-0.5, 0.0], [0.5, 0.0]], [2.0, 2.0], [1.0, -1.0])


def create_budget():
    return Budget(Deadline(np.inf), 1, 20)


def create_dataset(X, y):
    ones = np.ones(len(X))
    return Dataset(X, y, ones, ones, np.arange(len(X)), ones, Noise())


def create_problem(data):
    scaling = Scaling.from_dataset(data, None, False, True)
    return Problem(scaling, scaling.apply(data), Options())


def create_target(X, y, weight):
    indices = np.arange(len(X))
    return Target(Sample(X, y, weight, indices, indices, indices), None, len(X), np.arange(0))


@pytest.mark.parametrize(("weight", "ridge_continues"), [([1.9, 0.1], True), ([0.1, 1.9], False)])
def test_pilots_are_compared_by_weighted_error(weight, ridge_continues):
    """Only the type of a pilot's fit marks it as a network, so both pilots can have the same learner."""
    state = SimpleNamespace(error=1.0)
    network_fit = NetworkFit(NETWORK, residuals=np.ones(2), settings=None, state=state)
    pilots = [
        selection.Pilot(Ridge(Options()), network_fit),
        selection.Pilot(Ridge(Options()), Fit(NETWORK, residuals=np.array([0.0, 2.0]))),
    ]
    split = Split(np.arange(2), np.zeros(2, np.intp))
    assert bool(selection._select_winners(pilots, [], np.array(weight), split).krigings) == ridge_continues


def test_screening_keeps_the_selected_columns_after_a_constant_column(monkeypatch):
    X, y, _, _ = make_regression(40, 4)
    X[:, 0] = 1
    data = create_dataset(X, y)
    monkeypatch.setattr(selection, "_select_learners", lambda *_: selection.Selection([], [], best_pilot=NETWORK))
    monkeypatch.setattr(selection, "select_columns", lambda *_: np.array([0, 2]))
    problem, _ = selection.select_candidates(data, create_problem(data), (), create_budget())
    assert_array_equal(problem.scaling.used_columns, [1, 3])


def test_stacking_weights_depend_on_the_sample_weights():
    """Each candidate has errors on half of the rows, so its weight is inversely proportional to that half's."""
    residuals = np.repeat(np.eye(2), 50, axis=1)
    assert_allclose(stacking.solve_on_simplex(residuals, np.repeat([0.4, 1.6], 50)), [0.8, 0.2])


def test_huber_weights_multiply_the_sample_weights():
    X, y, _, _ = make_regression(40, 2)
    weight = np.resize([0.5, 1.5], 40)
    target = create_target(X, y, weight)
    sample = reweighting.reweight_rows(target, fit_ensemble, Options(likelihood=Huber()), create_budget()).sample
    factors = sample.weight / weight[sample.row]
    assert factors.max() == np.median(factors) == 1


def test_a_bound_that_targets_exceed_does_not_clip_intervals():
    X, y, _, _ = make_regression(40, 2)
    assert y.max() > 0.5
    assert fit(X, y, bound=(None, 0.5), n_restarts=1).predict_interval(X)[1].max() > 0.5


def test_refitting_a_distilled_network_recovers_new_coefficients():
    X, _, X_test, _ = make_regression(50, 2)
    expected = NETWORK._with(coef=np.array([1.5, -0.2]), intercept=0.3)
    student = warm_start._StudentFit(NETWORK, fit_intercept=True)
    refitted = student.refit(create_dataset(X, expected(X)), None, create_budget())
    assert_allclose(refitted.network(X_test), expected(X_test), atol=1e-3)


def test_category_effects_are_weighted_means():
    level = np.repeat([0, 1], 100)
    y = np.repeat([1, -1], 100) * np.resize([1.0, 2.0], 200)
    weight = np.resize([1.8, 0.2], 200)
    effects = fit_effects(level, y, weight, np.arange(200), False)
    assert_allclose(effects.table[:, 0], [1.1, -1.1], rtol=0.01)


def test_a_warp_with_a_nonzero_origin_is_inverted():
    X = make_regression(20, 3)[0]
    warp = Warp(np.array([0, 2]), np.array([0.5, -3.0]), np.array([0.1, 2.0]))
    assert_allclose(warp.inverse(warp(X)), X)


def test_c_export_distinguishes_a_missing_category_from_an_unseen_level(tmp_path):
    rng = np.random.default_rng(0)
    codes = np.arange(60) % 3
    X = pd.DataFrame({"x": rng.random(60), "category": pd.Categorical(np.array(["a", "b", None])[codes])})
    model = fit(X, X["x"] + np.array([0, 1, 5])[codes] + rng.normal(0, 0.05, 60), n_restarts=1)
    queries = pd.DataFrame({"x": 0.5, "category": pd.Categorical(["a", None, "unseen"])})
    assert_allclose(model.predict(queries), [0.5, 5.5, 2.5], atol=0.5)
    assert_c_agrees(model, queries, tmp_path)
