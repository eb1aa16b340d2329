"""Presets, likelihoods, constraints and the other options of a fit, each on a small table and a large one."""

import numpy as np

from fastrbf import RBFClassifier, RBFRegressor

from .problems import simulate, waves
from .training import fit, relative_error


class Features:
    params = ([500, 10_000],)
    param_names = ("rows",)

    def setup(self, rows):
        self.X, self.y, self.X_test, self.y_test = simulate(waves, 4, 0.1, rows)
        self.rng = np.random.default_rng(0)

    def time_accurate(self, rows):
        fit(self.X, self.y, preset="accurate")

    def track_accurate_error(self, rows):
        return relative_error(fit(self.X, self.y, preset="accurate"), self.X_test, self.y_test)

    def time_thresholds(self, rows):
        fit(self.X, 0.1 * self.y + (self.X[:, 0] > 0.4) * (self.X[:, 1] < 0.7))

    def time_poisson(self, rows):
        fit(self.X, self.rng.poisson(np.exp(self.y)), loss="poisson")

    def time_tweedie(self, rows):
        fit(self.X, self.rng.gamma(self.rng.poisson(np.exp(self.y))), loss="tweedie")

    def time_monotonic(self, rows):
        fit(self.X, self.y + 4 * self.X[:, 0], monotonic_cst=[1, 0, 0, 0])

    def time_monotonic_classes(self, rows):
        labels = self.y + 4 * self.X[:, 0] > 2 + self.y.mean()
        RBFClassifier(monotonic_cst=[1, 0, 0, 0], random_state=0).fit(self.X, labels)

    def time_periodic(self, rows):
        fit(self.X, self.y + np.sin(2 * np.pi * self.X[:, 3]), periodic_features={3: 1})

    def time_missing_outputs(self, rows):
        fit(self.X, np.c_[self.y, np.where(np.arange(rows) % 10, np.nan, self.y + self.X[:, 0])])

    def time_known_noise(self, rows):
        fit(self.X, self.y, noise=self.rng.uniform(0.03, 0.1, rows))

    def time_least_squares(self, rows):
        fit(self.X, self.y, n_units=12, alpha=0, n_restarts=1, max_iter=300)


class Quantiles:
    params = (["squared_error", "poisson"], [1, 10_000])
    param_names = ("loss", "rows")

    def setup_cache(self):
        X, y, _, _ = simulate(waves, 4, 0.1, 1000)
        counts = np.random.default_rng(0).poisson(np.exp(y))
        return {loss: RBFRegressor(loss=loss, random_state=0).fit(X, counts) for loss in self.params[0]}

    def time_quantiles(self, models, loss, rows):
        models[loss].predict_quantiles(np.random.default_rng(1).random((rows, 4)), [0.1, 0.5, 0.9])


class Compression:
    params = ([4, 40], [30, 300])
    param_names = ("features", "units")

    def setup_cache(self):
        return {d: fit(*simulate(lambda X: waves(X[:, :4]) + X.mean(axis=1), d, 0.1, 3000)[:2]) for d in self.params[0]}

    def time_compress(self, models, features, units):
        models[features].compress(units)
