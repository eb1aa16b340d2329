"""Switch off one component of the default fit at a time, and print what that costs in error, interval score and time.

    python -m benchmarks.ablation --suite DIRECTORY [component ...]

DIRECTORY holds the measuring scripts yardstick.py, oracle.py and cases.py, and their data. Each problem runs on one
core, and is timed by CPU time. A component is rerun only on the problems whose default fit called it. A ratio over 1
means that the component helps. Use an idle machine: beside other work, times vary by a third.

It does not measure the quality of gradients, and it skips `SLOW_PROBLEMS`. So run the tests and all the cases before
deleting a component.
"""

import argparse
import pkgutil
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from joblib import parallel_config

from benchmarks.peers.common import geomean
from fastrbf._pipeline import candidates
from fastrbf._pipeline.uncertainty import kernels

MAX_ROWS = 6000  # of a yardstick problem's training rows, so that a component takes about a minute
# Problems that take several seconds even so.
SLOW_PROBLEMS = {"ames", "letter", "wing_drag_1500", "one_more_column", "odd_outputs_out", "one_pinned_row"}
SLOW_PROBLEMS |= {"outliers_in_a_large_table", "warm_start_in_a_new_region", "one_more_row"}


@dataclass(frozen=True)
class Component:
    """`target` is the dotted name, below `fastrbf`, of the function or constant that `replacement` stands in for."""

    target: str
    replacement: Any
    trigger: str | None = None  # a function that is called whenever the component applies; by default the target


def return_first_argument(first, *_):
    return first


def remove_candidate(name, trigger):
    remaining = {other: candidate for other, candidate in candidates.CANDIDATES.items() if other != name}
    return Component("_pipeline.selection.CANDIDATES", remaining, trigger)


def select_no_winners(*_):
    return None


def estimate_no_inflation(sample, *_):
    return np.zeros(sample.X.shape[1])


def select_all_columns(network, data, *_):
    return np.arange(data.X.shape[1])


def fit_no_dispersion_model(Z, *_):
    return None, np.ones(len(Z))


PROCESS = "_learners.gaussian_process"
KRIGING = f"{PROCESS}.kriging.solve_posterior_mean"
PILOT_RUNS = "_pipeline.selection._select_winners"
CALIBRATION = "_pipeline.uncertainty.regression.average_kernels"
COMPONENTS = {
    "input warp": Component("_pipeline.problem.propose_warp", lambda X: None),
    "fine-scale term": Component("_pipeline.problem.add_fine_scale_term", lambda *_: None),
    "grid length floor": Component(
        f"{PROCESS}.hyperparameters.MIN_GRID_LENGTH", 0, f"{PROCESS}.hyperparameters._compute_level_spacing"
    ),
    "pilot selection": Component(PILOT_RUNS, select_no_winners),
    "compact-support handicap": Component("_learners.network.growth.LOCAL_HANDICAP", 1, PILOT_RUNS),
    "residual whiteness test": Component("_pipeline.selection.has_uncorrelated_residuals", lambda *_: False),
    "column screening": Component("_pipeline.selection.select_columns", select_all_columns),
    **{name: remove_candidate(name, "_pipeline.plan.select_candidates") for name in candidates.CANDIDATES},
    "secondary kernels": Component("_pipeline.stacking.MIN_DISAGREEMENT", np.inf, KRIGING),
    "second network": Component("_pipeline.selection.MAX_SECOND_RATIO", 1, PILOT_RUNS),
    "kriging refinement": Component(f"{PROCESS}.kriging.REFINE_STEPS", 0, KRIGING),
    "kriging optimism correction": Component(f"{PROCESS}.kriging.compute_optimism_correction", lambda *_: 1.0),
    "networks on small data": Component("_pipeline.plan.MIN_NETWORK_ROWS", np.inf, KRIGING),
    "linear model adequacy test": Component("_pipeline.stacking._is_linear_model_adequate", lambda *_: True),
    "roughness hierarchy": Component("_pipeline.stacking.MIN_EVIDENCE", -np.inf, "_pipeline.stacking.stack_residuals"),
    "refit on all rows": Component("_learners.network.refit.NetworkFit.refit", return_first_argument),
    "distillation": Component("_pipeline.distillation._replace_by_student", lambda *_: None),
    "missing-value noise": Component(
        "_pipeline.reweighting.estimate_variance_inflation",
        estimate_no_inflation,
        "_pipeline.missing_value_noise.fit_pilot_process",
    ),
    "kernel averaging": Component("_pipeline.uncertainty.kernels.ACTIVATIONS", kernels.ACTIVATIONS[:1], CALIBRATION),
    "level profiles": Component("_pipeline.uncertainty.posteriors.create_level_profiles", lambda *_: []),
    "forward selection": Component("_pipeline.problem.select_informative_columns", lambda _, columns, __: columns),
    "coordinates of levels": Component("_pipeline.features.categories.fit_coordinates", lambda *_: None),
    "dated rows": Component("_pipeline.preparation.find_time_column", lambda *_: None),
    "dependent rows": Component("_pipeline.preparation.find_blocks", lambda sample, _: (sample, None)),
    "linear continuation": Component("_pipeline.calibration.fit_continuation", lambda *_: None),
    "dispersion model": Component("_pipeline.uncertainty.regression.fit_dispersion_model", fit_no_dispersion_model),
    "unsampled regions": Component(
        "_pipeline.uncertainty.regression.find_unsampled_regions",
        lambda _: None,
        "_pipeline.uncertainty.unsampled_regions._choose_cells",
    ),
    "unrelated outputs": Component(
        "_pipeline.fields.field.find_unrelated_outputs", lambda _, outputs, *__: outputs[:0]
    ),
    "output scale bands": Component("_pipeline.fields.field.MIN_RELATIVE_STD", 0, "_pipeline.fields.field._fit_band"),
}


