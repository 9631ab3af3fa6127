"""Find and read the result files of a benchmark process, and detect stale ones."""

from dataclasses import replace
from pathlib import Path

from validator.model.arms import compute_sha256
from validator.readers.errors import BadOutputError
from validator.readers.harness import read_result
from validator.readers.reading import Reading, Source, add_name_prefix
from validator.system.files import MIB

MAX_FILE_SIZE = 64 * MIB  # millions of samples, and still read in seconds
MTIME_TOLERANCE = 2.0  # seconds; some file systems have no finer resolution
MIN_DISTINCT_VALUES = 5  # a fresh process never reproduces this many distinct timings exactly


def find_result_files(result_path: Path, allow_suffix: bool) -> list[Path]:
    """Return `result_path`, its .json and .csv files or, with `allow_suffix`, `PATH.*.csv`."""
    paths = [result_path]
    if result_path.is_dir():
        paths = [path for path in result_path.iterdir() if path.suffix in (".json", ".csv")]
    elif allow_suffix and not result_path.exists():
        # The CUTLASS profiler adds the kind of operation to the path that it is given.
        paths = list(result_path.parent.glob(f"{result_path.name}.*.csv"))
    return sorted(filter(Path.is_file, paths))


def read_result_files(
    paths: list[Path], source: Source, start_time: float, digests: set[str]
) -> list[Reading]:
    """Return the readings of `paths`. `digests` has those of earlier files, and gains theirs."""
    all_readings = []
    for path in paths:
        if path.stat().st_size > MAX_FILE_SIZE:
            raise BadOutputError(f"The result file is larger than {MAX_FILE_SIZE // MIB} MiB.")
        if path.stat().st_mtime < start_time - MTIME_TOLERANCE:
            raise BadOutputError("The result file is stale: it is older than the process.")
        data = path.read_bytes()
        readings, digest = read_result(data, replace(source, path=path)), compute_sha256(data)
        values = (repr(value) for reading in readings for value in reading.values or ())
        if digest in digests and len(set(values)) >= MIN_DISTINCT_VALUES:
            raise BadOutputError("The result file is stale: an earlier process wrote these bytes.")
        digests.add(digest)
        needs_prefix = len(paths) > 1 and source.path.is_dir()
        all_readings += add_name_prefix(path.stem, readings) if needs_prefix else readings
    return all_readings
