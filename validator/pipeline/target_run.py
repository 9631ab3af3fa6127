"""The inputs of one target's run, and the conditions that they impose on its verdict."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from validator import candidates
from validator.compilation.workspace_pool import WorkspaceCache
from validator.decision.carry_over import find_carry_over, find_outdated_acf
from validator.decision.verifier import verify_evidence
from validator.errors import GateError, describe_error
from validator.evaluation.setup import register_target_secrets
from validator.github.digests import compute_settings_digest
from validator.model.arms import PUBLISHED, Candidate, CandidateSet
from validator.model.evidence import Evidence, TargetResult
from validator.model.machine import Platform
from validator.model.names import PROVENANCE_NAME
from validator.model.observation import CarryOver, CodeObservation, OutdatedAcf
from validator.model.provenance import Provenance
from validator.settings.fields import Target
from validator.settings.variants import (
    PlatformConstraint,
    create_variant_conflict_error,
    find_sibling_variants,
    has_common_gpu,
    select_targets_for_gpu,
    supports_gpu,
)
from validator.storage.evidence import create_evidence
from validator.storage.log import create_log_rows
from validator.storage.published import PublishedArtifacts
from validator.system import git


@dataclass(frozen=True)
class BaseCommit:
    """A target as the base of a change defines it."""

    clone: git.Clone  # the checkout at `TargetRun.root`, which has fetched `commit`
    commit: str
    target: Target
    published: PublishedArtifacts
    has_pass: bool = False  # its published files have one, and no later failure
    observation_digest: str = ""  # `Evidence.observation.digest` of its passing run, if recorded


@dataclass(frozen=True)
class TargetRun:
    """The inputs of a run: one target in one tree."""

    root: Path
    target: Target
    published: PublishedArtifacts  # the published artifacts in that tree
    # What a winner must beat, if `published` is an edit of it.
    reference: PublishedArtifacts | None = None
    destination: PublishedArtifacts | None = None  # whose log gets the rows, if not `published`
    all_targets: tuple[Target, ...] = ()  # of the tree; no other may bind the same kernels
    recheck: bool = False
    may_carry_over: bool = False  # the published files have had a pass, and no failure since
    base: BaseCommit | None = None  # to compare with; `recheck` then needs no published files
    target_count: int = 1  # the targets of the change that share the comparison's error rate
    workspace_cache: WorkspaceCache | None = None  # for the head, if only `setup` changes `root`
    attempt: int = 1
    commit: str = ""  # if not the one that is checked out
    inputs: str = ""
    notes: tuple[str, ...] = ()
    require_unchanged: Callable[[], None] = lambda: None  # raises if commands altered the tree

    @property
    def output(self) -> PublishedArtifacts:
        """The published artifacts that the run's files are based on and replace."""
        return self.destination or self.published

    @cached_property
    def bound_provenance(self) -> Provenance | None:
        """The provenance of `published`, if it binds the ACF to kernels."""
        provenance = self.published.read_active_provenance()
        return provenance if provenance and provenance.sha256 and provenance.bound_kernels else None

    @property
    def needs_observation(self) -> bool:
        """Whether the run builds the head as production does."""
        return bool(self.base or (self.recheck and self.bound_provenance))

    def find_outdated_acf(self, observation: CodeObservation) -> OutdatedAcf | None:
        """Return what `observation` shows that production omits of the published ACF."""
        provenance = self.bound_provenance
        return find_outdated_acf(observation, provenance) if provenance else None

    def find_carry_over(
        self, observation: CodeObservation, base_observation: CodeObservation | None
    ) -> CarryOver | None:
        """Return the earlier pass that holds for `observation`, if this run may use one."""
        provenance, base = self.bound_provenance, self.base
        if not (self.recheck and self.may_carry_over and provenance):
            return None
        if not (base and base.has_pass):
            return find_carry_over(observation, provenance)
        return find_carry_over(
            observation, provenance, base.commit, base.observation_digest, base_observation
        )

    def is_base_code_equal(self, observation: CodeObservation) -> bool:
        """Return whether the base is known, without a build, to have the code of `observation`."""
        base, provenance = self.base, self.bound_provenance
        if base and base.observation_digest:
            return base.observation_digest == observation.digest
        # With no record of its own, the base is taken to compile what its provenance records.
        if not (base and base.has_pass and provenance and find_carry_over(observation, provenance)):
            return False
        base_path, path = (
            files.get_path(PROVENANCE_NAME) for files in (base.published, self.published)
        )
        return base.published.read(base_path) == self.published.read(path)

    def apply_result(self, result: TargetResult) -> TargetRun:
        """Return this run with the published files as `result` leaves them."""
        published = self.published
        files = {published.get_path(name): data for name, data in result.files.items()}
        return replace(
            self,
            published=replace(
                published, read=lambda path: files[path] if path in files else published.read(path)
            ),
        )

    def create_evidence(self) -> Evidence:
        """Return the evidence that is known before any measurement."""
        register_target_secrets(self.target)
        return replace(
            create_evidence(self.target, self.attempt, self.recheck),
            commit=self.commit or git.get_head_commit(self.root),
            inputs_digest=self.inputs,
            settings_digest=compute_settings_digest(self.target.settings),
            notes=self.notes,
        )

    def load_candidates(self, outdated: OutdatedAcf | None = None) -> CandidateSet:
        """Return the candidates, with the published one, or only its knobs if `outdated`."""
        settings = self.target.settings
        if self.recheck:
            self.published.require_matching_provenance(settings)
            published = self.published.read_candidate()
            if not (published or self.base):
                raise GateError(
                    "nothing-shipped",
                    f"No ACF or knobs are published in {self.published.directory}.",
                    "Run the gate first.",
                )
            is_kernel_changed = outdated and outdated.cause == "kernel-changed"
            if published and published.arm.knobs and is_kernel_changed:
                published = Candidate.create(None, published.arm.knobs, PUBLISHED, role=PUBLISHED)
            return CandidateSet((published,) if published else ())
        edited = self.published.read_candidate("edited") if self.reference else None
        published = (self.reference or self.published).read_candidate()
        if edited and not (self.root / settings.candidates).exists():
            from_search = CandidateSet(())
        else:
            from_search = candidates.load_candidates(self.root, settings)
        merged = candidates.merge_existing_candidates(
            from_search.candidates, [*filter(None, (edited, published))]
        )
        return replace(from_search, candidates=tuple(merged))

    def require_gpu(self, platform: Platform) -> None:
        """Raise unless the settings and the published artifacts allow the GPU of `platform`."""
        select_targets_for_gpu([self.target], platform.gpu)
        self.published.require_gpu(
            platform, gpu_globs=() if self.recheck else self.target.settings.gpu
        )

    def require_platform(self, evidence: Evidence) -> None:
        """Raise unless a verdict from the machine in `evidence` is valid for the published files.

        A new winner may use a new compiler.
        """
        platform = evidence.machine.acf_platform
        self.require_gpu(platform)
        if not evidence.has_active_files:
            return
        if self.recheck and any(arm.sha256 for arm in evidence.arms):
            self.published.require_compiler(platform)
        for sibling in find_sibling_variants(self.target, self.all_targets):
            if not (supports_gpu(sibling, platform.gpu) or has_common_gpu(sibling, self.target)):
                continue  # a provenance that disagrees is an error of the sibling's run
            constraint = PublishedArtifacts(
                sibling.settings.published_directory, self.published.read
            ).read_active_constraint()
            if constraint and constraint.overlaps_constraint(
                PlatformConstraint(platform, self.target.settings.gpu)
            ):
                raise create_variant_conflict_error(self.target, sibling, platform.compiler)

    def create_result(self, evidence: Evidence, candidate_set: CandidateSet) -> TargetResult:
        """Verify the verdict in `evidence`, and return it with the files that it changes."""
        verify_evidence(evidence)
        if not create_log_rows(evidence):  # a conflict is found in the run that introduces it
            return TargetResult(evidence)
        others = (
            PublishedArtifacts(target.settings.published_directory, self.published.read)
            for target in self.all_targets
            if target.kernel != self.target.kernel
        )
        self.published.require_exclusive_kernels(evidence, others)
        acfs = {candidate.arm.id: candidate.acf for candidate in candidate_set.candidates}
        winner = acfs.get(evidence.winner_outcome.arm) if evidence.winner_outcome else None
        return TargetResult(evidence, self.output.create_files(evidence, winner))


def create_error_result(evidence: Evidence, error: Exception) -> TargetResult:
    """Return the result of a run that ended with `error`."""
    message, output = describe_error(error)
    return TargetResult(replace(evidence, verdict=None, error=message, error_output=output))
