"""The status of each target's published files, from their provenance and the logs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice, takewhile

from validator.errors import GateError
from validator.model.arms import BASELINE_ARM, Arm
from validator.model.history import (
    KEPT,
    NO_VERDICT,
    ArtifactStatus,
    Concern,
    Measurement,
    MeasurementKind,
)
from validator.model.names import LOG_NAME, PROVENANCE_NAME
from validator.model.reasons import Reason
from validator.settings.variants import PlatformConstraint
from validator.storage import history
from validator.storage.branch import LOG_BRANCH_NAME
from validator.storage.log import format_knobs
from validator.storage.published import PublishedArtifacts, join_path
from validator.system.files import Reader

STALE_AFTER = timedelta(days=30)  # four consecutive weekly re-checks are missing


class ArtifactInventory:
    """The published files of a tree. `names` maps each `output-dir` to its target's name."""

    def __init__(
        self, names: Mapping[str, str], read: Reader, branch_logs: Mapping[str, bytes]
    ) -> None:
        self._read = read
        self._errors: dict[str, str] = {}  # by the log's name
        # By `output-dir`, or by the ACF's hash for a row that has none.
        self._rows: defaultdict[str, list[history.HistoryRow]] = defaultdict(list)
        self._read_logs(branch_logs, names)
        # The targets of jobs with other settings, by directory. Only the log branch names them.
        self.unlisted_targets: dict[str, str] = {}
        self._previous_directories: defaultdict[str, list[str]] = defaultdict(list)  # by name
        for row in sorted(map(max, self._rows.values()), reverse=True):
            if row.directory and row.directory not in names:
                if read(join_path(row.directory, PROVENANCE_NAME)) is None:
                    self._previous_directories[row.target].append(row.directory)
                else:
                    self.unlisted_targets[row.directory] = row.target

    def _read_logs(self, branch_logs: Mapping[str, bytes], directories: Iterable[str]) -> None:
        """Index the logs of the branch, `directories` and the root: welch_validate.py's default."""
        on_branch = {f"{LOG_BRANCH_NAME}:{path}": data for path, data in branch_logs.items()}
        in_tree = {join_path(directory, LOG_NAME): directory for directory in ("", *directories)}
        for index, path in enumerate([*on_branch, *in_tree]):
            try:
                data = on_branch[path] if path in on_branch else self._read(path) or b""
                for row in history.read_history(data, path, index, in_tree.get(path, "")):
                    self._rows[row.directory or row.sha256].append(row)
            except GateError as error:
                self._errors[path] = str(error)

    def get_errors(self, excluded_directories: Iterable[str] = ()) -> list[str]:
        """Return the error of each unreadable log, except those in `excluded_directories`."""
        excluded = {join_path(directory, LOG_NAME) for directory in excluded_directories}
        return [error for name, error in self._errors.items() if name not in excluded]

    def get_status(
        self,
        name: str,
        directory: str,
        now: datetime,
        local_release: str = "",
        installed_releases: Collection[str] = (),
    ) -> ArtifactStatus | None:
        """Return the status of the target `name`, or None if `directory` publishes nothing.

        `local_release` is the default ptxas's. A bound ACF can use any of `installed_releases`.
        """
        published = PublishedArtifacts(directory, self._read)
        try:
            candidate = published.read_candidate()
            if not (candidate or published.is_loadable()):
                return None
            arm = candidate.arm if candidate else BASELINE_ARM
            stored = published.read_provenance()
            if stored and stored.bound_kernels and stored.ptxas_release in installed_releases:
                local_release = stored.ptxas_release
            measurements = self._iter_measurements(name, directory, arm.sha256)
            status = _compute_status(name, published, arm, measurements, now, local_release)
        except GateError as error:
            return ArtifactStatus(name, directory, (Concern.UNREADABLE,), error=str(error))
        if log_error := self._errors.get(published.get_path(LOG_NAME)):
            return replace(status, concerns=(Concern.UNREADABLE, *status.concerns), error=log_error)
        return status

    def get_trend(self, status: ArtifactStatus, max_count: int) -> list[Measurement]:
        """Return a target's last `max_count` measurements, of any of its ACFs, oldest first."""
        relevant = (
            point
            for point in self._iter_measurements(status.target, status.directory, status.sha256)
            if point.decision != NO_VERDICT
            and (point.kind is not MeasurementKind.TIMING or point.sha256 == status.sha256)
        )
        try:
            points = list(islice(relevant, max_count))[::-1]
        except GateError as error:
            self._errors[status.directory] = str(error)
            points = []
        if (initial := status.initial_measurement) and len(points) < max_count:
            points = [initial, *(point for point in points if point.timestamp != initial.timestamp)]
        return sorted(points, key=lambda point: point.timestamp)

    def _iter_measurements(self, name: str, directory: str, sha256: str) -> Iterator[Measurement]:
        """Yield a target's measurements, newest first, also from before its `output-dir` moved."""
        keys = {directory, sha256, *self._previous_directories[name]} - {""}
        rows = (row for key in keys for row in self._rows.get(key, ()))
        return map(history.parse_measurement, sorted(rows, reverse=True))


