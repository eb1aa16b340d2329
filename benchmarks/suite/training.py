"""The solver, the restarts and the defaults."""

import numpy as np

from fastrbf import RBFRegressor

from .problems import borehole, rough_field, simulate, waves


def fit(X, y, **params):
    return RBFRegressor(random_state=0, **params).fit(X, y)


def relative_error(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std())


class Solver:
    params = (["dense", "block"],)
    param_names = ("solver",)

    def setup(self, solver):
        self.data = simulate(waves, 4, 0.1, 4000)

    def fit(self, solver):
        kind = {"activation": "gaussian", "metric": "diagonal"}
        return fit(*self.data[:2], n_units=24, n_restarts=1, solver=solver, n_jobs=1, **kind)

    def time_fit(self, solver):
        self.fit(solver)

    def track_iterations(self, solver):
        return self.fit(solver).n_iter_

    def track_test_error(self, solver):
        return relative_error(self.fit(solver), *self.data[2:])


class Restarts:
    params = ([1, 2],)
    param_names = ("n_jobs",)

    def setup(self, n_jobs):
        self.data = simulate(waves, 8, 0.1, 5000)

    def time_eight(self, n_jobs):
        fit(*self.data[:2], n_units=32, n_restarts=8, n_jobs=n_jobs)


class OneRestart:
    params = ([1, 2],)
    param_names = ("n_jobs",)

    def setup(self, n_jobs):
        self.data = simulate(waves, 8, 0.1, 20_000)

    def time_epochs(self, n_jobs):
        fit(*self.data[:2], n_units=256, n_restarts=1, max_iter=40, activation="gaussian", n_jobs=n_jobs)


class Defaults:
    PROBLEMS = {  # noqa: RUF012
        "exact 100": (borehole, 8, 0, 100),
        "exact 1000": (borehole, 8, 0, 1000),
        "noisy 1000": (waves, 5, 0.1, 1000),
        "noisy 20000": (waves, 8, 0.1, 20_000),
        "rough 20000": (lambda X: waves(40 * X) / (1 + X.sum(axis=1)), 2, 0.02, 20_000),
    }
    params = (list(PROBLEMS),)
    param_names = ("problem",)

    def setup(self, problem):
        self.data = simulate(*self.PROBLEMS[problem])

    def time_fit(self, problem):
        fit(*self.data[:2])

    def track_test_error(self, problem):
        return relative_error(fit(*self.data[:2]), *self.data[2:])


class Maps:
    params = ([2, 3],)
    param_names = ("d",)

    def setup(self, d):
        self.data = simulate(rough_field(d, 600 if d == 2 else 100), d, 0.01, 50_000, n_test=100_000)

    def time_fit_and_predict(self, d):
        fit(*self.data[:2]).predict(self.data[2])

    def track_test_error(self, d):
        return relative_error(fit(*self.data[:2]), *self.data[2:])


class ManyRows:
    def setup(self):
        self.data = simulate(waves, 8, 0.1, 1_000_000)

    def time_fit(self):
        fit(*self.data[:2], n_units=32, n_restarts=1, max_iter=100)

    def peakmem_fit(self):
        self.time_fit()


class Gradients:
    params = ([40, 1500],)  # all of whose slopes fit in one kriging, and do not
    param_names = ("rows",)

    def setup(self, rows):
        self.data = X, *_ = simulate(borehole, 8, 0, rows)
        self.gradients = np.transpose([(borehole(X + h) - borehole(X - h)) / 2e-6 for h in 1e-6 * np.eye(8)])

    def fit(self):
        return RBFRegressor(random_state=0).fit(*self.data[:2], gradients=self.gradients)

    def time_fit(self, rows):
        self.fit()

    def track_test_error(self, rows):
        return relative_error(self.fit(), *self.data[2:])
