"""Read the gate's own format: a JSON object for each case, with `case`, `unit` and `samples`."""

import json
import re
from typing import Any

from pydantic_core import from_json

from validator.readers.errors import BadOutputError
from validator.readers.reading import Reading

RECORD_START = re.compile(r"""\s*\{.*?["']samples["']""")
SAMPLES_KEY = re.compile(r'"samples"\s*:\s*\[')
OBJECT_START = re.compile(r'\{\s*"')


def read_json_lines(text: str) -> list[Reading]:
    """Return every record, even amid other text. Raise BadOutputError for an incomplete one."""
    records: list[Any] = []
    invalid_line = ""
    for line in text.split("\n"):
        if "samples" not in line:
            continue
        try:
            records.append(from_json(line))
        except ValueError:
            objects, rest = _extract_objects(line)
            records += objects
            if RECORD_START.match(rest) or ("{" in rest and SAMPLES_KEY.search(rest)):
                raise _build_invalid_line_error(line) from None
            if SAMPLES_KEY.search(rest):
                invalid_line = line
    readings = [
        Reading(name, str(record.get("unit") or "").strip(), samples, context=name)
        for record in records
        if type(record) is dict and type(samples := record.get("samples")) is list
        for name in [str(record.get("case", ""))]
    ]
    # Without any complete record, the line belongs to unrelated multi-line JSON.
    if readings and invalid_line:
        raise _build_invalid_line_error(invalid_line)
    return readings


def _build_invalid_line_error(line: str) -> BadOutputError:
    return BadOutputError(f"The line {line.strip()[:60]!r} is not complete, valid JSON.")


def _extract_objects(line: str) -> tuple[list[Any], str]:
    """Return the JSON objects in `line`, and the text outside them."""
    objects, rest, end = [], "", 0
    for object_start in OBJECT_START.finditer(line):
        if object_start.start() < end:
            continue
        try:
            decoded, object_end = json.JSONDecoder().raw_decode(line, object_start.start())
        except ValueError, RecursionError:
            break
        objects.append(decoded)
        rest, end = rest + line[end : object_start.start()], object_end
    return objects, rest + line[end:]
