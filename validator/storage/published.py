"""One target's published files in its `output-dir`, and the platform that they are valid for."""

import json
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from validator.errors import GateError
from validator.model.arms import (
    BASELINE_ARM,
    MAX_ACF_BYTES,
    PUBLISHED,
    Candidate,
    Role,
    compute_sha256,
)
from validator.model.evidence import Evidence, Files
from validator.model.kernels import ArmKernels
from validator.model.machine import Platform
from validator.model.names import (
    ACF_NAME,
    ATTRIBUTES_NAME,
    BEST_NAMES,
    KNOBS_NAME,
    LOG_NAME,
    PROVENANCE_NAME,
)
from validator.model.provenance import Provenance
from validator.schema.provenance import decode_provenance, encode_provenance
from validator.settings.fields import Settings, Target
from validator.settings.variants import PlatformConstraint
from validator.storage.log import create_log_rows, open_log
from validator.storage.log_file import LogFile
from validator.system.files import MAX_PUBLISHED_BYTES, MIB, Reader, require_size

# git then keeps both sides' rows when it merges logs, and never rewrites the ACF's bytes.
ATTRIBUTES = (f"/{LOG_NAME} merge=union", f"/{ACF_NAME} binary -filter")
# Leaves room for a run's rows, at about 1 KB each, below the size limit for reading a file.
MAX_LOG_BYTES = MAX_PUBLISHED_BYTES - 4 * MIB


def join_path(directory: str, name: str) -> str:
    """Return the normalized path of the file `name` in `directory`."""
    return posixpath.normpath(posixpath.join(directory, name))


