"""Dask arrays on a local cluster: the error and the time, beside the same rows in memory."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.peers import models
from benchmarks.peers.common import header, rmse, row, timed
from benchmarks.suite.problems import waves

ROWS = 2_000_000


def measure(blocks):
    """One row's cells, for that many Dask blocks, or none."""
    rng = da.random.default_rng(0)
    chunk = ROWS // (blocks or 2)
    X_test = np.random.default_rng(1).random((10_000, 8))
    X = rng.random((ROWS, 8), chunks=(chunk, 8))
    y = X.map_blocks(waves, drop_axis=1, dtype=float) + rng.normal(0, 0.1, ROWS, chunks=chunk)
    predict, seconds = timed(models.ours, *((X, y) if blocks else da.compute(X, y)))
    return seconds, rmse(predict(X_test), waves(X_test)), predict.__self__.n_units_


def main(options):
    header("rows in", "fit, s", "error against the clean target", "units")
    for workers, blocks in (2, 0), (1, 2), (2, 2), (2, 32):
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster):
            row(
                f"{blocks} Dask blocks, {workers} worker{'s' * (workers > 1)}" if blocks else "memory", *measure(blocks)
            )
