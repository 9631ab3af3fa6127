"""The PTX hash, on the output of real compilers."""

import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.toolkit import CUDA
from validator.templates import acf_loader

CUDA_SOURCE = """\
#include <cassert>
#include <cstdio>
namespace ns2 { namespace {
__device__ int table[4] = {1, 2, 3, 4};
__global__ void hidden(float* x) { assert(x[3] > 0); x[0] *= table[threadIdx.x]; }
} }
static __device__ float factor = 2.f;
static __device__ __noinline__ float scale(float a) { return a * factor; }
static __global__ void k(float* x) {
  assert(x[1] > 0); x[0] = scale(x[0]); printf("a // b.cu");
  assert(x[2] > 0);
}
void run(float* x) { ns2::hidden<<<1, 1>>>(x); k<<<1, 1>>>(x); }
"""
TRITON_SOURCE = """\
import triton, triton.language as tl
@triton.jit
def scale(x):
    return x * 3
@triton.jit
def k(data):
    value = tl.load(data + tl.arange(0, 32))
    tl.device_assert(value > 0, "positive")
    tl.store(data + tl.arange(0, 32), scale(value))
source = triton.compiler.ASTSource(k, {"data": "*fp32"})
target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
ptx = triton.compile(source, target=target, options={"debug": True}).asm["ptx"]
open(__file__.replace(".py", ".ptx"), "w").write(ptx)
"""
COMPILERS = {
    "nvcc": [CUDA / "bin/nvcc", "-arch=sm_90", "-lineinfo", "-ptx"],
    "nvcc-rdc": [CUDA / "bin/nvcc", "-arch=sm_100", "-rdc=true", "-ptx"],
    "triton": [sys.executable],
}


def compile_ptx(compiler, path, comment=""):
    path = path.with_suffix(".py" if compiler == "triton" else ".cu")
    path.parent.mkdir(parents=True, exist_ok=True)
    source, prefix = (TRITON_SOURCE, "#") if compiler == "triton" else (CUDA_SOURCE, "//")
    path.write_text(source.replace("\n", f"\n{prefix} {comment}\n") if comment else source)
    environment = os.environ | {"TRITON_CACHE_DIR": str(path.parent / "cache")}
    subprocess.run([*COMPILERS[compiler], path], env=environment, cwd=path.parent, check=True)
    return path.with_suffix(".ptx").read_bytes()


def get_key(directory, ptx, *options):
    (directory / "input.ptx").write_bytes(ptx)
    arguments = ["-arch=sm_90", *options, str(directory / "input.ptx"), "-o", "output.cubin"]
    return acf_loader.PtxasCall(arguments).key


@pytest.fixture(scope="module", params=COMPILERS)
def compiled(request, tmp_path_factory):
    return request.param, compile_ptx(request.param, tmp_path_factory.mktemp("source") / "kernel")


def test_moving_renaming_and_commenting_a_source_keeps_the_hash(compiled, tmp_path):
    compiler, ptx = compiled
    moved = compile_ptx(compiler, tmp_path / "other dir" / ("long_name_2" * 9), "a comment")
    assert moved != ptx and get_key(tmp_path, moved) == get_key(tmp_path, ptx)


@given(data=st.data())
def test_changing_an_instruction_or_a_constant_changes_the_hash(compiled, tmp_path, data):
    ptx = compiled[1]
    # Every mnemonic, and every number that ends an instruction or starts an initializer, except
    # for an assertion's line, file and function.
    pattern = rb"(?m)^\t(?!st\.param)(?:(\w+)\.|[a-z][^;\n]*, (\d\w*);)|\[\d+\] = \{(1|97|112),"
    spans = [match.span(match.lastindex) for match in re.finditer(pattern, ptx)]
    start, end = data.draw(st.sampled_from(spans))
    assert get_key(tmp_path, ptx[:start] + b"7" + ptx[start:end] + ptx[end:]) != get_key(
        tmp_path, ptx
    )


def test_only_options_that_change_machine_code_change_the_hash(compiled, tmp_path):
    options = ["-O1", "-O2", "--fmad=false", "-g", "--maxrregcount=32", "-arch=sm_90a", "-c", "-v"]
    assert len({get_key(tmp_path, compiled[1], option) for option in options}) == len(options)
    lowered = acf_loader.lower_ptx_version(compiled[1], "13.0")
    assert b"\n.version 9.0" in lowered or b"\n.version 8." in lowered
    assert get_key(tmp_path, lowered, "-v", "-lineinfo") == get_key(tmp_path, compiled[1])


def test_hash_is_canonical(tmp_path):
    """Provenance files store the hash, so its preimage is part of their format."""
    ptx = b'.version 9.3\n.entry k() { // a\n\t.loc 1 2 3\n$L__tmp0:\n\tret;\n}\n.file 1 "/*"'
    expected = acf_loader.hashlib.sha256(b'["--fmad", "false"].entry k() { ret; }').hexdigest()
    assert get_key(tmp_path, ptx, "--fmad=false") == f"sm_90-{expected}"
