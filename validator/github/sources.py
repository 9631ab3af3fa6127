"""Match a target's `sources` globs against the files of a commit."""

import posixpath
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from pathspec import GitIgnoreSpec

from validator.system.git import TreeListing

# A documentation directory can contain a tutorial's kernel or benchmark, so only its text and
# images are excluded.
_DOCUMENTATION_SUFFIXES = "txt html css tex pdf png jpg jpeg gif svg webp ico".split()
ALL_BUT_DOCUMENTATION = (
    *("*", "!*.md", "!*.rst", "!*.adoc"),
    *("!LICENSE*", "!NOTICE*", "!CODEOWNERS", "!README*", "!CHANGELOG*"),
    *(f"!/{top}/**/*.{suffix}" for top in ("doc", "docs") for suffix in _DOCUMENTATION_SUFFIXES),
    *("CMakeLists.txt", "requirements*.txt", "*.py", "*.cu", "*.cuh"),
)


def match_files(
    globs: Sequence[str], listing: TreeListing, read_link: Callable[[str], str]
) -> set[str]:
    """Return the matching files, submodules that may contain a match, and symlink targets."""
    globs = [glob.removeprefix("./") for glob in globs]
    spec = GitIgnoreSpec.from_lines(globs)
    includes = [glob for glob in globs if not glob.startswith("!")]
    # Prefilter by substring: every target scans the whole tree, and glob matching is slow.
    literals = map(_extract_literal, includes)
    prefiltered = {path for literal in literals for path in listing.files if literal in path}
    matches = set(spec.match_files(prefiltered))
    for path in listing.submodules | listing.symlinks:
        is_excluded = spec.check_file(f"{path}/file").include is False
        if not is_excluded and any(_can_match_inside(glob, path, listing) for glob in includes):
            matches.add(path)
    links = list(matches & listing.symlinks)
    while links:
        link = links.pop()
        destination = posixpath.join(posixpath.dirname(link), read_link(link))
        linked = _find_entries(destination, listing) - matches
        matches |= linked
        links += linked & listing.symlinks
    return matches


def _extract_literal(glob: str) -> str:
    """Return a substring of every path that `glob` matches."""
    return max((part.strip("/ ") for part in re.split(r"\[.*]|[*?\\]", glob)), key=len)


def _can_match_inside(glob: str, directory: str, listing: TreeListing) -> bool:
    if "/" not in glob.rstrip("/"):  # matches at any depth
        return directory in listing.submodules
    for pattern, name in zip(glob.strip("/").split("/"), directory.split("/"), strict=False):
        if pattern == "**":
            return directory in listing.submodules
        if not fnmatchcase(name, pattern):
            return False
    return True


def _find_entries(path: str, listing: TreeListing) -> set[str]:
    """Return the file at `path`, the files below it, or the submodule or symlink above it."""
    path = posixpath.normpath(path)
    if path in listing.directories:
        return {file for file in listing.files if file.startswith(f"{path}/")}
    while path.strip("/") and path not in listing.files:
        path = posixpath.dirname(path)
    return {path} & listing.files.keys()
