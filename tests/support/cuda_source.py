"""A CUDA source file for real builds."""

import shutil

import pytest

from tests.support.project import make_acf

SOURCE = 'extern "C" __global__ void k(float* x) { for (int i = 0; i < 9; ++i) x[i] *= x[i + 1]; }'
CHANGES, NO_EFFECT = make_acf("changes", 1.05, ptxas=["-O0"]), make_acf("idle", 1.2)
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
