"""Draft a target for each source of candidates in a repository."""

import posixpath
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from validator.commands.init.commands import (
    BENCHMARK_PATH,
    CHECK_PATH,
    InferredCommand,
    infer_command,
    list_specific_words,
)
from validator.model.names import PROVENANCE_NAME
from validator.settings.load import sanitize_name


@dataclass(frozen=True)
class TargetDraft:
    """The settings that `init` infers for one target."""

    name: str
    candidates: str
    output_dir: str
    benchmark: InferredCommand
    check: InferredCommand


def draft_targets(
    root: Path, candidate_paths: list[str], paths: list[str], tuning_directory: str
) -> list[TargetDraft]:
    """Return a draft for each of `candidate_paths`. `paths` lists the repository's files.

    Targets publish below `tuning_directory`, if it is given and they have no published files.
    """
    drafts: dict[str, TargetDraft] = {}
    count_by_directory = Counter(map(posixpath.dirname, candidate_paths))
    for path in map(PurePosixPath, candidate_paths):
        shares_directory = count_by_directory[posixpath.dirname(path)] > 1
        name = stem = _infer_name(path, shares_directory)
        suffixes = count(2)
        while name in drafts:
            name = f"{stem[:58]}-{next(suffixes)}"
        output_directory = str(path.parent / f"{name}-published") if shares_directory else ""
        if tuning_directory and not (root / path.parent / PROVENANCE_NAME).exists():
            output_directory = f"{tuning_directory}/{name}"
        benchmark = infer_command(root, paths, BENCHMARK_PATH, stem, path)
        check = infer_command(root, paths, CHECK_PATH, stem, path)
        drafts[name] = TargetDraft(name, str(path), output_directory, benchmark, check)
    return list(drafts.values())


def _infer_name(path: PurePosixPath, shares_directory: bool) -> str:
    """Use the directory's name, or the file's if the directory is shared or has a generic name."""
    file_words = "_".join(list_specific_words(path.stem))
    is_descriptive = any(map(str.isalpha, file_words))  # unlike the `1` of `results (1).csv`
    if is_descriptive and (shares_directory or not list_specific_words(path.parent.name)):
        return sanitize_name(file_words)
    return sanitize_name(path.parent.name).replace(".", "-")
