"""Directories of ACFs and booster packs."""

import hashlib
import json
import zipfile

import pytest

from tests.support.project import make_acf

ACFS = {f"{index}.acf": make_acf(str(index), 1.06 if index == 7 else 1) for index in range(8)}


def write_pack(project, files=ACFS, manifest_files=ACFS, **manifest_fields):
    entries = [
        {"filename": name, "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in manifest_files.items()
    ]
    manifest = {
        "schema_version": 1,
        "controls_stage": "ptxas",
        "acfs": entries,
        "new": 1,
        **manifest_fields,
    }
    project.configure(candidates="tuning/pack.zip")
    (project.root / "tuning").mkdir()
    with zipfile.ZipFile(
        project.root / "tuning/pack.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as file:
        for name, data in (files | {"booster-pack-manifest.json": json.dumps(manifest)}).items():
            file.writestr(f"pack/{name}", data)


def test_every_acf_of_a_pack_is_screened(project):
    write_pack(project)
    decisions = project.run().decisions
    assert decisions.keys() == ACFS.keys() and decisions["7.acf"] == "KEPT"


def test_a_directory_gives_each_distinct_acf_once(project):
    extras = {"copy/7.acf": ACFS["7.acf"], "._7.acf": b"resource fork", "input.bin": b"data"}
    project.write({f"tuning/acfs/{name}": data for name, data in (ACFS | extras).items()})
    assert project.run("--candidates", "tuning/acfs").decisions.keys() == ACFS.keys()
    assert project.published_files["best.acf"] == ACFS["7.acf"]


@pytest.mark.parametrize("candidates", ["tuning/acfs/best_config.BIN", "tuning/acfs"])
def test_a_bin_file_is_an_acf(project, candidates):
    project.write({"tuning/acfs/best_config.BIN": ACFS["7.acf"]})
    assert project.run("--candidates", candidates).decisions == {"best_config.BIN": "KEPT"}


@pytest.mark.parametrize(
    ("options", "code", "value"),
    [
        ({"files": ACFS | {"3.acf": b"other"}}, "invalid-pack", "3.acf"),
        ({"files": {}}, "invalid-pack", "0.acf"),
        ({"files": ACFS | {"../../x.acf": b"x"}}, "unsafe-path", "../x.acf"),
        ({"manifest_files": {"../x.acf": b"x"}}, "unsafe-path", "../x.acf"),
        ({"controls_stage": "nvcc"}, "no-candidates", "`stage`"),
        ({"schema_version": 2}, "invalid-pack", "schema_version 2"),
        ({"acfs": "none"}, "invalid-pack", "manifest.json"),
    ],
)
def test_an_invalid_pack_is_rejected(project, options, code, value):
    write_pack(project, **options)
    project.run().assert_error(code, value)
    assert not project.read_calls(None)


def test_an_excessive_unpacked_size_is_rejected(project):
    write_pack(project, ACFS | {"bomb": bytes(300 * 2**20)})
    project.run().assert_error("limit-exceeded", "256 MiB")


def test_a_truncated_zip_is_rejected(project):
    write_pack(project)
    path = project.root / "tuning/pack.zip"
    path.write_bytes(path.read_bytes()[:300])
    project.run().assert_error("invalid-pack", "pack.zip")


def test_a_pack_for_another_toolkit_is_rejected(project):
    write_pack(project, cuda_version="13.3.0")
    project.write({"ptxas": "#!/bin/sh\necho release 13.4, V13.4.2"})
    (project.root / "ptxas").chmod(0o755)
    project.run("--ptxas", "./ptxas").assert_error("compiler-mismatch", "13.3.0", "13.4")
