"""Results of a kernel library's pull request, derived from stored evidence."""

from dataclasses import replace
from functools import cache

from tests.support.project import REPOSITORY
from validator.model.base_comparison import BaseComparison
from validator.model.evidence import TargetResult
from validator.model.kernels import ArmKernels, BoundKernel, ResourceUsage, TimedKernel
from validator.model.observation import CarryOver, OutdatedAcf
from validator.model.reasons import Failure, Reason
from validator.model.samples import Case
from validator.model.verdict import UNMEASURED_PASS, CaseResult, Interval
from validator.storage.evidence import read_evidence

COMMIT = "3f9c2a71be04" + "0" * 28


@cache
def read_stored(name):
    evidence = read_evidence(REPOSITORY / f"tests/stored/1/evidence/{name}.json")
    machine = replace(
        evidence.machine,
        gpu="NVIDIA H100",
        driver="580.1",
        gpu_uuid="GPU-1",
        ptxas_release="13.3",
        ptxas_version="V13.3",
    )
    return replace(evidence, machine=machine)


def create_kernel(name="matmul_kernel"):
    return BoundKernel("sm_90a", "ab" * 32, (name,), "triton")


def create_bound_pass(name="matmul_kernel", constant="128"):
    evidence = read_stored("pass")
    constants = {"BLOCK_M": constant, "BLOCK_N": "256", "num_warps": "8"}
    reduction = {"reduce_kernel": ResourceUsage(32, 0, 0, 0, 512, 216)}
    timed = (
        TimedKernel(create_kernel("reduce_kernel"), {"num_warps": "4"}, None, reduction, reduction),
        TimedKernel(
            create_kernel(name),
            constants,
            resources_before={name: ResourceUsage(255, 48, 48, 64, 98304, 2184)},
            resources_after={name: ResourceUsage(232, 0, 0, 0, 98304, 2071)},
        ),
        TimedKernel(create_kernel(name), constants | {"BLOCK_N": "64"}, "not-checked"),
    )
    return replace(evidence, kernels={evidence.verdict.winner: ArmKernels(timed)})


def create_unmeasured(**fields):
    evidence = read_stored("recheck-safe")
    return replace(evidence, verdict=UNMEASURED_PASS, rounds=(), plans=(), **fields)


def create_comparison(result, gain, names=("M=1024", "M=4096"), **fields):
    return BaseComparison(
        COMMIT,
        result,
        interval=Interval(gain, gain - 0.01, gain + 0.01, 14),
        cases=tuple(Case(name, "ms") for name in names),
        case_results=tuple(
            CaseResult(name, gain + shift, gain + shift - 0.02, gain + shift + 0.02, 1.25, 0, 0)
            for name, shift in zip(names, (0.005, -0.005), strict=True)
        ),
        **fields,
    )


def create_outdated(cause="kernel-changed", gain=0.062):
    return OutdatedAcf(cause, "cd" * 32, "13.3", gain, (create_kernel(),))


@cache
def create_scenarios():
    """Return evidence for each way in which a target can end, by name."""
    carry_over = CarryOver("provenance", COMMIT, "e" * 24, 0.048)
    case_changes = {
        "added_cases": ("M=8192",),
        "removed_cases": ("M=64",),
        "renamed_cases": {"small": "M=128"},
    }
    failure = Failure(Reason.BUILD_FAILED, "`build` exited with status 2", "k.cu(3): error")
    limit = {"regression_limit": 0.1, "is_regression": True}
    return {
        "bound": create_bound_pass(),
        "unbound": replace(read_stored("pass"), unbound_reason="explicit-acf"),
        "carried-over": create_unmeasured(
            carry_over=carry_over, base_comparison=BaseComparison(COMMIT, "same-code")
        ),
        "outdated": create_unmeasured(
            outdated=create_outdated(), base_comparison=create_comparison("faster", 0.31)
        ),
        "partly-outdated": replace(
            read_stored("recheck-safe"), outdated=create_outdated("some-kernels-changed", 0.03)
        ),
        "compiler-missing": create_unmeasured(outdated=create_outdated("compiler-missing", 0.09)),
        "regression": create_unmeasured(
            outdated=create_outdated(),
            base_comparison=create_comparison("slower", -0.5, **limit, **case_changes),
        ),
        "slower": create_unmeasured(base_comparison=create_comparison("slower", -0.04)),
        "unchanged": create_unmeasured(base_comparison=create_comparison("unchanged", -0.001)),
        "base-inconclusive": create_unmeasured(
            base_comparison=create_comparison("inconclusive", 0.012, budget_spent=True)
        ),
        "base-failed": create_unmeasured(
            base_comparison=BaseComparison(COMMIT, "base-failed", failure=failure)
        ),
        "head-failed": create_unmeasured(
            base_comparison=BaseComparison(COMMIT, "head-failed", failure=failure)
        ),
        "no-common-case": create_unmeasured(
            base_comparison=BaseComparison(COMMIT, "no-common-case", **case_changes)
        ),
    }


def create_result(evidence, target="matmul"):
    return TargetResult(replace(evidence, target=target), delivery="committed")


def create_library(target_count):
    """Return each scenario and an error once, after carried-over passes up to `target_count`."""
    scenarios = create_scenarios()
    distinct = [*scenarios.values(), read_stored("baseline-fails")]
    padding = [scenarios["carried-over"]] * (target_count - len(distinct))
    return [
        create_result(evidence, f"gemm-{index}")
        for index, evidence in enumerate(padding + distinct)
    ]
