"""`validation-log.csv`: the columns of welch_validate.py, then the gate's. One row per arm."""

import json
from collections.abc import Mapping

from validator.model.arms import PUBLISHED, Arm
from validator.model.evidence import Evidence
from validator.model.history import NO_VERDICT, OUTDATED
from validator.model.machine import LOGGED_VARIABLES
from validator.model.verdict import Outcome
from validator.storage.log_file import LogFile, format_cell

WELCH_COLUMNS = (
    """
    timestamp_utc acf sha256 trials warmup baseline_mean baseline_std optimized_mean optimized_std
    speedup_mean p_value cohens_d decision baseline_cmd opt_cmd manifest framework input_shape
    notes gpu_driver ctk_version nvcc_path nvcc_version ptxas_path ptxas_version
""".split()
    + [name.lower() for name in LOGGED_VARIABLES]
)
GATE_COLUMNS = """
    target role knobs unit cases claimed_gain gain gain_low gain_high error_rate threshold launches
    measured_trials attempt seed commit gpu_uuid clock_min_mhz clock_max_mhz clocks_locked acf_gate
    ptxas_release output_dir run_url error
""".split()
COLUMNS = WELCH_COLUMNS + GATE_COLUMNS
PUBLISHED_CELLS = {"acf": PUBLISHED, "role": PUBLISHED}


def open_log(data: bytes | None, name: str) -> LogFile:
    """Return the log in `data`, or an empty one. Raise, naming `name`, if it is malformed."""
    return LogFile(data, name, COLUMNS)


def create_log_rows(evidence: Evidence) -> list[dict[str, object]]:
    """Return the log rows of a run, as cells by column name."""
    run_cells = _get_run_cells(evidence)
    rows = [run_cells | _get_arm_cells(evidence, outcome) for outcome in evidence.outcomes]
    if evidence.verdict and (outdated := evidence.outdated):
        cells = {"sha256": outdated.sha256, "decision": f"{OUTDATED}:{outdated.cause}"}
        rows.append(run_cells | PUBLISHED_CELLS | cells)
    return rows


def create_error_row(evidence: Evidence, arm: Arm | None) -> dict[str, object]:
    """Return the row of a re-check without a verdict, which is how a new compiler is logged."""
    arm_cells = {"sha256": arm.sha256, "knobs": format_knobs(arm.knobs)} if arm else {}
    outcome = PUBLISHED_CELLS | {"decision": NO_VERDICT, "error": evidence.error}
    return _get_run_cells(evidence) | arm_cells | outcome


def format_knobs(knobs: Mapping[str, object] | None) -> str:
    """Return the log cell for `knobs`."""
    return format_cell(json.dumps(knobs)) if knobs else ""


def _get_run_cells(evidence: Evidence) -> dict[str, object]:
    workload, machine, rules = evidence.workload, evidence.machine, evidence.rules
    min_clock, max_clock = evidence.clock_range or (None, None)
    return {
        "timestamp_utc": evidence.started_at,
        "trials": rules.trials,
        "warmup": rules.warmup,
        "baseline_cmd": workload.benchmark,
        "opt_cmd": workload.benchmark,
        "manifest": workload.manifest,
        "framework": workload.framework or machine.framework,
        "input_shape": workload.input_shape,
        "notes": workload.notes,
        "gpu_driver": ", ".join(filter(None, (machine.gpu, machine.driver))),
        "ctk_version": machine.nvcc_version,
        "nvcc_path": machine.nvcc_path,
        "nvcc_version": machine.nvcc_version,
        "ptxas_path": machine.ptxas_path,
        "ptxas_version": machine.ptxas_version,
        "ptxas_release": machine.ptxas_release,
        **{name.lower(): value for name, value in machine.variables.items()},
        "target": evidence.target,
        "unit": evidence.unit,
        "cases": len(evidence.cases),
        "threshold": rules.threshold,
        "attempt": rules.attempt,
        "seed": rules.seed,
        "commit": evidence.commit,
        "gpu_uuid": machine.gpu_uuid,
        "clock_min_mhz": min_clock,
        "clock_max_mhz": max_clock,
        "clocks_locked": str(machine.clocks_locked).lower(),
        "acf_gate": evidence.gate_version,
    }


def _get_arm_cells(evidence: Evidence, outcome: Outcome) -> dict[str, object]:
    arm = evidence.get_arm(outcome.arm)
    is_from_csv = arm.role == "candidate" and arm.scores
    row: dict[str, object] = {
        "acf": f"{evidence.workload.candidates} {arm.label}" if is_from_csv else arm.label,
        "sha256": arm.sha256,
        "decision": outcome.decision,
        "role": arm.role,
        "knobs": format_knobs(arm.knobs),
        "claimed_gain": arm.claimed_gain,
    }
    if summary := outcome.summary:
        row |= {
            "baseline_mean": summary.baseline_mean,
            "baseline_std": summary.baseline_std,
            "optimized_mean": summary.mean,
            "optimized_std": summary.std,
            "speedup_mean": evidence.compute_speedup(summary),
            "p_value": summary.p_value,
            "cohens_d": summary.cohens_d,
            "launches": summary.process_count,
            "measured_trials": summary.trial_count,
        }
    if interval := outcome.interval:
        row |= {
            "gain": interval.gain,
            "gain_low": interval.low,
            "gain_high": interval.high,
            "error_rate": interval.error_rate,
        }
    return row
