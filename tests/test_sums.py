"""The training kernels against naive formulas and finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import ACTIVATIONS, differences, evaluate_parameters, label
from scipy.special import log_softmax
from sklearn.metrics import mean_tweedie_deviance

from fastrbf._likelihoods import Tweedie
from fastrbf._likelihoods.categorical import Categorical
from fastrbf._objectives.layout import Layout
from fastrbf._objectives.row_sums import RowSums
from fastrbf._objectives.rows import Rows
from fastrbf._runtime.locality import compute_spatial_order
from fastrbf.activations import Gaussian, Wendland

pytestmark = pytest.mark.usefixtures("instruction_set")
METRICS = ["isotropic", "diagonal", "full"]
TOLERANCE = {"float32": 2e-4, "float64": 2e-7}


def make_problem(layout, m, seed=0):
    rng = np.random.default_rng(seed)
    n = layout.n_units
    d = layout.d
    data = rng.uniform(-1, 1, (m, d)), rng.normal(size=m), rng.uniform(0.5, 2, m)
    log_widths = rng.normal(-0.5 * np.log(d) - 0.3, 0.2, (n, layout.n_widths))
    transform = np.eye(d) + 0.2 * rng.normal(size=(d, d)) / d**0.5
    slope = np.linspace(-0.4, 0.7, d)
    return data, layout.join(rng.normal(size=n), rng.uniform(-1, 1, (n, d)), log_widths, 0.3, slope, transform)


def pack_rows(data, precision="float64", spatial=False):
    return Rows(lambda index: tuple(part[index] for part in data), np.arange(len(data[1])), precision, spatial)


def assert_close(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1))


def check_sums(layout, m, precision):
    (X, y, weight), params = make_problem(layout, m)
    sums = RowSums(pack_rows((X, y, weight), precision), layout)
    tolerance = TOLERANCE[precision]
    residual = evaluate_parameters(layout, params, X) - y
    jacobian = differences(lambda p: evaluate_parameters(layout, p, X), params)
    if not layout.fit_intercept:
        jacobian[:, layout.n_units * layout.unit_size] = 0
    loss, gradient = sums.loss(params)
    assert_close(loss, weight @ residual**2 / 2, tolerance)
    assert_close(sums.loss(params, False)[0], loss, tolerance)
    assert_close(gradient, (weight * residual) @ jacobian, tolerance)
    matrix = np.tril(jacobian.T * weight @ jacobian)
    assert_close(sums.curvature(params), matrix, tolerance)
    blocks = sums.curvature(params, layout.block_width)
    starts = layout.compute_block_starts()
    expected = np.zeros_like(blocks)
    for start, stop in zip(starts[:-1], starts[1:], strict=True):  # noqa: RUF007
        expected[start:stop, : stop - start] = matrix[start:stop, start:stop]
    assert_close(blocks, expected, tolerance)


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=label)
def test_sums_match_finite_differences(activation, metric, precision):
    check_sums(Layout(3, 2, activation, metric), 150, precision)


@given(
    m=st.sampled_from([1, 2, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 511, 513, 700]),
    n_units=st.sampled_from([1, 2, 15, 16, 17, 33]),
    d=st.integers(1, 5),
    metric=st.sampled_from(METRICS),
    precision=st.sampled_from(list(TOLERANCE)),
    has_slope=st.booleans(),
    fit_intercept=st.booleans(),
)
def test_shapes_around_tiles_and_vectors(m, n_units, d, metric, precision, has_slope, fit_intercept):
    check_sums(Layout(n_units, d, Gaussian(), metric, fit_intercept, has_slope), m, precision)


def test_wide_units_are_split_into_sub_blocks():
    check_sums(Layout(2, 35, Gaussian(), "full", has_slope=True), 40, "float64")


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=label)
def test_rows_on_centres_give_finite_sums(activation, precision):
    layout = Layout(4, 3, activation, "diagonal")
    data, params = make_problem(layout, 20)
    data[0][:4] = layout.split(params).centers
    sums = RowSums(pack_rows(data, precision), layout)
    residual = evaluate_parameters(layout, params, data[0]) - data[1]
    assert_allclose(sums.loss(params)[0], data[2] @ residual**2 / 2, rtol=1e-4)
    assert np.isfinite(sums.loss(params)[1]).all()
    assert np.isfinite(sums.curvature(params)).all()


@pytest.mark.parametrize("precision", TOLERANCE)
def test_result_is_bit_identical_across_thread_counts(precision):
    layout = Layout(20, 3, Gaussian(), "full", has_slope=True)
    data, params = make_problem(layout, 20_000)
    serial, parallel = (RowSums(pack_rows(data, precision), layout, threads=threads) for threads in (1, 3))
    assert serial.loss(params)[0] == parallel.loss(params)[0]
    assert_array_equal(serial.loss(params)[1], parallel.loss(params)[1])
    for width in (0, layout.block_width):
        assert_array_equal(serial.curvature(params, width), parallel.curvature(params, width))
    residual = evaluate_parameters(layout, params, data[0]) - data[1]
    assert_allclose(serial.loss(params)[0], data[2] @ residual**2 / 2, rtol=1e-5)


@pytest.mark.parametrize("metric", METRICS[:2])
def test_pruning_inactive_units_preserves_the_sums(metric):
    layout = Layout(700, 2, Wendland(), metric, has_slope=True)
    data, params = make_problem(layout, 5000)
    layout.split(params).log_widths[:] += 2.5
    data = tuple(part[compute_spatial_order(data[0])] for part in data)
    pruned = RowSums(pack_rows(data, spatial=True), layout)
    unpruned = RowSums(pack_rows(data), layout)
    assert_close(pruned.loss(params)[0], unpruned.loss(params)[0], 1e-13)
    assert_close(pruned.loss(params)[1], unpruned.loss(params)[1], 1e-13)
    assert_close(pruned.curvature(params, layout.block_width), unpruned.curvature(params, layout.block_width), 1e-13)


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("power", [1, 1.4, 2])
def test_tweedie_deviance(power, precision):
    rng = np.random.default_rng(0)
    layout = Layout(3, 2, Gaussian(), "diagonal", True, True, 1, Tweedie(power))
    X = rng.uniform(-1, 1, (301, 2))
    weight = rng.uniform(0.5, 2, 301)
    y = rng.poisson(2, 301) + 0.1 * (power == 2)
    params = rng.normal(0, 0.3, layout.size)
    sums = RowSums(pack_rows((X, y, weight), precision), layout)
    mean = np.exp(layout.create_network(params)(X))
    jacobian = differences(lambda p: layout.create_network(p)(X), params)
    information = weight * mean ** (2 - power)

    loss, gradient = sums.loss(params)
    expected = weight.sum() * mean_tweedie_deviance(y, mean, sample_weight=weight, power=power) / 2
    assert_close(loss, expected, TOLERANCE[precision])
    assert_close(gradient, information * (1 - y / mean) @ jacobian, TOLERANCE[precision])
    assert_close(np.tril(sums.curvature(params)), np.tril(jacobian.T * information @ jacobian), TOLERANCE[precision])


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize(("k", "metric"), [(1, "diagonal"), (3, "full"), (4, "isotropic")])
def test_cross_entropy(k, metric, precision):
    rng = np.random.default_rng(0)
    layout = Layout(3, 2, Gaussian(), metric, True, True, k, Categorical(max(k, 2)))
    X = rng.uniform(-1, 1, (4000, 2))
    weight = rng.uniform(0.5, 2, 4000)
    probabilities = rng.dirichlet(np.ones(max(k, 2)), 4000)
    params = rng.normal(0, 0.2, layout.size) + layout.join(0, 0, 0, 0, 0, np.eye(2))
    sums = RowSums(pack_rows((X, probabilities[:, -k:], weight), precision), layout)

    def compute_log_probabilities(params):
        logits = layout.likelihood.gain * layout.create_network(params)(X).reshape(-1, k)
        return log_softmax(np.c_[np.zeros((4000, int(k == 1))), logits], axis=1)

    loss, gradient = sums.loss(params)
    jacobian = differences(lambda p: compute_log_probabilities(p).ravel(), params).reshape(4000, -1, layout.size)
    assert_close(loss, -weight @ (probabilities * compute_log_probabilities(params)).sum(axis=1), TOLERANCE[precision])
    assert_close(gradient, -np.einsum("i,ic,icp->p", weight, probabilities, jacobian), TOLERANCE[precision])
    fisher = np.tril(
        np.einsum("ic,icp,icq->pq", weight[:, None] * np.exp(compute_log_probabilities(params)), jacobian, jacobian)
    )
    dense = sums.curvature(params)
    blocks = sums.curvature(params, layout.block_width)
    starts = layout.compute_block_starts()
    assert_close(dense, fisher, TOLERANCE[precision] if k == 1 else 0.06)  # for several outputs it is an estimate
    index_in_block = np.arange(layout.size) - np.repeat(starts[:-1], np.diff(starts))
    assert_allclose(
        blocks[np.arange(layout.size), index_in_block], fisher.diagonal(), rtol=0.35
    )  # from a sample of the rows


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n_units", "k"), [(3, 1), (301, 1), (700, 3)])
def test_batch_sum_matches_its_rows_and_is_bit_identical_across_thread_counts(precision, metric, n_units, k):
    rng = np.random.default_rng(0)
    classes = {"n_outputs": k, "likelihood": Categorical(k)} if k > 1 else {}
    layout = Layout(n_units, 4, Gaussian(), metric, fit_intercept=n_units > 3, has_slope=True, **classes)
    data = rng.uniform(-1, 1, (2560, 4)), rng.dirichlet(np.ones(3), 2560)[:, :k], rng.uniform(0.5, 2, 2560)
    params = rng.normal(0, 0.3, layout.size)
    rows = pack_rows(data, precision)
    first = len(rows.tiles) - 2
    count = len(rows.tiles) - 3
    size = rows.kernel.tile_rows
    batch_index = np.arange(first * size, (first + count) * size) % 2560
    expected = RowSums(pack_rows([part[batch_index] for part in data], precision), layout).loss(params)
    serial, parallel = (
        np.hstack(RowSums(rows, layout, threads).compute_batch_loss(params, first, count)) for threads in (1, 3)
    )
    assert_close(serial[0], expected[0], TOLERANCE[precision])
    assert_close(serial[1:], expected[1], TOLERANCE[precision])
    assert_array_equal(serial, parallel)
