"""Starting one arm's `benchmark` or `check` process, and classifying its result."""

import secrets
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from validator.compilation.outputs import ExpectedOutputs, OutputMismatchError
from validator.errors import GateError, GpuInterferenceError
from validator.gpu.monitor import FOREIGN_PROCESS, Gpu
from validator.model.builds import Build
from validator.model.reasons import Failure, Reason
from validator.model.samples import ProcessResult
from validator.readers.cases import CaseSet
from validator.readers.errors import BadOutputError, NoSamplesError
from validator.readers.reader import BenchmarkOutput, OutputReader
from validator.redact import mask_output
from validator.settings.fields import CHECK_BENCHMARK, Settings
from validator.system.commands import DISK_FULL, classify_failure
from validator.system.files import MIB
from validator.system.process import TAIL_CHARACTERS, CommandResult, CommandRunner

PADDING_VARIABLE = "ACF_GATE_PADDING"
MAX_ATTEMPTS = 3  # a harness that discards all its samples is retried: the arm is not at fault
MIN_FREE_BYTES = MIB  # below this, any failed command may have run out of space


class SamplingError(GateError):
    """The harness discarded all samples in `MAX_ATTEMPTS` consecutive processes."""


@dataclass(frozen=True)
class BenchmarkExecution:
    """A benchmark process's result, and its raw output, valid until the next command starts."""

    result: ProcessResult
    cases: CaseSet | None
    outputs_directory: Path
    raw_output: BenchmarkOutput
    reverted_paths: tuple[str, ...] = ()  # files that it wrote, which may hold autotuner state


class ProcessRunner:
    """Runs the commands that use the GPU, one at a time. `gpu` and `timeout` may be reassigned.

    A failure that the machine caused raises GateError, so that it does not count against an arm.
    """

    def __init__(
        self, settings: Settings, scratch: Path, gpu: Gpu, start: CommandRunner, first_match: bool
    ) -> None:
        self.gpu, self.timeout = gpu, settings.timeout
        self._settings, self._scratch, self._start = settings, scratch, start
        self._reader = OutputReader(settings, scratch, first_match)
        self._environment_size = 0

    def run_benchmark(
        self, build: Build, cases: CaseSet | None, expected: ExpectedOutputs | None
    ) -> BenchmarkExecution:
        """Run the benchmark of `build` once. If `cases` is None, its output defines the cases."""
        for _ in range(MAX_ATTEMPTS):
            try:
                return self._attempt_benchmark(build, cases, expected)
            except NoSamplesError as error:
                cause = mask_output(str(error))[:TAIL_CHARACTERS]
        raise SamplingError(
            "no-samples",
            f"In {MAX_ATTEMPTS} consecutive benchmark processes: {cause}",
            "Check the GPU's clocks.",
        )

    def run_check(self, build: Build) -> Failure | None:
        """Run `check` once in `build`, and return its failure, if any."""
        command_result = self._run_command(self._settings.check, build, self._create_directory())
        if failure := classify_failure(command_result, "check", Reason.WRONG_RESULT):
            require_healthy_machine(failure, self.gpu, self._scratch)
        return failure

    def _attempt_benchmark(
        self, build: Build, cases: CaseSet | None, expected: ExpectedOutputs | None
    ) -> BenchmarkExecution:
        directory, start_time = self._create_directory(), time.time()
        result_path, outputs_directory = directory / "result", directory / "outputs"
        if result_file := self._settings.result_file:
            result_path = build.directory / result_file
            clear_result_path(build.directory, result_file)
        self.gpu.start_telemetry()
        command_result = self._run_command(build.benchmark, build, directory)
        telemetry = self.gpu.collect_telemetry()
        result = ProcessResult(build.arm, command_result.seconds, telemetry=telemetry)
        raw_output = BenchmarkOutput(command_result.text, result_path, build.directory, start_time)
        is_self_check = self._settings.check == CHECK_BENCHMARK and not command_result.crashed
        reason = Reason.WRONG_RESULT if is_self_check else Reason.RUN_FAILED
        if not (failure := classify_failure(command_result, "benchmark", reason)):
            try:
                cases, parsed = self._reader.read_output(raw_output, cases)
                result = replace(
                    result,
                    trial_count=parsed.trial_count,
                    sample_counts=parsed.sample_counts,
                    samples=parsed.samples,
                )
                if expected:
                    summary = expected.compare_directory(outputs_directory)
                    result = replace(result, check_summary=summary)
            except NoSamplesError:
                raise
            except BadOutputError as error:
                message = mask_output(str(error))[:TAIL_CHARACTERS]
                failure = Failure(error.reason, message, command_result.tail)
            except OutputMismatchError as error:
                failure = Failure(Reason.WRONG_RESULT, mask_output(str(error)))
        if failure:
            require_healthy_machine(failure, self.gpu, self._scratch)
            # A foreign process can take the benchmark's GPU memory or time.
            is_shared = telemetry and telemetry.interference == FOREIGN_PROCESS
            if is_shared and failure.reason in (Reason.RUN_FAILED, Reason.TIMEOUT):
                raise GpuInterferenceError(
                    f"{FOREIGN_PROCESS}, and then {failure.message.removesuffix('.')}"
                )
        result = replace(result, failure=failure)
        return BenchmarkExecution(result, cases, outputs_directory, raw_output)

    def _create_directory(self) -> Path:
        """Return an empty directory for one process's results, and remove the previous one."""
        directory = self._scratch / "process" / secrets.token_hex(6)
        shutil.rmtree(directory.parent, ignore_errors=True)
        (directory / "outputs").mkdir(parents=True)
        return directory

    def _run_command(self, command: str, build: Build, directory: Path) -> CommandResult:
        environment = {
            **build.environment,
            **self.gpu.variables,
            "ACF_GATE_RESULT": str(directory / "result"),
            "ACF_GATE_OUTPUTS": str(directory / "outputs"),
        }
        # The size of the environment shifts a process's stack, so all arms get the same size.
        size = sum(len(name) + len(value) for name, value in environment.items())
        self._environment_size = max(self._environment_size, size)
        environment[PADDING_VARIABLE] = "x" * (self._environment_size - size)
        return self._start(command, build.directory, self.timeout, environment)


def require_healthy_machine(failure: Failure, gpu: Gpu, scratch: Path) -> None:
    """Raise if a lost `gpu` or a full disk explains `failure`."""
    gpu.require_healthy()
    directories = (scratch, tempfile.gettempdir())
    is_full = any(shutil.disk_usage(path).free < MIN_FREE_BYTES for path in directories)
    if is_full or DISK_FULL.search(failure.output):
        raise GateError(
            "disk-full",
            f"The disk ran out of space. {failure.message}",
            f"Free space in {scratch.parent}, or set TMPDIR to a larger disk.",
            failure.output,
        )


def clear_result_path(tree: Path, result_file: str) -> None:
    """Remove `result_file` from `tree` and create its parent, without writing outside `tree`."""
    *parent_names, name = PurePath(result_file).parts
    directory = tree = tree.resolve()
    for parent_name in parent_names:
        directory /= parent_name
        if not (target := directory.resolve()).is_relative_to(tree):
            # Link each entry instead of the directory, since the benchmark may read inputs there.
            directory.unlink()
            directory.mkdir()
            for entry in target.iterdir() if target.is_dir() else ():
                (directory / entry.name).symlink_to(entry)
        directory = directory.resolve()
        directory.mkdir(parents=True, exist_ok=True)
    result = directory / name
    if result.is_dir(follow_symlinks=False):
        shutil.rmtree(result)
    result.unlink(missing_ok=True)
