"""One commit: its targets, their published files, and the inputs that those depend on."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

from validator.candidates.file_names import is_candidate_file, select_candidate_files
from validator.errors import GateError
from validator.github.digests import compute_digest, select_hashed_settings
from validator.github.loader_copies import LEGACY_VERSION, LOADER_PATH, find_loader_versions
from validator.github.sources import ALL_BUT_DOCUMENTATION, match_files
from validator.model.names import (
    ACF_NAME,
    KNOBS_NAME,
    PROVENANCE_NAME,
    PUBLISHED_NAMES,
    find_provenance_directories,
)
from validator.schema.provenance import decode_provenance
from validator.settings.fields import Target
from validator.storage.published import PublishedArtifacts
from validator.system.files import reject_lfs_pointer
from validator.system.git import Clone, TreeListing

FILES_DIGEST_LENGTH = 12
type ObjectIds = dict[str, str | None]  # by path; None for a missing file


class Tree:
    """The files and targets of one commit. `resolve_path` follows the symlinks in a path."""

    def __init__(
        self,
        clone: Clone,
        commit: str,
        listing: TreeListing,
        targets: Sequence[Target],
        config_path: str,
        resolve_path: Callable[[str], str],
    ) -> None:
        self._clone, self._config_path, self._resolve_path = clone, config_path, cache(resolve_path)
        self.commit, self.listing = commit, listing
        self.targets = {target.name: target for target in targets}
        self.published_directories = {
            target.settings.published_directory: target.name for target in targets
        }
        self._matches: dict[tuple[str, ...], set[str]] = {}
        self._source_digests: dict[tuple[str, ...], str] = {}

    def get_object_id(self, path: str) -> str | None:
        """Return the object id of the file or directory at `path`, if it exists."""
        return self.listing.files.get(path) or self.listing.directories.get(path)

    def read_file(self, path: str) -> bytes | None:
        """Return the committed content of `path`, which no command can have modified."""
        if path not in self.listing.files:
            return None
        data = self._clone.read_blob(self.listing.files[path])
        reject_lfs_pointer(data, path)
        return data

    def prefetch_files(self, paths: Iterable[str]) -> None:
        """Cache `paths` for `read_file`, using one git process."""
        self._clone.prefetch_blobs(filter(None, map(self.listing.files.get, paths)))

    def prefetch_published_files(self, names: Sequence[str] = PUBLISHED_NAMES) -> None:
        """Cache the files `names` of every target for `read_file`, using one git process."""
        artifacts = map(self.get_artifacts, self.targets.values())
        self.prefetch_files(item.get_path(name) for item in artifacts for name in names)

    def get_artifacts(self, target: Target) -> PublishedArtifacts:
        """Return the published files of `target` in this commit."""
        return PublishedArtifacts(target.settings.published_directory, self.read_file)

    def get_artifact_ids(self, target: Target) -> ObjectIds:
        """Return the object ids of the `best.*` files of `target`."""
        return {path: self.get_object_id(path) for path in self.get_artifacts(target).best_paths}

    def has_artifacts(self, directory: str) -> bool:
        """Return whether production could load an ACF or knobs from `directory`."""
        artifacts = PublishedArtifacts(directory, self.read_file)
        has_files = any(
            self.get_object_id(artifacts.get_path(name)) for name in (ACF_NAME, KNOBS_NAME)
        )
        return has_files or artifacts.is_loadable()

    def is_bound(self, target: Target) -> bool:
        """Return whether the published ACF of `target` is bound to kernels."""
        artifacts = self.get_artifacts(target)
        object_id = self.listing.files.get(artifacts.get_path(PROVENANCE_NAME))
        if not (object_id and self.get_object_id(artifacts.get_path(ACF_NAME))):
            return False
        return _has_bound_kernels(self._clone.read_blob(object_id))

    def has_unbound_artifacts(self, target: Target) -> bool:
        """Return whether `target` publishes files that production applies to any compiled code."""
        return not self.is_bound(target) and self.has_artifacts(target.settings.published_directory)

    @cached_property
    def legacy_loaders(self) -> list[str]:
        """The paths of the copies of the loader that predate kernel binding."""
        self.prefetch_files(filter(LOADER_PATH.search, self.listing.files))
        versions = find_loader_versions(
            self.listing.files, lambda path: self.read_file(self._resolve_path(path)) or b""
        )
        return [path for path, version in versions.items() if version == LEGACY_VERSION]

    @cached_property
    def provenance_directories(self) -> set[str]:
        """Every directory with a provenance file, whether or not a target owns it."""
        return set(find_provenance_directories(self.listing.files))

    def find_loadable_directories(self, targets: Iterable[Target]) -> set[str]:
        """Return the directories in which the loader finds the kernels of `targets`."""
        kernel_roots = {(target.kernel, _get_loader_root(target)) for target in targets}
        roots = {root for _, root in kernel_roots}
        return {
            directory
            for directory in self.provenance_directories
            for root in {directory, posixpath.dirname(directory) or "."} & roots
            if (PublishedArtifacts(directory, self.read_file).kernel, root) in kernel_roots
        }

    def resolve_candidates_path(self, target: Target) -> str:
        """Return the `candidates` path of `target` with symlinks resolved."""
        return self._resolve_path(target.settings.candidates)

    def get_candidate_ids(self, target: Target) -> ObjectIds:
        """Return the object ids of the candidate files of `target` and of their symlink targets."""
        paths = self._list_candidate_files(target)
        paths |= set(map(self._resolve_path, paths & self.listing.symlinks)) - self._artifact_paths
        return {path: self.listing.files[path] for path in paths if path in self.listing.files}

    def find_sources(self, target: Target) -> set[str]:
        """Return the files that a pass of `target` depends on, even if `sources` has a typo."""
        return self.match_sources(self._select_globs(target))

    def match_sources(self, globs: tuple[str, ...]) -> set[str]:
        """Return the files that match `globs`, except settings, candidates and published files."""
        if globs not in self._matches:
            matches = match_files(globs, self.listing, self._read_link)
            self._matches[globs] = matches - self._gate_files
        return self._matches[globs]

    def compute_sources_digest(self, target: Target) -> str:
        """Return a digest of the sources of `target`."""
        return self._compute_glob_digest(self._select_globs(target))

    def compute_code_digest(self, target: Target, trusts_sources: bool) -> str:
        """Return a digest of the files that can affect the compiled code of `target`.

        Unless `trusts_sources`, that is every file but documentation: a lock file that upgrades
        Triton is rarely in `sources`.
        """
        digest = self.compute_sources_digest(target)
        if trusts_sources or not self.match_sources(target.settings.sources):
            return digest
        return compute_digest([digest, self._compute_glob_digest(ALL_BUT_DOCUMENTATION)])

    def compute_files_digest(self, target: Target, artifact_ids: ObjectIds | None = None) -> str:
        """Return a digest of the `best.*` files alone, or of `artifact_ids` instead."""
        files = artifact_ids or self.get_artifact_ids(target)
        return compute_digest([target.name, files], FILES_DIGEST_LENGTH)

    def compute_validation_digest(
        self, target: Target, artifact_ids: ObjectIds | None = None, is_bound: bool = False
    ) -> str:
        """Return a digest of everything that a pass covers: sources, settings and `best.*` files.

        The files include the provenance, and therefore the GPU and compiler. `artifact_ids`
        overrides the files of this commit, and `is_bound` then describes them.
        """
        files = artifact_ids or self.get_artifact_ids(target)
        trusts_sources = not is_bound if artifact_ids else self.has_unbound_artifacts(target)
        code_digest = self.compute_code_digest(target, trusts_sources)
        settings = select_hashed_settings(target.settings)
        return compute_digest([target.name, code_digest, settings, files])

    def compute_validation_digests(self, names: Iterable[str]) -> set[str]:
        """Return the validation digests of the targets in `names` that have published files."""
        return {
            self.compute_validation_digest(target)
            for target in map(self.targets.get, names)
            if target and self.has_artifacts(target.settings.published_directory)
        }

    def _select_globs(self, target: Target) -> tuple[str, ...]:
        globs = target.settings.sources
        return globs if self.match_sources(globs) else ALL_BUT_DOCUMENTATION

    def _compute_glob_digest(self, globs: tuple[str, ...]) -> str:
        if globs not in self._source_digests:
            object_ids = {path: self.listing.files[path] for path in self.match_sources(globs)}
            self._source_digests[globs] = compute_digest(object_ids)
        return self._source_digests[globs]

    def _read_link(self, path: str) -> str:
        return (self.read_file(path) or b"").decode(errors="surrogateescape")

    def _list_candidate_files(self, target: Target) -> set[str]:
        path = self.resolve_candidates_path(target)
        if path != "." and path not in self.listing.directories:
            return {path, target.settings.candidates} & self.listing.files.keys()
        prefix = "" if path == "." else f"{path}/"
        files = (file for file in self._possible_candidates if file.startswith(prefix))
        return set(select_candidate_files(files))

    @cached_property
    def _possible_candidates(self) -> set[str]:
        return set(filter(is_candidate_file, self.listing.files)) - self._artifact_paths

    @cached_property
    def _artifact_paths(self) -> set[str]:
        return {
            PublishedArtifacts(directory, self.read_file).get_path(name)
            for directory in self.published_directories.keys() | self.provenance_directories
            for name in PUBLISHED_NAMES
        }

    @cached_property
    def _gate_files(self) -> set[str]:
        candidates = map(self._list_candidate_files, self.targets.values())
        return {self._config_path}.union(self._artifact_paths, *candidates)


@cache
def _has_bound_kernels(provenance_data: bytes) -> bool:
    try:
        provenance = decode_provenance(provenance_data, PROVENANCE_NAME)
    except GateError:  # the target's re-check reports it
        return False
    return bool(provenance and provenance.sha256 and provenance.bound_kernels)


def _get_loader_root(target: Target) -> str:
    """Return the directory that production passes to the loader for `target`."""
    directory = target.settings.published_directory
    return (posixpath.dirname(directory) or ".") if target.settings.variant else directory
