"""The workflows under actionlint, the native action under act, and the image under buildah.

`make actions` runs this. ACF_GATE_BASE_IMAGE names a local replacement for the base image.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.action_scenarios import BEST, FAST, LOSER, WINNER
from tests.support.fake_github import TOKEN
from tests.support.project import (
    REPOSITORY,
    build_fake_nvml,
    copy_source,
    make_acf,
    make_config,
    make_results_csv,
    run_git,
)
from tests.support.variants import FILES, FIRST_ACF, SECOND_ACF

VERDICTS = pytest.mark.parametrize(
    ("files", "status"), [(WINNER, 0), (LOSER, 1)], ids=["pass", "fail"]
)
MOVED_BASE = {"kernel.json": "{ }"}  # so that the gate must fetch the merge, and check it out
WORKFLOW = """
on: pull_request
jobs:
  gate:
    runs-on: self-hosted
    steps:
      - run: cp -a "$CHECKOUT/." .  # act's own checkout leaves out .git
      - uses: ./action/native
        id: gate
        with: {threshold: 2%, input-shape: "it's ${{ '$' }}HOME"}
      - if: always()
        run: echo "the verdict is ${{ steps.gate.outputs.verdict }}"
"""
STAND_INS = {
    "actions/checkout": 'cp -a "$CHECKOUT/." .',
    "actions/upload-artifact": 'mkdir -p "$ARTIFACTS" && cp -a {path} "$ARTIFACTS/{name}"',
    "actions/download-artifact": 'for one in "$ARTIFACTS"/{pattern}; do cp -aT "$one" {path}; done',
}
# act reads every action that a composite action names, even in a step that is skipped.
SETUP_PYTHON = "runs: {using: composite, steps: [{shell: bash, run: exit 1}]}"
GPU_OF_RUNNER = "${{ contains(matrix.runs-on, 'one') && '0' || '1' }}"


def test_every_workflow_passes_actionlint(project):
    run_git(project.root, "init")
    assert project.run_command("init").status == 0
    copy_source(project.root / "action")
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
    texts = [
        text
        for page in pages
        for text in re.findall(r"(?s)```yaml\n(name:.*?)```", page.read_text())
    ]
    assert texts
    workflows = project.root / ".github/workflows"
    files = [
        *REPOSITORY.glob(".github/workflows/*"),
        REPOSITORY / "examples/matrix.yml",
        *workflows.iterdir(),
    ]
    for index, text in enumerate(texts + [path.read_text() for path in files]):
        # As a local action, so that its inputs and outputs are checked too.
        (workflows / f"{index}.yml").write_text(
            re.sub(r"OWNER/acf-gate(\S*)@main", r"./action\1", text)
        )
    completed = subprocess.run(["actionlint"], cwd=project.root, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout


@pytest.fixture(scope="session")
def tool_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("act")


def run_under_act(job, fake_github, tool_cache, workflow, labels, **variables):
    """Run a workflow on this machine, which stands for the runners that have these labels."""
    copy_source(job.workspace / "action")
    (job.directory / "gate.yml").write_text(workflow)
    setup_python = job.directory / "setup-python"
    setup_python.mkdir()
    (setup_python / "action.yml").write_text(SETUP_PYTHON)
    names = ("GITHUB_API_URL", "GITHUB_SERVER_URL", "GITHUB_REPOSITORY")
    variables |= {name: job.variables[name] for name in names}
    variables["GITHUB_GRAPHQL_URL"] = f"{fake_github.url}/graphql"
    variables |= {
        "CHECKOUT": job.workspace,
        "SHA_REF": job.tested_commit,
    }  # act's name for GITHUB_SHA
    job.variables = {"ACT_DISABLE_VERSION_CHECK": "1", "ACF_GATE_PYTHON": sys.executable}
    job.run(
        [
            *(Path(sys.executable).with_name("act"), "pull_request", "--no-cache-server"),
            *("-e", job.directory / "event.json", "-W", job.directory / "gate.yml"),
            *(f"--platform={label}=-self-hosted" for label in labels),
            *("--container-daemon-socket", "-", "--action-cache-path", tool_cache),
            f"--local-repository=actions/setup-python@v7={setup_python}",
            *("-s", f"GITHUB_TOKEN={TOKEN}"),
            *(f"--env={name}={value}" for name, value in variables.items()),
        ]
    )


@VERDICTS
def test_the_native_action_under_act(runner, fake_github, tool_cache, files, status):
    fake_github.commit(files)
    fake_github.commit(MOVED_BASE, "main")
    job = runner.create_job(http=True)
    run_under_act(job, fake_github, tool_cache, WORKFLOW, ["self-hosted"])
    assert job.status == status and f"the verdict is {('pass', 'fail')[status]}" in job.log, job.log
    assert (fake_github.get_state(), fake_github.read_file(BEST)) == [
        ("success", FAST),
        ("failure", None),
    ][status]
    assert (
        "--threshold=2%" in fake_github.comments[0]["body"]
        and "s $HOME" in fake_github.comments[0]["body"]
    )


def create_matrix_workflow(online):
    """The one that `init` writes, with the native action, and stand-ins for GitHub's own."""
    workflow = yaml.safe_load((REPOSITORY / "templates/init/matrix.yml").read_text())
    workflow["on"] = workflow.pop(True)  # which is how YAML 1.1 reads that key
    for step in (step for job in workflow["jobs"].values() for step in job["steps"]):
        action = step.pop("uses").partition("@")[0]
        if action in STAND_INS:
            step["run"] = STAND_INS[action].format(**step.pop("with"))
        else:
            step["uses"] = "./action/native"
    measure = workflow["jobs"]["measure"]
    measure["env"] = {"CUDA_VISIBLE_DEVICES": GPU_OF_RUNNER}
    # act has no queue, so the shard of a runner that is offline fails before it begins.
    measure["steps"].insert(0, {"run": f"${{{{ contains('{online}', matrix.runs-on[1]) }}}}"})
    return yaml.safe_dump(workflow, width=1000)


