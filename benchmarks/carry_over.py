"""The cost of carrying over a library's passes: `python -m benchmarks.carry_over`.

The kernel is scripted and runs in this process, and nvcc assembles a few lines of PTX.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from tests.support.change import commit_files, create_run
from tests.support.project import make_acf
from tests.support.ptx_project import write_ptx_project
from tests.support.scripted import ScriptedProject, run_scripted_command, simulate_process
from validator.pipeline.validation import validate_target
from validator.system.process import CommandResult


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, default=50)
    parser.add_argument("--files", type=int, default=500, help="other files in the repository")
    arguments = parser.parse_args()
    durations = []

    def run_command(
        command: str, cwd: Path, timeout: float, environment: Mapping[str, str]
    ) -> CommandResult:
        result: CommandResult = run_scripted_command(command, cwd, timeout, environment)
        durations.append(result.seconds)
        return result

    with tempfile.TemporaryDirectory() as directory:
        project = ScriptedProject(Path(directory))
        write_ptx_project(project, "a")
        project.write_results(make_acf("fast", 1.05, ptxas=["-O0"]))
        assert project.run().status == 0
        files = {f"src/{index % 50}/{index}.py": "#" * 4000 for index in range(arguments.files)}
        commit_files(project, files)
        commit_files(project, {"unrelated.py": ""})
        with simulate_process(project.root, project.environment):
            run, start_time = create_run(project), time.monotonic()
            for _ in range(arguments.targets):
                assert validate_target(run, lambda _: None, run_command).evidence.carry_over
            seconds = time.monotonic() - start_time
    figures = {
        "commands_per_target": len(durations) / arguments.targets,
        "command_seconds_per_target": round(sum(durations) / arguments.targets, 3),
        "gate_seconds_per_target": round((seconds - sum(durations)) / arguments.targets, 3),
        "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
