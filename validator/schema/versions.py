"""The version check that all stored formats share."""

from collections.abc import Mapping

from validator.errors import GateError


def select_version[Entry](versions: Mapping[int, Entry], version: object, path: str) -> Entry:
    """Return the entry of `versions` for the `version` of the file `path`. Raise if it has none."""
    if type(version) is not int or version not in versions:
        raise GateError(
            "unknown-version",
            f"{path} has format version {version!r:.40}; this acf-gate reads only version "
            f"{' or '.join(map(str, versions))}.",
            "Use the release that wrote it, or a later one.",
        )
    return versions[version]
