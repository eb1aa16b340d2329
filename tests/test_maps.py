"""Units on nested lattices: their kernels, their solver, and the default fits that use them."""

import numpy as np
import pytest
import reference
from problems import assert_covers, compute_coverage, fit, grid, make_regression, rmse, rough_surface
from scipy.interpolate import RBFInterpolator

import fastrbf
from fastrbf import RBFNetwork
from fastrbf._io.migration.uncertainty import compute_level_distances, compute_segment_distances
from fastrbf._kernels import get_kernel
from fastrbf._learners.gaussian_process import lattice, lattice_solver
from fastrbf._learners.gaussian_process.lattice import Lattices, compute_overlap
from fastrbf._pipeline import candidates

TERRAIN = rough_surface(0, length=0.03)


def is_on_lattices(model):
    return any(member.latticed for member in model._model.components[0].members)


@pytest.fixture(scope="module")
def terrain():
    X, y, X_test, y_test = make_regression(10_000, 2, 0.02, function=TERRAIN)
    return X, y, X_test, y_test, fit(X, y)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(("float_type", "atol"), [("float64", 1e-12), ("float32", 1e-5)])
def test_products_are_those_of_the_units_design_matrix(instruction_set, monkeypatch, float_type, atol, d):
    monkeypatch.setattr(lattice, "FLOAT_TYPE", float_type)
    rng = np.random.default_rng(d)
    X = rng.normal(size=(60, d))
    values = rng.normal(size=60)
    variances = np.array([0.5, 2.0, 1.0])
    lattices = Lattices.create(X, 0.4, 3, cores=1)
    coef, at_rows = lattices.multiply(values, variances, cores=2)
    centers, widths = lattices.get_units([np.arange(len(own)) for own in coef])
    design = reference.unit_values(RBFNetwork(centers, widths, np.ones(len(widths)), "wendland"), X[lattices.order])
    priors = np.repeat(variances, [len(own) for own in coef]) / compute_overlap(d)[0]
    np.testing.assert_allclose(np.concatenate(coef), priors * (values @ design), atol=atol)
    np.testing.assert_allclose(at_rows, design @ np.concatenate(coef), atol=atol)
    np.testing.assert_allclose(design**2 @ priors, variances.sum(), rtol=0.1)  # so no unit that reaches is missing


def test_conditionals_are_rows_of_an_inverse_cholesky_factor(instruction_set):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    noise = rng.uniform(0.01, 0.1, 30)
    variances = rng.uniform(0.1, 1, 10)
    rates = 100 / 4.0 ** np.arange(10)
    blocks = np.array([rng.choice(30, 7, replace=False) for _ in range(11)], np.int32)
    blocks[::2, 1] = blocks[::2, -1]  # a neighbour to ignore
    factors = get_kernel().compute_conditionals(X, noise, blocks, variances, rates[-1])
    for block, factor in zip(blocks, factors, strict=True):
        used = np.r_[block[:-1] != block[-1], True]
        squares = np.square(X[block[used], None] - X[block[used]]).sum(axis=2)
        covariance = np.exp(-squares[..., None] * rates) @ variances + np.diag(noise[block[used]])
        np.testing.assert_allclose(factor[used], np.linalg.inv(np.linalg.cholesky(covariance))[-1], atol=1e-9)
        assert not factor[~used].any()


@pytest.mark.parametrize("d", [1, 3])
def test_conditional_slopes_match_finite_differences(instruction_set, d):
    rng = np.random.default_rng(d)
    kernel = get_kernel()
    X = rng.normal(size=(30, d))
    y = rng.normal(size=30)
    noise = rng.uniform(0.01, 0.1, 30)
    rate = 0.4
    blocks = np.array([rng.choice(30, 7, replace=False) for _ in range(11)], np.int32)

    def compute_log_std_and_error(logs):
        factors = kernel.compute_conditionals(
            X * np.exp(logs[3:]), noise * np.exp(logs[2]), blocks, np.exp(logs[:2]), rate
        )
        return np.array([-np.log(factors[:, -1]), (factors * y[blocks]).sum(axis=1) / factors[:, -1]])

    logs = np.r_[0.2, -1, np.zeros(1 + d)]
    scores, of_spread, of_error = kernel.compute_conditional_gradients(X, noise, blocks, np.exp(logs[:2]), rate, y)
    log_spread, error = compute_log_std_and_error(logs)
    moves = 1e-5 * np.eye(len(logs))
    slopes = (
        np.array([compute_log_std_and_error(logs + move) - compute_log_std_and_error(logs - move) for move in moves])
        / 2e-5
    )
    np.testing.assert_allclose(scores, error / np.exp(log_spread), atol=1e-10)
    np.testing.assert_allclose(of_spread, slopes[:, 0], atol=1e-6)
    np.testing.assert_allclose(of_error, slopes[:, 1] / np.exp(log_spread), atol=1e-6)


