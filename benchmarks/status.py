"""Time `acf-gate status` on a long history."""

import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from validator.storage.branch import LOG_BRANCH_NAME, get_log_path
from validator.storage.log import open_log

KERNELS, VARIANTS, ROWS, REPEATS = 100, ("h100", "h200", "b200"), 100_000, 5
NAMES = [f"kernel{index}/{variant}" for index in range(KERNELS) for variant in VARIANTS]
STORED = Path(__file__).parents[1] / "tests/stored/1"
COMPILER = (
    "{}: NVIDIA (R) compiler Copyright (c) 2005-2026 NVIDIA Corporation Built on Mon_Jun_1_2026 "
    "Cuda compilation tools, release 13.3, V13.3.33 Build cuda_13.3.r13.3/compiler.37862127_0"
)


def write_project(root: Path, on_branch: bool) -> int:
    """Write weekly re-checks with modelled gains under `root`. Return the logs' size in bytes."""
    now, logs = datetime.now(UTC), defaultdict(list)
    template_row = next(
        open_log((STORED / "validation-log.csv").read_bytes(), "stored").iter_rows()
    )
    template_row |= {f"{tool}_version": COMPILER.format(tool) for tool in ("nvcc", "ptxas")}
    for index in reversed(range(ROWS)):
        name, timestamp = NAMES[index % len(NAMES)], now - timedelta(weeks=index // len(NAMES))
        gain = random.gauss(0.055, 0.003)
        row = template_row | {"gain": gain, "gain_low": gain - 0.01, "gain_high": gain + 0.01}
        row |= {
            "timestamp_utc": f"{timestamp:%FT%TZ}",
            "role": "shipped",
            "knobs": "",
            "target": name,
        }
        row |= {"sha256": hashlib.sha256(name.encode()).hexdigest(), "output_dir": name}
        logs[get_log_path(timestamp) if on_branch else f"{name}/validation-log.csv"].append(row)
    files = {path: open_log(None, path).render_with_rows(rows) for path, rows in logs.items()}
    size = sum(map(len, files.values()))

    provenance = json.loads((STORED / "best.provenance.json").read_bytes())
    settings = 'benchmark = "true"\ncheck = "true"\n'
    for name in NAMES:
        kernel, variant = name.split("/")
        settings += f'[targets.{kernel}.variants.{variant}]\ngpu = ["{variant}"]\n'
        settings += f'candidates = "{name}.csv"\n'
        overrides = {"sha256": hashlib.sha256(name.encode()).hexdigest(), "knobs": {}}
        overrides["measured"] = "2020-01-01T00:00:00Z"
        files[f"{name}/best.acf"] = name.encode()
        files[f"{name}/best.provenance.json"] = json.dumps(provenance | overrides).encode()
    for path, data in (files | {"acf-gate.toml": settings.encode()}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    if on_branch:
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for step in (["init", "-b", LOG_BRANCH_NAME], ["add", "log"], ["commit", "-m", "rows"]):
            subprocess.run([*git, *step], cwd=root, check=True, capture_output=True)
    return size


def time_status(root: Path) -> tuple[float, float]:
    """Return the wall time and CPU time of one `status` in `root`, in seconds."""
    start_time, before = time.perf_counter(), os.times()
    command = [sys.executable, "-m", "validator", "status"]
    output = subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
    seconds, after = time.perf_counter() - start_time, os.times()
    assert output.count("today") == len(NAMES), output
    return seconds, sum(after[2:4]) - sum(before[2:4])


def main() -> None:
    """Print the median time of the whole command, for each location of the rows."""
    print("\n## Status\n\n| Command | Time |\n|---|---|")
    for location, on_branch in (("the targets' logs", False), ("the log branch", True)):
        with tempfile.TemporaryDirectory() as directory:
            size = write_project(Path(directory), on_branch)
            runs = [time_status(Path(directory)) for _ in range(REPEATS)]
        seconds, cpu_seconds = map(median, zip(*runs, strict=True))
        print(
            f"| `status`, {len(NAMES)} variants, {ROWS:,} rows ({size / 1e6:.0f} MB) in {location} "
            f"| {seconds:.2f} s; {cpu_seconds:.2f} s of CPU time |"
        )


if __name__ == "__main__":
    main()
