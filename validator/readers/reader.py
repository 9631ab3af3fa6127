"""The entry point of the readers: convert a benchmark process's output to samples."""

import re
from dataclasses import dataclass
from pathlib import Path

from validator.readers.cases import AlignedSamples, CaseSet
from validator.readers.errors import BadOutputError
from validator.readers.reading import Reading, Source
from validator.readers.result_file import find_result_files, read_result_files
from validator.readers.stdout import normalize_output, read_stdout
from validator.settings.fields import Settings


@dataclass(frozen=True)
class BenchmarkOutput:
    """The output of a benchmark process that exited 0."""

    stdout: str
    result_path: Path  # ACF_GATE_RESULT, or the arm's `result-file`; it did not exist before
    directory: Path  # the working directory
    start_time: float  # wall-clock time


class OutputReader:
    """Reads one target's benchmark output. With `first_match`, later printed scores are ignored."""

    def __init__(
        self, settings: Settings, scratch_directory: Path, first_match: bool = False
    ) -> None:
        self._settings, self._first_match = settings, first_match
        self._file_digests: set[str] = set()
        self._scratch_directory = str(scratch_directory)
        self._arm_path = re.compile(
            rf"{re.escape(str(scratch_directory))}/[\w-]+/\w+(/[0-9a-f]{{64}}\.acf)?"
        )

    def read_output(
        self, output: BenchmarkOutput, cases: CaseSet | None
    ) -> tuple[CaseSet, AlignedSamples]:
        """Return `cases` and the samples aligned to them. Raise BadOutputError.

        If `cases` is None, `output` is the baseline's and defines them.
        """
        settings, stdout = self._settings, normalize_output(output.stdout)
        source = Source(output.result_path, settings.result_columns, settings.result_unit, stdout)
        if paths := find_result_files(source.path, allow_suffix=not settings.result_file):
            readings = read_result_files(paths, source, output.start_time, self._file_digests)
        elif settings.result_file:
            raise BadOutputError(
                f"The result file is missing: nothing was written at {settings.result_file}. "
                "`result-file` is relative to the repository root."
            )
        elif cases and cases.from_file:
            raise BadOutputError("The result file is missing: nothing is at ACF_GATE_RESULT.")
        else:
            readings = read_stdout(source, settings.score_regex, self._first_match)
        readings = list(map(self._replace_arm_paths, readings))
        cases = cases or CaseSet(readings, settings, from_file=bool(paths))
        return cases, cases.align_samples(readings)

    def _replace_arm_paths(self, reading: Reading) -> Reading:
        """Replace per-arm paths with `$ARM`: hyperfine names a case after its command."""
        if self._scratch_directory not in reading.name:
            return reading
        name = self._arm_path.sub("$ARM", reading.name)
        return reading._replace(name=name, workload=self._arm_path.sub("$ARM", reading.workload))
