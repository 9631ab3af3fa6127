"""The sentences that all reports share."""

from typing import TYPE_CHECKING

from validator.model.evidence import Evidence, TargetResult
from validator.model.kernels import UnboundReason
from validator.model.reasons import Reason
from validator.model.samples import count_soak_executions
from validator.model.verdict import Ablation, Outcome, Verdict
from validator.readers.case_names import abbreviate_names, format_name_list
from validator.readers.digits import MAX_RELATIVE_STEP
from validator.reports import changes
from validator.reports.numbers import format_count, format_interval, format_percent, format_setting

if TYPE_CHECKING:
    from validator.reports.sensitivity import Sensitivity

# The cause of each rejection, and the remedy.
ADVICE = {
    Reason.BUILD_FAILED: ("It does not compile", "search with this compiler version and stage"),
    Reason.RUN_FAILED: ("The benchmark failed with it", "run the benchmark with this ACF to debug"),
    Reason.TIMEOUT: ("A command timed out", "raise `timeout` if it is only slow"),
    Reason.BAD_OUTPUT: ("The benchmark output is invalid", "check what the benchmark writes"),
    Reason.MISSING_CASE: ("Its cases differ from the baseline's", "check why a case is skipped"),
    Reason.WRONG_RESULT: ("Its results are wrong", "check results in the search's objective too"),
    Reason.NOT_CHECKED: (
        "`check` does not run a kernel that it applies to",
        "make `check` run the timed shapes and configurations",
    ),
    Reason.NO_EFFECT: (
        "Its machine code equals the baseline's",
        "check that the search applied it",
    ),
    Reason.SLOWER: ("It is slower than the baseline", "search on this GPU, with this benchmark"),
    Reason.LUCKY_MIN: (
        "Its best trial is faster, but its mean is not",
        "score the search by means",
    ),
    Reason.BELOW_THRESHOLD: ("It shows no gain beyond the threshold", "search longer or wider"),
    Reason.INCONCLUSIVE: (
        "Its gain is neither confirmed nor ruled out",
        "raise `budget` or reduce noise",
    ),
    Reason.NOT_REPRODUCED: ("The search's gain did not reproduce", "give each score more trials"),
    Reason.NOT_SIGNIFICANT: (
        "Its gain is small relative to the variance between processes",
        "lock the clocks and stop other work on the runner",
    ),
    Reason.HIGHER_VARIANCE: (
        "Its trials vary more than allowed, with no better p95",
        "score the search by a high percentile",
    ),
    Reason.CASE_REGRESSION: ("A case is slower than allowed", "add that case to the search"),
    Reason.SHIPPED_IS_AS_GOOD: (
        "It is not confirmed faster than the published ACF",
        "keep the published ACF",
    ),
    Reason.OUTRANKED: ("Another candidate ranks higher", ""),
}
NO_GAIN_SHOWN = (Reason.BELOW_THRESHOLD, Reason.NOT_REPRODUCED, Reason.INCONCLUSIVE)
UNBOUND_CAUSES: dict[UnboundReason, str] = {
    "nvcc-stage": "`stage` is nvcc",
    "not-wrapped": "no timed kernel passes through the ptxas wrapper",
    "explicit-acf": "the project passes `ACF_FILE` to a compiler itself",
    "published-unbound": "its provenance lists no kernels; its next pass can bind it",
}
# A heuristic: compiler controls gain a few percent, and KernelBench flags speedups of 10 or more.
IMPLAUSIBLE_SPEEDUP = 3.0


def format_verdict(result: TargetResult) -> str:
    """Return the verdict of `result` as short phrases, the most important first."""
    evidence, verdict = result.evidence, result.evidence.verdict
    if verdict is None:
        return "no verdict"
    phrases = [_format_acf_verdict(result, verdict)] if verdict.outcomes else []
    if carry_over := evidence.carry_over:
        gain = f", the published ACF is {carry_over.gain:.1%} faster" if carry_over.gain else ""
        phrases.append(f"pass carried over{gain}")
    if evidence.outdated and not evidence.is_publishable:
        is_measured = evidence.rules.recheck and bool(verdict.outcomes)
        phrase = changes.format_outdated(evidence.outdated, is_measured)
        phrases.insert(0 if verdict.passed else len(phrases), phrase)
    if comparison := evidence.base_comparison:
        if comparison.result in ("slower", "faster", "head-failed") and verdict.passed:
            phrases.insert(0, changes.format_comparison(comparison))
        elif comparison.result not in ("same-code", "unchanged") or not phrases:
            phrases.append(changes.format_comparison(comparison))
    return "; ".join(phrases) or "no ACF is published"