@dataclass(frozen=True)
class PublishedArtifacts:
    """One target's `output-dir` in a working tree or a commit."""

    directory: str
    read: Reader

    def get_path(self, name: str) -> str:
        """Return the path of the file `name`, relative to the repository root."""
        return join_path(self.directory, name)

    def _read_file(self, name: str) -> bytes | None:
        return self.read(self.get_path(name))

    @property
    def best_paths(self) -> list[str]:
        """The paths of the ACF, the knobs and the provenance."""
        return [self.get_path(name) for name in BEST_NAMES]

    def read_provenance(self) -> Provenance | None:
        """Return the provenance, or None if absent or no JSON object. Raise on unknown versions."""
        return decode_provenance(self._read_file(PROVENANCE_NAME), self.get_path(PROVENANCE_NAME))

    def read_active_provenance(self) -> Provenance | None:
        """Return the provenance if the loader would apply these files, else None."""
        return self.read_provenance() if self.is_loadable() else None

    def read_candidate(self, role: Role = PUBLISHED) -> Candidate | None:
        """Return the published ACF and knobs as a candidate with `role`, or None if absent."""
        self.read_provenance()  # an unknown version may keep its ACFs in other files
        acf, knobs_data = self._read_file(ACF_NAME), self._read_file(KNOBS_NAME)
        require_size(len(acf or b""), MAX_ACF_BYTES, self.get_path(ACF_NAME))
        try:
            knobs = {} if knobs_data is None else json.loads(knobs_data)
        except ValueError:
            knobs = None
        if not isinstance(knobs, dict):
            cause = f"{self.get_path(KNOBS_NAME)} is not a JSON object."
            raise GateError("invalid-knobs-file", cause, "Restore it from git, or delete it.")
        if acf is None and not knobs:
            return None
        label = role if role == PUBLISHED else f"edited {ACF_NAME}"
        return Candidate.create(acf, knobs, label, role=role)

    def read_constraint(self) -> PlatformConstraint | None:
        """Return the GPUs and compiler that the provenance names, or None if there is none."""
        provenance = self.read_provenance()
        return _create_constraint(provenance, provenance.ptxas_release) if provenance else None

    def read_active_constraint(self) -> PlatformConstraint | None:
        """Return the platform constraint if the loader would apply these files, else None."""
        return self.read_constraint() if self.is_loadable() else None

    @property
    def kernel(self) -> str:
        """The target name in the provenance, or an empty string."""
        return provenance.kernel if (provenance := self.read_provenance()) else ""

    def matches_target(self, target: Target) -> bool:
        """Return whether the provenance, if any, has the name, variant and `gpu` of `target`."""
        provenance = self.read_provenance()
        return not provenance or (
            provenance.kernel in ("", target.kernel)
            and provenance.variant == target.settings.variant
            and set(provenance.gpu_globs) == set(target.settings.gpu)
        )

    def is_loadable(self) -> bool:
        """Return whether a loader could apply anything from here on the matching platform."""
        data = self._read_file(PROVENANCE_NAME)
        try:
            provenance = decode_provenance(data, PROVENANCE_NAME)
        except GateError:
            return True  # a later release's loader may know the version
        if provenance and provenance.sha256:
            return provenance.sha256 == compute_sha256(self._read_file(ACF_NAME) or b"")
        return bool(provenance and provenance.knobs)

    def require_matching_provenance(self, settings: Settings) -> None:
        """Raise if the loader, which follows the provenance, would not apply what is measured."""
        if not (provenance := self.read_active_provenance()):
            return
        candidate = self.read_candidate()
        arm = candidate.arm if candidate else BASELINE_ARM
        if (provenance.knobs or None, provenance.sha256) != (arm.knobs, arm.sha256):
            raise GateError(
                "invalid-provenance",
                f"{self.get_path(PROVENANCE_NAME)} does not describe the files beside it.",
                "Restore all the `best.*` files from one commit, or delete them all.",
            )
        if arm.sha256 and provenance.stage not in ("", settings.stage):
            raise GateError(
                "provenance-mismatch",
                f"{self.get_path(ACF_NAME)} is for the {provenance.stage} stage, "
                f"but `stage` is {settings.stage}.",
                "Restore `stage`, or provide candidates for the new stage.",
            )
        if provenance.gpu_globs and set(provenance.gpu_globs) != set(settings.gpu):
            raise GateError(
                "provenance-mismatch",
                f"{self.get_path(PROVENANCE_NAME)} lets production load on "
                f"{', '.join(provenance.gpu_globs)}, "
                f"but `gpu` is {', '.join(settings.gpu) or 'not set'}.",
                "Restore `gpu`, or regenerate the file with `acf-gate run` or a pull request.",
            )

    def require_gpu(self, platform: Platform, gpu_globs: tuple[str, ...] = ()) -> None:
        """Raise if the files are for another GPU, whose ACF a winner on `platform` would replace.

        A winner that is valid for all of `gpu_globs` may replace the ACF of any of those GPUs.
        """
        constraint = self.read_constraint()
        is_published = self._read_file(ACF_NAME) is not None or self.is_loadable()
        if not (is_published and constraint and (constraint.gpu_globs or constraint.platform.gpu)):
            return
        if not (
            constraint.matches_gpu(platform.gpu)
            or PlatformConstraint(platform, gpu_globs).matches_gpu(constraint.platform.gpu)
        ):
            gpus = ", ".join(constraint.gpu_globs) or constraint.platform.gpu
            raise GateError(
                "gpu-mismatch",
                f"The ACF in {self.directory} is for {gpus}, but this machine has "
                f"{platform.gpu or 'no GPU'}.",
                "Run on that GPU. To move to this one, delete the `best.*` files there first; to "
                "serve both, give the target `variants`.",
            )

    def require_compiler(self, platform: Platform) -> None:
        """Raise if the ACF is for another compiler release than that of `platform`."""
        provenance = self.read_provenance()
        release = provenance.ptxas_release if provenance and provenance.sha256 else ""
        if release not in ("", platform.compiler):
            raise GateError(
                "compiler-mismatch",
                f"{self.get_path(ACF_NAME)} is for ptxas {release}, but the compiler here is "
                f"{platform.compiler or 'unknown'}.",
                "Use that release, or provide candidates from a search with this one.",
            )

    def require_exclusive_kernels(
        self, evidence: Evidence, others: Iterable[PublishedArtifacts]
    ) -> None:
        """Raise if one of `others` binds another ACF to a kernel that this target's would be."""
        winner = Provenance.from_evidence(evidence) if evidence.is_publishable else None
        if not (provenance := winner or self.read_active_provenance()):
            return
        for other in others:
            try:
                other_provenance = other.read_active_provenance()
            except GateError:  # an unreadable provenance is an error of its own target
                continue
            if other_provenance and (error := _find_conflict(provenance, other_provenance)):
                raise error

    def contains_winner(self, target: Target, evidence: Evidence) -> bool:
        """Return whether the files already are the winner of `evidence`, on its platform."""
        try:
            self.require_matching_provenance(target.settings)
            self.require_gpu(evidence.machine.acf_platform)
            self.require_compiler(evidence.machine.acf_platform)
            candidate = self.read_candidate()
        except GateError:
            return False
        winner = evidence.winner_outcome
        if not (candidate and winner and candidate.arm.id == winner.arm):
            return False
        # The same ACF is another winner if it passed for other kernels.
        provenance = self.read_provenance()
        actual = set(provenance.bound_kernels if provenance else ())
        kernels = evidence.kernels.get(winner.arm, ArmKernels())
        expected = set(kernels.bound_kernels if candidate.acf else ())
        return self.matches_target(target) and actual == expected

    def read_log(self) -> LogFile:
        """Return the existing log or an empty one. Raise if rows cannot be appended to it."""
        log = open_log(self._read_file(LOG_NAME), self.get_path(LOG_NAME))
        if log.estimate_size() > MAX_LOG_BYTES:
            raise GateError(
                "limit-exceeded",
                f"{self.get_path(LOG_NAME)} has reached its limit of {MAX_LOG_BYTES // MIB} MiB.",
                "Move it, or its older rows, to a file of another name.",
            )
        return log

    def create_files(self, evidence: Evidence, acf: bytes | None) -> Files:
        """Return the files that a run changes: the log, and a published winner's files."""
        if evidence.verdict is None:
            return {}
        files: Files = {LOG_NAME: self.read_log().render_with_rows(create_log_rows(evidence))}
        if not evidence.is_publishable:
            return files
        self.read_provenance()  # never overwrite an unknown version
        provenance = Provenance.from_evidence(evidence)
        return files | {
            ACF_NAME: acf,
            KNOBS_NAME: _dump_json(provenance.knobs) if provenance.knobs else None,
            PROVENANCE_NAME: _dump_json(encode_provenance(provenance)),
            ATTRIBUTES_NAME: add_attributes(self._read_file(ATTRIBUTES_NAME) or b""),
        }


