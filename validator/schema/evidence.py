"""Convert between `Evidence` and the versions of `evidence.json`.

To add a key, list it in `STORED_KEYS`, give its field the default that older files imply, raise
`VERSION` and extend `UPGRADES`. Derive any other value that older files lack in an upgrade.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, NotRequired, TypedDict, get_args, get_origin

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    with_config,
)

from validator.errors import GateError
from validator.model.evidence import Evidence
from validator.model.samples import Floats
from validator.schema.evidence_keys import STORED_KEYS
from validator.schema.evidence_v1 import upgrade_v1
from validator.schema.versions import select_version

VERSION = 3
# The functions that complete decoded evidence, by the version of its file.
UPGRADES: dict[int, list[Callable[[Evidence], Evidence]]] = {1: [upgrade_v1], 2: [], 3: []}

# Converted one process at a time, because a list of floats takes four times the memory.
Samples = Annotated[
    list[Annotated[float, Field(gt=0, allow_inf_nan=False)]],
    AfterValidator(Floats),
    PlainSerializer(Floats.tolist),
]


class _Header(TypedDict):
    version: Any


def encode_evidence(evidence: Evidence) -> bytes:
    """Return `evidence` as JSON."""
    return _get_adapter(Evidence).dump_json(evidence)


def decode_evidence(data: bytes, path: str) -> Evidence:
    """Return the upgraded evidence in `data`. Raise, naming `path`, if it is invalid."""
    try:
        version = _get_adapter(_Header).validate_json(data)["version"]
        upgrades = select_version(UPGRADES, version, path)
        evidence: Evidence = _get_adapter(Evidence).validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"])) or "the file"
        raise GateError(
            "invalid-evidence",
            f"{path} is damaged or incomplete ({location}: {first['msg']}).",
            "Use the file as it was written.",
        ) from None
    for upgrade in upgrades:
        evidence = upgrade(evidence)
    return evidence


@cache
def _get_adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(_create_stored_type(annotation))


def _create_stored_type(annotation: Any) -> Any:
    """Return `annotation` with each domain class replaced by a type that converts it."""
    if annotation is Floats:
        return Samples
    if origin := get_origin(annotation):
        return origin[tuple(map(_create_stored_type, get_args(annotation)))]
    is_domain_class = is_dataclass(annotation)
    return _create_record_type(annotation) if is_domain_class else annotation


@cache
def _create_record_type(domain_class: Any) -> Any:
    """Return the type that converts between `domain_class` and an object with its stored keys."""
    entries = (entry.partition("=") for entry in STORED_KEYS[domain_class].split())
    names = {key: name or key for key, _, name in entries}
    types = {}
    for field in fields(domain_class):
        is_required = field.default is field.default_factory is MISSING
        stored_type = _create_stored_type(field.type)
        types[field.name] = stored_type if is_required else NotRequired[stored_type]
    record = TypedDict(domain_class.__name__, {key: types[name] for key, name in names.items()})  # type: ignore[misc]
    return Annotated[
        with_config(extra="forbid")(record),  # decoding would drop an undeclared key's value
        AfterValidator(lambda data: domain_class(**{names[key]: data[key] for key in data})),
        PlainSerializer(
            lambda value: {key: getattr(value, name) for key, name in names.items()}, record
        ),
    ]
