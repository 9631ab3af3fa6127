"""Load the candidates to measure from a results CSV, ACF files or a booster pack."""

from collections.abc import Sequence
from pathlib import Path

from validator.candidates.file_names import is_csv_path
from validator.errors import GateError
from validator.model.arms import PUBLISHED, Candidate, CandidateSet
from validator.settings.fields import Settings


def load_candidates(root: Path, settings: Settings) -> CandidateSet:
    """Return the candidates at `settings.candidates`, best first if they have scores."""
    from validator.candidates import packs, ranking

    path = root / settings.candidates
    if not (path.is_file() or path.is_dir()):
        raise GateError(
            "candidates-not-found",
            f"`candidates` path does not exist: {settings.candidates}.",
            "Give its path from the repository root, and commit it.",
        )
    return (ranking.select_best_rows if is_csv_path(path) else packs.read_acfs)(path, settings)


def merge_existing_candidates(
    new_candidates: Sequence[Candidate], existing: Sequence[Candidate]
) -> list[Candidate]:
    """Return each distinct candidate once. A duplicate of the published ACF takes its role."""
    merged = {candidate.arm.id: candidate for candidate in new_candidates}
    for candidate in existing:
        duplicate = merged.get(candidate.arm.id, candidate)
        if duplicate is not candidate and candidate.arm.is_published:
            duplicate = duplicate.replace_arm(role=PUBLISHED, label=candidate.arm.label)
        merged[candidate.arm.id] = duplicate.replace_arm(is_deferred=False)
    return list(merged.values())
