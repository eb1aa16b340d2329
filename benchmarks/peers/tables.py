"""The defaults on real tables: error against time beside the peers, and the error bars."""

from functools import partial

import numpy as np

from benchmarks.peers import models
from benchmarks.peers.common import header, panels, race, rmse, row, split, summary_rows, tables

PEERS = {
    "CatBoost": models.catboost,
    "LightGBM": models.lightgbm,
    "extra trees": models.extra_trees,
    "MLP": models.mlp,
    "Gaussian process": models.gaussian_process,
}
FRACTIONS = 0.05, 0.15, 0.5  # of CatBoost's time
GAUSSIAN_PROCESS_ROWS = 2000


def main(options):
    found = tables(options.data)
    ratios = []
    uncertainty = []
    figure, axes = panels(len(found))
    models.warm_up(models.ours, *PEERS.values())
    header(
        "table",
        "m",
        "d",
        "error",
        "seconds",
        "best peer",
        "error / best",
        "error / CatBoost",
        "time / CatBoost",
        "error / CatBoost, in half its time",
        "prediction time / CatBoost",
        "accurate: error / best",
        "accurate: time / CatBoost",
    )
    for (name, X, y), ax in zip(found, axes, strict=False):
        splits = [split(X, y, seed) for seed in range(3 if len(y) < 2500 else 1)]
        few = len(splits[0][1]) < GAUSSIAN_PROCESS_ROWS
        peers = {
            label: models.measure(fit, splits)
            for label, fit in PEERS.items()
            if few or fit is not models.gaussian_process
        }
        cat_error, cat_seconds, cat_fitted = peers["CatBoost"]
        error, seconds, fitted = models.measure(models.ours, splits)
        time_limited = [
            models.measure(partial(models.ours, max_time=part * cat_seconds), splits)[:2] for part in FRACTIONS
        ]
        best = min(peers, key=lambda label: peers[label][0])
        own, peer = race(*(partial(predict[0], splits[0][2]) for predict in (fitted, cat_fitted)))
        accurate_error, accurate_seconds, _ = models.measure(partial(models.ours, preset="accurate"), splits)
        balanced = error / peers[best][0], error / cat_error, seconds / cat_seconds, time_limited[-1][0] / cat_error
        ratios.append((*balanced, own / peer, accurate_error / peers[best][0], accurate_seconds / cat_seconds))
        row(name, *X.shape, error, seconds, best, *ratios[-1])

        ax.loglog(*np.transpose(sorted([(t, e) for e, t in [*time_limited, (error, seconds)]])), "k.-", label="fastrbf")
        for label, (peer_error, peer_seconds, _) in peers.items():
            ax.plot(peer_seconds, peer_error, "o", label=label)
        ax.set(title=name, xlabel="seconds", ylabel="test error")

        score = (
            models.judge_intervals(fitted, splits)[1] / models.judge_intervals(peers["Gaussian process"][2], splits)[1]
            if few
            else ""
        )
        pooled = [split(X, y, seed) for seed in range(max(len(splits), -(-5000 // len(y))))]
        fitted += models.measure(models.ours, pooled[len(splits) :])[2] if len(pooled) > len(splits) else ()
        estimate = np.mean([predict.__self__.validation_error_ for predict in fitted])
        actual = np.mean([rmse(predict(X), y) for predict, (_, _, X, y) in zip(fitted, pooled, strict=True)])
        uncertainty.append((name, estimate / actual, models.judge_intervals(fitted, pooled)[0], score))
    summary_rows(ratios, 5)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(options.figures / "tables.png", dpi=70)
    header("table", "validation_error_ / test RMSE", "coverage of 90% intervals", "interval score / Gaussian process")
    for cells in uncertainty:
        row(*cells)
