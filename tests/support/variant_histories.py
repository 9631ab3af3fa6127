"""Random histories of one kernel with variants on two GPUs, checking each successful status.

Runs are a matrix, one job, or a job on each GPU; a runner may be offline or have the other GPU.
`python -m tests.support.variant_histories COUNT [FIRST_SEED]` runs many.
"""

import json
import sys
from contextlib import contextmanager
from fnmatch import fnmatchcase

from tests.support.gpus import GPU_NAMES, simulate_gpu
from tests.support.histories import ACFS, BEST, LOSER, Contents, History, main
from tests.support.project import format_toml, make_config, make_results_csv

OUTPUT_DIRECTORY, NAMES = "tuning/a", ("x", "y", "z")
PLAIN = ""  # in place of a variant's name: the target has none
DIRECTORIES = [OUTPUT_DIRECTORY, *(f"{OUTPUT_DIRECTORY}/{name}" for name in NAMES)]
# The last matches both GPUs, so a pass on either applies to both.
FIRST_GPU, SECOND_GPU, BOTH_GPUS = ["Fake GPU 1*"], ["*GPU 2"], ["Fake GPU ?"]


def get_variant_directory(variant):
    return f"{OUTPUT_DIRECTORY}/{variant}".rstrip("/")


def list_allowed_gpus(globs):
    return [gpu for gpu in GPU_NAMES if any(fnmatchcase(gpu, glob) for glob in globs)]


class VariantContents(Contents):
    directories = DIRECTORIES
    paths = (
        *("acf-gate.toml", "src/a.json"),
        *(f"{directory}/{name}" for directory in DIRECTORIES for name in (*BEST, "r.csv")),
    )

    @property
    def variants(self):
        """The globs of each, by name."""
        tables = self.targets["a"].get("variants") or {PLAIN: self.targets["a"]}
        return {name: table["gpu"] for name, table in tables.items()}

    @property
    def owned(self):
        return list(map(get_variant_directory, self.variants))

    def get_globs(self, tuning):
        return self.variants[tuning.directory.removeprefix(OUTPUT_DIRECTORY).lstrip("/")]

    def get_provenance_globs(self, tuning):
        return json.loads(self.files.get(f"{tuning.directory}/best.provenance.json", "{}")).get(
            "gpus"
        )

    def is_valid(self, tuning):
        """Return whether `tuning` passes on every GPU that its variant allows."""
        if not self.is_owned(tuning) or tuning.knobs:
            return False
        globs = self.get_globs(tuning)
        is_correct = all(self.is_correct("a", tuning.name, gpu) for gpu in list_allowed_gpus(globs))
        return is_correct and self.get_provenance_globs(tuning) in (None, globs)

    def has_all_winners(self):
        return all(self._has_winner(*variant) for variant in self.variants.items())

    def _has_winner(self, variant, globs):
        listed = self.files.get(f"{get_variant_directory(variant)}/r.csv", "")
        names = [name for name, data in ACFS.items() if data.hex() in listed and name != LOSER]
        return all(
            any(self.is_correct("a", name, gpu) for name in names)
            for gpu in list_allowed_gpus(globs)
        )


