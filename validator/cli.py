"""The `acf-gate` command: parses the arguments and calls a module of `commands/`."""

import io
import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from validator.commands.arguments import WORKFLOW_COMMANDS, build_parser, get_setting_flags
from validator.commands.output import print_error
from validator.errors import GateError, Interrupted, describe_error
from validator.model.status import ERRORED, PASSED
from validator.settings.fields import build_json_schema
from validator.settings.load import Options
from validator.system import process
from validator.system.diagnostics import configure_logging


def main(
    argv: Sequence[str] | None = None, start: process.CommandRunner = process.run_command
) -> int:
    """Run one subcommand and return its exit status. `start` executes the arms' commands."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal can encode a table's symbols
    configure_logging(arguments.verbose)
    try:
        with process.stop_on_signals():
            return _dispatch_command(arguments, Path(), start)
    except Exception as error:
        print_error(*describe_error(error))
    except Interrupted:
        state = "Partial evidence is in `report-dir`."
        if arguments.command == "search":
            state = "Run the same command to resume."
        print_error(f"Interrupted. {state} [interrupted]")
    return ERRORED


def _dispatch_command(arguments: Namespace, root: Path, start: process.CommandRunner) -> int:
    options = Options(get_setting_flags(arguments), arguments.config, arguments.target)
    match arguments.command:
        case "run":
            from validator.commands.run import run_targets

            return run_targets(root, options, arguments.recheck, arguments.json, start)
        case "demo":
            from validator.commands.demo import run_demo

            directory = arguments.directory or Path(tempfile.mkdtemp(prefix="acf-gate-demo-"))
            return run_demo(directory, arguments.json)
        case "init":
            from validator.commands.init import initialize_repository

            return initialize_repository(root, arguments.action)
        case "doctor":
            from validator.commands.doctor import run_doctor

            return run_doctor(root, options, start)
        case "score":
            from validator.commands.score import print_score

            options = replace(options, before_search=True)
            return print_score(root, options, arguments.file, arguments.knobs, start)
        case "retune":
            from validator.commands.retune import retune_working_tree

            return retune_working_tree(root, options, arguments.json, start)
        case "search":
            from validator.commands.search import run_search

            return run_search(root, options, arguments, start)
        case "status":
            from validator.commands.status import print_status

            return print_status(root, options, arguments.json)
        case "report":
            from validator.commands.report import render_report

            return render_report(arguments.evidence, arguments.output, arguments.json)
        case "compare" if arguments.self_test:
            from validator.commands.doctor import run_self_test

            return run_self_test()
        case "compare":
            from validator.commands.compare import compare_commands

            commands = (arguments.baseline_cmd, arguments.opt_cmd)
            if not (arguments.acf and all(commands)):
                raise GateError(
                    "invalid-argument", "--acf, --baseline-cmd and --opt-cmd are all required.", ""
                )
            return compare_commands(
                root, arguments.acf, commands, arguments.output, get_setting_flags(arguments), start
            )
        case name if name in WORKFLOW_COMMANDS:
            from validator.commands.workflow import run_workflow_command

            token = os.environ.get("GITHUB_TOKEN", "")
            return run_workflow_command(name, root, options, arguments.name, token)
        case "schema":
            print(json.dumps(build_json_schema(), indent=2))
        case "completion":
            import shtab

            print(shtab.complete(build_parser(), arguments.shell))
    return PASSED
