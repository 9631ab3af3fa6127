#!/usr/bin/env bash
# Starts the gate on the runner itself, in a virtual environment that later jobs reuse.
# The environment is not activated, so commands get the job's own Python and toolchain.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$(bash "$root/native/find-python.sh")
pins=$root/requirements/runtime.txt
key=$({ cat "$pins"; echo "$python"; "$python" -VV; } | sha256sum | cut -c-16)
venv=${RUNNER_TOOL_CACHE:-$RUNNER_TEMP}/acf-gate/$key

if [ ! -e "$venv/ready" ]; then
  mkdir -p "$venv"
  (
    flock 9 # runners on one machine may share the tool cache
    unset ACF_GATE_INPUTS ACF_GATE_TOKEN
    if [ ! -e "$venv/ready" ]; then
      "$python" -I -m venv --clear "$venv" &&
        "$venv/bin/python" -I -m pip install --quiet --no-deps --only-binary :all: -r "$pins" &&
        touch "$venv/ready"
    fi
  ) 9>"$venv.lock" || exit 2
fi
exec "$venv/bin/python" -I "$root/entrypoint.py"
