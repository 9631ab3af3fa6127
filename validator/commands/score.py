"""`acf-gate score`: build, benchmark and check one candidate, and print its score."""

import json
from pathlib import Path

from validator.candidates.params import FAILED_SCORE
from validator.commands.output import print_error
from validator.errors import GateError
from validator.evaluation.targets import select_single_target
from validator.model.arms import MAX_ACF_BYTES, Candidate
from validator.model.reasons import Failure
from validator.model.status import FAILED, PASSED
from validator.search.objective import create_objective
from validator.settings.load import Options
from validator.system import process
from validator.system.files import read_bounded


def print_score(
    root: Path, options: Options, file: str | None, knobs: str, start: process.CommandRunner
) -> int:
    """Print the score of `file` and `knobs`, or `*` if it fails; with neither, the baseline's."""
    acf = read_bounded(root / file, MAX_ACF_BYTES, file) if file else None
    try:
        values = dict(json.loads(knobs))
    except ValueError, TypeError:
        raise GateError(
            "invalid-argument", f"--knobs is {knobs!r}.", "Give a JSON object."
        ) from None
    objective = create_objective(
        root, select_single_target(root, options), start, [acf] if acf else []
    )
    result = objective.score_candidate(Candidate.create(acf, values, ""))
    if isinstance(result, Failure):
        print_error(f"{result.reason}: {result.message}", result.output)
        print(FAILED_SCORE)
        return FAILED
    print(f"{result:.9g}")
    return PASSED
