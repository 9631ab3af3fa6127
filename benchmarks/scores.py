"""The overhead of `objective` for one score, beyond its commands."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.project import Project, run_git
from validator import objective

READ_COMMAND = 'cat "${ACF_FILE:-plain}" | grep samples'
BUILD_COMMANDS = {
    "build": f"{READ_COMMAND} > program",
    "benchmark": "cat program",
    "check": "grep -q samples program",
}
PROJECTS = {
    "No `build`": ({"benchmark": READ_COMMAND, "check": READ_COMMAND}, 0),
    "A `build`": (BUILD_COMMANDS, 0),
    "A `build`, in a tree of 20,000 files": (BUILD_COMMANDS, 20_000),
}
SCORE_COUNT = 200


def measure_overhead(commands: dict[str, str], file_count: int) -> float:
    """Return the seconds for one score, minus those of its commands in a plain loop."""
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory))
        lines = [
            json.dumps({"samples": [1 + index / 1000] * 100}).encode()
            for index in range(SCORE_COUNT + 9)
        ]
        project.write({"plain": lines[0]})
        project.write({f"src/{index % 200}/{index}.c": "" for index in range(file_count)})
        project.configure(**commands)
        run_git(project.root, "init")
        run_git(project.root, "add", ".")
        score = objective(root=project.root)
        for line in lines[:9]:
            score(line.hex())
        start_time = time.perf_counter()
        assert "*" not in [score(line.hex()) for line in lines[9:]]
        end_time = time.perf_counter()
        for command in list(commands.values()) * SCORE_COUNT:
            subprocess.run(command, shell=True, cwd=project.root, capture_output=True, check=True)
        return (2 * end_time - start_time - time.perf_counter()) / SCORE_COUNT


def main() -> None:
    """Print the table."""
    print("\n## Added to a score\n\n| Project | Took |\n|---|--:|")
    for name, project in PROJECTS.items():
        print(f"| {name} | {1000 * measure_overhead(*project):.1f} ms |", flush=True)


if __name__ == "__main__":
    main()
