"""A project whose commands launch real Triton kernels on the stand-in driver.

The modelled time of a launch comes from the stand-in ACF and the ptxas that its cubin records.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from tests.support.project import REPOSITORY
from tests.support.scripted import simulate_process
from tests.support.toolkit import create_stand_in_toolkit
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.recorder import EvidenceRecorder
from validator.evaluation.rounds import RoundRunner
from validator.evaluation.targets import select_single_target
from validator.model.arms import Candidate
from validator.settings.load import Options
from validator.storage.evidence import create_evidence

MODEL = """\
import json, os, random, re, sys
from stand_in_triton import *

def read_acf(cubin):
    match = re.search(rb"-apply-controls ([^ ]+)", cubin)
    return json.load(open(match[1])) if match else {}

def report_time(*cubins):
    level = 1 + random.gauss(0, 0.002)
    for cubin in cubins:
        level /= read_acf(cubin).get("speedup", 1)
        if b"release 13.3" in cubin:
            level *= float(os.environ.get("SLOWDOWN_13_3", 1))
    samples = [level * (1 + random.gauss(0, 0.003)) for _ in range(100)]
    print(json.dumps({"case": "only", "unit": "ms", "samples": samples}))

def verify(block):
    if block in read_acf(launch(block)).get("wrong_at", ()):
        sys.exit("wrong result")

knobs = json.loads(os.environ.get("ACF_GATE_PARAMS", "{}"))
"""


def write_triton_project(project, benchmark, check, /, **settings):
    """Write commands that run the Python `benchmark` and `check`. Return the stand-in ptxas."""
    toolkit = project.parent_directory / "toolkit"
    ptxas = (
        str(toolkit / "bin/ptxas") if toolkit.exists() else create_stand_in_toolkit(toolkit.parent)
    )
    shutil.copy(Path(__file__).with_name("stand_in_triton.py"), project.root)
    shutil.copy(REPOSITORY / "templates/acf_loader.py", project.root)
    project.write(
        {
            "model.py": MODEL,
            "bench.py": f"from model import *\n{benchmark}\n",
            "check.py": f"from model import *\n{check}\n",
        }
    )
    project.variables["PATH"] = f"{toolkit}/bin:{os.environ['PATH']}"
    commands = {"benchmark": f"{sys.executable} bench.py", "check": f"{sys.executable} check.py"}
    project.configure(**commands | settings)
    return ptxas


def read_provenance(project):
    return json.loads(project.published_files["best.provenance.json"])


def run_first_round(project, *inputs, role="candidate", **evaluator_options):
    """Build, benchmark and check `inputs`, each an ACF or (knobs, ACF), without confirming any.

    Return the evidence, and each candidate's rejection reason and kernels.
    """
    pairs = [item if isinstance(item, tuple) else (None, item) for item in inputs]
    candidates = [Candidate.create(acf, knobs, "test", role=role) for knobs, acf in pairs]
    with simulate_process(project.root, project.environment):
        target = select_single_target(project.root, Options({}, "", [], before_search=True))
        recorder = EvidenceRecorder(create_evidence(target), lambda _: None)
        with Evaluator(project.root, target, **evaluator_options) as evaluator:
            rounds = RoundRunner(evaluator, recorder, candidates)
            results = rounds.record_first_round().processes[1:]
    evidence = recorder.evidence
    reasons = [result.failure and result.failure.reason for result in results]
    return evidence, reasons, [evidence.kernels.get(result.arm) for result in results]
