"""Preparing and screening the further candidates of a run from the baseline's PTX.

A finalist is still rebuilt from empty caches, so no verdict of a pass rests on this path.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from validator.evaluation.assembler import Assembler, Assembly
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.warm_arm import WarmArm
from validator.model.arms import BASELINE, Candidate
from validator.model.reasons import Failure, Reason
from validator.model.samples import ProcessResult
from validator.settings.fields import INITIAL_ROW_COUNT


class Screener:
    """Spares builds for all but the first candidates, whose builds show what the project does."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._warm_arm = evaluator, WarmArm(evaluator)
        self._new_arms: list[str] = []
        self._unassembled: list[Candidate] = []
        self._labels = {BASELINE: "the baseline"}  # of the first arm with each `code_id`
        self.assemblies: dict[str, Assembly | Failure] = {}  # of the arms that need no build

    def add_candidates(self, candidates: Sequence[Candidate]) -> None:
        """Add to `assemblies` those of `candidates` that `evaluate_arm` can take."""
        evaluator, settings = self._evaluator, self._evaluator.settings
        self._unassembled += candidates
        self._new_arms += [item.arm.id for item in candidates if item.arm.role == "candidate"]
        further_arms = set(self._new_arms[INITIAL_ROW_COUNT:])
        if not further_arms or evaluator.spec.unbound_reason or evaluator.recheck_provenance:
            return
        pending = sorted(self._unassembled, key=lambda item: item.arm.id in further_arms)
        self._unassembled = []
        units, ptxas = evaluator.select_kernels().units, evaluator.toolchain.ptxas
        assembler = Assembler.create(units, ptxas, evaluator.scratch, settings.timeout)
        with ThreadPoolExecutor(settings.build_jobs or os.process_cpu_count()) as pool:
            assemblies = list(pool.map(assembler.assemble, pending))
        for candidate, assembly in zip(pending, assemblies, strict=True):
            if isinstance(assembly, Assembly):
                label = self._labels.get(assembly.code_id)
                self._labels.setdefault(assembly.code_id, candidate.arm.label)
                if label:
                    message = f"Its machine code is the same as that of {label}."
                    assembly = Failure(Reason.NO_EFFECT, message)
                elif evaluator.spec.unverified_inputs or not self._warm_arm.accepts(assembly):
                    continue
            if assembly and candidate.arm.id in further_arms:
                self.assemblies[candidate.arm.id] = assembly

    def evaluate_arm(self, arm_id: str, with_check: bool) -> ProcessResult | None:
        """Return the result of an arm that has no build, or None if it needs one."""
        assembly = self.assemblies.get(arm_id)
        if not assembly or arm_id in self._evaluator.builds:
            return None
        if isinstance(assembly, Failure):
            return ProcessResult(arm_id, failure=assembly)
        return self._warm_arm.evaluate(arm_id, assembly, with_check)
