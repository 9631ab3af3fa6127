"""`acf-gate demo`: the whole gate on a bundled CPU workload, which is really timed."""

import csv
import json
import shlex
import sys
from pathlib import Path

from validator.commands.run import run_targets
from validator.errors import GateError
from validator.settings.load import CONFIG_NAME, Options
from validator.system.templating import read_template

CONFIG_HEADER = "# Written by acf-gate demo\n"
# A made-up search. Only what the gate then measures is real.
SEARCH_SCORES = {"no-effect": 0.31, "skip-terms": 0.34, "horner": 0.38, "crash": 0.45}
INTRODUCTION = """\
This demo needs no GPU. Its control files are stand-ins, not real ACFs: each selects a way to
evaluate a polynomial on the CPU. The search's scores are made up; the timings are real.
Line 3 of the CSV is noise, line 4 fast but wrong, line 5 really faster, and line 6 crashes.
"""


def run_demo(directory: Path, as_json: bool) -> int:
    """Write the demo project into `directory`, and validate it."""
    config = directory / CONFIG_NAME
    is_demo = config.is_file() and config.read_text().startswith(CONFIG_HEADER)
    if directory.exists() and any(directory.iterdir()) and not is_demo:
        remedy = "Name a new directory for the demo."
        raise GateError("directory-not-empty", f"{directory} is not empty.", remedy)
    (directory / "tuning").mkdir(parents=True, exist_ok=True)
    for path in (directory / "tuning").glob("best.*"):
        path.unlink()
    (directory / "kernel.py").write_text(read_template("demo/kernel.py"))
    with (directory / "tuning/results.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([("metadata", "generation", "score_1", "params"), ("{}", 0, 1.0, "{}")])
        for name, score in SEARCH_SCORES.items():
            writer.writerow(("{}", 0, score, json.dumps(f"stand-in {name}".encode().hex())))
    kernel = f"{shlex.quote(sys.executable)} -I -S kernel.py"
    config.write_text(
        f'{CONFIG_HEADER}[targets.polynomial]\ncandidates = "tuning/results.csv"\n'
        'report-dir = "report"\n'
        f"benchmark = {json.dumps(kernel)}\ncheck = {json.dumps(kernel + ' --check')}\n"
    )
    print(INTRODUCTION, file=sys.stderr)
    status = run_targets(directory, Options(), as_json=as_json)
    print(f"\nOpen {directory / 'report/report.html'}", file=sys.stderr)
    return status
