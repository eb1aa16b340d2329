"""Record a default fit on one core, and replay it on more cores than this machine has. This is a simulation.

A fit is a sequence of groups of tasks. A task is a sequence of stretches: Python, which holds the GIL, or compiled
code, whose parallel regions can use the task's cores. Whatever is not known to release the GIL counts as holding it.
The replay knows nothing of memory bandwidth or caches, so it is checked against two real cores.
"""

import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial, partialmethod
from math import ceil
from unittest.mock import patch

from benchmarks.peers.common import header, race, row
from benchmarks.suite.problems import simulate, waves
from fastrbf import RBFNetwork, RBFRegressor
from fastrbf._learners.network.optimizer import OptimizerSettings
from fastrbf._pipeline.parallel import run_threads
from fastrbf._runtime import linalg
from fastrbf._runtime.batches import map_threads
from fastrbf._runtime.budget import Budget, reassign_idle_cores
from fastrbf._runtime.deadline import Deadline
from fastrbf._runtime.team import log_regions
from fastrbf._solver.loop import minimize

REGION_SECONDS = 5e-6  # to start and join a team, and to pass its data between cores
POOL_REGIONS = 100  # what a pool of Python's threads costs to start, in those
COMPILED = minimize, linalg.cholesky, linalg.pivoted_cholesky, linalg.invert_factor, linalg.whiten
COMPILED_METHODS = "_evaluate", "_compute_design_matrix"


@dataclass
class Stretch:
    serial: float  # seconds
    holds_gil: bool = False
    shared: Counter = field(default_factory=Counter)  # seconds in regions, by their count of shares
    regions: int = 0

    def seconds(self, cores):
        shared = sum(seconds * ceil(count / cores) / count for count, seconds in self.shared.items())
        return self.serial + shared + REGION_SECONDS * self.regions * (cores > 1)


class Recorder:
    """`groups` is a list of lists of tasks, each a list of stretches."""

    def __init__(self):
        self.groups = [[[]]]
        self.mark = time.monotonic()
        self.inside = False

    def end_python(self):
        start_time = self.mark
        self.mark = time.monotonic()
        self.groups[-1][-1].append(Stretch(self.mark - start_time, holds_gil=True))

    def compiled(self, function, *args, **options):
        if self.inside:
            return function(*args, **options)
        self.end_python()
        log_regions(regions := [])
        self.inside = True
        try:
            return function(*args, **options)
        finally:
            log_regions(None)
            stretch = Stretch(time.monotonic() - self.mark)
            for start_time, ended, count in regions:
                stretch.shared[count] += ended - start_time
                stretch.serial -= ended - start_time
                stretch.regions += 1
            self.groups[-1][-1].append(stretch)
            self.inside = False
            self.mark = time.monotonic()

    def map_threads(self, function, items, cores):
        """As one region, since the items are large calls of BLAS and the kernels."""
        if self.inside:
            return map_threads(function, items, cores)
        results = self.compiled(map_threads, function, items, cores)
        task = self.groups[-1][-1]
        task[-1] = Stretch(0, shared=Counter({len(items): task[-1].seconds(1)}), regions=POOL_REGIONS)
        return results

    def run_threads(self, jobs, budget):
        self.end_python()
        self.groups.append([])
        outcomes = []
        for job in jobs:
            self.groups[-1].append([])
            outcomes += run_threads([job], budget)
            self.end_python()
        self.groups.append([[]])
        return outcomes


def _call_compiled(instance, recorder, method, *args, **options):
    return recorder.compiled(method, instance, *args, **options)


def record(fit):
    recorder = Recorder()
    stand_ins = {id(function): partial(recorder.compiled, function) for function in COMPILED}
    stand_ins |= {id(run_threads): recorder.run_threads, id(map_threads): recorder.map_threads}
    with ExitStack() as stack:
        for module in [module for name, module in sys.modules.items() if name.startswith("fastrbf.")]:
            for name, value in list(vars(module).items()):
                if id(value) in stand_ins:
                    stack.enter_context(patch.object(module, name, stand_ins[id(value)]))
        for name in COMPILED_METHODS:
            method = getattr(RBFNetwork, name)
            stack.enter_context(patch.object(RBFNetwork, name, lambda *args, f=method: recorder.compiled(f, *args)))
        stack.enter_context(
            patch.object(
                OptimizerSettings, "run_epochs", partialmethod(_call_compiled, recorder, OptimizerSettings.run_epochs)
            )
        )
        recorder.mark = time.monotonic()
        fit()
        recorder.end_python()
    return recorder.groups


def replay(tasks, cores):
    """Seconds for a group, whose cores are divided and lent by the package's own rules."""
    workers, budgets = Budget(Deadline(), cores, 0).split(len(tasks))
    unfinished = dict(enumerate(budgets))
    clock = 0.0
    done = dict.fromkeys(unfinished, 0.0)  # stretches, and the share of the one in hand
    while unfinished:
        running = {i: tasks[i][int(done[i])] for i in list(unfinished)[:workers]}
        waiting = sum(stretch.holds_gil for stretch in running.values())
        lengths = {
            i: stretch.seconds(budgets[i].available_cores) * (waiting if stretch.holds_gil else 1) + 1e-12
            for i, stretch in running.items()
        }
        first = min(running, key=lambda i: (1 - done[i] % 1) * lengths[i])
        step = (1 - done[first] % 1) * lengths[first]
        for i in running:
            done[i] = int(done[i]) + (1 if i == first else min(done[i] % 1 + step / lengths[i], 1 - 1e-9))
        clock += step
        if done[first] == len(tasks[first]):
            del unfinished[first]
            reassign_idle_cores(cores, list(unfinished.values()))
    return clock


def main(options):
    header("rows", "one core, s", "two real cores", *(f"{cores} simulated" for cores in (2, 4, 16, 64)))
    for m in 2000, 100_000:
        X, y, _, _ = simulate(waves, 8, 0.1, m)
        alone, paired = (partial(RBFRegressor(n_jobs=n, random_state=0).fit, X, y) for n in (1, 2))
        one, two = race(alone, paired)
        groups = record(alone)
        seconds = [sum(replay(tasks, cores) for tasks in groups) for cores in (1, 2, 4, 16, 64)]
        row(f"{m:,}", one, one / two, *(seconds[0] / duration for duration in seconds[1:]))
