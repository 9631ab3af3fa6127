"""`acf-gate status`: list the published ACFs, their re-checks and advice. It writes nothing."""

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from validator.commands.output import print_error
from validator.compilation.sandbox import find_environments
from validator.compilation.toolchain import find_toolchain
from validator.errors import GateError
from validator.evaluation.ptxas_selection import list_project_ptxas
from validator.model.history import Concern
from validator.model.names import find_provenance_directories
from validator.model.status import ERRORED, PASSED
from validator.reports.status import serialize_status, serialize_totals
from validator.reports.terminal import print_statuses
from validator.settings.fields import Target
from validator.settings.load import Options, load_targets, select_targets
from validator.storage.artifact_status import ArtifactInventory
from validator.storage.branch import LOG_BRANCH_NAME, read_logs
from validator.system import git
from validator.system.files import create_directory_reader

type Releases = tuple[str, set[str]]  # of the default ptxas, and of every installed one
NO_RELEASES: Releases = ("", set())
FETCH_NOTE = (
    f"This clone has no branch {LOG_BRANCH_NAME}, where the action keeps its re-checks. Get it "
    f"with `git fetch origin {LOG_BRANCH_NAME}:refs/remotes/origin/{LOG_BRANCH_NAME}`."
)


def print_status(root: Path, options: Options, as_json: bool) -> int:
    """Print the selected targets' status. Return 2 if a file is unreadable, otherwise 0."""
    names, selected, compilers = {}, {}, {}  # by `output-dir`
    has_arguments = options.overrides or options.config or options.targets
    if not (has_arguments or (root / options.config_path).exists()):
        directories = find_provenance_directories(git.list_unignored_files(root) or ())
        names = selected = {directory: directory for directory in directories}
    if not names:
        targets = load_targets(root, options)
        names, selected = (
            {target.settings.published_directory: target.name for target in group}
            for group in (targets, select_targets(targets, options))
        )
        compilers = _find_local_releases(root, targets)

    now, commit = datetime.now(UTC), git.find_newest_commit(root, LOG_BRANCH_NAME)
    inventory = ArtifactInventory(
        names, create_directory_reader(root), read_logs(git.Clone(root), commit) if commit else {}
    )
    by_name = {
        name: inventory.get_status(name, directory, now, *compilers.get(directory, NO_RELEASES))
        for directory, name in selected.items()
    }
    statuses = [entry for entry in by_name.values() if entry]
    unpublished = [name for name, entry in by_name.items() if not entry]
    notes = [FETCH_NOTE] if statuses and not commit else []
    if as_json:
        document = {
            "targets": [serialize_status(entry, now) for entry in statuses],
            "totals": serialize_totals(statuses),
            "nothing_ships": unpublished,
            "log_commit": commit,
            "notes": notes,
        }
        print(json.dumps(document, indent=2))
    else:
        if unpublished and statuses:
            notes.insert(0, f"Nothing is published for {', '.join(unpublished)}.")
        print_statuses(statuses, notes, now)

    unreadable = [entry.error for entry in statuses if Concern.UNREADABLE in entry.concerns]
    unselected = names.keys() - selected.keys()
    errors = dict.fromkeys([*unreadable, *inventory.get_errors(unselected)])
    for message in errors:
        print_error(message)
    return ERRORED if errors else PASSED


def _find_local_releases(root: Path, targets: Sequence[Target]) -> dict[str, Releases]:
    """Return the ptxas releases that each of `targets` could use here, by its `output-dir`."""
    by_setting: dict[tuple[object, ...], Releases] = {}
    by_directory = {}
    for settings in (target.settings for target in targets):
        commands = (settings.build, settings.benchmark, settings.check)
        key = (settings.ptxas, *sorted(find_environments(root, commands, os.environ)))
        if key not in by_setting:
            by_setting[key] = NO_RELEASES
            # A `ptxas` that only the runner has is not an error here.
            with suppress(GateError), tempfile.TemporaryDirectory() as scratch_directory:
                toolchain = find_toolchain(root, settings, Path(scratch_directory))
                installed = {tool.release for tool in list_project_ptxas(root, settings, toolchain)}
                by_setting[key] = toolchain.ptxas.release, installed
        by_directory[settings.published_directory] = by_setting[key]
    return by_directory
