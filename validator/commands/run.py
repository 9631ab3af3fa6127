"""`acf-gate run`: validate each target, and publish a winner's files in its `output-dir`."""

import sys
from dataclasses import replace
from pathlib import Path

from validator.commands.output import print_results, save_reports
from validator.errors import GateError
from validator.evaluation.targets import select_local_targets
from validator.model.evidence import TargetResult
from validator.pipeline import validation
from validator.pipeline.target_run import TargetRun, create_error_result
from validator.reports import terminal
from validator.settings.fields import Target
from validator.settings.load import Options, load_targets
from validator.storage.install import install_files, recover_transaction
from validator.storage.published import PublishedArtifacts
from validator.system import process
from validator.system.files import create_directory_reader, lock_directory

WAITING_MESSAGE = "Waiting for another run in this checkout to end."


def run_targets(
    root: Path,
    options: Options,
    recheck: bool = False,
    as_json: bool = False,
    start: process.CommandRunner = process.run_command,
) -> int:
    """Validate the targets that `options` select, one at a time, and return the exit status."""
    all_targets = tuple(load_targets(root, options))
    runs = [
        TargetRun(
            root,
            target,
            PublishedArtifacts(target.settings.published_directory, create_directory_reader(root)),
            all_targets=all_targets,
            recheck=recheck,
        )
        for target in select_local_targets(root, options)
    ]
    # Lazy, so that only one target's samples are in memory.
    return print_results((_run_target(target_run, start) for target_run in runs), as_json)


def _run_target(target_run: TargetRun, start: process.CommandRunner) -> TargetResult:
    """Hold the checkout's lock from reading the published artifacts to replacing them."""
    root, target = target_run.root, target_run.target
    with lock_directory(root, lambda: print(WAITING_MESSAGE, file=sys.stderr)):
        recover_transaction(root / target.settings.published_directory)
        with terminal.display_progress() as progress_callback:
            result = validation.validate_target(target_run, progress_callback, start)
        return _publish_result(root, target, result)


def _publish_result(root: Path, target: Target, result: TargetResult) -> TargetResult:
    output_directory = root / target.settings.published_directory
    try:
        install_files(output_directory, result.files)
    except OSError as error:
        remedy = f"Its files are in {target.report_dir}."
        failure = GateError(
            "write-failed",
            f"The verdict could not be saved in {output_directory}: {error}.",
            remedy,
        )
        save_reports(root / target.report_dir, result)
        return create_error_result(result.evidence, failure)
    result = replace(result, delivery=f"saved in {target.settings.published_directory}")
    save_reports(root / target.report_dir, result)
    return result