@pytest.mark.parametrize(
    ("second", "labels", "state", "expected_text"),
    [
        (SECOND_ACF, ["one", "two"], "success", "2 of 2 targets passed"),
        (make_acf("same"), ["one", "two"], "failure", "1 of 2 targets passed"),
        (SECOND_ACF, ["one"], "error", "may be offline"),
    ],
    ids=["pass", "fail", "offline"],
)
def test_the_matrix_under_act(
    runner, fake_github, project, tool_cache, second, labels, state, expected_text
):
    head = fake_github.commit(FILES | {"b.csv": make_results_csv(second)})
    fake_github.commit(MOVED_BASE, "main")
    build_fake_nvml(project.parent_directory)
    job = runner.create_job(http=True, ref="merge", depth=2)
    directories = dict.fromkeys(("LD_LIBRARY_PATH", "FAKE_NVML"), project.parent_directory)
    directories["ARTIFACTS"] = job.directory / "artifacts"
    workflow = create_matrix_workflow(" ".join(labels))
    run_under_act(
        job, fake_github, tool_cache, workflow, ["ubuntu-latest", "one", "two"], **directories
    )
    assert (job.status == 0, fake_github.get_state()) == (state == "success", state), job.log
    assert (
        fake_github.run_git("rev-parse", "topic^") == head
        and fake_github.read_file("out/first/best.acf") == FIRST_ACF
    )
    assert fake_github.read_file("out/second/best.acf") == (
        SECOND_ACF if state == "success" else None
    )
    (comment,) = fake_github.comments
    assert expected_text in comment["body"] and "Fake GPU 1, driver" in comment["body"]
    assert ("Fake GPU 2, driver" in comment["body"]) == ("two" in labels)


def run_buildah(*arguments):
    completed = subprocess.run(["buildah", *arguments], capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout.strip()


@pytest.fixture(scope="session")
def container():
    base = os.environ.get("ACF_GATE_BASE_IMAGE")
    local = ["--pull-never", "--from", base] if base else []
    run_buildah("bud", "--layers", *local, "-t", "acf-gate-check", REPOSITORY)
    name = run_buildah("from", "--pull-never", "acf-gate-check")
    yield name
    run_buildah("rm", name)


@VERDICTS
def test_the_image_through_its_entry_point(runner, fake_github, container, files, status):
    kernel = "python kernel.py"
    compiles = "nvcc -arch=sm_90 -cudart=shared k.cu -o k && g++ --version && pip --version"
    settings = make_config(setup=compiles, benchmark=f"{kernel} benchmark", check=f"{kernel} check")
    fake_github.commit(
        files | {"acf-gate.toml": settings, "k.cu": "__global__ void k() {}\nint main() {}"}
    )
    fake_github.commit(MOVED_BASE, "main")
    job = runner.create_job(http=True)
    for path in (job.workspace, *job.workspace.rglob("*")):
        os.lchown(path, 1234, 1234)
    variables = job.variables | {"KERNEL_CALLS": "/tmp/calls", "CUDA_VISIBLE_DEVICES": ""}
    job.variables = {}
    entry = run_buildah(
        "inspect", "--format", "{{range .OCIv1.Config.Entrypoint}}{{.}} {{end}}", container
    )
    job.run(
        [
            *("buildah", "run", "--network=host", "-v", f"{job.directory}:/github"),
            *("--workingdir", "/github/workspace"),
            *(
                f"--env={name}={text.replace(str(job.directory), '/github')}"
                for name, text in variables.items()
            ),
            *(container, "--", *entry.split()),
        ]
    )
    assert (job.status, job.outputs["verdict"]) == (status, ("pass", "fail")[status]), job.log
    assert (fake_github.get_state(), fake_github.read_file(BEST)) == [
        ("success", FAST),
        ("failure", None),
    ][status]
    assert "ptxas 13.3" in fake_github.comments[0]["body"]
    assert {path.lstat().st_uid for path in job.workspace.rglob("*")} == {1234}
