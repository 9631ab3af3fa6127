"""`acf-gate doctor`: check the machine and each target, and estimate a run's power and duration."""

import random
import sys
from dataclasses import replace
from pathlib import Path, PurePath
from statistics import median

from validator import candidates
from validator.commands.output import print_error
from validator.decision.speedup import run_speedup_self_test
from validator.decision.stats.series import Series
from validator.decision.strategy import forecast, tuning
from validator.errors import GateError, describe_error
from validator.evaluation.baseline import BaselineError
from validator.evaluation.evaluator import ArmSpec, Evaluator
from validator.evaluation.recorder import EvidenceRecorder
from validator.evaluation.restart import retry_on_start_mode_change
from validator.evaluation.rounds import RoundRunner
from validator.evaluation.targets import select_local_targets
from validator.model.arms import BASELINE, Arm, Candidate
from validator.model.progress import Progress, ProgressCallback
from validator.model.samples import Phase, Round, RoundRequest
from validator.model.status import ERRORED, PASSED
from validator.readers.explain import describe_cases
from validator.reports.escape import strip_controls
from validator.reports.numbers import format_count, format_interval
from validator.settings.fields import REQUIRED_KEYS, Target
from validator.settings.load import Options, parse_settings
from validator.storage.evidence import create_evidence
from validator.system import process

BASELINE_COPY = Candidate(Arm("baseline_copy", "the baseline again"), None)
PAIR_COUNT = 20  # estimates the standard deviation within about a third
SCREENING_ROUND_COUNT = 4  # typical for a clear winner
HIGH_NOISE = 0.01  # a standard deviation at which the first interim analysis misses a 2% gain
UNBOUND_DESCRIPTIONS = {
    "nvcc-stage": "`stage` is nvcc",
    "not-wrapped": "the ptxas wrapper does not see the compiler",
    "explicit-acf": "the project passes ACF_FILE to a compiler itself",
}
EXCLUSION_DESCRIPTIONS = {
    "not-checked": "`check` does not run it",
    "excluded": "`kernels` or acf_apply excludes it, or it has another target's ACF",
    "not-wrapped": "it bypasses the ptxas wrapper",
}
STEP_DESCRIPTIONS = {
    "prepare": "",  # the evaluator reports its parts
    "rebuild": "rebuilding the baseline",
    "confirm": "measuring the baseline against itself",
}


def run_self_test() -> int:
    """Apply the acceptance criteria to samples with a known gain, and return the exit status."""
    results = run_speedup_self_test()
    for scenario, decision, is_correct in results:
        _print_row("Self-test", f"{scenario}: {decision} ({'right' if is_correct else 'WRONG'})")
    passed = all(is_correct for _, _, is_correct in results)
    print(f"SELF-TEST {'PASS' if passed else 'FAIL'}")
    return PASSED if passed else ERRORED


def run_doctor(
    root: Path, options: Options, start: process.CommandRunner = process.run_command
) -> int:
    """Examine the machine and each target that `options` select, and return the exit status."""
    status = run_self_test()
    has_config = (root / options.config_path).exists() or options.config
    if not (has_config or options.overrides.keys() & set(REQUIRED_KEYS)):
        settings = parse_settings(dict.fromkeys(REQUIRED_KEYS, "none") | dict(options.overrides))
        with Evaluator(root, Target("doctor", settings, ""), _create_step_printer()) as evaluator:
            _print_machine(evaluator)
        _print_row("Next", "run `acf-gate init`; with a config, doctor also runs your benchmark")
        return status
    for target in select_local_targets(root, replace(options, before_search=True)):
        print(f"\n{target.name}", flush=True)
        try:
            _examine_target(root, target, start)
        except GateError as error:
            print_error(*describe_error(error))
            if isinstance(error, BaselineError) and error.advice:
                print(strip_controls("\n".join(error.advice)))
            status = ERRORED
    return status


def _print_row(label: str, text: str) -> None:
    print(strip_controls(f"{label + ':':<14}{text}"), flush=True)


def _create_step_printer() -> ProgressCallback:
    """Return a progress callback that prints each step on stderr as it starts."""
    previous_step = ""

    def print_step(progress: Progress) -> None:
        nonlocal previous_step
        step = STEP_DESCRIPTIONS.get(progress.step, progress.step)
        if step and step != previous_step:
            previous_step = step
            print(strip_controls(f"{progress.target}: {step}"), file=sys.stderr, flush=True)

    return print_step