def _format_acf_verdict(result: TargetResult, verdict: Verdict) -> str:
    evidence = result.evidence
    if (winner := evidence.winner_outcome) and (interval := winner.interval):
        gain = f"{interval.gain:.1%} faster, {interval.low:.1%} to {interval.high:.1%}"
        if evidence.rules.recheck:
            return f"the published ACF is still {gain}"
        # Next to a comparison with the base, a gain needs its subject.
        prefix = "the winner is " if evidence.base_comparison else ""
        if evidence.get_arm(winner.arm).is_published:
            prefix = "the published ACF stays, "
        label = " (ideal)" if verdict.ideal else ""
        label = " (implausible)" if _is_implausible(evidence) else label
        return f"{prefix}{gain}, {result.delivery}{label}"
    best = verdict.outcomes[0]
    if evidence.rules.recheck and not verdict.passed:
        return f"the published ACF no longer passes ({best.reason})"
    if evidence.rules.recheck:
        return f"the published ACF is safe, but its gain is no longer confirmed ({best.reason})"
    for outcome in verdict.outcomes:
        if outcome.reason == Reason.INCONCLUSIVE:
            return f"inconclusive at {format_interval(outcome.interval)}, nothing published"
    if best.interval is None:
        return "no candidate could be timed, nothing published"
    gain = format_percent(best.interval.gain)
    return f"no candidate passed, best {gain} ({best.reason}), nothing published"


def format_headline(result: TargetResult) -> str:
    """Return the target's name and its verdict."""
    return f"{result.evidence.target}: {format_verdict(result)}"


def explain_outcome(evidence: Evidence, outcome: Outcome, sensitivity: Sensitivity) -> str:
    """Return the cause of `outcome`, and a remedy for a rejection."""
    reason, interval, lead = outcome.reason, outcome.interval, outcome.versus_published
    if reason is None:
        text = f"Correct, and confirmed more than {format_setting(evidence.rules.threshold)} faster"
        return f"{text}; {format_interval(lead)} over the published ACF." if lead else f"{text}."
    cause, advice = ADVICE[reason]
    if outcome.failure and reason != Reason.NO_EFFECT:
        cause = outcome.failure.message.removesuffix(".")
    elif reason == Reason.SHIPPED_IS_AS_GOOD and lead:
        cause += f": {format_interval(lead)}"
    elif reason in (Reason.CASE_REGRESSION, Reason.INCONCLUSIVE) and len(outcome.cases) > 1:
        worst = min(outcome.cases, key=lambda case: case.low)
        if worst.low < evidence.rules.min_case_gain:
            name = abbreviate_names([case.name for case in outcome.cases])[worst.name]
            cause += f": `{name}` is at {format_percent(worst.gain)}"
            cause += f", at worst {format_percent(worst.low)}"
    if reason == Reason.INCONCLUSIVE and interval and interval.timer_allowance > MAX_RELATIVE_STEP:
        cause += f": the timer's resolution could explain {interval.timer_allowance:.1%}"
        advice = "print more digits, or time more work in each trial"
    elif reason in NO_GAIN_SHOWN and sensitivity.rounding_error > MAX_RELATIVE_STEP:
        advice = f"print more digits, since the last one is worth {sensitivity.rounding_error:.1%}"
    elif reason in NO_GAIN_SHOWN and (gain := sensitivity.undiluted_gains.get(outcome.arm)):
        advice = f"set `cases`, since it gains about {format_percent(gain)} on the affected cases"
    elif outcome.additional_process_count:
        cause += f"; about {outcome.additional_process_count:,} more processes would decide it"
        if gain := outcome.detectable_gain:
            cause += f", and this runner can confirm a gain of {gain:.1%} or more"
    return f"{cause}; {advice}." if advice else f"{cause}."


