"""Record the default branch's re-checks on the log branch, with a summary page."""

import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from validator.errors import GateError, describe_error
from validator.github.job import WorkflowJob
from validator.github.retry import ApiError
from validator.github.tree import Tree
from validator.model.evidence import Evidence, Files, TargetResult
from validator.reports.history_page import (
    MAX_POINT_COUNT,
    PAGE_NAME,
    PLOT_DIRECTORY,
    render_history_files,
)
from validator.storage.branch import LOG_BRANCH_NAME, get_log_path, read_logs
from validator.storage.log import create_error_row, create_log_rows, open_log
from validator.system import git

# An attempt fails only if another job's succeeds, so this many jobs can write concurrently.
MAX_COMMIT_ATTEMPTS = 30
MAX_JITTER_SECONDS = 2.0  # about the duration of one attempt
INITIAL_PAGE = "acf-gate records the re-checks of the default branch here.\n"
type Rows = Sequence[Mapping[str, object]]


def record_rechecks(
    job: WorkflowJob, clone: git.Clone, tree: Tree, results: Sequence[TargetResult]
) -> tuple[str, ...]:
    """Append the re-checks among `results` to the log branch. Return any error as a warning."""
    rechecks = [result.evidence for result in results if _is_logged(tree, result.evidence)]
    if not rechecks or job.event.name in ("pull_request", "merge_group"):
        return ()
    try:
        branches = job.client.fetch_branches(LOG_BRANCH_NAME)
        if job.event.name != "schedule" and tree.commit not in branches.default_history:
            return ()
        rows = [row for evidence in rechecks for row in _build_rows(job, tree, evidence)]
        tip = branches.tip or job.client.create_orphan_branch(
            LOG_BRANCH_NAME, PAGE_NAME, INITIAL_PAGE, "Start the history of re-checks"
        )
        return _append_rows(job, clone, tree, tip, rows)
    except Exception as error:
        return (
            f"The verdict is valid, but was not recorded on {LOG_BRANCH_NAME}. "
            f"{_format_error(error)}",
        )


def _is_logged(tree: Tree, evidence: Evidence) -> bool:
    """Return whether `evidence` is a re-check of published files, other than a carry-over."""
    directory = tree.targets[evidence.target].settings.published_directory
    is_informative = not evidence.verdict or evidence.verdict.outcomes or evidence.outdated
    return bool(evidence.rules.recheck and is_informative and tree.has_artifacts(directory))


def _format_error(error: Exception) -> str:
    message, output = describe_error(error)
    return " ".join([message, *output.splitlines()[-1:]])


def _build_rows(job: WorkflowJob, tree: Tree, evidence: Evidence) -> Rows:
    target = tree.targets[evidence.target]
    rows = create_log_rows(evidence)
    if not rows:
        candidate = None
        with suppress(GateError):  # this may be the error that is being recorded
            candidate = tree.get_artifacts(target).read_candidate("shipped")
        rows = [create_error_row(evidence, candidate.arm if candidate else None)]
    columns = {"output_dir": target.settings.published_directory, "run_url": job.event.run_url}
    return [row | columns for row in rows]


def _append_rows(
    job: WorkflowJob, clone: git.Clone, tree: Tree, tip: str, rows: Rows
) -> tuple[str, ...]:
    """Commit `rows` on `tip`, rereading the branch if it has moved. Return warnings."""
    now = datetime.now(UTC)
    path, names = get_log_path(now), ", ".join(str(row["target"]) for row in rows)
    headline, body = f"Re-check {names}", f"At {tree.commit}.\n{job.event.run_url}"
    warnings: tuple[str, ...] = ()
    for _ in range(MAX_COMMIT_ATTEMPTS):
        clone.fetch_commits([tip])
        logs = read_logs(clone, tip)
        log = open_log(logs.get(path), f"{LOG_BRANCH_NAME}:{path}")
        # The rows already exist if only `publish` is rerun, or after a lost response.
        if not (missing_rows := log.find_missing_rows(rows)):
            return warnings
        logs[path] = log.render_with_rows(missing_rows)
        files: Files = {path: logs[path]}
        try:
            files |= _compute_changes(clone.list_tree(tip).files, _render_page(tree, logs, now))
        except Exception as error:  # commit the rows regardless
            warnings = (
                f"The page on the branch {LOG_BRANCH_NAME} is out of date. {_format_error(error)}",
            )
        try:
            job.client.commit_files(LOG_BRANCH_NAME, tip, files, headline, body)
        except ApiError as error:
            if not error.is_stale:
                raise
            time.sleep(random.uniform(0, MAX_JITTER_SECONDS))
            tip = job.client.fetch_branches(LOG_BRANCH_NAME).tip
        else:
            return warnings
    cause = f"{MAX_COMMIT_ATTEMPTS} consecutive commits conflicted with other jobs."
    raise GateError("log-branch-contention", cause, "")


def _render_page(tree: Tree, logs: Mapping[str, bytes], now: datetime) -> dict[str, bytes]:
    # Deferred, since most jobs render no page.
    from validator.storage.artifact_status import ArtifactInventory

    names = tree.published_directories
    tree.prefetch_published_files()
    inventory = ArtifactInventory(names, tree.read_file, logs)
    statuses = (
        inventory.get_status(name, directory, now)
        for directory, name in (names | inventory.unlisted_targets).items()
    )
    trends = {status: inventory.get_trend(status, MAX_POINT_COUNT) for status in statuses if status}
    reported = {status.error for status in trends}
    errors = [error for error in inventory.get_errors() if error not in reported]
    return render_history_files(trends, errors, tree.commit, now)


def _compute_changes(object_ids: Mapping[str, str], page: Mapping[str, bytes]) -> Files:
    """Return the files of `page` that differ from `object_ids`, and deletions of unused plots."""
    plots = (path for path in object_ids if path.startswith(f"{PLOT_DIRECTORY}/"))
    deletions: Files = {path: None for path in plots if path not in page}
    return deletions | {
        path: data
        for path, data in page.items()
        if git.compute_blob_id(data) != object_ids.get(path)
    }
