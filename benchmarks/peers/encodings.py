"""Raw dates, categories, spectra and wide tables, beside models on the features that a specialist would make."""

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.peers.common import header, rmse, row, timed
from benchmarks.suite.encodings import PROBLEMS
from fastrbf import RBFRegressor

SEEDS = 3
ROW_COUNTS = {"demand": (1000, 20_000), "meters": (600, 20_000), "spectra": (100, 3000), "sparse": (300, 3000)}


def add_calendar_features(X):
    clock = X["time"].dt
    return X.assign(time=X["time"].astype("int64"), hour=clock.hour, day_of_week=clock.day_of_week)


def create_peer(name):
    boosting = HistGradientBoostingRegressor(random_state=0)
    if name == "demand":
        return "boosting on calendar features", make_pipeline(FunctionTransformer(add_calendar_features), boosting)
    if name == "spectra":
        return "partial least squares, tuned", GridSearchCV(PLSRegression(), {"n_components": range(1, 13)})
    return "boosting", boosting


def compare(name, row_count, seed):
    """(2, 3): the RMSE, and the seconds to fit and to predict. The test rows are a further tenth, or 200."""
    X, y, expected = PROBLEMS[name](row_count + max(200, row_count // 10), np.random.default_rng(100 + seed))
    results = []
    for model in RBFRegressor(random_state=0), create_peer(name)[1]:
        fit_seconds = timed(model.fit, X[:row_count], y[:row_count])[1]
        predicted, predict_seconds = timed(model.predict, X[row_count:])
        results.append((rmse(predicted, expected[row_count:]), fit_seconds, predict_seconds))
    return results


def main(options):
    compare("meters", 300, 0)  # to warm up
    header("problem", "m", "peer", "seconds", "error / peer", "fit / peer", "predict / peer")
    for name, row_counts in ROW_COUNTS.items():
        for row_count in row_counts:
            ours, peer = np.median([compare(name, row_count, seed) for seed in range(SEEDS)], axis=0)
            row(name, row_count, create_peer(name)[0], ours[1], *ours / peer)
