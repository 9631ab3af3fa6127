"""`acf-gate status`: published files, read from provenance, logs and the log branch."""

import csv
import io
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import (
    ACF,
    GPU,
    LOG,
    NOW,
    SHA,
    create_error_row,
    create_log,
    create_outdated_row,
    create_published_files,
    create_recheck_row,
    format_days_ago,
    get_concerns,
    run_status,
)
from tests.support.project import REPOSITORY, format_csv, make_acf, run_git
from tests.support.variants import TWO_VARIANT_CONFIG
from validator.model.history import Concern
from validator.storage.artifact_status import ArtifactInventory
from validator.storage.log import WELCH_COLUMNS


def create_welch_log(*rows):
    """Return a log as welch_validate.py writes it, with figures in the decision."""
    common = {"sha256": SHA, "gpu_driver": f"{GPU}, 580.1", "ptxas_version": "x, release 99.0, V1"}
    cells = [
        common
        | {"timestamp_utc": format_days_ago(days), "speedup_mean": ratio, "decision": decision}
        for days, ratio, decision in rows
    ]
    return format_csv([WELCH_COLUMNS, *([row.get(key) for key in WELCH_COLUMNS] for row in cells)])


def compute_status(files):
    return ArtifactInventory({"tuning": "tuning"}, files.get, {}).get_status(
        "tuning", "tuning", NOW
    )


HISTORIES = {
    "holds": ([create_recheck_row(3)], []),
    "lower, within noise": ([create_recheck_row(3, 0.031)], []),
    "lower, beyond noise": ([create_recheck_row(3, 0.029)], ["faded"]),
    "faded, then back": ([create_recheck_row(9, 0.02), create_recheck_row(3)], []),
    "merged out of order": ([create_recheck_row(3, 0.02), create_recheck_row(9)], ["faded"]),
    "no effect": ([create_recheck_row(3, None, "no-effect")], ["faded"]),
    "inconclusive": ([create_recheck_row(3, 0.02, "inconclusive", 0.05)], ["unproved"]),
    "wrong": ([create_recheck_row(3, None, "wrong-result")], ["failed"]),
    "slower": ([create_recheck_row(3, -0.1, "slower")], ["failed"]),
    "never re-checked": ([], ["stale"]),
    "re-checked long ago": ([create_recheck_row(31)], ["stale"]),
    "an error is no re-check": (
        [create_recheck_row(40), create_error_row(1)],
        ["not-judged", "stale"],
    ),
    "an error hides no failure": (
        [create_recheck_row(9, None, "timeout"), create_error_row(1)],
        ["failed", "not-judged"],
    ),
    "an error that has passed": ([create_error_row(9), create_recheck_row(1)], []),
    "a new compiler": (
        [create_recheck_row(9), create_error_row(1, ptxas_release="99.1")],
        ["compiler-moved"],
    ),
    "the old compiler again": (
        [create_error_row(9, ptxas_release="99.1"), create_recheck_row(1)],
        [],
    ),
    "another GPU": (
        [create_recheck_row(9), create_recheck_row(3, -0.1, "slower", gpu_driver="B200, 1")],
        [],
    ),
    "another ACF": (
        [create_recheck_row(9), create_recheck_row(3, None, "timeout", sha256="0" * 64)],
        [],
    ),
    "other knobs": (
        [create_recheck_row(9), create_recheck_row(3, None, "timeout", knobs='{"a": 1}')],
        [],
    ),
    "before it was published": ([create_recheck_row(101, None, "timeout")], ["stale"]),
    "beaten, then rolled back": (
        [
            create_recheck_row(9),
            create_recheck_row(3, 0.0, "outranked"),
            create_recheck_row(3, role="candidate", sha256="1"),
        ],
        [],
    ),
    "a timing clears nothing": (
        [
            create_recheck_row(40, None, "wrong-result"),
            create_recheck_row(1, role="candidate", target="compare"),
        ],
        ["failed", "stale"],
    ),
}


