"""Restarts and rows on a real cluster of processes."""

import os
import pickle
from unittest import mock

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster
from problems import QUICK, compute_mean_error, fit, make_regression

from fastrbf import _kernels
from fastrbf._data import sample
from fastrbf._data.dask import DaskTable
from fastrbf._learners.network.optimizer import pack_rows
from fastrbf._runtime.threads import count_cores

X, y, X_test, y_test = make_regression(30_000, noise=0.2)
SIZE = {"n_units": 24, "n_restarts": 1, "max_iter": 100}
CORES = count_cores(None)  # before any cluster


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # A cluster leaves its workers' settings in our environment, which other tests' processes would inherit.
    with mock.patch.dict(os.environ), LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def limit_sample_size(monkeypatch):
    monkeypatch.setattr(sample, "get_size_limit", lambda table: 4000)


def test_restarts_on_a_cluster_give_the_same_model_and_send_the_data_once(client, monkeypatch):
    sent = []
    scatter = Client.scatter
    monkeypatch.setattr(
        Client, "scatter", lambda self, data, **options: sent.append(np.shape(data)) or scatter(self, data, **options)
    )
    params = SIZE | {"n_restarts": 4}
    with joblib.parallel_config(backend="dask"):
        remote = fit(X, y, **params)
    assert np.array_equal(remote.predict(X_test), fit(X, y, **params).predict(X_test))
    assert sent.count(X.shape) == 1


def test_dask_arrays_match_the_local_fit(client, limit_sample_size):
    weight = np.arange(len(y)) // 10_000  # so that a whole block has no weight
    arrays = da.from_array(X, (7000, 2)), da.from_array(y, 9000), da.from_array(weight)
    error = compute_mean_error(*arrays[:2], X_test, y_test, 4, arrays[2], **SIZE)
    assert error == pytest.approx(compute_mean_error(X, y, X_test, y_test, 4, weight, **SIZE), rel=0.05)
    model = fit(X, y, **SIZE)
    rows = da.from_array(X_test, ((600, 0, 400), 2))
    for method in model.predict, model.predict_gradient, model.predict_hessian:
        assert np.array_equal(method(rows).compute(), method(X_test))
    np.testing.assert_allclose(da.stack(model.predict_interval(rows)).compute(), model.predict_interval(X_test))


def test_local_steps_on_sorted_blocks_take_few_exchanges(client, limit_sample_size):
    order = np.argsort(X[:, 0])
    with mock.patch.object(DaskTable, "total", autospec=True, side_effect=DaskTable.total) as total:
        error = compute_mean_error(da.from_array(X[order], (5000, 3)), y[order], X_test, y_test, 2, **SIZE)
    assert total.call_count == 2 * 8
    assert error < 1.2 * compute_mean_error(X[order], y[order], X_test, y_test, 2, **SIZE)


def test_several_outputs_and_unknown_chunks(client):
    rows = da.from_array(X[:400], (100, -1))
    rows = rows[rows[:, 0] > 0]
    kept = X[:400][X[:400, 0] > 0]
    model = fit(rows, rows[:, :2] ** 2, **QUICK)
    assert np.array_equal(model.predict(rows).compute(), fit(kept, kept[:, :2] ** 2, **QUICK).predict(kept))


def test_bad_blocks_are_named(client):
    with pytest.raises(ValueError, match="infinity, first in column 1"):
        fit(da.from_array(X * [1, np.inf, 1]), y)
    with pytest.raises(ValueError, match="inconsistent shapes"):
        fit(da.from_array(X), y[1:])


def test_losing_a_worker_changes_nothing(client, limit_sample_size, monkeypatch):
    arrays = da.from_array(X, (5000, -1)), da.from_array(y, 5000)
    expected = fit(*arrays, **SIZE).predict(X_test)
    total = DaskTable.total
    calls = []

    def total_after_a_loss(self, function, blocks):
        calls.append(function)
        if len(calls) == 4:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            client.restart_workers([holder])
        return total(self, function, blocks)

    monkeypatch.setattr(DaskTable, "total", total_after_a_loss)
    assert np.array_equal(fit(*arrays, **SIZE).predict(X_test), expected)
    assert len(calls) > 4


def test_a_cluster_limits_its_workers_but_not_us(client):
    assert count_cores(None) == CORES
    assert set(client.run(count_cores, None).values()) == {1}


def test_weights_of_unknown_chunk_sizes(client):
    table = np.column_stack([X, y, 1 + X[:, 1] ** 2])[:400]
    rows = da.from_array(table, (100, -1))
    kept = table[table[:, 0] > 0]
    rows = rows[rows[:, 0] > 0]
    remote, local = (fit(table[:, :3], table[:, 3], table[:, 4], **QUICK) for table in (rows, kept))
    assert np.array_equal(remote.predict(X_test), local.predict(X_test))


def test_an_array_that_holds_both_x_and_y_is_read_once(limit_sample_size):
    table = np.column_stack([X, y])
    reads = []

    def read(block_id):
        reads.append(block_id[0])
        return table[block_id[0] * 10_000 :][:10_000]

    rows = da.map_blocks(read, chunks=((10_000,) * 3, 4), meta=table[:0])
    with dask.config.set(scheduler="synchronous"):
        fit(rows[:, :3], rows[:, 3], **SIZE | {"max_iter": 5})
    assert np.bincount(reads).tolist() == [1, 1, 1]


def test_dask_knows_the_size_of_packed_rows():
    rows = pack_rows((X, y, np.ones(len(y))), np.arange(len(y)), "float32", False)
    assert sizeof(rows) == pytest.approx(len(y) * 5 * 4, rel=0.01)


@pytest.mark.parametrize(("precision", "local"), [("float32", False), ("float64", True)])
def test_packed_rows_suit_the_processor_that_receives_them(instruction_set, monkeypatch, precision, local):
    arguments = (X, y, X[:, 0] ** 2), np.arange(1001), precision, local
    sent = pickle.dumps(pack_rows(*arguments))
    monkeypatch.setattr(_kernels, "instruction_set", "baseline")
    received = pickle.loads(sent)
    expected = pack_rows(*arguments)
    assert b"_kernels" not in sent  # importing a variant may already run its instructions
    np.testing.assert_equal(vars(received), vars(expected))