def _compute_status(
    name: str,
    published: PublishedArtifacts,
    arm: Arm,
    measurements: Iterator[Measurement],
    now: datetime,
    local_release: str,
) -> ArtifactStatus:
    sha256, knobs = arm.sha256, history.normalize_knobs(format_knobs(arm.knobs))

    def is_of_published_files(measurement: Measurement) -> bool:
        is_timing = measurement.kind is MeasurementKind.TIMING  # which records no knobs
        has_knobs = bool(sha256) if is_timing else measurement.knobs == knobs
        return measurement.sha256 == sha256 and (has_knobs or bool(measurement.outdated_cause))

    if constraint := published.read_active_constraint():
        initial: Measurement | None = _read_initial_measurement(published, sha256)
    else:
        measurements = iter(matching := list(filter(is_of_published_files, measurements)))
        initial = next((entry for entry in reversed(matching) if entry.decision == KEPT), None)
    later = takewhile(lambda row: not initial or row.timestamp > initial.timestamp, measurements)
    relevant = filter(is_of_published_files, later)
    recheck, outdated, errored, timing = _find_latest(relevant, constraint)

    new_release = ""
    if initial and initial.compiler and sha256:
        runs = filter(None, (errored, outdated, recheck))
        releases = (run.compiler for run in runs if run.compiler and _applies_to(constraint, run))
        new_release = _find_new_release(initial.compiler, next(releases, ""), local_release)
    is_compiler_missing = outdated and outdated.outdated_cause == "compiler-missing"
    # A timing checks no results, so it neither clears a failure nor counts as recent.
    latest, validated = recheck or timing, outdated or recheck or initial
    conditions = {
        Concern.UNVALIDATED: not constraint,
        Concern.OUTDATED: outdated,
        Concern.COMPILER_CHANGED: new_release and not is_compiler_missing,
        # A new compiler also ends a re-check without a verdict; report that cause only once.
        Concern.NO_VERDICT: errored and not (new_release and errored.compiler == new_release),
        Concern.STALE: constraint and validated and now - validated.timestamp > STALE_AFTER,
    }
    finding = latest and _classify_recheck(latest, initial, outdated)
    return ArtifactStatus(
        name,
        published.directory,
        concerns=tuple(item for item in Concern if conditions.get(item) or item is finding),
        sha256=sha256,
        initial_measurement=initial,
        last_recheck=latest,
        new_compiler=new_release,
        error=errored.error if errored else "",
        outdated=outdated,
    )


def _read_initial_measurement(published: PublishedArtifacts, sha256: str) -> Measurement:
    """Return the measurement in the provenance. Raise if it is incomplete."""
    provenance = published.read_provenance()
    if not (
        provenance
        and (timestamp := history.parse_timestamp(provenance.measured_at))
        and None not in (provenance.gain, provenance.gain_low, provenance.gain_high)
    ):
        raise GateError(
            "invalid-provenance",
            f"{published.get_path(PROVENANCE_NAME)} lacks a valid `measured`, `gain`, "
            "`gain_low` or `gain_high`.",
            "Restore it from git.",
        )
    return Measurement(
        timestamp,
        MeasurementKind.WIN,
        gain=provenance.gain,
        low=provenance.gain_low,
        high=provenance.gain_high,
        gpu=provenance.gpu,
        compiler=provenance.ptxas_release,
        sha256=sha256,
    )


def _find_latest(
    measurements: Iterable[Measurement], constraint: PlatformConstraint | None
) -> tuple[Measurement | None, ...]:
    """Return the last re-check with a verdict, and any later outdated, error and timing rows."""
    outdated = errored = timing = None
    for measurement in measurements:
        if measurement.decision == NO_VERDICT:
            errored = errored or (None if outdated else measurement)
        elif not _applies_to(constraint, measurement):
            continue
        elif measurement.outdated_cause:
            outdated = outdated or measurement
        elif measurement.kind is MeasurementKind.TIMING:
            timing = timing or (None if outdated else measurement)
        else:
            return measurement, outdated, errored, timing
    return None, outdated, errored, timing


def _applies_to(constraint: PlatformConstraint | None, measurement: Measurement) -> bool:
    """Return whether the GPUs match or one is unknown. 0.1.0 and welch_validate.py ran on any."""
    if not (constraint and constraint.platform.gpu and measurement.gpu):
        return True
    return constraint.matches_gpu(measurement.gpu)


def _find_new_release(validated_release: str, runner_release: str, local_release: str) -> str:
    """Return a different `runner_release`, or a later `local_release`: a laptop may lag behind."""
    if runner_release not in ("", validated_release):
        return runner_release
    is_later = _parse_release(local_release) > _parse_release(validated_release)
    return local_release if is_later else ""


def _parse_release(release: str) -> list[int]:
    return [int(part) for part in release.split(".") if part.isdecimal()]


def _classify_recheck(
    latest: Measurement, initial: Measurement | None, outdated: Measurement | None
) -> Concern | None:
    if outdated:  # that explains a lower gain, and ends a failure of the earlier code
        is_current = latest.timestamp >= outdated.timestamp
        return Concern.FAILED if latest.is_failure and is_current else None
    if latest.is_failure:
        return Concern.FAILED
    # Disjoint intervals show a loss beyond noise.
    initial_low = initial.low if initial else None
    is_lower = initial_low is not None and latest.high is not None and latest.high < initial_low
    if is_lower or latest.reason == Reason.NO_EFFECT:
        return Concern.FADED
    return Concern.UNCONFIRMED if latest.is_rejected else None
