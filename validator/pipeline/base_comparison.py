"""Building a change's base beside its head, and timing the two in pairs."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

from validator.compilation.sandbox import find_environments
from validator.decision.strategy.base_comparison import run_comparison
from validator.errors import GateError, describe_error
from validator.evaluation.baseline import BaselineError
from validator.github.digests import compute_settings_digest
from validator.model.base_comparison import BASE, HEAD, BaseComparison
from validator.model.observation import CodeObservation
from validator.model.progress import Progress
from validator.model.reasons import Failure, Reason
from validator.model.rules import Rules
from validator.model.samples import Case, Floats, ProcessResult, Round, RoundRequest
from validator.pipeline.production import LockedMachine, ProductionBuild
from validator.pipeline.target_run import BaseCommit, TargetRun
from validator.readers.units import get_conversion_factor
from validator.settings.fields import Target


@dataclass(eq=False)
class BaseBuild:
    """The base of `run`, which is built at most once, and lives as long as `resources`."""

    run: TargetRun
    base: BaseCommit
    machine: LockedMachine
    resources: ExitStack
    observation: CodeObservation | None = field(default=None, init=False)
    failure: Failure | None = field(default=None, init=False)

    def observe_code(self) -> None:
        """Set `observation`, or `failure` if the base cannot be built or benchmarked."""
        base = self.base
        try:
            opened = self.machine.open_build(self._create_target(), base.published)
            self._build = build = self.resources.enter_context(opened)
            # A snapshot of the same root keeps untracked inputs and editable installs working.
            directory = build.evaluator.scratch / "base"
            paths = base.clone.export_differences(base.commit, directory)
            build.evaluator.builder.snapshot.replace_files(paths, directory)
            build.run_benchmark()
        except BaselineError as error:
            self.failure = error.failure
        except GateError as error:
            self.machine.gpu.require_healthy()
            if error.code in ("disk-full", "gpu-interference"):  # no fault of the base
                raise
            self.failure = Failure(Reason.BUILD_FAILED, *describe_error(error))
        else:
            digest = compute_settings_digest(base.target.settings)
            self.observation = replace(build.create_observation(), settings_digest=digest)
            self.failure = self.observation.failure

    def _create_target(self) -> Target:
        """Return the base's target. If it needs its own `setup`, that runs in its sandbox."""
        settings = self.base.target.settings
        build = settings.build
        if settings.setup and (
            settings.setup != self.run.target.settings.setup or _is_tree_installed(self.run)
        ):
            build = f"(\n{settings.setup}\n)\n{build}"
        return replace(self.base.target, settings=replace(settings, setup="", build=build))

    def compare_head(
        self, head: ProductionBuild, observation: CodeObservation, rules: Rules, start_time: float
    ) -> BaseComparison:
        """Return the comparison with `head`, whose budget began at the monotonic `start_time`."""
        comparison = BaseComparison(
            self.base.commit,
            "same-code",
            self.run.target_count,
            self.run.target.settings.fail_on_regression,
            base_observation=self.observation,
        )
        if failure := observation.blocking_failure:
            return replace(comparison, result="head-failed", failure=failure)
        if self.failure:
            return replace(comparison, result="base-failed", failure=self.failure)
        if not self.observation or observation.has_same_code(self.observation):
            return comparison
        comparison = match_cases(comparison, self._build.cases, head.cases)
        if not comparison.cases:
            return replace(comparison, result="no-common-case")
        builds = {BASE: self._build, HEAD: head}
        process_count = 0

        def measure_round(request: RoundRequest) -> Round:
            nonlocal process_count
            for arm in request.arms:  # no build may separate the two processes of a pair
                builds[arm].refresh_build()
            results = []
            for index, arm in enumerate(request.arms):
                counts = process_count, request.remaining_process_count - index
                self.machine.progress_callback(
                    Progress(self.run.target.name, "comparing with the base", *counts)
                )
                process_count += 1
                result = replace(builds[arm].measure_process(), arm=arm)
                results.append(select_samples(result, builds[arm].cases, comparison.cases))
            return Round(request.phase, tuple(results), time.monotonic() - start_time)

        return run_comparison(comparison, rules, measure_round, time.monotonic() - start_time)


def _is_tree_installed(run: TargetRun) -> bool:
    """Return whether an environment has a copy of the head's code, as `pip install .` makes."""
    settings = run.target.settings
    commands = (settings.setup, settings.build, settings.benchmark, settings.check)
    for environment in find_environments(run.root, commands, os.environ):
        for path in environment.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
            origin = json.loads(path.read_bytes())
            is_copy = not origin.get("dir_info", {}).get("editable")
            if is_copy and Path(unquote(urlsplit(origin["url"]).path)).is_relative_to(
                run.root.resolve()
            ):
                return True
    return False


def match_cases(
    comparison: BaseComparison, base_cases: Sequence[Case], head_cases: Sequence[Case]
) -> BaseComparison:
    """Return `comparison` with the cases that both sides time, and the names of the others.

    If as many names are new as are gone, they are paired in order as renames.
    """
    base_by_name = {case.name: case for case in base_cases}
    common = {
        case.name: replace(case, held_out=False)
        for case in head_cases
        if (other := base_by_name.get(case.name))
        and other.higher_is_better == case.higher_is_better
        and get_conversion_factor(other.unit, case.unit)
    }
    removed, added = (
        [case.name for case in cases if case.name not in common]
        for cases in (base_cases, head_cases)
    )
    comparison = replace(comparison, cases=tuple(common.values()))
    if len(removed) == len(added) and base_by_name.keys().isdisjoint(added):
        return replace(comparison, renamed_cases=dict(zip(removed, added, strict=True)))
    return replace(comparison, added_cases=tuple(added), removed_cases=tuple(removed))


def select_samples(
    result: ProcessResult, own_cases: Sequence[Case], common_cases: Sequence[Case]
) -> ProcessResult:
    """Return `result` with only the samples of `common_cases`, in their order and units."""
    if result.failure:
        return result
    remaining = iter(result.samples)
    own = {
        case.name: (case.unit, list(islice(remaining, count)))
        for case, count in zip(own_cases, result.sample_counts, strict=True)
    }
    samples, counts = list[float](), []
    for case in common_cases:
        unit, values = own[case.name]
        factor = get_conversion_factor(unit, case.unit) or 1
        samples += [value * factor for value in values]
        counts.append(len(values))
    return replace(result, sample_counts=tuple(counts), samples=Floats(samples))
