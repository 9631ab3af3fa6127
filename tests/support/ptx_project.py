"""The scripted kernel over cubins that the real nvcc assembles from a few lines of PTX."""

import json
import os
from pathlib import Path

from tests.support.toolkit import create_stand_in_toolkit

BUILD = 'for path in *.ptx; do nvcc -arch=sm_90 -cubin "$path"; done'


def make_ptx(name, increment=1):
    return (
        f".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry {name}(.param .u64 p) {{\n"
        ".reg .u64 %a; .reg .u32 %v; ld.param.u64 %a, [p]; ld.global.u32 %v, [%a];\n"
        f"add.u32 %v, %v, {increment}; st.global.u32 [%a], %v; ret; }}\n"
    )


def make_script(**script):
    """Return a `kernel.json` whose commands read every cubin."""
    return json.dumps({"runs": "*.cubin"} | script)


def write_ptx_project(project, *names, **settings):
    """Write a translation unit with one kernel for each of `names`."""
    ptxas = create_stand_in_toolkit(project.parent_directory)
    project.variables["PATH"] = f"{Path(ptxas).parent}:{os.environ['PATH']}"
    project.write({f"{name}.ptx": make_ptx(name) for name in names})
    project.write({"kernel.json": make_script()})
    project.configure(build=BUILD, **settings)
