"""Format case names for reports: mask secrets, and abbreviate long names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from validator.redact import mask_output

MAX_NAME_LENGTH = 60  # characters; a longer name pushes the figures out of a comment's table
MAX_LISTED_NAMES = 10  # enough to show the naming scheme in one line of a comment
# A flag with its values, or else a word, each with the separators after it.
NAME_PART = re.compile(r"--\S+(?: [^-\s]\S*)*\s*|[^\s/:,\[\]]+[\s/:,\[\]]*|[\s/:,\[\]]+")

type _Trie = dict[str, _Trie]


def mask_text(text: str) -> str:
    """Return `text` without secrets or unpaired surrogates."""
    return mask_output(text).encode(errors="replace").decode()


def mask_names(names: Collection[str]) -> dict[str, str]:
    """Return a unique masked name for each of `names`. Collisions are numbered: `$SHAPES #2`."""
    masked_names = {name: mask_text(name) for name in sorted(names)}
    used = {name for name, masked in masked_names.items() if masked == name}
    counts: Counter[str] = Counter()
    for name, masked in masked_names.items():
        if masked != name:
            while masked_names[name] in used:
                counts[masked] += 1
                masked_names[name] = f"{masked} #{counts[masked] + 1}"
            used.add(masked_names[name])
    return masked_names


def format_name_list(names: Sequence[str]) -> str:
    """Return the first MAX_LISTED_NAMES of `names` as text, with a count of the rest."""
    listed = names[:MAX_LISTED_NAMES]
    text = ", ".join(f"`{name}`" if name else "one unnamed case" for name in listed)
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def abbreviate_names(names: Sequence[str]) -> dict[str, str]:
    """Return a unique abbreviation for each of `names`. A short name is unchanged."""
    unchanged = {name: name for name in names}
    long_names = [name for name in names if len(name) > MAX_NAME_LENGTH]
    if not long_names:
        return unchanged
    if len(unchanged) == 1:
        return {names[0]: f"{names[0][:MAX_NAME_LENGTH]}…"}
    trie: _Trie = {}
    for name in names:
        node = trie
        for part in [*NAME_PART.findall(name), ""]:  # the empty part marks the end of a name
            node = node.setdefault(part, {})
    abbreviations = unchanged | {name: _abbreviate_name(name, trie) for name in long_names}
    return abbreviations if len(set(abbreviations.values())) == len(unchanged) else unchanged


def _abbreviate_name(name: str, node: _Trie) -> str:
    """Return the parts of `name` at which the trie `node` branches, with `…` for the others."""
    text, has_gap = "", False
    for part in NAME_PART.findall(name):
        if len(node) > 1:
            text += f"… {part}" if has_gap else part
        node, has_gap = node[part], len(node) == 1
    return f"{text}…" if has_gap else text
