"""The table of candidates, and the order in which they run."""

from dataclasses import dataclass

import numpy as np
import pytest
from problems import fit, make_regression, rmse

from fastrbf import RBFNetwork
from fastrbf._data.split import Split
from fastrbf._learners.interface import Fit, Learner
from fastrbf._pipeline import candidates
from fastrbf._pipeline.runs import Run, execute_runs
from fastrbf._runtime.budget import Budget
from fastrbf._runtime.deadline import Deadline
from fastrbf._solver.result import Result


def count_trained_networks(model):
    return sum(result.n_iter > 0 for result in model.results_[4:])


def test_further_folds_run_only_for_a_promising_network():
    def evaluate_ridge(X):
        return np.tanh(6 * X.sum(axis=1))

    for seed in range(3):
        assert count_trained_networks(fit(*make_regression(100, 2, 0, seed)[:2])) == 2  # one of each kind
        assert count_trained_networks(fit(*make_regression(200, 5, 0.02, seed, evaluate_ridge)[:2])) >= 6
    assert count_trained_networks(fit(*make_regression(100, 2, 0)[:2], n_restarts=9)) == 5


@pytest.mark.parametrize(("seconds", "expected_order"), [(np.inf, [3, 2, 1]), (1000, [2, 1, 3])])
def test_the_costliest_runs_start_first_unless_there_is_a_deadline(seconds, expected_order):
    order = []

    @dataclass
    class Recorder(Learner):
        cost: int

        def estimate_cost(self, data):
            return self.cost

        def fit(self, data, split, budget, rng):
            order.append(self.cost)
            return Fit(None, Result(seconds=self.cost))

    runs = [Run(Recorder(cost), Split(), None, 0) for cost in (2, 1, 3)]
    fits = execute_runs(runs, None, Budget(Deadline(seconds), 1, 10))
    assert order == expected_order
    assert [fit.history.seconds for fit in fits] == [2, 1, 3]


@pytest.mark.parametrize("row_count", [100, 3000])
def test_a_new_learner_needs_only_a_class_and_an_entry(row_count, monkeypatch):
    class Cone(Learner):
        """One exponential unit at the row of greatest y."""

        validates_all_folds = True

        def fit(self, data, split, budget, rng):
            center = data.X[[data.y.argmax()]]
            widths = np.full((1, 2), 3 * np.ptp(data.X, axis=0) ** -1 * 2)
            values = RBFNetwork(center, widths, [1], "exponential")(data.X)
            slope, intercept = np.polyfit(values, data.y, 1)
            network = RBFNetwork(center, widths, [slope], "exponential", intercept)
            return Fit(network, residuals=(data.y - network(data.X))[split.rows])

    def evaluate_cone(X):
        return np.exp(-3 * np.linalg.norm(X, axis=1))

    X, _, X_test, y_test = make_regression(row_count, 2, function=evaluate_cone)
    X[:3] = [[0, 0], [-1, -1], [1, 1]]
    monkeypatch.setitem(candidates.CANDIDATES, "cone", lambda problem: Cone())
    assert rmse(fit(X, evaluate_cone(X), loss="squared_error").predict(X_test), y_test) < 1e-9
