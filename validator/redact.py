"""Keep GitHub's credentials out of user commands, and secrets out of what the gate writes."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import filterfalse, pairwise
from urllib.parse import quote, unquote

MASK = "***"

_WITHHELD_NAME = re.compile(
    r"INPUT_.*|ACTIONS_.*|ACF_GATE_(INPUTS|TOKEN)|(GITHUB|GH)_(\w+_)?(TOKEN|PAT)"
    r"|GITHUB_(OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)"
)
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER|S)|SECRET|PASSW|CREDENTIAL|APIKEY|(^|[_-])(PAT|PASS|KEY|AUTH|PIN)$",
    re.IGNORECASE,
)
# Variables that the system, the runner or a toolchain sets to paths and identifiers. The action's
# inputs are settings, which reports show.
_PUBLIC_NAME = re.compile(
    r"_|PATH|HOME|PWD|OLDPWD|SHELL|USER|LOGNAME|TERM|LANG|LC_[A-Z]+|TZ|TMPDIR|CC|CXX"
    r"|(LD_)?LIBRARY_PATH|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX|CUDA_(HOME|PATH|VISIBLE_DEVICES)"
    r"|NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES)|TRITON_(CACHE_DIR|PTXAS(_BLACKWELL)?_PATH)"
    r"|PTXAS_OPTIONS|FLASHINFER_EXTRA_CUDAFLAGS|CIQ_(SEARCH_SPACES_(DIR|REPO)|SS_TAG_PREFIX)"
    r"|RUNNER_(OS|ARCH|NAME|TEMP|TOOL_CACHE|WORKSPACE|ENVIRONMENT)"
    r"|GITHUB_(ACTION(_PATH|_REF|_REPOSITORY)?|(TRIGGERING_)?ACTOR|(API|GRAPHQL|SERVER)_URL"
    r"|(BASE_|HEAD_)?REF(_NAME|_TYPE)?|EVENT_(NAME|PATH)|JOB|REPOSITORY(_OWNER)?|RUN_ID|SHA"
    r"|WORKFLOW(_REF|_SHA)?|WORKSPACE)|INPUT_(?!.*TOKEN$).*|ACF_GATE_(INPUTS|PYTHON)"
)
# The last alternative is the header that actions/checkout leaves in git's config.
_GITHUB_TOKEN = (
    r"gh[pousr]_[A-Za-z0-9_]{20,}|github_pat_\w{20,}|eC1hY2Nlc3MtdG9rZW46[A-Za-z0-9+/=]+"
)
# Hugging Face, npm, OpenAI and Anthropic, NVIDIA, GitLab, PyPI, Slack, AWS, Google, and any JWT.
_VENDOR_TOKEN = (
    r"\b(?:(?:hf|npm)_[A-Za-z0-9]{20,}|(?:sk|nvapi|glpat|pypi|xox[a-z])-(?=[\w-]*\d)[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
)
_URL_LOGIN = re.compile(r"(?<=://)(?:([^\s/:@]*):([^\s/]+)|([^\s/:@]{16,}))(?=@)")
# `NAME=value`, `--name value`, `"name": "value"` or `Bearer value`. The value is matched in a
# lookahead, since it may contain the next pair.
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?:(?P<name>[\w-]+)(?:=|['"]?:[ \t]+)|(?P<flag>--[\w-]+)[ \t]+|Bearer[ \t]+)"""
    r"""(?=['"]?(?P<value>(?<=')[^'\n]{1,4096}|(?<=")[^"\n]{1,4096}|[^\s'"`;&|,)}]{1,4096}))"""
)
_CURL_PASSWORD = re.compile(r"""\bcurl\b.{0,500}?\s(?:-u|--user)[ =]*['"]?[^\s:]+:([^\s'"]{8,})""")
# A reference to a variable, a path, a flag or a number is not itself a secret.
_REFERENCE = re.compile(r"(\$|[~.]{0,2}/|--|\*\*\*).*|[\d.]+")
# Words and numbers under 8 characters, and anything under 6, occur in any output by chance.
_COMMON_VALUE = re.compile(r".{0,5}|[A-Za-z]{6,7}|[\d.]{6,7}")
_COMMON_SECRET_VALUE = re.compile(r".{0,3}|true|false|none", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8
# The remainder of a key that a tool has truncated or wrapped: long, and not a word or a path.
_FRAGMENT = re.compile(r"(?<![\w+/$-])(?=[\w+/-]*(?:\d|[a-z][A-Z]))[\w+][\w+/-]{11,}")
_LONG_WORD = re.compile(r"(?<![\w+])(?!_Z)[\w+]{20,}", re.ASCII)  # `_Z` starts a mangled name
_HEX_KEY = re.compile(r"(?<![\w/])[0-9a-f]{32,}(?![\w/]|\.\w)")
# Adjacent characters of a random base-62 key differ in class 62% of the time, of a name about 25%.
_MIN_CLASS_CHANGE_RATE = 0.4

_registered_variables: set[tuple[str, str]] = set()


def register_variables(variables: Iterable[tuple[str, str]]) -> None:
    """Mask these `(name, value)` pairs as if they were in the environment."""
    _registered_variables.update(variables)
    clear_caches()


def clear_caches() -> None:
    """Make the next call read the environment again."""
    _compile_secret_pattern.cache_clear()
    _index_private_values.cache_clear()


def mask_output(text: str) -> str:
    """Return `text`, which a command printed, without secrets. `$NAME` replaces a known value."""
    names, pattern = _index_private_values()

    def mask_fragment(match: re.Match[str]) -> str:
        return next((f"${name}" for value, name in names.items() if match[0] in value), match[0])

    if names:
        text = pattern.sub(lambda match: f"${names[match[0]]}", text)
    text = redact_secrets(_FRAGMENT.sub(mask_fragment, text))
    text = _LONG_WORD.sub(lambda match: MASK if _is_random(match[0]) else match[0], text)
    return _HEX_KEY.sub(MASK, text)


def redact_secrets(text: str) -> str:
    """Return the gate's own `text`, such as a setting or a message, without secrets."""
    text = _compile_secret_pattern(github_only=False).sub(MASK, text)
    for secret in sorted(set(find_named_secrets(text)), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _URL_LOGIN.sub(_mask_password, text)


def find_named_secrets(text: str) -> Iterator[str]:
    """Yield each value that `text` gives to a variable, flag or key that is named like a secret."""
    for match in _NAMED_VALUE.finditer(text):
        name, value = match["name"] or match["flag"] or "token", match["value"]
        # A benchmark's `key=latency` or `token: embedding` is data.
        is_word = value.isalpha() and name.islower() and "passw" not in name and not match["flag"]
        is_candidate = len(value) >= _MIN_SECRET_LENGTH and not _REFERENCE.fullmatch(value)
        if is_candidate and not is_word and _SECRET_NAME.search(name):
            yield value
    yield from filterfalse(_REFERENCE.fullmatch, _CURL_PASSWORD.findall(text))


def find_random_words(text: str) -> Iterator[str]:
    """Yield each word of `text` that looks like a generated key."""
    return filter(_is_random, _LONG_WORD.findall(text))


def remove_credentials(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` without GitHub's credentials. A benchmark may need other secrets."""
    credentials = _compile_secret_pattern(github_only=True)
    return {
        name: value
        for name, value in environment.items()
        if not _WITHHELD_NAME.fullmatch(name) and not credentials.search(value)
    }


def _is_random(word: str) -> bool:
    longest_part = max(word.split("_"), key=len)
    classes = [(character.islower(), character.isupper()) for character in longest_part]
    change_count = sum(left != right for left, right in pairwise(classes))
    return (
        len(longest_part) >= 16
        and sum(character.islower() for character in set(longest_part)) >= 3
        and any(is_upper for _, is_upper in classes)
        and change_count >= _MIN_CLASS_CHANGE_RATE * len(longest_part)
    )


def _mask_password(login: re.Match[str]) -> str:
    user, password, _ = login.groups()
    if password is None:
        return MASK
    # The name of a variable is no secret, and a command that contains one must still run.
    return login[0] if re.fullmatch(r"\$\{?[A-Z_][A-Z\d_]*}?", password) else f"{user}:{MASK}"


def _list_variables() -> list[tuple[str, str]]:
    return sorted({*os.environ.items(), *_registered_variables}, reverse=True)


@cache
def _compile_secret_pattern(github_only: bool) -> re.Pattern[str]:
    secrets = [
        re.escape(value)
        for name, value in _list_variables()
        if _SECRET_NAME.search(name)
        and (_WITHHELD_NAME.fullmatch(name) or not github_only)
        and len(value) >= _MIN_SECRET_LENGTH
        and not value.isdigit()
    ]
    formats = [_GITHUB_TOKEN] if github_only else [_GITHUB_TOKEN, _VENDOR_TOKEN]
    return re.compile("|".join([*sorted(secrets, key=len, reverse=True), *formats]))


@cache
def _index_private_values() -> tuple[dict[str, str], re.Pattern[str]]:
    """Return the variable name for each text to mask, and a pattern that matches all the texts."""
    names = {
        encoded: name
        for name, value in _list_variables()
        for part in _list_private_parts(name, value)
        for encoded in _list_encodings(part)
    }
    return names, re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))


def _list_private_parts(name: str, value: str) -> Iterator[str]:
    for _, password, token in _URL_LOGIN.findall(value):
        for secret in (password or token, unquote(password or token)):
            if not _COMMON_SECRET_VALUE.fullmatch(secret):
                yield secret
    if _PUBLIC_NAME.fullmatch(name):
        return
    common = _COMMON_SECRET_VALUE if _SECRET_NAME.search(name) else _COMMON_VALUE
    for part in map(str.strip, (value, *value.splitlines())):
        if not common.fullmatch(part):
            yield part


def _list_encodings(text: str) -> set[str]:
    """Return `text` verbatim, and as Python, JSON and URLs escape it."""
    data = os.fsencode(text)
    return {
        data.decode(errors="replace"),
        repr(text)[1:-1],
        json.dumps(text)[1:-1],
        quote(data, ""),
    }
