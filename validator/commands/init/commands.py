"""Infer a target's `benchmark` and `check` from file names. An uncertain one is only suggested."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

BENCHMARK_PATH = re.compile(r"(^|[/_-])bench.*\.(py|sh)$", re.IGNORECASE)
CHECK_PATH = re.compile(r"(^|/)((test_|check|verify)[^/]*|[^/]*_test)\.(py|sh)$", re.IGNORECASE)
SUPPORT_FILE_NAMES = ("__init__.py", "conftest.py")
# Words of a path that give the type of a file, and not its kernel or back end.
GENERIC_WORDS = set(
    "bench benches benchmark benchmarks test tests check verify run script scripts kernel kernels "
    "tuning search result results best acf acfs candidates out output optimization".split()
)
DEFINES_TESTS = re.compile(r"^\s*def test", re.MULTILINE)
NEEDS_ARGUMENTS = re.compile(r"required\s*=\s*True|add_argument\(\s*[\"']\w|sys\.argv\[|\$\{?1")
MAX_SUGGESTIONS = 3


@dataclass(frozen=True)
class InferredCommand:
    """Either the one `command` that fits, or `suggestions` for the user to choose from."""

    command: str = ""
    suggestions: tuple[str, ...] = ()


def list_specific_words(text: str) -> list[str]:
    """Return the words of a path or name that are not in `GENERIC_WORDS`."""
    return [word for word in re.findall(r"[a-z0-9]+", text.lower()) if word not in GENERIC_WORDS]


def infer_command(
    root: Path, paths: list[str], pattern: re.Pattern[str], name: str, candidates: PurePosixPath
) -> InferredCommand:
    """Choose the script matching `pattern` that is named after the target, or else the only one.

    Its path may contain no other specific word, which could name another back end.
    """
    scripts = [
        path for path in paths if pattern.search(path) and not path.endswith(SUPPORT_FILE_NAMES)
    ]
    words = {path: list_specific_words(path.rpartition(".")[0]) for path in scripts}
    keyword = "".join(list_specific_words(name))
    named = [path for path in scripts if keyword and keyword in "".join(words[path])]
    likely = sorted(named or [path for path in scripts if not words[path]], key=len)
    texts = {path: (root / path).read_text(errors="replace") for path in likely[:MAX_SUGGESTIONS]}
    commands = tuple(_format_command(path, text) for path, text in texts.items())
    if len(named or scripts) == 1 and likely:
        path = likely[0]
        target_words = {keyword, *list_specific_words(f"{name} {candidates.parent}")}
        # Under pytest, a benchmark needs a flag for its result file.
        needs_arguments = NEEDS_ARGUMENTS.search(texts[path]) or (
            pattern is BENCHMARK_PATH and DEFINES_TESTS.search(texts[path])
        )
        if target_words.issuperset(words[path]) and not needs_arguments:
            return InferredCommand(commands[0])
    return InferredCommand(suggestions=commands)


def _format_command(path: str, text: str) -> str:
    if path.endswith(".sh"):
        program = "bash" if "bash" in text.partition("\n")[0] else "sh"
    else:
        program = "python -m pytest -q" if DEFINES_TESTS.search(text) else "python"
    return f"{program} {shlex.quote(path)}"