@pytest.mark.parametrize("count", [1, 3, 70])
def test_distances_to_the_data(instruction_set, count):
    rng = np.random.default_rng(count)
    points = rng.normal(size=(count, 3))
    Z = rng.normal(size=(21, 3))
    first, *others = points[np.argsort(np.linalg.norm(points[:, None] - Z, axis=2), axis=0)[:4]]
    along = np.linspace(0, 1, 2001)[:, None, None]
    naive = np.min([np.linalg.norm(first + along * (end - first) - Z, axis=2) for end in [first, *others]], axis=(0, 1))
    np.testing.assert_allclose(compute_segment_distances(points, Z, minimum=0.5), np.maximum(naive, 0.5), atol=1e-5)
    np.testing.assert_array_equal(
        compute_level_distances(np.sort(points.T), Z), np.abs(points[:, None] - Z).min(axis=0).T
    )


@pytest.mark.parametrize("rows", [1, 50, 700])
def test_prediction_skips_only_units_that_do_not_reach(terrain, rows):
    network = terrain[-1]._model.components[0].networks[0]
    X = terrain[2][:rows]
    naive = np.concatenate([reference.evaluate(network, part) for part in np.array_split(X, -(-rows // 50))])
    np.testing.assert_allclose(network(X), naive, atol=1e-10)


def test_a_rough_map_is_fitted_better_than_by_learned_units(terrain, monkeypatch):
    X, y, X_test, y_test, model = terrain
    assert is_on_lattices(model) and 0.85 < compute_coverage(model, X_test, y_test) < 0.97
    monkeypatch.delitem(candidates.CANDIDATES, "lattices")
    assert rmse(model.predict(X_test), y_test) < rmse(fit(X, y, n_restarts=1).predict(X_test), y_test)


@pytest.mark.parametrize("params", [{}, {"n_restarts": 2, "activation": "wendland"}])
def test_intervals_widen_in_unsampled_regions(terrain, params):
    X, y, X_test, *_ = terrain
    centres = grid(*[np.linspace(-0.8, 0.8, 6)] * 2)
    kept = np.linalg.norm(X[:, None] - centres, axis=2).min(axis=1) > 0.07
    model = fit(X[kept], y[kept], **params)
    for rows in centres[np.arange(1000) % 36] + 0.035 * X_test, np.c_[1.03 + 0.02 * X_test[:, 0], X_test[:, 1]]:
        assert_covers(model, rows, TERRAIN(rows), 0.75)


def make_survey_lines(function, noise, lines=25, m=15_000):
    """Close readings on lines across the square, and the lines' second coordinates."""
    rng = np.random.default_rng(0)
    levels = np.linspace(-1, 1, lines)
    X = np.c_[np.tile(np.linspace(-1, 1, m // lines), lines), np.repeat(levels, m // lines)]
    X[:, 1] += 0.005 * np.sin(10 * X[:, 0])
    return X, function(X) + rng.normal(0, noise, m), levels


def evaluate_rough_function(X):
    """Smooth along a line, with detail that is as fine as the gaps between lines."""
    rng = np.random.default_rng(1)
    return np.cos(X @ rng.normal(0, 15, (2, 300)) + rng.uniform(0, 7, 300)).sum(axis=1) / np.sqrt(150)


@pytest.mark.parametrize("params", [{}, {"n_restarts": 2, "activation": "wendland"}])
def test_intervals_widen_just_beside_a_line(params):
    X, y, levels = make_survey_lines(evaluate_rough_function, 0.001)
    model = fit(X, y, **params)
    for offset in 0.007, 0.015, 0.04:
        rows = grid(np.linspace(-1, 1, 100), levels[:-1] + offset)
        rows[:, 1] += 0.005 * np.sin(10 * rows[:, 0])
        assert_covers(model, rows, evaluate_rough_function(rows), 0.75, max_width=5)


def test_less_noise_on_survey_lines_gives_no_more_error():
    X_test = make_regression(d=2)[2]
    noisy, exact = (fit(*make_survey_lines(evaluate_rough_function, noise)[:2]) for noise in (0.02, 0))
    assert is_on_lattices(exact) and rmse(exact.predict(X_test), evaluate_rough_function(X_test)) < rmse(
        noisy.predict(X_test), evaluate_rough_function(X_test)
    )


def test_a_smooth_function_on_a_few_long_sweeps_keeps_its_precision():
    def evaluate_peak_and_ramp(X):
        return np.exp(-60 * np.square(X - 0.4).sum(axis=1)) + np.tanh(15 * (X[:, 0] - X[:, 1]))

    X = grid(np.linspace(0, 1, 300), np.linspace(0, 1, 15))
    X_test = np.random.default_rng(0).random((1000, 2))
    assert rmse(fit(X, evaluate_peak_and_ramp(X)).predict(X_test), evaluate_peak_and_ramp(X_test)) < 1e-3


def test_a_smooth_function_keeps_to_a_few_units():
    model = fit(*make_regression(5000, 2)[:2])
    assert not is_on_lattices(model) and model.n_units_ <= 512


def test_the_same_map_on_one_core_from_a_file_and_after_a_warm_start(terrain, tmp_path):
    X, y, X_test, _, model = terrain
    model.save(tmp_path / "map.json")
    loaded = fastrbf.load(tmp_path / "map.json")
    expected = model.predict(X_test)
    assert is_on_lattices(loaded) and np.array_equal(loaded.predict(2 * X_test, True), model.predict(2 * X_test, True))
    assert np.array_equal(loaded.set_params(warm_start=True, n_jobs=1).fit(X, y).predict(X_test), expected)


def test_a_coordinate_lost_as_zero_leaves_the_map_alone(terrain):
    X, y, X_test, y_test, model = terrain
    X_with_outlier = np.r_[[[0, 0]], X[1:] + 1e5]
    assert rmse(fit(X_with_outlier, y).predict(X_test + 1e5), y_test) < 1.15 * rmse(model.predict(X_test), y_test)


def test_learned_units_take_over_if_the_steps_run_out(terrain, monkeypatch):
    X, y, X_test, y_test, model = terrain
    monkeypatch.setattr(lattice_solver, "MAX_STEPS", 1)
    other = fit(X, y)
    assert not is_on_lattices(other) and rmse(other.predict(X_test), y_test) < 2 * rmse(model.predict(X_test), y_test)


def test_the_number_of_steps_does_not_grow_with_the_rows():
    small, large = (fit(*make_regression(m, 2, 0.02, function=TERRAIN)[:2]) for m in (5000, 40_000))
    assert is_on_lattices(small) and is_on_lattices(large)
    assert large.n_iter_ <= 2 * small.n_iter_


def test_random_surfaces_get_a_calibrated_error_near_that_of_a_thin_plate_spline():
    scores = []
    for seed in range(1, 5):
        X, y, X_test, y_test = make_regression(5000, 2, 0.02, seed, rough_surface(seed, length=0.04))
        y_test += np.random.default_rng(seed).normal(0, 0.02, len(y_test))
        model = fit(X, y, random_state=seed)
        error = rmse(model.predict(X_test), y_test)
        peer_error = rmse(RBFInterpolator(X, y, neighbors=30)(X_test), y_test)
        scores.append([error / peer_error, model.validation_error_ / error, compute_coverage(model, X_test, y_test)])
    error_ratio, validation_ratio, coverage = np.mean(scores, axis=0)
    assert error_ratio < 1.05
    assert 0.9 < validation_ratio < 1.2
    assert 0.86 < coverage < 0.96


def test_a_compressed_lattice_model_reports_its_error(terrain):
    *_, X_test, y_test, model = terrain
    small = model.compress(128)
    assert small.validation_error_ == pytest.approx(rmse(small.predict(X_test), y_test), rel=0.2)