class VariantHistory(History):
    contents_class = VariantContents

    def choose_initial_targets(self):
        return self.rng.choice(
            [{"x": FIRST_GPU, "y": SECOND_GPU}] * 4 + [{PLAIN: FIRST_GPU}, {"x": BOTH_GPUS}]
        )

    def run_first_job(self):
        names = self.read_contents(self.fake_github.get_tip("main")).variants
        self.fake_github.commit(dict(self._generate_candidates(name) for name in names))
        self.run_job("pull_request", "matrix", reliable=True)

    def build_settings(self, variants):
        sources = ["kernel.py", "src/a.json"] if self.has_narrow_sources else None
        text = make_config(candidates=None, sources=sources)
        text += f"[targets.a]\n{format_toml(output_dir=OUTPUT_DIRECTORY, trials=100)}"
        for name, globs in sorted(variants.items()):
            text += f"[targets.a.variants.{name}]\n" if name else ""
            text += format_toml(
                gpu=globs,
                runs_on=list_allowed_gpus(globs),
                candidates=f"{get_variant_directory(name)}/r.csv",
            )
        return {"acf-gate.toml": text}

    def edit_kernel(self, contents, _):
        name = self.rng.choice(
            [*(tuning.name for tuning in contents.tunings), self.rng.choice("ABC")]
        )
        faults = self.rng.choice([[], [[name, self.rng.choice([None, *GPU_NAMES])]]])
        return {"src/a.json": json.dumps({"faults": faults, "edit": self.rng.getrandbits(20)})}

    def _generate_candidates(self, variant):
        names = self.rng.sample("AABBCCD", self.rng.choice([1, 2]))
        return f"{get_variant_directory(variant)}/r.csv", make_results_csv(
            *(ACFS[name] for name in names)
        )

    def edit_candidates(self, contents, _):
        names = self.rng.sample(
            list(contents.variants), self.rng.randint(1, len(contents.variants))
        )
        return dict(map(self._generate_candidates, names))

    def edit_settings(self, contents, _):
        """Variants come, go, are renamed or change their GPUs. Files may be moved with them."""
        first, second = self.rng.choice(["xy", "xy", "yx", "xz"])
        sole_variant = {
            self.rng.choice([first, PLAIN]): self.rng.choice([FIRST_GPU, SECOND_GPU, BOTH_GPUS])
        }
        variants = self.rng.choice([{first: FIRST_GPU, second: SECOND_GPU}, sole_variant])
        files = self.build_settings(variants)
        removed, new = (
            contents.variants.keys() - variants.keys(),
            variants.keys() - contents.variants.keys(),
        )
        for old, name in zip(sorted(removed), sorted(new), strict=False):
            for file in (*BEST, "r.csv") if self.rng.random() < 0.7 else ():
                path = f"{get_variant_directory(old)}/{file}"
                files |= {
                    path: None,
                    f"{get_variant_directory(name)}/{file}": contents.files.get(path),
                }
        return files

    def edit_artifacts(self, contents, target):
        files = super().edit_artifacts(contents, target)
        paths = [path for path in contents.files if path.endswith("provenance.json")]
        if paths and self.rng.random() < 0.4:
            path, globs = (
                self.rng.choice(paths),
                self.rng.choice([FIRST_GPU, SECOND_GPU, BOTH_GPUS, []]),
            )
            return {path: json.dumps(json.loads(contents.files[path]) | {"gpus": globs}, indent=2)}
        return files

    def assert_recovery(self):
        """Assert that deleting only the invalid files makes a pull request succeed."""
        contents = self.read_contents(self.fake_github.get_tip("main"))
        invalid = [tuning.directory for tuning in contents.tunings if not contents.is_valid(tuning)]
        files = {f"{directory}/{name}": None for directory in invalid for name in BEST}
        self.event_log.append(f"a new pull request deletes {invalid}")
        self.close_pull()
        self.fake_github.commit(files | self.edit_documentation())
        self.run_job("pull_request", self.rng.choice(["matrix", "each"]), reliable=True)
        self.assert_invariant(
            self.fake_github.get_state() == "success", "a valid tree did not succeed"
        )

    @contextmanager
    def use_gpu(self, gpu):
        self.project.variables["HISTORY_GPU"] = gpu
        with simulate_gpu(gpu):
            yield

    def run_job(self, event, layout=None, reliable=False, **options):
        """Run the workflow once. If `reliable`, each runner is online with the expected GPU."""
        if event == "pull_request" and not self.is_open():
            self.event_log.append("closed for its conflict")
            return self.close_pull()
        fake_github, rng = self.fake_github, self.rng
        layout = layout or rng.choice(["matrix", "matrix", "each", "each", "one"])
        reliable = reliable or (layout != "one" and rng.random() < 0.7)
        fake_github.read_only = not reliable and rng.random() < 0.2
        options |= {"depth": 0, "ref": rng.choice(["head", "merge"])}
        head = options.get("sha") or fake_github.get_tip(
            "topic" if event == "pull_request" else "main"
        )
        contents = self.read_contents(
            fake_github.create_test_merge() if event == "pull_request" else head
        )
        self.event_log.append(
            f"{event} as {layout}, reliable {reliable}, read-only {fake_github.read_only}"
        )
        self.counts[layout] += 1

        def select_runner(shard):
            gpu = rng.choice(shard["runs-on"] if reliable else [*GPU_NAMES, None])
            self.event_log.append(f"  {shard['target']} on {gpu}")
            return gpu and self.use_gpu(gpu)

        if layout == "matrix":
            self.run_and_check(self.runner.run_matrix(event, select_runner, **options), event)
        else:
            gpus = [gpu for gpu in GPU_NAMES if not reliable or has_variant_for_gpu(contents, gpu)]
            rng.shuffle(gpus)
            for gpu in gpus[: 1 if layout == "one" else None]:
                # After a commit of the gate, the workflow runs again on the new head.
                if event == "pull_request" and not self.is_open():
                    return None
                with self.use_gpu(gpu):
                    self.run_and_check(self.runner.create_job(event, **options), event, gpu)

        is_valid = reliable and all(map(contents.is_valid, contents.tunings))
        if is_valid and event != "pull_request":
            self.assert_invariant(
                fake_github.get_state(head) == "success", "a valid tree did not succeed"
            )
        elif is_valid and contents.has_all_winners():
            self.assert_invariant(
                fake_github.get_state() in ("success", "pending"), "a valid tree failed"
            )
        return None

    def run_and_check(self, job, event, gpu=None):
        """Run `job`, and check each commit that it reports as successful."""
        fake_github, earlier = self.fake_github, len(self.fake_github.posted)
        job.run()
        posted = [
            status for status in fake_github.posted[earlier:] if status["context"] == "acf-gate"
        ]
        reported = [(status["state"], status["description"]) for status in posted]
        self.event_log.append(f"  on {gpu}: exit {job.status} {reported} {job.summary:.300}")
        self.counts.update(["jobs", f"exit {job.status}"])
        self.counts["left to another GPU"] += any(
            "waiting for a job" in text for _, text in reported
        )
        self.assert_success_is_valid(job, event, posted)

    def assert_artifacts_passed(self, contents):
        checked, loading = (
            self.read_check_records(),
            [tuning for tuning in contents.tunings if tuning.loads],
        )
        for tuning in loading:
            self.assert_invariant(
                contents.is_owned(tuning), f"success, but no target owns {tuning}"
            )
            loads_on = list_allowed_gpus(contents.get_provenance_globs(tuning) or [tuning.gpu])
            is_allowed = set(loads_on) <= set(list_allowed_gpus(contents.get_globs(tuning)))
            self.assert_invariant(
                is_allowed, f"success, but loads on a GPU that it is not for: {tuning}"
            )
            fields = [
                ["a", tuning.name, tuning.knobs, contents.read_source("a"), 100, gpu]
                for gpu in loads_on
            ]
            self.assert_invariant(
                any(map(checked.__contains__, fields)), f"success, but never checked: {fields}"
            )
        self.counts[f"success with {len(loading)} ACFs"] += 1


def has_variant_for_gpu(contents, gpu):
    return any(gpu in list_allowed_gpus(globs) for globs in contents.variants.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:], history_class=VariantHistory))
