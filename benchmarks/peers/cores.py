"""Two cores against one, and the default n_jobs on work too small to share or on a busy machine."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from sklearn.model_selection import GridSearchCV

from benchmarks.peers.common import header, race, row
from benchmarks.suite.problems import random_network, simulate, waves
from fastrbf import RBFRegressor


@contextmanager
def busy_cores():
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


def main(options):
    X, y, _, _ = simulate(waves, 8, 0.1, 200_000)
    network = random_network(1024, 8)

    def fit(m, n_jobs, **params):
        return RBFRegressor(n_jobs=n_jobs, random_state=0, **params).fit(X[:m], y[:m])

    def search(n_jobs):
        grid = {"random_state": range(4)}
        return GridSearchCV(RBFRegressor(n_jobs=n_jobs), grid, cv=3, n_jobs=2, refit=False).fit(X[:200], y[:200])

    eight = {"n_restarts": 8, "activation": "gaussian", "metric": "diagonal"}
    header("work", "n_jobs", "n_jobs=1, s", "with n_jobs, s", "speed-up")
    for name, n_jobs, work in [
        ("one restart: 200,000 rows, 256 units", 2, lambda n: fit(None, n, n_units=256, n_restarts=1, max_iter=200)),
        ("the defaults on 200,000 rows", 2, lambda n: fit(None, n)),
        ("predicting 200,000 rows, 1,024 units", 2, lambda n: network(X, n)),
        ("eight restarts: 10,000 rows, 64 units", 2, lambda n: fit(10_000, n, n_units=64, **eight)),
        ("eight restarts: 3,000 rows, 32 units", 2, lambda n: fit(3000, n, n_units=32, **eight)),
        ("the defaults on 200 rows", None, lambda n: fit(200, n)),
        ("the same in a parallel GridSearchCV", None, search),
    ]:
        repeats = 5 if "200,000" in name else 21
        one, more = race(lambda work=work: work(1), lambda work=work, n=n_jobs: work(n), repeats=repeats)
        row(name, n_jobs, one, more, one / more)
    with busy_cores():
        one, more = race(*(lambda n=n: fit(None, n, n_units=256, n_restarts=1, max_iter=200) for n in (1, None)))
    row("one restart, with other processes on every core", None, one, more, one / more)
