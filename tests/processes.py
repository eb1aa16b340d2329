"""Run a script in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent


def run(script, before="", **environment):
    """Its output. `before` runs before fastrbf is imported. The timeout only catches a hang."""
    header = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); from problems import *"
    command = [sys.executable, "-P", "-c", "\n".join([dedent(before), header, dedent(script)])]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
