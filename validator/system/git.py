"""The gate's git operations. They work in a shallow clone of one commit."""

import base64
import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from urllib.parse import urlsplit

from validator.errors import GateError
from validator.redact import remove_credentials
from validator.system import process

TIMEOUT_SECONDS = 600  # a fetch or a checkout in a very large repository takes minutes
DIRECTORY_MODE, SYMLINK_MODE, SUBMODULE_MODE = "040000", "120000", "160000"


def _find_checkout(root: Path) -> Path:
    """Return the top of the checkout that git may trust, since it has the same owner as `root`.

    In a container, that owner is not the gate's user.
    """
    root = root.resolve()
    top = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
    return top if top.stat().st_uid == root.stat().st_uid else root


def _run_git(
    root: Path, *arguments: str, variables: Mapping[str, str] | None = None, stdin: bytes = b""
) -> process.CommandResult:
    git = ["git", "-c", f"safe.directory={_find_checkout(root)}", "-c", "core.hooksPath=/dev/null"]
    environment = remove_credentials(os.environ) | dict(variables or {})
    # Through a file: a large tree's listing is past the limit on a command's output.
    with NamedTemporaryFile() as input_file, NamedTemporaryFile() as output_file:
        Path(input_file.name).write_bytes(stdin)
        redirected = 'input=$1; shift; exec "$@" <"$input" >"$0"'
        command = ["/bin/sh", "-c", redirected, output_file.name, input_file.name, *git, *arguments]
        result = process.run_command(command, root, TIMEOUT_SECONDS, environment)
        return replace(result, stdout=output_file.read())


def _query_git(root: Path, *arguments: str) -> str:
    """Return git's output without the last newline. Empty if git fails."""
    result = _run_git(root, *arguments)
    return os.fsdecode(result.stdout).removesuffix("\n") if result.ok else ""


