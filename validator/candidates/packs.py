"""Read candidates without scores: one ACF, a directory of ACFs, or a booster pack."""

import json
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from validator.candidates.file_names import MANIFEST_NAME, select_candidate_files
from validator.errors import GateError
from validator.model.arms import MAX_ACF_BYTES, Candidate, CandidateSet, compute_sha256
from validator.model.names import ACF_NAME
from validator.settings.fields import Settings
from validator.system.files import (
    MIB,
    read_bounded,
    reject_lfs_pointer,
    require_inside,
    require_size,
)

# Far above any real pack: an ACF has a few kilobytes, and each costs a build.
MAX_PACK_SIZE = 256 * MIB
MAX_ACF_COUNT = 1000
type Pack = tuple[dict[str, bytes], str]  # the ACFs by name, and their CUDA version if it is known


class InvalidPackError(GateError):
    """A pack is corrupt, or does not match its manifest."""

    def __init__(self, cause: str, remedy: str = "Download the pack again.") -> None:
        super().__init__("invalid-pack", cause, remedy)


def read_acfs(path: Path, settings: Settings) -> CandidateSet:
    """Return each distinct ACF in the directory, zip or file `path`, labelled with its name."""
    if path.is_dir():
        acfs, cuda_version = _read_directory(path, settings)
    elif path.suffix.lower() == ".zip":
        acfs, cuda_version = _read_zip(path, settings)
    else:
        acfs, cuda_version = {path.name: read_bounded(path, MAX_ACF_BYTES, settings.candidates)}, ""
    if not acfs:
        cause = f"{settings.candidates} holds no .acf or .bin file."
        raise GateError("no-candidates", cause, "Check `candidates`.")
    distinct: dict[str, Candidate] = {}
    for name in sorted(acfs):
        candidate = Candidate.create(acfs[name], None, name.encode(errors="replace").decode())
        distinct.setdefault(candidate.arm.id, candidate)
    return CandidateSet(tuple(distinct.values()), cuda_version=cuda_version)


def _read_directory(directory: Path, settings: Settings) -> Pack:
    """It may be an unpacked pack. The published ACF is left out."""
    sizes = {
        path.relative_to(directory).as_posix(): path.stat().st_size
        for path in sorted(directory.rglob("*"))
        if path.is_file() and path.name != ACF_NAME
    }
    return _read_members(
        sizes,
        lambda name: read_bounded(require_inside(directory, name), MAX_ACF_BYTES, name),
        settings,
    )


def _read_zip(path: Path, settings: Settings) -> Pack:
    """No member is extracted, or read past its size."""
    require_size(path.stat().st_size, MAX_PACK_SIZE, settings.candidates)
    with path.open("rb") as file:
        reject_lfs_pointer(file.read(100), settings.candidates)
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            for name in sizes:
                _require_relative_path(name, settings)
            require_size(sum(sizes.values()), MAX_PACK_SIZE, f"Unpacked, {settings.candidates}")
            return _read_members(
                sizes, lambda name: archive.open(name).read(MAX_ACF_BYTES + 1), settings
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidPackError(f"{settings.candidates} cannot be unzipped: {error}.") from None


def _require_relative_path(name: str, settings: Settings) -> None:
    if name.startswith(("/", "\\")) or ".." in name.replace("\\", "/").split("/"):
        cause = f"The path {name} escapes {settings.candidates}."
        raise GateError("unsafe-path", cause, "Do not use this pack.")


def _read_members(
    sizes: Mapping[str, int], read_member: Callable[[str], bytes], settings: Settings
) -> Pack:
    def read_files(paths: Collection[str]) -> list[bytes]:
        if len(paths) > MAX_ACF_COUNT:
            cause = f"{settings.candidates} holds {len(paths)} ACFs; the limit is {MAX_ACF_COUNT}."
            raise GateError("limit-exceeded", cause, "Remove the least promising ACFs.")
        for path in paths:
            if path not in sizes:
                raise InvalidPackError(f"{path} is in the manifest but not in the pack.")
            require_size(sizes[path], MAX_ACF_BYTES, path)
        require_size(sum(sizes[path] for path in paths), MAX_PACK_SIZE, settings.candidates)
        return list(map(read_member, paths))

    names = select_candidate_files(sizes, is_archive=True)
    manifests = [name for name in names if posixpath.basename(name) == MANIFEST_NAME]
    if not manifests:
        return dict(zip(names, read_files(names), strict=True)), ""
    if len(manifests) > 1:
        cause = f"{settings.candidates} holds several packs."
        raise InvalidPackError(cause, "Set `candidates` to one of them.")
    hashes, cuda_version = _parse_manifest(read_files(manifests)[0], settings)
    paths = [posixpath.join(posixpath.dirname(manifests[0]), name) for name in hashes]
    acfs = dict(zip(hashes, read_files(paths), strict=True))
    for name, data in acfs.items():
        if compute_sha256(data) != hashes[name]:
            raise InvalidPackError(f"{name} does not have the hash that its manifest gives.")
    return acfs, cuda_version


def _parse_manifest(data: bytes, settings: Settings) -> tuple[dict[str, str], str]:
    """Return the hash of each ACF for `settings.stage`, and the CUDA version."""
    try:
        manifest = json.loads(data)
        if manifest.get("schema_version", 1) != 1:
            raise ValueError(f"schema_version {manifest['schema_version']} is unknown")
        stage = manifest.get("controls_stage", settings.stage)
        hashes = {}
        for entry in manifest["acfs"]:
            _require_relative_path(entry["filename"], settings)
            if {settings.stage, "both"} & set(entry.get("compiler_stages") or [stage]):
                hashes[posixpath.normpath(entry["filename"])] = entry["sha256"].lower()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidPackError(f"{MANIFEST_NAME} cannot be read: {error!r}.") from None
    if manifest["acfs"] and not hashes:
        raise GateError(
            "no-candidates",
            f"{settings.candidates} has no ACF for the {settings.stage} stage.",
            f"Its manifest says {stage}: set `stage` to match.",
        )
    return hashes, str(manifest.get("cuda_version", ""))
