"""Measure fastrbf beside its peers, print the tables of docs/performance.md and redraw its plots."""

import argparse
import os
from importlib import import_module
from pathlib import Path

SECTIONS = (
    "training",
    "solver",
    "convergence",
    "evaluation",
    "cores",
    "replay",
    "tables",
    "frames",
    "simulators",
    "fields",
    "gradients",
    "targets",
    "encodings",
    "optimisation",
    "shipping",
    "features",
    "rows",
    "terrain",
    "cluster",
)
NEED_DATA = {"training", "convergence", "tables", "frames", "fields", "gradients", "shipping"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--data", type=Path, help="a directory of .npz files, each with arrays X and y")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"), help="where to write the plots")
    parser.add_argument("--limit", type=float, default=120, help="seconds after which a peer's training is stopped")
    options = parser.parse_args()
    sections = options.sections or SECTIONS
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    if NEED_DATA & set(sections) and not (options.data and any(options.data.glob("*.npz"))):
        parser.error(f"{', '.join(sorted(NEED_DATA))} need --data, a directory with .npz files")
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # they can halve BLAS's speed, and are read as NumPy loads
        os.environ.pop(name, None)
    for section in sections:
        print(f"\n## {section}\n", flush=True)
        import_module(f"benchmarks.peers.{section}").main(options)
