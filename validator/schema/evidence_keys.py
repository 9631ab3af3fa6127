"""The keys of each JSON object in `evidence.json`, in stored order.

An entry is `key`, or `key=field` where the domain field has another name. A key never changes:
after renaming a field, edit only the name after `=`. An absent key takes the field's default.
"""

from validator.model.arms import Arm
from validator.model.base_comparison import BaseComparison
from validator.model.evidence import Evidence, KernelCoverage, Workload
from validator.model.kernels import ArmKernels, BoundKernel, ResourceUsage, TimedKernel
from validator.model.machine import Machine
from validator.model.observation import CarryOver, CodeObservation, OutdatedAcf
from validator.model.reasons import Failure
from validator.model.rules import AcceptanceLimits, InterimAnalysis, Plan, Rules
from validator.model.samples import Case, ProcessResult, Round, Telemetry
from validator.model.verdict import Ablation, CaseResult, Interval, Outcome, Summary, Verdict

STORED_KEYS: dict[type, str] = {
    Evidence: """version acf_gate=gate_version target started=started_at settings rules workload
        commit inputs=inputs_digest settings_digest machine arms front=pareto_front cases notes
        warnings compiler_variables reach=kernel_coverage kernels unbound_reason observation
        carry_over outdated base_comparison plans verdict error error_output rounds""",
    # Configuration and platform
    Rules: """threshold ideal max_regression tie warmup trials budget seed attempt recheck
        tie_break tie_break_higher soak vetoes=acceptance_limits""",
    AcceptanceLimits: """max_p=max_p_value min_d=min_cohens_d max_widening case_error_rate
        fine_tick=negligible_tick_ratio dithered=min_dither_fraction harmless=harmless_reasons""",
    Plan: "arm sha256 first_round margins looks=analyses",
    InterimAnalysis: "pairs=pair_count error_rate case_error_rate",
    Workload: """candidates benchmark check stage manifest framework input_shape notes gpus
        reproduce=reproduce_command""",
    Machine: """platform gpu gpu_uuid architecture driver clocks_locked ptxas_path ptxas_version
        ptxas_release baseline_ptxas_versions nvcc_path nvcc_version framework preloaded
        variables""",
    Arm: "id label role sha256 knobs scores claimed_gain reserve=is_deferred",
    # Compiled kernels
    KernelCoverage: "reached=applied_kernels changed=changed_kernels from_ptx=jit_kernels",
    ArmKernels: "timed bound_kernels code_digest_before code_digest_after compilers",
    TimedKernel: "kernel constants exclusion_reason before=resources_before after=resources_after",
    BoundKernel: "architecture ptx_sha256 entries frontend",
    ResourceUsage: """registers=register_count stack_bytes spill_store_bytes spill_load_bytes
        shared_bytes instructions=instruction_count""",
    # Checks of a change
    CodeObservation: """arm code_digest compilers case_names settings_digest applied_kernels
        is_checked failure""",
    CarryOver: "source commit observation_digest gain",
    OutdatedAcf: "cause sha256 ptxas_release lost_gain missing_kernels",
    BaseComparison: """commit result target_count regression_limit is_regression interval
        case_results cases added_cases removed_cases renamed_cases failure budget_spent
        base_observation analyses rounds""",
    # Samples
    Case: "name unit higher_is_better held_out is_clocked=is_time_based",
    Round: "stage=phase launches=processes ended=end_seconds",
    ProcessResult: """arm seconds trials=trial_count counts=sample_counts samples telemetry failure
        check=check_summary checks=check_count""",
    Telemetry: "min_clock_mhz max_clock_mhz temperature_c clock_reasons disturbance=interference",
    Failure: "reason message output",
    # Verdict
    Verdict: "passed winner ideal outcomes budget_spent ablation soak_cut_short=is_soak_truncated",
    Outcome: """arm reason stage=phase interval summary versus_shipped=versus_published cases
        more_launches=additional_process_count provable_gain=detectable_gain failure""",
    Interval: "gain low high pairs=pair_count error_rate timer_allowance",
    Summary: """baseline_mean baseline_std mean std p_value cohens_d launches=process_count
        trials=trial_count""",
    CaseResult: "name gain low high baseline_median median_change p95_change",
    Ablation: "knobs_only acf_only both acf_adds interaction",
}
