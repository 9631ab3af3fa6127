"""The names of the files that the gate writes."""

from collections.abc import Iterable

ACF_NAME = "best.acf"
KNOBS_NAME = "best.user_space.json"
PROVENANCE_NAME = "best.provenance.json"
LOG_NAME = "validation-log.csv"
RETUNE_NAME = "retune.json"
ATTRIBUTES_NAME = ".gitattributes"
EVIDENCE_NAME = "evidence.json"
MARKDOWN_NAME = "report.md"
HTML_NAME = "report.html"
BEST_NAMES = (ACF_NAME, KNOBS_NAME, PROVENANCE_NAME)
PUBLISHED_NAMES = (*BEST_NAMES, LOG_NAME, RETUNE_NAME, ATTRIBUTES_NAME)


def find_provenance_directories(paths: Iterable[str]) -> list[str]:
    """Return the directory of each provenance file among the relative POSIX `paths`."""
    parts = (path.rpartition("/") for path in paths if path.endswith(PROVENANCE_NAME))
    return [directory or "." for directory, _, name in parts if name == PROVENANCE_NAME]
