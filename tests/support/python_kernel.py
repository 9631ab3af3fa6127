"""A Python benchmark that a fork server can run."""

import sys


def configure_python_kernel(project, preamble="", **settings):
    kernel = (project.root / "kernel.py").read_text()
    project.write({"kernel.py": f"import os\n{preamble}\nimport numpy\n{kernel}"})
    commands = {step: f"{sys.executable} kernel.py {step}" for step in ("benchmark", "check")}
    project.configure(**commands | settings)
    project.write_script(
        benchmark="print(os.getppid(), file=open(env['KERNEL_CALLS'] + '.by', 'a'))"
    )
