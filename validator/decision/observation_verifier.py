"""Verify the parts of evidence that rest on observed code: a carry-over and a base comparison."""

import math
from collections.abc import Iterator
from dataclasses import astuple, replace

from validator.decision.base_rule import evaluate_comparison
from validator.decision.carry_over import is_checked_with_acf, needs_measurement
from validator.decision.stats.order import shuffle_arms
from validator.decision.stats.ranks import compute_attained_rate
from validator.model.base_comparison import BASE, HEAD, BaseComparison
from validator.model.evidence import Evidence
from validator.model.observation import CodeObservation
from validator.model.rules import MAX_ERROR_RATE
from validator.model.verdict import UNMEASURED_PASS


def check_observation(evidence: Evidence, observation: CodeObservation) -> Iterator[str]:
    """Yield the violations in what `evidence` concludes from `observation`."""
    if observation.settings_digest != evidence.settings_digest:
        yield "its code was observed with other settings"
    if carry_over := evidence.carry_over:
        if not is_checked_with_acf(observation):
            yield "its pass is carried over without a passing `check` of the tuned kernels"
        if carry_over.observation_digest != observation.digest:
            yield "its pass is carried over from other code, cases, compilers or settings"
    if evidence.verdict and not evidence.verdict.outcomes:
        yield from _check_unmeasured_pass(evidence, observation)
    if comparison := evidence.base_comparison:
        yield from _check_comparison(evidence, observation, comparison)


def _check_unmeasured_pass(evidence: Evidence, observation: CodeObservation) -> Iterator[str]:
    if evidence.verdict != UNMEASURED_PASS or not evidence.rules.recheck or observation.failure:
        yield "it does not have one outcome for each candidate"
    if needs_measurement(evidence) or (observation.applied_kernels and not evidence.carry_over):
        yield "its published files apply, but were neither measured nor carried over"


def _check_comparison(
    evidence: Evidence, observation: CodeObservation, comparison: BaseComparison
) -> Iterator[str]:
    if comparison.regression_limit != evidence.settings.get("fail-on-regression"):
        yield "its base comparison and its settings differ in `fail-on-regression`"
    base = comparison.base_observation
    if not comparison.analyses:
        is_supported = {
            "same-code": not base or observation.has_same_code(base),
            "no-common-case": base and not comparison.cases,
            "base-failed": comparison.failure,
            "head-failed": comparison.failure,
        }.get(comparison.result)
        if not is_supported or comparison.rounds or comparison.interval or comparison.is_regression:
            yield "the result of its base comparison has no planned test"
        return
    if not (base and comparison.cases and comparison.target_count > 0):
        yield "its base comparison has no base, cases or targets"
    analyses = comparison.analyses
    if not all(
        analysis.pair_count > 0 and compute_attained_rate(analysis.pair_count, analysis.error_rate)
        for analysis in analyses
    ):
        yield "an analysis of its base comparison has too few pairs for its error rate"
    spent_rate = 2 * sum(analysis.error_rate for analysis in analyses)
    if spent_rate * comparison.target_count > MAX_ERROR_RATE:
        yield "its base comparison spends more than its share of the error rate"
    for index, round_ in enumerate(comparison.rounds):
        arms = tuple(process.arm for process in round_.processes)
        if arms != shuffle_arms((BASE, HEAD), evidence.rules.seed, index):
            yield f"round {index + 1} of its base comparison is out of order"
        case_count = len(comparison.cases)
        if not all(item.failure or item.has_samples(case_count) for item in round_.processes):
            yield f"round {index + 1} of its base comparison has samples missing"
    if not _is_close(comparison, evaluate_comparison(comparison, evidence.rules)):
        yield "the result of its base comparison differs from what its samples give"


def _is_close(stored: BaseComparison, computed: BaseComparison) -> bool:
    """Return whether the two are equal, except for floating-point rounding."""

    def list_figures(comparison: BaseComparison) -> list[object]:
        records = filter(None, (comparison.interval, *comparison.case_results))
        return [value for record in records for value in astuple(record)]

    actual, expected = list_figures(stored), list_figures(computed)
    return (
        replace(stored, interval=computed.interval, case_results=computed.case_results) == computed
        and len(actual) == len(expected)
        and all(
            math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-12)
            if isinstance(first, float) and isinstance(second, float)
            else first == second
            for first, second in zip(actual, expected, strict=True)
        )
    )
