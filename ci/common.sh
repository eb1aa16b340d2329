# Sourced by each script: enter a clean environment outside the checkout, which is removed on exit.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
(cd "$root" && "${PYTHON:-python3}" -m venv "$scratch/venv")  # where .python-version holds
cd "$scratch"
source venv/bin/activate
export PIP_QUIET=1 PIP_COMPILE=0

test_compiled_code() {
    pytest --quiet "$@" "$root"/tests/test_{sums,network,solver,epochs}.py
}
