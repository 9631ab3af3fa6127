"""Read benchmark output through the gate's reader, without running a process."""

import tempfile
import time
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import pytest

from validator.errors import GateError
from validator.model.samples import ProcessResult
from validator.readers.reader import BenchmarkOutput, OutputReader
from validator.settings.load import parse_settings


class ReaderSession:
    """Reads successive outputs of one target. The first is the baseline's."""

    def __init__(self, **settings):
        overrides = {
            key.replace("_", "-"): value for key, value in settings.items() if value is not None
        }
        required = dict.fromkeys(("candidates", "benchmark", "check"), "x")
        self.settings, self.cases = parse_settings(required | overrides), None
        self._reader = OutputReader(self.settings, Path("/scratch"))

    def read(self, stdout="", file=None):
        """Return each selected case's unit and samples, by name."""
        with tempfile.TemporaryDirectory() as directory:
            output = BenchmarkOutput(
                stdout, Path(directory, "result"), Path(directory), time.time()
            )
            if file is not None:
                output.result_path.write_bytes(file.encode())
            self.cases, aligned = self._reader.read_output(output, self.cases)
        self.process_result = ProcessResult(
            "arm",
            trial_count=aligned.trial_count,
            sample_counts=aligned.sample_counts,
            samples=aligned.samples,
        )
        spans = zip(
            self.cases.cases, aligned.sample_counts, accumulate(aligned.sample_counts), strict=True
        )
        return {
            case.name: (case.unit, list(aligned.samples[end - count : end]))
            for case, count, end in spans
        }

    @property
    def notes(self):
        return " ".join(self.cases.notes)


def read_stdout(stdout, **settings):
    return ReaderSession(**settings).read(stdout)


@contextmanager
def raises_gate_error(code, *values):
    """Assert that the block raises a GateError that has `code` and names `values`."""
    with pytest.raises(GateError) as error:
        yield
    assert error.value.code == code
    assert all(value in str(error.value) for value in values), str(error.value)
