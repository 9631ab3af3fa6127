"""Stored formats preserve every value, and unknown versions are refused."""

import csv
import dataclasses
import io
import itertools
import json
from datetime import UTC, datetime
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import pytest

from tests.support.project import REPOSITORY, make_acf
from validator.errors import GateError
from validator.model.evidence import Evidence
from validator.model.provenance import Provenance
from validator.model.samples import Floats
from validator.retune.record import RetuneRecord, decode_document, encode_document
from validator.schema.evidence import VERSION, decode_evidence, encode_evidence
from validator.schema.provenance import decode_provenance, encode_provenance
from validator.storage.artifact_status import ArtifactInventory
from validator.storage.published import PublishedArtifacts
from validator.system.files import create_directory_reader

STORED = REPOSITORY / "tests/stored"
RELEASES = sorted(STORED.glob("releases/*"))
PROVENANCE = "tuning/best.provenance.json"


def create_value(annotation, counter):
    """Return an `annotation` with distinct numbers and strings, and no field at its default."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        hints = get_type_hints(annotation)
        values = {}
        for field in dataclasses.fields(annotation):
            value = create_value(hints[field.name], counter)
            values[field.name] = (
                not field.default if field.type is bool and field.default is True else value
            )
            assert values[field.name] != field.default
        return annotation(**values)
    if origin is UnionType:
        return create_value(next(item for item in arguments if item is not NoneType), counter)
    if origin is Literal:
        return arguments[-1]
    if origin is tuple:
        return (create_value(arguments[0], counter),)
    if origin is dict:
        return {create_value(str, counter): create_value(arguments[1], counter)}
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return list(annotation)[-1]
    number = next(counter)
    text = f"text {number}"
    values = {bool: True, int: number, float: number + 0.5, Floats: Floats([number])}
    return (values | {str: text, Any: text})[annotation]


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == expected


def test_every_evidence_field_is_stored():
    evidence = dataclasses.replace(create_value(Evidence, itertools.count(1000)), version=VERSION)
    assert decode_evidence(encode_evidence(evidence), "evidence.json") == evidence


def test_every_provenance_field_is_stored():
    provenance = create_value(Provenance, itertools.count(1000))
    data = json.dumps(encode_provenance(provenance)).encode()
    assert decode_provenance(data, PROVENANCE) == provenance


@pytest.mark.parametrize(
    "path",
    sorted(STORED.glob("**/evidence*/*.json")) + [path / "evidence.json" for path in RELEASES],
    ids=lambda path: str(path.relative_to(STORED)),
)
def test_every_stored_evidence_value_survives(path):
    expected = json.loads(path.read_bytes())
    actual = json.loads(encode_evidence(decode_evidence(path.read_bytes(), path.name)))
    assert_contains(actual, expected)
    if expected["version"] == VERSION:
        assert actual == expected  # a new key needs a new version


@pytest.mark.parametrize("directory", RELEASES, ids=lambda path: path.name)
def test_released_provenance_survives_and_matches_its_evidence(directory):
    data = (directory / "best.provenance.json").read_bytes()
    evidence = decode_evidence((directory / "evidence.json").read_bytes(), "evidence.json")
    assert evidence.gate_version == directory.name
    for provenance in (decode_provenance(data, PROVENANCE), Provenance.from_evidence(evidence)):
        expected = json.loads(data)
        assert_contains(encode_provenance(provenance) | {"version": expected["version"]}, expected)


@pytest.mark.parametrize("directory", RELEASES, ids=lambda path: path.name)
def test_released_log_survives_an_append(directory):
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    evidence = decode_evidence(files["evidence.json"], "evidence.json")
    data = PublishedArtifacts(".", files.get).create_files(evidence, files["best.acf"])[
        "validation-log.csv"
    ]
    expected, actual = (
        list(csv.DictReader(io.StringIO(content.decode())))
        for content in (files["validation-log.csv"], data)
    )
    assert len(expected) == 2
    regenerated = [row for row in expected if row["timestamp_utc"] == evidence.started_at]
    assert regenerated
    assert_contains(actual, expected + regenerated)


def test_released_outdated_row_gives_the_status():
    directory = STORED / "releases/0.3.0"
    inventory = ArtifactInventory({".": "tuning"}, create_directory_reader(directory), {})
    status = inventory.get_status("tuning", ".", datetime.min.replace(tzinfo=UTC))
    provenance = json.loads((directory / "best.provenance.json").read_bytes())
    assert (status.concerns, status.outdated.outdated_cause) == (("outdated",), "kernel-changed")
    assert status.lost_gain == provenance["gain"]


def test_released_retune_record_survives():
    data = (STORED / "releases/0.3.0/retune.json").read_bytes()
    assert encode_document(decode_document(RetuneRecord, data, "retune.json")) == data


@pytest.mark.parametrize(
    ("changes", "code"),
    [({"version": version}, "unknown-version") for version in (0, 99, "2", 2.5, True, None, [])]
    + [({"undeclared": 1}, "invalid-evidence")],
)
def test_unknown_evidence_is_refused(changes, code):
    document = json.loads((RELEASES[-1] / "evidence.json").read_bytes()) | changes
    with pytest.raises(GateError) as error:
        decode_evidence(json.dumps(document).encode(), "evidence.json")
    assert error.value.code == code


@pytest.mark.parametrize("version", [0, 99, "1", True, None, {}])
def test_unknown_provenance_counts_as_published_and_is_refused(version):
    published = PublishedArtifacts(
        "tuning", {PROVENANCE: json.dumps({"version": version}).encode()}.get
    )
    assert published.is_loadable()
    with pytest.raises(GateError) as error:
        published.read_candidate("shipped")
    assert error.value.code == "unknown-version"


@pytest.mark.parametrize("arguments", [["run"], ["run", "--recheck"], ["status"]])
def test_commands_refuse_unknown_provenance(project, arguments):
    project.write_results(make_acf("fast", 1.05))
    project.write({PROVENANCE: '{"version": 99}'})
    result = project.run_command(*arguments)
    assert result.status == 2 and "version 99" in result.stderr
    assert (
        project.published_files == {"best.provenance.json": b'{"version": 99}'}
        and not project.read_calls()
    )


def test_action_fails_on_unknown_provenance(runner):
    runner.fake_github.commit({PROVENANCE: '{"version": 99}'})
    job = runner.run()
    assert job.status == 2 and "[unknown-version]" in job.log
    assert runner.fake_github.get_state() != "success"


def test_pull_request_can_delete_unknown_provenance(runner):
    runner.fake_github.commit({PROVENANCE: '{"version": 99}'})
    runner.fake_github.merge()
    runner.fake_github.commit({PROVENANCE: None})
    assert runner.run().status == 0
