"""Search a box for the points where a function's slope along a constrained column is least."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastrbf._types import Floats, Indices

DIFFERENCE_STEP = 1e-4  # of the box's side
INITIAL_LOG_STEPS = -3, -1  # the range of the first step's logarithm, likewise
STEP_GROWTH = 1.4  # while a coordinate keeps its direction; it halves when that reverses
MAX_STEP = 0.3
FACE_PROBABILITY = 0.15  # that a probe's coordinate is at a limit of the box, where extremes often are


class Slopes(NamedTuple):
    """n partial derivatives, each times its column's sign, so that a negative one is a violation."""

    points: Floats  # (n, d), in the unit cube
    columns: Indices
    values: Floats

    def take(self, index: Indices) -> Slopes:
        return Slopes._make(field[index] for field in self)

    def concatenate(self, other: Slopes) -> Slopes:
        return Slopes._make(np.concatenate(pair) for pair in zip(self, other, strict=True))


class SlopeSearch(NamedTuple):
    compute_gradient: Callable[[Floats], Floats]  # (n, d), at points of the unit cube
    signs: Floats

    def sample_slopes(self, anchors: Floats, lengths: Floats, count: int, rng: np.random.Generator) -> Slopes:
        """Every constrained slope at random points. Half are within about `lengths` of `anchors`, (n, d) each."""
        d = len(self.signs)
        points = rng.uniform(-FACE_PROBABILITY / 2, 1 + FACE_PROBABILITY / 2, (count, d))
        points[-(count // 8) :] = rng.uniform(-1, 2, (count // 8, d))  # mostly corners and edges
        indices = rng.integers(len(anchors), size=count // 2)
        points[: count // 2] = anchors[indices] + lengths[indices] * rng.normal(size=(count // 2, d))
        points = points.clip(0, 1)
        constrained = np.flatnonzero(self.signs)
        slopes = self.compute_gradient(points)[:, constrained] * self.signs[constrained]
        return Slopes(np.repeat(points, len(constrained), axis=0), np.tile(constrained, count), slopes.ravel())

    def list_steep_points(self, anchors: Floats, lengths: Floats, count: int, rng: np.random.Generator) -> Slopes:
        """Starts on both sides of the `count` anchors that are narrowest along a constrained column."""
        constrained = np.flatnonzero(self.signs)
        ranks = np.argsort(lengths[:, constrained], axis=None)[:count]
        rows, positions = np.divmod(np.tile(ranks, 2), len(constrained))
        columns = constrained[positions]
        points = anchors[rows]
        offsets = np.repeat([-1, 1], len(ranks)) * rng.uniform(0.4, 1, len(rows))
        points[np.arange(len(rows)), columns] += offsets * lengths[rows, columns]
        return Slopes(points.clip(0, 1), columns, np.zeros(len(rows)))

    def minimize_slopes(self, starts: Slopes, step_count: int, rng: np.random.Generator) -> Slopes:
        """The least slope that each start reaches by resilient backpropagation, which needs no line search."""
        points = starts.points
        count, d = points.shape
        rows = np.arange(count)
        signs = self.signs[starts.columns]
        offsets = DIFFERENCE_STEP * (starts.columns[:, None] == np.arange(d))
        steps = 10 ** rng.uniform(*INITIAL_LOG_STEPS, (count, 1)) * np.ones(d)
        directions = np.zeros((count, d))
        best_points = points.copy()
        best_values = np.full(count, np.inf)
        for _ in range(step_count):
            here, ahead = self.compute_gradient(np.r_[points, points + offsets]).reshape(2, count, d)
            values = signs * here[rows, starts.columns]
            is_better = values < best_values
            best_points[is_better] = points[is_better]
            best_values[is_better] = values[is_better]
            # The gradient of a partial derivative is that derivative of the gradient.
            new_directions = np.sign(signs[:, None] * (ahead - here))
            agreement = directions * new_directions
            steps = np.minimum(steps * np.where(agreement > 0, STEP_GROWTH, np.where(agreement < 0, 0.5, 1)), MAX_STEP)
            directions = np.where(agreement < 0, 0, new_directions)
            points = (points - steps * new_directions).clip(0, 1)
        return Slopes(best_points, starts.columns, best_values)
