"""Read a benchmark's stdout: JSON lines, a score, or a harness's table."""

import re

from validator.readers.direction import infer_directions
from validator.readers.errors import BadOutputError
from validator.readers.harness import read_printed_tables
from validator.readers.json_lines import read_json_lines
from validator.readers.reading import Reading, Source, number_duplicate_names
from validator.readers.scores import MEAN, find_timings, read_scores
from validator.readers.units import is_time_or_rate
from validator.redact import mask_output

ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
SETUP_STEP = re.compile(
    r"warm.?up|compil|setup|(?<![a-z])(?:buil[dt]|jit|init|load\w*)(?![a-z])", re.I
)
SETUP_DURATION = re.compile(r"\b(?:in|took|time)\b\W*\d")
# Words before `mean:` that show it to be the time of something other than the kernel under test.
OTHER_SUBJECT = re.compile(
    rf"{SETUP_STEP.pattern}|(?<![a-z])(?:ref|reference|baseline|naive|numpy|cublas|cudnn|eager"
    r"|(?:py)?torch|cpu|host|h2d|d2h)(?![a-z])",
    re.IGNORECASE,
)
# Text before `mean:` that names a quantity: any adjacent word but these, or a statistic of data.
OTHER_QUANTITY = re.compile(
    r"[^\W\d](?<!kernel)(?<!gpu)[\s.]*$|(?<![a-z])(?:err|diff|loss|accuracy|output|tensor)", re.I
)
SELECT_SCORE = "Set `score-regex` to select the score, or print a JSON line for each case."


def normalize_output(text: str) -> str:
    """Return `text` without ANSI escapes or a byte-order mark, and with LF line endings."""
    text = ANSI_ESCAPE.sub("", text).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_stdout(source: Source, regex: str | None, first_match: bool = False) -> list[Reading]:
    """Return the matches of `regex` or, without one, the readings in a default format."""
    if regex:
        readings = number_duplicate_names(read_scores(source.stdout, regex, first_match))
    else:
        readings = _read_default_formats(source, first_match)
    if not readings:
        expected = "match for `score-regex`" if regex else "`mean: X`, JSON line or known table"
        raise BadOutputError(
            f"The benchmark printed no {expected}, and wrote no ACF_GATE_RESULT. "
            "`acf-gate doctor` suggests a `score-regex`."
        )
    return readings


def _read_default_formats(source: Source, first_match: bool) -> list[Reading]:
    """Return JSON lines, else `mean: X`, else tables. Raise if the choice is ambiguous."""
    text = source.stdout
    if records := read_json_lines(text):
        # Any JSON log line may have a `samples` list.
        if not (source.unit or any(record.name or record.unit for record in records)):
            other_lines = (line for line in text.split("\n") if '"samples"' not in line)
            _reject_competing_score("A JSON line without `case` or `unit`", "\n".join(other_lines))
        return records
    scores = read_scores(text, None, first_match)
    if not scores:
        return read_printed_tables(text, source)
    (score,) = scores
    if first_match or score.error:
        return scores
    lines = text.split("\n")
    line = next(line for line in lines if MEAN.search(line))
    qualifier = MEAN.split(line)[0]
    is_timing = is_time_or_rate(score.unit) or bool(infer_directions(f"{qualifier} {score.unit}"))
    if is_timing and not OTHER_SUBJECT.search(qualifier):
        return scores
    if tables := read_printed_tables(text, source):
        return tables
    if is_timing or not source.unit:
        subject = f"The line {mask_output(line).strip()[:80]!r}"
        others = (other for other in lines if other != line and not _is_setup_time(other))
        _reject_competing_score(subject, "\n".join(others))
        if not score.unit and not is_timing and OTHER_QUANTITY.search(qualifier):
            raise BadOutputError(
                f"{subject} has no unit, and may not be a timing. If it is the score, print its "
                f"unit or set `result-unit`. Otherwise: {SELECT_SCORE}"
            )
    return scores


def _is_setup_time(line: str) -> bool:
    """Return whether the only timing in `line` is that of a step before the benchmark."""
    step = SETUP_STEP.search(line)
    return bool(step and SETUP_DURATION.search(line, step.end()) and len(find_timings(line)) == 1)


def _reject_competing_score(subject: str, other_text: str) -> None:
    """Raise BadOutputError if `other_text` holds a time or a rate, which may be the real score."""
    if timings := find_timings(other_text):
        raise BadOutputError(
            f"{subject} may not be the score: the benchmark also printed {timings[-1]}. "
            f"{SELECT_SCORE}"
        )