def _print_machine(evaluator: Evaluator) -> None:
    machine = evaluator.machine
    gpu = " ".join(
        [f"{machine.gpu}, driver {machine.driver}, {machine.gpu_uuid}", *evaluator.runner.gpu.notes]
    )
    _print_row("GPU", gpu if machine.gpu else "none found, so no telemetry")
    _print_row("nvcc", machine.nvcc_path or "not found")
    _print_row("ptxas", f"{machine.ptxas_release} {machine.ptxas_path}".strip() or "not found")
    if machine.ptxas_release and not evaluator.toolchain.ptxas.supports_acf:
        _print_row("Would help", "set `ptxas` to the search's own: ACFs need 13.3 or later")


def _examine_target(root: Path, target: Target, start: process.CommandRunner) -> None:
    settings, selected = target.settings, []
    if (root / settings.candidates).exists():
        loaded = candidates.load_candidates(root, settings).candidates
        selected = [candidate for candidate in loaded if not candidate.arm.is_deferred]
    _print_row("Candidates", f"{len(selected)} to measure" if selected else "none yet")
    print_step = _create_step_printer()
    with Evaluator(root, target, print_step, start) as evaluator:
        _print_machine(evaluator)
        recorder = EvidenceRecorder(create_evidence(target), print_step)
        # Deferred candidates are not built, but they select the ptxas and the inputs to verify.
        deferred = [candidate.replace_arm(is_deferred=True) for candidate in selected]

        def examine_baseline() -> None:
            rounds = RoundRunner(evaluator, recorder, [BASELINE_COPY, *deferred])
            series = _measure_baseline_copy(rounds)
            _print_findings(rounds)
            _print_forecast(rounds, series, len(selected) or settings.initial_row_count)

        retry_on_start_mode_change(examine_baseline, recorder.discard_rounds)


def _measure_baseline_copy(rounds: RoundRunner) -> Series:
    """Confirm a second build of the baseline against the first, as a run confirms a finalist."""

    def measure(phase: Phase, remaining_count: int) -> Round:
        order = tuple(random.sample([BASELINE, BASELINE_COPY.arm.id], 2))
        return _require_success(rounds.record_round(RoundRequest(phase, order, remaining_count)))

    _require_success(rounds.record_first_round())
    for _ in range(2):
        measure("rebuild", 2 * PAIR_COUNT)
    series, budget = Series(rounds.recorder.evidence.cases), rounds.evaluator.settings.budget
    while series.round_count < 2 or (
        series.round_count < PAIR_COUNT and rounds.recorder.elapsed_seconds < budget
    ):
        series.add_round(measure("confirm", 2 * (PAIR_COUNT - series.round_count)))
    return series


def _require_success(round_: Round) -> Round:
    if failure := next((result.failure for result in round_.processes if result.failure), None):
        cause = f"The baseline fails intermittently. {failure.message}"
        raise GateError("self-test-failed", cause, "Make it reliable.", failure.output)
    return round_


def _print_findings(rounds: RoundRunner) -> None:
    evaluator = rounds.evaluator
    baseline, servers = evaluator.baseline, evaluator.fork_servers
    _print_row("Propagation", _describe_propagation(evaluator.spec, rounds.inputs))
    _print_kernels(rounds)
    mode = f"forked, with {', '.join(servers.modules)} imported" if servers.modules else "plain"
    _print_row("Starts", " ".join([f"{mode}.", *servers.notes]))
    for line in describe_cases(baseline.cases, baseline.result):
        _print_row("Read", line)
    _print_row("Builds", _describe_builds(rounds))
    if baseline.reverted_paths:
        names = ", ".join(f"`{PurePath(path).name}`" for path in baseline.reverted_paths[:3])
        _print_row("Processes", f"each writes {names}, perhaps autotuner state, which is reverted")


def _print_kernels(rounds: RoundRunner) -> None:
    if reason := rounds.evaluator.spec.unbound_reason:
        _print_row("Kernels", f"an ACF would not be bound: {UNBOUND_DESCRIPTIONS[reason]}")
        return
    kernels, ptxas = rounds.recorder.evidence.kernels[BASELINE], rounds.evaluator.toolchain.ptxas
    for kernel in kernels.timed:
        if exclusion := kernel.exclusion_reason:
            _print_row("Not bound", f"{kernel.describe()}: {EXCLUSION_DESCRIPTIONS[exclusion]}")
        else:
            _print_row("Would bind", f"{kernel.describe()}, {kernel.kernel.architecture}")
    _print_row("ACF's ptxas", f"{ptxas.release} {ptxas.path}".strip() or "not found")


