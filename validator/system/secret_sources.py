"""Find the secrets that commands can read outside the environment, so that they are masked."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from validator.redact import find_named_secrets, find_random_words, register_variables
from validator.system import git

MAX_FILE_BYTES, MAX_SEARCHED_ENTRIES = 64 * 1024, 5000
SKIPPED_NAMES = {".git", "site-packages", "node_modules"}
DOTENV_NAME = re.compile(r"\.env(rc|\..+)?|.+\.env")
CREDENTIAL_FILE_NAME = re.compile(
    r"[._]netrc|\.(pypirc|npmrc|git-credentials)|.+\.(pem|key)"
    r"|(.*[._-])?(secrets?|credentials?|token|passwords?|(api)?key)(\.(txt|json|toml|ya?ml|ini))?",
    re.IGNORECASE,
)
HOME_FILES = (
    *(".env", ".netrc", ".pypirc", ".npmrc", ".git-credentials", ".aws/credentials"),
    *(".cache/huggingface/token", ".ngc/config", ".docker/config.json", ".kaggle/kaggle.json"),
)
# The variable name under which a value that has no name of its own is masked.
ANONYMOUS_NAME = "SECRET"


def register_command_secrets(commands: Iterable[str]) -> None:
    """Mask the secrets that are written into `commands`, wherever they appear later."""
    register_variables(
        (ANONYMOUS_NAME, secret)
        for command in commands
        for secret in (*find_named_secrets(command), *find_random_words(command))
    )


def register_substituted_secrets(commands: Iterable[str], workflow_text: str) -> None:
    """Mask the words of `commands` that the runner substituted for a `secrets.` expression."""
    if re.search(r"\bsecrets[.\[]", workflow_text):
        words = (word for command in commands for word in re.findall(r"""[^\s'"=]{8,}""", command))
        register_variables((ANONYMOUS_NAME, word) for word in words if word not in workflow_text)


def register_secret_files(root: Path) -> None:
    """Mask the values in dotenv and credential files: untracked in `root`, above it, or in HOME."""
    names = git.list_untracked_entries(root)
    untracked = set(root.iterdir()) if names is None else {root / name for name in names}
    entries = sorted(untracked)
    for directory in entries:  # breadth first, since the loop extends the list
        is_searched = len(entries) < MAX_SEARCHED_ENTRIES and directory.name not in SKIPPED_NAMES
        if is_searched or directory in untracked:
            entries += directory.glob("*")
    paths = [
        entry
        for entry in entries
        if DOTENV_NAME.fullmatch(entry.name) or CREDENTIAL_FILE_NAME.fullmatch(entry.name)
    ]
    paths += [parent / ".env" for parent in root.resolve().parents]
    paths += [Path(os.path.expanduser("~"), name) for name in HOME_FILES]  # noqa: PTH111
    for path in paths:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                register_variables(_parse_secret_file(path.name, path.read_text(errors="replace")))


def _parse_secret_file(name: str, text: str) -> Iterator[tuple[str, str]]:
    if DOTENV_NAME.fullmatch(name):
        from dotenv.parser import parse_stream

        for binding in parse_stream(io.StringIO(text.removeprefix("\ufeff"))):
            if binding.key and binding.value:
                yield binding.key, binding.value
        return
    values = re.findall(r"""(?m)(?:^|[=:]|\bpassword\s)\s*['"]?([^\s'",]{8,})['",]*\s*$""", text)
    for value in (*values, *find_named_secrets(text)):
        yield ANONYMOUS_NAME, value
