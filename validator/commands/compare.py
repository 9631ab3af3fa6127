"""`acf-gate compare`: two commands and the flags of welch_validate.py. It only logs."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from validator.compilation.variables import FLAG_VARIABLES
from validator.decision.strategy.selection import select_winner
from validator.decision.verifier import verify_evidence
from validator.errors import GateError
from validator.evaluation.baseline import BaselineError
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.recorder import EvidenceRecorder
from validator.model.arms import BASELINE_ARM, MAX_ACF_BYTES, Candidate
from validator.model.builds import Build
from validator.model.evidence import Evidence
from validator.model.samples import Round, RoundRequest
from validator.model.status import ERRORED
from validator.redact import redact_secrets
from validator.reports import sentences, terminal
from validator.reports.escape import strip_controls
from validator.reports.sensitivity import compute_sensitivity
from validator.settings.fields import PRELOAD_NONE, SPECS, Target
from validator.settings.load import parse_settings
from validator.storage.evidence import create_evidence
from validator.storage.log import create_log_rows, open_log
from validator.system import process
from validator.system.files import (
    create_directory_reader,
    lock_directory,
    read_bounded,
    write_atomically,
)
from validator.system.secret_sources import register_command_secrets

NO_CHECK = "none"  # recorded as `check`
# What tells the loader or a benchmark that the gate supplies the ACF and the trial counts.
ACF_VARIABLES = (
    "ACF_FILE",
    "ACF_GATE_TARGET",
    "ACF_GATE_STAGE",
    "ACF_GATE_PARAMS",
    "ACF_GATE_WARMUP",
    "ACF_GATE_TRIALS",
)


def compare_commands(
    root: Path,
    acf: str,
    commands: tuple[str, str],
    log_path: str,
    values: dict[str, Any],
    start: process.CommandRunner = process.run_command,
) -> int:
    """Compare the second of `commands` with the first, print the verdict, and log it."""
    register_command_secrets(commands)
    for key in ("trials", "warmup"):
        minimum = SPECS[key].value_type.schema["minimum"]
        if str(values.get(key)).isdecimal() and int(values[key]) < minimum:
            print(f"--{key} is raised to {minimum}, the minimum for a verdict.", file=sys.stderr)
            values[key] = minimum
    fixed = {
        "candidates": acf,
        "benchmark": commands[0],
        "check": NO_CHECK,
        "preload": PRELOAD_NONE,
        "soak": 0,
    }
    settings = parse_settings({"direction": "min"} | values | fixed)
    candidate = Candidate.create(read_bounded(root / acf, MAX_ACF_BYTES, acf), None, acf)
    read_file = create_directory_reader(root)
    open_log(read_file(log_path), log_path)  # an unreadable log is refused before measuring

    evidence = _measure_commands(root, Target("compare", settings, ""), candidate, commands, start)
    assert evidence.verdict
    (outcome,) = evidence.verdict.outcomes
    explanation = sentences.explain_outcome(evidence, outcome, compute_sensitivity(evidence))
    print(strip_controls(explanation), file=sys.stderr)
    if outcome.reason is None and (summary := outcome.summary):
        speedup = evidence.compute_speedup(summary)
        print(f"KEPT:speedup={speedup:.4f}x,p={summary.p_value:.4g},d={summary.cohens_d:.3f}")
    else:
        print(outcome.decision)
    if outcome.phase == "prepare":  # it never gave a score
        return ERRORED
    rows = [row | {"opt_cmd": redact_secrets(commands[1])} for row in create_log_rows(evidence)]
    with lock_directory(root, lambda: None):
        write_atomically(
            root / log_path, open_log(read_file(log_path), log_path).render_with_rows(rows)
        )
    return evidence.exit_status


def _measure_commands(
    root: Path,
    target: Target,
    candidate: Candidate,
    commands: tuple[str, str],
    start: process.CommandRunner,
) -> Evidence:
    arms = (BASELINE_ARM, candidate.arm)
    commands_by_arm = {arm.id: command for arm, command in zip(arms, commands, strict=True)}

    def customize_build(build: Build) -> Build:
        """Restore the user's compiler settings, since the commands apply the ACF themselves."""
        names = {*ACF_VARIABLES, *FLAG_VARIABLES, *evaluator.toolchain.variables}
        environment = {name: text for name, text in build.environment.items() if name not in names}
        environment |= {name: os.environ[name] for name in names & os.environ.keys()}
        return replace(build, benchmark=commands_by_arm[build.arm], environment=environment)

    without_check = replace(target, settings=replace(target.settings, check="true"))
    with (
        terminal.display_progress() as progress_callback,
        Evaluator(
            root,
            without_check,
            progress_callback,
            start,
            customize_build=customize_build,
            first_match=True,
            uses_wrapper=False,
        ) as evaluator,
    ):
        evidence = replace(create_evidence(target), arms=arms, machine=evaluator.machine)
        recorder = EvidenceRecorder(evidence, progress_callback)
        recorder.start_clock()
        try:
            baseline = evaluator.prepare_baseline()
        except BaselineError as error:
            cause = f"--baseline-cmd gives no score. {error.failure.message}"
            raise GateError("compare-failed", cause, "Run it by hand.", error.output) from None
        evaluator.build_candidates([candidate])

        def measure(request: RoundRequest) -> Round:
            """Only time the arms in every phase: there is nothing to rebuild or check."""
            results = (evaluator.measure_build(evaluator.builds[arm]) for arm in request.arms)
            return recorder.record_round(request, results)

        results = (baseline.result, evaluator.measure_build(evaluator.builds[candidate.arm.id]))
        first_round = recorder.record_round(
            RoundRequest("prepare", tuple(commands_by_arm)), results
        )
        verdict = select_winner(evidence.rules, arms, baseline.cases.cases, first_round, measure)
        evaluator.builder.snapshot.require_unchanged()
    recorder.update_evidence(verdict=verdict, cases=baseline.cases.cases)
    verify_evidence(recorder.evidence)
    return recorder.evidence