def _describe_propagation(spec: ArmSpec, inputs: set[str]) -> str:
    if not spec.unbound_reason:
        route = "through the ptxas wrapper"
    elif spec.build_options.use_compiler_variables:
        route = "by the compilers' variables, which production has to set too"
    else:
        route = "which the project applies itself"
    descriptions = {"acf": f"the ACF, {route}", "knobs": "the knobs"}
    text = "verified for " + "; and for ".join(descriptions[name] for name in sorted(inputs))
    if spec.unverified_inputs:
        text += ". That `check` runs the candidate's build is verified with a candidate, by `run`"
    return text


def _describe_builds(rounds: RoundRunner) -> str:
    if not rounds.evaluator.settings.build:
        return "there is no `build`"
    if cause := rounds.variation.cause:
        return f"they vary ({cause}), so each confirming pair gets its own"
    if rounds.rebuilds_each_pair:
        return "they came out the same; being quick, they are still repeated for each pair"
    return "they came out the same, and are reused"


def _print_forecast(rounds: RoundRunner, series: Series, candidate_count: int) -> None:
    evidence, baseline = rounds.recorder.evidence, rounds.evaluator.baseline
    rules, min_pairs = evidence.rules, rounds.min_pair_count
    timed = [round_ for round_ in evidence.rounds if round_.is_timed]
    noise = forecast.estimate_gain(series.compute_gains(BASELINE_COPY.arm.id))
    process_seconds = median(result.seconds for round_ in timed for result in round_.processes)
    pair_seconds = (timed[-1].end_seconds - timed[0].end_seconds) / (len(timed) - 1)
    max_pairs = min(forecast.compute_max_pair_count(min_pairs), int(rules.budget / pair_seconds))
    trial_count = baseline.result.trial_count
    size = f"{format_count(len(series.cases), 'case')}, {format_count(trial_count, 'trial')}"
    _print_row("Benchmark", f"{size} per process, {process_seconds:.2g} s")
    gain = format_interval(noise.compute_interval(tuning.APPROXIMATE_INTERVAL_Z))
    _print_row("Against itself", f" {gain}; a pair of processes differs by {noise.spread:.1%}")
    for pairs in sorted({min_pairs, max(max_pairs, min_pairs)}):
        min_gain = forecast.compute_detectable_gain(noise, rules, pairs)
        seconds = pairs * pair_seconds
        _print_row("Can confirm", f"a gain of {min_gain:.1%} in {pairs} pairs ({seconds:.0f} s)")
    seconds = (
        (candidate_count + 4) * baseline.seconds
        + SCREENING_ROUND_COUNT * (candidate_count + 1) * process_seconds
        + min_pairs * pair_seconds
        + rules.soak * (process_seconds + baseline.check_seconds)
    )
    duration = f"about {seconds:.0f} s with a clear winner; at most {rules.budget:g} s"
    _print_row("A run takes", duration)

    interference_causes = sorted({round_.interference for round_ in timed} - {""})
    is_biased = (
        abs(noise.log_gain) - noise.compute_half_width(tuning.CONFIRMATION_Z) > tuning.MIN_SLOWDOWN
    )
    may_autotune = bool(rounds.variation.cause or baseline.reverted_paths)
    advice = {
        f"stop what disturbs the GPU: {', '.join(interference_causes)}": bool(interference_causes),
        "find why two copies of the baseline differ in speed: that could cause a pass": is_biased,
        "pin the autotuner's configuration": may_autotune and noise.spread > HIGH_NOISE / 2,
        "lock the clocks, and keep other work off this machine": noise.spread > HIGH_NOISE,
        "print all samples as JSON, or set `trials-per-launch`": min_pairs > tuning.MIN_PAIRS,
        "raise `budget`: it cannot hold the minimum number of pairs": max_pairs < min_pairs,
    }
    for text in [text for text, applies in advice.items() if applies] or ["nothing"]:
        _print_row("Would help", text)
