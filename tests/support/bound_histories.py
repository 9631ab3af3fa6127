"""Random histories of bound and unbound targets, audited through the real production loader.

Promise 3: whatever production applies from a green commit has passed for that compiled code, GPU
and compiler. `python -m tests.support.bound_histories COUNT [FIRST_SEED]` runs many.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from unittest import mock

from tests.support import histories
from tests.support.gpus import GPU_NAMES, simulate_gpu
from tests.support.histories import BEST, PATHS, Contents, History
from tests.support.project import REPOSITORY, format_toml, make_config, make_results_csv
from tests.support.scripted_compiler import (
    KERNEL_SOURCE,
    Code,
    compile_target,
    compute_time,
    create_toolkit,
    get_fault,
)

GPU = GPU_NAMES[0]
TOOLKITS = ("14.0.1", "14.0.2", "14.1.0")  # no real ptxas on this machine has these releases
TRITONS = ("3.9.0", "3.9.1", "4.0.0")
LOADER_PATH = "service/acf_loader.py"
LOADER = (REPOSITORY / "templates/acf_loader.py").read_text()
LEGACY_LOADER = (REPOSITORY / "tests/stored/1/acf_loader.py").read_text()
MIN_TIMED_PROCESSES = 4  # more than the cheap checks that a job runs on one target
REGRESSION_LIMIT = 0.3

compile_loader = cache(lambda source: compile(source, "acf_loader.py", "exec"))


class BoundContents(Contents):
    paths = (*PATHS, "requirements.txt", LOADER_PATH)

    @property
    def has_legacy_loader(self):
        return LOADER_PATH in self.files

    @property
    def code_files(self):
        return tuple(item for item in self.files.items() if not item[0].startswith("tuning/"))

    def run_production(self, variables):
        """Return the `Code` of each target's kernels, as the tree's loader has them compiled."""
        source = LEGACY_LOADER if self.has_legacy_loader else LOADER
        loader = {"__name__": "acf_loader", "__file__": str(REPOSITORY / "templates/acf_loader.py")}
        with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
            root = Path(directory)
            for path, text in self.files.items():
                if Path(path).name in BEST:
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    (root / path).write_text(text)
            environment = variables | {"PATH": os.environ["PATH"], "XDG_CACHE_HOME": directory}
            with (
                mock.patch.object(os, "environ", environment),
                mock.patch.object(tempfile, "tempdir", directory),
            ):
                exec(compile_loader(source), loader)
                if not self.has_legacy_loader:
                    loader["install"](root / "tuning", gpu=GPU)
                return {name: self._compile(name, loader, root) for name in self.targets}

    def _compile(self, name, loader, root):
        source, acf_path = self.read_source(name), ""
        if self.has_legacy_loader or source["is_explicit"]:
            acf_path = loader["load"](name, root / "tuning" / name, triton=True, gpu=GPU).path
        triton = self.files["requirements.txt"].removeprefix("triton==")
        return compile_target(name, source, triton, os.environ, acf_path)


class BoundHistory(History):
    """Target `a` is bound. Target `b` may pass ACF_FILE to the compiler itself, and is unbound."""

    contents_class = BoundContents

    def create_sources(self):
        self.is_explicit = {"a": False, "b": self.rng.random() < 0.3}
        self.project.variables["FAULT_SEED"] = str(self.rng.getrandbits(30))
        self.has_legacy_edits = self.rng.random() < 0.3
        self.validated_codes, self.observed_builds = set(), defaultdict(set)
        self.select_toolkit(TOOLKITS[0])
        files = {"kernel.py": KERNEL_SOURCE, "requirements.txt": f"triton=={TRITONS[0]}"}
        for name, is_explicit in self.is_explicit.items():
            kernels = dict.fromkeys(self.rng.choice(["x", "xy"]), 100)
            source = {"kernels": kernels, "comment": 0, "is_explicit": is_explicit}
            files[f"src/{name}.json"] = json.dumps(source)
        return files

    def select_toolkit(self, version):
        self.toolkit = version
        self.toolkit_variables = create_toolkit(self.project.parent_directory, version)
        self.project.variables |= self.toolkit_variables

    def choose_initial_targets(self):
        names = "ab" if self.is_explicit["b"] or self.rng.random() < 0.3 else "a"
        return {name: {"output-dir": f"tuning/{name}"} for name in names}

    def build_settings(self, targets):
        text = make_config(candidates=None, fail_on_regression=f"{REGRESSION_LIMIT:.0%}")
        for name, overrides in targets.items():
            # An unbound target's pass is reused on `sources`, which must then be complete.
            sources = [f"src/{name}.json", *["requirements.txt"] * self.is_explicit[name]]
            overrides = overrides | {"candidates": f"tuning/{name}/r.csv"}
            overrides["sources"] = sources if self.has_narrow_sources else None
            text += f"[targets.{name}]\n{format_toml(**overrides)}"
        return {"acf-gate.toml": text}

    def run_first_job(self):
        self.commit_edits("topic", self.add_candidates)
        self.run_job("pull_request")

    # Edits.

    def weigh_edits(self):
        return {
            self.edit_kernel: 4,
            self.edit_comment: 3,
            self.edit_triton: 3,
            self.edit_candidates: 2,
            self.edit_binding: 1,
            self.remove_artifacts: 0.5,
            self.edit_loader: 4 * self.has_legacy_edits,
            self.edit_documentation: 2,
        }

    def add_candidates(self, contents, _):
        text = make_results_csv(histories.ACFS[self.rng.choice("AB")])
        return {f"tuning/{target}/r.csv": text for target in contents.targets}

    def edit_kernel(self, contents, target):
        source = contents.read_source(target)
        entry = self.rng.choice([*source["kernels"].keys(), *source["kernels"], "z"])
        source["kernels"][entry] = self.rng.choice([100, 100, 101, 102, 300])
        source["unchecked"] = [] if source["is_explicit"] else ["z"]
        return {f"src/{target}.json": json.dumps(source)}

    def edit_comment(self, contents, target):
        source = contents.read_source(target) | {"comment": self.rng.getrandbits(20)}
        return {f"src/{target}.json": json.dumps(source)}

    def edit_triton(self, *_):
        return {"requirements.txt": f"triton=={self.rng.choice(TRITONS)}"}

    def edit_loader(self, contents, _):
        return {LOADER_PATH: None if contents.has_legacy_loader else LEGACY_LOADER}

    def edit_binding(self, contents, target):
        """Replace the ACF by hand, with a provenance that has its hash."""
        path = f"tuning/{target}/best.provenance.json"
        if path not in contents.files:
            return self.edit_comment(contents, target)
        data = self.rng.choice(list(histories.ACFS.values()))
        fields = json.loads(contents.files[path]) | {"sha256": hashlib.sha256(data).hexdigest()}
        return {path: json.dumps(fields), f"tuning/{target}/best.acf": data}

    def remove_artifacts(self, _, target):
        return {f"tuning/{target}/{name}": None for name in BEST}

    # Steps.

    def weigh_steps(self):
        return super().weigh_steps() | {self.upgrade_compiler: 3, self.run_schedule: 1}

    def revert_main(self):
        """Revert a new edit, since reverting the first merge would leave no ACF to audit."""
        before = self.fake_github.get_tip("main")
        self.commit_edits("main", self.rng.choice([self.edit_kernel, self.edit_triton]))
        self.run_push_jobs(before)
        super().revert_main()

    def upgrade_compiler(self):
        self.select_toolkit(self.rng.choice(TOOLKITS))
        self.event_log.append(f"the runner and production have ptxas {self.toolkit}")
        self.rng.choice([self.push_topic, self.push_topic, self.run_schedule])()

    def assert_recovery(self):
        """Assert that a pull request that only removes the ACFs succeeds."""
        contents = self.read_contents(self.fake_github.get_tip("main"))
        self.close_pull()
        files = self.remove_artifacts(contents, "a") | self.remove_artifacts(contents, "b")
        self.fake_github.commit(files | self.edit_documentation())
        self.run_job("pull_request")
        self.assert_invariant(self.fake_github.get_state() == "success", "a removal failed")

    # Jobs and invariants.

    def run_job(self, event, **options):
        fake_github = self.fake_github
        if event == "pull_request" and not self.is_open():
            self.event_log.append("closed for its conflict")
            return self.close_pull()
        base = options.get("before") or (event != "schedule" and fake_github.get_tip("main"))
        status_count, call_count = len(fake_github.posted), len(self.project.read_calls(None))
        with simulate_gpu(GPU):
            is_matrix = self.rng.random() < 0.2
            job = (self.runner.run_matrix if is_matrix else self.runner.create_job)(
                event, **options
            )
            job.run()
        posted = fake_github.posted[status_count:]
        reported = [
            (status["context"], status["description"])
            for status in posted
            if status["state"] != "pending"
        ]
        self.event_log.append(f"{event}, matrix {is_matrix}: exit {job.status} {reported}")
        self.counts.update(["jobs", f"exit {job.status}", *["matrix"] * is_matrix])
        results = json.loads(job.outputs["results"])
        for result in results:
            self.counts.update(filter(None, (result["outdated"], result["base"])))
            self.counts["carried over"] += result["carried_over"]

        self.record_processes(
            self.project.read_calls(None)[call_count:], self.read_contents(job.tested_commit)
        )
        self.assert_success_is_valid(
            job, event, [row for row in posted if row["context"] == "acf-gate"]
        )
        if base:
            self.assert_verdict_matches_change(job, event, self.read_contents(base))
        shutil.rmtree(job.directory)
        return None

    def record_processes(self, calls, contents):
        """Record what one job's commands ran, and the code that they both timed and checked."""
        runs = Counter((call["step"], Code(*code)) for call in calls for code in call["codes"])
        self.validated_codes |= {
            code
            for _, code in runs
            if runs["check", code] and runs["benchmark", code] >= MIN_TIMED_PROCESSES
        }
        for target in {call["target"] for call in calls}:
            self.observed_builds[target, contents.code_files].add(self.toolkit)

    def assert_artifacts_passed(self, contents):
        """Assert promise 3, from what the commands themselves recorded."""
        for target, codes in contents.run_production(self.toolkit_variables).items():
            tuned = [code for code in codes if code.acf]
            # After a patch upgrade, a pass for an identical tree is reused until the schedule runs.
            builds = (
                TOOLKITS
                if self.is_explicit[target]
                else self.observed_builds[target, contents.code_files]
            )
            problems = [
                self._find_problem([code._replace(compiler=build) for code in tuned])
                for build in {self.toolkit, *builds}
                if build[:4] == self.toolkit[:4]
            ]
            self.assert_invariant(not all(problems), f"success, but {problems}")
            self.counts["success with an ACF"] += bool(tuned)
            self.counts["success with a legacy loader"] += bool(
                tuned and contents.has_legacy_loader
            )
            self.counts["success with an unbound ACF"] += bool(tuned and self.is_explicit[target])

    def _find_problem(self, codes):
        for code in codes:
            if code not in self.validated_codes:
                return f"never validated: {code}"
            if fault := get_fault(code, self.project.variables["FAULT_SEED"]):
                return f"{fault}: {code}"
        return ""

    def assert_verdict_matches_change(self, job, event, base):
        """Assert that a large slowdown fails, and that a change with no fault succeeds."""
        head, fault_seed = (
            self.read_contents(job.tested_commit),
            self.project.variables["FAULT_SEED"],
        )
        edited = {path for path in head.paths if head.files.get(path) != base.files.get(path)}
        if (
            head.has_legacy_loader
            or base.has_legacy_loader
            or any(path.startswith("tuning/") for path in edited)
        ):
            return
        before, after = (tree.run_production(self.toolkit_variables) for tree in (base, head))
        if any(
            get_fault(code, fault_seed)
            for codes in (*before.values(), *after.values())
            for code in codes
        ):
            return
        slowdown = (
            max(compute_time(after[name], "") / compute_time(before[name], "") for name in after)
            - 1
        )
        if slowdown > 2 * REGRESSION_LIMIT:
            self.assert_invariant(job.status, f"success, but {slowdown:.0%} slower")
            self.counts["regressions"] += 1
        # An unbound ACF for another compiler release is an error, as it may still be applied.
        elif slowdown < REGRESSION_LIMIT - 0.05 and not self.is_explicit["b"]:
            self.assert_invariant(not job.status, f"a valid tree failed\n{job.summary:.1000}")


if __name__ == "__main__":
    sys.exit(histories.main(*sys.argv[1:3], history_class=BoundHistory))
