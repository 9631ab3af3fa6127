"""One target's part of `report-dir`: evidence, reports, and copies of the files to publish."""

from pathlib import Path

from validator.model.evidence import Evidence, TargetResult
from validator.model.names import BEST_NAMES, EVIDENCE_NAME, HTML_NAME, LOG_NAME, MARKDOWN_NAME
from validator.settings.fields import Target
from validator.storage.evidence import read_evidence, write_evidence
from validator.system.files import write_atomically

ARTIFACT_NAMES = (*BEST_NAMES, LOG_NAME)


class RunDirectory:
    """The directory for the files of one target's run."""

    def __init__(self, root: Path, target: Target) -> None:
        self._report_root = root / target.settings.report_dir
        self.path = root / target.report_dir

    def create_report_root(self) -> None:
        """Create `report-dir`, ignored by git, unless it exists."""
        if not self._report_root.exists():
            write_atomically(self._report_root / ".gitignore", b"*\n")

    def clear_files(self) -> None:
        """Remove an earlier run's files, so that none is mistaken for this run's."""
        self.create_report_root()
        # Without evidence beside them, files of these names belong to the user.
        if (self.path / EVIDENCE_NAME).exists():
            for name in (*ARTIFACT_NAMES, MARKDOWN_NAME, HTML_NAME, EVIDENCE_NAME):
                (self.path / name).unlink(missing_ok=True)

    def read_evidence(self) -> Evidence | None:
        """Return the stored evidence, or None if there is none."""
        path = self.path / EVIDENCE_NAME
        return read_evidence(path) if path.exists() else None

    def save_evidence(self, evidence: Evidence) -> None:
        """Write only `evidence`."""
        write_evidence(self.path / EVIDENCE_NAME, evidence)

    def save_result(self, result: TargetResult) -> None:
        """Write the evidence of `result`, and the files that it would publish."""
        for name in ARTIFACT_NAMES:
            if (data := result.files.get(name)) is not None:
                write_atomically(self.path / name, data)
        self.save_evidence(result.evidence)
