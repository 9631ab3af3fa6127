"""`acf-gate report`: verify a verdict from its evidence, and render it again."""

from pathlib import Path

from validator.commands.output import print_results, save_reports
from validator.decision.verifier import verify_evidence
from validator.model.evidence import TargetResult
from validator.model.names import EVIDENCE_NAME
from validator.storage.evidence import read_evidence


def render_report(path: Path, output_directory: Path | None, as_json: bool) -> int:
    """Return the exit status of the verdict at `path`. Raise if its evidence contradicts it."""
    evidence = read_evidence(path / EVIDENCE_NAME if path.is_dir() else path)
    verify_evidence(evidence)
    result = TargetResult(evidence, delivery="verified from its evidence")
    if output_directory:
        save_reports(output_directory, result)
    return print_results([result], as_json)
