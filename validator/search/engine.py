"""CompileIQ's ask and tell, in a child process.

So it may be installed for another Python, and importing it changes no start method here.
"""

import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from validator.candidates.params import FAILED_SCORE, parse_candidate
from validator.compilation.toolchain import find_toolchain
from validator.errors import GateError
from validator.evaluation.ptxas_selection import list_project_ptxas
from validator.model.arms import Candidate
from validator.redact import mask_output, remove_credentials
from validator.settings.fields import Settings
from validator.system import process
from validator.system.scratch import create_scratch_directory

PYTHON_VARIABLE, SPACE_VARIABLE = "ACF_GATE_SEARCH_PYTHON", "ACF_GATE_SEARCH_SPACE"
DEFAULT_RELEASE = "13.3"  # the only one for which CompileIQ 1.1 publishes search spaces
INSTALL_REMEDY = (
    "Run `pip install 'compileiq>=1.1'` (it needs Python 3.14 or earlier), or set "
    f"{PYTHON_VARIABLE} to an interpreter that has it. `--from PATH` needs no CompileIQ."
)
SPACE_REMEDY = (
    f"For the space of CUDA {DEFAULT_RELEASE}, run `pip install "
    f"'nvidia-cuda-nvcc=={DEFAULT_RELEASE}.*'`, or set `ptxas` to one of that release. Offline, "
    f"give `--space FILE` or {SPACE_VARIABLE}, or set CIQ_SEARCH_SPACES_DIR."
)
ENGINE_ERROR = ("search-engine-failed", "CompileIQ failed", "")
EXIT_TIMEOUT_SECONDS = 2


def find_engine_python(root: Path) -> str | None:
    """Return the first interpreter that has CompileIQ, without importing it."""
    configured = os.environ.get(PYTHON_VARIABLE)
    names = [configured] if configured else [sys.executable, "python3", "python"]
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('compileiq'))"
    for path in dict.fromkeys(filter(None, map(shutil.which, names))):
        python = str(Path(path).absolute())
        if process.run_command([python, "-c", probe], root).ok:
            return python
    return None


class Engine:
    """A client of `engine_server.py`."""

    def __init__(self, server: subprocess.Popen[str], log: IO[bytes]) -> None:
        self._server, self._log = server, log

    def resolve_space(self, root: Path, settings: Settings, path: Path | None) -> str:
        """Select the search space. Return its CUDA release, or "" for the file at `path`."""
        path = path or (Path(name) if (name := os.environ.get(SPACE_VARIABLE)) else None)
        releases = [] if path else _list_releases(root, settings)
        subject = path or f"{settings.stage} {' or '.join(releases)}"
        return str(
            self._call_server(
                "resolve_space",
                ("search-space-missing", f"There is no search space for {subject}", SPACE_REMEDY),
                stage=settings.stage,
                releases=releases,
                path=str((root / path).absolute()) if path else "",
            )
        )

    def start_search(self, generations: int, pool_size: int, checkpoint_path: Path | None) -> None:
        """Start a search, or resume the one at `checkpoint_path`, which each call then updates."""
        self._call_server(
            "start_search",
            generations=generations,
            pool_size=pool_size,
            checkpoint_path=str(checkpoint_path.absolute()) if checkpoint_path else "",
        )

    def ask(self) -> tuple[int, dict[int | str, Candidate]]:
        """Return the generation, and the candidates to score by ID. There are none at the end."""
        generation, pairs = self._call_server("ask")
        return generation, {key: parse_candidate(params) for key, params in pairs}

    def tell(self, gains: Mapping[int | str, float | None]) -> None:
        """Submit the log speedup of each ID; None for a failure."""
        # The time relative to the baseline is comparable across GPUs and invocations.
        scores = [
            (key, FAILED_SCORE if gain is None else math.exp(-gain)) for key, gain in gains.items()
        ]
        self._call_server("tell", scores=scores)

    def _call_server(
        self, method: str, error: tuple[str, str, str] = ENGINE_ERROR, **arguments: Any
    ) -> Any:
        """`error` has the code, cause and remedy to raise if `method` fails."""
        assert self._server.stdin and self._server.stdout
        with suppress(BrokenPipeError):
            print(json.dumps([method, arguments]), file=self._server.stdin, flush=True)
        line = self._server.stdout.readline()
        reply = json.loads(line) if line else {"error": f"exit status {self._server.wait()}"}
        if "error" not in reply:
            return reply["result"]
        if not line:
            error = ENGINE_ERROR
        elif reply["is_missing"]:
            error = "compileiq-missing", "CompileIQ 1.1 cannot be imported", INSTALL_REMEDY
        code, cause, remedy = error
        self._log.seek(0)
        output = mask_output(self._log.read().decode(errors="replace"))[-process.TAIL_CHARACTERS :]
        detail = " ".join(reply["error"].split())[: process.TAIL_CHARACTERS]
        raise GateError(code, f"{cause} ({detail}).", remedy, output)


@contextmanager
def open_engine(root: Path) -> Iterator[Engine]:
    """Start the server. It exits when its stdin closes, so also if this process is killed."""
    if not (python := find_engine_python(root)):
        raise GateError("compileiq-missing", "CompileIQ is not installed.", INSTALL_REMEDY)
    command, pipe = [python, str(Path(__file__).with_name("engine_server.py"))], subprocess.PIPE
    with TemporaryFile() as log:
        server = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            env=remove_credentials(os.environ),
            text=True,
            start_new_session=True,
        )
        try:
            yield Engine(server, log)
        finally:
            try:
                server.communicate(timeout=EXIT_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()


def _list_releases(root: Path, settings: Settings) -> list[str]:
    """Return the CUDA releases whose ACFs this machine can apply, the default compiler's first."""
    scratch = create_scratch_directory()
    try:
        toolchain = find_toolchain(root, settings, scratch)
    except GateError:
        if not settings.setup:
            raise
        return [DEFAULT_RELEASE]  # `setup` may install the configured ptxas
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    tools = [toolchain.nvcc if settings.stage == "nvcc" else toolchain.ptxas]
    if settings.stage == "ptxas" and not toolchain.is_configured:
        tools = list_project_ptxas(root, settings, toolchain)
    releases = [tool.release for tool in tools if tool.supports_acf]
    if not releases or (settings.setup and not toolchain.is_configured):
        releases.append(DEFAULT_RELEASE)
    return list(dict.fromkeys(releases))
