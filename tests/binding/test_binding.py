"""The gate's wrapper and launch observer, with real Triton and nvcc."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from tests.support.binding import ACF, OTHER_ACF, Workspace, hash_acf, read_machine_code
from validator.binding.assembly import assemble_unit, read_resource_usage
from validator.binding.compile_log import CompileLog, read_compile_log
from validator.binding.wrapper import Binding, create_arm_variables, create_log_variables
from validator.compilation.kernel_selection import CommandTrace, select_kernels
from validator.errors import GateError
from validator.model.kernels import BoundKernel


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def create_command(source):
    return [sys.executable, "-c", f"from stand_in_triton import *; {source}"]


def get_usages(log):
    return {unit.constants["BLOCK"]: unit.usage for unit in log.units}


def test_only_kernels_that_both_commands_launch_are_bound(workspace):
    warmup = "scale_kernel.warmup(triton.MockTensor(tl.float32), BLOCK=512, grid=(1,))"
    timed = workspace.run_arm("arm", create_command("launch(128); launch(256); launch(512)"))
    checked = workspace.run_arm(
        "arm", create_command(f"autotune(128, 256); {warmup}")
    )  # warm cache
    assert get_usages(checked) == {"128": "autotuned", "256": "launched", "512": "compiled"}
    traces = (CompileLog(), CommandTrace(timed), CommandTrace(checked))
    selection = select_kernels(*traces)
    unchecked = [unit for unit in selection.timed if unit not in selection.bound]
    (unit,) = selection.bound
    assert unit.describe() == "scale_kernel (BLOCK=256, num_warps=4, num_stages=3)"
    assert {unit.constants["BLOCK"] for unit in unchecked} == {"128", "512"}
    assert select_kernels(*traces, ["other*"]).bound == ()
    assert BoundKernel.from_json(unit.kernel.to_json()) == unit.kernel

    # The project's own call applies the other target, and leaves the gated one to the arm.
    other, stale = unchecked
    workspace.publish("tuning/other", OTHER_ACF, [other.kernel])
    workspace.publish("tuning/gated", OTHER_ACF, [stale.kernel])
    source = "import acf_loader; acf_loader.install('tuning'); [launch(n) for n in (128, 256, 512)]"
    tuned = workspace.run_arm("candidate", create_command(source), ACF, [unit.kernel])
    targets = {item.kernel: item.applied_target for item in tuned.units}
    assert targets == {unit.kernel: "gated", other.kernel: "other", stale.kernel: ""}
    assert tuned.unwrapped_kernels == ()
    usage = read_resource_usage(unit)["scale_kernel"]
    assert usage.register_count > 0 and usage.spill_store_bytes == 0


FORK_SERVER = """
import json, os, sys, stand_in_triton
for variables in json.loads(sys.argv[1]):
    if not os.fork():
        os.environ.update(variables)
        stand_in_triton.launch(128)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_children_of_a_fork_server_use_their_own_arm(workspace):
    root, environment = workspace.root, workspace.environment
    (unit,) = workspace.run_arm("first", create_command("launch(128)")).units
    bindings = {
        "baseline": None,
        "tuned": Binding("t", ACF, workspace.ptxas, "13.3", [unit.kernel]),
    }
    arms = [
        create_arm_variables(root / name, environment, binding)
        | create_log_variables(root / f"{name}.log")
        for name, binding in bindings.items()
    ]
    # In the last child, Triton's variables bypass the wrapper.
    unwrapped = dict.fromkeys(("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"), workspace.ptxas)
    arms.append(arms[0] | unwrapped | create_log_variables(root / "unwrapped.log"))
    workspace.run(sys.executable, "-c", FORK_SERVER, json.dumps(arms), **arms[0])
    for name, expected in {"baseline": "", "tuned": "t"}.items():
        (actual,) = read_compile_log(root / name, root / f"{name}.log").units
        assert (actual.usage, actual.applied_target) == ("launched", expected)
    log = read_compile_log(root / "baseline", root / "unwrapped.log")
    assert (log.units, log.unwrapped_kernels) == ((), ("scale_kernel",))


SPILLING_SOURCE = """
namespace { __global__ void k(float* x) {
  __shared__ float tile[1024]; float v[48];
  for (int i = 0; i < 48; ++i) v[i] = x[i];
  tile[threadIdx.x] = v[0]; __syncthreads();
  for (int i = 0; i < 48; ++i) x[i] = v[47 - i] * tile[i];
} }
void* get_kernel() { return (void*)k; }
"""


def test_a_saved_unit_is_assembled_again_and_served_without_ptxas(workspace):
    root = workspace.root
    (root / "k.cu").write_text(SPILLING_SOURCE)
    command = "nvcc -arch=sm_90 -maxrregcount=24 -cubin k.cu -o k.cubin".split()
    (unit,) = workspace.run_arm("baseline", command).units
    (before,) = read_resource_usage(unit).values()
    assert before.register_count == 24 and before.shared_bytes >= 4096
    assert before.spill_store_bytes > 0 and before.stack_bytes > 0
    trace = CommandTrace(CompileLog())
    assert select_kernels(CompileLog((unit,)), trace, trace).bound == (unit,)

    acf_path = root / f"{hash_acf(ACF)}.acf"
    acf_path.write_bytes(ACF)
    tuned = assemble_unit(unit, acf_path, workspace.ptxas, "13.3", root / "tuned.cubin", 120)
    (after,) = read_resource_usage(tuned).values()
    assert after.instruction_count > before.instruction_count > 96
    (wrapped,) = workspace.run_arm("wrapped", command, ACF, [unit.kernel]).units
    assert read_machine_code(wrapped.cubin_path) == read_machine_code(tuned.cubin_path)

    cubins = {unit.cubin_key: tuned.cubin_path}
    workspace.run_arm("served", command, b"invalid", [unit.kernel], cubins)
    assert (root / "k.cubin").read_bytes() == tuned.cubin_path.read_bytes()
    with pytest.raises(AssertionError, match="controls file"):
        workspace.run_arm("invalid", command, b"invalid", [unit.kernel])
    with pytest.raises(GateError) as error:
        invalid_unit = replace(unit, options=("-arch=sm_1",))
        assemble_unit(invalid_unit, acf_path, workspace.ptxas, "13.3", root / "x.cubin", 120)
    assert error.value.code == "assembly-failed"


def test_a_cache_that_outlives_an_arm_serves_no_cubin_to_its_rebuild(tmp_path):
    workspace = Workspace(tmp_path)  # its TRITON_CACHE_DIR is fixed
    command = [sys.executable, "-c", "from stand_in_triton import launch; launch(128)"]
    for _ in range(2):
        assert [unit.usage for unit in workspace.run_arm("arm", command).units] == ["launched"]
        shutil.rmtree(tmp_path / "arm")
