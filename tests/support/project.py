"""A user's project around the scripted kernel, and the installed command run in it."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared"
COMMAND = str(Path(sys.executable).with_name("acf-gate"))
KERNEL = f"{sys.executable} -I -S kernel.py"
HEADER = ("metadata", "generation", "score_1", "params")


def make_acf(name, speedup=1.0, **script):
    return json.dumps({"name": name, "speedup": speedup, **script}).encode()


def encode_params(candidate):
    """The cell for an ACF, for knobs, or for a pair of both."""
    if isinstance(candidate, tuple):
        return json.dumps([candidate[0], candidate[1].hex()])
    return json.dumps(candidate.hex() if isinstance(candidate, bytes) else candidate)


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def make_results_csv(*candidates, baseline=None):
    """A search that ranks the candidates in this order. The first is on line 2."""
    rows = [
        ('{"pid": 1}', 0, 0.9 + index / 1000, encode_params(candidate))
        for index, candidate in enumerate(candidates)
    ]
    return format_csv([HEADER, *rows, *[("{}", 0, baseline, "{}")] * bool(baseline)])


def format_toml(**settings):
    return "".join(
        f"{key.replace('_', '-')} = {json.dumps(value)}\n"
        for key, value in settings.items()
        if value is not None
    )


def make_config(**settings):
    defaults = {
        "candidates": "tuning/results.csv",
        "benchmark": f"{KERNEL} benchmark",
        "check": f"{KERNEL} check",
        "seed": 1,
        "soak": 0,
    }
    return format_toml(**defaults | settings)


def run_git(directory, *arguments, data=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    completed = subprocess.run(
        ["git", *identity, *arguments],
        cwd=directory,
        input=data,
        capture_output=True,
    )
    if completed.returncode:
        raise LookupError(completed.stdout.decode() + completed.stderr.decode())
    return completed.stdout.decode("latin-1").removesuffix("\n")


def copy_source(directory):
    skipped = shutil.ignore_patterns(".*", "tests", "__pycache__")
    shutil.copytree(REPOSITORY, directory, symlinks=True, ignore=skipped)
    shutil.copy(REPOSITORY / ".python-version", directory)


def build_fake_nvml(directory):
    source, library = Path(__file__).with_name("fake_nvml.c"), directory / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)


def stat_files(directory):
    """Every file's time and size, except in the directories that the gate writes."""
    excluded = ("tuning", ".acf-gate")
    paths = [
        path
        for path in directory.rglob("*")
        if path.relative_to(directory).parts[0] not in excluded
    ]
    files = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in files}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition did not become true before the timeout"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    def __post_init__(self):
        assert not re.search("(?m)^Traceback|\\[internal-error]", self.stderr), self.stderr

    @classmethod
    def from_process(cls, process):
        stdout, stderr = process.communicate(timeout=300)
        return cls(process.returncode, stdout, stderr)

    @property
    def target(self):
        (target,) = json.loads(self.stdout)["targets"]
        return target

    @property
    def decisions(self):
        assert self.status != 2, self.stderr
        return {
            candidate["label"]: candidate["decision"] for candidate in self.target["candidates"]
        }

    def get_explanation(self, label):
        return next(
            candidate["why"]
            for candidate in self.target["candidates"]
            if candidate["label"] == label
        )

    def assert_error(self, code, *values):
        """Assert exit status 2 and one error message, which has `code` and names `values`."""
        assert self.status == 2, self.stdout + self.stderr
        (message,) = [line for line in self.stderr.splitlines() if line.startswith("acf-gate: ")]
        assert message.endswith(f"[{code}]"), message
        assert all(value in message for value in values), message


def start_process(command, directory, environment, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    return subprocess.Popen(command, cwd=directory, env=environment, text=True, **pipes, **options)


class Project:
    def __init__(self, directory):
        self.root, self.parent_directory = directory / "project", directory
        self.variables = {"KERNEL_CALLS": str(directory / "calls"), "CUDA_VISIBLE_DEVICES": ""}
        kernel = Path(__file__).with_name("kernel.py").read_text()
        self.write({"kernel.py": kernel, "kernel.json": "{}", "acf-gate.toml": make_config()})

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def write_results(self, *candidates, **options):
        self.write({"tuning/results.csv": make_results_csv(*candidates, **options)})

    def configure(self, **settings):
        self.write({"acf-gate.toml": make_config(**settings)})

    def write_script(self, **script):
        self.write({"kernel.json": json.dumps(script)})

    @property
    def environment(self):
        excluded = ("GITHUB_", "INPUT_", "RUNNER_", "ACF_", "CUDA_HOME", "TRITON_PTXAS")
        inherited = {
            name: text for name, text in os.environ.items() if not name.startswith(excluded)
        }
        return inherited | self.variables

    def start(self, *arguments, **options):
        return start_process([COMMAND, *arguments], self.root, self.environment, **options)

    def run_subprocess(self, *arguments, **options):
        return CommandResult.from_process(self.start(*arguments, **options))

    run_command = run_subprocess

    def run(self, *arguments, **options):
        return self.run_command("run", "--json", *arguments, **options)

    def read_calls(self, step="benchmark"):
        path = Path(self.variables["KERNEL_CALLS"])
        calls = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        return [call for call in calls if step in (None, call["step"])]

    @property
    def published_files(self):
        paths = (self.root / "tuning").glob("best.*")
        return {path.name: path.read_bytes() for path in paths}

    @property
    def log(self):
        with (self.root / "tuning/validation-log.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    @property
    def evidence(self):
        return json.loads(self.read_report("evidence.json"))

    def read_report(self, name="report.md"):
        return (self.root / ".acf-gate" / name).read_text()
