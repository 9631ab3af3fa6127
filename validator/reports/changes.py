"""What a change does to a target: a carried-over pass, an outdated ACF, and its base comparison."""

from dataclasses import asdict
from typing import Any

from validator.model.base_comparison import BaseComparison
from validator.model.evidence import Evidence
from validator.model.observation import OutdatedAcf
from validator.model.verdict import CaseResult, Interval
from validator.readers.case_names import format_name_list
from validator.reports.numbers import format_bounds, format_percent, format_setting, serialize_gain

RETUNE_ADVICE = "Run `acf-gate retune`"
OUTDATED_CAUSES = {
    "kernel-changed": "Its kernel changed, so production no longer applies it",
    "some-kernels-changed": "Some of its kernels changed, so it applies only to the others",
    "compiler-missing": "The runner lacks the ptxas release that it needs, so it is not applied",
}
UNTIMED_RESULTS = {
    "same-code": "same machine code as the base",
    "base-failed": "not compared, the base does not build or run",
    "head-failed": "a command fails on this change",
    "no-common-case": "not compared, no case is also in the base",
}


def compute_slowdown(gain: float) -> float:
    """Return the relative increase in time for `gain`: 1.0 for a gain of -0.5."""
    return 1 / (1 + gain) - 1


def format_speed(result: Interval | CaseResult, reference: str = "") -> str:
    """Return `result` as "N% slower" or "N% faster", with its bounds in the same direction."""
    word, change, low, high = "faster", result.gain, result.low, result.high
    if change < 0:
        word, change, low, high = "slower", *map(compute_slowdown, (change, high, low))
    word += reference and f" than {reference}"
    return f"{format_percent(change, '')} {word} {format_bounds(low, high, '')}"


def format_comparison(comparison: BaseComparison) -> str:
    """Return the result of `comparison` as a short phrase."""
    if comparison.result in UNTIMED_RESULTS:
        return UNTIMED_RESULTS[comparison.result]
    if comparison.interval is None:
        return "not compared with the base within `budget`"
    if comparison.result == "unchanged":
        return f"no significant difference from the base: {format_speed(comparison.interval)}"
    if comparison.result == "inconclusive":
        return f"inconclusive against the base: {format_speed(comparison.interval)}"
    phrase = format_speed(comparison.interval, "the base")
    if comparison.is_regression and comparison.regression_limit is not None:
        phrase += f", over the {format_setting(comparison.regression_limit)} limit"
    return phrase


def describe_comparison(comparison: BaseComparison) -> str:
    """Return what was compared, and whether the result blocks the change."""
    base = f"`{comparison.commit[:12]}`"
    cause = f"{comparison.failure.message.removesuffix('.')}. " if comparison.failure else ""
    match comparison.result:
        case "same-code":
            return f"The machine code and the cases equal those of {base}, so nothing was timed."
        case "base-failed":
            return f"{base} does not build or run. {cause}That does not fail the check."
        case "head-failed":
            return f"This change failed while it was timed against {base}. {cause}".strip()
        case "no-common-case":
            return f"No case is also in {base}, so nothing was timed."
    if comparison.interval is None:
        return f"Too few process pairs were timed against {base}. Raise `budget`."
    text = (
        f"This change is {format_speed(comparison.interval, base)}, each as production builds "
        f"it, over {comparison.interval.pair_count} process pairs."
    )
    if comparison.result == "unchanged":
        return f"{text} That is no significant difference."
    if comparison.result == "inconclusive":
        advice = "Raise `budget`" if comparison.budget_spent else "Reduce the runner's noise"
        return f"{text} A difference is neither confirmed nor ruled out. {advice}."
    if comparison.result == "faster":
        return text
    if (limit := comparison.regression_limit) is None:
        return f"{text} Set `fail-on-regression` to fail the check on a slowdown."
    verb = "exceeds" if comparison.is_regression else "is not confirmed to exceed"
    return f"{text} That {verb} `fail-on-regression`, which is {format_setting(limit)}."


def group_case_changes(comparison: BaseComparison) -> dict[str, list[tuple[str, ...]]]:
    """Return the changed cases by type of change, each as a name, or an old and a new name."""
    changes: dict[str, list[tuple[str, ...]]] = {
        "new": [(name,) for name in comparison.added_cases],
        "removed": [(name,) for name in comparison.removed_cases],
        "renamed": list(comparison.renamed_cases.items()),
    }
    return {change: cases for change, cases in changes.items() if cases}


def format_outdated(outdated: OutdatedAcf, is_measured: bool) -> str:
    """Return that the ACF is outdated and the gain that is lost, as a short phrase."""
    phrase = f"ACF {'partly ' if outdated.is_partial else ''}outdated"
    if outdated.lost_gain is None:
        return phrase
    qualifier = "up to " if is_measured or outdated.is_partial else ""  # a part still applies
    return f"{phrase}, {qualifier}{outdated.lost_gain:.1%} gain lost"


def build_paragraphs(evidence: Evidence) -> dict[str, str]:
    """Return the texts on the carry-over, outdated ACF and comparison in `evidence`, by title."""
    paragraphs = {}
    if carry_over := evidence.carry_over:
        commit = carry_over.commit and f" at `{carry_over.commit[:12]}`"
        paragraphs["Carried over"] = (
            f"The machine code, compilers, cases and settings equal those that passed{commit}, and "
            "`check` passes with the ACF. Its gain was not measured again."
        )
    if outdated := evidence.outdated:
        entries = (name for kernel in outdated.missing_kernels for name in kernel.entries)
        subject = f"No longer tuned: {format_name_list(list(dict.fromkeys(entries)))}"
        if outdated.cause == "compiler-missing":
            subject = f"Installing ptxas {outdated.ptxas_release} restores it"
        is_replaced = evidence.is_publishable
        remedy = "The winner replaces it" if is_replaced else f"{RETUNE_ADVICE} to search again"
        paragraphs["Outdated ACF"] = f"{OUTDATED_CAUSES[outdated.cause]}. {subject}. {remedy}."
    comparison = evidence.base_comparison
    if comparison and not (carry_over and comparison.result == "same-code"):
        paragraphs["Base comparison"] = describe_comparison(comparison)
    return paragraphs


def serialize_changes(evidence: Evidence) -> dict[str, Any]:
    """Return the keys that `--json` prints for a change. Each is None if it does not apply."""
    outdated, comparison = evidence.outdated, evidence.base_comparison
    return {
        "carry_over": evidence.carry_over and asdict(evidence.carry_over),
        "outdated": outdated
        and vars(outdated)
        | {"missing_kernels": [kernel.to_json() for kernel in outdated.missing_kernels]},
        "base_comparison": comparison
        and {
            "commit": comparison.commit,
            "result": comparison.result,
            "blocking": comparison.is_blocking,
            **serialize_gain(comparison.interval),
            "slowdown": comparison.interval and compute_slowdown(comparison.interval.gain),
            "fail_on_regression": comparison.regression_limit,
            "cases": [
                {"name": case.name, **serialize_gain(case)} for case in comparison.case_results
            ],
            "added_cases": comparison.added_cases,
            "removed_cases": comparison.removed_cases,
            "renamed_cases": comparison.renamed_cases,
            "error": comparison.failure and comparison.failure.message,
        },
    }
