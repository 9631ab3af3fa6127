"""Escape user text, so that it cannot mention, link, break a table or control a terminal."""

import html
import re

CONTROL = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Underscores between two letters or digits are never emphasis, so identifiers stay searchable.
MARKUP = re.compile(r"[\\`*\[\]<>~&$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# Where a zero-width space prevents a mention, reference, emoji or extended autolink. cmark-gfm
# matches `www.` in the source text, so the entity must precede the dot.
AUTOLINK = re.compile(r"@(?=\S)|#(?=\w)|:(?=//|\w+:)|www(?=\.)|(?<=GH)-", re.IGNORECASE)


def strip_controls(text: object) -> str:
    """Return `text` without control characters."""
    return CONTROL.sub("", str(text))


def collapse_whitespace(text: object) -> str:
    """Return `text` on one line, with single spaces and no control characters."""
    return " ".join(strip_controls(text).split())


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, truncated with an ellipsis to `max_length` characters."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _make_fence(text: str, min_length: int) -> str:
    return "`" * max(min_length, 1 + max(map(len, re.findall("`+", text)), default=0))


def format_code(text: object) -> str:
    """Return `text` as inline Markdown code."""
    line = collapse_whitespace(text)
    space = " " if "`" in line else ""
    return line and f"{_make_fence(line, 1)}{space}{line}{space}{_make_fence(line, 1)}"


def format_html_code(text: object) -> str:
    """Return `text` as a `code` element, for HTML blocks, in which Markdown is not parsed."""
    return f"<code>{html.escape(collapse_whitespace(text))}</code>"


def escape_prose(text: object) -> str:
    """Return `text` as Markdown: backtick spans become code, and the rest is escaped."""

    def format_text(part: str) -> str:
        return AUTOLINK.sub(r"\g<0>&#8203;", MARKUP.sub(r"\\\g<0>", part))

    parts = re.split(r"(?<![`\w])`([^`]+)`(?!`)", collapse_whitespace(text))
    return "".join(
        format_code(part) if index % 2 else format_text(part) for index, part in enumerate(parts)
    )


def escape_cell(markdown: str) -> str:
    """Return `markdown` with pipes escaped, since a pipe ends a table cell even inside code."""
    return markdown.replace("|", "\\|")


def format_code_block(text: str) -> str:
    """Return `text` as a Markdown code block."""
    text = strip_controls(text)
    return f"{_make_fence(text, 3)}text\n{text}\n{_make_fence(text, 3)}"
