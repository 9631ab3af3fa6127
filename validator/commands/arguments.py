"""The argument parser. The flags for settings are generated from the settings model."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from validator import __version__
from validator.settings.fields import SPECS
from validator.settings.value_parsers import SWITCH

PLACEHOLDER_ACTION = "OWNER/acf-gate@main"
WORKFLOW_COMMANDS = {
    "plan": "In a workflow: list the due targets as a job matrix",
    "measure": "In a workflow: measure the due targets, and write only their evidence",
    "publish": "In a workflow: verify gathered evidence, then post and commit it",
}
COMPARE_SETTINGS = (
    *("trials", "warmup", "score-regex", "manifest", "framework", "input-shape", "notes"),
    *("threshold", "direction", "trials-per-launch", "timeout", "budget", "seed", "lock-clocks"),
)
VERBOSE_HELP = "Log each command with its environment changes, duration and exit status"
EXIT_STATUS = "Exit status: 0 passed or nothing due, 1 no candidate passed, 2 error, no verdict."


def build_parser() -> ArgumentParser:
    """Return the parser of all subcommands."""
    parser = ArgumentParser(
        "acf-gate",
        description="Re-measure the leaders of a compiler-tuning search, and keep only real gains.",
        epilog=EXIT_STATUS,
    )
    parser.add_argument("--version", action="version", version=f"acf-gate {__version__}")
    parser.set_defaults(config="", target=[])
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str, json: bool = False) -> ArgumentParser:
        subparser = commands.add_parser(
            name, help=description, description=description, epilog=EXIT_STATUS
        )
        subparser.add_argument("-v", "--verbose", action="store_true", help=VERBOSE_HELP)
        if json:
            subparser.add_argument("--json", action="store_true", help="Print the verdict as JSON")
        return subparser

    run = add_command("run", "Validate each target, and save a winner in its output-dir", json=True)
    run.add_argument("--recheck", action="store_true", help="Only re-check the published ACF")
    _add_targets(run)
    demo = add_command(
        "demo", "The whole gate on a bundled CPU workload, really measured", json=True
    )
    demo.add_argument(
        "directory", nargs="?", type=Path, help="Where to create it (a temporary directory)"
    )
    init = add_command("init", "Write a config, the workflows and the loader for this repository")
    init.add_argument("--action", default=PLACEHOLDER_ACTION, help="What the workflow `uses`")
    _add_targets(
        add_command("doctor", "Test ACF propagation and noise, and estimate the detectable gain")
    )
    score = add_command("score", "Build, check and time one ACF, and print its score for a search")
    score.add_argument("file", nargs="?", help="The ACF; with none, the baseline is scored")
    score.add_argument("--knobs", default="{}", metavar="JSON", help="Knobs to score it with")
    _add_targets(score)
    retune = add_command(
        "retune", "Search again for targets that are outdated, faded, on a new compiler or untuned"
    )
    retune.epilog = (
        "Here --budget limits all targets together (6h). Exit status: 0, also if a search finds "
        "no gain, or 2 after an error."
    )
    retune.add_argument("--json", action="store_true", help="Print each target's result as JSON")
    _add_targets(retune)
    search = add_command("search", "Search for ACFs with CompileIQ, and write the results CSV")
    search.epilog = "Exit status: 0 candidates were scored, 1 none was, 2 error or interrupt."
    search.add_argument("name", nargs="?", metavar="TARGET", help="Needed if there are several")
    engine = search.add_mutually_exclusive_group()
    engine.add_argument(
        "--from",
        dest="source_paths",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="Score the ACFs of this results CSV, directory or pack, without CompileIQ; repeatable",
    )
    engine.add_argument(
        "--space", type=Path, metavar="FILE", help="Search space (CompileIQ's for the ptxas)"
    )
    search.add_argument("--generations", type=int, metavar="N", help="At most this many (20)")
    search.add_argument("--pool-size", type=int, metavar="N", help="Candidates in each (32)")
    search.add_argument("--output", type=Path, metavar="CSV", help="Where to write (`candidates`)")
    _add_targets(search)
    status = add_command(
        "status", "List the published ACFs, their gains and any problems; needs no GPU"
    )
    status.epilog = "Exit status: 0, or 2 if a file could not be read."
    status.add_argument("--json", action="store_true", help="Print the list as JSON")
    _add_targets(status)
    report = add_command("report", "Verify a verdict from its evidence, and render it", json=True)
    report.add_argument("evidence", type=Path, help="evidence.json, or its directory")
    report.add_argument("--output", type=Path, help="Directory for report.md and report.html")
    for name, description in WORKFLOW_COMMANDS.items():
        in_workflow = add_command(name, description)
        in_workflow.add_argument("--name", default="", help="Makes the status acf-gate/NAME")
        _add_targets(in_workflow)
    compare = add_command("compare", "Compare two commands, with the flags of welch_validate.py")
    compare.add_argument("--acf", help="The ACF, which is only hashed")
    compare.add_argument("--baseline-cmd", help="Command that times the kernel with no ACF")
    compare.add_argument("--opt-cmd", help="Command that applies the ACF and times the kernel")
    compare.add_argument("--output", default="validation-log.csv", help="Log to append to")
    compare.add_argument("--self-test", action="store_true", help="Only test the statistics")
    _add_settings(compare, COMPARE_SETTINGS)
    add_command("schema", "Print the JSON Schema of acf-gate.toml")
    completion = add_command("completion", "Print a shell completion script")
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"))
    return parser


def _add_targets(parser: ArgumentParser) -> None:
    parser.add_argument("--config", default="", help="Settings file (acf-gate.toml)")
    parser.add_argument("--target", action="append", default=[], help="Only this one; repeatable")
    _add_settings(parser, SPECS)


def _add_settings(parser: ArgumentParser, keys: Iterable[str]) -> None:
    group = parser.add_argument_group("settings")
    for key in keys:
        spec = SPECS[key]
        options: dict[str, Any] = {"action": "append"} if isinstance(spec.default, tuple) else {}
        if spec.value_type is SWITCH:
            options = {"nargs": "?", "const": "true"}
        description = f"{spec.help} ({spec.default_text})".replace("%", "%%")
        group.add_argument(
            f"--{key}", dest=key, default=SUPPRESS, metavar="X", help=description, **options
        )


def get_setting_flags(arguments: Namespace) -> dict[str, Any]:
    """Return the settings among the parsed flags, as text."""
    return {
        key: "\n".join(value) if isinstance(value, list) else value
        for key, value in vars(arguments).items()
        if key in SPECS
    }
