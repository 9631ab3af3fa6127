"""For `doctor`: describe what was read from a benchmark process, or suggest how to read it."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from validator.model.samples import ProcessResult
from validator.readers.cases import CaseSet
from validator.readers.digits import (
    MAX_RELATIVE_STEP,
    compute_relative_step,
    format_value,
    get_digit_step,
)
from validator.readers.errors import BadOutputError
from validator.readers.reader import BenchmarkOutput
from validator.readers.reading import Reading
from validator.readers.scores import read_scores
from validator.readers.stdout import normalize_output
from validator.readers.units import is_time_or_rate
from validator.redact import mask_output
from validator.settings.fields import Settings

MAX_SHOWN_SAMPLES, MAX_SHOWN_LINES = 3, 12  # what fits a line, and a screen
MAX_SCANNED_LINES, MAX_LINE_LENGTH = 2000, 300  # these bound the work on a long log
VALUE = r"\d[\d.,]*(?:e[-+]?\d+)?"
VALUE_AND_WORD = re.compile(rf"(?<![\w.])({VALUE}) *([^\W\d]+(?:/[^\W\d]+)?)?")


def describe_cases(cases: CaseSet, process_result: ProcessResult) -> list[str]:
    """Return a line for each case with its unit, direction and samples, then notes and advice."""
    lines, coarse_values = [], []
    ends = accumulate(process_result.sample_counts)
    for case, printed_value, count, end in zip(
        cases.cases, cases.printed_values, process_result.sample_counts, ends, strict=True
    ):
        values = process_result.samples[end - count : end]
        text = ", ".join(f"{value:.6g}" for value in values[:MAX_SHOWN_SAMPLES])
        details = [
            case.unit or "no unit",
            f"{'higher' if case.higher_is_better else 'lower'} is better",
            *(["held out"] if case.held_out else []),
            f"1 sample: {text}" if count == 1 else f"{count:,} samples: {text}",
            *(["..."] if count > MAX_SHOWN_SAMPLES else []),
        ]
        lines.append(f"{case.name or '(unnamed)'}: {', '.join(details)}")
        low, high = min(values), max(values)
        digits = [printed_value] if printed_value else [format_value(low), format_value(high)]
        if (share := compute_relative_step(case.unit, low, high, digits)) > MAX_RELATIVE_STEP:
            coarse_values.append((share, digits[0]))
    lines += cases.notes
    if coarse_values:
        share, example = max(coarse_values)
        lines.append(
            f"Print more digits: the last one of {example} is worth {share:.1%} of it, "
            "which hides any smaller gain."
        )
    return lines


def suggest_score_regex(output: BenchmarkOutput, settings: Settings) -> list[str]:
    """Return the printed lines that hold numbers, and a `score-regex` verified against them."""
    if settings.result_file or output.result_path.exists():
        return ["The gate reads the result file, and not what the benchmark printed."]
    text = mask_output(normalize_output(output.stdout))
    lines = [line[:MAX_LINE_LENGTH] for line in text.split("\n")[-MAX_SCANNED_LINES:]]
    numeric_lines = [line for line in lines if VALUE_AND_WORD.search(line)]
    if not numeric_lines:
        return ["It printed no number. If it reports on stderr, end `benchmark` with 2>&1."]
    with_units_first = sorted(numeric_lines, key=lambda line: not _find_units([line]))
    shown = sorted(with_units_first[:MAX_SHOWN_LINES], key=numeric_lines.index)
    report = ["These lines hold numbers:", *(f"  {line.strip()}" for line in shown)]
    if len(numeric_lines) > MAX_SHOWN_LINES:
        report.append(f"  and {len(numeric_lines) - MAX_SHOWN_LINES:,} more")
    attempts = [(regex, _try_regex(text, regex)) for regex in _generate_regexes(lines)]
    attempts = [(regex, readings) for regex, readings in attempts if readings]
    if not attempts:
        return [*report, "No simple `score-regex` reads them. Print a JSON line for each case."]
    regex, readings = min(attempts, key=lambda attempt: _is_coarse(attempt[1][0]))
    first = readings[0]
    example = f"{first.printed_value} {first.unit}".strip()
    description = (
        f"{len(readings)} cases, such as `{first.name}` at {example}" if first.name else example
    )
    quoted = json.dumps(regex, ensure_ascii=False) if "'" in regex else f"'{regex}'"
    return [*report, f"This would read {description}:", f"  score-regex = {quoted}"]


def _is_coarse(reading: Reading) -> bool:
    return get_digit_step(reading.printed_value) > MAX_RELATIVE_STEP * float(reading.printed_value)


def _try_regex(text: str, regex: str) -> list[Reading]:
    """Return what `regex` reads, if the values are valid and the names unique and constant."""
    try:
        readings = read_scores(text, regex)
    except BadOutputError:
        return []
    names = {reading.name for reading in readings}
    is_valid = all(reading.values and 0 < reading.values[0] < math.inf for reading in readings)
    return readings if is_valid and len(names) == len(readings) and not _find_units(names) else []


def _find_units(lines: Iterable[str]) -> list[str]:
    """Return the time and rate units that follow numbers in `lines`, most frequent first."""
    words = Counter(word for line in lines for _, word in VALUE_AND_WORD.findall(line))
    return [word for word, _ in words.most_common() if is_time_or_rate(word)]


def _generate_regexes(lines: list[str]) -> Iterator[str]:
    """Yield patterns to try, the most likely first."""
    for unit in _find_units(lines):
        has_unit = [unit in _find_units([line]) for line in lines]
        if sum(has_unit) > 1:
            cases = rf"^(?P<case>.+?)[:=, ]+(?P<value>{VALUE}) *{_escape_regex(unit)}\b"
            yield cases
            prefixes = {
                re.split(r"[\d=:]", line)[0]
                for line, (is_case, is_next_case) in zip(lines, pairwise(has_unit), strict=False)
                if is_next_case and not is_case and line.strip()
            }
            if len(prefixes) == 1 and (prefix := prefixes.pop()):
                yield rf"^(?P<section>{_escape_regex(prefix)}.*)|{cases}"
    fields = [(line, match) for line in reversed(lines) for match in VALUE_AND_WORD.finditer(line)]
    fields.sort(key=lambda field: (not _find_units([field[1][0]]), "." not in field[1][1]))
    for line, match in fields[:MAX_SHOWN_LINES]:
        label = re.search(r"[^\W\d][^\d,;|]*$", line[: match.start()])
        if label and ("." in match[1] or _find_units([match[0]])):
            yield rf"{_escape_regex(label[0].strip())}\s*({VALUE})"


def _escape_regex(text: str) -> str:
    """Return `text` escaped like `re.escape`, except for spaces and `#`."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