@pytest.mark.parametrize(("rows", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_history_determines_concerns(rows, expected):
    assert (
        list(compute_status(create_published_files() | {LOG: create_log(*rows)}).concerns)
        == expected
    )


PARTIAL_ROW = create_outdated_row(3, "some-kernels-changed")
LOSSES = {
    "noise": ([create_recheck_row(3, 0.04)], [], 0),
    "faded": ([create_recheck_row(3, 0.02)], ["faded"], 0.03),
    "edited": ([create_recheck_row(40), create_outdated_row(3)], ["outdated"], 0.05),
    "reverted": ([create_outdated_row(9), create_recheck_row(3)], [], 0),
    "partly edited": ([create_recheck_row(3, 0.02), PARTIAL_ROW], ["outdated"], 0.03),
    "partly edited and slower": (
        [create_recheck_row(3, -0.1, "slower"), PARTIAL_ROW],
        ["failed", "outdated"],
        0.05,
    ),
    "edited after a failure and an error": (
        [create_recheck_row(9, None, "timeout"), create_error_row(5), create_outdated_row(3)],
        ["outdated"],
        0.05,
    ),
    "missing compiler": (
        [create_outdated_row(3, "compiler-missing", ptxas_release="99.1")],
        ["outdated"],
        0.05,
    ),
    "new compiler": (
        [create_recheck_row(9), create_error_row(1, ptxas_release="99.1")],
        ["compiler-moved"],
        0.05,
    ),
    "edited on another GPU": (
        [create_recheck_row(9), create_outdated_row(3, gpu_driver="B200, 1")],
        [],
        0,
    ),
}


@pytest.mark.parametrize(("rows", "concerns", "lost_gain"), LOSSES.values(), ids=LOSSES)
def test_history_determines_lost_gain(rows, concerns, lost_gain):
    status = compute_status(create_published_files() | {LOG: create_log(*rows)})
    assert (list(status.concerns), status.lost_gain) == (concerns, pytest.approx(lost_gain))


def test_totals_are_geometric_means(project):
    files = create_published_files("out/first", 1, gain=0.21) | create_published_files(
        "out/second", gain=0.44
    )
    files["out/second/validation-log.csv"] = create_log(create_outdated_row(3))
    project.write(files | {"acf-gate.toml": TWO_VARIANT_CONFIG})
    output = run_status(project)
    gains = {"published_gain": 0.32, "current_gain": 0.1, "lost_gain": 0.22}
    assert output["totals"] == pytest.approx({"target_count": 2, "targets_with_loss": 1} | gains)
    second = output["targets"][1]
    assert (second["outdated"]["cause"], second["lost_gain"]) == ("kernel-changed", 0.44)
    assert "`acf-gate retune`" in second["concerns"][0]["advice"]


@settings(max_examples=25)
@given(st.permutations(range(1, 7)), st.sets(st.integers(1, 6)))
def test_only_the_newest_recheck_counts_in_any_order_of_rows(days, failures):
    rows = [create_recheck_row(day, reason="slower" if day in failures else "") for day in days]
    assert (
        Concern.FAILED
        in compute_status(create_published_files() | {LOG: create_log(*rows)}).concerns
    ) == (1 in failures)


def test_status_follows_real_runs(project):
    assert run_status(project)["targets"] == []
    project.write_results(({"speedup": 1.02, "note": "a;=b"}, make_acf("fast", 1.05)))
    winner = project.run().target
    (target,) = run_status(project)["targets"]
    assert target["shipped"]["gain"] == pytest.approx(winner["gain"], abs=1e-6)
    assert (target["last_recheck"], get_concerns(target)) == (None, [])

    provenance = json.loads(project.published_files["best.provenance.json"]) | {
        "measured": format_days_ago(2)
    }
    project.write({"tuning/best.provenance.json": json.dumps(provenance), LOG: None})
    project.write_script(check="sys.exit(bool(call['name']))")
    assert project.run("--recheck").status == 1
    assert get_concerns(run_status(project)["targets"][0]) == ["failed"]
    assert "wrong-result" in project.run_command("status").stdout


def test_files_of_the_first_release_are_read(project):
    stored = REPOSITORY / "tests/stored/1"
    project.write({f"tuning/{path.name}": path.read_bytes() for path in stored.glob("[bv]*")})
    (target,) = run_status(project)["targets"]
    assert (target["shipped"]["gain"], target["last_recheck"]) == (0.055345, None)

    old = project.log
    later = old[0] | {"timestamp_utc": "2099-01-01T00:00:00Z", "role": "shipped", "gain": "0.02"}
    rows = [*old, later | {"gain_low": "0.015", "gain_high": "0.025"}]
    project.write({LOG: format_csv([old[0], *(row.values() for row in rows)])})
    assert get_concerns(run_status(project)["targets"][0]) == ["faded"]


@pytest.mark.parametrize("path", [LOG, "validation-log.csv"])
def test_an_acf_that_only_welch_validate_has_seen(project, path):
    rows = (50, 1.04, "KEPT:speedup=1.0400x,p=0.001,d=2"), (2, 1.001, "REJECTED:lucky_min(x)")
    project.write({"tuning/best.acf": ACF, path: create_welch_log(*rows)})
    (target,) = run_status(project)["targets"]
    assert (target["gpu"], target["ptxas_release"]) == (GPU, "99.0")
    assert (target["shipped"]["gain"], target["shipped"]["age_days"]) == (pytest.approx(0.04), 50)
    assert target["last_recheck"]["timing_only"]
    assert get_concerns(target) == ["unvalidated", "unproved"]


def test_variants_are_listed_worst_first_and_can_be_chosen(project):
    files = create_published_files("out/first", 1) | create_published_files(
        "out/second", gpu="[bold]B200\x1b[2J"
    )
    project.write(files | {"acf-gate.toml": TWO_VARIANT_CONFIG})
    lines = project.run_subprocess("status").stdout.splitlines()
    assert re.findall(r"\d+", lines[0]) == ["2", "1"]
    assert lines[4].split() == (
        "matmul/second +5.0% (+4.0% to +6.0%) never – [bold]B200 99.0 100 days stale".split()
    )
    assert lines[5].startswith("matmul/first") and "git fetch origin acf-gate-log" in lines[-1]

    project.write({"out/second/validation-log.csv": 'sha256,decision,timestamp_utc\n"cut'})
    (first,) = run_status(project, "--target", "matmul/first")["targets"]
    assert (first["target"], first["output_dir"]) == ("matmul/first", "out/first")


@pytest.mark.parametrize(("release", "expected"), [("99.10", ["compiler-moved"]), ("99.1", [])])
def test_only_a_later_compiler_on_this_machine_is_reported(project, release, expected):
    project.write(create_published_files(days=1, ptxas_release="99.2"))
    project.write({"ptxas": f"#!/bin/sh\necho tools, release {release}, V1\n"})
    (project.root / "ptxas").chmod(0o755)
    assert get_concerns(run_status(project, "--ptxas", "./ptxas")["targets"][0]) == expected


@pytest.mark.parametrize(
    ("is_bound", "installed", "expected"),
    [(True, "99.0", ()), (True, "99.1", ("compiler-moved",)), (False, "99.0", ("compiler-moved",))],
)
def test_a_bound_acf_uses_any_installed_ptxas(is_bound, installed, expected):
    kernel = {"architecture": "sm_90", "ptx_sha256": SHA, "entries": ["k"], "frontend": "triton"}
    binding = {"version": 2, "bound_kernels": [kernel]} if is_bound else {}
    files = create_published_files(days=1, **binding)
    inventory = ArtifactInventory({"tuning": "tuning"}, files.get, {})
    assert inventory.get_status("tuning", "tuning", NOW, "99.1", {installed}).concerns == expected


def test_the_newest_copy_of_the_branch_is_read_even_with_no_settings(project):
    def commit_rows(*rows):
        project.write({"log/2027-01.csv": create_log(*rows)})
        run_git(project.root, "add", "log")
        run_git(project.root, "commit", "-m", "rows")

    run_git(project.root, "init", "-b", "acf-gate-log")
    commit_rows(old := create_recheck_row(9, output_dir="tuning"))
    run_git(project.root, "checkout", "-b", "main")
    commit_rows(old, create_recheck_row(2, 0.02, output_dir="tuning"))
    run_git(project.root, "update-ref", "refs/remotes/upstream/acf-gate-log", "HEAD")
    project.write(create_published_files() | {"acf-gate.toml": None, "log/2027-01.csv": None})
    output = run_status(project)
    assert (get_concerns(output["targets"][0]), output["notes"]) == (["faded"], [])


@pytest.mark.parametrize(("p_value", "speedup"), [("0,001", 1050), ("0.001", 1.05)])
def test_decimal_mark_of_the_row_decides_an_ambiguous_number(p_value, speedup):
    header = "timestamp_utc;sha256;decision;speedup_mean;p_value"
    text = f"{header}\n{format_days_ago(1)};{SHA};KEPT;1.050;{p_value}\n"
    status = compute_status(create_published_files() | {LOG: text.encode()})
    assert status.last_recheck.gain == pytest.approx(speedup - 1)


def test_a_target_that_moves_keeps_its_rechecks():
    logs = {"log/a.csv": create_log(create_recheck_row(2, 0.02, output_dir="old"))}
    inventory = ArtifactInventory({"tuning": "tuning"}, create_published_files().get, logs)
    assert inventory.get_status("tuning", "tuning", NOW).concerns == (Concern.FADED,)


@pytest.mark.parametrize("failure_directory", ["first", "second"])
def test_a_target_that_moves_twice_keeps_all_its_rechecks(failure_directory):
    rows = [create_recheck_row(20, output_dir="first"), create_recheck_row(9, output_dir="second")]
    rows.append(create_recheck_row(2, None, "wrong-result", output_dir=failure_directory))
    logs = {"log/a.csv": create_log(*rows)}
    inventory = ArtifactInventory({"tuning": "tuning"}, create_published_files().get, logs)
    status = inventory.get_status("tuning", "tuning", NOW)
    assert status.concerns == (Concern.FAILED,) and len(inventory.get_trend(status, 10)) == 4


ROWS = list(
    csv.reader(
        io.StringIO(
            create_log(create_recheck_row(9), create_recheck_row(3, 0.02, notes="Zoë")).decode()
        )
    )
)


def reformat_log(change, **dialect):
    return format_csv([[change(cell) for cell in row] for row in ROWS], **dialect)


SAVED_FORMATS = {
    "semicolons": reformat_log(lambda cell: cell.replace("0.0", "0,0"), delimiter=";"),
    "a release as a number": reformat_log(lambda cell: cell.replace("99.0", "99")),
    "percentages": reformat_log(lambda cell: f"{float(cell):.0%}" if cell[:3] == "0.0" else cell),
    "slashes in dates": reformat_log(lambda cell: re.sub(r"-0?(\d+)-0?(\d+)T", r"/\1/\2 ", cell)),
    "UTC offsets": reformat_log(lambda cell: cell.replace("Z", "+00:00") if "T" in cell else cell),
    "capitals and spaces": reformat_log(lambda cell: f" {cell.upper()} "),
    "a title, gaps and a total": "Our log\n\n" + format_csv([*ROWS[:2], (), ROWS[2], ("Total", 2)]),
    "no-break spaces": reformat_log(lambda cell: cell.replace(" ", "\xa0")),
    "code page 1252": format_csv(ROWS).encode("cp1252"),
    "a merge": format_csv(ROWS[:2]) + "=======\n" + format_csv(ROWS[::2]) + ">>>>>>> b\n",
    "columns reversed": format_csv([row[::-1] for row in ROWS]),
}


@pytest.mark.parametrize("content", SAVED_FORMATS.values(), ids=SAVED_FORMATS)
def test_a_log_in_any_saved_format_gives_the_same_status(content):
    data = content if isinstance(content, bytes) else content.encode()
    clean = compute_status(create_published_files() | {LOG: format_csv(ROWS).encode()})
    assert compute_status(create_published_files() | {LOG: data}) == clean and clean.concerns == (
        Concern.FADED,
    )


@pytest.mark.parametrize(
    ("files", "value"),
    [
        ({LOG: create_log(create_recheck_row(1, timestamp_utc="1/2/2027"))}, "line 2: '1/2/2027'"),
        ({LOG: create_log(create_recheck_row(1) | {"gain": "fast"})}, "line 2: `gain` is 'fast'"),
        ({LOG: "acf,decision\n"}, "`timestamp_utc`"),
        ({LOG: "version https://git-lfs.github.com/spec/v1\n"}, "LFS"),
        (create_published_files(measured=None), "`measured`"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_the_list_still_printed(project, files, value):
    project.write(create_published_files() | files)
    result = project.run_command("status", "--json")
    assert result.status == 2 and value in result.stderr
    assert get_concerns(result.target)[0] == "unreadable"


@pytest.mark.parametrize("directory", ["@scope/tuning", "+gemm", "a;=b"])
def test_a_directory_that_the_log_escapes_keeps_its_rechecks(directory):
    log = create_log(create_recheck_row(1, None, "wrong-result", output_dir=directory))
    files = create_published_files(directory, target="gemm")
    inventory = ArtifactInventory({directory: "gemm"}, files.get, {"log/2027-01.csv": log})
    assert Concern.FAILED in inventory.get_status("gemm", directory, NOW).concerns
