"""Validates a project's last commit against its parent, as the action does for a pull request."""

from dataclasses import replace

from tests.support.project import run_git
from tests.support.scripted import run_scripted_command, simulate_process
from validator.pipeline.adoption import adopt_verdict
from validator.pipeline.target_run import BaseCommit, TargetRun
from validator.pipeline.validation import validate_target
from validator.settings.load import Options, load_targets, parse_targets
from validator.storage.published import PublishedArtifacts
from validator.system.files import create_directory_reader
from validator.system.git import Clone


def commit_files(project, files=None):
    project.write({".gitignore": ".acf-gate\n__pycache__\n.venv\n"} | (files or {}))
    run_git(project.root, "init", "-q")
    run_git(project.root, "add", "-A")
    run_git(project.root, "commit", "-q", "--allow-empty", "-m", "change")


def create_run(project, base_fields=None, **fields):
    """Return the run of the only target. `base_fields` replace those of its `BaseCommit`."""
    clone, commit = Clone(project.root), run_git(project.root, "rev-parse", "HEAD~")
    files = clone.list_tree(commit).files

    def read_base(path):
        return clone.read_blob(files[path]) if path in files else None

    (target,) = load_targets(project.root, Options())
    (base_target,) = parse_targets(read_base("acf-gate.toml"), Options())
    base_published = PublishedArtifacts(base_target.settings.published_directory, read_base)
    base = BaseCommit(clone, commit, base_target, base_published, has_pass=True)
    reader = create_directory_reader(project.root)
    published = PublishedArtifacts(target.settings.published_directory, reader)
    base = replace(base, **base_fields or {})
    defaults = {"recheck": True, "may_carry_over": True, "base": base}
    return TargetRun(project.root, target, published, **defaults | fields)


def validate_change(project, base_fields=None, **fields):
    """Return the evidence, which another machine must accept too, and the commands that ran."""
    commands = []

    def run_command(command, *arguments):
        commands.append(command)
        return run_scripted_command(command, *arguments)

    with simulate_process(project.root, project.environment):
        run = create_run(project, base_fields, **fields)
        evidence = validate_target(run, lambda _: None, run_command).evidence
        adopted = adopt_verdict(run).evidence
    assert "[internal-error]" not in evidence.error, evidence.error_output
    assert (adopted.error, adopted.exit_status) == (evidence.error, evidence.exit_status)
    return evidence, commands
