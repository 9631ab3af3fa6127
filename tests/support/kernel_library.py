"""A repository of scripted kernels whose ACFs are bound, on a simulated runner."""

import json
from collections import Counter, defaultdict

from tests.support.histories import ACFS
from tests.support.project import format_toml, make_config, make_results_csv
from tests.support.scripted_compiler import KERNEL_SOURCE, create_toolkit


class KernelLibrary:
    def __init__(self, runner):
        self.runner, self.variables = runner, runner.project.variables
        self._call_count = 0
        self.select_toolkit("14.0.1")

    def select_toolkit(self, version):
        self.variables |= create_toolkit(self.runner.project.parent_directory, version)

    @staticmethod
    def format_config(names, **settings):
        return make_config(candidates=None, **settings) + "".join(
            f"[targets.{name}]\n"
            + format_toml(candidates=f"tuning/{name}/r.csv", sources=[f"src/{name}.json"])
            for name in names
        )

    @staticmethod
    def edit_kernel(name, microseconds):
        return {f"src/{name}.json": json.dumps({"kernels": {"x": microseconds}, "comment": 0})}

    @staticmethod
    def create_candidates(name, acf="A"):
        return {f"tuning/{name}/r.csv": make_results_csv(ACFS[acf])}

    def create_files(self, *names, **settings):
        files = {"kernel.py": KERNEL_SOURCE, "requirements.txt": "triton==3.9.0"}
        for name in names:
            files |= self.edit_kernel(name, 100)
        return files | {"acf-gate.toml": self.format_config(names, **settings)}

    def publish(self, *names, **settings):
        """Merge a pull request that adds the targets `names`, each with a winner."""
        self.runner.fake_github.commit(self.create_files(*names, **settings), "main")
        files = {}
        for name in names:
            files |= self.create_candidates(name)
        self.runner.fake_github.commit(files)
        job = self.run()
        assert job.outputs["commit"], job.log
        self.runner.fake_github.merge()

    def run(self, *event, **options):
        self._call_count = len(self.runner.project.read_calls(None))
        return self.runner.run(*event, **options)

    def count_commands(self):
        """Return the last job's processes, by target and step."""
        counts = defaultdict(Counter)
        for call in self.runner.project.read_calls(None)[self._call_count :]:
            counts[call["target"]][call["step"]] += 1
        return counts