def find_binding_conflict(first: Evidence, second: Evidence) -> GateError | None:
    """Return the error if two winners would bind one kernel to different ACFs on one platform."""
    if not (first.is_publishable and second.is_publishable):
        return None
    return _find_conflict(Provenance.from_evidence(first), Provenance.from_evidence(second))


def _create_constraint(provenance: Provenance, release: str = "") -> PlatformConstraint:
    return PlatformConstraint(Platform(provenance.gpu, release), provenance.gpu_globs)


def _find_conflict(first: Provenance, second: Provenance) -> GateError | None:
    # The loader finds each release by itself, so only the GPU separates two targets' platforms.
    has_common_gpu = _create_constraint(first).overlaps_constraint(_create_constraint(second))
    if first.kernel == second.kernel or first.sha256 == second.sha256 or not has_common_gpu:
        return None
    keys = {kernel.key for kernel in second.bound_kernels}
    if shared := next((kernel for kernel in first.bound_kernels if kernel.key in keys), None):
        return create_binding_conflict_error(first.kernel, second.kernel, shared.describe({}))
    return None


def create_binding_conflict_error(target: str, other_target: str, kernel: str) -> GateError:
    """Return the error for two targets that bind `kernel` to different ACFs on one platform."""
    names = " and ".join(sorted((target, other_target)))
    return GateError(
        "binding-conflict",
        f"{names} bind the same compiled kernel, {kernel}, to different ACFs, so production could "
        "not choose between them.",
        "Leave it out of one target with `kernels`, make the size that separates them a "
        "compile-time constant, or merge them into one target with several cases.",
    )


def add_attributes(content: bytes) -> bytes:
    """Return the `.gitattributes` `content` with any missing line of `ATTRIBUTES` appended."""
    missing = [line for line in map(str.encode, ATTRIBUTES) if line not in content.splitlines()]
    if missing and content and not content.endswith(b"\n"):
        content += b"\n"
    return content + b"".join(line + b"\n" for line in missing)


def _dump_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()
