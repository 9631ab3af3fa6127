"""Validate a harness's JSON before it is read, so that any later exception is a reader bug."""

import re
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from validator.readers.errors import CorruptOutputError, WrongResultError
from validator.readers.reading import Reading

_get_adapter = cache(TypeAdapter[Any])
WRONG_RESULT_MESSAGE = re.compile(
    r"\b(correctness|verification|validation)\b.*\bfail|\b(wrong|incorrect) (result|output|answer)"
    r"|\b(result|output)s? mismatch",
    re.IGNORECASE,
)


def validate_json[Schema](schema: type[Schema], document: Any) -> Schema:
    """Return the parsed JSON `document` as an instance of `schema`. Extra fields are ignored."""
    try:
        instance: Schema = _get_adapter(schema).validate_python(document)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        raise CorruptOutputError(f"{location}: {first['msg']}") from None
    return instance


def read_skipped_case(name: str, reason: str) -> Reading:
    """Return the reading of a skipped case. Some benchmarks report a failed check as a skip."""
    if WRONG_RESULT_MESSAGE.search(reason):
        return Reading(name, error=WrongResultError(f"{name} was skipped: {reason}"))
    return Reading(name)
