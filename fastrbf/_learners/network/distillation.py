"""Knowledge distillation: train one small network, the student g, to reproduce a larger model, the teacher f.

The student minimises sum_i w_i (g(x_i) - f(x_i))^2, or the deviance for classes, plus the prior's penalty. The x_i are
synthetic: a + t (b - a) for neighbouring anchors a and b, or an affine combination of three. It grows until its error
on held-out points is within a tolerance.

Reference: "TabularPredictor.distill", https://auto.gluon.ai/new/api/autogluon.tabular.TabularPredictor.distill.html.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastrbf._data.dataset import Dataset, Noise
from fastrbf._data.split import Split
from fastrbf._learners.network import initialization
from fastrbf._learners.network.growth import Trainer
from fastrbf._learners.network.optimizer import OptimizerSettings, State
from fastrbf._learners.options import Options
from fastrbf._model.support import find_nearest
from fastrbf._objectives.layout import Layout
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats
from fastrbf.activations import Gaussian

MAX_ANCHORS = 2500  # points from which the synthetic ones are generated
NEIGHBOURS = 10  # of an anchor, among which a segment ends; triangles use twice as many
ANCHOR_FRACTION = 0.2  # of the points: on the anchors themselves, where a teacher has its finest detail
EXTRAPOLATION_FRACTION = 0.3  # of the points: directed away from the neighbour, since new rows may lie beyond the old
DISTANT_FRACTION = 0.1  # of the points: between any two anchors, and so in unsampled regions
DISTANT_WEIGHT = 0.01  # of such a point, relative to the others
# Each coordinate draws one of this many outcomes. Half of them copy an endpoint's value, and one of those the second's.
COLUMN_OUTCOMES = 8
TRIANGLE_SCALE = 1.6  # a factor about the centroid, so that the triangles cover the space
INITIALIZATION_ROWS = 4096  # points from which new units are initialised
MIN_STOPPING_SIZE = 64  # units, below which a student grows even if its last doubling gained little
STEP_ROWS = 700_000  # in all the steps of a stage
# For a given size:
UNIT_EFFORT_PRODUCT = 1024  # which fixes the rows of the last stage's mini-batches
MAX_EFFORT = 8
MIN_FINAL_WORK = 3e9  # rows times parameters in the last full steps, so that a small network converges
MIN_GAIN = 0.2  # the relative decrease in mean squared error, for a doubling to be followed by another


class Points(NamedTuple):
    X: Floats
    weight: Floats

    def create_dataset(self, y: Floats) -> Dataset:
        return Dataset(self.X, y, self.weight, np.ones(len(y)), np.arange(len(y)), self.weight, Noise())


def sample_on_segments(anchors: Floats, count: int, rng: np.random.Generator) -> Points:
    """From standardised anchors toward their neighbours, or away from them, since new rows may lie beyond the old.

    Half the columns copy one endpoint's value, since a discrete column of a new row takes an existing level.
    """
    anchors = anchors[:MAX_ANCHORS]
    neighbours = find_nearest(anchors, anchors, min(NEIGHBOURS, len(anchors) - 1) or 1, exclude_self=True)
    first = rng.integers(len(anchors), size=count)
    is_distant = rng.random(count) < DISTANT_FRACTION
    second = np.where(is_distant, rng.permutation(first), neighbours[rng.integers(len(neighbours), size=count), first])
    column_draws = rng.integers(COLUMN_OUTCOMES, size=(count, anchors.shape[1]), dtype=np.int8)
    positions = rng.random((count, 1)) ** 2 * np.where(rng.random((count, 1)) < EXTRAPOLATION_FRACTION, -1, 1)
    positions = np.where(column_draws < COLUMN_OUTCOMES // 2, column_draws == 0, positions) * (
        rng.random((count, 1)) > ANCHOR_FRACTION
    )
    return Points(
        anchors[first] + positions * (anchors[second] - anchors[first]), np.where(is_distant, DISTANT_WEIGHT, 1.0)
    )


def sample_in_triangles(anchors: Floats, count: int, rng: np.random.Generator) -> Points:
    """In triangles of neighbouring anchors, enlarged so as to cover the space, unlike segments."""
    anchors = anchors[:MAX_ANCHORS]
    neighbours = find_nearest(anchors, anchors, min(2 * NEIGHBOURS, len(anchors)))
    corners = neighbours[rng.integers(len(neighbours), size=(3, count)), rng.integers(len(anchors), size=count)]
    barycentric = 1 / 3 + TRIANGLE_SCALE * (rng.dirichlet(np.ones(3), count) - 1 / 3)
    return Points(np.einsum("ij,jik->ik", barycentric, anchors[corners]), np.ones(count))


def distill_network(
    points: Points, y: Floats, sizes: list[int], tolerance: float, options: Options, budget: Budget
) -> State:
    """At the first of the `sizes` whose error on held-out points is within the tolerance, or no longer falls.

    With a tolerance of zero, at the last. That reads a fixed number of rows, so its time is linear in the parameters.
    """
    X = points.X
    data = points.create_dataset(y)
    effort = 1.0 if tolerance else min(MAX_EFFORT, UNIT_EFFORT_PRODUCT / sizes[-1])
    settings = OptimizerSettings(replace(options, n_units=None, alpha=None, solver="block"), effort=effort)
    trainer = Trainer(settings, data, Split.create_holdout(data.group, X), budget)
    rng = options.create_rng(8)
    activation = options.activation or Gaussian()
    metric = options.metric or "diagonal"
    state = initialization.create_empty_state(
        Layout(
            0, X.shape[1], activation, metric, options.fit_intercept, options.has_slope, y[0].size, options.likelihood
        )
    )
    state = initialization.initialize_intercept(state, data)
    for size in sizes:
        rows = data.take(
            rng.choice(trainer.training_rows, min(len(trainer.training_rows), INITIALIZATION_ROWS), replace=False)
        )
        previous_error = state.error
        state = initialization.add_units(state, size, rows, rng)
        state = trainer.train(state, min(budget.steps, STEP_ROWS // len(X) + 1), final=False)
        has_plateaued = size >= MIN_STOPPING_SIZE and state.error > (1 - MIN_GAIN) * previous_error
        if tolerance and (state.error <= tolerance or has_plateaued or budget.deadline.passed()):
            break
    if tolerance:
        return state
    steps = int(max(2 * STEP_ROWS, MIN_FINAL_WORK / state.layout.size) / len(X))
    trainer.budget = budget.with_steps(state.history.n_iter + min(steps, budget.steps))
    return trainer.converge(state, state)
