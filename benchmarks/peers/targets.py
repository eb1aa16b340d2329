"""Counts, costs and monotonic responses beside boosting and GLMs, and two fidelities beside SMT's co-kriging."""

import warnings

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor

from benchmarks.peers.common import header, rmse, row, timed
from fastrbf import RBFRegressor

SEEDS = 3
TEST_ROWS = 5000
GLMS = {
    "poisson": PoissonRegressor(alpha=1e-4),
    "gamma": GammaRegressor(alpha=1e-4),
    "tweedie": TweedieRegressor(power=1.5, alpha=1e-4),
}
LOG_MEANS = {
    "log-linear": lambda X: X[:, :4] @ [0.8, -0.6, 0.4, 0.3],
    "curved": lambda X: np.sin(2 * X[:, 0]) + 0.7 * X[:, 1] * X[:, 2] - 0.5 * X[:, 3] ** 2,
}


def draw_targets(loss, mean, rng):
    """Targets with that mean, and their weights."""
    if loss == "gamma":
        return mean * rng.gamma(2, 1 / 2, len(mean)), None
    exposure = rng.uniform(0.1, 1, len(mean))
    counts = rng.poisson(mean * exposure)
    return (counts if loss == "poisson" else rng.gamma(2 * counts, 1 / 2)) / exposure, exposure


def measure(models, X, y, weight, X_test, expected):
    """(models, 2): the RMSE of each one's mean, and its seconds."""
    fits = [timed(model.fit, X, y, weight) for model in models]
    return [(rmse(model.predict(X_test), expected), seconds) for model, seconds in fits]


def compare_log_link(loss, compute_log_mean, row_count, seed):
    rng = np.random.default_rng(seed)
    X, X_test = np.split(rng.uniform(-1.5, 1.5, (row_count + TEST_ROWS, 8)), [row_count])
    y, weight = draw_targets(loss, np.exp(compute_log_mean(X)), rng)
    boosting = HistGradientBoostingRegressor(
        loss="gamma" if loss == "gamma" else "poisson", early_stopping=True, random_state=0
    )
    return measure(
        [RBFRegressor(random_state=0), boosting, GLMS[loss]], X, y, weight, X_test, np.exp(compute_log_mean(X_test))
    )


def evaluate_response(X):
    return expit(6 * (X[:, 0] + X[:, 1] - 1)) + np.sin(4 * X[:, 2:]).sum(axis=1) / 3


def compare_monotonic(row_count, d, seed):
    rng = np.random.default_rng(seed)
    X, X_test = np.split(rng.random((row_count + TEST_ROWS, d)), [row_count])
    y = evaluate_response(X) + rng.normal(0, 0.1, row_count)
    signs = [1, 1] + [0] * (d - 2)
    models = [
        RBFRegressor(monotonic_cst=signs, random_state=0),
        RBFRegressor(random_state=0),
        HistGradientBoostingRegressor(monotonic_cst=signs, random_state=0),
    ]
    return measure(models, X, y, None, X_test, evaluate_response(X_test))


def evaluate_currin(X):
    a, b = np.abs(X.T)
    return (1 - np.exp(-0.5 / (b + 1e-9))) * np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)


def evaluate_park(X):
    a, b, c, d = X.T + 1e-3
    return a / 2 * (np.sqrt(1 + (b + c**2) * d / a**2) - 1) + (a + 3 * d) * np.exp(1 + np.sin(c))


def evaluate_borehole(X, factor=2 * np.pi, offset=1.0):
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = (low + X * (high - low)).T
    log_ratio = np.log(reach / radius)
    resistance = offset + 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return factor * upper * (upper_head - lower_head) / log_ratio / resistance


def average_currin(X):
    return np.mean([evaluate_currin(X + np.array([a, b])) for a in (-0.05, 0.05) for b in (-0.05, 0.05)], axis=0)


def perturb_park(X):
    return (1 + np.sin(X[:, 0]) / 10) * evaluate_park(X) - 2 * X[:, 0] + X[:, 1] ** 2 + X[:, 2] ** 2 + 0.5


# The features, the runs of each fidelity, and the cheap and the expensive function.
FIDELITIES = {
    "Currin": (2, 60, 10, average_currin, evaluate_currin),
    "Park": (4, 100, 15, perturb_park, evaluate_park),
    "borehole": (8, 120, 20, lambda X: evaluate_borehole(X, 5, 1.5), evaluate_borehole),
}


def fit_cokriging(X, Y, count):
    from smt.applications import MFK

    model = MFK(theta0=[0.1] * X.shape[1], print_global=False)
    model.set_training_values(X, Y[:, 0], name=0)
    model.set_training_values(X[:count], Y[:count, 1])
    model.train()
    return model


def compare_fidelities(d, cheap_count, count, evaluate_cheap, evaluate, seed):
    X, X_test = np.split(np.random.default_rng(seed).random((cheap_count + TEST_ROWS, d)), [cheap_count])
    Y = np.c_[evaluate_cheap(X), np.where(np.arange(cheap_count) < count, evaluate(X), np.nan)]
    model, seconds = timed(RBFRegressor(random_state=0).fit, X, Y)
    peer, peer_seconds = timed(fit_cokriging, X, Y, count)
    alone = RBFRegressor(random_state=0).fit(X[:count], Y[:count, 1])
    predictions = model.predict(X_test)[:, 1], peer.predict_values(X_test)[:, 0], alone.predict(X_test)
    return *(rmse(values, evaluate(X_test)) for values in predictions), seconds, peer_seconds


def main(options):
    warnings.simplefilter("ignore")
    compare_log_link("gamma", LOG_MEANS["curved"], 300, 0)  # to warm up
    header("target", "log mean", "m", "seconds", "error / boosting", "error / GLM", "time / boosting")
    for loss in GLMS:
        for name, function in LOG_MEANS.items():
            for row_count in 2000, 30_000:
                runs = [compare_log_link(loss, function, row_count, seed) for seed in range(SEEDS)]
                errors, seconds = np.median(runs, axis=0).T
                row(loss, name, row_count, seconds[0], *errors[0] / errors[1:], seconds[0] / seconds[1])
    header("m", "d", "error / unconstrained", "error / boosting", "time / unconstrained", "time / boosting")
    for row_count, d in (200, 2), (2000, 4), (20_000, 8):
        errors, seconds = np.median([compare_monotonic(row_count, d, seed) for seed in range(SEEDS)], axis=0).T
        row(row_count, d, *errors[0] / errors[1:], *seconds[0] / seconds[1:])
    header("function", "d", "cheap runs", "expensive runs", "error / SMT", "error / expensive runs alone", "time / SMT")
    for name, problem in FIDELITIES.items():
        error, *errors, seconds, peer_seconds = np.median(
            [compare_fidelities(*problem, seed) for seed in range(SEEDS)], axis=0
        )
        row(name, *problem[:3], *error / np.array(errors), seconds / peer_seconds)
