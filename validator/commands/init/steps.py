"""The steps that remain after `init` has written its files."""

import posixpath
import shlex
from collections.abc import Collection, Iterator

from validator.commands.arguments import PLACEHOLDER_ACTION
from validator.commands.init import loader
from validator.commands.init.package import Package
from validator.commands.init.project import Project
from validator.commands.init.workflows import GATE_WORKFLOW, RETUNE_WORKFLOW, needs_matrix
from validator.github.dispatch import accepts_pull_request_dispatch
from validator.settings.load import CONFIG_NAME


def iter_steps(project: Project, written: Collection[str], action: str) -> Iterator[str]:
    """Yield the next steps in order. `written` has the paths of the new files."""
    if CONFIG_NAME in written:
        is_done = all(draft.benchmark.command and draft.check.command for draft in project.drafts)
        yield f"Read {CONFIG_NAME}{'' if is_done else ', and fill in the commands after a #'}."
    yield from _iter_workflow_steps(project, written, action)
    yield from _iter_loader_steps(project, written)
    yield "Run `acf-gate doctor` on the GPU machine."
    if not project.candidate_files:
        yield "Run `acf-gate search TARGET` there, and commit its CSV in a pull request."
    visible = set(project.paths)
    ignored = [path for path, files in project.candidate_files.items() if set(files) - visible]
    if ignored:
        yield f"Git ignores {', '.join(ignored)}: commit with `git add --force`."
    yield "Make the status `acf-gate` a required check."
    if RETUNE_WORKFLOW in written:
        yield (
            f"For {RETUNE_WORKFLOW}, run `pip install compileiq` on the GPU runner, and enable "
            "Settings > Actions > Allow GitHub Actions to create and approve pull requests."
        )


def _iter_workflow_steps(project: Project, written: Collection[str], action: str) -> Iterator[str]:
    new_workflows = [path for path in (GATE_WORKFLOW, RETUNE_WORKFLOW) if path in written]
    if new_workflows and action == PLACEHOLDER_ACTION:
        yield f"In {' and '.join(new_workflows)}, replace OWNER with the action's owner."
    workflow, remedy = (project.root / GATE_WORKFLOW).read_bytes(), "delete it, and run this again"
    if needs_matrix(project.targets) and b"matrix" not in workflow:
        yield f"{GATE_WORKFLOW} lacks the job `matrix` that these targets need: {remedy}."
    elif not accepts_pull_request_dispatch(workflow):
        yield f"{GATE_WORKFLOW} lacks the `workflow_dispatch` trigger that retune uses: {remedy}."
    with_gpu = [target for target in project.targets if target.settings.gpu]
    unrouted = [target.name for target in with_gpu if not target.settings.runs_on]
    if needs_matrix(project.targets) and unrouted:
        yield f"Set `runs-on` for {', '.join(unrouted)}, so that each job gets its GPU."


def _iter_loader_steps(project: Project, written: Collection[str]) -> Iterator[str]:
    current_version = loader.get_current_version()
    for path, version in project.loader_versions.items():
        if version < current_version:
            yield (
                f"{path} has LOADER_VERSION {version}, and this release has {current_version}: "
                f"delete it, run this again, and import {project.find_loader_path(path)}."
            )
    directories = {target.name: target.settings.published_directory for target in project.targets}
    if project.package:
        yield from _iter_package_steps(project, project.package, directories)
    elif project.loader_path in written:
        parents = [posixpath.dirname(path) for path in directories.values()]
        relative_parents = [path for path in parents if not posixpath.isabs(path)]
        directory = posixpath.commonpath(relative_parents or parents) or "."
        command = f"python {project.loader_path} --exec {shlex.quote(directory)} -- COMMAND"
        yield (
            f"In production, call `acf_loader.install({directory!r})` before the first compile, "
            f"or start with `{command}`."
        )
    if loader.CMAKE_FUNCTION in written:
        yield f"In CMakeLists.txt, include {loader.CMAKE_FUNCTION} and call `acf_apply`."


def _iter_package_steps(
    project: Project, package: Package, directories: dict[str, str]
) -> Iterator[str]:
    """`directories` has each target's `output-dir`, by its name."""
    inside = [path for path in directories.values() if path.startswith(f"{package.directory}/")]
    tuning_directory = package.tuning_directory
    if not all(f"{path}/".startswith(f"{tuning_directory}/") for path in inside):
        tuning_directory = posixpath.commonpath(map(posixpath.dirname, inside))
    if outside := [name for name, path in directories.items() if path not in inside]:
        yield (
            f"To include them in the wheel, set `output-dir` below {tuning_directory} for "
            f"{', '.join(outside)}, and move any `best.*` files there."
        )
    modules = [path for path in project.paths if path.startswith(f"{package.directory}/")]
    if loader.has_loader_call(project.root, modules):
        return
    line = loader.format_install_line(package, project.loader_path, tuning_directory)
    yield f"Add to {package.directory}/__init__.py, before any kernel compiles:\n     {line}"
    if package.needs_package_data:
        relative = posixpath.relpath(tuning_directory, package.directory)
        yield (
            "To include the ACFs in the wheel, add under [tool.setuptools.package-data] in "
            f'pyproject.toml:\n     {package.name} = ["{relative}/**/best.*"]'
        )
