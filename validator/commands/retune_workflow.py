"""The commands `retune-plan`, `retune-search` and `retune-publish`. `retune` is all in one job."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from validator.commands.output import save_reports
from validator.commands.retune import print_retune_results
from validator.commands.workflow_summary import JobSummary
from validator.errors import GateError
from validator.evaluation.targets import select_local_targets
from validator.github import runner
from validator.github.checkout import Checkout, open_checkout
from validator.github.event import read_event
from validator.github.matrix import build_matrix
from validator.github.pull_requests import PullRequestClient
from validator.model.status import PASSED
from validator.retune.branch import BranchContent
from validator.retune.budget import Deadline, extract_deadline
from validator.retune.publication import RetunePublisher
from validator.retune.result import ResultDirectory, RetuneResult
from validator.retune.selection import Statuses, read_statuses, sort_by_expected_loss
from validator.retune.session import RetuneSession
from validator.retune.summary import describe_search, format_headline
from validator.settings.fields import Target
from validator.settings.load import Options
from validator.storage.branch import LOG_BRANCH_NAME, read_logs
from validator.system import git, process

COMMANDS = ("retune", "retune-plan", "retune-search", "retune-publish")


def run_retune_job(
    command: str,
    root: Path,
    options: Options,
    deadline_text: str,
    token: str,
    start: process.CommandRunner,
) -> JobSummary:
    """Run the stages that `command` includes in the workspace `root`, and return the outcome."""
    if command not in COMMANDS:
        remedy = f"Use one of {', '.join(COMMANDS)}."
        raise GateError("invalid-argument", f"Unknown `command`: {command}.", remedy)
    event, reference = read_event(os.environ), os.environ.get("GITHUB_REF", "")
    if event.number or not reference.startswith("refs/heads/"):
        raise GateError(
            "unsupported-event",
            f"Retune needs a run on a branch; this is `{event.name}` on {reference or 'no ref'}.",
            "Trigger it with `schedule` or `workflow_dispatch`.",
        )
    client = PullRequestClient(event, token)
    options, deadline = extract_deadline(options)
    deadline = Deadline.parse_interval(deadline_text) if deadline_text else deadline
    clone = git.Clone(root, event.server_url, event.repository, token)
    with open_checkout(clone, replace(event, before=""), options) as checkout:
        base_branch, targets = reference.removeprefix("refs/heads/"), checkout.selected_targets
        publisher = RetunePublisher(client, checkout, base_branch, event.run_url)
        if command == "retune-publish":
            commit = checkout.tested.commit
            results = [ResultDirectory(root, target).read_result(commit) for target in targets]
            return _publish_results(publisher, results)
        content = publisher.fetch_content()
        if content.pause_reason:
            summary = (
                _plan_shards([], deadline) if command == "retune-plan" else _report_results([])
            )
            return summary.add_warnings((content.pause_reason,))
        statuses = _fetch_statuses(client, checkout)
        if command == "retune-plan":
            return _plan_shards(sort_by_expected_loss(targets, statuses), deadline)
        results = _search_targets(checkout, content, statuses, deadline, start)
        return (
            _publish_results(publisher, results)
            if command == "retune"
            else _report_results(results)
        )


def _fetch_statuses(client: PullRequestClient, checkout: Checkout) -> Statuses:
    """Return what the committed files and the log branch show of each target."""
    tree, logs = checkout.tested, {}
    if tip := client.fetch_branches(LOG_BRANCH_NAME).tip:
        checkout.clone.fetch_commits([tip])
        logs = read_logs(checkout.clone, tip)
    tree.prefetch_published_files()
    return read_statuses(list(tree.targets.values()), tree.read_file, logs)


def _plan_shards(targets: Sequence[Target], deadline: Deadline) -> JobSummary:
    """Output a shard for each target: only a build on its GPU shows whether it needs a search."""
    matrix = build_matrix(targets)
    for shard in matrix.get("include", ()):
        shard["deadline"] = deadline.format_interval()
    runner.set_outputs({"due": json.dumps(bool(targets)), "matrix": json.dumps(matrix)})
    return JobSummary(PASSED, f"retune: targets to inspect: {len(targets):,}")


def _search_targets(
    checkout: Checkout,
    content: BranchContent,
    statuses: Statuses,
    deadline: Deadline,
    start: process.CommandRunner,
) -> list[RetuneResult]:
    root, tree, results = checkout.root, checkout.tested, []
    session = RetuneSession(
        root,
        tree.commit,
        list(tree.targets.values()),
        statuses,
        deadline,
        tree.compute_sources_digest,
        start,
        {name: proposal.record for name, proposal in content.proposals.items()},
    )
    for retune in session.retune_targets(select_local_targets(root, checkout.options)):
        if retune.validation:
            save_reports(root / retune.target.report_dir, retune.validation)
        results.append(retune.result)
    return results


def _publish_results(publisher: RetunePublisher, results: list[RetuneResult]) -> JobSummary:
    summary, publication = _report_results(results), publisher.publish_results(results)
    runner.set_outputs({"pull-request": str(publication.number or "")})
    warnings = (publication.warning,) if publication.warning else ()
    return replace(summary, commit=publication.commit, warnings=warnings)


def _report_results(results: list[RetuneResult]) -> JobSummary:
    remarks = [f"{result.target}: {result.error}" for result in results if result.error]
    remarks += [
        describe_search(result.target, result.record) for result in results if result.record
    ]
    return JobSummary(
        print_retune_results(results), format_headline(results), remarks=tuple(remarks)
    )
