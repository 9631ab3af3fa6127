"""A project's copies of the loader, and the verdicts that a legacy copy invalidates."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence

from validator.errors import GateError
from validator.github.skip_marker import SKIP_MARKER, is_skipped
from validator.model.evidence import Evidence
from validator.model.names import PROVENANCE_NAME

LOADER_PATH = re.compile(r"(acf|loader|tuning)[^/]*\.py$")  # a vendored copy may be renamed
VERSION_LINE = re.compile(rb"^LOADER_VERSION\b[^=\n]*= *(\d+)", re.MULTILINE)
LEGACY_VERSION = 1  # has no `VERSION_LINE`, predates kernel binding, and ignores `bound_kernels`


def find_loader_versions(paths: Collection[str], read: Callable[[str], bytes]) -> dict[str, int]:
    """Return the version of each copy of the loader among `paths`, unless it is skipped."""
    versions = {}
    for path in filter(LOADER_PATH.search, paths):
        source = read(path)
        match = VERSION_LINE.search(source)
        has_interface = PROVENANCE_NAME.encode() in source and b"def load(" in source
        is_copy = has_interface or (match and path.endswith("acf_loader.py"))
        if is_copy and not is_skipped(posixpath.dirname(path), paths):
            versions[path] = int(match[1]) if match else LEGACY_VERSION
    return versions


def find_legacy_loader_error(paths: Sequence[str], evidence: Evidence) -> GateError | None:
    """Return an error if the legacy loaders at `paths` would apply the ACF to unvalidated code.

    Such a loader passes the ACF to every launch that asks for it. That equals the binding only
    while every bound kernel is current and every timed kernel is bound.
    """
    if not (paths and evidence.verdict and evidence.verdict.passed):
        return None
    outcomes = (
        evidence.verdict.outcomes[:1] if evidence.rules.recheck else [evidence.winner_outcome]
    )
    arms = [evidence.kernels.get(outcome.arm) for outcome in outcomes if outcome]
    unbound = [kernel for arm in arms if arm and arm.bound_kernels for kernel in arm.unbound]
    if evidence.outdated:
        subject = "although it is outdated"
    elif unbound:
        subject = f"also to {unbound[0].describe()}, which it was not validated for"
    else:
        return None
    return GateError(
        "legacy-loader",
        f"{', '.join(paths)} has no LOADER_VERSION and ignores `bound_kernels`, so "
        f"production can apply the ACF of {evidence.target} {subject}.",
        "Delete that file and run `acf-gate init` for the current loader. If production does not "
        f"use it, commit an empty `{SKIP_MARKER}` in its directory.",
    )