def describe_ablation(ablation: Ablation) -> str:
    """Return the ACF's contribution to a winner that also has knobs."""
    if ablation.acf_adds is None:
        return "The knobs did not work without the ACF."
    if ablation.acf_adds.low > 0:
        return f"The ACF adds {format_interval(ablation.acf_adds)} to the knobs."
    return f"The ACF adds no measurable gain to the knobs: {format_interval(ablation.acf_adds)}."


def _is_implausible(evidence: Evidence) -> bool:
    """Return whether the winner's speedup far exceeds both 1 and the search's own result."""
    winner = evidence.winner_outcome
    if not (winner and winner.interval) or (arm := evidence.get_arm(winner.arm)).is_published:
        return False
    return 1 + winner.interval.gain > IMPLAUSIBLE_SPEEDUP * max(1 + (arm.claimed_gain or 0), 1)


def list_warnings(evidence: Evidence) -> list[str]:
    """Return the recorded warnings and those that follow from the verdict, for above the table."""
    warnings, verdict, winner = list(evidence.warnings), evidence.verdict, evidence.winner_outcome
    if winner and winner.interval and _is_implausible(evidence):
        warnings.append(
            f"A speedup of {1 + winner.interval.gain:.3g} times is implausible, and the search "
            "does not support it. Verify that the benchmark synchronizes with the kernel, and that "
            "`check` fails if the kernel does nothing."
        )
    if verdict and verdict.passed and verdict.is_soak_truncated:
        process_count, check_count = count_soak_executions(evidence.rounds, verdict.outcomes[0].arm)
        checks = f" and {check_count} checks" if check_count else ""
        warnings.append(
            f"The soak stopped early at {process_count} processes{checks}, of "
            f"{evidence.rules.soak}, so a rare fault is more easily missed. Raise `budget`."
        )
    if winner and (coverage := evidence.kernel_coverage.get(winner.arm)) and coverage.jit_kernels:
        warnings.append(
            f"The ACF does not apply to `{coverage.jit_kernels[0]}`, or to other kernels built "
            f"only for another GPU. Build them for sm_{evidence.machine.architecture}."
        )
    return warnings


def list_notes(evidence: Evidence, sensitivity: Sensitivity) -> list[str]:
    """Return the notes that follow the verdict table."""
    notes, attempt = list(evidence.notes), evidence.rules.attempt
    if sensitivity.rounding_error > MAX_RELATIVE_STEP:
        notes.append(
            f"Print more digits: the benchmark's last one is worth "
            f"{sensitivity.rounding_error:.1%} of its value, which hides any smaller gain."
        )
    if sensitivity.unaffected_cases:
        names = abbreviate_names([case.name for case in evidence.cases])
        notes.append(
            f"No candidate affected {len(sensitivity.unaffected_cases):,} of the {len(names):,} "
            "cases, and they dilute the gain: "
            f"{format_name_list([names[name] for name in sensitivity.unaffected_cases])}. "
            "Use `cases` to exclude those that no ACF applies to, such as a reference."
        )
    if (reason := evidence.unbound_reason) and any(arm.sha256 for arm in evidence.arms):
        notes.append(
            f"This target is unbound: {UNBOUND_CAUSES[reason]}. Production applies its ACF even "
            "to an edited kernel, so a change to `sources` needs a full re-check."
        )
    winner, is_unbound = evidence.winner_outcome, evidence.unbound_reason or not evidence.kernels
    has_winning_acf = winner and evidence.get_arm(winner.arm).sha256
    if has_winning_acf and is_unbound and evidence.compiler_variables:
        notes.append(
            "The ACF reached the compiler through `PTXAS_OPTIONS` or `NVCC_APPEND_FLAGS`, and so "
            "every kernel that was compiled. Production has to apply it in the same way."
        )
    if attempt > 1:
        notes.append(f"Attempt {attempt} on these inputs, with 1/{attempt**2} of the error rate.")
    if evidence.verdict and evidence.verdict.budget_spent:
        notes.append(f"The `budget` of {evidence.rules.budget:g} s was exhausted.")
    if interferences := [round_.interference for round_ in evidence.rounds if round_.is_invalid]:
        count = format_count(len(interferences), "round")
        causes = ", ".join(sorted(set(interferences)))
        notes.append(f"Discarded for all arms and repeated: {count} ({causes}).")
    if evidence.rounds and not evidence.machine.gpu:
        notes.append("No GPU was found, so there is no telemetry.")
    return notes