class Score(NamedTuple):
    error: float  # for a case, its figure over its limit
    interval_score: float
    seconds: float


class Problem(NamedTuple):
    group: str
    name: str
    measure: Callable[[], tuple[float, float]]  # the error and the interval score, which may be NaN


def load_problems(directory, oracle_seeds):
    sys.path.insert(0, str(directory))
    yardstick, oracle, cases = map(import_module, ("yardstick", "oracle", "cases"))

    def measure_table(group, X, y, X_test, y_test):
        row_count = len(y) if group == "terrain" else MAX_ROWS
        predict = yardstick.fit_ours(group, X[:row_count], y[:row_count])
        error = yardstick.test_error(predict(X_test), y, y_test)
        if group == "classes":
            return error, np.nan
        lower, upper = predict.__self__.predict_interval(X_test[:2000])
        return error, oracle.compute_interval_score(lower, upper, y_test[:2000])

    def measure_oracle(problem):
        records = oracle.score_problem(problem, oracle.predict_fastrbf)
        return tuple(geomean([(record["error"], record["interval_score"]) for record in records]))

    def measure_case(function, limit):
        return function(np.random.default_rng(0)) / limit, np.nan

    problems = []
    for name, (group, splits) in yardstick.problems(directory / "data", yardstick.SIMULATORS).items():
        problems.append(Problem(group.split("_")[0], name, partial(measure_table, group, *splits[0])))
    for seed in oracle_seeds:
        problems.append(Problem("oracle", f"seed {seed}", partial(measure_oracle, oracle.generate_problem(seed))))
    for name, (function, limit, _) in cases.CASES.items():
        problems.append(Problem("cases", name, partial(measure_case, function, limit)))
    return [problem for problem in problems if problem.name not in SLOW_PROBLEMS]


def score_problem(problem):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"), parallel_config(n_jobs=1):
        error, interval_score = problem.measure()
    return Score(error, interval_score, time.process_time() - start)


def score_baseline(problem, triggers):
    """The default fit's score, and the triggers that it called."""
    called = set()

    def create_recorder(trigger):
        function = pkgutil.resolve_name(f"fastrbf.{trigger}")

        def record_call(*args, **kwargs):
            called.add(trigger)
            return function(*args, **kwargs)

        return record_call

    with ExitStack() as stack:
        for trigger in triggers:
            stack.enter_context(patch(f"fastrbf.{trigger}", create_recorder(trigger)))
        return score_problem(problem), called


def format_ratios(scores, baselines):
    """A cell for each group: geometric means over all its problems, or for the cases, those that now fail."""
    ratios = defaultdict(list)
    failures = []
    for problem, baseline in baselines.items():
        score = scores.get(problem, baseline)
        if problem.group != "cases":
            ratios[problem.group].append(np.divide(score, baseline))
        elif baseline.error <= 1 < score.error:
            failures.append(problem.name)
    affected_groups = {problem.group for problem in scores}
    cells = []
    for group, group_ratios in ratios.items():
        figures = [f"{ratio:.2f}" for ratio in geomean(group_ratios) if np.isfinite(ratio)]
        cells.append(" ".join(figures) if group in affected_groups else "")
    return [*cells, ", ".join(failures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("components", nargs="*", choices=list(COMPONENTS), metavar="component")
    parser.add_argument("--suite", type=Path, required=True, metavar="DIRECTORY")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 50), metavar=("START", "STOP"), help="of the oracle")
    arguments = parser.parse_args()
    components = {name: COMPONENTS[name] for name in arguments.components or COMPONENTS}
    triggers = {name: component.trigger or component.target for name, component in components.items()}

    baselines = {}
    called = {}
    for problem in load_problems(arguments.suite, range(*arguments.seeds)):
        baselines[problem], called[problem] = score_baseline(problem, set(triggers.values()))
    groups = dict.fromkeys(problem.group for problem in baselines if problem.group != "cases")
    print("Each cell: error, interval score and time without the component, over those with it.\n")
    print("| component |", " | ".join(groups), "| cases that fail |")
    print("|---" * (len(groups) + 2) + "|", flush=True)
    for name, component in components.items():
        with patch(f"fastrbf.{component.target}", component.replacement):
            scores = {problem: score_problem(problem) for problem in baselines if triggers[name] in called[problem]}
        print(f"| {name} |", " | ".join(format_ratios(scores, baselines)), "|", flush=True)


if __name__ == "__main__":
    main()
