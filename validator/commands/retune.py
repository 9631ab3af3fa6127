"""`acf-gate retune`: search again where it is needed, and save the results in the working tree."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from validator.commands.output import print_error, save_reports
from validator.commands.run import WAITING_MESSAGE
from validator.evaluation.targets import select_local_targets
from validator.github.tree import Tree
from validator.model.evidence import Files
from validator.model.names import BEST_NAMES, RETUNE_NAME
from validator.model.status import ERRORED, PASSED
from validator.retune.budget import extract_deadline
from validator.retune.record import encode_document
from validator.retune.result import RetuneResult, owns_results_csv
from validator.retune.selection import read_statuses
from validator.retune.session import RetuneSession, TargetRetune
from validator.retune.summary import describe_search, format_headline
from validator.settings.fields import Target
from validator.settings.load import Options, load_targets
from validator.storage.branch import LOG_BRANCH_NAME, read_logs
from validator.storage.install import install_files, recover_transaction
from validator.system import git, process
from validator.system.files import create_directory_reader, lock_directory, write_atomically


def retune_working_tree(
    root: Path, options: Options, as_json: bool, start: process.CommandRunner
) -> int:
    """Retune the targets that `options` select, and return the exit status."""
    options, deadline = extract_deadline(options)
    all_targets, targets = load_targets(root, options), select_local_targets(root, options)
    clone, commit = git.Clone(root), git.get_head_commit(root)
    log_commit = git.find_newest_commit(root, LOG_BRANCH_NAME)

    def compute_sources_digest(target: Target) -> str:
        """Return "" outside a repository, or if a source has uncommitted changes."""
        if not commit:
            return ""
        tree = Tree(clone, commit, clone.list_tree(commit), all_targets, options.config_path, str)
        is_modified = tree.find_sources(target).intersection(clone.list_modified_files(commit))
        return "" if is_modified else tree.compute_sources_digest(target)

    results = []
    with lock_directory(root, lambda: print(WAITING_MESSAGE, file=sys.stderr)):
        for target in targets:
            recover_transaction(root / target.settings.published_directory)
        logs = read_logs(clone, log_commit) if log_commit else {}
        statuses = read_statuses(all_targets, create_directory_reader(root), logs)
        session = RetuneSession(
            root, commit, all_targets, statuses, deadline, compute_sources_digest, start
        )
        for retune in session.retune_targets(targets):
            _install_result(session, retune)
            results.append(retune.result)
    return print_retune_results(results, as_json)


def print_retune_results(results: Sequence[RetuneResult], as_json: bool = False) -> int:
    """Print `results`, and return the exit status. A search with no gain is no failure."""
    for result in results:
        if result.error:
            print_error(f"{result.target}: {result.error}", result.error_output)
        elif result.record and not as_json:
            print(describe_search(result.target, result.record))
    document = {"targets": list(map(asdict, results))}
    print(json.dumps(document, indent=2) if as_json else format_headline(results))
    return ERRORED if any(result.error for result in results) else PASSED


def _install_result(session: RetuneSession, retune: TargetRetune) -> None:
    root, target, validation = session.root, retune.target, retune.validation
    if not (record := retune.result.record):
        return
    files: Files = dict.fromkeys(BEST_NAMES if record.removed_acf else ())
    files[RETUNE_NAME] = encode_document(record)
    if validation:
        save_reports(root / target.report_dir, validation)
    if validation and record.outcome == "gain":
        files |= validation.files
        if owns_results_csv(target, session.all_targets):
            csv_path = (root / target.settings.candidates).resolve()
            write_atomically(csv_path, retune.directory.read_csv())
    install_files(root / target.settings.published_directory, files)
