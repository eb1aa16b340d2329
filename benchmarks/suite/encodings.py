"""Problems that need an encoding of their columns. Each gives X, the noisy y, and the expected y."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from fastrbf import RBFRegressor


def simulate_demand(row_count, rng):
    """Hourly, with a drift that no forecast can know."""
    time = pd.Series(pd.date_range("2024-01-01", periods=row_count, freq="h", tz="Europe/Berlin"))
    weather, drift = (lfilter([0.2], [1, -0.98], rng.normal(size=row_count)) for _ in range(2))
    profile = np.exp(np.cos((time.dt.hour - 17) * np.pi / 12)) * np.where(time.dt.day_of_week < 5, 1, 0.6)
    expected = profile.to_numpy() + np.sqrt(1 + weather**2) + np.linspace(0, 0.5, row_count)
    return pd.DataFrame({"time": time, "temperature": weather}), expected + 0.1 * drift, expected


def simulate_meters(row_count, rng):
    """A daily curve with its own phase and amplitude, for each of many meters."""
    meter_count = min(250, row_count // 30)  # which is about the most that the peer takes
    meter = rng.integers(meter_count, size=row_count)
    hour = rng.uniform(0, 24, row_count)
    phases = rng.uniform(0, 24, meter_count)
    expected = rng.uniform(0.5, 1.5, meter_count)[meter] * np.cos((hour - phases[meter]) * np.pi / 12)
    X = pd.DataFrame({"hour": hour, "meter": pd.Categorical(meter)})
    return X, expected + rng.normal(0, 0.1, row_count), expected


def simulate_spectra(row_count, rng):
    """Mixtures of six substances in 300 channels, each with its own path length and baseline."""
    wavelengths = np.linspace(0, 1, 300)
    bands = np.exp(-(((wavelengths - rng.random((6, 3, 1))) / rng.uniform(0.03, 0.2, (6, 3, 1))) ** 2)).sum(axis=1)
    concentrations = rng.random((row_count, 6))
    absorbances = (concentrations @ bands + 3 * wavelengths**2) * rng.lognormal(0, 0.15, (row_count, 1))
    X = absorbances + rng.normal(0, 0.3, (row_count, 1)) + rng.normal(0, 0.003, absorbances.shape)
    return pd.DataFrame(X), concentrations[:, 0] + rng.normal(0, 0.01, row_count), concentrations[:, 0]


def simulate_sparse_table(row_count, rng):
    """Three of 500 columns matter."""
    X = rng.normal(size=(row_count, 500))
    expected = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
    return pd.DataFrame(X), expected + rng.normal(0, 0.1, row_count), expected


PROBLEMS = {
    "demand": simulate_demand,
    "meters": simulate_meters,
    "spectra": simulate_spectra,
    "sparse": simulate_sparse_table,
}


class Encodings:
    params = (list(PROBLEMS),)
    param_names = ("problem",)

    def setup(self, problem):
        self.X, self.y, self.expected = PROBLEMS[problem](1200, np.random.default_rng(0))
        self.model = self.fit()

    def fit(self):
        return RBFRegressor(random_state=0).fit(self.X[:1000], self.y[:1000])

    def time_fit(self, problem):
        self.fit()

    def time_predict(self, problem):
        self.model.predict(self.X)

    def track_test_error(self, problem):
        return float(np.sqrt(np.mean((self.model.predict(self.X[1000:]) - self.expected[1000:]) ** 2)))
