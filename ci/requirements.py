"""Print what pyproject.toml requires for a build, one a line."""

import tomllib
from pathlib import Path

config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
print(*config["build-system"]["requires"], sep="\n")