def _split_paths(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _list_files(root: Path, *options: str) -> list[str] | None:
    result = _run_git(root, "ls-files", "-z", *options)
    return sorted(_split_paths(result.stdout)) if result.ok else None


def get_head_commit(root: Path) -> str:
    """Return the commit that is checked out. Empty outside a repository."""
    return _query_git(root, "rev-parse", "--verify", "HEAD")


def get_default_branch(root: Path) -> str:
    """Return the default branch of `origin`, as the clone recorded it. Empty if it did not."""
    target = _query_git(root, "symbolic-ref", "refs/remotes/origin/HEAD")
    return target.removeprefix("refs/remotes/origin/")


def compute_blob_id(data: bytes | None) -> str | None:
    """Return git's object ID for a file that contains `data`."""
    return None if data is None else hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def list_unignored_files(root: Path) -> list[str] | None:
    """Return tracked files, and untracked ones not ignored. None outside a repository."""
    return _list_files(root, "--cached", "--others", "--exclude-standard")


def list_untracked_entries(root: Path) -> list[str] | None:
    """Return untracked files, and untracked directories unexpanded. None outside a repository."""
    return _list_files(root, "--others", "--directory")


def list_tracked_files(root: Path) -> list[str] | None:
    """Return the files in the index and in submodules' indexes. None outside a repository."""
    return _list_files(root, "--recurse-submodules")


def list_repository_paths(root: Path) -> list[Path]:
    """Return the top of the working tree, then its git directories. Empty outside a repository."""
    output = _query_git(root, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir")
    return [(root / line).resolve() for line in output.splitlines()]


def find_newest_commit(root: Path, branch: str) -> str:
    """Return the newest tip of `branch`, local or remote. Empty if there is none."""
    names = (f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
    newest = ("--sort=-committerdate", "--format=%(objectname)")
    tips = _query_git(root, "for-each-ref", *newest, *names).split()
    if len(tips) > 1:  # two commits can be from the same second
        tips = _query_git(root, "merge-base", "--independent", *tips).split()
    return tips[0] if tips else ""


@dataclass(frozen=True)
class TreeListing:
    """A commit's object ids, by path. `files` has its symlinks and submodules too."""

    files: dict[str, str] = field(default_factory=dict)
    directories: dict[str, str] = field(default_factory=dict)
    symlinks: set[str] = field(default_factory=set)
    submodules: set[str] = field(default_factory=set)


class Clone:
    """A checkout, with the credentials to fetch the commits that it lacks."""

    def __init__(self, root: Path, server: str = "", repository: str = "", token: str = "") -> None:
        self.root, self._url = root, f"{server}/{repository}"
        self._blobs: dict[str, bytes] = {}
        secret = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        # Not on the command line, which all users can read. The empty value drops a header that
        # actions/checkout has left, since GitHub refuses two.
        self._credentials = {
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_CONFIG_COUNT": "3",
            "GIT_CONFIG_KEY_0": f"http.{server}/.extraheader",
            "GIT_CONFIG_VALUE_0": "",
            "GIT_CONFIG_KEY_1": f"http.{server}/.extraheader",
            "GIT_CONFIG_VALUE_1": f"AUTHORIZATION: basic {secret}",
            # So that the token also serves a submodule that has an SSH address.
            "GIT_CONFIG_KEY_2": f"url.{server}/.insteadOf",
            "GIT_CONFIG_VALUE_2": f"git@{urlsplit(server).hostname}:",
        }

    def _run_checked(
        self, operation: str, *arguments: str, stdin: bytes = b"", **variables: str
    ) -> bytes:
        """Return git's output, or raise an error that says that it could not do `operation`."""
        environment = self._credentials | variables
        result = _run_git(self.root, *arguments, variables=environment, stdin=stdin)
        if not result.ok:
            raise GateError(
                "git-failed",
                f"git could not {operation}.",
                "Run actions/checkout with no `ref` and with `fetch-depth: 2`, and give the job "
                "`contents: read`.",
                replace(result, stdout=b"").tail,
            )
        return result.stdout

    def fetch_commits(self, commits: Iterable[str], depth: int = 1) -> None:
        """Fetch those of `commits` that are missing. A full clone stays full."""
        requested = list(commits)
        present = _query_git(self.root, "rev-list", "--no-walk", "--ignore-missing", *requested)
        if missing := [commit for commit in requested if commit not in present.split()]:
            fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc"]
            if _query_git(self.root, "rev-parse", "--is-shallow-repository") == "true":
                fetch.append(f"--depth={depth}")
            self._run_checked(f"fetch {missing[0][:12]}", *fetch, self._url, *missing)

    def get_parents(self, commit: str) -> list[str]:
        """Return the parents of `commit`, even where a shallow clone hides them."""
        content = os.fsdecode(self._run_checked("read a commit", "cat-file", "commit", commit))
        return re.findall(r"(?m)^parent (\w+)", content.partition("\n\n")[0])

    def list_tree(self, commit: str, from_top: bool = False) -> TreeListing:
        """Return the entries of `commit` below `root`, or with `from_top` all of them."""
        listing = TreeListing()
        scope = ["--full-tree"] if from_top else []
        listed = self._run_checked("list the files", "ls-tree", "-r", "-t", "-z", *scope, commit)
        for entry in _split_paths(listed):
            fields, _, path = entry.partition("\t")
            mode, _, object_id = fields.split()
            (listing.directories if mode == DIRECTORY_MODE else listing.files)[path] = object_id
            if mode == SYMLINK_MODE:
                listing.symlinks.add(path)
            elif mode == SUBMODULE_MODE:
                listing.submodules.add(path)
        return listing

    def read_blob(self, object_id: str) -> bytes:
        """Return the bytes of the blob `object_id`."""
        if object_id not in self._blobs:
            self._blobs[object_id] = self._run_checked("read a file", "cat-file", "blob", object_id)
        return self._blobs[object_id]

    def prefetch_blobs(self, object_ids: Iterable[str]) -> None:
        """Read `object_ids` with one process, and cache them for `read_blob`."""
        if not (requested := set(object_ids) - self._blobs.keys()):
            return
        lines = "".join(f"{object_id}\n" for object_id in requested).encode()
        stream = io.BytesIO(self._run_checked("read the files", "cat-file", "--batch", stdin=lines))
        for header in stream:
            object_id, *fields = header.decode().split()
            if fields != ["missing"]:  # which `read_blob` reports
                self._blobs[object_id] = stream.read(int(fields[1]))
                stream.readline()

    def export_differences(self, commit: str, directory: Path) -> list[str]:
        """Return the files that differ between HEAD and `commit`, those of submodules too.

        Write the versions of `commit` below `directory`, except for the files that it lacks.
        """
        diff = ["diff-tree", "-r", "-z", "--no-renames", "--relative", "HEAD", commit]
        fields = _split_paths(self._run_checked("compare two commits", *diff))
        changed, exported = [], []
        for header, path in batched(fields, 2, strict=True):
            _, mode, _, object_id, status = header.split()
            if mode != SUBMODULE_MODE:
                changed.append(path)
                exported += [path] if status != "D" else []
            elif (self.root / path / ".git").exists():
                submodule = copy(self)
                submodule.root, submodule._url = self.root / path, "origin"
                submodule.fetch_commits([object_id])
                paths = submodule.export_differences(object_id, directory / path)
                changed += [f"{path}/{name}" for name in paths]
        self._export_files(commit, exported, directory)
        return changed

    def _export_files(self, commit: str, paths: Iterable[str], directory: Path) -> None:
        """Write `paths` of `commit` below `directory`, through the filters that a checkout uses."""
        prefix = _query_git(self.root, "rev-parse", "--show-prefix")
        listing = b"".join(os.fsencode(path) + b"\0" for path in paths)
        with TemporaryDirectory() as temporary:
            index, tree = f"{temporary}/index", Path(temporary, "tree", prefix)
            tree.mkdir(parents=True)
            self._run_checked("read a commit", "read-tree", commit, GIT_INDEX_FILE=index)
            checkout = ["checkout-index", "-z", "--stdin", f"--prefix={temporary}/tree/"]
            self._run_checked("write its files", *checkout, stdin=listing, GIT_INDEX_FILE=index)
            shutil.copytree(tree, directory, symlinks=True, dirs_exist_ok=True)

    def have_different_trees(self, first: str, second: str) -> bool:
        """Return whether the commits `first` and `second` have different trees."""
        trees = (f"{commit}^{{tree}}" for commit in (first, second))
        return len(set(self._run_checked("read a commit", "rev-parse", *trees).split())) > 1

    def get_current_branch(self) -> str:
        """Return the branch that is checked out. Empty for a detached HEAD."""
        return _query_git(self.root, "symbolic-ref", "--short", "HEAD")

    def check_out(self, revision: str) -> None:
        """Check out `revision`, and update the initialized submodules."""
        self._run_checked(f"check out {revision}", "checkout", "--quiet", revision, "--")
        if (self.root / ".gitmodules").exists():
            update = ["submodule", "--quiet", "update", "--recursive"]
            self._run_checked("update the submodules", *update)

    def list_modified_files(self, commit: str) -> list[str]:
        """Return the files of `commit` that differ in the working tree."""
        compare = ["-c", "core.fileMode=false", "diff", "--name-only", "--no-renames", "-z"]
        # Where git-lfs is not installed, as in the container, git cannot compare its files.
        scope = ["--ignore-submodules=untracked", commit, "--", ":(exclude,attr:filter=lfs)"]
        output = self._run_checked("compare the working tree with its commit", *compare, *scope)
        return _split_paths(output)
