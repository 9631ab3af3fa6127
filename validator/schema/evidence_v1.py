"""Upgrade evidence of version 1, which has no workload, plans or acceptance limits."""

import shlex
from dataclasses import replace

from validator.model.arms import BASELINE
from validator.model.evidence import Evidence, Workload
from validator.model.reasons import Reason
from validator.model.rules import AcceptanceLimits, InterimAnalysis, Plan
from validator.model.verdict import Outcome

HARMLESS_REASONS = (
    "no-effect below-threshold not-reproduced inconclusive not-significant higher-variance "
    "case-regression"
)
PERCENTS = {"threshold": 0.01, "ideal": 0.03, "max-regression": 0.02, "tie": 0.005}
DEFAULTS = {
    **PERCENTS,
    **{"report-dir": ".acf-gate", "top": 5, "warmup": 50, "trials": 100, "trials-per-launch": 1},
    **{"stage": "ptxas", "rtol": 1e-5, "atol": 0, "timeout": 600, "budget": 3600},
}
ACCEPTANCE_LIMITS = AcceptanceLimits(
    0.05, 0.2, 1.25, 0.05, 1e-4, 0.4, tuple(map(Reason, HARMLESS_REASONS.split()))
)


def upgrade_v1(evidence: Evidence) -> Evidence:
    """Return `evidence` with the values that version 1 implied. Stored values do not change."""
    finalists = (outcome for outcome in evidence.outcomes if outcome.phase == "confirm")
    plans = filter(None, (_derive_plan(evidence, outcome) for outcome in finalists))
    return replace(
        evidence,
        workload=_derive_workload(evidence),
        rules=replace(evidence.rules, soak=0, acceptance_limits=ACCEPTANCE_LIMITS),
        plans=tuple(sorted(plans, key=lambda plan: plan.first_round)),
    )


def _derive_workload(evidence: Evidence) -> Workload:
    """Return the workload in the stored settings, with the command that 0.1.0 would repeat."""
    settings = evidence.settings
    command = ["acf-gate", "run", "--target", evidence.target]
    command += ["--recheck"] if evidence.rules.recheck else []
    for key, value in (settings | {"seed": evidence.rules.seed}).items():
        if value != DEFAULTS.get(key) and value not in ("", None) and value is not False:
            for item in value if isinstance(value, list) else [value]:
                command.append(f"--{key}={f'{100 * item:.10g}%' if key in PERCENTS else item}")
    return Workload(
        candidates=str(settings.get("candidates", "")),
        benchmark=str(settings.get("benchmark", "")),
        check=str(settings.get("check", "")),
        stage=str(settings.get("stage", "")),
        manifest=str(settings.get("manifest", "")),
        framework=str(settings.get("framework", "")),
        input_shape=str(settings.get("input-shape", "")),
        notes=str(settings.get("notes", "")),
        reproduce_command=shlex.join(command),
    )


def _derive_plan(evidence: Evidence, outcome: Outcome) -> Plan | None:
    """Return the plan of a finalist's last test. Version 1 stored only its final analysis."""
    published_ids = {arm.id for arm in evidence.arms if arm.is_published}
    # A round belongs to its new candidate or, without one, to the published ACF.
    arms_by_round = {}
    for index, round_ in enumerate(evidence.rounds):
        arms = {process.arm for process in round_.processes} - {BASELINE}
        if (
            round_.phase == "confirm"
            and not round_.is_invalid
            and outcome.arm in (arms - published_ids or arms)
        ):
            arms_by_round[index] = arms
    hashes = {arm.id: arm.sha256 for arm in evidence.arms}
    if not (arms_by_round and outcome.summary and outcome.arm in hashes):
        return None
    first_index = list(arms_by_round)[-outcome.summary.process_count :][0]
    margins = {BASELINE: evidence.rules.threshold}
    margins |= dict.fromkeys(arms_by_round[first_index] - {outcome.arm}, evidence.rules.tie)
    analyses: tuple[InterimAnalysis, ...] = ()
    if (interval := outcome.interval) and interval.error_rate:
        analyses = (
            InterimAnalysis(
                interval.pair_count, interval.error_rate, ACCEPTANCE_LIMITS.case_error_rate
            ),
        )
    return Plan(outcome.arm, hashes[outcome.arm], first_index, margins, analyses)
