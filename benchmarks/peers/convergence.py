"""The paper's estimator beside SciPy's `least_squares`, from the same start, on one core."""

import contextlib
import itertools

import numpy as np

from benchmarks.peers import optimisers
from benchmarks.peers.common import geomean, header, in_new_process, pin, race, row, tables
from fastrbf import RBFRegressor

UNIT_COUNT = 12
MAX_ROWS = 8000
SEED_COUNT = 3
MARGIN = 1.02  # on SciPy's last loss, which gives the target
MAX_STEPS = 20_000


def trace_scipy(problem, limit):
    """(seconds, loss) at each evaluation, until it converges or the time limit passes."""
    points = []

    def report(seconds, loss):
        points.append((seconds, loss))
        if seconds > limit:
            raise TimeoutError

    with contextlib.suppress(TimeoutError), np.errstate(all="ignore"):
        optimisers.scipy_least_squares(problem, report, "lm")
    return np.array(points)


def create_estimator(problem, max_iter, **params):
    init = problem.start.layout.create_network(problem.start.params)
    return RBFRegressor(init=init, alpha=0, tol=0, max_iter=int(max_iter), n_jobs=1, **params)


def compute_loss(model, problem):
    return np.sum((model.predict(problem.X) - problem.y) ** 2) / 2


def measure(problem, limit):
    """Our last loss over SciPy's, and each one's seconds to the target. Ours are infinite if it is not reached."""
    points = trace_scipy(problem, limit)
    scipy_loss = np.nanmin(points[:, 1])
    target = MARGIN * scipy_loss
    model = create_estimator(problem, MAX_STEPS, max_time=limit / 2).fit(problem.X, problem.y)
    losses = model.results_[0].loss
    seconds = np.inf
    if losses[-1] <= target:
        # An epoch's loss is an estimate, so the fit that is timed is checked.
        for steps in itertools.count(np.argmax(losses <= target), 5):
            estimator = create_estimator(problem, steps)
            if compute_loss(estimator.fit(problem.X, problem.y), problem) <= target:
                break
        (seconds,) = race(lambda: estimator.fit(problem.X, problem.y), repeats=1)
    return compute_loss(model, problem) / scipy_loss, seconds, points[points[:, 1] <= target, 0].min()


def run(directory, limit):
    pin()
    header("table", "loss / SciPy's, by seed", "seconds to its loss", "SciPy's", "SciPy / fastrbf")
    ratios = []
    for name, X, y in tables(directory):
        results = []
        for seed in range(SEED_COUNT):
            rows = np.random.default_rng(seed).permutation(len(y))[:MAX_ROWS]
            results.append(measure(optimisers.Problem.of(X[rows], y[rows], UNIT_COUNT, alpha=0), limit))
        losses, own, peer = np.transpose(results)
        ratios += [*(peer / own)[np.isfinite(own)]]
        row(name, ", ".join(f"{loss:.2f}" for loss in losses), *np.median([own, peer, peer / own], axis=1))
    row(f"geometric mean of the {len(ratios)} runs that reach it", "", "", "", geomean(ratios))
    problem = optimisers.Problem.of(X[:200], y[:200], UNIT_COUNT, alpha=0)
    estimator = create_estimator(problem, 0)
    header("milliseconds for a fit of no steps")
    row(1000 * race(lambda: estimator.fit(problem.X, problem.y), repeats=51)[0])


def main(options):
    in_new_process(run, options.data, options.limit)
