"""`acf-gate init`: write a first config, the workflows and the loader. It overwrites nothing."""

from pathlib import Path

from validator.commands.init.loader import CMAKE_FUNCTION, LOADER
from validator.commands.init.project import inspect_project
from validator.commands.init.steps import iter_steps
from validator.commands.init.workflows import render_workflows
from validator.model.status import PASSED
from validator.reports.escape import strip_controls
from validator.settings.load import CONFIG_NAME
from validator.system.templating import read_template


def initialize_repository(root: Path, action: str) -> int:
    """Write the files that do not exist, and print the next steps."""
    project = inspect_project(root)
    files = {CONFIG_NAME: project.config, **render_workflows(root, project.targets, action)}
    files[project.loader_path] = read_template(LOADER)
    if any(Path(path).name == "CMakeLists.txt" for path in project.paths):
        # The CMake function runs the loader that is beside it.
        files |= {name: read_template(name) for name in (CMAKE_FUNCTION, LOADER)}
    written = [path for path, text in files.items() if _write_new_file(root, path, text)]
    print(strip_controls(f"\nCandidates found: {', '.join(project.candidate_files) or 'none'}."))
    print("Next:")
    for number, step in enumerate(iter_steps(project, written, action), start=1):
        print(strip_controls(f"{number}. {step}"))
    return PASSED


def _write_new_file(root: Path, path: str, text: str) -> bool:
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    try:
        with (root / path).open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        print(f"Kept  {path}, which was already there")
        return False
    print(f"Wrote {path}")
    return True
