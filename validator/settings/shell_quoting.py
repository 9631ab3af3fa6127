"""Quote text for insertion into a shell command, inside whatever quotes are open there."""

import re
import shlex
from functools import cache

from validator.errors import GateError

LITERAL = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")  # needs no quoting in any context
# Constructs with quoting rules of their own. A `case` pattern has an unbalanced parenthesis.
UNSUPPORTED = r"`|\$\[|\$\(\(|\$\{(?!\w+\})|\\\Z"
UNSUPPORTED_UNQUOTED = r"\(\(|(?<!<)<<(?!<)|(?<![^\s;&|(])case\s"
TOKENS = {
    "": re.compile(
        rf"(?P<unsupported>{UNSUPPORTED}|{UNSUPPORTED_UNQUOTED})"
        r"|\\.|\$\$|(?<![^\s;&|(])#[^\n]*|(?P<open>\$'|['\"(])|(?P<close>\))",
        re.DOTALL,
    ),
    '"': re.compile(rf'(?P<unsupported>{UNSUPPORTED})|\\.|(?P<open>\$\()|(?P<close>")', re.DOTALL),
    "'": re.compile(r"(?P<close>')"),
    "$'": re.compile(r"(?P<unsupported>\\\Z)|\\.|(?P<close>')", re.DOTALL),
}


def quote_at(command: str, index: int, text: str) -> str:
    """Return the shell source for the literal `text` at `index` of `command`."""
    prefix = command[:index]
    quote = _find_open_quote(prefix)
    if LITERAL.fullmatch(text):
        # Directly after `$NAME`, the text would extend the variable's name.
        follows_variable = quote in ("", '"') and re.search(r"\$\w+\Z", prefix)
        return f'""{text}' if follows_variable else text
    if quote is None:
        raise GateError(
            "invalid-setting",
            f"The matrix value {text!r} cannot be quoted at character {index + 1} of {command!r}, "
            "after a backslash, backquote, here-document, `case`, arithmetic or `${...}` operator.",
            "Assign it first, as in `value={key}`, and use `$value` there.",
        )
    return quote[-1:] + shlex.quote(text) + quote


@cache
def _find_open_quote(prefix: str) -> str | None:
    """Return the quote that is open at the end of `prefix`: empty if none, None if unknown."""
    stack, index = [""], 0
    while token := TOKENS[stack[-1]].search(prefix, index):
        index = token.end()
        if token.lastgroup == "unsupported":
            return None
        if token.lastgroup == "open":
            stack.append("" if token[0].endswith("(") else token[0])
        elif token.lastgroup == "close" and len(stack) > 1:
            stack.pop()
    return stack[-1]
