"""Match case names against the globs of `cases` and `holdout`."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from validator.errors import GateError
from validator.readers.case_names import format_name_list, mask_names
from validator.redact import mask_output


def match_names(names: Collection[str], pattern: str) -> set[str]:
    """Return the `names` that `pattern` matches, as printed or else as reports mask them."""
    if (matches := _match_glob(names, pattern)) or "$" not in pattern:
        return matches
    by_masked_name = {masked: name for name, masked in mask_names(names).items()}
    return {by_masked_name[masked] for masked in _match_glob(by_masked_name, pattern)}


def _match_glob(names: Collection[str], pattern: str) -> set[str]:
    """Return the matches of `pattern`. Brackets, as in `test[1024]`, are tried literally first."""
    if pattern in names:
        return {pattern}
    literal = pattern.replace("[", "[[]")
    return {name for name in names if fnmatchcase(name, literal)} or {
        name for name in names if fnmatchcase(name, pattern)
    }


def select_names(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """Return the `names` that `patterns` select. A leading `!` excludes."""
    included = [match_names(names, glob) for glob in patterns if not glob.startswith("!")]
    excluded = [match_names(names, glob[1:].strip()) for glob in patterns if glob.startswith("!")]
    return (set().union(*included) if included else set(names)).difference(*excluded)


def select_cases(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """Return the baseline's `names` that the setting `cases` selects. Raise if that is none."""
    _require_matches("cases", names, [glob for glob in patterns if not glob.startswith("!")])
    if selected := select_names(names, patterns):
        return selected
    raise _build_error("`cases` excludes every case.", names)


def select_held_out(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """Return the `names` that the setting `holdout` matches. Raise if that is all of them."""
    held_out = _require_matches("holdout", names, patterns)
    if len(held_out) == len(names):
        cause = "`holdout` matches every case, but at least one must remain for selection."
        raise _build_error(cause, names)
    return held_out


def _require_matches(setting: str, names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """Return the matches of `patterns`. Raise for one with none: it is probably mistyped."""
    matches = set()
    for pattern in patterns:
        if not (pattern_matches := match_names(names, pattern)):
            raise _build_error(f"`{setting}` has {pattern}, which matches no case.", names)
        matches |= pattern_matches
    return matches


def _build_error(cause: str, names: Collection[str]) -> GateError:
    remedy = f"The benchmark reports {format_name_list(list(mask_names(names).values()))}."
    return GateError("invalid-case-selection", mask_output(cause), remedy)
