"""Mini-batch epochs, and their block preconditioner."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import fit, make_regression, rmse

from fastrbf._learners.network.optimizer import pack_rows
from fastrbf._objectives.layout import Layout
from fastrbf._objectives.row_sums import RowSums
from fastrbf._runtime.deadline import Deadline
from fastrbf._solver.batches import BatchDescent
from fastrbf._solver.loop import minimize
from fastrbf._solver.objective import Objective
from fastrbf._solver.result import Stop
from fastrbf._solver.steps import BlockStep
from fastrbf.activations import Gaussian

X, y, X_test, y_test = make_regression(5001, noise=0.2)
LAYOUT = Layout(20, 3, Gaussian(), "diagonal")


class LinearObjective(Objective):
    """A linear loss, on which any descent step is accepted, with random curvature blocks of the given `sizes`."""

    def __init__(self, sizes):
        super().__init__(sum(sizes), 1)
        rng = np.random.default_rng(0)
        self.starts = np.cumsum([0, *sizes])
        self.slope = rng.normal(size=sum(sizes))
        self.blocks = [np.atleast_2d(np.cov(rng.normal(size=(size, size + 2)))) for size in sizes]

    def loss(self, params, with_gradient=True):
        return self.slope @ params, self.slope

    def curvature(self, params, width=0):
        return np.vstack([np.pad(np.tril(block), ((0, 0), (0, width - len(block)))) for block in self.blocks])


def compute_first_block_step(objective, penalty):
    step = BlockStep(objective, penalty, objective.starts, damping=1e-9)
    start = np.zeros(objective.size)
    return minimize(step, start, start, 1, 0)[0] * np.sqrt(len(objective.starts))


def run_epochs(count, y=y, layout=LAYOUT, threads=1, penalty=0.01, deadline=np.inf, initial_coef=0.0, in_batches=True):
    rows = pack_rows((X, y, np.ones(len(y))), np.arange(len(y)), "float32", local=False)
    objective = RowSums(rows, layout, threads=threads)
    penalty = np.full(layout.size, penalty)
    objective.deadline = Deadline(deadline)
    start = layout.join(initial_coef, X[: layout.n_units], 0, 0, 0, np.eye(layout.d))
    starts = layout.compute_block_starts()
    if in_batches:
        params, result = BatchDescent(objective, penalty, start, starts).minimize(start, count * len(y), 256)
    else:
        params, _, result = minimize(BlockStep(objective, penalty, starts), start, start, count, 0)
    return params - start, layout.create_network(params) if np.isfinite(initial_coef) else None, result


@pytest.mark.usefixtures("instruction_set")
@given(st.lists(st.sampled_from([1, 2, 3, 8, 17]), min_size=1, max_size=20))
def test_blocks_of_any_sizes_are_solved(sizes):
    objective = LinearObjective(sizes)
    penalty = np.linspace(0.1, 1, sum(sizes))
    step = compute_first_block_step(objective, penalty)
    for block, (start, stop) in zip(objective.blocks, pairwise(objective.starts), strict=True):
        matrix = block + np.diag(penalty[start:stop] + 1e-9 + 1e-6 * block.trace())
        assert_allclose(step[start:stop], -np.linalg.solve(matrix, objective.slope[start:stop]), rtol=1e-9)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -1e3])
def test_invalid_block_freezes_only_its_parameters(invalid_value):
    objective = LinearObjective([3, 3, 3])
    penalty = np.full(9, 0.1)
    expected = compute_first_block_step(objective, penalty) * (np.arange(9) // 3 != 1)
    objective.blocks[1][...] = invalid_value
    assert_allclose(compute_first_block_step(objective, penalty), expected, rtol=1e-12)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("metric", ["isotropic", "diagonal", "full"])
def test_epochs_reach_a_lower_loss_than_block_steps_for_equal_row_count(metric):
    layout = Layout(20, 3, Gaussian(), metric)
    _, network, result = run_epochs(16, layout=layout)
    assert result.n_iter == 16
    assert result.loss[-1] < 0.9 * run_epochs(16, layout=layout, in_batches=False)[2].loss[-1]
    assert rmse(network(X_test), y_test) < 0.1


def test_the_reported_loss_estimates_that_on_all_rows_with_the_penalty():
    displacement, network, result = run_epochs(200, penalty=5.0)
    assert result.loss[-1] == pytest.approx(
        (np.sum((network(X) - y) ** 2) + 5 * displacement @ displacement) / 2, rel=0.02
    )


def test_penalty_shrinks_the_batch_updates():
    assert np.linalg.norm(run_epochs(8, penalty=100.0)[0]) < np.linalg.norm(run_epochs(8)[0]) / 2


@pytest.mark.parametrize("row", [0, 2500, 5000])
def test_one_epoch_uses_every_row(row):
    assert (run_epochs(1, y + (np.arange(len(y)) == row))[0] != run_epochs(1)[0]).any()


def test_result_is_bit_identical_across_thread_counts():
    layout = Layout(400, 3, Gaussian(), "full")  # whose batches and blocks are large enough to be parallelised
    assert_array_equal(run_epochs(3, layout=layout, threads=2)[0], run_epochs(3, layout=layout)[0])


def test_a_frozen_intercept_stays_at_zero():
    _, network, result = run_epochs(3, y + 1, Layout(20, 3, Gaussian(), "diagonal", fit_intercept=False), penalty=0.0)
    assert network.intercept == 0 and result.n_iter == 3


@pytest.mark.parametrize(
    ("overrides", "stop"),
    [({"y": 0 * y}, Stop.NO_PROGRESS), ({"deadline": 0}, Stop.MAX_TIME), ({"initial_coef": np.nan}, Stop.NO_PROGRESS)],
)
def test_parameters_are_unchanged_without_a_descent_step(overrides, stop):
    displacement, _, result = run_epochs(5, **overrides)
    assert (result.stop, result.n_iter) == (stop, 0)
    assert not np.nan_to_num(displacement).any()


def test_extreme_sample_weights_do_not_stop_growth():
    weight = np.where(np.arange(len(y)) < 3, 1e6, 1)
    model = fit(X, np.where(weight > 1, make_regression(5001, noise=0)[1], y), weight, n_restarts=1)
    assert rmse(model.predict(X_test), y_test) < 0.08
