"""What `init` finds in a repository."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from validator.commands.init.candidates import find_candidates
from validator.commands.init.drafts import TargetDraft, draft_targets
from validator.commands.init.loader import LOADER, find_loader_copies
from validator.commands.init.package import Package, find_package
from validator.errors import GateError
from validator.settings.fields import Target
from validator.settings.load import CONFIG_NAME, Options, parse_targets
from validator.system import git
from validator.system.templating import render_template

FUTURE_RESULTS = "tuning/kernel/results.csv"


@dataclass(frozen=True)
class Project:
    """A repository before `init` writes to it."""

    root: Path
    paths: list[str]  # the files that git does not ignore
    candidate_files: dict[str, list[str]]  # by the value for `candidates`
    drafts: list[TargetDraft]
    config: str  # the settings file for `drafts`
    targets: list[Target]  # of an existing settings file, or else of `config`
    package: Package | None
    loader_versions: dict[str, int]  # by the path of each copy

    @property
    def loader_path(self) -> str:
        """The path of the copy that production imports, which may not exist yet."""
        return self.find_loader_path()

    def find_loader_path(self, deleted_path: str = "") -> str:
        """Return what `loader_path` would be without the copy at `deleted_path`."""
        prefix = f"{self.package.directory}/" if self.package else ""
        copies = (path for path in self.loader_versions if path != deleted_path)
        in_package = (path for path in copies if path.startswith(prefix))
        return min(in_package, key=len, default=prefix + LOADER)


def inspect_project(root: Path) -> Project:
    """Return the project in the git repository `root`."""
    paths = git.list_unignored_files(root)
    # GitHub reads workflows only at the top of the working tree.
    if paths is None or not (root / ".git").exists():
        raise GateError("not-a-repository", "This is not a git repository's root.", "Run it there.")
    paths = [path for path in paths if (root / path).is_file() and path.isprintable()]
    candidate_files, package = find_candidates(root), find_package(root, paths)
    tuning_directory = package.tuning_directory if package else ""
    drafts = draft_targets(root, list(candidate_files) or [FUTURE_RESULTS], paths, tuning_directory)
    format_toml = partial(json.dumps, ensure_ascii=False)
    config = render_template("init/config.toml.j2", drafts=drafts, toml=format_toml)
    data = (root / CONFIG_NAME).read_bytes() if (root / CONFIG_NAME).is_file() else config.encode()
    # The user may not have filled in the commands yet.
    options = Options({"benchmark": "true", "check": "true"}, before_search=True)
    targets, loader_versions = parse_targets(data, options), find_loader_copies(root, paths)
    return Project(root, paths, candidate_files, drafts, config, targets, package, loader_versions)
