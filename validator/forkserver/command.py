"""Recognize a simple Python command, and expand its words and variables with bash."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from validator.system import process

_WORD = r"""(?:\$'(?:[^'\\]|\\.)*'|[^\s'"\\;&|<>()`#]|\\.|'[^']*'|"(?:[^"\\`$]|\\.|\$(?!\())*")++"""
_SEPARATOR = r"(?:[ \t]|\\\n)++"
SIMPLE_COMMAND = re.compile(
    rf"(?P<assignments>(?:(?=\w+=){_WORD}{_SEPARATOR})*+)"
    rf"(?P<words>{_WORD}(?:{_SEPARATOR}{_WORD})*)"
)
PYTHON_NAME = re.compile(r"(.*/)?python[\d.]*t?d?")  # `t` is free-threaded, `d` a debug build
# Interpreter flags that have the same effect on the server as on a new process.
INHERITED_FLAG = re.compile(r"-[bBEIOPqRsSu]+|-[bBEIOPqRsSu]*[WX](?P<value>.*)")
PYTHONPATH_ASSIGNMENT = re.compile(r"\bPYTHONPATH=(?=[^\s;])")
PACKAGE_DIRECTORY = Path(__file__).parents[1]
OUTPUT_MARKER = "acf-gate-words"  # follows anything that a BASH_ENV file prints
# It exits 1 if the command name is a shell function, which hides the program of that name.
EXPANSION_SCRIPT = """\
acf_gate_print() {{ if declare -F -- "$1"; then exit 1; fi; printf '%s\\0' {marker} "$#" "$@"; }}
acf_gate_print {words}
{assignments} exec /usr/bin/env -0
"""


class ForkError(Exception):
    """A fork would not behave as a new process does. The message is the reason, as a clause."""


@dataclass(frozen=True)
class PythonCommand:
    """`python FILE`, `python -m MODULE`, or a script such as `pytest`, with its words expanded."""

    interpreter: tuple[str, ...]  # the program and its flags
    arguments: tuple[str, ...]  # starting at FILE or -m
    directory: Path
    environment: dict[str, str]
    server_key: tuple[object, ...]  # equal for commands that can share a server


def expand_command(command: str, directory: Path, environment: Mapping[str, str]) -> PythonCommand:
    """Return `command` as bash would execute it in `directory`, or raise ForkError."""
    match = SIMPLE_COMMAND.fullmatch(command.strip())
    if not match:
        raise ForkError("the command is not a single simple command")
    script = EXPANSION_SCRIPT.format(
        marker=OUTPUT_MARKER,
        words=match["words"],
        assignments=preserve_hooks(match["assignments"], environment),
    )
    result = process.run_command(
        ["bash", "-eo", "pipefail", "-c", script], directory, 60, environment
    )
    if not result.ok:
        raise ForkError("bash cannot expand the command to a program and its arguments")
    output = os.fsdecode(result.stdout).partition(f"{OUTPUT_MARKER}\0")[2]
    count_field, *fields = output.split("\0")[:-1]
    words, entries = fields[: int(count_field)], fields[int(count_field) :]
    variables = dict(entry.partition("=")[::2] for entry in entries)
    program, arguments = _resolve_interpreter(words or [""], directory, variables)
    flags = []
    while arguments and (flag := INHERITED_FLAG.fullmatch(arguments[0])):
        word_count = 2 if flag["value"] == "" else 1
        flags += arguments[:word_count]
        del arguments[:word_count]
    is_module = arguments[:1] == ["-m"] and len(arguments) > 1
    if not (is_module or (arguments and (directory / arguments[0]).is_file())):
        raise ForkError("the command is not of the form `python FILE` or `python -m MODULE`")
    key = (Path(program).parent.resolve(), Path(program).resolve(), *flags, match["assignments"])
    return PythonCommand((program, *flags), tuple(arguments), directory, variables, key)


def _resolve_interpreter(
    words: list[str], directory: Path, variables: Mapping[str, str]
) -> tuple[str, list[str]]:
    """Return the Python that `words` start, directly or by a shebang, and its arguments."""
    name, *arguments = words
    entries = variables.get("PATH", os.defpath).split(os.pathsep)
    search_path = os.pathsep.join(str(directory / entry) for entry in entries)
    program = shutil.which(str(directory / name) if "/" in name else name, path=search_path)
    if program and not PYTHON_NAME.fullmatch(name):
        with Path(program).open("rb") as file:
            shebang = file.readline(300).decode(errors="replace").strip()
        arguments = [program, *arguments]
        program = shebang[2:] if shebang.startswith("#!") and " " not in shebang else None
    if not (program and PYTHON_NAME.fullmatch(program)):
        raise ForkError("the command does not start Python directly")
    return program, arguments


def preserve_hooks(command: str, environment: Mapping[str, str]) -> str:
    """Return `command` with the gate's hooks in `environment` added to each PYTHONPATH it sets."""
    entries = environment.get("PYTHONPATH", "").split(os.pathsep)
    hooks = (entry for entry in entries if Path(entry).is_relative_to(PACKAGE_DIRECTORY))
    prefix = "".join(shlex.quote(entry + os.pathsep) for entry in hooks)
    return PYTHONPATH_ASSIGNMENT.sub(lambda match: match[0] + prefix, command)
